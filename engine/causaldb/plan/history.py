"""The graph of one response's history: the attributes of the items around it, step by step."""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from causaldb.errors import ModelError
from causaldb.graph import Graph
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Schema
from causaldb.plan.class_graph import ClassGraph
from causaldb.plan.route import Route, describe, extend, is_guard, is_to_one, lag, step_back

MAX_VARIABLES = 20_000
_MOST_SETS = 3
"""Past this many sets of sets, a variable's causes are stood in for by the latents among them."""


class Variable(NamedTuple):
    """A node of the class graph, at the items that a route reaches from the response."""

    name: str
    route: Route


@dataclass(frozen=True)
class Routes:
    """Spells each route in one way, so that an item that is reached twice is one variable."""

    schema: Schema
    stepping: frozenset[str]
    """The classes whose items are followed from step to step."""

    @classmethod
    def of(cls, model: Model, treated: Iterable[str]) -> "Routes":
        stepped = (r.pattern.items[step.later].cls for r in model.rules for step in r.pattern.steps)
        return cls(model.schema, frozenset({*stepped, *treated}))

    def split(self, route: Route) -> tuple[int, Route]:
        """The steps back that are taken before any set is reached, and the route without them."""
        single = self._single(route)
        links = tuple(hop for hop in route[:single] if not (is_guard(hop) or _is_step(hop)))
        return lag(tuple(filter(_is_step, route[:single]))), (*links, *route[single:])

    def stepped(self, cls: str, back: int, route: Route) -> Route:
        """The inverse of `split`. The steps are taken by the first item that is followed."""
        classes = [cls, *(hop.tail_class for hop in route[: self._single(route)])]
        timed = [at for at, each in enumerate(classes) if self.schema.is_timed(each)]
        if not back or not timed:
            return route
        followed = (at for at in timed if classes[at] in self.stepping and self.schema.is_entity(classes[at]))
        at = next(followed, timed[-1])
        return (*route[:at], *step_back(classes[at], back), *route[at:])

    def extended(self, cls: str, route: Route, pattern: Pattern) -> Route:
        return self.stepped(cls, *self.split(extend(self.schema, route, pattern)))

    def to_step(self, route: Route) -> Route:
        """As far as the earlier row that a route goes through."""
        return route[: 1 + next((at for at, hop in enumerate(route) if _is_step(hop)), -1)]

    def _single(self, route: Route) -> int:
        """How many hops lead to one item, by a link, a step or a guard."""
        plain = [
            is_guard(hop) or _is_step(hop) or (is_to_one(self.schema, (hop,)) and not hop.steps)
            for hop in route
        ]
        return [*plain, False].index(False)


@dataclass(frozen=True)
class History:
    graph: Graph
    variables: Mapping[str, Variable]
    """The recorded nodes. A latent is one node wherever it is met, since items may share it."""
    names: Mapping[Variable, str]


def unrolled(
    classes: ClassGraph, routes: Routes, cls: str, seeds: Iterable[Variable], hidden: Collection[str]
) -> History:
    """Some variables of an item of `cls`, and all their causes."""
    schema, names, variables, edges = routes.schema, dict[Variable, str](), dict[str, Variable](), set()
    waiting = deque[Variable]()

    def met(variable: Variable) -> str:
        if variable not in names:
            name = variable.name
            if name not in hidden:
                rest = routes.split(variable.route)[1]
                name += f" ({describe(schema, rest)})" * (not is_to_one(schema, rest))
                while name in variables:
                    name += "'"
                variables[name] = variable
            names[variable] = name
            waiting.append(variable)
        return names[variable]

    for seed in seeds:
        met(seed)
    while waiting:
        if len(names) > MAX_VARIABLES:
            raise ModelError(
                f"The rules give more than {MAX_VARIABLES:,} causes to follow. Ask about fewer steps."
            )
        variable = waiting.popleft()
        is_far = sum(not is_to_one(schema, (hop,)) for hop in variable.route) >= _MOST_SETS
        for edge in classes.into.get(variable.name, ()):
            if edge.pattern is not None and not is_far:
                cause = Variable(edge.cause, routes.extended(cls, variable.route, edge.pattern))
                edges.add((met(cause), names[variable]))
            elif is_far or edge.cause in hidden:
                behind = classes.graph.ancestors(edge.cause)
                edges |= {(each, names[variable]) for each in behind if each in hidden}
    nodes = {*names.values(), *(cause for cause, _ in edges)}
    return History(Graph.of(nodes, directed=edges, latent=nodes - variables.keys()), variables, names)


def boundary(parents: Mapping[str, Collection[str]], targets: Iterable[str], known: set[str]) -> set[str]:
    """The least part of `known` that separates the targets from the rest of it: their Markov boundary."""
    ancestors = list({*targets, *known})
    children: dict[str, list[str]] = {name: [] for name in ancestors}
    for name in ancestors:
        for parent in parents[name]:
            if parent not in children:
                ancestors.append(parent)
            children.setdefault(parent, []).append(name)
    reached = set(targets)
    waiting = list(reached - known)
    for name in waiting:
        spouses = (parent for child in children[name] for parent in parents[child])
        fresh = {*parents[name], *children[name], *spouses} - reached
        reached |= fresh
        waiting += fresh - known
    return reached & known


def is_lasting(schema: Schema, cls: str, route: Route) -> bool:
    """Whether a route reaches the same items from any of an item's rows, as from a visit to its patient."""
    return schema.is_timed(cls) and lag(extend(schema, step_back(cls, 1), *route)) == lag(route)


def _is_step(hop: Pattern) -> bool:
    return bool(hop.steps) and len(hop.items) == 2 and not hop.conditions
