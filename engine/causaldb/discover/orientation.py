"""From a skeleton and its judged triples to a CPDAG or a PAG, settling what the tests left in conflict."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from causaldb.discover.adjacency import Adjacency
from causaldb.discover.colliders import Triples
from causaldb.discover.pag_repair import changed_pairs, repaired_pag
from causaldb.discover.sinks import unavoidable
from causaldb.errors import GraphError
from causaldb.graph import ARROW, Graph
from causaldb.graph.meek import apply_meek
from causaldb.graph.pattern import Pattern, Triple
from causaldb.graph.zhang import apply_zhang
from causaldb.independence.interface import Mask


@dataclass(frozen=True)
class VStructure:
    a: str
    collider: str
    b: str
    confidence: float
    """From 0 to 1. Above a half, the tests favour a collider. It ranks v-structures, and is no probability."""

    def __str__(self) -> str:
        return f"{self.a} -> {self.collider} <- {self.b} (confidence {self.confidence:.2f})"


Oriented = tuple[Graph, Graph, tuple[VStructure, ...], tuple[str, ...], tuple[Triple, ...]]
"""A graph, the same unmended, its v-structures from the surest down, the conflicts, and the triples in doubt."""


def to_cpdag(names: Sequence[str], state: Adjacency, triples: Triples) -> Oriented:
    """Some DAG always fits the result: weaker v-structures give way, and any that are needed are added."""
    confidence, colliders, ambiguous = _named(names, triples)
    pattern, conflicts = _open_pattern(names, state, ambiguous), []
    for effect, cause in _pairs(names, state.adjacent & state.forbidden):
        if pattern.has_directed_path(effect, cause):
            raise GraphError(
                f"The data join {cause} and {effect}, but with the forbidden edges either direction makes a cycle. "
                "Forbid fewer edges, or forbid both directions of one."
            )
        pattern.orient(cause, effect)
    for a, c, b in colliders:
        new = [end for end in (a, b) if not pattern.is_directed(end, c)]
        if any(pattern.has_directed_path(c, end) for end in new):
            v_structure = VStructure(a, c, b, confidence[a, c, b])
            conflicts.append(
                f"{v_structure} is dropped: it contradicts surer v-structures or the knowledge given."
            )
        else:
            for end in new:
                pattern.orient(end, c)
    for a, c, b in unavoidable(pattern, _costs(confidence, ambiguous)):
        pattern.orient(a, c)
        pattern.orient(b, c)
    apply_meek(pattern)
    graph, v_structures = pattern.graph("pdag"), _v_structures(pattern, confidence)
    judged = set(colliders)
    conflicts += [
        f"{v_structure} is added: the tests do not support it, but the other arrows leave no way round it."
        for v_structure in v_structures
        if (v_structure.a, v_structure.collider, v_structure.b) not in judged
    ]
    return graph, graph, v_structures, (*conflicts, *_doubts(ambiguous)), tuple(sorted(ambiguous))


def to_pag(names: Sequence[str], state: Adjacency, triples: Triples, selection: bool) -> Oriented:
    """Some MAG always fits the result: where none fits the tests, marks are changed, each with a conflict."""
    confidence, colliders, ambiguous = _named(names, triples)
    pattern, conflicts = _open_pattern(names, state, ambiguous), []
    required, forbidden = _pairs(names, state.required), _pairs(names, state.adjacent & state.forbidden)
    for cause, effect in required:
        pattern.orient(cause, effect)
    for cause, effect in forbidden:
        pattern.set_mark(effect, cause, ARROW)
    for a, c, b in colliders:
        if pattern.is_directed(c, a) or pattern.is_directed(c, b):
            conflicts.append(
                f"{VStructure(a, c, b, confidence[a, c, b])} is dropped: it contradicts a required edge."
            )
        else:
            pattern.set_mark(a, c, ARROW)
            pattern.set_mark(b, c, ARROW)
    number = {name: i for i, name in enumerate(names)}

    def separates(a: str, between: str, b: str) -> bool | None:
        given = state.separator(number[a], number[b])
        return None if given is None else number[between] in given

    apply_zhang(pattern, separates, selection=selection)
    tested = pattern.graph("pag")
    graph = repaired_pag(tested, _costs(confidence, ambiguous), required, forbidden)
    conflicts += [
        f"The tests give no valid PAG, so {_edge(tested, a, b)} is changed to {_edge(graph, a, b)}."
        for a, b in changed_pairs(tested, graph)
    ]
    unshielded = {(a, c, b): sure for (a, c, b), sure in confidence.items() if not graph.is_adjacent(a, b)}
    return (
        graph,
        tested,
        _v_structures(Pattern.of(graph), unshielded),
        (*conflicts, *_doubts(ambiguous)),
        tuple(sorted(ambiguous)),
    )


def _named(names: Sequence[str], triples: Triples) -> tuple[dict[Triple, float], list[Triple], set[Triple]]:
    """Every triple's confidence, the colliders from the surest down, and the ambiguous triples."""
    named = [(names[a], names[c], names[b]) for a, c, b in triples.nodes.tolist()]
    ranked = np.lexsort((-triples.support, -triples.confidence))
    colliders = [named[i] for i in ranked[triples.collider[ranked]]]
    ambiguous = {named[i] for i in np.flatnonzero(~triples.collider & ~triples.non_collider)}
    return dict(zip(named, triples.confidence.tolist(), strict=True)), colliders, ambiguous


def _costs(confidence: Mapping[Triple, float], ambiguous: set[Triple]) -> dict[Triple, float]:
    # The small floor makes a triple without evidence either way dearer to direct than no triple at all.
    return {triple: 0.01 if triple in ambiguous else 1.01 - sure for triple, sure in confidence.items()}


def _edge(graph: Graph, a: str, b: str) -> str:
    return f"{a} {graph.link(a, b)} {b}" if graph.is_adjacent(a, b) else "the lack of an edge"


def _pairs(names: Sequence[str], mask: Mask) -> list[tuple[str, str]]:
    return [(names[a], names[b]) for a, b in np.argwhere(mask).tolist()]


def _open_pattern(names: Sequence[str], state: Adjacency, ambiguous: set[Triple]) -> Pattern:
    return Pattern(names, _pairs(names, np.triu(state.adjacent)), ambiguous=ambiguous)


def _v_structures(pattern: Pattern, confidence: Mapping[Triple, float]) -> tuple[VStructure, ...]:
    into = {c: {a for a, link in around.items() if link[0] == "<"} for c, around in pattern.links.items()}
    v_structures = [
        VStructure(a, c, b, sure) for (a, c, b), sure in confidence.items() if a in into[c] and b in into[c]
    ]
    return tuple(sorted(v_structures, key=lambda v: -v.confidence))


def _doubts(ambiguous: set[Triple]) -> list[str]:
    return [
        f"The tests do not settle whether {a} - {c} - {b} is a v-structure." for a, c, b in sorted(ambiguous)
    ]
