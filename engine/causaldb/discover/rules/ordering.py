"""The order of the attributes that the data support most, and how much worse it is to reverse any two.

An order is a consistent set of orientations. Its support is a penalised Gaussian likelihood, which is the same for
equivalent models, and so pools the evidence of every collider and every set that shares a cause. The search moves one
attribute at a time to its best place (Andrews, Ramsey, Sanchez-Romero, Camchong and Kummerfeld 2023).
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import accumulate
from operator import or_

import numpy as np

from causaldb.frames.frame import Floats

_RIDGE = 1e-6
_TIE = 0.01


@dataclass(frozen=True)
class Term:
    """Columns that may explain an effect, once the attributes that have a bit in `after` have come before it."""

    block: Floats
    penalty: float
    after: int = 0


class Family:
    """Chooses among one effect's terms. Scores are twice the log-likelihood gained, less the penalties."""

    def __init__(self, effect: Floats, fixed: Floats, terms: Sequence[Term], weight: float = 1.0) -> None:
        """Each unit stands for `weight` items."""
        columns = np.hstack([effect, *(term.block for term in terms), fixed])
        gram = columns.T @ columns / max(len(columns), 1) + _RIDGE * np.eye(columns.shape[1])
        free = columns.shape[1] - fixed.shape[1]
        self._gram = _given(gram, list(range(free, len(gram))))[:free, :free]
        self._width, self._items, self._room = effect.shape[1], weight * len(effect), len(effect) // 4
        ends = np.cumsum([self._width, *(term.block.shape[1] for term in terms)])
        self._starts, self._widths = ends[:-1], np.diff(ends)
        self._penalties = np.array([term.penalty for term in terms])
        self._after = [term.after for term in terms]
        self.causes = reduce(or_, self._after, 0)
        self._gains: dict[tuple[int, ...], Floats] = {}
        self._best: dict[int, tuple[float, tuple[int, ...]]] = {}

    def best(self, earlier: int = 0) -> tuple[float, tuple[int, ...]]:
        """The score and the terms chosen, given a bit for each attribute that comes earlier."""
        earlier &= self.causes
        if earlier not in self._best:
            barred = np.array([0.0 if after & earlier == after else -np.inf for after in self._after])
            self._best[earlier] = self._stepwise(barred) if self._width and len(barred) else (0.0, ())
        return self._best[earlier]

    def gain(self, earlier: int) -> float:
        """The score before its penalties."""
        score, chosen = self.best(earlier)
        return score + float(self._penalties[list(chosen)].sum())

    def used(self, earlier: int) -> int:
        """A bit for each attribute behind the terms chosen."""
        return reduce(or_, (self._after[term] for term in self.best(earlier)[1]), 0)

    def _stepwise(self, barred: Floats) -> tuple[float, tuple[int, ...]]:
        """Adds the best term while one helps; then drops or swaps any that should go, and adds again."""
        score, chosen = 0.0, tuple[int, ...]()
        while True:
            for leaving in (None, *chosen):
                rest = tuple(each for each in chosen if each != leaving)
                gains = self._net(rest) + barred
                top = int(gains.argmax())
                change = max(gains[top], 0.0) - (0.0 if leaving is None else gains[leaving])
                if change > _TIE and np.isfinite(change):
                    score, chosen = score + change, tuple(sorted((*rest, top))) if gains[top] > 0 else rest
                    break
            else:
                return score, chosen

    def _net(self, chosen: tuple[int, ...]) -> Floats:
        """What each term would add to those chosen."""
        if chosen not in self._gains:
            used = [at for each in chosen for at in self._span(each)]
            gram, width = _given(self._gram, used), self._width
            fitted = np.linalg.solve(np.linalg.cholesky(gram[:width, :width]), gram[:width])
            left = 1 - (fitted**2).sum(axis=0) / np.maximum(np.diag(gram), _RIDGE / 2)
            logs = np.log(np.maximum(left[self._starts], 1e-12))
            for each in np.flatnonzero(self._widths > 1):
                if each not in chosen:
                    span = slice(self._starts[each], self._starts[each] + self._widths[each])
                    alone, part = gram[span, span], fitted[:, span]
                    logs[each] = np.linalg.slogdet(alone - part.T @ part)[1] - np.linalg.slogdet(alone)[1]
            gains = -self._items * logs - self._penalties
            gains[list(chosen)] = gains[len(used) + self._widths > self._room] = -np.inf
            self._gains[chosen] = gains
        return self._gains[chosen]

    def _span(self, term: int) -> range:
        return range(self._starts[term], self._starts[term] + self._widths[term])


