"""Each arm's mean from the sums in its cells, with the influence function that `means` would give row by row.

The propensity is each stratum's share, and the outcome model is a level for each arm in each stratum with one slope on
each covariate: post-stratification with CUPED (Deng, Xu, Kohavi and Walker 2013). A unit's score is then linear in its
values, so their scatter gives the covariance, and the random assignment makes it right whatever the slopes are.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaldb.estimate.experiments.cells import Cells
from causaldb.estimate.exposure import REFERENCE, TREATED
from causaldb.estimate.means import PRECISION
from causaldb.estimate.strategies.ratio_of_totals import TOTALS
from causaldb.frames.frame import Floats, Integers
from causaldb.inference.influence import Influence, Known, Scores
from causaldb.learn.glm import newton_step

_ROUNDING = 1e-13
"""Of a mean, as a share of its size."""


@dataclass(frozen=True)
class Blocks:
    """The units of each arm in each stratum. Columns are the labels' indicators, the numbers and the outcomes."""

    arm: Integers
    """0 for control, 1 for treated, and 2 for any other."""
    stratum: Integers
    sizes: Floats
    means: Floats
    scatter: Floats
    cubes: Floats

    def stratum_sizes(self) -> Floats:
        return np.asarray(np.bincount(self.stratum, self.sizes), np.float64)

    def counts(self) -> Floats:
        """For control and treated, in each stratum."""
        return np.array([np.bincount(self.stratum, self.sizes * (self.arm == arm)) for arm in (0, 1)])


def numbered(keys: pa.Table, prefix: str) -> Integers:
    """A number for each combination of the columns whose names begin so."""
    coded = [
        pc.dictionary_encode(keys.column(name).combine_chunks(), null_encoding="encode").indices.to_numpy()
        for name in keys.column_names
        if name.startswith(prefix)
    ]
    return np.unique([np.zeros(len(keys), np.int64), *coded], axis=1, return_inverse=True)[1].ravel()


def indicators(cells: Cells) -> dict[str, Floats]:
    """For each cell, whether it has each label but the first."""
    found = {}
    for at, feature in enumerate(cells.roles.labels):
        labels = cells.keys.column(f"label{at}").to_pylist()
        for label in sorted(set(labels), key=str)[1:]:
            found[f"{feature.name} = {label}"] = np.array([each == label for each in labels], np.float64)
    return found


def blocks(cells: Cells, places: Integers, arms: Integers) -> Blocks:
    """Of some cells, each with its arm."""
    keys, sizes = cells.keys.take(places), cells.sizes[places]
    means = np.column_stack([*indicators(cells).values(), cells.means])[places]
    strata, own = numbered(keys, "stratum"), cells.means.shape[1]
    _, first, block = np.unique(
        numbered(keys, "raw") * len(keys) + strata, return_index=True, return_inverse=True
    )
    member = block == np.arange(len(first))[:, None]
    totals = member @ sizes
    centres = member * sizes @ means / totals[:, None]
    apart, y = means - centres[block], len(cells.roles.numbers)
    scatter = np.array([apart[rows].T * sizes[rows] @ apart[rows] for rows in member])
    scatter[:, -own:, -own:] += np.tensordot(member, cells.scatter[places], 1)
    gap = apart[:, y - own]
    cubes = cells.cubes[places] + 3 * gap * cells.scatter[places, y, y] + sizes * gap**3
    return Blocks(arms[first], strata[first], totals, centres, scatter, member @ cubes)


def slopes(whole: Blocks, outcomes: int) -> Floats:
    """A row for each outcome, from the two arms that are compared. A covariate that is constant in blocks gets none."""
    scatter = whole.scatter[whole.arm < 2].sum(axis=0)
    spread = np.diag(scatter)[:-outcomes]
    varies = spread > _ROUNDING * (whole.sizes @ whole.means**2)[:-outcomes] + 1e-300
    scale = varies / np.sqrt(np.where(varies, spread, 1.0))
    information = scatter[:-outcomes, :-outcomes] * scale * scale[:, None]
    moments = scatter[-outcomes:, :-outcomes] * scale
    return np.array([newton_step(information, each, 0 * each, "linear") * scale for each in moments])


