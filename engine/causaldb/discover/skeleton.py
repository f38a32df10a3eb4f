"""The one skeleton search: order-independent PC (Colombo and Maathuis 2014) over any kind of candidate edge.

A candidate has two sides, each a pair `target, neighbour`. A flat edge a - b has the sides (a, b) and (b, a);
a relational dependency has itself and its reverse. A side is tested given the target's other neighbours.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from causaldb.discover.budget import Budget
from causaldb.discover.subsets import Pools, subsets
from causaldb.frames.frame import Floats
from causaldb.independence.interface import Indices, Mask


@dataclass(frozen=True)
class Separations:
    """The candidates that one order removed, each with the query that did it and its p-value."""

    candidates: Indices
    queries: Indices
    p_values: Floats


def thin(
    budget: Budget,
    sides: Indices,
    doubted: Mask,
    pooled: Mask,
    after_order: Callable[[Separations], None] | None = None,
) -> list[Separations]:
    """Removes the candidates that neighbours separate. `sides[candidate, side]` is a target and its neighbour.

    Only `doubted` candidates are tested, and only the neighbours on `pooled` sides are conditioned on.
    Both masks are cleared as candidates fall. `after_order` may clear more.
    """
    is_target = np.bincount(sides[:, :, 0].ravel()) > 0
    rows = (np.cumsum(is_target) - 1)[sides[:, :, 0]]
    # Where both sides ask about the same two variables, the second need not repeat the first's sets.
    a, b, c, d = sides.reshape(-1, 4).T
    repeats = (a == d) & (b == c) | (a == c) & (b == d)
    separations = []
    for order in count():
        if not budget.reaches(order):
            break
        members = np.zeros((is_target.sum(), len(budget.variables)), dtype=bool)
        members[rows[pooled], sides[:, :, 1][pooled]] = True
        live = np.flatnonzero(doubted)
        near, far, row = sides[live, 0], sides[live, 1], rows[live]
        pools = [
            Pools(near[:, 0], near[:, 1], members, row[:, 0], np.full(len(live), -1)),
            Pools(far[:, 0], far[:, 1], members, row[:, 1], np.where(repeats[live], row[:, 0], -1)),
        ]
        budget.expect(order, sum(pool.counts(order).sum(dtype=float) for pool in pools))
        removed = separate(budget, live, pools, order)
        if removed is None:
            break
        doubted[removed.candidates] = pooled[removed.candidates] = False
        separations.append(removed)
        if after_order:
            after_order(removed)
    return separations


def separate(budget: Budget, candidates: Indices, pools: Sequence[Pools], order: int) -> Separations | None:
    """Each candidate's first separating set of one size. None if no pool is that large."""
    if not any(pool.counts(order).any() for pool in pools):
        return None
    wanted = np.ones(len(candidates), dtype=bool)
    best = np.zeros(len(candidates))
    separating = np.empty((len(candidates), order + 2), dtype=np.intp)
    for pool in pools:
        for pair, queries in subsets(pool, order, budget.batch, wanted):
            p_values = budget.p_values(queries)
            hits = np.flatnonzero(p_values > budget.level(order))
            if len(hits):
                hits = hits[np.diff(pair[hits], prepend=-1) > 0]
                wanted[pair[hits]] = False
                best[pair[hits]], separating[pair[hits]] = p_values[hits], queries[hits]
    return Separations(candidates[~wanted], separating[~wanted], best[~wanted])
