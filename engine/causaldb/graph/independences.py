"""The sets that separate nodes, and so the conditional independences that a graph implies."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations, islice

from causaldb.graph.classes import check_choice
from causaldb.graph.mixed import Graph, Nodes
from causaldb.graph.representative import member
from causaldb.graph.separators import Separators


@dataclass(frozen=True)
class Independence:
    """A statement that a graph implies. It prints as `a ⊥ c | b`."""

    x: str
    y: str
    given: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.x} ⊥ {self.y}" + (f" | {', '.join(self.given)}" if self.given else "")


def implied_independences(g: Graph, *, every: bool = False) -> Iterator[Independence]:
    """The independences that data could test.

    Parameters
    ----------
    g : Graph
        The graph.
    every : bool
        Every minimal separating set of a pair, and not just one.

    Returns
    -------
    iterator of Independence
        For each pair of observed nodes that some observed set separates.

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> print(*graph.implied_independences(Graph.parse("dag { a -> b -> c }")))
    a ⊥ c | b
    """
    member(g)
    return (
        Independence(x, y, tuple(sorted(given)))
        for x, y in combinations(sorted(g.observed), 2)
        if not g.is_adjacent(x, y)
        for given in islice(minimal_separators(g, x, y), None if every else 1)
    )


def separator(
    g: Graph,
    x: Nodes,
    y: Nodes,
    kind: str = "minimum",
    *,
    required: Nodes = (),
    barred: Nodes = (),
    costs: Mapping[str, float] | None = None,
) -> frozenset[str] | None:
    """A "minimum" set of observed nodes that separates `x` from `y`, or the "minimal" one nearest to `x`.

    None if no set does. The options are those of `adjustment_set`.

    Parameters
    ----------
    g
        The graph.
    x
        One side.
    y
        The other.
    kind
        "minimum" or "minimal".
    required
        Nodes that the set must hold.
    barred
        Nodes that it may not.
    costs
        By node, for the cheapest set.

    Returns
    -------
    frozenset of str, or None

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> graph.separator(g, "a", "c")
    frozenset({'b'})
    """
    check_choice("kind", kind, ("minimum", "minimal"))
    chosen = _separators(g, x, y, required, barred).find(kind, costs)
    return None if chosen is None else chosen - g.selected


def minimal_separators(
    g: Graph, x: Nodes, y: Nodes, *, required: Nodes = (), barred: Nodes = ()
) -> Iterator[frozenset[str]]:
    """Every minimal set of observed nodes that separates `x` from `y`, lazily and with polynomial delay.

    Parameters
    ----------
    g
        The graph.
    x
        One side.
    y
        The other.
    required
        Nodes that every set must hold.
    barred
        Nodes that none may hold.

    Returns
    -------
    iterator of frozenset of str

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> list(graph.minimal_separators(g, "a", "c"))
    [frozenset({'b'})]
    """
    return (separating - g.selected for separating in _separators(g, x, y, required, barred).all_minimal())


def _separators(g: Graph, x: Nodes, y: Nodes, required: Nodes, barred: Nodes) -> Separators:
    x, y, required = g.disjoint(x=x, y=y, required=required)
    _, barred = g.disjoint(required=required, barred=barred)
    return Separators(
        member(g), x, y, required | (g.selected - x - y), g.observed - barred if barred else g.observed
    )
