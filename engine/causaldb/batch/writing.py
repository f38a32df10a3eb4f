"""Writing rows as Parquet, CSV or JSON Lines."""

import json
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from causaldb.errors import Error
from causaldb.files import format_of, holds_results, replacing
from causaldb.model.permitted import matches

FORMATS = {"parquet": "parquet", "csv": "csv", "jsonl": "jsonl", "ndjson": "jsonl"}


def require_writable(path: Path, source: str | Path) -> None:
    """Refuse before the work is done, and never write over one of the user's tables."""
    format_of(path, FORMATS)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise Error(f"Cannot write {path}. Choose a file in a folder that you may write to.")
    if path.exists() and _is_data(path, source) and not holds_results(path):
        raise Error(f"{path} is part of the data. Choose another name for the output.")


def _is_data(path: Path, source: str | Path) -> bool:
    return any(path.resolve().is_relative_to(each.resolve()) for each in matches(str(source)))


def require_replaceable(path: Path) -> None:
    """For a path that a job file names, which is no more to be trusted than a model."""
    if os.path.lexists(path) and not (path.is_file() and holds_results(path)):
        raise Error(
            f"{path} exists, and causaldb did not write it. Name another file in the job, or add --overwrite to "
            "the command."
        )


def write_file(schema: pa.Schema, rows: Iterable[pa.RecordBatch], path: Path) -> None:
    with replacing(path) as file:
        write(schema, rows, file, FORMATS[format_of(path, FORMATS)])


def write(schema: pa.Schema, rows: Iterable[pa.RecordBatch], file: IO[bytes], form: str) -> None:
    if form == "jsonl":
        for batch in rows:
            file.writelines(f"{to_json(row)}\n".encode() for row in batch.to_pylist())
    elif form == "csv":
        from pyarrow import csv

        with csv.CSVWriter(file, _for_spreadsheets(pa.RecordBatch.from_pylist([], schema)).schema) as writer:
            for batch in rows:
                writer.write(_for_spreadsheets(batch))
    else:
        from pyarrow import parquet

        with parquet.ParquetWriter(file, schema) as writer:
            for batch in rows:
                writer.write(batch)


def to_json(value: object, indent: int | None = None) -> str:
    """Standard JSON: a number that is not finite becomes null, and a date or decimal becomes text."""

    def plain(part: object) -> object:
        if isinstance(part, dict):
            return {
                key if isinstance(key, str | int | float | None) else str(key): plain(v)
                for key, v in part.items()
            }
        if isinstance(part, bytes | pa.MonthDayNano):
            return _spelled(part)
        if isinstance(part, list | tuple):
            return [plain(each) for each in part]
        return None if isinstance(part, float) and not math.isfinite(part) else part

    return json.dumps(plain(value), indent=indent, default=str)


def _spelled(value: bytes | pa.MonthDayNano) -> str:
    """Bytes in hexadecimal, and an interval as ISO 8601 writes it."""
    if isinstance(value, bytes):
        return value.hex()
    return f"P{value.months}M{value.days}DT{value.nanoseconds / 1e9:.15g}S"


def _for_spreadsheets(batch: pa.RecordBatch) -> pa.RecordBatch:
    def cells(column: pa.Array) -> pa.Array:
        is_nested = pa.types.is_nested(column.type)
        if is_nested or pa.types.is_interval(column.type) or "binary" in str(column.type):
            spell = to_json if is_nested else _spelled
            return pa.array(
                [None if each is None else spell(each) for each in column.to_pylist()], pa.string()
            )
        is_text = pa.types.is_dictionary(column.type) or "string" in str(column.type)
        return _defused(column.cast(pa.string())) if is_text else column

    names = _defused(pa.array(batch.schema.names, pa.string())).to_pylist()
    return pa.record_batch([cells(column) for column in batch.columns], names)


def _defused(texts: pa.Array) -> pa.Array:
    """A spreadsheet runs a cell that starts like a formula, but not after an apostrophe."""
    is_number = pc.match_substring_regex(texts, r"^-\d+(\.\d+)?$")
    return pc.if_else(is_number, texts, pc.replace_substring_regex(texts, r"^(\s*[-+=@]|[\t\r])", r"'\1"))
