"""Generalised linear models by Newton's method, from sums that add up over batches of rows.

Strata get an intercept each, which is solved for inside the batch that holds the stratum and never stored.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar, cast

import numpy as np

from causaldb.frames.frame import Floats, Integers
from causaldb.learn.sparse import Design, SparseDesign

Family = Literal["linear", "logistic", "scale"]
"""`scale` models a positive target, such as a squared residual, through its logarithm."""
Columns = TypeVar("Columns", bound=Design)

_PRIOR = 0.1
"""A weak pull towards zero, which keeps a logistic model finite where a label has only one arm."""
_RIDGE = 1e-9
_LARGEST_LOGIT = 30.0
_MOST_STEPS = 80


@dataclass(frozen=True)
class Data:
    inputs: list[Floats]
    target: Floats
    weight: Floats
    """How much each row counts in a fit, about 1 on average. A row with 0 is only predicted."""
    labels: Integers
    """Rows with one label may depend on each other."""
    strata: Integers | None = None
    """Numbered from 0."""

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def clusters(self) -> Integers | None:
        """The labels, numbered from 0, unless nearly every row has its own."""
        names, numbers = np.unique(self.labels, return_inverse=True)
        return None if len(names) > 0.95 * len(self) else numbers

    def every(self, stride: int) -> "Data":
        if stride == 1:
            return self
        rows, strata = np.arange(0, len(self), stride), self.strata
        if strata is not None:
            # Small strata are taken whole, or their rows would have none to be compared with.
            rows = rows if len(self) > 10 * stride * strata[-1] else np.flatnonzero(strata % stride == 0)
            strata = np.unique(strata[rows], return_inverse=True)[1]
        inputs = [values[rows] for values in self.inputs]
        return Data(inputs, self.target[rows], self.weight[rows], self.labels[rows], strata)


def within(values: Columns, weight: Floats, strata: Integers | None) -> Columns:
    """Values less their strata's weighted means."""
    if strata is None:
        return values
    if isinstance(values, SparseDesign):
        return cast(Columns, values.within(weight, strata))
    starts = np.flatnonzero(np.diff(strata, prepend=-1))
    totals = np.maximum(np.add.reduceat(weight, starts), 1e-300)
    means: Floats = (np.add.reduceat((values.T * weight).T, starts).T / totals).T
    return cast(Columns, values - means[strata])


def predict(data: Data, linear: Floats, family: Family) -> Floats:
    """The fitted mean, from the linear predictor."""
    if family == "scale":
        return np.exp(np.clip(linear, -3, 5))
    if family == "linear":
        return (
            linear
            if data.strata is None
            else data.target - within(data.target - linear, data.weight, data.strata)
        )
    if data.strata is None:
        return _expit(linear)
    strata, linear = data.strata, within(linear, data.weight, data.strata)
    hits, sizes = np.bincount(strata, data.weight * data.target), np.bincount(strata, data.weight)
    mixed = (hits > 0) & (hits < sizes)
    shift = np.log((hits + 0.5) / (sizes - hits + 0.5))
    for _ in range(30):
        mean = _expit(linear + shift[strata])
        shortfall = (hits - np.bincount(strata, data.weight * mean)) * mixed
        if np.abs(shortfall).max() < 1e-9:
            break
        shift += np.clip(shortfall / (np.bincount(strata, data.weight * mean * (1 - mean)) + 1e-12), -2, 2)
    return np.where(mixed[strata], mean, (hits > 0)[strata])


def linearised(data: Data, design: Columns, mean: Floats, family: Family) -> tuple[Columns, Floats, Floats]:
    """The design within strata, and each row's curvature and score, around a fitted mean."""
    curvature = data.weight * mean * (1 - mean) if family == "logistic" else data.weight
    score = data.weight * (data.target / mean - 1 if family == "scale" else data.target - mean)
    return within(design, curvature, data.strata), curvature, score


def judged(data: Data, linear: Floats, family: Family) -> tuple[Floats, float]:
    """The fitted mean, and minus the log likelihood up to a constant."""
    mean = predict(data, linear, family)
    if family == "logistic":
        probability = np.abs(1 - data.target - mean)
        # A probability that rounds to nothing must go on costing more the further off it is.
        each = np.where(
            probability > 1e-12, -np.log(probability + 1e-300), np.maximum(np.abs(linear), -np.log(1e-12))
        )
    else:
        each = data.target / mean + np.log(mean) if family == "scale" else (data.target - mean) ** 2 / 2
    return mean, float(data.weight @ each)


def gram(design: Design, weight: Floats) -> Floats:
    if isinstance(design, SparseDesign):
        return design.gram(weight)
    rooted = design if (weight == 1).all() else design * np.sqrt(weight)[:, None]
    return rooted.T @ rooted


def penalty(information: Floats, family: Family) -> Floats:
    """The first term is the intercept."""
    diagonal = _RIDGE * (np.diag(information) + 1e-3)
    if family != "linear":
        diagonal[1:] += _PRIOR
    return diagonal


def newton_step(information: Floats, score: Floats, coefficients: Floats, family: Family) -> Floats:
    ridge = penalty(information, family)
    return np.asarray(np.linalg.solve(information + np.diag(ridge), score - ridge * coefficients), np.float64)


def fit(data: Data, design: Design, family: Family, start: Floats | None = None) -> Floats:
    """`start` may be the coefficients of the first few terms."""
    coefficients = np.zeros(design.shape[1])
    if start is not None:
        coefficients[: len(start)] = start
    step, least = np.zeros_like(coefficients), np.inf
    for _ in range(_MOST_STEPS):
        trial = coefficients + step
        mean, reached = judged(data, design @ trial, family)
        reached += _PRIOR / 2 * float(trial[1:] @ trial[1:])
        # A row that the model is wrongly sure of has no curvature, so a full step can overshoot by any amount.
        if reached > least:
            step /= 4
            if np.abs(step).max() < 1e-7:
                break
            continue
        coefficients, least = trial, reached
        centred, curvature, score = linearised(data, design, mean, family)
        step = newton_step(gram(centred, curvature), score @ centred, coefficients, family)
        if family == "linear" or np.abs(centred @ step).max() < 1e-2:
            return coefficients + step
    return coefficients


def _expit(linear: Floats) -> Floats:
    odds_against: Floats = np.exp(-np.clip(linear, -_LARGEST_LOGIT, _LARGEST_LOGIT))
    return 1 / (1 + odds_against)
