"""Which unshielded triples a - c - b are v-structures, and how sure each verdict is.

The rules are the classic one, the conservative (Ramsey, Zhang and Spirtes 2006), the majority (Colombo and
Maathuis 2014) and the largest p-value (Ramsey 2016). "vote" is the majority among small sets, with ties
broken by the largest p-value.
"""

from dataclasses import dataclass
from itertools import combinations, count

import numpy as np

from causaldb.discover.adjacency import Adjacency
from causaldb.discover.budget import Budget
from causaldb.discover.subsets import Pools, subsets
from causaldb.frames.frame import Floats
from causaldb.independence.interface import Indices, Mask

RULES = ("vote", "max", "majority", "conservative", "separator")


@dataclass(frozen=True)
class Triples:
    """Each unshielded triple `a, c, b`. One that is neither a collider nor a non-collider is ambiguous."""

    nodes: Indices
    collider: Mask
    non_collider: Mask
    confidence: Floats
    """That it is a collider: p / (p + q), for the best p-values of a ⟂ b without c and with it."""
    support: Floats
    """That p, which ranks colliders of equal confidence."""


def judge(budget: Budget, state: Adjacency, rule: str) -> Triples:
    nodes = _unshielded(state.adjacent)
    # A context is no collider, and the edges from two contexts have their arrowheads already.
    nodes = nodes[~state.context[nodes[:, 1]] & ~state.context[nodes[:, ::2]].all(axis=1)]
    a, c, b = nodes.T
    stage = state.stage[a, b]
    collider, non_collider = np.zeros((2, len(nodes)), dtype=bool)
    best = np.zeros((2, len(nodes)))  # Without c, and with it.
    votes = np.zeros((2, len(nodes)))
    if rule != "separator":
        _retest(budget, state, nodes, rule, best, votes)
        score = {"max": best, "vote": votes + best / 2}.get(rule, votes)
        collider, non_collider = score[0] > score[1], score[1] > score[0]
        if rule == "conservative":
            collider, non_collider = collider & (votes[1] == 0), non_collider & (votes[0] == 0)
    # Where no set of neighbours separates the ends any longer, the set that the search found decides.
    unsettled = votes.sum(axis=0) == 0
    collider[unsettled] = non_collider[unsettled] = False
    for number in np.unique(stage[unsettled & (stage >= 0)]):
        separations, which = state.separations[number], np.flatnonzero(unsettled & (stage == number))
        place = state.place[a[which], b[which]]
        queries = separations.queries[place]
        inside = (queries[:, 2:] == c[which, None]).any(axis=1)
        collider[which], non_collider[which] = ~inside, inside
        best[inside.astype(np.intp), which] = separations.p_values[place]
        if budget.sampled and budget.reaches(queries.shape[1] - 1):
            opened = budget.p_values(np.column_stack([queries, c[which]])[~inside])
            best[1, which[~inside]] = np.nan_to_num(opened)
    incompatible = unsettled & (stage < 0) & state.incompatible[a, b]
    pointed = state.ruled_out[c, a] & state.ruled_out[c, b]
    collider, non_collider = collider | incompatible & pointed, non_collider | incompatible & ~pointed
    total = best.sum(axis=0)
    confidence = np.divide(best[0], total, out=np.full(len(nodes), 0.5), where=total > 0)
    # Rounding keeps the order of the rows, which moves the last digits, from breaking ties.
    return Triples(nodes, collider, non_collider, confidence.round(7), best[0].round(7))


def _unshielded(adjacent: Mask) -> Indices:
    """Sorted by their ends."""
    around = [np.flatnonzero(row).tolist() for row in adjacent]
    paths = [(a, c, b) for c, others in enumerate(around) for a, b in combinations(others, 2)]
    nodes = np.array(paths, dtype=np.intp).reshape(-1, 3)
    nodes = nodes[~adjacent[nodes[:, 0], nodes[:, 2]]]
    return nodes[np.lexsort((nodes[:, 2], nodes[:, 0]))]


def _retest(budget: Budget, state: Adjacency, nodes: Indices, rule: str, best: Floats, votes: Floats) -> None:
    """Tests the ends of each triple given the sets of either's neighbours, and fills `best` and `votes`."""
    n = len(state.adjacent)
    ends, first, sharing = np.unique(nodes[:, 0] * n + nodes[:, 2], return_index=True, return_counts=True)
    a, b = np.divmod(ends, n)
    x, y, first, sharing = np.append(a, b), np.append(b, a), np.tile(first, 2), np.tile(sharing, 2)
    pools = Pools(x, y, state.adjacent & ~state.context, x, np.append(np.full(len(a), -1), a))
    # Keeping to sets at most two larger than the smallest that separates spares a hub most of its subsets.
    sizes = np.array([separations.queries.shape[1] for separations in state.separations] + [n])
    largest = sizes[state.stage[x, y]] if rule in ("vote", "max") else np.full(len(x), n)
    for order in count():
        wanted = largest >= order
        planned = pools.counts(order)[wanted].sum(dtype=float)
        if not planned or not budget.reaches(order):
            return
        budget.afford(order, planned / 2)
        for pair, queries in subsets(pools, order, max(budget.batch, 256), wanted):
            p_values = np.fmax(budget.p_values(queries), 0)
            times = sharing[pair]
            query = np.repeat(np.arange(len(pair)), times)
            triple = np.repeat(first[pair] - np.cumsum(times) + times, times) + np.arange(len(query))
            inside = (queries.T[2:].take(query, axis=1) == nodes[triple, 1]).any(axis=0)
            cell = inside * len(nodes) + triple
            np.maximum.at(best.reshape(-1), cell, p_values[query])
            np.add.at(votes.reshape(-1), cell[p_values[query] > budget.level(order)], 1.0)
