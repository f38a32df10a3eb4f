"""The Spark back end. It changes no setting of the session, and leaves nothing in it."""

import pickle
import re
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlparse
from urllib.request import url2pathname

import pyarrow as pa
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql.pandas.types import from_arrow_schema
from sqlglot import exp

from causaldb.backends.batches import NO_ROWS
from causaldb.backends.references import bare, is_work_name, tables_in
from causaldb.backends.session import named, work_name
from causaldb.backends.spark.dialect import spark_sql
from causaldb.backends.spark.executors import PARCELS, Partitions, merged, refusal_in
from causaldb.backends.spellings import Spellings
from causaldb.backends.waiting import ProgressBar, wait
from causaldb.backends.watch import changed, stamp
from causaldb.compiler.trees import is_known, numbered
from causaldb.errors import DataError, Error
from causaldb.model.catalog import TableKeys
from causaldb.model.schema import Kind

T = TypeVar("T")
Frame = Any
"""A DataFrame of either kind of session."""

_FAILURES = (PySparkException, Py4JError, ConnectionError)
_TRIAL_ROWS = 64
_KINDS: Mapping[str, Kind] = {
    "boolean": "boolean",
    **dict.fromkeys(("byte", "short", "integer", "long"), "integer"),
    **dict.fromkeys(("float", "double", "decimal"), "real"),
    **dict.fromkeys(("string", "char", "varchar"), "text"),
    **dict.fromkeys(("date", "timestamp", "timestamp_ntz"), "time"),
}


