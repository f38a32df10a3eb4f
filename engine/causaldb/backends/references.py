"""Which of the user's tables a query names, and which of their columns it may read."""

import re
import uuid
from collections.abc import Iterable, Iterator

from sqlglot import exp


def work_name() -> str:
    return f"causaldb_{uuid.uuid4().hex[:16]}"


def is_work_name(name: str) -> bool:
    return re.fullmatch("causaldb_[0-9a-f]{16}", name) is not None


def tables_in(query: exp.Expr) -> list[exp.Table]:
    """Its tables, without its steps, its work tables and its table functions."""
    return [
        table
        for table in query.find_all(exp.Table)
        if isinstance(table.this, exp.Identifier) and not is_work_name(table.name) and step_of(table) is None
    ]


def parquet_paths(query: exp.Expr) -> Iterator[str]:
    """The paths that it gives to read_parquet."""
    for table in query.find_all(exp.Table):
        if isinstance(table.this, exp.Func) and table.this.expressions:
            yield from (each.name for each in table.this.expressions[0].walk() if each.is_string)


def step_of(table: exp.Table) -> exp.CTE | None:
    """The step of a WITH that a name stands for."""
    node: exp.Expr = table
    seen: list[exp.CTE]
    while (parent := node.parent) is not None and not table.db:
        if isinstance(parent, exp.With):
            seen = parent.expressions[: (node.index or 0) + parent.recursive]
        else:
            seen = parent.ctes if isinstance(parent, exp.Query) and not isinstance(node, exp.With) else []
        for step in seen:
            if step.alias.lower() == table.name.lower():
                return step
        node = parent
    return None


def bare(table: exp.Table) -> exp.Table:
    """A table's name, without its alias and whatever else follows it."""
    return exp.Table(
        **{part: name.copy() for part in ("this", "db", "catalog") if (name := table.args.get(part))}
    )


def substitute(table: exp.Table, rows: exp.Query | exp.Table) -> None:
    """Put other rows in a table's place, under its name."""
    rest = {key: value for key, value in table.args.items() if key not in ("this", "db", "catalog")}
    rest["alias"] = rest.get("alias") or exp.TableAlias(this=table.this)
    if table.db and (select := table.parent_select):
        for column in select.find_all(exp.Column):
            if column.db and column.table.lower() == table.name.lower():
                column.set("db", None)
                column.set("catalog", None)
    table.replace(
        exp.Table(this=rows.this, **rest) if isinstance(rows, exp.Table) else exp.Subquery(this=rows, **rest)
    )


class Mentions:
    """The names in a query. A column that is not among them is read only through a star."""

    def __init__(self, query: exp.Expr) -> None:
        self._query = query
        self._names = {identifier.name.lower() for identifier in query.find_all(exp.Identifier)}

    def among(self, columns: Iterable[str], table: exp.Table) -> list[str]:
        whole = self._needs_every_column(table)
        return [name for name in columns if whole or name.lower() in self._names]

    def _needs_every_column(self, rows: exp.Table | exp.Subquery) -> bool:
        """Whether the SELECT that reads these rows may depend on columns that nothing names."""
        select = rows.parent_select
        if select is None or rows.args.get("pivots") or rows.alias_column_names:
            return True
        if any(join.method for join in select.args.get("joins", ())):
            return True
        unnamed = [
            node
            for node in select.find_all(exp.Star, exp.Columns, exp.PositionalColumn, exp.Column)
            if _is_unnamed(node, rows.alias_or_name) and node.parent_select is select
        ]
        if not unnamed:
            return False
        # A plain star hands the columns on, so it needs those that its own readers need.
        handed_on = all(isinstance(node, exp.Star) and not node.args.get("rename") for node in unnamed)
        by_place = ("distinct", "group", "order")
        if not handed_on or any(select.args.get(clause) for clause in by_place):
            return True
        holder = select.parent
        if isinstance(holder, exp.CTE) and not holder.alias_column_names:
            readers = (table for table in self._query.find_all(exp.Table) if step_of(table) is holder)
            return any(map(self._needs_every_column, readers))
        is_read = isinstance(holder, exp.Subquery) and isinstance(holder.parent, exp.From | exp.Join)
        return not (is_read and isinstance(holder, exp.Subquery)) or self._needs_every_column(holder)


def _is_unnamed(node: exp.Expr, table: str) -> bool:
    """Whether a node reads columns without their names. A table's own name stands for its whole row."""
    if isinstance(node, exp.Column):
        return not node.table and node.name.lower() == table.lower()
    return not isinstance(node.parent, exp.Count)
