"""A model's ground graph on a real database, and how far apart two paths' terminal sets are there."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import frame, pairs, trees
from causaldb.compiler.exposures import matching
from causaldb.compiler.unit_table import shown_key
from causaldb.compiler.values import ROW, Field, Value, calc, identity, key
from causaldb.errors import DataError, ModelError
from causaldb.graph import Graph
from causaldb.lifted.candidates import check_count
from causaldb.lifted.ground import short_names
from causaldb.lifted.influence import in_feedback, influences
from causaldb.model import Attribute, Model, Pattern

MAX_EDGES = 1_000_000


@dataclass(frozen=True)
class Distance:
    """Jaccard distances, over the base items from which either path reaches anything."""

    mean: float
    median: float
    items: int


def ground_graph(backend: Backend, model: Model, around: object, hops: int) -> Graph:
    """Nodes are named like `Score[s1]`. `around` is such a name, an item's key, or several of either."""
    check_count("hops", hops)
    among, names = influences(model), short_names(model.schema)
    attributes = sorted({attribute for each in among for attribute in (each.cause, each.effect)})
    if not attributes:
        raise ModelError("The model has no rules, so its ground graph is empty.")

    def node(attribute: Attribute, side: str) -> exp.Expr:
        parts = [exp.convert(f"{names[attribute]}["), trees.column("name", side), exp.convert("]")]
        return exp.Concat(expressions=parts)

    items = {owner: _items(model, owner) for owner in {attribute.owner for attribute in attributes}}
    each_node = [
        trees.select({"node": node(attribute, "s"), "item": trees.column("name")}, items[attribute.owner])
        for attribute in attributes
    ]
    each_edge = []
    for each in among:
        ends = []
        for attribute, end, side in ((each.effect, "h", "a"), (each.cause, "t", "b")):
            width = len(identity(model.schema, attribute.owner))
            on = matching(trees.numbered(end, width), "s", trees.numbered("k", width), side)
            ends.append(trees.join(items[attribute.owner], side, on))
        shown = {"cause": node(each.cause, "b"), "effect": node(each.effect, "a")}
        each_edge.append(trees.select(shown, pairs(model, each.pattern), joins=ends))
    nodes, edges = trees.stacked(each_node), trees.stacked(each_edge)

    if around is None:
        kept = {name for name, _ in _rows(backend, nodes, [])}
        links = _rows(backend, edges, [])
    else:
        kept = _named(backend, nodes, around)
        for _ in range(hops):
            touching = exp.or_(_among("cause", kept), _among("effect", kept))
            kept |= {name for link in _rows(backend, edges, [touching]) for name in link}
        links = _rows(backend, edges, [_among("cause", kept), _among("effect", kept)])
    latents = tuple(f"{names[attribute]}[" for attribute in attributes if attribute.latent)
    kind = "digraph" if in_feedback(model.schema, among) else "dag"
    directed = {(cause, effect) for cause, effect in links if cause != effect}
    return Graph.of(kept, directed, latent=[name for name in kept if name.startswith(latents)], kind=kind)


def jaccard_distance(backend: Backend, model: Model, first: Pattern, second: Pattern) -> Distance:
    """Items are compared by key, so an item counts as shared even where the paths reach it at different steps."""
    if (first.head_class, first.tail_class) != (second.head_class, second.tail_class):
        raise ModelError("The two paths must start at one class, and end at one class.")
    heads = trees.columns(trees.numbered("h", len(identity(model.schema, first.head_class))))
    both = heads | trees.columns(trees.numbered("t", len(key(model.schema, first.tail_class))))
    reached = trees.stacked(
        [trees.select(both, pairs(model, each), distinct=True) for each in (first, second)]
    )
    paths = trees.select({"paths": trees.count()}, reached, by=both)
    each = trees.select({"d": exp.Avg(this=trees.double(2 - trees.column("paths")))}, paths, by=heads)
    d = trees.column("d")
    summary = {"mean": exp.Avg(this=d.copy()), "median": exp.Median(this=d.copy()), "items": trees.count()}
    (row,) = backend.fetch(trees.select(summary, each)).to_pylist()
    if not row["items"]:
        raise DataError("Neither path reaches any item.", count=0)
    return Distance(**row)


def _items(model: Model, cls: str) -> exp.Select:
    """Each item's identity, and its name: its key or row number, then `@time`."""
    time, shown = model.schema.item_class(cls).time, shown_key(model.schema, cls)
    parts: list[Value] = [value for name, value in shown.items() if name != time] or [Field(ROW)]

    def joined(separator: str, values: Iterable[Value]) -> Value:
        def build(*each: exp.Expr) -> exp.Expr:
            texts = [trees.cast(value, exp.DataType.Type.TEXT) for value in each]
            return exp.ConcatWs(expressions=[exp.convert(separator), *texts], coalesce=True)

        return calc(build, *values)

    name = joined("@", [joined(", ", parts), *([Field(time)] if time else [])])
    return frame(
        model, cls, {f"k{at}": part for at, part in enumerate(identity(model.schema, cls))} | {"name": name}
    )


def _named(backend: Backend, nodes: exp.Query, around: object) -> set[str]:
    listed = around if isinstance(around, Collection) and not isinstance(around, str | tuple) else [around]
    kept: set[str] = set()
    for wanted in listed:
        text = ", ".join(map(str, wanted)) if isinstance(wanted, tuple) else str(wanted)
        as_node = exp.Lower(this=trees.column("node")).eq(exp.convert(text.lower()))
        matches = _rows(backend, nodes, [exp.or_(trees.column("item").eq(exp.convert(text)), as_node)])
        if not matches:
            raise DataError(f"No item has the key {text}, and no node has that name.", example=wanted)
        kept |= {name for name, _ in matches}
    return kept


def _among(name: str, nodes: Collection[str]) -> exp.Expr:
    return trees.column(name).isin(*map(exp.convert, sorted(nodes)))


def _rows(backend: Backend, query: exp.Query, where: list[exp.Expr]) -> list[tuple[str, str]]:
    table = backend.fetch(trees.select(None, query, where=where).limit(MAX_EDGES + 1, copy=False))
    if table.num_rows > MAX_EDGES:
        raise DataError(
            f"The ground graph has more than {MAX_EDGES:,} nodes or edges. Ask for a part of it, with "
            "around= an item's key and fewer hops."
        )
    return list(zip(*table.to_pydict().values(), strict=True))
