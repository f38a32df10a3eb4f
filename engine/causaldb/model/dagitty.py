"""A graph, in any format that `Graph.parse` reads, as the statements of a one-table model."""

import re

from causaldb.graph import Graph, dot, reading
from causaldb.model.syntax import AttributeText, RuleText, Term
from causaldb.model.tokens import Token, quote

MAX_EDGES = 100_000


def is_graph(text: str) -> bool:
    """Whether the whole text is one graph, with no statement of the model language after it."""
    form = reading.format_of(text)
    return dot.ends_with_graph(text) if form in ("dagitty", "dot") else form is not None


def whole_graph(text: str) -> list[AttributeText | RuleText]:
    whole = Token("braces", text, 0, text)
    return graph_statements(whole, whole)


def graph_statements(kind: Token, braces: Token) -> list[AttributeText | RuleText]:
    """Each `a <-> b` becomes a fresh latent that causes both, and each `a -- b` of a pdag an unoriented rule."""
    source = kind.source
    # Blanks keep the line and column of the graph's own errors.
    text = re.sub(r"[^\n]", " ", source[: kind.start]) + source[kind.start : braces.end]
    graph = Graph.stated(
        reading.read(text, MAX_EDGES)
    )  # Two groups in braces can stand for millions of rules.
    if graph.kind in ("mag", "pag"):
        raise kind.error(
            f"A model says where the hidden causes are, which a {graph.kind} leaves open. Use a dag, or ask "
            "identify.formula about this graph."
        )
    if graph.selected:
        raise kind.error(f"A model has no selection nodes, such as {min(graph.selected)}.")
    places = {match.group(): match.start() for match in reversed([*re.finditer(r"[\w.]+", braces.text)])}
    terms: dict[str, Term] = {}

    def declare(name: str, latent: bool) -> AttributeText:
        term = Term(
            Token("quoted", '"' + name.replace('"', '""') + '"', braces.start + places.get(name, 0), source)
        )
        if terms.setdefault(name.casefold(), term) is not term:
            raise term.name.error(f"A model's names ignore case, and two nodes are called {quote(name)}.")
        return AttributeText(term, latent)

    declarations = [declare(node, node in graph.latent) for node in graph.nodes]
    edges = list(graph.directed)
    for a, b in graph.bidirected:
        name = f"U_{a}_{b}"
        while name.casefold() in terms:
            name += "_"
        declarations.append(declare(name, True))
        edges += [(name, a), (name, b)]

    def rule(cause: str, effect: str, unoriented: bool = False) -> RuleText:
        return RuleText(terms[effect.casefold()], (terms[cause.casefold()],), unoriented=unoriented)

    return [*declarations, *(rule(a, b) for a, b in edges), *(rule(a, b, True) for a, b in graph.undirected)]
