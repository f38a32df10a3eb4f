"""Pictures of graphs, and of models over their schemas."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from causaldb.errors import GraphError, checked, did_you_mean
from causaldb.files import Location, format_of, save
from causaldb.graph import Graph
from causaldb.graph.classes import check_choice
from causaldb.graph.mixed import Nodes
from causaldb.lifted import Witness
from causaldb.model import Model, parse_question
from causaldb.plan import Plan, make_plan
from causaldb.report.diagram import Diagram, Line, Node, Point, render
from causaldb.report.output import inline
from causaldb.report.schema import attribute_graph, over_schema

if TYPE_CHECKING:
    from causaldb.discover.result import Discovery

FORMATS = ("svg", "png", "pdf")
LIMITS = {"layered": (200, 400), "circular": (200, 2000), "force": (500, 2000), "positions": (500, 2000)}
"""The most nodes and edges that each layout draws."""
_LETTERS_ACROSS = 120
_BOXES_ACROSS = 10
_MOST_IN_A_LAYER = 60


class Drawing(str):
    """SVG text, which a notebook shows as the picture."""

    def _repr_svg_(self) -> str:
        return str(self)

    def __repr__(self) -> str:
        return f"<SVG drawing of {len(self):,} characters>"


@dataclass(frozen=True, kw_only=True)
class View:
    """The options of every `draw`. docs/reports.md describes them."""

    layout: str = "auto"
    direction: str = "auto"
    treatment: Nodes | None = None
    outcome: Nodes | None = None
    adjusted: Nodes | None = None
    group: bool = False
    pin: Mapping[str, Point] | None = None
    around: Nodes | None = None
    hops: int = 1

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "View":
        return cls(**checked(options, cls))

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, ("auto", *LIMITS))
        check_choice("direction", self.direction, ("auto", "down", "right"))
        if not isinstance(self.hops, int) or self.hops < 0:
            raise GraphError(f"`hops` is a whole number from 0 up, not {self.hops!r}.")


def draw(diagram: Diagram, path: Location | None = None) -> Drawing:
    form = "svg" if path is None else format_of(path, FORMATS)
    svg = inline(render(diagram, "svg").decode())
    if path is not None:
        save(path, svg.encode() if form == "svg" else render(diagram, form))
    return Drawing(svg)


def diagram_of(
    value: "Graph | Model | Plan | Witness | Discovery", view: View, question: str | None = None
) -> Diagram:
    match value:
        case Graph():
            return graph_diagram(value, view)
        case Model():
            return model_diagram(value, view, question)
        case Plan():
            return plan_diagram(value, view)
        case Witness():
            return witness_diagram(value, view)
    return discovery_diagram(value, view)


def graph_diagram(g: Graph, view: View, labels: Mapping[frozenset[str], str] | None = None) -> Diagram:
    """`labels` go on the edges between pairs of nodes."""
    marks = {"exposure": view.treatment, "outcome": view.outcome, "adjusted": view.adjusted}
    exposure, outcome, adjusted = (
        getattr(g, role) if names is None else g.named(names) for role, names in marks.items()
    )
    pins = {name: _point(name, place) for name, place in (view.pin or {}).items()}
    g.named(pins)
    if view.around is not None:
        g = g.subgraph(_near(g, g.named(view.around), view.hops))
    # Of several nodes at one place, only the last stays there.
    at = {place: name for name, place in {**g.positions, **pins}.items() if name in g}
    positions = {name: place for place, name in at.items()}
    layout = _layout(g, view, positions)
    roles = {"treatment": exposure, "response": outcome, "adjusted": adjusted}
    roles |= {"selected": g.selected, "latent": g.latent}
    boxes = {"treatment": "Treatments", "response": "Outcomes"} if view.group else {}
    nodes = {}
    for name in g.nodes:
        role = next((role for role, members in roles.items() if name in members), "")
        nodes[name] = Node(name, role, boxes.get(role, ""))
    lines = tuple(Line(a, link, b, (labels or {}).get(frozenset((a, b)), "")) for a, link, b in g.edges)
    direction = view.direction
    if direction == "auto":
        letters = sum(min(len(node), 30) + 4 for node in _broadest(g))
        direction = "right" if letters > _LETTERS_ACROSS else "down"
    is_placed = layout == "positions" or (layout == "force" and (pins or view.layout == "auto"))
    return Diagram(nodes, lines, (), positions if is_placed else {}, layout, direction)


def model_diagram(model: Model, view: View, question: str | None = None) -> Diagram:
    if question is not None:
        return plan_diagram(make_plan(model, parse_question(question, model)), view)
    model.require_resolved()
    g, attributes, labels = attribute_graph(model)
    if view.direction == "auto" and view.around is None and len(model.schema.entities) > _BOXES_ACROSS:
        view = replace(view, direction="right")
    return over_schema(
        graph_diagram(g, _spelled(view, g)), model, attributes, labels, whole=view.around is None
    )


def plan_diagram(plan: Plan, view: View) -> Diagram:
    """The part of the model that bears on the question: what is asked about or adjusted for, and its causes."""
    treatment, response = plan.treatment, plan.question.response
    adjusted = {
        covariate.attribute
        for covariate in plan.covariates
        if covariate.attribute and covariate.role != "detour"
    }
    read = [*plan.covariates, *(covariate for detour in plan.detours[:1] for covariate in detour.covariates)]
    passed = {c.attribute.in_graph for c in read if c.attribute and c.role == "detour"} - adjusted
    g, attributes, labels = attribute_graph(plan.model, [treatment, response, *adjusted, *passed])
    names = {attribute: name for name, attribute in attributes.items()}
    g = replace(
        g,
        exposure=g.named(names[treatment]),
        outcome=g.named(names[response]),
        adjusted=g.named(names[attribute] for attribute in adjusted),
    )
    g = g.subgraph(g.ancestors(names[attribute] for attribute in (treatment, response, *adjusted, *passed)))
    causal = g.descendants(g.exposure) & g.ancestors(g.outcome)
    diagram = graph_diagram(g, _spelled(view, g))
    lines = tuple(
        replace(
            line, bold={line.a, line.b} <= causal and line.b not in g.exposure and line.a not in g.outcome
        )
        for line in diagram.lines
    )
    nodes = {
        name: replace(node, role="route") if attributes[name] in passed and not node.role else node
        for name, node in diagram.nodes.items()
    }
    return over_schema(
        replace(diagram, nodes=nodes, lines=lines), plan.model, attributes, labels, whole=False
    )


def discovery_diagram(discovery: "Discovery", view: View) -> Diagram:
    """Each edge shows the share of resamples that have it, if there were any."""
    shares = {frozenset((edge.a, edge.b)): f"{edge.adjacent:.0%}" for edge in discovery.stability}
    return graph_diagram(discovery.graph, view, shares)


def witness_diagram(witness: Witness, view: View) -> Diagram:
    """The open path, in bold, within what the witness's ground graph has beside it."""
    g, path = witness.graph, witness.path.nodes
    given = g.node_set.intersection(witness.given)
    g = replace(g, exposure=g.named(path[0]), outcome=g.named(path[-1]), adjusted=given)
    diagram = graph_diagram(
        g.subgraph({*path, *given, *(node for node in g.nodes if g.adjacent(node))}), view
    )
    steps = {frozenset(step) for step in pairwise(path)}
    return replace(
        diagram, lines=tuple(replace(line, bold={line.a, line.b} in steps) for line in diagram.lines)
    )


