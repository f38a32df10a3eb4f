"""Whether units heap up on one side of a threshold (McCrary 2008), and the binned means that show the jump."""

import math

import numpy as np
import pyarrow as pa

from causaldb.estimate.strategies.threshold.bandwidth import Bins
from causaldb.estimate.strategies.threshold.local import Fit, Window
from causaldb.frames.frame import Floats

_GRID = 2000
_SHOWN = 12
"""Bins on each side."""


def heaping_p_value(sides: list[Bins], window: Window, is_discrete: bool) -> float:
    """Local quadratics in the density of units on each side, with Poisson errors."""
    densities, variance = [], 0.0
    for side in sides:
        if is_discrete:
            x, spacing = side.x, np.abs(np.gradient(side.x))
        else:
            reach = math.copysign(min(window.width, abs(side.x[-1])), side.x[-1])
            x, spacing = (np.arange(_GRID) + 0.5) * reach / _GRID, np.full(_GRID, abs(reach) / _GRID)
        weights = Fit.of(window, window.sums(x, x[None], spacing)).weights(side.x, 0)
        densities.append(weights @ side.units)
        variance += float(weights**2 @ side.units)
    return math.erfc(abs(densities[1] - densities[0]) / math.sqrt(2 * variance))


def binned(sides: list[Bins], window: Window, cutoff: float, centre: float) -> pa.Table:
    """Each side's curve also has a point at the threshold itself, with no rows."""
    parts: list[dict[str, object]] = []
    for side, name in zip(sides, ("below", "above"), strict=True):
        is_near = np.abs(side.x) < window.width
        place = np.unique((np.abs(side.x[is_near]) * _SHOWN // window.width), return_inverse=True)[1]
        rows, weight = (np.bincount(place, each[is_near]) for each in (side.rows, side.weight))
        x, mean = (np.bincount(place, (e * side.weight)[is_near]) / weight for e in (side.x, side.means[2]))
        at: Floats = np.concatenate([[0.0], x])
        fitted = side.fit(window).predicted(at)[2] + centre
        points = zip(at + cutoff, [0, *map(int, rows)], [None, *mean + centre], fitted, strict=True)
        parts += [
            dict(zip(("side", "at", "rows", "mean", "fitted"), (name, *each), strict=True)) for each in points
        ]
    return pa.Table.from_pylist(parts)
