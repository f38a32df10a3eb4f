"""One graph of tails and arrowheads that has the same separations as a class of graphs, or a cyclic graph."""

from causaldb.errors import GraphError
from causaldb.graph.chordal import perfect_order
from causaldb.graph.classes import check_class
from causaldb.graph.edges import CIRCLE, MARKS
from causaldb.graph.meek import extend
from causaldb.graph.mixed import Graph
from causaldb.graph.pattern import Pattern
from causaldb.graph.zhang import invariant_marks


def member(g: Graph) -> Graph:
    """A DAG that a pdag stands for, or a MAG that a pag stands for. Raises GraphError if there is none.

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
    >>> g = Graph.parse("pdag { a -- b -- c }")
    >>> graph.member(g).kind
    'dag'
    """
    if g.kind in ("dag", "mag"):
        return g
    if "member" not in g.derived:
        build = {"pdag": _dag_of, "pag": _mag_of, "digraph": _with_feedback_as_confounding}[g.kind]
        g.derived["member"] = build(g)
    return g.derived["member"]


def _dag_of(g: Graph) -> Graph:
    check_class(g)
    if (order := perfect_order(g)) is None:
        pairs = extend(Pattern.of(g))
    else:
        pairs = [*g.directed, *((a, b) for b, earlier in order.items() for a in earlier)]
    return g.with_edges(((a, "->", b) for a, b in pairs), "dag")


def _mag_of(g: Graph) -> Graph:
    """Theorem 2 of Zhang (2008): the member with the fewest bidirected and undirected edges."""
    plain = {"@->": "->", "@--": "<-"}
    edges = [(a, plain.get(link, link), b) for a, link, b in g.edges if link != "@-@"]
    # Only background knowledge puts an arrow between two nodes that circle edges connect.
    part = {node: i for i, nodes in enumerate(g.components("@-@")) for node in nodes}
    circles = Pattern(g.nodes, g.pairs("@-@"))
    for a, link, b in edges:
        if link == "->" and part[a] == part[b]:
            circles.set_link(a, link, b)
    try:
        edges += [(a, "->", b) for a, b in extend(circles)]
        mag = g.with_edges(edges, "mag", check=True)
    except GraphError as error:
        raise GraphError(f"This pag stands for no MAG. {error}") from None
    for a, link, b in invariant_marks(mag).edges:
        for implied, drawn in zip(MARKS[link], (g.mark(b, a), g.mark(a, b)), strict=True):
            if implied not in (CIRCLE, drawn):
                raise GraphError(
                    f"This is not a pag: its other marks turn {a} {g.link(a, b)} {b} into {a} {link} {b}."
                )
    return mag


def strong_components(g: Graph) -> list[frozenset[str]]:
    """The sets of nodes that are each other's ancestors.

    Parameters
    ----------
    g
        The graph.

    Returns
    -------
    list of frozenset of str

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("digraph { a -> b ; b -> a ; b -> c }")
    >>> sorted(map(sorted, graph.strong_components(g)))
    [['a', 'b'], ['c']]
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    index = {node: i for i, node in enumerate(g.nodes)}
    tails, heads = [index[a] for a, _ in g.directed], [index[b] for _, b in g.directed]
    matrix = coo_array(([True] * len(tails), (tails, heads)), shape=(len(index), len(index)))
    parts: dict[int, list[str]] = {}
    for node, label in zip(g.nodes, connected_components(matrix, connection="strong")[1], strict=True):
        parts.setdefault(label, []).append(node)
    return [frozenset(part) for part in parts.values()]


def _with_feedback_as_confounding(g: Graph) -> Graph:
    """Under σ-separation (Forré and Mooij 2017) a given node blocks no edge that lies on a cycle.

    A bidirected twin of each such edge lets the ordinary search pass there, and nowhere else.
    """
    part = {node: i for i, nodes in enumerate(strong_components(g)) for node in nodes}
    twins = [(a, "<->", b) for a, b in g.directed if a != b and part[a] == part[b]]
    return g.with_edges([*g.edges, *twins], "digraph")
