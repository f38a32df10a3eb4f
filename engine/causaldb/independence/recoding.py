"""One table with its codes for unknown read as NULL, and its contexts as labels."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from causaldb.frames.profile import Code, is_conventional, profile
from causaldb.frames.sampling import PROFILED_ROWS
from causaldb.independence.profile import TableProfile
from causaldb.independence.table import Table

T = TypeVar("T")

_LEAST_CODE = 97
"""A smaller code sits among a few levels, where it is a category like any other."""


@dataclass(frozen=True)
class Recoding:
    unknown: Mapping[str, Sequence[Code]]
    dates: Collection[str]
    """Contexts that become text."""
    flags: Collection[str]
    """Contexts with one value, which is either there or not."""

    def __bool__(self) -> bool:
        return bool(self.unknown or self.dates or self.flags)

    @property
    def notes(self) -> list[str]:
        coded = sorted(self.unknown.items())
        return [f"In {name}, {' or '.join(map(str, codes))} is read as unknown." for name, codes in coded]

    def before(self, summarise: Callable[[pa.RecordBatch], T], batch: pa.RecordBatch) -> T:
        names = batch.schema.names
        return summarise(pa.record_batch([self._column(name, batch[name]) for name in names], names=names))

    def _column(self, name: str, column: pa.Array) -> pa.Array:
        if name in self.unknown:
            is_code = pc.is_in(_doubles(column), pa.array(self.unknown[name], pa.float64()))
            return pc.if_else(is_code, None, _doubles(column))
        if name in self.flags:
            return pc.invert(column.is_null(nan_is_null=True))
        return (
            column.cast(pa.string()) if name in self.dates and pa.types.is_temporal(column.type) else column
        )


@dataclass(frozen=True)
class Recoded:
    table: Table
    recoding: Recoding

    @property
    def columns(self) -> Sequence[str]:
        return self.table.columns

    def count(self) -> int:
        return self.table.count()

    def reduce(
        self, columns: Sequence[str], summarise: Callable[[pa.RecordBatch], T], merge: Callable[[T, T], T]
    ) -> T | None:
        return self.table.reduce(columns, partial(self.recoding.before, summarise), merge)


def recoding_of(
    table: Table, seen: TableProfile, categories: Collection[str], context: Collection[str]
) -> Recoding:
    """Only a column that ends in a number such as -99 or 999 is read again, and profiled as the estimator would."""
    suspects = [
        name
        for name, column in seen.columns.items()
        if name not in categories and not column.is_distinct and any(map(_may_be_code, column.ends))
    ]
    step, unknown = 1 + seen.rows // PROFILED_ROWS, {}
    batches = table.reduce(suspects, partial(_every, step), list.__add__) if suspects else None
    for name in suspects if batches else ():
        column = profile(pa.chunked_array([batch[name] for batch in batches or ()]), "real")
        if column.unknown and column.is_sure:
            unknown[name] = column.unknown
    contexts = {name: seen.columns[name] for name in context}
    dates = [name for name, column in contexts.items() if column.kind == "other"]
    flags = [name for name, column in contexts.items() if column.missing and len(column.levels or ()) == 1]
    return Recoding(unknown, dates, flags)


def _may_be_code(end: float) -> bool:
    return float(end).is_integer() and abs(end) >= _LEAST_CODE and is_conventional(int(end))


def _every(step: int, batch: pa.RecordBatch) -> list[pa.RecordBatch]:
    return [pa.record_batch([_doubles(column[::step]) for column in batch.columns], names=batch.schema.names)]


def _doubles(column: pa.Array) -> pa.Array:
    return column.cast(pa.float64(), safe=False)
