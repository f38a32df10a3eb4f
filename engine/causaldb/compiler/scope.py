"""Values -> SELECT statements. Aggregates that follow one pattern share one scan and one GROUP BY."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from sqlglot import exp

from causaldb.compiler import tables, trees
from causaldb.compiler.aggregates import Request, aggregate
from causaldb.compiler.joins import reach
from causaldb.compiler.values import (
    ROW,
    STEP,
    Calc,
    Field,
    Joined,
    Lookup,
    Over,
    Read,
    Value,
    definition,
    identity,
)
from causaldb.errors import ModelError
from causaldb.model.dates import as_sql
from causaldb.model.expressions import passes_nan
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern
from causaldb.model.schema import Attribute
from causaldb.plan.route import determined, with_self


@dataclass(frozen=True)
class Stored:
    """Work done earlier, which a statement reads in place of doing it again."""

    values: Mapping[tuple[str, Value], tuple[exp.Table, str]] = field(default_factory=dict)
    """By class: a table with the items' identities in k0, k1, ..., and the value's column."""
    pairs: Mapping[tuple[Pattern, bool], trees.Source] = field(default_factory=dict)


class Statement:
    """One SQL statement being built, as a list of named steps."""

    def __init__(self, model: Model, stored: Stored | None = None) -> None:
        self.model, self.schema, self.stored = model, model.schema, stored or Stored()
        self._steps: dict[exp.Query, str] = {}

    def scope(self, cls: str, alias: str = "t", *, both_ways: bool = False) -> "Scope":
        return Scope(self, cls, alias, both_ways)

    def step(self, purpose: str, query: exp.Query) -> exp.Table:
        name = self._steps.setdefault(query, f"step {len(self._steps) + 1}: {purpose}"[:60])
        return exp.Table(this=exp.to_identifier(name, quoted=True))

    def finish(self, query: exp.Select) -> exp.Select:
        steps = [
            exp.CTE(this=step.copy(), alias=exp.TableAlias(this=exp.to_identifier(name, quoted=True)))
            for step, name in self._steps.items()
        ]
        if steps:
            query.set("with_", exp.With(expressions=steps))
        return query


@dataclass
class _Side:
    """A table LEFT JOINed to a scope."""

    alias: str
    on: list[exp.Expr]
    table: "Scope | trees.Source | exp.Query | None" = None
    requests: dict[Over, str] = field(default_factory=dict)


class Scope:
    """One class's table inside a SELECT, and the joins that the values asked of it need."""

    def __init__(self, statement: Statement, cls: str, alias: str, both_ways: bool) -> None:
        self.statement, self.cls, self.alias, self._both_ways = statement, cls, alias, both_ways
        self._sides: dict[object, _Side] = {}
        self._numbered = self._stepped = False
        self._names = count(1)

    def value(self, value: Value) -> exp.Expr:
        stored = self.statement.stored.values
        if stored and (self.cls, value) in stored:
            table, name = stored[self.cls, value]
            return trees.column(name, self.attach(table, identity(self.statement.schema, self.cls)))
        match value:
            case Field(name):
                self._numbered |= name == ROW
                self._stepped |= name == STEP
                return trees.column(name, self.alias)
            case Read(attribute):
                return self._read(attribute)
            case Calc(template, arguments):
                return _filled(template, self.values(arguments))
            case Lookup():
                return self._lookup(value)
            case Over():
                return self._over(value)
            case Joined(table, by, name):
                return trees.column(name, self.attach(table, by))

    def values(self, values: Sequence[Value]) -> list[exp.Expr]:
        return [self.value(value) for value in values]

    def of_item(self, attribute: Attribute, key: Sequence[Value]) -> exp.Expr:
        """An attribute that `needs_only_its_key`, of the item with this key. That item's table is not read."""
        if stored := self.statement.stored.values.get((attribute.owner, Read(attribute))):
            return trees.column(stored[1], self.attach(stored[0], key))
        over = definition(self.statement.model, attribute)
        assert isinstance(over, Over)
        return self.value(replace(over, group=tuple(key)))

    def attach(self, table: trees.Source | exp.Query, by: Sequence[Value]) -> str:
        """The alias of a table that has at most one row for each k0, k1, ..., joined where they equal `by`."""
        side = self._keyed((table, tuple(by)), by)
        side.table = table
        return side.alias

    def select(self, outputs: Mapping[str, exp.Expr], where: Sequence[exp.Expr] = ()) -> exp.Select:
        return trees.select(outputs, self.table(self._stepped), self.alias, joins=self.joins(), where=where)

    def table(self, stepped: bool = True) -> trees.Source | exp.Query:
        return tables.rows(
            self.statement.model,
            self.cls,
            self.statement.step,
            numbered=self._numbered,
            both_ways=self._both_ways,
            stepped=stepped,
        )

    def joins(self) -> list[exp.Join]:
        joins = []
        for side in self._sides.values():
            if isinstance(side.table, Scope):
                joins += [trees.join(side.table.table(), side.alias, side.on, "LEFT"), *side.table.joins()]
            else:
                joins.append(trees.join(side.table or self._aggregated(side), side.alias, side.on, "LEFT"))
        return joins

    def _read(self, attribute: Attribute) -> exp.Expr:
        value = self._recorded(attribute)
        if not attribute.missing:
            return value
        codes = attribute.missing
        if attribute.kind == "text":
            return trees.when(exp.not_(value.isin(*(exp.convert(str(code)) for code in codes))), value)
        return trees.when(exp.not_(value.isin(*map(exp.convert, codes))), value)

    def _recorded(self, attribute: Attribute) -> exp.Expr:
        model = self.statement.model
        if attribute.latent:
            raise ModelError(f"{attribute} is latent, so its values cannot be read.")
        if aggregated := definition(model, attribute):
            return self.value(aggregated)
        if attribute.expression is None:
            value: exp.Expr = trees.column(attribute.name, self.alias)
        else:
            plain = as_sql(attribute.expression, lambda column: model.attribute(attribute.owner, column.name))
            value, written = exp.paren(plain), plain.find_all(exp.Column)
            for source, column in zip(written, list(value.this.find_all(exp.Column)), strict=True):
                part = self.value(Read(model.attribute(attribute.owner, column.name)))
                # DuckDB writes out NULLIF's argument twice, so tests within tests would double at each step.
                is_needless = isinstance(part, exp.Nullif) and attribute.kind == "real" and passes_nan(source)
                column.replace(part.this if is_needless else part)
        if attribute.kind == "real":
            # SQL engines hold that NaN > 0.
            return exp.Nullif(this=value, expression=trees.literal(float("nan")))
        return value

    def _lookup(self, lookup: Lookup) -> exp.Expr:
        name = (lookup.cls, lookup.by, lookup.on)
        if name not in self._sides:
            by = self.values(lookup.by)
            scope = Scope(self.statement, lookup.cls, f"{self.alias}_{next(self._names)}", both_ways=True)
            self._sides[name] = _Side(scope.alias, trees.equal(scope.values(lookup.on), by), scope)
        found = self._sides[name].table
        assert isinstance(found, Scope)
        value = found.value(lookup.inner)
        return value if _keeps_null(value) else trees.when(trees.is_known(found.value(lookup.on[0])), value)

    def _over(self, over: Over) -> exp.Expr:
        schema, shape, head = self.statement.schema, over.pattern, over.pattern.head_class
        if len(determined(schema, shape, [0, shape.tail])) == len(shape.items):
            shape = replace(shape, conditions=())
        elif schema.is_entity(head) and not (shape.bridge_burning or schema.is_timed(head)):
            # One list of pairs serves with and without each head itself, where a key alone tells them apart.
            shape = with_self(shape)
        ranked = (over.pattern, over.inner) if over.function == "NTH" else None
        side = self._keyed((shape, over.group, ranked), over.group or identity(schema, self.cls))
        name = side.requests.setdefault(over, f"{over.function.lower()}_{len(side.requests) + 1}")
        return trees.column(name, side.alias)

    def _keyed(self, name: object, by: Sequence[Value]) -> _Side:
        if name not in self._sides:
            mine, alias = self.values(by), f"{self.alias}_{next(self._names)}"
            theirs = trees.columns(trees.numbered("k", len(by)), alias).values()
            self._sides[name] = _Side(alias, trees.equal(theirs, mine))
        return self._sides[name]

    def _aggregated(self, side: _Side) -> exp.Table:
        first = min(side.requests, key=lambda over: len(over.pattern.distinct))
        stepped = len(side.on) > len(identity(self.statement.schema, first.pattern.head_class))
        found = reach(self.statement, first.pattern, stepped)
        conditions = {
            pattern: found.conditions(pattern) for pattern in dict.fromkeys(o.pattern for o in side.requests)
        }
        values = {
            inner: found.tail.value(inner) for inner in dict.fromkeys(over.inner for over in side.requests)
        }
        requests = {
            name: Request(over.function, values[over.inner], conditions[over.pattern], over.rank)
            for over, name in side.requests.items()
        }
        purpose = f"{first.pattern.tail_class} by {first.pattern.head_class}"
        return self.statement.step(purpose, aggregate(requests, found.head, found.select))


def frame(
    model: Model,
    cls: str,
    outputs: Mapping[str, Value],
    where: Sequence[Value] = (),
    stored: Stored | None = None,
) -> exp.Select:
    """One row for each item of a class."""
    statement = Statement(model, stored)
    scope = statement.scope(cls)
    shown = {name: scope.value(value) for name, value in outputs.items()}
    return statement.finish(scope.select(shown, scope.values(where)))


def _filled(template: exp.Expr, arguments: Sequence[exp.Expr]) -> exp.Expr:
    def fill(node: exp.Expr) -> exp.Expr:
        slot = node.this if isinstance(node, exp.Paren) else node
        if not isinstance(slot, exp.Placeholder):
            return node
        argument = arguments[int(slot.name)].copy()
        loose = isinstance(argument, exp.Binary | exp.Predicate | exp.Not | exp.Neg)
        return exp.Paren(this=argument) if loose else argument

    return template.transform(fill)


def _keeps_null(value: exp.Expr) -> bool:
    """Whether an expression is plainly NULL when the row that it reads is absent."""
    while isinstance(value, exp.Cast | exp.Nullif | exp.Paren):
        value = value.this
    return isinstance(value, exp.Column)
