"""The three rules of do-calculus (Pearl 1995), also on classes of graphs (Jaber, Ribeiro, Zhang and
Bareinboim 2022)."""

from dataclasses import replace

from causaldb.errors import GraphError
from causaldb.graph import Graph, Nodes, is_visible, member, pag, possible_ancestors, separated
from causaldb.graph.classes import listed
from causaldb.graph.edges import ARROW, CIRCLE, MARKS, TAIL
from causaldb.graph.equivalence import completed
from causaldb.graph.mixed import check_graph

UNDECIDED = ("@-@", "--")


def rule1(g: Graph, outcome: Nodes, observation: Nodes, do: Nodes = (), given: Nodes = ()) -> bool:
    """Whether P(outcome | do(do), observation, given) = P(outcome | do(do), given).

    Parameters
    ----------
    g
        The graph.
    outcome
        The responses.
    observation
        The nodes to stop conditioning on.
    do
        The nodes that are set on both sides.
    given
        The nodes conditioned on.

    Returns
    -------
    bool

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> g = Graph.parse("dag { x -> m -> y ; x <-> y }")
    >>> identify.rule1(g, "y", "x", do="m")
    False
    """
    y, z, x, w = g.disjoint(outcome=outcome, observation=observation, do=do, given=given)
    g = causal(g)
    return _separated(g, g.cut(into=x), z, y, w | x)


def rule2(g: Graph, outcome: Nodes, action: Nodes, do: Nodes = (), given: Nodes = ()) -> bool:
    """Whether P(outcome | do(do, action), given) = P(outcome | do(do), action, given).

    Parameters
    ----------
    g
        The graph.
    outcome
        The responses.
    action
        The nodes to observe in place of setting them.
    do
        The nodes that are set on both sides.
    given
        The nodes conditioned on.

    Returns
    -------
    bool

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> g = Graph.parse("dag { x -> m -> y ; x <-> y }")
    >>> identify.rule2(g, "m", "x")
    True
    """
    y, z, x, w = g.disjoint(outcome=outcome, action=action, do=do, given=given)
    return exchangeable(causal(g), y, z, x, w)


def rule3(g: Graph, outcome: Nodes, action: Nodes, do: Nodes = (), given: Nodes = ()) -> bool:
    """Whether P(outcome | do(do, action), given) = P(outcome | do(do), given).

    Parameters
    ----------
    g
        The graph.
    outcome
        The responses.
    action
        The nodes to stop setting.
    do
        The nodes that are set on both sides.
    given
        The nodes conditioned on.

    Returns
    -------
    bool

    Examples
    --------
    >>> from causaldb import Graph, identify
    >>> g = Graph.parse("dag { x -> m -> y ; x <-> y }")
    >>> identify.rule3(g, "y", "x", do="m")
    True
    """
    y, z, x, w = g.disjoint(outcome=outcome, action=action, do=do, given=given)
    g = causal(g)
    return _separated(g, g.cut(into=x | (z - possible_ancestors(g, w, x))), z, y, w | x)


def exchangeable(
    g: Graph, y: frozenset[str], z: frozenset[str], do: frozenset[str], given: frozenset[str]
) -> bool:
    """Rule 2, on a graph that has been through `causal`."""
    edges = [(a, "->", b) for a in z for b in g.children(a) if is_visible(g, a, b)]
    return _separated(g, g.cut(into=do).without(edges), z, y, given | do)


def as_actions(
    g: Graph, x: frozenset[str], y: frozenset[str], z: frozenset[str]
) -> tuple[frozenset[str], frozenset[str]]:
    """The actions and the conditions, once rule 2 has made an action of every condition that it can.

    The order does not matter (Shpitser and Pearl 2006).
    """
    for node in sorted(z):
        if exchangeable(g, y, moved := frozenset([node]), x, z - moved):
            x, z = x | moved, z - moved
    return x, z


def causal(g: Graph) -> Graph:
    """The graph in the form that the theory is proved for: acyclic, free of selection, and fully oriented."""
    if g.selected or (g.kind in ("mag", "pag") and (g.has("--") or g.has("@--"))):
        raise GraphError(f"The {g.kind} shows selection. Only identify.formula allows for that, in a dag.")
    if g.kind == "digraph":
        g.topological_order()
        return replace(g, kind="dag")
    if g.latent and g.kind != "dag":
        raise GraphError(
            f"A {g.kind} cannot have latent nodes here, but {listed(sorted(g.latent))} is marked so. "
            "Give a dag, or the pag over the recorded nodes."
        )
    if g.kind in ("dag", "mag"):
        return g
    if "causal" not in g.derived:
        g.derived["causal"] = completed(g) if g.kind == "pdag" else pag(member(g))
    return g.derived["causal"]


def require_dag(g: Graph, purpose: str) -> Graph:
    check_graph(g)
    if g.kind not in ("dag", "digraph"):
        raise GraphError(f"{purpose} needs a dag, and this is a {g.kind}.")
    return causal(g)


def _separated(g: Graph, cut: Graph, x: frozenset[str], y: frozenset[str], given: frozenset[str]) -> bool:
    """Separation in every graph of a class, once the same edges are cut from each.

    Cutting edges makes the members differ, so no single one can stand for the class. Instead this looks for a
    walk that is open in all of them: each node on it is surely a collider, or surely none.
    """
    if g.kind in ("dag", "mag"):
        return separated(replace(cut, kind="dag"), x, y, given)
    marks = {link: (CIRCLE, CIRCLE) if link in UNDECIDED else MARKS[link] for link in cut.tables}
    steps = [(a, b, far) for a in x for link, (_, far) in marks.items() for b in cut.linked(a, link)]
    seen = set(steps)
    for before, node, entry in steps:
        if node in y:
            return False
        for link, (near, far) in marks.items() if node not in x else ():
            for after in cut.linked(node, link):
                if node in given:
                    passes = entry == near == ARROW
                else:
                    unshielded = after != before and not g.is_adjacent(before, after)
                    passes = TAIL in (entry, near) or (entry == near == CIRCLE and unshielded)
                if passes and (node, after, far) not in seen:
                    seen.add((node, after, far))
                    steps.append((node, after, far))
    return True
