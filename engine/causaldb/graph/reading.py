"""Tells which tool wrote a graph's text, and hands it to that tool's reader."""

import re
from typing import Literal

from causaldb.errors import GraphError
from causaldb.graph import bif, dagitty, dot, tetrad
from causaldb.graph.classes import KINDS
from causaldb.graph.dagitty import MAX_EDGES, Statements
from causaldb.graph.dot import BLANK

Format = Literal["dagitty", "dot", "gml", "tetrad", "bif"]
SUFFIXES = (".dagitty", ".dag", ".dot", ".gv", ".gml", ".bif", ".txt")

_NAME = r'(?:[\w.]++|"(?:[^"\\]|\\.)*+")'
_FLAGS = re.IGNORECASE | re.DOTALL
_BRACED = re.compile(rf"{BLANK}(strict\s+)?(graph|{'|'.join(KINDS)})\b{BLANK}{_NAME}?{BLANK}\{{", _FLAGS)
_GML = re.compile(
    rf"{BLANK}(?:(?:creator|version)\s+{_NAME}{BLANK})*+graph{BLANK}\[{BLANK}\w++\s*[-\w\"\[]", _FLAGS
)
_BIF = re.compile(rf"{BLANK}(?:network|variable)\b[^\n{{}}<=]*+\s*\{{", _FLAGS)
_TETRAD = re.compile(r"^\ufeff?[ \t]*Graph Nodes:", re.MULTILINE)


def format_of(text: str) -> Format | None:
    """None if the text opens as no tool's graph does."""
    if header := _BRACED.match(text):
        is_graphviz = header[2].lower() in ("graph", "digraph") and dot.needs_graphviz(text)
        return "dot" if is_graphviz else "dagitty"
    if _GML.match(text):
        return "gml"
    if _BIF.match(text):
        return "bif"
    return "tetrad" if _TETRAD.search(text) else None


def read(text: str, most_edges: int = MAX_EDGES) -> Statements:
    if not isinstance(text, str):
        raise GraphError(f"A graph is read from text such as 'dag {{ a -> b }}', not {type(text).__name__}.")
    text = text.removeprefix("\ufeff")
    if tetrad.is_knowledge(text):
        raise GraphError("This is Tetrad's background knowledge, not a graph. Pass its file as `knowledge`.")
    match format_of(text):
        case "dot":
            said = dot.read(text, most_edges)
        case "gml":
            from causaldb.graph.convert import read_gml

            said = read_gml(text)
        case "bif":
            said = bif.read(text)
        case "tetrad":
            said = tetrad.read(text)
        case _:
            said = dagitty.read(text, most_edges)
    if len(said.edges) > most_edges:
        raise GraphError(f"A text holds at most {most_edges:,} edges.")
    return said
