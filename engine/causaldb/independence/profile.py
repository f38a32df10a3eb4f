"""The first pass over a table: which columns can be tested and how to read them.

It gathers the numeric columns' moments as it goes, so that a table of numbers is read only once.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from causaldb.errors import DataError
from causaldb.frames.profile import is_numbering
from causaldb.independence.columns import (
    MAX_LEVELS,
    ColumnSummary,
    Reading,
    merge_summaries,
    plain,
    summary_of,
    without_missing,
)
from causaldb.independence.moments import Scatter, column_moments, merge_moments
from causaldb.independence.table import Table

FEW_LEVELS = 10
"""Whole numbers that take at most this many values are read as categories, unless a test says otherwise."""


@dataclass(frozen=True)
class TableProfile:
    rows: int
    columns: Mapping[str, ColumnSummary]
    numbers: tuple[str, ...]
    moments: Scatter
    """Of the columns in `numbers`, on the rows that have them all."""

    def unreadable(self, name: str) -> str | None:
        """Why no test can use a column."""
        column = self.columns[name]
        if column.missing == self.rows:
            return "has no values"
        if column.kind == "other":
            return "is neither numbers nor text"
        if column.kind == "text" and column.levels is None:
            return f"is text with more than {MAX_LEVELS} different values"
        return None

    def unpromising(self, name: str) -> str | None:
        """Why a search should leave out a readable column, unless it was asked for by name."""
        column = self.columns[name]
        present = self.rows - column.missing
        values = present if column.levels is None else len(column.levels)
        if column.kind == "text" and values > FEW_LEVELS and 2 * values > present:
            return "is text with a different value in most rows"
        if values > FEW_LEVELS and _numbers_the_rows(column, present):
            return "looks like an identifier"
        if column.missing > present:
            return f"is missing in {column.missing:,} of {self.rows:,} rows"
        return None

    def reading(self, names: Sequence[str], method: str, categories: Collection[str]) -> Reading:
        """Each column as categories or as a number, to suit a test."""
        reading = {}
        for name in names:
            column = self.columns[name]
            levels = None if column.levels is None else tuple(sorted(column.levels))
            labels = column.kind == "text" or name in categories
            if method in ("g_square", "chi_square") or labels:
                if levels is None:
                    advice = "" if labels else ', or read it as a number with the test "mixed"'
                    raise DataError(
                        f"The column {name} has more than {MAX_LEVELS} different values, too many for "
                        f"categories. Group its values{advice}.",
                        column=name,
                    )
                if method == "fisher_z" and len(levels) > 2:
                    raise DataError(
                        f'Fisher\'s z needs numbers, and the column {name} holds categories. Use "mixed".',
                        column=name,
                    )
            elif method == "fisher_z" or not self._codes(levels):
                levels = None
            reading[name] = levels
        return reading

    def _codes(self, levels: Sequence[float | str] | None) -> bool:
        if levels is None or len(levels) > max(2, min(FEW_LEVELS, self.rows // 5)):
            return False
        return len(levels) <= 2 or all(float(level).is_integer() for level in levels)


def profile_table(table: Table, names: Sequence[str], with_moments: bool) -> TableProfile:
    profile = table.reduce(names, partial(_profile_of, with_moments), _merge)
    if profile is None:
        raise DataError("The table has no rows.")
    return profile


def _profile_of(with_moments: bool, batch: pa.RecordBatch) -> TableProfile:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    values = {name: plain(column) for name, column in columns.items()}
    profiles = {name: summary_of(column, values[name]) for name, column in columns.items()}
    numbers = tuple(name for name, column in profiles.items() if with_moments and column.kind == "number")
    moments = column_moments(dict.fromkeys(numbers), without_missing([values[name] for name in numbers]))
    return TableProfile(batch.num_rows, profiles, numbers, moments)


def _merge(a: TableProfile, b: TableProfile) -> TableProfile:
    profiles = {name: merge_summaries(column, b.columns[name]) for name, column in a.columns.items()}
    return TableProfile(a.rows + b.rows, profiles, a.numbers, merge_moments(a.moments, b.moments))


def _numbers_the_rows(column: ColumnSummary, present: int) -> bool:
    return column.is_distinct and is_numbering(present, column.ends[1] - column.ends[0] + 1)
