"""The type of a column of text cells, decided from every one of them."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from sqlglot import exp, parse_one

from causaldb.backends.references import work_name
from causaldb.backends.session import Session, call, named
from causaldb.errors import DataError

ALWAYS_MISSING = ("", "N/A", "n/a", "NULL", "null", "NaN", "nan", "#N/A", "<NA>", "\\N")
_MISSING_WORDS = (
    "na",
    "n/a",
    "n.a.",
    "null",
    "nan",
    "none",
    "nil",
    "missing",
    ".",
    "-",
    "--",
    "?",
    "*",
    "–",
    "—",
)
MISSING_NUMBER = (*_MISSING_WORDS, "nat", "#div/0!", "#null!", "#num!", "#value!", "#ref!", "#name?")

ZERO_DASH, PADDED_DASH = "-\ue000", "-\ue001"
"""Stand for dashes that had spaces around them: as a spreadsheet's accounting format writes zero, and otherwise."""
UNSAVED = "=\ue000"
"""Stands for a formula whose value the workbook does not hold."""

_SPACE = "[ \u00a0\u202f'’]"
_FIRST = r"[-+−]?[1-9]\d{0,2}"
_CLOCK = r"\d\d?:\d\d(:\d\d(\.\d+)?)?"
_THEN_CLOCK = rf"( {_CLOCK}( [AP]M)?)?"
_ISO = r"\d{4}[-/]\d\d?[-/]\d\d?"
# A cell has the first shape that fits. "1.234" and "1,234" have their own, since each reads in two ways.
_PATTERNS = {
    "integer": r"[-+−]?(0|[1-9]\d{0,17})",
    "digits": r"\d+",
    "1.234": rf"{_FIRST}\.\d{{3}}",
    "1.5": r"[-+−]?((\d+\.?\d*|\.\d+)([eE][-+]?\d+)?|(?i:inf|infinity))",
    "1,234": rf"{_FIRST},\d{{3}}",
    "1,5": rf"[-+−]?\d*,\d+([eE][-+]?\d+)?|{_FIRST}((\.|{_SPACE})\d{{3}})+,\d+",
    "1,234.5": rf"{_FIRST}((,|{_SPACE})\d{{3}})+\.\d+",
    "1,234,567": rf"{_FIRST}(,\d{{3}}){{2,5}}",
    "1.234.567": rf"{_FIRST}(\.\d{{3}}){{2,5}}",
    "1 234": rf"{_FIRST}({_SPACE}\d{{3}}){{1,5}}",
    "boolean": "(?i:true|false|yes|no)",
    "code": "[A-Z]{2,5}",
    "date": _ISO,
    "timestamp": rf"{_ISO}[ T]{_CLOCK}",
    "zoned": rf"{_ISO}[ T]{_CLOCK}(Z| UTC|[-+]\d\d(:?\d\d)?)",
    "clock": _CLOCK,
    "1/2/2020": rf"\d\d?[-/]\d\d?[-/]\d{{4}}{_THEN_CLOCK}",
    "1.2.2020": rf"\d\d?\.\d\d?\.\d{{4}}{_THEN_CLOCK}",
    "1 Feb 2020": rf"(\d\d?[- ][A-Za-z]{{3,9}}[- ]|[A-Za-z]{{3,9}} \d\d?, )\d{{4}}{_THEN_CLOCK}",
    "1/2/20": rf"(\d\d?/\d\d?/|\d\d\.\d\d\.)\d\d{_THEN_CLOCK}",
}
_WORDS = r"(?i:inf|infinity|true|false|yes|no)$|[A-Z]{2,5}$|[A-Za-z]{3,9} \d"
"""How a cell that starts with a letter may yet have one of the shapes above."""
_POINT = {"1.5", "1,234.5", "1,234,567"}
_COMMA = {"1,5", "1.234.567"}
_NUMBERS = {"integer", "digits", "1.234", "1,234", "1 234", "zero dash", "padded dash", *_POINT, *_COMMA}
_ISO_TYPES = {"zoned": "TIMESTAMPTZ", "timestamp": "TIMESTAMP", "date": "DATE"}
_DAY_FIRST = {
    "1/2/2020": ("%d/%m/%Y", "%d-%m-%Y"),
    "1.2.2020": ("%d.%m.%Y",),
    "1 Feb 2020": ("%d %b %Y", "%d-%b-%Y", "%d %B %Y", "%b %d, %Y", "%B %d, %Y"),
}
_MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y")
_TIMES_OF_DAY = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
_DATES = {*_ISO_TYPES, *_DAY_FIRST, "1/2/20"}


@dataclass(frozen=True)
class Doubt:
    """A column of a known type whose values are ambiguous."""

    type: str
    error: DataError