def _given(gram: Floats, used: list[int]) -> Floats:
    if not used:
        return gram
    return np.asarray(gram - gram[:, used] @ np.linalg.solve(gram[np.ix_(used, used)], gram[used]))


@dataclass(frozen=True)
class Orders:
    """Attributes are numbered by their place in `families`. `needs` has a bit for each that must come earlier,
    however indirectly."""

    families: Sequence[Family]
    needs: Sequence[int]
    samples: Sequence[tuple[str, float]]
    """Each attribute's class, and how many items one of its units stands for."""

    def search(self, order: Sequence[int]) -> tuple[list[int], dict[tuple[int, int], float]]:
        """The best order found, and the margin for each cause and effect in it.

        Each reversal is also a fresh start, which can lead out of a local optimum.
        """
        best = self._climbed(sorted(order, key=lambda each: self.needs[each].bit_count()), self.needs)
        while True:
            margins = {}
            for cause, effect in self._pairs(best):
                rival = self._reversed(best, cause, effect)
                if self._score(rival) > self._score(best) + _TIE:
                    best = self._climbed(rival, self.needs)
                    break
                margins[cause, effect] = self._margin(best, rival)
            else:
                return best, margins

    def _pairs(self, order: list[int]) -> Iterator[tuple[int, int]]:
        for effect, earlier in _places(order):
            used = self.families[effect].used(earlier) & ~self.needs[effect]
            yield from ((cause, effect) for cause in order if used >> cause & 1)

    def _reversed(self, order: list[int], cause: int, effect: int) -> list[int]:
        """The best order near this one that has the effect before the cause."""
        early = self.needs[effect] | 1 << effect
        late = sum(1 << each for each, need in enumerate(self.needs) if each == cause or need >> cause & 1)
        needs = [need | (early if late >> each & 1 else 0) for each, need in enumerate(self.needs)]
        start, end = order.index(cause), order.index(effect) + 1
        # Either the effect moves up, with what it needs, or the cause moves down, with what needs it.
        keys = (lambda each: not early >> each & 1, lambda each: late >> each & 1)
        starts = {(*order[:start], *sorted(order[start:end], key=key), *order[end:]): None for key in keys}
        rivals = [self._climbed(list(each), needs) for each in starts]
        return max(rivals, key=self._score)

    def _margin(self, order: list[int], rival: list[int]) -> float:
        """Less two standard errors of what sampling adds. Within a class that cancels, as the units are the same."""
        gains: dict[tuple[str, float], float] = defaultdict(float)
        for sign, some in ((1, order), (-1, rival)):
            for each, earlier in _places(some):
                gains[self.samples[each]] += sign * self.families[each].gain(earlier)
        variance = sum(4 * max(weight - 1, 0) * abs(gain) for (_, weight), gain in gains.items())
        return float(self._score(order) - self._score(rival) - 2 * variance**0.5)

    def _score(self, order: list[int]) -> float:
        return sum(self.families[each].best(earlier)[0] for each, earlier in _places(order))

    def _climbed(self, order: list[int], needs: Sequence[int]) -> list[int]:
        while True:
            before = order
            for each in before:
                order = self._placed(order, each, needs)
            if order == before:
                return order

    def _placed(self, order: list[int], each: int, needs: Sequence[int]) -> list[int]:
        others, bit = [other for other in order if other != each], 1 << each
        totals, lost, earlier = {}, 0.0, 0
        for at, other in enumerate([*others, None]):
            if not needs[each] & ~earlier:
                totals[at] = self.families[each].best(earlier)[0] - lost
            if other is None or needs[other] & bit:
                break
            if totals and (family := self.families[other]).causes & bit:
                lost += family.best(earlier | bit)[0] - family.best(earlier)[0]
            earlier |= 1 << other
        top = max(totals, key=totals.__getitem__)
        if totals[top] - totals[order.index(each)] <= _TIE:
            return order
        return [*others[:top], each, *others[top:]]


def _places(order: list[int]) -> Iterator[tuple[int, int]]:
    """Each attribute, with a bit for each that comes before it."""
    return zip(order, accumulate((1 << each for each in order), initial=0), strict=False)
