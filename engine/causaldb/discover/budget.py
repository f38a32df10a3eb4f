"""A search's budget: its test and significance levels, the limit on tests, and the count of those made."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from numbers import Integral, Real
from typing import TypeAlias

import numpy as np

from causaldb.errors import Error
from causaldb.frames.frame import Floats
from causaldb.independence.interface import IndependenceTest, Indices

Alpha: TypeAlias = float | Sequence[float] | Callable[[int], float]
"""A significance level; or one for each order, the last serving all later ones; or a function of the order."""

MAX_TESTS = 5_000_000
MAX_BATCHES = 10_000
"""A test that is cheap in bulk may pass MAX_TESTS, up to this many of its batches."""


class Budget:
    def __init__(
        self,
        test: IndependenceTest[Hashable],
        alpha: Alpha,
        depth: int | None,
        watch: Callable[[], None] | None = None,
        sampled: bool = True,
    ) -> None:
        """`watch` is called after each batch. A test that is not `sampled` is never wrong."""
        if depth is not None and (not isinstance(depth, Integral) or depth < 0):
            raise Error(f"The largest conditioning set must be a whole number, 0 or more, not {depth!r}.")
        self.variables, self.batch, self.depth = test.variables, test.batch, depth
        self.sampled, self.untestable = sampled, 0
        self._test, self._alpha, self._watch = test, alpha, watch
        self._asked: Counter[int] = Counter()
        self._limit = max(MAX_TESTS, MAX_BATCHES * test.batch)
        self._last_plan = (0, 0.0)

    @property
    def tests(self) -> dict[int, int]:
        return dict(sorted(self._asked.items()))

    def level(self, order: int) -> float:
        return significance(self._alpha, order)

    def reaches(self, order: int) -> bool:
        return self.depth is None or order <= self.depth

    def expect(self, order: int, planned: float) -> None:
        """Refuses an order at once if it would pass the limit, sparing as large a share as the last did."""
        asked = self._asked.total()
        asked_before, planned_before = self._last_plan
        share = min(1.0, (asked - asked_before) / planned_before) if order > 2 and planned_before else 0.0
        self.afford(order, share * planned)
        self._last_plan = (asked, planned)

    def p_values(self, queries: Indices) -> Floats:
        if not len(queries):
            return np.empty(0)
        order = queries.shape[1] - 2
        self.afford(order, len(queries))
        self._asked[order] += len(queries)
        p_values = self._test.p_values(queries)
        self.untestable += int(np.isnan(p_values).sum())
        if self._watch:
            self._watch()
        return p_values

    def afford(self, order: int, tests: float) -> None:
        if self._asked.total() + tests > self._limit:
            raise Error(
                f"Conditioning on {order} variables at a time takes the search past its limit of "
                f"{self._limit:,} tests. Lower the depth to {max(order - 1, 0)}, or use fewer variables."
            )


def significance(alpha: Alpha, order: int) -> float:
    level: object = alpha
    if callable(alpha):
        level = alpha(order)
    elif isinstance(alpha, list | tuple) and alpha:
        level = alpha[min(order, len(alpha) - 1)]
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise Error(f"alpha must lie between 0 and 1, such as 0.01, not {level!r}.")
    return float(level)