@dataclass(frozen=True)
class _Column:
    table: str
    name: str
    cell: exp.Column
    counts: Mapping[str, int]
    examples: Mapping[str, str]

    @property
    def shapes(self) -> set[str]:
        return set(self.counts) - {"missing", "NA", "no number"}

    @property
    def value(self) -> exp.Expr:
        """The cell, or NULL if it holds one of the spellings of a missing number."""
        missing = {"missing", "NA", "no number"} & set(self.counts)
        return (
            exp.case().when(_is_missing(self.cell), exp.null()).else_(self.cell.copy())
            if missing
            else self.cell
        )

    def doubt(self, shape: str, problem: str) -> Doubt:
        example = (
            self.examples[shape].replace(PADDED_DASH, "-").replace(ZERO_DASH, "-").replace(UNSAVED, "=...")
        )
        message = f"The column {self.name} of {self.table} holds {example!r}, {problem}"
        error = DataError(
            message, table=self.table, column=self.name, count=self.counts[shape], example=example
        )
        return Doubt("TIMESTAMP" if self.shapes & _DATES else "DOUBLE", error)


def load_cells(
    session: Session,
    table: str,
    names: Sequence[str],
    batches: Iterable[pa.RecordBatch],
    separator: str,
    copy: exp.Table,
) -> None:
    """Load trimmed text into `copy`, under a view named `table`.

    `separator` is empty for the rows of several files that may each have their own decimal mark.
    """
    schema, raw = pa.schema((f"c{index}", pa.string()) for index in range(len(names))), named(work_name())
    try:
        session.load(raw, schema, (batch.rename_columns(schema.names) for batch in batches))
        publish_cells(session, table, names, raw, separator, copy)
    finally:
        session.drop("TABLE", raw.name)


def publish_cells(
    session: Session, table: str, names: Sequence[str], raw: exp.Table, separator: str, copy: exp.Table
) -> None:
    """The same, from a table whose columns are c0, c1, ..."""
    values = dict(zip(names, _typed_cells(session, raw, table, names, separator), strict=True))
    stored = [
        (exp.null() if isinstance(v, Doubt) else v).as_(name, quoted=True) for name, v in values.items()
    ]
    session.publish("TABLE", copy, exp.select(*stored).from_(raw))
    shown = [
        (session.refusal(v.error, v.type) if isinstance(v, Doubt) else exp.column(name)).as_(
            name, quoted=True
        )
        for name, v in values.items()
    ]
    session.publish("VIEW", named(table), exp.select(*shown).from_(copy))


def _typed_cells(
    session: Session, raw: exp.Table, table: str, names: Sequence[str], separator: str
) -> list[exp.Expr | Doubt]:
    """For each column c0, c1, ... of `raw`: its value, or why it cannot be read."""
    counts: dict[str, dict[str, int]] = defaultdict(dict)
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for cell, shape, count, example in session.rows(_shape_counts(raw)):
        counts[cell][shape], examples[cell][shape] = count, example
    cells = [exp.column(f"c{index}") for index in range(len(names))]
    columns = [
        _Column(table, name, cell, counts[cell.name], examples[cell.name])
        for name, cell in zip(names, cells, strict=True)
    ]
    mark = _mark({shape for column in columns if column.shapes <= _NUMBERS for shape in column.shapes})
    na_is_missing = any("NA" in column.counts and column.shapes != {"code"} for column in columns)

    def read(column: _Column) -> exp.Expr | Doubt:
        shapes = column.shapes
        if "unsaved" in shapes:
            return column.doubt(
                "unsaved",
                "a formula that was never calculated. Open the workbook in a spreadsheet, and save it.",
            )
        if shapes <= _NUMBERS and (number := _number(column, mark, separator)) is not None:
            return number
        if shapes == {"boolean"}:
            return exp.cast(column.value, "BOOLEAN")
        if shapes == {"clock"}:
            return exp.cast(column.value, "TIME")
        if 2 * sum(column.counts[shape] for shape in shapes & _DATES) > sum(column.counts[s] for s in shapes):
            return _time(session, raw, column)
        # Among EU and APAC, NA is a region, unless the file writes NA for missing values elsewhere.
        missing = (*ALWAYS_MISSING, "NA") if na_is_missing else ALWAYS_MISSING
        label = exp.case().when(column.cell.isin(*missing), exp.null())
        if shapes & {"zero dash", "padded dash"}:
            label = label.when(column.cell.isin(ZERO_DASH, PADDED_DASH), exp.convert("-"))
        return label.else_(column.cell.copy())

    return [read(column) for column in columns]


def _is_missing(cell: exp.Expr) -> exp.Expr:
    return exp.or_(cell.isin(*ALWAYS_MISSING), call("lower", cell).isin(*MISSING_NUMBER))


