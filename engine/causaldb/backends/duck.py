"""The DuckDB back end."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from typing import TypeVar
from weakref import WeakKeyDictionary

import duckdb
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.batches import spooled, whole_groups
from causaldb.backends.session import Session, named, text_of, work_name
from causaldb.backends.source import Source
from causaldb.backends.threads import MOST_WORKERS, mapped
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
        self._work: list[dict[str, str]] = [{}]
        """For the back end's life and then each open workspace: its work tables, each a TABLE or a FRAME."""
        self._closed = False

    def tables(self) -> Mapping[str, TableKeys]:
        with self.workspace():
            return self.source.tables()

    def columns(self, query: exp.Query) -> Mapping[str, Kind]:
        with self.workspace(), self.session.explained():
            self.source.provide(query, rows=False)
            relation = self.session.connection.sql(text_of(query))
            return {
                name: kind_of_type(type_.id)
                for name, type_ in zip(relation.columns, relation.types, strict=True)
            }

    def fetch(self, query: exp.Query) -> pa.Table:
        with self.workspace():
            text = self._prepared(query)
            session = self.session
            return session.with_room(
                lambda: session.run(lambda: session.connection.sql(text).to_arrow_table())
            )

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
        def step() -> exp.Table:
            # A connection runs one statement at a time, so the result is read to its end before it is stored.
            with (
                self.session.explained(),
                self._mapped(apply, query, whole) as batches,
                spooled(batches, self.session.limits.spill) as rows,
            ):
                if isinstance(rows, pa.Table):
                    return self._hold(rows, work)
                with self.session.lent(rows) as stream:
                    return self._create(exp.select("*").from_(stream), work)

        with self._turn:
            work = self._work[-1]
            with self.workspace():
                return self.session.with_room(step)

    def store(self, rows: exp.Query | pa.Table) -> exp.Table:
        with self._turn:
            work = self._work[-1]
            with self.workspace():
                if not isinstance(rows, exp.Query):
                    return self._hold(rows, work)
                self.source.provide(rows, rows=True)
                return self.session.with_room(lambda: self._create(rows, work))

    @contextmanager
    def stream(self, query: exp.Query) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        with self.workspace():
            relation = self.relation(query)
            with self.session.stream(lambda: relation) as streamed:
                yield streamed

    def keep(self, table: exp.Table) -> None:
        """Let a work table outlive its workspace, until `drop` or `close`."""
        with self._turn:
            for work in self._work[1:]:
                if table.name in work:
                    self._work[0][table.name] = work.pop(table.name)

    def drop(self, table: exp.Table) -> None:
        """Drop a work table early. Any other table is left alone."""
        with self._turn:
            for work in self._work:
                if table.name in work:
                    self._discard({table.name: work.pop(table.name)})

    @contextmanager
    def workspace(self) -> Iterator[None]:
        with self._turn:
            if self._closed:
                raise DataError("The database is closed. Connect again.")
            outermost = len(self._work) == 1
            if outermost:
                self.session.bar.start()
                self.source.refresh()
            self._work.append({})
            try:
                yield
            except pa.ArrowTypeError as error:
                raise DataError(
                    f"A key has a type that cannot be put in order. CAST it to text in FROM (SELECT ...). {error}"
                ) from error
            finally:
                self._discard(self._work.pop())
                if outermost:
                    self.session.bar.stop()
                    self.source.release()

    def version(self) -> Hashable | None:
        with self._turn:
            return self.source.version()

    def relation(self, query: exp.Query) -> duckdb.DuckDBPyRelation:
        with self.workspace(), self.session.explained():
            return self.session.connection.sql(self._prepared(query))

    @staticmethod
    def sql(query: exp.Query) -> str:
        return text_of(query, pretty=True)

    def close(self) -> None:
        with self._turn:
            if not self._closed:
                self._closed = True
                self._discard(self._work[0])
                self.source.close()
                if self._closes:
                    self.session.connection.close()

    def _prepared(self, query: exp.Query) -> str:
        self.source.provide(query, rows=True)
        return text_of(query)

    @contextmanager
    def _mapped(
        self, function: Callable[[pa.RecordBatch], T], query: exp.Query, whole: str | None
    ) -> Iterator[Iterator[T]]:
        text = self._prepared(query)
        workers = min(self.session.limits.threads or os.cpu_count() or 1, MOST_WORKERS)

        def relation() -> duckdb.DuckDBPyRelation:
            rows = self.session.connection.sql(text)
            return rows if whole is None else rows.order(text_of(exp.column(whole)))

        with (
            self.session.stream(relation) as (_, batches),
            mapped(function, batches if whole is None else whole_groups(batches, whole), workers) as results,
        ):
            yield results

    def _create(self, query: exp.Query, work: dict[str, str]) -> exp.Table:
        name = work_name()
        work[name] = "TABLE"
        self.session.create("TABLE", named(name), query)
        return named(name)

    def _hold(self, rows: pa.Table, work: dict[str, str]) -> exp.Table:
        name = work_name()
        work[name] = "FRAME"
        self.session.register(name, rows)
        return named(name)

    def _discard(self, work: Mapping[str, str]) -> None:
        for name, kind in work.items():
            if kind == "FRAME":
                self.session.unregister(name)
            else:
                self.session.drop(kind, name)
