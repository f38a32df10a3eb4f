"""Patterns -> join chains. A pattern reaches a set: an item that is matched twice counts once."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.aggregates import Select
from causaldb.compiler.values import STEP, Field, Read, all_roles, identity, key, needs_only_its_key, role_key
from causaldb.model.dates import as_sql
from causaldb.model.expressions import substitute
from causaldb.model.pattern import Pattern, alias, position
from causaldb.model.schema import Attribute, Relationship
from causaldb.plan.route import determined, part

if TYPE_CHECKING:
    from causaldb.compiler.scope import Scope, Statement


@dataclass(frozen=True)
class Reach:
    """A FROM clause with one row for each head and each item that it reaches."""

    head: Sequence[exp.Expr]
    tail: "Scope"
    conditions: Callable[[Pattern], tuple[exp.Expr, ...]]
    """What is still to be tested of a pattern with this shape."""
    select: Select


def reach(statement: "Statement", pattern: Pattern, stepped: bool = False) -> Reach:
    """With `stepped`, an untimed head is followed by the step of the timed items."""
    schema = statement.schema
    if _reaches_once(statement, pattern):
        chain = _Chain(statement, pattern, optional=[0] if pattern.tail else [])
        return Reach(chain.head(stepped), chain.scope(pattern.tail), chain.conditions, chain.select)
    tail = statement.scope(pattern.tail_class)
    ends = tail.values(identity(schema, pattern.tail_class))
    on = trees.equal(ends, trees.columns(trees.numbered("t", len(ends)), "p").values())
    head = trees.columns(trees.numbered("h", len(identity(schema, pattern.head_class)) + stepped), "p")
    table = statement.stored.pairs.get((pattern, stepped)) or statement.step(
        f"{pattern.tail_class} of {pattern.head_class}", pairs(statement, pattern, stepped, dangling=True)
    )

    def select(
        outputs: Mapping[str, exp.Expr], where: Sequence[exp.Expr], by: Mapping[str, exp.Expr] | None
    ) -> exp.Select:
        joins = [trees.join(tail.table(), tail.alias, on), *tail.joins()]
        return trees.select(outputs, table, "p", joins=joins, where=where, by=by)

    def conditions(narrower: Pattern) -> tuple[exp.Expr, ...]:
        """Its pairs may be these, less each head's pair with itself."""
        if narrower.distinct == pattern.distinct:
            return ()
        return (exp.not_(trees.all_of(trees.equal(list(head.values())[: len(ends)], ends))),)

    return Reach(list(head.values()), tail, conditions, select)


def pairs(
    statement: "Statement", pattern: Pattern, stepped: bool = False, *, dangling: bool = False
) -> exp.Select:
    """Each head's identity (h0, h1, ...) with that of each item that it reaches (t0, t1, ...).

    With `dangling`, keys at either end are not looked up, so some may name no item.
    """
    if pattern.bridge_burning:
        return _burning(statement, pattern)
    chain = _Chain(statement, pattern, optional=[0, pattern.tail] if dangling else [])
    ends = {"h": chain.head(stepped), "t": chain.identity(pattern.tail)}
    outputs = {f"{end}{index}": value for end, values in ends.items() for index, value in enumerate(values)}
    query = chain.select(outputs, chain.conditions(pattern), None)
    return query if _reaches_once(statement, pattern) else query.distinct(copy=False)


def _reaches_once(statement: "Statement", pattern: Pattern) -> bool:
    known = determined(statement.schema, pattern, [0, pattern.tail])
    return len(known) == len(pattern.items) and not pattern.bridge_burning


def _burning(statement: "Statement", pattern: Pattern) -> exp.Select:
    """Bridge burning: each position's items, less all that earlier positions of that class reach."""
    schema = statement.schema
    heads = trees.numbered("h", len(identity(schema, pattern.head_class)))
    start = pairs(statement, Pattern(pattern.items[:1]))
    levels = [statement.step(pattern.head_class, start)]
    for before, at in pairwise(range(len(pattern.items))):
        edge = pairs(statement, part(pattern, before, at, {before, at}))
        width, ends = (len(identity(schema, pattern.items[i].cls)) for i in (before, at))
        on = [trees.column(f"t{i}", "s").eq(trees.column(f"h{i}", "e")) for i in range(width)]
        outputs = trees.columns(heads, "s") | trees.columns(trees.numbered("t", ends), "e")
        level: exp.Query = trees.select(outputs, levels[-1], joins=[trees.join(edge, "e", on)], distinct=True)
        for earlier in range(at):
            if pattern.items[earlier] == pattern.items[at]:
                level = level.except_(trees.select(None, levels[earlier]))
        levels.append(statement.step(pattern.items[at].cls, level))
    return trees.select(None, levels[-1])


