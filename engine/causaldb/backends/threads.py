"""Cores go to whole batches of rows. Numerical libraries' own threads would only fight them and the engine's."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import lru_cache, partial
from typing import TypeVar

from threadpoolctl import ThreadpoolController

A = TypeVar("A")
B = TypeVar("B")

MOST_WORKERS = 8
"""Each holds a batch and its model's columns, and beyond this many they wait for the interpreter."""


class _OneBlasThread:
    """The limit holds for the whole process, so the last thread to leave lifts it."""

    def __init__(self) -> None:
        self._lock, self._users, self._limit = threading.Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(_loaded("blas").limit(limits=1))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


one_blas_thread = _OneBlasThread()


@contextmanager
def mapped(function: Callable[[A], B], items: Iterable[A], workers: int) -> Iterator[Iterator[B]]:
    """The results in order, with no more items in hand than there are workers."""

    def results() -> Iterator[B]:
        pending: deque[Future[B]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    # Libraries are listed before any worker starts: listing them while another thread imports one can deadlock.
    one_thread = partial(_loaded("openmp").limit, limits=1)
    with one_blas_thread, ThreadPoolExecutor(workers, "causaldb", one_thread) as pool:
        yield results()


def _loaded(api: str) -> ThreadpoolController:
    return _libraries(len(sys.modules)).select(user_api=api)


@lru_cache(1)
def _libraries(modules: int) -> ThreadpoolController:
    """Listing them takes milliseconds, so it is done again only after an import."""
    return ThreadpoolController()
