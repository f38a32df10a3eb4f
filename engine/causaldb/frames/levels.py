"""What the values of a column explain of a residual: nothing, a smooth curve, a level each, or runs in time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaldb.frames.frame import Floats, Integers
from causaldb.frames.linear import residual
from causaldb.frames.screening import orthonormal, standardised

_SWEEPS = 4
_MOST_STEPS, _LEVELS_PER_STEP = 3, 6
_SURE, _RUNS = 3.5, 256
_CROSSED = 0.25
"""Items are seen at this share of the times or more. A month, which holds its own days alone, is no item."""
_MOST_KNOTS, _LEVELS_PER_KNOT = 30, 4


@dataclass(frozen=True)
class Levels:
    """A column's rows by value. Those without one are in none."""

    index: Integers
    """Each row's level, in order of value, or -1."""
    sizes: Floats
    values: Floats | None
    """Of each level, unless they are labels."""

    @classmethod
    def of(cls, column: pa.Array) -> "Levels":
        coded = pc.dictionary_encode(column)
        order = pc.sort_indices(coded.dictionary).to_numpy()
        ranks = np.append(np.argsort(order), -1)
        index = ranks[coded.indices.fill_null(-1).to_numpy()]
        is_number = pa.types.is_floating(column.type)
        values = coded.dictionary.take(order).to_numpy() if is_number else None
        return cls(index, np.bincount(index + 1, minlength=len(ranks))[1:].astype(np.float64), values)

    def __len__(self) -> int:
        return len(self.sizes)

    def sums(self, values: Floats) -> Floats:
        return np.bincount(self.index + 1, values, len(self) + 1)[1:].astype(np.float64)

    def spread(self, by_level: Floats) -> Floats:
        """Each row's level's value, and zero without one."""
        return np.append(by_level, 0.0)[self.index]

    def repeated(self) -> "Levels":
        """Without the levels that one row alone holds."""
        kept = self.sizes > 1
        index = np.append(np.where(kept, np.cumsum(kept) - 1, -1), -1)[self.index]
        return Levels(index, self.sizes[kept], None if self.values is None else self.values[kept])

    def blocks(self, count: int) -> "Levels":
        """Neighbouring values merged into stretches of about equal size."""
        _, block = np.unique(
            (np.cumsum(self.sizes) - self.sizes) * count // self.sizes.sum(), return_inverse=True
        )
        sizes = np.bincount(block, self.sizes).astype(np.float64)
        return Levels(np.append(block, -1)[self.index], sizes, np.arange(len(sizes), dtype=np.float64))


def residuals(targets: Floats, numbers: Floats, labels: Sequence[Levels]) -> Floats:
    """Columns less a linear fit on others, and on a fixed effect for each level of some labels."""
    columns = np.asfortranarray(np.hstack([targets, numbers]))
    columns -= columns.mean(axis=0)
    norms = np.linalg.norm(columns[:, targets.shape[1] :], axis=0)
    for _ in range(_SWEEPS if len(labels) > 1 else 1):
        for levels in labels:
            for column in columns.T:
                column -= levels.spread(levels.sums(column) / levels.sizes)
    rest, basis = columns[:, : targets.shape[1]], orthonormal(columns[:, targets.shape[1] :], norms)
    return residual(basis, rest)


def clustering(levels: Levels, values: Floats) -> float:
    """The z-score of the products of values within levels, which is near zero if rows are independent."""
    first, second, fourth = (levels.sums(each) for each in (values, values**2, (values * values) ** 2))
    return float(
        (first @ first - second.sum())
        / np.sqrt(2 * max(second @ second - fourth.sum(), 1e-9 * fourth.sum()) + 1e-300)
    )


def within_product(levels: Levels, first: Floats, second: Floats) -> float:
    """The z-score of two series' covariance within levels. Of a fit's residuals it is Hausman's (1978) test."""
    products = levels.sums(first * second) - levels.sums(first) * levels.sums(second) / levels.sizes
    return float(products.sum() / np.sqrt(products @ products + 1e-300))


def goes_with(column: pa.Array, arms: pa.Array) -> bool:
    """Whether units with one value of a column, or with near ones, are surely more often in one arm than by chance."""
    levels, series = Levels.of(column), standardised(arms).T
    return any(clustering(each, arm) > _SURE for each in (levels, levels.blocks(_RUNS)) for arm in series)