class SparkBackend:
    """Work tables are cached and not checkpointed, so that Spark can compute again what an executor loses."""

    def __init__(self, spark: Any, progress: bool | None = None, *, stops: bool = False) -> None:
        """`stops` says whether the session is stopped with the back end."""
        self.spark, self._stops, self._bar = spark, stops, ProgressBar(progress)
        self._tag = work_name()
        self._turn = threading.RLock()
        self._work: list[list[str]] = [[]]
        """For the back end's life and then each open workspace: the views that it has made, oldest first."""
        self._given: list[str] = []
        self._views: dict[str, str] = {}
        self._folder: str | None = None
        self._spellings = Spellings(self.columns, self._fetch_as_spelled)
        self._stamps: dict[exp.Table, Hashable] = {}
        """Of the tables that this job has read."""
        self._closed, self._caches = False, True

    def serve(self, frames: Mapping[str, Frame], folder: str | None) -> None:
        """Makes these the database's tables, in place of the catalog's. `folder` is where they lie."""
        self._folder = folder
        for name, frame in frames.items():
            self._views[name.lower()] = self.run(partial(_view, frame, self._work[0]))
            self._given.append(name)

    def tables(self) -> Mapping[str, TableKeys]:
        names = self._given or [
            row.tableName for row in self.run(lambda: self.spark.sql("SHOW TABLES").collect())
        ]
        return {name: TableKeys() for name in names if not is_work_name(name)}

    def find_table(self, table: exp.Table) -> TableKeys | None:
        # Spark would take parquet.`/any/path` for a file, so the catalog is asked for its own list.
        names = self.tables()
        if table.db:
            database = exp.table_(table.db, db=table.catalog or None).sql("spark", identify=True)
            try:
                listed = self.run(lambda: self.spark.sql(f"SHOW TABLES IN {database}").collect())
            except DataError:
                return None
            names = {row.tableName: TableKeys() for row in listed}
        return TableKeys() if table.name.lower() in map(str.lower, names) else None

    def folder(self) -> str | None:
        return self._folder

    def columns(self, query: exp.Query) -> Mapping[str, Kind]:
        fields = self.run(lambda: self._frame(query).schema)
        return {field.name: _KINDS.get(field.dataType.typeName(), "other") for field in fields}

    def dates(self, query: exp.Query) -> list[str]:
        fields = self.run(lambda: self._frame(query).schema)
        return [field.name for field in fields if field.dataType.typeName() == "date"]

    def fetch(self, query: exp.Query) -> pa.Table:
        with self.workspace():
            return self._fetch_as_spelled(self._spellings.applied(query))

    def _fetch_as_spelled(self, query: exp.Query) -> pa.Table:
        return self.run(lambda: self._rows(query).toArrow())

    def reduce(
        self,
        query: exp.Query,
        summarise: Callable[[pa.RecordBatch], T],
        merge: Callable[[T, T], T],
        whole: str | None = None,
    ) -> T | None:
        def step() -> list[Any]:
            rows, partitions = _partitioned(self._rows(query), whole)
            summaries = rows.mapInArrow(partial(partitions.summarised, summarise, merge), PARCELS)
            # One executor merges them, so that the driver gets one summary however many partitions there are.
            return list(summaries.repartition(1).mapInArrow(partial(merged, merge), PARCELS).collect())

        with self.workspace():
            query = self._spellings.applied(query)
            return next((pickle.loads(row.parcel) for row in self.run(step)), None)

    def transform(
        self, query: exp.Query, apply: Callable[[pa.RecordBatch], pa.RecordBatch], whole: str | None = None
    ) -> exp.Table:
        def step(query: exp.Query) -> Frame:
            # Spark wants the result's schema beforehand, so a few rows are tried here.
            frame = self._rows(query)
            trial = frame.limit(_TRIAL_ROWS).toArrow()
            if not trial.num_rows:
                raise DataError(NO_ROWS)
            (batch,) = (trial.sort_by(whole) if whole else trial).combine_chunks().to_batches()
            schema = _storable(apply(batch).schema)
            rows, partitions = _partitioned(frame, whole)
            return rows.mapInArrow(partial(partitions.applied, apply, schema), from_arrow_schema(schema))

        return self._cached(step, query)

    def store(self, rows: exp.Query | pa.Table, is_summary: bool = False) -> exp.Table:
        if isinstance(rows, exp.Query):
            unsorted = rows.copy()
            if not rows.args.get("limit"):
                unsorted.set("order", None)
            return self._cached(self._rows, unsorted)
        return self._cached(self.spark.createDataFrame, rows.cast(_storable(rows.schema)))

    @contextmanager
    def stream(self, query: exp.Query) -> Iterator[tuple[pa.Schema, Iterator[pa.RecordBatch]]]:
        def start() -> tuple[pa.Schema, Iterator[Any]]:
            frame = self._rows(query)
            rows, partitions = _partitioned(frame, None)
            parcels = rows.mapInArrow(partitions.packed, PARCELS).toLocalIterator()
            return frame.limit(0).toArrow().schema, parcels

        def read() -> Iterator[pa.RecordBatch]:
            while (row := self.run(lambda: next(parcels, None))) is not None:
                yield pickle.loads(row.parcel).cast(schema)
            self._verify()

        with self.workspace():
            query = self._spellings.applied(query)
            schema, parcels = self.run(start)
            yield schema, read()

    def keep(self, table: exp.Table) -> None:
        with self._turn:
            for work in self._work[1:]:
                if table.name in work:
                    work.remove(table.name)
                    self._work[0].append(table.name)

    def drop(self, table: exp.Table) -> None:
        with self._turn:
            for work in self._work:
                if table.name in work:
                    work.remove(table.name)
                    self._discard([table.name])

    @contextmanager
    def workspace(self) -> Iterator[None]:
        with self._turn:
            if self._closed:
                raise DataError("The database is closed. Connect again.")
            outermost = len(self._work) == 1
            if outermost:
                self._bar.start()
                self._spellings.forget()
                self._stamps.clear()
            self._work.append([])
            try:
                yield
                if outermost:
                    self._verify()
            finally:
                self._discard(self._work.pop())
                if outermost:
                    self._bar.stop()

    def scans_to_count(self, query: exp.Query) -> bool:
        return False

    def version(self) -> Hashable | None:
        return None

    def relation(self, query: exp.Query) -> Frame:
        def step() -> Frame:
            frame = self._frame(query)
            _ = frame.schema  # Spark Connect would put off its errors until the rows are read.
            return frame

        with self.workspace():
            query = self._spellings.applied(query)
            return self.run(step)

    @staticmethod
    def sql(query: exp.Expr, pretty: bool = True) -> str:
        return spark_sql(query, {}, pretty)

    def close(self) -> None:
        with self._turn:
            if not self._closed:
                self._closed = True
                self._discard(self._work[0])
                if self._stops:
                    with suppress(*_FAILURES):
                        self.spark.stop()

    def run(self, step: Callable[[], T]) -> T:
        """A step whose jobs Ctrl-C cancels, and whose failures are causaldb's errors."""

        def tagged() -> T:
            self.spark.addTag(self._tag)  # A tag belongs to a thread, and this one ends with the step.
            return step()

        def cancel() -> None:
            with suppress(*_FAILURES):
                self.spark.interruptTag(self._tag)

        with self.workspace():
            try:
                return wait(tagged, cancel, lambda: self._bar.show(-1))
            except _FAILURES as error:
                raise _explained(error) from None

    def _frame(self, query: exp.Query) -> Frame:
        return self.spark.sql(spark_sql(query, self._views))

    def _rows(self, query: exp.Query) -> Frame:
        """A frame that this job depends on."""
        frame = self._frame(query)
        for table in map(bare, tables_in(query)):
            if table not in self._stamps:
                self._stamps[table] = self._stamp(table)
        return frame

    def _stamp(self, table: exp.Table) -> Hashable:
        """A table's files, which change with a Delta table's version, and the state of those that are local."""
        files = sorted(self._frame(exp.select("*").from_(table)).inputFiles())
        return (*files, stamp(Path(url2pathname(urlparse(f).path)) for f in files if f.startswith("file:")))

    def _verify(self) -> None:
        for table, seen in self._stamps.items():
            if self.run(partial(self._stamp, table)) != seen:
                raise changed(f"The table {table.name}")

    def _cached(self, make: Callable[[Any], Frame], rows: exp.Query | pa.Table) -> exp.Table:
        def step() -> exp.Table:
            table = named(_view(make(rows), work))
            # This computes it at once: errors surface here, and later joins are planned from its true size.
            try:
                if self._caches:
                    self.spark.sql(exp.Cache(this=table.copy()).sql("spark"))
            except PySparkException as error:
                if "NOT_SUPPORTED_WITH_SERVERLESS" not in str(error):
                    raise
                self._caches = False  # The view is then computed each time that it is read.
            return table

        with self._turn:
            work = self._work[-1]
            with self.workspace():
                rows = self._spellings.applied(rows) if isinstance(rows, exp.Query) else rows
                return self.run(step)

    def _discard(self, work: list[str]) -> None:
        # Dropping a view uncaches it. Newest first, or Spark would plan again those that read it.
        for name in reversed(work):
            with suppress(*_FAILURES):
                self.spark.catalog.dropTempView(name)


