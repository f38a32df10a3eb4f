"""What a picture of a graph holds, and how Graphviz is asked to lay it out and paint it."""

import html
import math
import os
import re
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from itertools import combinations
from typing import Any

from causaldb.graph.dot import DOT_MARKS
from causaldb.graph.edges import MARKS
from causaldb.report.output import BLUE, FAINT, GREEN, GREY, INK, ORANGE, wrapped

Point = tuple[float, float]

ROLES: dict[str, dict[str, str]] = {
    "treatment": {"fillcolor": ORANGE, "color": ORANGE, "fontcolor": "white"},
    "response": {"fillcolor": BLUE, "color": BLUE, "fontcolor": "white"},
    "adjusted": {"fillcolor": "#dcf0e6", "color": GREEN, "penwidth": "1.6", "style": "filled"},
    "route": {"fillcolor": "#ebe3f7", "color": "#6b46a8", "penwidth": "1.6"},
    "selected": {"fillcolor": FAINT, "peripheries": "2"},
    "latent": {"style": "filled,rounded,dashed", "fontcolor": GREY},
    "relationship": {
        "shape": "diamond",
        "style": "filled",
        "color": GREY,
        "fontcolor": GREY,
        "fontsize": "10",
        "margin": "0.02",
    },
    "anchor": {"shape": "point", "style": "invis", "width": "0", "height": "0"},
}
_FONT = "Helvetica"
_HUB = "hub"
_LOADING = threading.Lock()
_LETTERS = 30
"""In one line of a label."""
_ENGINES = {"layered": "dot", "force": "neato", "circular": "twopi", "positions": "neato"}
_MOST_CURVED = 150
"""With more nodes and edges than this, routing the edges around the nodes costs far more than it helps."""


@dataclass(frozen=True)
class Node:
    label: str
    role: str = ""
    box: str = ""
    """The title of the box that it lies in."""


@dataclass(frozen=True)
class Line:
    a: str
    link: str
    b: str
    label: str = ""
    bold: bool = False


@dataclass(frozen=True)
class Tie:
    """Joins a relationship's diamond and the anchor of a participant's box, in the order of the layers."""

    a: str
    b: str
    many: bool


@dataclass(frozen=True)
class Diagram:
    nodes: Mapping[str, Node]
    lines: tuple[Line, ...]
    ties: tuple[Tie, ...] = ()
    positions: Mapping[str, Point] = field(default_factory=dict)
    """In any unit, with y growing downwards, as in dagitty."""
    layout: str = "layered"
    direction: str = "down"


def render(diagram: Diagram, form: str) -> bytes:
    import pygraphviz

    with _LOADING:
        _load_fonts()
    letters = max((min(len(node.label), _LETTERS) for node in diagram.nodes.values()), default=0)
    length = max(0.9, 0.5 + 0.09 * letters)  # Inches between neighbours that leave room for their labels.
    canvas = pygraphviz.AGraph(directed=True, strict=False, **_settings(diagram, form, length))
    canvas.node_attr.update(shape="box", style="filled,rounded", fillcolor="white", color=GREY, fontcolor=INK)
    canvas.node_attr.update(fontname=_FONT, fontsize="12", margin="0.08,0.05", width="0.4", height="0.34")
    canvas.edge_attr.update(color="#44505c", fontcolor=INK, fontname=_FONT, fontsize="10", arrowsize="0.75")
    # Users' names appear only inside escaped labels, never as Graphviz's own identifiers.
    ids = {name: f"n{at}" for at, name in enumerate(diagram.nodes)}
    canvas.edge_attr["len"] = f"{length if diagram.positions else 0.9:.2f}"
    places = _inches(diagram.positions, length)
    for name, node in diagram.nodes.items():
        place = {"pos": "{:.4f},{:.4f}!".format(*places[name])} if name in places else {}
        canvas.add_node(ids[name], label=_label(node.label), **ROLES.get(node.role, {}), **place)
    titles = dict.fromkeys(node.box for node in diagram.nodes.values() if node.box)
    boxes = {title: f"cluster{at}" for at, title in enumerate(titles)}
    for title, box in boxes.items():
        members = [ids[name] for name, node in diagram.nodes.items() if node.box == title]
        look = {"style": "filled,rounded", "fillcolor": "#f4f6f8", "color": "#b8c1ca", "labeljust": "l"}
        canvas.add_subgraph(members, box, label=_label(title), fontname=f"{_FONT}-Bold", **look)
    if diagram.layout == "circular":  # Graphviz's circo takes minutes on a dense graph of a hundred nodes.
        canvas.add_node(_HUB, **ROLES["anchor"])
        canvas.add_edges_from([(_HUB, each) for each in ids.values()], style="invis")
    ends = {(line.a, line.b) for line in diagram.lines}
    for line in diagram.lines:
        # Between two opposite arrows, a label needs a pointer to its own.
        is_opposed = line.a != line.b and (line.b, line.a) in ends
        canvas.add_edge(ids[line.a], ids[line.b], decorate=str(is_opposed).lower(), **_stroke(line))
    for tie in diagram.ties:
        end, anchor = ("tail", tie.a) if diagram.nodes[tie.a].role == "anchor" else ("head", tie.b)
        look = {
            "arrowhead": "none",
            "arrowtail": "none",
            "color": "#9aa5b1",
            "arrowsize": "1.3",
            "style": "dashed",
            "dir": "both",
        }
        look |= {f"l{end}": boxes[diagram.nodes[anchor].box], f"arrow{end}": "crow" if tie.many else "none"}
        canvas.add_edge(ids[tie.a], ids[tie.b], **look)
    picture: bytes = canvas.draw(format=form, prog=_ENGINES[diagram.layout])
    canvas.close()
    if form == "pdf":  # The time of drawing is blanked, which leaves every offset in the file as it was.
        return re.sub(rb"/CreationDate \(D:[^)]*\)", lambda date: b" " * len(date[0]), picture)
    return picture


