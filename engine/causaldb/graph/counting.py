"""How many DAGs a class holds, and uniform draws from it."""

from collections.abc import Iterator
from math import prod
from random import Random

from causaldb.errors import GraphError
from causaldb.graph.chordal import perfect_order, uneven_edge
from causaldb.graph.classes import listed
from causaldb.graph.clique_picking import Orientations, pick
from causaldb.graph.equivalence import as_pdag, completed, either_way
from causaldb.graph.mixed import Graph
from causaldb.graph.pattern import Pattern

MAX_CASES = 2000

Case = tuple[Graph, Orientations]
"""A restricted chain graph, and the ways to direct its undirected edges."""


def count_dags(g: Graph) -> int:
    """The exact size of a Markov equivalence class.

    Parameters
    ----------
    g : Graph
        A pdag, or a dag that stands for its class.

    Returns
    -------
    int

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> graph.count_dags(Graph.parse("pdag { a -- b -- c }"))
    3
    """
    return prod(sum(ways.count for _, ways in cases) for cases in _independent_parts(as_pdag(g)))


def sample_dags(g: Graph, count: int = 1, random_state: int | None = 0) -> list[Graph]:
    """Independent, exactly uniform draws from the DAGs that `count_dags` counts.

    Parameters
    ----------
    g
        The graph.
    count
        How many to draw.
    random_state
        The seed.

    Returns
    -------
    list of Graph

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("pdag { a -- b -- c }")
    >>> [each.kind for each in graph.sample_dags(g, 2)]
    ['dag', 'dag']
    """
    if count < 0:
        raise GraphError(f"Cannot draw {count} DAGs. Ask for 0 or more.")
    g = completed(as_pdag(g))
    parts, random = _independent_parts(g), Random(random_state)

    def draw() -> Graph:
        pairs = list(g.directed)
        for cases in parts:
            part, ways = cases[pick([ways.count for _, ways in cases], random)]
            place = {node: i for i, node in enumerate(ways.draw(random))}
            pairs += part.directed
            pairs += [(a, b) if place[a] < place[b] else (b, a) for a, b in part.undirected]
        return g.with_edges(((a, "->", b) for a, b in pairs), "dag")

    return [draw() for _ in range(count)]


def _independent_parts(g: Graph) -> list[list[Case]]:
    """A DAG of the class is one orientation of one case of each part."""
    if (order := perfect_order(g)) is not None:
        return [[(g, Orientations(order))]]
    g = completed(g)
    return [list(_cases(g, nodes)) for nodes in g.components("--") if len(nodes) > 1]


def _cases(g: Graph, nodes: frozenset[str]) -> Iterator[Case]:
    """Background knowledge makes counting #P-hard. Splits on edges until only restricted chain graphs remain."""
    edges = [(a, link, b) for a in nodes for link in ("->", "--") for b in g.linked(a, link) if b in nodes]
    stack, cases = [Graph.of(edges=edges, kind="pdag")], 1
    while stack:
        part = stack.pop()
        if edge := uneven_edge(part):
            if (cases := cases + 1) > MAX_CASES:
                raise GraphError(
                    f"The known arrows among {listed(sorted(nodes))} split the class into more than "
                    f"{MAX_CASES:,} cases. Count graph.cpdag() of it for an upper bound, or list graph.all_dags()."
                )
            stack += [half.graph("pdag") for half in either_way(Pattern.of(part), *edge)]
        else:
            order = perfect_order(part)
            assert order is not None, "a pattern that has a DAG, and no uneven edge, is chordal"
            yield part, Orientations(order)
