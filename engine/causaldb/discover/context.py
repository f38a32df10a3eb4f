"""Columns that say which experiment or site a row came from, as in joint causal inference (Mooij, Magliacane and
Claassen 2020). Nothing causes them, how they go together is by design, and every test is given them."""

from collections.abc import Sequence

import numpy as np

from causaldb.independence.counts import Contingency
from causaldb.independence.deletion import given_only
from causaldb.independence.interface import Floats, IndependenceTest, Indices


def redundant(test: IndependenceTest[str], context: Sequence[str]) -> list[str]:
    """The contexts that the later ones determine, as with a full set of indicators. Each is a reference level."""
    kept = [test.variables.index(name) for name in context if name in test.variables]
    others = [at for at in range(len(test.variables)) if at not in kept][:1]
    dropped = []
    for at in kept[:-1] * len(others):
        rest = [each for each in kept if each != at]
        with_it, without = (test.p_values(np.array([[at, *others, *given]]))[0] for given in (rest, []))
        if np.isnan(with_it) and not np.isnan(without) and not isinstance(test, Contingency):
            kept = rest
            dropped.append(test.variables[at])
    return dropped


class WithinContexts:
    def __init__(self, test: IndependenceTest[str], context: Sequence[str]) -> None:
        self.variables, self.batch, self._test = test.variables, test.batch, test
        self._context = np.flatnonzero(np.isin(test.variables, context))

    def p_values(self, queries: Indices) -> Floats:
        added = np.tile(self._context, (len(queries), 1))
        is_new = (added[:, :, None] != queries[:, None, :]).all(axis=2)
        kept = np.hstack([np.ones(queries.shape, dtype=bool), is_new])
        return given_only(self._test, np.hstack([queries, added]), kept)
