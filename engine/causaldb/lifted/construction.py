"""The constructive search (Lee 2018): build a skeleton along an open walk, an edge at a time.

Under path semantics more rows only add edges and given values. So a witness stays one when cut down to the
rows that its walk uses, and a walk that is blocked stays blocked however the skeleton grows. Trying every way
to lay each edge over the items so far therefore meets every witness, shortest walk first.
"""

from collections.abc import Iterator, Sequence

from causaldb.lifted.influence import Influence, in_feedback
from causaldb.lifted.skeleton import GroundItem
from causaldb.lifted.sketch import OutOfMoves, Sketch
from causaldb.lifted.variable import Query
from causaldb.lifted.witness import Witness, witness_in
from causaldb.model import Model
from causaldb.model.schema import Attribute

MAX_EDGES = 40
"""Longer walks are left to the random search. Each edge costs a few frames of the call stack."""

Value = tuple[Attribute, GroundItem]


class Construction:
    """One search. After `run` finds nothing, `exhausted` says whether that proves separation."""

    def __init__(self, model: Model, among: Sequence[Influence], query: Query, kind: str) -> None:
        self._schema, self._among, self._asked, self._kind = model.schema, among, query, kind
        # The walk can end anywhere in a wide y more easily than come back to a narrow one.
        self._query = query.reversed() if len(query.y.route) < len(query.x.route) else query
        self._feedback = set(in_feedback(model.schema, tuple(among)))
        self._edges: dict[tuple[Attribute, bool], list[Influence]] = {}
        for influence in among:
            self._edges.setdefault((influence.effect, True), []).append(influence)
            self._edges.setdefault((influence.cause, False), []).append(influence)
        self._distance = self._distances()
        timed = {model.schema.is_timed(cls.name) for cls in model.schema.classes}
        # Bridge burning is not monotone, and a sketch tries only its own steps for an item without time.
        self._complete = model.semantics == "path" and len(timed) == 1
        self.exhausted = False

    def run(self, moves: int) -> Witness | None:
        self._sketch = Sketch(self._schema, self._query.perspective, moves)
        x = self._query.x
        try:
            for edges in range(self._distance.get((x.attribute, False), 0), MAX_EDGES):
                self._cut_short = False
                for base in self._sketch.bases():
                    self._base = base
                    for match in self._sketch.lay(x.walk, base):
                        start = (x.attribute, match[x.walk.pattern.tail])
                        for walk in self._onward(start, False, edges, (start,), ((start, False),)):
                            return walk
                if not self._cut_short:
                    self.exhausted = self._complete
                    break
        except OutOfMoves:
            pass
        return None

    def _onward(
        self, here: Value, at_head: bool, edges: int, free: tuple[Value, ...], seen: tuple[object, ...]
    ) -> Iterator[Witness]:
        """Witnesses that go on from `here` by exactly `edges` edges. Values in `free` must not be given."""
        attribute, item = here
        if not self._unblocked(free):
            return
        if not edges and attribute == self._query.y.attribute:
            yield from self._arrive(here, free)
        if not edges:
            self._cut_short = True
            return
        yield from self._leave(here, False, edges, free, seen)
        if not at_head:
            yield from self._leave(here, True, edges, free, seen)
            return
        for z in self._query.given:
            if z.attribute == attribute:
                for _ in self._sketch.lay(z.walk, self._base, item):
                    if self._unblocked(free):
                        yield from self._leave(here, True, edges, free, seen)

    def _leave(
        self, here: Value, up: bool, edges: int, free: tuple[Value, ...], seen: tuple[object, ...]
    ) -> Iterator[Witness]:
        attribute, item = here
        for influence in self._edges.get((attribute, up), ()):
            far = influence.cause if up else influence.effect
            distance = self._distance.get((far, not up))
            if distance is None:
                continue
            if distance >= edges:
                self._cut_short = True
                continue
            walk, end = (influence.up, influence.pattern.tail) if up else (influence.down, 0)
            for match in self._sketch.lay(walk, item):
                there = (far, match[end])
                if there != here and (there, not up) not in seen:
                    # The cause must not be given, unless the edge turns out to lie on a cycle.
                    cause = () if influence in self._feedback else (there if up else here,)
                    yield from self._onward(there, not up, edges - 1, free + cause, (*seen, (there, not up)))

    def _arrive(self, here: Value, free: tuple[Value, ...]) -> Iterator[Witness]:
        if not self._unblocked((here,)):
            return
        for _ in self._sketch.lay(self._query.y.walk, self._base, here[1]):
            if self._unblocked((*free, here)):
                skeleton = self._sketch.skeleton()
                if witness := witness_in(skeleton, [self._base], self._asked, self._among, self._kind):
                    yield witness
                # The walk leant on a cycle that this skeleton lacks, and a larger one might have.
                self._complete = False

    def _unblocked(self, free: tuple[Value, ...]) -> bool:
        for z in self._query.given:
            items = [item for attribute, item in free if attribute == z.attribute]
            if items and not set(items).isdisjoint(z.walk.reached(self._sketch, self._base)):
                return False
        return True

    def _distances(self) -> dict[tuple[Attribute, bool], int]:
        """The fewest edges to y's attribute, from each attribute met at a tail or at an arrowhead."""
        colliders = {z.attribute for z in self._query.given}
        queue = [(self._query.y.attribute, False), (self._query.y.attribute, True)]
        distance = dict.fromkeys(queue, 0)
        for state in queue:
            attribute, at_head = state
            for influence in self._edges.get((attribute, at_head), ()):
                before = influence.cause if at_head else influence.effect
                for met_at_head in (False, True)[: 1 + (at_head or before in colliders)]:
                    if (before, met_at_head) not in distance:
                        distance[before, met_at_head] = distance[state] + 1
                        queue.append((before, met_at_head))
        return distance
