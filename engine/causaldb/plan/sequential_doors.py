"""The back doors of a sequence of treatments, and of a mediator, in the graph of one response's history."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from causaldb import identify
from causaldb.errors import NotIdentifiable
from causaldb.graph import Graph, Path, open_path
from causaldb.model.question import Question
from causaldb.model.schema import Attribute
from causaldb.plan.class_graph import ClassGraph
from causaldb.plan.rewording import with_mediators, with_treatments

_MOST_IDENTIFIED = 60
"""Nodes. In a larger graph a formula would be too long to be of use."""


class Door(NamedTuple):
    treatment: str
    path: Path
    latents: tuple[str, ...]


def open_door(
    graph: Graph, y: str, treated: Sequence[str], deciding: Sequence[set[str]], known: Sequence[set[str]]
) -> Door | None:
    """A back-door path that a treatment's history leaves open, when later ones depend on their conditions alone."""
    for at, name in enumerate(treated):
        if known[at].issuperset(graph.parents(name)):
            continue
        later = dict(zip(treated[at + 1 :], deciding[at + 1 :], strict=True))
        edges = {(cause, effect) for cause, effect in graph.directed if cause != name and effect not in later}
        edges |= {(cause, effect) for effect, causes in later.items() for cause in causes}
        if path := open_path(Graph.of(graph.nodes, directed=edges), name, y, known[at]):
            return Door(name, path, tuple(sorted(graph.latent.intersection(path.nodes))))
    return None


def unidentified(
    classes: ClassGraph, question: Question, treated: Sequence[str], y: str, door: Door
) -> NotIdentifiable:
    problem = f"No adjustment gives the effect of {door.treatment} on {y}: the path {door.path} stays open."
    if len(classes.graph.nodes) <= _MOST_IDENTIFIED and not question.through:
        try:
            formula = identify.formula(classes.graph, treated, y)
            problem += (
                f" The effect is identified, as {formula}, but causaldb estimates a formula only for treatments "
                "at one step. `causaldb.identify.evaluate` gives its value on a table of frequencies."
            )
        except NotIdentifiable:
            problem += " No other formula gives it either."
    advice = f" Measuring {', '.join(door.latents)} would close the path." * bool(door.latents)
    return NotIdentifiable(problem + advice, path=str(door.path), measure=door.latents)


def refuse_mediator_doors(
    graph: Graph,
    question: Question,
    y: str,
    t: str,
    mediators: set[str],
    known: set[str],
    lagged: Mapping[str, tuple[Attribute, int]],
) -> None:
    """Pearl's (2001) conditions for natural effects. `known` is what the treatment does not affect."""
    names = ", ".join(sorted(mediators))
    path = open_path(graph.cut(out_of=[t]), t, mediators, known)
    path = path or open_path(graph.cut(out_of=mediators), mediators, y, known | {t})
    if path is None:
        return
    latents = sorted(graph.latent.intersection(path.nodes))
    between = (graph.descendants(t) & graph.ancestors(mediators)).intersection(path.nodes) - mediators - {t}
    problem = f"The effect of {t} cannot be split by {names}: the path {path} stays open."
    if between and not latents:
        first, further = min(between), [lagged[name] for name in sorted(between)]
        problem += (
            f" {t} affects {first}, which confounds {names} and {y}, and no data can then tell a natural direct "
            f"effect. Take it as a mediator too: {with_mediators(question, further)} "
            f"Or set both, for the controlled effect: {with_treatments(question)}"
        )
    elif between:
        problem += f" {t} affects {min(between)}, which confounds {names} and {y}: it would have to be a mediator too."
    elif latents:
        problem += f" Measuring {', '.join(latents)} would close it."
    raise NotIdentifiable(problem, path=str(path), measure=latents)
