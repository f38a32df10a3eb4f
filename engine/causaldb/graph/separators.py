"""Minimal, cheapest and all minimal separators, found in the graph itself.

Follows van der Zander and Liśkiewicz (2020), and Takata (2010) for the listing.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

from causaldb.errors import GraphError
from causaldb.graph.mixed import Graph
from causaldb.graph.search import reach
from causaldb.graph.separation import anterior


@dataclass(frozen=True)
class Separators:
    """The sets that separate `x` from `y` in a dag or mag, hold all of `required`, and else only `allowed` nodes."""

    g: Graph
    x: frozenset[str]
    y: frozenset[str]
    required: frozenset[str]
    allowed: frozenset[str]

    @cached_property
    def region(self) -> frozenset[str]:
        """Minimal separators lie in here, where every collider may be taken as open."""
        return anterior(self.g, self.x | self.y | self.required)

    @cached_property
    def candidates(self) -> frozenset[str]:
        """With `required`, these separate if any set does."""
        return (self.allowed & self.region) - self.x - self.y - self.required

    def _side(self, start: frozenset[str], given: frozenset[str]) -> frozenset[str]:
        return reach(self.g, start, given | self.required, colliders=self.region, within=self.region).nodes

    def _nearest(self, candidates: frozenset[str]) -> tuple[frozenset[str], frozenset[str]] | None:
        """The minimal separator nearest to x, and all that y reaches up to it."""
        near = self._side(self.x, candidates)
        if not near.isdisjoint(self.y):
            return None
        far = self._side(self.y, candidates & near)
        return candidates & near & far, far

    def find(self, kind: str, costs: Mapping[str, float] | None) -> frozenset[str] | None:
        if costs is not None and kind != "minimum":
            raise GraphError('Costs count only with kind="minimum".')
        return self.cheapest(costs) if kind == "minimum" else self.minimal()

    def minimal(self, among: frozenset[str] | None = None) -> frozenset[str] | None:
        nearest = self._nearest(self.candidates if among is None else among)
        return nearest[0] | self.required if nearest else None

    def all_minimal(self) -> Iterator[frozenset[str]]:
        # Any other separator leaves out a first node of the one found, and keeps those before it.
        def branches(
            candidates: frozenset[str], kept: frozenset[str], loose: list[str]
        ) -> Iterator[tuple[frozenset[str], frozenset[str]]]:
            for i, node in enumerate(loose):
                yield candidates - {node}, kept.union(loose[:i])

        stack: list[Iterator[tuple[frozenset[str], frozenset[str]]]] = [
            iter([(self.candidates, frozenset())])
        ]
        while stack:
            if (branch := next(stack[-1], None)) is None:
                stack.pop()
                continue
            candidates, kept = branch
            if (nearest := self._nearest(candidates)) and kept <= nearest[0]:
                separator, far = nearest
                yield separator | self.required
                stack.append(branches(candidates & far, kept, sorted(separator - kept)))

    def cheapest(self, costs: Mapping[str, float] | None = None) -> frozenset[str] | None:
        """A node that `costs` does not name costs 1."""
        from causaldb.graph.flow import cheapest_cut

        costs = costs or {}
        for node in sorted(self.g.named(costs)):
            if not isinstance(costs[node], Real) or not 0 <= costs[node] < math.inf:
                raise GraphError(f"The cost of {node} is {costs[node]!r}. Give a finite number, 0 or more.")
        if not self._side(self.x, self.candidates).isdisjoint(self.y):
            return None
        prices = {node: costs.get(node, 1) for node in self.candidates}
        cut = cheapest_cut(
            self.g, sorted(self.region), self.x, self.y, prices | dict.fromkeys(self.required, 0)
        )
        # A cut may hold nodes that cost nothing and block nothing.
        return self.minimal(cut - self.required) if costs else cut | self.required
