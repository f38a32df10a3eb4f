"""A skeleton whose marks are being decided: the working state of Meek's and Zhang's rules."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import combinations

from causaldb.graph.edges import ARROW, CIRCLE, LINKS, MARKS, REVERSED, TAIL, Edge, Mark, Pair
from causaldb.graph.mixed import Graph

Triple = tuple[str, str, str]


class Pattern:
    """Every edge starts open, with a circle at both ends.

    An unshielded triple counts as a non-collider unless it is `ambiguous`. If `non_colliders` is given, just those
    count, shielded or not. Everything is listed in the order of `nodes` and `pairs`, then of the changes made.
    """

    def __init__(
        self,
        nodes: Iterable[str],
        pairs: Iterable[Pair] = (),
        *,
        non_colliders: Iterable[Triple] | None = None,
        ambiguous: Iterable[Triple] = (),
    ) -> None:
        self.links: dict[str, dict[str, str]] = {node: {} for node in nodes}
        self.non_colliders = None if non_colliders is None else _both_ways(non_colliders)
        self.ambiguous = _both_ways(ambiguous)
        self._linked: dict[str, dict[str, dict[str, None]]] = {link: defaultdict(dict) for link in MARKS}
        for a, b in pairs:
            self.set_link(a, "@-@", b)

    @classmethod
    def of(cls, g: Graph) -> "Pattern":
        """A pdag's undirected edges become open ones."""
        pattern = cls(g.nodes)
        for a, link, b in g.edges:
            pattern.set_link(a, "@-@" if link == "--" and g.kind == "pdag" else link, b)
        return pattern

    def copy(self) -> "Pattern":
        twin = Pattern(self.links, non_colliders=self.non_colliders, ambiguous=self.ambiguous)
        for edge in self.edges("pag"):
            twin.set_link(*edge)
        return twin

    def edges(self, kind: str) -> list[Edge]:
        """Each edge once. In a "pdag", open edges are undirected."""
        return [
            (a, "--" if link == "@-@" and kind == "pdag" else link, b)
            for a, around in self.links.items()
            for b, link in around.items()
            if a < b
        ]

    def graph(self, kind: str) -> Graph:
        """The pattern as it stands, unchecked: tests on data can contradict one another."""
        return Graph.of(self.links, edges=self.edges(kind), kind=kind, check=False)

    def linked(self, node: str, link: str) -> Collection[str]:
        """Every `other` with the edge `node link other`: a live view."""
        return self._linked[link].get(node, ())

    def is_adjacent(self, a: str, b: str) -> bool:
        return b in self.links[a]

    def is_open(self, a: str, b: str) -> bool:
        return self.links[a].get(b) == "@-@"

    def is_directed(self, a: str, b: str) -> bool:
        return self.links[a].get(b) == "->"

    def mark(self, a: str, b: str) -> Mark | None:
        """The mark at `b` on its edge with `a`."""
        link = self.links[a].get(b)
        return MARKS[link][1] if link else None

    def is_non_collider(self, a: str, b: str, c: str) -> bool:
        """For a triple whose two edges exist, and do not both point at `b` already."""
        if self.non_colliders is not None:
            return (a, b, c) in self.non_colliders
        return a != c and c not in self.links[a] and (a, b, c) not in self.ambiguous

    def has_directed_path(self, a: str, b: str) -> bool:
        queue, seen = [a], {a}
        for node in queue:
            fresh = [child for child in self.linked(node, "->") if child not in seen]
            seen.update(fresh)
            queue += fresh
        return b in seen

    def unshielded_triples(self) -> Iterator[Triple]:
        for b, around in self.links.items():
            yield from ((a, b, c) for a, c in combinations(around, 2) if c not in self.links[a])

    def set_link(self, a: str, link: str, b: str) -> None:
        """Adds or replaces the edge."""
        for near, new, far in ((a, link, b), (b, REVERSED[link], a)):
            if old := self.links[near].get(far):
                del self._linked[old][near][far]
            self.links[near][far] = new
            self._linked[new][near][far] = None

    def set_mark(self, a: str, b: str, mark: Mark) -> bool:
        """Replaces a circle at `b` on its edge with `a`, and tells whether there was one. No mark is overruled."""
        near, far = MARKS[self.links[a][b]]
        if far == CIRCLE:
            self.set_link(a, LINKS[near, mark], b)
        return far == CIRCLE

    def orient(self, a: str, b: str) -> bool:
        """Makes the edge `a -> b`, unless a mark on it says otherwise. Tells whether it now is."""
        if self.mark(b, a) == ARROW or self.mark(a, b) == TAIL:
            return False
        self.set_link(a, "->", b)
        return True


def uncovered_walks(
    first: Iterable[Pair],
    onward: Callable[[str], Iterable[str]],
    non_collider: Callable[[str, str, str], bool],
) -> Iterator[Pair]:
    """The last step of each walk that starts with one of `first` and meets only non-colliders.

    An arrowhead at the start would direct such a walk to its end, so it serves wherever a rule asks for an
    uncovered path, and takes polynomial time to find.
    """
    steps = list(first)
    seen = set(steps)
    for a, b in steps:
        yield a, b
        for c in onward(b):
            if (b, c) not in seen and non_collider(a, b, c):
                seen.add((b, c))
                steps.append((b, c))


def _both_ways(triples: Iterable[Triple]) -> set[Triple]:
    return {triple for a, b, c in triples for triple in ((a, b, c), (c, b, a))}
