"""Abstract ground graphs: Maier, Marazopoulou and Jensen's (2013), and Lee and Honavar's (2015) revision."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from causaldb.errors import ModelError, did_you_mean
from causaldb.graph import Graph, separated
from causaldb.lifted.arc import Route, reverse, route_pattern, shift
from causaldb.lifted.candidates import check_count, temporal_paths
from causaldb.lifted.influence import Influence, in_feedback, influences, longest_lag
from causaldb.lifted.matching import Walk
from causaldb.lifted.overlap import extend, intersectable, pivots
from causaldb.lifted.sketch import Sketch
from causaldb.lifted.variable import Query, Variable
from causaldb.model import Model
from causaldb.model.path import RelationalVariable
from causaldb.model.schema import Attribute, Schema

MAX_NODES = 20_000
"""Counted as if every two variables of one attribute intersected."""


@dataclass(frozen=True)
class Abstraction:
    graph: Graph
    parts: dict[str, list[str]]
    """For each relational variable, itself and its intersections with others."""

    def separates(self, query: Query) -> bool:
        given = {node for z in query.given for node in self.parts[str(z.written)]}
        x, y = (set(self.parts[str(variable.written)]) - given for variable in (query.x, query.y))
        return not x or not y or (x.isdisjoint(y) and separated(self.graph, x, y, given))


def abstract_ground_graph(model: Model, perspective: str, hops: int, *, revised: bool = True) -> Graph:
    """The relational variables of up to `hops` hops, and each intersection `P.X ∩ Q.X` that can have items.

    The revised graph has the edges that Maier's misses where paths cross, and lacks those of an intersection
    that no skeleton has. With time, variables reach as far back as the longest lag of any rule.

    Parameters
    ----------
    model
        The model.
    perspective
        The base class.
    hops
        The longest path.
    revised
        False for Maier's graph.

    Returns
    -------
    Graph

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> lifted.abstract_ground_graph(model, "Paper", 2).directed
    (('[Paper, Wrote, Person].Skill', '[Paper].Score'),)
    """
    among = influences(model)
    check_count("hops", hops)
    classes = {cls.name.casefold(): cls.name for cls in model.schema.classes}
    if str(perspective).casefold() not in classes:
        raise ModelError(
            f"There is no class {perspective}.{did_you_mean(str(perspective), classes.values())}"
        )
    lags = longest_lag(among)
    return abstraction(model, among, classes[perspective.casefold()], hops, lags, revised).graph


def abstraction(
    model: Model, among: tuple[Influence, ...], perspective: str, hops: int, lags: int, revised: bool
) -> Abstraction:
    schema = model.schema
    names: dict[Attribute, dict[Route, str]] = defaultdict(dict)
    size = 0
    for path in temporal_paths(schema, perspective, hops, lags):
        for attribute in schema.attributes_of(path.terminal):
            variable = Variable(model, RelationalVariable(path, attribute.name))
            names[attribute][variable.route] = str(variable.written)
            size += len(names[attribute])
        if (size := size + 1) > MAX_NODES:
            raise ModelError(f"The abstract ground graph may pass {MAX_NODES:,} nodes. Use fewer hops.")
    crossings: dict[str, list[tuple[Route, str]]] = {n: [] for some in names.values() for n in some.values()}
    for some in names.values():
        for (one, first), (other, second) in combinations(some.items(), 2):
            # Maier's test is only that neither path starts with the other.
            if intersectable(one, other) if revised else _branch(one, other):
                crossings[first].append((other, f"{first} ∩ {second}"))
                crossings[second].append((one, f"{first} ∩ {second}"))
    edges = []
    for influence in among:
        causes = names[influence.cause]
        for near, effect in names[influence.effect].items():
            for link, far in _causes(near, influence, lags, revised):
                if far not in causes:
                    continue
                edges.append((causes[far], effect))
                for other, both in crossings[causes[far]]:
                    if not revised or _co_intersectable(schema, perspective, near, link, (far, other)):
                        edges.append((both, effect))
                for other, both in crossings[effect]:
                    if not revised or _co_intersectable(
                        schema, perspective, far, reverse(link), (near, other)
                    ):
                        edges.append((causes[far], both))
    parts = {name: [name, *(both for _, both in others)] for name, others in crossings.items()}
    kind = "digraph" if in_feedback(schema, among) else "dag"
    nodes = [node for some in parts.values() for node in some]
    return Abstraction(Graph.of(nodes, [(a, b) for a, b in edges if a != b], kind=kind), parts)


def _branch(one: Route, other: Route) -> bool:
    shorter = min(len(one), len(other))
    return one[:shorter] != other[:shorter] and one[-1].target_lag == other[-1].target_lag


def _causes(near: Route, influence: Influence, lags: int, revised: bool) -> Iterator[tuple[Route, Route]]:
    """The influence's route as it leaves the end of `near`, and a route from the base to where it leads."""
    timed = influence.schema.is_timed(influence.effect.owner)
    for lag in [(near[-1].target_lag or 0) if near else 0] if timed else range(lags + 1):
        for route in influence.routes:
            link = shift(route, lag)
            yield from ((link, far) for far in (extend if revised else pivots)(near, link))


def _co_intersectable(
    schema: Schema, perspective: str, start: Route, link: Route, both: tuple[Route, Route]
) -> bool:
    """Whether in some skeleton `link` leads from an item of `start` to an item of both other routes."""
    origin = link[0].source_lag or 0 if link else 0
    joint = start[-1].target if start else perspective
    first, one, other = (Walk(schema, route_pattern(perspective, route)) for route in (start, *both))
    second = Walk(schema, route_pattern(joint, shift(link, -origin)))
    sketch = Sketch(schema, perspective)
    return any(
        True
        for base in sketch.bases()
        for there in sketch.lay(first, base)
        for end in sketch.lay(second, there[len(start)])
        for _ in sketch.lay(one, base, end[len(link)])
        for _ in sketch.lay(other, base, end[len(link)])
    )
