"""Graphs to and from networkx and adjacency matrices, and from GML by way of networkx."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from causaldb.errors import GraphError
from causaldb.graph.classes import check_choice, listed, narrowest_kind
from causaldb.graph.dagitty import FOREIGN_MARKS, ROLES, Statements, role_of
from causaldb.graph.edges import ARROW, CIRCLE, LINKS, REVERSED, TAIL
from causaldb.graph.mixed import Graph

if TYPE_CHECKING:
    import networkx as nx
    import numpy as np
    from numpy.typing import NDArray

_PCALG_MARKS = {CIRCLE: 1, ARROW: 2, TAIL: 3}
# For each kind, what the entries [a, b] and [b, a] say about the edges from a to b.
_ARROWS = {(1, 0): ["->"], (0, 1): ["<-"]}
_MIXED = {**_ARROWS, (1, 1): ["->", "<-"]}
_MIXED |= {(there + 2, back + 2): [*links, "<->"] for (there, back), links in {(0, 0): [], **_MIXED}.items()}
_ANCESTRAL = {(_PCALG_MARKS[far], _PCALG_MARKS[near]): [link] for (near, far), link in LINKS.items()}
_CODES = {
    "dag": _MIXED,
    "digraph": _MIXED,
    "pdag": {**_ARROWS, (1, 1): ["--"]},
    "mag": _ANCESTRAL,
    "pag": _ANCESTRAL,
}
# causal-learn's entry [a, b] is the mark at a. It has 4 and 5 for the ends of a -> b beside a <-> b.
_CAUSAL_LEARN_MARKS = {TAIL: -1, ARROW: 1, CIRCLE: 2}
_CAUSAL_LEARN = {
    (_CAUSAL_LEARN_MARKS[near], _CAUSAL_LEARN_MARKS[far]): [link] for (near, far), link in LINKS.items()
}
_CAUSAL_LEARN |= {(4, 5): ["->", "<->"], (5, 4): ["<-", "<->"]}
_YED_MARKS = {"none": TAIL, "circle": CIRCLE, "transparent_circle": CIRCLE}
_YED_MARKS |= dict.fromkeys(
    ("standard", "delta", "white_delta", "plain", "short", "concave", "convex"), ARROW
)


def to_networkx(g: Graph) -> "nx.DiGraph[str]":
    """A DiGraph if every edge is directed, or else a MultiDiGraph. Each arc has its `link`; `<->`, `--` and
    `@-@` give an arc each way.

    Parameters
    ----------
    g
        The graph.

    Returns
    -------
    networkx.DiGraph

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> list(graph.to_networkx(g).edges)
    [('a', 'b'), ('b', 'c')]
    """
    import networkx as nx

    plain = all(link == "->" for _, link, _ in g.edges)
    result = (nx.DiGraph if plain else nx.MultiDiGraph)(kind=g.kind)
    for node in g.nodes:
        attributes: dict[str, object] = {role: True for role in ROLES if node in getattr(g, role)}
        result.add_node(node, **attributes, **({"pos": g.positions[node]} if node in g.positions else {}))
    for a, link, b in g.edges:
        result.add_edge(a, b, link=link)
        if REVERSED[link] == link:
            result.add_edge(b, a, link=link)
    return result


def from_networkx(source: "nx.Graph[Any]", kind: str | None = None) -> Graph:
    """Nodes are named by `str`. In a pdag, a pair of opposite arcs is an undirected edge.

    Parameters
    ----------
    source
        A networkx graph.
    kind
        That of the result, in place of the one that the source suggests.

    Returns
    -------
    Graph

    Examples
    --------
    >>> import networkx
    >>> from causaldb import graph
    >>> graph.from_networkx(networkx.DiGraph([("a", "b")])).directed
    (('a', 'b'),)
    """
    kind = kind or source.graph.get("kind", "dag" if source.is_directed() else "pdag")
    return Graph.stated(_statements(source, source.nodes, kind), kind)


def read_gml(text: str) -> Statements:
    """A node is named by its `name`, its `label` or its `id`: the first of these that it has."""
    import networkx as nx

    # networkx refuses an edge that is listed twice, and igraph's NaN for a value that a node lacks.
    text = re.sub(r'("[^"]*")|\b\w+\s+NaN\b', r"\1", text)
    text = re.sub(r"\]\s*$", " multigraph 1 ]", text) if "multigraph" not in text else text
    try:
        source = nx.parse_gml(text, label=None)
    except (nx.NetworkXError, RecursionError, AttributeError, TypeError, ValueError, IndexError) as error:
        raise GraphError(f"The GML text cannot be read: {error}.") from None
    names = [marks.get("name", marks.get("label", node)) for node, marks in source.nodes(data=True)]
    for *_, marks in source.edges(data=True):
        if isinstance(drawn := marks.get("graphics"), dict) and {"sourceArrow", "targetArrow"} & drawn.keys():
            marks.setdefault("link", _drawn_link(drawn))
    return _statements(source, names, source.graph.get("kind"))


def _drawn_link(graphics: Mapping[str, object]) -> str:
    """yEd keeps an edge's direction in how it is drawn."""
    shapes = [str(graphics.get(end, "none")) for end in ("sourceArrow", "targetArrow")]
    if odd := [shape for shape in shapes if shape not in _YED_MARKS]:
        raise GraphError(
            f"An edge ends in {odd[0]}, which is no mark of a causal graph. Use standard or none."
        )
    return LINKS[_YED_MARKS[shapes[0]], _YED_MARKS[shapes[1]]]


