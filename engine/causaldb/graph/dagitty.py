"""Reads and writes dagitty's text (Textor et al. 2016). The reader keeps its own stack, so nothing recurses."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from causaldb.errors import GraphError, did_you_mean
from causaldb.graph.classes import KINDS, narrowest_kind
from causaldb.graph.edges import MARKS, Edge

if TYPE_CHECKING:
    from causaldb.graph.mixed import Graph

MAX_DEPTH = 100
MAX_EDGES = 10_000_000
ROLES = ("exposure", "outcome", "adjusted", "selected", "latent")
_SPELLINGS = {
    **{spelling: role for role in ROLES for spelling in (role, role[0])},
    "source": "exposure",
    "target": "outcome",
    "unobserved": "latent",
    "u": "latent",
    "hidden": "latent",
}
NODE_MARKS = (*_SPELLINGS, "observed")
FOREIGN_MARKS = (*ROLES, "observed", "unobserved", "hidden")
"""The attributes of a node that are read from DOT, GML and networkx."""
_DOT_KEYWORDS = ("graph", "digraph", "subgraph", "node", "edge", "strict")
_ONE_LANGUAGE = "Write dagitty's text with {a b} for a list, or DOT with a -> b [dir=both] for a <-> b."
_LINK = "|".join(sorted(MARKS, key=len, reverse=True))
_TOKEN = re.compile(
    r"(?P<name>-?[\d.]++e[-+]\d+|[\w.]+|(?<![\w.])-[\d.]+)"
    rf'|(?P<sign>{_LINK}|[][{{}}=;,])|"(?P<quoted>(?:[^"\\]|\\.)*+)"'
    r"|(?P<comment>(?:\#|//)[^\n]*)|(?P<stray>\S)",
    re.DOTALL,
)
_LETTER_CIRCLE = re.compile(r'(?<=[\w"] )(?:o->|o--|<-o|--o) (?=[\w"])')
_HEADER = re.compile(
    r'(?:\s|(?:\#|//)[^\n]*)*+(?:(?:[\w.]++|"(?:[^"\\]|\\.)*+")\s*+){1,3}(?:(?:\#|//)[^\n]*\s*)*+\{'
)
_BARE = re.compile(r"[A-Za-z0-9_.]+")


@dataclass
class Statements:
    """What a text says, before it is checked as a graph."""

    kind: str = "dag"
    nodes: list[str] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    roles: dict[str, Any] = field(default_factory=lambda: {role: set() for role in ROLES})
    positions: dict[str, tuple[float, float]] = field(default_factory=dict)


class _Tokens:
    """A cursor. `kind` is "name", "end" or the sign itself."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.matches: Iterator[re.Match[str]] = (m for m in _TOKEN.finditer(text) if m.lastgroup != "comment")
        self.kind, self.value, self.start = "", "", 0
        self.advance()

    def advance(self) -> str:
        passed, match = self.value, next(self.matches, None)
        if match is None:
            self.kind, self.value, self.start = "end", "", len(self.text.rstrip())
            return passed
        self.kind, self.value, self.start = "name", match[0], match.start()
        if match.lastgroup == "quoted":
            self.value = re.sub(r'\\(["\\])', r"\1", match["quoted"])
        elif match.lastgroup != "name":
            self.kind = self.value
        return passed

    def accept(self, kind: str) -> bool:
        is_next = self.kind == kind
        if is_next:
            self.advance()
        return is_next

    def expect(self, kind: str, wanted: str) -> str:
        if self.kind != kind:
            seen = "the end of the text" if self.kind == "end" else repr(self.value[:40])
            odd = self.kind not in ("name", "end", *MARKS, *'[]{}=;,"')
            advice = " A name with such a sign needs double quotes." if odd else ""
            self.fail(f"Expected {wanted}, but found {seen}.{advice}", self.start)
        return self.advance()

    def fail(self, message: str, at: int) -> NoReturn:
        line, column = self.text.count("\n", 0, at) + 1, at - self.text.rfind("\n", 0, at)
        raise GraphError(message, line=line, column=column, source=self.text)


def read(text: str, most_edges: int = MAX_EDGES) -> Statements:
    """Edges that stand in no `dag { }` are of the narrowest kind that holds them, and never a digraph."""
    tokens, said = _Tokens(text), Statements()
    if not _HEADER.match(text):
        _refuse_letter_circles(tokens)
        _read_body(tokens, said, most_edges, "end")
        if not said.edges:
            tokens.fail("Expected a graph such as dag { a -> b }. Graph.read takes the name of a file.", 0)
        said.kind = narrowest_kind(said.edges).replace("digraph", "dag")
        return said
    if tokens.value.lower() == "strict":
        tokens.advance()
    start, said.kind = tokens.start, tokens.expect("name", "a graph such as dag { a -> b }").lower()
    if said.kind not in KINDS:
        tokens.fail(f"A graph starts with one of {', '.join(KINDS)}.{did_you_mean(said.kind, KINDS)}", start)
    tokens.accept("name")
    tokens.expect("{", "'{'")
    if said.kind == "pag":
        _refuse_letter_circles(tokens)
    _read_body(tokens, said, most_edges, "}")
    tokens.expect("end", "nothing after the closing '}'")
    return said


