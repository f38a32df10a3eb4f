"""The proper, possibly causal paths from treatments to outcomes, and what they rule out of adjustment.

Follows Perković et al. (2018), and Perković, Kalisch and Maathuis (2017) for pdags with background knowledge.
"""

from collections.abc import Container

from causaldb.graph.ancestral import is_visible
from causaldb.graph.edges import POSSIBLY_DIRECTED, REVERSED, Edge
from causaldb.graph.equivalence import completed
from causaldb.graph.mixed import Graph, Nodes
from causaldb.graph.pattern import uncovered_walks


def possible_descendants(g: Graph, nodes: Nodes, avoiding: Container[str] = ()) -> frozenset[str]:
    """The descendants in any graph that `g` stands for. A node is its own.

    Parameters
    ----------
    g
        The graph.
    nodes
        Where to start.
    avoiding
        Nodes that no path may pass through.

    Returns
    -------
    frozenset of str

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> sorted(graph.possible_descendants(g, "b"))
    ['b', 'c']
    """
    if g.kind != "pdag":
        return g.closure(nodes, *POSSIBLY_DIRECTED, avoiding=avoiding)
    g = completed(g)
    return g.descendants(_sideways(g, g.named(nodes), avoiding), avoiding)


def possible_ancestors(g: Graph, nodes: Nodes, avoiding: Container[str] = ()) -> frozenset[str]:
    """The ancestors in any graph that `g` stands for. A node is its own.

    Parameters
    ----------
    g
        The graph.
    nodes
        Where to start.
    avoiding
        Nodes that no path may pass through.

    Returns
    -------
    frozenset of str

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("pdag { a -- b -- c }")
    >>> sorted(graph.possible_ancestors(g, "a"))
    ['a', 'b', 'c']
    """
    if g.kind != "pdag":
        return g.closure(nodes, *(REVERSED[link] for link in POSSIBLY_DIRECTED), avoiding=avoiding)
    g = completed(g)
    return _sideways(g, g.ancestors(nodes, avoiding), avoiding)


def _sideways(g: Graph, nodes: frozenset[str], avoiding: Container[str]) -> frozenset[str]:
    """Where undirected paths lead that some DAG directs throughout. Background knowledge can rule one out."""
    joined = g.closure(nodes, "--", avoiding=avoiding)
    if not any(child in joined for v in joined if g.neighbours(v) for child in g.children(v)):
        return joined

    def onward(node: str) -> list[str]:
        return [other for other in g.neighbours(node) if other in joined and other not in nodes]

    first = [(a, b) for a in nodes for b in onward(a)]
    walks = uncovered_walks(first, onward, lambda a, _, c: a != c and not g.is_adjacent(a, c))
    return nodes.union(end for _, end in walks)


def first_edges(g: Graph, x: frozenset[str], y: frozenset[str]) -> list[Edge]:
    """The edges with which a proper, possibly causal path leaves a treatment."""
    leading = possible_ancestors(g, y, avoiding=x)
    if g.kind != "pdag":
        return [
            (a, link, b)
            for a in sorted(x)
            for link in POSSIBLY_DIRECTED
            for b in g.linked(a, link)
            if b in leading
        ]
    g = completed(g)
    edges = [(a, "->", b) for a in sorted(x) for b in g.children(a) if b in leading]
    for a in sorted(x):
        if leading.intersection(g.neighbours(a)):
            # No DAG directs a path from a through one of its own parents.
            closed = x.union(g.parents(a))
            reachable = possible_ancestors(g, y - closed, avoiding=closed)
            edges += [(a, "--", b) for b in g.neighbours(a) if b in reachable]
    return edges


def back_door_graph(g: Graph, x: frozenset[str], y: frozenset[str]) -> Graph:
    """A dag or mag without the first edge of each proper causal path."""
    return g.without(first_edges(g, x, y))


def forbidden(g: Graph, x: frozenset[str], y: frozenset[str]) -> frozenset[str]:
    """The nodes that may lie on a proper causal path after its start, or below such a node."""
    return possible_descendants(g, [b for _, _, b in first_edges(g, x, y)])


def unamenable_edge(g: Graph, x: frozenset[str], y: frozenset[str]) -> Edge | None:
    """A first edge that is not known to be causal and unconfounded. No adjustment set exists if there is one."""
    if g.kind in ("dag", "digraph"):
        return None
    return next(
        ((a, link, b) for a, link, b in first_edges(g, x, y) if link != "->" or not is_visible(g, a, b)), None
    )
