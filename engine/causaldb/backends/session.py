"""A DuckDB connection with its limits. Every statement is interruptible, and fails as a DataError."""

import errno
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal, TypeVar

import duckdb
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.borrowed import Borrowed, pinned, plain_schema
from causaldb.backends.instance import LEAST_LIMIT, Instance, Limits, shared_instance
from causaldb.backends.references import work_name
from causaldb.backends.waiting import ProgressBar, wait
from causaldb.errors import DataError

__all__ = ["BATCH_ROWS", "SPACES", "Limits", "Session", "call", "named", "reason_of", "text_of", "work_name"]

T = TypeVar("T")
Sort = Literal["shared", "private"]

SPACES = " \u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
"""Those that DuckDB's trim removes."""
BATCH_ROWS = 49_152
_BATCH_CELLS = 400_000


class MemoryExhausted(DataError):
    """A step that could neither fit in the memory limit nor spill."""


def text_of(tree: exp.Expr, pretty: bool = False) -> str:
    # The generator rewrites parts of the tree that it is given, so it has to work on its own copy.
    return tree.sql("duckdb", identify=True, pretty=pretty)


def named(name: str) -> exp.Table:
    return exp.Table(this=exp.to_identifier(name, quoted=True))


def call(function: str, *arguments: object) -> exp.Expr:
    """One of DuckDB's functions, of trees and Python values."""
    return exp.Anonymous(this=function, expressions=[exp.convert(value, copy=True) for value in arguments])


