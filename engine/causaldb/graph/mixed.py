"""The one graph type: named nodes, and edges with a mark on each end."""

from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, combinations
from os import PathLike
from typing import Any, Unpack

from causaldb.display import DrawOptions, display
from causaldb.errors import GraphError, did_you_mean
from causaldb.files import read_text
from causaldb.graph import dagitty, reading
from causaldb.graph.classes import KINDS, check_choice, check_class, cycle_error, listed
from causaldb.graph.edges import FORWARD, MARKS, REVERSED, Edge, Mark, Pair

Nodes = str | Iterable[str]
"""A name, or a collection of names."""
Table = dict[str, tuple[str, ...]]


@dataclass(frozen=True, eq=False, repr=False)
class Graph:
    """An immutable mixed graph, made by `parse`, `read` or `of`. Nodes and edges are kept in sorted order.

    `kind` is "dag" (bidirected edges allowed), "pdag", "mag", "pag" or "digraph" (cycles allowed).
    Equality ignores positions and the exposure, outcome and adjusted marks.
    """

    kind: str
    nodes: tuple[str, ...]
    tables: Mapping[str, Table]
    """For each link in use, such as "<-", the nodes that it leads to from each node."""
    latent: frozenset[str] = frozenset()
    selected: frozenset[str] = frozenset()
    exposure: frozenset[str] = frozenset()
    outcome: frozenset[str] = frozenset()
    adjusted: frozenset[str] = frozenset()
    positions: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        nodes: Nodes = (),
        directed: Iterable[Pair] = (),
        bidirected: Iterable[Pair] = (),
        undirected: Iterable[Pair] = (),
        *,
        edges: Iterable[Edge] = (),
        kind: str = "dag",
        positions: Mapping[str, tuple[float, float]] | None = None,
        check: bool = True,
        **roles: Nodes,
    ) -> "Graph":
        """A graph from its nodes and edges.

        Parameters
        ----------
        nodes : str or collection of str
            The ends of edges need not be among them.
        directed, bidirected, undirected : iterable of pairs
            The edges `->`, `<->` and `--`.
        edges : iterable of triples
            Any edges, such as `("a", "@->", "b")`.
        kind : str
            "dag", "pdag", "mag", "pag" or "digraph".
        positions : mapping, optional
            Where to draw each node.
        check : bool
            False holds a learnt graph that may break its class.
        **roles : str or collection of str
            The nodes that are `latent`, `selected`, `exposure`, `outcome` or `adjusted`.

        Returns
        -------
        Graph

        Examples
        --------
        >>> from causaldb import Graph
        >>> Graph.of(directed=[("u", "x"), ("x", "y")], latent="u")
        Graph.parse('dag { u [latent] ; x ; y ; u -> x ; x -> y }')
        """
        check_choice("kind", kind, KINDS)
        for role in roles:
            if role not in dagitty.ROLES:
                hint = " A hidden node is `latent`." if role in dagitty.FOREIGN_MARKS else ""
                raise GraphError(
                    f"Graph.of has no argument `{role}`. A node's roles are {', '.join(dagitty.ROLES)}."
                    f"{hint or did_you_mean(role, dagitty.ROLES)}"
                )
        given = {"directed": directed, "bidirected": bidirected, "undirected": undirected, "edges": edges}
        for argument, value in given.items():
            if isinstance(value, str) or not isinstance(value, Iterable):
                raise GraphError(f"`{argument}` is a collection of edges, not {value!r}.")
        pairs: dict[str, list[Pair]] = defaultdict(list)
        pairs.update({"->": list(directed), "<->": list(bidirected), "--": list(undirected)})
        for a, link, b in edges:
            if link not in MARKS:
                raise GraphError(f"The link between {a} and {b} is {link!r}. Use one of {' '.join(MARKS)}.")
            pairs[link].append((a, b))
        marked = {role: _name_set(members) for role, members in roles.items()}
        names = dict.fromkeys(
            chain(
                nodes if isinstance(nodes, Iterable) and not isinstance(nodes, str) else [nodes],
                *marked.values(),
                *map(chain.from_iterable, pairs.values()),
            )
        )
        for name in names:
            if not isinstance(name, str) or not name:
                raise GraphError(f"A node's name is text that is not empty, but one is {name!r}.")
        ordered = tuple(sorted(names))
        tables = _tabulate(ordered, pairs, loops=kind == "digraph")
        g = cls(kind, ordered, tables, positions=dict(positions or {}), **marked)
        if check:
            check_class(g)
        return g

    @classmethod
    def parse(cls, text: str, kind: str | None = None) -> "Graph":
        """A graph from text.

        Parameters
        ----------
        text : str
            dagitty's text, DOT, GML, Tetrad's text or BIF.
        kind : str, optional
            "dag", "pdag", "mag", "pag" or "digraph", in place of the kind that the text gives.

        Returns
        -------
        Graph
            A mark that cannot be kept raises `GraphError`.

        Examples
        --------
        >>> from causaldb import Graph
        >>> Graph.parse("dag { z -> x -> y ; x <-> y }").parents("y")
        ('x',)
        """
        return cls.stated(reading.read(text), kind)

    @classmethod
    def read(cls, path: str | PathLike[str], kind: str | None = None) -> "Graph":
        """`parse` on a file.

        Parameters
        ----------
        path : str or path
            The format is told from its text, not from its name.
        kind : str, optional
            "dag", "pdag", "mag", "pag" or "digraph", in place of the kind that the text gives.

        Returns
        -------
        Graph

        Examples
        --------
        >>> from pathlib import Path
        >>> from causaldb import Graph
        >>> _ = Path("study.dot").write_text('digraph { u [observed="no"]; u -> y }')
        >>> Graph.read("study.dot", kind="dag")
        Graph.parse('dag { u [latent] ; y ; u -> y }')
        """
        if not isinstance(path, str | PathLike):
            raise GraphError(f"Graph.read takes the name of a file, not {type(path).__name__}.")
        return cls.parse(read_text(path, "graph file", GraphError), kind)

    @classmethod
    def stated(cls, said: dagitty.Statements, kind: str | None = None) -> "Graph":
        """A graph from statements that have been read. It is the second half of `parse`.

        Parameters
        ----------
        said
            The nodes, edges, roles and positions.
        kind
            As for `parse`.

        Returns
        -------
        Graph

        Examples
        --------
        >>> from causaldb import Graph
        >>> from causaldb.graph import reading
        >>> said = reading.read("dag { u -> x -> y }")
        >>> said.roles["latent"].add("u")
        >>> Graph.stated(said)
        Graph.parse('dag { u [latent] ; x ; y ; u -> x ; x -> y }')
        """
        return cls.of(
            said.nodes,
            edges=said.edges,
            kind=kind or said.kind,
            positions=said.positions,
            check=True,
            **said.roles,
        )

    def draw(self, path: str | PathLike[str] | None = None, **options: Unpack[DrawOptions]) -> str:
        """Draw the graph.

        Parameters
        ----------
        path
            A file to write it to as well, ending in .svg, .png or .pdf.
        **options
            See `DrawOptions`.

        Returns
        -------
        str
            SVG text.

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; z -> y }")
        >>> "<svg" in g.draw("graph.svg", treatment="x", outcome="y", adjusted="z")
        True
        """
        return display().drawing(self, path, options)

    def _repr_svg_(self) -> str | None:
        return display().svg(self)

    def __str__(self) -> str:
        return dagitty.write(self)

    def __repr__(self) -> str:
        if len(self.nodes) > 200:
            return f"<{self.kind} of {len(self.nodes):,} nodes and {len(self.edges):,} edges>"
        return f"Graph.parse({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Graph) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __contains__(self, node: object) -> bool:
        return node in self.tables["->"]

    @property
    def _identity(self) -> tuple[object, ...]:
        return self.kind, self.nodes, self.edges, self.latent, self.selected

    @cached_property
    def derived(self) -> dict[str, "Graph"]:
        """Graphs computed from this one and kept for the next query."""
        return {}

    @cached_property
    def node_set(self) -> frozenset[str]:
        """The nodes, as a set."""
        return frozenset(self.nodes)

    @cached_property
    def observed(self) -> frozenset[str]:
        """The nodes that are neither latent nor selected."""
        return self.node_set - self.latent - self.selected

    @cached_property
    def edges(self) -> tuple[Edge, ...]:
        """Each edge once, as a triple such as `("a", "->", "b")`."""
        return tuple((a, link, b) for link in FORWARD for a, b in self.pairs(link))

    @property
    def directed(self) -> tuple[Pair, ...]:
        """The ends of each `->` edge, cause first."""
        return self.pairs("->")

    @property
    def bidirected(self) -> tuple[Pair, ...]:
        """The ends of each `<->` edge."""
        return self.pairs("<->")

    @property
    def undirected(self) -> tuple[Pair, ...]:
        """The ends of each `--` edge."""
        return self.pairs("--")

    def pairs(self, link: str) -> tuple[Pair, ...]:
        """The ends of each edge of one kind, once.

        Parameters
        ----------
        link
            Such as "->", "<-", "<->" or "--".

        Returns
        -------
        tuple of pairs

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> g.pairs("->")
        (('x', 'y'), ('z', 'x'))
        """
        lopsided = REVERSED[link] != link
        table = self.tables.get(link, {})
        return tuple((a, b) for a, others in table.items() for b in others if lopsided or a < b)

    def has(self, link: str) -> bool:
        """Whether there is any edge of one kind.

        Parameters
        ----------
        link
            Such as "->", "<-", "<->" or "--".

        Returns
        -------
        bool

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> g.has("<->"), g.has("--")
        (True, False)
        """
        return any(self.tables.get(link, {}).values())

    def linked(self, node: str, link: str) -> tuple[str, ...]:
        """Every `other` with the edge `node link other`.

        Parameters
        ----------
        node
            Its name.
        link
            Such as "->", "<-", "<->" or "--".

        Returns
        -------
        tuple of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("pag { a @-> c ; b @-> c }")
        >>> g.linked("c", "<-@")
        ('a', 'b')
        """
        if node not in self.tables["->"]:
            raise self._unknown([node])
        return self.tables[link][node] if link in self.tables else ()

    def parents(self, node: str) -> tuple[str, ...]:
        """The direct causes of a node.

        Parameters
        ----------
        node
            Its name.

        Returns
        -------
        tuple of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; z -> y }")
        >>> g.parents("y")
        ('x', 'z')
        """
        return self.linked(node, "<-")

    def children(self, node: str) -> tuple[str, ...]:
        """The nodes that a node causes directly.

        Parameters
        ----------
        node
            Its name.

        Returns
        -------
        tuple of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; z -> y }")
        >>> g.children("z")
        ('x', 'y')
        """
        return self.linked(node, "->")

    def spouses(self, node: str) -> tuple[str, ...]:
        """The nodes across bidirected edges, which share a hidden cause with a node.

        Parameters
        ----------
        node
            Its name.

        Returns
        -------
        tuple of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> g.spouses("x")
        ('y',)
        """
        return self.linked(node, "<->")

    def neighbours(self, node: str) -> tuple[str, ...]:
        """The nodes across undirected edges.

        Parameters
        ----------
        node
            Its name.

        Returns
        -------
        tuple of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("pdag { a -- b ; b -> c ; d -> c }")
        >>> g.neighbours("b")
        ('a',)
        """
        return self.linked(node, "--")

    def adjacent(self, node: str) -> tuple[str, ...]:
        """The nodes across edges of any kind.

        Parameters
        ----------
        node
            Its name.

        Returns
        -------
        tuple of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> g.adjacent("x")
        ('y', 'z')
        """
        return tuple(sorted({other for link in self.tables for other in self.linked(node, link)}))

    def is_adjacent(self, a: str, b: str) -> bool:
        """Whether an edge of any kind joins two nodes.

        Parameters
        ----------
        a, b
            Two nodes.

        Returns
        -------
        bool

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> g.is_adjacent("y", "x"), g.is_adjacent("z", "y")
        (True, False)
        """
        return self.link(a, b) is not None

    def link(self, a: str, b: str) -> str | None:
        """The edge as read from `a` to `b`. Of a directed and a bidirected one, the directed.

        Parameters
        ----------
        a, b
            Two nodes.

        Returns
        -------
        str or None
            None if they are not adjacent.

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> g.link("x", "z"), g.link("z", "y")
        ('<-', None)
        """
        return next((link for link in self.tables if b in self.linked(a, link)), None)

    def mark(self, a: str, b: str) -> Mark | None:
        """The mark at `b` on its edge with `a`.

        Parameters
        ----------
        a, b
            Two nodes.

        Returns
        -------
        Mark or None
            None if they are not adjacent.

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("pag { a @-> b }")
        >>> g.mark("a", "b").name, g.mark("b", "a").name
        ('ARROW', 'CIRCLE')
        """
        link = self.link(a, b)
        return MARKS[link][1] if link else None

    def named(self, nodes: Nodes) -> frozenset[str]:
        """A name or names as a set, all of them nodes of this graph.

        Parameters
        ----------
        nodes
            A name, or a collection of names.

        Returns
        -------
        frozenset of str
            A name that is no node raises `GraphError`.

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { dose -> pain }")
        >>> g.named("dose")
        frozenset({'dose'})
        """
        names = _name_set(nodes)
        if not names <= self.node_set:
            raise self._unknown(names - self.node_set)
        return names

    def disjoint(self, **sets: Nodes) -> list[frozenset[str]]:
        """`named` for several arguments that may share no node.

        Parameters
        ----------
        **sets
            Each a name or names. If two overlap, the `GraphError` names their keywords.

        Returns
        -------
        list of frozenset
            In the order given.

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; z -> y }")
        >>> g.disjoint(treatment="x", adjusted=["z"])
        [frozenset({'x'}), frozenset({'z'})]
        """
        members = [self.named(nodes) for nodes in sets.values()]
        for (first, a), (second, b) in combinations(zip(sets, members, strict=True), 2):
            if not a.isdisjoint(b):
                raise GraphError(f"{listed(sorted(a & b))} cannot be in both `{first}` and `{second}`.")
        return members

    def _unknown(self, names: Iterable[Any]) -> GraphError:
        shown = sorted(name if isinstance(name, str) else repr(name) for name in names)
        hint = did_you_mean(shown[0], self.nodes) if len(self.nodes) <= 10_000 else ""
        return GraphError(f"The graph has no node {listed(shown)}.{hint}")

    def closure(self, nodes: Nodes, *links: str, avoiding: Container[str] = ()) -> frozenset[str]:
        """The nodes, and all that these links lead to from them without entering `avoiding`.

        Parameters
        ----------
        nodes
            A name, or a collection of names.
        *links
            The edges to follow, such as "->" and "--".
        avoiding
            Nodes that no path may enter.

        Returns
        -------
        frozenset of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("pdag { a -- b ; b -> c ; d -> c }")
        >>> sorted(g.closure("a", "--", "->"))
        ['a', 'b', 'c']
        """
        tables = [self.tables[link] for link in links if link in self.tables]
        seen = set(self.named(nodes))
        queue = list(seen)
        for node in queue:
            for table in tables:
                for other in table[node]:
                    if other not in seen and other not in avoiding:
                        seen.add(other)
                        queue.append(other)
        return frozenset(seen)

    def ancestors(self, nodes: Nodes, avoiding: Container[str] = ()) -> frozenset[str]:
        """The nodes, and all that have a directed path to one of them.

        Parameters
        ----------
        nodes
            A name, or a collection of names.
        avoiding
            Nodes that no path may enter.

        Returns
        -------
        frozenset of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> sorted(g.ancestors("y"))
        ['x', 'y', 'z']
        >>> sorted(g.ancestors("y", avoiding={"x"}))
        ['y']
        """
        return self.closure(nodes, "<-", avoiding=avoiding)

    def descendants(self, nodes: Nodes, avoiding: Container[str] = ()) -> frozenset[str]:
        """The nodes, and all that a directed path leads to from one of them.

        Parameters
        ----------
        nodes
            A name, or a collection of names.
        avoiding
            Nodes that no path may enter.

        Returns
        -------
        frozenset of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> sorted(g.descendants("x"))
        ['x', 'y']
        """
        return self.closure(nodes, "->", avoiding=avoiding)

    def components(self, *links: str) -> list[frozenset[str]]:
        """The parts that symmetric links join: with "<->", the districts.

        Parameters
        ----------
        *links
            The edges that join, such as "<->" or "--".

        Returns
        -------
        list of frozenset
            Each node is in one.

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; x <-> y }")
        >>> [sorted(district) for district in g.components("<->")]
        [['x', 'y'], ['z']]
        """
        parts: list[frozenset[str]] = []
        seen: set[str] = set()
        for node in self.nodes:
            if node not in seen:
                parts.append(self.closure(node, *links))
                seen |= parts[-1]
        return parts

    def topological_order(self) -> tuple[str, ...]:
        """Parents before children. Raises, naming a cycle, if there is no such order.

        Returns
        -------
        tuple of str

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; z -> y }")
        >>> g.topological_order()
        ('z', 'x', 'y')
        """
        return self._order

    @cached_property
    def _order(self) -> tuple[str, ...]:
        children = self.tables["->"]
        waiting = {node: len(parents) for node, parents in self.tables["<-"].items()}
        order = [node for node in self.nodes if not waiting[node]]
        for node in order:
            for child in children[node]:
                waiting[child] -= 1
                if not waiting[child]:
                    order.append(child)
        if len(order) < len(self.nodes):
            raise cycle_error(self, {node for node in self.nodes if waiting[node]})
        return tuple(order)

    def with_edges(
        self, edges: Iterable[Edge], kind: str, nodes: Collection[str] | None = None, check: bool = False
    ) -> "Graph":
        """Other edges over the same nodes, or some of them, which keep their marks and positions.

        Parameters
        ----------
        edges
            Triples such as `("a", "->", "b")`, in place of all the present edges.
        kind
            The new graph's, as for `of`.
        nodes
            Those to keep. By default, all.
        check
            Whether to refuse a graph that breaks its class.

        Returns
        -------
        Graph

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { u [latent] ; u -> x ; y }")
        >>> g.with_edges([*g.edges, ("u", "->", "y")], "dag")
        Graph.parse('dag { u [latent] ; x ; y ; u -> x ; u -> y }')
        """
        kept = self.node_set if nodes is None else frozenset(nodes)
        positions = {node: place for node, place in self.positions.items() if node in kept}
        roles = {role: getattr(self, role) & kept for role in dagitty.ROLES}
        return Graph.of(kept, edges=edges, kind=kind, positions=positions, check=check, **roles)

    def subgraph(self, nodes: Nodes) -> "Graph":
        """The induced subgraph: some nodes, and the edges among them.

        Parameters
        ----------
        nodes
            A name, or a collection of names.

        Returns
        -------
        Graph

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; z -> y }")
        >>> g.subgraph(["x", "y"])
        Graph.parse('dag { x ; y ; x -> y }')
        """
        kept = self.named(nodes)
        edges = ((a, link, b) for a, link, b in self.edges if a in kept and b in kept)
        return self.with_edges(edges, self.kind, kept)

    def without(self, edges: Iterable[Edge]) -> "Graph":
        """The graph less some edges. Every node stays.

        Parameters
        ----------
        edges
            Triples such as `("a", "->", "b")`.

        Returns
        -------
        Graph

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; z -> y }")
        >>> g.without([("z", "->", "y")])
        Graph.parse('dag { x ; y ; z ; x -> y ; z -> x }')
        """
        gone: dict[Pair, set[str]] = defaultdict(set)
        for a, link, b in edges:
            if link in self.tables:
                gone[link, a].add(b)
                gone[REVERSED[link], b].add(a)
        tables = {link: table.copy() for link, table in self.tables.items()}
        for (link, node), others in gone.items():
            tables[link][node] = tuple(other for other in self.linked(node, link) if other not in others)
        return replace(self, tables=tables)

    def cut(self, into: Nodes = (), out_of: Nodes = ()) -> "Graph":
        """Without the arrowheads into some nodes (an intervention), and the directed edges out of others.

        Parameters
        ----------
        into
            The nodes that lose every edge with an arrowhead at them.
        out_of
            The nodes that lose the edges to their children.

        Returns
        -------
        Graph

        Examples
        --------
        >>> from causaldb import Graph
        >>> g = Graph.parse("dag { z -> x -> y ; z -> y }")
        >>> g.cut(into="x")
        Graph.parse('dag { x ; y ; z ; x -> y ; z -> y }')
        """
        ends = [(v, link) for v in self.named(into) for link in ("<-", "<->", "<-@")]
        ends += [(v, "->") for v in self.named(out_of)]
        return self.without((v, link, other) for v, link in ends for other in self.linked(v, link))


