"""An event, as each unit's time zero, the length of its follow-up, and how that ended."""

from dataclasses import dataclass

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.values import Read, Value, calc, computed, follow
from causaldb.model.dates import clock_of, date_of
from causaldb.model.kinds import kind_of
from causaldb.model.schema import Attribute
from causaldb.model.time_units import SECONDS_A_DAY
from causaldb.plan.plan import Plan

CENSORED, EVENT, COMPETING = 0, 1, 2


@dataclass(frozen=True)
class FollowUp:
    """Values of an outcome row. Times are doubles: days for dates, and otherwise in the data's own unit."""

    zero: Value
    time: Value
    """From time zero to the end. Negative where the unit ended before time zero, and NULL where either is unknown."""
    status: Value
    """CENSORED, EVENT or COMPETING. Ties go to the event, then its competitor. NULL where `time` is."""


def follow_up(plan: Plan) -> FollowUp:
    """For a plan whose outcome is an event."""
    model, schema, owner, event = plan.model, plan.model.schema, plan.outcome.owner, plan.outcome.event
    assert event is not None

    def attribute(column: exp.Column) -> Attribute:
        return model.attribute(owner, column.name)

    def value(tree: exp.Expr) -> Value:
        return computed(schema, owner, tree)

    def seen_at(at: exp.Expr, seen: exp.Expr | None) -> exp.Expr:
        return trees.when(trees.cast(seen, exp.DataType.Type.BOOLEAN), at) if seen else at

    last, rivals = event.until or event.at, []
    for tree in (each.unnest() for each in event.unless):
        other = attribute(tree).event if isinstance(tree, exp.Column) else None
        is_date = other is None and kind_of(tree, attribute) == "time"
        rivals.append((other.at, other.seen) if other else (tree, None) if is_date else (last, tree))
    times = [event.at, last, *(at for at, _ in rivals), *filter(None, [event.since])]
    clocks = {clock_of(each, attribute) for each in times}
    start: Value | None = value(event.since) if event.since else None
    if start is None and "number" not in clocks:
        date = date_of(schema, plan.treatment.in_graph, model.attribute)
        assert date is not None and plan.own is not None
        start = follow(schema, plan.own, Read(date))
        clocks.add("date" if date.is_date or date.at_midnight else "timestamp")

    def number(time: Value) -> Value:
        """In seconds, if it is not a number already. A date and a timestamp compare as dates."""
        if "date" in clocks:
            time = calc(lambda each: trees.cast(each, exp.DataType.Type.DATE), time)
        return calc(
            trees.double if "number" in clocks else lambda each: trees.double(exp.TimeToUnix(this=each)), time
        )

    zero = number(start) if start else calc(lambda: trees.literal(0.0))
    happened = number(value(seen_at(event.at, event.seen)))
    competing = [number(value(seen_at(*rival))) for rival in rivals]
    end = calc(
        lambda first, *others: exp.Least(this=first, expressions=list(others), ignore_nulls=True),
        happened,
        number(value(last)),
        *competing,
    )
    if event.seen:
        # Where it is not known whether it happened, or when, the unit is not censored: its outcome is missing.
        end = calc(
            lambda at, seen, each: trees.when(
                exp.or_(exp.not_(seen), exp.and_(seen, trees.is_known(at))), each
            ),
            value(event.at),
            value(trees.cast(event.seen, exp.DataType.Type.BOOLEAN)),
            end,
        )

    def status(time: exp.Expr, end: exp.Expr, happened: exp.Expr, *competing: exp.Expr) -> exp.Expr:
        other = (
            trees.when(exp.or_(*(each.eq(end) for each in competing)), COMPETING, CENSORED)
            if competing
            else CENSORED
        )
        return trees.when(trees.is_known(time), trees.when(happened.eq(end), EVENT, other))

    # A horizon holds the events that fall exactly on it, so 0.4 - 0.1 must not be more than 0.3.
    length = calc(lambda last, first: exp.Round(this=last - first, decimals=exp.convert(9)), end, zero)
    time = end if start is None else length
    if "number" not in clocks:
        zero, time = (calc(lambda seconds: seconds / SECONDS_A_DAY, each) for each in (zero, time))
    return FollowUp(zero, time, calc(status, time, end, happened, *competing))
