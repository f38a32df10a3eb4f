"""What a search asks of a conditional independence test, flat or relational, and what a user gets from one."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any, Generic, Protocol, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from causaldb.errors import Error
from causaldb.frames.frame import Floats

V = TypeVar("V", bound=Hashable)
V_co = TypeVar("V_co", bound=Hashable, covariant=True)

Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]


class IndependenceTest(Protocol[V_co]):
    """What a search needs of a test: its variables, and p-values for many queries at once."""

    @property
    def variables(self) -> Sequence[V_co]:
        """What can be tested. Queries name a variable by its position here."""

    @property
    def batch(self) -> int:
        """How many queries are worth asking at once, though some prove needless. 1 if each costs the same."""

    def p_values(self, queries: Indices) -> Floats:
        """A p-value for each row `x, y, *given`. NaN where the data cannot tell, which separates nothing.

        Parameters
        ----------
        queries
            An array of whole numbers: positions in `variables`.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> import numpy as np
        >>> from causaldb import Graph, graph, independence
        >>> g = Graph.parse("dag { a -> b -> c }")
        >>> test = independence.OneByOne(g.nodes, lambda x, y, given: graph.separated(g, x, y, given))
        >>> test.p_values(np.array([[0, 2, 1], [0, 1, 2]])).tolist()  # a, c given b; a, b given c
        [1.0, 0.0]
        """


class OneByOne(Generic[V]):
    """A test made of a function of `x, y, given`, which is asked each question once.

    The function returns a p-value, or True for independent.
    """

    batch = 1

    def __init__(self, variables: Sequence[V], p_value: Callable[[V, V, tuple[V, ...]], float]) -> None:
        self.variables = tuple(variables)
        self._p_value = p_value
        self._known: dict[tuple[int, ...], float] = {}

    def __repr__(self) -> str:
        return f"<OneByOne of {len(self.variables):,} variables, with {len(self._known):,} answers>"

    def p_values(self, queries: Indices) -> Floats:
        """A p-value for each row `x, y, *given`. The function is called only for those that are new.

        Parameters
        ----------
        queries
            An array of whole numbers: positions in `variables`.

        Returns
        -------
        numpy.ndarray

        Examples
        --------
        >>> import numpy as np
        >>> from causaldb import Graph, graph, independence
        >>> g = Graph.parse("dag { a -> b -> c }")
        >>> test = independence.OneByOne(g.nodes, lambda x, y, given: graph.separated(g, x, y, given))
        >>> test.p_values(np.array([[0, 2, 1]])).tolist()  # a and c, given b
        [1.0]
        """
        return np.array([self._answer(*query) for query in queries.tolist()], dtype=float)

    def _answer(self, x: int, y: int, *given: int) -> float:
        key = (min(x, y), max(x, y), *sorted(given))
        if key not in self._known:
            names = self.variables
            answer: object = self._p_value(names[x], names[y], tuple(names[z] for z in key[2:]))
            if not isinstance(answer, Real | np.bool_) or float(answer) < 0 or float(answer) > 1 + 1e-9:
                raise Error(
                    f"The test must return a p-value from 0 to 1, or NaN if it cannot tell. "
                    f"For {names[x]} and {names[y]} it returned {answer!r:.80}."
                )
            self._known[key] = float(answer)
        return self._known[key]


@dataclass(frozen=True, repr=False)
class Independence:
    """The outcome of one test. A small `p_value` is evidence that x and y are dependent."""

    x: str
    y: str
    given: tuple[str, ...]
    method: str
    statistic: float
    p_value: float
    effect_size: float
    """From 0 to 1, on the scale of a correlation. Unlike the statistic it does not grow with the rows."""
    units: int
    notes: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
        """
        return asdict(self)

    def __str__(self) -> str:
        given = f" | {', '.join(self.given)}" if self.given else ""
        head = (
            f"{self.x} ⟂ {self.y}{given}: p = {self.p_value:.3g}, effect size {self.effect_size:.3g} "
            f"({self.method}, statistic {self.statistic:.4g}, {self.units:,} units)"
        )
        return "\n".join([head, *self.notes])

    __repr__ = __str__
