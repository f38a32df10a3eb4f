"""The work tables of a DuckDB back end, and how long each lasts."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeAlias

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.references import work_name
from causaldb.backends.session import Session, named
from causaldb.errors import DataError

Rows: TypeAlias = exp.Query | pa.Table | pa.RecordBatchReader


class WorkTables:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._spaces: list[dict[str, bool]] = [{}]
        """For the back end's life and then each open workspace: its tables, and whether each is a frame."""
        self._recipes: dict[str, Rows] = {}
        """What the tables were made from, while a rollback could undo them."""
        self._lost: set[str] = set()

    @property
    def level(self) -> int:
        """How many workspaces are open."""
        return len(self._spaces) - 1

    @contextmanager
    def space(self) -> Iterator[None]:
        self._spaces.append({})
        try:
            yield
        finally:
            for name in list(self._spaces[-1]):
                self.drop(name)
            self._spaces.pop()
            if not self.level:
                self._recipes = {name: self._recipes[name] for name in self._lost & set(self._recipes)}

    def add(self, rows: Rows, level: int) -> exp.Table:
        name = work_name()
        self._spaces[level][name] = isinstance(rows, pa.Table)
        self._make(name, rows)
        if self._session.borrowed and self._session.borrowed.began:
            self._recipes[name] = rows
        return named(name)

    def keep(self, name: str) -> None:
        for space in self._spaces[1:]:
            if name in space:
                self._spaces[0][name] = space.pop(name)

    def drop(self, name: str) -> None:
        for space in self._spaces:
            if name in space:
                is_frame = space.pop(name)
                self._recipes.pop(name, None)
                if name in self._lost:
                    self._lost.remove(name)
                elif is_frame:
                    self._session.unregister(name)
                else:
                    self._session.drop("TABLE", name)

    def rolled_back(self) -> None:
        self._lost |= set(self._recipes)

    def restore(self, query: exp.Query) -> None:
        """Make again those of a query's tables that a rollback undid, so that one failure stops one question."""
        for name in {table.name for table in query.find_all(exp.Table)} if self._lost else ():
            if name in self._lost:
                rows = self._recipes[name]
                if isinstance(rows, pa.RecordBatchReader):
                    raise DataError(
                        "An earlier failure undid the work that this question needs. Ask it alone."
                    )
                if isinstance(rows, exp.Query):
                    self.restore(rows)
                self._make(name, rows)
                self._lost.remove(name)

    def close(self) -> None:
        for name in list(self._spaces[0]):
            self.drop(name)

    def _make(self, name: str, rows: Rows) -> None:
        if isinstance(rows, exp.Query):
            self._session.create("TABLE", named(name), rows)
        elif isinstance(rows, pa.Table):
            self._session.register(name, rows)
        else:
            with self._session.lent(rows) as stream:
                self._session.create("TABLE", named(name), exp.select("*").from_(stream))
