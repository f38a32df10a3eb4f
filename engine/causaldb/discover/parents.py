"""Ruling out parents by low-order independences, the step that flowPC and LOCI (Wienöbst and Liśkiewicz 2020) share.

If a ⟂ b | Z, and c outside Z depends on b given Z, then c -> a would carry that dependence on to a. So c is no
parent of a. docs/discovery.md has the proofs.
"""

from collections.abc import Callable
from itertools import combinations
from math import comb

import numpy as np

from causaldb.discover.adjacency import Adjacency, thin_out
from causaldb.discover.budget import Budget
from causaldb.discover.skeleton import Separations, separate
from causaldb.discover.subsets import Pools
from causaldb.independence.interface import Indices

_CELLS = 1 << 20
_SPARED = 2


def spare_tests(budget: Budget, state: Adjacency, independences: Indices) -> None:
    """flowPC's step after each order. Its checks on a sample keep to the depth."""
    order = independences.shape[1] - 2
    if not budget.sampled or budget.reaches(order + 1):
        _rule_out_parents(budget, state, independences)
        _part_incompatible(budget, state, 0, lambda size: size > order and budget.reaches(size))


def approximate(budget: Budget, state: Adjacency) -> None:
    """LOCI by PC: only the independences that PC finds up to the budget's depth are used."""

    def after_order(budget: Budget, state: Adjacency, independences: Indices) -> None:
        _rule_out_parents(budget, state, independences)
        _part_incompatible(budget, state, _SPARED)

    thin_out(budget, state, rule_out=after_order)


def _rule_out_parents(budget: Budget, state: Adjacency, independences: Indices) -> None:
    """Draws what follows from queries `a, b, *Z` that were found independent, for the neighbours of a and b."""
    order = independences.shape[1] - 2
    both = np.vstack([independences, independences[:, [1, 0, *range(2, order + 2)]]])
    step = max(1, min(budget.batch, _CELLS // len(state.adjacent)))
    for start in range(0, len(both), step):
        queries = both[start : start + step]
        a = queries[:, 0]
        suspects = state.adjacent[a] & ~(state.ruled_out[:, a] | state.required[:, a]).T
        np.put_along_axis(suspects, queries, False, axis=1)
        query, c = np.nonzero(suspects)
        queries = queries[query]
        if order == 0:
            dependent = state.stage[c, queries[:, 1]] != 0
        else:
            dependent = budget.p_values(np.column_stack([c, queries[:, 1:]])) <= budget.level(order)
        _rule_out(budget, state, queries[dependent], c[dependent])


def exhaust(budget: Budget, state: Adjacency) -> None:
    """Exact LOCI: tests every pair given every set up to the budget's depth, and rules out all that follows."""
    n = len(state.adjacent)
    orders = range(min(budget.depth or 0, n - 2) + 1)
    budget.afford(orders[-1] if orders else 0, sum(comb(n, 2) * comb(n - 2, order) for order in orders))
    fixed = state.required | state.required.T
    evidence = []
    for order in orders:
        i, j = np.triu_indices(n - order, 1)
        for given in combinations(range(n), order):
            rest = np.delete(np.arange(n), given)
            a, b = rest[i], rest[j]
            queries = np.column_stack([a, b, np.tile(np.array(given, dtype=np.intp), (len(a), 1))])
            p_values = budget.p_values(queries)
            independent = (p_values > budget.level(order)) & ~fixed[a, b]
            new = np.flatnonzero(independent & state.adjacent[a, b])
            if len(new):
                state.record(Separations(new, queries[new], p_values[new]))
            evidence.append(
                (given, rest, np.packbits([independent, p_values <= budget.level(order)], axis=1))
            )
    for given, rest, bits in evidence:
        # Each order adds chance independences, so pairs are parted while the evidence is cleanest.
        if given and given == tuple(range(len(given))):
            _part_incompatible(budget, state, _SPARED)
        i, j = np.triu_indices(len(rest), 1)
        verdicts = np.zeros((2, n, n), dtype=bool)
        verdicts[:, rest[i], rest[j]] = verdicts[:, rest[j], rest[i]] = np.unpackbits(bits, 1, len(i))
        c, a = np.nonzero(state.adjacent & ~state.ruled_out & ~state.required)
        edge, b = np.nonzero(verdicts[0, a] & verdicts[1, c])
        queries = np.column_stack([a[edge], b, np.tile(np.array(given, dtype=np.intp), (len(b), 1))])
        _rule_out(budget, state, queries, c[edge])
    _part_incompatible(budget, state, _SPARED)
    state.drop_forbidden()


def _part_incompatible(
    budget: Budget, state: Adjacency, spared: int, allowed: Callable[[int], bool] = bool
) -> None:
    """Removes the edges that can point neither way.

    In a sample, paths that nearly cancel pass for independences. So a pair keeps its edge if it stays dependent
    given the possible parents of either node, or all but up to `spared`. Large sets make a test miss
    dependence, not invent it, so this veto is safe where removal by such a test alone would not be.
    """
    suspected = state.adjacent & state.ruled_out & state.ruled_out.T
    if budget.sampled:
        x, y = np.nonzero(np.triu(suspected))
        parents = (state.adjacent & ~state.ruled_out & ~state.forbidden).T
        sizes = parents.sum(axis=1)
        for order in filter(allowed, range(sizes.max(initial=0), 0, -1)):
            for a, b in ((x, y), (y, x)):
                live = np.flatnonzero(
                    state.adjacent[a, b] & (order <= sizes[a]) & (sizes[a] <= order + spared)
                )
                pools = Pools(a[live], b[live], parents, a[live], np.full(len(live), -1))
                if separations := separate(budget, live, [pools], order):
                    state.record(separations)
        suspected &= ~state.adjacent
    state.incompatible |= suspected
    state.adjacent &= ~suspected


def _rule_out(budget: Budget, state: Adjacency, queries: Indices, c: Indices) -> None:
    queries, c = queries[~state.context[c]], c[~state.context[c]]  # A context is inside every set.
    if budget.sampled:
        # In a sample, a weak dependence between b and c often fades to nothing along c -> a. If c really is no
        # parent, then conditioning on it makes a and b dependent. The level allows for the number of such tests.
        level = budget.level(queries.shape[1] - 2) / len(state.adjacent) ** 2
        opened = budget.p_values(np.column_stack([queries, c])) <= level
        queries, c = queries[opened], c[opened]
    state.ruled_out[c, queries[:, 0]] = True
