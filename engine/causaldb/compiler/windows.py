"""A row for each stretch of steps that an item began, whether or not it stayed to the end."""

from collections.abc import Iterable, Mapping

from sqlglot import exp

from causaldb.compiler import tables, trees
from causaldb.compiler.scope import Scope, Statement
from causaldb.compiler.values import ONE, STEP, Field, Lookup, Value, calc, identity, key
from causaldb.model.model import Model
from causaldb.model.schema import Schema


class _Ends(Scope):
    """An item's row at the first step, moved to the last. Only its time and its step change."""

    def __init__(self, statement: Statement, cls: str, lags: Iterable[int]) -> None:
        super().__init__(statement, cls, "t", both_ways=False)
        self._lags = sorted(set(lags) - {0})

    def table(self) -> exp.Query:
        model, rows, step = self.statement.model, super().table(), trees.column(STEP)
        declared = model.schema.entity(self.cls)
        assert declared.time is not None
        times = {"time": exp.Min(this=trees.column(declared.time))}
        steps = self.statement.step("steps with rows", trees.select(times, rows, by={STEP: step}))
        # A step with no rows at all is no dropout: no stretch runs through it.
        last = trees.column(STEP, "e")
        through = [
            trees.join(steps, f"e{lag}", [trees.column(STEP, f"e{lag}").eq(last - lag)]) for lag in self._lags
        ]
        shown = trees.columns([STEP, "time"], "e") | {"first": last - self._lags[-1]}
        ends = self.statement.step("ends", trees.select(shown, steps, "e", joins=through))
        moved = {declared.time: trees.column("time", "e"), STEP: last}
        on = [trees.column("first", "e").eq(trees.column(STEP, "s"))]
        kept = trees.columns(tables.stored_columns(model, declared), "s")
        return trees.select(kept | moved, rows, joins=[trees.join(ends, "e", on)])


def windows(
    model: Model, cls: str, lags: Iterable[int], outputs: Mapping[str, Value], entry: str | None = None
) -> exp.Select:
    """Values are read as from the last step. `entry` names a column for the step of the item's first row."""
    statement = Statement(model)
    scope = _Ends(statement, cls, lags)
    shown = {name: scope.value(value) for name, value in outputs.items()}
    if entry:
        every, parts = statement.scope(cls), key(model.schema, cls)
        by = dict(zip(trees.numbered("k", len(parts)), every.values(parts), strict=True))
        first = trees.select({"first": exp.Min(this=every.value(Field(STEP)))}, every.table(), "t", by=by)
        shown[entry] = trees.column("first", scope.attach(statement.step("entries", first), parts))
    return statement.finish(scope.select(shown))


def at_end(schema: Schema, cls: str, value: Value) -> Value:
    """Of the item's own row at the last step. NULL if it has none."""
    return Lookup(cls, identity(schema, cls), identity(schema, cls), value)


def as_last_seen(schema: Schema, cls: str, value: Value) -> Value:
    """Of that row or, for an item that left, of its first row as moved to the last step."""
    stayed = calc(trees.is_known, at_end(schema, cls, ONE))
    return calc(trees.when, stayed, at_end(schema, cls, value), value)
