"""How results, plans, graphs and witnesses show in a notebook. None leaves the notebook to show plain text."""

from contextlib import suppress
from typing import TYPE_CHECKING

from causaldb.errors import ModelError
from causaldb.graph import Graph
from causaldb.lifted import Witness
from causaldb.model import Model
from causaldb.report.drawing import (
    View,
    discovery_diagram,
    draw,
    graph_diagram,
    model_diagram,
    witness_diagram,
)

if TYPE_CHECKING:
    from causaldb.discover.result import Discovery
    from causaldb.estimate.result import Effect
    from causaldb.plan import Plan

_MOST_UNASKED = 150
"""Nodes, or edges. A picture that nobody asked for must not hold a cell up."""


def graph_svg(g: Graph) -> str | None:
    return draw(graph_diagram(g, View())) if _is_small(g) else None


def model_svg(model: Model) -> str | None:
    with suppress(ModelError):  # It is too large, or it waits for a database.
        diagram = model_diagram(model, View())
        if diagram.nodes and max(len(diagram.nodes), len(diagram.lines)) <= _MOST_UNASKED:
            return draw(diagram)
    return None


def effect_html(effect: "Effect") -> str:
    return _cell(effect=effect)


def plan_html(plan: "Plan") -> str:
    return _cell(plan=plan)


def discovery_html(found: "Discovery") -> str | None:
    return (
        _cell(diagram=discovery_diagram(found, View()), words=found.summary())
        if _is_small(found.graph)
        else None
    )


def witness_html(witness: Witness | None, words: str) -> str:
    shown = witness_diagram(witness, View()) if witness and _is_small(witness.graph) else None
    return _cell(diagram=shown, words=words)


def _is_small(g: Graph) -> bool:
    return 0 < len(g.nodes) <= _MOST_UNASKED and len(g.edges) <= _MOST_UNASKED


def _cell(**values: object) -> str:
    from causaldb.report.page import templates

    return templates().get_template("cell.html").render(dict.fromkeys(["effect", "plan", "diagram"]) | values)
