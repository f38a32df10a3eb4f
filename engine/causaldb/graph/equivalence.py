"""Markov equivalence classes of DAGs: their patterns, with and without background knowledge."""

from collections.abc import Iterable, Iterator

from causaldb.errors import GraphError
from causaldb.graph.chordal import uneven_edge
from causaldb.graph.classes import listed
from causaldb.graph.edges import Edge, Pair
from causaldb.graph.meek import apply_meek
from causaldb.graph.mixed import Graph, check_graph
from causaldb.graph.pattern import Pattern
from causaldb.graph.representative import member


def cpdag(g: Graph) -> Graph:
    """The pattern of all DAGs equivalent to this one, by Chickering's labelling (1995).

    Parameters
    ----------
    g : Graph
        The graph.

    Returns
    -------
    Graph
        A pdag.

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> print(graph.cpdag(Graph.parse("dag { a -> b -> c }")))
    pdag { a ; b ; c ; a -- b ; b -- c }
    """
    dag = extension(g)
    place = {node: i for i, node in enumerate(dag.topological_order())}
    compelled: dict[str, Iterable[str]] = {}
    edges: list[Edge] = []
    for node in place:
        parents = set(dag.parents(node))
        forced = parents
        if parents:
            last = max(parents, key=place.__getitem__)
            if parents.issuperset(compelled[last]) and len(parents.difference(dag.parents(last))) == 1:
                forced = set(compelled[last])
        compelled[node] = tuple(forced)
        edges += [(parent, "->" if parent in forced else "--", node) for parent in parents]
    return g.with_edges(edges, "pdag")


def extension(g: Graph) -> Graph:
    """One DAG that a pdag stands for: the same skeleton, arrows and colliders.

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
    >>> g = Graph.parse("pdag { a -> b -- c }")
    >>> graph.extension(g).directed
    (('a', 'b'), ('b', 'c'))
    """
    check_graph(g)
    if g.kind not in ("dag", "pdag"):
        raise GraphError(f"Classes of DAGs are for a dag or a pdag, not a {g.kind}.")
    if g.kind == "dag" and g.has("<->"):
        a, b = g.bidirected[0]
        raise GraphError(
            f"The edge {a} <-> {b} hides a common cause, so this is not one DAG. Try graph.pag()."
        )
    return member(g)


def orient(g: Graph, required: Iterable[Pair] = (), forbidden: Iterable[Pair] = ()) -> Graph:
    """A pdag with every edge directed that its arrows and this knowledge settle. A dag stands for its class.

    Each pair is (cause, effect). Raises GraphError if no DAG of the class agrees.

    Parameters
    ----------
    g
        The graph.
    required
        Directions that hold.
    forbidden
        Directions that do not.

    Returns
    -------
    Graph

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("pdag { a -- b -- c }")
    >>> graph.orient(g, required=[("a", "b")]).directed
    (('a', 'b'), ('b', 'c'))
    """
    g = completed(as_pdag(g))
    p = Pattern.of(g)
    for a, b in [*required, *((b, a) for a, b in forbidden if g.is_adjacent(a, b) or g.is_adjacent(b, a))]:
        g.named((a, b))
        if not p.is_adjacent(a, b):
            raise GraphError(f"{a} -> {b} is required, but the graph has no edge between them.")
        if not p.is_directed(a, b):
            if not p.orient(a, b):
                raise GraphError(
                    f"The knowledge asks for {a} -> {b}, but the rest of the graph implies {b} -> {a}."
                )
            apply_meek(p)
    return g.with_edges(p.edges("pdag"), "pdag")


def as_pdag(g: Graph) -> Graph:
    """Where a class is wanted, a dag stands for its own."""
    check_graph(g)
    return g if g.kind == "pdag" else cpdag(g)


def completed(g: Graph) -> Graph:
    """A pdag closed under Meek's rules. Raises GraphError if it stands for no DAG."""
    if "completed" not in g.derived:
        member(g)
        closed = g
        if uneven_edge(g):
            p = Pattern.of(g)
            if apply_meek(p):
                closed = g.with_edges(p.edges("pdag"), "pdag")
        g.derived["completed"] = closed
    return g.derived["completed"]


def all_dags(g: Graph) -> Iterator[Graph]:
    """Every DAG that a pdag stands for, or that is equivalent to a dag: lazily and with polynomial delay.

    Parameters
    ----------
    g
        The graph.

    Returns
    -------
    iterator of Graph

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("pdag { a -- b -- c }")
    >>> len(list(graph.all_dags(g)))
    3
    """
    start = Pattern.of(completed(as_pdag(g)))

    def finish(stack: list[Pattern]) -> Iterator[Graph]:
        while stack:
            p = stack.pop()
            edges = p.edges("pdag")
            if loose := next(((a, b) for a, link, b in edges if link == "--"), None):
                stack += either_way(p, *loose)
            else:
                yield g.with_edges(edges, "dag")

    return finish([start])


def either_way(p: Pattern, a: str, b: str) -> list[Pattern]:
    """Splits a class in two at an open edge. Meek's rules are complete, so neither part is empty."""
    parts = [p.copy(), p.copy()]
    for part, pair in zip(parts, ((b, a), (a, b)), strict=True):
        part.orient(*pair)
        apply_meek(part)
    return parts


def hamming_distance(g: Graph, h: Graph) -> int:
    """The structural Hamming distance: how many pairs of nodes the two graphs join differently.

    Parameters
    ----------
    g
        The graph.
    h
        Another, on the same nodes.

    Returns
    -------
    int

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> graph.hamming_distance(g, Graph.parse("dag { a -> b <- c }"))
    1
    """
    if strays := sorted(g.node_set ^ h.node_set):
        raise GraphError(f"The graphs must have the same nodes, but only one has {listed(strays)}.")
    return len({frozenset((a, b)) for a, _, b in set(g.edges) ^ set(h.edges)})
