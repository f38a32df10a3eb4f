"""Whether the data hold units like those that a question imagines."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from causaldb.errors import DataError
from causaldb.estimate.exposure import ISOLATED, REFERENCE, TREATED, Dosing, Exposures, Scenario
from causaldb.estimate.propensity import GRID
from causaldb.frames.frame import Floats, Sums, floats, integers
from causaldb.plan.plan import Plan

_MOST_UNMATCHED = 0.1
_BINS = 20
_CHANCES = 1 / (1 + np.exp(-GRID))
SCENARIOS = (TREATED, ISOLATED, REFERENCE)


@dataclass(frozen=True)
class Overlap:
    """The treated units' fitted chances of treatment."""

    lowest: float
    highest: float
    unmatched: float
    """The share of units with next to no chance of one arm, for whom the outcome model alone speaks."""
    bounded: int
    """How many chances were raised to `floor`."""
    floor: float
    edges: tuple[float, ...]
    control: tuple[int, ...]
    treated: tuple[int, ...]
    """Histograms, between the edges."""


def tally(batch: pa.RecordBatch) -> Sums:
    """For the chance of each arm, in cells of GRID: how many units there are, how many control and how many treated."""
    arm, cells = floats(batch, "arm"), [integers(batch, f"cell_{chance}") + 1 for chance in (0, 1)]
    counts = np.array(
        [[np.bincount(cell, w, len(GRID) + 1)[1:] for w in (None, arm == 0, arm == 1)] for cell in cells],
        float,
    )
    return {"cells": counts}


def treatment_overlap(sums: Sums, plan: Plan, floor: float, extrapolate: bool) -> Overlap:
    cells, among_treated = sums["cells"], plan.question.among_treated
    asked = 2 if among_treated else 0
    lacking = [_unmatched(cells[arm], arm, asked) for arm in (0, 1)]
    unmatched = lacking[0] + lacking[1] * (not among_treated)
    arm = int(lacking[1] > lacking[0] and not among_treated)
    if lacking[arm] > _MOST_UNMATCHED and not extrapolate:
        answerable = (
            not among_treated and plan.own is not None and _unmatched(cells[0], 0, 2) <= _MOST_UNMATCHED
        )
        advice = (
            f"The effect on the treated can be answered: {plan.question} AMONG TREATED"
            if answerable
            else "Narrow the question with WHERE to units of which both arms are seen."
        )
        raise DataError(
            f"There is no overlap: {lacking[arm]:.0%} of the {'treated ' * among_treated}{plan.treatment.owner} "
            f"rows have next to no chance of being {('untreated', 'treated')[arm]}, given what must be adjusted for. "
            + advice,
            column=plan.treatment.name,
            count=round(lacking[arm] * cells[arm, asked].sum()),
        )
    bounded = cells[: 1 if among_treated else 2, 0, floor > _CHANCES].sum()
    edges, seen = np.linspace(0, 1, _BINS + 1), _CHANCES[cells[1, 0] > 0]
    control, treated = (
        tuple(map(int, np.histogram(_CHANCES, edges, weights=arm)[0])) for arm in cells[1, 1:]
    )
    return Overlap(
        float(seen[0]),
        float(seen[-1]),
        unmatched,
        int(bounded),
        floor,
        tuple(edges.tolist()),
        control,
        treated,
    )


def _unmatched(cells: Floats, arm: int, asked: int) -> float:
    """The share of the asked units whose chance of an arm is so low that hardly any unit like them is in it."""
    in_arm = cells[1 + arm]
    rare = min(0.02, in_arm.sum() / cells[0].sum() / 25) > _CHANCES
    return float(cells[asked] @ (rare & (np.cumsum(in_arm) <= 2)) / cells[asked].sum())


def nearness(exposures: Exposures, dosing: Dosing, is_continuous: bool, least: float) -> Floats:
    """How many rows have `least` peers, then for each scenario how many of those are near it: in their peers'
    treatment, and in their own too."""
    sets = exposures.own < 1 if not is_continuous else np.ones_like(exposures.own, dtype=bool)
    judged = (exposures.count * sets * exposures.present).sum(axis=0) >= max(least, 1)
    width = np.abs(dosing.target(exposures, TREATED) - dosing.target(exposures, REFERENCE))
    width = np.where(width > 0, width, np.inf)
    if is_continuous:
        tolerance = np.minimum(0.25, width / 2)
    else:
        step = 1 / exposures.size
        # From five peers on, one of them amiss is near enough.
        tolerance = np.maximum(
            np.clip(width / 3, 0.02, 0.15), np.where(exposures.size >= 5 - 1e-9, step, 0.499 * step)
        )
    counts = [[judged.sum()] * 2]
    for scenario in SCENARIOS:
        near = np.abs(exposures.dose - dosing.target(exposures, scenario)) <= tolerance + 1e-9
        counts.append([(judged & (near | ~sets).all(axis=0)).sum(), (judged & near.all(axis=0)).sum()])
    return np.array(counts, dtype=np.float64)


def is_supported(counts: Floats, scenario: Scenario) -> bool:
    judged, (peers, both) = counts[0, 0], counts[1 + SCENARIOS.index(scenario)]
    return bool(not judged or (peers >= min(0.01 * judged, 2000) and both >= min(5, 0.1 * judged)))


def no_exposure_overlap(
    plan: Plan, counts: Floats, exposures: Exposures, amounts: tuple[float, float] | None
) -> DataError:
    """`amounts` are the centre and scale of a treatment that is an amount."""
    scenario = next(scenario for scenario in (TREATED, REFERENCE) if not is_supported(counts, scenario))
    near, question = int(counts[1 + SCENARIOS.index(scenario), 1]), plan.question
    seen = exposures.dose[(exposures.present > 0) & ((exposures.own < 1) | bool(amounts))]
    low, high = np.quantile(seen, [0.1, 0.9])
    if amounts and question.levels:
        wanted = f"{plan.treatment} near {question.levels[scenario == TREATED]}"
        advice = "FROM {:.3g} TO {:.3g}".format(*(amounts[0] + amounts[1] * dose for dose in (low, high)))
    else:
        condition = (question.peers or "ALL") if scenario == TREATED else (question.versus or "NONE")
        wanted = f"anything like {condition} of their {plan.treatment.owner} peers treated"
        advice = f"WHEN AT MOST {high:.0%} PEERS TREATED VERSUS AT MOST {low:.0%}"
    return DataError(
        f"There is no overlap in exposure: only {near:,} of {int(counts[0, 0]):,} rows have {wanted}, so the answer "
        f"would be a guess. The data do support: {advice}. To go ahead anyway, pass extrapolate=True.",
        column=plan.treatment.name,
        count=near,
    )
