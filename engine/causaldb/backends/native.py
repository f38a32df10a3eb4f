"""Tables that DuckDB reads in place: those of a connection, or of a database file."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sqlglot import exp

from causaldb.backends.directory import Directory, Place, unambiguous
from causaldb.backends.references import is_work_name, tables_in
from causaldb.backends.session import Session, named, text_of
from causaldb.backends.source import Source
from causaldb.errors import ModelError
from causaldb.model.catalog import TableKeys
from causaldb.model.permitted import Uses, uses

# Temporary tables come first, since they hide the others.
_TABLES = """
SELECT database_name, schema_name, table_name, in_search_path(database_name, schema_name) FROM (
    SELECT database_name, schema_name, table_name FROM duckdb_tables() WHERE NOT internal
    UNION ALL SELECT database_name, schema_name, view_name FROM duckdb_views() WHERE NOT internal)
ORDER BY database_name <> 'temp' ASC, database_name <> current_database() ASC, schema_name <> current_schema() ASC,
         1 ASC, 2 ASC, 3 ASC
"""
_KEYS = """
SELECT database_name, schema_name, table_name, constraint_column_names, referenced_table, referenced_column_names
FROM duckdb_constraints() WHERE constraint_type IN ('PRIMARY KEY', 'FOREIGN KEY') ORDER BY constraint_index ASC
"""
_VIEWS = "SELECT lower(view_name), sql FROM duckdb_views() WHERE NOT internal AND sql <> ''"


class Catalogue(Source):
    """The tables of a connection."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._directory: Directory | None = None
        self._views: dict[str, list[str]] | None = None
        self._spread = False

    def folder(self) -> Path | None:
        files = self._session.rows(
            "SELECT path FROM duckdb_databases() WHERE database_name = current_database()"
        )
        return next((Path(file).absolute().parent for (file,) in files if file), None)

    def spread(self) -> None:
        """For a connection that is not the user's: if no table is on the search path, put every schema there."""
        places = self._places()
        self._spread = bool(places) and not any(places.values())
        if self._spread:
            schemas = dict.fromkeys(
                text_of(exp.table_(schema, db=database)) for database, schema, _ in places
            )
            self._session.rows("SET search_path = ?", ",".join(schemas))

    def tables(self) -> Mapping[str, TableKeys]:
        listed = self._listed().tables()
        names = {name.lower() for name in listed}

        def is_view(name: str) -> bool:
            used = filter(None, map(_uses_of_view, self._definitions().get(name.lower(), ())))
            return any(table[-1].lower() in names - {name.lower()} for each in used for table in each.tables)

        return {name: replace(keys, is_view=is_view(name)) for name, keys in listed.items()}

    def find(self, table: exp.Table) -> TableKeys | None:
        return self._listed().find(table)

    def provide(self, query: exp.Query, *, rows: bool) -> None:
        if rows:
            for pattern in self._files_of(table.name for table in tables_in(query)):
                self.watch.reading_glob(pattern)

    def refresh(self) -> None:
        self._directory = self._views = None

    def _places(self) -> dict[Place, bool]:
        return {row[:3]: row[3] for row in self._session.rows(_TABLES) if not is_work_name(row[2])}

    def _listed(self) -> Directory:
        if self._directory is None:
            keys = [
                (row[:3], row[3], None if row[4] is None else (*row[:2], row[4]), row[5])
                for row in self._session.rows(_KEYS)
            ]
            self._directory = Directory(unambiguous(self._places()) if self._spread else self._places(), keys)
        return self._directory

    def _definitions(self) -> Mapping[str, list[str]]:
        if self._views is None:
            self._views = {}
            for name, statement in self._session.rows(_VIEWS):
                self._views.setdefault(name, []).append(statement)
        return self._views

    def _files_of(self, names: Iterable[str]) -> set[str]:
        """The paths that these views read, and the views under them."""
        pending, seen, found = {name.lower() for name in names}, set(), set()
        while pending:
            seen.add(name := pending.pop())
            for used in filter(None, map(_uses_of_view, self._definitions().get(name, ()))):
                found |= {path for path in used.files if path} | {t[-1] for t in used.tables if "." in t[-1]}
                pending |= {table[-1].lower() for table in used.tables} - seen
        return found


class DatabaseFile(Catalogue):
    """A DuckDB file, open read-only. It is opened again when another has been moved into its place."""

    def __init__(self, session: Session, file: Path) -> None:
        super().__init__(session)
        self._file = file
        # Views may name their own database, which is called after its file.
        name = file.name.lstrip(".").partition(".")[0]
        self._alias = text_of(
            named(f"{name}_db" if name.lower() in ("main", "memory", "system", "temp") else name)
        )
        self.watch.add(str(file), lambda: [file])
        self._attached: Hashable = None
        self.refresh()

    def readable(self) -> list[str]:
        own = [str(self._file), str(self._file.resolve()), f"{self._file.resolve()}.wal"]
        return [*super().readable(), *own, *self._files_of(self._definitions())]

    def refresh(self) -> None:
        super().refresh()
        if (current := self.watch.reading(str(self._file))) != self._attached:
            location, alias = text_of(exp.Literal.string(str(self._file))), self._alias
            self._session.rows(f"USE memory; DETACH DATABASE IF EXISTS {alias}")
            self._session.rows(f"ATTACH {location} AS {alias} (READ_ONLY); USE {alias}")
            self._attached = current
            self.spread()

    def version(self) -> Hashable | None:
        return None if self._definitions() else ()  # A view may read the clock.


def _uses_of_view(statement: str) -> Uses | None:
    """`statement` is a CREATE VIEW as DuckDB writes it: its first AS outside quotes opens the query."""
    start = 0
    while (start := statement.find(" AS ", start) + 4) > 3:
        if statement.count('"', 0, start) % 2 == 0:
            with suppress(ModelError):
                return uses(statement[start:])
    return None
