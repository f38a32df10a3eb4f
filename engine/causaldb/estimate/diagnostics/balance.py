"""How the arms differ before any adjustment: in the response, and in each covariate."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.estimate.exposure import Dosing
from causaldb.estimate.solution import Block
from causaldb.estimate.treatment import Coding
from causaldb.frames.frame import Floats, Sums
from causaldb.learn.encoding import Input


@dataclass(frozen=True)
class Balance:
    """A covariate's difference between the arms, in standard deviations, before and after inverse weighting."""

    before: float
    after: float


def comparisons(block: Block) -> dict[str, Floats]:
    """Sums from which `naive_difference` and `balance` follow."""
    read, exposures, data = block.outcome.read, block.exposures, block.data
    dose = (
        exposures.dose[0]
        if read.has_own
        else exposures.dose.sum(axis=0) / np.maximum(exposures.present.sum(axis=0), 1)
    )
    slopes = block.slopes[0] - block.slopes[1]
    inverse = slopes[0] * exposures.z[0] if read.has_own else (slopes * exposures.z).sum(axis=0)
    weights = np.array([data.weight, data.weight * dose, data.weight * inverse])
    covariates = data.inputs[read.doses : read.doses + len(read.inputs)]
    return {
        "by_dose": np.array(
            [weights @ values for values in (np.ones(len(data)), dose, data.target, *covariates)]
        ),
        "squares": np.array([(values * values) @ data.weight for values in covariates]),
    }


def naive_difference(sums: Sums, dosing: Dosing, is_continuous: bool) -> float:
    """The difference in means of the joined rows or, for an amount, the slope."""
    (count, dose, _), _, (y, dose_y, _) = sums["by_dose"][:3]
    if is_continuous:
        return float(_slopes(sums, 1)[0] * dosing.change)
    return float(dose_y / dose - (y - dose_y) / (count - dose))


def naive_means(sums: Sums, dosing: Dosing, is_continuous: bool) -> Floats:
    """The two means, treated first, that differ by that. They are less the outcome's centre."""
    count, dose, y = sums["by_dose"][:3, 0]
    difference = naive_difference(sums, dosing, is_continuous)
    distance = 0.0 if dosing.start is None else (dosing.start - dose / count) / dosing.change
    return np.asarray(y / count + difference * (distance + np.array([1.0, 0.0])))


def naive_by_unit(backend: Backend, responses: exp.Table, coding: Coding) -> float:
    """The same for an aggregated response, by its unit's own treatment."""
    arm = trees.column("arm")
    slope = {"slope": exp.RegrSlope(this=trees.column("y"), expression=arm)}
    query = trees.select(slope, responses, where=[] if coding.is_continuous else [arm <= 1])
    return float(backend.fetch(query)[0][0].as_py() or 0.0) * coding.change


def balance(sums: Sums, inputs: Sequence[Input]) -> dict[str, Balance]:
    # A column's rare labels have one name. No row has two of them, so their sums add up to one indicator's.
    pools: dict[object, list[int]] = {}
    for at, each in enumerate(inputs):
        pools.setdefault((each.column, each.name) if each.form == "label" else at, []).append(at)
    by_dose = [*sums["by_dose"][:3], *(sums["by_dose"][3:][pool].sum(axis=0) for pool in pools.values())]
    squares = [sums["squares"][pool].sum() for pool in pools.values()]
    sums, inputs = (
        {"by_dose": np.array(by_dose), "squares": np.array(squares)},
        [inputs[pool[0]] for pool in pools.values()],
    )
    totals = sums["by_dose"][:, 0]
    deviation = np.sqrt(np.maximum(sums["squares"] / totals[0] - (totals[3:] / totals[0]) ** 2, 1e-12))
    before, after = (_slopes(sums, weights)[1:] / deviation for weights in (1, 2))
    shown = zip(inputs, before.tolist(), after.tolist(), strict=True)
    return {each.name: Balance(*values) for each, *values in shown if each.core}


def _slopes(sums: Sums, weights: int) -> Floats:
    """The slopes of the response and the covariates on the dose, with one column of weights as the instrument."""
    totals, weighted = sums["by_dose"][:, 0], sums["by_dose"][:, weights]
    covariances = weighted - weighted[0] * totals / totals[0]
    return np.asarray(covariances[2:] / (covariances[1] or np.inf))
