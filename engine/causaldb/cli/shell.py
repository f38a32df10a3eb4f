"""`causaldb sql`: a source's tables and the causal functions, on a connection that may make its own tables."""

import re
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Self

import duckdb
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.duck import DuckDBBackend
from causaldb.backends.mirror import Mirror
from causaldb.backends.opening import open_duckdb
from causaldb.backends.session import Limits, named
from causaldb.batch.writing import write
from causaldb.cli.options import note
from causaldb.database import find_model
from causaldb.errors import DataError, Error, NotIdentifiable, printable
from causaldb.files import read_text
from causaldb.model import Model, as_model, bind
from causaldb.udf import register
from causaldb.udf.functions import FUNCTIONS
from causaldb.udf.witness import sources_of

_SHOWN_ROWS = 200


def macros() -> str:
    """The text of the macros for plain DuckDB. They lie in the package once installed, and above it in a checkout."""
    packaged = files("causaldb") / "sql" / "causal.sql"
    return (packaged if packaged.is_file() else Path(__file__).parents[3] / "sql/causal.sql").read_text(
        "utf-8"
    )


def read_script(path: Path | None) -> str:
    """Without a path, standard input."""
    if path is not None:
        return read_text(path, "script")
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except ValueError:
        raise Error("The script is not UTF-8 text. Save it as UTF-8.") from None


class Shell:
    @classmethod
    @contextmanager
    def open(
        cls, data: str, model: Path | None, limits: Limits, form: str, encoding: str | None
    ) -> Iterator[Self]:
        with closing(open_duckdb(data, limits, None, encoding=encoding, private=True)) as backend:
            yield cls(backend, as_model(find_model(model, data)), form)

    def __init__(self, backend: DuckDBBackend, model: Model, form: str) -> None:
        self._backend, self._session, self._form = backend, backend.session, form
        backend.lend()
        self._tables = list(backend.tables())
        bound = bind(model, backend)
        for source in sources_of(bound):
            backend.source.provide(exp.select("*").from_(source), rows=True)
        backend.source.release()
        ((database,),) = self._session.rows("SELECT current_database()")
        if database != "memory":
            # New tables go to memory, since the file is read-only.
            ((path,),) = self._session.rows("SELECT current_setting('search_path')")
            self._session.rows("USE memory")
            self._session.rows("SET search_path = ?", f"memory.main,{path}")
        # A server's copies lack its declared keys, so the model is written out in full.
        spelled = Model.parse(str(bound)) if isinstance(backend.source, Mirror) else model
        self._functions = register(self._session.connection, spelled)
        self._session.rows(macros())

    def run(self, script: str) -> None:
        with self._session.explained():
            statements = self._session.connection.extract_statements(script)
        for statement in statements:
            self._session.bar.start()
            try:
                self._provide(statement.query)
                self._execute(statement.query, statement.type == duckdb.StatementType.SELECT)
            except DataError as error:
                raise _unwrapped(error) from None
            finally:
                self._session.bar.stop()

    def prompt(self) -> None:
        with suppress(ImportError):
            import readline  # noqa: F401 - Importing it gives `input` line editing and history.
        note(f"Tables: {', '.join(self._tables)}\nFunctions: {', '.join(FUNCTIONS)}")
        note("End a statement with ; and leave with Ctrl-D.")
        script = ""
        while True:
            try:
                script += input("      ...> " if script else "causaldb> ") + "\n"
                if script.strip(" \n;").lower() in (".quit", ".exit", "quit", "exit", "\\q"):
                    return
                if script.strip() and not _is_complete(script):
                    continue
                self.run(script)
            except EOFError:
                note("")
                return
            except KeyboardInterrupt:
                note("\nStopped.")
            except Error as error:
                note(f"Error: {error}")
            script = ""

    def _provide(self, statement: str) -> None:
        """Open every table that a statement may mean. Macros take names as text, so any mention counts."""
        text = statement.casefold()
        lists = any(word in text for word in ("show ", "information_schema", "duckdb_"))
        try:
            for name in self._tables:
                if (mentioned := name.casefold() in text) or lists:
                    self._backend.source.provide(exp.select("*").from_(named(name)), rows=mentioned)
            for schema, name in re.findall(r'(\w+)"?\."?(\w+)', text):
                self._backend.source.provide(exp.select("*").from_(exp.table_(name, db=schema)), rows=True)
        finally:
            self._backend.source.release()

    def _execute(self, statement: str, is_query: bool) -> None:
        session, stop = self._session, self._functions.interrupt
        relation = session.run(lambda: session.connection.sql(statement), stop)
        if relation is None:
            return
        if not is_query and relation.columns in (["Count"], ["Success"]):
            session.run(relation.fetchall, stop)
            return
        if self._form == "table":
            rows = session.run(relation.to_arrow_table, stop)
            session.bar.stop()
            _print_table(rows)
        else:
            with session.stream(lambda: relation, stop) as (schema, batches):
                write(schema, batches, sys.stdout.buffer, self._form)
            sys.stdout.flush()


def _unwrapped(error: DataError) -> Error:
    """A function's error comes back from the engine as text."""
    raised = re.search(r"executing the UDF: (\w+): (.*)", str(error), re.DOTALL)
    return (
        error if raised is None else (NotIdentifiable if raised[1] == "NotIdentifiable" else Error)(raised[2])
    )


def _is_complete(script: str) -> bool:
    tokens = duckdb.tokenize(script)
    ends = [start for start, kind in tokens if kind != duckdb.token_type.comment][-1:]
    return any(script.encode()[start : start + 1] == b";" for start in ends)


def _print_table(rows: pa.Table) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    def cell(value: object) -> Text:
        return Text(
            "NULL" if value is None else f"{value:.7g}" if isinstance(value, float) else printable(str(value))
        )

    table = Table(
        *(Column(Text(printable(name))) for name in rows.column_names),
        box=box.SIMPLE_HEAD,
        show_edge=False,
    )
    for row in zip(*(column.to_pylist() for column in rows.slice(0, _SHOWN_ROWS).columns), strict=True):
        table.add_row(*map(cell, row))
    Console(width=10_000).print(table)  # Fitting the terminal would cut numbers in two.
    if len(rows) > _SHOWN_ROWS:
        print(f"{_SHOWN_ROWS} of {len(rows):,} rows. Use --format csv for them all.")
