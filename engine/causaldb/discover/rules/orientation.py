"""Directing the learned adjacencies by their unshielded triples.

RCD (Maier et al. 2013) tests every triple of the abstract ground graphs; a triple with one attribute at both
ends is its relational bivariate orientation. RCD-Light (Lee and Honavar, AAAI 2016) tests only those that can
be news. RpCD (Lee and Honavar, UAI 2016) adds the triples whose paths cross, and completes the pattern.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, islice

from causaldb.discover.rules.cache import CachedTest
from causaldb.lifted.directions import Directions
from causaldb.lifted.triples import Adjacencies, ClassTriple, Triple, View, lag_of
from causaldb.model import Attribute, RelationalVariable

_MOST_TRIPLES = 4
_MOST_VOTES = 16


@dataclass(frozen=True)
class Verdict:
    """`given` separates the ends of a triple, and so shows whether its middle is a collider."""

    classes: ClassTriple
    view: View
    given: tuple[RelationalVariable, ...]
    p_value: float

    @property
    def collider(self) -> bool:
        return self.view.middle.isdisjoint(self.given)

    def __str__(self) -> str:
        given = f" given {', '.join(map(str, self.given))}" if self.given else ""
        kind = "a collider" if self.collider else "no collider"
        return f"{self.view.near} and {self.view.far} are independent{given}, so {self.classes.y} is {kind}"


@dataclass(frozen=True)
class Skeleton:
    """What the adjacency search leaves for orientation. `directions` starts with the background knowledge."""

    adjacencies: Adjacencies
    directions: Directions
    cache: CachedTest
    depth: int | None
    informed: bool
    """Whether there was any such knowledge."""

    def recalled(self, triple: Triple) -> Iterator[Verdict]:
        """The verdicts of tests that have already been run."""
        for view in triple.views:
            for numbers, p_value in list(self.cache.answers(view.near, view.far).items()):
                if p_value > self.cache.alpha:
                    given = self.cache.named(numbers)
                    # Where paths cross, a variable that is no longer a neighbour may also hold the middle item.
                    if triple.tree or set(given) <= set(self._pool(view)):
                        yield Verdict(triple.classes, view, given, p_value)

    def tested(self, triple: Triple) -> Iterator[Verdict]:
        """A verdict for each set of either end's possible causes that separates the ends, smallest first."""
        x, _, z, _ = triple.classes
        # The causes of an end that is not upstream of the other are enough.
        views = triple.views[:1] if x == z or self.directions.runs(z, x) else triple.views
        views = views[-1:] if self.directions.runs(x, z) else views
        pools = [self._pool(view) for view in views]
        largest = max(map(len, pools))
        for size in range(1 + (largest if self.depth is None else min(largest, self.depth))):
            for view, pool in zip(views, pools, strict=True):
                for given in combinations(pool, size):
                    if (p_value := self.cache.p_value(view.near, view.far, given)) > self.cache.alpha:
                        yield Verdict(triple.classes, view, given, p_value)

    def _pool(self, view: View) -> list[RelationalVariable]:
        near = Attribute(view.near.path.terminal, view.near.attribute)
        pool = [
            each
            for each in self.adjacencies.neighbours[near]
            if lag_of(each.path)
            or not self.directions.runs(near, Attribute(each.path.terminal, each.attribute))
        ]
        return sorted(pool, key=lambda each: each not in view.middle)


Orient = Callable[[Skeleton], Mapping[Verdict, bool]]
"""Records verdicts in `skeleton.directions`, and returns each with whether it was kept."""


def rcd(skeleton: Skeleton) -> dict[Verdict, bool]:
    kept = {}
    for classes in skeleton.adjacencies.class_triples():
        for triple in skeleton.adjacencies.triples(classes, crossing=False):
            if verdict := next(skeleton.recalled(triple), None) or next(skeleton.tested(triple), None):
                kept[verdict] = skeleton.directions.record(classes, verdict.collider)
    return kept


def rcd_light(skeleton: Skeleton, crossing: bool = False) -> dict[Verdict, bool]:
    """Verdicts that cost no test come first, since each may spare others."""
    kept = {}
    waiting = skeleton.adjacencies.class_triples()
    for examine, crosses in ((skeleton.recalled, False), (skeleton.tested, crossing)):
        for classes in list(waiting):
            # What background knowledge has settled is still checked, where that is free.
            if skeleton.directions.is_in_doubt(classes) or (
                skeleton.informed and examine == skeleton.recalled
            ):
                triples = skeleton.adjacencies.triples(classes, crossing=crosses)
                if verdict := next((each for triple in triples for each in examine(triple)), None):
                    kept[verdict] = skeleton.directions.record(classes, verdict.collider)
                    waiting.remove(classes)
    return kept


def rpcd(skeleton: Skeleton) -> dict[Verdict, bool]:
    kept = rcd_light(skeleton, crossing=True)
    skeleton.directions.complete()
    return kept


def by_votes(skeleton: Skeleton) -> dict[Verdict, bool]:
    """For tests that can err (Lee and Honavar 2019). Every separating set of a triple's ends has a vote, which
    halves with each member. The clearest verdicts are taken first, and any that contradicts them is set aside."""

    def hinges_on_middle(verdict: Verdict) -> bool:
        near, far, middle = verdict.view
        other = {*verdict.given, *middle} if verdict.collider else set(verdict.given) - middle
        return skeleton.cache.p_value(near, far, sorted(other)) <= skeleton.cache.alpha

    elected = []
    for classes in skeleton.adjacencies.class_triples():
        triples = islice(skeleton.adjacencies.triples(classes, crossing=False), _MOST_TRIPLES)
        verdicts = (each for triple in triples for each in islice(skeleton.tested(triple), _MOST_VOTES))
        votes = {each: 0.5 ** len(each.given) for each in verdicts if hinges_on_middle(each)}
        lead = sum(vote if each.collider else -vote for each, vote in votes.items())
        if abs(lead) > sum(votes.values()) / 3:
            winner = max((each for each in votes if each.collider == (lead > 0)), key=votes.__getitem__)
            elected.append((abs(lead), winner))
    elected.sort(key=lambda each: -each[0])
    kept = {each: skeleton.directions.record(each.classes, each.collider) for _, each in elected}
    skeleton.directions.complete()
    return kept


METHODS: dict[str, Orient] = {"rpcd": rpcd, "rcd": rcd, "rcd-light": rcd_light, "trcd": rcd}
"""TRCD (Marazopoulou, Maier and Jensen 2015) is RCD over candidates with lags, which time directs."""
