"""What each class of graph allows. Ancestral graphs follow Richardson and Spirtes (2002)."""

from collections.abc import Collection, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TYPE_CHECKING

from causaldb.errors import GraphError, did_you_mean
from causaldb.graph.edges import FORWARD, REVERSED, Edge

if TYPE_CHECKING:
    from causaldb.graph.mixed import Graph

KINDS = {
    "dag": ("->", "<->"),
    "pdag": ("->", "--"),
    "mag": ("->", "<->", "--"),
    "pag": FORWARD,
    "digraph": ("->", "<->"),
}


def listed(nodes: Sequence[str], between: str = ", ") -> str:
    """Nodes for a message, without the middle of a long list."""
    return between.join(nodes if len(nodes) <= 20 else [*nodes[:10], "...", *nodes[-5:]])


def check_choice(argument: str, value: str, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        hint = did_you_mean(str(value), choices)
        raise GraphError(f"`{argument}` is one of {', '.join(choices)}, not {value!r}.{hint}")


def narrowest_kind(edges: Collection[Edge]) -> str:
    """The kind of a graph whose source states none."""
    links = {link if link in FORWARD else REVERSED[link] for _, link, _ in edges}
    kind = next(kind for kind, allowed in KINDS.items() if links <= set(allowed))
    order = TopologicalSorter[str]()
    for a, link, b in edges:
        if link in ("->", "<-"):
            order.add(*((b, a) if link == "->" else (a, b)))
    try:
        order.prepare()
    except CycleError:
        return "digraph" if kind == "dag" else kind
    return kind


def check_class(g: "Graph") -> None:
    """Whether a pdag or pag stands for any graph at all costs more to tell: `member` does that."""
    for link in FORWARD:
        if link not in KINDS[g.kind] and g.has(link):
            a, b = g.pairs(link)[0]
            fits = " or ".join(kind for kind, links in KINDS.items() if link in links)
            raise GraphError(f"A {g.kind} cannot hold the edge {a} {link} {b}. A {fits} can.")
    if g.kind != "digraph":
        g.topological_order()
    if g.kind not in ("dag", "digraph"):
        for node in g.nodes:
            around = sorted(other for table in g.tables.values() for other in table[node])
            for other, following in pairwise(around):
                if other == following:
                    raise GraphError(f"A {g.kind} has one edge at most between {node} and {other}.")
    if g.kind == "mag":
        _check_ancestral(g)


def _check_ancestral(g: "Graph") -> None:
    for node in g.nodes:
        if g.neighbours(node) and (into := g.parents(node) + g.spouses(node)):
            raise GraphError(
                f"This is not a mag: {into[0]} points into {node}, which has the undirected edge "
                f"{node} -- {g.neighbours(node)[0]}."
            )
    # Both faults below need a node that has a spouse and a child.
    below = {v: g.descendants(v) for v in g.nodes if g.spouses(v) and g.children(v)}
    for a, descendants in below.items():
        for b in g.spouses(a):
            if b in descendants:
                raise GraphError(f"This is not a mag: it has {a} <-> {b}, but {a} is an ancestor of {b}.")
    beyond = {a: {b for v in g.spouses(a) for b in below.get(v, ()) if g.spouses(b)} for a in g.nodes}
    for a, others in beyond.items():
        for b in sorted(others):
            if a < b and a in beyond[b] and not g.is_adjacent(a, b):
                outside = g.node_set - g.ancestors((a, b))
                if b in g.closure(a, "<->", avoiding=outside):
                    raise GraphError(
                        f"This is not a mag: no set separates {a} and {b}, so they need an edge. "
                        "Write it as a dag, and graph.mag() adds the missing edges."
                    )


def cycle_error(g: "Graph", unordered: set[str]) -> GraphError:
    """Every node that a topological sort leaves over has such a parent, so going up must come round."""
    place: dict[str, int] = {}
    node = min(unordered)
    while node not in place:
        place[node] = len(place)
        node = next(parent for parent in g.parents(node) if parent in unordered)
    cycle = [node, *reversed(list(place)[place[node] :])]
    advice = "" if g.kind == "digraph" else " Remove one of these edges, or write digraph { } for feedback."
    return GraphError(f"The {g.kind} has the cycle {listed(cycle, ' -> ')}.{advice}")
