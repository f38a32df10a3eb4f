"""The robust learner from data, in the stages of RRCD (Lee and Honavar 2019).

1. The order-independent search proposes adjacencies.
2. Each pair of adjacent attributes has its direction tested by likelihood, against the best order that reverses it.
   The order with the most support is the consistent set of orientations that is kept.
3. Given that order an attribute's causes screen it from all earlier ones, so every candidate is tested once more,
   given just those. That restores what a wrong test removed. If it brings a new pair, the order is sought again.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import isnan

import numpy as np

from causaldb.discover.rules.evidence import Evidence
from causaldb.discover.rules.learner import Problem, adjacent, conclude, direct_known
from causaldb.discover.rules.ordering import Family, Orders, Term
from causaldb.discover.rules.partial import Finding, Shared
from causaldb.discover.rules.result import LearnedModel
from causaldb.discover.rules.sample import Candidates, Tests
from causaldb.independence.functional import Ends
from causaldb.independence.residuals import MIN_UNITS
from causaldb.lifted.directions import Directions
from causaldb.lifted.equivalence import record_triples
from causaldb.lifted.triples import canonical, cause_of, effect_of, lag_of
from causaldb.model import Attribute, Dependency

MARGIN = 2.0
"""A direction is given only if reversing it loses this much of twice the log-likelihood."""
_SCREENING_LEVEL = 0.05
_SCREENING_UNITS = 2_000
_SCREENING_DEPTH = 2
_MOST_ROUNDS = 5
_HIDDEN_Z, _HIDDEN_CORRELATION = 5.0, 0.02


@dataclass(frozen=True)
class Fit:
    causes: Mapping[Attribute, Sequence[Dependency]]
    margins: Mapping[Ends, float]


def robust(
    problem: Problem,
    sample: Candidates,
    alpha: float,
    least: float,
    depth: int | None,
    watch: Callable[[int], None] | None = None,
) -> LearnedModel:
    """`alpha` is about the chance that an attribute gets a false cause. `least` is the smallest correlation."""
    screen = Tests(sample, least / 2, _SCREENING_UNITS, grouped=False)
    depth = _SCREENING_DEPTH if depth is None else depth
    kept, cache = adjacent(problem, screen, max(alpha, _SCREENING_LEVEL), depth, watch)
    learner = _Learner(problem, sample, alpha, least, watch)
    fit = learner.fit([side for both in kept.values() for side in both])
    evidences, oriented, conflicts = learner.directed(fit)
    return conclude(problem, evidences, oriented, cache.tests + len(learner.findings), conflicts)


class _Learner:
    def __init__(
        self,
        problem: Problem,
        sample: Candidates,
        alpha: float,
        least: float,
        watch: Callable[[int], None] | None,
    ) -> None:
        self._problem, self._sample, self._least, self._watch = problem, sample, least, watch
        self._tests, known = Tests(sample, least), problem.known
        self._both = {side: both for both in problem.sides.values() for side in both}
        self._attributes = sorted({end for side in self._both for end in _ends(side)})
        self._timed = {each for each in self._attributes if problem.prior.schema.is_timed(each.owner)}
        self._lagged = any(lag_of(side.cause.path) for side in self._both)
        self._required: dict[Attribute, list[Dependency]] = defaultdict(list)
        self._offered: dict[Attribute, list[Dependency]] = defaultdict(list)
        stated = {side for each in known.required for side in self._both[each]}
        for each in known.required:
            self._required[effect_of(each)].append(each)
        for side in sorted(self._both.keys() - stated, key=lambda side: (side.cause.path.hops, side)):
            if known.allows(side):
                self._offered[effect_of(side)].append(side)
        self._levels = _levels(list(problem.sides), alpha * len(self._attributes))
        self.findings: dict[tuple[Dependency, tuple[Dependency, ...]], Finding] = {}

    def fit(self, kept: Sequence[Dependency]) -> Fit:
        pairs, order = _around(kept), list(range(len(self._attributes)))
        for _ in range(_MOST_ROUNDS):
            orders, sides = self._orders(pairs)
            order, margins = orders.search(order)
            causes: dict[Attribute, list[Dependency]] = {}
            for place, at in enumerate(order):
                effect = self._attributes[at]
                offered = [d for d in self._offered[effect] if self._earlier(d) <= causes.keys()]
                _, chosen = orders.families[at].best(sum(1 << each for each in order[:place]))
                causes[effect] = self._causes(offered, [sides[at][term] for term in chosen])
            restored = _around([side for some in causes.values() for side in some]) - pairs
            if not restored:
                break
            pairs |= restored
        named = self._attributes
        return Fit(causes, {(named[a], named[b]): margin for (a, b), margin in margins.items()})

    def directed(self, fit: Fit) -> tuple[dict[Dependency, Evidence], set[Dependency], list[str]]:
        """Every dependency with its evidence, those that have a direction, and the conflicts."""
        schema, known = self._problem.prior.schema, self._problem.known
        learned = [side for some in fit.causes.values() for side in some]
        kept = {side: self._both[side] for side in (*known.required, *learned)}
        directions = Directions(schema, list(kept))
        _, conflicts = direct_known(known, kept, directions)
        record_triples(schema, list(kept), directions)
        hidden = {effect: shared for effect in fit.causes if (shared := self._hidden(effect, fit))}
        conflicts += [
            f"{effect} is still alike within {shared.way.name} (correlation {shared.correlation:.2f}), so some "
            "cause of it is unrecorded or out of reach."
            for effect, shared in sorted(hidden.items())
        ]
        asked = Counter(side for side, _ in self.findings)
        evidences, oriented = {}, set()
        for side in kept:
            directed, why = self._direction(side, directions, fit.margins, hidden)
            name = side if directed else min(kept[side], key=str)
            oriented |= {side} if directed else set()
            if effect_of(side) in known.defined:
                evidences[name] = Evidence(0, None, (), why)
                continue
            others = [each for each in fit.causes[effect_of(side)] if each != side]
            finding = self._finding(side, others)
            given = tuple(str(each.cause) for each in self._given(side, others))
            if isnan(finding.p_value):
                evidences[name] = Evidence(0, None, (), why)
            else:
                evidences[name] = Evidence(
                    max(asked[side], 1), finding.p_value, given, why, finding.effect_size
                )
        return evidences, oriented, conflicts

    def _direction(
        self,
        side: Dependency,
        directions: Directions,
        margins: Mapping[Ends, float],
        hidden: Mapping[Attribute, Shared],
    ) -> tuple[bool, str]:
        known, ends = self._problem.known, _ends(side)
        if side in known.required:
            return True, "required"
        if lag_of(side.cause.path):
            return True, "the cause comes first in time"
        if latent := self._problem.mimic(side):
            return False, f"the latent {latent} could mimic either direction"
        if not all(map(known.allows, self._both[side])):
            return True, "background knowledge"
        if not directions.runs(*ends):
            return False, "both directions imply the same independences"
        if any(len(self._sample.flats[end.owner].rows) < MIN_UNITS for end in ends):
            return False, "one end has too few items to test"
        if blamed := [end for end in ends if end in hidden]:
            return False, f"an unrecorded cause of {blamed[0]} could mimic either direction"
        margin = margins.get(ends, 0.0)
        if margin < MARGIN:
            return False, "the best model with the reverse fits about as well"
        return True, f"the best model with the reverse is worse by {margin / 2:,.1f} in log-likelihood"

    def _earlier(self, side: Dependency) -> set[Attribute]:
        """What an order must put before the effect. An attribute without time reads every step, and so could undo
        a lag: it has causes with time only if it follows them all."""
        cause, effect = _ends(side)
        if cause not in self._timed:
            return {cause}
        if effect not in self._timed and self._lagged:
            return self._timed
        return set() if lag_of(side.cause.path) else {cause}

    def _orders(self, pairs: set[Ends]) -> tuple[Orders, list[list[Dependency]]]:
        """Every path between two adjacent attributes is offered, since similar paths can remove each other."""
        sample, number = self._sample, {attribute: at for at, attribute in enumerate(self._attributes)}
        families, sides, samples = [], [], []
        for effect in self._attributes:
            flat, terms = sample.flats.get(effect.owner), []
            if flat is None or not self._offered[effect]:
                families.append(Family(np.empty((0, 0)), np.empty((0, 0)), []))
            else:
                own = sample.column(canonical(effect)).linear
                for side in (side for side in self._offered[effect] if _ends(side) in pairs):
                    column = sample.column(side.cause)
                    after = sum(1 << number[each] for each in self._earlier(side))
                    terms += [
                        (side, Term(block, extra + self._penalty(side, own.shape[1] * block.shape[1]), after))
                        for block, extra in ((column.linear, 0.0), (column.total, 4.0))
                        if block.shape[1] and own.shape[1]
                    ]
                stated = [
                    *sample.unwritten(effect),
                    *(sample.column(d.cause) for d in self._required[effect]),
                ]
                fixed = np.hstack([sample.structure[effect.owner], *(column.linear for column in stated)])
                families.append(Family(own, fixed, [term for _, term in terms], flat.weight))
            sides.append([side for side, _ in terms])
            samples.append((effect.owner, flat.weight if flat else 1.0))
        needs = [0] * len(number)
        for later, earlier in self._problem.known.upstream:
            if later != earlier and later in number and earlier in number:
                needs[number[later]] |= 1 << number[earlier]
        return Orders(families, needs, samples), sides

    def _penalty(self, side: Dependency, freedom: int) -> float:
        """The same for a dependency and its reverse, so that it favours neither."""
        from scipy.special import chdtri

        flats = [flat for end in _ends(side) if (flat := self._sample.flats.get(end.owner))]
        critical = max(flat.weight for flat in flats) * chdtri(freedom, self._levels[side.cause.path.hops])
        return float(max(critical, min(flat.weight * len(flat.rows) for flat in flats) * self._least**2))

    def _causes(self, offered: Sequence[Dependency], start: Sequence[Dependency]) -> list[Dependency]:
        """Drops the causes that fail their test, weakest first, and adds those that pass, strongest first."""
        chosen, dropped = list(dict.fromkeys(start)), set()

        def doubt(side: Dependency) -> tuple[float, float]:
            finding = self._finding(side, [each for each in chosen if each != side])
            ratio = finding.p_value / self._levels[side.cause.path.hops]
            return (np.inf if isnan(ratio) else ratio), -abs(finding.effect_size)

        while True:
            # Each pass goes on with its own short list, which spares most of the tests.
            failing = list(reversed(chosen))
            while failing := [side for side in failing if doubt(side)[0] > 1]:
                failing.remove(worst := max(failing, key=doubt))
                chosen.remove(worst)
                dropped.add(worst)
            passing, count = (
                [side for side in offered if side not in chosen and side not in dropped],
                len(chosen),
            )
            while passing := [side for side in passing if doubt(side)[0] <= 1]:
                passing.remove(best := min(passing, key=doubt))
                chosen.append(best)
            if len(chosen) == count and all(doubt(side)[0] <= 1 for side in chosen):
                return sorted(chosen)

    def _given(self, side: Dependency, others: Sequence[Dependency]) -> tuple[Dependency, ...]:
        return tuple(sorted(each for each in (*self._required[effect_of(side)], *others) if each != side))

    def _finding(self, side: Dependency, others: Sequence[Dependency]) -> Finding:
        given, effect, sample = self._given(side, others), effect_of(side), self._sample
        if (side, given) not in self.findings:
            conditions = [*sample.unwritten(effect), *(sample.column(each.cause) for each in given)]
            self.findings[side, given] = self._tests.of[effect.owner].finding(
                sample.column(canonical(effect)), sample.column(side.cause), conditions
            )
            if self._watch:
                self._watch(len(self.findings))
        return self.findings[side, given]

    def _hidden(self, effect: Attribute, fit: Fit) -> Shared | None:
        """The plainest sign that the effect's errors are not independent, as the likelihood takes them to be."""
        sample = self._sample
        if effect.owner not in sample.flats or effect in self._problem.known.defined:
            return None
        causes = [sample.column(each.cause) for each in (*self._required[effect], *fit.causes[effect])]
        own = sample.column(canonical(effect))
        shared = self._tests.of[effect.owner].shared(own, [*sample.unwritten(effect), *causes])
        plain = [each for each in shared if each.z > _HIDDEN_Z and each.correlation > _HIDDEN_CORRELATION]
        return max(plain, key=lambda each: each.z, default=None)


def _ends(side: Dependency) -> Ends:
    return cause_of(side), effect_of(side)


def _around(sides: Sequence[Dependency]) -> set[Ends]:
    """The adjacent pairs, and those with a neighbour in common: a close copy of an effect can hide its cause."""
    near: dict[Attribute, set[Attribute]] = defaultdict(set)
    for ends in map(_ends, sides):
        for end in ends:
            near[end].update(ends)
    return {pair for some in near.values() for pair in product(some, some)}


def _levels(candidates: Sequence[Dependency], budget: float) -> dict[int, float]:
    """A level for each length of path. They add up to the budget, and the many long paths get less of it each."""
    counts = Counter(each.cause.path.hops for each in candidates)
    weights = {hops: 1 / sum(n for shorter, n in counts.items() if shorter <= hops) for hops in counts}
    total = sum(weights[hops] * count for hops, count in counts.items())
    return {hops: min(budget * weight / total, budget / 2, 0.5) for hops, weight in weights.items()}
