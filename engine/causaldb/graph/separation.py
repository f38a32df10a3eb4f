"""d-, m- and σ-separation, with the open path as evidence."""

from causaldb.graph.mixed import Graph, Nodes, check_graph
from causaldb.graph.representative import member
from causaldb.graph.search import Path, reach


def separated(g: Graph, x: Nodes, y: Nodes, given: Nodes = ()) -> bool:
    """Whether every path between two sets of nodes is blocked (m-separation).

    Parameters
    ----------
    g : Graph
        The graph.
    x, y : str or collection of str
        The two sides.
    given : str or collection of str
        The nodes conditioned on. Selected nodes always are.

    Returns
    -------
    bool

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> c <- b }")
    >>> graph.separated(g, "a", "b"), graph.separated(g, "a", "b", given="c")
    (True, False)
    """
    x, y, given = _query(g, x, y, given)
    plain = member(g)
    # Most open paths have no collider, and are found without the ancestors of `given`.
    if not plain.ancestors(x, given).isdisjoint(plain.ancestors(y, given)):
        return False
    region = anterior(plain, x | y | given)
    # A search from a side with few ways out is the likelier to end soon.
    if _exits(plain, x, region) > _exits(plain, y, region):
        x, y = y, x
    steps = reach(plain, x, given, within=region, until=y).steps
    return not steps or steps[-1][0] not in y


def open_path(g: Graph, x: Nodes, y: Nodes, given: Nodes = ()) -> Path | None:
    """A shortest open path between two sets of nodes.

    Parameters
    ----------
    g : Graph
        The graph.
    x, y : str or collection of str
        The two sides.
    given : str or collection of str
        The nodes conditioned on.

    Returns
    -------
    Path or None
        None if they are separated.

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> print(graph.open_path(Graph.parse("dag { a -> c <- b }"), "a", "b", given="c"))
    a -> c <- b
    """
    x, y, given = _query(g, x, y, given)
    return as_drawn(g, shortest_open_path(member(g), x, y, given))


def connected(g: Graph, x: Nodes, given: Nodes = ()) -> frozenset[str]:
    """Every other node that `given` does not separate from `x`.

    Parameters
    ----------
    g
        The graph.
    x
        Where to start.
    given
        The nodes conditioned on.

    Returns
    -------
    frozenset of str

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> sorted(graph.connected(g, "a"))
    ['b', 'c']
    """
    x, _, given = _query(g, x, (), given)
    return reach(member(g), x, given).nodes - x - given


def anterior(g: Graph, nodes: Nodes) -> frozenset[str]:
    """No open path between some of these nodes, given the rest, leaves this set."""
    return g.closure(nodes, "<-", "--")


def shortest_open_path(
    plain: Graph, x: frozenset[str], y: frozenset[str], given: frozenset[str]
) -> Path | None:
    within = anterior(plain, x | y | given)
    return reach(plain, x, given, colliders=plain.ancestors(given), within=within, until=y).path_to(y)


def as_drawn(g: Graph, path: Path | None) -> Path | None:
    """A path of `member(g)`, with the edges that `g` has in their place."""
    if path is None:
        return None
    steps = zip(path.nodes, path.links, path.nodes[1:], strict=False)
    return Path(
        path.nodes, tuple(link if b in g.linked(a, link) else str(g.link(a, b)) for a, link, b in steps)
    )


def _exits(g: Graph, nodes: frozenset[str], region: frozenset[str]) -> int:
    return len(
        [other for table in g.tables.values() for node in nodes for other in table[node] if other in region]
    )


def _query(
    g: Graph, x: Nodes, y: Nodes, given: Nodes
) -> tuple[frozenset[str], frozenset[str], frozenset[str]]:
    check_graph(g)
    x, y, given = g.disjoint(x=x, y=y, given=given)
    return x, y, given | (g.selected - x - y) if g.selected else given
