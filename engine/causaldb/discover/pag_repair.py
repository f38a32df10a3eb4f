"""A valid PAG close to marks that fit no MAG, as FCI's often do on a sample."""

from collections.abc import Mapping

import numpy as np

from causaldb.discover.sinks import unavoidable
from causaldb.errors import GraphError
from causaldb.graph import ARROW, Graph, mag, member, pag
from causaldb.graph.edges import Pair
from causaldb.graph.meek import extend
from causaldb.graph.pattern import Pattern, Triple
from causaldb.graph.zhang import apply_zhang


def repaired_pag(
    tested: Graph, costs: Mapping[Triple, float], required: list[Pair], forbidden: list[Pair]
) -> Graph:
    """`tested` if it is a PAG. Otherwise that of a MAG without selection, which keeps what marks it can.

    `costs` prices each unshielded triple as a v-structure. The knowledge is that on edges of `tested`.
    """
    if _is_valid(tested):
        return tested
    arrows = _causal(tested, [*required, *tested.directed, *tested.pairs("@->")], forbidden)
    pairs = [*arrows, *((a, b) for a, link, b in tested.edges if ">" not in link)]
    # The edges left out will be bidirected, and still shield their triples.
    shielded = [
        t for t in Pattern(tested.nodes, pairs).unshielded_triples() if tested.is_adjacent(t[0], t[2])
    ]
    pattern = Pattern(tested.nodes, pairs, ambiguous=shielded)
    for a, b in arrows:
        pattern.orient(a, b)
    left = {
        (a, c, b): cost
        for (a, c, b), cost in costs.items()
        if pattern.is_adjacent(a, c) and pattern.is_adjacent(c, b)
    }
    for a, c, b in unavoidable(pattern, left):
        pattern.orient(a, c)
        pattern.orient(b, c)
    arrows = _causal(tested, [*arrows, *extend(pattern)], forbidden)
    taken = {*arrows, *((b, a) for a, b in arrows)}
    confounded = [(a, b) for a, _, b in tested.edges if (a, b) not in taken]
    return _with_knowledge(mag(Graph.of(tested.nodes, arrows, confounded)), [*required, *forbidden])


def changed_pairs(tested: Graph, graph: Graph) -> list[Pair]:
    return sorted({(min(a, b), max(a, b)) for a, _, b in set(tested.edges) ^ set(graph.edges)})


def _is_valid(graph: Graph) -> bool:
    try:
        member(graph)
    except GraphError:
        return False
    return True


def _causal(graph: Graph, wanted: list[Pair], forbidden: list[Pair]) -> list[Pair]:
    """The arrows, first come first served, that make no cycle and no forbidden cause an ancestor."""
    number = {name: i for i, name in enumerate(graph.nodes)}
    reaches = np.eye(len(number), dtype=bool)
    barred = reaches.copy()
    for cause, effect in forbidden:
        barred[number[cause], number[effect]] = True
    kept = []
    for a, b in dict.fromkeys(wanted):
        joined = np.ix_(reaches[:, number[a]], reaches[number[b]])
        if not barred[joined].any():
            reaches[joined] = True
            kept.append((a, b))
    return kept


def _with_knowledge(chosen: Graph, known: list[Pair]) -> Graph:
    """The PAG of a MAG, with its marks at the first node of each `known` pair.

    Zhang's rules do not draw all that follows from knowledge. Where they fall short, the MAG's marks are taken
    at ever more nodes around.
    """
    pattern, ends = Pattern.of(pag(chosen)), known
    while True:
        for near, far in ends:
            if chosen.link(near, far) == "->":
                pattern.orient(near, far)
            else:
                pattern.set_mark(far, near, ARROW)
        apply_zhang(pattern, lambda *_: None, selection=False)
        if _is_valid(graph := pattern.graph("pag")):
            return graph
        nodes = sorted({node for pair in ends for node in pair})
        ends = [(near, far) for near in nodes for far in chosen.adjacent(near)]
