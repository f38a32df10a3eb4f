"""One account of the response units, from their table to the estimate, as in a CONSORT diagram."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from causaldb.plan.plan import Plan


@dataclass(frozen=True)
class Loss:
    reason: str
    count: int
    arms: Mapping[str, int] = field(default_factory=dict)
    """How many were treated and how many control, where that is known."""


@dataclass(frozen=True)
class Flow:
    """`start` and the `dropouts`, less every loss, are `end`."""

    start: int
    losses: tuple[Loss, ...]
    end: int
    arms: Mapping[str, int]
    """Of those at the end, if each has a treatment of its own."""
    beneath: tuple[Loss, ...]
    """For an average or a sum: the rows under it that were left out, though their units were not."""
    dropouts: int = 0
    """Units that have no row in the table, as they left before the response's step."""


def flow(
    plan: Plan,
    units: int,
    left_out: Mapping[str, Mapping[str, int]],
    counts: Mapping[str, int] | None,
    dropouts: int = 0,
    table: int | None = None,
    outside: int = 0,
) -> Flow:
    """`table` is the number of units in all, of which `outside` fail the WHERE. A group of BY has neither."""
    every = [Loss(reason, sum(arms.values()), _arms(arms)) for reason, arms in left_out.items()]
    beneath = [loss for loss in every if plan.rollup and loss.reason.endswith(f"({plan.outcome.owner} rows)")]
    losses = [Loss("outside the WHERE", outside)] * bool(outside) + [
        loss for loss in every if loss not in beneath
    ]
    accounted, among = units - dropouts + sum(loss.count for loss in losses), plan.question.among
    arms = _arms(counts or {}) if plan.own == () and not plan.rollup else {}
    if table is not None and table > accounted:
        other = {"TREATED": "control", "UNTREATED": "treated"}.get(among or "")
        reason = f"not among the {among.lower()}" if other and among else "not needed by this design"
        losses.append(Loss(reason, table - accounted, {other: table - accounted} if other and arms else {}))
        arms = {arm: count for arm, count in arms.items() if arm != other}
    start = units - dropouts + sum(loss.count for loss in losses)
    arms = arms if sum(arms.values()) == units else {}
    return Flow(start, tuple(losses), units, arms, tuple(beneath), dropouts)


def _arms(counts: Mapping[str, int]) -> dict[str, int]:
    return {arm: counts[arm] for arm in ("treated", "control") if counts.get(arm)}