def arm_means(
    found: Blocks, theta: Floats, centres: Floats, least: float, lost: float, is_sampled: bool
) -> Influence:
    """Terms (outcome, scenario). `lost` is the share of the degrees of freedom that the slopes took."""
    outcomes, n = len(theta), found.sizes.sum()
    y, shares = found.means.shape[1] - outcomes, found.stratum_sizes() / n
    residual, predicted = np.hstack([-theta, np.eye(outcomes)]), np.hstack([theta, np.zeros((outcomes,) * 2)])
    levels = np.zeros((2, len(shares), outcomes))
    compared = found.arm < 2
    levels[1 - found.arm[compared], found.stratum[compared]] = found.means[compared] @ residual.T
    # Each block's mean prediction, as treated and then as control.
    fitted = np.hstack([level[found.stratum] + found.means @ predicted.T for level in levels])
    values = found.sizes @ fitted / n

    # Each block's scores: `loadings` times a unit's values less their mean, plus `offsets`.
    weights = (shares[found.stratum] / found.sizes)[:, None, None]
    sides = [
        weights * (found.arm == arm)[:, None, None] * residual + is_sampled * predicted / n for arm in (1, 0)
    ]
    loadings, offsets = np.concatenate(sides, axis=1), is_sampled * (fitted - values) / n
    moved = loadings @ found.scatter
    squares = found.scatter[:, y, y]
    size = _event_size(found, y, least - centres[0])
    seen = found.means[:, y] + centres[0]
    # With never a yes, or never a no, the residuals cannot show an event's size.
    if np.allclose(seen, 1, 0, _ROUNDING) and squares.sum() < _ROUNDING * n:
        size = -1.0
    elif (
        np.abs(seen).max() <= _ROUNDING * abs(centres[0]) and squares.sum() <= _ROUNDING * n * centres[0] ** 2
    ):
        size = 1.0
    errors: dict[Scores | Known, Floats] = {}
    for arm in np.unique(found.arm):
        own = found.arm == arm
        spare = found.sizes[own] / np.maximum(found.sizes[own] - 1, 1) / (1 - lost)
        vcov = np.einsum("b,bij,bkj->ik", spare, moved[own], loadings[own])
        vcov += offsets[own].T * found.sizes[own] @ offsets[own]
        np.fill_diagonal(vcov, np.diag(vcov).clip(0))
        # What goes with one more of the outcome. In an arm where that never varies, nothing else does.
        spread = squares[own].sum()
        varies = spread > _ROUNDING * (found.sizes[own] @ found.means[own, y] ** 2) + 1e-300
        direction = moved[own, :, y].sum(axis=0) / spread if varies else loadings[own, :, y].mean(axis=0)
        skews = direction * (found.cubes[own].sum() / spread if varies else 0.0)
        degrees = max((found.sizes[own].sum() - own.sum()) * (1 - lost), 2)
        errors[Known(vcov, degrees, skews, direction[None] * size)] = np.eye(len(values))
    values += np.tile(centres, 2)
    deviations = np.sqrt(np.einsum("bii->i", found.scatter)[y:].clip(0) / n)
    floor = np.hypot(np.append(PRECISION * deviations, 0 * deviations), _ROUNDING * values)
    errors[Known(np.diag(floor**2), n - 1)] = np.eye(len(values))
    terms = tuple((name, side) for side in (TREATED, REFERENCE) for name in TOTALS[:outcomes])
    return Influence(terms, values, errors)


def _event_size(found: Blocks, y: int, least: float) -> float:
    """Of the outcome's rare events: 1 - 2p for a risk p, and 0 for symmetric errors. One outlier does not set it."""
    squares = max(found.scatter[:, y, y].sum(), 1e-300)
    return float(
        min(
            found.cubes.sum() / squares,
            squares / max(float(found.sizes @ (found.means[:, y] - least)), 1e-300),
        )
    )
