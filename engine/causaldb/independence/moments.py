"""Tests on means and covariances: Fisher's z, and for mixed types Wilks' lambda with a category as its
indicators (the degenerate Gaussian of Andrews, Ramsey and Cooper 2019)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from causaldb.errors import DataError
from causaldb.frames.frame import Floats
from causaldb.independence.columns import Reading, complete_rows
from causaldb.independence.interface import Indices

DETERMINED = 1e-11
"""A variable with less than this share of its variance left is a function of the conditions."""

# Arrays of this many cells stay in the processor's cache.
_CELLS = 1 << 16


@dataclass(frozen=True)
class Scatter:
    rows: int
    mean: Floats
    scatter: Floats
    """Sums of products about the mean."""


def widths_of(reading: Reading) -> list[int]:
    return [1 if levels is None else max(1, len(levels) - 1) for levels in reading.values()]


def moments_of(reading: Reading, batch: pa.RecordBatch) -> Scatter:
    return column_moments(reading, complete_rows(batch, reading))


def column_moments(reading: Reading, columns: Sequence[Floats]) -> Scatter:
    widths = widths_of(reading)
    width = sum(widths)
    total = Scatter(0, np.zeros(width), np.zeros((width, width)))
    step = max(2048, 2 * _CELLS // max(width, 1))
    rows = len(columns[0]) if columns else 0
    buffer = np.empty((width, min(step, rows)))
    for start in range(0, rows, step):
        block, at = buffer[:, : rows - start], 0
        for column, levels, size in zip(columns, reading.values(), widths, strict=True):
            part = column[start : start + step]
            block[at : at + size] = part if levels is None else part == np.arange(1, size + 1)[:, None]
            at += size
        with np.errstate(over="ignore", invalid="ignore"):
            mean = block.mean(axis=1)
            block -= mean[:, None]
            total = merge_moments(total, Scatter(block.shape[1], mean, block @ block.T))
    return total


def merge_moments(a: Scatter, b: Scatter) -> Scatter:
    """The update of Chan, Golub and LeVeque, which stays exact when a mean dwarfs its spread."""
    if not a.rows or not b.rows:
        return a if a.rows else b
    rows = a.rows + b.rows
    with np.errstate(over="ignore", invalid="ignore"):
        shift = b.mean - a.mean
        scatter = a.scatter + b.scatter + np.outer(shift, shift * (a.rows * b.rows / rows))
        return Scatter(rows, a.mean + shift * (b.rows / rows), scatter)


@dataclass(frozen=True)
class Correlations:
    """Variable i is `widths[i]` adjacent, uncorrelated rows of `matrix`. A constant has none."""

    variables: tuple[str, ...]
    rows: int
    widths: Indices
    matrix: Floats

    @property
    def starts(self) -> Indices:
        return np.cumsum(self.widths) - self.widths

    def only(self, names: Sequence[str]) -> "Correlations":
        kept = np.isin(self.variables, names)
        inner = np.flatnonzero(np.repeat(kept, self.widths))
        variables = tuple(name for name, keep in zip(self.variables, kept, strict=True) if keep)
        return Correlations(variables, self.rows, self.widths[kept], self.matrix[np.ix_(inner, inner)])

    def constants(self) -> list[str]:
        return [self.variables[i] for i in np.flatnonzero(self.widths == 0)]

    def copies(self) -> dict[str, str]:
        """Each variable that is an earlier one rescaled or relabelled, with the first such."""
        varied = np.flatnonzero(self.widths)
        if not len(varied):
            return {}
        starts, widths = self.starts[varied], self.widths[varied]
        shared = np.add.reduceat(np.add.reduceat(self.matrix**2, starts), starts, axis=1)
        same = np.tril(np.maximum.outer(widths, widths) - shared < 10 * DETERMINED, -1)
        names = [self.variables[i] for i in varied]
        return {names[i]: names[same[i].argmax()] for i in np.flatnonzero(same.any(axis=1))}


def correlations(moments: Scatter, reading: Reading) -> Correlations:
    names, widths = tuple(reading), np.array(widths_of(reading), dtype=np.intp)
    owner = np.repeat(np.arange(len(names)), widths)
    spread = np.sqrt(np.diag(moments.scatter))
    if not np.isfinite(spread).all():
        name = names[owner[np.isfinite(spread).argmin()]]
        raise DataError(f"The column {name} has values too large to square. Rescale it.", column=name)
    if (lost := (moments.mean != 0) & (np.abs(moments.mean) + spread < 1e-140)).any():
        name = names[owner[lost.argmax()]]
        raise DataError(f"The column {name} has values too small to square. Rescale it.", column=name)
    varied = spread > 1e-14 * np.abs(moments.mean) * np.sqrt(moments.rows)
    scale = np.divide(1, spread, out=np.zeros_like(spread), where=varied)
    matrix = moments.scatter * scale * scale[:, None]
    for variable in np.flatnonzero(widths > 1):
        block = np.flatnonzero(owner == variable)
        values, vectors = np.linalg.eigh(matrix[np.ix_(block, block)])
        varied[block] = values > DETERMINED
        whiten = vectors / np.sqrt(np.where(varied[block], values, np.inf))
        matrix[block] = whiten.T @ matrix[block]
        matrix[:, block] = matrix[:, block] @ whiten
    widths = np.bincount(owner[varied], minlength=len(names))
    return Correlations(names, moments.rows, widths, matrix[np.ix_(varied, varied)])


@dataclass(frozen=True)
class FisherZ:
    correlations: Correlations
    batch = 16_384

    @property
    def variables(self) -> tuple[str, ...]:
        return self.correlations.variables

    def p_values(self, queries: Indices) -> Floats:
        return self.outcomes(queries)[1]

    def outcomes(self, queries: Indices) -> tuple[Floats, Floats, Floats]:
        """The statistics, p-values and effect sizes."""
        from scipy.special import erfc

        step = max(1, _CELLS // queries.shape[1] ** 2)
        parts = [self._partial(queries[at : at + step].T) for at in range(0, len(queries), step)]
        r, z = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        return z, erfc(np.abs(z) * 0.5**0.5), np.abs(r)

    def _partial(self, index: Indices) -> tuple[Floats, Floats]:
        """The partial correlations, and their z."""
        matrix, order = self.correlations.matrix, len(index) - 2
        rank: Floats | int = order
        # Most tests are of the two lowest orders, which need no small matrices.
        if order > 1:
            block, rank, _ = _condition(_gather(matrix, index), order)
            xy, xx, yy = block[0, 1], block[0, 0], block[1, 1]
        elif order:
            x, y = index[:2] * len(matrix)
            xz, yz = matrix.take(x + index[2]), matrix.take(y + index[2])
            xy, xx, yy = matrix.take(x + index[1]) - xz * yz, 1 - xz * xz, 1 - yz * yz
        else:
            xy, xx, yy = matrix.take(index[0] * len(matrix) + index[1]), 1.0, 1.0
        r = xy / np.sqrt(np.where(np.minimum(xx, yy) > DETERMINED, xx * yy, np.nan))
        r = r.clip(-1 + 1e-16, 1 - 1e-16)
        freedom = self.correlations.rows - 3 - rank
        return r, np.arctanh(r) * np.sqrt(np.where(freedom > 0, freedom, np.nan))


@dataclass(frozen=True)
class Wilks:
    correlations: Correlations
    batch = 2_048

    @property
    def variables(self) -> tuple[str, ...]:
        return self.correlations.variables

    def p_values(self, queries: Indices) -> Floats:
        return self.outcomes(queries)[1]

    def outcomes(self, queries: Indices) -> tuple[Floats, Floats, Floats]:
        """The statistics, p-values and effect sizes."""
        widths, starts = self.correlations.widths[queries], self.correlations.starts[queries]
        shapes = np.column_stack([widths[:, :2], widths[:, 2:].sum(axis=1)])
        outcomes = np.empty((3, len(queries)))
        for (x, y, given), group in alike(shapes):
            sizes = widths[group].ravel()
            index = np.repeat(starts[group].ravel() - np.cumsum(sizes) + sizes, sizes) + np.arange(
                sizes.sum()
            )
            index = index.reshape(len(group), -1)
            step = max(1, _CELLS // (x + y + given) ** 2)
            for at in range(0, len(group), step):
                outcomes[:, group[at : at + step]] = self._rao(index[at : at + step].T, x, y, given)
        return outcomes[0], outcomes[1], outcomes[2]

    def _rao(self, index: Indices, x: int, y: int, given: int) -> Floats:
        """Rao's F for Wilks' lambda, which is exact when either side has one or two dimensions."""
        from scipy.special import fdtrc

        block, rank, _ = _condition(_gather(self.correlations.matrix, index), given)
        _, p, alone = _condition(block[:x, :x].copy(), x)
        block, q, _ = _condition(block, y)
        _, left, beside = _condition(block, x)
        # A dimension of x that y uses up is perfect dependence.
        log_lambda = _log_determinant(beside) - _log_determinant(alone) + (p - left) * np.log(DETERMINED)
        log_lambda = np.minimum(log_lambda, 0)
        residual = self.correlations.rows - 1 - rank - q
        both = np.where((p * q > 0) & (residual > p), p * q, np.nan)
        root = np.sqrt(np.where(both > 2, (both**2 - 4) / np.maximum(p**2 + q**2 - 5, 1), 1))
        freedom = (residual - (p - q + 1) / 2) * root - both / 2 + 1
        f = np.expm1(-log_lambda / root) * freedom / both
        effect = np.sqrt(-np.expm1(log_lambda / np.maximum(np.minimum(p, q), 1)))
        return np.array([f, fdtrc(both, freedom, f), effect])


def alike(shapes: Indices) -> list[tuple[list[int], Indices]]:
    """Each distinct row, with the places where it occurs."""
    order = np.lexsort(shapes.T)
    cuts = np.flatnonzero(np.diff(shapes[order], axis=0).any(axis=1)) + 1
    return [(shapes[group[0]].tolist(), group) for group in np.split(order, cuts)]


def _gather(matrix: Floats, index: Indices) -> Floats:
    """One small matrix a query. Queries lie along the last axis, so each step is a long vector operation."""
    index = np.ascontiguousarray(index)
    return matrix.take(index[:, None] * len(matrix) + index)


def _condition(block: Floats, count: int) -> tuple[Floats, Floats, Floats]:
    """The covariances left given the last `count` dimensions, in place, and the rank and pivots of those."""
    pivots = np.empty((count, block.shape[2]))
    for step in range(count):
        pivots[step] = np.where(block[-1, -1] > DETERMINED, block[-1, -1], np.inf)
        last = block[-1, :-1]
        block = block[:-1, :-1]
        block -= last[:, None] * (last / pivots[step])
    return block, (pivots < np.inf).sum(axis=0, dtype=float), pivots


def _log_determinant(pivots: Floats) -> Floats:
    total: Floats = np.log(np.where(pivots < np.inf, pivots, 1)).sum(axis=0)
    return total
