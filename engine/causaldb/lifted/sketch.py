"""A skeleton that grows as patterns are walked over it, so that a search can try every way they overlap."""

from collections.abc import Iterator
from itertools import count, islice, product

from causaldb.lifted.arc import EITHER, STEP, Arc
from causaldb.lifted.matching import Match, Walk
from causaldb.lifted.skeleton import GroundItem, Index, Skeleton, nth_key, roles_keys
from causaldb.model.schema import Relationship, Schema


class OutOfMoves(Exception):
    """The search has used its budget."""


class Sketch(Index):
    """What a generator here adds is there until it is next resumed."""

    def __init__(self, schema: Schema, perspective: str, moves: float = float("inf")) -> None:
        super().__init__(schema)
        self.moves, self.earlier = moves, False
        self._perspective = perspective
        self._step = 0 if schema.is_timed(perspective) else None

    def bases(self) -> Iterator[GroundItem]:
        """Each shape that a first item can have: a row may name one item in two roles."""
        if self.schema.is_entity(self._perspective):
            yield from self._with(GroundItem(self._perspective, nth_key(self._perspective, 1), self._step))
        else:
            yield from self._new_rows(self.schema.relationship(self._perspective), {}, self._step)

    def lay(self, walk: Walk, start: GroundItem, end: GroundItem | None = None) -> Iterator[Match]:
        """Every way to match the walk from `start`, with old items and new, and with `end` at its tail."""
        for match in walk.matches(self, start, self._beside_or_new):
            if end is None or match[walk.pattern.tail] == end:
                yield match

    def steps(self) -> list[int]:
        """The steps in use and, if `earlier` is set, the one before them."""
        used = super().steps()[::-1]
        return [*used, used[-1] - 1] if used and self.earlier else used

    def skeleton(self) -> Skeleton:
        return Skeleton(self.schema, tuple(item for items in self.of_class.values() for item in items))

    def _beside_or_new(self, item: GroundItem, arc: Arc, step: int | None) -> Iterator[GroundItem]:
        if arc.inward > 0:
            relationship = self.schema.relationship(arc.target)
            yield from self.beside(item, arc, step)
            yield from self._new_rows(relationship, {0 if arc.role == EITHER else arc.role: item.key}, step)
        elif arc.role != STEP:
            for key in roles_keys(item, arc.role):
                yield from self._with(GroundItem(arc.target, key, step))
        elif beside := self.find(item.cls, item.identity, step):
            yield beside
        elif item.participants:
            relationship = self.schema.relationship(item.cls)
            yield from self._new_rows(relationship, dict(enumerate(item.participants)), step)
        else:
            yield from self._with(item._replace(step=step))

    def _with(self, *items: GroundItem) -> Iterator[GroundItem]:
        """Yields the last of the items, with all of them in place."""
        self.moves -= 1
        if self.moves < 0:
            raise OutOfMoves
        new = [item for item in dict.fromkeys(items) if not self.find(item.cls, item.identity, item.step)]
        for item in new:
            self.add(item)
        yield items[-1]
        for item in reversed(new):
            self.remove_last(item.cls)

    def _new_rows(
        self, relationship: Relationship, fixed: dict[int, str], step: int | None
    ) -> Iterator[GroundItem]:
        entities = [participant.entity for participant in relationship.participants]
        choices = []
        for role, entity in enumerate(entities):
            if role in fixed:
                choices.append([fixed[role]])
                continue
            known = list(dict.fromkeys(item.key for item in self.of_class[entity]))
            unfixed = sum(e == entity and r not in fixed for r, e in enumerate(entities[: role + 1]))
            fresh = (key for n in count(1) if (key := nth_key(entity, n)) not in known)
            choices.append([*list(islice(fresh, unfixed))[::-1], *known])
        rows = self.of_class[relationship.name]
        for keys in product(*choices):
            if not self.admits(relationship, keys, step):
                continue
            earlier = [row.key for row in rows if step is not None and row.participants == keys]
            key = earlier[0] if earlier else nth_key(relationship.name, len({row.key for row in rows}) + 1)
            members = (self._member(entity, k, step) for entity, k in zip(entities, keys, strict=True))
            yield from self._with(*members, GroundItem(relationship.name, key, step, keys))

    def _member(self, entity: str, key: str, step: int | None) -> GroundItem:
        if not self.schema.is_timed(entity):
            return GroundItem(entity, key)
        if step is not None:
            return GroundItem(entity, key, step)
        return next((item for item in self.of_class[entity] if item.key == key), GroundItem(entity, key, 0))
