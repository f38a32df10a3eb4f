"""The report: one HTML file with its pictures inside it. It is made from the result alone, and reads no rows."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2
from markupsafe import Markup

from causaldb import __version__
from causaldb.errors import DataError, Error, GraphError, printable
from causaldb.estimate.result import Effect, group_name
from causaldb.estimate.shown import Shown
from causaldb.files import Location, save
from causaldb.plan import Plan
from causaldb.plan.class_graph import node
from causaldb.report import forest, text
from causaldb.report.diagram import Diagram
from causaldb.report.drawing import View, draw, plan_diagram
from causaldb.report.output import require_page
from causaldb.report.privacy import pooled
from causaldb.report.sheets import sheet

if TYPE_CHECKING:
    from causaldb.independence.findings import Check

_MOST_ARROWS = 120
"""More than this cannot be followed at the width of a page."""
_PHONE = 490
"""The widest drawing, in points, that a phone shows whole and legibly."""


class Page(str):
    """HTML text, which a notebook shows in a frame of its own."""

    def _repr_html_(self) -> str:
        return (
            f'<iframe sandbox srcdoc="{html.escape(self)}" style="width:100%;height:40rem;border:0"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<HTML page of {len(self):,} characters>"


@dataclass(frozen=True)
class Answer:
    """One question of a batch job."""

    name: str
    question: str
    outcome: Effect | Shown | Exception


def report(result: "Effect | Shown | Check", path: Location | None = None) -> Page:
    if isinstance(result, Effect):
        return _page("report.html", path, effect=pooled(result))
    if isinstance(result, Shown):
        return _page("sheet_report.html", path, sheet=sheet(result))
    return _page("report.html", path, effect=result.effect and pooled(result.effect), check=result)


def job_report(answers: Sequence[Answer], path: Location | None = None) -> Page:
    shown = [
        replace(each, outcome=pooled(each.outcome)) if isinstance(each.outcome, Effect) else each
        for each in answers
    ]
    return _page("job.html", path, answers=shown)


def _page(name: str, path: Location | None, **values: object) -> Page:
    if path is not None:
        require_page(path)
    page = Page(printable(templates().get_template(name).render(values)))
    if path is not None:
        save(path, page.encode(errors="replace"))
    return page


@cache
def templates() -> jinja2.Environment:
    """Everything that a template prints is escaped, but for the pictures."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("causaldb.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"count": "{:,.0f}".format, "by_arm": text.by_arm, "group_name": group_name}
    environment.tests["answered"] = lambda outcome: isinstance(outcome, Effect)
    environment.tests["shown"] = lambda outcome: isinstance(outcome, Shown)
    environment.filters["sheet"] = sheet
    environment.globals |= {"version": __version__, "text": text, "forest": forest, "charts": _charts}
    environment.globals |= {"model_picture": _model_picture, "picture": _picture, "refusal": _refusal}
    return environment


def _charts(effect: Effect) -> Mapping[str, Markup]:
    from causaldb.report.figures import kinds, plot

    return {kind: Markup(plot(effect, kind)._repr_svg_()) for kind in kinds(effect) if kind != "effect"}


def _model_picture(plan: Plan) -> dict[str, Any] | None:
    """For a large model, only the neighbours of the treatment and the response; or None, if they are too many."""
    for around in None, [node(plan.model, plan.treatment), node(plan.model, plan.question.response)]:
        try:
            diagram = plan_diagram(plan, View(layout="layered", direction="down", around=around))
        except GraphError:
            continue
        if len(diagram.lines) <= _MOST_ARROWS:
            picture = _picture(diagram)
            if picture["width"] > _PHONE:
                sideways = _picture(replace(diagram, direction="right"))
                picture = min(picture, sideways, key=lambda each: each["width"])
            return {**picture, "is_part": around is not None, "scrolls": picture["width"] > _PHONE}
    return None


def _picture(diagram: Diagram) -> dict[str, Any]:
    svg = draw(diagram)
    width = int(re.findall(r'width="(\d+)pt"', svg)[0])
    return {"svg": Markup(svg), "width": width, "roles": {node.role for node in diagram.nodes.values()}}


def _refusal(error: Exception) -> str:
    """The message, unless it may quote one of the user's rows, as an example or in the database's own words."""
    if not isinstance(error, Error):
        return "An unexpected error, which the table of results gives."
    withheld = "The full message may quote a value, so it is in the table of results and not here."
    if isinstance(error, DataError) and (error.example is not None or error.__context__ is not None):
        where = ", ".join(
            f"{what} {name}" for what, name in [("table", error.table), ("column", error.column)] if name
        )
        return f"The data do not fit the model or the question{f' ({where})' * bool(where)}. {withheld}"
    return str(error) if error.example is None else f"The question does not fit the data. {withheld}"
