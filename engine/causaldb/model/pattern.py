"""Patterns: how one item is linked to a set of others. Rules, paths and selections all come down to one."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sqlglot import exp

from causaldb.model.schema import Schema


class Item(NamedTuple):
    """A variable over the items of an entity or a relationship, `lag` steps before the head.

    Timed items of one pattern with the same lag are at the same step. A class without time has lag 0.
    """

    cls: str
    lag: int = 0


class Link(NamedTuple):
    """The entity item at position `item` takes `role` in the relationship item at position `row`."""

    row: int
    role: int
    item: int


class Step(NamedTuple):
    """Two positions that hold the same key, at the steps that their lags say."""

    later: int
    earlier: int


@dataclass(frozen=True)
class Pattern:
    """A connected conjunctive query. From its head, `items[0]`, it reaches a set of items at `tail`.

    A relationship item need not have all of its roles linked. Positions are numbered outward from the head,
    whatever the order and names of the atoms, so that patterns of one shape are equal.
    """

    items: tuple[Item, ...]
    tail: int = 0
    links: tuple[Link, ...] = ()
    steps: tuple[Step, ...] = ()
    distinct: tuple[tuple[int, int], ...] = ()
    """Pairs of positions, lower first, that hold different items."""
    conditions: tuple[exp.Expr, ...] = ()
    """Conjuncts in SQL. Each column is an attribute's exact name, qualified by `alias(position)`."""
    bridge_burning: bool = False
    """The items are a chain, and each position leaves out all that earlier ones reach (Maier's semantics)."""
    text: str = field(default="", compare=False)
    """How a user would write it, for messages."""
    names: tuple[str, ...] = field(default=(), compare=False)
    """The variables that the user gave each position, if any."""

    @property
    def head_class(self) -> str:
        return self.items[0].cls

    @property
    def tail_class(self) -> str:
        return self.items[self.tail].cls

    @property
    def lag(self) -> int:
        return self.items[self.tail].lag


def alias(position: int) -> str:
    return f"v{position}"


def position(column: exp.Column) -> int:
    """The position of the item whose attribute a condition's column reads."""
    return int(column.table[1:])


def condition_column(position: int, attribute: str) -> exp.Column:
    return exp.Column(
        this=exp.to_identifier(attribute, quoted=True), table=exp.to_identifier(alias(position))
    )


def distances(pattern: Pattern) -> list[int]:
    """For each position, the fewest links and steps between it and the head."""
    edges = [*((link.row, link.item) for link in pattern.links), *pattern.steps]
    far = len(pattern.items)
    lengths = [0] + [far] * (far - 1)
    for distance in range(far):
        for a, b in edges:
            if min(lengths[a], lengths[b]) == distance:
                lengths[a], lengths[b] = min(lengths[a], distance + 1), min(lengths[b], distance + 1)
    return lengths


def determined(schema: Schema, pattern: Pattern, known: Collection[int]) -> set[int]:
    """The positions that can hold only one item, once those in `known` are fixed."""
    fixed, pairs = set(known), list(functions(schema, pattern))
    while True:
        step_known = any(schema.is_timed(pattern.items[at].cls) for at in fixed)
        reached = {
            end
            for start, end in pairs
            if start in fixed and (step_known or not schema.is_timed(pattern.items[end].cls))
        }
        # A symmetric row and one of its ends fix the other.
        for row, _, end in pattern.links:
            if row in fixed and end in fixed and schema.relationship(pattern.items[row].cls).symmetric:
                reached |= {link.item for link in pattern.links if link.row == row}
        if reached <= fixed:
            return fixed
        fixed |= reached


def functions(schema: Schema, pattern: Pattern) -> Iterator[tuple[int, int]]:
    """The pairs of linked positions of which the first fixes the second."""
    for row, role, item in pattern.links:
        relationship = schema.relationship(pattern.items[row].cls)
        if not relationship.symmetric:
            yield row, item
        if relationship.participants[role].once:
            yield item, row
    for later, earlier in pattern.steps:
        yield later, earlier
        yield earlier, later


def canonical(pattern: Pattern) -> Pattern:
    """The same query, numbered outward from the head in an order that depends on its shape alone."""
    order = _ranks(pattern)

    def renumber(node: exp.Expr) -> exp.Expr:
        return condition_column(order[position(node)], node.name) if isinstance(node, exp.Column) else node

    conditions = {condition.transform(renumber) for condition in pattern.conditions}
    pairs = {(min(order[a], order[b]), max(order[a], order[b])) for a, b in pattern.distinct}
    return replace(
        pattern,
        items=tuple(item for _, item in sorted(zip(order, pattern.items, strict=True))),
        names=tuple(name for _, name in sorted(zip(order, pattern.names, strict=False))),
        tail=order[pattern.tail],
        links=tuple(sorted({Link(order[row], role, order[item]) for row, role, item in pattern.links})),
        steps=tuple(sorted({Step(order[later], order[earlier]) for later, earlier in pattern.steps})),
        distinct=tuple(sorted(pairs)),
        conditions=tuple(sorted(conditions, key=lambda condition: condition.sql("duckdb"))),
    )


def _ranks(pattern: Pattern) -> list[int]:
    """Colour refinement. Positions that it cannot tell apart are split one at a time."""
    facts: list[tuple[str, tuple[int, ...]]] = [
        (f"link {role}", (row, item)) for row, role, item in pattern.links
    ]
    facts += [("step", step) for step in pattern.steps]
    facts += [("distinct", pair[::way]) for pair in pattern.distinct for way in (1, -1)]
    for condition in pattern.conditions:
        shape = condition.transform(lambda n: exp.column(n.name) if isinstance(n, exp.Column) else n)
        facts.append((shape.sql("duckdb"), tuple(map(position, condition.find_all(exp.Column)))))
    places = range(len(pattern.items))
    far = distances(pattern)
    colours = _rank([(far[at], at != pattern.tail, pattern.items[at]) for at in places])
    while len(set(colours)) < len(colours):
        seen: list[list[object]] = [[] for _ in places]
        for label, members in facts:
            for slot, member in enumerate(members):
                seen[member].append((label, slot, [colours[other] for other in members]))
        refined = _rank([(colours[at], sorted(map(repr, seen[at]))) for at in places])
        if refined == colours:
            first = min((colours[at], at) for at in places if colours.count(colours[at]) > 1)[1]
            refined = _rank([(colours[at], at != first) for at in places])
        colours = refined
    return colours


def _rank(keys: list[Any]) -> list[int]:
    ordered = sorted(keys)
    return [ordered.index(key) for key in keys]
