"""Statements as they were written: every name is still a token, so that errors can point at it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from causaldb.model.question import Among, Level, PeerCondition, Span
from causaldb.model.tokens import Token

Sql = tuple[Token, ...]


class Term(NamedTuple):
    """`name[arguments]@-lag`: an attribute of an item, or an atom."""

    name: Token
    arguments: tuple[Token, ...] = ()
    lag: int = 0
    use: Literal["value", "order", "time_of"] = "value"
    """Beside BEFORE or AFTER it stands for its date, if it has one. In `time_of` it must have one."""

    def __str__(self) -> str:
        arguments = f"[{', '.join(map(str, self.arguments))}]" if self.arguments else ""
        text = f"{self.name}{arguments}{lag_mark(self.lag)}"
        return f"time_of({text})" if self.use == "time_of" else text


class StopText(NamedTuple):
    name: Token
    lag: int
    backward: bool


class VariableText(NamedTuple):
    stops: tuple[StopText, ...]
    name: Token

    def __str__(self) -> str:
        stops = (f"{'~' * stop.backward}{stop.name}{lag_mark(stop.lag)}" for stop in self.stops)
        return f"[{', '.join(stops)}].{self.name}"


class ParticipantText(NamedTuple):
    name: Token
    columns: tuple[Token, ...] = ()
    once: bool = False


@dataclass(frozen=True)
class ClassText:
    """An ENTITY line, or with participants a RELATIONSHIP line."""

    name: Token
    participants: tuple[ParticipantText, ...] = ()
    source: Sql = ()
    key: tuple[Token, ...] = ()
    time: Token | None = None
    every: Sql = ()
    symmetric: bool = False
    weight: Token | None = None
    dated: Token | None = None


@dataclass(frozen=True)
class AttributeText:
    term: Term
    latent: bool = False
    expression: Sql = ()
    stable: bool = False


@dataclass(frozen=True)
class MarkText:
    """CATEGORY, AMOUNT, MISSING, DATED or RANDOMIZED, for one attribute: the fields of it that the line sets."""

    term: Term
    fields: dict[str, Any]
    date: Term | None = None


@dataclass(frozen=True)
class EventText:
    term: Term
    at: Sql = ()
    seen: Sql = ()
    until: Sql = ()
    unless: tuple[Sql, ...] = ()
    since: Sql = ()

    @property
    def parts(self) -> tuple[Sql, ...]:
        return tuple(filter(None, (self.at, self.seen, self.until, *self.unless, self.since)))


@dataclass(frozen=True)
class RuleText:
    """A rule in either spelling. With `function`, it defines its effect as an aggregate."""

    effect: Term | VariableText
    causes: tuple[Term | VariableText, ...]
    where: tuple[Sql, ...] = ()
    function: Token | None = None
    unoriented: bool = False
    distinct: bool = False
    argument: Sql = ()
    """What an aggregate is taken of. Its terms become the causes, and it is kept only if it is an expression."""


@dataclass(frozen=True)
class ModelText:
    classes: list[ClassText] = field(default_factory=list)
    attributes: list[AttributeText] = field(default_factory=list)
    rules: list[RuleText] = field(default_factory=list)
    semantics: list[Token] = field(default_factory=list)
    marks: list[MarkText] = field(default_factory=list)
    events: list[EventText] = field(default_factory=list)

    @property
    def declared(self) -> list[Term]:
        """The attributes that declarations name."""
        lines: list[AttributeText | MarkText | EventText] = [*self.attributes, *self.marks, *self.events]
        return [each.term for each in lines]


class LevelsText(NamedTuple):
    """FROM and TO. Tokens are a condition in brackets, and None is EACH."""

    start: Level | Sql
    end: Level | Sql | None
    step: int | float | None


class TreatmentText(NamedTuple):
    operand: Sql
    levels: LevelsText | None = None


@dataclass(frozen=True)
class QuestionText:
    responses: tuple[Sql, ...]
    treatments: tuple[TreatmentText, ...]
    when: PeerCondition | None = None
    versus: PeerCondition | None = None
    where: tuple[Sql, ...] = ()
    by: tuple[Sql, ...] = ()
    among: Among | None = None
    through: tuple[Sql, ...] = ()
    steps: int | None = None
    near: Sql = ()
    within: Span | None = None
    landmark: Span | None = None


def lag_mark(lag: int) -> str:
    return f"@{-lag}" if lag else ""
