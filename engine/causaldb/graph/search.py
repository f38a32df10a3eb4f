"""The one reachability search: Shachter's Bayes-Ball (1998), over edges with tails and arrowheads."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from causaldb.graph.classes import listed
from causaldb.graph.dagitty import quote
from causaldb.graph.mixed import Graph

Step = tuple[str, bool, str, "Step | None"]
"""A node, whether an arrowhead met it, the link that led to it, and the step before."""


@dataclass(frozen=True)
class Path:
    """`links[i]` joins `nodes[i]` to `nodes[i + 1]`. Prints as `x <- u -> y`."""

    nodes: tuple[str, ...]
    links: tuple[str, ...]

    def __str__(self) -> str:
        steps = (f" {link} {quote(node)}" for link, node in zip(self.links, self.nodes[1:], strict=True))
        return quote(self.nodes[0]) + "".join(steps)

    @property
    def brief(self) -> str:
        """For messages: without the middle of a long path."""
        if len(self.nodes) <= 20:
            return str(self)
        return f"{Path(self.nodes[:10], self.links[:9])} ... {Path(self.nodes[-5:], self.links[-4:])}"

    @property
    def colliders(self) -> tuple[str, ...]:
        """The nodes on it at which two arrowheads meet."""
        inner = zip(self.links, self.nodes[1:], self.links[1:], strict=False)
        return tuple(node for before, node, after in inner if before[-1] == ">" and after[0] == "<")


@dataclass(frozen=True, repr=False)
class Reach:
    """Where open walks end, in order of length. The sources count, and so do nodes at which a walk is blocked."""

    steps: list[Step]

    def __repr__(self) -> str:
        return f"<Reach of {listed(sorted(self.nodes)) or 'no node'}>"

    @property
    def nodes(self) -> frozenset[str]:
        """Every node that was reached."""
        return frozenset([step[0] for step in self.steps])

    def path_to(self, targets: Container[str]) -> Path | None:
        """A shortest walk to any target. It repeats no node if the open colliders include their ancestors.

        Parameters
        ----------
        targets
            A collection of nodes.

        Returns
        -------
        Path or None
            None if no target was reached.

        Examples
        --------
        >>> from causaldb import Graph, graph
        >>> g = Graph.parse("dag { x <- z -> y }")
        >>> print(graph.reach(g, ["x"]).path_to({"y"}))
        x <- z -> y
        """
        step = next((step for step in self.steps if step[0] in targets), None)
        nodes, links = [], []
        while step:
            node, _, link, step = step
            nodes.append(node)
            links.append(link)
        return Path(tuple(nodes[::-1]), tuple(links[-2::-1])) if nodes else None


def reach(
    g: Graph,
    sources: Iterable[str],
    given: Container[str] = (),
    *,
    colliders: Container[str] | None = None,
    within: Container[str] | None = None,
    until: Container[str] = (),
    links: Iterable[str] = ("<-", "<->", "->", "--"),
) -> Reach:
    """Follows every walk whose non-colliders are outside `given` and whose colliders are in `colliders`.

    `colliders` defaults to `given`, which is m-connection. Walks use only `links`, stay `within` and never
    return to a source; the search ends at the first node of `until`. Edges are read as they stand and names
    are not checked: pass a pdag, pag or digraph through `member` first.

    Parameters
    ----------
    g
        The graph.
    sources
        Where the walks start.
    given
        The nodes that block a walk as non-colliders.
    colliders
        Those that let it pass as colliders.
    within
        The nodes that it may visit.
    until
        Those that end the search.
    links
        The edges that it may follow.

    Returns
    -------
    Reach
        The steps that were taken.

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> [step[0] for step in graph.reach(g, ["a"], given={"b"}).steps]
    ['a', 'b']
    """
    colliders = given if colliders is None else colliders
    within = g.node_set if within is None else within
    steps: list[Step] = [(source, False, "", None) for source in sorted(sources)]
    by_tail = {step[0] for step in steps}
    by_head = by_tail.copy()
    moves = [(link, g.tables[link]) for link in links if link in g.tables]
    every = [(link, table, link[-1] == ">", by_head if link[-1] == ">" else by_tail) for link, table in moves]
    leaving_by_head = [move for move in every if move[0][0] == "<"]
    leaving_by_tail = [move for move in every if move[0][0] != "<"]
    for step in steps:
        node, at_head, _, before = step
        if node in given and before:
            if not at_head or node not in colliders:
                continue
            allowed = leaving_by_head
        else:
            allowed = every if not at_head or node in colliders else leaving_by_tail
        for link, table, head, seen in allowed:
            for other in table[node]:
                if other in within and other not in seen:
                    seen.add(other)
                    steps.append((other, head, link, step))
                    if other in until:
                        return Reach(steps)
    return Reach(steps)
