"""Sources of data, and the selection diagram that holds them all (Bareinboim and Pearl 2016)."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from causaldb.errors import GraphError, NotIdentifiable
from causaldb.graph import Graph, Nodes, latent_projection
from causaldb.graph.classes import listed


@dataclass(frozen=True)
class Source:
    """One data set. It records `seen`, and also the variables that its `experiment` randomised.

    The variables in `selected` decide who is in it. Those in `differs` have other mechanisms in its population
    than in the target population. Each is a name or a collection of names.
    """

    seen: Nodes
    experiment: Nodes = ()
    selected: Nodes = ()
    differs: Nodes = ()

    def __post_init__(self) -> None:
        vars(self).update({part: Graph.of(names).node_set for part, names in vars(self).items()})


@dataclass(frozen=True)
class Regime:
    """A source in the diagram. `selection` and `population` hold its own node of each sort, if it needs one."""

    number: int
    seen: frozenset[str]
    """Without the variables of the experiment."""
    experiment: frozenset[str]
    selection: frozenset[str] = frozenset()
    population: frozenset[str] = frozenset()

    @property
    def recorded(self) -> frozenset[str]:
        return self.seen | self.experiment

    @property
    def indicators(self) -> frozenset[str]:
        return self.selection | self.population


def as_sources(sources: Source | Iterable[Source]) -> list[Source]:
    each = list(sources) if isinstance(sources, Iterable) else [sources]
    if not each or not all(isinstance(source, Source) for source in each):
        raise GraphError(
            "`sources` is a list of one or more identify.Source(seen, experiment, selected, differs)."
        )
    return each


def selection_diagram(g: Graph, sources: Iterable[Source]) -> tuple[Graph, list[Regime]]:
    """The dag with a child of what selects each source, and a parent of what differs in it. No node is marked.

    The graph's own selected nodes select every source, unless some source says what selects it.
    """
    sources = as_sources(sources)
    if not any(source.selected for source in sources):
        sources = [replace(source, selected=g.selected) for source in sources]
    prefix = "_" * max(map(len, g.nodes))  # No node's name is that long.
    edges, regimes = list(g.edges), []
    for number, source in enumerate(sources, 1):
        seen, experiment, selected, differs = map(g.named, vars(source).values())
        if hidden := sorted(g.latent & (seen | experiment)):
            raise NotIdentifiable(
                f"Source {number} records {listed(hidden)}, which is latent. Take the mark off in the graph.",
                measure=hidden,
            )
        selection = frozenset([f"{prefix}S{number}"] if selected else [])
        population = frozenset([f"{prefix}T{number}"] if differs - experiment else [])
        edges += [(cause, "->", node) for node in selection for cause in selected]
        edges += [(node, "->", effect) for node in population for effect in differs - experiment]
        # A node that selects the source has one value in it.
        seen -= experiment | (selected & g.selected)
        regimes.append(Regime(number, seen, experiment, selection, population))
    return Graph.of(g.nodes, edges=edges), regimes


def projected(diagram: Graph, kept: frozenset[str]) -> Graph:
    return latent_projection(diagram, diagram.node_set - kept)
