"""Routes: patterns end to end, cut into hops so that equal routes compare equal and lookups stand alone.

A hop is a guard (its tail is its head), one link or one step that reaches at most one item, or a pattern
that reaches a set.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.expressions import spelled, substitute
from causaldb.model.pattern import Item, Link, Pattern, Step, alias, functions, position
from causaldb.model.pattern import determined as determined
from causaldb.model.schema import Schema
from causaldb.model.scope import MAX_ITEMS

Route = tuple[Pattern, ...]


@dataclass(frozen=True)
class Group:
    """A pattern as "the members of my group", so that nobody need list pairs of members."""

    lead: Route
    """From the head to its one group."""
    members: Pattern
    stepped: bool
    """The group has no time, and its members are those at the head's step."""
    back: Route | None
    """Where the head is not to count itself: a route that reaches something if it is among the members."""


def is_guard(hop: Pattern) -> bool:
    return hop.tail == 0


def moves(route: Route) -> Route:
    return tuple(hop for hop in route if not is_guard(hop))


def lag(route: Route) -> int:
    return sum(hop.lag for hop in route)


def reads(condition: exp.Expr) -> set[int]:
    return {position(column) for column in condition.find_all(exp.Column)}


def is_to_one(schema: Schema, route: Route) -> bool:
    return all(hop.tail in determined(schema, hop, [0]) for hop in route)


def follows_keys(schema: Schema, route: Route) -> bool:
    """Whether the route only follows foreign keys and steps, so that a miss is unknown, and not absent."""
    return all(
        is_guard(hop)
        or (
            is_to_one(schema, (hop,))
            and not hop.conditions
            and all(
                link.row == 0 or schema.relationship(hop.items[link.row].cls).own is not None
                for link in hop.links
            )
        )
        for hop in route
    )


def part(pattern: Pattern, head: int, tail: int, keep: Collection[int] | None = None) -> Pattern:
    """What a pattern says of the positions in `keep`, seen from `head`."""
    kept = set(range(len(pattern.items)) if keep is None else keep)
    order = [head]
    for at in order:
        beside = [(role, other) for role, other in _beside(pattern, at) if other in kept]
        for _, other in sorted(beside, key=lambda edge: (pattern.items[edge[1]], edge)):
            if other not in order:
                order.append(other)
    new = {old: index for index, old in enumerate(order)}
    shift = pattern.items[head].lag
    items = tuple(Item(pattern.items[at].cls, pattern.items[at].lag - shift) for at in order)

    pairs = [sorted((new[a], new[b])) for a, b in pattern.distinct if a in new and b in new]
    return Pattern(
        items,
        new[tail],
        tuple(sorted(Link(new[r], role, new[i]) for r, role, i in pattern.links if r in new and i in new)),
        tuple(sorted(Step(new[a], new[b]) for a, b in pattern.steps if a in new and b in new)),
        tuple(sorted((a, b) for a, b in pairs)),
        tuple(renumbered(c, new) for c in pattern.conditions if reads(c) <= new.keys()),
        text=pattern.text,
    )


def renumbered(condition: exp.Expr, new: Sequence[int] | Mapping[int, int]) -> exp.Expr:
    """With each item at its `new` position."""
    return substitute(condition, lambda column: exp.column(column.name, alias(new[position(column)])))


def reverse(schema: Schema, pattern: Pattern) -> Pattern:
    return _untimed_at_zero(schema, part(pattern, pattern.tail, 0))


def extend(schema: Schema, route: Route, *patterns: Pattern) -> Route:
    """A route continued by patterns. Going down to rows and straight back up cancels."""
    result = list(route)
    for pattern in patterns:
        for hop in hops(schema, pattern):
            # A condition on the rows gone down to does not change where coming back up ends.
            is_guarded = len(result) > 1 and is_guard(result[-1]) and not is_to_one(schema, (result[-2],))
            last = -2 if is_guarded else -1
            shorter = _undone(result[last], hop) if result and is_to_one(schema, (hop,)) else None
            if shorter is None:
                result.append(hop)
                while len(result) > 2 and _is_same_at_every_step(schema, *result[-3:]):
                    del result[-3]
            else:
                result[last:] = moves(hops(schema, shorter))
    if len(result) > MAX_ITEMS:
        raise ModelError(
            f"The rules chain more than {MAX_ITEMS} links and steps between the response and a cause. Ask about a "
            "nearer treatment, or use longer steps."
        )
    return tuple(result)


