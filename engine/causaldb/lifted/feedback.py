"""Models with cycles, after Ahsan, Arbour and Zheleva (2022, 2023)."""

from dataclasses import replace

from causaldb.errors import ModelError
from causaldb.graph import Graph, strong_components
from causaldb.lifted.influence import Influence, in_feedback
from causaldb.model import Model


def acyclification(g: Graph) -> Graph:
    """A graph without cycles whose d-separations are the σ-separations of a ground or abstract ground graph.

    What enters a cycle enters all of its nodes, and they are joined by bidirected edges (Forré and Mooij 2017).

    Parameters
    ----------
    g
        The graph.

    Returns
    -------
    Graph

    Examples
    --------
    >>> from causaldb import Graph, lifted
    >>> g = Graph.parse("digraph { a -> b ; b -> a }")
    >>> lifted.acyclification(g).link("a", "b")
    '<->'
    """
    part = {node: nodes for nodes in strong_components(g) for node in nodes}
    directed = {(a, member) for a, b in g.directed if a not in part[b] for member in part[b]}
    joined = [*g.bidirected, *((node, node) for node in g.nodes)]
    bidirected = {(c, d) for a, b in joined if a != b or a == min(part[a]) for c in part[a] for d in part[b]}
    acyclic = Graph.of(g.nodes, directed, [(a, b) for a, b in bidirected if a != b])
    return replace(acyclic, latent=g.latent, selected=g.selected)


def refuse_feedback(model: Model, among: tuple[Influence, ...], need: str) -> None:
    model.require_oriented()
    if looping := in_feedback(model.schema, among):
        edges = ", ".join(dict.fromkeys(f"{each.cause} -> {each.effect}" for each in looping))
        raise ModelError(
            f"{need}, but these can form a cycle: {edges}. If the influence takes time, give the tables a TIME "
            f"and write the cause a step earlier, as {looping[-1].cause.name}[...]@-1."
        )