def _spelled(view: View, g: Graph) -> View:
    """A model's names ignore case, and `Score` will do for `Score[Submission]` if no other class has one."""

    def node(name: str) -> str:
        matches = [
            each
            for each in g.nodes
            if name.casefold() in (each.casefold(), each.casefold().rpartition("[")[0])
        ]
        if len(matches) > 1:
            raise GraphError(f"{name} may be {' or '.join(matches)}. Write one of these.")
        if not matches:
            raise GraphError(f"The picture has no attribute {name}.{did_you_mean(name, g.nodes)}")
        return matches[0]

    def nodes(names: Nodes | None) -> list[str] | None:
        return (
            None if names is None else [node(name) for name in ([names] if isinstance(names, str) else names)]
        )

    return replace(
        view,
        treatment=nodes(view.treatment),
        outcome=nodes(view.outcome),
        adjusted=nodes(view.adjusted),
        around=nodes(view.around),
        pin={node(name): place for name, place in (view.pin or {}).items()},
    )


def _broadest(g: Graph) -> list[str]:
    """The nodes without parents or those without children, which stand in for the broadest layer."""
    return max(
        ([node for node in g.nodes if not beyond(node)] for beyond in (g.parents, g.children)), key=len
    )


def _near(g: Graph, nodes: frozenset[str], hops: int) -> frozenset[str]:
    reached, edge = set(nodes), set(nodes)
    while edge and hops:
        edge = {other for node in edge for other in g.adjacent(node)} - reached
        reached, hops = reached | edge, hops - 1
    return frozenset(reached)


def _point(name: str, place: Point) -> Point:
    try:
        x, y = map(float, () if isinstance(place, str) else place)
    except (TypeError, ValueError):
        x = y = math.nan
    if not math.isfinite(x + y):
        raise GraphError(f"{name} is pinned at {place!r}. A position is two numbers, such as (0, 1.5).")
    return x, y


def _layout(g: Graph, view: View, placed: Collection[str]) -> str:
    def fits(layout: str) -> bool:
        return len(g.nodes) <= LIMITS[layout][0] and len(g.edges) <= LIMITS[layout][1]

    layout = view.layout
    if layout == "auto":
        suits_layers = fits("layered") and not placed and len(_broadest(g)) <= _MOST_IN_A_LAYER
        layout = "layered" if view.group or suits_layers else "force"
    if not fits(layout):
        other = ' The layout "force" can draw it whole.' if fits("force") else ""
        raise GraphError(
            f"A graph of {len(g.nodes):,} nodes is too large to draw: the {layout} layout takes at most "
            f"{LIMITS[layout][0]:,} nodes and {LIMITS[layout][1]:,} edges. Pick a part with "
            f"draw(around={g.nodes[0]!r}, hops=1), or --around and --hops on the command line.{other}"
        )
    if view.group and layout != "layered":
        raise GraphError(f"Only the layered layout groups treatments and outcomes, not the {layout} one.")
    if view.pin and layout in ("layered", "circular"):
        raise GraphError(f'The {layout} layout places every node itself. Pin nodes in the layout "force".')
    if layout == "positions" and (missing := sorted(g.node_set.difference(placed))):
        raise GraphError(
            f'{missing[0]} has no position of its own. Give it pos="x,y", pin it, or use the layout "auto".'
        )
    return layout