def _name_set(nodes: Nodes) -> frozenset[str]:
    try:
        return frozenset((nodes,) if isinstance(nodes, str) else nodes)
    except TypeError:
        raise GraphError(f"Expected a node's name or a collection of names, but got {nodes!r}.") from None


def _tabulate(nodes: tuple[str, ...], pairs: Mapping[str, list[Pair]], loops: bool) -> dict[str, Table]:
    neighbours: dict[str, dict[str, list[str]]] = {link: defaultdict(list) for link in MARKS}
    for link, ends in pairs.items():
        there, back = neighbours[link], neighbours[REVERSED[link]]
        for a, b in ends:
            if a == b and not (loops and link in ("->", "<-")):
                raise GraphError(f"The edge {a} {link} {b} is a cycle: it joins {a} to itself.")
            there[a].append(b)
            back[b].append(a)
    tables: dict[str, Table] = {}
    for link, lists in neighbours.items():
        if lists or link in ("->", "<-"):
            table = tables[link] = dict.fromkeys(nodes, ())
            for node, others in lists.items():
                table[node] = tuple(sorted(set(others)) if len(others) > 1 else others)
    return tables


def check_graph(g: object) -> None:
    if not isinstance(g, Graph):
        raise GraphError(f"Expected a Graph, such as Graph.parse(text), but got a {type(g).__name__}.")
