"""A program that runs queries on one SQLite file. It imports nothing of causaldb, so that it starts quickly.

A process that closes a file loses all its locks on it, whoever took them. So the caller's process, which may be
writing to that very file, never opens it.

Its arguments are the file and the caller's module path. It reads pickled statements, and None to end a snapshot. For
each statement it writes pickled batches, and then None or the text of an error.
"""

import contextlib
import pickle
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

CHANGED = "changed"


class _Snapshot:
    def __init__(self, file: Path) -> None:
        import adbc_driver_sqlite
        from adbc_driver_manager import AdbcConnection

        self._file, self._before = file, _state(file)
        with file.open("rb") as opened:
            is_wal = opened.read(20)[18:] == b"\2\2"
        log, index = (Path(f"{file}-{part}").exists() for part in ("wal", "shm"))
        # A reader would make these two files, and cannot remove them. Without them no program has the database
        # open, so it is read with no locks, and checked afterwards.
        self._is_locked = not is_wal or (log and index)
        unlocked = f"&vfs={'win32' if sys.platform == 'win32' else 'unix'}-none" if log else "&immutable=1"
        self._database = adbc_driver_sqlite.connect(
            f"{file.as_uri()}?mode=ro{'' if self._is_locked else unlocked}"
        )
        self._connection = AdbcConnection(self._database)
        locking = "NORMAL" if self._is_locked else "EXCLUSIVE"
        for statement in "PRAGMA busy_timeout = 5000", f"PRAGMA locking_mode = {locking}", "BEGIN":
            list(self.batches(statement))

    def batches(self, text: str) -> Iterator[Any]:
        import pyarrow as pa
        from adbc_driver_manager import AdbcStatement

        with AdbcStatement(self._connection) as statement:
            statement.set_options(**{"adbc.sqlite.query.batch_rows": "65536"})
            statement.set_sql_query(text)
            with pa.RecordBatchReader.from_stream(statement.execute_query()[0]) as reader:
                yield from reader

    def has_changed(self) -> bool:
        return not self._is_locked and _state(self._file) != self._before

    def close(self) -> None:
        self._connection.close()
        self._database.close()


def _state(file: Path) -> object:
    with contextlib.suppress(OSError):
        state = file.stat()
        return state.st_ino, state.st_size, state.st_mtime_ns
    return None


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the caller to act on.
    file, sys.path[:] = Path(sys.argv[1]), sys.argv[2:]
    snapshot = None
    while True:
        text, failure = pickle.load(sys.stdin.buffer), None
        try:
            if text is not None:
                snapshot = snapshot or _Snapshot(file.resolve())
                for batch in snapshot.batches(text):
                    pickle.dump(batch, sys.stdout.buffer, 5)
            elif snapshot:
                snapshot.close()
                snapshot = None
        except Exception as error:
            failure = str(error)
        pickle.dump(CHANGED if snapshot and snapshot.has_changed() else failure, sys.stdout.buffer)
        sys.stdout.flush()


if __name__ == "__main__":
    with contextlib.suppress(EOFError, BrokenPipeError):
        main()
