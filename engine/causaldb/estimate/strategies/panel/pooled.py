"""Difference in differences between a few groups' means, for rows that the user says are independent.

This is the two by two of Card and Krueger (1994), at any number of steps. The error is that of the cells' means.
"""

from collections import defaultdict
from functools import partial

import numpy as np
import pyarrow as pa

from causaldb.compiler.trees import column
from causaldb.errors import DataError, ModelError
from causaldb.estimate.analysis import Analysis, Point
from causaldb.estimate.strategies.panel.cells import NOISE, collapsed
from causaldb.estimate.strategies.panel.differences import (
    MOST_EARLIER,
    MOST_LATER,
    MOST_TESTED,
    NO_CONTROLS,
    THROUGHOUT,
    with_sides,
)
from causaldb.estimate.strategies.panel.histories import Histories, Reading
from causaldb.estimate.strategies.panel.rollout import Rollout
from causaldb.estimate.strategies.panel.rows import whole_batch, with_query
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.inference.influence import Influence, Known, Term


def pooled_differences(study: Study, rollout: Rollout) -> Analysis:
    past, attrition = _histories(study, rollout), rollout.rows.attrition
    contrasts, shares, alone = _contrasts(past)
    used = shares["overall"] > 0
    spare = float((past.rows - 1)[contrasts["overall"] != 0].sum())
    if spare < FEWEST_UNITS or past.rows[contrasts["overall"] != 0].min() < 2:
        raise DataError(
            f"Too few rows are under each {rollout.called(study)}, before and after {study.plan.treatment} begins "
            "and beside an untreated one, for their spread to give an interval.",
            column=study.plan.treatment.name,
        )
    lines = np.array([(contrasts[term] / shares[term].sum()).ravel() for term in shares])
    means = {term: float((each * past.observed).sum() / each.sum()) for term, each in shares.items()}
    lines = np.vstack([lines, shares["overall"].ravel() / shares["overall"].sum()])
    known = Known((lines * np.nan_to_num(past.grid.of(NOISE)).ravel()) @ lines.T, spare)
    values = [*lines[:-1] @ past.y.ravel(), means["overall"]]
    observed = {term: mean for term, mean in means.items() if isinstance(term, Point)}
    lost = {THROUGHOUT: past.rows[past.asked & (past.base < 0)].sum(), NO_CONTROLS: alone}
    return Analysis(
        influence=Influence.of(dict(zip([*shares, "treated"], values, strict=True)), known).map(
            partial(with_sides, observed=observed)
        ),
        account=attrition.account(
            round(past.rows[used].sum()),
            sum(rollout.counts.values()),
            rollout.counts,
            {why: {"treated": round(count), "control": 0} for why, count in lost.items()},
        ),
        naive=attrition.naive,
        notes=(
            f"The rows are taken to be independent. A shock to one {rollout.called(study)} at one step would pass "
            "for an effect.",
        ),
        is_isolated=True,
        earlier=tuple(sorted(point for point in observed if point.at < 0)[-MOST_TESTED:]),
    )


def _histories(study: Study, rollout: Rollout) -> Histories:
    rows = with_query(rollout.rows, {"observed": column("y")})
    rows = collapsed(study, rows, rows.units, "unit", with_noise=True)
    batch = whole_batch(study, rows)
    by_step = (
        pa.table(batch).group_by("step").aggregate([(name, "count_distinct") for name in rows.covariates])
    )
    if rows.peers or any(max(by_step[f"{name}_count_distinct"].to_pylist()) > 1 for name in rows.covariates):
        raise ModelError(
            f"So few {rollout.called(study)} items cannot be compared with peers, or with covariates of their own. "
            "Take those out of the rules."
        )
    read = Reading(rows.items, rows.steps, (), range(-MOST_EARLIER, MOST_LATER), is_weighted=True)
    return next(read(batch, len(batch)))


def _contrasts(past: Histories) -> tuple[dict[Term, Floats], dict[Term, Floats], float]:
    """For each term, the cells' weights in its total effect and in its treated mean. Then the treated rows that have
    no control."""
    contrasts, shares = (defaultdict[Term, Floats](lambda: np.zeros_like(past.y)) for _ in range(2))
    contrasts["overall"] = np.zeros_like(past.y)
    shares["overall"], alone = np.zeros_like(past.y), 0.0
    for step, item in np.argwhere(past.shows & (past.base >= 0) & (past.start < len(past.y))).tolist():
        base, is_treated = past.base[item], past.is_treated[step, item]
        controls = past.control_weight[step] * past.seen[base] * (past.reach > base + 1)
        if not controls.any():
            alone += is_treated * past.rows[step, item]
            continue
        apart = past.weight[step, item] * (np.eye(1, len(controls), item)[0] - controls / controls.sum())
        terms: list[Term] = ["overall"] if is_treated else []
        if past.kind[step, item] != past.read.unplaced:
            terms.append(Point(float(step - past.start[item])))
        for term in terms:
            contrasts[term][step] += apart
            contrasts[term][base] -= apart
            shares[term][step, item] = past.weight[step, item]
    return contrasts, shares, alone
