"""From whatever a user calls their data to a back end."""

import codecs
import errno
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import cast

import duckdb

from causaldb.backends.backend import Backend
from causaldb.backends.duck import DuckDBBackend
from causaldb.backends.files import Files, is_data, is_glob
from causaldb.backends.frames import Frames, is_frame
from causaldb.backends.instance import Limits
from causaldb.backends.mirror import Mirror
from causaldb.backends.native import Catalogue, DatabaseFile
from causaldb.backends.passwords import without_passwords
from causaldb.backends.postgresql.server import PostgreSQL
from causaldb.backends.session import Session
from causaldb.backends.source import Source
from causaldb.backends.spark.opening import is_address, is_spark, open_spark
from causaldb.backends.sqlite.link import header_of
from causaldb.backends.sqlite.server import SQLite
from causaldb.errors import DataError

_DUCKDB = b"DUCK"
_SQLITE = b"SQLite format 3\0"


def open_source(
    source: object,
    *,
    memory_limit: str | int | None = None,
    threads: int | None = None,
    spill: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
    encoding: str | None = None,
    confined: bool = False,
) -> Backend:
    """A back end for any source in docs/sources.md. A single frame is the table `data`."""
    if hasattr(type(source), "workspace"):
        return cast(Backend, source)
    if is_spark(source):
        if (memory_limit, threads, spill, encoding) != (None, None, None, None):
            raise DataError(
                "memory_limit, threads, spill and encoding are for DuckDB. Use Spark's own settings instead."
            )
        return open_spark(source, progress)
    limits = limits_of(memory_limit, threads, spill)
    return open_duckdb(source, limits, progress, encoding=encoding, confined=confined)


def open_duckdb(
    source: object,
    limits: Limits,
    progress: bool | None,
    *,
    encoding: str | None = None,
    private: bool = False,
    confined: bool = False,
) -> DuckDBBackend:
    """With `private`, the connection's database is its own, and may be written to.

    With `confined`, DuckDB itself refuses every file outside the source, also to the relations that it hands out.
    """

    def start(read: Callable[[Session], Source], private: bool = private) -> DuckDBBackend:
        session = Session("private" if private or confined else "shared", limits, progress)
        try:
            with session.job(), session.explained():
                tables = read(session)
                if confined:
                    session.confine(tables.readable())
                return DuckDBBackend(session, tables, closes=True)
        except BaseException:
            session.close()
            raise

    def borrow(connection: duckdb.DuckDBPyConnection, closes: bool) -> DuckDBBackend:
        if limits.memory_limit is not None or limits.threads is not None:
            raise DataError(
                "Your connection keeps its own settings. SET memory_limit and threads on it instead."
            )
        session = Session(connection, limits, progress)
        tables = Catalogue(session)
        if closes:
            tables.spread()
        return DuckDBBackend(session, tables, closes=closes)

    if is_spark(source):
        raise DataError("This needs DuckDB, and cannot run on Spark. Use effect, table or run instead.")
    _require_encoding(encoding)
    if isinstance(source, duckdb.DuckDBPyConnection):
        return borrow(source, closes=False)
    if isinstance(source, Mapping) or is_frame(source):
        frames = source if isinstance(source, Mapping) else {"data": source}
        return start(lambda session: Frames(session, frames))
    if not isinstance(source, str | os.PathLike):
        raise DataError(
            f"Cannot read data from a {type(source).__name__}. Give a path, a postgresql:// URL, "
            "a DuckDB connection, a SparkSession, a frame or a dict of frames."
        )
    if is_url(source):
        return start(lambda session: Mirror(session, PostgreSQL(str(source))), private=True)
    path = Path(source).expanduser().absolute()
    try:
        is_pattern = is_glob(path) and without_passwords(str(source)) == str(source)
        header = b"" if is_pattern or path.is_dir() else _header(path)
    except OSError as error:
        shown = without_passwords(str(source))
        advice = " For a server, give a postgresql:// URL." if shown != str(source) else ""
        raise DataError(f"Cannot read {shown}: {error.strerror}.{advice}") from None
    if header == _SQLITE:
        return start(lambda session: Mirror(session, SQLite(path), path.parent), private=True)
    if header[8:12] != _DUCKDB:
        return start(lambda session: Files(session, path, encoding))
    try:
        return start(lambda session: DatabaseFile(session, path), private=True)
    except DataError as error:
        if "Conflicting lock" in str(error):
            raise DataError(f"Another program has {path} open for writing. Close it there first.") from None
        if "already attached" not in str(error):
            raise
    # This process has the file open for writing, and DuckDB allows only more connections of that kind.
    try:
        return borrow(duckdb.connect(path), closes=True)
    except duckdb.Error:
        raise DataError(f"This program already has {path} open. Pass that connection instead.") from None


def is_url(source: object) -> bool:
    return is_address(source) or (isinstance(source, str) and re.match(r"[\w+]+://", source) is not None)


def _header(path: Path) -> bytes:
    """The first bytes of a file that may be a database."""
    size = path.stat().st_size
    if not os.access(path, os.R_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    if not size or is_data(path.name):
        return b""
    return _DUCKDB.rjust(12) if path.suffix.lower() == ".duckdb" else header_of(path)


def _require_encoding(encoding: str | None) -> None:
    try:
        "".encode(codecs.lookup(encoding or "utf-8").name)
    except (LookupError, TypeError):
        raise DataError(
            f"There is no encoding {encoding!r}. Give one such as cp1252, latin-1 or utf-16."
        ) from None


def limits_of(
    memory_limit: str | int | None, threads: int | None, spill: str | os.PathLike[str] | None
) -> Limits:
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= 1024):
        raise DataError(f"threads must be a whole number from 1 to 1024, not {threads!r}.")
    folder = None if spill is None else Path(spill).expanduser().absolute()
    if folder is not None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise DataError(f"Cannot spill to {folder}: {error.strerror}. Choose another folder.") from None
        if not os.access(folder, os.W_OK):
            raise DataError(f"Cannot spill to {folder}, which is read-only. Choose another folder.")
    return Limits(f"{memory_limit}B" if isinstance(memory_limit, int) else memory_limit, threads, folder)
