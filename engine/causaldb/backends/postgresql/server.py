"""Reading PostgreSQL."""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.directory import Key, Place
from causaldb.backends.passwords import secrets_in
from causaldb.backends.postgresql.link import Link
from causaldb.backends.postgresql.queries import Field, Relation, Translator
from causaldb.backends.postgresql.values import TIMES, server_cast
from causaldb.backends.server import Lent, Local, Piece, typed
from causaldb.backends.watch import changed
from causaldb.errors import DataError

# The server then reads times and text as DuckDB does, and can group the units in memory.
_BEGIN = """
BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD'; SET LOCAL standard_conforming_strings = on;
SELECT set_config('work_mem', '64MB', true) WHERE pg_size_bytes(current_setting('work_mem')) < pg_size_bytes('64MB')
"""
_PLACES = """
SELECT n.nspname::text, c.relname::text, pg_table_is_visible(c.oid)
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT c.relispartition AND has_any_column_privilege(c.oid, 'SELECT')
  AND n.nspname <> 'information_schema' AND n.nspname !~ '^pg_'
  AND NOT EXISTS (SELECT FROM pg_depend d WHERE (d.classid, d.objid, d.deptype) = (c.tableoid, c.oid, 'e'))
ORDER BY 1, 2
"""
_KEYS = """
SELECT k.oid::bigint, tn.nspname::text, t.relname::text, rn.nspname::text, r.relname::text,
       a.attname::text, b.attname::text
FROM pg_constraint k
JOIN pg_class t ON t.oid = k.conrelid
JOIN pg_namespace tn ON tn.oid = t.relnamespace
CROSS JOIN unnest(k.conkey, k.confkey) WITH ORDINALITY AS part(own, other, position)
JOIN pg_attribute a ON (a.attrelid, a.attnum) = (k.conrelid, part.own)
LEFT JOIN pg_class r ON r.oid = k.confrelid
LEFT JOIN pg_namespace rn ON rn.oid = r.relnamespace
LEFT JOIN pg_attribute b ON (b.attrelid, b.attnum) = (k.confrelid, part.other)
WHERE k.contype IN ('p', 'f') AND tn.nspname !~ '^pg_'
ORDER BY k.conname, k.oid, part.position
"""
_COLUMNS = """
SELECT a.attname::text,
       CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod) ELSE format_type(t.oid, a.atttypmod) END,
       coalesce(NOT o.collisdeterministic, false)
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
JOIN pg_class c ON c.oid = a.attrelid
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_collation o ON o.oid = a.attcollation
WHERE n.nspname = $1 AND c.relname = $2 AND a.attnum > 0 AND NOT a.attisdropped
  AND has_column_privilege(c.oid, a.attnum, 'SELECT')
ORDER BY a.attnum
"""
# A snapshot does not hide TRUNCATE, nor a table that has been made again under its old name.
_REMADE = """
SELECT l.relation::regclass::text FROM pg_locks l LEFT JOIN pg_class c ON c.oid = l.relation
WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND l.relation >= 16384
  AND (c.oid IS NULL AND pg_index_has_property(l.relation, 'clusterable') IS NULL
       OR c.relkind IN ('r', 'm') AND c.relfilenode <> pg_relation_filenode(c.oid))
"""
# The first pattern that fits a column's type gives its DuckDB type. Any other column is read as text.
_TYPES = {
    "boolean": "BOOLEAN",
    r"smallint|integer|bigint|numeric\((\d|1[0-8]),0\)": "BIGINT",
    r"numeric\((19|2\d|3[0-8]),0\)": "HUGEINT",
    "real": "FLOAT",
    r"double precision|money|numeric(\(.*\))?": "DOUBLE",
    "date": "DATE",
    r"timestamp(\(\d\))? without time zone": "TIMESTAMP",
    r"timestamp(\(\d\))? with time zone": "TIMESTAMPTZ",
    r"time(\(\d\))? without time zone": "TIME",
    r"interval( [a-z ]+)?(\(\d\))?": "INTERVAL",
    r"(.*\.)?citext": "CITEXT",
}
_ENDLESS = {"infinity": "200000-01-01", "-infinity": "200000-01-02"}
"""Times that nobody means, which stand for the two infinities on their way."""


