"""Regions with a slanted or curved edge: a logistic function of an index, which is itself a sum of terms.

Thresholds on a score, a ratio, a product or a distance are of this form, and so are smooth bumps and the curve
of a risk. The index is fitted by Levenberg and Marquardt's method, with the model's other terms projected out.
"""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.learn.basis import SHAPES, Factor, Index, Term, covariates, lines, matrix
from causaldb.learn.glm import gram
from causaldb.learn.projection import Projection

_MOST_STEPS = 40
_LEAST_PROGRESS = 0.3
"""A chi-square."""
_FIRST_STEEPNESS, _BLURRED_STEEPNESS, _LEAST_STEEPNESS = 5.0, 4.0, 2.0
"""In log odds at a typical row. A steep edge cannot feel its way, and a flat one is only its index again."""
_GROWTH, _MOST_INNER_TERMS = 12.0, 40


def quadratics(model: Projection, inputs: Sequence[int], explained: Floats) -> list[Index]:
    """A plane, a circle, and two quadratics that follow the residuals plus the `explained` part of the fit."""
    straight, squares = lines(inputs), [(Factor(at, "square"),) for at in inputs]
    terms = ((), *straight, *squares, *(a + b for a, b in combinations(straight, 2)))
    basis, count = matrix(model.data.inputs, terms, len(model.data)), len(inputs)
    # Far rows would decide a quadratic, and say least about where an edge lies.
    near = 1 / (1 + basis[:, 1 + count : 1 + 2 * count].mean(axis=1) / 2) ** 2
    information = gram(basis, model.curvature * near)
    pull = ((model.score + model.curvature * explained) * near) @ basis
    forms = np.zeros((4, len(terms)))
    for form, used in zip(forms, (1 + count, 1 + 2 * count, len(terms)), strict=False):
        form[:used] = _damped(information[:used, :used], pull[:used], 1e-6)
    forms[-1, 1 + count : 1 + 2 * count] = 1
    return [Index(terms, tuple(form.tolist())) for form in forms]


def outlined(model: Projection, indices: Sequence[Index]) -> Factor:
    """The blurred region, cut at a quantile of one of the indices, that adds most. They share their terms."""
    terms = indices[0].terms
    basis, starts = matrix(model.data.inputs, terms, len(model.data)), []
    forms = np.array([index.coefficients for index in indices])
    quantiles = np.quantile(basis[:: 1 + len(basis) // 1000] @ forms.T, [0.15, 0.3, 0.5, 0.7, 0.85], axis=0)
    for form, cuts in zip(forms, quantiles.T, strict=True):
        steepness = _FIRST_STEEPNESS / max(cuts[3] - cuts[1], (cuts[4] - cuts[0]) / 4, 1e-9)
        starts += [np.array([form[0] - cut, *form[1:]]) * steepness for cut in cuts]
    columns = model.residualised(SHAPES["logistic"](np.array(starts) @ basis.T, 0.0).T)
    gains = (model.score @ columns) ** 2 / (model.curvature @ columns**2 + 1e-6) / model.dispersion
    return _region(terms, starts[int(gains.round(4).argmax())])


def sharpened(model: Projection, region: Factor) -> Factor:
    """The region with its edge moved, and made as steep as fits best."""
    assert region.inner
    model = model.towards(region.of(model.data.inputs))
    basis, damping = matrix(model.data.inputs, region.inner.terms, len(model.data)), 1e-3

    def tried(trial: Floats) -> tuple[Floats, Floats, float, float, Floats]:
        index = basis @ trial
        steeper = max(1.0, _LEAST_STEEPNESS / (np.mean(np.minimum(np.abs(index), 3.5)) + 1e-12))
        inside = SHAPES["logistic"](index * steeper, 0.0)
        return trial * steeper, inside, *model.regressed(inside)

    coefficients, inside, gain, slope, rest = tried(np.array(region.inner.coefficients))
    for _ in range(_MOST_STEPS):
        both = np.vstack([model.residualised(basis * (slope * inside * (1 - inside))[:, None]).T, rest]).T
        information, pull = gram(both, model.curvature), (model.score - slope * model.curvature * rest) @ both
        for _ in range(5):
            trial = tried(coefficients + _damped(information, pull, damping)[:-1])
            if trial[2] > gain:
                damping = max(damping / 5, 1e-8)
                break
            damping *= 10
        progress = trial[2] - gain
        if progress > 0:
            coefficients, inside, gain, slope, rest = trial
        if progress < _LEAST_PROGRESS:
            break
    return _region(region.inner.terms, coefficients)


def redrawn(model: Projection, region: Factor, offered: Sequence[Term]) -> Factor:
    """The region blurred, given those of the offered terms that its edge calls for, and sharpened again, if better."""
    assert region.inner
    inputs, terms = model.data.inputs, region.inner.terms
    model = model.towards(region.of(inputs))
    typical = np.median(np.abs(region.inner.of(inputs)))
    coefficients = np.array(region.inner.coefficients) * _BLURRED_STEEPNESS / (typical + 1e-12)
    added = _along_edge(model, _region(terms, coefficients), [term for term in offered if term not in terms])
    again = sharpened(model, _region((*terms, *added), np.append(coefficients, np.zeros(len(added)))))
    gain = model.regressed(again.of(inputs))[0] - model.regressed(region.of(inputs))[0]
    return again if gain > 1 + _GROWTH / 2 * len(added) else region


def _along_edge(model: Projection, region: Factor, offered: list[Term]) -> list[Term]:
    """Forward selection of terms for the index, by score tests on the rows near the edge."""
    assert region.inner
    inside, held = region.of(model.data.inputs), len(region.inner.terms)
    if held >= _MOST_INNER_TERMS:
        return []
    slopes = (
        matrix(model.data.inputs, [*region.inner.terms, *offered], len(inside))
        * (inside * (1 - inside))[:, None]
    )
    columns = model.residualised(np.vstack([inside, slopes.T]).T)
    overlap, pull = gram(columns, model.curvature), model.score @ columns
    sizes, added = np.diag(overlap) + 1e-12, []
    for step in range(held + 1 + 6):
        spread = np.diag(overlap)
        gains = np.where(spread > 1e-6 * sizes, pull**2 / np.maximum(spread, 1e-300) / model.dispersion, 0.0)
        best = step if step <= held else int(gains.round(4).argmax())
        if step > held and gains[best] < _GROWTH:
            break
        added += [offered[best - held - 1]] if step > held else []
        if gains[best]:
            ratio = overlap[best] / spread[best]
            pull, overlap = pull - ratio * pull[best], overlap - np.outer(ratio, overlap[best])
    return added


def _damped(information: Floats, pull: Floats, damping: float) -> Floats:
    ridge = np.diag(damping * np.diag(information) + 1e-12)
    return np.asarray(np.linalg.solve(information + ridge, pull), np.float64)


def _region(terms: tuple[Term, ...], coefficients: Floats) -> Factor:
    return Factor(
        min(covariates(sum(terms, ()), 0)), "logistic", inner=Index(terms, tuple(coefficients.tolist()))
    )
