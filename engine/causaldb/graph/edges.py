"""Edges and the marks on their ends, spelled as dagitty spells them."""

from enum import StrEnum


class Mark(StrEnum):
    """What an edge has at one end: a tail, an arrowhead, or a circle for either."""

    TAIL = "-"
    ARROW = ">"
    CIRCLE = "@"


TAIL, ARROW, CIRCLE = Mark.TAIL, Mark.ARROW, Mark.CIRCLE

Pair = tuple[str, str]
Edge = tuple[str, str, str]
"""A node, a link and a node: ("a", "->", "b")."""

MARKS: dict[str, tuple[Mark, Mark]] = {
    "->": (TAIL, ARROW),
    "<-": (ARROW, TAIL),
    "<->": (ARROW, ARROW),
    "--": (TAIL, TAIL),
    "@->": (CIRCLE, ARROW),
    "<-@": (ARROW, CIRCLE),
    "@-@": (CIRCLE, CIRCLE),
    "@--": (CIRCLE, TAIL),
    "--@": (TAIL, CIRCLE),
}
LINKS = {marks: link for link, marks in MARKS.items()}
REVERSED = {link: LINKS[far, near] for link, (near, far) in MARKS.items()}
FORWARD = ("->", "<->", "--", "@->", "@-@", "@--")
"""One spelling of each kind of edge."""
POSSIBLY_DIRECTED = ("->", "@->", "@-@", "--@")
"""The links of a pag that a possibly directed path may follow."""
