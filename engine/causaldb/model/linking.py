"""From a body to patterns: which atoms and conditions serve which cause, and the items that they stand for."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from causaldb.errors import ModelError
from causaldb.model.body import Body, Condition, Node
from causaldb.model.expressions import substitute
from causaldb.model.path import Path
from causaldb.model.pattern import Item, Link, Pattern, Step, canonical, condition_column, distances
from causaldb.model.scope import MAX_ITEMS
from causaldb.model.syntax import lag_mark
from causaldb.model.tokens import Token
from causaldb.model.traversal import role_between, shortest_paths


class Part(NamedTuple):
    """Some of a body's nodes, and the conditions that go with them."""

    nodes: frozenset[Node]
    conditions: tuple[Condition, ...] = ()


def reachable(body: Body, start: Iterable[Node], without: Collection[Node] = ()) -> set[Node]:
    seen = {node for node in start if node not in without}
    size = 0
    while size < len(seen):
        size = len(seen)
        for row, members in body.members.items():
            if row in seen or (row not in without and not seen.isdisjoint(members)):
                seen |= {node for node in (row, *members) if node not in without}
    return seen


def between(body: Body, head: Node, tail: Node) -> set[Node]:
    """The nodes on some simple chain from head to tail: those that no one node cuts off from both."""
    linked = reachable(body, [head])
    if tail not in linked:
        raise unlinked(body, head, tail)
    if head == tail:
        return {head}
    core = set(linked)
    for cut in linked:
        core &= reachable(body, [head, tail], [cut]) | {cut}
    return core


def branches(body: Body, trunk: Collection[Node], nodes: Iterable[Node]) -> list[set[Node]]:
    """The connected groups that `nodes` fall into once the trunk is taken out."""
    groups: list[set[Node]] = []
    for node in nodes:
        if node not in trunk and not any(node in branch for branch in groups):
            groups.append(reachable(body, [node], trunk))
    return groups


def touching(body: Body, nodes: Collection[Node]) -> set[Node]:
    near = {member for node in nodes for member in body.members.get(node, ())}
    return (near | {row for row, members in body.members.items() if any(m in nodes for m in members)}) - {
        *nodes
    }


def unlinked(body: Body, head: Node, other: Node) -> ModelError:
    a, b = body.show(head), body.show(other)
    routes = shortest_paths(body.scope.schema, head.cls, [other.cls])[:3]
    if head in body.members or other in body.members or not routes:
        advice = "Link them with atoms after WHERE."
    else:
        advice = "Add " + ", or ".join(f"WHERE {_atoms(body, route, a, b)}" for route in routes) + "."
    if head.cls == other.cls:
        advice += " For the same item, use one variable."
    return body.where.error(f"Nothing links {a} ({head.cls}) to {b} ({other.cls}). {advice}")


def _atoms(body: Body, route: Path, first: str, last: str) -> str:
    schema, stops = body.scope.schema, route.stops
    names = [first, *(f"{stop.cls[0]}{at}" for at, stop in enumerate(stops[1:-1], 1)), last]
    atoms = []
    for at, stop in enumerate(stops):
        if not schema.is_entity(stop.cls):
            arguments = [each.entity for each in schema.relationship(stop.cls).participants]
            for near in {at - 1, at + 1} & set(range(len(stops))):
                role = role_between(schema, stops[min(at, near)], stops[max(at, near)])
                arguments[role or 0] = names[near]
            atoms.append(f"{stop.cls}({', '.join(arguments)})")
    return ", ".join(atoms)


def split(body: Body, tails: Sequence[Node]) -> dict[Node, Part]:
    """For each cause's node, the body without what serves only the other causes."""
    head = body.head
    cores = {tail: between(body, head, tail) for tail in dict.fromkeys(tails)}
    linked = reachable(body, [head])
    for node in body.nodes():
        if node not in linked:
            raise unlinked(body, head, node)
    twigs = branches(body, set().union(*cores.values()), body.nodes())
    kept = {
        tail: core.union(*(twig for twig in twigs if touching(body, twig) <= core))
        for tail, core in cores.items()
    }
    tests = [condition.nodes for condition in body.conditions] + [set(pair) for pair in body.distinct]
    lone = single(body, head)
    for nodes in tests:
        if not any(nodes <= each for each in kept.values()):
            # It compares two causes' items. It belongs to the side that has many, and brings the other along.
            owners = (nodes - lone) or (nodes - {head})
            for each in [each for each in kept.values() if each & owners]:
                each.update(*(between(body, head, node) for node in nodes))
    for each in kept.values():
        for twig in twigs:
            about = [nodes for nodes in tests if nodes & twig]
            if about and not any(nodes <= each for nodes in about):
                each -= twig
    return {tail: part(body, nodes) for tail, nodes in kept.items()}