def _view(frame: Frame, work: list[str]) -> str:
    name = work_name()
    work.append(name)
    # Spark caches by plan. Without a mark of its own, dropping this view would uncache an equal one of the user's.
    frame.where(is_known(exp.convert(name)).sql("spark")).createTempView(name)
    return name


def _partitioned(frame: Frame, whole: str | None) -> tuple[Frame, Partitions]:
    names = frame.columns
    rows = frame.toDF(*numbered("c", len(names)))
    if whole is not None:
        group = f"c{names.index(whole)}"
        rows = rows.repartition(group).sortWithinPartitions(group)
    return rows, Partitions(names, whole)


def _storable(schema: pa.Schema) -> pa.Schema:
    """Spark has no unsigned numbers."""
    return pa.schema(
        (field.name, pa.int64() if pa.types.is_unsigned_integer(field.type) else field.type)
        for field in schema
    )


def _explained(error: Exception) -> Error:
    trace = str(error)
    if refusal := refusal_in(trace):
        return refusal
    if missing := re.search(r"No module named '(\w+)", trace):
        return DataError(
            f"The executors' Python lacks {missing[1]}. Install causaldb[spark] there, in the driver's version, "
            "and point PYSPARK_PYTHON at that Python."
        )
    # What follows the reason is generated SQL, its plan and the JVM's stack.
    reason = re.split(r" SQLSTATE: |\n\s*(?:at |== |JVM stacktrace)", trace)[0].strip()
    return DataError(f"Spark failed: {reason[-2000:]}")
