"""A causal question, resolved against a model."""

import math
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Literal

from sqlglot import exp

from causaldb.model.pattern import Pattern
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.model.schema import Level as Level
from causaldb.model.time_units import in_days
from causaldb.model.tokens import tokenize

Among = Literal["TREATED", "UNTREATED", "OVERLAP"]


@dataclass(frozen=True)
class PeerCondition:
    """How many of a unit's peers are treated."""

    relation: Literal["ALL", "NONE", "MORE THAN", "LESS THAN", "AT LEAST", "AT MOST", "EXACTLY"]
    amount: Fraction = Fraction(0)
    is_share: bool = False
    """Whether `amount` is a share of the peers, from 0 to 1, or a count."""

    def __str__(self) -> str:
        if self.relation in ("ALL", "NONE"):
            return self.relation
        amount = f"{float(self.amount * 100):g}%" if self.is_share else str(self.amount)
        return f"{self.relation} {amount}"


@dataclass(frozen=True)
class Grouping:
    """One attribute after BY, of the item at the pattern's tail. The pattern has no conditions."""

    attribute: Attribute
    pattern: Pattern
    on_rows: bool = False
    """Whether the head is a row under an aggregated response, and not a response unit."""


@dataclass(frozen=True)
class Treatment:
    """One of several treatments, or a mediator, `lag` steps before the response."""

    attribute: Attribute
    lag: int = 0
    levels: tuple[Level, Level] | None = None


@dataclass(frozen=True)
class Course:
    """FOR n STEPS. An attribute in place of a level is a condition: treat at each step where it holds."""

    steps: int
    control: Level | Attribute | None = None
    treated: Level | Attribute | None = None
    """Both are None without FROM and TO."""


@dataclass(frozen=True)
class Threshold:
    """NEAR: the running variable, of the one item at the pattern's tail, and the value at which treatment jumps."""

    attribute: Attribute
    pattern: Pattern
    cutoff: float


@dataclass(frozen=True)
class Span:
    """A length of time. Without a unit it is in the data's own, which for dates is days."""

    amount: int | float
    unit: str | None = None

    @property
    def length(self) -> float:
        """In days, if it has a unit."""
        return in_days(self.amount, self.unit) if self.unit else self.amount

    def __str__(self) -> str:
        return f"{self.amount} {self.unit}{'S' * (self.amount != 1)}" if self.unit else str(self.amount)


@dataclass(frozen=True, repr=False)
class Question:
    """The effect of `treatment`, `lag` steps earlier, on `response`.

    The head of a selection or grouping is a response unit. Where the response is an aggregate and the
    question speaks of the rows under it, the head is such a row instead.
    """

    text: str
    response: Attribute
    treatment: Attribute
    lag: int = 0
    levels: tuple[Level, Level] | None = None
    """FROM and TO."""
    peers: PeerCondition | None = None
    versus: PeerCondition | None = None
    selections: tuple[Pattern, ...] = ()
    """WHERE, on response units. An item is kept if every pattern has a match from it."""
    row_selections: tuple[Pattern, ...] = ()
    """WHERE, on the rows under an aggregated response."""
    by: tuple[Grouping, ...] = ()
    among: Among | None = None
    rules: tuple[Rule, ...] = ()
    """Definitions of the aggregates, such as AVG_Score[A], that the question uses and the model lacks."""
    attributes: tuple[Attribute, ...] = ()
    """The question's expressions, as computed attributes."""
    step: float | None = None
    """STEP, between the doses of a curve."""
    each_against: Level | None = None
    """FROM this level TO EACH. `levels` is then None, and `arm` gives the question about one other level."""
    joint: tuple[Treatment, ...] = ()
    """The treatments after the first."""
    through: tuple[Treatment, ...] = ()
    denominator: Attribute | None = None
    """For a ratio of totals, whose numerator is `response`. Both are of the response unit."""
    numerator: Attribute | None = field(default=None, kw_only=True)
    """Set by the planner, which then makes `response` the ratio."""
    course: Course | None = None
    """With a condition in FROM or TO, `levels` is None."""
    near: Threshold | None = None
    horizon: Span | None = None
    """WITHIN, for a response that is an event."""
    landmark: Span | None = None
    """LANDMARK: how long after an event's SINCE the treatment is judged, and follow-up starts."""
    timed_by: Attribute | None = None
    """In a stage of another question: that one's treatment, whose date stays time zero."""
    doubtful: tuple[tuple[str, str], ...] = ()
    """Variables, each with its class, that look like the keys of single items."""

    @property
    def among_treated(self) -> bool:
        return self.among == "TREATED"

    @property
    def treatments(self) -> tuple[Treatment, ...]:
        return (Treatment(self.treatment, self.lag, self.levels), *self.joint)

    @property
    def sequential(self) -> bool:
        """Whether it sets several treatments, or one and then its direct path."""
        return bool(self.joint or self.through or self.course)

    @property
    def doses(self) -> tuple[float, ...]:
        """FROM, each STEP after it, and TO. Empty without STEP."""
        if self.step is None or self.levels is None:
            return ()
        start, end = map(float, self.levels)
        count = math.ceil(round(abs(end - start) / self.step, 9))
        step = Fraction(str(math.copysign(self.step, end - start)))
        return (*(float(Fraction(str(start)) + at * step) for at in range(count)), end)

    @property
    def clauses(self) -> tuple[str, ...]:
        """The clauses that ask for more than one contrast of one mean, over everyone or the treated."""
        present = {
            "STEP": self.step is not None,
            "TO EACH": self.each_against is not None,
            f"AMONG {self.among}": self.among in ("UNTREATED", "OVERLAP"),
            "a joint treatment": bool(self.joint),
            "THROUGH": bool(self.through),
            "a ratio of totals": self.denominator is not None,
            "FOR": self.course is not None,
            "NEAR": self.near is not None,
            "EVENT": self.response.event is not None,
        }
        return tuple(name for name, is_present in present.items() if is_present)

    def arm(self, level: Level) -> "Question":
        """A question with TO EACH, about one level."""
        assert self.each_against is not None
        words = [token.keyword for token in tokenize(self.text)]
        at = next(at for at in range(3, len(words)) if words[at - 1 : at + 1] == ["TO", "EACH"])
        each = list(tokenize(self.text))[at]
        text = self.text[: each.start] + spell_level(level) + self.text[each.end :]
        return replace(self, text=text, levels=(self.each_against, level), each_against=None)

    def __repr__(self) -> str:
        return f"<Question {self}>"

    def __str__(self) -> str:
        return self.text


def spell_level(level: Level) -> str:
    return exp.convert(level).sql("duckdb")
