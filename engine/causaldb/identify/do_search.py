"""A search over the rules of do-calculus and of probability (Tikka, Hyttinen and Karvanen 2021).

It derives every distribution that follows from the sources, nearest the question first. Sets are bit masks.
Moving one variable at a time loses nothing, since separation from a set is separation from each member.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from causaldb.graph import Graph, reach
from causaldb.identify.algebra import probability, product, summed
from causaldb.identify.expression import Formula
from causaldb.identify.sources import Regime, projected

MAX_STEPS = 3_000_000


class TooLarge(Exception):
    """The search ran out of steps before it could tell."""


class Term(NamedTuple):
    """P(of | do(do), given). A source's own nodes in `given` say that it is that source's distribution."""

    of: int
    do: int
    given: int


class Step(NamedTuple):
    rule: str
    premises: tuple[Term, ...]


def _bits(mask: int) -> Iterator[int]:
    while mask:
        yield (bit := mask & -mask)
        mask ^= bit


class _Calculus:
    def __init__(self, diagram: Graph, regimes: Sequence[Regime], variables: frozenset[str]) -> None:
        self.g = projected(diagram, variables.union(*(regime.indicators for regime in regimes)))
        self.bit = {node: 1 << at for at, node in enumerate(self.g.nodes)}
        self.variables = self.mask(variables)
        self.indicators = {self.mask(regime.indicators) for regime in regimes}
        self.names = cache(self._names)
        self.cut = cache(lambda into, out_of: self.g.cut(self.names(into), self.names(out_of)))
        self.above = cache(lambda nodes, do: self.mask(self.cut(do, 0).ancestors(self.names(nodes))))
        self.joined = cache(self._joined)

    def mask(self, nodes: frozenset[str]) -> int:
        return sum(self.bit.get(node, 0) for node in nodes)

    def _names(self, mask: int) -> frozenset[str]:
        return frozenset(node for node, bit in self.bit.items() if mask & bit)

    def _joined(self, bit: int, into: int, out_of: int, given: int) -> int:
        """What one node is connected to, once edges are cut."""
        return self.mask(reach(self.cut(into, out_of), self.names(bit), self.names(given)).nodes)

    def consequences(self, term: Term) -> Iterator[tuple[Term, str]]:
        """What follows from one distribution alone. Under "same" its value is unchanged."""
        of, do, given = term
        if of.bit_count() > 1:
            for bit in _bits(of):
                yield Term(of ^ bit, do, given), "sum"
                yield Term(of ^ bit, do, given | bit), "condition"
        marks = given & ~self.variables
        # A distribution is that of one source, or of the target: it never has two sources' nodes.
        usable = self.variables | sum(own for own in self.indicators if not marks & ~own)
        for bit in _bits(usable & ~of):
            others, rest = do & ~bit, given & ~bit
            absent, seen, set_ = (
                Term(of, others, rest),
                Term(of, others, rest | bit),
                Term(of, others | bit, rest),
            )
            if term != set_ and not of & self.joined(bit, others, 0, others | rest):
                yield (seen if term == absent else absent), "same"
            if not bit & self.variables:
                continue
            if term != absent and not of & self.joined(bit, others, bit, others | rest):
                yield (seen if term == set_ else set_), "same"
            cut = others | (bit & ~self.above(rest, others))
            if term != seen and not of & self.joined(bit, cut, 0, others | rest):
                yield (absent if term == set_ else set_), "same"


def derive(
    diagram: Graph,
    regimes: Sequence[Regime],
    variables: frozenset[str],
    x: frozenset[str],
    y: frozenset[str],
    z: frozenset[str],
) -> Formula | None:
    """P(y | do(x), z) over `variables`, or None if the rules do not lead to it."""
    calculus = _Calculus(diagram, regimes, variables)
    mask, goal = calculus.mask, Term(*map(calculus.mask, (y, x, z)))
    formulas: dict[Term, Formula] = {}
    for regime in regimes:
        if seen := regime.seen & variables:
            term = Term(mask(seen), mask(regime.experiment), mask(regime.indicators))
            formulas.setdefault(term, probability(seen, (), regime.experiment, regime.number))
    steps = dict.fromkeys(formulas, Step("given", ()))
    waiting = [(0, term) for term in sorted(steps)]
    # For the chain rule: distributions by what they are conditioned on, and by all that they speak of.
    by_condition: dict[tuple[int, int], list[Term]] = defaultdict(list)
    by_extent: dict[tuple[int, int], list[Term]] = defaultdict(list)

    def note(term: Term, rule: str, *premises: Term) -> None:
        if term not in steps:
            steps[term] = Step(rule, premises)
            distance = sum((a ^ b).bit_count() for a, b in zip(term, goal, strict=True))
            heapq.heappush(waiting, (distance, term))

    work = 0
    while waiting and goal not in steps:
        _, term = heapq.heappop(waiting)
        of, do, given = term
        for result, rule in calculus.consequences(term):
            note(result, rule, term)
        later, earlier = by_condition[do, of | given], by_extent[do, given]
        for first, second in [*((term, each) for each in later), *((each, term) for each in earlier)]:
            note(Term(first.of | second.of, do, first.given), "product", first, second)
        by_condition[do, given].append(term)
        by_extent[do, of | given].append(term)
        work += len(calculus.bit) * 2 + len(later) + len(earlier)
        if work + 20 * calculus.joined.cache_info().currsize > MAX_STEPS:
            raise TooLarge
    return _written(goal, steps, formulas, calculus) if goal in steps else None


def _written(
    goal: Term, steps: dict[Term, Step], formulas: dict[Term, Formula], calculus: _Calculus
) -> Formula:
    needed = {goal}
    for term in reversed(steps):
        needed.update(steps[term].premises if term in needed else ())
    for term, (rule, premises) in steps.items():
        if term in needed and premises:
            whole = product(formulas[premise] for premise in premises)
            if rule == "sum":
                whole = summed(calculus.names(premises[0].of ^ term.of), whole)
            elif rule == "condition":
                whole = product([whole], [summed(calculus.names(term.of), whole)])
            formulas[term] = whole
    return formulas[goal]
