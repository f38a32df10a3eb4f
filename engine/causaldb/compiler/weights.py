"""The weight of each treated unit in an exposure, listed by group so that members are never paired up."""

from dataclasses import dataclass
from itertools import groupby

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.joins import pairs
from causaldb.compiler.scope import Statement
from causaldb.compiler.values import Value, calc, follow, group_key, identity, reached
from causaldb.model.schema import Schema
from causaldb.plan.route import (
    Group,
    Route,
    follows_keys,
    grouped,
    hops,
    is_guard,
    is_to_one,
    lag,
    moves,
    reverse,
)


@dataclass(frozen=True)
class Weights:
    """Each item has one group, and each group has weighted items at the far end of a route."""

    group: tuple[Value, ...]
    lead: Route
    """From an item to its group."""
    rest: Route
    stepped: bool
    cls: str
    """The group's class."""
    is_partition: bool = False
    """Each treated unit is a row, and a member of its own group and no other. Sums by group then need no list."""

    @property
    def are_equal(self) -> bool:
        """Whether every weight is 1."""
        return len(self.rest) <= 1


def weights(schema: Schema, start: str, route: Route, own: Route | None) -> Weights:
    """The caller takes out the item at the end of `own`, so a group may list it."""
    first = next((at for at, hop in enumerate(route) if not is_to_one(schema, (hop,))), len(route))
    lead, rest = route[:first], route[first:]
    cls = lead[-1].tail_class if lead else start
    if not rest:
        return Weights(
            tuple(follow(schema, lead, part) for part in identity(schema, cls)), lead, (), False, cls
        )
    group = grouped(schema, rest[0])
    if group.back is not None and (moves(rest[1:]) or moves(lead) != own):
        group = Group((), rest[0], False, None)
    key = tuple(follow(schema, lead, part) for part in group_key(schema, group))
    lead, rest = lead + group.lead, (group.members, *rest[1:])
    is_partition = (
        own == ()
        and len(rest) == 1
        and lead == hops(schema, reverse(schema, group.members), across_time=True)
        and lead == moves(lead)
        and follows_keys(schema, lead)
        and not lag(lead)
    )
    return Weights(key, lead, rest, group.stepped, group.members.head_class, is_partition)


def listing(statement: Statement, weighting: Weights) -> exp.Select:
    """Groups (h0, h1, ...), their items (t0, t1, ...) and weights (w). Each set on the way is averaged.

    An item may be a key that names no row.
    """
    heads = trees.numbered("h", len(weighting.group))
    first, *others = _legs(statement, weighting)
    tails = [name for name in first.named_selects if name.startswith("t")]
    query = trees.select(trees.columns([*heads, *tails]) | {"w": trees.literal(1.0)}, first)
    for leg in others:
        starts = trees.numbered("h", len(tails))
        size = exp.Window(this=trees.count(), partition_by=list(trees.columns(starts).values()))
        shares = trees.select(trees.columns(leg.named_selects) | {"w": trees.ratio(1, size)}, leg)
        on = trees.equal(trees.columns(tails, "a").values(), trees.columns(starts, "b").values())
        tails = [name for name in leg.named_selects if name.startswith("t")]
        query = trees.select(
            {"w": trees.total(trees.column("w", "a") * trees.column("w", "b"))},
            statement.step(f"weights from {weighting.cls}", query),
            "a",
            joins=[trees.join(shares, "b", on)],
            by=trees.columns(heads, "a") | trees.columns(tails, "b"),
        )
    return query


def _legs(statement: Statement, weighting: Weights) -> list[exp.Select]:
    """Pairs for each set on the route, and for each run of lookups between sets."""
    schema, legs = statement.schema, []
    if not weighting.rest:
        return [_lookups(statement, weighting.cls, ())]
    for single, run in groupby(weighting.rest, key=lambda hop: is_to_one(schema, (hop,))):
        route = tuple(run)
        if single:
            legs.append(_lookups(statement, route[0].head_class, route))
            continue
        for hop in route:
            legs.append(pairs(statement, hop, weighting.stepped and not legs, dangling=True))
    return legs


def _lookups(statement: Statement, cls: str, route: Route) -> exp.Select:
    schema, scope = statement.schema, statement.scope(cls)
    ends = identity(schema, route[-1].tail_class if route else cls)
    outputs = {f"h{at}": scope.value(part) for at, part in enumerate(identity(schema, cls))}
    outputs |= {f"t{at}": scope.value(follow(schema, route, part)) for at, part in enumerate(ends)}
    guards = [calc(trees.is_known, reached(schema, route))] if any(map(is_guard, route)) else []
    return scope.select(outputs, scope.values(guards))
