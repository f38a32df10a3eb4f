"""Stata, SPSS and SAS files, with their value labels and their codes for missing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from causaldb.backends.source import library, require_distinct
from causaldb.errors import DataError

_READERS = {".zsav": "read_sav", ".xpt": "read_xport"}


def read_labelled(file: Path, encoding: str | None, *, labels: bool) -> pa.Table:
    """Codes that the file declares missing are NULL."""
    readstat, ending = library("pyreadstat", "stats"), file.suffix.lower()
    options = {"encoding": encoding} if encoding and ending != ".por" else {}
    try:
        read = getattr(readstat, _READERS.get(ending, f"read_{ending[1:]}"))
        columns, about = read(file, output_format="dict", **options)
        sets = about.value_labels
        catalogs = (file.with_suffix(".sas7bcat"), file.with_name("formats.sas7bcat"))
        if ending == ".sas7bdat" and (catalog := next(filter(Path.is_file, catalogs), None)):
            sets = readstat.read_sas7bcat(catalog, output_format="dict", **options)[1].value_labels
    except (readstat.ReadstatError, readstat.PyreadstatError, OSError, ValueError, OverflowError) as error:
        advice = " Name it with the option encoding, such as cp1252." if "cod" in str(error) else ""
        raise DataError(f"Cannot read {file}: {error}.{advice}") from None
    require_distinct(columns, f"columns of {file}")
    names = about.variable_to_label if labels else {}
    return pa.table(
        {name: _column(values, sets.get(names.get(name), {})) for name, values in columns.items()}
    )


def _column(values: Any, labels: Mapping[object, str]) -> pa.Array:
    column = pa.array(values, from_pandas=True)
    if pa.types.is_null(column.type):
        return column.cast(pa.float64())
    if pa.types.is_string(column.type):
        column = pc.if_else(pc.equal(column, ""), None, column)
    codes = column.unique().drop_null()
    # Labels for only some values, such as "90 or older", leave a column of numbers.
    if 0 < len(codes) <= len(labels) and all(code in labels for code in codes.to_pylist()):
        return pa.array([labels[code] for code in codes.to_pylist()]).take(pc.index_in(column, codes))
    # SPSS and SAS keep whole numbers, and so keys, as doubles.
    if pa.types.is_floating(column.type):
        is_whole = pc.and_(pc.equal(column, pc.floor(column)), pc.less(pc.abs(column), 2.0**53))
        return column.cast(pa.int64()) if pc.all(is_whole).as_py() else column
    return column
