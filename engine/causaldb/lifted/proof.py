"""Proofs of separation by relational variables: Lee's (2018) test, made finite without losing soundness.

Follow any open walk in any ground graph, and name each item on it by one route from the base. `extend` lists
the names that the next item can take. A name that is given blocks the walk, and a collider must be able to
share an item with a given variable, whose name it then takes. A name that grows too long becomes "anywhere",
which blocks nothing and can be any item. So if no such walk of names reaches y, no ground graph has one.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from causaldb.lifted.arc import EITHER, STEP, Route, has_time, reverse, shift, step_arc
from causaldb.lifted.influence import Influence, in_feedback, longest_route
from causaldb.lifted.overlap import burns_nothing, extend, intersectable, without_stopovers
from causaldb.lifted.variable import Variable
from causaldb.model import Model
from causaldb.model.schema import Attribute

MAX_PLACES = 4_000
"""Past this many names, new ones that are longer than any rule are "anywhere"."""


class Place(NamedTuple):
    """An attribute of an item, at the end of `route`, or anywhere if that is None.

    A lag one past the window stands for all beyond it. The route then leads to the same key at another step.
    """

    attribute: int
    route: Route | None
    lag: int | None


class Move(NamedTuple):
    place: int
    attribute: int
    feedback: bool
    """A given node blocks no edge that lies on a cycle (σ-separation)."""


class Known(NamedTuple):
    """A variable as the prover sees it."""

    attribute: int
    places: tuple[int, ...]
    route: Route | None
    blocks: tuple[int, ...]
    """The places that are surely in its terminal set."""
    meets: dict[int, bool]


class Prover:
    """Keeps what it has worked out, so many questions from one perspective cost little more than one."""

    def __init__(
        self, model: Model, among: Sequence[Influence], perspective: str, hops: int, lags: int
    ) -> None:
        """Names are kept for routes of up to `hops` hops, and for items up to `lags` steps from the base."""
        schema = model.schema
        self._model, self._hops, self._beyond = model, hops, lags + 1
        self._longest_rule = longest_route(among)
        self._base_lag = 0 if schema.is_timed(perspective) else None
        self._number = {attribute: number for number, attribute in enumerate(schema.attributes)}
        self._timed = [schema.is_timed(attribute.owner) for attribute in schema.attributes]
        self._feedback = set(in_feedback(schema, tuple(among)))
        self._edges: tuple[dict[int, list[Influence]], ...] = (defaultdict(list), defaultdict(list))
        for influence in among:
            self._edges[False][self._number[influence.cause]].append(influence)
            self._edges[True][self._number[influence.effect]].append(influence)
        self._places: list[Place] = []
        self._place_number: dict[Place, int] = {}
        self._moves: dict[int, list[Move]] = {}
        self._ancestors: dict[int, int] = {}

    def know(self, variable: Variable) -> Known:
        attribute, route = self._number[variable.attribute], without_stopovers(variable.route)
        if self._base_lag is None and has_time(route):
            # With no step of its own, the base reaches every step.
            places = tuple(self._place(attribute, None, lag) for lag in self._lags(attribute))
            return Known(attribute, places, None, (), {})
        place = self._place(attribute, route, route[-1].target_lag if route else self._base_lag, keep=True)
        # As a name, a step between the two ends of a symmetric row also stands for coming out where it went in.
        vague = any(a.role == EITHER and a.inward > 0 and b.role == STEP for a, b in pairwise(route[:-1]))
        sure = (
            route == variable.route
            and not vague
            and (self._model.semantics == "path" or burns_nothing(route))
        )
        return Known(attribute, (place,), route, (place,) if sure else (), {})

    def separates(self, x: Known, y: Known, given: Sequence[Known], covered: Sequence[Move] = ()) -> bool:
        """True is a proof; False is only the lack of one. `covered` moves from x lead to given items."""
        blocked: set[int] = set()
        goals = self._ancestry(y.attribute)
        for z in given:
            blocked.update(z.blocks)
            goals |= self._ancestry(z.attribute)
        # An open walk leaves x's ancestors only downwards, to an ancestor of y or of a given variable.
        if not goals & self._ancestry(x.attribute):
            return True
        if not blocked.isdisjoint(x.places) or not blocked.isdisjoint(y.places):
            return True
        if x.attribute == y.attribute and any(self._meets(place, y) for place in x.places):
            return False
        # A state is twice a place's number, plus one if the walk leaves it for a parent.
        queue = [2 * place + up for place in x.places for up in (1, 0)]
        seen = set(queue)
        for state in queue:
            up, stuck = state & 1, state >> 1 in blocked
            moves = self._moves.get(state)
            if moves is None:
                moves = self._moves[state] = self._work_out(state >> 1, bool(up))
            if covered and up and state >> 1 in x.places:
                moves = [move for move in moves if move not in covered]
            for place, attribute, feedback in moves:
                if up:
                    if place in blocked and not feedback:
                        continue
                    onward = [2 * place + 1, 2 * place]
                elif (stuck and not feedback) or not goals >> attribute & 1:
                    continue
                else:
                    onward = [2 * place]
                    for z in given:
                        if z.attribute == attribute and self._meets(place, z):
                            onward += [2 * own + 1 for own in z.places]
                if attribute == y.attribute and place not in blocked and self._meets(place, y):
                    return False
                for following in onward:
                    if following not in seen:
                        seen.add(following)
                        queue.append(following)
        return True

    def covered(self, x: Variable, given: Sequence[Variable]) -> list[Move]:
        """The moves from the base's own attribute that stand only for causes which are given as written.

        This keeps the Markov condition provable for variables that are not sure of any place.
        """
        if x.route:
            return []
        start, written = self._places[self.know(x).places[0]], {(z.written.path, z.attribute) for z in given}
        moves: tuple[set[Move], set[Move]] = (set(), set())
        for influence in self._edges[True][start.attribute]:
            is_given = (influence.path, influence.cause) in written and influence not in self._feedback
            moves[is_given].update(self._along(start, influence, up=True))
        return list(moves[True] - moves[False])

    def _ancestry(self, attribute: int) -> int:
        """The attribute and those upstream of it, as bits."""
        if attribute not in self._ancestors:
            ancestors = [attribute]
            for effect in ancestors:
                causes = dict.fromkeys(self._number[each.cause] for each in self._edges[True][effect])
                ancestors += [cause for cause in causes if cause not in ancestors]
            self._ancestors[attribute] = sum(1 << each for each in ancestors)
        return self._ancestors[attribute]

    def _meets(self, number: int, variable: Known) -> bool:
        if number not in variable.meets:
            _, route, lag = self._places[number]
            variable.meets[number] = any(self._places[own].lag == lag for own in variable.places) and (
                route is None or variable.route is None or intersectable(route, variable.route)
            )
        return variable.meets[number]

    def _place(self, attribute: int, route: Route | None, lag: int | None, keep: bool = False) -> int:
        if lag is not None and abs(lag) >= self._beyond:
            lag = self._beyond if lag > 0 else -self._beyond
            if route and route[-1].role == STEP:
                route = route[:-1]
        place = Place(attribute, route, lag)
        if place not in self._place_number:
            hops = self._hops if len(self._places) < MAX_PLACES else min(self._hops, self._longest_rule)
            if route and not keep and len(route) > hops:
                return self._place(attribute, None, lag)
            self._place_number[place] = len(self._places)
            self._places.append(place)
        return self._place_number[place]

    def _lags(self, attribute: int) -> Sequence[int | None]:
        return range(-self._beyond, self._beyond + 1) if self._timed[attribute] else (None,)

    def _work_out(self, number: int, up: bool) -> list[Move]:
        place = self._places[number]
        moves = (self._along(place, influence, up) for influence in self._edges[up][place.attribute])
        return list(dict.fromkeys(move for some in moves for move in some))

    def _along(self, place: Place, influence: Influence, up: bool) -> Iterator[Move]:
        far: Attribute = influence.cause if up else influence.effect
        attribute, feedback = self._number[far], influence in self._feedback
        for route in influence.routes:
            for arrived, lag in self._follow(place, route if up else reverse(route), attribute):
                yield Move(self._place(attribute, arrived, lag), attribute, feedback)

    def _follow(
        self, place: Place, route: Route, attribute: int
    ) -> Iterator[tuple[Route | None, int | None]]:
        """The names and lags of what `route` reaches from a place."""
        _, start, lag = place
        if not route:
            yield start, lag
        elif not has_time(route):
            yield from ((arrived, None) for arrived in ([None] if start is None else extend(start, route)))
        elif lag is None:
            yield from self._at_any_step(start, route)
        else:
            route = shift(route, lag - (route[0].source_lag or 0))
            end = route[-1].target_lag
            if abs(lag) < self._beyond:
                yield from ((arrived, end) for arrived in ([None] if start is None else extend(start, route)))
                return
            for far in self._from_beyond(lag, end):
                if start is None or far is None or len(route) > 1 or route[0].role != STEP:
                    yield None, far
                    continue
                own = start[-1].target_lag if start else self._base_lag
                if own is None or own == far or abs(far) == self._beyond:
                    yield start, far
                else:
                    yield from (
                        (arrived, far) for arrived in extend(start, (step_arc(route[0].source, own, far),))
                    )

    def _from_beyond(self, lag: int, end: int | None) -> Sequence[int | None]:
        """The lags that a move from the window's edge to `end` can reach from anywhere past that edge."""
        if end is None:
            return (None,)
        nearest = max(-self._beyond, min(self._beyond, end))
        return range(min(nearest, lag), max(nearest, lag) + 1)

    def _at_any_step(self, start: Route | None, route: Route) -> Iterator[tuple[Route | None, int | None]]:
        """From an item without time, a route with time may be walked at any step."""
        end = route[-1].target_lag
        if end is None:
            yield None, None
            return
        for lag in range(-self._beyond, self._beyond + 1):
            if start is None or abs(lag) == self._beyond:
                yield None, lag
            else:
                yield from ((arrived, lag) for arrived in extend(start, shift(route, lag - end)))
