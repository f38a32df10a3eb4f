"""The questions that a learner puts to its test: each asked once, counted, and kept as evidence."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.independence.interface import Indices
from causaldb.model import RelationalVariable

P = TypeVar("P")


class RelationalTest(Protocol[P]):
    """An oracle, or a test on data."""

    def prepare(self, variable: RelationalVariable) -> P:
        """Whatever tests can share about a variable. Called once for each, when it is first needed."""

    def p_value(self, near: P, far: P, given: Sequence[P]) -> float:
        """`near` is an attribute of the base item itself. NaN, for cannot tell, separates nothing."""


class CachedTest:
    """Also the skeleton search's `IndependenceTest`, whose variables are the numbers in `sides`."""

    batch = 512
    """Large, to spare the search's overhead: a query whose pair is already separated is not put to the test."""

    def __init__(
        self,
        candidates: Collection[Sequence[tuple[RelationalVariable, RelationalVariable]]],
        test: RelationalTest[Any],
        alpha: float,
        watch: Callable[[int], None] | None = None,
    ) -> None:
        """Each candidate is one or two sides, an effect and its cause. `watch` is told the tests so far."""
        distinct = {variable for sides in candidates for side in sides for variable in side}
        self._named = sorted(distinct, key=lambda v: (len(v.path.stops), v.path.stops, v.attribute))
        self.alpha, self._test, self._watch = alpha, test, watch
        self.variables = range(len(self._named))
        self._number = {variable: number for number, variable in enumerate(self._named)}
        self._prepared: dict[int, object] = {}
        self._answers: dict[tuple[int, int], dict[tuple[int, ...], float]] = {}
        self.sides = [[(self._number[near], self._number[far]) for near, far in each] for each in candidates]
        self._other_side = {each[1]: each[0] for each in self.sides if len(each) > 1}
        self.tests = 0

    def p_values(self, queries: Indices) -> Floats:
        p_values, parted = [], None
        for x, y, *given in queries.tolist():
            p_values.append(0.0 if (x, y) == parted else self._answer(x, y, tuple(sorted(given))))
            if p_values[-1] > self.alpha:
                parted = (x, y)
        return np.array(p_values, dtype=float)

    def p_value(
        self, near: RelationalVariable, far: RelationalVariable, given: Sequence[RelationalVariable]
    ) -> float:
        x, y, *others = map(self._numbered, (near, far, *given))
        return self._answer(x, y, tuple(sorted(others)))

    def answers(self, near: RelationalVariable, far: RelationalVariable) -> Mapping[tuple[int, ...], float]:
        """The p-values so far for two variables, by the numbers of the given ones."""
        x, y = self._numbered(near), self._numbered(far)
        return self._answers.get((x, y) if x < y else (y, x), {})

    def named(self, numbers: tuple[int, ...]) -> tuple[RelationalVariable, ...]:
        return tuple(self._named[number] for number in numbers)

    def _numbered(self, variable: RelationalVariable) -> int:
        number = self._number.setdefault(variable, len(self._named))
        if number == len(self._named):
            self._named.append(variable)
        return number

    def _answer(self, x: int, y: int, given: tuple[int, ...]) -> float:
        asked = self._answers.setdefault((x, y) if x < y else (y, x), {})
        if given not in asked:
            # With nothing given, a dependency's two sides ask the same thing.
            if not given and (x, y) in self._other_side:
                asked[given] = self._answer(*self._other_side[x, y], given)
                return asked[given]
            prepared = self._prepared
            for number in (x, y, *given):
                if number not in prepared:
                    prepared[number] = self._test.prepare(self._named[number])
            asked[given] = float(self._test.p_value(prepared[x], prepared[y], [prepared[z] for z in given]))
            self.tests += 1
            if self._watch:
                self._watch(self.tests)
        return asked[given]
