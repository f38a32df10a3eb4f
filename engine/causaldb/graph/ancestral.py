"""What is left of a graph when its latent nodes go unseen: its projection, its MAG and its PAG.

Follows Verma and Pearl (1990), Richardson and Spirtes (2002) and Zhang (2008).
"""

from collections.abc import Iterator
from functools import cache

from causaldb.errors import GraphError
from causaldb.graph.edges import ARROW, LINKS, TAIL, Edge, Pair
from causaldb.graph.mixed import Graph, Nodes, check_graph
from causaldb.graph.representative import member
from causaldb.graph.search import reach
from causaldb.graph.zhang import invariant_marks


def latent_projection(g: Graph, latent: Nodes | None = None) -> Graph:
    """The graph over the other nodes: `->` for a causal path through latents, `<->` for a latent common cause.

    Parameters
    ----------
    g
        The graph.
    latent
        The nodes to project out. By default, the graph's latent ones.

    Returns
    -------
    Graph

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { u [latent] ; u -> a ; u -> b }")
    >>> graph.latent_projection(g).link("a", "b")
    '<->'
    """
    if g.kind not in ("dag", "digraph"):
        raise GraphError(f"A latent projection starts from a dag or digraph, not a {g.kind}.")
    hidden = g.latent if latent is None else g.named(latent)
    if not hidden:
        return g
    kept = g.node_set - hidden
    edges: list[Edge] = []
    for node in kept:
        above = g.ancestors(node, avoiding=kept)
        edges += [(parent, "->", node) for v in above for parent in g.parents(v) if parent in kept]
        across = {spouse for v in above for spouse in g.spouses(v)}
        below = g.descendants((above | across) & hidden, avoiding=kept)
        across.update(child for v in below for child in g.children(v))
        edges += [(node, "<->", other) for other in across & kept if other != node]
    return g.with_edges(edges, g.kind, kept)


def mag(g: Graph) -> Graph:
    """The maximal ancestral graph over the observed nodes. Of a pdag or pag, that of one of its members.

    Parameters
    ----------
    g
        The graph.

    Returns
    -------
    Graph

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { u [latent] ; u -> a ; u -> b }")
    >>> graph.mag(g).link("a", "b")
    '<->'
    """
    check_graph(g)
    if g.kind == "digraph":
        g.topological_order()
    g = member(g)
    if g.kind == "mag":
        if g.observed == g.node_set:
            return g
        g = _canonical_dag(g)
    g = latent_projection(g)
    selecting = g.ancestors(g.selected)
    above = cache(lambda node: g.ancestors(node) | selecting)

    def has_inducing_path(a: str, b: str) -> bool:
        region = above(a) | above(b)
        return b in reach(g, [a], region, within=region, until=[b]).nodes

    def edge(a: str, b: str) -> Edge:
        return a, LINKS[TAIL if a in above(b) else ARROW, TAIL if b in above(a) else ARROW], b

    edges = [(a, "--" if b in selecting else "->", b) for a, b in g.directed]
    edges += [edge(a, b) for a, b in g.bidirected]
    edges += [edge(a, b) for a, b in set(_collider_connected(g, selecting)) if has_inducing_path(a, b)]
    return g.with_edges((e for e in edges if e[0] in g.observed and e[2] in g.observed), "mag", g.observed)


def pag(g: Graph) -> Graph:
    """The marks shared by every MAG with the same separations among the observed nodes.

    Parameters
    ----------
    g
        The graph.

    Returns
    -------
    Graph

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> graph.pag(g).link("a", "b")
    '@-@'
    """
    return invariant_marks(mag(g))


def is_visible(g: Graph, a: str, b: str) -> bool:
    """Whether `a -> b` is an edge that can hide no common cause of its ends. Only a mag's or a pag's can.

    Parameters
    ----------
    g
        The graph.
    a
        The edge's tail.
    b
        Its head.

    Returns
    -------
    bool

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("mag { a -> b -> c }")
    >>> graph.is_visible(g, "a", "b"), graph.is_visible(g, "b", "c")
    (False, True)
    """
    if b not in g.children(a):
        return False
    if g.kind not in ("mag", "pag"):
        return True
    around = frozenset(g.adjacent(b))
    colliders = g.closure(a, "<->", avoiding=g.node_set.difference(g.parents(b)))
    return any(c not in around for v in colliders for link in ("<-", "<->", "<-@") for c in g.linked(v, link))


def _collider_connected(g: Graph, selecting: frozenset[str]) -> Iterator[Pair]:
    """The pairs without an edge that an inducing path could join."""
    for district in g.components("<->"):
        if len(district) > 1 or district <= selecting:
            around = district.union(*map(g.parents, district))
            ends = district if district.isdisjoint(selecting) else around
            yield from ((min(a, b), max(a, b)) for a in ends for b in around.difference(g.adjacent(a), [a]))


def _canonical_dag(g: Graph) -> Graph:
    """A dag with this mag's separations: each undirected edge becomes a selected common child."""
    prefix = "_" * (1 + max(map(len, g.nodes)))
    children = {f"{prefix}{i}": pair for i, pair in enumerate(g.undirected)}
    edges = [edge for edge in g.edges if edge[1] != "--"]
    edges += [(parent, "->", child) for child, pair in children.items() for parent in pair]
    return Graph.of(g.nodes, edges=edges, latent=g.latent, selected=g.selected.union(children))
