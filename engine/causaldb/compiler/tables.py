"""The rows of a class, as SQL: its source, read both ways if symmetric, with steps and row numbers."""

from collections.abc import Callable

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.values import ROW, STEP, text_as, text_as_number, text_as_time
from causaldb.errors import ModelError
from causaldb.model.model import Model
from causaldb.model.schema import Entity, Relationship, Schema
from causaldb.model.time_units import LENGTHS, MONTHS, SECONDS, unit_of


def source(schema: Schema, cls: str) -> trees.Source:
    table = schema.holder(cls).source
    if table is None:
        raise ModelError(f"{cls} has no table. Say where its rows are, with FROM.")
    return table


def rows(
    model: Model,
    cls: str,
    step: Callable[[str, exp.Query], exp.Table],
    *,
    numbered: bool,
    both_ways: bool,
    stepped: bool = True,
) -> trees.Source | exp.Query:
    """`step` names a query that the result reads. `both_ways` turns each row of a symmetric relationship, too."""
    declared, table = model.schema.holder(cls), source(model.schema, cls)
    added: dict[str, exp.Expr] = {}
    joins = []
    if declared.time is not None and stepped:
        time = time_of(model.schema, declared.name, declared.time)
        every = model.schema.every
        if every is None:
            steps = step("times", distinct_times(model.schema))
            joins.append(trees.join(steps, "n", [time.eq(trees.column("at", "n"))], "LEFT"))
            # Left as an inner join, an optimiser may join the keys first and the times last, pairing every two steps.
            added[STEP] = trees.coalesce(trees.column("step", "n"), 0)
        elif isinstance(every, exp.Interval) and unit_of(every) not in ("SECOND", "MINUTE", "HOUR"):
            summer = step("summer time", _summer_time(model.schema))
            joins.append(trees.join(summer, "n", [_after_eleven(time).eq(trees.column("at", "n"))], "LEFT"))
            later = _step_of(
                exp.paren(time + exp.Interval(this=exp.convert("1"), unit=exp.var("HOUR"))), every
            )
            added[STEP] = trees.when(trees.is_null(trees.column("at", "n")), _step_of(time, every), later)
        else:
            added[STEP] = _step_of(time, every)
    if numbered:
        # Ties are identical rows, so every statement sees the same numbering, whatever the order of the columns.
        names = sorted(stored_columns(model, declared), key=str.lower)
        added[ROW] = _row_number([trees.column(name, "s") for name in names])
    if both_ways and isinstance(declared, Relationship) and declared.symmetric:
        return _both_ways(
            trees.select(trees.columns(stored_columns(model, declared), "s") | added, table, joins=joins),
            declared,
        )
    if not added:
        return table
    everything = exp.Column(this=exp.Star(), table=exp.to_identifier("s", quoted=True))
    return trees.select(added, table, joins=joins).select(everything, copy=False)


def _both_ways(query: exp.Select, declared: Relationship) -> exp.Query:
    first, second = (participant.columns for participant in declared.participants)
    swapped = {a: trees.column(b) for a, b in zip(first + second, second + first, strict=True)}
    apart = exp.not_(trees.all_of(trees.equal(map(trees.column, first), map(trees.column, second))))
    both = trees.stacked(
        [query, trees.select(trees.columns(query.named_selects) | swapped, query, where=[apart])]
    )
    # A couple may be listed both ways already.
    return trees.select(None, both, distinct=True) if any(p.once for p in declared.participants) else both


def time_of(schema: Schema, cls: str, name: str) -> exp.Expr:
    """A time column of the table "s", as something that sorts in order of time."""
    time = trees.column(name, "s")
    is_text = any(a.name == name and a.kind == "text" for a in schema.attributes_of(schema.holder(cls).name))
    if not is_text:
        return time
    if schema.every is None:
        return text_as_number(time)
    return text_as_time(time) if isinstance(schema.every, exp.Interval) else text_as(time, "DOUBLE")


def stored_columns(model: Model, declared: Entity | Relationship) -> list[str]:
    defined = {rule.effect for rule in model.rules if rule.aggregate}
    names = [
        attribute.name
        for attribute in model.schema.attributes_of(declared.name)
        if not (attribute.latent or attribute.expression or attribute in defined)
    ]
    if isinstance(declared, Relationship):
        names += declared.columns
    return list(dict.fromkeys([*names, *filter(None, [declared.time])]))


def _timed(schema: Schema) -> list[tuple[exp.Expr, trees.Source]]:
    timed = [(c, c.time) for c in schema.classes if c.time is not None and schema.holder(c.name) is c]
    return [(time_of(schema, c.name, time), source(schema, c.name)) for c, time in timed]


def _after_eleven(time: exp.Expr) -> exp.Expr:
    """The seconds since the last 23:00."""
    seconds, day = trees.double(exp.TimeToUnix(this=time.copy())) + SECONDS["HOUR"], SECONDS["DAY"]
    return seconds - exp.Floor(this=seconds / day) * day


def _summer_time(schema: Schema) -> exp.Query:
    """A fixed local time, such as London's midnight, may fall on the day before while the clocks are forward.

    That shows as a table with two times of day, an hour apart and either side of midnight. This is the earlier.
    """
    at, last, hour = trees.column("at"), trees.column("last"), SECONDS["HOUR"]
    each = [
        trees.select(
            {"at": exp.Min(this=_after_eleven(time)), "last": exp.Max(this=_after_eleven(time))}, table
        )
        for time, table in _timed(schema)
    ]
    return trees.select({"at": at}, trees.stacked(each), where=[at < hour, last.eq(at + hour)], distinct=True)


def distinct_times(schema: Schema) -> exp.Query:
    each = [trees.select({"at": time}, table, distinct=True) for time, table in _timed(schema)]
    at = trees.column("at")
    distinct = trees.select({"at": at}, trees.stacked(each), where=[trees.is_known(at)], distinct=True)
    return trees.select({"at": at, "step": _row_number([at])}, distinct)


def _row_number(by: list[exp.Column]) -> exp.Expr:
    order = exp.Order(expressions=[exp.Ordered(this=c.copy()) for c in by])
    return exp.Window(this=exp.RowNumber(), order=order)


def _step_of(time: exp.Expr, every: exp.Expr) -> exp.Expr:
    if not isinstance(every, exp.Interval):
        # The nudge keeps 0.3 / 0.1 from falling into the step before.
        return trees.bigint(exp.Floor(this=trees.double(time) / every + trees.literal(1e-5)))
    unit = unit_of(every)
    if unit not in LENGTHS:
        raise ModelError(f"EVERY takes a number of {', '.join(LENGTHS).lower()} units.")
    if unit in MONTHS:
        clock: exp.Expr = exp.Year(this=time.copy()) * 12 + exp.Month(this=time.copy()) - 1
    else:
        clock = exp.TimeToUnix(this=time.copy()) + 3 * SECONDS["DAY"] * (unit == "WEEK")  # From Monday.
    length = float(every.this.name) * LENGTHS[unit]
    return trees.bigint(exp.Floor(this=trees.double(clock) / trees.literal(length)))