@dataclass(frozen=True)
class Column:
    type: str
    """DuckDB's."""
    declared: str
    is_collated: bool
    """Whether the server takes unlike texts for equal."""

    def value(self, column: exp.Column) -> exp.Expr:
        """What the column holds, in the server's SQL. Where no cast is needed, its indexes can serve."""
        if self.type == "CITEXT":
            return exp.Lower(this=server_cast(column, "TEXT"))
        if self.is_collated:
            return exp.Collate(this=server_cast(column, "TEXT"), expression=exp.var('"C"'))
        if self.declared == "money":
            return server_cast(server_cast(column, "DECIMAL"), "DOUBLE")
        is_plain = not self.declared.startswith("numeric") and (
            self.type != "TEXT" or self.declared == "text"
        )
        return column if is_plain else server_cast(column, self.type)

    def field(self, name: str) -> Field:
        return Field(name, lambda alias: self.value(exp.column(name, alias, quoted=True)), self.type)


class PostgreSQL:
    name, joins = "PostgreSQL", True

    def __init__(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        if scheme.partition("+")[0].lower() not in ("postgresql", "postgres"):
            raise DataError(f"Cannot read {scheme}:// addresses. Give a postgresql:// URL, or a local path.")
        # A later parameter, as in user=ann@example, is the one other place for an @.
        address = re.sub(r"\?\w+=.*", "", url)
        found = re.search(r":/+[^:/\s]*:(.*)@", address)
        if found and found[1] and ("/" in found[1] or address.count("@") > 1):
            # The driver would take part of the password for a host, and look it up.
            raise DataError("In a URL's user and password, write @ as %40 and / as %2F. Or set PGPASSWORD.")
        self.link = Link(f"postgresql://{rest}", _BEGIN, secrets_in(url))
        self.cancel = self.link.cancel
        self._columns: dict[Place, dict[str, Column]] = {}

    def places(self) -> Mapping[Place, bool]:
        return {(schema, name): bare for schema, name, bare in self.link.rows(_PLACES)}

    def keys(self) -> Sequence[Key]:
        keys = []
        for key, rows in groupby(self.link.rows(_KEYS), lambda row: row[:5]):
            own, referenced = zip(*(row[5:] for row in rows), strict=True)
            keys.append((key[1:3], own, key[3:] if key[4] else None, referenced))
        return keys

    def columns(self, place: Place) -> Mapping[str, Column]:
        if place not in self._columns:
            self._columns[place] = {
                name: Column(_type_of(declared), declared, is_collated)
                for name, declared, is_collated in self.link.rows(_COLUMNS, *place)
            }
        return self._columns[place]

    def types(self, place: Place) -> dict[str, str]:
        return {name: column.type for name, column in self.columns(place).items()}

    def read(self, place: Place, types: Mapping[str, str]) -> Iterator[pa.RecordBatch]:
        columns = self.columns(place)
        values = [sent(columns[name].value(exp.column(name)), type_) for name, type_ in types.items()]
        return self.link.batches(server_text(exp.select(*values).from_(exp.table_(place[1], db=place[0]))))

    def length(self, place: Place) -> float:
        return self._estimate(exp.select("1").from_(exp.table_(place[1], db=place[0])))

    def piece(self, query: exp.Query, find: Callable[[exp.Table], Place | Lent], most_rows: float) -> Piece:
        def relation(table: exp.Table) -> Relation:
            if isinstance(found := find(table), Lent):
                return _listed(found)
            fields = [column.field(name) for name, column in self.columns(found).items()]
            return Relation(exp.table_(found[1], db=found[0]), fields)

        translator = Translator(relation)
        rows, fields = translator.query(query)
        types = {each.name: each.type for each in fields}
        if len(set(map(str.lower, types))) < len(fields) or "" in types or "DECIMAL" in types.values():
            raise Local
        if isinstance(rows, exp.Select) and not rows.args.get("distinct"):
            # The columns are cast in place, so that the rows keep their order.
            for column, type_ in zip(rows.expressions, types.values(), strict=True):
                column.set("this", sent(column.this, type_))
        else:
            values = (sent(each.value("t"), each.type) for each in fields)
            rows = exp.select(*values).from_(rows.subquery("t", copy=False), copy=False)
        if translator.ctes:
            rows.set("with_", exp.With(expressions=translator.ctes))
        text = server_text(rows)
        # The server has only a rough idea of how many groups there will be, but they are seldom many.
        if not query.args.get("group") and self._estimate(text) > most_rows:
            raise Local
        return Piece(text, types, partial(self.link.batches, text))

    def narrowed(self, rows: exp.Select, tests: Sequence[exp.Expr], place: Place, most_rows: float) -> Piece:
        def can_test(test: exp.Expr) -> bool:
            fields = [column.field(name) for name, column in self.columns(place).items()]
            try:
                Translator(lambda _: Relation(exp.table_("t"), fields)).query(rows.where(test))
            except Local:
                return False
            return True

        return self.piece(rows.where(*filter(can_test, tests)), lambda _: place, most_rows)

    def _estimate(self, query: exp.Query | str) -> float:
        text = query if isinstance(query, str) else server_text(query)
        ((plan,),) = self.link.rows(f"EXPLAIN (FORMAT JSON) {text}")
        return float(json.loads(plan)[0]["Plan"]["Plan Rows"])

    def received(self, column: exp.Column, type_: str) -> exp.Expr:
        if type_ not in TIMES:
            return typed(column, type_)
        value = typed(column, type_)
        case = exp.case()
        for endless, stand_in in _ENDLESS.items():
            case = case.when(
                value.eq(typed(exp.convert(stand_in), type_)), typed(exp.convert(endless), type_)
            )
        return case.else_(value)

    def version(self) -> Hashable | None:
        return None

    def verify(self) -> None:
        for (table,) in self.link.rows(_REMADE) if self.link.is_open else ():
            raise changed(f"The table {table}")

    def release(self) -> None:
        self._columns.clear()
        self.link.release()

    close = release


def _listed(lent: Lent) -> Relation:
    """A work table's rows, written into the query."""
    names = [f"c{at}" for at in range(len(lent.types))]
    arrays = (_array(lent.values[name], type_) for name, type_ in lent.types.items())
    columns = [
        exp.Anonymous(this="unnest", expressions=[array]).as_(n)
        for array, n in zip(arrays, names, strict=True)
    ]
    fields = [
        Field(name, partial(exp.column, on_server), type_)
        for on_server, (name, type_) in zip(names, lent.types.items(), strict=True)
    ]
    return Relation(exp.select(*columns).subquery(), fields)


def _type_of(declared: str) -> str:
    return next((ours for theirs, ours in _TYPES.items() if re.fullmatch(theirs, declared)), "TEXT")


def sent(value: exp.Expr, type_: str) -> exp.Expr:
    """In a form that the driver keeps whole. It would garble an infinite time, and give NUMERIC as text."""
    if type_ not in TIMES:
        return server_cast(value, "TEXT" if type_ == "HUGEINT" else type_)
    value, case = server_cast(value, type_), exp.case()
    for endless, stand_in in _ENDLESS.items():
        case = case.when(value.eq(endless), server_cast(exp.convert(stand_in), type_))
    return case.else_(value)


def server_text(query: exp.Query) -> str:
    return query.sql("postgres", identify=True, comments=False, pretty=True)


def _array(values: Sequence[str | None], type_: str) -> exp.Expr:
    quoted = (
        "NULL" if v is None else '"' + v.replace("\\", "\\\\").replace('"', '\\"') + '"' for v in values
    )
    return server_cast(exp.Literal.string("{" + ",".join(quoted) + "}"), type_, array=True)
