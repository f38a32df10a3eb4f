"""Tests on contingency tables: G² and Pearson's chi-square, with the degrees of freedom of the filled margins."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from causaldb.errors import DataError
from causaldb.frames.frame import Floats
from causaldb.independence.columns import Reading, complete_rows
from causaldb.independence.interface import Indices
from causaldb.independence.moments import alike

MAX_CELLS = 200_000_000
"""Distinct rows times columns, at a byte each."""
ROWS_A_DEGREE = 5
"""With fewer rows than this for each degree of freedom, the chi-square law is no guide."""

_MAX_TABLE = 1 << 22
_CACHED_CELLS = 1 << 23
# Up to this many cells, intersecting bit sets beats a pass over the rows.
_BIT_CELLS = 100


@dataclass(frozen=True)
class Tally:
    """Rows of category codes, in parts that hold one column a row, and how often each occurs."""

    codes: tuple[NDArray[np.uint8], ...]
    weights: tuple[Indices, ...]


def tally_of(reading: Reading, batch: pa.RecordBatch) -> Tally:
    codes = np.array(complete_rows(batch, reading), dtype=np.uint8)
    return Tally((codes,), (np.ones(codes.shape[1], dtype=np.intp),))


def merge_tallies(a: Tally, b: Tally) -> Tally:
    merged = Tally(a.codes + b.codes, a.weights + b.weights)
    rows = sum(map(len, merged.weights))
    # Folding equal rows only when the rows have doubled keeps the work near linear.
    return _folded(merged) if rows >= max(1 << 19, 2 * len(merged.weights[0])) else merged


def _folded(tally: Tally) -> Tally:
    rows = np.ascontiguousarray(np.hstack(tally.codes).T)
    width = rows.shape[1]
    packed = pa.FixedSizeBinaryArray.from_buffers(pa.binary(width), len(rows), [None, pa.py_buffer(rows)])
    numbers = packed.dictionary_encode().indices.to_numpy()
    weights = np.bincount(numbers, np.concatenate(tally.weights)).astype(np.intp)
    if len(weights) * width > MAX_CELLS:
        raise DataError(
            f"The table has over {MAX_CELLS // width:,} distinct rows, the limit for counting {width} columns. "
            'Use the test "mixed", which has no limit on rows, or fewer columns.'
        )
    example = np.empty(len(weights), dtype=np.intp)
    example[numbers] = np.arange(len(rows))
    return Tally((np.ascontiguousarray(rows[example].T),), (weights,))


class Counts:
    """The contingency table of any variables, each counted once."""

    def __init__(self, variables: Sequence[str], tally: Tally) -> None:
        self.variables, self._tally = tuple(variables), tally
        self._codes, weights = np.hstack(tally.codes), np.concatenate(tally.weights)
        self.rows = int(weights.sum())
        self.sizes = [int(size) + 1 for size in self._codes.max(axis=1, initial=0)]
        self._weights = None if self.rows == len(weights) else weights.astype(float)
        self._bits: dict[int, NDArray[np.uint64]] = {}
        self._tables: dict[tuple[int, ...], Floats] = {}
        self._cached = 0

    def only(self, names: Sequence[str]) -> "Counts":
        kept = [self.variables.index(name) for name in names]
        return Counts(names, Tally(tuple(part[kept] for part in self._tally.codes), self._tally.weights))

    def constants(self) -> list[str]:
        return [name for i, name in enumerate(self.variables) if np.count_nonzero(self._joint((i,))) < 2]

    def copies(self) -> dict[str, str]:
        """Each variable that is an earlier one relabelled, with the first such."""
        copies: dict[str, str] = {}
        by_margin: dict[tuple[float, ...], list[int]] = {}
        for i, name in enumerate(self.variables):
            margin = tuple(sorted(filter(None, self._joint((i,)).tolist())))
            for j in by_margin.setdefault(margin, []):
                if np.count_nonzero(self._joint((j, i))) == len(margin):
                    copies.setdefault(name, self.variables[j])
            by_margin[margin].append(i)
        return copies

    def table(self, query: list[int]) -> Floats | None:
        """Counts by x, y and stratum of the conditions. None if the strata are far too many."""
        x, y = self.sizes[query[0]], self.sizes[query[1]]
        if prod(self.sizes[i] for i in query) <= 1 << 16:
            key = tuple(sorted(query))
            return self._joint(key).transpose([key.index(i) for i in query]).reshape(x, y, -1)
        stratum, strata = np.zeros(self._codes.shape[1], dtype=np.intp), 1
        for i in query[2:]:
            stratum, strata = stratum * self.sizes[i] + self._codes[i], strata * self.sizes[i]
            if strata * x * y > _MAX_TABLE:
                filled, stratum = np.unique(stratum, return_inverse=True)
                strata = len(filled)
        if strata * x * y > _MAX_TABLE:
            return None
        cell = (self._codes[query[0]].astype(np.intp) * y + self._codes[query[1]]) * strata + stratum
        return np.bincount(cell, self._weights, x * y * strata).astype(float).reshape(x, y, -1)

    def _joint(self, key: tuple[int, ...]) -> Floats:
        if key not in self._tables:
            shape = [self.sizes[i] for i in key]
            if self._cached > _CACHED_CELLS:
                self._tables, self._cached = {}, 0
            few = self._weights is None and prod(shape) <= _BIT_CELLS
            table = self._by_bits(key) if few else self._by_rows(key)
            self._tables[key] = table.reshape(shape)
            self._cached += table.size + 40
        return self._tables[key]

    def _by_rows(self, key: tuple[int, ...]) -> Floats:
        cell = self._codes[key[0]].astype(np.uint16)
        for i in key[1:]:
            cell *= self.sizes[i]
            cell += self._codes[i]
        return np.bincount(cell, self._weights, prod(self.sizes[i] for i in key)).astype(float)

    def _by_bits(self, key: tuple[int, ...]) -> Floats:
        sets = self._bit_sets(key[0])
        for i in key[1:]:
            sets = (sets[:, None] & self._bit_sets(i)).reshape(-1, sets.shape[1])
        counts: Floats = np.bitwise_count(sets).sum(axis=1, dtype=np.uint32).astype(float)
        return counts

    def _bit_sets(self, variable: int) -> NDArray[np.uint64]:
        """For each category, the rows that have it."""
        if variable not in self._bits:
            levels = np.arange(self.sizes[variable], dtype=np.uint8)[:, None]
            packed = np.packbits(self._codes[variable] == levels, axis=1)
            self._bits[variable] = np.pad(packed, [(0, 0), (0, -packed.shape[1] % 8)]).view(np.uint64)
        return self._bits[variable]


@dataclass(frozen=True)
class Contingency:
    counts: Counts
    pearson: bool
    batch = 64

    @property
    def variables(self) -> tuple[str, ...]:
        return self.counts.variables

    def p_values(self, queries: Indices) -> Floats:
        return self.outcomes(queries)[1]

    def outcomes(self, queries: Indices) -> tuple[Floats, Floats, Floats]:
        """The statistics, p-values and effect sizes (Cramér's V)."""
        from scipy.special import chdtrc

        outcomes = np.full((3, len(queries)), np.nan)
        for shape, group in alike(np.array(self.counts.sizes)[queries]):
            step = (1 << 16) // prod(shape) or 1
            for at in range(0, len(group), step):
                part = group[at : at + step]
                tables = [
                    table for q in queries[part].tolist() if (table := self.counts.table(q)) is not None
                ]
                if tables:
                    outcomes[:, part] = self._measure(np.array(tables))
        statistic, freedom, narrower = outcomes
        rows = self.counts.rows
        statistic[(freedom == 0) | (rows < ROWS_A_DEGREE * freedom)] = np.nan
        effect = np.minimum(1, np.sqrt(statistic / (rows * np.maximum(narrower, 1))))
        return statistic, chdtrc(freedom, statistic), effect

    def _measure(self, tables: Floats) -> Floats:
        by_x, by_y = tables.sum(axis=2), tables.sum(axis=1)
        expected = by_x[:, :, None] * (by_y / np.maximum(by_y.sum(axis=1, keepdims=True), 1))[:, None]
        if self.pearson:
            cells = (tables - expected) ** 2 / np.where(expected > 0, expected, 1)
        else:
            cells = (
                2 * tables * np.log(np.divide(tables, expected, out=np.ones_like(tables), where=tables > 0))
            )
        x, y = (np.maximum((margin > 0).sum(axis=1) - 1, 0) for margin in (by_x, by_y))
        return np.array(
            [cells.sum(axis=(1, 2, 3)).clip(0), (x * y).sum(axis=1), np.minimum(x, y).max(axis=1)]
        )
