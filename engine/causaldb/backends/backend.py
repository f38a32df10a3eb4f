"""What the engine asks of a database. Everything that reads rows is written against this protocol."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeVar

import pyarrow as pa
from sqlglot import exp

from causaldb.model.catalog import Catalog

T = TypeVar("T")


class Backend(Catalog, Protocol):
    """Functions passed to `reduce` and `transform` may be pickled and run elsewhere, in any order.

    They never get an empty batch. With `whole`, the rows that share a value of that column are adjacent and
    in one batch. Every method turns the engine's failures into DataError.
    """

    def fetch(self, query: exp.Query) -> pa.Table:
        """All the rows of a small result."""

    def reduce(
        self,
        query: exp.Query,
        summarise: Callable[[pa.RecordBatch], T],
        merge: Callable[[T, T], T],
        whole: str | None = None,
    ) -> T | None:
        """The merged summaries of a result's batches, in bounded memory. None if it has no rows."""

    def transform(
        self, query: exp.Query, apply: Callable[[pa.RecordBatch], pa.RecordBatch], whole: str | None = None
    ) -> exp.Table:
        """A work table of what `apply` makes of each batch of a result that has rows."""

    def store(self, rows: exp.Query | pa.Table, is_summary: bool = False) -> exp.Table:
        """A work table that holds these rows. A query's ORDER BY is a hint, for an engine that gains by it.

        So is `is_summary`: that the query makes a few rows of long tables, which need not stay in memory.
        """

    def stream(self, query: exp.Query) -> AbstractContextManager[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        """A result's schema and its batches, brought to this process in bounded memory."""

    def keep(self, table: exp.Table) -> None:
        """Let a work table outlive its workspace, until `drop` or `close`."""

    def drop(self, table: exp.Table) -> None:
        """Drop a work table early. Any other table is left alone."""

    def workspace(self) -> AbstractContextManager[None]:
        """One job. Work tables made inside are dropped on leaving. It nests; other threads wait their turn."""

    def scans_to_count(self, query: exp.Query) -> bool:
        """Whether merely counting the rows of a table that this query names takes a slow pass over them."""

    def version(self) -> Hashable | None:
        """A value that stays equal only while the user's data cannot have changed. None if that is unknown."""

    def relation(self, query: exp.Query) -> Any:
        """The engine's own lazy value for a query on the user's tables."""

    @staticmethod
    def sql(query: exp.Expr, pretty: bool = True) -> str:
        """A query or a condition as this engine's text, laid out for reading or on one line."""

    def close(self) -> None: ...
