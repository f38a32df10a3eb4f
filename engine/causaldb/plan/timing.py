"""Errors of time that the model shows: adjusting for what came later, counting what came earlier, immortal time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.dates import date_of, own_date
from causaldb.model.expressions import is_order, spelled
from causaldb.model.kinds import kind_of
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern, condition_column, position
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.model.tokens import quote
from causaldb.plan.class_graph import ClassGraph
from causaldb.plan.landmark import landmark_lines, offer_landmark
from causaldb.plan.order import Order, Place, Sum
from causaldb.plan.plan import Covariate
from causaldb.plan.route import here, is_to_one
from causaldb.plan.time_zero import (
    TimeZero,
    definitions,
    is_window,
    made_of,
    picked_date,
    rows_date,
    time_zero,
    way_to,
)


def refuse_errors_of_time(model: Model, question: Question, selected: Iterable[Attribute]) -> None:
    treatment, response = question.treatment.in_graph, question.response
    zero = time_zero(model, treatment, response.owner)
    if zero and not response.event and not _fills_in(model, question.treatment):
        _refuse_earlier_responses(zero, question)
    _refuse_immortal_time(model, question, zero)
    _refuse_missing_start(model, question, zero)
    _refuse_later_rows_as_causes(model)
    _refuse_fixing_follow_up(model, question, zero)
    if zero is None:
        return
    deciding = _upstream(model, treatment)
    explained = {rule.effect for rule in model.rules if not rule.aggregate}
    for attribute in (*deciding, *selected):
        for rule in definitions(model, attribute):
            if zero.sides_of(rule).after:
                raise _late_covariate(zero, attribute, rule)
    # A cause of the response that is made of later rows alone, or has causes of its own, is a mediator.
    for attribute in (each for each in _upstream(model, response) if each not in made_of(model, treatment)):
        for rule in definitions(model, attribute):
            if all(zero.sides_of(rule)) and explained.isdisjoint([attribute, rule.effect, rule.cause]):
                raise _late_covariate(zero, attribute, rule)


def refuse_late_nodes(classes: ClassGraph, t: str) -> None:
    """What is left once aggregates are in order: a value with a date of its own, inside a computed attribute."""
    if classes.phases is None:
        return
    stated = {
        e.cause for e in classes.into.get(t, ()) if e.rule and not e.rule.aggregate and not e.is_condition
    }
    for name in sorted(stated & classes.late):
        raise ModelError(
            f"{name} is computed from values that may be dated after {t}, so it cannot be one of its causes. Name "
            "those values in the rule, which then reads each only where it came first."
        )


def refuse_unplaced_rows(model: Model, question: Question, covariates: Iterable[Covariate]) -> None:
    """Where a treatment is made of dated rows but has no date, each covariate must show that it comes first."""
    treatment, response = question.treatment.in_graph, question.response
    made = [
        rule
        for rule in (*definitions(model, treatment), *definitions(model, response))
        if rule.effect.owner == response.owner
    ]
    if treatment.owner != response.owner or not any(definitions(model, treatment)):
        return
    owner = quote(treatment.owner)
    for covariate in (each for each in covariates if each.attribute):
        assert covariate.attribute is not None
        read = [(covariate.route[0], covariate.date)] if len(covariate.route) == 1 else []
        if not covariate.route:
            read = [
                (rule.pattern, rows_date(model, rule)) for rule in definitions(model, covariate.attribute)
            ]
        for pattern, date in read:
            order = Order(model)
            starts = [_row_date(order, rule.pattern, rows_date(model, rule)) for rule in made]
            if response.event and response.event.since:
                starts.append(order.expression(Place(), response.owner, response.event.since))
            elif response.event and date and date.kind in ("integer", "real"):
                starts.append({})  # Durations count from zero on the rows' own clock.
            if date and all(order.may_exceed(_row_date(order, pattern, date), start) for start in starts):
                raise ModelError(
                    f"{covariate.attribute} reads {pattern.tail_class} rows that may come after {treatment}, which has "
                    "no date to tell them by. Define it with FIRST, or give it the date by which it is decided:"
                    f"\n  ATTRIBUTE Landmark[{owner}] = {_window_end(model, treatment) or '<that date>'}"
                    f"\n  DATED {quote(treatment.name)}[{owner}] BY Landmark"
                )


def _window_end(model: Model, treatment: Attribute) -> str | None:
    """The time that a treatment's conditions put its rows before, as an expression on its own item."""
    ends = set()
    for rule in definitions(model, treatment):
        date = rows_date(model, rule)
        for condition in rule.pattern.conditions:
            node = condition.unnest()
            if is_order(node) and node.name == "BEFORE":
                row, end = node.expressions[:2]
            elif isinstance(node, exp.LT | exp.LTE):
                row, end = node.left, node.right
            else:
                continue
            is_own = all(position(c) == 0 for c in end.find_all(exp.Column))
            if date and is_own and row == condition_column(rule.pattern.tail, date.name):
                ends.add(spelled(end, lambda column: quote(column.name)))
    return ends.pop() if len(ends) == 1 else None


