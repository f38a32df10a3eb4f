"""The independences that a model implies: each attribute is independent of its non-descendants, given its causes.

A latent cause gives way to its own causes, and its descendants are then left out too, as in Tian and Pearl's (2002)
factorisation by confounded components. Descent is read off the class graph, so a claim holds in every database.
"""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice

from causaldb.independence.embedding import Variable, is_flat, tested_only, variable_of
from causaldb.lifted.candidates import temporal_paths
from causaldb.model import Attribute, Model, Path, RelationalVariable, Stop
from causaldb.plan.class_graph import PAST, ClassGraph, class_graph, node
from causaldb.plan.edges import Cause
from causaldb.plan.route import Route, describe, extend

_MOST_PATHS = 200
_MOST_CONDITIONS = 40


@dataclass(frozen=True)
class Claim:
    """`effect`, an attribute of the unit itself, is independent of `cause` given `given`."""

    effect: Variable
    cause: Variable
    given: tuple[Variable, ...]
    own_noise: bool
    """Whether what the conditions leave of the effect is independent from unit to unit."""
    path: Path = field(compare=False)

    @property
    def pair(self) -> tuple[Variable, Variable]:
        return self.effect, self.cause

    @property
    def ends(self) -> tuple[Attribute, Attribute]:
        """The attributes of the cause and the effect."""
        assert self.cause.attribute and self.effect.attribute
        return self.cause.attribute, self.effect.attribute

    @property
    def variables(self) -> tuple[Variable, ...]:
        return self.effect, self.cause, *self.given


@dataclass(frozen=True)
class _Blanket:
    given: tuple[Variable, ...]
    barred: frozenset[str]
    """The nodes that may depend on the effect all the same."""
    own_noise: bool


def own(model: Model, attribute: Attribute) -> Variable:
    return variable_of(model, RelationalVariable(Path((Stop(attribute.owner),)), attribute.name))


def deepest_lag(model: Model) -> int:
    return max((item.lag for rule in model.rules for item in rule.pattern.items), default=0)


def candidates(model: Model, cls: str, causes: Sequence[Attribute], hops: int) -> list[tuple[Path, Variable]]:
    """What an item of a class might depend on: by any path a step back at most, and further in its own past."""
    schema, lags = model.schema, deepest_lag(model)
    reachable = [
        *temporal_paths(schema, cls, 0, lags + 1, one_step=True),
        *islice(temporal_paths(schema, cls, hops, max(1, lags), one_step=True), _MOST_PATHS),
    ]
    variables: dict[Variable, Path] = {}
    for path in dict.fromkeys(reachable):
        for attribute in causes:
            if attribute.owner == path.terminal:
                variables.setdefault(variable_of(model, RelationalVariable(path, attribute.name)), path)
    return [(path, variable) for variable, path in variables.items()]


def claims(
    model: Model, effects: Sequence[Variable], offered: dict[str, list[tuple[Path, Variable]]]
) -> Iterator[Claim]:
    asked = {v.attribute for each in offered.values() for _, v in each} | {v.attribute for v in effects}
    depth = deepest_lag(model) + 1
    graph = class_graph(model, sorted(filter(None, asked)), depth, summed_over_time=False)
    for effect in effects:
        assert effect.attribute is not None
        name = node(model, effect.attribute)
        # Where no set of causes will do, what has no common ancestor with the effect is still independent of it.
        blanket = _blanket(model, graph, effect.attribute) or _Blanket(
            (), _below(graph, graph.graph.ancestors(name)), False
        )
        timed = model.schema.is_timed(effect.perspective)
        for path, cause in offered[effect.perspective]:
            assert cause.attribute is not None
            lags = [path.stops[-1].lag] if timed else range(depth + 1)
            barred = any(node(model, cause.attribute, lag) in blanket.barred for lag in lags)
            if not barred and cause not in blanket.given:
                yield Claim(effect, tested_only(model.schema, cause), blanket.given, blanket.own_noise, path)


def _blanket(model: Model, graph: ClassGraph, effect: Attribute) -> _Blanket | None:
    cls, start, schema = effect.owner, node(model, effect), model.schema
    parts = (
        [edge.cause for edge in graph.into.get(start, []) if edge.rule is None] if effect.expression else []
    )
    # Rules for a computed attribute are about what it is computed from, unless that has causes of its own.
    if any(edge.rule or edge.pattern for part in parts for edge in graph.into.get(part, [])):
        return None
    noisy, filters = {start, *parts}, set[str]()
    given: dict[tuple[str, Route], Variable] = {}
    waiting: list[tuple[str, Route]] = [(start, ())]
    opened = set(waiting)
    while waiting:
        name, route = waiting.pop()
        for edge in graph.into.get(name, []):
            if name == start and edge.rule is None and edge.cause in parts:
                continue
            if edge.cause == PAST or (edge.pattern is None and not edge.is_condition):
                return None
            if edge.pattern is None:
                filters.add(edge.cause)
                continue
            onward, attribute = extend(schema, route, edge.pattern), graph.attributes[edge.cause]
            if not attribute.latent:
                named = _name(model, edge, attribute, onward, direct=not route)
                given[edge.cause, onward] = Variable(cls, onward, attribute, name=named)
                continue
            if onward:
                given["", onward] = Variable(cls, (), None, onward)
            above = graph.graph.ancestors(edge.cause)
            if above <= graph.graph.latent and PAST not in above:
                noisy |= above
            elif (edge.cause, onward) not in opened:
                noisy.add(edge.cause)
                opened.add((edge.cause, onward))
                waiting.append((edge.cause, onward))
        if len(given) + len(opened) > _MOST_CONDITIONS + len(graph.into.get(start, [])):
            return None
        if not waiting:
            # A condition that the hidden noise reaches is a collider, unless its own causes are conditions too.
            below = _below(graph, noisy)
            waiting = [each for each in given if each[0] in below and each not in opened]
            opened.update(waiting)
            noisy.update(name for name, _ in waiting)
    below = _below(graph, noisy)
    if filters & (below | graph.graph.latent):
        return None
    return _Blanket(tuple(dict.fromkeys(given.values())), below, noisy == {start, *parts})


def _below(graph: ClassGraph, nodes: Set[str]) -> frozenset[str]:
    """Their descendants. A STABLE latent is one value, so it reaches all that it causes at any step."""
    stable = {each for name in nodes if (each := graph.attributes.get(name)) and each.stable}
    steps = (name for name, each in graph.attributes.items() if each in stable) if stable else ()
    return graph.graph.descendants({*nodes, *steps})


def _name(model: Model, edge: Cause, attribute: Attribute, route: Route, direct: bool) -> str:
    if not route and is_flat(model.schema):
        return attribute.name
    if direct and edge.rule and edge.rule.dependency and not edge.is_condition:
        return str(edge.rule.dependency.cause)
    way = describe(model.schema, route)
    return f"{attribute} ({way})" if way else str(attribute)
