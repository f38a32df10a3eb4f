"""`causaldb draw`: a picture of a model, a ground graph or a graph from another tool."""

import sys
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from causaldb.cli.commands import app
from causaldb.cli.options import ModelFile, connected, note
from causaldb.errors import Error
from causaldb.files import format_of, read_text

Layout = Literal["auto", "layered", "force", "circular", "positions"]
Names = list[str] | None


@app.command()
def draw(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="Data with a model, a .carl file, or a graph's text or file.")
    ],
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="A .svg, .png or .pdf file. By default, print SVG."),
    ] = None,
    model: ModelFile = None,
    question: Annotated[str | None, Option(help="Mark its treatment, response and adjusted causes.")] = None,
    ground: Annotated[bool, Option("--ground", help="Draw the ground graph of the data's own rows.")] = False,
    abstract: Annotated[
        str | None, Option(metavar="CLASS", help="Draw the abstract ground graph from this perspective.")
    ] = None,
    around: Annotated[
        Names, Option(metavar="NODE", help="Draw only what is near this; may be repeated.")
    ] = None,
    hops: Annotated[
        int | None, Option(min=0, help="How far --around reaches (1, or 2 with --ground), or --abstract (2).")
    ] = None,
    layout: Annotated[Layout, Option(help="By default, the graph's own positions, or else layers.")] = "auto",
    direction: Annotated[Literal["auto", "down", "right"], Option(help="Which way layers run.")] = "auto",
    treatment: Annotated[Names, Option(metavar="NODE", help="Mark a treatment; may be repeated.")] = None,
    outcome: Annotated[Names, Option(metavar="NODE", help="Mark an outcome; may be repeated.")] = None,
    group: Annotated[bool, Option("--group", help="Box the treatments together, and the outcomes.")] = False,
    pin: Annotated[Names, Option(metavar="NODE=X,Y", help="Fix a node's place; may be repeated.")] = None,
) -> None:
    """Draw a model, its ground graphs, or a graph from another tool."""
    from causaldb.graph import Graph
    from causaldb.lifted import abstract_ground_graph
    from causaldb.model import Model
    from causaldb.model.dagitty import is_graph
    from causaldb.report.drawing import FORMATS

    if sum([question is not None, ground, abstract is not None]) > 1:
        raise BadParameter("Give only one of --question, --ground and --abstract.")
    if output is not None:
        format_of(output, FORMATS)
    options: dict[str, Any] = {"layout": layout, "direction": direction, "group": group}
    options |= {"treatment": treatment, "outcome": outcome, "pin": dict(map(_pinned, pin or ()))}
    text = _text(source)
    subject: Graph | Model
    if text is None:
        with connected(source, model) as database:
            subject = database.ground_graph(around, 2 if hops is None else hops) if ground else database.model
    elif ground or model is not None:
        raise BadParameter("With --ground or --model, SOURCE is the data.")
    else:
        is_plain = is_graph(text) and question is None and abstract is None
        subject = Graph.parse(text) if is_plain else Model.parse(text)
    if isinstance(subject, Model) and subject.unresolved:
        raise Error(f"{source} can be read only with its tables. Run: causaldb draw DATA --model {source}")
    if isinstance(subject, Model) and abstract is not None:
        subject, hops = abstract_ground_graph(subject, abstract, 2 if hops is None else hops), None
    if not ground:
        options |= {"around": around, "hops": 1 if hops is None else hops}
    if question is not None:
        options["question"] = question
    svg = subject.draw(output, **options)
    if output is None:
        sys.stdout.buffer.write(svg.encode())
    else:
        note(f"Wrote {output}.")


def _text(source: str) -> str | None:
    """None if the source is data."""
    from causaldb.graph import reading

    if reading.format_of(source):
        return source
    return read_text(source, "file") if Path(source).suffix.lower() in (".carl", *reading.SUFFIXES) else None


def _pinned(text: str) -> tuple[str, tuple[float, float]]:
    name, _, place = text.rpartition("=")
    try:
        x, y = map(float, place.split(","))
    except ValueError:
        raise BadParameter(f"--pin takes a node and its place, such as smoking=0,1.5, not {text}.") from None
    return name, (x, y)
