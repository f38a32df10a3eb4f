"""Waiting for the engine: Ctrl-C stops the work at once, and long work shows a progress bar."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from importlib.util import find_spec
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.progress import Progress

T = TypeVar("T")

_TICK = 0.1
_PATIENCE = 2.0


def wait(work: Callable[[], T], interrupt: Callable[[], object], tick: Callable[[], None]) -> T:
    """The result of `work`. It runs in another thread, since a thread inside the engine gets no signals."""
    outcome: Future[T] = Future()

    def run() -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

    worker = threading.Thread(target=run, name="causaldb", daemon=True)
    try:
        worker.start()
        while not _finishes(outcome):
            tick()
    except BaseException:
        # An interrupt that lands between two statements is lost, so it is repeated.
        while not (outcome.cancel() or outcome.done()):
            interrupt()
            _finishes(outcome)
        raise
    return outcome.result()


def _finishes(outcome: Future[T]) -> bool:
    try:
        outcome.exception(_TICK)
    except TimeoutError:
        return False
    return True


class ProgressBar:
    """A line on standard error, once a job has run for two seconds."""

    def __init__(self, wanted: bool | None) -> None:
        # In a notebook, rich draws through ipywidgets.
        in_notebook = "ipykernel" in sys.modules and find_spec("ipywidgets") is not None
        watched = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
        self.wanted = watched if wanted is None else wanted
        self._started = self._drawn = 0.0
        self._progress: Progress | None = None

    def start(self) -> None:
        self._started = time.monotonic()

    def show(self, percent: float) -> None:
        """`percent` is of the running query; a negative one means that the engine cannot tell."""
        now = time.monotonic()
        if self.wanted and now - self._started >= _PATIENCE and now - self._drawn >= _TICK:
            self._drawn, self._progress = now, self._progress or _started()
            words = f"causaldb: working for {now - self._started:.0f} s"
            (task,) = self._progress.tasks
            task.total = 100 if percent >= 0 else None
            self._progress.update(task.id, description=words, completed=max(percent, 0), refresh=True)

    def stop(self) -> None:
        if self._progress:
            self._progress.stop()
            self._progress = None


def _started() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn

    progress = Progress(
        "{task.description}",
        BarColumn(),
        TaskProgressColumn("{task.percentage:.0f}% of this step"),
        console=Console(stderr=True, force_terminal=True, force_interactive=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    progress.add_task("")
    progress.start()
    return progress
