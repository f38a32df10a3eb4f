"""CSV files as people save them: finding the table in a file, and loading it with the right types."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv
from sqlglot import exp

from causaldb.backends.cells import load_cells
from causaldb.backends.grid import HEAD_ROWS, filled_rows, find_header
from causaldb.backends.session import Session
from causaldb.errors import DataError

_SEPARATORS = "\t;|,"
_HEAD_BYTES = 1 << 20


@dataclass(frozen=True)
class _Layout:
    encoding: str | None
    separator: str
    skip: int
    """The lines up to and including the header."""
    names: tuple[str, ...]
    """One for each field; empty for a field that has no name."""


def load_csv(
    session: Session,
    table: str,
    parts: Mapping[Path, Mapping[str, str]],
    copy: exp.Table,
    encoding: str | None,
) -> None:
    """Load files into `copy`, under a view named `table`. Each file comes with its partition's values."""
    layouts = {file: _layout(file, encoding) for file in parts}
    columns = {file: [*filter(None, layouts[file].names), *parts[file]] for file in parts}
    first = next(iter(parts))
    names = list(dict.fromkeys(columns[first]))
    for file in parts:
        if {name.lower() for name in columns[file]} != {name.lower() for name in names}:
            raise DataError(
                f"{first} and {file} are parts of one table, but their columns differ.", table=table
            )

    def batches() -> Iterator[pa.RecordBatch]:
        for file, partition in parts.items():
            for batch in filled_rows(_read(file, layouts[file]), file):
                cells = {key.lower(): pa.repeat(value, len(batch)) for key, value in partition.items()}
                cells |= dict(zip(map(str.lower, layouts[file].names), batch.columns, strict=True))
                yield pa.record_batch([cells[name.lower()] for name in names], names)

    # Files with semicolons are those that may have decimal commas.
    is_mixed = len({layout.separator == ";" for layout in layouts.values()}) > 1
    load_cells(session, table, names, batches(), "" if is_mixed else layouts[first].separator, copy)


def codec(encoding: str | None) -> str:
    """UTF-8, which is the default, may start with a byte-order mark."""
    return "utf-8-sig" if codecs.lookup(encoding or "utf-8").name == "utf-8" else str(encoding)


def _layout(file: Path, encoding: str | None) -> _Layout:
    try:
        with pa.input_stream(file) as stream:
            head = stream.read(_HEAD_BYTES)
        text = codecs.getincrementaldecoder(codec(encoding))().decode(head, final=len(head) < _HEAD_BYTES)
        if "\0" in text[:2]:
            raise UnicodeError  # UTF-16 with no byte-order mark is valid UTF-8.
        tables = {separator: _head_rows(text, separator) for separator in _SEPARATORS}
    except (UnicodeError, csv.Error, OSError) as error:
        raise unreadable(file, error, encoding) from None
    separator = max(_SEPARATORS, key=lambda separator: _evidence(tables[separator]))
    return _Layout(encoding, separator, *find_header(tables[separator], file))


def _head_rows(text: str, separator: str) -> list[tuple[int, list[str]]]:
    """The first rows that are not blank, each with the line that it ends on."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True)
    rows = ((reader.line_num, [cell.strip() for cell in row]) for row in islice(reader, HEAD_ROWS))
    return [(line, row) for line, row in rows if any(row) and (row[0] != "sep=" or line > 1)]


def _evidence(rows: Sequence[tuple[int, list[str]]]) -> tuple[int, int]:
    """How well a separator splits a file. Decimal commas split the data rows, but never the header too."""
    widths = Counter(len(row) for _, row in rows if len(row) > 1)
    if not widths:
        return 0, 0
    width, count = widths.most_common(1)[0]
    return (count, width) if 2 * count >= len(rows) or len(rows[-1][1]) == width else (0, 0)


def _read(file: Path, layout: _Layout) -> Iterator[pa.RecordBatch]:
    """A file's rows, as text."""

    def judge(row: arrow_csv.InvalidRow) -> str:
        return "error" if row.text.strip(f"{layout.separator} \t\r\n\x1a") else "skip"

    names = [f"c{index}" for index in range(len(layout.names))]
    # A quote that is left open takes the rows after it into one cell.
    swallowed = rf"[\r\n]([^\r\n{layout.separator}]*[{layout.separator}]){{{min(len(names) - 1, 100)}}}"
    is_suspect = False
    try:
        with arrow_csv.open_csv(
            file,
            arrow_csv.ReadOptions(
                use_threads=False,
                block_size=4 << 20,
                skip_rows=layout.skip,
                column_names=names,
                # Decoded by Python first, since Arrow prints a traceback if a row for `judge` is not UTF-8.
                encoding=codec(layout.encoding),
            ),
            arrow_csv.ParseOptions(
                delimiter=layout.separator, newlines_in_values=True, invalid_row_handler=judge
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ) as reader:
            for batch in reader:
                is_suspect = is_suspect or any(_holds_line(column, swallowed) for column in batch.columns)
                yield batch
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if not re.search("Empty CSV file|Could not skip initial", str(error)):
            raise unreadable(file, error, layout.encoding) from None
    if is_suspect:
        _require_closed_quotes(file, layout)


def _holds_line(column: pa.Array, pattern: str) -> bool:
    text = column.buffers()[2].to_pybytes()  # Far quicker to search than the cells.
    return (b"\n" in text or b"\r" in text) and bool(
        pc.any(pc.match_substring_regex(column, pattern)).as_py()
    )


def _require_closed_quotes(file: Path, layout: _Layout) -> None:
    with io.TextIOWrapper(pa.input_stream(file), codec(layout.encoding), "replace", newline="") as lines:
        reader = csv.reader(islice(lines, layout.skip, None), delimiter=layout.separator, strict=True)
        done = 0
        try:
            for _ in reader:
                done = reader.line_num
        except csv.Error:
            raise DataError(
                f"Line {layout.skip + done + 1} of {file} opens a quote that takes in the rows after it. "
                "Close the quote, or delete it."
            ) from None


def unreadable(file: Path, error: Exception, encoding: str | None) -> DataError:
    if isinstance(error, UnicodeError) or "UTF8" in str(error):
        return DataError(
            f"{file} is not {encoding or 'UTF-8'} text. Give its encoding: encoding='cp1252' (--encoding cp1252) for "
            "a file from Western Windows, or utf-16 for Excel's Unicode Text. Or in Excel, save it as 'CSV UTF-8'."
        )
    advice = (
        " Give every row all its fields, and quote any that holds the separator."
        if "Expected" in str(error)
        else ""
    )
    return DataError(f"Cannot read {file}. {error}.{advice}")
