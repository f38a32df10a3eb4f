"""A landmark analysis (Anderson, Cain and Gelber 1983): treatment is judged at one time, and follow-up starts there."""

import math
from dataclasses import replace

from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.dates import clock_of, date_of, spelled_time, time_of
from causaldb.model.expressions import is_order, substitute, window_of
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern, condition_column, position
from causaldb.model.question import Question, Span
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Event
from causaldb.model.time_units import interval
from causaldb.model.tokens import quote
from causaldb.plan.rewording import with_landmark
from causaldb.plan.time_zero import definitions, is_window, made_of, rows_date

_USUAL = 30
"""The landmark that a refusal offers, in days or in the data's own unit."""


def offer_landmark(model: Model, question: Question) -> str:
    response, event = question.response, question.response.event
    if event is None or response.owner != question.treatment.owner:
        return (
            "Choose a landmark date for every unit. Define the treatment from the rows BEFORE it, date it with "
            "DATED ... BY that date, and count the response AFTER it. Or compare two treatments that both have a date."
        )
    is_dated = clock_of(event.at, lambda column: model.attribute(response.owner, column.name)) != "number"
    start = "Add SINCE and the date of entry to the EVENT line. " * (is_dated and not event.since)
    treatment = question.treatment.in_graph
    dates = [
        date_of(model.schema, treatment, model.attribute),
        *(rows_date(model, r) for r in definitions(model, treatment)),
    ]
    if not is_dated and any(date and date.kind == "time" for date in dates):
        start, is_dated = "Give the EVENT line dates: AT that of the end, and SINCE that of entry. ", True
    usual = min(_USUAL, question.horizon.length / 4) if question.horizon and not is_dated else _USUAL
    asked = with_landmark(question, usual, is_dated)
    return f"{start}Judge the treatment at a landmark, and follow those who are left from there: {asked}"


def landmark_lines(model: Model, question: Question) -> str | None:
    """For a response that is not an event: the lines of a landmark, if its window says when units enter."""
    treatment, response = question.treatment, question.response
    treating, counting = list(definitions(model, treatment)), list(definitions(model, response))
    orders = [each for rule in counting for each in rule.pattern.conditions if is_order(each)]
    starts = {each.expressions[1] for each in orders if each.name == "AFTER"}
    plain = (
        each for rule in counting for each in rule.pattern.conditions if is_window(model, rule.pattern, each)
    )
    starts |= {each.right for each in plain if isinstance(each, exp.GT | exp.GTE)}
    start = starts.pop() if len(starts) == 1 else None
    is_written = all(
        rule.line and rule.pattern.names and not rule.effect.dates for rule in treating + counting
    )
    if not (isinstance(start, exp.Column) and position(start) == 0 and is_written):
        return None
    entry, owner = model.attribute(response.owner, start.name), quote(response.owner)
    if treatment.owner != response.owner or treatment in question.attributes or entry.dates:
        return None

    def narrowed(rule: Rule, test: str) -> str:
        head, row = (rule.pattern.names[at] for at in (0, rule.pattern.tail))
        is_entity = model.schema.is_entity(rule.pattern.tail_class)
        return (
            f"{rule}, {test.format(row if is_entity else f'{quote(rule.pattern.tail_class)}({row})', head)}"
        )

    # The treatment is judged early in the response's window, which must not be over by then.
    wait = min([_USUAL, *(math.ceil(span.length / 4) for span in map(window_of, orders) if span)])
    lines = [
        f"ATTRIBUTE Landmark[{owner}] = {spelled_time(entry)} + {wait}",
        *(narrowed(rule, "NOT {} AFTER Landmark[{}]") for rule in treating),
        f"DATED {quote(treatment.name)}[{owner}] BY Landmark",
        *(narrowed(rule, "{} AFTER Landmark[{}]") for rule in counting),
    ]
    names = " and ".join(rule.effect.name for rule in treating + counting)
    return (
        f"Judge the treatment at a landmark, and count the response from there. In place of the lines that define "
        f"{names}, write:" + "".join(f"\n  {line}" for line in lines)
    )


