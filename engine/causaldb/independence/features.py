"""A variable's columns as features: a few to test it by, and many to condition on it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaldb.frames.frame import Floats
from causaldb.independence.embedding import TESTED_LABELS, Variable, frequencies
from causaldb.independence.interface import Indices, Mask

MAX_LABELS = 300
MANY_ITEMS = 150
"""With fewer items behind a condition, its finer features would leave nothing to test."""
CURVES = 4
_FEW_VALUES = 12
_MOST_PRODUCTS = _MOST_WAVES = 150
_TAIL = 0.02
_FENCE = 3
"""A value is far out if it lies this many times the width of the bulk beyond it: 14 deviations, if Gaussian."""

Map = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Cells:
    """A variable's columns, for some units. Where its set is empty or it is unknown, they hold NaN."""

    values: Floats
    """A number, a set's mean, or a set's shares of labels. A single label is its rank among the commonest."""
    waves: Floats
    details: Floats
    size: Floats | None

    @cached_property
    def present(self) -> Mask:
        return ~np.isnan(self.values[:, 0])

    @cached_property
    def known(self) -> Mask:
        """An empty set is a value like any other."""
        return self.present if self.size is None else (self.present & (self.size > 0)) | (self.size == 0)


def commonest(labels: pa.Array) -> pa.Array:
    counts = pc.value_counts(labels.drop_null())
    table = pa.table({"label": counts.field("values"), "n": counts.field("counts")})
    return table.sort_by([("n", "descending"), ("label", "ascending")])["label"].combine_chunks()


def cells_of(arrays: Mapping[str, pa.Array], labels: pa.Array | None) -> Cells:
    count = len(next(iter(arrays.values())))

    def matrix(kind: str) -> Floats:
        parts = [
            array.to_numpy(zero_copy_only=False) for name, array in arrays.items() if name.startswith(kind)
        ]
        return np.array(parts, dtype=float).reshape(len(parts), count).T

    values = matrix("value")
    if labels is not None:
        ranks = pc.index_in(arrays["label"], labels).fill_null(len(labels)).to_numpy()
        values = np.where(arrays["label"].is_valid().to_numpy(zero_copy_only=False), ranks, np.nan)[:, None]
    return Cells(values, matrix("wave"), matrix("detail"), matrix("size")[:, 0] if "size" in arrays else None)


