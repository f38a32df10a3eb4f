"""The DuckDB back end."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from functools import reduce
from typing import TypeVar
from weakref import WeakKeyDictionary

import duckdb
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.batches import spooled, whole_groups
from causaldb.backends.borrowed import ABORTED
from causaldb.backends.native import Catalogue, DatabaseFile
from causaldb.backends.references import parquet_paths
from causaldb.backends.session import Session, text_of
from causaldb.backends.source import Source
from causaldb.backends.spellings import Spellings
from causaldb.backends.threads import MOST_WORKERS, mapped
from causaldb.backends.work import WorkTables
from causaldb.errors import DataError
from causaldb.model.catalog import TableKeys
from causaldb.model.kinds import kind_of_type
from causaldb.model.schema import Kind

T = TypeVar("T")

_TURNS: "WeakKeyDictionary[duckdb.DuckDBPyConnection, threading.RLock]" = WeakKeyDictionary()
"""A connection runs one statement at a time, however many back ends have borrowed it."""


class DuckDBBackend:
    """Runs queries on one connection, so that they see its temporary tables and its open transaction."""

    def __init__(self, session: Session, source: Source, *, closes: bool) -> None:
        """`closes` says whether the connection is closed with the back end."""
        self.session, self.source, self._closes = session, source, closes
        self._turn = _TURNS.setdefault(session.connection, threading.RLock())
        self._work = WorkTables(session)
        self._spellings = Spellings(
            self.columns, self._fetch_as_spelled, collations=isinstance(source, Catalogue)
        )
        self._version: Hashable | None = None
        self._lasting = ExitStack()
        self._closed = self._lends = False

    def tables(self) -> Mapping[str, TableKeys]:
        with self.workspace():
            return self.source.tables()

    def find_table(self, table: exp.Table) -> TableKeys | None:
        with self.workspace():
            return self.source.find(table)

    def folder(self) -> str | None:
        with self.workspace():
            return str(folder) if (folder := self.source.folder()) else None

    def columns(self, query: exp.Query) -> Mapping[str, Kind]:
        return {name: kind_of_type(type_id) for name, type_id in self._types(query).items()}

    def dates(self, query: exp.Query) -> list[str]:
        return [name for name, type_id in self._types(query).items() if type_id == "date"]

    def _types(self, query: exp.Query) -> dict[str, str]:
        with self.workspace(), self.session.explained():
            self._work.restore(query)
            for pattern in parquet_paths(query):
                self.source.watch.reading_glob(pattern)
            self.source.provide(query, rows=False)
            relation = self.session.connection.sql(self.session.text(query))
            return {name: type_.id for name, type_ in zip(relation.columns, relation.types, strict=True)}

    def fetch(self, query: exp.Query) -> pa.Table:
        with self.workspace():
            return self._fetch_as_spelled(self._spellings.applied(query))

    def _fetch_as_spelled(self, query: exp.Query) -> pa.Table:
        text = self.session.text(self._ready(query))
        return self.session.with_room(lambda: self.session.fetch(text))

    def reduce(
        self,
        query: exp.Query,
        summarise: Callable[[pa.RecordBatch], T],
        merge: Callable[[T, T], T],
        whole: str | None = None,
    ) -> T | None:
        def step() -> T | None:
            with self._mapped(summarise, query, whole) as summaries:
                first = next(summaries, None)
                return None if first is None else reduce(merge, summaries, first)

        with self.workspace():
            return self.session.with_room(step)

    def transform(
        self, query: exp.Query, apply: Callable[[pa.RecordBatch], pa.RecordBatch], whole: str | None = None
    ) -> exp.Table:
        instance = self.session.instance

        def step() -> exp.Table:
            # A connection runs one statement at a time, so the result is read to its end before it is stored.
            with (
                self.session.explained(),
                self._mapped(apply, query, whole) as batches,
                spooled(batches, self.session.limits.spill, instance.usual_bytes if instance else 0) as rows,
            ):
                return self._work.add(rows, level)

        with self._turn:
            level = self._work.level
            with self.workspace():
                return self.session.with_room(step)

    def store(self, rows: exp.Query | pa.Table, is_summary: bool = False) -> exp.Table:
        with self._turn:
            level = self._work.level
            with self.workspace():
                ready = self._ready(self._spellings.applied(rows)) if isinstance(rows, exp.Query) else rows
                is_lean = is_summary and isinstance(self.source, DatabaseFile)
                with self.session.lean() if is_lean else nullcontext():
                    return self.session.with_room(lambda: self._work.add(ready, level))

    @contextmanager
    def stream(self, query: exp.Query) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        def verified(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            yield from batches
            self.source.verify()  # Before the caller puts a file of these rows in place.

        with self.workspace():
            text = self.text(query)
            with self.session.stream(lambda: self.session.connection.sql(text)) as (schema, batches):
                yield schema, verified(batches)

    def keep(self, table: exp.Table) -> None:
        with self._turn:
            self._work.keep(table.name)

    def drop(self, table: exp.Table) -> None:
        with self._turn:
            self._work.drop(table.name)

    @contextmanager
    def workspace(self) -> Iterator[None]:
        with self._turn, ExitStack() as stack:
            if self._closed:
                raise DataError("The database is closed. Connect again.")
            outermost = not self._work.level
            if outermost:
                self._start(stack)
            stack.enter_context(self._work.space())
            try:
                yield
            except pa.ArrowTypeError as error:
                raise DataError(
                    f"A key has a type that cannot be put in order. CAST it to text in FROM (SELECT ...). {error}"
                ) from error
            except BaseException as error:
                self._recover(error)
                if outermost and isinstance(error, DataError):
                    self.source.verify()  # A file that changed is the likelier cause.
                raise
            if outermost:
                self.source.verify()

    def _start(self, stack: ExitStack) -> None:
        stack.enter_context(self.session.job())
        stack.callback(self.session.bar.stop)
        stack.callback(self.source.release)
        self.session.bar.start()
        self.source.watch.start()
        self.source.refresh()
        own = self.source.version()
        version = None if own is None else (own, self.source.watch.version())
        if version is None or version != self._version:
            self._spellings.forget()
        self._version = version

    def _recover(self, error: BaseException) -> None:
        """A statement that fails or is interrupted aborts the transaction that it is in."""
        borrowed = self.session.borrowed
        if borrowed is None or not borrowed.is_aborted():
            return
        if borrowed.began:
            borrowed.restart()
            self._work.rolled_back()
        elif not isinstance(error, DataError):
            if ABORTED not in getattr(error, "__notes__", ()):
                error.add_note(ABORTED)
        elif ABORTED not in str(error):
            error.args = (f"{error}\n{ABORTED}",)

    def scans_to_count(self, query: exp.Query) -> bool:
        with self.workspace():
            return self.source.scans_to_count(query)

    def version(self) -> Hashable | None:
        with self.workspace():
            return self._version

    def relation(self, query: exp.Query) -> duckdb.DuckDBPyRelation:
        with self.workspace(), self.session.explained():
            text = self.text(query)
            self.lend()
            return self.session.connection.sql(text)

    def lend(self) -> None:
        """The connection will also run queries between jobs, which need the same private folder to spill to."""
        self.source.hold()
        if not self._lends and self.session.instance:
            self._lasting.enter_context(self.session.job())
        self._lends = True

    def text(self, query: exp.Query) -> str:
        return text_of(self.as_run(query))

    def as_run(self, query: exp.Query) -> exp.Query:
        """What this connection runs for a query."""
        with self.workspace():
            return self.session.pinned(self._ready(self._spellings.applied(query)))

    def placed(self, query: exp.Query) -> str:
        """A query's SQL, laid out for reading, with what runs where."""
        with self.workspace():
            return self.source.placed(query) or self.sql(query)

    @staticmethod
    def sql(query: exp.Expr, pretty: bool = True) -> str:
        return text_of(query, pretty)

    def close(self) -> None:
        with self._turn, self._lasting:
            if not self._closed:
                self._closed = True
                self._work.close()
                self.source.close()
                if self._closes:
                    self.session.close()

    def _ready(self, query: exp.Query) -> exp.Query:
        self._work.restore(query)
        for pattern in parquet_paths(query):
            self.source.watch.reading_glob(pattern)
        return self.source.prepared(query)

    @contextmanager
    def _mapped(
        self, function: Callable[[pa.RecordBatch], T], query: exp.Query, whole: str | None
    ) -> Iterator[Iterator[T]]:
        text, instance = self.text(query), self.session.instance
        workers = min(instance.threads if instance else os.cpu_count() or 1, MOST_WORKERS)

        def relation() -> duckdb.DuckDBPyRelation:
            rows = self.session.connection.sql(text)
            return rows if whole is None else rows.order(text_of(exp.column(whole)))

        with (
            self.session.stream(relation) as (_, batches),
            mapped(function, batches if whole is None else whole_groups(batches, whole), workers) as results,
        ):
            yield results
