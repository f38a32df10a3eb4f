"""Files have no snapshots, so a job that read one which then changed must fail."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from causaldb.errors import DataError
from causaldb.model.permitted import matches


class Watch:
    """Named sets of files. During a job, each keeps the stamp that it had when the job began."""

    def __init__(self) -> None:
        self._files: dict[str, Callable[[], Iterable[Path]]] = {}
        self._stamps: dict[str, Hashable] = {}
        self._read: set[str] = set()

    def add(self, name: str, files: Callable[[], Iterable[Path]]) -> None:
        self._files[name] = files

    def start(self) -> None:
        self._stamps = {name: stamp(files()) for name, files in self._files.items()}
        self._read.clear()

    def reading(self, name: str) -> Hashable:
        """The job depends on these files from now on. Gives their stamp."""
        self._read.add(name)
        return self.stamp(name)

    def reading_glob(self, pattern: str) -> None:
        self.add(pattern, partial(matches, pattern))
        self.reading(pattern)

    def stamp(self, name: str) -> Hashable:
        if name not in self._stamps:
            self._stamps[name] = stamp(self._files[name]())
        return self._stamps[name]

    def version(self) -> Hashable:
        return tuple(map(self.stamp, self._files))

    def verify(self) -> None:
        for name in sorted(self._read):
            self.require_unchanged(name)

    def require_unchanged(self, name: str) -> None:
        if stamp(self._files[name]()) != self._stamps[name]:
            raise changed(name)


def changed(name: object) -> DataError:
    return DataError(
        f"{name} changed while it was being read, so the answer could mix two versions of the data. Ask again."
    )


def stamp(files: Iterable[Path]) -> Hashable:
    """A value that changes when one of the files is written, replaced or removed."""
    states = []
    for file in files:
        with suppress(OSError):
            state = file.stat()
            states.append((file, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns))
    return tuple(states)
