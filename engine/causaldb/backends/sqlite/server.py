"""Reading SQLite, in which any cell may hold any type."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.directory import Key, Place
from causaldb.backends.references import tables_in
from causaldb.backends.server import Lent, Local, Piece, Wider, typed
from causaldb.backends.session import call
from causaldb.backends.sqlite.link import SQLiteLink
from causaldb.backends.watch import stamp
from causaldb.errors import DataError

_PLACES = "SELECT name FROM sqlite_schema WHERE type IN ('table', 'view') AND name NOT GLOB 'sqlite_*'"
_KEYS = """
SELECT t.name, -1, c.name, '', '', c.pk FROM sqlite_schema t, pragma_table_info(t.name) c
WHERE t.type = 'table' AND t.rootpage > 0 AND c.pk > 0
UNION ALL
SELECT t.name, k.id, k."from", k."table", coalesce(k."to", ''), k.seq
FROM sqlite_schema t, pragma_foreign_key_list(t.name) k WHERE t.type = 'table' AND t.rootpage > 0
ORDER BY 1, 2, 6
"""
_COLUMNS = "SELECT name, upper(type) FROM pragma_table_xinfo({}) WHERE hidden <> 1"
_MISSING = ("", "NA", "N/A", "n/a", "NULL", "null", "NaN", "nan")
_DAY = r"\d{4}-\d\d-\d\d"
_TEXT_TYPES = {
    _DAY: "DATE",
    rf"{_DAY}([ T][\d:.]+)?": "TIMESTAMP",
    rf"{_DAY}[ T][\d:.]+(Z|[-+][\d:]+)": "TIMESTAMPTZ",
}
_ZONED = "????-??-??[ T]*[Z+-]*"
_WIDER = {
    "DATE": {"TIMESTAMPTZ": _ZONED, "TIMESTAMP": "????-??-??[ T]*"},
    "TIMESTAMP": {"TIMESTAMPTZ": _ZONED},
}


class SQLite:
    """It groups and joins more slowly than it sends rows, so it only counts a table, and picks rows by their codes."""

    name, joins = "SQLite", False

    def __init__(self, path: Path) -> None:
        self._path = path
        self.link = SQLiteLink(path)
        self.cancel, self.release, self.close = self.link.cancel, self.link.release, self.link.close

    def places(self) -> Mapping[Place, bool]:
        return {("main", name): True for (name,) in self.link.rows(_PLACES)}

    def keys(self) -> Sequence[Key]:
        keys = []
        for (table, _, target), rows in groupby(self.link.rows(_KEYS), lambda row: (*row[:2], row[3])):
            own, referenced = zip(*((row[2], row[4]) for row in rows), strict=True)
            keys.append(
                (("main", table), own, ("main", target) if target else None, [*filter(None, referenced)])
            )
        return keys

    def types(self, place: Place) -> dict[str, str]:
        columns = self.link.rows(_COLUMNS.format(_text(exp.Literal.string(place[1]))))
        return {name: self._type(place[1], name, declared) for name, declared in columns}

    def _type(self, table: str, name: str, declared: str) -> str:
        """By the declared type if that is a number's, and otherwise by the first values."""
        column = exp.column(name)
        if "INT" in declared or re.search("REAL|FLOA|DOUB", declared):
            return "BIGINT" if "INT" in declared else "DOUBLE"
        first = exp.select(call("typeof", column), call("substr", exp.cast(column, "TEXT"), 1, 40))
        first = first.from_(exp.table_(table)).where(
            column.isin(*_MISSING).not_(), call("typeof", column).neq("blob")
        )
        sample = self.link.rows(_text(first.limit(100)))
        stored = {storage for storage, _ in sample}
        if sample and "text" not in stored:
            return "DOUBLE" if "real" in stored else "BOOLEAN" if "BOOL" in declared else "BIGINT"
        fits = (type_ for form, type_ in _TEXT_TYPES.items() if all(re.fullmatch(form, v) for _, v in sample))
        return next(fits, "TEXT") if sample else "TEXT"

    def length(self, place: Place) -> float:
        try:
            last = call("coalesce", call("max", exp.column("_rowid_", place[1])), 0)
            ((length,),) = self.link.rows(_text(exp.select(last).from_(exp.table_(place[1]))))
        except DataError:  # A view has no row numbers, and nor have some tables.
            return 0
        return float(length)

    def piece(self, query: exp.Query, find: Callable[[exp.Table], Place | Lent], most_rows: float) -> Piece:
        (column, *others), source = query.selects, query.args.get("from_")
        clauses = {key for key, value in query.args.items() if value}
        is_count = (
            isinstance(column.this, exp.Count) and isinstance(column.this.this, exp.Star) and column.alias
        )
        if others or not is_count or clauses != {"expressions", "from_"} or source is None:
            raise Local
        table = source.this
        if (
            not isinstance(table, exp.Table)
            or not tables_in(table)
            or table.args.get("sample")
            or table.args.get("pivots")
        ):
            raise Local
        text = _text(exp.select("count(*)").from_(exp.table_(table.name)))
        return Piece(text, {column.alias: "BIGINT"}, partial(self.link.batches, text))

    def narrowed(self, rows: exp.Select, tests: Sequence[exp.Expr], place: Place, most_rows: float) -> Piece:
        types = {name: type_ for name, type_ in self.types(place).items() if name in rows.named_selects}
        picks = [pick for test in tests if (pick := _picked(test, types))]
        if not picks:
            raise Local
        where = exp.and_(*picks)
        shown = exp.select(*map(exp.column, types)).from_(exp.table_(place[1])).where(where)
        return Piece(_text(shown), types, partial(self.read, place, types, where))

    def read(
        self, place: Place, types: Mapping[str, str], where: exp.Expr | None = None
    ) -> Iterator[pa.RecordBatch]:
        values: list[exp.Expr] = []
        first_row: list[exp.Expr] = []
        odd = exp.case()
        for index, (name, type_) in enumerate(types.items()):
            column, storage = exp.column(name), call("typeof", exp.column(name))
            if type_ in ("BIGINT", "BOOLEAN", "DOUBLE"):
                sent = "DOUBLE" if type_ == "DOUBLE" else "BIGINT"
                value = exp.cast(column, sent)
                values.append(exp.case().when(storage.isin("integer", "real"), value))
                first_row.append(exp.cast(exp.convert(0), sent))
                wrong = (
                    exp.or_(storage.isin("text", "blob"), column.neq(value))
                    if sent == "BIGINT"
                    else storage.isin("text", "blob")
                )
                report = call("printf", "%d %s %s", index, storage, column)
                odd = odd.when(exp.and_(wrong, column.isin(*_MISSING).not_()), report)
            else:
                text = _as_text(column)
                values.append(
                    text if type_ == "TEXT" else exp.case().when(column.isin(*_MISSING).not_(), text)
                )
                first_row.append(exp.convert(""))
                # A cast would silently cut off a later value's time of day, or its zone.
                for wider, pattern in _WIDER.get(type_, {}).items():
                    fits = exp.Glob(this=text.copy(), expression=exp.convert(pattern))
                    odd = odd.when(fits, exp.convert(f"{index} {wider} "))
        # The driver takes each column's type from the first rows, so a made-up row of the right types leads.
        rows = exp.select(*values, odd if odd.args["ifs"] else exp.null()).from_(exp.table_(place[1]))
        query = exp.union(exp.select(*first_row, exp.convert("")), rows.where(where), distinct=False)
        for number, batch in enumerate(self.link.batches(_text(query))):
            batch = batch.slice(0 if number else 1)
            if len(reports := batch.columns[-1].drop_null()):
                position, stored, example = reports[0].as_py().split(" ", 2)
                name = list(types)[int(position)]
                if stored not in ("text", "blob"):
                    raise Wider(name, "DOUBLE" if stored == "real" else stored)
                raise DataError(
                    f"The number column {name} of {place[1]} holds the text {example!r}. Correct it, or make it NULL.",
                    table=place[1],
                    column=name,
                    example=example,
                )
            yield batch.remove_column(len(types))

    def received(self, column: exp.Column, type_: str) -> exp.Expr:
        return typed(column, type_)

    def version(self) -> Hashable | None:
        return stamp([self._path, Path(f"{self._path.resolve()}-wal")])

    def verify(self) -> None:
        """The link checks each statement."""


