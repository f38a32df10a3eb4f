"""Entities, relationships and their attributes. Names are stored as declared, and compared exactly."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Any, ClassVar, Literal

from sqlglot import exp

from causaldb.model.tokens import quote

Kind = Literal["boolean", "integer", "real", "text", "time", "other"]
ROW = "(a row)"
"""The attribute that is true of every item. It is what ANY(D) reads."""
Hint = Literal["treatment", "scores", "items", "stretches", "few clusters"]
"""Units with one value are treated alike, respond alike, or are one item over time; or near values are alike; or a few
values give the treatment, which widens an interval and never refuses one."""
Level = bool | int | float | str


@dataclass(frozen=True)
class Entity:
    """A class of items. With `time`, an item is one key at one step."""

    name: str
    source: exp.Table | exp.Subquery | None = None
    key: tuple[str, ...] = ()
    time: str | None = None
    every: exp.Expr | None = None
    """The length of a step, a number or an interval. Without it, steps are the distinct times."""
    weight: str | None = None
    """The attribute that holds each item's sampling weight."""
    dated: str | None = None
    """The attribute that says when each row happened."""

    @property
    def identifiers(self) -> tuple[str, ...]:
        """The columns by which an item is known: its key, then its time."""
        return (*self.key, *filter(None, [self.time]))


@dataclass(frozen=True)
class Participant:
    """An entity's role in a relationship. `columns`, in the relationship's table, match the entity's key."""

    entity: str
    columns: tuple[str, ...] = ()
    once: bool = False


@dataclass(frozen=True)
class Relationship:
    """A class whose items each link one item of every participant."""

    name: str
    participants: tuple[Participant, ...]
    source: exp.Table | exp.Subquery | None = None
    symmetric: bool = False
    time: str | None = None
    own: int | None = None
    """For a foreign key, the role of the participant that is the row itself. That role is `once`."""
    every: exp.Expr | None = None
    """Set only in a model with no timed entity to hold it. Read `Schema.every`."""
    dated: str | None = None
    """The attribute that says when each row happened."""
    key: ClassVar[tuple[str, ...]] = ()

    @property
    def columns(self) -> tuple[str, ...]:
        """Those of every participant."""
        return tuple(column for participant in self.participants for column in participant.columns)

    @property
    def identifiers(self) -> tuple[str, ...]:
        """The columns by which an item is known: its participants', then its time."""
        return (*self.columns, *filter(None, [self.time]))

    @property
    def directed(self) -> bool:
        """Whether an entity takes two roles that differ, so that a path has two ways through."""
        entities = {participant.entity for participant in self.participants}
        return len(entities) < len(self.participants) and not self.symmetric


@dataclass(frozen=True)
class Event:
    """When something happened to an item, if it was seen to. Columns name attributes of that item."""

    at: exp.Expr
    seen: exp.Expr | None = None
    """IF. Without it, the event was seen wherever `at` is known."""
    until: exp.Expr | None = None
    """The end of follow-up. Without it, an item whose event was not seen is censored at `at`."""
    unless: tuple[exp.Expr, ...] = ()
    """What competes: another event, a date, or a condition that says that follow-up ended in a competitor."""
    since: exp.Expr | None = None
    """Time zero. Without it a number is a duration, and a date counts from the treatment's."""

    @property
    def parts(self) -> tuple[exp.Expr, ...]:
        return tuple(filter(None, (self.at, self.seen, self.until, *self.unless, self.since)))

    @property
    def happened(self) -> exp.Expr:
        """Whether the event was ever seen."""
        return self.seen or exp.not_(exp.paren(self.at).is_(exp.null()))


