"""JSON lines. A key is a column, whose type comes from all its values, as in a CSV file."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from causaldb.backends.cells import publish_cells
from causaldb.backends.delimited import codec, unreadable
from causaldb.backends.references import work_name
from causaldb.backends.session import Session, call, named, text_of
from causaldb.errors import DataError

_BATCH_BYTES = 4 << 20
_MOST_KEYS = 10_000
_LINES = pa.schema({"file": pa.int64(), "number": pa.int64(), "line": pa.string()})
_FIRST_BAD = """
SELECT file, number, line FROM {} WHERE CASE WHEN json_valid(line) THEN json_type(line) <> 'OBJECT' ELSE true END
ORDER BY 1, 2 LIMIT 1
"""
_KEYS = """
SELECT key FROM (SELECT unnest(keys) AS key, generate_subscripts(keys, 1) AS place, first
                 FROM (SELECT json_keys(line) AS keys, min((file, number)) AS first FROM {} GROUP BY 1))
GROUP BY key ORDER BY min((first, place))
"""


def load_json_lines(
    session: Session,
    table: str,
    parts: Mapping[Path, Mapping[str, str]],
    copy: exp.Table,
    encoding: str | None,
) -> None:
    files, lines, raw = list(parts), named(work_name()), named(work_name())
    try:
        session.load(lines, _LINES, (b for at, file in enumerate(files) for b in _lines(at, file, encoding)))
        for at, number, line in session.rows(_FIRST_BAD.format(text_of(lines))):
            raise DataError(
                f"Line {number} of {files[at]} is not one whole JSON object: {line[:60]!r}. "
                "Write each row as an object, on a line of its own.",
                table=table,
                example=line[:60],
            )
        keys = [key for (key,) in session.rows(_KEYS.format(text_of(lines)))]
        if not 0 < len(keys) <= _MOST_KEYS:
            problem = f"has over {_MOST_KEYS:,} keys, which cannot all be columns" if keys else "is empty"
            raise DataError(f"{files[0]} {problem}. Export it again.", table=table)
        # Keys that differ only in case or in spaces around them are one column.
        sources: dict[str, list[exp.Expr]] = {}
        names: dict[str, str] = {}
        paths = ["/" + key.replace("~", "~0").replace("/", "~1") for key in keys]
        for at, key in enumerate(keys):
            name = names.setdefault(key.strip().lower(), key.strip() or "column")
            sources.setdefault(name, []).append(_cell(at, paths[at]))
        for key in dict.fromkeys(key for partition in parts.values() for key in partition):
            values = [partition.get(key) for partition in parts.values()]
            value = call("list_extract", values, exp.column("file") + 1)
            sources.setdefault(names.setdefault(key.lower(), key), []).append(value)
        texts = call("json_extract_string", exp.column("line"), paths)
        split = exp.select("file", "line", texts.as_("cells")).from_(lines)
        cells = [
            call("trim", call("coalesce", *each, "")).as_(f"c{at}")
            for at, each in enumerate(sources.values())
        ]
        session.create("TABLE", raw, exp.select(*cells).from_(split.subquery()))
        publish_cells(session, table, list(sources), raw, ",", copy)
    finally:
        session.drop("TABLE", lines.name)
        session.drop("TABLE", raw.name)


def _cell(at: int, path: str) -> exp.Expr:
    """A key's value as text. The number 1.234 gets a fourth decimal, since as text it could be a thousand and more."""
    cell = call("list_extract", exp.column("cells"), at + 1)
    is_twofold = exp.and_(cell.like("%.___"), call("regexp_matches", cell, r"^-?[1-9]\d{0,2}\.\d{3}$"))
    is_number = call("json_type", exp.column("line"), path).eq("DOUBLE")
    padded = exp.case().when(is_number, call("concat", cell, "0")).else_(cell)
    return exp.case().when(is_twofold, padded).else_(cell)


def _lines(index: int, file: Path, encoding: str | None) -> Iterator[pa.RecordBatch]:
    try:
        with io.TextIOWrapper(pa.input_stream(file), codec(encoding)) as text:
            done = 0
            while chunk := text.readlines(_BATCH_BYTES):
                lines = pc.utf8_trim(pa.array(chunk, pa.string()), " \t\r\n\ufeff\x1a")
                numbers = pa.array(range(done + 1, done + len(chunk) + 1))
                done += len(chunk)
                batch = pa.record_batch([pa.repeat(index, len(chunk)), numbers, lines], _LINES)
                yield batch.filter(pc.not_equal(lines, ""))
    except (OSError, UnicodeError) as error:
        raise unreadable(file, error, encoding) from None
