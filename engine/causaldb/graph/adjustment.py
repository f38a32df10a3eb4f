"""Covariate adjustment by the complete generalised criterion (Perković, Textor, Kalisch and Maathuis 2018).

Adjustment sets are the separators of the proper back-door graph that hold no forbidden node. Selected nodes
follow Correa, Tian and Bareinboim (2018), and direct effects Pearl's single-door criterion.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from causaldb.errors import GraphError, NotIdentifiable
from causaldb.graph.causal_paths import back_door_graph, forbidden, unamenable_edge
from causaldb.graph.classes import check_choice, listed
from causaldb.graph.mixed import Graph, Nodes, check_graph
from causaldb.graph.representative import member
from causaldb.graph.search import reach
from causaldb.graph.separation import as_drawn, separated, shortest_open_path
from causaldb.graph.separators import Separators

KINDS = ("optimal", "minimal", "minimum")
EFFECTS = ("total", "direct")


def is_adjustment_set(
    g: Graph, treatment: Nodes, outcome: Nodes, covariates: Nodes = (), *, effect: str = "total"
) -> bool:
    """Whether adjusting for some covariates gives the effect.

    Parameters
    ----------
    g : Graph
        The graph.
    treatment, outcome, covariates : str or collection of str
        A set with a latent node is no adjustment set.
    effect : str
        "total" or "direct".

    Returns
    -------
    bool

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { x <- z -> y ; x -> y }")
    >>> graph.is_adjustment_set(g, "x", "y"), graph.is_adjustment_set(g, "x", "y", "z")
    (False, True)
    """
    x, y = effect_nodes(g, treatment, outcome, selection=True)
    *_, z = g.disjoint(treatment=x, outcome=y, covariates=covariates)
    try:
        doors, affected = _doors(g, x, y, effect)
    except NotIdentifiable:
        return False
    return z.isdisjoint(g.latent | affected) and separated(doors, x, y, z)


def adjustment_set(
    g: Graph,
    treatment: Nodes | None = None,
    outcome: Nodes | None = None,
    kind: str = "optimal",
    *,
    required: Nodes = (),
    barred: Nodes = (),
    costs: Mapping[str, float] | None = None,
    effect: str = "total",
) -> frozenset[str]:
    """One set of covariates that identifies the effect by adjustment.

    Parameters
    ----------
    g : Graph
        The graph.
    treatment, outcome : str or collection of str, optional
        By default, the nodes marked `exposure` and `outcome`.
    kind : str
        "optimal" aims at the least variance, "minimal" has no node to spare, and "minimum" costs least.
    required, barred : str or collection of str
        Nodes that the set must hold, and nodes that it may not.
    costs : mapping, optional
        What each node costs. Without it, "minimum" has the fewest nodes.
    effect : str
        "total", or "direct" for the coefficient of the treatment's own edge.

    Returns
    -------
    frozenset of str
        Raises `NotIdentifiable` if there is none.

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { x <- z -> y ; x -> y }")
    >>> graph.adjustment_set(g, "x", "y")
    frozenset({'z'})
    """
    check_choice("kind", kind, KINDS)
    sets, affected = _separators(g, treatment, outcome, required, barred, effect)
    chosen = _optimal(sets) if kind == "optimal" and costs is None else sets.find(kind, costs)
    if chosen is None:
        raise _open_back_door(g, sets, affected)
    return chosen - g.selected


def adjustment_sets(
    g: Graph,
    treatment: Nodes | None = None,
    outcome: Nodes | None = None,
    *,
    required: Nodes = (),
    barred: Nodes = (),
    effect: str = "total",
) -> Iterator[frozenset[str]]:
    """Every minimal adjustment set, lazily and with polynomial delay.

    Parameters
    ----------
    g
        The graph.
    treatment
        The causes. By default, the graph's exposures.
    outcome
        The responses. By default, the graph's outcomes.
    required
        Nodes that every set must hold.
    barred
        Nodes that none may hold.
    effect
        "total" or "direct".

    Returns
    -------
    iterator of frozenset of str

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { z -> x -> y ; z -> y }")
    >>> list(graph.adjustment_sets(g, "x", "y"))
    [frozenset({'z'})]
    """
    try:
        sets, _ = _separators(g, treatment, outcome, required, barred, effect)
    except NotIdentifiable:
        return iter(())
    return (each - g.selected for each in sets.all_minimal())


def effect_nodes(
    g: Graph, treatment: Nodes | None, outcome: Nodes | None, *, selection: bool = False
) -> tuple[frozenset[str], frozenset[str]]:
    """The treatments and outcomes of a question that this graph can answer. `selection` admits selected nodes."""
    check_graph(g)
    x, y = g.disjoint(
        treatment=g.exposure if treatment is None else treatment,
        outcome=g.outcome if outcome is None else outcome,
    )
    if not x or not y:
        raise GraphError(
            "Name a treatment and an outcome, or mark them in the graph: x [exposure] y [outcome]."
        )
    g.topological_order()
    member(g)
    if fixed := sorted(g.selected & (x | y)):
        raise GraphError(
            f"{listed(fixed)} is selected, so it has one value in the data. Ask about another node."
        )
    if selection and g.kind in ("dag", "digraph"):
        return x, y
    if g.selected or (g.kind in ("mag", "pag") and (g.has("--") or g.has("@--"))):
        nodes = sorted(g.selected) or (g.pairs("--") + g.pairs("@--"))[0]
        raise GraphError(
            f"The graph shows selection at {listed(nodes)}. Only adjustment and identify.formula allow for "
            "that, in a dag whose selected nodes are marked: s [selected]."
        )
    return x, y


def _doors(g: Graph, x: frozenset[str], y: frozenset[str], effect: str) -> tuple[Graph, frozenset[str]]:
    """The graph in which a set must separate treatment from outcome, and the nodes that it may not hold."""
    check_choice("effect", effect, EFFECTS)
    if effect == "direct":
        if g.kind not in ("dag", "digraph"):
            raise GraphError(f"Adjustment for a direct effect needs a dag, not a {g.kind}.")
        doors, affected = member(g).without((a, "->", b) for a in x for b in y), g.descendants(y)
    elif edge := unamenable_edge(g, x, y):
        doubt = "may hide a common cause" if edge[1] == "->" else "may point either way"
        path = " ".join(edge)
        raise NotIdentifiable(f"{_no_set(x, y)}: the edge {path} {doubt}.", path=path)
    else:
        doors, affected = back_door_graph(member(g), x, y), forbidden(g, x, y)
    # A total effect is averaged over the covariates as they are in the sample. A coefficient is not averaged.
    biasing = g.selected if effect == "total" else g.selected & affected
    if biasing and (bias := shortest_open_path(doors, y, biasing, frozenset())):
        raise NotIdentifiable(
            f"{_no_set(x, y)} in the whole population: selection is tied to the outcome by {bias.brief}. "
            "identify.formula may recover the effect, above all with unselected data among its `sources`.",
            path=str(bias),
        )
    return doors, affected


def _separators(
    g: Graph, treatment: Nodes | None, outcome: Nodes | None, required: Nodes, barred: Nodes, effect: str
) -> tuple[Separators, frozenset[str]]:
    x, y = effect_nodes(g, treatment, outcome, selection=True)
    *_, required = g.disjoint(treatment=x, outcome=y, required=required)
    _, barred = g.disjoint(required=required, barred=barred)
    doors, affected = _doors(g, x, y, effect)
    if spoiled := sorted(required & affected):
        place = "on or below a causal path" if effect == "total" else "below the outcome"
        raise NotIdentifiable(f"{_no_set(x, y)} with {listed(spoiled)}, which lies {place}.")
    if unrecorded := sorted(required & g.latent):
        raise NotIdentifiable(
            f"{_no_set(x, y)} with {listed(unrecorded)}, which is latent.", measure=unrecorded
        )
    return Separators(doors, x, y, required | g.selected, g.observed - affected - barred - x - y), affected


def _optimal(sets: Separators) -> frozenset[str] | None:
    """The O-set of Henckel, Perković and Maathuis (2022), and with latents that of Runge (2021).

    It is the outcome's boundary among the usable ancestors and the nodes that those separate from the treatment.
    """
    ancestors = sets.candidates | sets.required
    exposed = reach(sets.g, sets.x, ancestors).nodes
    if not exposed.isdisjoint(sets.y):
        return None
    harmless = ancestors | (sets.allowed - exposed - sets.g.descendants(sets.y))
    return (reach(sets.g, sets.y, harmless).nodes & harmless) | sets.required


def _open_back_door(g: Graph, sets: Separators, affected: frozenset[str]) -> NotIdentifiable:
    usable = sets.candidates | sets.required
    path = as_drawn(g, shortest_open_path(sets.g, sets.x, sets.y, usable))
    assert path, "the usable ancestors separate if any set does"
    unusable = g.node_set - affected - usable
    measure = sorted((replace(sets, required=usable, allowed=unusable).minimal() or usable) - usable)
    if measure:
        advice = f"{'Measuring' if g.latent.intersection(measure) else 'Allowing'} {listed(measure)} would close it."
    else:
        advice = "Measuring the graph's other nodes would not help."
    message = f"{_no_set(sets.x, sets.y)}: the path {path.brief} stays open. {advice}"
    return NotIdentifiable(message, path=str(path), measure=measure)


def _no_set(x: frozenset[str], y: frozenset[str]) -> str:
    return f"No adjustment set gives the effect of {listed(sorted(x))} on {listed(sorted(y))}"
