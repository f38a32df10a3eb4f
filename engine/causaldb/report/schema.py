"""A model over its schema, drawn as Maier, Marazopoulou and Jensen (2013) do: attributes inside their entities,
relationships as diamonds, and a crow's foot where many items of an entity may be linked."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from causaldb.graph import Graph
from causaldb.model import Attribute, Model, Pattern
from causaldb.model.schema import Relationship, Schema
from causaldb.plan.class_graph import conditioned, node, sources
from causaldb.plan.route import describe
from causaldb.report.diagram import Diagram, Node, Tie

Labels = Mapping[tuple[str, str], str]
_MOST_COLUMNS = 40


def attribute_graph(
    model: Model, also: Iterable[Attribute] = ()
) -> tuple[Graph, dict[str, Attribute], Labels]:
    """The attributes that rules mention, what each node stands for, and the words that edges need."""
    schema = model.schema
    ways: dict[tuple[Attribute, Attribute], list[str]] = defaultdict(list)
    for rule in (*model.rules, *model.unoriented):
        way = "" if _is_evident(schema, rule.pattern) else describe(schema, (rule.pattern,))
        way = f"via {way}" if way and rule.pattern.links else way
        ways[rule.cause, rule.effect].append(" ".join(filter(None, [rule.aggregate, way])))
    for rule in model.rules:
        for attribute, _, _ in conditioned(model, rule.pattern):
            ways.setdefault((attribute, rule.effect), ["condition"])
    shown = list(dict.fromkeys([*also, *(attribute for pair in ways for attribute in pair)]))
    # Before there are rules, the columns are shown, unless they would bury the links between the tables.
    lists_all = not ways and (len(schema.attributes) <= _MOST_COLUMNS or len(schema.classes) == 1)
    shown += [a for a in schema.attributes if a not in shown and (a.latent or a.kind is None or lists_all)]
    for attribute in shown:
        for source in sources(model, attribute):
            ways.setdefault((source, attribute), ["defines"])
            shown += [source] * (source not in shown)
    attributes = {node(model, attribute): attribute for attribute in shown}
    labels = {
        (node(model, cause), node(model, effect)): "; ".join(sorted({way or "directly" for way in words}))
        if any(words)
        else ""
        for (cause, effect), words in ways.items()
    }
    latent = [name for name, attribute in attributes.items() if attribute.latent]
    return Graph.of(attributes, labels, kind="digraph", latent=latent), attributes, labels


def _is_evident(schema: Schema, pattern: Pattern) -> bool:
    """Whether the boxes at an arrow's ends say all there is to say about its way."""
    ends = {pattern.head_class, pattern.tail_class}
    between = [r for r in schema.relationships if ends <= {r.name, *(p.entity for p in r.participants)}]
    is_plain = not pattern.conditions and not any(item.lag for item in pattern.items)
    return is_plain and len(ends) == 2 and len(pattern.items) <= 3 and len(between) == 1


def over_schema(
    diagram: Diagram, model: Model, attributes: Mapping[str, Attribute], labels: Labels, whole: bool
) -> Diagram:
    """Unless `whole`, only the attributes' classes appear, and the links that rules follow among them, without feet."""
    schema = model.schema
    followed = {item.cls for rule in (*model.rules, *model.unoriented) for item in rule.pattern.items}
    undirected = {(rule.cause, rule.effect) for rule in model.unoriented}
    undirected -= {(rule.cause, rule.effect) for rule in model.rules}
    lines = tuple(
        replace(
            line,
            link="--" if (attributes[line.a], attributes[line.b]) in undirected else line.link,
            label=labels[line.a, line.b],
        )
        for line in diagram.lines
    )
    is_grouped = any(each.box for each in diagram.nodes.values())
    if diagram.layout != "layered" or is_grouped or len(schema.classes) == 1:
        return replace(diagram, lines=lines)
    nodes = {
        name: Node(attributes[name].name, each.role, attributes[name].owner)
        for name, each in diagram.nodes.items()
    }
    owners = {cls.name for cls in schema.classes} if whole else {each.box for each in nodes.values()}
    related = [
        each
        for each in schema.relationships
        if each.name in owners
        or (each.name in followed and all(participant.entity in owners for participant in each.participants))
    ]
    owners |= {participant.entity for each in related for participant in each.participants}
    # An attribute's node ends in a bracket, or has none at all, so these names are free.
    nodes |= {f"[{e.name}] box": Node("", "anchor", e.name) for e in schema.entities if e.name in owners}
    filled = {each.box for each in nodes.values()}
    nodes |= {
        f"[{r.name}] diamond": Node(r.name, "relationship", r.name * (r.name in filled)) for r in related
    }
    flow = defaultdict[str, int](int)
    for line in lines:
        flow[nodes[line.a].box] -= 1
        flow[nodes[line.b].box] += 1
    ties = tuple(tie for each in related for tie in _ties(each, flow, whole))
    return replace(diagram, nodes=nodes, lines=lines, ties=ties)


def _ties(relationship: Relationship, flow: Mapping[str, int], feet: bool) -> list[Tie]:
    """The diamond goes below the participant that most arrows leave, and above the others."""
    diamond, roles = f"[{relationship.name}] diamond", relationship.participants
    first = min(roles, key=lambda role: flow[role.entity]).entity
    ties = []
    for at, role in enumerate(roles):
        many = feet and not all(other.once for place, other in enumerate(roles) if place != at)
        box = f"[{role.entity}] box"
        ties.append(Tie(box, diamond, many) if role.entity == first else Tie(diamond, box, many))
    return ties