def _statements(source: Any, names: Iterable[object], kind: str | None) -> Statements:
    name = dict(zip(source.nodes, _distinct_names(names), strict=True))
    said = Statements(nodes=list(name.values()))
    for a, b, link in source.edges(data="link", default=None if source.is_directed() else "--"):
        link = link or ("--" if kind in ("pdag", "mag") and source.has_edge(b, a) else "->")
        if not isinstance(link, str) or link not in REVERSED:
            raise GraphError(f"The link between {a} and {b} is {link!r}. Use one of {' '.join(REVERSED)}.")
        said.edges.append((name[a], link, name[b]))
    for node, marks in source.nodes(data=True):
        for role in filter(None, (role_of(key, marks[key]) for key in FOREIGN_MARKS if key in marks)):
            said.roles[role].add(name[node])
        if _is_point(place := marks.get("pos")):
            said.positions[name[node]] = float(place[0]), float(place[1])
    said.kind = kind or narrowest_kind(said.edges)
    return said


def to_adjacency(g: Graph) -> "NDArray[np.int8]":
    """A numpy matrix in the order of `g.nodes`.

    Entry [a, b] is 1 for `a -> b` or `a -- b`, plus 2 for `a <-> b`. In a mag or pag it is the mark at b, as in
    pcalg: 1 for a circle, 2 for an arrowhead, 3 for a tail.

    Parameters
    ----------
    g
        The graph.

    Returns
    -------
    numpy.ndarray

    Examples
    --------
    >>> from causaldb import Graph, graph
    >>> g = Graph.parse("dag { a -> b -> c }")
    >>> graph.to_adjacency(g).tolist()
    [[0, 1, 0], [0, 0, 1], [0, 0, 0]]
    """
    import numpy as np

    index = {node: i for i, node in enumerate(g.nodes)}
    entries = {links[0]: code for code, links in _CODES[g.kind].items() if len(links) == 1}
    matrix = np.zeros((len(index), len(index)), dtype=np.int8)
    for a, link, b in g.edges:
        if link not in entries:
            raise GraphError(f"The matrix of a {g.kind} has no code for {a} {link} {b}.")
        matrix[index[a], index[b]] += entries[link][0]
        matrix[index[b], index[a]] += entries[link][1]
    return matrix


