"""Table functions on a connection that has no Python table functions.

Each is a macro over `query(plan(...))`. `plan` writes SQL for the caller to run. That SQL hands `answer` the
caller's checksums, and the rows of the tables that only the caller can see; `answer` works on a cursor.
"""

import json
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from typing import Any

import duckdb
import pyarrow as pa
from sqlglot import exp

from causaldb.backends import Backend, open_source
from causaldb.backends.borrowed import pinned
from causaldb.backends.duck import DuckDBBackend
from causaldb.backends.session import call, named, text_of, work_name
from causaldb.database import Database, connect
from causaldb.errors import DataError, plural
from causaldb.model import Model
from causaldb.udf.functions import FUNCTIONS, Compiled, Computed, Copied
from causaldb.udf.witness import checksum, columns_in, sources_of

_TEMPORARY = """
SELECT table_name, NULL FROM duckdb_tables() WHERE temporary
UNION ALL SELECT view_name, sql FROM duckdb_views() WHERE temporary AND NOT internal ORDER BY 1
"""
_STORED = """
SELECT lower(table_name), bool_and(readonly AND type = 'duckdb')
FROM duckdb_tables() JOIN duckdb_databases() USING (database_name)
WHERE lower(table_name) NOT IN (SELECT lower(view_name) FROM duckdb_views()) GROUP BY 1
"""
_CONTEXT = """{
    'database': current_database(), 'schema': current_schema(),
    'path': current_setting('search_path'), 'zone': current_setting('TimeZone')
}"""
_MISMATCH = (
    "This connection sees other rows in {} than have been committed, so causaldb's SQL functions cannot answer. "
    "Commit or roll back the open transaction; or, after making a temporary table, view or frame, call "
    "causaldb.register again. In Python, causaldb.connect(connection) sees all that the connection sees."
)

_UNSEEN = (
    "There is no committed table {} for this function to read. It cannot read a temporary table or a frame."
)

# DuckDB holds no reference to a Python function, and crashes if it calls one that has been collected.
_CALLABLES: list[object] = []
_LATEST: "weakref.WeakKeyDictionary[duckdb.DuckDBPyConnection, Registration]" = weakref.WeakKeyDictionary()


def register(
    connection: duckdb.DuckDBPyConnection, model: Model | str | PathLike[str] | None = None
) -> "Registration":
    """Add causaldb's table functions to a DuckDB connection. Registering again replaces them.

    Parameters
    ----------
    connection
        Whose tables the functions read.
    model
        Text, a path or a `Model`.

    Returns
    -------
    Registration
        Its ``interrupt()`` stops functions that are running.

    Examples
    --------
    >>> import causaldb, duckdb
    >>> connection = duckdb.connect()
    >>> _ = connection.execute("CREATE TABLE authors AS FROM 'reviews/authors.csv'")
    >>> causaldb.register(connection, "Prestige <= Qualification, Experience")
    <Registration of a model with 2 rules>
    >>> connection.sql("SELECT units FROM causal_effect('Prestige <= Qualification?')").fetchall()
    [(2500,)]
    """
    if not isinstance(connection, duckdb.DuckDBPyConnection):
        raise DataError(f"register needs a DuckDB connection, not a {type(connection).__name__}.")
    with connect(connection, model=model) as database:
        bound, columns = database.model, columns_in(database.model, database.backend)
    registration = Registration(
        weakref.ref(connection), bound, columns, *_temporaries(connection, bound), work_name(), set()
    )
    weakref.finalize(connection, registration.private.clear)
    if earlier := _LATEST.get(connection):
        earlier.private.clear()
    _LATEST[connection] = registration
    for step, function in ("plan", registration.plan), ("answer", registration.answer):
        _CALLABLES.append(function)
        options: dict[str, Any] = {"type": "arrow", "null_handling": "special", "side_effects": True}
        connection.create_function(f"{registration.prefix}_{step}", function, None, "VARCHAR", **options)
    for name, entry in FUNCTIONS.items():
        connection.execute(_macro(name, entry, f"{registration.prefix}_plan"))
    return registration


