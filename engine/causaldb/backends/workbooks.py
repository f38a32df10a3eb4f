"""Excel and OpenDocument workbooks. A sheet is read as its CSV would be, but with every digit of its numbers."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from zipfile import ZipFile

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.cells import UNSAVED, load_cells
from causaldb.backends.grid import HEAD_ROWS, filled_rows, find_header
from causaldb.backends.session import Session
from causaldb.backends.source import library
from causaldb.errors import DataError

_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_FORMULA = re.compile(
    rb'<c r="([A-Z]+)(\d+)"([^>]*)><f(?:[^>]*/>|[^>]*>[^<]*</f>)(?:<v ?/>|<v>(0?)</v>)?</c>'
)
"""A cell of a sheet's XML that has a formula, and no value or 0."""


def sheets_of(file: Path) -> list[str]:
    """The sheets that hold anything."""
    with _opened(file) as book:
        sheets = [each.name for each in book.sheets_metadata if str(each.typ).endswith("WorkSheet")]
        filled = (
            sheets
            if len(sheets) == 1
            else [name for name in sheets if book.get_sheet_by_name(name, load_merged_cells=False).height]
        )
    if not filled:
        raise DataError(f"{file} is empty. Export it again.")
    return filled


def load_sheet(session: Session, table: str, file: Path, name: str | None, copy: exp.Table) -> None:
    """Without a name, the workbook's one sheet."""
    name = name or sheets_of(file)[0]
    with _opened(file) as book:
        ending = file.suffix.lower()
        is_told = ending not in (".ods", ".xlsb")  # The library finds no merged cells in these.
        sheet = book.get_sheet_by_name(name, load_merged_cells=is_told)
        merged = (
            sheet.merged_cell_ranges if is_told else _merged_in_ods(file, name) if ending == ".ods" else ()
        )
        rows = [list(map(_text, row)) for row in sheet.to_python(skip_empty_area=False)]
        for top, left in _unsaved_in_xlsx(file, name) if ending in (".xlsx", ".xlsm") else ():
            rows += ([] for _ in range(top + 1 - len(rows)))
            rows[top] += [""] * (left + 1 - len(rows[top]))
            rows[top][left] = UNSAVED
        width = max(map(len, rows), default=0)
        for row in rows:
            row += [""] * (width - len(row))
        # A cell that is merged downwards speaks for each of its rows.
        for (top, left), (bottom, _) in merged or ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
    where = f"the sheet {name} of {file}"
    head = ((line, [cell.strip() for cell in row]) for line, row in enumerate(rows[:HEAD_ROWS], 1))
    line, names = find_header([(line, row) for line, row in head if any(row)], where)
    columns = [pa.array([row[at] for row in rows[line:]], pa.string()) for at in range(len(names))]
    batches = filled_rows([pa.record_batch(columns, list(names))], where)
    used = [at for at, column in enumerate(names) if column]
    load_cells(
        session, table, [names[at] for at in used], (batch.select(used) for batch in batches), ",", copy
    )


def _unsaved_in_xlsx(file: Path, name: str) -> Iterator[tuple[int, int]]:
    """The formulas that a program wrote and no spreadsheet has calculated, which would pass for empty cells or 0."""
    with ZipFile(file) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            return
        book, links = (
            ElementTree.fromstring(archive.read(f"xl/{part}"))
            for part in ("workbook.xml", "_rels/workbook.xml.rels")
        )
        sheet = next(each for each in book.iterfind(".//{*}sheet") if each.get("name") == name)
        link = next(value for key, value in sheet.items() if key.endswith("}id"))
        target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
        content = archive.read(posixpath.join("/xl", target).lstrip("/"))
    is_stale = book.find("{*}calcPr[@fullCalcOnLoad='1']") is not None
    for letters, row, attributes, zero in _FORMULA.findall(content) if b"><f" in content else ():
        if is_stale if zero else b't="str"' not in attributes:  # A formula may give an empty text.
            yield int(row) - 1, reduce(lambda place, letter: 26 * place + letter - 64, letters, 0) - 1


def _merged_in_ods(file: Path, name: str) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    """The top and the bottom of each cell of a sheet that is merged downwards."""

    def count(element: ElementTree.Element, what: str) -> int:
        return int(element.get(f"{_ODS}number-{what}", 1))

    sheet, top = None, 0
    with ZipFile(file) as archive, archive.open("content.xml") as content:
        for event, element in ElementTree.iterparse(content, ("start", "end")):
            if event == "start" and element.tag == f"{_ODS}table":
                sheet, top = element.get(f"{_ODS}name"), 0
            elif event == "end" and element.tag == f"{_ODS}table-row":
                left = 0
                for cell in element if sheet == name else ():
                    repeats, below = count(cell, "columns-repeated"), count(cell, "rows-spanned") - 1
                    for at in range(left, left + repeats) if below else ():
                        yield (top, at), (top + below, at)
                    left += repeats
                top += count(element, "rows-repeated")
                element.clear()


def _text(value: object) -> str:
    if not isinstance(value, float):
        return str(value)
    text = str(int(value)) if value.is_integer() and abs(value) < 2**53 else repr(value)
    return (
        f"{text}0" if re.search(r"\.\d{3}$", text) else text
    )  # As text, 1.234 could be a thousand and more.


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    calamine = library("python_calamine", "excel")
    try:
        with calamine.CalamineWorkbook.from_path(file) as book:
            yield book
    except (calamine.CalamineError, ElementTree.ParseError, OSError) as error:
        raise DataError(f"Cannot read {file}: {error}. Save it again as .xlsx, without a password.") from None
