"""A connection to a SQLite file, through a process of its own."""

import pickle
import subprocess
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pyarrow as pa

from causaldb.backends.source import missing
from causaldb.backends.sqlite import child
from causaldb.backends.watch import changed
from causaldb.errors import DataError


class SQLiteLink:
    """Its statements share one read-only snapshot, from the first until `release`."""

    def __init__(self, file: Path) -> None:
        if find_spec("adbc_driver_sqlite") is None:
            raise missing("adbc_driver_sqlite", "sqlite")
        self._file = file
        self._child: subprocess.Popen[bytes] | None = None
        self._is_open = self._is_answering = False

    def rows(self, statement: str) -> list[tuple[Any, ...]]:
        columns = ([column.to_pylist() for column in batch.columns] for batch in self.batches(statement))
        return [row for batch in columns for row in zip(*batch, strict=True)]

    def batches(self, statement: str | None) -> Iterator[pa.RecordBatch]:
        if self._child is None:
            command = [sys.executable, "-P", child.__file__, str(self._file), *sys.path]
            pipe = subprocess.PIPE
            self._child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            self._end = weakref.finalize(self, _end, self._child)
        requests, replies = self._child.stdin, self._child.stdout
        assert requests is not None and replies is not None
        try:
            while self._is_answering:  # The rest of a result that was left half read.
                self._is_answering = isinstance(pickle.load(replies), pa.RecordBatch)
            self._is_open = self._is_answering = True
            pickle.dump(statement, requests)
            requests.flush()
            while isinstance(reply := pickle.load(replies), pa.RecordBatch):
                yield reply
        except (OSError, EOFError, pickle.UnpicklingError):
            raise DataError(f"Cannot read {self._file}: the process that reads it has ended.") from None
        self._is_answering = False
        if reply == child.CHANGED:
            raise changed(self._file)
        if reply is not None:
            raise DataError(f"Cannot read the database. {reply}")

    def cancel(self) -> None:
        if self._child:
            self._child.kill()

    def release(self) -> None:
        if self._is_open and not self._is_answering:
            with suppress(DataError):
                list(self.batches(None))
        if self._is_answering:
            self.close()
        self._is_open = False

    def close(self) -> None:
        if self._child:
            self._end()
        self._child, self._is_open, self._is_answering = None, False, False


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), process:
        process.kill()


def header_of(file: Path) -> bytes:
    """A file's first bytes. It may be a database that this process has locked, so another process reads them."""
    script = "import sys; sys.stdout.buffer.write(open(sys.argv[1], 'rb').read(16))"
    return subprocess.run([sys.executable, "-I", "-S", "-c", script, file], capture_output=True).stdout
