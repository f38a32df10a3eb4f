"""Walking a schema: which paths are valid, what they reach, and which patterns are paths.

Validity follows Maier, Marazopoulou and Jensen (2013); path semantics, Lee and Honavar (2016).
"""

from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise

from causaldb.errors import ModelError
from causaldb.model.path import Dependency, Path, RelationalVariable, Semantics, Stop
from causaldb.model.pattern import Item, Link, Pattern, Step, distances
from causaldb.model.schema import Relationship, Schema

_FARTHEST_PARENT = 8
"""In hops: four foreign keys."""


def _role(relationship: Relationship, entity: str, last: bool) -> int | None:
    roles = [role for role, each in enumerate(relationship.participants) if each.entity == entity]
    return roles[-last] if roles else None


def role_between(schema: Schema, here: Stop, there: Stop) -> int | None:
    """The role by which a path enters or leaves a relationship. None if the classes do not meet."""
    if schema.is_entity(here.cls) == schema.is_entity(there.cls):
        return None
    if schema.is_entity(here.cls):
        return _role(schema.relationship(there.cls), here.cls, there.backward)
    return _role(schema.relationship(here.cls), there.cls, not here.backward)


def obstacle(schema: Schema, stops: Sequence[Stop]) -> str | None:
    """Why a valid path cannot go on to the last of `stops`, or None if it can."""
    if len(stops) < 2:
        return None
    here, there = stops[-2:]
    before = stops[-3] if len(stops) > 2 else None
    if here.cls == there.cls:
        if here.lag == there.lag:
            return f"{here.cls} follows itself. Put a relationship between the two, or a lag such as @-1."
        if before and before.cls == here.cls and (before.lag < here.lag) != (here.lag < there.lag):
            return f"The path steps back and forth on {here.cls}."
        return None
    role = role_between(schema, here, there)
    if role is None:
        return f"{here.cls} and {there.cls} are not an entity and a relationship that it takes part in."
    if schema.is_timed(here.cls) and schema.is_timed(there.cls) and here.lag != there.lag:
        return (
            f"{here} and {there} are at different steps. Step first: {here}, {here._replace(lag=there.lag)}."
        )
    if before is None or before.cls != there.cls or before.lag != there.lag:
        return None
    entered = role_between(schema, before, here)
    if not schema.is_entity(here.cls):
        return f"{here.cls} leads straight back to the same {there.cls}." if entered == role else None
    relationship = schema.relationship(there.cls)
    roles = relationship.participants if relationship.symmetric else [relationship.participants[role]]
    if (entered == role or relationship.symmetric) and any(each.once for each in roles):
        return f"A {here.cls} takes part in {there.cls} only ONCE, so there is no other row to go on to."
    return None


def _onward(schema: Schema, path: Path) -> Iterator[Path]:
    if schema.is_entity(path.terminal):
        stops = [stop for each in schema.relationships for stop in _directions(each)]
    else:
        entities = (each.entity for each in schema.relationship(path.terminal).participants)
        stops = [Stop(entity) for entity in dict.fromkeys(entities)]
    return (Path((*path.stops, stop)) for stop in stops if not obstacle(schema, (*path.stops[-2:], stop)))


def _directions(relationship: Relationship) -> list[Stop]:
    return [Stop(relationship.name, 0, backward) for backward in (False, True)[: 1 + relationship.directed]]


def _first_hops(schema: Schema, perspective: str) -> list[Path]:
    starts = [Stop(perspective)]
    if not schema.is_entity(perspective):
        starts = _directions(schema.relationship(perspective))
    return [path for start in starts for path in _onward(schema, Path((start,)))]


def paths(schema: Schema, perspective: str, hops: int) -> list[Path]:
    """All valid paths without lags, of at most `hops` hops, shortest first."""
    every, level = [Path((Stop(perspective),))], _first_hops(schema, perspective)
    for hop in range(hops):
        if hop:
            level = [longer for path in level for longer in _onward(schema, path)]
        every += level
    return every


def shortest_paths(schema: Schema, perspective: str, terminals: Sequence[str]) -> list[Path]:
    """Some of the shortest paths that leave `perspective` and end in a terminal: two or more if there are."""
    level = _first_hops(schema, perspective)
    visits: dict[tuple[Stop, ...], int] = {}
    while level and not any(path.terminal in terminals for path in level):
        kept = []
        for path in level:
            # Where a path can go depends on its last hop alone, so a few paths a hop show any ambiguity.
            visits[path.stops[-2:]] = visits.get(path.stops[-2:], 0) + 1
            if visits[path.stops[-2:]] <= 4:
                kept.append(path)
        level = [longer for path in kept for longer in _onward(schema, path)]
    return [path for path in level if path.terminal in terminals]


