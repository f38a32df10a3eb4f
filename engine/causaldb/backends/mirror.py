"""Tables of another database. What it does not compute itself is copied into DuckDB, and only the columns named."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.batches import spooled
from causaldb.backends.directory import Directory, Place, unambiguous
from causaldb.backends.pushdown import Pushdown
from causaldb.backends.references import Mentions, tables_in, work_name
from causaldb.backends.server import Piece, Server, Wider, typed
from causaldb.backends.session import Session, named, text_of
from causaldb.backends.source import Source, require_distinct
from causaldb.errors import DataError
from causaldb.model.catalog import TableKeys

LONG_ROWS = 100_000
"""A shorter table is copied in less time than its queries would take to send."""


@dataclass
class _Copy:
    table: exp.Table = field(default_factory=lambda: named(work_name()))
    types: dict[str, str] = field(default_factory=dict)
    held: set[str] = field(default_factory=set)
    """The columns copied. They are copied again with any new one, since a relation handed out may read them."""
    expected: set[str] = field(default_factory=set)
    """Columns that this job has yet to ask for."""
    refused: dict[str, DataError] = field(default_factory=dict)
    fetched: bool = False
    length: float | None = None
    names: set[tuple[str, str]] = field(default_factory=set)


class Mirror(Source):
    def __init__(self, session: Session, server: Server, folder: Path | None = None) -> None:
        super().__init__(folder)
        self._session, self._server = session, server
        self._copies: dict[Place, _Copy] = {}
        self._pieces: dict[str, exp.Table | None] = {}
        """What the server has computed in this job, by its SQL; None where it failed."""
        self._holds = False
        self._seen = server.version()
        try:
            places = server.places()
            self._directory = Directory(
                places if any(places.values()) else unambiguous(places), server.keys()
            )
        except BaseException:
            server.close()
            raise
        server.release()

    def tables(self) -> Mapping[str, TableKeys]:
        return self._directory.tables()

    def find(self, table: exp.Table) -> TableKeys | None:
        return self._directory.find(table)

    def provide(self, query: exp.Query, *, rows: bool) -> None:
        for place, needed in self._columns_of(query).items():
            copy = self._copies[place]
            if rows and not (copy.fetched and needed <= copy.held):
                self._session.with_room(partial(self._fetch, place, needed))

    def prepared(self, query: exp.Query) -> exp.Query:
        return super().prepared(self._pushed(query, self._computed))

    def placed(self, query: exp.Query) -> str:
        """A query's SQL, after that of the parts which the server would run."""
        parts: list[str] = []

        def described(piece: Piece) -> exp.Table:
            name = f"from_server_{len(parts) + 1}"
            parts.append(f"-- {self._server.name} runs this, and its rows are {name}:\n{piece.text};")
            return named(name)

        rest = self._pushed(query, described)
        copied = "; ".join(
            f"{place[-1]} ({', '.join(sorted(names))})" for place, names in self._columns_of(rest).items()
        )
        words = " ".join(f"DuckDB runs this{f', on copies of {copied}' if copied else ''}:".split())
        return "\n\n".join([*parts, f"-- {words}\n{text_of(rest, pretty=True)}"])

    def scans_to_count(self, query: exp.Query) -> bool:
        return self._server.joins and bool(self._long(self._columns_of(query)))

    def hold(self) -> None:
        self._holds = True

    def expect(self, queries: Iterable[exp.Query]) -> None:
        for query in queries:
            for place, needed in self._columns_of(query).items():
                self._copies[place].expected |= needed

    def refresh(self) -> None:
        version = self._server.version()
        if version is None or version != self._seen:
            self._seen = version
            for copy in self._copies.values():
                copy.types, copy.refused, copy.fetched, copy.length = {}, {}, False, None

    def release(self) -> None:
        for copy in self._copies.values():
            copy.expected.clear()
        for table in () if self._holds else filter(None, self._pieces.values()):
            self._session.drop("TABLE", table.name)
        self._pieces, self._holds = {}, False
        self._server.release()

    def verify(self) -> None:
        super().verify()
        self._server.verify()

    def version(self) -> Hashable | None:
        return self._seen

    def close(self) -> None:
        self._server.close()

    def _long(self, columns: Mapping[Place, set[str]]) -> dict[Place, float]:
        """The rough lengths of those tables that are too long to copy."""
        long = {}
        for place, needed in columns.items():
            copy = self._copies[place]
            if copy.length is None:
                copy.length = self._server.length(place)
            if copy.length >= LONG_ROWS and not (copy.fetched and needed <= copy.held):
                long[place] = copy.length
        return long

    def _pushed(self, query: exp.Query, run: Callable[[Piece], exp.Table | None]) -> exp.Query:
        named_here = self._columns_of(query)
        if not (long := self._long(named_here)):
            return query
        rest = Pushdown(self._session, self._server, self._directory, long, run).rest(query)
        left = self._columns_of(rest)
        for place, columns in named_here.items():
            # A copy that is needed later will do without the columns that the server has dealt with.
            if len(columns) > 1 and place not in left:
                self._copies[place].expected -= columns
        return rest

    def _computed(self, piece: Piece) -> exp.Table | None:
        if piece.text not in self._pieces:
            table, self._pieces[piece.text] = named(work_name()), None
            self._load(piece.read(), piece.types, table, temporary=True)
            self._pieces[piece.text] = table
        return self._pieces[piece.text]

    def _columns_of(self, query: exp.Query) -> dict[Place, set[str]]:
        mentions = Mentions(query)
        needed: dict[Place, set[str]] = {}
        for table in tables_in(query):
            if place := self._directory.place(table):
                needed.setdefault(place, set()).update(
                    mentions.among(self._describe(place, table).types, table)
                )
        return needed

    def _describe(self, place: Place, table: exp.Table) -> _Copy:
        copy = self._copies.setdefault(place, _Copy())
        if not copy.types:
            copy.types = self._server.types(place)
            require_distinct(copy.types, f"columns of {place[1]}")
            if not copy.types:
                raise DataError(f"The table {place[1]} is gone, or has no columns.", table=place[1])
            if not copy.held:
                self._session.publish("TABLE", copy.table, exp.select(exp.null().as_(work_name())))
        if (name := (table.db, table.name)) not in copy.names or not copy.fetched:
            copy.names.add(name)
            self._show(copy)
        return copy

    def _fetch(self, place: Place, needed: set[str]) -> None:
        copy = self._copies[place]
        wanted = needed | copy.held | copy.expected
        readable = {name: type_ for name, type_ in copy.types.items() if name not in copy.refused}
        if not readable:
            raise next(iter(copy.refused.values()))
        types = {name: type_ for name, type_ in readable.items() if name in wanted}
        types = types or dict([next(iter(readable.items()))])
        try:
            self._load(self._server.read(place, types), types, copy.table)
        except Wider as surprise:
            copy.types[surprise.column] = surprise.type
            return self._fetch(place, needed)
        except DataError as error:
            # A bad column stops only the queries that read it.
            if error.column in types:
                copy.refused[error.column] = error
            elif copy.expected - needed - copy.held:
                copy.expected.clear()
            else:
                raise
            return self._fetch(place, needed)
        copy.held, copy.fetched = wanted | set(types), True
        return self._show(copy)

    def _load(
        self,
        batches: Iterator[pa.RecordBatch],
        types: Mapping[str, str],
        into: exp.Table,
        *,
        temporary: bool = False,
    ) -> None:
        session, server = self._session, self._server
        values = [server.received(exp.column(c), t).as_(c, quoted=True) for c, t in types.items()]
        empty = pa.record_batch([pa.nulls(0)] * len(types), list(types))

        def stream() -> Iterator[pa.RecordBatch]:
            batch = session.run(lambda: next(batches, empty), server.cancel)
            while batch is not None:
                yield batch.rename_columns(list(types))
                batch = session.run(lambda: next(batches, None), server.cancel)

        with session.explained(), spooled(stream(), session.limits.spill) as rows, session.lent(rows) as lent:
            session.create("TABLE", into, exp.select(*values).from_(lent), temporary=temporary)

    def _show(self, copy: _Copy) -> None:
        """Views with all of a table's columns. Reading one that was not fetched is an error, never a NULL."""
        present = {row[0] for row in self._session.rows(exp.Describe(this=copy.table.copy()))}
        columns = []
        for name, type_ in copy.types.items():
            absent = copy.refused.get(name) or DataError(
                f"The column {name} was not fetched. Name it in the model's SELECT.", column=name
            )
            fetched = typed(exp.column(name), type_)
            value = fetched if name in present else typed(self._session.refusal(absent, "TEXT"), type_)
            columns.append(value.as_(name, quoted=True))
        for schema, name in sorted(copy.names):
            if schema:
                self._session.rows(
                    exp.Create(this=exp.Table(db=exp.to_identifier(schema)), kind="SCHEMA", exists=True)
                )
            view = exp.table_(name, db=schema or None)
            self._session.publish("VIEW", view, exp.select(*columns).from_(copy.table))