def _temporaries(
    connection: duckdb.DuckDBPyConnection, model: Model
) -> tuple[list[str], dict[str, pa.Table]]:
    """What a cursor lacks: statements that make the views which it can repeat, and the rows of all the rest."""
    tables = (table for source in sources_of(model) for table in source.find_all(exp.Table) if not table.db)
    used, temporary = {table.name.lower() for table in tables}, connection.execute(_TEMPORARY).fetchall()
    views, private = [], {}
    for name, statement in temporary:
        if name.lower() in used:
            body = (statement or "").lower().partition(" as ")[2]
            if (
                body
                and not any(other.lower() in body for other, _ in temporary if other != name)
                and _runs(connection, statement)
            ):
                views.append(statement)
            else:
                private[name] = connection.sql(text_of(exp.select("*").from_(named(name)))).to_arrow_table()
    return views, private


def _runs(connection: duckdb.DuckDBPyConnection, statement: str) -> bool:
    with connection.cursor() as cursor, suppress(duckdb.Error):
        return bool(cursor.execute(statement))
    return False


def _macro(name: str, function: Computed | Compiled | Copied, plan: str) -> str:
    # Every word here is causaldb's own: the user's arguments travel as values.
    defaults = [f'"{key}" := {text_of(exp.convert(value))}' for key, value in function.optional.items()]
    parameters = ", ".join([*(f'"{key}"' for key in function.required), *defaults])
    arguments = ", ".join(f"'{key}', \"{key}\"" for key in (*function.required, *function.optional))
    request = (
        f"to_json({{'function': '{name}', 'arguments': json_object({arguments}), 'context': {_CONTEXT}}})"
    )
    return f"CREATE OR REPLACE TEMP MACRO {name}({parameters}) AS TABLE FROM query({plan}({request}::TEXT))"