class Session:
    """Holds the user's connection, which keeps its settings, or one of two sorts of its own.

    A `shared` one may make only temporary things. A `private` one has a database to itself, so the tables of a
    source are made in the open, where its cursors see them.
    """

    def __init__(
        self, given: duckdb.DuckDBPyConnection | Sort, limits: Limits, progress: bool | None
    ) -> None:
        self.limits, self.bar = limits, ProgressBar(progress)
        self._doubts: dict[str, DataError] = {}
        self._is_private = isinstance(given, str) and given == "private"
        self.instance: Instance | None = None
        self.borrowed: Borrowed | None = None
        if isinstance(given, str):
            self.instance = Instance(limits) if self._is_private else shared_instance(limits)
            self.connection = (
                self.instance.connection if self._is_private else self.instance.connection.cursor()
            )
            # DuckDB would draw a bar of its own on standard output, wherever it suspects a prompt.
            tracked = "true" if self.bar.wanted else "false"
            self.connection.execute(
                f"SET enable_progress_bar = {tracked}; SET enable_progress_bar_print = false"
            )
        else:
            self.connection, self.borrowed = given, Borrowed(given)

    @contextmanager
    def job(self) -> Iterator[None]:
        """Somewhere to spill, or one snapshot of the user's connection."""
        if self.instance:
            self.instance.folder.acquire()
        try:
            if self.borrowed:
                with self.explained():
                    self.borrowed.start()
            yield
        finally:
            if self.instance:
                self.instance.folder.release()
            if self.borrowed:
                self.borrowed.stop()

    def confine(self, places: Iterable[str]) -> None:
        """Have a private database refuse, for good, all but these files, folders and globs."""
        folders: set[str] = set()
        files: set[str] = set()
        for place in places:
            if re.match(r"\w\w+://", place):
                return  # DuckDB could no longer load the extension that reads it.
            fixed = re.split(r"[^/\\]*[*?[]", place)[0]
            for each in {place, fixed or "."}:
                path = Path(each).expanduser().absolute()
                (folders if path.is_dir() else files).update([str(path), str(path.resolve())])
        self.rows("SET allowed_directories = ?::TEXT[]", sorted(folders))
        self.rows("SET allowed_paths = ?::TEXT[]", sorted(files))
        self.rows("SET autoload_known_extensions = false; SET enable_external_access = false")

    def close(self) -> None:
        self.connection.close()
        if self.instance and self._is_private:
            self.instance.folder.remove()

    def pinned(self, query: exp.Query) -> exp.Query:
        return pinned(query) if self.borrowed and self.borrowed.is_unusual else query

    def text(self, query: exp.Query) -> str:
        return text_of(self.pinned(query))

    def fetch(self, text: str) -> pa.Table:
        def step() -> pa.Table:
            relation = self.connection.sql(text)
            rows = self._exportable(relation).to_arrow_table()
            return rows.cast(plain_schema(rows.schema, relation)) if self.borrowed else rows

        return self.run(step)

    def _exportable(self, rows: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
        return self.borrowed.exportable(rows) if self.borrowed else rows

    def run(self, work: Callable[[], T], also_stop: Callable[[], object] = lambda: None) -> T:
        def stop() -> None:
            self.connection.interrupt()
            also_stop()

        with self.explained():
            return wait(work, stop, self.tick)

    @contextmanager
    def stream(
        self, relation: Callable[[], duckdb.DuckDBPyRelation], also_stop: Callable[[], object] = lambda: None
    ) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        """A relation's schema, and those of its batches that have rows."""

        def start() -> tuple[pa.Schema, pa.RecordBatchReader, pa.RecordBatch | None]:
            rows = relation()
            reader = arrow_reader(
                self._exportable(rows), min(BATCH_ROWS, max(_BATCH_CELLS // len(rows.columns), 4096))
            )
            return (
                plain_schema(reader.schema, rows) if self.borrowed else reader.schema,
                reader,
                next(reader, None),
            )

        def read(batch: pa.RecordBatch | None) -> Iterator[pa.RecordBatch]:
            while batch is not None:
                if batch.num_rows:
                    yield batch.cast(schema) if self.borrowed else batch
                self.tick()
                batch = self.run(lambda: next(reader, None), also_stop)

        schema, reader, first = self.run(start, also_stop)
        with reader:
            yield schema, read(first)

    def tick(self) -> None:
        if self.bar.wanted:
            self.bar.show(self.connection.query_progress())

    def rows(self, statement: exp.Expr | str, *parameters: object) -> list[tuple[Any, ...]]:
        text = statement if isinstance(statement, str) else text_of(statement)
        return self.run(lambda: self.connection.execute(text, parameters or None).fetchall())

    def create(self, kind: str, table: exp.Table, query: exp.Query, *, temporary: bool = True) -> None:
        """Make or replace a TABLE or VIEW."""
        create = exp.Create(this=table.copy(), kind=kind, replace=True, expression=self.pinned(query).copy())
        if temporary:
            create.set("properties", exp.Properties(expressions=[exp.TemporaryProperty()]))
        self.rows(create.sql("duckdb", identify=True, copy=False))

    def publish(self, kind: str, table: exp.Table, query: exp.Query) -> None:
        """Make or replace a TABLE or VIEW that belongs to the source."""
        self.create(kind, table, query, temporary=not self._is_private)

    def refusal(self, doubt: DataError, type_: str) -> exp.Expr:
        """A value that raises `doubt` when it is read, so that a bad column stops only the queries that use it."""
        self._doubts[str(doubt)] = doubt
        return exp.cast(call("error", str(doubt)), type_, dialect="duckdb")

    def drop(self, kind: str, name: str) -> None:
        # This fails in an aborted transaction, whose rollback will drop the table, and on a closed connection.
        with suppress(duckdb.Error):
            self.connection.execute(f"DROP {kind} IF EXISTS temp.main.{text_of(named(name))}")

    @contextmanager
    def lent(self, rows: object) -> Iterator[exp.Table]:
        """A name for Arrow rows, for the length of the block."""
        name = work_name()
        try:
            self.register(name, rows)
            yield named(name)
        finally:
            self.unregister(name)

    def load(self, table: exp.Table, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Make a temporary table of batches that are read as they are stored."""
        failures: list[DataError] = []

        def guarded() -> Iterator[pa.RecordBatch]:
            try:
                yield from batches
            except DataError as failure:
                failures.append(failure)  # Raised here, it would come back from the engine as bare text.

        with self.lent(pa.RecordBatchReader.from_batches(schema, guarded())) as stream:
            self.create("TABLE", table, exp.select("*").from_(stream))
        if failures:
            raise failures[0]

    def register(self, name: str, rows: object) -> None:
        with self.explained():
            self.connection.register(name, rows)

    def unregister(self, name: str) -> None:
        with suppress(duckdb.Error):
            self.connection.unregister(name)

    def with_room(self, step: Callable[[], T]) -> T:
        """A step that can be repeated. One that cannot spill is run again with the default limit lifted."""
        try:
            return step()
        except MemoryExhausted:
            if self.instance is None or self.instance.most_memory == self.instance.usual_memory:
                raise
        with self._limited(self.instance.most_memory):
            return step()

    def lean(self) -> AbstractContextManager[None]:
        """The least default limit. DuckDB fills all that it may with a file's pages, and fresh memory is slow."""
        if self.instance is None or self.limits.memory_limit or self.instance.usual_bytes <= LEAST_LIMIT:
            return nullcontext()
        return self._limited(f"{LEAST_LIMIT}B")

    @contextmanager
    def _limited(self, memory: str) -> Iterator[None]:
        assert self.instance is not None
        with suppress(duckdb.OutOfMemoryException):  # What cannot be evicted is over that limit already.
            self.connection.execute("SET memory_limit = ?", [memory])
        try:
            yield
        finally:
            with suppress(duckdb.Error):
                self.connection.execute("SET memory_limit = ?", [self.instance.usual_memory])

    @contextmanager
    def explained(self) -> Iterator[None]:
        try:
            yield
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> DataError:
        reason = reason_of(error)
        for message, doubt in self._doubts.items():
            if message in reason:
                return doubt
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if full or re.search(
            "No space left|quota exceeded|File too large|max_temp_directory_size", str(error)
        ):
            setting = "the option spill" if self.instance else "the connection's temp_directory"
            return DataError(
                f"The disk is full. Free some space, or point {setting} at a larger disk. {reason}"
            )
        if re.search("connection (is busy|has an open result)", reason):
            return DataError(
                "The connection is in use: a relation or a query on it is still being read. Read that to its end "
                "first, or connect a second time."
            )
        if isinstance(error, duckdb.OutOfMemoryException) or reason.startswith("Out of Memory"):
            return MemoryExhausted(
                f"A step needs more memory than the limit allows. Raise memory_limit or lower threads. {reason}"
            )
        return DataError(reason)


def reason_of(error: Exception) -> str:
    """The engine's message, without its excerpt of generated SQL and its advice on settings."""
    return re.split(r"\n+(?:LINE \d+:|Possible (?:solutions|fixes)|\tCandidate functions|At:\n)", str(error))[
        0
    ].strip()


def arrow_reader(rows: duckdb.DuckDBPyRelation, batch_rows: int) -> pa.RecordBatchReader:
    """DuckDB 1.4 has this method only under its old name."""
    name = "to_arrow_reader" if hasattr(type(rows), "to_arrow_reader") else "fetch_arrow_reader"
    return getattr(rows, name)(batch_rows)
