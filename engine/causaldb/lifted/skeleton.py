"""Skeletons: which items a database holds and how they are linked, without attribute values."""

import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from causaldb.errors import DataError, did_you_mean
from causaldb.lifted.arc import EITHER, STEP, Arc
from causaldb.model.schema import Relationship, Schema

Key = str | tuple[str, int]
"""A key or, for a class with time, a key and a step. Steps are consecutive integers."""


class GroundItem(NamedTuple):
    """An item of an entity, or a row of a relationship with its participants' keys in role order."""

    cls: str
    key: str
    step: int | None = None
    participants: tuple[str, ...] = ()

    @property
    def identity(self) -> Hashable:
        """What stays the same from step to step. A row with time is known by its participants."""
        return self.participants if self.participants and self.step is not None else self.key

    def __str__(self) -> str:
        return self.key if self.step is None else f"{self.key}@{self.step}"


class Index:
    """Items by class and by neighbour."""

    def __init__(self, schema: Schema, items: Iterable[GroundItem] = ()) -> None:
        self.schema = schema
        self.of_class: dict[str, list[GroundItem]] = defaultdict(list)
        self._by_identity: dict[tuple[str, Hashable, int | None], GroundItem] = {}
        self._rows: dict[tuple[str, int, str, int | None], list[GroundItem]] = defaultdict(list)
        for item in items:
            self.add(item)

    def add(self, item: GroundItem) -> None:
        self.of_class[item.cls].append(item)
        for identity in self._identities(item):
            self._by_identity[item.cls, identity, item.step] = item
        for role, key in enumerate(item.participants):
            self._rows[item.cls, role, key, item.step].append(item)

    def remove_last(self, cls: str) -> None:
        item = self.of_class[cls].pop()
        for identity in self._identities(item):
            del self._by_identity[cls, identity, item.step]
        for role, key in enumerate(item.participants):
            self._rows[cls, role, key, item.step].pop()

    def _identities(self, item: GroundItem) -> Iterable[Hashable]:
        """A symmetric row with time may name its participants in another order at another step."""
        if item.participants and item.step is not None and self.schema.relationship(item.cls).symmetric:
            return {item.participants, item.participants[::-1]}
        return (item.identity,)

    def find(self, cls: str, identity: Hashable, step: int | None) -> GroundItem | None:
        return self._by_identity.get((cls, identity, step))

    def rows(self, relationship: str, role: int, key: str, step: int | None) -> list[GroundItem]:
        if role != EITHER:
            return list(self._rows.get((relationship, role, key, step), ()))
        return list(
            dict.fromkeys(self.rows(relationship, 0, key, step) + self.rows(relationship, 1, key, step))
        )

    def steps(self) -> list[int]:
        return sorted({step for _, _, step in self._by_identity if step is not None})

    def beside(self, item: GroundItem, arc: Arc, step: int | None) -> Iterable[GroundItem]:
        """The items at `step` that the arc leads to."""
        if arc.role == STEP:
            identities: Iterable[Hashable] = (item.identity,)
        elif not item.participants:
            return self.rows(arc.target, arc.role, item.key, step)
        else:
            identities = roles_keys(item, arc.role)
        return [beside for identity in identities if (beside := self.find(arc.target, identity, step))]

    def admits(self, relationship: Relationship, keys: tuple[str, ...], step: int | None) -> bool:
        """Whether one more row would respect ONCE, and leave each row with time unique at its step."""
        name, participants = relationship.name, relationship.participants
        if step is not None and self.find(name, keys, step):
            return False
        if relationship.symmetric:
            once = any(participant.once for participant in participants)
            return not (once and any(self.rows(name, EITHER, key, step) for key in keys))
        return not any(
            participant.once and self._rows.get((name, role, keys[role], step))
            for role, participant in enumerate(participants)
        )


def roles_keys(row: GroundItem, role: int) -> Iterable[str]:
    return dict.fromkeys(row.participants) if role == EITHER else (row.participants[role],)