def clustering_beyond(levels: Levels, known: Levels, values: Floats) -> float:
    """The same, of the pairs of rows that a known grouping does not already tie together."""
    alone = len(known) + np.arange(len(values))
    pairs = (levels.index + 1) * (alone[-1] + 1) + np.where(known.index < 0, alone, known.index)
    _, first, cell = np.unique(pairs, return_index=True, return_inverse=True)
    return clustering(
        replace(levels, index=levels.index[first]), np.bincount(cell, values).astype(np.float64)
    )


def explained(levels: Levels, values: Floats) -> float:
    """The share of the variance that lies between levels, beyond chance."""
    known = values[levels.index >= 0]
    within = known @ known - (levels.sums(values) ** 2 / levels.sizes).sum()
    return float(1 - within / max(len(known) - len(levels), 1) / (known.var() + 1e-300))


def smoothed(levels: Levels, values: Floats, knots: int, steps: int = 0) -> tuple[Floats, int]:
    """Each level's height on a linear spline through the levels' means, with the best `steps`, and how many
    terms that took."""
    assert levels.values is not None
    at, weights = levels.values - levels.values[0], np.sqrt(levels.sizes)
    inner = at[np.linspace(0, len(at) - 1, knots + 2).astype(np.int64)[1:-1]]
    powers = [at**power for power in range(3 if len(at) > 4 else 2)]
    basis = orthonormal(
        np.column_stack([*powers, *(np.maximum(at - knot, 0) for knot in inner)]) * weights[:, None]
    )
    means = levels.sums(values) / weights
    for _ in range(steps):
        # The sums from each level on give every step's fit at once.
        rest, parts = residual(basis, means), (basis * weights[:, None])[::-1].cumsum(axis=0)
        spreads = levels.sizes[::-1].cumsum() - (parts * parts).sum(axis=1)
        gains = (rest * weights)[::-1].cumsum() ** 2 / np.maximum(spreads, 1e-9) * (spreads > 1e-6)
        step = weights * (np.arange(len(at)) >= len(at) - 1 - np.argmax(gains))
        basis = orthonormal(np.column_stack([basis, step]))
    return basis @ (basis.T @ means) / weights, basis.shape[1]


def off_curve(levels: Levels, values: Floats) -> tuple[Floats, int]:
    """Values less a curve with a few steps through the levels' means, and how many terms that took."""
    knots = min(len(levels) // _LEVELS_PER_KNOT, _MOST_KNOTS) if len(levels) > 10 else 0
    curve, terms = smoothed(levels, values, knots, min(_MOST_STEPS, len(levels) // _LEVELS_PER_STEP))
    return values - levels.spread(curve), terms


def roughness(levels: Levels, values: Floats) -> tuple[float, float]:
    """How far the levels' means lie off a curve with a few steps: a z-score, and a share of how far they differ."""
    rest, terms = off_curve(levels, values)
    degrees = len(levels) - terms
    if degrees < 1:
        return 0.0, 0.0
    sums, squares = levels.sums(rest), levels.sums(rest * rest)
    pooled = squares.sum() / max(levels.sizes.sum() - terms, 1)
    # A level's own variance is used where it is the larger, so that a noisy tail does not pass for a pattern.
    variances = np.maximum(squares, pooled * levels.sizes) + 1e-300
    if levels.sizes.mean() < 5:
        variances = (squares + pooled * levels.sizes) / 2 + 1e-300
    ratio, scale = float((sums * sums / variances).sum()) / degrees, 2 / (9 * degrees)
    rough = (sums * sums / levels.sizes).sum() - degrees * pooled
    whole = (levels.sums(values - values[levels.index >= 0].mean()) ** 2 / levels.sizes).sum() - len(
        levels
    ) * pooled
    # Wilson and Hilferty's (1931) cube root makes a chi-square normal.
    return (ratio ** (1 / 3) - 1 + scale) / scale**0.5, float(rough / max(whole, rough, 1e-300))


def persistence(items: Levels, times: Levels, values: Floats, *, together: bool = False) -> float:
    """The z-score of the products of an item's values at neighbouring times, and with `together` at one time."""
    known = (items.index >= 0) & (times.index >= 0)
    cells, index = np.unique((items.index * (len(times) + 1) + times.index)[known], return_inverse=True)
    if len(cells) < _CROSSED * len(items) * len(times):
        return 0.0
    sums = np.bincount(index, values[known])
    beside = (sums[1:] * sums[:-1])[np.diff(cells) == 1]
    serial = float(beside.sum() / np.sqrt(beside @ beside + 1e-300))
    if not together or len(cells) == len(index):
        return serial
    return max(serial, clustering(Levels(index, np.bincount(index).astype(np.float64), None), values[known]))
