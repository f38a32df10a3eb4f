"""Canonical unshielded triples (Lee and Honavar 2016): i.X - j.Y - k.Z in some ground graph, i.X and k.Z apart.

Most are found in a skeleton that is a tree, and those are all that an abstract ground graph shows. The rest
need the two dependencies' paths to cross, and are found by laying one over the other in every way.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from causaldb.lifted.arc import Route, route_pattern, shift
from causaldb.lifted.matching import Match, Walk
from causaldb.lifted.overlap import joined, pivots
from causaldb.lifted.skeleton import GroundItem
from causaldb.lifted.sketch import Sketch
from causaldb.lifted.variable import Variable
from causaldb.model import Model
from causaldb.model.path import Dependency, Path, RelationalVariable, Stop
from causaldb.model.schema import Attribute, Schema
from causaldb.model.syntax import lag_mark
from causaldb.model.traversal import pattern_path, turned
from causaldb.model.traversal import reverse as reverse_path


class ClassTriple(NamedTuple):
    """`z` is `lag` steps before the other two."""

    x: Attribute
    y: Attribute
    z: Attribute
    lag: int


class View(NamedTuple):
    """A triple from one end. The middle is a collider just if a set that separates the ends has none of it."""

    near: RelationalVariable
    far: RelationalVariable
    middle: frozenset[RelationalVariable]
    """The neighbours of `near` that hold the middle item."""


@dataclass(frozen=True, repr=False)
class Triple:
    classes: ClassTriple
    views: tuple[View, ...]
    """From x and, unless it is earlier, from z."""
    tree: bool
    """If so, no other variable at all holds the middle or the far item."""

    def __repr__(self) -> str:
        x, y, z, lag = self.classes
        names = " - ".join(f"{each.owner}.{each.name}" for each in (x, y, z))
        return f"<Triple {names}{lag_mark(lag)}>"


@lru_cache(maxsize=4096)
def canonical(attribute: Attribute) -> RelationalVariable:
    return RelationalVariable(Path((Stop(attribute.owner),)), attribute.name)


def effect_of(dependency: Dependency) -> Attribute:
    return Attribute(dependency.cause.path.perspective, dependency.effect)


def cause_of(dependency: Dependency) -> Attribute:
    return Attribute(dependency.cause.path.terminal, dependency.cause.attribute)


def lag_of(path: Path) -> int:
    return max([stop.lag for stop in path.stops])


def hops_of(path: Path) -> int:
    """A step in time is not counted."""
    return sum(a.cls != b.cls for a, b in pairwise(path.stops))


class Adjacencies:
    """Dependencies without their directions, but for those that time gives."""

    def __init__(self, schema: Schema, dependencies: Sequence[Dependency]) -> None:
        self.schema, model = schema, Model(schema)
        self._turned = {each: turned(each, schema) for each in dependencies if not lag_of(each.cause.path)}
        self._turned |= {back: each for each, back in self._turned.items()}
        self.neighbours: dict[Attribute, list[RelationalVariable]] = defaultdict(list)
        self._sides: dict[Attribute, dict[tuple[Attribute, int], list[Variable]]] = defaultdict(dict)
        sides = {*dependencies, *self._turned}
        for side in sorted(
            sides, key=lambda d: (d.cause.path.hops, d.cause.path.stops, d.cause.attribute, d.effect)
        ):
            self.neighbours[effect_of(side)].append(side.cause)
            far = (cause_of(side), lag_of(side.cause.path))
            self._sides[effect_of(side)].setdefault(far, []).append(Variable(model, side.cause))

    def class_triples(self) -> list[ClassTriple]:
        """Those that can tell a direction. Each is listed from one end only."""
        return sorted(
            ClassTriple(x, y, z, lag)
            for y, around in self._sides.items()
            for x, late in around
            if not late and x != y
            for z, lag in around
            if lag or (z != y and not z < x)
        )

    def triples(self, classes: ClassTriple, *, crossing: bool = True) -> Iterator[Triple]:
        """The triples in trees and then, if `crossing`, one more for each pair of dependencies that has any."""
        x, y, z, lag = classes
        pairs = [(p, q) for p in self._sides[x][y, 0] for q in self._sides[y][z, lag]]
        shields = [each for (far, _), some in self._sides[x].items() if far == z for each in some]
        if not lag:
            closed = {shield.route for shield in shields} | ({()} if x == z else set())
            for p, q in pairs:
                for route in pivots(p.route, q.route):
                    if route not in closed and (path := self._path(x.owner, route)):
                        back = self._turned[Dependency(q.written, y.name)].cause
                        yield self._triple(classes, path, [p.written], [back], tree=True)
        # A middle without time can join two ends at different steps.
        spans = [self.schema.is_timed(each.owner) for each in (x, y, z)] == [True, False, True]
        for p, q in pairs:
            if lag or spans or (crossing and p.route and q.route):
                sketch = Sketch(self.schema, x.owner)
                sketch.earlier = spans
                if triple := next(self._laid_out(sketch, classes, p, q, shields), None):
                    yield triple

    def _laid_out(
        self, sketch: Sketch, classes: ClassTriple, p: Variable, q: Variable, shields: list[Variable]
    ) -> Iterator[Triple]:
        x, y, z, lag = classes

        def holding(
            variables: list[Variable], start: GroundItem, end: GroundItem
        ) -> list[RelationalVariable]:
            return [each.written for each in variables if end in each.walk.reached(sketch, start)]

        for i in sketch.bases():
            for first in sketch.lay(p.walk, i):
                j = first[len(p.route)]
                for second in sketch.lay(q.walk, j):
                    k = second[len(q.route)]
                    if (x, i) == (z, k) or holding(shields, i, k):
                        continue
                    onward = shift(q.route, -(k.step or 0) - lag if sketch.earlier else 0)
                    for route in _without_loops(p.route, first, onward, second):
                        path = self._path(x.owner, route)
                        if path and k in Walk(self.schema, route_pattern(x.owner, route)).reached(sketch, i):
                            back = [] if lag else holding(self._sides[z][y, 0], k, j)
                            yield self._triple(
                                classes, path, holding(self._sides[x][y, 0], i, j), back, False
                            )

    def _triple(
        self,
        classes: ClassTriple,
        path: Path,
        from_x: list[RelationalVariable],
        from_z: list[RelationalVariable],
        tree: bool,
    ) -> Triple:
        x, _, z, lag = classes
        views = [View(canonical(x), RelationalVariable(path, z.name), frozenset(from_x))]
        if not lag and not lag_of(path):
            far = RelationalVariable(reverse_path(path, self.schema), x.name)
            views.append(View(canonical(z), far, frozenset(from_z)))
        return Triple(classes, tuple(views), tree)

    def _path(self, perspective: str, route: Route) -> Path | None:
        stops = (Stop(perspective), *(Stop(arc.target, arc.target_lag or 0) for arc in route))
        if any(r.directed and any(stop.cls == r.name for stop in stops) for r in self.schema.relationships):
            return pattern_path(route_pattern(perspective, route), self.schema)
        return Path(stops)


def _without_loops(p: Route, first: Match, q: Route, second: Match) -> Iterator[Route]:
    place = {second[b]: b for b in range(len(q) + 1)}
    a = next(a for a in range(len(p) + 1) if first[a] in place)
    return joined(p[:a], q[place[first[a]] :])
