"""Whether the data hold units like those that a question imagines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.errors import DataError
from causaldb.estimate import propensity
from causaldb.estimate.exposure import REFERENCE, TREATED, Dosing, Exposures, Scenario
from causaldb.estimate.propensity import GRID
from causaldb.estimate.rows import CELLS
from causaldb.frames.frame import Floats, Integers, Sums, added, floats, integers
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.model.question import Among
from causaldb.plan.plan import Plan
from causaldb.plan.rewording import with_among

MOST_UNMATCHED = 0.1
_NEEDED: dict[Among | None, list[int]] = {None: [0, 1], "TREATED": [0], "UNTREATED": [1], "OVERLAP": []}
"""The arms that each population needs a propensity for."""
_COUNTED: dict[Among | None, int] = {None: 0, "UNTREATED": 1, "TREATED": 2, "OVERLAP": 0}
"""The row of a tally that counts it."""
_BINS = 20
_PROPENSITIES = 1 / (1 + np.exp(-GRID))


@dataclass(frozen=True, repr=False)
class Overlap:
    """The treated units' fitted propensities.

    Attributes
    ----------
    lowest, highest
        Their range.
    unmatched
        The share of units with next to no chance of one arm, for whom the outcome model alone speaks.
    bounded, floor
        How many propensities were raised, and to what.
    edges, control, treated
        The edges of the bins, and each arm's histogram.
    """

    lowest: float
    highest: float
    unmatched: float
    bounded: int
    floor: float
    edges: tuple[float, ...]
    control: tuple[int, ...]
    treated: tuple[int, ...]

    def __repr__(self) -> str:
        return (
            f"<Overlap of propensities {self.lowest:.3g} to {self.highest:.3g}, {self.unmatched:.1%} of units "
            f"unmatched, {self.bounded:,} raised to {self.floor:.2g}>"
        )


def tally(batch: pa.RecordBatch) -> Sums:
    """For each arm's propensity, in cells of GRID: how many units there are in all, in control and treated."""
    return _tally([integers(batch, f"cell_{each}") for each in (0, 1)], floats(batch, "arm"), None)


def tally_table(backend: Backend, units: trees.Source) -> Sums:
    """The same, in one pass over a table of scored units."""
    sums = backend.reduce(trees.select(trees.columns(CELLS), units), tally, added)
    assert sums is not None
    return sums


def tally_of(propensities: Floats, arm: Integers, sizes: Floats) -> Sums:
    """The same, of blocks of units that each have one arm and a propensity for either."""
    return _tally(list(propensity.cells(propensities)), arm, sizes)


def _tally(cells: Sequence[Integers], arm: Floats | Integers, sizes: Floats | None) -> Sums:
    weights = [sizes, *(arm == each if sizes is None else sizes * (arm == each) for each in (0, 1))]
    counts = [[np.bincount(cell + 1, w, len(GRID) + 1)[1:] for w in weights] for cell in cells]
    return {"cells": np.array(counts, float)}


def treatment_overlap(
    sums: Sums, plan: Plan, among: Among | None, floor: float, extrapolate: bool
) -> Overlap:
    cells = sums["cells"]
    lacking = _lacking(cells, among)
    if not extrapolate and not _can_answer(cells, among):
        arm, treatment = int(np.argmax(lacking)), plan.treatment
        problem = (
            f"{lacking[arm]:.0%} of the {f'{among.lower()} ' if among else ''}{treatment.owner} rows have next to no "
            f"chance of being {('untreated', 'treated')[arm]}"
            if among != "OVERLAP"
            else f"hardly any treated {treatment.owner} row is like an untreated one"
        )
        raise DataError(
            f"There is no overlap: {problem}, given what must be adjusted for. {_advice(cells, plan)}",
            column=treatment.name,
            count=round(lacking[arm] * cells[arm, _COUNTED[among]].sum()),
        )
    unmatched = float(sum(lacking))
    bounded = cells[_NEEDED[among], 0][:, floor > _PROPENSITIES].sum()
    edges, seen = np.linspace(0, 1, _BINS + 1), _PROPENSITIES[cells[1, 0] > 0]
    control, treated = (
        tuple(map(int, np.histogram(_PROPENSITIES, edges, weights=arm)[0])) for arm in cells[1, 1:]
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


def unmatched_share(cells: Floats, arm: int, asked: int = 0) -> float:
    """The share of the asked units whose propensity for an arm is so low that hardly any unit like them is in it."""
    in_arm = cells[1 + arm]
    rare = min(0.02, in_arm.sum() / cells[0].sum() / 25) > _PROPENSITIES
    return float(cells[asked] @ (rare & (np.cumsum(in_arm) <= 2)) / cells[asked].sum())


def _lacking(cells: Floats, among: Among | None) -> list[float]:
    return [unmatched_share(cells[arm], arm, _COUNTED[among]) * (arm in _NEEDED[among]) for arm in (0, 1)]


def _can_answer(cells: Floats, among: Among | None) -> bool:
    if among != "OVERLAP":
        return max(_lacking(cells, among)) <= MOST_UNMATCHED
    control, treated = cells[1, 1:]
    below, above = np.cumsum(treated) > 0, np.cumsum(control[::-1])[::-1] > 0
    return bool(min(control @ below, treated @ above) >= FEWEST_UNITS)


def _advice(cells: Floats, plan: Plan) -> str:
    offers: dict[Among, str] = {"TREATED": "the treated", "UNTREATED": "the untreated"}
    offers |= {} if plan.rollup else {"OVERLAP": "those who could have had either"}
    for among, whom in offers.items() if plan.own is not None else ():
        if _can_answer(cells, among):
            return f"The effect on {whom} can be answered: {with_among(plan.question, among)}"
    causes = ", ".join(dict.fromkeys(cause.attribute.name for cause in plan.causes if cause.attribute))
    return f"Narrow the question with WHERE to values of {causes} at which both arms are seen."


def nearness(
    exposures: Exposures, dosing: Dosing, scenarios: Sequence[Scenario], is_continuous: bool, least: float
) -> Floats:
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
    for scenario in scenarios:
        near = np.abs(exposures.dose - dosing.target(exposures, scenario)) <= tolerance + 1e-9
        counts.append([(judged & (near | ~sets).all(axis=0)).sum(), (judged & near.all(axis=0)).sum()])
    return np.array(counts, dtype=np.float64)


def is_supported(counts: Floats, scenario: int) -> bool:
    judged, (peers, both) = counts[0, 0], counts[1 + scenario]
    return bool(not judged or (peers >= min(0.01 * judged, 2000) and both >= min(5, 0.1 * judged)))


def no_exposure_overlap(
    plan: Plan, counts: Floats, exposures: Exposures, amounts: tuple[float, float] | None
) -> DataError:
    """`amounts` are the centre and scale of a treatment that is an amount."""
    at = int(is_supported(counts, 0))
    scenario, near, question = (TREATED, REFERENCE)[at], int(counts[1 + at, 1]), plan.question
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
