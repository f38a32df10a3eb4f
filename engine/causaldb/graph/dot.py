"""Reads DOT with Graphviz's own parser, and writes it."""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING, Any

from causaldb.errors import GraphError
from causaldb.graph.classes import KINDS, narrowest_kind
from causaldb.graph.dagitty import (
    FOREIGN_MARKS,
    MAX_DEPTH,
    NODE_MARKS,
    ROLES,
    Statements,
    point,
    quoted,
    role_of,
)
from causaldb.graph.edges import ARROW, CIRCLE, LINKS, MARKS, TAIL, Mark

if TYPE_CHECKING:
    from causaldb.graph.mixed import Graph

DOT_MARKS = {TAIL: "none", ARROW: "normal", CIRCLE: "odot"}
_SHAPES = {"none": TAIL, "dot": CIRCLE, "odot": CIRCLE}
_SHAPES |= dict.fromkeys(("", "normal", "onormal", "vee", "open", "empty", "halfopen"), ARROW)
# Whether an edge is drawn with a shape at its tail, and at its head.
_DIRECTIONS = {"forward": (False, True), "back": (True, False), "both": (True, True), "none": (False, False)}

_TEXT = re.compile(
    r'"(?:[^"\\]|\\.)*+"|(?:#|//)[^\n]*|/\*.*?\*/|=\s*<.*?>(?=\s*[\],;]|\s+\w+\s*=)', re.DOTALL
)
_ATTRIBUTES = re.compile(r"\[[^][]*\]")
# Graphviz would take a <-> b for three nodes, and has no bare mark, as in [latent], or bare name such as Z.1.
_DAGITTY_STATEMENT = re.compile(r"<-|@|[^\W\d]\.|\b\d++[^\W\d]")
_BARE_MARK = re.compile(r"[\[,;]\s*+\w++\s*+[\],;]")
_DOT_STATEMENT = re.compile(r"\b(?:strict|subgraph)\b|\b(?:node|edge|graph)\s*\[|[,:+<]|^\s*graph\b", re.I)
_DAGITTY_KEYS = {"pos", "bb", "beta", "eps", *NODE_MARKS} - {"observed"}
BLANK = r"(?:[\s\ufeff]++|(?:#|//)[^\n]*+|/\*.*?\*/)*+"
_PARSING = threading.Lock()


def _skeleton(text: str) -> str:
    """The text without what its strings, comments and HTML labels say."""
    return _TEXT.sub(lambda match: {'"': '""', "=": '=""'}.get(match[0][0], " "), text)


def needs_graphviz(text: str) -> bool:
    """`digraph { }` opens both dagitty's text and DOT. It is DOT if it has syntax or attributes of DOT alone."""
    skeleton = _skeleton(text)
    statements = _ATTRIBUTES.sub("[]", skeleton)
    if _DAGITTY_STATEMENT.search(statements) or any(map(_BARE_MARK.search, _ATTRIBUTES.findall(skeleton))):
        return False
    return bool(
        _DOT_STATEMENT.search(statements)
        or {key.lower() for key in re.findall(r'(?<![\w"])(\w+|"")\s*=', skeleton)} - _DAGITTY_KEYS
        or "/*" in text
        or '!"' in text
    )


def ends_with_graph(text: str) -> bool:
    """Whether nothing follows the brace that closes the first one."""
    skeleton, depth = _skeleton(text).rstrip(), 0
    for brace in re.finditer("[{}]", skeleton):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return brace.end() == len(skeleton)
    return False


def read(text: str, most_edges: int) -> Statements:
    _check_extent(_skeleton(text), most_edges)
    # A strict graph would merge a -> b with the a <-> b beside it.
    drawn = _parsed(re.sub(rf"^({BLANK})strict\b", r"\1", text, flags=re.IGNORECASE | re.DOTALL))
    try:
        return _statements(drawn)
    finally:
        drawn.close()


def _check_extent(skeleton: str, most_edges: int) -> None:
    """Graphviz would expand `{ ... } -> { ... }` whatever its size, and stop reading after the first graph."""
    starts: list[int] = []
    words, last, pairs, closed = 0, 0, 0, False
    for token in re.findall(r'[{}]|[\w.]+|""', _ATTRIBUTES.sub("", skeleton)):
        if closed:
            raise GraphError("The DOT text goes on after its graph's closing '}'. Give one graph.")
        if token == "{":
            starts.append(words)
        elif token == "}" and starts:
            size = words - starts.pop()
            pairs, last, closed = pairs + last * size * bool(starts), size, not starts
        else:
            words += 1
        if len(starts) > MAX_DEPTH:
            raise GraphError(f"Groups nest at most {MAX_DEPTH} deep.")
    if pairs > most_edges and re.search(r"\}\s*-[->]\s*(?:\{|subgraph)", skeleton):
        raise GraphError(f"A text holds at most {most_edges:,} edges.")


@contextmanager
def _complaints() -> Iterator[IO[bytes]]:
    """Graphviz says what is wrong only from C, on the standard error stream."""
    with _PARSING, TemporaryFile() as caught, os.fdopen(os.dup(2), "wb") as errors:
        os.dup2(caught.fileno(), 2)
        try:
            yield caught
        finally:
            os.dup2(errors.fileno(), 2)


