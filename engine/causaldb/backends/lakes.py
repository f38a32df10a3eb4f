"""Delta and Iceberg tables, each scanned at one version and only for the columns that a query reads."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import dataset

from causaldb.backends.source import library
from causaldb.errors import DataError

Scan = Callable[[Sequence[str]], Iterable[pa.RecordBatch]]


class _Scanned(dataset.Dataset):  # type: ignore[misc]
    """Rows that a library streams, in the form to which DuckDB hands a query's columns and filters."""

    def __init__(self, schema: pa.Schema, scan: Scan) -> None:
        self._schema, self._scan = schema, scan

    @property
    def schema(self) -> pa.Schema:
        return self._schema

    def scanner(self, columns: Sequence[str] | None = None, filter: Any = None, **_: object) -> Any:
        names = list(dict.fromkeys(columns or self._schema.names))
        schema = pa.schema(self._schema.field(name) for name in names)
        batches = (batch.select(names).cast(schema) for batch in self._scan(names))
        return dataset.Scanner.from_batches(batches, schema=schema, columns=columns, filter=filter)


def as_dataset(table: Any) -> dataset.Dataset:
    """Of a DeltaTable or a pyiceberg Table, as it stands now."""
    with _explained("this table"):
        if hasattr(table, "table_uri"):
            schema = pa.schema(table.schema().to_arrow())
            return _Scanned(schema, lambda names: pa.RecordBatchReader.from_stream(table.scan(list(names))))
        if not hasattr(table, "current_snapshot"):
            raise DataError(f"Cannot read a {type(table).__name__}. Give the table itself.")
        whole = type(table.scan())(table.metadata, table.io)  # Later commits give the table new metadata.
        return _Scanned(table.schema().as_arrow(), lambda names: whole.select(*names).to_arrow_batch_reader())


def open_delta(folder: Path) -> Any:
    deltalake = library("deltalake", "delta")
    with _explained(folder):
        return deltalake.DeltaTable(folder)


def open_iceberg(place: Path) -> Any:
    """`place` is a table's folder, or one of its metadata files."""
    tables = library("pyiceberg.table", "iceberg")
    file = _current_metadata(place) if place.is_dir() else place
    with _explained(place):
        table = tables.StaticTable.from_metadata(str(file))
    if Path(re.sub("^file:(//)?", "", table.location())).resolve() != file.resolve().parent.parent:
        raise DataError(
            f"The Iceberg table in {file.parent.parent} has been moved or copied: it lists its files under "
            f"{table.location()}. Read it there, or pass the table that pyiceberg loads."
        )
    return table


def _current_metadata(folder: Path) -> Path:
    """Without its catalog, the version that the table's hint names, or else the latest."""
    files: dict[int, list[Path]] = {}
    for file in sorted(folder.glob("metadata/*.metadata.json*")):
        if number := re.match(r"v?(\d+)[-.]", file.name):
            files.setdefault(int(number[1]), []).append(file)
    hint = folder / "metadata" / "version-hint.text"
    hinted = hint.read_text("utf-8").strip() if hint.is_file() else ""
    named = [
        file for each in files.values() for file in each if hinted and file.name.startswith(f"{hinted}.")
    ]
    found = named or files.get(int(hinted) if hinted.isdigit() else max(files, default=0), [])
    # A table that was dropped and made again leaves a second series of versions beside the first.
    if len(found) != 1 or (not hinted and len(files[min(files)]) > 1):
        raise DataError(
            f"Only its catalog can tell which version of {folder} is current. Give the path of that version's "
            ".metadata.json file, or the table that pyiceberg loads."
        )
    return found[0]


@contextmanager
def _explained(place: object) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except Exception as error:  # The libraries' errors have no common root.
        raise DataError(f"Cannot read {place}: {error}") from None