class _Chain:
    """A table for each position of a pattern. A foreign key's row and its own entity share one."""

    def __init__(self, statement: "Statement", pattern: Pattern, optional: Collection[int]) -> None:
        """The entities at `optional` positions are joined only if a column of theirs is needed."""
        self._statement, self._schema, self._pattern = statement, statement.schema, pattern
        self._home = list(range(len(pattern.items)))
        for row, role, item in pattern.links:
            if role == self._schema.relationship(pattern.items[row].cls).own:
                merged = (self._home[row], self._home[item])
                self._home = [min(merged) if at in merged else at for at in self._home]
        self._scopes: dict[int, Scope] = {}
        columns = (column for condition in pattern.conditions for column in condition.find_all(exp.Column))
        needed = {
            position(each)
            for each in columns
            if not needs_only_its_key(statement.model, self._attribute(each))
        }
        self._optional = set()
        for at, each in enumerate(pattern.items):
            linked = any(link.item == at for link in pattern.links) and self._home.count(self._home[at]) == 1
            if at in optional and linked and not self._schema.is_timed(each.cls):
                self._optional.add(at)
            if at not in self._optional or at in needed:
                self.scope(at)

    def scope(self, at: int) -> "Scope":
        home = self._home[at]
        if home not in self._scopes:
            self._scopes[home] = self._statement.scope(
                self._pattern.items[home].cls, alias(home), both_ways=True
            )
        return self._scopes[home]

    def identity(self, at: int) -> list[exp.Expr]:
        timed = self._schema.is_timed(self._pattern.items[at].cls)
        return [*self._key(at), *([self.scope(at).value(Field(STEP))] if timed else [])]

    def head(self, stepped: bool) -> list[exp.Expr]:
        return [*self.identity(0), *(self._steps()[:1] if stepped else [])]

    def conditions(self, pattern: Pattern) -> tuple[exp.Expr, ...]:
        def bound(column: exp.Column) -> exp.Expr:
            at, attribute = position(column), self._attribute(column)
            if at in self._optional and needs_only_its_key(self._statement.model, attribute):
                row, role = next((row, role) for row, role, item in pattern.links if item == at)
                return self.scope(row).of_item(
                    attribute, role_key(self._schema, pattern.items[row].cls, role)
                )
            return self.scope(at).value(Read(attribute))

        return tuple(
            substitute(as_sql(condition, self._attribute), bound) for condition in pattern.conditions
        )

    def _attribute(self, column: exp.Column) -> Attribute:
        return self._statement.model.attribute(self._pattern.items[position(column)].cls, column.name)

    def select(
        self, outputs: Mapping[str, exp.Expr], where: Sequence[exp.Expr], by: Mapping[str, exp.Expr] | None
    ) -> exp.Select:
        predicates = [
            test
            for test in self._predicates()
            if not (isinstance(test, exp.EQ) and test.this == test.expression)
        ]
        first, *others = scopes = [self._scopes[at] for at in sorted(self._scopes)]
        order = {scope.alias: index for index, scope in enumerate(scopes)}
        last = [max(order[c.table] for c in test.find_all(exp.Column)) for test in predicates]
        placed = [
            [test for test, at in zip(predicates, last, strict=True) if at == i] for i in range(len(scopes))
        ]
        sides = [join for scope in scopes for join in scope.joins()]
        joins = [trees.join(s.table(), s.alias, on) for s, on in zip(others, placed[1:], strict=True)]
        return trees.select(
            outputs, first.table(), first.alias, joins=[*joins, *sides], where=[*placed[0], *where], by=by
        )

    def _key(self, at: int) -> list[exp.Expr]:
        if self._home[at] in self._scopes:
            return self.scope(at).values(key(self._schema, self._pattern.items[at].cls))
        return next(self._role(row, role) for row, role, item in self._pattern.links if item == at)

    def _role(self, row: int, role: int) -> list[exp.Expr]:
        return self.scope(row).values(role_key(self._schema, self._pattern.items[row].cls, role))

    def _who(self, at: int) -> list[exp.Expr]:
        """What two items are compared by. Rows that link the same participants are the same link."""
        cls = self._pattern.items[at].cls
        return (
            self._key(at)
            if self._schema.is_entity(cls)
            else self.scope(at).values(all_roles(self._schema, cls))
        )

    def _steps(self) -> list[exp.Expr]:
        """The head's step, as each timed item has it."""
        steps = []
        for at, item in enumerate(self._pattern.items):
            if self._schema.is_timed(item.cls):
                step = self.scope(at).value(Field(STEP))
                steps.append(step + item.lag if item.lag else step)
        return list(dict.fromkeys(steps))

    def _predicates(self) -> list[exp.Expr]:
        pattern, predicates = self._pattern, []
        for at, item in enumerate(pattern.items):
            if self._schema.is_entity(item.cls):
                continue
            relationship = self._schema.relationship(item.cls)
            linked = {role: end for row, role, end in pattern.links if row == at}
            for role in range(len(relationship.participants)):
                if role == relationship.own:
                    continue
                if role in linked:
                    predicates += trees.equal(self._role(at, role), self._key(linked[role]))
                elif relationship.own is not None:
                    predicates += map(trees.is_known, self._role(at, role))
        for later, earlier in pattern.steps:
            if not self._schema.is_series(pattern.items[later].cls):
                predicates += trees.equal(self._who(later), self._who(earlier))
        steps = self._steps()
        predicates += [steps[0].eq(other) for other in steps[1:]]
        for a, b in pattern.distinct:
            first, second, cls = self._who(a), self._who(b), self._schema.item_class(pattern.items[a].cls)
            turned = [*second[len(second) // 2 :], *second[: len(second) // 2]]
            for other in [second, turned] if isinstance(cls, Relationship) and cls.symmetric else [second]:
                predicates.append(exp.or_(*(x.neq(y) for x, y in zip(first, other, strict=True))))
        return predicates
