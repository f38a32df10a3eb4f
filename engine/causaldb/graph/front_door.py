"""Pearl's front-door criterion. The search follows Jeong, Tian and Bareinboim (2022)."""

from causaldb.errors import GraphError, NotIdentifiable
from causaldb.graph.adjustment import effect_nodes
from causaldb.graph.classes import check_choice, listed
from causaldb.graph.mixed import Graph, Nodes
from causaldb.graph.search import Path, reach
from causaldb.graph.separation import connected, separated


def is_front_door_set(g: Graph, treatment: Nodes, outcome: Nodes, mediators: Nodes) -> bool:
    """Whether the mediators are observed, meet every causal path, have no open back door from the treatment,
    and have none to the outcome given the treatment.

    Parameters
    ----------
    g
        The graph.
    treatment
        The causes.
    outcome
        The responses.
    mediators
        The set to test.

    Returns
    -------
    bool

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { x -> m -> y ; x <-> y }")
    >>> graph.is_front_door_set(g, "x", "y", "m")
    True
    """
    x, y = _effect_in_dag(g, treatment, outcome)
    *_, z = g.disjoint(treatment=x, outcome=y, mediators=mediators)
    return (
        z.isdisjoint(g.latent)
        and _bypass(g, x, y, z) is None
        and separated(g.cut(out_of=x), x, z)
        and separated(g.cut(out_of=z), z, y, x)
    )


def front_door_set(
    g: Graph,
    treatment: Nodes | None = None,
    outcome: Nodes | None = None,
    kind: str = "minimal",
    *,
    required: Nodes = (),
    barred: Nodes = (),
) -> frozenset[str]:
    """One set of mediators that meets the front-door criterion.

    Parameters
    ----------
    g : Graph
        The graph.
    treatment, outcome : str or collection of str, optional
        By default, the nodes marked `exposure` and `outcome`.
    kind : str
        "minimal", or "maximal" for the one that holds all others.
    required, barred : str or collection of str
        Nodes that the set must hold, and nodes that it may not.

    Returns
    -------
    frozenset of str
        Raises `NotIdentifiable` if there is none.

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> graph.front_door_set(Graph.parse("dag { x -> m -> y ; x <-> y }"), "x", "y")
    frozenset({'m'})
    """
    check_choice("kind", kind, ("minimal", "maximal"))
    x, y = _effect_in_dag(g, treatment, outcome)
    *_, required = g.disjoint(treatment=x, outcome=y, required=required)
    _, barred = g.disjoint(required=required, barred=barred)
    z = _unconfounded(g, x, y, g.observed - barred - x - y - connected(g.cut(out_of=x), x))
    none = f"No front-door set gives the effect of {listed(sorted(x))} on {listed(sorted(y))}"
    if unfit := sorted(required - z):
        raise NotIdentifiable(f"{none} with {listed(unfit)}, which is latent or has an open back door.")
    if path := _bypass(g, x, y, z):
        message = f"{none}: the path {path.brief} has no mediator that is usable and free of open back doors."
        raise NotIdentifiable(message, path=str(path))
    if kind == "maximal":
        return z

    def shrunk(z: frozenset[str], to: frozenset[str]) -> frozenset[str]:
        smaller = _unconfounded(g, x, y, to)
        return smaller if required <= smaller and _bypass(g, x, y, smaller) is None else z

    # Going straight to the mediators nearest the outcome leaves few to try one by one.
    nearest = z & {parent for node in g.ancestors(y, avoiding=x | z) for parent in g.parents(node)}
    z = shrunk(z, nearest | required)
    z = shrunk(z, (z & g.descendants(x)) | required)
    for node in sorted(z - required):
        if node in z:
            z = shrunk(z, z - {node})
    return z


def _effect_in_dag(
    g: Graph, treatment: Nodes | None, outcome: Nodes | None
) -> tuple[frozenset[str], frozenset[str]]:
    if g.kind not in ("dag", "digraph"):
        raise GraphError(f"The front-door criterion needs a dag, not a {g.kind}.")
    return effect_nodes(g, treatment, outcome)


def _unconfounded(g: Graph, x: frozenset[str], y: frozenset[str], z: frozenset[str]) -> frozenset[str]:
    """The largest part of `z` with no open back door to `y`. Dropping a node may open one for others."""
    while exposed := z & reach(g.cut(out_of=z), y, x).nodes:
        z -= g.descendants(exposed, avoiding=x)
    return z


def _bypass(g: Graph, x: frozenset[str], y: frozenset[str], z: frozenset[str]) -> Path | None:
    """A causal path that meets no mediator."""
    if y.isdisjoint(g.descendants(x, avoiding=z)):
        return None
    return reach(g, x, z, colliders=(), until=y, links=("->",)).path_to(y)
