"""The coefficients of a linear model that instrumental sets and instrumental cutsets identify.

Follows Kumor, Chen and Bareinboim (2019). A variable that is uncorrelated with an outcome's error gives
one linear equation in its coefficients. The generic rank of such equations is a maximum flow along treks.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from causaldb.errors import DataError, GraphError, did_you_mean
from causaldb.graph import Graph, latent_projection
from causaldb.graph.classes import listed
from causaldb.graph.edges import Pair
from causaldb.identify.calculus import require_dag

MAX_NODES = 2_000
_MAX_CONDITION = 1e12


@dataclass(frozen=True)
class System:
    """Regressing `outcome` on `causes` with as many `instruments` gives the coefficients of the causes in
    `identified`. The other causes' figures mean nothing."""

    outcome: str
    causes: tuple[str, ...]
    instruments: tuple[str, ...]
    identified: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Coefficients:
    """Systems to solve in order. With `auxiliary`, each first takes from its instruments and its outcome the
    effects that earlier systems found."""

    systems: tuple[System, ...]
    auxiliary: bool

    def __repr__(self) -> str:
        edges = [f"{cause} -> {outcome}" for cause, outcome in sorted(self.edges)]
        return f"<Coefficients of {listed(edges) or 'no edge'}>"

    @property
    def edges(self) -> frozenset[Pair]:
        """The edges whose coefficients are identified, cause first."""
        return frozenset((cause, system.outcome) for system in self.systems for cause in system.identified)

    def solve(self, covariance: ArrayLike, variables: Sequence[str]) -> dict[Pair, float]:
        """Each identified coefficient, from a covariance matrix whose rows are `variables`.

        Parameters
        ----------
        covariance
            A square matrix.
        variables
            The node of each row, in order.

        Returns
        -------
        dict
            Each coefficient, by its cause and its outcome.

        Examples
        --------
        >>> from causaldb import Graph, identify
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> covariance = [[1, 1, 2], [1, 3, 7], [2, 7, 18]]
        >>> round(identify.instrumental_sets(g).solve(covariance, ["z", "x", "y"])["x", "y"], 6)
        2.0
        """
        sigma = np.asarray(covariance, dtype=np.float64)
        index = {name: i for i, name in enumerate(variables)}
        if sigma.shape != (len(index),) * 2 or not np.isfinite(sigma).all() or (sigma.diagonal() <= 0).any():
            raise DataError(
                f"The covariance matrix must be finite, with {len(index)} rows and columns, one for each "
                "distinct variable, and positive variances."
            )

        def rows(*names: str) -> list[int]:
            for name in names:
                if name not in index:
                    raise DataError(
                        f"The matrix has no row for {name}.{did_you_mean(name, index)}", column=name
                    )
            return [index[name] for name in names]

        # In standard units, the test of rank does not depend on how the variables are measured.
        spread = np.sqrt(sigma.diagonal())
        sigma = sigma / np.outer(spread, spread)
        residuals = np.eye(len(index))
        solved = {}
        for system in self.systems:
            (y,), causes = rows(system.outcome), rows(*system.causes)
            moments = residuals[rows(*system.instruments)] @ sigma
            if np.linalg.svd(moments[:, causes], compute_uv=False)[-1] < 1 / _MAX_CONDITION:
                raise DataError(
                    f"In this matrix the instruments {listed(system.instruments)} do not move "
                    f"{listed(system.causes)} independently, as the effects on {system.outcome} need."
                )
            solution = np.linalg.solve(moments[:, causes], moments @ residuals[y])
            for cause, i, value in zip(system.causes, causes, solution, strict=True):
                if cause in system.identified:
                    solved[cause, system.outcome] = float(value * spread[y] / spread[i])
                    residuals[y, i] -= value * self.auxiliary
        return solved


def instrumental_sets(g: Graph) -> Coefficients:
    """For each node, the most coefficients into it that one unconditioned instrumental set identifies.

    Parameters
    ----------
    g
        The graph of a linear model.

    Returns
    -------
    Coefficients
        How to solve for each identified edge.

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
    >>> ("x", "y") in identify.instrumental_sets(g).edges
    True
    """
    treks = _Treks(g)
    systems = []
    for y in treks.g.topological_order():
        causes = treks.g.parents(y)
        instruments = treks.uncorrelated_with_error(y, set())
        while causes and instruments:
            used, matched, _ = treks.flow(instruments, causes, set())
            if matched == causes:
                systems.append(System(y, causes, used, causes))
                break
            # A cause that a maximum flow misses is in no instrumental set, nor is anything that moves it.
            missed = treks.g.ancestors(set(causes).difference(matched))
            tainted = treks.g.descendants(missed.union(*map(treks.g.spouses, missed)))
            causes, instruments = matched, [z for z in instruments if z not in tainted]
    return Coefficients(tuple(systems), auxiliary=False)


