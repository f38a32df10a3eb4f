"""Columns as numbers and category codes, and what one pass over a table tells of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from causaldb.frames.frame import Floats

MAX_LEVELS = 100

Levels: TypeAlias = tuple[float | str, ...]
Reading: TypeAlias = Mapping[str, Levels | None]
"""How to read each column: as these categories, or, with None, as a number."""


@dataclass(frozen=True)
class ColumnSummary:
    kind: Literal["number", "text", "other"]
    missing: int
    levels: frozenset[float | str] | None
    """The distinct values, unless there are more than MAX_LEVELS."""
    ends: tuple[float, float] = (np.inf, -np.inf)
    """The least and greatest number."""
    is_distinct: bool = False
    """Whether it holds integers that no batch has seen repeat."""


def summary_of(column: pa.Array, values: pa.Array | None) -> ColumnSummary:
    """`values` is the column made plain."""
    if values is None:
        return ColumnSummary("other", column.null_count, None)
    kind: Literal["number", "text"] = "text" if pa.types.is_large_string(values.type) else "number"
    ends = (np.inf, -np.inf)
    if kind == "number" and values.null_count < len(values):
        numbers = values.drop_null().to_numpy()
        ends = (numbers.min().item(), numbers.max().item())
    # A look at the first few values spares a continuous column from being hashed whole.
    real = pa.types.is_floating(values.type) and not values.null_count
    if real and len(set(values.to_numpy()[: MAX_LEVELS + 28].tolist())) > MAX_LEVELS:
        return ColumnSummary("number", 0, None, ends)
    distinct = pc.unique(values).drop_null()
    levels = frozenset(distinct.to_pylist()) if len(distinct) <= MAX_LEVELS else None
    is_distinct = pa.types.is_integer(values.type) and 0 < len(distinct) == len(values) - values.null_count
    return ColumnSummary(kind, values.null_count, levels, ends, is_distinct)


def merge_summaries(a: ColumnSummary, b: ColumnSummary) -> ColumnSummary:
    levels = None if a.levels is None or b.levels is None else a.levels | b.levels
    return ColumnSummary(
        a.kind,
        a.missing + b.missing,
        levels if len(levels or ()) <= MAX_LEVELS else None,
        (min(a.ends[0], b.ends[0]), max(a.ends[1], b.ends[1])),
        a.is_distinct and b.is_distinct,
    )


def plain(column: pa.Array) -> pa.Array | None:
    """A column as integers, finite doubles or text, with NULL for what is missing. None for any other type."""
    types = pa.types
    if types.is_dictionary(column.type):
        values = plain(column.dictionary)
        return None if values is None else values.take(column.indices)
    if types.is_integer(column.type):
        return column
    if types.is_boolean(column.type):
        return column.cast(pa.int8())
    if types.is_floating(column.type) or types.is_decimal(column.type):
        column = column if types.is_float64(column.type) else column.cast(pa.float64())
        finite = np.isfinite(column.to_numpy(zero_copy_only=False))
        return column if finite.all() else pc.if_else(finite, column, None)
    if (
        types.is_string(column.type)
        or types.is_large_string(column.type)
        or types.is_string_view(column.type)
    ):
        return column.cast(pa.large_string())
    return None


def coded_rows(batch: pa.RecordBatch, reading: Reading) -> list[Floats]:
    """Each column as numbers or as the positions of its categories, with NaN for what is missing."""
    return [
        _coded(batch.column(name), levels).to_numpy(zero_copy_only=False) for name, levels in reading.items()
    ]


def complete_rows(batch: pa.RecordBatch, reading: Reading) -> list[Floats]:
    """Each column as numbers or as the positions of its categories, on the rows where none is missing."""
    return without_missing([_coded(batch.column(name), levels) for name, levels in reading.items()])


def without_missing(columns: Sequence[pa.Array]) -> list[Floats]:
    validities = [column.is_valid().to_numpy(zero_copy_only=False) for column in columns if column.null_count]
    if validities:
        present = pa.array(np.logical_and.reduce(validities))
        columns = [column.filter(present) for column in columns]
    return [column.to_numpy() for column in columns]


def _coded(column: pa.Array, levels: Sequence[float | str] | None) -> pa.Array:
    values = plain(column)
    assert values is not None
    if levels is None:
        return values
    if pa.types.is_floating(values.type):
        # Arrow tells -0.0 from 0.0, and adding zero makes them one.
        values, levels = pc.add(values, 0.0), [float(level) + 0.0 for level in levels]
    return pc.index_in(values, pa.array(levels, values.type))
