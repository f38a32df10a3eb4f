"""Covariate detection, after Salimi and others (2020): which attributes to adjust for, and of which items."""

from collections import deque
from collections.abc import Collection
from dataclasses import dataclass

from causaldb.errors import ModelError, NotIdentifiable
from causaldb.graph import Graph, adjustment_set, is_adjustment_set
from causaldb.model.schema import Schema
from causaldb.plan.class_graph import ClassGraph
from causaldb.plan.route import Route, extend, is_to_one, moves, reverse

MAX_ROUTES = 5000
_MAX_SETS = 3
"""How many set-valued hops a route may have before a search that keeps lengthening it is given up."""


@dataclass(frozen=True)
class Border:
    """The adjusted items that stand between one item and the rest of the ground graph."""

    items: tuple[tuple[Route, str], ...]
    closed: bool
    """Whether the list is complete. Latents shared through many-to-many links can make it endless."""


@dataclass(frozen=True)
class Adjustment:
    confounders: Border
    """Seen from a treated unit."""
    predictors: Border
    """Seen from a response."""
    mediators: frozenset[str]


def adjustment(
    schema: Schema,
    classes: ClassGraph,
    treatment: str,
    response: str,
    *,
    required: frozenset[str],
    hidden: frozenset[str],
) -> Adjustment:
    """`required` is conditioned on by the question; `hidden` cannot be adjusted for."""
    graph = Graph.of(classes.graph.nodes, directed=classes.graph.directed, latent=hidden - required)
    affected = graph.descendants(treatment)
    mediators = (affected & graph.ancestors(response)) - {treatment, response}

    def valid(nodes: Collection[str]) -> bool:
        return is_adjustment_set(graph, treatment, response, nodes)

    causes = frozenset(graph.parents(treatment))
    if causes & graph.latent:
        try:
            full = adjustment_set(graph, treatment, response, "minimal", required=required)
        except NotIdentifiable as refusal:
            raise _undisguised(refusal, classes, graph.latent, treatment, response, required) from None
        # Where only other forms of the treatment are unrecorded, its recorded causes are the nearest border.
        recorded = (causes - graph.latent) | full
        if causes.isdisjoint(classes.graph.latent) and valid(recorded):
            full = recorded
    else:
        full = causes | required
    outcome_causes = {parent for name in (response, *mediators) for parent in graph.parents(name)}
    precise = sorted(outcome_causes - affected - graph.latent)

    # A cause of the treatment alone only thins the overlap. One shared through sets stays, as leaving it
    # out would tie treatments together in a way that no grouping shows.
    # So do an experiment's strata: the assignment is random only within them, whatever the response's rules name.
    lean, strata = set(full), causes if classes.attributes[treatment].randomized else frozenset()
    for name in sorted(full - required - set(precise) - strata):
        ways = [e.pattern for e in classes.out_of[name] if e.effect == treatment and e.pattern]
        if is_to_one(schema, tuple(ways)) and valid(lean - {name}):
            lean.remove(name)

    # Left out, a cause of the treatment can open paths to further items, which would all be adjusted for in its place.
    near, opened = (_border(schema, classes, treatment, each, affected, frozenset()) for each in (full, lean))
    is_leaner = {*opened.items} <= {*near.items} or not near.closed
    for chosen, confounders in [(lean, opened), (set(full), near)][not is_leaner :]:
        wide = chosen | set(precise)
        if not valid(wide):
            wide = set(chosen)
            for name in precise:
                wide |= {name} if valid(wide | {name}) else set()
        predictors = _border(schema, classes, response, wide, affected, mediators, not confounders.closed)
        if confounders.closed:
            break
    if not (confounders.closed or predictors.closed):
        latents = sorted(graph.latent & graph.ancestors([treatment, response]))
        raise NotIdentifiable(
            f"The effect of {treatment} on {response} is confounded through chains of linked items with no "
            f"end: adjusting for {', '.join(sorted(full))} of nearby items opens paths to items further off. "
            f"Measuring {' or '.join(latents)} would close them.",
            measure=latents,
        )
    return Adjustment(confounders, predictors, mediators)


