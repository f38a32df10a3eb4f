"""Lack of fit of any shape, seen in the residuals of nearest neighbours, and the bias that it may leave.

A weighted mean of outcomes is biased by the weighted mean of what the model misses. A row's neighbours show that
without the row's own noise, as in the second-order influence functions of Robins and others (2008).
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from causaldb.frames.frame import Floats, Integers
from causaldb.learn.basis import Term, covariates, is_dosed, is_line
from causaldb.learn.glm import Data

_MOST_INPUTS, _MOST_GROUPS = 5, 6
_SEARCHED_ROWS, _MOST_ROWS = 10_000, 60_000
_ALIKE, _BIASED = 2.5, 2.0
"""z-scores: of the likeness of neighbours' residuals, and of the bias."""
_VISIBLE = 0.5
"""About the share of a bias that eight neighbours show. In simulations it runs from a third to two thirds."""


def lacking_inputs(data: Data, terms: Sequence[Term], doses: int, residual: Floats) -> tuple[int, ...]:
    """Of the inputs that did not act as lines, those in which neighbours' residuals are most alike, if they are."""
    reads = [
        tuple(sorted(covariates(term, 0)))
        for term in terms
        if term and not (is_line(term) or is_dosed(term, doses))
    ]
    common = [at for at, _ in Counter(at for group in reads for at in group).most_common(_MOST_INPUTS)]
    groups = [*(tuple(sorted(common[:size])) for size in (_MOST_INPUTS, 3, 2)), *reads]
    rows = _rows(data, _SEARCHED_ROWS)
    best: tuple[int, ...] = ()
    most = _ALIKE
    for group in [group for group in dict.fromkeys(groups) if 0 < len(group) <= _MOST_INPUTS][:_MOST_GROUPS]:
        products = residual[rows] * _neighbours_mean(data, group, rows, residual, 3)
        # Most pairs are each other's neighbours, and so are counted twice.
        if (alike := round(_z_score(products, data.labels[rows]) / np.sqrt(1.7), 4)) > most:
            best, most = group, alike
    return best


def residual_bias(data: Data, inputs: tuple[int, ...], residual: Floats, weights: Floats) -> Floats:
    """The likely bias in the sum of the outcomes under each row of weights. None, unless the first two differ in it."""
    rows = _rows(data, _MOST_ROWS)
    products = weights[:, rows] * _neighbours_mean(data, inputs, rows, residual, 8)
    if abs(_z_score(products[0] - products[1], data.labels[rows])) < _BIASED:
        return np.zeros(len(weights))
    return np.asarray(products.mean(axis=1) * np.count_nonzero(data.weight) / _VISIBLE)


def _rows(data: Data, most: int) -> Integers:
    fitted = np.flatnonzero(data.weight)
    return fitted[:: 1 + (len(fitted) - 1) // most]


def _neighbours_mean(
    data: Data, inputs: Sequence[int], rows: Integers, residual: Floats, count: int
) -> Floats:
    """Neighbours of the row's own cluster count as zero, since they may share its noise."""
    from scipy.spatial import KDTree

    points = np.column_stack([data.inputs[at][rows] for at in inputs]).clip(-3, 3).round(6)
    points = points + np.random.default_rng(0).normal(0, 1e-3, points.shape)  # Breaks ties.
    nearest = rows[KDTree(points).query(points, min(count + 1, len(rows)))[1][:, 1:]]
    return np.asarray(np.mean(residual[nearest] * (data.labels[nearest] != data.labels[rows, None]), axis=1))


def _z_score(products: Floats, labels: Integers) -> float:
    by_label = np.bincount(np.unique(labels, return_inverse=True)[1], products)
    return float(products.sum() / np.sqrt(np.max([by_label @ by_label, products @ products, 1e-300])))
