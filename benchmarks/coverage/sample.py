"""What a design returns, and the arithmetic that designs share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa


@dataclass(frozen=True)
class Sample:
    """One simulated database, with a question and its answer."""

    tables: dict[str, pa.Table]
    model: str
    question: str
    truth: float
    true_form: Callable[[], float] | None
    """The estimate of a regression that is given the generating equation's terms."""
    joined: str | None
    """SQL for the flat table that an analyst would hand to another library: y, t and covariates."""
    parts: tuple[str, ...] = ()
    """What a design drawn at random was made of."""
    term: str | None = None
    """The part of the effect that is judged, such as "direct", if not the whole."""
    one_regression: Callable[[], float] | None = None
    """Where no one regression has the true form: the estimate of one on the whole history."""


@dataclass(frozen=True)
class Outcome:
    y: np.ndarray
    truth: float
    true_form: Callable[[], float]


def outcome(terms, weights, t, noise, *, treated=1.0, control=0.0, average=None, recorded=slice(None)):
    """Draw y = terms(t) . weights + noise, and get the truth by setting t in that same equation.

    `average` weights the response units, and the regression sees only the `recorded` ones.
    """
    change = [a - b for a, b in zip(terms(t * 0 + treated), terms(t * 0 + control), strict=True)]
    contrast = np.array([np.average(column, weights=average) for column in change])
    return linear_outcome(terms(t), weights, contrast, noise, recorded)


def linear_outcome(columns, weights, contrast, noise, recorded=slice(None)):
    """The same from the terms' values, and the mean change in each that the question asks for."""
    design = np.column_stack([*columns, np.ones(len(noise))])
    y = design[:, :-1] @ weights + noise

    def true_form():
        return float(np.dot(contrast, np.linalg.lstsq(design[recorded], y[recorded])[0][:-1]))

    return Outcome(y, float(np.dot(contrast, weights)), true_form)


def sample(result, model, question, joined, **tables):
    arrow = {name: pa.table(columns) for name, columns in tables.items()}
    return Sample(arrow, model, question, result.truth, result.true_form, joined)


def coin(rng, log_odds):
    return (rng.logistic(size=len(log_odds)) < log_odds).astype(int)


def mean_by(item, values, items):
    """Each item's mean of its values, and zero where it has none."""
    return np.bincount(item, values, items) / np.maximum(np.bincount(item, minlength=items), 1)


def members(sizes):
    """The parent of each child, for parents of these sizes."""
    return np.repeat(np.arange(len(sizes)), sizes)


def distinct(left, right):
    """The distinct pairs."""
    width = right.max() + 1
    return np.divmod(np.unique(left * width + right), width)


def skewed(rng, items, size, power):
    """Draws from 0 to items - 1, with chances that fall as a power of the rank."""
    chance = np.arange(1, items + 1) ** -float(power)
    return rng.choice(items, size, p=chance / chance.sum())


def persistent(rng, shape, correlation):
    """Standard normal series along the last axis, each step correlated with the one before."""
    from scipy.signal import lfilter

    shocks = rng.normal(size=shape)
    shocks[..., 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1], [1, -correlation], shocks)