@dataclass(frozen=True, order=True, repr=False)
class Attribute:
    """A property of the items of one class: a column, a computed or aggregated value, or a latent."""

    owner: str
    name: str
    kind: Kind | None = field(default=None, compare=False)
    """None until the model is bound to a database, and for latents."""
    latent: bool = field(default=False, compare=False)
    category: bool = field(default=False, compare=False)
    expression: exp.Expr | None = field(default=None, compare=False)
    """For a computed attribute. Each column in it names, exactly, another attribute of the same class."""
    amount: bool = field(default=False, compare=False)
    """AMOUNT: every value is a quantity, and none a code."""
    missing: tuple[Level, ...] = field(default=(), compare=False)
    """MISSING: the codes for unknown. They are read as NULL."""
    dated: str | None = field(default=None, compare=False)
    """DATED BY: the attribute of the same item that says when this one took its value."""
    dates: str | None = field(default=None, compare=False)
    """Set on `time_of(x)`, which the model adds for an x that FIRST or LAST defines: the name of x."""
    is_date: bool = field(default=False, compare=False)
    """Its times are whole days."""
    at_midnight: bool = field(default=False, compare=False)
    """It is stored as timestamps or as text, but was found to hold whole days."""
    stable: bool = field(default=False, compare=False)
    """A latent that is the same at every step, and adds the same to the response at each."""
    randomized: bool = field(default=False, compare=False)
    split: tuple[tuple[Level, Fraction], ...] = field(default=(), compare=False)
    """The planned share of each level of a randomized attribute. They sum to 1."""
    event: Event | None = field(default=None, compare=False)
    hints: tuple[Hint, ...] = field(default=(), compare=False)
    """How its values seem to group the units, once they have been read."""
    has_nulls: bool = field(default=False, compare=False)
    """Whether some of its values were found to be empty."""
    stands_for: "Attribute | None" = field(default=None, compare=False)
    """For an expression as a treatment or a mediator: the attribute whose place in the graph it takes."""

    @property
    def quoted(self) -> str:
        """As a declaration names it."""
        return f"{quote(self.name)}[{quote(self.owner)}]"

    @property
    def in_graph(self) -> "Attribute":
        return self.stands_for or self

    @property
    def reads(self) -> list[str]:
        """The other attributes of its item that it is computed from. An event is not made of its time zero."""
        parts = filter(
            None, [self.expression, *(replace(self.event, since=None).parts if self.event else ())]
        )
        names = {column.name for part in parts for column in part.find_all(exp.Column)}
        return sorted(names - {self.name} if self.event else names)

    def __repr__(self) -> str:
        return f"<Attribute {self}>"

    def __str__(self) -> str:
        return f"{self.name}[{self.owner}]"


@dataclass(frozen=True, repr=False)
class Schema:
    """Once bound, every column of a class's table, keys included, is among its attributes."""

    entities: tuple[Entity, ...]
    relationships: tuple[Relationship, ...] = ()
    attributes: tuple[Attribute, ...] = ()

    def __repr__(self) -> str:
        names = ", ".join(each.name for each in self.classes)
        return f"<Schema of {names}, with {len(self.attributes)} attributes>"

    def entity(self, name: str) -> Entity:
        return self._entities[name]

    def relationship(self, name: str) -> Relationship:
        return self._relationships[name]

    def is_entity(self, name: str) -> bool:
        return name in self._entities

    def item_class(self, name: str) -> Entity | Relationship:
        return self._entities.get(name) or self._relationships[name]

    def holder(self, name: str) -> Entity | Relationship:
        """The class whose table holds these items: for a foreign key, the entity that it is a column of."""
        declared = self.item_class(name)
        if isinstance(declared, Relationship) and declared.own is not None:
            return self.entity(declared.participants[declared.own].entity)
        return declared

    def link_columns(self, name: str) -> dict[str, str]:
        """The columns of a class's table that link its rows, each with the entity that it names."""
        return {
            column: participant.entity
            for each in self.relationships
            if name in (each.name, self.holder(each.name).name)
            for participant in each.participants
            for column in participant.columns
        }

    def structural_columns(self, name: str) -> set[str]:
        """A class's key, links and time, which are matched and never measured."""
        return {*self.item_class(name).identifiers, *self.link_columns(name)}

    def is_timed(self, name: str) -> bool:
        return self.item_class(name).time is not None

    def is_series(self, name: str) -> bool:
        """Whether its rows are one item at each step, as long as no time repeats. No table can refer to it."""
        is_linked = any(each.entity == name for r in self.relationships for each in r.participants)
        return self.is_entity(name) and self.is_timed(name) and not (self.entity(name).key or is_linked)

    @property
    def classes(self) -> tuple[Entity | Relationship, ...]:
        return (*self.entities, *self.relationships)

    @property
    def every(self) -> exp.Expr | None:
        """The length of the model's steps."""
        return next((each.every for each in self.classes if each.every is not None), None)

    def attribute(self, owner: str, name: str) -> Attribute:
        return self._attributes[owner, name]

    def attributes_of(self, owner: str) -> tuple[Attribute, ...]:
        return tuple(attribute for attribute in self.attributes if attribute.owner == owner)

    @cached_property
    def derived(self) -> dict[Hashable, Any]:
        """What has been worked out from this schema, kept for the next question."""
        return {}

    @cached_property
    def _entities(self) -> dict[str, Entity]:
        return {entity.name: entity for entity in self.entities}

    @cached_property
    def _relationships(self) -> dict[str, Relationship]:
        return {relationship.name: relationship for relationship in self.relationships}

    @cached_property
    def _attributes(self) -> dict[tuple[str, str], Attribute]:
        return {(attribute.owner, attribute.name): attribute for attribute in self.attributes}
