"""From a graph and a causal question to a formula, or to the reason why there is none."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, partial

from causaldb.errors import GraphError, NotIdentifiable
from causaldb.graph import (
    Graph,
    Nodes,
    adjustment_set,
    adjustment_sets,
    latent_projection,
    member,
    possible_ancestors,
    possible_descendants,
    separated,
)
from causaldb.graph.adjustment import effect_nodes
from causaldb.graph.classes import listed
from causaldb.graph.mixed import check_graph
from causaldb.identify.algebra import expanded, probability, product, substituted, summed
from causaldb.identify.calculus import as_actions, causal, require_dag
from causaldb.identify.clusters import Clusters, memberships, whole_clusters
from causaldb.identify.districts import Hedge, descend, kernels, parts
from causaldb.identify.expression import ONE, PRIME, Formula
from causaldb.identify.fusion import fuse
from causaldb.identify.partial import obstacle
from causaldb.identify.sources import Source, as_sources, selection_diagram

# Shortening a formula by the graph's independences costs a search for each variable summed over.
_MAX_SHORTENED = 200
_OBSERVATION = frozenset[str]()


class Hedged(NotIdentifiable):
    """A refusal on a dag, with its proof. `hedge` is None if every experiment sets a node that is needed."""

    hedge: Hedge | None = None


def formula(
    g: Graph,
    treatment: Nodes | None = None,
    outcome: Nodes | None = None,
    given: Nodes = (),
    experiments: Iterable[Nodes] = (),
    *,
    observational: bool = True,
    clusters: Clusters | None = None,
    sources: Iterable[Source] | None = None,
) -> Formula:
    """P(outcome | do(treatment), given), in terms of the distributions at hand.

    Parameters
    ----------
    g : Graph
        The graph.
    treatment, outcome : str or collection of str, optional
        By default, the nodes marked `exposure` and `outcome`.
    given : str or collection of str
        The nodes conditioned on.
    experiments : iterable of collections of str
        The variables that each experiment sets.
    observational : bool
        False if the experiments are all there is.
    clusters : mapping, optional
        The variables behind the nodes of a cluster dag.
    sources : iterable of Source, optional
        Data sets that record some of the variables, are selected, or come from other populations. The
        formula reads only these, and writes P_2(...) for a probability in the second.

    Returns
    -------
    Formula
        Its free symbols are among the question's variables. Raises `NotIdentifiable` if there is none.

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> g = Graph.parse("dag { x <- z -> y ; x -> y }")
    >>> identify.formula(g, "x", "y")
    <Formula Σ_{z} P(y | x, z) P(z)>
    >>> trial = identify.Source(["z", "y"], experiment="x", differs="z")
    >>> identify.formula(g, "x", "y", sources=[trial, identify.Source("z")])
    <Formula Σ_{z} P_1(y | do(x), z) P_2(z)>
    """
    check_graph(g)
    experiments = [experiments] if isinstance(experiments, str) else list(experiments or ())
    if clusters is not None:
        members = memberships(g, clusters)
        _check_names(name for names in members.values() for name in names)
        whole = partial(whole_clusters, g, members)
        x, y, z = (None if nodes is None else whole(nodes) for nodes in (treatment, outcome, given))
        if sources is not None:
            sources = [Source(*map(whole, vars(source).values())) for source in as_sources(sources)]
        identified = formula(
            g, x, y, z or (), map(whole, experiments), observational=observational, sources=sources
        )
        return expanded(identified, members)

    if sources is not None:
        if experiments or not observational:
            raise GraphError("With `sources`, describe each experiment as one: Source(seen, experiment=...).")
        return _fused(g, treatment, outcome, given, sources)
    if g.selected and g.kind in ("dag", "digraph"):
        settings = [*([()] if observational else []), *experiments]
        fused = _fused(g, treatment, outcome, given, [Source(g.observed, each) for each in settings])
        return substituted(fused, partial(replace, source=0))

    x, y = effect_nodes(g, treatment, outcome)
    *_, z = g.disjoint(treatment=x, outcome=y, given=given)
    _check_names(g.nodes)
    available = {g.named(experiment) for experiment in experiments}
    available |= {_OBSERVATION} if observational else set()
    if not available:
        raise GraphError("With observational=False, name at least one experiment.")
    if available != {_OBSERVATION}:
        g = require_dag(g, "Identification from experiments")
    if hidden := sorted(g.latent & x.union(y, z, *available)):
        raise NotIdentifiable(f"{_refusal(x, y, z)}: {listed(hidden)} is latent.", measure=hidden)

    if _OBSERVATION in available:
        if x.isdisjoint(possible_ancestors(g, y | z)):
            return probability(y, z)
        if (adjusted := adjustment_formula(g, x, y, z)) is not None:
            return adjusted
    g = causal(g) if g.kind in ("dag", "digraph") else _representative(g, x, y, z)
    return _identify(g, x, y, z, sorted(available, key=lambda nodes: (len(nodes), sorted(nodes))))


def _fused(
    g: Graph, treatment: Nodes | None, outcome: Nodes | None, given: Nodes, sources: Iterable[Source]
) -> Formula:
    """With no treatment, the question is whether P(outcome | given) can be recovered or transported."""
    plain = require_dag(replace(g, selected=frozenset()), "Data fusion")
    x, y, z = plain.disjoint(
        treatment=g.exposure if treatment is None else treatment,
        outcome=g.outcome if outcome is None else outcome,
        given=given,
    )
    if treatment is None or x or not y:
        effect_nodes(g, x, y, selection=True)
    _check_names(g.nodes)
    if hidden := sorted(g.latent & (x | y | z)):
        raise NotIdentifiable(f"{_refusal(x, y, z)}: {listed(hidden)} is latent.", measure=hidden)
    return fuse(*selection_diagram(g, sources), x, y, z, f"{_refusal(x, y, z)} from these data")


def adjustment_formula(g: Graph, x: frozenset[str], y: frozenset[str], z: frozenset[str]) -> Formula | None:
    """The shortest kind of formula. It can be conditioned on what the treatment does not affect."""
    if z and not z.isdisjoint(possible_descendants(g, x)):
        return None
    if (covariates := next(adjustment_sets(g, x, y, required=z), None)) is None:
        return None
    return summed(covariates - z, product([probability(y, x | covariates), probability(covariates - z, z)]))


def _representative(drawn: Graph, x: frozenset[str], y: frozenset[str], z: frozenset[str]) -> Graph:
    """If one formula serves a whole class, a mag in the class gives it: a mag, read as a dag, constrains the
    distribution only by the independences that the class shares."""
    g = causal(drawn)
    if reason := obstacle(g, x, y, z):
        path, _ = _open_path(g, x, y | z)
        if g.kind == "pag" and g != drawn:
            reason += " (marks that its independences do not imply are set aside)"
        raise NotIdentifiable(
            f"{_refusal(x, y, z)} from this {g.kind}: {reason}. If you know more, write the graph as a dag.",
            path=path,
        )
    return replace(member(g), kind="dag")


def _identify(
    drawn: Graph, x: frozenset[str], y: frozenset[str], z: frozenset[str], available: Sequence[frozenset[str]]
) -> Formula:
    g = latent_projection(drawn) if drawn.latent else drawn
    actions, conditions = as_actions(g, x, y, z)

    relevant = g.ancestors(y | conditions, avoiding=actions)
    descents = []
    for district in parts(g, relevant, "<->"):
        tried = (descend(g, district, nodes) for nodes in available if nodes.isdisjoint(district))
        best = min(tried, key=lambda descent: (len(descent.end), len(descent.steps)), default=None)
        if best is None or best.end != district:
            hedge = Hedge(best.end, district) if best else None
            raise _hedged(drawn, _refusal(x, y, z), actions, y | conditions, district, hedge)
        descents.append(best)

    independent = cache(partial(separated, g)) if len(relevant) <= _MAX_SHORTENED else None
    estimand = summed(relevant - y - conditions, kernels(g, descents), independent)
    if conditions:
        estimand = product([estimand], [summed(y, estimand, independent)])
    # The value is the same whatever these are, but in a sample each value of them gives its own estimate.
    if idle := estimand.free - x - y - z:
        if _OBSERVATION in available:
            return summed(idle, product([estimand, probability(idle)]))
        return product([summed(idle, estimand)], [summed(idle, ONE)])
    return estimand


def _hedged(
    g: Graph,
    refusal: str,
    x: frozenset[str],
    y: frozenset[str],
    district: frozenset[str],
    hedge: Hedge | None,
) -> Hedged:
    inner = listed(sorted(district))
    if hedge is None:
        return Hedged(f"{refusal}: every experiment sets some of {inner}. It needs one that sets none.")
    path, measure = _open_path(g, x, y)
    treated = listed(sorted(hedge.outer & x))
    error = Hedged(
        f"{refusal}: {{{listed(sorted(hedge.outer))}}} and {{{inner}}} form a hedge, so the effect of "
        f"{treated} cannot be told from that of unrecorded common causes."
        + (f" The path {listed(path.split(' '), ' ')} stays open." if path else "")
        + (f" Measuring {listed(measure)} would close it, and an" if measure else " An")
        + f" experiment on {treated} would remove the hedge.",
        path=path,
        measure=measure,
    )
    error.hedge = hedge
    return error


def _open_path(g: Graph, x: frozenset[str], y: frozenset[str]) -> tuple[str | None, tuple[str, ...]]:
    """A back-door path that adjustment cannot close, and what to measure to close it."""
    try:
        adjustment_set(g, x, y, "minimal")
    except NotIdentifiable as error:
        return error.path, error.measure
    return None, ()


def _refusal(x: frozenset[str], y: frozenset[str], z: frozenset[str]) -> str:
    conditions = [f"do({listed(sorted(x))})"] * bool(x) + [listed(sorted(z))] * bool(z)
    return f"P({listed(sorted(y))}{' | ' * bool(conditions)}{', '.join(conditions)}) is not identifiable"


def _check_names(names: Iterable[str]) -> None:
    if primed := sorted(name for name in names if name.endswith(PRIME)):
        raise GraphError(f"Rename {listed(primed)}: in a formula, {PRIME} marks a variable's second value.")
