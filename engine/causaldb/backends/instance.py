"""The DuckDB databases that causaldb starts itself, and their limits."""

import os
import tempfile
import uuid
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import duckdb

from causaldb.backends.spill import SpillFolder
from causaldb.errors import DataError

_SHARE, _DUCKDB_SHARE = 0.25, 0.8
"""Of the memory that the machine or container has. The rest is left to Arrow, Python and other programs."""
LEAST_LIMIT = 1_000_000_000
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")


@dataclass(frozen=True)
class Limits:
    """What the engine may use. None is the default, which docs/sources.md describes."""

    memory_limit: str | None = None
    threads: int | None = None
    spill: Path | None = None


class Instance:
    """An empty database in memory. It spills to a folder of its own, never beside the user's files."""

    def __init__(self, limits: Limits) -> None:
        parent = limits.spill or Path(tempfile.gettempdir())
        self.folder = SpillFolder(parent / f"causaldb_{uuid.uuid4().hex[:16]}")
        config: dict[str, Any] = {
            "temp_directory": str(self.folder.path),
            "python_enable_replacements": False,
            "autoinstall_known_extensions": False,
            "allow_community_extensions": False,
        }
        if limits.threads is not None:
            config["threads"] = limits.threads
        self.connection = duckdb.connect(config=config)
        # DuckDB's own defaults know of a container's share of the machine.
        settings = "SELECT current_setting('memory_limit'), current_setting('threads')"
        ((most, self.threads),) = self.connection.execute(settings).fetchall()
        self.most_memory = limits.memory_limit or most
        self.usual_memory = limits.memory_limit or fair_share(most)
        try:
            self.connection.execute("SET memory_limit = ?", [self.usual_memory])
        except duckdb.Error as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"Cannot use these limits. Write memory_limit like '4GB'. {reason}") from None
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'")
        self.usual_bytes = _bytes(self.connection.execute(settings).fetchall()[0][0])


def fair_share(most: str) -> str:
    """`most` is DuckDB's own default, as it prints it."""
    size = _bytes(most)
    return f"{min(size, max(LEAST_LIMIT, int(size * _SHARE / _DUCKDB_SHARE)))}B"


def _bytes(printed: str) -> int:
    amount, unit = printed.split()
    return int(float(amount) * 1024 ** _UNITS.index(unit))


def shared_instance(limits: Limits) -> Instance:
    """For connections that make only temporary things. They share a database, which takes 30 ms to start."""
    return _shared_instance(limits, os.getpid())


@cache
def _shared_instance(limits: Limits, process: int) -> Instance:
    """Keyed by process, since a forked child has none of the database's threads."""
    return Instance(limits)
