"""The `Display` of every value. Each call imports only what it needs: text must not wait for Graphviz."""

from typing import TYPE_CHECKING

from causaldb.display import DrawOptions
from causaldb.files import Location

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from causaldb.discover.result import Discovery
    from causaldb.estimate.diagnostics.refutation import Refutation
    from causaldb.estimate.result import Effect
    from causaldb.estimate.shown import Shown
    from causaldb.graph import Graph
    from causaldb.independence.findings import Check
    from causaldb.lifted import Separation, Witness
    from causaldb.model import Model
    from causaldb.plan import Plan


def summary(value: "Effect | Refutation | Shown") -> str:
    from causaldb.estimate.result import Effect
    from causaldb.estimate.shown import Shown
    from causaldb.report import text

    if isinstance(value, Shown):
        from causaldb.report.sheets import sheet

        return str(sheet(value))
    return text.summary(value) if isinstance(value, Effect) else text.refutation(value)


def page(value: "Effect | Shown | Check", path: Location | None) -> str:
    from causaldb.report.page import report

    return report(value, path)


def figure(value: "Effect", kind: str) -> "Figure":
    from causaldb.report.figures import plot

    return plot(value, kind)


def drawing(
    value: "Graph | Model | Plan | Witness | Discovery",
    path: Location | None,
    options: DrawOptions,
    question: str | None = None,
) -> str:
    from causaldb.report.drawing import View, diagram_of, draw

    return draw(diagram_of(value, View.of(options), question), path)


def svg(value: "Graph | Model") -> str | None:
    from causaldb.report import notebook

    return notebook.svg(value)


def html(value: "Effect | Plan | Separation | Witness | Discovery") -> str | None:
    from causaldb.report import notebook

    return notebook.html(value)
