"""A connection to PostgreSQL, through ADBC."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa

from causaldb.backends.server import Unfit
from causaldb.backends.source import library
from causaldb.errors import DataError

_COPY = "adbc.postgresql.use_copy"


class Link:
    """Its statements share one read-only snapshot, from the first until `release`."""

    def __init__(self, address: str, begin: str, secrets: Sequence[str] = ()) -> None:
        self._driver = library("adbc_driver_postgresql.dbapi", "postgresql")
        self._address, self._begin, self._secrets = address, begin, secrets
        self._connection: Any = None
        self._cursor: Any = None

    @property
    def is_open(self) -> bool:
        return self._cursor is not None

    def rows(self, statement: str, *parameters: str) -> list[tuple[Any, ...]]:
        with self._explained():
            # The driver fetches by COPY, which takes only a plain query.
            self._snapshot().adbc_statement.set_options(**{_COPY: False})
            return list(self._snapshot().execute(statement, parameters or None).fetchall())

    def batches(self, statement: str) -> Iterator[pa.RecordBatch]:
        with self._explained():
            self._snapshot().adbc_statement.set_options(**{_COPY: True})
            with self._snapshot().execute(statement).fetch_record_batch() as reader:
                yield from reader

    def cancel(self) -> None:
        with suppress(
            self._driver.Error, AttributeError
        ):  # Not every driver can, and nothing may be running.
            self._cursor.adbc_cancel()

    def release(self) -> None:
        """Closing, unlike a rollback, also recovers from a lost server and a half-read result."""
        for resource in self._cursor, self._connection:
            if resource is not None:
                with suppress(self._driver.Error):
                    resource.close()
        self._connection = self._cursor = None

    def _snapshot(self) -> Any:
        if self._cursor is None:
            self._connection = self._driver.connect(self._address, autocommit=True)
            self._cursor = self._connection.cursor()
            self._cursor.executescript(f"{self._begin}; SAVEPOINT snapshot")
        return self._cursor

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self._driver.Error, OSError, pa.ArrowException) as error:
            reason = str(error).strip()
            for secret in self._secrets:
                reason = reason.replace(secret, "***")
            error.args = ()  # It stays reachable as the context of the next one.
            kind = DataError
            with suppress(self._driver.Error, AttributeError):
                # After one failure PostgreSQL refuses every statement, and so a job's other questions.
                self._cursor.executescript("ROLLBACK TO SAVEPOINT snapshot")
                kind = DataError if "cancel" in reason else Unfit
            raise kind(f"Cannot read the database. {reason}") from None
