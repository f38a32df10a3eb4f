"""Queries that have DuckDB's meaning -> PostgreSQL's that give the same rows.

Names are resolved here, and each table and column gets one that the server cannot cut short or take for another.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlglot import exp

from causaldb.backends.postgresql import aggregates, scalars
from causaldb.backends.postgresql.values import (
    Value,
    common_type,
    condition,
    converted,
    only,
    ordered,
    sort_key,
)
from causaldb.backends.references import step_of
from causaldb.backends.server import Local

_MOST_COLUMNS = 1600
_RULES = {**scalars.RULES, **aggregates.RULES}


class Field(NamedTuple):
    name: str
    """As the query knows it."""
    value: Callable[[str], exp.Expr]
    """Its SQL on the server, given its table's alias there."""
    type: str


class Relation(NamedTuple):
    rows: exp.Expr
    """What stands after FROM, without an alias."""
    fields: Sequence[Field]


@dataclass
class _Scope:
    translator: "Translator"
    outer: "_Scope | None"
    tables: dict[str, dict[str, Value]] = field(default_factory=dict)
    bare: list[tuple[str, Value]] = field(default_factory=list)
    """The columns that a star or an unqualified name finds."""

    def value(self, node: exp.Expr) -> Value:
        if type(node) not in _RULES:
            raise Local
        return _RULES[type(node)](node, self)

    def column(self, column: exp.Column) -> Value:
        name, table = column.name.lower(), column.table.lower()
        if table:
            found = [self.tables[table][name]] if name in self.tables.get(table, ()) else []
        else:
            found = [value for each, value in self.bare if each.lower() == name]
        if len(found) == 1 and not column.db:
            return Value(found[0].tree.copy(), found[0].type)
        # An unqualified name that is not found here may be one of the SELECT's own aliases.
        if found or self.outer is None or not table or table in self.tables:
            raise Local
        return self.outer.column(column)

    def subquery(self, query: exp.Expr) -> tuple[exp.Query, Sequence[str]]:
        rows, fields = self.translator.query(query, self)
        return rows, [each.type for each in fields]


class Translator:
    """Serves one statement. `table` gives a table that is not one of its steps, or raises Local."""

    def __init__(self, table: Callable[[exp.Table], Relation]) -> None:
        self._table, self._aliases = table, 0
        self._steps: dict[int, Relation] = {}
        self.ctes: list[exp.CTE] = []
        """The steps that it has met, which belong at the statement's top."""

    def query(self, node: exp.Expr, outer: _Scope | None = None) -> tuple[exp.Query, Sequence[Field]]:
        if isinstance(node, exp.Subquery):
            only(node, "this", "alias")
            return self.query(node.this, outer)
        if isinstance(node, exp.Union):
            return self._union(node, outer)
        if not isinstance(node, exp.Select):
            raise Local
        only(
            node,
            "expressions",
            "from_",
            "joins",
            "where",
            "group",
            "having",
            "order",
            "limit",
            "distinct",
            "with_",
        )
        scope, select = _Scope(self, outer), exp.Select()
        if source := node.args.get("from_"):
            select.set("from_", exp.From(this=self._source(source.this, scope)))
        select.set("joins", [self._join(join, scope) for join in node.args.get("joins") or ()])
        for clause, kind in ("where", exp.Where), ("having", exp.Having):
            if test := node.args.get(clause):
                select.set(clause, kind(this=condition(test.this, scope)))
        outputs = [output for each in node.expressions for output in _outputs(each, scope)]
        if node.args.get("distinct") and node.args.get("order"):
            # The server sorts distinct rows only by their very columns.
            outputs = [(name, Value(ordered(value), value.type)) for name, value in outputs]
        names = _server_names([name for name, _ in outputs])
        select.set(
            "expressions",
            [exp.alias_(v.tree, n, quoted=True) for n, (_, v) in zip(names, outputs, strict=True)],
        )
        if group := node.args.get("group"):
            select.set("group", _group(group, node, outputs, scope))
        if order := node.args.get("order"):
            only(order, "expressions")
            keys = [
                sort_key(key, _output(key.this, outputs) or scope.value(key.this))
                for key in order.expressions
            ]
            select.set("order", exp.Order(expressions=keys))
        if limit := node.args.get("limit"):
            only(limit, "expression")
            if not limit.expression.is_int:
                raise Local
            select.set("limit", limit.copy())
        if distinct := node.args.get("distinct"):
            only(distinct)
            select.set("distinct", exp.Distinct())
        return select, [_field(name, n, value.type) for n, (name, value) in zip(names, outputs, strict=True)]

    def _union(self, node: exp.Union, outer: _Scope | None) -> tuple[exp.Query, Sequence[Field]]:
        only(node, "this", "expression", "distinct", "with_")
        sides = [self.query(side, outer) for side in (node.this, node.expression)]
        (_, first), (_, second) = sides
        if len(first) != len(second):
            raise Local
        types = [common_type([a.type, b.type]) for a, b in zip(first, second, strict=True)]
        if any({a.type, b.type} == {"TEXT", "CITEXT"} for a, b in zip(first, second, strict=True)):
            raise Local
        names, selects = _server_names([each.name for each in first]), []
        for rows, fields in sides:
            values = (converted(Value(f.value("u"), f.type), t) for f, t in zip(fields, types, strict=True))
            shown = [exp.alias_(value, name, quoted=True) for value, name in zip(values, names, strict=True)]
            selects.append(exp.select(*shown, copy=False).from_(rows.subquery("u", copy=False), copy=False))
        union = exp.Union(this=selects[0], expression=selects[1], distinct=node.args.get("distinct"))
        return union, [_field(f.name, name, t) for f, name, t in zip(first, names, types, strict=True)]

    def _relation(self, node: exp.Expr) -> Relation:
        if not isinstance(node, exp.Table):
            rows, fields = self.query(node)
            return Relation(exp.Subquery(this=rows), fields)
        only(node, "this", "db", "catalog", "alias")
        if not isinstance(node.this, exp.Identifier):
            raise Local
        if (step := step_of(node)) is None:
            return self._table(node)
        if step.alias_column_names or (isinstance(step.parent, exp.With) and step.parent.recursive):
            raise Local
        if id(step) not in self._steps:
            rows, fields = self.query(step.this)
            name = exp.to_identifier(f"step {len(self.ctes) + 1}")
            self.ctes.append(exp.CTE(this=rows, alias=exp.TableAlias(this=name)))
            self._steps[id(step)] = Relation(exp.Table(this=name.copy()), fields)
        return self._steps[id(step)]

    def _source(self, node: exp.Expr, scope: _Scope) -> exp.Expr:
        rows, fields = self._relation(node)
        self._aliases += 1
        alias, known = f"t{self._aliases}", node.alias_or_name.lower()
        values = [(each.name, Value(each.value(alias), each.type)) for each in fields]
        named = {name.lower(): value for name, value in values}
        if node.alias_column_names or known in scope.tables or len(named) < len(values):
            raise Local
        scope.tables[known] = named
        scope.bare += values
        rows = rows.copy()
        rows.set("alias", exp.TableAlias(this=exp.to_identifier(alias)))
        return rows

    def _join(self, join: exp.Join, scope: _Scope) -> exp.Join:
        only(join, "this", "on", "side", "kind", "using")
        using = [each.name for each in join.args.get("using") or ()]
        if join.kind not in ("", "INNER", "OUTER", "CROSS") or (using and join.side not in ("", "LEFT")):
            raise Local
        earlier = _Scope(self, None, bare=list(scope.bare))
        rows = self._source(join.this, scope)
        on = condition(join.args.get("on") or exp.true(), scope)
        own = _Scope(self, None, bare=scope.bare[len(earlier.bare) :])
        for name in using:
            left, right = earlier.column(exp.column(name)), own.column(exp.column(name))
            if left.type != right.type:
                raise Local
            on = exp.and_(on, left.tree.eq(right.tree))
        merged = {name.lower() for name in using}
        scope.bare = earlier.bare + [(name, value) for name, value in own.bare if name.lower() not in merged]
        return exp.Join(this=rows, on=on, side=join.side or None)


