"""Conditional instruments for an effect in a linear model (van der Zander, Textor and Liśkiewicz 2015).

Given its conditioning set, an instrument is connected to the treatment, and separated from the outcome
once the first edges of the causal paths are cut. The effect is then cov(z, y | set) / cov(z, x | set).
"""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from causaldb.errors import GraphError
from causaldb.graph import Graph, Nodes, Reach, reach, separated
from causaldb.graph.adjustment import effect_nodes
from causaldb.graph.causal_paths import back_door_graph, forbidden
from causaldb.graph.classes import listed
from causaldb.graph.separators import Separators
from causaldb.identify.calculus import require_dag

MAX_SEARCH = 1_000_000
"""Branches times nodes that one call spends on sets with non-ancestors, a problem that is NP-complete."""

_NONE = frozenset[str]()


def instruments(
    g: Graph, treatment: Nodes | None = None, outcome: Nodes | None = None, *, direct: bool = False
) -> dict[str, frozenset[str]]:
    """The instruments for an effect.

    Parameters
    ----------
    g : Graph
        The graph.
    treatment, outcome : str or collection of str, optional
        By default, the nodes marked `exposure` and `outcome`.
    direct : bool
        For the coefficient of the edge from treatment to outcome, and not the total effect.

    Returns
    -------
    dict
        Each instrument, with a conditioning set that has no node to spare.

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> identify.instruments(Graph.parse("dag { z -> x -> y ; x <-> y }"), "x", "y")
    {'z': frozenset()}
    """
    design = _design(g, treatment, outcome, direct)
    candidates = sorted(design.allowed & design.walks(_NONE, _NONE).nodes)
    # A graph with any instrument has one whose set holds only ancestors.
    return design.found(candidates) if any(design.nearest(z) is not None for z in candidates) else {}


def is_instrument(
    g: Graph, instrument: str, treatment: Nodes, outcome: Nodes, given: Nodes = (), *, direct: bool = False
) -> bool:
    """Whether a node is an instrument for the total effect, or the `direct` one, given some others.

    Parameters
    ----------
    g
        The graph.
    instrument
        The candidate.
    treatment
        The causes.
    outcome
        The responses.
    given
        The nodes conditioned on.
    direct
        Whether the effect is the direct one, and not the total.

    Returns
    -------
    bool

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
    >>> identify.is_instrument(g, "z", "x", "y")
    True
    """
    design = _design(g, treatment, outcome, direct)
    z = _one(g.named(instrument), "instrument")
    _, given = g.disjoint(instrument=z, given=given)
    return given | {z} <= design.allowed and design.works(z, given)


def conditioning_sets(
    g: Graph, instrument: str, treatment: Nodes, outcome: Nodes, *, direct: bool = False
) -> Iterator[frozenset[str]]:
    """Lazily, every minimal set of ancestors of the instrument and outcome that makes it an instrument.

    If only sets with other nodes do, one of those. Nothing if it is no instrument.

    Parameters
    ----------
    g
        The graph.
    instrument
        The candidate.
    treatment
        The causes.
    outcome
        The responses.
    direct
        Whether the effect is the direct one, and not the total.

    Returns
    -------
    iterator of frozenset of str

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> g = Graph.parse("dag { z -> x -> y ; x <-> y ; z <- a -> y }")
    >>> list(identify.conditioning_sets(g, "z", "x", "y"))
    [frozenset({'a'})]
    """
    design = _design(g, treatment, outcome, direct)
    z = _one(g.named(instrument), "instrument")
    if z not in design.allowed:
        return iter(())
    if design.nearest(z) is None:
        return iter(design.found([z]).values())
    return (given for given in design.separators(z).all_minimal() if design.relevant(z, given))