def hops(schema: Schema, pattern: Pattern, *, across_time: bool = False) -> Route:
    """With `across_time`, a lookup is cut off even where what follows it needs the head's step."""
    name = ("hops", pattern, across_time)
    if name not in schema.derived:
        schema.derived[name] = _hops(schema, pattern, across_time)
    route: Route = schema.derived[name]
    return route


def _hops(schema: Schema, pattern: Pattern, across_time: bool) -> Route:
    if pattern.bridge_burning and len({item.cls for item in pattern.items}) < len(pattern.items):
        return (pattern,)
    rest = _without_implied(schema, replace(pattern, bridge_burning=False))
    if rest.tail == 0:
        return () if _always_matches(rest) else (part(rest, 0, 0),)
    timed = [schema.is_timed(item.cls) for item in rest.items]
    main = _component(rest, rest.tail)
    side = set(range(len(rest.items))) - main
    if not timed[0] and any(timed[at] for at in side) and any(timed[at] for at in main):
        return (part(rest, 0, rest.tail),)
    guard = hops(schema, part(rest, 0, 0, side))
    rest = replace(rest, conditions=tuple(c for c in rest.conditions if reads(c) & main))
    edges = [other for _, other in _beside(rest, 0) if other in main]
    entangled = any(0 in tie and tie & main for tie in _ties(rest))
    loses_step = timed[0] and not timed[edges[0]] and any(timed[at] for at in main)
    single = len(edges) == 1 and (0, edges[0]) in functions(schema, rest)
    # Cut off from the end that it was entered by, a symmetric row would lead back to that end too.
    single &= not (
        schema.is_entity(rest.head_class)
        and getattr(schema.item_class(rest.items[edges[0]].cls), "symmetric", False)
    )
    gains_step = timed[edges[0]] and not timed[0]
    if not single or entangled or gains_step or (loses_step and not across_time):
        return (*guard, part(rest, 0, rest.tail, main | {0}))
    first = part(replace(rest, conditions=()), 0, edges[0], {0, edges[0]})
    after = _untimed_at_zero(schema, part(rest, edges[0], rest.tail, main))
    return (*guard, first, *hops(schema, after, across_time=across_time))


def grouped(schema: Schema, pattern: Pattern) -> Group:
    """The group that a set-valued hop goes through. Where there is none, each head is a group of its own."""
    alone = Group((), pattern, False, None)
    if pattern.bridge_burning:
        return alone
    others = (0, pattern.tail) in pattern.distinct
    route = hops(schema, with_self(pattern), across_time=True)
    if len(moves(route)) < 2 or is_to_one(schema, route[-1:]):
        return alone
    lead, members = route[:-1], route[-1]
    stepped = (
        schema.is_timed(pattern.head_class)
        and not schema.is_timed(members.head_class)
        and any(schema.is_timed(item.cls) for item in members.items)
    )
    if not others:
        return Group(lead, members, stepped, None)
    back = hops(schema, reverse(schema, members), across_time=True)
    return Group(lead, members, stepped, back) if moves(back) == moves(lead) else alone


def with_self(hop: Pattern) -> Pattern:
    return replace(hop, distinct=tuple(pair for pair in hop.distinct if pair != (0, hop.tail)))


def without_self(schema: Schema, hop: Pattern) -> Pattern:
    return _without_implied(schema, replace(hop, distinct=tuple(sorted({*hop.distinct, (0, hop.tail)}))))


def step_back(cls: str, steps: int) -> Route:
    if not steps:
        return ()
    return (Pattern((Item(cls), Item(cls, steps)), 1, steps=(Step(0, 1),), text=f"{cls}@-{steps}"),)


def links(schema: Schema, pattern: Pattern) -> Route:
    """A shortest way from head to tail, one edge at a time, with the conditions on single items."""
    ways = {0: [0]}
    for at in range(len(pattern.items)):
        for _, other in _beside(pattern, at):
            if at in ways:
                ways.setdefault(other, [*ways[at], other])
    loose = replace(pattern, bridge_burning=False, distinct=())
    edges = (part(loose, a, b, {a, b}) for a, b in pairwise(ways[pattern.tail]))
    return tuple(hop for edge in edges for hop in hops(schema, _untimed_at_zero(schema, edge)))


def here(cls: str) -> Pattern:
    return Pattern((Item(cls),))


