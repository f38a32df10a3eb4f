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

# With what Python and Arrow hold, this keeps a process on a few cores under 2 GB.
_FIRST_LIMIT = 1_000_000_000
_BYTES_A_THREAD = 128_000_000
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
        self.usual_memory = limits.memory_limit or first_limit(most, self.threads)
        try:
            self.connection.execute("SET memory_limit = ?", [self.usual_memory])
        except duckdb.Error as error:
            reason = str(error).partition("\n")[0]
            raise DataError(f"Cannot use these limits. Write memory_limit like '4GB'. {reason}") from None
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'")


def first_limit(most: str, threads: int) -> str:
    """`most` is DuckDB's own default, as it prints it."""
    amount, unit = most.split()
    wanted = max(_FIRST_LIMIT, _BYTES_A_THREAD * threads)
    return f"{min(wanted, int(float(amount) * 1024 ** _UNITS.index(unit)))}B"


def shared_instance(limits: Limits) -> Instance:
    """For connections that make only temporary things. They share a database, which takes 30 ms to start."""
    return _shared_instance(limits, os.getpid())


@cache
def _shared_instance(limits: Limits, process: int) -> Instance:
    """Keyed by process, since a forked child has none of the database's threads."""
    return Instance(limits)
