"""The folder that a database spills to. Only its user can read it, and it exists only while it is needed."""

import atexit
import os
import shutil
import signal
import threading
from contextlib import suppress
from pathlib import Path

from causaldb.errors import DataError

_ENDINGS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
_IN_USE: set["SpillFolder"] = set()


class SpillFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._process = path, os.getpid()
        self._lock, self._users = threading.Lock(), 0

    def acquire(self) -> None:
        with self._lock:
            _IN_USE.add(self)
            _handle(signal.SIG_DFL, _terminate)
            try:
                self.path.mkdir(mode=0o700, exist_ok=True)
            except OSError as error:
                raise DataError(
                    f"Cannot spill to {self.path.parent}: {error.strerror}. Point the option spill at another folder."
                ) from None
            self._users += 1

    def release(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                with suppress(OSError):  # A table that outlives the job may have been spilled.
                    self.path.rmdir()
                    _IN_USE.discard(self)
            if not _IN_USE:
                _handle(_terminate, signal.SIG_DFL)

    def remove(self) -> None:
        if self._process == os.getpid():  # A forked child leaves its parent's files alone.
            shutil.rmtree(self.path, ignore_errors=True)
        _IN_USE.discard(self)


def _handle(old: object, new: "signal._HANDLER") -> None:
    """A program that has a handler of its own keeps it. Only the main thread may set one."""
    if threading.current_thread() is threading.main_thread():
        for ending in _ENDINGS:
            if signal.getsignal(ending) is old:
                signal.signal(ending, new)


@atexit.register
def _remove_all() -> None:
    for folder in list(_IN_USE):
        folder.remove()


def _terminate(number: int, frame: object) -> None:
    _remove_all()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
