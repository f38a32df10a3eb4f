"""An event, as what befalls an item between one step's row and the next."""

from dataclasses import replace

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.events import CENSORED, FollowUp, follow_up
from causaldb.compiler.values import STEP, Field, Lookup, Read, Value, calc, days, key
from causaldb.plan.plan import Plan

EARLIER = -1
"""Beside the statuses of `events`: it had happened before this row."""


def row_time(plan: Plan) -> Value:
    """In days, if it is a date."""
    cls = plan.outcome.owner
    time = plan.model.schema.attribute(cls, str(plan.model.schema.entity(cls).time))
    return days(Read(time), time.kind)


def from_row(plan: Plan) -> FollowUp:
    """Counted from each row's own time."""
    event = plan.outcome.event
    assert event is not None
    since = exp.column(str(plan.model.schema.entity(plan.outcome.owner).time))
    return follow_up(replace(plan, outcome=replace(plan.outcome, event=replace(event, since=since))))


def ending(plan: Plan, longest: float, least: float) -> Value:
    """How follow-up ends in a row's step, and CENSORED if it does not. A last row's step lasts `longest`.

    It is unknown for a last row that is followed for less than `least`.
    """
    schema, cls, followed = plan.model.schema, plan.outcome.owner, from_row(plan)
    item, time = key(schema, cls), row_time(plan)
    later = Lookup(cls, (*item, calc(lambda step: step + 1, Field(STEP))), (*item, Field(STEP)), time)

    def status(wait: exp.Expr, how: exp.Expr, now: exp.Expr, then: exp.Expr) -> exp.Expr:
        is_in_step = trees.coalesce(wait < then - now, wait <= trees.literal(longest))
        ends = trees.when(wait < 0, EARLIER, trees.when(is_in_step, how, CENSORED))
        is_followed = exp.or_(trees.is_known(then), wait >= trees.literal(least)) if least else exp.true()
        return trees.when(
            how.eq(CENSORED), trees.when(is_followed, CENSORED), trees.when(trees.is_known(how), ends)
        )

    return calc(status, followed.time, followed.status, time, later)