def _parsed(text: str) -> Any:
    import pygraphviz

    if "\0" in text:
        raise GraphError("The DOT text holds a NUL character. Save it as UTF-8.")
    # Graphviz takes a name that starts with % for one of its own. The text is decoded, whatever it declares.
    text = re.sub(r'(?<!\\)"%', r'"\\%', re.sub(r'\bcharset\s*=\s*"?[-\w]+"?', "charset=utf8", text))
    with _complaints() as caught:
        try:
            drawn = pygraphviz.AGraph(string=text)
        except pygraphviz.DotError:
            drawn = None
        caught.seek(0)
        complaint = caught.read().decode(errors="replace")
    said = re.search(r"^(?:Error|Warning): (syntax .*)", complaint, re.MULTILINE)
    if drawn is None or said:
        raise GraphError(
            f"Graphviz cannot read this DOT text: {said[1] if said else complaint.strip()}. A name with signs "
            'in it, or a digit first, needs double quotes, and a mark needs a value: u [latent="yes"].'
        )
    return drawn


def _statements(drawn: Any) -> Statements:
    names = {node: re.sub(r"\\(\\)|^\\(%)", r"\1\2", node) for node in drawn.nodes()}
    # pydot takes the last line's end for a node, and writes it back.
    names = {node: name for node, name in names.items() if node != r"\n" or drawn.degree(node)}
    labels = {node: node.attr.get("label") for node in names}
    # causal-learn and igraph number their nodes, and give the names as labels.
    if all(node.isdecimal() and labels[node] not in (None, "", r"\N") for node in names):
        names = labels if len(set(labels.values())) == len(labels) else names
    said = Statements(nodes=list(names.values()))
    for node, name in names.items():
        marks = {key: value for key in FOREIGN_MARKS if (value := node.attr.get(key))}
        if "dashed" in (node.attr.get("style") or "") and not marks.keys() & {"observed", "latent"}:
            marks["latent"] = "yes"
        for role in filter(None, map(role_of, marks, marks.values())):
            said.roles[role].add(name)
        if place := point((node.attr.get("pos") or "").removesuffix("!")):
            said.positions[name] = place[0], 0 - place[1]  # Graphviz's y grows upwards.
    for edge in drawn.edges():
        if "invis" not in (edge.attr.get("style") or ""):  # It only steers the layout.
            a, b = names[edge[0]], names[edge[1]]
            said.edges.append((a, _link(f"{a} -> {b}", edge.attr, drawn.is_directed()), b))
    stated, fitting = drawn.graph_attr.get("kind"), narrowest_kind(said.edges)
    said.kind = stated if stated in KINDS else "digraph" if fitting == "dag" else fitting
    return said


def _link(edge: str, attributes: Any, directed: bool) -> str:
    if role := next((key for key in FOREIGN_MARKS if attributes.get(key)), None):
        raise GraphError(f"[{role}] is on the edge {edge}. Mark the node in a statement of its own.")
    # Tetrad, and whatever was written for early Graphviz, marks both ends and states no dir.
    implied = "both" if attributes.get("arrowtail") and attributes.get("arrowhead") else None
    direction = attributes.get("dir") or implied or ("forward" if directed else "none")
    if not attributes.get("dir") and not implied:
        for end in ("arrowtail", *["arrowhead"] * (not directed)):
            if attributes.get(end) not in (None, "", "none"):
                raise GraphError(
                    f"The edge {edge} has {end}={attributes[end]}, which is not drawn without a dir. Add dir=both "
                    "to keep the mark, or take it off."
                )
    if direction not in _DIRECTIONS:
        raise GraphError(f"The edge {edge} has dir={direction}. Use one of {', '.join(_DIRECTIONS)}.")

    def mark(end: str, is_drawn: bool) -> Mark:
        shape = attributes.get(end) or ""
        if is_drawn and shape not in _SHAPES:
            raise GraphError(
                f"The edge {edge} has {end}={shape}, which is no mark of a causal graph. Use normal for an "
                "arrowhead, none for a tail, or odot for a circle."
            )
        return _SHAPES[shape] if is_drawn else TAIL

    near, far = map(mark, ("arrowtail", "arrowhead"), _DIRECTIONS[direction])
    return LINKS[near, far]


def to_dot(g: "Graph") -> str:
    """Graphviz text, which `Graph.parse` reads back. Latent nodes are dashed; exposures and outcomes are bold.

    Parameters
    ----------
    g
        The graph.

    Returns
    -------
    str

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> Graph.parse(graph.to_dot(g)).edges == g.edges
    True
    """
    lines = [f"kind={quoted(g.kind)}"]
    for node in g.nodes:
        attributes = [f"{role}=true" for role in ROLES if node in getattr(g, role)]
        if node in g.latent:
            attributes += ['observed="no"', "style=dashed"]
        if node in g.exposure or node in g.outcome:
            attributes.append("penwidth=2")
        if node in g.positions:
            x, y = g.positions[node]
            attributes.append(f'pos="{x},{0 - y}!"')
        lines.append(quoted(node) + (f" [{', '.join(attributes)}]" if attributes else ""))
    for a, link, b in g.edges:
        near, far = (DOT_MARKS[mark] for mark in MARKS[link])
        ends = "" if link == "->" else f" [dir=both, arrowtail={near}, arrowhead={far}]"
        lines.append(f"{quoted(a)} -> {quoted(b)}{ends}")
    return "digraph {\n" + "".join(f"  {line};\n" for line in lines) + "}\n"