def at_landmark(model: Model, question: Question) -> tuple[Model, Question]:
    """The model and the question, with the landmark as the treatment's date and as the event's time zero."""
    response, treatment, span = question.response, question.treatment, question.landmark
    assert span is not None
    if response.event is None or response.owner != treatment.owner or treatment.stands_for:
        raise ModelError(
            "LANDMARK is for a response that is an event, and a treatment that is an attribute of the same item."
        )
    landmark, date = (
        _landmark(model, response, response.event, span),
        date_of(model.schema, treatment, model.attribute),
    )
    defining = list(definitions(model, treatment))
    if not defining and (date is None or treatment.kind not in ("boolean", "integer")):
        raise ModelError(
            f"LANDMARK needs to know who was treated by then. Define {treatment} from dated rows, or as a yes or a no "
            "with a date: DATED ... BY."
        )
    own = {*made_of(model, treatment), *(rule.effect for rule in model.rules if rule.effect.dates)}
    changed = _changed(model, {*(rule.effect for rule in defining), treatment}, date)
    names = {
        each: time_of(f"{each.dates} by {span}") if each.dates else f"{each.name} by {span}"
        for each in changed
    }

    def renamed(owner: str, name: str, dates_move: bool = True) -> str:
        moves = dates_move and Attribute(owner, name) == date
        return landmark.name if moves else names.get(Attribute(owner, name), name)

    def tree(owner: str, written: exp.Expr, dates_move: bool = True) -> exp.Expr:
        return substitute(written, lambda c: exp.column(renamed(owner, c.name, dates_move), quoted=True))

    def pattern(old: Pattern) -> Pattern:
        def column(c: exp.Column) -> exp.Expr:
            return condition_column(position(c), renamed(old.items[position(c)].cls, c.name))

        return replace(old, conditions=tuple(substitute(each, column) for each in old.conditions))

    def attribute(old: Attribute) -> Attribute:
        new = replace(
            old, name=names.get(old, old.name), dated=old.dated and renamed(old.owner, old.dated, False)
        )
        if old.expression:
            new = replace(new, expression=tree(old.owner, old.expression, old not in own))
        if old == treatment:
            new = replace(new, dated=landmark.name)
            new = (
                new
                if defining or date is None
                else replace(new, expression=_treated_by(old, date, landmark), missing=())
            )
        if old.event:
            at, *others = old.event.at, old.event.seen, old.event.until
            seen, until = (each and tree(old.owner, each) for each in others)
            since = exp.column(landmark.name, quoted=True) if old == response else old.event.since
            unless = tuple(tree(old.owner, each) for each in old.event.unless)
            new = replace(new, event=Event(tree(old.owner, at), seen, until, unless, since))
        return new

    def rule(old: Rule) -> Rule:
        way, rows = pattern(old.pattern), rows_date(model, old)
        if rows and any(
            old.aggregate and old.pattern == each.pattern and old.effect in names for each in defining
        ):
            later = [condition_column(way.tail, rows.name), condition_column(0, landmark.name)]
            way = replace(
                way, conditions=(*way.conditions, exp.not_(exp.Anonymous(this="AFTER", expressions=later)))
            )
        return replace(old, effect=attribute(old.effect), cause=attribute(old.cause), pattern=way, path=None)

    attributes = dict.fromkeys(
        [
            *map(attribute, model.schema.attributes),
            landmark,
            *([] if defining else [replace(treatment, dated=None)]),
        ]
    )
    moved = replace(
        model, schema=replace(model.schema, attributes=tuple(attributes)), rules=tuple(map(rule, model.rules))
    )
    return moved, replace(
        question,
        response=attribute(response),
        treatment=attribute(treatment),
        selections=tuple(map(pattern, question.selections)),
        by=tuple(replace(each, attribute=attribute(each.attribute)) for each in question.by),
        rules=(),
        attributes=(),
        landmark=None,
    )


def _landmark(model: Model, response: Attribute, event: Event, span: Span) -> Attribute:
    clock = clock_of(event.since or event.at, lambda column: model.attribute(response.owner, column.name))
    name = f"landmark at {span}"
    if clock == "number":
        if span.unit:
            raise ModelError(
                f"The times of {response} are numbers. Give LANDMARK in their unit, as in LANDMARK {span.length:g}."
            )
        at = exp.paren(event.since) + span.amount if event.since else exp.convert(span.amount)
        return Attribute(response.owner, name, "real", expression=exp.cast(at, "DOUBLE"))
    if event.since is None:
        raise ModelError(
            f"LANDMARK counts from the start of {response}. Add SINCE and the date of entry to its EVENT line."
        )
    at = (
        exp.cast(event.since, "DATE") + int(span.length)
        if clock == "date"
        else exp.paren(event.since) + interval(span.length)
    )
    return Attribute(response.owner, name, "time", expression=at, is_date=clock == "date")


def _treated_by(treatment: Attribute, date: Attribute, landmark: Attribute) -> exp.Expr:
    """Unknown for a unit that was treated, but not known when."""
    value, when, then = (exp.column(each.name, quoted=True) for each in (treatment, date, landmark))
    no = exp.false() if treatment.kind == "boolean" else exp.convert(0)
    later = exp.Anonymous(this="AFTER", expressions=[when, then])
    return exp.case().when(exp.or_(later, value.eq(no)), no).when(exp.not_(later), value)


def _changed(model: Model, redefined: set[Attribute], date: Attribute | None) -> list[Attribute]:
    """What has other values at the landmark, and so needs another name: results are kept by name."""
    changed, size = set(redefined), 0
    while size < len(changed):
        size = len(changed)
        for each in model.schema.attributes:
            rule = model.definitions.get(each)
            read = {Attribute(each.owner, name) for name in (*each.reads, *filter(None, [each.dates]))}
            for condition in rule.pattern.conditions if rule else ():
                assert rule is not None
                read |= {
                    Attribute(rule.pattern.items[position(c)].cls, c.name)
                    for c in condition.find_all(exp.Column)
                }
            if not each.event and not {*read, *([rule.cause] if rule else [])}.isdisjoint({*changed, date}):
                changed.add(each)
    return sorted(changed)
