"""What stands behind the table names of a DuckDB back end."""

from collections.abc import Hashable, Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlglot import exp

from causaldb.backends.watch import Watch
from causaldb.errors import DataError
from causaldb.model.catalog import TableKeys


class Source:
    """The defaults suit a source whose tables are in place from the start, and may change at any time."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self.watch = folder, Watch()

    def folder(self) -> Path | None:
        """Where a model may read Parquet files."""
        return self._folder

    def tables(self) -> Mapping[str, TableKeys]:
        return {}

    def find(self, table: exp.Table) -> TableKeys | None:
        """The keys of the table that a name finds, if it finds one."""
        same = (keys for name, keys in self.tables().items() if name.lower() == table.name.lower())
        return None if table.db else next(same, None)

    def readable(self) -> list[str]:
        """The files and folders that DuckDB itself must read."""
        return [str(folder)] if (folder := self.folder()) else []

    def provide(self, query: exp.Query, *, rows: bool) -> None:
        """Put in place the tables that a query names. Without `rows`, only their columns matter."""

    def prepared(self, query: exp.Query) -> exp.Query:
        """A query for the same rows, with all that it reads in place until the job ends."""
        self.provide(query, rows=True)
        return query

    def placed(self, query: exp.Query) -> str | None:
        """A query's SQL with what runs where, if any of it could run outside DuckDB."""
        return None

    def scans_to_count(self, query: exp.Query) -> bool:
        return False

    def hold(self) -> None:
        """What this job has put in place must last, since a relation that reads it is handed out."""

    def expect(self, queries: Iterable[exp.Query]) -> None:
        """This job will read the columns that these queries name. Only a source that copies them need look."""

    def refresh(self) -> None:
        """A job starts: forget copies of data that may have changed."""

    def verify(self) -> None:
        """Raise DataError if this job may have read two versions of the data."""
        self.watch.verify()

    def release(self) -> None:
        """A job ends: give up its snapshot."""

    def version(self) -> Hashable | None:
        """With that of the files that are watched, a value that changes when the data do."""
        return None

    def close(self) -> None:
        """Let go of files and servers."""


def require_distinct(names: Iterable[str], what: str) -> None:
    """SQL ignores letter case, so it would read one of two such names in place of the other."""
    seen: dict[str, str] = {}
    for name in names:
        if name.lower() in seen:
            raise DataError(f"Two {what} have the same name: {seen[name.lower()]} and {name}. Rename one.")
        seen[name.lower()] = name


def library(module: str, extra: str) -> Any:
    """A module that one of causaldb's extras installs."""
    try:
        return import_module(module)
    except ImportError:
        raise missing(module, extra) from None


def missing(module: str, extra: str) -> DataError:
    needed = module.partition(".")[0]
    return DataError(f"This source needs {needed}. Install it: pip install 'causaldb[{extra}]'")
