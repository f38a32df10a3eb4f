"""A table's rows held in memory, for kernel tests, test-wise deletion and resampling."""

from collections.abc import Callable, Container
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from causaldb.errors import Error
from causaldb.frames.frame import Floats
from causaldb.independence import kernels
from causaldb.independence.columns import Reading, coded_rows, complete_rows
from causaldb.independence.interface import Indices
from causaldb.independence.moments import Wilks
from causaldb.independence.table import Table

MAX_ROWS = {"hsic": 4_000, "kci": 2_500, "kcipt": 1_500, "sdcit": 1_000}
"""The time of an exact kernel test grows with the cube of the rows."""
MIN_ROWS = 20


@dataclass(frozen=True)
class Sample:
    """One row of `values` a column, categories as their positions. The rows are sorted by their values."""

    reading: Reading
    values: Floats

    def only(self, names: Container[str]) -> "Sample":
        kept = {name: levels for name, levels in self.reading.items() if name in names}
        return Sample(kept, self.values[[name in kept for name in self.reading]])


@dataclass(frozen=True)
class _Rows:
    reading: Reading
    complete: bool

    def __call__(self, batch: pa.RecordBatch) -> list[Floats]:
        return [np.array((complete_rows if self.complete else coded_rows)(batch, self.reading), dtype=float)]


def sample_of(table: Table, reading: Reading, complete: bool = True) -> Sample:
    """Unless only the `complete` rows are wanted, NaN stands for what is missing."""
    parts = table.reduce(list(reading), _Rows(reading, complete), list.__add__)
    values = np.hstack(parts or [np.empty((len(reading), 0))])
    return Sample(reading, values.take(np.lexsort(values), axis=1))


class KernelTest:
    """`linear` tells where the conditions determine x or y, which leaves a kernel test nothing but rounding."""

    batch = 1

    def __init__(self, method: str, sample: Sample, linear: Wilks, random_state: int) -> None:
        self.variables = tuple(sample.reading)
        self._method, self._linear, self._seed = method, linear, random_state
        # Matchings break ties by position, so sorted rows would be paired with their likes.
        values = np.random.default_rng(random_state).permutation(sample.values, axis=1)
        labelled = [levels is not None for levels in sample.reading.values()]

        def gram(variable: int) -> Floats:
            column = values[variable]
            if labelled[variable]:
                return np.where(column[:, None] == column, 1.0, 0.0)
            return kernels.gaussian_gram(column)

        self._gram: Callable[[int], Floats] = lru_cache(max(2, (1 << 25) // values.shape[1] ** 2))(gram)
        self._labelled = labelled

    def p_values(self, queries: Indices) -> Floats:
        return self._run(queries, sized=False)[1]

    def outcomes(self, queries: Indices) -> tuple[Floats, Floats, Floats]:
        """The statistics, p-values and effect sizes."""
        return self._run(queries, sized=True)

    def _run(self, queries: Indices, sized: bool) -> tuple[Floats, Floats, Floats]:
        if self._method == "hsic" and queries.shape[1] > 2:
            raise Error('HSIC takes no conditions. Use "kci", which is HSIC when there are none.')
        outcomes = np.full((3, len(queries)), np.nan)
        for i in np.flatnonzero(~np.isnan(self._linear.p_values(queries))):
            outcomes[:, i] = self._one(sorted(queries[i, :2]), sorted(queries[i, 2:]), sized)
        return outcomes[0], outcomes[1], outcomes[2]

    def _one(self, pair: list[int], given: list[int], sized: bool) -> tuple[float, float, float]:
        kx, ky = map(self._gram, pair)
        if not given:
            return *kernels.hsic(kx, ky), kernels.effect_size(kx, ky, None) if sized else np.nan
        # The root widens the kernel as the distances grow with the dimensions.
        numbers = sum(not self._labelled[z] for z in given)
        kz = np.ones_like(kx)
        for z in given:
            kz *= self._gram(z) ** (1 / max(numbers, 1))
        if self._method == "kci":
            outcome = kernels.kci(kx, ky, kz)
        else:
            permuting = kernels.kcipt if self._method == "kcipt" else kernels.sdcit
            outcome = permuting(kx, ky, kz, np.random.default_rng(self._seed))
        return *outcome, kernels.effect_size(kx, ky, kz) if sized else np.nan
