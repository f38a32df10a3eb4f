"""One table of a user's source, read as a stream of Arrow batches."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, Protocol, TypeVar

import duckdb
import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.backends import Backend, open_source
from causaldb.backends.session import BATCH_ROWS, arrow_reader, named, reason_of, text_of
from causaldb.backends.source import require_distinct
from causaldb.errors import DataError, did_you_mean

T = TypeVar("T")


class Table(Protocol):
    @property
    def columns(self) -> Sequence[str]: ...

    def count(self) -> int: ...

    def reduce(
        self, columns: Sequence[str], summarise: Callable[[pa.RecordBatch], T], merge: Callable[[T, T], T]
    ) -> T | None:
        """The merged summaries of some columns' batches. None if there are no rows."""


@dataclass(frozen=True)
class Stored:
    """A table behind a back end."""

    backend: Backend
    name: str
    columns: Sequence[str]

    def count(self) -> int:
        query = exp.select(exp.Count(this=exp.Star())).from_(named(self.name))
        return int(self.backend.fetch(query)[0][0].as_py())

    def reduce(
        self, columns: Sequence[str], summarise: Callable[[pa.RecordBatch], T], merge: Callable[[T, T], T]
    ) -> T | None:
        query = exp.Select(expressions=[exp.column(name, quoted=True) for name in columns])
        return self.backend.reduce(query.from_(named(self.name), copy=False), summarise, merge)


@dataclass(frozen=True)
class Streamed:
    """Rows that come as Arrow batches by themselves: an Arrow table, or a DuckDB relation, which stays lazy."""

    rows: Any
    columns: Sequence[str]

    def count(self) -> int:
        return len(self.rows)

    def reduce(
        self, columns: Sequence[str], summarise: Callable[[pa.RecordBatch], T], merge: Callable[[T, T], T]
    ) -> T | None:
        if isinstance(self.rows, pa.Table):
            return _fold(self.rows.select(columns).to_batches(BATCH_ROWS), summarise, merge)
        chosen = text_of(exp.Tuple(expressions=[exp.column(name) for name in columns]))[1:-1]
        try:
            with closing(arrow_reader(self.rows.project(chosen), BATCH_ROWS)) as batches:
                return _fold(batches, summarise, merge)
        except (duckdb.Error, OSError) as error:
            raise DataError(f"Cannot read the relation. {reason_of(error)}") from None


def _fold(
    batches: Iterable[pa.RecordBatch], summarise: Callable[[pa.RecordBatch], T], merge: Callable[[T, T], T]
) -> T | None:
    summaries = (summarise(batch) for batch in batches if batch.num_rows)
    first = next(summaries, None)
    return None if first is None else reduce(merge, summaries, first)


@contextmanager
def open_table(data: object, table: str | None = None) -> Iterator[Table]:
    """The only table of a source or an open back end, or the one that `table` names."""
    data = as_source(data)
    if table is None and isinstance(data, pa.Table | duckdb.DuckDBPyRelation):
        columns = data.column_names if isinstance(data, pa.Table) else data.columns
        require_distinct(columns, "columns")
        yield Streamed(data, columns)
        return
    with open_backend(data) as backend:
        name = table_name(backend, table)
        yield Stored(backend, name, tuple(backend.columns(exp.select("*").from_(named(name)))))


@contextmanager
def open_backend(data: Any) -> Iterator[Backend]:
    """A back end that was open already is left open."""
    if hasattr(type(data), "workspace"):
        yield data
    else:
        with closing(open_source(data)) as backend:
            yield backend


def as_source(data: Any) -> object:
    """What is made of plain arrays becomes an Arrow table. A matrix's columns are x0, x1 and so on."""
    if type(data).__module__.partition(".")[0] == "pandas" and data.ndim == 2:
        columns = [(str(name), column.values) for name, column in data.items()]
        if columns and all(isinstance(v, np.ndarray) and v.dtype.kind in "biuf" for _, v in columns):
            return pa.table([values for _, values in columns], names=[name for name, _ in columns])
    if isinstance(data, np.ndarray) and data.ndim == 2:
        data = {f"x{i}": column for i, column in enumerate(data.T)}
    if isinstance(data, Mapping) and data and all(isinstance(v, list | np.ndarray) for v in data.values()):
        try:
            return pa.table(dict(data))
        except (pa.ArrowException, TypeError) as error:
            raise DataError(f"These columns do not make a table: {error}") from None
    return data


def table_name(backend: Backend, table: str | None) -> str:
    names = list(backend.tables())
    if table is not None:
        return spelled([table], names, "table")[0]
    if len(names) != 1:
        listed = f": {', '.join(sorted(names)[:20])}" if names else ""
        raise DataError(f"The source has {len(names)} tables{listed}. Name one with table=.")
    return names[0]


def spelled(names: str | Iterable[str], known: Iterable[str], what: str = "column") -> list[str]:
    """Names as the source spells them. Letter case matters only where two differ by it alone."""
    exact = set(known)
    folded = {name.casefold(): name for name in sorted(exact)}
    spellings = []
    for name in [names] if isinstance(names, str) else names:
        if not isinstance(name, str) or name.casefold() not in folded:
            raise DataError(f"There is no {what} {name!r}.{did_you_mean(str(name), exact)}")
        spellings.append(name if name in exact else folded[name.casefold()])
    return spellings
