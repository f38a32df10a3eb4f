"""Attributes that are functions of others, computed or aggregated: their order, and their types."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter

from sqlglot import exp

from causaldb.errors import DataError, ModelError
from causaldb.model.catalog import Catalog
from causaldb.model.dates import as_sql
from causaldb.model.expressions import MAX_DEPTH, is_order, passes_nan
from causaldb.model.kinds import gives_dates, stand_in
from causaldb.model.pattern import alias, position
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Kind
from causaldb.model.scope import PICKING, Scope, aggregate_kind, check_aggregate
from causaldb.model.tables import select_all
from causaldb.model.tokens import Token

MAX_WRITTEN_OUT = 500
_LAYER = 5
"""The depth that resting on another definition adds."""


def _inputs(attribute: Attribute, rule: Rule | None) -> list[Attribute]:
    if rule is not None:
        columns = [column for each in rule.pattern.conditions for column in each.find_all(exp.Column)]
        tested = [Attribute(rule.pattern.items[position(column)].cls, column.name) for column in columns]
        return [rule.cause, *tested, *([Attribute(rule.cause.owner, rule.order)] if rule.order else [])]
    columns = list(attribute.expression.find_all(exp.Column)) if attribute.expression else []
    return [Attribute(attribute.owner, column.name) for column in columns]


def settle(
    scope: Scope, rules: Sequence[Rule], places: Mapping[Attribute, Token], catalog: Catalog | None
) -> None:
    """Refuses a definition that reads itself or computes from a latent, and gives each its kind."""
    aggregates = {rule.effect: rule for rule in rules if rule.aggregate}
    defined = [each for each in scope.attributes() if each.expression or each in aggregates]
    inputs = {each: _inputs(each, aggregates.get(each)) for each in defined}
    try:
        order = [each for each in TopologicalSorter(inputs).static_order() if each in inputs]
    except CycleError as error:
        cycle = error.args[1]
        where = next(places[each] for each in cycle if each in places)
        raise where.error(f"{cycle[0]} is computed from itself: {' -> '.join(map(str, cycle))}.") from None
    types = _Typing(scope, catalog) if catalog else None
    sizes: dict[Attribute, tuple[int, int]] = {}
    for each in order:
        attribute, *read = (scope.find(one.owner, one.name) or one for one in (each, *inputs[each]))
        rule = aggregates.get(attribute)
        sizes[attribute] = _written_out(attribute, read, sizes)
        if (sizes[attribute][0] > MAX_DEPTH or sizes[attribute][1] > MAX_WRITTEN_OUT) and attribute in places:
            raise places[attribute].error(
                f"With the definitions that it rests on written out, {attribute} nests more than {MAX_DEPTH} "
                f"operations deep or holds more than {MAX_WRITTEN_OUT} of them. Compute it in FROM (SELECT ...)."
            )
        if rule and rule.aggregate:
            if attribute in places:
                check_aggregate(rule.aggregate, read[0], places[attribute])
            kind = aggregate_kind(rule.aggregate, read[0])
            is_date = read[0].is_date and rule.aggregate in PICKING
            category = attribute.category or (read[0].category and rule.aggregate in ("FIRST", "LAST"))
            scope.add(
                replace(attribute, kind=kind, latent=read[0].latent, is_date=is_date, category=category)
            )
        elif hidden := [one for one in read if one.latent]:
            raise places[attribute].error(
                f"{attribute} cannot be computed from {hidden[0]}, which is latent. Make it LATENT, with a rule."
            )
        elif types:
            kind, tree = types.kind(attribute, places[attribute]), attribute.expression
            is_date = (
                kind == "time" and tree is not None and gives_dates(tree, scope.columns(attribute.owner))
            )
            scope.add(replace(attribute, kind=kind, is_date=is_date))
    if types:
        # Rules on a long table of events repeat their conditions, often with nothing but a number changed.
        shapes = {
            (_shape(c), rule.pattern.items): (rule, c)
            for rule in reversed(rules)
            for c in rule.pattern.conditions
        }
        for rule, condition in reversed(shapes.values()):
            types.check_condition(rule, condition)


def _written_out(
    attribute: Attribute, read: Sequence[Attribute], sizes: Mapping[Attribute, tuple[int, int]]
) -> tuple[int, int]:
    """A definition's depth in SQL, and how many definitions it holds. Testing a real for NaN writes it twice."""
    columns = list(attribute.expression.find_all(exp.Column)) if attribute.expression else []
    twice = [not passes_nan(column) for column in columns] or [False] * len(read)
    below = [
        (sizes[each][0] + _LAYER, sizes[each][1] * (1 + (tested and each.kind == "real")))
        for each, tested in zip(read, twice, strict=False)
        if each in sizes
    ]
    own = max((column.depth + 1 for column in columns), default=_LAYER)
    return own + max((depth for depth, _ in below), default=0), 1 + sum(count for _, count in below)