def instrumental_cutsets(g: Graph) -> Coefficients:
    """The coefficients that instrumental cutsets identify, each helping with the next. They include those of
    `instrumental_sets`.

    Parameters
    ----------
    g
        The graph of a linear model.

    Returns
    -------
    Coefficients
        How to solve for each identified edge.

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
    >>> ("x", "y") in identify.instrumental_cutsets(g).edges
    True
    """
    treks = _Treks(g)
    systems: list[System] = []
    known: set[Pair] = set()
    before = None
    while before != len(known):
        before = len(known)
        for y in treks.g.topological_order():
            causes = [cause for cause in treks.g.parents(y) if (cause, y) not in known]
            if causes and (instruments := treks.uncorrelated_with_error(y, known)):
                used, matched, pinned = treks.flow(instruments, causes, known)
                if pinned:
                    systems.append(System(y, matched, used, pinned))
                    known.update((cause, y) for cause in pinned)
    return Coefficients(tuple(systems), auxiliary=True)


class _Treks:
    """A network whose paths are the treks of a graph.

    Each node v has three copies: on the way up, as the auxiliary variable (v less its known causes),
    and on the way down. Each copy is an arc of capacity one, from an even vertex to the next.
    """

    def __init__(self, g: Graph) -> None:
        self.g = g = latent_projection(require_dag(g, "Identifying coefficients"))
        if len(g.nodes) > MAX_NODES:
            raise GraphError(f"The graph has {len(g.nodes):,} nodes; the limit here is {MAX_NODES:,}.")
        self.index = {node: i for i, node in enumerate(g.nodes)}
        self.directed = g.directed
        self.parent, self.child = self._indices(self.directed).T
        self.spouse, self.other = self._indices([(a, b) for a in g.nodes for b in (a, *g.spouses(a))]).T

    def _indices(self, pairs: Sequence[Pair]) -> Any:
        return np.array([(self.index[a], self.index[b]) for a, b in pairs], dtype=np.int32).reshape(-1, 2)

    def uncorrelated_with_error(self, y: str, known: set[Pair]) -> list[str]:
        sharing = {y, *self.g.spouses(y)}
        below = self.g.descendants(sharing)
        tainted = sharing.union(b for a in below for b in self.g.children(a) if (a, b) not in known)
        return [node for node in self.g.nodes if node not in tainted]

    def flow(
        self, instruments: Collection[str], causes: Collection[str], known: set[Pair]
    ) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
        """The instruments and causes that one maximum flow joins, and the causes that every one reaches."""
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import breadth_first_order, maximum_flow

        n = len(self.index)
        up, auxiliary, down = (6 * np.arange(n, dtype=np.int32) + 2 * copy for copy in range(3))
        source, sink = 6 * n, 6 * n + 1
        starts = auxiliary[[self.index[z] for z in instruments]]
        stops = down[[self.index[cause] for cause in causes]] + 1
        is_known = np.array([edge in known for edge in self.directed])
        arcs = [
            *((copy, copy + 1) for copy in (up, auxiliary, down)),
            (up + 1, auxiliary),
            (np.where(is_known, up[self.child], auxiliary[self.child]) + 1, up[self.parent]),
            (auxiliary[self.spouse] + 1, down[self.other]),
            (down[self.parent] + 1, down[self.child]),
            (np.full_like(starts, source), starts),
            (stops, np.full_like(stops, sink)),
        ]
        tails, heads = map(np.concatenate, zip(*arcs, strict=True))
        capacity = csr_array((np.ones_like(tails), (tails, heads)), shape=(sink + 1, sink + 1))
        flow = maximum_flow(capacity, source, sink).flow
        # A cause is dispensable if its unit of flow could leave for the sink by another way.
        dispensable = set(breadth_first_order((capacity - flow > 0).T, sink, return_predecessors=False))
        leaving, entering = flow[[source, sink]].toarray()
        return (
            tuple(z for z, start in zip(instruments, starts, strict=True) if leaving[start]),
            tuple(x for x, stop in zip(causes, stops, strict=True) if entering[stop]),
            tuple(x for x, stop in zip(causes, stops, strict=True) if stop not in dispensable),
        )
