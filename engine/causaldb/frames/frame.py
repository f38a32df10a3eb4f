"""A query's rows as the estimator sees them: a bounded sample in memory, and passes over all of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import codes, trees

T = TypeVar("T")
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Sums = Mapping[Any, Any]
"""Arrays that add up over batches, or further mappings of them. A batch may lack some."""

DRAWN, _PLACE = "drawn rows", "drawn place"
RARE_LABEL_ROWS = 10
"""A label that fewer rows hold could name a person, so reports do not show it."""
LARGEST = 1e50
"""Of the values that a model reads. Variances take fourth powers, which must neither overflow nor vanish."""
SAMPLE_ROWS = 60_000
_MOST_SAMPLE_ROWS = 250_000
_MOST_SAMPLE_CELLS = 6_000_000


@dataclass(frozen=True)
class Frame:
    backend: Backend
    query: exp.Query
    size: int
    sample: pa.RecordBatch
    """In an order that depends on the values alone."""
    stratified: bool
    """Whether each batch must hold whole strata."""
    prepare: Callable[[pa.RecordBatch], pa.RecordBatch] | None = None
    """What each of the query's batches goes through first. The sample has been through it."""

    @property
    def in_memory(self) -> bool:
        return len(self.sample) == self.size

    def total(self, summarise: Callable[[pa.RecordBatch], Sums]) -> Sums:
        if self.in_memory:
            return summarise(self.sample)
        sums = self.backend.reduce(
            self.query, self._after(summarise), added, "stratum" if self.stratified else None
        )
        assert sums is not None
        return sums

    def transform(self, apply: Callable[[pa.RecordBatch], pa.RecordBatch]) -> exp.Table:
        if self.in_memory:
            return self.backend.store(pa.Table.from_batches([apply(self.sample)]))
        return self.backend.transform(self.query, self._after(apply), "stratum" if self.stratified else None)

    def _after(self, then: Callable[[pa.RecordBatch], T]) -> Callable[[pa.RecordBatch], T]:
        prepare = self.prepare
        return then if prepare is None else lambda batch: then(prepare(batch))


def drawing(query: exp.Query, at_least: int, seed: int) -> dict[str, exp.Expr]:
    """An aggregate that lists a sample of a query's rows, so that a pass which counts them also draws it.

    There are to be `at_least` so many. It is left out where all of them would be drawn.
    """
    share, code = _share(query, max(at_least, 1)), trees.column("code")
    fields = trees.columns(query.named_selects) | {_PLACE: codes.scattered(code, seed)}
    row = exp.Struct(
        expressions=[
            exp.PropertyEQ(this=exp.to_identifier(n, quoted=True), expression=v) for n, v in fields.items()
        ]
    )
    listed = exp.Filter(
        this=exp.ArrayAgg(this=row), expression=exp.Where(this=codes.drawn(code, share, seed))
    )
    return {DRAWN: listed} if share < 1 else {}


def sampled(
    backend: Backend,
    query: exp.Query,
    size: int,
    seed: int,
    strata: int = 0,
    lists: pa.ChunkedArray | None = None,
    least: int = 0,
) -> Frame:
    """Small strata are drawn whole. `lists` are what `drawing` gave, for no more rows than `size`.

    Without them, the sample may be asked to have at `least` so many rows.
    """
    share = max(_share(query, size), least / size)
    if lists is not None:
        table = pa.Table.from_struct_array(pc.list_flatten(lists))
        table = table.filter(pc.less(table.column(_PLACE), int(share * codes.PRIME))).drop_columns(_PLACE)
    elif share < 1:
        code = trees.column("stratum" if strata * share >= 200 else "code")
        table = backend.fetch(trees.select(None, query, where=[codes.drawn(code, share, seed)]))
    else:
        table = backend.fetch(query)
    order = dict.fromkeys([*["stratum"] * bool(strata), "code", *table.column_names])
    table = table.sort_by([(name, "ascending") for name in order]).combine_chunks()
    return Frame(backend, query, size, table.to_batches()[0], bool(strata))


def _share(query: exp.Query, size: int) -> float:
    """The sample grows with the rows, up to a limit."""
    return (
        max(SAMPLE_ROWS, min(_MOST_SAMPLE_ROWS, _MOST_SAMPLE_CELLS // len(query.named_selects), size // 40))
        / size
    )


def numbers(column: pa.Array) -> Floats:
    """NULL becomes NaN."""
    return np.asarray(column.to_numpy(zero_copy_only=False), dtype=np.float64)


def floats(batch: pa.RecordBatch, name: str) -> Floats:
    return numbers(batch.column(name))


def integers(batch: pa.RecordBatch, name: str) -> Integers:
    return np.asarray(batch.column(name).to_numpy(zero_copy_only=False), dtype=np.int64)


def stratum_numbers(batch: pa.RecordBatch) -> Integers:
    """The strata of a batch that is sorted by them, as 0, 1, 2, ..."""
    stratum = integers(batch, "stratum")
    return np.concatenate([[0], np.cumsum(stratum[1:] != stratum[:-1])])


def folds(labels: Integers, count: int, seed: int) -> Integers:
    """A fold for each label, by Steele, Lea and Flood's SplitMix."""
    mixed = labels.astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed >> np.uint64(33)) % np.uint64(count)).astype(np.int64)


def added(first: Sums, second: Sums) -> Sums:
    return {**first, **second} | {
        name: added(value, second[name]) if isinstance(value, Mapping) else value + second[name]
        for name, value in first.items()
        if name in second
    }