@dataclass(frozen=True)
class _Design:
    """`g` lacks the edges that carry the effect. Instruments and conditions are drawn from `allowed`."""

    g: Graph
    x: str
    y: str
    allowed: frozenset[str]

    def relevant(self, z: str, given: frozenset[str]) -> bool:
        return not separated(self.g, z, self.x, given)

    def works(self, z: str, given: frozenset[str]) -> bool:
        return self.relevant(z, given) and separated(self.g, z, self.y, given)

    def separators(self, z: str, held: frozenset[str] = _NONE, barred: frozenset[str] = _NONE) -> Separators:
        return Separators(self.g, frozenset([self.y]), frozenset([z]), held, self.allowed - barred - {z})

    def nearest(self, z: str) -> frozenset[str] | None:
        """Of the separators among the ancestors, the one nearest the outcome leaves the most paths open."""
        given = self.separators(z).minimal()
        return given if given is not None and self.relevant(z, given) else None

    @cached_property
    def _near_outcome(self) -> tuple[frozenset[str], frozenset[str]]:
        """The nodes with a path to the outcome that nothing may block, and their parents."""
        exposed = self.g.ancestors(self.y, avoiding=self.allowed)
        return self.g.node_set - exposed, self.allowed & _NONE.union(*map(self.g.parents, exposed))

    def walks(self, held: frozenset[str], barred: frozenset[str]) -> Reach:
        """The walks from the treatment that some set might leave open without opening one to the outcome."""
        within, parents = self._near_outcome
        return reach(self.g, [self.x], held | parents, colliders=self.allowed - barred, within=within)

    def found(self, candidates: list[str]) -> dict[str, frozenset[str]]:
        sets = {z: self.nearest(z) for z in candidates}
        hard = [z for z in candidates if sets[z] is None]
        branches, unsettled = MAX_SEARCH // len(self.g.nodes), []
        for done, z in enumerate(hard):
            sets[z], used, settled = self._search(z, branches // (len(hard) - done))
            branches -= used
            unsettled += [] if settled else [z]
        if unsettled:
            warnings.warn(
                f"The search stopped before settling whether {listed(unsettled)} can be an "
                "instrument given nodes that are no ancestors of it or of the outcome. "
                "Test a set with is_instrument.",
                stacklevel=3,
            )
        return {z: given for z, given in sets.items() if given is not None}

    def _search(self, z: str, limit: int) -> tuple[frozenset[str] | None, int, bool]:
        """A set, the branches tried, and whether the answer is final.

        Each branch decides whether to condition on one node of a walk from z to the treatment.
        """
        branches, used = [(_NONE, frozenset([z]))], 0
        while branches and used < limit:
            used += 1
            held, barred = branches.pop()
            given = self.separators(z, held, barred).minimal()
            if given is None:
                continue
            if self.relevant(z, given):
                return self._trimmed(z, given), used, True
            if walk := self.walks(held, barred).path_to([z]):
                node = next(v for v in reversed(walk.nodes) if v in self.allowed - held - barred)
                choices = [(held | {node}, barred), (held, barred | {node})]
                branches += reversed(choices) if node in walk.colliders else choices
        return None, used, not branches

    def _trimmed(self, z: str, given: frozenset[str]) -> frozenset[str]:
        while spare := next((node for node in sorted(given) if self.works(z, given - {node})), None):
            given -= {spare}
        return given


def _design(g: Graph, treatment: Nodes | None, outcome: Nodes | None, direct: bool) -> _Design:
    g = require_dag(g, "Finding instruments")
    xs, ys = effect_nodes(g, treatment, outcome)
    x, y = _one(xs, "treatment"), _one(ys, "outcome")
    if not direct:
        cut, affected = back_door_graph(g, xs, ys), forbidden(g, xs, ys)
    elif y in g.children(x):
        cut, affected = g.without([(x, "->", y)]), g.descendants(y)
    else:
        raise GraphError(f"The graph has no edge {x} -> {y}, so the direct effect is zero.")
    return _Design(cut, x, y, g.observed - affected - xs - ys if xs | ys <= g.observed else _NONE)


def _one(nodes: frozenset[str], role: str) -> str:
    if len(nodes) != 1:
        raise GraphError(f"Name one {role}, not {len(nodes)}. For several causes, use instrumental_sets.")
    return min(nodes)
