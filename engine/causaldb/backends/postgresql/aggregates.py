"""DuckDB's aggregates and windows -> PostgreSQL's that give the same values."""

from collections.abc import Callable, Mapping

from sqlglot import exp

from causaldb.backends.postgresql.values import (
    Rule,
    Scope,
    Value,
    condition,
    converted,
    double,
    only,
    ordered,
    server_cast,
    sort_key,
    when,
)
from causaldb.backends.server import Local
from causaldb.backends.session import call

_SPREADS: Mapping[type[exp.Expr], str] = {
    exp.Stddev: "stddev_samp",
    exp.StddevSamp: "stddev_samp",
    exp.StddevPop: "stddev_pop",
    exp.Variance: "var_samp",
    exp.VariancePop: "var_pop",
}
_AGGREGATES: list[type[exp.Expr]] = [exp.Count, exp.CountIf, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.Median]
_AGGREGATES += [exp.RegrSlope, exp.LogicalAnd, exp.LogicalOr, exp.BitwiseOrAgg, *_SPREADS]
Finish = Callable[[exp.Expr], exp.Expr]


def _aggregate(node: exp.Expr, scope: Scope, finish: Finish = lambda found: found) -> Value:
    """`finish` adds the FILTER and OVER that follow it, to each of the calls that it becomes."""
    only(node, "this", "expression", "big_int")
    argument = node.this
    if isinstance(node, exp.Count) and (argument is None or isinstance(argument, exp.Star)):
        return Value(finish(call("count", exp.Star())), "BIGINT")
    is_distinct = isinstance(argument, exp.Distinct)
    if is_distinct:
        if len(argument.expressions) != 1 or not isinstance(node, exp.Count | exp.Sum | exp.Avg):
            raise Local
        (argument,) = argument.expressions

    def of(name: str, *values: exp.Expr) -> exp.Expr:
        return finish(
            call(name, exp.Distinct(expressions=list(values))) if is_distinct else call(name, *values)
        )

    if isinstance(node, exp.RegrSlope):
        y, x = double(argument, scope), double(node.expression, scope)
        paired = when(exp.not_(y.is_(exp.null())), x.copy())
        varies = of("min", paired) < of("max", paired)
        nan = when(of("count", paired) > 0, server_cast(exp.convert("nan"), "DOUBLE"))
        return Value(when(varies, of("regr_slope", y, x), nan), "DOUBLE")
    if node.expression:
        raise Local
    if name := _SPREADS.get(type(node)):
        # The server's formula leaves a rounding error where all the values are equal.
        x = double(argument, scope)
        return Value(when(of("min", x).eq(of("max", x)), of(name, x) * 0, of(name, x)), "DOUBLE")
    value = scope.value(argument)
    if isinstance(node, exp.Count):
        return Value(of("count", value.tree), "BIGINT")
    if isinstance(node, exp.Min | exp.Max):
        names = {"min": "bool_and", "max": "bool_or"} if value.type == "BOOLEAN" else {}
        return Value(of(names.get(node.key, node.key), ordered(value)), value.type)
    if isinstance(node, exp.LogicalAnd | exp.LogicalOr) and value.type == "BOOLEAN":
        return Value(of("bool_and" if isinstance(node, exp.LogicalAnd) else "bool_or", value.tree), "BOOLEAN")
    if isinstance(node, exp.Sum | exp.CountIf) and value.type == "BOOLEAN":
        return Value(of("sum", converted(value, "BIGINT")), "HUGEINT")
    if isinstance(node, exp.Sum) and value.type in ("BIGINT", "HUGEINT"):
        return Value(of("sum", value.tree), "HUGEINT")
    if isinstance(node, exp.BitwiseOrAgg) and value.type == "BIGINT":
        return Value(of("bit_or", value.tree), "BIGINT")
    if isinstance(node, exp.Median) and value.type in ("BIGINT", "DOUBLE"):
        order = exp.Order(expressions=[exp.Ordered(this=converted(value, "DOUBLE"), nulls_first=False)])
        return Value(finish(exp.WithinGroup(this=call("percentile_cont", 0.5), expression=order)), "DOUBLE")
    if isinstance(node, exp.Sum | exp.Avg) and value.type in ("BIGINT", "FLOAT", "DOUBLE"):
        return Value(of(node.key, converted(value, "DOUBLE")), "DOUBLE")
    raise Local


def _filter(node: exp.Filter, scope: Scope, finish: Finish = lambda found: found) -> Value:
    test = condition(node.expression.this, scope)
    if type(node.this) not in _AGGREGATES:
        raise Local
    return _aggregate(
        node.this, scope, lambda found: finish(exp.Filter(this=found, expression=exp.Where(this=test.copy())))
    )


def _window(node: exp.Window, scope: Scope) -> Value:
    only(node, "this", "partition_by", "order", "over")
    groups = [scope.value(each).tree for each in node.args.get("partition_by") or ()]
    order = node.args.get("order")
    keys = [sort_key(each, scope.value(each.this)) for each in (order.expressions if order else ())]

    def over(found: exp.Expr) -> exp.Expr:
        sort = exp.Order(expressions=keys) if keys else None
        return exp.Window(this=found, partition_by=groups, order=sort).copy()

    function = node.this
    if isinstance(function, exp.RowNumber | exp.Rank | exp.DenseRank) and keys:
        only(function)
        return Value(over(call(function.sql_name())), "BIGINT")
    if isinstance(function, exp.Lag | exp.Lead) and keys:
        only(function, "this")
        value = scope.value(function.this)
        return Value(over(call(function.key, value.tree)), value.type)
    if isinstance(function, exp.Filter):
        return _filter(function, scope, over)
    if type(function) not in _AGGREGATES:
        raise Local
    return _aggregate(function, scope, over)


RULES: Mapping[type[exp.Expr], Rule] = {
    exp.Filter: _filter,
    exp.Window: _window,
    **dict.fromkeys(_AGGREGATES, _aggregate),
}
