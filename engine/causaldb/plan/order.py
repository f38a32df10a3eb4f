"""What conditions prove about the order of dates and numbers, without reading a row.

Each comparison of two values is a bound on their difference, and bounds add up along shortest paths: a simple
temporal network (Dechter, Meiri and Pearl 1991). A condition of any other shape is passed over, so less is proved.
"""

import math
from collections.abc import Hashable, Iterator, Mapping
from datetime import datetime
from itertools import count
from typing import NamedTuple

from sqlglot import exp

from causaldb.model.dates import time_of
from causaldb.model.expressions import is_order, window_of
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern, position
from causaldb.model.schema import Attribute
from causaldb.model.time_units import SECONDS_A_DAY, in_days, unit_of
from causaldb.plan.route import Route, bare, determined, extend, is_to_one, moves

Sum = dict[Hashable, float]
"""A linear form: the coefficient of each value, and under None the constant."""
_NO_BOUND, _NOUGHT = (math.inf, 0), (0.0, 0)


class Place(NamedTuple):
    """An item, by the route to it from the one that the reasoning starts at, and which of that route's it is."""

    route: Route = ()
    which: int = 0


class Order:
    def __init__(self, model: Model) -> None:
        self._model, self._fresh = model, count(1)
        self._bounds: dict[tuple[Hashable, Hashable], tuple[float, int]] = {}
        """The most that a - b can be, and below zero if it must be less."""
        self._values: dict[Hashable, Sum] = {}
        self._labels: dict[Hashable, list[tuple[bool, set[object]]]] = {}
        """The sets of constants that each value is, or is not, among."""

    def assume(self, pattern: Pattern, head: Place = Place(), tail: Place | None = None) -> list[Place]:  # noqa: B008
        """Takes a pattern to have a match, and gives the place of each of its items in it."""
        schema, places = self._model.schema, []
        single = determined(schema, pattern, [0])
        for at in range(len(pattern.items)):
            route = moves(extend(schema, head.route, bare(pattern, at)))
            which = 0 if is_to_one(schema, route) else head.which if at in single else next(self._fresh)
            places.append(tail if tail and at == pattern.tail else Place(route, which))
        for condition in pattern.conditions:
            columns = {
                column: (
                    places[position(column)],
                    self._model.attribute(pattern.items[position(column)].cls, column.name),
                )
                for column in condition.find_all(exp.Column)
            }
            self._learn(condition, columns)
        return places

    def value(self, place: Place, attribute: Attribute) -> Sum:
        """An attribute of an item. Two names for the earliest date of the same rows are one value."""
        rule = self._model.definitions.get(attribute)
        if rule and rule.aggregate in ("FIRST", "LAST") and rule.order == rule.cause.name:
            return self.value(place, self._model.attribute(attribute.owner, time_of(attribute.name)))
        is_extreme = rule is not None and rule.aggregate in ("MIN", "MAX")
        name = (
            (place, rule.aggregate, rule.cause, rule.pattern) if rule and is_extreme else (place, attribute)
        )
        if name not in self._values:
            self._values[name] = {name: 1.0}
            if rule and is_extreme:
                self._values[name] = self.value(
                    self.assume(rule.pattern, place)[rule.pattern.tail], rule.cause
                )
            elif attribute.expression and not attribute.event:
                self._values[name] = self.expression(place, attribute.owner, attribute.expression)
        return self._values[name]

    def expression(self, place: Place, owner: str, tree: exp.Expr) -> Sum:
        columns = {c: (place, self._model.attribute(owner, c.name)) for c in tree.find_all(exp.Column)}
        return self._sum(tree, columns)

    def may_exceed(self, a: Sum, b: Sum) -> bool:
        """False only if a <= b follows from what was assumed."""
        return self._most(_plus(a, b, -1)) > _NOUGHT

    def span(self, a: Sum, b: Sum) -> tuple[float, float]:
        """The least and the most that a - b can be."""
        return -self._most(_plus(b, a, -1))[0], self._most(_plus(a, b, -1))[0]

    @property
    def is_impossible(self) -> bool:
        """Whether what was assumed contradicts itself."""
        for tests in self._labels.values():
            among = [labels for is_in, labels in tests if is_in]
            if among and not set.intersection(*among).difference(*(no for is_in, no in tests if not is_in)):
                return True
        return any(self._add(self._distance(b, a), bound) < _NOUGHT for (a, b), bound in self._bounds.items())

    def _learn(
        self, condition: exp.Expr, columns: Mapping[exp.Column, tuple[Place, Attribute]], holds: bool = True
    ) -> None:
        def less(a: exp.Expr, b: exp.Expr, is_strict: bool, slack: float = 0.0) -> None:
            difference = _plus(self._sum(a, columns), self._sum(b, columns), -1)
            if ends := _ends(difference):
                bound = (slack - difference.get(None, 0.0), -is_strict)
                self._bounds[ends] = min(bound, self._bounds.get(ends, _NO_BOUND))

        node = condition.unnest()
        if isinstance(node, exp.Not):
            self._learn(node.this, columns, not holds)
        elif isinstance(node, exp.And if holds else exp.Or):
            for part in node.iter_expressions():
                self._learn(part, columns, holds)
        elif is_order(node):
            first, second = node.expressions[:2] if node.name == "BEFORE" else node.expressions[1::-1]
            window = window_of(node)
            if holds or not window:
                less(*((first, second) if holds else (second, first)), is_strict=holds)
            if holds and window:
                less(second, first, False, window.length)
        elif isinstance(node, exp.LT | exp.LTE | exp.GT | exp.GTE):
            sides = (
                (node.left, node.right)
                if isinstance(node, exp.LT | exp.LTE) == holds
                else (node.right, node.left)
            )
            less(*sides, is_strict=isinstance(node, exp.LT | exp.GT) == holds)
        elif isinstance(node, exp.Between) and holds:
            less(node.args["low"], node.this, False)
            less(node.this, node.args["high"], False)
        elif isinstance(node, exp.Column):
            place, attribute = columns[node]
            self._labels.setdefault((place, attribute), []).append((holds, {True}))
            if attribute.expression:
                reads = attribute.expression.find_all(exp.Column)
                inner = {c: (place, self._model.attribute(attribute.owner, c.name)) for c in reads}
                self._learn(attribute.expression, inner, holds)
        elif isinstance(node, exp.EQ | exp.NEQ | exp.In):
            is_in = holds != isinstance(node, exp.NEQ)
            if is_in and not isinstance(node, exp.In):
                less(node.left, node.right, False)
                less(node.right, node.left, False)
            if isinstance(node.this, exp.Column) and (labels := constants(node)):
                self._labels.setdefault(columns[node.this], []).append((is_in, labels))

    def _sum(self, tree: exp.Expr, columns: Mapping[exp.Column, tuple[Place, Attribute]]) -> Sum:
        """In days, if it is a time. What is not a sum of values and constants is a value of its own."""
        node = tree.unnest()
        if isinstance(node, exp.Column):
            return self.value(*columns[node])
        if isinstance(node, exp.Cast) and node.to.is_type(*exp.DataType.TEMPORAL_TYPES):
            return self._sum(node.this, columns)
        if isinstance(node, exp.Neg):
            return _plus({}, self._sum(node.this, columns), -1)
        if isinstance(node, exp.Add | exp.Sub) or (
            isinstance(node, exp.DateDiff) and node.text("unit").upper() == "DAY"
        ):
            sign = 1 if isinstance(node, exp.Add) else -1
            return _plus(self._sum(node.this, columns), self._sum(node.expression, columns), sign)
        if (constant := _constant(node)) is not None:
            return {None: constant}
        return {(node, *(columns[column] for column in node.find_all(exp.Column))): 1.0}

    def _most(self, difference: Sum) -> tuple[float, int]:
        ends = _ends(difference)
        return self._add(self._distance(*ends), (difference.get(None, 0.0), 0)) if ends else _NO_BOUND

    def _distance(self, start: Hashable, end: Hashable) -> tuple[float, int]:
        """The tightest bound on start - end (Bellman and Ford)."""
        best = {start: _NOUGHT}
        for _ in self._bounds:
            for (a, b), bound in self._bounds.items():
                if a in best:
                    best[b] = min(best.get(b, _NO_BOUND), self._add(best[a], bound))
        return best.get(end, _NO_BOUND)

    @staticmethod
    def _add(a: tuple[float, int], b: tuple[float, int]) -> tuple[float, int]:
        return round(a[0] + b[0], 9), min(a[1], b[1])