@dataclass(frozen=True, repr=False)
class Registration:
    connection: "weakref.ref[duckdb.DuckDBPyConnection]"
    """Weak, or the database file would stay locked."""
    model: Model
    columns: object
    """Those of the model's tables when it was bound."""
    views: Sequence[str]
    private: dict[str, pa.Table]
    """The model's temporary tables and frames as they were at registration. They serve only to write queries."""
    prefix: str
    running: set[duckdb.DuckDBPyConnection]

    def __repr__(self) -> str:
        return f"<Registration of a model with {plural(len(self.model.rules), 'rule')}>"

    def interrupt(self) -> None:
        """Stop the queries of running functions, which the connection's own `interrupt` does not reach."""
        for cursor in list(self.running):
            with suppress(duckdb.Error):
                cursor.interrupt()

    def plan(self, *values: pa.ChunkedArray) -> pa.Array:
        request = json.loads(values[0][0].as_py())
        function, arguments = FUNCTIONS[request["function"]], request["arguments"]
        for name in function.required:
            if not isinstance(arguments[name], str):
                raise DataError(f"{request['function']} needs its {name} as text in single quotes.")
        for name, default in function.optional.items():
            if isinstance(default, bool) and not isinstance(arguments[name], bool):
                raise DataError(f"{request['function']} needs {name} as true or false, without quotes.")
        with self._cursor(request["context"], self.private) as cursor:
            stored, catalog = dict(cursor.execute(_STORED).fetchall()), open_source(cursor)
            words = " ".join(map(str, arguments.values()))
            if isinstance(function, Computed) and function.every_column:
                words = " ".join(attribute.name for attribute in self.model.schema.attributes)
            sums = {
                text_of(source): checksum(self.model, source, catalog, words, stored)
                for source in self._checked(self.model)
            }
            if isinstance(function, Computed) and function.reads:
                table = named(arguments[function.reads])
                if not self._is_private(table):
                    if table.name.lower() not in map(str.lower, catalog.tables()):
                        raise DataError(_UNSEEN.format(table.name), table=table.name)
                    every = " ".join(catalog.columns(exp.select("*").from_(table)))
                    sums[text_of(table)] = checksum(self.model, table, catalog, every, stored)
            if isinstance(function, Compiled):
                compiled = function.query(self._database(catalog), **arguments)
                request["query"] = text_of(compiled)
                assert isinstance(catalog, DuckDBBackend)
                compiled = pinned(catalog.as_run(compiled))  # A cursor does not show the caller's settings.
            elif isinstance(function, Copied):
                columns = function.columns(self._database(catalog), **arguments)
            else:
                columns = function.columns
        request["checksums"] = {source: text_of(query) for source, query in sums.items()}
        seen = exp.cast(exp.array(*(query.subquery() for query in sums.values())), "TEXT[]", dialect="duckdb")
        answer = call(f"{self.prefix}_answer", json.dumps(request), seen, *map(self._rows, self.private))
        if isinstance(function, Compiled):
            accepted = exp.select(answer).subquery().eq("[]")
            return pa.array([text_of(exp.select("*").from_(compiled.subquery()).where(accepted))])
        rows = call("unnest", call("from_json", answer, json.dumps([columns])))
        fields = (exp.column(name, "row") for name in columns)
        return pa.array([text_of(exp.select(*fields).from_(exp.select(rows.as_("row")).subquery()))])

    def answer(self, *values: pa.ChunkedArray) -> pa.Array:
        request, seen = json.loads(values[0][0].as_py()), values[1][0].as_py()
        function, arguments = FUNCTIONS[request["function"]], request["arguments"]
        tables = {
            name: pa.Table.from_struct_array(rows.combine_chunks().flatten())
            for name, rows in zip(self.private, values[2:], strict=True)
        }
        with self._cursor(request["context"], tables) as cursor:
            backend = open_source(cursor, progress=False)
            assert isinstance(backend, DuckDBBackend)
            for (source, query), theirs in zip(request["checksums"].items(), seen, strict=True):
                if backend.session.rows(query) != [(theirs,)]:
                    raise DataError(_MISMATCH.format(source), table=source)
            database = self._database(backend)
            if isinstance(function, Compiled):
                result, is_current = "[]", text_of(function.query(database, **arguments)) == request["query"]
            elif isinstance(function, Copied):
                result, is_current = function.json(database, **arguments), True
            else:
                result, is_current = json.dumps(list(function.rows(database, **arguments)), default=str), True
            if not is_current or set(map(text_of, self._checked(database.model))) - set(request["checksums"]):
                raise DataError(
                    "The tables have changed their columns or labels. Call causaldb.register again."
                )
            return pa.array([result])

    def _database(self, backend: Backend) -> Database:
        return Database(backend, self.model, bound=columns_in(self.model, backend) == self.columns)

    def _checked(self, model: Model) -> list[exp.Expr]:
        return [
            each for each in sources_of(model) if not (isinstance(each, exp.Table) and self._is_private(each))
        ]

    def _is_private(self, table: exp.Table) -> bool:
        return not table.db and table.name.lower() in map(str.lower, self.private)

    def _rows(self, name: str) -> exp.Expr:
        table = exp.alias_(named(name), self.prefix, table=True)
        return exp.select(call("list", exp.column(self.prefix))).from_(table).subquery()

    @contextmanager
    def _cursor(
        self, context: Mapping[str, str], tables: Mapping[str, pa.Table]
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        """A cursor that names things as the caller does, in one transaction so that its rows stay as checked."""
        connection = self.connection()
        if connection is None:
            raise DataError("The connection that these functions were registered on is gone.")
        with connection.cursor() as cursor:
            self.running.add(cursor)
            try:
                cursor.execute(f"USE {text_of(exp.table_(context['schema'], db=context['database']))}")
                if "," in context["path"]:
                    parts = (place.rpartition(".") for place in context["path"].split(","))
                    places = (exp.table_(schema, db=database or None) for database, _, schema in parts)
                    cursor.execute("SET search_path = ?", [",".join(map(text_of, places))])
                if cursor.execute("SELECT current_setting('TimeZone')").fetchall() != [(context["zone"],)]:
                    cursor.execute("SET SESSION TimeZone = ?", [context["zone"]])
                for name, rows in tables.items():
                    cursor.register(name, rows)
                for statement in self.views:
                    cursor.execute(statement)
                yield cursor.begin()
            finally:
                self.running.discard(cursor)