def _row_date(order: Order, pattern: Pattern, date: Attribute | None) -> Sum:
    assert date is not None
    return order.value(order.assume(pattern)[pattern.tail], date)


def refuse_late_selection(
    zero: TimeZero, pattern: Pattern, at: int, attribute: Attribute, given: tuple[Pattern, ...]
) -> None:
    """A question may select by dated rows, or by a dated value, only from before the treatment."""
    model = zero.model
    date = date_of(model.schema, attribute, model.attribute)
    is_named = any(each in model.definitions for each in made_of(model, attribute))
    is_apart = not is_to_one(model.schema, (replace(pattern, tail=at),))
    is_dated = is_apart or (own_date(attribute, model.attribute) and not is_named)
    if date and is_dated and zero.sides(pattern, at, date, given).after:
        raise ModelError(
            f"The question selects by {attribute}, which may be dated after {zero.treatment}. The units selected "
            "could then differ with the treatment. Add to the WHERE: "
            f"{zero.window(replace(pattern, tail=at), attribute, 'BEFORE')}"
        )


def _upstream(model: Model, attribute: Attribute) -> list[Attribute]:
    """What rules name as causes of an attribute, however indirectly, up to the sets of dated rows."""
    ancestors: list[Attribute] = []
    waiting = [attribute]
    for each in waiting:
        parts = made_of(model, each)
        for rule in (rule for rule in model.rules if rule.effect in parts and not rule.aggregate):
            is_rows = rows_date(model, rule) and not is_to_one(model.schema, (rule.pattern,))
            if not is_rows and rule.cause not in waiting:
                ancestors.append(rule.cause)
                waiting.append(rule.cause)
    return ancestors


def _late_covariate(zero: TimeZero, attribute: Attribute, rule: Rule) -> ModelError:
    name = rule.effect.dates or rule.effect.name
    through = "" if attribute == rule.effect else f", through {name},"
    return ModelError(
        f"{attribute}{through} reads {rule.cause.owner} rows that may come after {zero.treatment}, which may have "
        f"caused them. It cannot be held fixed. Add to the WHERE of {name}: "
        f"{zero.window(rule.pattern, rule.cause, 'BEFORE')}",
        line=rule.line,
    )


def _refuse_earlier_responses(zero: TimeZero, question: Question) -> None:
    model, response = zero.model, question.response
    rules = list(definitions(model, response))
    for rule in rules:
        sides = zero.sides_of(rule)
        # An aggregate that is wholly earlier may be the baseline of a change.
        is_alone = all(len(each.reads) < 2 for each in made_of(model, response))
        if sides.before and (sides.after or is_alone):
            raise ModelError(
                f"The response {response} counts {rule.cause.owner} rows that may come before {zero.treatment}, which "
                f"cannot have caused them. {'Add' if rule.line else 'Define it on a line of its own, and add'} to the "
                f"WHERE of {rule.effect.dates or rule.effect.name}: "
                f"{zero.window(rule.pattern, rule.cause, 'AFTER')}",
                line=rule.line,
            )
    date = date_of(model.schema, response, model.attribute)
    is_apart = response.owner != zero.treatment.owner or own_date(response, model.attribute)
    if (
        date
        and is_apart
        and not rules
        and zero.sides(here(response.owner), 0, date, question.selections).before
    ):
        raise ModelError(
            f"Some {response} may be dated before {zero.treatment}, which cannot have caused those. Ask about the "
            f"later ones, by adding to the question: WHERE {zero.later_rows(response, question)}"
        )


def _fills_in(model: Model, attribute: Attribute) -> bool:
    """Whether an attribute has a value even where FIRST, LAST or a date that it reads found no row."""
    trees = [each.expression for each in made_of(model, attribute) if each.expression]
    picks = any(rule.aggregate in ("FIRST", "LAST", "MIN", "MAX") for rule in definitions(model, attribute))
    return picks and any(tree.find(exp.Is, exp.Coalesce, exp.NullSafeEQ, exp.NullSafeNEQ) for tree in trees)


