"""Test-wise deletion (Strobl, Visweswaran and Spirtes 2018): each test uses the rows that have its own variables."""

from collections.abc import Callable, Sequence

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.independence.interface import IndependenceTest, Indices, Mask
from causaldb.independence.moments import alike
from causaldb.independence.sample import Sample

MAX_CELLS = 25_000_000
"""Rows times columns, which are held in memory."""
ENOUGH_ROWS = 100_000
"""With this many complete rows, one pass over them is worth more than the other rows would be."""


class DeletingTest:
    """`build` makes a test on the columns that vary in some complete rows, or None if the rows are too few."""

    def __init__(
        self, sample: Sample, build: Callable[[Sample], IndependenceTest[str] | None], batch: int
    ) -> None:
        self.variables, self.batch = tuple(sample.reading), batch
        self._sample, self._build = sample, build
        self._present = ~np.isnan(sample.values)
        patterns: dict[bytes, int] = {np.ones(sample.values.shape[1], dtype=bool).tobytes(): 0}
        # Columns that are missing in the same rows have one number, and those that are never missing have 0.
        self.patterns = np.array([patterns.setdefault(row.tobytes(), len(patterns)) for row in self._present])

    def complete(self, columns: Sequence[int] | Indices) -> Sample:
        rows = np.flatnonzero(self._present[columns].all(axis=0))
        reading = {name: self._sample.reading[name] for name in map(self.variables.__getitem__, columns)}
        return Sample(reading, self._sample.values[columns].take(rows, axis=1))

    def p_values(self, queries: Indices) -> Floats:
        p_values = np.full(len(queries), np.nan)
        for _, group in alike(np.sort(self.patterns[queries], axis=1)):
            used = np.unique(queries[group])
            if (test := self._build(self.complete(used))) is None:
                continue
            place = np.full(len(self.variables), -1)
            place[[self.variables.index(name) for name in test.variables]] = range(len(test.variables))
            asked = place[queries[group]]
            varies = (asked[:, :2] >= 0).all(axis=1)
            p_values[group[varies]] = given_only(test, asked[varies], asked[varies] >= 0)
        return p_values


def given_only(test: IndependenceTest[str], queries: Indices, kept: Mask) -> Floats:
    """The p-values of queries of which only the `kept` entries count."""
    p_values, sizes = np.empty(len(queries)), kept.sum(axis=1)
    for size in np.unique(sizes):
        same = sizes == size
        p_values[same] = test.p_values(queries[same][kept[same]].reshape(-1, size))
    return p_values
