"""What binding a model needs to know about a database: names, types and declared keys, but no rows."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Protocol

from sqlglot import exp

from causaldb.model.schema import Kind


@dataclass(frozen=True)
class ForeignKey:
    columns: tuple[str, ...]
    table: str
    referenced: tuple[str, ...]
    qualified: str = field(default="", compare=False)
    """The table as `schema.name`. `table` is the same, unless its bare name finds it."""


@dataclass(frozen=True)
class TableKeys:
    primary: tuple[str, ...] = ()
    foreign: tuple[ForeignKey, ...] = ()
    categories: tuple[str, ...] = ()
    """Columns of numbers whose type says that they are labels."""
    is_view: bool = False
    """It is computed from other tables of the same database."""


class Catalog(Protocol):
    def tables(self) -> Mapping[str, TableKeys]:
        """The tables and views that an unqualified name finds, with their declared keys."""

    def find_table(self, table: exp.Table) -> TableKeys | None:
        """The declared keys of the table or view that a name finds, in any schema. None if it finds none."""

    def folder(self) -> str | None:
        """The folder of a source that has one, where a model may read Parquet files."""

    def columns(self, query: exp.Query) -> Mapping[str, Kind]:
        """A query's columns, in order. Raises DataError, with the engine's reason, if it cannot be bound."""

    def dates(self, query: exp.Query) -> Collection[str]:
        """Those of a query's columns that hold dates, with no time of day."""
