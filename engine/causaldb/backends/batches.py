"""Streams of Arrow batches: cutting them between groups, and holding them in bounded memory."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

import pyarrow as pa

from causaldb.errors import DataError

HELD_BYTES = 32 << 20
"""For each 256 MB of a memory limit, and at least once."""
NO_ROWS = "No rows are left to work on. Check the tables and the conditions after WHERE."


def whole_groups(batches: Iterable[pa.RecordBatch], column: str) -> Iterator[pa.RecordBatch]:
    """The same rows, cut only where `column` changes. Equal values must be adjacent, and no batch empty."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        start = _last_run(batch[column])
        if held and (start or not _same(held[-1][column][-1], batch[column][0])):
            yield pa.concat_batches([*held, batch.slice(0, start)])
            held = []
        elif start:
            yield batch.slice(0, start)
        held.append(batch.slice(start))
    if held:
        yield pa.concat_batches(held)


def _last_run(values: pa.Array) -> int:
    last, low, high = values[-1], 0, len(values) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if _same(values[middle], last) else (middle + 1, high)
    return low


def _same(left: pa.Scalar, right: pa.Scalar) -> bool:
    a, b = left.as_py(), right.as_py()
    return bool(a == b or (a != a and b != b))


@contextmanager
def spooled(
    batches: Iterator[pa.RecordBatch], folder: Path | None, limit: int = 0
) -> Iterator[pa.Table | pa.RecordBatchReader]:
    """All of a stream, read to its end: a table if it is small beside a memory `limit`, or else a reader over a
    nameless file."""
    held, size = [], 0
    for batch in batches:
        # A column that was passed on would keep the whole of the engine's batch in memory.
        held.append(batch.copy_to(pa.default_cpu_memory_manager()))
        size += batch.nbytes
        if size > HELD_BYTES * max(1, limit >> 28):
            break
    else:
        if not held:
            raise DataError(NO_ROWS)
        yield pa.Table.from_batches(held)
        return
    with tempfile.TemporaryFile(dir=folder) as file:
        with pa.ipc.new_stream(file, held[0].schema) as writer:
            for batch in chain(held, batches):
                writer.write_batch(batch)
        held.clear()
        file.seek(0)
        yield pa.ipc.open_stream(file)