def parent_paths(schema: Schema, cls: str) -> list[Path]:
    """The paths to the entities of which an item has at most one, shortest first. None visits a class twice."""

    def is_to_one(path: Path) -> bool:
        here, there = path.stops[-2:]
        if there.cls in [stop.cls for stop in path.stops[:-1]] or schema.is_timed(
            there.cls
        ) > schema.is_timed(cls):
            return False
        if schema.is_entity(there.cls):
            return not schema.relationship(here.cls).symmetric
        return schema.relationship(there.cls).participants[role_between(schema, here, there) or 0].once

    if ("parents", cls) not in schema.derived:
        upward = list(filter(is_to_one, _first_hops(schema, cls)))
        for path in upward:
            upward += filter(is_to_one, _onward(schema, path) if path.hops < _FARTHEST_PARENT else ())
        schema.derived["parents", cls] = [path for path in upward if schema.is_entity(path.terminal)]
    return list(schema.derived["parents", cls])


def reverse(path: Path, schema: Schema) -> Path:
    """The path from the terminal back to the perspective. Lags are counted from the new perspective."""
    timed = [stop.lag for stop in path.stops if schema.is_timed(stop.cls)]
    stops = []
    for cls, lag, backward in reversed(path.stops):
        turns = path.hops > 0 and not schema.is_entity(cls) and schema.relationship(cls).directed
        stops.append(Stop(cls, lag - timed[-1] if schema.is_timed(cls) else 0, turns and not backward))
    return Path(tuple(stops))


def turned(dependency: Dependency, schema: Schema) -> Dependency:
    """The same edges, in the other direction."""
    cause = RelationalVariable(reverse(dependency.cause.path, schema), dependency.effect)
    return Dependency(cause, dependency.cause.attribute)


def path_pattern(path: Path, schema: Schema, semantics: Semantics = "path") -> Pattern:
    """The pattern that reaches a path's terminal set. The semantics agree where no class repeats."""
    items = tuple(Item(stop.cls, stop.lag) for stop in path.stops)
    links, steps = [], []
    for at, (here, there) in enumerate(pairwise(path.stops)):
        if here.cls == there.cls:
            steps.append(Step(at, at + 1) if here.lag < there.lag else Step(at + 1, at))
        elif (role := role_between(schema, here, there)) is None:
            raise ModelError(f"{path} is not a path. {obstacle(schema, (here, there))}")
        else:
            links.append(Link(at + 1, role, at) if schema.is_entity(here.cls) else Link(at, role, at + 1))
    repeats = tuple((a, b) for a, b in combinations(range(len(items)), 2) if items[a] == items[b])
    return Pattern(
        items,
        path.hops,
        tuple(sorted(links)),
        tuple(sorted(steps)),
        distinct=repeats if semantics == "path" else (),
        bridge_burning=bool(repeats) and semantics == "bridge-burning",
        text=str(path),
    )


def pattern_path(pattern: Pattern, schema: Schema, semantics: Semantics = "path") -> Path | None:
    """The path that reaches exactly what a canonical pattern does, if there is one."""
    count = len(pattern.items)
    if pattern.conditions or pattern.tail != count - 1 or distances(pattern) != list(range(count)):
        return None
    stops = [Stop(*item) for item in pattern.items]
    for row, role, item in pattern.links:
        relationship = schema.relationship(stops[row].cls)
        if relationship.directed and role != _role(relationship, stops[item].cls, item > row):
            stops[row] = stops[row]._replace(backward=True)
    if any(obstacle(schema, stops[: end + 1]) for end in range(count)):
        return None
    path = Path(tuple(stops))
    walked = path_pattern(path, schema, semantics)
    shape = (walked.links, walked.steps, walked.bridge_burning)
    if shape != (pattern.links, pattern.steps, pattern.bridge_burning):
        return None
    implied = _implied_distinct(pattern, schema)
    return path if set(pattern.distinct) <= set(walked.distinct) <= implied else None


def _implied_distinct(pattern: Pattern, schema: Schema) -> set[tuple[int, int]]:
    """The pairs of positions that cannot hold the same item."""
    members: dict[int, dict[int, int]] = {}
    for row, role, item in pattern.links:
        members.setdefault(row, {})[role] = item
    known = {frozenset(pair) for pair in pattern.distinct}
    size = -1
    while size < len(known):
        size = len(known)
        for step in pattern.steps:
            known |= {pair ^ set(step) for pair in known if len(pair & set(step)) == 1}
        for a, b in combinations(members, 2):
            if pattern.items[a] != pattern.items[b]:
                continue
            relationship = schema.relationship(pattern.items[a].cls)
            shared = {
                role: frozenset((members[a][role], members[b][role]))
                for role in members[a]
                if role in members[b]
            }
            if relationship.symmetric:
                differ = len(members[b]) == 2 and any(
                    all(frozenset((one, other)) in known for other in members[b].values())
                    for one in members[a].values()
                )
            else:
                differ = any(pair in known for pair in shared.values())
            if differ:
                known.add(frozenset((a, b)))
                known |= {pair for role, pair in shared.items() if relationship.participants[role].once}
    return {(min(pair), max(pair)) for pair in known}