def _shape(condition: exp.Expr) -> exp.Expr:
    return condition.transform(
        lambda node: exp.convert(0) if node.is_int and not is_order(node.parent or node) else node
    )


class _Typing:
    """Asks the engine for the type of an expression, over stand-ins that have each attribute's type."""

    def __init__(self, scope: Scope, catalog: Catalog) -> None:
        self.scope, self.catalog = scope, catalog

    def _rows(self, owner: str, names: Iterable[str], name: str) -> exp.Subquery:
        """The class's table, with the defined attributes among `names` and those that they read."""
        source = self.scope.schema.item_class(owner).source
        assert source is not None
        query = select_all(source)
        for attribute in self._defined(owner, names):
            tree = attribute.expression
            value = as_sql(tree, self.scope.columns(owner)) if tree else stand_in(attribute)
            column = exp.alias_(value, attribute.name, quoted=True)
            query = exp.select(exp.Star(), column).from_(query.subquery("below", copy=False), copy=False)
        return query.subquery(name, copy=False)

    def _defined(self, owner: str, names: Iterable[str]) -> list[Attribute]:
        inputs: dict[Attribute, list[Attribute]] = {}
        waiting = list(names)
        for name in waiting:
            attribute = self.scope.find(owner, name)
            if attribute and attribute not in inputs:
                inputs[attribute] = _inputs(attribute, None)
                waiting += [each.name for each in inputs[attribute]]
        stored = set(self.scope.schema.attributes)
        ordered = (self.scope.find(owner, each.name) for each in TopologicalSorter(inputs).static_order())
        return [each for each in ordered if each and each not in stored]

    def kind(self, attribute: Attribute, where: Token) -> Kind:
        try:
            query = exp.select(exp.Star()).from_(self._rows(attribute.owner, [attribute.name], "rows"))
            return list(self.catalog.columns(query).values())[-1]
        except (DataError, ModelError) as error:
            raise where.error(f"{attribute} cannot be computed: {error}") from None

    def check_condition(self, rule: Rule, condition: exp.Expr) -> None:
        read: dict[int, list[str]] = {}
        try:
            condition = as_sql(
                condition, lambda c: self.scope.named(rule.pattern.items[position(c)].cls, c.name)
            )
        except ModelError as error:
            raise ModelError(f"A condition of {rule} cannot be tested: {error}", line=rule.line) from None
        for column in condition.find_all(exp.Column):
            read.setdefault(position(column), []).append(column.name)
        tables = [self._rows(rule.pattern.items[at].cls, names, alias(at)) for at, names in read.items()]
        query = exp.select(exp.alias_(condition, "holds"))
        for at, table in enumerate(tables):
            query = query.join(table, join_type="cross") if at else query.from_(table)
        try:
            kind = self.catalog.columns(query.where(condition))["holds"]
        except DataError as error:
            raise ModelError(f"A condition of {rule} cannot be tested: {error}", line=rule.line) from None
        if kind not in ("boolean", "integer"):
            raise ModelError(f"A condition of {rule} is {kind}, not true or false.", line=rule.line)
