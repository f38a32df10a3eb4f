"""With a dated treatment, an attribute of dated rows is several nodes: those rows before it, and those after it.

Its own name is kept for the one row that a response or a treated unit has by its keys, and for the rows that define
the treatment. Rows of the treatment's own date are in no other node.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from causaldb.model.dates import own_date
from causaldb.model.expressions import is_order
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute
from causaldb.plan.edges import Cause, digraph
from causaldb.plan.order import Order, Place
from causaldb.plan.route import follows_keys, here, hops, is_to_one, reads
from causaldb.plan.time_zero import TimeZero, definitions, made_of, rows_date, way_to

Phase = Literal["own", "before", "after"]


class Phases:
    """Splits the nodes of one graph, and adds the new ones to its `attributes`."""

    def __init__(self, zero: TimeZero, attributes: dict[str, Attribute], response: Attribute) -> None:
        self.zero, self._model, self._attributes, self._response = zero, zero.model, attributes, response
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
        dates = {name: self._model.definitions[each] for name, each in self._attributes.items() if each.dates}
        later = {name for name, rule in dates.items() if self.zero.sides_of(rule).after}
        return later | {name for name in self._dates if not self._is_given(self._attributes[name])}

    def split(self, edges: list[Cause]) -> list[Cause]:
        phased = [
            new for edge in edges for phase in self._phases(edge.effect) for new in self._into(edge, phase)
        ]
        # The rows that define the treatment matter only if rules say what causes them.
        caused = {edge.effect for edge in phased}
        phased = [
            e
            for e in phased
            if not (self._defines_treatment(e) and e.cause in self._dates and e.cause not in caused)
        ]
        used = {edge.cause for edge in phased}
        return phased + [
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
        cause, rule = self._attributes.get(edge.cause), edge.rule
        if date is None or cause is None:
            yield edge
            return
        pattern = edge.pattern or (rule.pattern if rule else here(cause.owner))
        if rule and rule.aggregate and edge.pattern is None and pattern.tail_class == cause.owner:
            # An aggregate is made of whatever picks its rows.
            edge = edge._replace(pattern=pattern, is_condition=False)
        for source, way in self._sources(edge, phase, pattern, date):
            yield edge._replace(cause=self.name(edge.cause, source), pattern=way if edge.pattern else None)

    def _sources(
        self, edge: Cause, phase: Phase, pattern: Pattern, date: Attribute
    ) -> Iterator[tuple[Phase, Pattern | None]]:
        """The phases of an edge's cause that it reads, each with the pattern that reaches those rows."""
        schema, zero, cause, rule = self._model.schema, self.zero, self._attributes[edge.cause], edge.rule
        is_stated = rule is not None and not rule.aggregate
        may_be_later = phase != "before" and not (
            is_stated and (self._is_defining(edge.effect) or self.is_decided(edge.effect))
        )
        if self._defines_treatment(edge):
            yield "own", pattern
        elif self.has_own_date(cause) and is_to_one(schema, (pattern,)):
            earlier = zero.before(pattern, date) if is_stated and not edge.is_condition else None
            if earlier or phase == "before":
                yield "before", earlier or pattern
            if may_be_later:
                yield "own", pattern
        elif pattern.tail == 0 or follows_keys(schema, hops(schema, replace(pattern, conditions=()))):
            is_same_unit = phase != "before" or cause.owner != zero.treatment.owner
            yield "own" if pattern.tail != 0 and self._is_given(cause) and is_same_unit else phase, pattern
        elif phase == "before":
            yield "before", pattern
            if not is_stated and self._may_follow_head(pattern, date):
                yield "after", pattern
        elif phase == "after" and pattern.head_class == zero.treatment.owner:
            # What comes before a later treated unit may be on either side of this one's time zero.
            yield "before", None
            yield "after", pattern
        else:
            is_whole = rule is not None and not is_stated and rows_date(self._model, rule) == date
            sides = zero.sides_of(rule) if rule and is_whole else zero.sides(pattern, pattern.tail, date)
            if is_stated and self._is_defining(edge.effect):
                # Time zero stands in for those rows' own dates, so the treatment's causes are read without them.
                kept = (each for each in pattern.conditions if not (is_order(each) and 0 in reads(each)))
                pattern = replace(pattern, conditions=tuple(kept))
            earlier = zero.before(pattern, date) if is_stated else pattern
            if sides.before and earlier:
                yield "before", earlier
            if sides.after and may_be_later:
                yield "own" if self.has_own_date(cause) else "after", pattern

    def _is_defining(self, name: str) -> bool:
        """Whether a node is of the rows that define it."""
        rows = {rule.cause.owner for rule in definitions(self._model, self.zero.treatment)}
        return name in self._dates and self._attributes[name].owner in rows - {self._response.owner}

    def is_decided(self, name: str) -> bool:
        """Whether a node is the treatment, or a part of it."""
        return self._attributes.get(name) in self._treatment and name not in self.after

    def _may_follow_head(self, pattern: Pattern, date: Attribute) -> bool:
        name, order = self._model.schema.item_class(pattern.head_class).dated, Order(self._model)
        row = order.value(order.assume(pattern)[pattern.tail], date)
        return not name or order.may_exceed(
            row, order.value(Place(), self._model.attribute(pattern.head_class, name))
        )
