"""Time zero: the date of a treatment, and where dated rows stand to it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from sqlglot import exp

from causaldb.model.dates import date_of, earlier, own_date, time_of
from causaldb.model.expressions import bracketed_terms, is_order
from causaldb.model.model import Model
from causaldb.model.pattern import Link, Pattern, position
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.model.tokens import quote, tokenize
from causaldb.model.traversal import parent_paths, path_pattern
from causaldb.plan.order import Order, Place, Sum
from causaldb.plan.route import bare, determined, here, is_to_one


class Sides(NamedTuple):
    """Whether some rows may come before time zero, and whether they may come after it."""

    before: bool
    after: bool


@dataclass(frozen=True)
class TimeZero:
    """A dated treatment, of which each response has one."""

    model: Model
    treatment: Attribute
    date: Attribute

    def seen_from(self, order: Order, cls: str, place: Place = Place()) -> Sum | None:  # noqa: B008
        """Time zero for an item of a class, if it has one treated unit."""
        way = way_to(self.model, cls, self.treatment.owner)
        return None if way is None else order.value(order.assume(way, place)[way.tail], self.date)

    def anchor(self, pattern: Pattern) -> int | None:
        """The position of the head's treated unit."""
        single = sorted(determined(self.model.schema, pattern, [0]))
        return next((at for at in single if pattern.items[at].cls == self.treatment.owner), None)

    def sides(self, pattern: Pattern, at: int, date: Attribute, given: tuple[Pattern, ...] = ()) -> Sides:
        """Where the items at one position of a pattern may stand. `given` are other patterns that hold of its head."""
        order = Order(self.model)
        for each in given:
            order.assume(each)
        when, zero = order.value(order.assume(pattern)[at], date), self.seen_from(order, pattern.head_class)
        if zero is None:
            return Sides(True, True)
        return Sides(order.may_exceed(zero, when), order.may_exceed(when, zero))

    def sides_of(self, rule: Rule) -> Sides:
        """Where the rows that an aggregate reads may stand. The first of some rows is read without the others."""
        picked, date = picked_date(self.model, rule), rows_date(self.model, rule)
        assert date is not None
        return (
            self.sides(here(rule.effect.owner), 0, picked)
            if picked
            else self.sides(rule.pattern, rule.pattern.tail, date)
        )

    def before(self, pattern: Pattern, date: Attribute) -> Pattern | None:
        """A pattern narrowed to the rows before time zero, less those that define the treatment."""
        way = way_to(self.model, pattern.head_class, self.treatment.owner)
        if self.anchor(pattern) is None and way:
            pattern = _joined(pattern, way)
        anchor, tail = self.anchor(pattern), pattern.tail
        if anchor is None:
            return None
        # Rows that belong to another treated unit come before that one's treatment too.
        others = [
            at for at, item in enumerate(pattern.items) if item.cls == self.treatment.owner and at != tail
        ]
        # No row comes before the first, so those need no test.
        rules = definitions(self.model, self.treatment)
        rows = (
            pattern
            if all(picked_date(self.model, rule) for rule in rules)
            else self.without_defining_rows(pattern)
        )
        return earlier(rows, tail, date, {anchor, *others}, self.date)

    def without_defining_rows(self, pattern: Pattern) -> Pattern:
        for rule in definitions(self.model, self.treatment):
            if bare(rule.pattern, rule.pattern.tail) == bare(pattern, pattern.tail):
                defining = exp.and_(*rule.pattern.conditions or [exp.true()])
                outside = exp.not_(exp.Coalesce(this=defining, expressions=[exp.false()]))
                pattern = replace(pattern, conditions=(*pattern.conditions, outside))
        return pattern

    def window(self, pattern: Pattern, cause: Attribute, word: str) -> str:
        """The condition to add to a pattern, in its own variables."""
        names = pattern.names or [item.cls[0] for item in pattern.items]
        anchor, cls, row = self.anchor(pattern), pattern.tail_class, names[pattern.tail]
        if own_date(cause, self.model.attribute):
            row = f"{quote(cause.name)}[{row}]"
        elif not self.model.schema.is_entity(cls):
            row = f"{quote(cls)}({row})"
        if anchor is not None:
            return f"{row} {word} {self.spelled(names[anchor])}"
        unit = self.treatment.owner
        return f"{row} {word} {self.spelled(quote(unit))}, with the atoms that lead to one {unit}"

    def later_rows(self, response: Attribute, question: Question) -> str:
        """The WHERE that keeps the responses after time zero, in the question's own variables."""
        terms = [term for term, _ in bracketed_terms(tuple(tokenize(question.text)))]
        own, unit = (
            next(
                (
                    f"[{', '.join(map(str, t.arguments))}]"
                    for t in terms
                    if t.name.folded == each.name.casefold()
                ),
                "",
            )
            for each in (response, self.treatment)
        )
        return f"time_of({quote(response.name)}{own}) AFTER time_of({quote(self.treatment.name)}{unit})"

    def spelled(self, variable: str) -> str:
        term = f"{quote(self.treatment.name)}[{variable}]"
        return term if own_date(self.treatment, self.model.attribute) else f"time_of({term})"