def _refuse_letter_circles(tokens: _Tokens) -> None:
    """Papers write a circle as o, and `a o-> b` would pass for a lone node and an edge from the node o."""
    for token in _TOKEN.finditer(tokens.text, tokens.start):
        if circle := _LETTER_CIRCLE.match(tokens.text, token.start()):
            tokens.fail(
                f"A circle is written @, as in a {circle[0].replace('o', '@').strip()} b.", token.start()
            )


def _read_body(tokens: _Tokens, said: Statements, most_edges: int, closing: str) -> None:
    # Each open group holds where its names start, and the left side and link that wait for it.
    groups: list[tuple[int, list[str], str]] = []
    left: list[str] = []
    link = ""
    while True:
        start = tokens.start
        if said.kind == "digraph" and tokens.kind == "," and not groups:
            tokens.fail(f"A comma lists nodes in DOT. {_ONE_LANGUAGE}", start)
        if not link and not groups and tokens.accept(closing):
            return
        if not link and (tokens.accept(";") or tokens.accept(",")):
            continue
        if tokens.accept("{"):
            if len(groups) == MAX_DEPTH:
                tokens.fail(f"Groups nest at most {MAX_DEPTH} deep.", start)
            groups.append((len(said.nodes), left, link))
            link = ""
            continue
        if not link and groups and tokens.accept("}"):
            first, left, link = groups.pop()
            right = list(dict.fromkeys(said.nodes[first:]))
        else:
            right = [tokens.expect("name", f"a node after {link}" if link else "a node or '}'")]
            if not link and tokens.accept("="):
                tokens.expect("name", "a value")
                continue
            word = "" if link or tokens.text[start] == '"' else right[0]
            if word == "subgraph" or (
                word in ("node", "edge") and tokens.kind == "[" and said.kind == "digraph"
            ):
                tokens.fail(f"{word} starts a statement of DOT. {_ONE_LANGUAGE}", start)
            if word == "graph" and tokens.accept(
                "["
            ):  # The picture's own attributes, such as its bounding box.
                _read_attributes(tokens, said, [])
                continue
            said.nodes += right
        if link:
            if len(said.edges) + len(left) * len(right) > most_edges:
                tokens.fail(f"A text holds at most {most_edges:,} edges.", start)
            said.edges += [(a, link, b) for a in left for b in right]
        while tokens.accept("["):
            _read_attributes(tokens, said, [] if link else right)
        left, link = right, tokens.advance() if tokens.kind in MARKS else ""


def _read_attributes(tokens: _Tokens, said: Statements, nodes: list[str]) -> None:
    """`nodes` is empty after an edge, whose attributes say only how to draw it."""
    while not tokens.accept("]"):
        if tokens.accept(",") or tokens.accept(";"):
            continue
        start, key = tokens.start, tokens.expect("name", "an attribute or ']'").lower()
        value = tokens.expect("name", "a value") if tokens.accept("=") else None
        if key in NODE_MARKS:
            if not nodes:
                tokens.fail(f"[{key}] follows an edge. Mark the node in a statement of its own.", start)
            if role := role_of(key, "yes" if value is None else value):
                said.roles[role].update(nodes)
        elif key in ("dir", "arrowhead", "arrowtail"):
            tokens.fail(f"{key} marks an edge in DOT. {_ONE_LANGUAGE}", start)
        elif key == "pos" and nodes:
            if not (place := point(value or "")):
                tokens.fail('A position is two numbers, such as pos="0.5,1".', start)
            said.positions.update(dict.fromkeys(nodes, place))
        elif value is None and nodes:
            # A misspelt [latent] would otherwise offer an unrecorded node for adjustment.
            tokens.fail(f"A node's marks are {', '.join(ROLES)}.{did_you_mean(key, ROLES)}", start)


def role_of(key: str, value: object) -> str | None:
    """The role that an attribute such as `latent=1`, or DoWhy's `observed="no"`, gives its node."""
    is_set = str(value).lower() not in ("0", "false", "no", "none")
    if key == "observed":
        return None if is_set else "latent"
    return _SPELLINGS[key] if is_set else None


def point(text: str) -> tuple[float, float] | None:
    try:
        x, y = map(float, text.split(","))
    except ValueError:
        return None
    return (x, y) if math.isfinite(x + y) else None


def quote(name: str) -> str:
    return name if _BARE.fullmatch(name) and name.lower() not in _DOT_KEYWORDS else quoted(name)


def quoted(name: str) -> str:
    return '"' + re.sub(r'(["\\])', r"\\\1", name) + '"'


def write(g: "Graph") -> str:
    statements = []
    for node in g.nodes:
        attributes = [role for role in ROLES if node in getattr(g, role)]
        if node in g.positions:
            attributes.append('pos="{},{}"'.format(*g.positions[node]))
        statements.append(quote(node) + (f" [{','.join(attributes)}]" if attributes else ""))
    statements += [f"{quote(a)} {link} {quote(b)}" for a, link, b in g.edges]
    return f"{g.kind} {{ {' ; '.join(statements)} }}"
