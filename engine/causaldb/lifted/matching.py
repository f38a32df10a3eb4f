"""Walk a pattern over a skeleton in memory, one item at a time."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from sqlglot import exp

from causaldb.lifted.arc import Arc, alike, spanning_arcs
from causaldb.lifted.skeleton import GroundItem, Index, Skeleton
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Schema

Match = dict[int, GroundItem]
"""The item at each position of a pattern."""
Holds = Callable[[exp.Expr, Match], bool]
"""Whether a condition is true of a match. A skeleton has no values, so only the caller can know."""
Beside = Callable[[GroundItem, Arc, int | None], Iterable[GroundItem]]


class _Move(NamedTuple):
    """How to fill one more position, and what can be checked once it is filled."""

    source: int
    target: int
    arc: Arc
    differs: tuple[int, ...]
    same_key: tuple[int, ...]
    rows: tuple[tuple[int, bool, tuple[tuple[int, int], ...]], ...]
    """A row's position, whether it is symmetric, and its (role, position) links so far."""


class Walk:
    """A pattern, put in order for walking from the position `start`."""

    def __init__(self, schema: Schema, pattern: Pattern, start: int = 0) -> None:
        self.pattern, self.start = pattern, start
        self._timed = any(schema.is_timed(item.cls) for item in pattern.items)
        distinct = {*pattern.distinct, *(alike(pattern.items) if pattern.bridge_burning else ())}
        self._moves: list[_Move] = []
        filled = {start}
        for source, target, arc in spanning_arcs(schema, pattern, start):
            filled.add(target)
            links = [link for link in pattern.links if link.row in filled and link.item in filled]
            new = [link for link in links if target in (link.row, link.item)]
            rows = []
            for row in sorted({link.row for link in new}):
                symmetric = schema.relationship(pattern.items[row].cls).symmetric
                if symmetric or len(new) > 1 or source not in (new[0].row, new[0].item):
                    # A symmetric row is read the same way round at every step.
                    same = _over_time(pattern, row) if symmetric else [row]
                    rows.append((row, symmetric, tuple((k.role, k.item) for k in links if k.row in same)))
            differs = _partners(distinct, target, filled)
            same_key = _partners(pattern.steps, target, filled - {source})
            self._moves.append(_Move(source, target, arc, differs, same_key, tuple(rows)))

    def matches(self, index: Index, item: GroundItem, beside: Beside | None = None) -> Iterator[Match]:
        """Every match with `item` at the start. One dictionary is reused, so read each before the next."""
        if item.step is not None:
            nows = [item.step + self.pattern.items[self.start].lag]
        else:
            nows = (index.steps() or [0]) if self._timed else [0]
        for now in nows:
            yield from self._fill({self.start: item}, 0, now, beside or index.beside)

    def _fill(self, match: Match, done: int, now: int, beside: Beside) -> Iterator[Match]:
        if done == len(self._moves):
            yield match
            return
        move = self._moves[done]
        lag = move.arc.target_lag
        for item in beside(match[move.source], move.arc, None if lag is None else now - lag):
            match[move.target] = item
            if not (move.differs or move.same_key or move.rows) or _fits(match, move):
                yield from self._fill(match, done + 1, now, beside)

    def reached(self, index: Index, head: GroundItem, holds: Holds | None = None) -> list[GroundItem]:
        """The items at the tail, from the head. Without `holds`, every condition is taken to be true."""
        if self.pattern.bridge_burning:
            return self._burn_bridges(index, head)
        tail, conditions = self.pattern.tail, self.pattern.conditions
        return list(
            dict.fromkeys(
                match[tail]
                for match in self.matches(index, head)
                if holds is None or all(holds(condition, match) for condition in conditions)
            )
        )

    def _burn_bridges(self, index: Index, head: GroundItem) -> list[GroundItem]:
        visited: dict[GroundItem, None] = {}
        for now in [head.step] if head.step is not None else (index.steps() or [0]):
            levels, seen = {0: [head]}, {head}
            for move in self._moves:
                step = None if move.arc.target_lag is None else now - move.arc.target_lag
                near = (i for item in levels[move.source] for i in index.beside(item, move.arc, step))
                levels[move.target] = [item for item in dict.fromkeys(near) if item not in seen]
                seen.update(levels[move.target])
            visited.update(dict.fromkeys(levels[self.pattern.tail]))
        return list(visited)


def _partners(pairs: Iterable[tuple[int, int]], position: int, filled: set[int]) -> tuple[int, ...]:
    return tuple(a + b - position for a, b in pairs if position in (a, b) and {a, b} <= filled)


def _over_time(pattern: Pattern, position: int) -> list[int]:
    positions = [position]
    for here in positions:
        positions += [
            a + b - here for a, b in pattern.steps if here in (a, b) and a + b - here not in positions
        ]
    return positions


def _fits(match: Match, move: _Move) -> bool:
    identity = match[move.target].identity
    for other in move.differs:
        if match[other].identity == identity:
            return False
    for other in move.same_key:
        if match[other].identity != identity:
            return False
    for row, symmetric, links in move.rows:
        keys = match[row].participants
        readings = (keys, keys[::-1]) if symmetric else (keys,)
        if not any(all(read[role] == match[at].key for role, at in links) for read in readings):
            return False
    return True


def reached(
    skeleton: Skeleton, pattern: Pattern, head: GroundItem, holds: Holds | None = None
) -> frozenset[GroundItem]:
    """The set of items that a pattern reaches from `head`.

    Parameters
    ----------
    skeleton
        The items and their links.
    pattern
        Such as a rule's.
    head
        The item to start from.
    holds
        Decides the pattern's conditions.

    Returns
    -------
    frozenset of GroundItem

    Examples
    --------
    >>> from causaldb import Model, lifted
    >>> model = Model.parse(
    ...     "ENTITY Person; ENTITY Paper; RELATIONSHIP Wrote(Person, Paper); "
    ...     "[Paper, Wrote, Person].Skill -> [Paper].Score"
    ... )
    >>> items, links = {"Person": ["ann"], "Paper": ["p"]}, {"Wrote": {"w": ("ann", "p")}}
    >>> skeleton = lifted.Skeleton.of(model.schema, items, links)
    >>> paper = skeleton.of_class("Paper")[0]
    >>> [item.key for item in lifted.reached(skeleton, model.rules[0].pattern, paper)]
    ['ann']
    """
    return frozenset(Walk(skeleton.schema, pattern).reached(skeleton.index, head, holds))