def from_adjacency(
    matrix: Any, nodes: Iterable[str] | None = None, kind: str | None = None, *, codes: str = "auto"
) -> Graph:
    """A graph from a matrix, in the codes of `to_adjacency` or of causal-learn.

    Parameters
    ----------
    matrix : array, frame or causal-learn graph
        A frame's rows are matched to its columns by label.
    nodes : iterable of str, optional
        By default a frame's columns, or else "0", "1" and so on.
    kind : str, optional
        By default "dag", and with causal-learn's codes the narrowest that holds the edges.
    codes : str
        "causal-learn", or "auto", which tells those by their -1 for a tail.

    Returns
    -------
    Graph

    Examples
    --------
    >>> from causaldb import graph
    >>> print(graph.from_adjacency([[0, 1], [0, 0]], ["a", "b"]))
    dag { a ; b ; a -> b }
    """
    import numpy as np

    check_choice("kind", kind or "dag", _CODES)
    check_choice("codes", codes, ("auto", "causal-learn"))
    if hasattr(matrix := getattr(matrix, "G", matrix), "get_node_names"):  # causal-learn's own graph.
        matrix, nodes, codes = matrix.graph, nodes or matrix.get_node_names(), "causal-learn"
    entries = np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix)
    size = len(entries) if entries.ndim else 0
    names = _distinct_names(getattr(matrix, "columns", range(size)) if nodes is None else nodes)
    if entries.shape != (len(names), len(names)):
        raise GraphError(
            f"{len(names)} nodes need a square matrix of that size, not one of shape {entries.shape}."
        )
    entries = entries[_row_order(matrix, size)]
    cells = np.argwhere(np.triu((entries != 0) | (entries.T != 0)))
    pairs = {(names[i], names[j]): (entries.item(i, j), entries.item(j, i)) for i, j in cells}
    used = set(pairs.values())
    fits = used <= _CAUSAL_LEARN.keys()
    # Without a tail, causal-learn's codes are also pcalg's, and the two agree only on a @-> b.
    theirs = codes != "auto" or (
        fits and bool(used - _ANCESTRAL.keys() or (used and used <= {(1, 2), (2, 1)}))
    )
    table = _CAUSAL_LEARN if theirs else _CODES[kind or "dag"]
    for (a, b), code in pairs.items():
        if code not in table:
            advice = "For a matrix of weights, pass matrix != 0."
            if fits or used <= _ANCESTRAL.keys():
                advice = 'For marks, pass codes="causal-learn", or kind="pag" if they are pcalg\'s.'
            elif (-1, 1) in used or (1, -1) in used or theirs:
                advice = (
                    "causal-learn gives each end a mark: -1 for a tail, 1 for an arrowhead, 2 for a circle."
                )
            raise GraphError(
                f"The entries for {a} and {b} are {code}, which is no edge of a {kind or 'dag'}. {advice}"
            )
    edges = [(a, link, b) for (a, b), code in pairs.items() for link in table[code]]
    if kind is None and not theirs and (1, 1) in used:
        raise GraphError(
            'The matrix has 1 in both directions between two nodes. Pass kind="pdag" if that is an undirected '
            'edge, kind="digraph" if it is a cycle, or codes="causal-learn" if it is a hidden common cause.'
        )
    return Graph.of(names, edges=edges, kind=kind or (narrowest_kind(edges) if theirs else "dag"))


def _row_order(matrix: Any, size: int) -> list[int]:
    """The row of each column. Rows that are merely numbered are in the columns' order."""
    if not hasattr(matrix, "columns") or not hasattr(matrix, "index"):
        return list(range(size))
    rows, columns = list(map(str, matrix.index)), list(map(str, matrix.columns))
    if sorted(rows) == sorted(columns):
        place = {label: at for at, label in enumerate(rows)}
        return [place[label] for label in columns]
    if list(matrix.index) not in (list(range(size)), list(range(1, size + 1))):
        odd = sorted(set(rows) ^ set(columns))
        raise GraphError(
            f"The frame's rows and columns must name the same nodes, but only one has {listed(odd)}."
        )
    return list(range(size))


def _distinct_names(nodes: Iterable[object]) -> list[str]:
    names = list(map(str, nodes))
    if repeated := sorted(name for name, count in Counter(names).items() if count > 1):
        raise GraphError(f"More than one node is named {listed(repeated)}.")
    return names


def _is_point(position: Any) -> bool:
    is_pair = hasattr(position, "__len__") and not isinstance(position, str | dict) and len(position) == 2
    return is_pair and not any(isinstance(each, str) for each in position)
