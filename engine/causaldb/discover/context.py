"""Columns that say which experiment or site a row came from, as in joint causal inference (Mooij, Magliacane and
Claassen 2020). Nothing causes them, how they go together is by design, and every test is given them."""

from collections.abc import Sequence
from itertools import combinations, compress

import numpy as np

from causaldb.frames.frame import Floats
from causaldb.graph.edges import Pair
from causaldb.independence.counts import Contingency
from causaldb.independence.deletion import DeletingTest, given_only
from causaldb.independence.flat import COUNTING, Prepared
from causaldb.independence.interface import IndependenceTest, Indices
from causaldb.independence.knowledge import Knowledge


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


def determined(prepared: Prepared, known: Knowledge) -> list[str]:
    """The variables that are constant within each context, such as a site's size. They would stand in for it."""
    if not known.context or prepared.method in COUNTING:
        return []
    test = WithinContexts(prepared.test, sorted(known.context))
    others = np.flatnonzero(~np.isin(test.variables, sorted(known.context)))
    # A variable can be tested against itself just if the contexts leave it something to vary by.
    return [test.variables[at] for at in others[np.isnan(test.p_values(np.column_stack([others, others])))]]


def unseen_pairs(prepared: Prepared, known: Knowledge) -> list[Pair]:
    """The pairs that never vary together within a context, or on the same rows. Nothing in the data joins them."""
    test: IndependenceTest[str] = prepared.test
    # A contingency table also cannot tell where its cells are merely sparse.
    if known.context and prepared.method not in COUNTING:
        test = WithinContexts(test, sorted(known.context))
    elif not isinstance(test, DeletingTest):
        return []
    pairs = [
        (a, b)
        for a, b in combinations(test.variables, 2)
        if not ({a, b} <= known.context or {(a, b), (b, a)} & known.required)
    ]
    number = {name: at for at, name in enumerate(test.variables)}
    queries = np.array([(number[a], number[b]) for a, b in pairs], dtype=np.intp)
    return list(compress(pairs, np.isnan(test.p_values(queries)))) if pairs else []


class WithinContexts:
    def __init__(self, test: IndependenceTest[str], context: Sequence[str]) -> None:
        self.variables, self.batch, self._test = test.variables, test.batch, test
        self._context = np.flatnonzero(np.isin(test.variables, context))

    def p_values(self, queries: Indices) -> Floats:
        added = np.tile(self._context, (len(queries), 1))
        is_new = (added[:, :, None] != queries[:, None, :]).all(axis=2)
        kept = np.hstack([np.ones(queries.shape, dtype=bool), is_new])
        return given_only(self._test, np.hstack([queries, added]), kept)
