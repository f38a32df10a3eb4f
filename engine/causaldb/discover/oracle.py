"""A graph that answers independence tests by separation."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.graph import Graph, connected
from causaldb.independence.interface import Indices


class Oracle:
    batch = 1

    def __init__(self, g: Graph, variables: Sequence[str]) -> None:
        self.variables = tuple(variables)
        number = {name: i for i, name in enumerate(variables)}
        self._joined = np.zeros((len(number), len(number)), dtype=bool)
        for a, _, b in g.edges:
            if a in number and b in number:
                self._joined[number[a], number[b]] = self._joined[number[b], number[a]] = True
        # A search asks about each neighbour of x given the same set, and one walk from x answers them all.
        self._reached = lru_cache(maxsize=1 << 14)(partial(connected, g))

    def p_values(self, queries: Indices) -> Floats:
        # Most of a search's tests are spent on true edges, which nothing separates.
        apart = np.flatnonzero(~self._joined[queries[:, 0], queries[:, 1]])
        p_values = np.zeros(len(queries))
        for row, query in zip(apart, queries[apart].tolist(), strict=True):
            x, y, *given = (self.variables[i] for i in query)
            p_values[row] = y not in self._reached(x, tuple(given))
        return p_values
