"""Whether the rows at hand can answer a question: enough of them, near enough to what it imagines."""

import numpy as np

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.errors import DataError
from causaldb.estimate import propensity
from causaldb.estimate.diagnostics import attrition as census
from causaldb.estimate.diagnostics import overlap
from causaldb.estimate.diagnostics.attrition import USED, Census
from causaldb.estimate.exposure import CONTRASTS
from causaldb.estimate.options import Options
from causaldb.estimate.solution import Block, Solution
from causaldb.estimate.treatment import Coding
from causaldb.estimate.units import Units
from causaldb.frames.reader import Tables
from causaldb.inference.dependence import FEWEST_UNITS


def refuse_without_rows(counted: Census, units: Units, coding: Coding) -> None:
    plan, used, flat = units.layout.plan, counted.count(USED), counted.count(census.NO_CONTRAST)
    if flat > 4 * used:
        raise DataError(
            f"There is no overlap: for {flat:,} of {flat + used:,} rows, {plan.treatment} never varies within their "
            f"{' and '.join(units.within)}, which must be adjusted for. Adjust for something coarser.",
            column=plan.treatment.name,
            count=flat,
        )
    arms = ["all"] if coding.is_continuous else ["treated", "control"]
    recorded = [counted.rows.get(USED, {}).get(arm, 0) - counted.missing_outcomes[arm] for arm in arms]
    if sum(recorded) < 2 * FEWEST_UNITS or (plan.own is not None and min(recorded) < FEWEST_UNITS):
        lost = [
            f"{counted.count(status):,} ({reason})"
            for status, reason in census.REASONS.items()
            if counted.count(status)
        ]
        raise DataError(
            f"Too few rows have {plan.outcome} recorded: {' treated and '.join(f'{n:,}' for n in recorded)}"
            f"{'' if coding.is_continuous else ' untreated'}. An interval needs at least {FEWEST_UNITS} in each arm."
            + (f" Left out: {', '.join(lost)}." if lost else ""),
            column=plan.outcome.name,
            count=sum(recorded),
        )


def fewest_peers(block: Block) -> float:
    """Overlap is judged without the rows that have the fewest peers, for which any share is easily met."""
    exposures = block.exposures
    peers = (exposures.count * (exposures.own < 1) * exposures.present).sum(axis=0)
    return float(np.quantile(peers[peers > 0], 0.25, method="lower")) if peers.any() else 0.0


def answerable(
    backend: Backend,
    tables: Tables,
    solution: Solution,
    block: Block,
    coding: Coding,
    scored: propensity.Scored,
    options: Options,
) -> dict[str, bool]:
    """Which contrasts the data support. Raises if the overall one is not among them."""
    plan, near = tables.layout.plan, solution.sums.get("near")
    answered = dict(zip(block.outcome.contrasts, solution.estimable, strict=True))
    if near is not None and not options.extrapolate:
        supported = {
            name: all(overlap.is_supported(near, end) for end in CONTRASTS[name]) for name in answered
        }
        if not supported["overall"]:
            amounts = (scored.centre, scored.scale) if coding.is_continuous else None
            raise overlap.no_exposure_overlap(plan, near, block.exposures, amounts)
        answered = {name: answered[name] and supported[name] for name in answered}
    shifts = np.abs(block.exposures.shares[0] - block.exposures.shares[1]) > 0.01
    for kind, table in enumerate(tables.listed if shifts.any() else ()):
        heads = trees.columns(trees.numbered("h", len(tables.layout.peers[kind].group)))
        first = trees.select(heads, table, distinct=True).limit(FEWEST_UNITS)
        if tables.layout.peers[kind].lead and 0 < (groups := backend.fetch(first).num_rows) < FEWEST_UNITS:
            raise DataError(
                f"The peers come in only {groups} {tables.layout.peers[kind].cls} groups, and the effect of treating "
                f"them shows only between groups. An interval needs at least {FEWEST_UNITS}. With the same condition "
                "after WHEN and VERSUS, the effect of a unit's own treatment can be answered.",
                count=groups,
            )
    if not answered["overall"]:
        raise DataError(
            f"There is no overlap: once what must be adjusted for is held fixed, {plan.treatment} does not vary in "
            "the way that the question asks about.",
            column=plan.treatment.name,
        )
    return answered