def _as_text(column: exp.Column) -> exp.Expr:
    return (
        exp.case()
        .when(call("typeof", column).eq("blob"), call("hex", column))
        .else_(exp.cast(column, "TEXT"))
    )


def _picked(test: exp.Expr, types: Mapping[str, str]) -> exp.Expr | None:
    """A condition that holds wherever a test of a column's codes does, and wherever its cell is to be refused."""
    test = test.unnest()
    if isinstance(test, exp.Or | exp.And):
        picks = [_picked(each, types) for each in test.flatten()]
        known = [pick for pick in picks if pick]
        is_or = isinstance(test, exp.Or)
        return (
            None
            if not known or (is_or and len(known) < len(picks))
            else (exp.or_ if is_or else exp.and_)(*known)
        )
    codes = (
        [test.expression]
        if isinstance(test, exp.EQ)
        else test.expressions
        if isinstance(test, exp.In)
        else []
    )
    if not codes or not isinstance(test.this, exp.Column):
        return None
    name = next(name for name in types if name.lower() == test.this.name.lower())
    if types[name] == "TEXT" and all(code.is_string for code in codes):
        return _as_text(exp.column(name)).isin(*codes)
    if types[name] == "BIGINT" and all(isinstance(code, exp.Literal) and code.is_int for code in codes):
        return exp.or_(
            exp.column(name).isin(*codes), exp.column(name) >= ""
        )  # Text sorts after every number.
    return None


def _text(query: exp.Expr) -> str:
    return query.sql("sqlite", identify=True)
