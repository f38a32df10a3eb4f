"""The short rule with the greatest total gain: a policy tree (Athey and Wager 2021), searched on histograms.

Each split is chosen by looking two levels ahead, which for a depth of two is an exhaustive search.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray

from causaldb.frames.frame import Floats, Integers

Mask = NDArray[np.bool_]
Bound = tuple[int, int, bool]
"""A covariate, a bin, and whether an item must be at or below it, as against above."""
Rule = list[list[Bound]]
"""An item is treated if it meets all the bounds of any one."""

_EVIDENCE = 2.0
"""In standard errors. A split that gains less is not worth the longer rule."""
_MOST_SEARCHED = 16
_PRICES = 8


@dataclass(frozen=True)
class Binned:
    bins: Integers
    """A row for each covariate."""
    gain: Floats
    """Weighted, and zero for an item that may not be learned from."""
    weight: Floats
    """Each item's share of all."""

    def only(self, rows: Mask) -> "Binned":
        return Binned(self.bins[:, rows], self.gain[rows], self.weight[rows])

    def treated(self, rule: Rule) -> Mask:
        met = np.zeros(len(self.gain), bool)
        for bounds in rule:
            tests = [(self.bins[at] <= cut) == below for at, cut, below in bounds]
            met |= np.logical_and.reduce([np.ones(len(met), bool), *tests])
        return met


def best_rule(items: Binned, depth: int, budget: float) -> Rule:
    searched = _promising(items)
    tables = _Tables(items, searched)
    free = _tree(items, searched, depth, tables.gain)
    if items.weight @ items.treated(free) <= budget:
        return free
    # The best single region that fits, against trees that pay a price for each item that they treat.
    candidates = [[], tables.best_region(budget, depth)]
    learned = items.weight * (items.gain != 0)
    low, high = 0.0, 4 * float(np.sqrt(np.sum(items.gain**2) * 20) + abs(items.gain.sum())) / learned.sum()
    while (rule := _priced(items, searched, depth, high)) and items.weight @ items.treated(rule) > budget:
        low, high = high, 4 * high
    for _ in range(_PRICES):
        candidates.append(rule if items.weight @ items.treated(rule) <= budget else [])
        rule = _priced(items, searched, depth, price := (low + high) / 2)
        low, high = (low, price) if items.weight @ items.treated(rule) <= budget else (price, high)
    return max(candidates, key=lambda rule: float(items.gain @ items.treated(rule)))


def _priced(items: Binned, searched: Sequence[int], depth: int, price: float) -> Rule:
    paying = Binned(items.bins, items.gain - price * items.weight * (items.gain != 0), items.weight)
    return _tree(paying, searched, depth)


def _promising(items: Binned) -> list[int]:
    """The covariates along which the cumulative gain departs furthest from its mean."""
    learned = items.weight * (items.gain != 0)
    centred = items.gain - learned * items.gain.sum() / max(learned.sum(), 1e-300)
    cusums = [np.abs(np.cumsum(np.bincount(bins, centred))).max() for bins in items.bins]
    return sorted(np.argsort(np.negative(cusums), kind="stable")[:_MOST_SEARCHED].tolist())


def _cumulative(items: Binned, searched: Sequence[int], values: Floats) -> Floats:
    """At [a, b, i, j]: the sum over the items at or below bin i of covariate a, and bin j of b."""
    size = int(items.bins.max(initial=0)) + 1
    sums = np.zeros((len(searched), len(searched), size, size))
    for a, b in combinations_with_replacement(range(len(searched)), 2):
        cell = items.bins[searched[a]] * size + items.bins[searched[b]]
        sums[a, b] = np.bincount(cell, values, size * size).reshape(size, size).cumsum(0).cumsum(1)
        sums[b, a] = sums[a, b].T
    return sums


def _quadrants(sums: Floats) -> Floats:
    """With two more axes in front: below or above in the first covariate, and in the second."""
    first, second, whole = sums[..., -1:], sums[..., -1:, :], sums[..., -1:, -1:]
    return np.array([[sums, first - sums], [second - sums, whole - first - second + sums]])


def _first_best(values: Floats) -> tuple[int, ...]:
    """Rounding must not choose among equals."""
    place = np.argmax(values >= values.max() - 1e-9 * abs(values.max()))
    return tuple(map(int, np.unravel_index(place, values.shape)))


class _Tables:
    def __init__(self, items: Binned, searched: Sequence[int]) -> None:
        self.items, self.searched = items, searched
        self.gain = _cumulative(items, searched, items.gain)

    def best_region(self, budget: float, depth: int) -> Rule:
        if not self.searched:
            return []
        shares = _quadrants(_cumulative(self.items, self.searched, self.items.weight))
        gains = np.where(shares <= budget, _quadrants(self.gain), -np.inf)
        # The last bin bounds nothing.
        simple = gains[:, 0, :, 0, :, -1]
        side, a, i = _first_best(simple)
        single: Rule = [[(self.searched[a], i, not side)]]
        side, other, a, b, i, j = _first_best(gains)
        double: Rule = [[(self.searched[a], i, not side), (self.searched[b], j, not other)]]
        return double if depth > 1 and gains.max() > simple.max() * (1 + 1e-9) else single


def _tree(items: Binned, searched: Sequence[int], depth: int, sums: Floats | None = None) -> Rule:
    plain: Rule = [[]] if items.gain.sum() > 0 else []
    if not (depth and searched and items.gain.any()):
        return plain
    if depth > 1:
        sums = _cumulative(items, searched, items.gain) if sums is None else sums
        worth = _quadrants(sums).clip(0).sum(axis=1).max(axis=(2, 4)).sum(axis=0)
        candidates = [_split(items, searched, depth, *_first_best(worth)), _tree(items, searched, 1)]
        return candidates[0] if _is_better(items, *candidates) else candidates[1]
    size = int(items.bins.max()) + 1
    below = np.array([np.bincount(items.bins[at], items.gain, size).cumsum() for at in searched])
    rule = _split(items, searched, 1, *_first_best(below.clip(0) + (below[:, -1:] - below).clip(0)))
    return rule if _is_better(items, rule, plain) else plain


def _split(items: Binned, searched: Sequence[int], depth: int, place: int, cut: int) -> Rule:
    at = searched[place]
    below, above = (
        _tree(items.only((items.bins[at] <= cut) == side), searched, depth - 1) for side in (True, False)
    )
    if below == above:
        return below
    # Beside a side that is treated whole, the other needs no bound.
    return [
        [*[(at, cut, side)] * (other != [[]]), *bounds]
        for side, rule, other in ((True, below, above), (False, above, below))
        for bounds in rule
    ]


def _is_better(items: Binned, rule: Rule, simpler: Rule) -> bool:
    changes = items.gain * (items.treated(rule).astype(float) - items.treated(simpler))
    return bool(changes.sum() > _EVIDENCE * np.sqrt(changes @ changes))