def bare(pattern: Pattern, tail: int) -> Pattern:
    """The way to one of a pattern's items, whatever the conditions."""
    return replace(pattern, tail=tail, conditions=())


def describe(schema: Schema, route: Route) -> str:
    """The relationships that a route crosses, with its conditions."""
    words: list[str] = []
    at_row = False
    for hop in route:
        crossed = [item.cls for item in hop.items[at_row:] if not schema.is_entity(item.cls)]
        words += [] if is_guard(hop) else crossed
        words += [f"{hop.lag} back"] if hop.lag else []
        words += [f"where {_plain(condition)}" for condition in hop.conditions]
        at_row = not schema.is_entity(hop.tail_class)
    return ", ".join(words)


@lru_cache(maxsize=1024)
def _plain(condition: exp.Expr) -> str:
    return spelled(condition, lambda column: column.name)


def _beside(pattern: Pattern, at: int) -> Iterator[tuple[int, int]]:
    """The role and the other end of each edge at a position. A step has no role."""
    edges = [*((role, (row, item)) for row, role, item in pattern.links), *((-1, s) for s in pattern.steps)]
    for role, (a, b) in edges:
        if at in (a, b):
            yield role, a + b - at


def _ties(pattern: Pattern) -> list[set[int]]:
    return [*map(set, pattern.distinct), *map(reads, pattern.conditions)]


def _component(pattern: Pattern, start: int) -> set[int]:
    """What stays attached to a position when the head is taken away."""
    members, ties = {start}, _ties(pattern)
    while True:
        reached = {other for at in members for _, other in _beside(pattern, at)}
        reached.update(*(tie for tie in ties if tie & members))
        if reached - {0} <= members:
            return members
        members |= reached - {0}


def _always_matches(guard: Pattern) -> bool:
    bare = not (guard.conditions or guard.distinct or guard.steps)
    return bare and all(link.row == 0 for link in guard.links) and len(guard.links) < len(guard.items)


def _without_implied(schema: Schema, pattern: Pattern) -> Pattern:
    """Two rows of a relationship differ anyway if the items in one of their roles do."""

    def implied(a: int, b: int) -> bool:
        roles = [{role: item for row, role, item in pattern.links if row == at} for at in (a, b)]
        if not roles[0]:
            return False
        turns = (0, 1) if schema.relationship(pattern.items[a].cls).symmetric else (0,)
        return all(
            any(
                tuple(sorted((item, roles[1][role ^ turn]))) in pattern.distinct
                for role, item in roles[0].items()
                if role ^ turn in roles[1]
            )
            for turn in turns
        )

    return replace(pattern, distinct=tuple(pair for pair in pattern.distinct if not implied(*pair)))


def _untimed_at_zero(schema: Schema, pattern: Pattern) -> Pattern:
    items = tuple(item if schema.is_timed(item.cls) else Item(item.cls) for item in pattern.items)
    return replace(pattern, items=items)


def _is_same_at_every_step(schema: Schema, step: Pattern, into: Pattern, out: Pattern) -> bool:
    """Whether a step is needless, because the parent that comes after it is named in the item's own key."""
    if any(len(hop.items) != 2 or hop.conditions or is_guard(hop) for hop in (step, into, out)):
        return False
    if not (step.steps and into.links and out.links and schema.is_entity(step.head_class)):
        return False
    relationship, key = schema.relationship(out.head_class), schema.entity(step.head_class).key
    columns = relationship.participants[out.links[0].role].columns
    is_in_key = bool(columns) and {*columns} <= {*key} and not schema.is_timed(out.tail_class)
    return is_in_key and relationship.own == into.links[0].role


def _undone(last: Pattern, hop: Pattern) -> Pattern | None:
    """`last` without its final link, if `hop` walks that same link, or step, back."""
    if all(len(each.items) == 2 and each.steps and not each.conditions for each in (last, hop)):
        return here(last.head_class) if lag((last, hop)) == 0 else None
    ends = [link for link in last.links if last.tail in (link.row, link.item)]
    if last.bridge_burning or is_guard(last) or len(ends) != 1 or len(hop.items) != 2 or not hop.links:
        return None
    (end,), (link,) = ends, hop.links
    before = end.row + end.item - last.tail
    if (end.role, last.items[before].cls) != (link.role, hop.tail_class) or hop.conditions or hop.distinct:
        return None
    if any(last.tail in step for step in last.steps) or is_guard(hop):
        return None
    return part(last, 0, before, set(range(len(last.items))) - {last.tail})
