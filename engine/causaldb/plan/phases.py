"""With a dated treatment, an attribute of dated rows is several nodes: those rows before it, and those after it.

Its own name is kept for the one row that a response or a treated unit has by its keys, and for the rows that define
the treatment. Rows of the treatment's own date are in no other node.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from causaldb.model.dates import own_date
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute
from causaldb.plan.edges import Cause, digraph
from causaldb.plan.order import Order, Place
from causaldb.plan.route import follows_keys, here, hops, is_to_one
from causaldb.plan.time_zero import TimeZero, made_of, way_to

Phase = Literal["own", "before", "after"]


class Phases:
    """Splits the nodes of one graph, and adds the new ones to its `attributes`."""

    def __init__(self, zero: TimeZero, attributes: dict[str, Attribute]) -> None:
        self.zero, self._model, self._attributes = zero, zero.model, attributes
        self._treatment = set(made_of(zero.model, zero.treatment))
        self._dates = {name: date for name, each in attributes.items() if (date := self._date(each))}
        self.before = {self.name(name, "before") for name in self._dates}
        self.after = {self.name(name, "after") for name in self._dates}
        attributes |= {self.name(n, p): attributes[n] for n in self._dates for p in ("before", "after")}

    def name(self, name: str, phase: Phase) -> str:
        return (
            name
            if phase == "own" or name not in self._dates
            else f"{name} {phase} {self.zero.treatment.name}"
        )

    @property
    def unplaced(self) -> set[str]:
        """The nodes under their own names that may come after the treatment."""
        return {name for name in self._dates if not self._is_given(self._attributes[name])}

    def split(self, edges: list[Cause]) -> list[Cause]:
        found = [
            new for edge in edges for phase in self._phases(edge.effect) for new in self._into(edge, phase)
        ]
        # The rows that define the treatment matter only if rules say what causes them.
        caused = {edge.effect for edge in found}
        found = [
            e
            for e in found
            if not (self._defines_treatment(e) and e.cause in self._dates and e.cause not in caused)
        ]
        used = {edge.cause for edge in found}
        return found + [
            Cause(self.name(name, "before"), self.name(name, "after"), None)
            for name in self._dates
            if used >= {self.name(name, "before"), self.name(name, "after")}
        ]

    def without_effects_on_the_past(self, edges: list[Cause]) -> list[Cause]:
        """Nothing that the treatment affects, nor anything later than it, causes an earlier row."""
        forward = digraph([edge for edge in edges if edge.effect not in self.before])
        treated = [name for name, each in self._attributes.items() if each == self.zero.treatment]
        starts = {*treated, *self.after}.intersection(forward.nodes) - self.before
        later = forward.descendants(starts)
        return [e for e in edges if e.effect not in self.before or e.cause not in later or e.defines]

    def _date(self, attribute: Attribute) -> Attribute | None:
        """The date of an attribute that is split. A named aggregate is never rewritten, so only its row is."""
        model = self._model
        name = own_date(attribute, model.attribute)
        is_named = any(each in model.definitions and each.dated for each in made_of(model, attribute))
        if name and not is_named and attribute not in self._treatment:
            date = model.attribute(attribute.owner, name)
            return date if self.zero.sides(here(attribute.owner), 0, date).after else None
        name = model.schema.item_class(attribute.owner).dated
        return model.attribute(attribute.owner, name) if name else None

    def has_own_date(self, attribute: Attribute) -> bool:
        date = self._date(attribute)
        return date is not None and date.name != self._model.schema.item_class(attribute.owner).dated

    def _is_given(self, attribute: Attribute) -> bool:
        """Whether it is of the treated unit's own row or of a parent's, which are there when treatment is decided."""
        is_above = way_to(self._model, self.zero.treatment.owner, attribute.owner) is not None
        return is_above and not self.has_own_date(attribute)

    def _phases(self, name: str) -> list[Phase]:
        if name not in self._dates:
            return ["own"]
        return ["own", "before"] if self.has_own_date(self._attributes[name]) else ["own", "before", "after"]

    def _defines_treatment(self, edge: Cause) -> bool:
        is_aggregate = edge.rule is not None and edge.rule.aggregate is not None
        return (
            is_aggregate
            and self._attributes.get(edge.effect) in self._treatment
            and edge.effect not in self.before | self.after
        )

    def _into(self, edge: Cause, phase: Phase) -> Iterator[Cause]:
        """The edges that stand for one, into one phase of its effect."""
        date, edge = self._dates.get(edge.cause), edge._replace(effect=self.name(edge.effect, phase))
        if date is None:
            yield edge
            return
        schema, cause, rule = self._model.schema, self._attributes[edge.cause], edge.rule
        is_stated = rule is not None and not rule.aggregate
        pattern = edge.pattern or (rule.pattern if rule else here(cause.owner))
        if (
            edge.is_condition
            and rule
            and rule.pattern.tail_class == cause.owner
            and edge.pattern is None
            and not is_stated
        ):
            edge = edge._replace(
                pattern=pattern, is_condition=False
            )  # An aggregate is made of what picks its rows.

        def from_phase(source: Phase, way: Pattern | None = edge.pattern) -> Cause:
            return edge._replace(cause=self.name(edge.cause, source), pattern=way if edge.pattern else None)

        if self._defines_treatment(edge):
            yield edge
        elif self.has_own_date(cause) and is_to_one(schema, (pattern,)):
            earlier = self.zero.before(pattern, date) if is_stated and not edge.is_condition else None
            if earlier or phase == "before":
                yield from_phase("before", earlier or pattern)
            if phase != "before" and not (is_stated and self.is_decided(edge.effect)):
                yield edge
        elif pattern.tail == 0 or follows_keys(schema, hops(schema, replace(pattern, conditions=()))):
            is_parent = (
                pattern.tail != 0
                and self._is_given(cause)
                and (phase != "before" or cause.owner != self.zero.treatment.owner)
            )
            yield from_phase("own" if is_parent else phase)
        elif phase == "before":
            yield from_phase("before")
            if not is_stated and self._may_follow_head(pattern, date):
                yield from_phase("after")
        else:
            # The conditions of a rule for a later row say nothing of where its causes stand to time zero.
            is_later_peer = phase == "after" and pattern.head_class == self.zero.treatment.owner
            before, after = (True, True) if is_later_peer else self.zero.sides(pattern, pattern.tail, date)
            earlier = self.zero.before(pattern, date) if is_stated and not is_later_peer else pattern
            if before and earlier:
                yield from_phase("before", earlier)
            if after and not (is_stated and self.is_decided(edge.effect)):
                yield from_phase("own" if self.has_own_date(cause) else "after")

    def is_decided(self, name: str) -> bool:
        """Whether a node is the treatment, or part of it, and so has only earlier causes."""
        return self._attributes.get(name) in self._treatment and name not in self.after

    def _may_follow_head(self, pattern: Pattern, date: Attribute) -> bool:
        name, order = self._model.schema.item_class(pattern.head_class).dated, Order(self._model)
        row = order.value(order.assume(pattern)[pattern.tail], date)
        return not name or order.may_exceed(
            row, order.value(Place(), self._model.attribute(pattern.head_class, name))
        )