def _refuse_immortal_time(model: Model, question: Question, zero: TimeZero | None) -> None:
    treatment, response, order = question.treatment, question.response, Order(model)
    way = way_to(model, response.owner, treatment.owner)
    if way is None:
        return
    for selection in question.selections:
        order.assume(selection)
    unit, fills_in = order.assume(way)[way.tail], _fills_in(model, treatment)

    def rows(attribute: Attribute, place: Place, whole: bool) -> Iterator[tuple[Rule, Sum]]:
        for rule in definitions(model, attribute):
            picked, date = None if whole else picked_date(model, rule), rows_date(model, rule)
            assert date is not None
            row = place if picked else order.assume(rule.pattern, place)[rule.pattern.tail]
            yield rule, order.value(row, picked or date)

    read: list[tuple[Rule | None, Sum]] = list(rows(treatment, unit, fills_in))
    start = order.value(unit, zero.date) if zero else None
    if zero and fills_in and zero.date.dates:
        raise ModelError(untreated_without_a_date(zero, question))
    if response.event is None:
        later = [
            (rule, when)
            for rule, when in rows(response, Place(), False)
            if any(order.may_exceed(when, at) for _, at in read)
        ]
        for (rule, at), (counting, when) in ((a, b) for a in read for b in later):
            if rule and rule != counting and order.may_exceed(at, when):
                advice = landmark_lines(model, question) or _windows(rule, counting)
                raise ModelError(_immortal(question, rule) + advice, line=rule.line)
        return
    if response.event.since:
        read += [(None, start)] if start is not None else []
        start = order.expression(Place(), response.owner, response.event.since)
    elif start is None and all(rule and _is_numeric(model, rule) for rule, _ in read):
        start = {}
    for rule, at in read:
        # Durations cannot be set against dates, but rows that no window holds may come at any time.
        is_unbounded = rule and not any(is_window(model, rule.pattern, c) for c in rule.pattern.conditions)
        if is_unbounded and not _is_dated(model, response) if start is None else order.may_exceed(at, start):
            raise ModelError(_immortal(question, rule) + offer_landmark(model, question))


def _is_dated(model: Model, response: Attribute) -> bool:
    assert response.event is not None
    return kind_of(response.event.at, lambda column: model.attribute(response.owner, column.name)) == "time"


def _refuse_fixing_follow_up(model: Model, question: Question, zero: TimeZero | None) -> None:
    """How long a unit lasted is the response itself, so it is neither a covariate nor a way to select units."""
    response, event = question.response, question.response.event
    if event is None:
        return
    for rule in model.rules:
        is_own = rule.effect == response and rule.pattern.tail == 0 and rule.cause != response
        if is_own and not rule.aggregate and event.at == exp.column(rule.cause.name, quoted=True):
            raise ModelError(
                f"{rule.cause} is the time of {response}, and so not one of its causes. Take it out of the rule.",
                line=rule.line,
            )

    def bounds(time: exp.Expr, given: Iterable[Pattern]) -> tuple[float, float]:
        order = Order(model)
        for each in given:
            order.assume(each)
        start = zero and zero.seen_from(order, response.owner)
        start = order.expression(Place(), response.owner, event.since) if event.since else start
        low, high = order.span(order.expression(Place(), response.owner, time), start or {})
        return max(low, 0), high if high > 0 else math.inf

    for time in filter(None, (event.at, event.until)):
        is_placed = any(is_window(model, p, c) for p in question.selections for c in p.conditions)
        if is_placed and bounds(time, question.selections) != bounds(time, ()):
            raise ModelError(
                f"The question selects units by how long they were followed for {response}, which "
                f"{question.treatment} may affect. Leave that condition out: censoring is allowed for."
            )


def _is_numeric(model: Model, rule: Rule) -> bool:
    date = rows_date(model, rule)
    return date is not None and date.kind in ("integer", "real")


def _immortal(question: Question, rule: Rule | None) -> str:
    what = f"reads {rule.cause.owner} rows that may lie" if rule else "may be dated"
    return (
        f"{question.treatment} {what} inside the follow-up of {question.response}. A unit has to last until then to "
        "count as treated, which makes any treatment look protective (immortal time). "
    )


def _windows(treating: Rule, counting: Rule) -> str:
    def row(rule: Rule) -> str:
        return rule.pattern.names[rule.pattern.tail] if rule.pattern.names else rule.cause.owner[0]

    return (
        f"Choose a date, such as a landmark some days after entry, and add {row(treating)} BEFORE it to the WHERE of "
        f"{treating.effect.name}, and {row(counting)} AFTER it to that of {counting.effect.name}. Or, to compare "
        f"those who started on different treatments, define {treating.effect.name} with FIRST."
    )


def untreated_without_a_date(zero: TimeZero, question: Question) -> str:
    return (
        f"The units without {zero.treatment} have no date, so nothing says when their follow-up starts. Counting the "
        "treated from their treatment and the others from any earlier day gives immortal time. "
        + offer_landmark(zero.model, question)
    )


def _refuse_missing_start(model: Model, question: Question, zero: TimeZero | None) -> None:
    response, event = question.response, question.response.event
    if event is None or event.since:
        return
    if not _is_dated(model, response):
        return
    if zero is None or zero.date.kind != "time":
        treatment = question.treatment.in_graph
        raise ModelError(
            f"The times of {response} are dates, and {treatment} has none to count them from. Add SINCE and a date to "
            f"the EVENT line, or date the treatment: "
            f"DATED {treatment.quoted} BY started."
        )


def _refuse_later_rows_as_causes(model: Model) -> None:
    for rule in model.rules:
        is_ordered = not rule.aggregate and any(is_order(each) for each in rule.pattern.conditions)
        if is_ordered and date_of(model.schema, rule.effect, model.attribute):
            order = Order(model)
            order.assume(rule.pattern)
            if order.is_impossible:
                raise ModelError(
                    f"A cause comes before its effect, and the rule {rule} reads no earlier row.",
                    line=rule.line,
                )