def _undisguised(
    refusal: NotIdentifiable,
    classes: ClassGraph,
    hidden: frozenset[str],
    t: str,
    y: str,
    required: frozenset[str],
) -> NotIdentifiable:
    """The refusal, without advice to measure what is hidden only for being the treatment in another form."""
    latent, disguises = classes.graph.latent, hidden - classes.graph.latent
    named = ", ".join(sorted(disguises.intersection(refusal.measure)))
    if not named:
        return refusal
    graph = Graph.of(classes.graph.nodes, directed=classes.graph.directed, latent=disguises)
    costs = {name: len(graph.nodes) if name in latent else 1 for name in graph.observed}
    try:
        measure = sorted(latent & adjustment_set(graph, t, y, "minimum", required=required, costs=costs))
        advice = f"Measuring {', '.join(measure)} would close it."
    except NotIdentifiable:
        measure, advice = (
            [],
            f"Ask about {named} itself or, if it acts only through {t}, name {t} in its place in the rules.",
        )
    return NotIdentifiable(
        f"No adjustment set gives the effect of {t} on {y}: the path {refusal.path} stays open. {named} is the "
        f"treatment in another form, so it cannot be held fixed. {advice}",
        path=refusal.path,
        measure=measure,
    )


def causal_routes(schema: Schema, classes: ClassGraph, treatment: str, response: str) -> list[Route]:
    """The routes from a response to the treated units that have a directed path to it."""
    affected = classes.graph.descendants(treatment)
    states: dict[tuple[str, Route], None] = {(response, ()): None}
    waiting = deque(states)
    while waiting:
        name, route = waiting.popleft()
        for edge in classes.into.get(name, ()):
            if edge.cause in affected and edge.pattern is not None and name != treatment:
                state = (edge.cause, extend(schema, route, edge.pattern))
                if state not in states:
                    states[state] = None
                    waiting.append(state)
        _refuse_past_limit(len(states))
    return [route for name, route in states if name == treatment]


def _border(
    schema: Schema,
    classes: ClassGraph,
    start: str,
    adjusted: Collection[str],
    affected: frozenset[str],
    mediators: frozenset[str],
    descend: bool = True,
) -> Border:
    """Follows the open paths that leave `start` through its causes, keeping track of the items on them."""
    useful = classes.graph.ancestors(adjusted) - affected
    seen: dict[tuple[str, bool, Route], None] = {(start, True, ()): None}
    waiting = deque(seen)
    closed = True
    while waiting:
        name, rising, route = waiting.popleft()
        steps = []
        if rising != (name in adjusted):
            up = [e for e in classes.into.get(name, ()) if e.cause not in affected or e.cause in mediators]
            steps += [(e.cause, True, e.pattern, e) for e in up]
        if descend and name not in adjusted and name not in affected:
            down = [e for e in classes.out_of.get(name, ()) if e.effect in useful]
            steps += [(e.effect, False, e.pattern and reverse(schema, e.pattern), e) for e in down]
        for other, direction, pattern, edge in steps:
            if direction and other not in mediators and not classes.graph.ancestors(other) & useful:
                continue  # No path from there meets an adjusted item.
            if pattern is None:
                closed &= edge.cause in classes.attributes
                continue
            state = (other, direction, extend(schema, route, pattern))
            sets = sum(not is_to_one(schema, (hop,)) for hop in state[2])
            if (sets > _MAX_SETS or len(moves(state[2])) > 12) and not {name, other} & mediators:
                closed = False
            elif state not in seen:
                seen[state] = None
                waiting.append(state)
        _refuse_past_limit(len(seen))
    items = dict.fromkeys((route, name) for name, _, route in seen if name in adjusted)
    return Border(tuple(items), closed and descend)


def _refuse_past_limit(routes: int) -> None:
    if routes > MAX_ROUTES:
        raise ModelError(f"The rules give more than {MAX_ROUTES:,} routes to follow. Ask with fewer rules.")
