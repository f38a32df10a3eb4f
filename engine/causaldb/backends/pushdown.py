"""Which parts of a query a server computes: the largest that read a long table and give far fewer rows."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from sqlglot import exp

from causaldb.backends.directory import Directory, Place
from causaldb.backends.references import Mentions, bare, is_work_name, step_of, substitute, tables_in
from causaldb.backends.server import Lent, Local, Piece, Server, Unfit, Wider
from causaldb.backends.session import Session

_WORTH_SENDING = 0.5
"""The most rows that a query may give, as a share of those that a copy would hold."""
_MOST_LENT_CELLS = 1_000_000
_LENT_TYPES = {
    **dict.fromkeys(("TINYINT", "SMALLINT", "INTEGER", "BIGINT"), "BIGINT"),
    **{name: name for name in ("BOOLEAN", "FLOAT", "DOUBLE", "DATE", "TIMESTAMP")},
    "VARCHAR": "TEXT",
    "TIMESTAMP WITH TIME ZONE": "TIMESTAMPTZ",
}


@dataclass(frozen=True)
class Pushdown:
    session: Session
    server: Server
    directory: Directory
    long: Mapping[Place, float]
    """The tables that are not to be copied, with their lengths."""
    run: Callable[[Piece], exp.Table | None]

    def rest(self, query: exp.Query) -> exp.Query:
        """What is left for DuckDB, once those parts have been run."""
        holder = exp.Subquery(this=query.copy())
        self._visit(holder)
        rest: exp.Query = holder.this.pop()
        return rest

    def _visit(self, node: exp.Expr) -> None:
        if isinstance(node, exp.Select | exp.SetOperation):
            places = {self.directory.place(table) for table in _tables_under(node)}
            most = _WORTH_SENDING * sum(length for place, length in self.long.items() if place in places)
            if not most:
                return
            if rows := self._tried(lambda: self.server.piece(node, self._found, most)):
                node.replace(exp.select("*").from_(rows))
                return
        # A step is tried alone only after all that reads it, in case one of those takes it along.
        steps = node.args.get("with_")
        for child in [each for each in node.iter_expressions() if each is not steps]:
            self._visit(child)
        for step in reversed(list(steps.expressions)) if steps else ():
            if any(step_of(table) is step for table in node.find_all(exp.Table)):
                self._visit(step)
            else:
                step.pop()
        if steps and not steps.expressions:
            steps.pop()
        if isinstance(node, exp.Select):
            for table in _unpadded(node):
                self._narrow(table, node)

    def _narrow(self, table: exp.Table, select: exp.Select) -> None:
        """Have the server leave out a table's rows that fail those conditions which it can test."""
        place, where, alias = self.directory.place(table), select.args.get("where"), table.alias_or_name
        if place is None or place not in self.long or where is None:
            return
        columns = Mentions(select.root()).among(self.server.types(place), table)
        own, is_alone = {name.lower() for name in columns}, not select.args.get("joins")

        def is_own(column: exp.Column) -> bool:
            return column.name.lower() in own and (
                column.table.lower() == alias.lower() if column.table else is_alone
            )

        parts = where.this.flatten() if isinstance(where.this, exp.And) else [where.this]
        tests = [
            test for test in parts if all(map(is_own, test.find_all(exp.Column))) and not test.find(exp.Query)
        ]
        rows = exp.select(*(exp.column(name, alias) for name in columns)).from_(table.copy())
        most = _WORTH_SENDING * self.long[place]
        if (
            tests
            and columns
            and (found := self._tried(lambda: self.server.narrowed(rows, tests, place, most)))
        ):
            substitute(table, found)

    def _tried(self, piece: Callable[[], Piece]) -> exp.Table | None:
        try:
            return self.run(piece())
        except (Local, Wider, Unfit):
            return None

    def _found(self, table: exp.Table) -> Place | Lent:
        if not is_work_name(table.name):
            if place := self.directory.place(table):
                return place
            raise Local
        described = {row[0]: row[1] for row in self.session.rows(exp.Describe(this=bare(table)))}
        names = Mentions(table.root()).among(described, table) or list(described)[:1]
        ((length,),) = self.session.rows(exp.select("count(*)").from_(bare(table)))
        if length * len(names) > _MOST_LENT_CELLS or any(
            described[name] not in _LENT_TYPES for name in names
        ):
            raise Local
        texts = exp.select(*(exp.cast(exp.column(name), "TEXT").as_(name) for name in names)).from_(
            bare(table)
        )
        values = self.session.fetch(self.session.text(texts)).to_pydict()
        return Lent({name: _LENT_TYPES[described[name]] for name in names}, values)


def _tables_under(node: exp.Expr) -> Iterator[exp.Table]:
    """The user's tables that part of a query reads, also through steps that stand outside it."""
    pending, seen = [node], set()
    while pending:
        part = pending.pop()
        yield from tables_in(part)
        for step in filter(None, map(step_of, part.find_all(exp.Table))):
            if id(step) not in seen:
                seen.add(id(step))
                pending.append(step)


def _unpadded(select: exp.Select) -> list[exp.Table]:
    """The tables of a SELECT whose rows can be filtered before its joins as well as after."""
    joins = select.args.get("joins") or []
    if (
        not select.args.get("from_")
        or select.args.get("sample")
        or any(j.method or j.side in ("RIGHT", "FULL") for j in joins)
    ):
        return []
    sources = [
        select.args["from_"].this,
        *(j.this for j in joins if not j.side and j.kind in ("", "INNER", "CROSS")),
    ]
    plain = {"this", "db", "catalog", "alias"}
    return [
        table
        for table in sources
        if isinstance(table, exp.Table)
        and tables_in(table)
        and not table.alias_column_names
        and {key for key, value in table.args.items() if value} <= plain
    ]