@dataclass(frozen=True, repr=False)
class Skeleton:
    """The items of one database and the links between them, without their attributes."""

    schema: Schema
    items: tuple[GroundItem, ...]

    @classmethod
    def of(
        cls,
        schema: Schema,
        entities: Mapping[str, Iterable[Key]],
        relationships: Mapping[str, Mapping[Key, Sequence[str] | Mapping[str, str]]] | None = None,
    ) -> "Skeleton":
        """A skeleton from its items and their links.

        Parameters
        ----------
        schema
            The entities and relationships.
        entities
            Each entity's keys. With time, a key is a `(key, step)` pair.
        relationships
            For each relationship, each row's participants by the row's key: keys in role order, or by entity name.

        Returns
        -------
        Skeleton

        Examples
        --------
        >>> from causaldb import Model, lifted
        >>> schema = Model.parse("ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper)").schema
        >>> items, links = {"Person": ["ann", "bo"], "Paper": ["p"]}, {"Wrote": {"w": ("ann", "p")}}
        >>> print(lifted.Skeleton.of(schema, items, links))
        Person: ann, bo
        Paper: p
        Wrote: w(ann, p)
        """
        _check_classes(entities, [entity.name for entity in schema.entities])
        _check_classes(relationships or {}, [relationship.name for relationship in schema.relationships])
        items = [_item(schema, name, key) for name, keys in entities.items() for key in keys]
        for name, rows in (relationships or {}).items():
            roles = [participant.entity for participant in schema.relationship(name).participants]
            for key, given in rows.items():
                keys = tuple(given[e] for e in roles if e in given) if isinstance(given, Mapping) else given
                if len(keys) != len(roles):
                    raise DataError(f"Row {key} of {name} needs a key for each of {', '.join(roles)}.")
                items.append(_item(schema, name, key)._replace(participants=tuple(keys)))
        return cls(schema, tuple(dict.fromkeys(items)))

    @cached_property
    def index(self) -> Index:
        """The items by class and by neighbour."""
        return Index(self.schema, self.items)

    def __repr__(self) -> str:
        counts = (f"{len(self.of_class(each.name)):,} {each.name}" for each in self.schema.classes)
        return f"<Skeleton of {', '.join(counts)}>"

    def of_class(self, name: str) -> tuple[GroundItem, ...]:
        """The items of one class.

        Parameters
        ----------
        name
            An entity or a relationship.

        Returns
        -------
        tuple of GroundItem

        Examples
        --------
        >>> from causaldb import Model, lifted
        >>> schema = Model.parse("ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper)").schema
        >>> items, links = {"Person": ["ann", "bo"], "Paper": ["p"]}, {"Wrote": {"w": ("ann", "p")}}
        >>> skeleton = lifted.Skeleton.of(schema, items, links)
        >>> [item.key for item in skeleton.of_class("Person")]
        ['ann', 'bo']
        """
        return tuple(self.index.of_class.get(name, ()))

    def item(self, cls: str, name: str) -> GroundItem:
        """Find one item by name.

        Parameters
        ----------
        cls
            An entity or a relationship.
        name
            Its key or, with time, `key@step`.

        Returns
        -------
        GroundItem

        Examples
        --------
        >>> from causaldb import Model, lifted
        >>> schema = Model.parse("ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper)").schema
        >>> items, links = {"Person": ["ann", "bo"], "Paper": ["p"]}, {"Wrote": {"w": ("ann", "p")}}
        >>> skeleton = lifted.Skeleton.of(schema, items, links)
        >>> skeleton.item("Wrote", "w").participants
        ('ann', 'p')
        """
        for item in self.of_class(cls):
            if str(item) == name:
                return item
        raise DataError(f"{cls} has no item {name}.{did_you_mean(name, map(str, self.of_class(cls)))}")

    def __str__(self) -> str:
        return "\n".join(
            f"{cls.name}: " + ", ".join(_spelled(item) for item in items)
            for cls in self.schema.classes
            if (items := self.of_class(cls.name))
        )


def _spelled(item: GroundItem) -> str:
    return f"{item}({', '.join(item.participants)})" if item.participants else str(item)


def _check_classes(names: Iterable[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise DataError(f"Expected one of {', '.join(known)}, not {name}.{did_you_mean(name, known)}")


def _item(schema: Schema, cls: str, key: Key) -> GroundItem:
    if schema.is_timed(cls) != isinstance(key, tuple):
        shape = "a (key, step) pair" if schema.is_timed(cls) else "a key without a step"
        raise DataError(f"An item of {cls} is {shape}, not {key!r}.")
    return GroundItem(cls, *key) if isinstance(key, tuple) else GroundItem(cls, key)


def nth_key(cls: str, number: int) -> str:
    return f"{cls.lower()}{'_' if cls[-1].isdigit() else ''}{number}"


def random_skeleton(
    schema: Schema,
    size: int | Mapping[str, int] = 4,
    *,
    degree: float = 2.0,
    steps: int = 3,
    gaps: float = 0.0,
    random_state: int | random.Random = 0,
) -> Skeleton:
    """`size` keys of each entity, and up to about `degree` rows of a relationship for each key.

    Classes with time have `steps` steps. An entity's item is missing at a step with probability `gaps`,
    and half of a relationship's rows carry over to the next step.

    Parameters
    ----------
    schema
        The classes and their attributes.
    size
        The keys of each entity, or of each by name.
    degree
        About how many of a relationship's rows a key has.
    steps
        Of classes with time.
    gaps
        The probability that an item is missing at a step.
    random_state
        The seed.

    Returns
    -------
    Skeleton

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> len(lifted.random_skeleton(model.schema, 3).of_class("Person"))
    3
    """
    generator = random_state if isinstance(random_state, random.Random) else random.Random(random_state)
    index = Index(schema)
    for entity in schema.entities:
        for number in range(size if isinstance(size, int) else size[entity.name]):
            for step in range(steps) if schema.is_timed(entity.name) else (None,):
                if step is None or generator.random() >= gaps:
                    index.add(GroundItem(entity.name, nth_key(entity.name, number + 1), step))
    for relationship in schema.relationships:
        names: dict[tuple[str, ...], str] = {}
        for step in range(steps) if schema.is_timed(relationship.name) else (None,):
            for keys in dict.fromkeys(_draw_rows(index, relationship, step, degree, generator)):
                if index.admits(relationship, keys, step):
                    key = names.setdefault(keys, nth_key(relationship.name, len(names) + 1))
                    index.add(GroundItem(relationship.name, key, step, keys))
    return Skeleton(schema, tuple(item for items in index.of_class.values() for item in items))


def _draw_rows(
    index: Index, relationship: Relationship, step: int | None, degree: float, generator: random.Random
) -> Iterator[tuple[str, ...]]:
    pools = [
        list(dict.fromkeys(i.key for i in index.of_class[p.entity] if step is None or i.step in (None, step)))
        for p in relationship.participants
    ]
    if not all(pools):
        return
    kept = [
        row.participants
        for row in index.of_class[relationship.name]
        if step is not None and row.step == step - 1 and generator.random() < 0.5
    ]
    yield from (keys for keys in kept if all(key in pool for key, pool in zip(keys, pools, strict=True)))
    for _ in range(round(degree * max(map(len, pools))) - len(kept)):
        keys = tuple(generator.choice(pool) for pool in pools)
        yield tuple(sorted(keys)) if relationship.symmetric else keys
