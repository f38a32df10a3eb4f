"""Rows of text cells, as a CSV file or a sheet holds them: where the table starts, and what is not data."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from causaldb.backends.cells import PADDED_DASH, ZERO_DASH
from causaldb.backends.source import require_distinct
from causaldb.errors import DataError

HEAD_ROWS = 200
_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)


def find_header(rows: Sequence[tuple[int, list[str]]], where: object) -> tuple[int, tuple[str, ...]]:
    """Among the first rows that are not blank: the header's line, and each field's name, or "" for an unused one."""
    if not rows:
        raise DataError(f"{where} is empty. Export it again.")
    width = Counter(len(row) for _, row in reversed(rows)).most_common(1)[0][0]
    used = max(sum(map(bool, row)) for _, row in rows if len(row) == width)
    # Titles and notes above the table are narrower than it, or mostly empty.
    line, header = next(
        (line, row)
        for line, row in rows
        if len(row) >= width and (2 * sum(map(bool, row)) > used or (used == 2 and not row[0] and row[1]))
    )
    above = dict(rows).get(line - 1, [])
    # A header that is narrower than its rows would pass for a title, and the first row for the header.
    if 1 < len(above) < width and all(above) and any(map(_NUMBER.fullmatch, header)):
        if not any(any(row[len(above) :]) for _, row in rows):
            line, header = line - 1, above + [""] * (width - len(above))
        elif len(above) == width - 1:
            raise DataError(
                f"Line {line - 1} of {where} has one name too few for the rows below it, as when R writes row "
                "names. Add a name for the first column or, if that line is a title, delete it."
            )
    if all(_NUMBER.fullmatch(name) for name in header if name):
        raise DataError(
            f"Line {line} of {where} holds numbers where the column names should be. Add a header."
        )
    require_distinct(filter(None, header), f"columns of {where}")
    below = (row for at, row in rows if len(row) == len(header) and at >= line)
    filled = {index for row in below for index, cell in enumerate(row) if cell}
    return line, tuple(
        name or (f"column{index}" if index in filled else "") for index, name in enumerate(header)
    )


def filled_rows(batches: Iterable[pa.RecordBatch], where: object) -> Iterator[pa.RecordBatch]:
    """The same rows with their cells trimmed, without the blank ones."""
    last = None
    for batch in batches:
        cells = [_trimmed(column) for column in batch.columns]
        filled = reduce(pc.or_, (pc.not_equal(column, "") for column in cells))
        if len(rows := pa.record_batch(cells, batch.schema.names).filter(filled)):
            last = rows
            yield rows
    if last is not None:
        labels = next(column for column in last.columns if column[-1].as_py())
        label = labels[-1].as_py()
        if _TOTAL.fullmatch(label) and pc.index(labels, label).as_py() == len(labels) - 1:
            raise DataError(
                f"The last row of {where} is labelled {label!r}. A row of totals is not data: delete it."
            )


def _trimmed(column: pa.Array) -> pa.Array:
    text = column.buffers()[2].to_pybytes()  # Far quicker to search than the cells.
    if b' "' in text:
        column = pc.replace_substring_regex(column, '^ "(.*)" *$', r"\1")
    if not text.isascii():
        column = pc.replace_substring(column, "\u00a0", " ")
    if b"- " in text or b"-\xc2\xa0" in text:
        column = pc.replace_substring_regex(column, "^( | *[$€£¥] *)-(   ?|   ? ?[$€£¥] ?)$", ZERO_DASH)
        column = pc.replace_substring_regex(column, "^( +| *[$€£¥] *)- +[$€£¥]? ?$", PADDED_DASH)
    return pc.utf8_trim_whitespace(column)