def constants(test: exp.Expr) -> set[object]:
    """What `x = 1`, `x <> 1` or `x IN (1, 2)` compares with. Empty unless they are all constants."""
    listed = test.expressions if isinstance(test, exp.In) else [test.expression]
    if all(isinstance(each, exp.Literal | exp.Boolean) or each.is_number for each in listed):
        return {float(each.to_py()) if each.is_number else each.to_py() for each in listed}
    return set()


def _constant(node: exp.Expr) -> float | None:
    try:
        if isinstance(node, exp.Interval):
            return in_days(float(node.this.name), unit_of(node))
        if node.is_string:
            return (
                datetime.fromisoformat(node.name).replace(tzinfo=None) - datetime.min
            ).total_seconds() / SECONDS_A_DAY
        return float(node.name) if node.is_number else None
    except (KeyError, ValueError):
        return None


def _plus(a: Sum, b: Sum, sign: int) -> Sum:
    return {name: total for name in (*a, *b) if (total := a.get(name, 0.0) + sign * b.get(name, 0.0))}


def _ends(difference: Sum) -> tuple[Hashable, Hashable] | None:
    """The a and b of a form that is a - b and a constant. None stands for zero."""

    def with_weight(weight: int) -> Iterator[Hashable]:
        return (name for name, each in difference.items() if name is not None and each == weight)

    ends = next(with_weight(1), None), next(with_weight(-1), None)
    return ends if difference.keys() <= {None, *ends} else None
