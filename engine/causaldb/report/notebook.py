"""How results, plans, graphs and witnesses show in a notebook. None leaves the notebook to show plain text."""

from contextlib import suppress
from typing import TYPE_CHECKING

from causaldb.errors import ModelError
from causaldb.graph import Graph
from causaldb.lifted import Separation, Witness
from causaldb.model import Model
from causaldb.plan import Plan
from causaldb.report.drawing import View, diagram_of, draw

if TYPE_CHECKING:
    from causaldb.discover.result import Discovery
    from causaldb.estimate.result import Effect

_MOST_UNASKED = 150
"""Nodes, or edges. A picture that nobody asked for must not hold a cell up."""


def svg(value: Graph | Model) -> str | None:
    if isinstance(value, Graph):
        return draw(diagram_of(value, View())) if _is_small(value) else None
    with suppress(ModelError):  # It is too large, or it waits for a database.
        diagram = diagram_of(value, View())
        if diagram.nodes and max(len(diagram.nodes), len(diagram.lines)) <= _MOST_UNASKED:
            return draw(diagram)
    return None


def html(value: "Effect | Plan | Separation | Witness | Discovery") -> str | None:
    from causaldb.estimate.result import Effect

    if isinstance(value, Effect):
        return _cell(effect=value)
    if isinstance(value, Plan):
        return _cell(plan=value)
    if isinstance(value, Separation | Witness):
        witness = value.witness if isinstance(value, Separation) else value
        shown = diagram_of(witness, View()) if witness and _is_small(witness.graph) else None
        return _cell(diagram=shown, words=str(value))
    return _cell(diagram=diagram_of(value, View()), words=value.summary()) if _is_small(value.graph) else None


def _is_small(g: Graph) -> bool:
    return 0 < len(g.nodes) <= _MOST_UNASKED and len(g.edges) <= _MOST_UNASKED


def _cell(**values: object) -> str:
    from causaldb.report.page import templates

    return templates().get_template("cell.html").render(dict.fromkeys(["effect", "plan", "diagram"]) | values)
