"""Why an outcome row may lack a value that its definitions give, and the dated rows that it leaves out."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import is_label, label
from causaldb.compiler.events import CENSORED, follow_up
from causaldb.compiler.values import ONE, Over, Read, Value, amount, calc, computed, follow, picked
from causaldb.model.expressions import spelled
from causaldb.model.extents import ORDERS
from causaldb.model.kinds import kind_of
from causaldb.model.pattern import Pattern, condition_column
from causaldb.model.schema import Attribute
from causaldb.plan.plan import Plan
from causaldb.plan.route import Route, bare, hops, is_to_one, without_self
from causaldb.plan.time_zero import definitions, is_window, made_of, rows_date

Kind = Literal[
    "undated", "tied", "no rows", "same date", "no date", "coded", "censored", "never ends", "open event"
]
STATED = "stated"
"""The column that holds each row's arm, dated or not. For an amount, that is whether there was any."""
_EMPTY_IS_NULL = ("AVG", "MIN", "MAX", "MEDIAN", "STDDEV", "FIRST", "LAST", "TREND")


@dataclass(frozen=True)
class Missingness:
    """A count for each outcome row, or NULL."""

    kind: Kind
    subject: Attribute | str
    """The attribute concerned, the expression of a code, or the class of rows that have the same date or none."""
    value: Value
    is_of_treated: bool = False
    """It is for each treated unit, and those are not the outcome rows."""


def missingness(plan: Plan) -> dict[str, Missingness]:
    """By the name of its column."""
    every = dict.fromkeys([*_undated(plan), *_ties(plan), *_no_rows(plan), *_unplaced(plan), *_endings(plan)])
    return {f"missingness{at}": reason for at, reason in enumerate(every)}


def missingness_columns(plan: Plan, *, of_treated: bool = False) -> dict[str, Value]:
    wanted = {
        name: reason for name, reason in missingness(plan).items() if reason.is_of_treated == of_treated
    }
    columns = {name: reason.value for name, reason in wanted.items()}
    if any(reason.kind == "undated" for reason in wanted.values()):
        treatment = plan.treatment
        stated = label(treatment) if is_label(treatment) else calc(lambda t: t.neq(0), amount(treatment))
        columns[STATED] = follow(plan.model.schema, plan.own or (), stated)
    return columns


def _flag(condition: exp.Expr) -> exp.Expr:
    return trees.when(condition, 1)


def _undated(plan: Plan) -> Iterator[Missingness]:
    """A unit with a treatment, but no date for it. What FIRST picks always has one."""
    zero = plan.zero
    if zero and zero.treatment == plan.treatment.in_graph and plan.own is not None and not zero.date.dates:
        flag = calc(
            lambda t, date: _flag(exp.and_(trees.is_known(t), trees.is_null(date))),
            Read(plan.treatment),
            Read(zero.date),
        )
        yield Missingness("undated", plan.treatment, follow(plan.model.schema, plan.own, flag))


def _ties(plan: Plan) -> Iterator[Missingness]:
    model = plan.model
    read: list[tuple[Route, Attribute]] = [((), plan.outcome)]
    read += [] if plan.own is None else [(plan.own, plan.treatment)]
    read += [
        (c.route, c.attribute) for c in plan.covariates if c.attribute and is_to_one(model.schema, c.route)
    ]
    for route, attribute in read:
        for rule in filter(None, map(model.definitions.get, made_of(model, attribute))):
            if rule.aggregate in ("FIRST", "LAST"):
                flag = calc(lambda least, greatest: _flag(least.neq(greatest)), *picked(rule))
                yield Missingness("tied", rule.effect, follow(model.schema, route, flag))


def _no_rows(plan: Plan) -> Iterator[Missingness]:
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
            yield Missingness("no rows", rule.effect, flag)


def _endings(plan: Plan) -> Iterator[Missingness]:
    """An event's IF that is a number other than 0 or 1, and the units whose follow-up has no recorded end."""
    model, outcome, event = plan.model, plan.outcome, plan.outcome.event
    if event is None or plan.sequence:
        return

    def attribute(column: exp.Column) -> Attribute:
        return model.attribute(outcome.owner, column.name)

    def value(tree: exp.Expr) -> Value:
        return computed(model.schema, outcome.owner, tree)

    rivals = [attribute(each).event for each in event.unless if isinstance(each, exp.Column)]
    for seen in (each.seen for each in (event, *rivals) if each and each.seen):
        if kind_of(seen, attribute) != "boolean":
            flag = calc(lambda code: _flag(exp.not_(code.isin(0, 1))), value(seen))
            yield Missingness("coded", spelled(seen), flag)
    followed, happened = follow_up(plan), value(trees.cast(event.happened, exp.DataType.Type.BOOLEAN))
    is_open = calc(
        lambda last, zero: exp.and_(trees.is_null(last), trees.is_known(zero)),
        value(event.until or event.at),
        followed.zero,
    )
    flags: dict[Kind, Value] = {
        "censored": calc(lambda status: status.eq(CENSORED), followed.status),
        "open event": calc(
            lambda no_end, time: exp.and_(no_end, trees.is_known(time)), is_open, followed.time
        ),
        "never ends": calc(
            lambda no_end, time, seen: exp.and_(no_end, trees.is_null(time), exp.not_(seen)),
            is_open,
            followed.time,
            happened,
        ),
    }
    yield from (Missingness(kind, outcome, calc(_flag, flag)) for kind, flag in flags.items())


def _unplaced(plan: Plan) -> Iterator[Missingness]:
    """The rows that a covariate or the response would read, but that have the treatment's own date or none at all."""
    model, zero = plan.model, plan.zero
    if zero is None or plan.own is None:
        return
    windows: list[tuple[Route, Pattern, Attribute | None]]
    windows = [(c.route[:-1], c.route[-1], c.date) for c in plan.covariates if c.date and c.zero]
    response = plan.question.response
    named = [
        (plan.own if response.owner == plan.treatment.owner else (), response),
        *((c.route, c.attribute) for c in plan.covariates if c.attribute),
    ]
    for route, attribute in named:
        rules = definitions(model, attribute) if is_to_one(model.schema, route) else ()
        windows += [(route, rule.pattern, rows_date(model, rule)) for rule in rules if not rule.effect.dates]
    wanted: dict[tuple[Pattern, Attribute], list[exp.Expr]] = {}
    for lead, pattern, date in windows:
        others = [each for each in pattern.conditions if not is_window(model, pattern, each)]
        if date and lead == plan.own and len(others) < len(pattern.conditions):
            wanted.setdefault((bare(pattern, pattern.tail), date), []).append(trees.all_of(others))
    for (shape, date), tests in wanted.items():
        when, then = condition_column(shape.tail, date.name), condition_column(0, zero.date.name)
        apart = exp.or_(
            *(exp.Anonymous(this=word, expressions=[when.copy(), then.copy()]) for word in ORDERS)
        )
        rows = zero.without_defining_rows(replace(shape, conditions=(exp.or_(*dict.fromkeys(tests)),)))
        if shape.head_class == shape.tail_class:
            rows = without_self(model.schema, rows)
        kinds: dict[Kind, exp.Expr] = {"same date": exp.not_(apart), "no date": trees.is_null(when)}
        for kind, test in kinds.items():
            count = Over("COUNT", replace(rows, conditions=(*rows.conditions, test)), ONE)
            yield Missingness(kind, shape.tail_class, count, is_of_treated=plan.own != ())