def part(body: Body, nodes: Collection[Node]) -> Part:
    held = frozenset(nodes)
    return Part(held, tuple(condition for condition in body.conditions if condition.nodes <= held))


def single(body: Body, start: Node) -> set[Node]:
    """The nodes of which an item has at most one."""
    fixed = {start}
    for _ in body.members:
        for row, members in body.members.items():
            roles = zip(members, body.scope.schema.relationship(row.cls).participants, strict=True)
            if row in fixed or any(member in fixed and each.once for member, each in roles):
                fixed |= {row, *members}
    return fixed


def pattern(body: Body, chosen: Part, head: Node, tail: Node, lag: int = 0) -> Pattern:
    """The pattern of part of a body, from `head` now to `tail` at `lag`."""
    schema = body.scope.schema
    places: dict[tuple[Node, int], int] = {}
    marks: list[tuple[Node, int]] = []

    def place(node: Node, lag: int) -> int:
        marks.append((node, lag))
        return places.setdefault((node, lag if schema.is_timed(node.cls) else 0), len(places))

    place(head, 0)
    end = place(tail, lag)
    conditions = []
    for condition in chosen.conditions:
        columns = {
            name: condition_column(place(node, back), attribute.name)
            for name, (node, back, attribute) in condition.readings.items()
        }
        conditions.append(substitute(condition.tree, lambda column: columns[column.name].copy()))  # noqa: B023
    pairs = [pair for pair in body.distinct if chosen.nodes.issuperset(pair)]
    needed = {node for node, _ in marks}.union(*pairs)
    rows = [row for row in body.members if row in chosen.nodes]
    uses = [member for row in rows for member in body.members[row]]
    links, texts = [], []
    for node in [node for node in body.nodes() if node in chosen.nodes]:
        lags = body.atoms.get(node) or {min((back for each, back in marks if each == node), default=0)}
        for back in sorted(lags) if node in body.members or node in body.atoms else ():
            row = place(node, back)
            texts.append(
                f"{body.show(node) if node in rows else f'{node.cls}({body.show(node)})'}{lag_mark(back)}"
            )
            for role, member in enumerate(body.members.get(node, ())):
                # A participant that nothing else mentions adds no constraint.
                if member in chosen.nodes and (member in needed or uses.count(member) > 1):
                    links.append(Link(row, role, place(member, back)))
    distinct = []
    for a, b in pairs:
        first, second = ({back for node, back in places if node == each} for each in (a, b))
        back = min(first & second or first)
        distinct.append((place(a, back), place(b, back)))
        texts.append(f"{body.show(a)} != {body.show(b)}")
    if len(places) > MAX_ITEMS:
        raise body.where.error(f"A statement speaks of at most {MAX_ITEMS} items, counting each lag.")
    _check_lags(body, head, marks, places)
    in_time = sorted(places, key=lambda each: (each[0], each[1]))
    steps = [Step(places[a], places[b]) for a, b in pairwise(in_time) if a[0] == b[0]]
    text = ", ".join([*texts, *(condition.text for condition in chosen.conditions)])
    items = tuple(Item(node.cls, back) for node, back in places)
    built = Pattern(items, end, tuple(links), tuple(steps), tuple(distinct), tuple(conditions), text=text)
    names = tuple(", ".join(body.spelling.get(name, "X") for name in node.variables) for node, _ in places)
    return canonical(replace(_face_outward(built, body), names=names))


def _face_outward(built: Pattern, body: Body) -> Pattern:
    """The roles of a symmetric row mean nothing, so the participant nearer the head takes the first."""
    far = distances(built)
    links = list(built.links)
    for row in {link.row for link in links}:
        if body.scope.schema.relationship(built.items[row].cls).symmetric:
            own = sorted((far[item], item != built.tail, role, item) for at, role, item in links if at == row)
            first = int(len(own) == 1 and far[row] < own[0][0])
            links = [link for link in links if link.row != row]
            links += [Link(row, role, each[-1]) for role, each in enumerate(own, first)]
    return Pattern(
        built.items, built.tail, tuple(links), built.steps, built.distinct, built.conditions, text=built.text
    )


def _check_lags(
    body: Body, head: Node, marks: Sequence[tuple[Node, int]], places: Collection[tuple[Node, int]]
) -> None:
    schema = body.scope.schema
    if any(lag < 0 for _, lag in marks):
        raise future(body.where)
    marked = [node for node, lag in marks if lag]
    if marked and not any(lag for _, lag in places):
        raise body.scope.untimed(body.where, marked[0].cls)
    if marked and not any(schema.is_timed(node.cls) and not lag for node, lag in places):
        raise body.scope.untimed(body.where, head.cls)


def future(where: Token) -> ModelError:
    return where.error("The future cannot cause the past. Leave the effect unmarked, and mark causes @-1.")
