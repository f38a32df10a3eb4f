"""What a mirror asks of another database."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.directory import Key, Place
from causaldb.errors import DataError


class Local(Exception):
    """The server is not known to compute this as DuckDB does, or would not gain by it."""


class Unfit(DataError):
    """A failure that lies in a query or its values, and not in the server or the connection to it."""


@dataclass(frozen=True)
class Piece:
    """A query in the server's SQL."""

    text: str
    types: Mapping[str, str]
    """Of its columns, by the names that DuckDB knows them by."""
    read: Callable[[], Iterator[pa.RecordBatch]]


@dataclass(frozen=True)
class Lent:
    """Some columns of a small work table, for the server to join with."""

    types: Mapping[str, str]
    values: Mapping[str, Sequence[str | None]]
    """As text."""


class Server(Protocol):
    """All that it reads between two calls of `release` comes from one snapshot."""

    name: str
    joins: bool
    """Whether it is sent joins."""

    def places(self) -> Mapping[Place, bool]:
        """Every table and view, and whether its bare name finds it."""

    def keys(self) -> Sequence[Key]: ...

    def types(self, place: Place) -> dict[str, str]:
        """A table's columns, with the DuckDB types that they get."""

    def read(self, place: Place, types: Mapping[str, str]) -> Iterator[pa.RecordBatch]:
        """These columns, as Arrow values for `received`."""

    def length(self, place: Place) -> float:
        """Roughly how many rows a table has, without reading them."""

    def piece(self, query: exp.Query, find: Callable[[exp.Table], Place | Lent], most_rows: float) -> Piece:
        """Raises Local unless it can compute the query, and expects no more than these rows."""

    def narrowed(self, rows: exp.Select, tests: Sequence[exp.Expr], place: Place, most_rows: float) -> Piece:
        """The same for some columns of one table, with at least the rows that pass the tests."""

    def received(self, column: exp.Column, type_: str) -> exp.Expr:
        """DuckDB's SQL for a value of this type, from what was sent."""

    def version(self) -> Hashable | None: ...

    def verify(self) -> None:
        """Raise DataError if the snapshot has not held."""

    def cancel(self) -> None:
        """Stop the running statement. It is called from another thread."""

    def release(self) -> None: ...

    def close(self) -> None: ...


def typed(value: exp.Expr, type_: str) -> exp.Expr:
    """A value as one of DuckDB's types, or as CITEXT, which is text that is compared without its case."""
    if type_ == "CITEXT":
        return exp.Collate(this=exp.cast(value, "TEXT"), expression=exp.var("NOCASE"))
    return exp.cast(value, type_, dialect="duckdb")


class Wider(Exception):
    """A column turned out to hold values that its type cannot, such as fractions among integers."""

    def __init__(self, column: str, type_: str) -> None:
        self.column, self.type = column, type_
