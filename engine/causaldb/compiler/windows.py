"""A row for each stretch of steps that an item began, whether or not it stayed to the end."""

from collections.abc import Iterable, Mapping, Sequence

from sqlglot import exp

from causaldb.compiler import tables, trees
from causaldb.compiler.scope import Scope, Statement
from causaldb.compiler.values import ONE, STEP, Lookup, Value, calc, follow, identity
from causaldb.model.model import Model
from causaldb.model.schema import Schema
from causaldb.plan.route import step_back


class _Ends(Scope):
    """An item's row at the first step, moved to the last. Only its time and its step change."""

    def __init__(self, statement: Statement, cls: str, lags: Iterable[int]) -> None:
        super().__init__(statement, cls, "t", both_ways=False)
        self._lags = sorted(set(lags) - {0})

    def ends(self) -> exp.Table:
        """The steps at which a stretch can end. A step with no rows at all is no dropout: none runs through it."""
        times = {"time": exp.Min(this=trees.column(str(self.statement.schema.entity(self.cls).time)))}
        steps = trees.select(times, super().table(), by=trees.columns([STEP]))
        named, last = self.statement.step("steps with rows", steps), trees.column(STEP, "e")
        through = [
            trees.join(named, f"e{lag}", [trees.column(STEP, f"e{lag}").eq(last - lag)]) for lag in self._lags
        ]
        shown = trees.columns([STEP, "time"], "e") | {"first": last - self._lags[-1]}
        return self.statement.step("ends", trees.select(shown, named, "e", joins=through))

    def table(self, stepped: bool = True) -> exp.Query:
        model = self.statement.model
        declared = model.schema.entity(self.cls)
        moved = {str(declared.time): trees.column("time", "e"), STEP: trees.column(STEP, "e")}
        on = [trees.column("first", "e").eq(trees.column(STEP, "s"))]
        kept = trees.columns(tables.stored_columns(model, declared), "s")
        return trees.select(kept | moved, super().table(), joins=[trees.join(self.ends(), "e", on)])


def windows(
    model: Model, cls: str, lags: Sequence[int], outputs: Mapping[str, Value], entry: str | None = None
) -> exp.Select:
    """Values are read as from the last step. `entry` names a column for the step of the item's first row.

    What is read of the item's own rows is computed once, and each lag joins only the steps that it can meet.
    """
    statement, parts = Statement(model), identity(model.schema, cls)
    scope, every = _Ends(statement, cls, lags), statement.scope(cls)
    keys = dict(zip(trees.numbered("k", len(parts)), every.values(parts), strict=True))
    lookups = [at_end(model.schema, cls, ONE)]
    lookups += [follow(model.schema, step_back(cls, lag), ONE) for lag in range(1, max(lags) + 2)]
    backs = {each.by: lag for lag, each in enumerate(lookups) if isinstance(each, Lookup)}
    own = {n: v for n, v in outputs.items() if isinstance(v, Lookup) and v.cls == cls and v.by in backs}
    inner = {value: f"v{at}" for at, value in enumerate(dict.fromkeys(each.inner for each in own.values()))}
    rows = statement.step(
        f"{cls} rows", every.select(keys | {name: every.value(v) for v, name in inner.items()})
    )
    *item, step = keys
    shown = {name: scope.value(value) for name, value in outputs.items() if name not in own}
    for by in dict.fromkeys(each.by for each in own.values()):
        met = trees.join(scope.ends(), "e", [trees.column(step, "s").eq(trees.column(STEP, "e") - backs[by])])
        side = scope.attach(trees.select(trees.columns([*keys, *inner.values()], "s"), rows, joins=[met]), by)
        shown |= {name: trees.column(inner[each.inner], side) for name, each in own.items() if each.by == by}
    if entry:
        first = trees.select({"first": exp.Min(this=trees.column(step))}, rows, by=trees.columns(item))
        shown[entry] = trees.column("first", scope.attach(first, parts[:-1]))
    return statement.finish(scope.select(shown))


def at_end(schema: Schema, cls: str, value: Value) -> Value:
    """Of the item's own row at the last step. NULL if it has none."""
    return Lookup(cls, identity(schema, cls), identity(schema, cls), value)


def as_last_seen(schema: Schema, cls: str, value: Value) -> Value:
    """Of that row or, for an item that left, of its first row as moved to the last step."""
    stayed = calc(trees.is_known, at_end(schema, cls, ONE))
    return calc(trees.when, stayed, at_end(schema, cls, value), value)