@cache
def _load_fonts() -> None:
    """The wheel's Fontconfig warns once, from C, of settings newer than itself. They do not affect a picture."""
    import pygraphviz

    with suppress(OSError), open(os.devnull, "wb") as nowhere, os.fdopen(os.dup(2), "wb") as errors:
        os.dup2(nowhere.fileno(), 2)
        try:
            pygraphviz.AGraph(f"graph {{ a [fontname={_FONT}] }}").draw(format="svg", prog="dot")
        finally:
            os.dup2(errors.fileno(), 2)


def _settings(diagram: Diagram, form: str, length: float) -> dict[str, Any]:
    crowded = len(diagram.lines) + len(diagram.nodes) > _MOST_CURVED
    settings = {"fontname": _FONT, "fontsize": "11", "fontcolor": INK, "pad": "0.08"}
    settings["splines"] = "line" if crowded else "true"
    pairs = {frozenset((line.a, line.b)) for line in diagram.lines}
    if diagram.layout == "circular" or (diagram.layout != "layered" and len(pairs) < len(diagram.lines)):
        settings["splines"] = "line"  # Routed edges between one pair would hide each other. These bow apart.
    if form == "png":
        settings |= {"dpi": "144", "size": "40,40"}
    if diagram.layout == "layered":
        settings |= {"compound": "true", "newrank": "true", "nodesep": "0.22", "ranksep": "0.42"}
        settings["rankdir"] = "TB" if diagram.direction == "down" else "LR"
        return settings | ({"nslimit": "1", "mclimit": "0.3"} if crowded else {})
    if diagram.layout == "circular":
        radius = max(1.3 * length, len(diagram.nodes) * 0.9 * length / math.tau)
        return settings | {"root": _HUB, "ranksep": f"{radius:.2f}"}
    # Removing overlaps would move pinned nodes.
    return settings | {"start": "1", "sep": "+12", "overlap": "true" if diagram.positions else "vpsc"}


def _stroke(line: Line) -> dict[str, str]:
    near, far = (DOT_MARKS[mark] for mark in MARKS[line.link])
    look = {"dir": "both", "arrowtail": near, "arrowhead": far}
    if line.link == "<->":
        look["style"] = "dashed"
    if line.label:
        look["label"] = _label(f"\u00a0{line.label}")
    return look | ({"color": ORANGE, "penwidth": "2"} if line.bold else {})


def _inches(positions: Mapping[str, Point], length: float) -> dict[str, Point]:
    """Spread until the nearest two nodes are an edge's length apart, or the picture fills a large page."""
    gaps = [gap for a, b in combinations(positions.values(), 2) if (gap := math.dist(a, b))]
    scale = min(max(length / min(gaps), 2.5 * length / max(gaps)), 14 / max(gaps)) if gaps else 0.0
    left, top = min(positions.values(), default=(0.0, 0.0))
    return {name: ((x - left) * scale, (top - y) * scale) for name, (x, y) in positions.items()}


def _label(text: str) -> str:
    """Graphviz reads entities and backslashes, and takes a label in angle brackets for markup."""
    lines = [
        line for part in re.split(r" (?=∩ )|(?<=;) ", text, maxsplit=3) for line in wrapped(part, _LETTERS, 4)
    ]
    return r"\n".join(html.escape(line, quote=False).replace("\\", "\\\\") for line in lines)
