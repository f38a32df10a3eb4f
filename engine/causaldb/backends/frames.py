"""Tables that are values in this program: frames, and Arrow's tables, streams and datasets."""

import sys
from collections.abc import Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
from sqlglot import exp

from causaldb.backends.references import tables_in, work_name
from causaldb.backends.session import Session, named
from causaldb.backends.source import Source, require_distinct
from causaldb.errors import DataError
from causaldb.model.catalog import TableKeys

_LAKES = ("deltalake", "pyiceberg")


class Frames(Source):
    def __init__(self, session: Session, frames: Mapping[str, object]) -> None:
        super().__init__()
        self._session = session
        for name, frame in frames.items():
            _require_readable(name, frame)
        require_distinct(frames, "tables")
        self._frames: dict[str, Any] = dict(frames)
        self._changing: set[str] = set()
        self._copies: dict[str, str] = {}
        self._computed: set[str] = set()
        """The lazy frames whose rows this job has."""
        for name, frame in frames.items():
            if _library(frame) in ("pandas", "polars", *_LAKES):
                self._changing.add(name)
            elif isinstance(frame, pa.Table) or _is_dataset(frame):
                self.watch.add(name, partial(_files_of, frame))
                session.register(name, frame)
            else:
                self._store(name, _reader(frame))  # A stream can be read only once.
        self.refresh()

    def tables(self) -> Mapping[str, TableKeys]:
        return {name: TableKeys(categories=_categories(frame)) for name, frame in self._frames.items()}

    def refresh(self) -> None:
        self._computed.clear()
        # DuckDB goes on reading a frame as it was when it was registered.
        for name in self._changing:
            if name not in self._copies:
                self._session.register(name, _snapshot(self._frames[name]))

    def provide(self, query: exp.Query, *, rows: bool) -> None:
        wanted = {table.name.lower() for table in tables_in(query)}
        for name, frame in self._frames.items():
            if name.lower() in wanted and rows:
                if _is_dataset(frame):
                    self.watch.reading(name)
                elif hasattr(type(frame), "collect_batches") and name not in self._computed:
                    # Its plan would run again for each scan, on files that may have changed by then.
                    self._store(name, _collected(frame))
                    self._computed.add(name)

    def version(self) -> Hashable | None:
        return None if self._changing or any(map(_is_dataset, self._frames.values())) else ()

    def _store(self, name: str, rows: pa.RecordBatchReader) -> None:
        require_distinct(rows.schema.names, f"columns of {name}")
        copy = named(self._copies.setdefault(name, work_name()))
        self._session.load(copy, rows.schema, rows)
        self._session.create("VIEW", named(name), exp.select("*").from_(copy))


def is_frame(value: object) -> bool:
    is_arrow = hasattr(type(value), "__arrow_c_stream__") or _is_dataset(value) or _is_scanner(value)
    return is_arrow or _library(value) in ("pandas", "polars", *_LAKES)


def _library(value: object) -> str:
    """The package of a value's class, or of the class that it extends."""
    packages = (each.__module__.partition(".")[0] for each in type(value).__mro__)
    return next((package for package in packages if package in ("pandas", "polars", *_LAKES)), "")


def _is_dataset(value: object) -> bool:
    return "pyarrow.dataset" in sys.modules and isinstance(value, sys.modules["pyarrow.dataset"].Dataset)


def _is_scanner(value: object) -> bool:
    return "pyarrow.dataset" in sys.modules and isinstance(value, sys.modules["pyarrow.dataset"].Scanner)


def _reader(stream: Any) -> pa.RecordBatchReader:
    return stream.to_reader() if _is_scanner(stream) else pa.RecordBatchReader.from_stream(stream)


def _files_of(dataset: Any) -> list[Path]:
    below = [file for child in getattr(dataset, "children", ()) for file in _files_of(child)]
    return [*map(Path, getattr(dataset, "files", ())), *below]


def _collected(frame: Any) -> pa.RecordBatchReader:
    batches = (batch for part in frame.collect_batches() for batch in part.to_arrow().to_batches())
    return pa.RecordBatchReader.from_batches(frame.clear().collect().to_arrow().schema, batches)


def _categories(frame: Any) -> tuple[str, ...]:
    """The unordered categoricals of over two whole numbers. DuckDB reads them as numbers, so they join as keys."""
    levels = {}
    if isinstance(frame, pa.Table):
        for field in frame.schema:
            if (
                pa.types.is_dictionary(field.type)
                and pa.types.is_integer(field.type.value_type)
                and not field.type.ordered
            ):
                levels[field.name] = len(frame[field.name].unique().drop_null())
    elif _library(frame) == "pandas":
        for name, dtype in frame.dtypes.items():
            if dtype.name == "category" and dtype.categories.dtype.kind in "iu" and not dtype.ordered:
                levels[str(name)] = len(dtype.categories)
    return tuple(name for name, count in levels.items() if count > 2)


def _snapshot(frame: Any) -> object:
    """What DuckDB can read of a frame, as it is now."""
    if _library(frame) in _LAKES:
        from causaldb.backends.lakes import as_dataset

        return as_dataset(frame)
    if _library(frame) == "polars":
        return frame.clone()
    # An index that has a name is a column to its user, and often the key.
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    plain = frame.reset_index(levels) if levels else frame.copy(deep=False)
    for name, dtype in plain.dtypes.items():
        if (column := _plain_column(plain, name, dtype)) is not None:
            plain[name] = column
    return plain


def _plain_column(frame: Any, name: object, dtype: Any) -> Any:
    """In place of a pandas column of a type that DuckDB lacks. None for any other."""
    kind = type(dtype).__name__
    if dtype.name == "str":  # DuckDB before 1.4.4 knows pandas 3's text only under this name.
        return frame[name].astype("string")
    if kind == "SparseDtype":
        return frame[name].sparse.to_dense()
    if kind == "PeriodDtype":
        return frame[name].dt.start_time
    if kind == "IntervalDtype" or dtype.kind == "c":
        return frame[name].map(str, na_action="ignore").astype("string")
    if kind == "CategoricalDtype" and dtype.categories.dtype.kind not in "biufmM":
        is_text = dtype.categories.inferred_type in ("string", "empty", "date")
        return None if is_text else frame[name].astype(object).map(str, na_action="ignore").astype("string")
    return frame[name].astype("float32") if dtype == "float16" else None


def _require_readable(name: object, frame: Any) -> None:
    if not isinstance(name, str) or not name or not is_frame(frame):
        raise DataError(
            f"Cannot read the table {name!r}, of type {type(frame).__name__}. "
            "Give a dict from names to pandas, polars or Arrow tables."
        )
    if _library(frame) in ("pandas", "polars") and not hasattr(type(frame), "columns"):
        raise DataError(f"The table {name} is a single column. Give a DataFrame.")
    if _library(frame) == "pandas":
        require_distinct(map(str, frame.columns), f"columns of {name}")
    elif isinstance(frame, pa.Table) or _is_dataset(frame):
        require_distinct(frame.schema.names, f"columns of {name}")
