"""ID and gID, district by district (Tian and Pearl 2002; Lee, Correa and Bareinboim 2019).

Q[S] is the distribution of S when everything else is set. An effect is a sum over the product of some
districts' Qs, and is identifiable exactly when each of them can be had from one available distribution.
Under selection, no district that holds an ancestor of the selection node can be parted from it (Bareinboim and
Tian 2015). Every graph here is a dag without latent nodes.
"""

from collections.abc import Container, Sequence
from dataclasses import dataclass
from itertools import groupby

from causaldb.graph import Graph
from causaldb.identify.algebra import probability, product, summed
from causaldb.identify.expression import ONE, Formula, check_size


@dataclass(frozen=True)
class Hedge:
    """Why an effect is not identifiable (Shpitser and Pearl 2006).

    Bidirected edges join all of `outer`, and also all of `inner`, a part of it. Every node of `outer` leads
    within it to `inner`, and on to an outcome. Treatments lie in `outer`, but not in `inner`.
    """

    outer: frozenset[str]
    inner: frozenset[str]


@dataclass(frozen=True)
class Outside:
    """Every node but some, for searches that should cost no more than the nodes they stay within."""

    nodes: Container[str]

    def __contains__(self, node: object) -> bool:
        return node not in self.nodes


@dataclass(frozen=True)
class Descent:
    """A way down to one district's Q under an experiment: from `start`, by turns to the district's ancestors
    and to its district among those. It has got there if `end` is the district."""

    experiment: frozenset[str]
    start: frozenset[str]
    steps: tuple[tuple[frozenset[str], frozenset[str]], ...]
    selecting: frozenset[str] = frozenset()
    """The ancestors of the selection node, if they are in `start`. Only their joint distribution is known."""

    @property
    def end(self) -> frozenset[str]:
        return self.steps[-1][1] if self.steps else self.start


def parts(g: Graph, nodes: frozenset[str], *links: str) -> list[frozenset[str]]:
    """The groups that symmetric links join within some nodes: with "<->", their districts."""
    pieces: list[frozenset[str]] = []
    seen: set[str] = set()
    for node in sorted(nodes):
        if node not in seen:
            pieces.append(g.closure(node, *links, avoiding=Outside(nodes)))
            seen |= pieces[-1]
    return pieces


def descend(
    g: Graph, district: frozenset[str], experiment: frozenset[str], selection: frozenset[str] = frozenset()
) -> Descent:
    """`selection` holds the childless node on which the distribution is conditioned, if there is one."""
    selecting = g.ancestors(selection, avoiding=experiment)

    def narrowed(nodes: frozenset[str]) -> frozenset[str]:
        own = g.closure(district, "<->", avoiding=Outside(nodes))
        is_free = selection.isdisjoint(nodes) or own.isdisjoint(selecting)
        return own if is_free else g.closure(selecting, "<->", avoiding=Outside(nodes))

    start = g.closure(district, "<->", avoiding=experiment)
    if start != district or selection:
        start = narrowed(g.ancestors(district | selection, avoiding=experiment))
    steps, current = [], start
    while (ancestors := g.ancestors(district | (selection & current), avoiding=Outside(current))) != current:
        current = narrowed(ancestors)
        steps.append((ancestors - selection, current - selection))
    if selection & current:  # Nothing was recovered, even if the district is all that is left.
        steps.append((current, current))
    return Descent(experiment, start - selection, tuple(steps), selecting & start)


def kernels(g: Graph, descents: Sequence[Descent]) -> Formula:
    """The product of the Qs that the descents end at."""
    place = {node: index for index, node in enumerate(g.topological_order())}
    factors, size = [], 0
    for descent in descents:
        first, rest = (
            sorted(nodes, key=place.__getitem__)
            for nodes in (descent.start & descent.selecting, descent.start - descent.selecting)
        )
        order, q = first + rest, _district_kernel(g, rest, descent)
        for ancestors, district in descent.steps:
            q = summed(set(order) - ancestors, q)
            q = _part_of(q, [node for node in order if node in ancestors], district)
            order = [node for node in order if node in district]
        factors.append(q)
        check_size(size := size + q.size)
    return product(factors)


def _district_kernel(g: Graph, order: list[str], descent: Descent) -> Formula:
    """Each node is conditioned on those predecessors that screen it off from the other ones."""
    experiment, selection = descent.experiment, descent.selecting - descent.start
    factors, size = [probability(descent.selecting - selection, (), experiment)], 0
    earlier = set(descent.selecting)
    for node in order:
        earlier.add(node)
        joined = g.closure(node, "<->", avoiding=Outside(earlier))
        blanket = joined.union(*map(g.parents, joined)) - experiment - selection - {node}
        factors.append(probability([node], blanket, experiment))
        check_size(size := size + factors[-1].size)
    return product(factors)


def _part_of(q: Formula, order: list[str], district: frozenset[str]) -> Formula:
    """From the Q of the nodes in `order`, that of one of their districts: its share of the chain rule."""
    runs = [(inside, list(run)) for inside, run in groupby(order, district.__contains__)]
    above, below = [], []
    while any(inside for inside, _ in runs):
        inside, run = runs.pop()
        before = summed(run, q) if runs else ONE
        if inside:
            above.append(q)
            below.append(before)
        q = before
    return product(above, below)
