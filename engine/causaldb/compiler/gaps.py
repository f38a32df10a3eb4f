"""Why an outcome row may lack a value that its definitions give, and the dated rows that it leaves out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import is_label, label
from causaldb.compiler.values import ONE, Read, Value, amount, calc, follow, picked
from causaldb.model.expressions import is_order
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute
from causaldb.plan.plan import Plan
from causaldb.plan.route import Route, hops, is_to_one
from causaldb.plan.time_zero import made_of

STATED = "stated"
"""The column that holds each row's arm, dated or not. For an amount, that is whether there was any."""
_EMPTY_IS_NULL = ("AVG", "MIN", "MAX", "MEDIAN", "STDDEV", "FIRST", "LAST", "TREND")


@dataclass(frozen=True)
class Gap:
    """A count for each outcome row, or NULL."""

    kind: Literal["undated", "tied", "no rows", "same date"]
    subject: Attribute | str
    """The attribute concerned or, for the same date, the class of the rows."""
    value: Value


def gaps(plan: Plan) -> dict[str, Gap]:
    """By the name of its column."""
    found = dict.fromkeys([*_undated(plan), *_ties(plan), *_no_rows(plan), *_same_date(plan)])
    return {f"gap{at}": gap for at, gap in enumerate(found)}


def gap_columns(plan: Plan) -> dict[str, Value]:
    found = gaps(plan)
    columns = {name: gap.value for name, gap in found.items()}
    if any(gap.kind == "undated" for gap in found.values()):
        treatment = plan.treatment
        stated = label(treatment) if is_label(treatment) else calc(lambda t: t.neq(0), amount(treatment))
        columns[STATED] = follow(plan.model.schema, plan.own or (), stated)
    return columns


def _flag(condition: exp.Expr) -> exp.Expr:
    return trees.when(condition, 1)


def _undated(plan: Plan) -> Iterator[Gap]:
    """A unit with a treatment, but no date for it. What FIRST picks always has one."""
    zero = plan.zero
    if zero and zero.treatment == plan.treatment.in_graph and plan.own is not None and not zero.date.dates:
        flag = calc(
            lambda t, date: _flag(exp.and_(trees.is_known(t), trees.is_null(date))),
            Read(plan.treatment),
            Read(zero.date),
        )
        yield Gap("undated", plan.treatment, follow(plan.model.schema, plan.own, flag))


def _ties(plan: Plan) -> Iterator[Gap]:
    model = plan.model
    read: list[tuple[Route, Attribute]] = [((), plan.outcome)]
    read += [] if plan.own is None else [(plan.own, plan.treatment)]
    read += [
        (c.route, c.attribute) for c in plan.covariates if c.attribute and is_to_one(model.schema, c.route)
    ]
    for route, attribute in read:
        for rule in filter(None, map(model.definitions.get, made_of(model, attribute))):
            if rule.aggregate in ("FIRST", "LAST"):
                flag = calc(lambda least, greatest: _flag(least.neq(greatest)), *picked(model, rule))
                yield Gap("tied", rule.effect, follow(model.schema, route, flag))


def _no_rows(plan: Plan) -> Iterator[Gap]:
    """A yes/no response that is NULL because it compares an aggregate of nothing."""
    model, outcome = plan.model, plan.outcome
    is_test = outcome.expression is not None and outcome.expression.find(exp.Predicate) is not None
    if outcome.event or not (outcome.kind == "boolean" or (outcome.kind == "integer" and is_test)):
        return
    for rule in filter(None, map(model.definitions.get, made_of(model, outcome)[1:])):
        route = hops(model.schema, rule.pattern)
        if rule.aggregate in _EMPTY_IS_NULL and not is_to_one(model.schema, route):
            rows = follow(model.schema, route, ONE, "COUNT")
            flag = calc(
                lambda y, n: _flag(exp.and_(trees.is_null(y), trees.coalesce(n, 0).eq(0))),
                Read(outcome),
                rows,
            )
            yield Gap("no rows", rule.effect, flag)


def _same_date(plan: Plan) -> Iterator[Gap]:
    """The rows of each class that a covariate would read, but for their having the treatment's own date."""
    seen = set()
    for covariate in plan.covariates:
        if covariate.date and covariate.zero and covariate.route[-1].tail_class not in seen:
            *lead, hop = covariate.route
            if on_the_day := _on_the_day(hop, covariate.date, covariate.zero):
                seen.add(hop.tail_class)
                yield Gap(
                    "same date", hop.tail_class, follow(plan.model.schema, (*lead, on_the_day), ONE, "COUNT")
                )


def _on_the_day(hop: Pattern, date: Attribute, zero: Attribute) -> Pattern | None:
    for order in (each for each in hop.conditions if is_order(each)):
        if [side.name for side in order.expressions] == [date.name, zero.name]:
            sides = [side.copy() for side in order.expressions]
            neither = exp.not_(exp.or_(order, exp.Anonymous(this="AFTER", expressions=sides)))
            return replace(
                hop, conditions=tuple(neither if each is order else each for each in hop.conditions)
            )
    return None