def _outputs(node: exp.Expr, scope: _Scope) -> list[tuple[str, Value]]:
    if isinstance(node, exp.Star):
        only(node)
        return scope.bare
    if isinstance(node, exp.Column) and isinstance(node.this, exp.Star):
        only(node.this)
        if (table := scope.tables.get(node.table.lower())) is None:
            raise Local
        spelled = {name.lower(): name for name, _ in scope.bare}
        return [(spelled[name], value) for name, value in table.items()]
    value = scope.value(node.unalias())
    # The server would take either for text, whatever is done with it later.
    type_ = {"QUOTED": "TEXT", "NULL": "BIGINT"}.get(value.type, value.type)
    name = node.alias or (node.name if isinstance(node, exp.Column) else "")
    return [(name, Value(converted(value, type_), type_))]


def _output(node: exp.Expr, outputs: Sequence[tuple[str, Value]]) -> Value | None:
    """The column of the result that a name or a number in GROUP BY or ORDER BY stands for."""
    found = []
    if isinstance(node, exp.Literal):
        found = [outputs[int(node.name) - 1][1]] if node.is_int and 0 < int(node.name) <= len(outputs) else []
        if not found:
            raise Local
    elif isinstance(node, exp.Column) and not node.table:
        found = [value for name, value in outputs if name.lower() == node.name.lower()]
    if len(found) > 1 or (found and not found[0].tree.find(exp.Column, exp.Star)):
        raise Local  # The server would take a constant for a column's number.
    return Value(found[0].tree.copy(), found[0].type) if found else None


def _group(
    group: exp.Group, select: exp.Select, outputs: Sequence[tuple[str, Value]], scope: _Scope
) -> exp.Group:
    only(group, "expressions", "all")
    plain = [each.unalias() for each in select.expressions if not each.find(exp.AggFunc, exp.Window)]
    keys = []
    for key in plain if group.args.get("all") else group.expressions:
        is_column = isinstance(key, exp.Column) and any(
            name.lower() == key.name.lower() for name, _ in scope.bare
        )
        value = (None if is_column else _output(key, outputs)) or scope.value(key)
        if not value.tree.find(exp.Column):
            raise Local
        keys.append(value.tree)
    return exp.Group(expressions=keys)


def _server_names(names: Sequence[str]) -> list[str]:
    if len(names) > _MOST_COLUMNS:
        raise Local
    is_plain = len(set(names)) == len(names) and all(re.fullmatch(r"[ -~]{1,60}", name) for name in names)
    return list(names) if is_plain else [f"c{at}" for at in range(len(names))]


def _field(name: str, on_server: str, type_: str) -> Field:
    return Field(name, lambda alias: exp.column(on_server, alias, quoted=True), type_)