@dataclass(frozen=True, eq=False)
class Embedded:
    """A variable over the units in memory. The features fitted to them apply to the cells of any others."""

    variable: Variable
    cells: Cells
    labels: pa.Array | None
    """For a single label: those seen, commonest first."""
    items: int
    """At most how many units differ in it, as when they share a few parents."""
    seed: int
    moments: tuple[float, float] = (0.0, 1.0)
    """The centre and scale of a set's numbers."""
    coarse: bool = False
    """Whether it has more labels than can be conditioned on."""
    _made: dict[str, Floats] = field(default_factory=dict)

    @cached_property
    def distinct(self) -> Floats:
        return np.unique(np.round(self._standard(self._seen[:, :1]), 10))

    @property
    def is_constant(self) -> bool:
        return bool(self._spread.max() == 0)

    @property
    def is_continuous(self) -> bool:
        return (
            self.labels is None and self.cells.values.shape[1] == 1 and len(self.distinct) > 2 * _FEW_VALUES
        )

    @property
    def has_axis(self) -> bool:
        return self.variable.attribute is not None and self.part("axes", self.cells).size > 0

    @cached_property
    def fences(self) -> tuple[float, float] | None:
        """Where its numbers are far out, on the scale of `linear`. None if none is."""
        if np.array_equal(self._seen, self._tamed):
            return None
        low, high = self._standard(np.array([[self._tamed.min()], [self._tamed.max()]]))[:, 0]
        return low, high

    def part(self, name: str, cells: Cells) -> Floats:
        """`linear` and `curves` to test by; `main`, `splines`, `details` and `axes` to condition on."""
        if cells is self.cells and name in self._made:
            return self._made[name]
        made: Floats = np.nan_to_num(getattr(self, f"_{name}")(cells))
        if cells is self.cells:
            self._made[name] = made
        return made

    def _linear(self, cells: Cells) -> Floats:
        if self.labels is not None:
            count = min(len(self.labels), TESTED_LABELS)
            return np.equal(cells.values % count, np.arange(1, count)).astype(float)
        return self._standard(cells.values)[:, :TESTED_LABELS]

    def _curves(self, cells: Cells) -> Floats:
        if self.labels is not None or cells.values.shape[1] > 1:
            return cells.values[:, :0]
        return self._nonlinear(self._waved(cells))

    def _main(self, cells: Cells) -> Floats:
        if self.labels is not None:
            main = np.equal(cells.values, np.arange(1, min(len(self.labels), MAX_LABELS))).astype(float)
        else:
            main = self._standard(cells.values)
            if self.fences:
                main = np.hstack([main, main.clip(*self.fences)])
        return main if cells.size is None else np.column_stack([main, cells.present])

    def _splines(self, cells: Cells) -> Floats:
        if self.labels is not None or cells.values.shape[1] > 1 or len(self.distinct) < 3:
            return cells.values[:, :0]
        return self._spline(np.round(self._standard(cells.values)[:, 0], 10))

    def _details(self, cells: Cells) -> Floats:
        if cells.size is None or self.labels is not None or self.items < MANY_ITEMS:
            return cells.values[:, :0]
        values = self._standard(cells.values)
        details = [values * cells.size[:, None], cells.waves, cells.details]
        if cells.waves.size:
            centre, scale = self.moments
            variance = np.maximum(cells.details[:, 0] - ((cells.values[:, 0] - centre) / scale) ** 2, 0)
            details.append(np.sqrt(np.round(variance, 9))[:, None])
        return np.hstack(details)

    def _axes(self, cells: Cells) -> Floats:
        """What interacts with other conditions."""
        if self.items < MANY_ITEMS and len(self.distinct) > 2 and self.labels is None:
            return cells.values[:, :0]
        if self.labels is not None:
            return 2 * self._linear(cells)[:, :6]
        return np.clip(self._standard(cells.values)[:, :6], -5, 5)

    @cached_property
    def _seen(self) -> Floats:
        return self.cells.values[self.cells.present]

    @cached_property
    def _tamed(self) -> Floats:
        """Far values are brought in, so that a code such as 999999 sets no scale."""
        if self.labels is not None or self._seen.shape[1] > 1 or not len(self._seen):
            return self._seen
        # Each value counts once, however many rows repeat it, and whatever order a mean was summed in.
        middle = np.median(self._seen)
        digits, exponents = np.frexp(self._seen - middle)
        values = middle + np.unique(np.ldexp(digits.round(8), exponents))
        tail = int(np.ceil(_TAIL * (len(values) - 1)))
        low, high = values[tail], values[-1 - tail]
        reach = _FENCE * (high - low)
        return self._seen.clip(low - reach, high + reach) if reach > 0 else self._seen

    @cached_property
    def _centre(self) -> Floats:
        return np.asarray(self._tamed.sum(axis=0) / max(len(self._seen), 1))

    @cached_property
    def _spread(self) -> Floats:
        spread = np.sqrt(((self._tamed - self._centre) ** 2).sum(axis=0) / max(len(self._seen), 1))
        return np.where(spread > 1e-13 * np.abs(self._centre), spread, 0)

    def _standard(self, values: Floats) -> Floats:
        width = values.shape[1]
        spread = np.where(self._spread > 0, self._spread, np.inf)[:width]
        return np.asarray((values - self._centre[:width]) / spread).clip(-1e12, 1e12)

    def _waved(self, cells: Cells) -> Floats:
        value = self._standard(cells.values)
        return np.hstack([value, cells.waves if cells.waves.size else waves(value, self.seed)])

    @cached_property
    def _nonlinear(self) -> Map:
        return curves(self._waved(self.cells)[self.cells.present])

    @cached_property
    def _spline(self) -> Map:
        from scipy.interpolate import BSpline

        distinct = self.distinct
        freedom = min(round(1.4 * self.items**0.27), self.items // 6, 6 if self.variable.counted else 25)
        if len(distinct) <= max(freedom + 1, _FEW_VALUES * (self.items >= MANY_ITEMS)):
            cuts = (distinct[1:-1] + distinct[2:]) / 2
            return lambda value: np.greater(value[:, None], cuts).astype(float)
        if freedom < 4:
            return lambda value: value[:, None] ** np.arange(2, freedom + 1)
        quantiles = np.quantile(self._standard(self._tamed)[:, 0], np.linspace(0.002, 0.998, freedom - 1))
        if quantiles[0] == quantiles[-1]:
            quantiles = np.quantile(distinct, np.linspace(0, 1, freedom - 1))
        # Quantiles alone leave long gaps in the tails, where curvature is greatest.
        inner = np.unique(np.round(0.7 * quantiles + 0.3 * _spread_out(quantiles), 9))
        knots = np.concatenate([inner[:1].repeat(3), inner, inner[-1:].repeat(3)])

        def spline(value: Floats) -> Floats:
            clipped = np.clip(np.nan_to_num(value), inner[0], inner[-1])
            return np.column_stack([BSpline.design_matrix(clipped, knots, 3).toarray()[:, 1:], value**2])

        return spline


def _spread_out(knots: Floats) -> Floats:
    """Evenly spaced near the median, and logarithmically in a long tail."""
    middle, scale = np.median(knots), np.median(np.diff(np.unique(knots))) * len(knots) / 2
    low, high = np.arcsinh((knots[[0, -1]] - middle) / scale)
    return np.asarray(middle + scale * np.sinh(np.linspace(low, high, len(knots))))


def waves(values: Floats, seed: int) -> Floats:
    angles = values * np.array(frequencies(seed))
    return np.hstack([np.cos(angles), np.sin(angles)])


def curves(waved: Floats) -> Map:
    """From a number followed by its waves, to the waves' leading components beyond that number."""
    centre = waved.mean(axis=0)
    scatter = (waved - centre).T @ (waved - centre) / len(waved)
    slopes = scatter[0, 1:] / max(scatter[0, 0], 1e-300)
    variances, vectors = np.linalg.eigh(scatter[1:, 1:] - np.outer(slopes, scatter[0, 1:]))
    kept = [at for at in np.argsort(-variances)[:CURVES] if variances[at] > 1e-6]
    turn = np.vstack([-slopes, np.eye(len(slopes))]) @ (vectors[:, kept] / np.sqrt(variances[kept]))
    return lambda others: (others - centre) @ turn


def basis(given: Sequence[Embedded], cells: Sequence[Cells], rows: Indices, room: int, seed: int) -> Floats:
    """Functions of the conditions, in order of need, for as long as there is `room` for more columns."""

    def tier(name: str, shape: bool) -> list[Floats]:
        chosen = [(z, c) for z, c in zip(given, cells, strict=True) if shape or z.variable.attribute]
        return [z.part(name, c)[rows] for z, c in chosen]

    blocks = [np.ones((len(rows), 1)), *tier("main", True)]

    def fits(width: int) -> bool:
        return sum(block.shape[1] for block in blocks) + width <= room

    axes = np.hstack([blocks[0][:, :0], *tier("axes", False)])
    splines = tier("splines", True)
    if fits(sum(block.shape[1] for block in splines)):
        blocks += splines
    elif fits(axes.shape[1]):
        blocks.append(axes**2)
    details = tier("details", False)
    if fits(sum(block.shape[1] for block in details)):
        blocks += details
    pairs = np.array(list(combinations(range(axes.shape[1]), 2)), dtype=int).reshape(-1, 2)
    if len(pairs) <= _MOST_PRODUCTS and fits(len(pairs)):
        blocks.append(axes[:, pairs[:, 0]] * axes[:, pairs[:, 1]])
    if sum(block.shape[1] > 0 for block in tier("axes", False)) > 1:
        spare = room - sum(block.shape[1] for block in blocks)
        count = max(0, min(spare, round(2.5 * room**0.5), _MOST_WAVES))
        rng = np.random.default_rng(seed)
        paces = rng.standard_normal((axes.shape[1], count)) * np.linspace(0.6, 1.8, count)
        blocks.append(np.cos(axes @ paces / axes.shape[1] ** 0.5 + rng.uniform(0, 2 * np.pi, count)))
    return np.hstack(blocks)
