"""The skeleton of one table's variables, as matrices, with the set that separated each pair."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from causaldb.discover.budget import Budget
from causaldb.discover.skeleton import Separations, thin
from causaldb.graph.edges import Pair
from causaldb.independence.interface import Indices, Mask


@dataclass
class Adjacency:
    """The state of a search. Its matrices are indexed by cause and effect."""

    required: Mask
    forbidden: Mask
    context: Mask
    """For each variable, whether every test is given it."""
    adjacent: Mask
    ruled_out: Mask
    """The directed edges that some independence excludes. Only flowPC and LOCI look for these."""
    incompatible: Mask
    """The pairs that lost their edge because both directions were ruled out."""
    stage: Indices
    """Which of `separations` holds a pair, or -1."""
    place: Indices
    separations: list[Separations] = field(default_factory=list)

    @classmethod
    def complete(cls, required: Mask, forbidden: Mask, context: Mask) -> "Adjacency":
        nowhere = np.full(required.shape, -1)
        others = ~np.eye(len(required), dtype=bool) & ~np.outer(context, context)
        ruled_out, incompatible = np.zeros((2, *required.shape), dtype=bool)
        return cls(required, forbidden, context, others, ruled_out, incompatible, nowhere, nowhere.copy())

    def record(self, separations: Separations) -> None:
        a, b = separations.queries[:, 0], separations.queries[:, 1]
        self.adjacent[a, b] = self.adjacent[b, a] = False
        self.stage[a, b] = self.stage[b, a] = len(self.separations)
        self.place[a, b] = self.place[b, a] = np.arange(len(a))
        self.separations.append(separations)

    def separator(self, a: int, b: int) -> list[int] | None:
        if self.stage[a, b] < 0:
            return None
        given: list[int] = self.separations[self.stage[a, b]].queries[self.place[a, b], 2:].tolist()
        return given + [c for c in np.flatnonzero(self.context).tolist() if c not in (a, b, *given)]

    def drop(self, names: Sequence[str], pairs: Iterable[Pair]) -> None:
        """With no separating set, the triples through these pairs stay ambiguous."""
        number = {name: at for at, name in enumerate(names)}
        for a, b in pairs:
            if a in number and b in number:
                self.adjacent[number[a], number[b]] = self.adjacent[number[b], number[a]] = False

    def drop_forbidden(self) -> None:
        self.adjacent &= ~(self.forbidden & self.forbidden.T)


def thin_out(
    budget: Budget,
    state: Adjacency,
    *,
    parents_only: bool = True,
    rule_out: Callable[[Budget, Adjacency, Indices], None] | None = None,
) -> None:
    """PC's search. Without hidden causes a node's parents separate it, so only possible parents are tried.

    A forbidden pair is still tested: its separating set tells whether a common neighbour is a collider. With
    hidden causes it may even stay adjacent, though neither causes the other.
    """
    a, b = np.triu_indices(len(state.adjacent), 1)
    targets, neighbours = np.column_stack([a, b]), np.column_stack([b, a])
    doubted = (state.adjacent & ~state.required & ~state.required.T)[a, b]
    pooled = ~state.context[neighbours] & ~(state.forbidden & parents_only)[neighbours, targets]

    def after_order(separations: Separations) -> None:
        state.record(separations)
        if rule_out:
            rule_out(budget, state, separations.queries)
            doubted[:] &= state.adjacent[a, b]
            pooled[:] &= state.adjacent[neighbours, targets]
            # In a sample, one chance independence can rule out a true parent, which later tests will need.
            if not budget.sampled:
                pooled[:] &= ~state.ruled_out[neighbours, targets]

    thin(budget, np.stack([targets, neighbours], axis=2), doubted, pooled, after_order)
    if parents_only:
        state.drop_forbidden()