def _shape_counts(raw: exp.Table) -> exp.Query:
    cell = exp.column("cell")

    def cast(to: str) -> exp.Expr:
        return exp.TryCast(this=cell.copy(), to=exp.DataType.build(to))

    def fits(name: str) -> exp.Expr:
        test = call("regexp_full_match", cell, _PATTERNS[name])
        valid = {**_ISO_TYPES, "clock": "TIME"}.get(name)
        return test if valid is None else exp.and_(test, cast(valid).is_(exp.null()).not_())

    # Patterns are slow, so the commonest cells are told without them.
    has_point, has_other = call("contains", cell, "."), call("contains", cell, "_")
    is_decimal = exp.and_(
        has_point, has_other.not_(), cell.like("%.___").not_(), call("isfinite", cast("DOUBLE"))
    )
    is_word = exp.and_(cell.between("A", "{"), call("regexp_matches", cell, f"^({_WORDS})").not_())
    tests = [
        (is_decimal, "1.5"),
        (exp.cast(cast("BIGINT"), "TEXT").eq(cell), "integer"),
        (cell.isin(*ALWAYS_MISSING), "missing"),
        (cell.eq("NA"), "NA"),
        (_is_missing(cell), "no number"),
        (cell.eq(ZERO_DASH), "zero dash"),
        (cell.eq(PADDED_DASH), "padded dash"),
        (cell.eq(UNSAVED), "unsaved"),
        (is_word, "text"),
        (exp.and_(cell.like("____-__-__"), fits("date")), "date"),
        *((fits(name), name) for name in _PATTERNS),
    ]
    shape = exp.case()
    for test, name in tests:
        shape = shape.when(test, exp.convert(name), copy=False)
    unpivot = parse_one("SELECT * FROM raw UNPIVOT (cell FOR name IN (COLUMNS(*)))", dialect="duckdb")
    next(unpivot.find_all(exp.Table)).set("this", raw.this.copy())
    outputs = (
        exp.column("name"),
        shape.else_(exp.convert("text")).as_("shape"),
        call("count"),
        call("min", cell),
    )
    return exp.select(*outputs).from_(exp.Subquery(this=unpivot)).group_by("name", "shape")


def _mark(shapes: set[str]) -> str | None:
    """The decimal mark that these shapes prove, if they prove just one."""
    point, comma = bool(shapes & _POINT), bool(shapes & _COMMA)
    return None if point == comma else "." if point else ","


def _number(column: _Column, file_mark: str | None, separator: str) -> exp.Expr | Doubt | None:
    """None if the column is better left as text."""
    shapes = column.shapes - {"zero dash"}
    if "padded dash" in shapes:
        return column.doubt(
            "padded dash",
            "a dash between spaces, which may mean zero or missing. Write 0, or leave the cell empty.",
        )
    if (shapes & _POINT and shapes & _COMMA) or ("digits" in shapes and shapes <= {"digits", "integer"}):
        return None
    mark = _mark(shapes) or file_mark
    twofold = sorted(shapes & ({"1,234", "1.234"} if separator != "," else {"1,234"}))
    if twofold and (mark is None or not separator):
        return column.doubt(
            twofold[0],
            "and nothing in the file tells whether that mark sets off decimals or thousands. "
            "Save it without thousands marks, with decimal points and commas between fields.",
        )
    value, grouping = call("replace", column.value, "−", "-"), "." if mark == "," else ","
    if "zero dash" in column.shapes:
        value = call("replace", value, ZERO_DASH, "0")
    if not shapes <= {"integer", "digits", "1.5"} | ({"1.234"} if mark != "," else set()):
        value = call("replace", call("regexp_replace", value, f"[{grouping}]|{_SPACE}", "", "g"), ",", ".")
    whole = shapes <= {"integer", "1 234", "1,234,567", "1.234.567", f"1{grouping}234"}
    return exp.cast(value, "BIGINT" if shapes and whole else "DOUBLE")


def _time(session: Session, raw: exp.Table, column: _Column) -> exp.Expr | Doubt:
    shapes, advice = column.shapes, "Write dates like 2020-02-01."
    if shapes <= set(_ISO_TYPES):
        return exp.cast(column.value, next(type_ for shape, type_ in _ISO_TYPES.items() if shape in shapes))
    usual = max(sorted(shapes), key=lambda shape: column.counts[shape])
    if odd := sorted(shapes - (set(_ISO_TYPES) if usual in _ISO_TYPES else {usual})):
        return column.doubt(odd[0], f"among dates like {column.examples[usual]!r}. {advice}")
    if usual == "1/2/20":
        return column.doubt(usual, f"in which any of the numbers could be the year. {advice}")
    orders = [_DAY_FIRST[usual], *([_MONTH_FIRST] if usual == "1/2/2020" else [])]
    readings = [
        call("try_strptime", column.value, [day + clock for day in order for clock in _TIMES_OF_DAY])
        for order in orders
    ]
    tallies = [call("count", reading) for reading in readings]
    agree, timed = call("bool_and", readings[0].eq(readings[-1])), call("bool_or", column.cell.like("%:%"))
    ((same, has_clock, *read),) = session.rows(exp.select(agree, timed, *tallies).from_(raw))
    fitting = [
        reading for reading, count in zip(readings, read, strict=True) if count == column.counts[usual]
    ]
    if not fitting:
        return column.doubt(usual, f"and no one order of day and month fits all its dates. {advice}")
    if len(fitting) > 1 and not same:
        return column.doubt(usual, f"and no date tells whether the day or the month comes first. {advice}")
    return exp.cast(fitting[0], "TIMESTAMP" if has_clock else "DATE")