def _joined(pattern: Pattern, way: Pattern) -> Pattern:
    """A pattern with a branch from its head."""
    moved = [0, *range(len(pattern.items), len(pattern.items) + len(way.items) - 1)]
    links = tuple(Link(moved[row], role, moved[item]) for row, role, item in way.links)
    return replace(pattern, items=(*pattern.items, *way.items[1:]), links=(*pattern.links, *links), names=())


def time_zero(model: Model, treatment: Attribute, response_class: str) -> TimeZero | None:
    date = date_of(model.schema, treatment, model.attribute)
    if date is None or way_to(model, response_class, treatment.owner) is None:
        return None
    return TimeZero(model, treatment, date)


def way_to(model: Model, cls: str, parent: str) -> Pattern | None:
    """From an item to itself, or to its one nearest parent of a class."""
    if cls == parent:
        return here(cls)
    ways = [path for path in parent_paths(model.schema, cls) if path.terminal == parent]
    is_clear = ways and (len(ways) == 1 or ways[0].hops < ways[1].hops)
    return path_pattern(ways[0], model.schema) if is_clear else None


def made_of(model: Model, attribute: Attribute) -> list[Attribute]:
    """An attribute, and all of its own item's that it is computed from. A date is not among them."""
    parts = [attribute]
    for each in parts:
        read = (model.attribute(each.owner, name) for name in each.reads)
        parts += [other for other in read if other not in parts and not other.dates]
    return parts


def definitions(model: Model, attribute: Attribute) -> Iterator[Rule]:
    """The aggregates of dated rows that an attribute is, or is computed from."""
    parts = made_of(model, attribute)
    dates = [model.attribute(each.owner, name) for each in parts for name in each.reads]
    for each in dict.fromkeys([*parts, *dates]):
        rule = model.definitions.get(each)
        if rule and rows_date(model, rule) and not is_to_one(model.schema, (rule.pattern,)):
            yield rule


def picked_date(model: Model, rule: Rule) -> Attribute | None:
    """For an aggregate that reads only the first of its rows: that row's date."""
    if rule.aggregate == "FIRST":
        return model.attribute(rule.effect.owner, time_of(rule.effect.name))
    return rule.effect if rule.aggregate == "MIN" and rule.cause == rows_date(model, rule) else None


def rows_date(model: Model, rule: Rule) -> Attribute | None:
    return date_of(model.schema, rule.cause, model.attribute)


def is_window(model: Model, pattern: Pattern, condition: exp.Expr) -> bool:
    """Whether a condition only places dated rows in time. What it reads is then not a cause."""
    if is_order(condition):
        return True
    read = [model.attribute(pattern.items[position(c)].cls, c.name) for c in condition.find_all(exp.Column)]
    dates = [each for each in read if each.dates or model.schema.item_class(each.owner).dated == each.name]
    return bool(dates) and all(
        each in dates or each.kind == "time" or _dates_one(model, each) for each in read
    )


def _dates_one(model: Model, attribute: Attribute) -> bool:
    return any(each.dated == attribute.name for each in model.schema.attributes_of(attribute.owner))
