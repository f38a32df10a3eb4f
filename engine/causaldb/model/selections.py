"""The atoms and conditions of a question: which select units or rows, and which only lead to an attribute."""

from collections.abc import Collection, Sequence
from itertools import pairwise

from causaldb.model import linking
from causaldb.model.body import Body, Node, Reading
from causaldb.model.pattern import Pattern, distances
from causaldb.model.question import Grouping
from causaldb.model.rule import Rule
from causaldb.model.traversal import role_between, shortest_paths


def link_grouping(body: Body, node: Node, definition: Rule | None) -> None:
    """`BY Blind[C]` without atoms follows the one path from the unit or, failing that, from the rows under it."""
    if linking.touching(body, [node]) or (definition and definition.pattern.tail_class == node.cls):
        return
    link_to_parent(body, body.head, node)
    if definition and node != body.head and not linking.touching(body, [node]):
        cls = definition.pattern.tail_class
        row = next((each for each in body.nodes() if each.cls == cls and each != body.head), None)
        link_to_parent(body, row or Node(cls, (f"its {cls}",)), node)


def link_to_parent(body: Body, unit: Node, parent: Node) -> None:
    """Adds the atoms from an item to its one parent of a class, if there is one shortest way."""
    schema = body.scope.schema
    if parent.cls == unit.cls or parent in linking.reachable(body, [unit]):
        return
    routes = shortest_paths(schema, unit.cls, [parent.cls])
    if len(routes) != 1 or not (schema.is_entity(unit.cls) and schema.is_entity(parent.cls)):
        return
    stops = routes[0].stops
    if any(len(schema.relationship(stop.cls).participants) > 2 for stop in stops[1::2]):
        return
    roles = [role_between(schema, *stops[at : at + 2]) or 0 for at in range(0, len(stops) - 1, 2)]
    steps = list(zip(stops[1::2], roles, strict=True))
    if not all(schema.relationship(stop.cls).participants[role].once for stop, role in steps):
        return
    nodes = [unit, *(Node(stop.cls, (f"its {stop.cls}",)) for stop in stops[2:-1:2]), parent]
    body.classes |= {node.variables[0]: node.cls for node in nodes}
    for (stop, role), pair in zip(steps, pairwise(nodes), strict=True):
        members = pair[::-1] if role else pair
        body.members[Node(stop.cls, tuple(member.variables[0] for member in members))] = members


def scopes(
    body: Body, treated: Collection[Node], by: Sequence[Reading], definition: Rule | None
) -> tuple[tuple[Pattern, ...], tuple[Pattern, ...], tuple[Grouping, ...]]:
    """The selections on units, those on the rows under an aggregated response, and the groupings.

    The rules link the response to the `treated` nodes, so those need no atoms.
    """
    unit, named = body.head, {reading.node for reading in by}
    tests = [condition.nodes for condition in body.conditions]
    groups = linking.branches(body, [unit], body.nodes())
    for nodes in [*tests, *map(set, body.distinct)]:
        joined = [group for group in groups if group & nodes]
        groups = [group for group in groups if group not in joined] + [set().union(*joined)] * bool(joined)
    selections: list[Pattern] = []
    row_selections: list[Pattern] = []
    heads = {unit: (unit, False)}
    if (own := linking.part(body, [unit])).conditions:
        selections.append(linking.pattern(body, own, unit, unit))
    for group in groups:
        tested = any(nodes & group for nodes in tests)
        if len(group) == 1 and group <= {*treated} - named and not tested:
            continue
        row, link = _row(body, group, definition) if definition else (None, set())
        head, nodes = (unit, group | {unit}) if row is None else (row, group - link)
        _check_linked(body, head, nodes, group)
        heads |= dict.fromkeys(nodes - {unit}, (head, row is not None))
        chains = [linking.between(body, head, end) for end in (named | {*treated}) & nodes]
        idle = set().union({head}, *chains)
        idle |= {member for node in idle for member in body.members.get(node, ())}
        if tested or not nodes <= idle:
            conditions = tuple(each for each in body.conditions if each.nodes & group)
            chosen = linking.Part(frozenset(nodes), conditions)
            (selections if row is None else row_selections).append(linking.pattern(body, chosen, head, head))
    groupings = []
    for node, lag, attribute in by:
        if node not in heads:
            raise linking.unlinked(body, unit, node)
        head, on_rows = heads[node]
        chain = linking.Part(frozenset(linking.between(body, head, node)))
        groupings.append(Grouping(attribute, linking.pattern(body, chain, head, node, lag), on_rows))
    return tuple(selections), tuple(row_selections), tuple(groupings)


def _check_linked(body: Body, head: Node, nodes: set[Node], group: set[Node]) -> None:
    linked = linking.reachable(body, [head], set(body.nodes()) - nodes)
    for node in body.nodes():
        if node in nodes - linked:
            raise linking.unlinked(body, head, node)
    for condition in body.conditions:
        if condition.nodes & group and not condition.nodes <= nodes:
            raise condition.where.error(
                f"{condition.text} speaks of more than the rows under the aggregate. "
                "Put it in the WHERE of the rule that defines the aggregate."
            )


def _row(body: Body, group: set[Node], definition: Rule) -> tuple[Node | None, set[Node]]:
    """The node that stands for a row under the aggregate, if any does, and the nodes that lead to it."""
    unit = body.head
    candidates = [
        node for node in body.nodes() if node in group and node.cls == definition.pattern.tail_class
    ]
    if unit not in linking.touching(body, group):
        if len(candidates) > 1:
            raise linking.unlinked(body, unit, candidates[0])
        return (candidates[0] if candidates else None), set()
    for node in candidates:
        if node in linking.reachable(body, [unit]):
            chain = linking.between(body, unit, node)
            if _route(linking.pattern(body, linking.Part(frozenset(chain)), unit, node)) == _route(
                definition.pattern
            ):
                return node, chain - {node}
    return None, set()


def _route(pattern: Pattern) -> list[tuple[str, int]]:
    """The classes and roles along a shortest way from the tail back to the head."""
    far = distances(pattern)
    edges = [
        *((row, role, item) for row, role, item in pattern.links),
        *((a, -1, b) for a, b in pattern.steps),
    ]
    at, route = pattern.tail, []
    while at:
        at, role = min(
            (a + b - at, role) for a, role, b in edges if at in (a, b) and far[a + b - at] < far[at]
        )
        route.append((pattern.items[at].cls, role))
    return route
