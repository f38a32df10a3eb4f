"""The groupings that a schema and its columns' hints offer, in any of which treatments may move together."""

from collections.abc import Iterator

from causaldb.errors import ModelError, did_you_mean
from causaldb.model.pattern import Item, Link, Pattern
from causaldb.model.schema import Attribute, Hint, Schema
from causaldb.plan.plan import Cluster
from causaldb.plan.route import Route, hops, is_to_one, reverse

_MAX_DEPTH = 3
_STRONGEST_FIRST: tuple[Hint, ...] = ("items", "treatment", "scores", "few clusters")


def parents(schema: Schema, cls: str) -> dict[Route, str]:
    """The entities of which an item has at most one, nearest first."""
    owners: dict[Route, str] = {}
    frontier: list[tuple[Route, tuple[str, ...]]] = [((), (cls,))]
    for route, visited in frontier:
        for pattern in _neighbours(schema, visited[-1]):
            step = hops(schema, pattern)
            fresh = pattern.tail_class not in visited[1:] and (pattern.tail_class != cls or not route)
            if fresh and is_to_one(schema, step) and len(visited) <= _MAX_DEPTH:
                owners[route + step] = pattern.tail_class
                frontier.append((route + step, (*visited, pattern.tail_class)))
    return owners


def _key_part(schema: Schema, cls: str, name: str) -> Attribute:
    """Until a model is bound, a key's column is an attribute only if something else names it."""
    return next((each for each in schema.attributes_of(cls) if each.name == name), Attribute(cls, name))


def whole(schema: Schema, route: Route, cls: str) -> Cluster:
    """The grouping by a parent item."""
    return Cluster(cls, route, tuple(_key_part(schema, cls, name) for name in schema.entity(cls).identifiers))


def clusters(schema: Schema, cls: str, unusable: set[Attribute]) -> tuple[Cluster, ...]:
    offered = []
    for route, owner in {(): cls, **parents(schema, cls)}.items():
        if route and all(is_to_one(schema, (reverse(schema, hop),)) for hop in route):
            continue  # One to one, so it groups nothing.
        declared = schema.item_class(owner)
        key = [_key_part(schema, owner, name) for name in declared.key]
        time = [a for a in schema.attributes_of(owner) if a.name == declared.time]
        if route and key:
            offered.append(whole(schema, route, owner))
        if key and time:
            offered.append(Cluster(f"{owner} across steps", route, tuple(key)))
        for part in key + time:
            if part in time or part.kind == "time":
                offered.append(Cluster(f"stretches of {part.name}", route, (part,), ordered=True))
                continue
            if len(key) > 1:
                offered.append(Cluster(part.name, route, (part,)))
            if part.kind == "integer" and not time and not route:
                offered.append(
                    Cluster(
                        f"runs of {part.name}",
                        route,
                        (part,),
                        True,
                        False,
                        is_numbering=len(key) == 1,
                    )
                )
    taken = {attribute for cluster in offered for attribute in cluster.attributes}
    links = schema.link_columns(cls)
    for attribute in schema.attributes_of(cls):
        if attribute in taken | unusable or attribute.latent or attribute.expression:
            continue
        name = attribute.name
        if (attribute.kind == "time" and name not in links) or "stretches" in attribute.hints:
            offered.append(Cluster(f"stretches of {name}", (), (attribute,), ordered=True, declared=False))
        for hint in [hint for hint in _STRONGEST_FIRST if hint in attribute.hints][:1]:
            offered.append(Cluster(name, (), (attribute,), declared=False, hint=hint))
    return tuple(offered)


def networks(schema: Schema, cls: str) -> tuple[Pattern, ...]:
    """The relationships that link treated units to each other."""
    return tuple(p for p in _neighbours(schema, cls) if p.tail_class == cls and p.links[0].role == 0)


def named(schema: Schema, cls: str, name: str) -> Cluster:
    """The grouping that a user names: a parent entity, or a column of the treated units or of a parent."""
    choices: dict[str, Cluster] = {}
    for route, owner in {(): cls, **parents(schema, cls)}.items():
        if schema.item_class(owner).key:
            choices.setdefault(owner, whole(schema, route, owner))
        for attribute in schema.attributes_of(owner):
            for spelling in [attribute.name, str(attribute)] * (not attribute.latent):
                choices.setdefault(spelling, Cluster(attribute.name, route, (attribute,)))
    for spelling, cluster in choices.items():
        if spelling.casefold() == name.casefold():
            return cluster
    raise ModelError(
        f"Cannot cluster by {name}: it is neither a column of {cls} nor an entity of which each {cls} has one."
        + did_you_mean(name, choices)
    )


def _neighbours(schema: Schema, cls: str) -> Iterator[Pattern]:
    if not schema.is_entity(cls):
        for role, member in enumerate(schema.relationship(cls).participants):
            yield Pattern((Item(cls), Item(member.entity)), 1, (Link(0, role, 1),), text=cls)
    for relationship in schema.relationships:
        roles = list(enumerate(participant.entity for participant in relationship.participants))
        for mine in (role for role, entity in roles if entity == cls):
            for theirs, other in (pair for pair in roles if pair[0] != mine):
                items = (Item(cls), Item(relationship.name), Item(other))
                yield Pattern(items, 2, (Link(1, mine, 0), Link(1, theirs, 2)), text=relationship.name)
