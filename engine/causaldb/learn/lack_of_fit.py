"""Lack of fit: where a model's scores depart from zero on a grid over its inputs, and the terms that mend it.

Linear splines and surfaces are taken whole. Pieces picked one by one would leave small errors that add up to a bias.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations, pairwise, product

import numpy as np

from causaldb.frames.frame import Floats, Integers
from causaldb.learn.basis import Factor, Index, Term, covariates
from causaldb.learn.glm import Data

_ROWS_A_CELL, _ROWS_FOR_CUTS = 40, 8000
_INDEX_PIECES, _MOST_PIECES, _MOST_SIDES = 24, 64, 10
_SURE = 3.5
"""A z-score."""


def is_spline(term: Term) -> bool:
    """Whether a term is a piece of a linear spline or of a surface."""
    return bool(term) and term[0].shape == "ramp"


def edge(data: Data, at: int, score: Floats) -> list[Term]:
    """A step just where the scores jump along an input, if they do. One at a nearby quantile would leave a sliver."""
    # Means that are equal but for rounding must keep the sample's order, or each run would draw other windows.
    order = np.argsort(data.inputs[at].round(9), kind="stable")
    values, sums, squares = data.inputs[at][order], np.cumsum(score[order]), np.cumsum(score[order] ** 2)
    gaps = np.diff(values, append=values[-1])
    best = 2 * np.log(len(data)) + 4
    found: list[Term] = []
    for width in (len(data) // part for part in (8, 40, 200)):
        if width < 10:
            break
        before, here, after = slice(None, -2 * width), slice(width, -width), slice(2 * width, None)
        noise = np.maximum(squares[after] - squares[before], squares[-1] * width / len(data)) + 1e-300
        jumps = ((sums[after] - 2 * sums[here] + sums[before]) ** 2 / noise * (gaps[here] > 1e-8)).round(6)
        if jumps.max() > best:
            best, row = jumps.max(), width + int(jumps.argmax())
            found = [(Factor(at, "step", round(values[row] + gaps[row] / 2, 10)),)]
    return found


def spline(data: Data, at: int, score: Floats, pieces: int = _MOST_PIECES) -> list[Term]:
    """If the scores call for it, a linear spline fine enough to give each hour of the day its own level."""
    tails = np.array([share for share in (0.001, 0.004) if share * len(data) >= _ROWS_A_CELL])
    shares = np.linspace(0, 1, 1 + min(pieces, _MOST_PIECES, _cells(data)))
    cuts = _cuts(data.inputs[at], np.concatenate([shares, tails, 1 - tails]))
    needed = len(cuts) > 2 and _evidence(data, _placed(data.inputs[at], cuts), score) > _needed(len(cuts))
    return [(ramp,) for ramp in _ramps(at, cuts)] if needed else []


def trend(data: Data, at: int, score: Floats, dose: Floats) -> list[Term]:
    """A linear spline in a time. Rows are labelled by stretches of time, which would hide it, so each counts alone.

    Where all rows of one time have one dose, a piece spans ten times, and leaves them to be compared.
    """
    times, tick = np.unique(data.inputs[at], return_inverse=True)
    means = np.bincount(tick, dose) / np.bincount(tick)
    varies = np.var(dose - means[tick]) > 0.1 * dose.var()
    pieces = _MOST_PIECES if varies else len(times) // 10
    return spline(replace(data, labels=np.arange(len(data))), at, score, pieces) if pieces > 1 else []


def index_spline(data: Data, index: Index, score: Floats) -> list[Term]:
    """The same along a region's index, of which the outcome may be any function (projection pursuit)."""
    along = spline(replace(data, inputs=[index.of(data.inputs)]), 0, score, _INDEX_PIECES)
    first = min(covariates(sum(index.terms, ()), 0))
    return [(ramp._replace(input=first, inner=index),) for (ramp,) in along]


def surface(data: Data, pair: Sequence[int]) -> list[Term]:
    """A surface of bilinear patches."""
    sides = min(_MOST_SIDES, int(_cells(data) ** 0.5))
    first, second = (_ramps(at, _cuts(data.inputs[at], _narrow_tails(sides))) for at in pair)
    return [*((ramp,) for ramp in (*first, *second)), *product(first, second)]


def lacking_pairs(data: Data, inputs: Sequence[int], score: Floats, sides: int) -> list[tuple[int, int]]:
    """The pairs of inputs on whose grid there is lack of fit, the worst first."""
    if _cells(data) < sides**2 / 2:
        return []
    shares = _narrow_tails(sides)[1:-1]
    places = {at: _placed(data.inputs[at], _cuts(data.inputs[at], shares)) for at in inputs}
    found = {}
    for group in combinations(inputs, 2):
        cell = places[group[0]] + sides * places[group[1]]
        if (evidence := _evidence(data, cell, score)) > _SURE:
            found[group] = round(evidence, 6)
    return sorted(found, key=lambda group: -found[group])


def _narrow_tails(pieces: int) -> Floats:
    """Shares of the rows at which to cut. Even ones would leave the outer pieces very wide."""
    return np.asarray((1 - np.cos(np.linspace(0, np.pi, pieces + 1))) / 2)


def _needed(cells: int) -> float:
    """A z-score that is sure, and at which the chi-square is twice its degrees of freedom, as Akaike asks."""
    return max(_SURE, 0.55 * float(np.sqrt(cells)))


def _cells(data: Data) -> int:
    return max(1, int(np.count_nonzero(data.weight)) // _ROWS_A_CELL)


def _cuts(values: Floats, shares: Floats) -> Floats:
    some = np.sort(values[:: 1 + len(values) // _ROWS_FOR_CUTS])
    return np.unique(some[(shares * (len(some) - 1)).astype(np.int64)].round(10))


def _placed(values: Floats, cuts: Floats) -> Integers:
    """How many cuts lie below each value. With so few, comparing with all is quicker than searching."""
    return np.asarray((cuts[:, None] + 1e-9 < values).sum(axis=0, dtype=np.uint8), np.int64)


def _ramps(at: int, cuts: Floats) -> list[Factor]:
    return [Factor(at, "ramp", low, high - low) for low, high in pairwise(cuts.tolist())]


def _evidence(data: Data, cell: Integers, score: Floats) -> float:
    """Rows with one label count as one in each cell, or a parent's own level would pass for a pattern."""
    if (by_row := _z_score(cell, score)) <= _SURE:
        return by_row
    cells = int(cell.max()) + 1
    pairs, pair = np.unique(data.labels * cells + cell, return_inverse=True)
    return _z_score(pairs % cells, np.asarray(np.bincount(pair, score), np.float64))


def _z_score(cell: Integers, score: Floats) -> float:
    """Of a chi-square, by Wilson and Hilferty. A cell whose scores are all tiny counts for little."""
    sums, squares = np.bincount(cell, score), np.bincount(cell, score * score)
    sizes = np.bincount(cell if score.all() else cell[score != 0], minlength=len(sums))
    degrees = np.count_nonzero(sizes)
    if degrees < 2:
        return 0.0
    noise = np.maximum(squares, sizes * squares.sum() / sizes.sum()) + 1e-300
    spread = 2 / (9 * degrees)
    return float((np.cbrt(np.sum(sums**2 / noise) / degrees) - 1 + spread) / np.sqrt(spread))
