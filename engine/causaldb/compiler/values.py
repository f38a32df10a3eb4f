"""What can be computed for each item of a class, and how a route's hops nest such values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.model import schema as schemas
from causaldb.model.dates import as_sql, time_of
from causaldb.model.expressions import substitute
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern, condition_column
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Kind, Schema
from causaldb.model.time_units import SECONDS_A_DAY
from causaldb.plan.class_graph import sources
from causaldb.plan.route import Group, Route, grouped, hops, is_guard, is_to_one, lag

ROW = "causaldb_row"
STEP = "causaldb_step"
YES, NO = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")


@dataclass(frozen=True)
class Read:
    attribute: Attribute


@dataclass(frozen=True)
class Field:
    """A column as it is stored, or the ROW number or STEP that the compiler adds."""

    name: str


@dataclass(frozen=True)
class Calc:
    """An expression whose numbered placeholders stand for `arguments`."""

    template: exp.Expr
    arguments: tuple["Value", ...] = ()


@dataclass(frozen=True)
class Lookup:
    """`inner`, of the one item of `cls` whose `on` equals this item's `by`."""

    cls: str
    by: tuple["Value", ...]
    on: tuple["Value", ...]
    inner: "Value"


@dataclass(frozen=True)
class Over:
    """An aggregate of `inner` over the items that a pattern reaches. NULL if it reaches none.

    The pattern starts from this item or, with `group`, from the group that has that key (and step).
    """

    function: str
    pattern: Pattern
    inner: "Value"
    group: tuple["Value", ...] = ()
    rank: int = 0
    """For the function NTH: which value, from the largest."""


@dataclass(frozen=True)
class Joined:
    """A column of a stored table, at the row whose k0, k1, ... equal this item's `by`."""

    table: exp.Table
    by: tuple["Value", ...]
    name: str


Value = Read | Field | Calc | Lookup | Over | Joined
ONE = Calc(exp.convert(1))


def calc(build: Callable[..., exp.Expr], *arguments: Value) -> Calc:
    """The value that `build` makes of the arguments' expressions."""
    slots = [exp.Paren(this=exp.Placeholder(this=str(index))) for index in range(len(arguments))]
    return Calc(build(*slots), arguments)


def aggregates(model: Model, value: Value) -> Iterator[Over]:
    """The aggregates inside a value, however deep."""
    parts: Sequence[Value] = ()
    match value:
        case Read(attribute):
            whole = definition(model, attribute)
            parts = (
                [whole]
                if whole
                else [Read(each) for each in sources(model, attribute) if attribute.expression]
            )
        case Calc():
            parts = value.arguments
        case Lookup():
            parts = [value.inner]
        case Over():
            yield value
            parts = [value.inner]
    for part in parts:
        yield from aggregates(model, part)


def key(schema: Schema, cls: str) -> tuple[Value, ...]:
    """What tells a class's items apart, time aside."""
    return tuple(map(Field, schema.holder(cls).key or (ROW,)))


def identity(schema: Schema, cls: str) -> tuple[Value, ...]:
    return (*key(schema, cls), *[Field(STEP)] * schema.is_timed(cls))


def role_key(schema: Schema, relationship: str, role: int) -> tuple[Value, ...]:
    """The key of a participant, as the relationship's row holds it."""
    declared = schema.relationship(relationship)
    if role == declared.own:
        return key(schema, declared.participants[role].entity)
    return tuple(map(Field, declared.participants[role].columns))


def number(value: Value, attribute: Attribute) -> Value:
    """A yes/no, a number or a time, as a double."""
    if attribute.kind == "time":
        return calc(lambda time: trees.double(exp.TimeToUnix(this=time)), value)
    if attribute.kind == "text":
        return calc(text_as_number, value)
    if attribute.kind == "boolean":
        return calc(lambda flag: trees.double(trees.cast(flag, exp.DataType.Type.INT)), value)
    return calc(trees.double, value)


def amount(attribute: Attribute) -> Value:
    """An attribute as a number to average, which text is if it is a yes or a no."""
    return calc(_yes_no, Read(attribute)) if attribute.kind == "text" else number(Read(attribute), attribute)


def _yes_no(text: exp.Expr) -> exp.Expr:
    """1 or 0 for a yes or a no in any letter case. Any other text gives infinity, which is refused when read."""
    word = exp.Lower(this=exp.Trim(this=trees.cast(text, exp.DataType.Type.TEXT)))
    other = trees.when(word.neq(""), trees.literal(float("inf")))
    return trees.double(
        trees.when(
            word.isin(*map(exp.convert, YES)), 1, trees.when(word.isin(*map(exp.convert, NO)), 0, other)
        )
    )


def text_as_number(text: exp.Expr) -> exp.Expr:
    """A number or a time that is stored as text. Anything else is NULL."""
    return trees.coalesce(text_as(text, "DOUBLE"), trees.double(exp.TimeToUnix(this=text_as_time(text))))


def text_as(text: exp.Expr, to: str) -> exp.Expr:
    return exp.TryCast(this=trees.cast(text, exp.DataType.Type.TEXT), to=exp.DataType.build(to))


def text_as_time(text: exp.Expr) -> exp.Expr:
    """An ISO time, or the start of a quarter (2011Q3, 2011-Q3, Q3 2011) or a month (2011-07, 2011M7, 07/2011)."""

    def part(start: int, length: int) -> exp.Expr:
        return exp.Substring(this=text.copy(), start=exp.convert(start), length=exp.convert(length))

    def last(length: int) -> exp.Expr:
        return exp.Right(this=text.copy(), expression=exp.convert(length))

    def first_month(quarter: exp.Expr) -> exp.Expr:
        return exp.TryCast(this=quarter, to=exp.DataType.build("INT")) * 3 - 2

    first_day = exp.case()
    for shape, year, month in (
        ("[0-9]{4}[ :/-]?[Qq][1-4]", part(1, 4), first_month(last(1))),
        ("[Qq][1-4][ /-]?[0-9]{4}", last(4), first_month(part(2, 1))),
        ("[0-9]{4}[Mm/-][0-9]{1,2}", part(1, 4), part(6, 2)),
        ("[0-9]{2}[/-][0-9]{4}", last(4), part(1, 2)),
    ):
        fits = exp.RegexpLike(this=text.copy(), expression=exp.convert(f"^{shape}$"))
        pieces = [year, exp.convert("-"), month, exp.convert("-01")]
        first_day = first_day.when(fits, exp.Concat(expressions=pieces), copy=False)
    return text_as(first_day.else_(trees.cast(text, exp.DataType.Type.TEXT), copy=False), "TIMESTAMP")


def follow(schema: Schema, route: Route, inner: Value, function: str = "AVG") -> Value:
    """A value at a route's end, brought to its start. Each set on the way is reduced by `function`."""
    for hop in reversed(route):
        if is_guard(hop):
            inner = calc(trees.when, matches(schema, hop), inner)
        elif not is_to_one(schema, (hop,)):
            inner = aggregate(schema, function, hop, inner)
        elif len(hop.items) == 2 and not hop.conditions and not hop.distinct:
            inner = _lookup(schema, hop, inner)
        else:
            inner = Over("MAX", hop, inner)
    return inner


def reached(schema: Schema, route: Route) -> Value:
    """1 where a route reaches anything, else NULL."""
    return follow(schema, route, ONE, "MAX")


def matches(schema: Schema, guard: Pattern) -> Value:
    """Whether a pattern has a match from this item."""
    if len(guard.items) == 1:
        return computed(schema, guard.head_class, trees.all_of(guard.conditions))
    # Seen from its far end, a guard is a route like any other: lookups are cheaper than groups.
    return calc(trees.is_known, reached(schema, hops(schema, replace(guard, tail=len(guard.items) - 1))))


def group_key(schema: Schema, group: Group) -> tuple[Value, ...]:
    """The key of an item's group."""
    parts = [follow(schema, group.lead, part) for part in identity(schema, group.members.head_class)]
    if group.stepped:
        parts.append(calc(lambda step: step - lag(group.lead), Field(STEP)))
    return tuple(parts)


def aggregate(schema: Schema, function: str, hop: Pattern, inner: Value, rank: int = 0) -> Value:
    """An aggregate over a set-valued hop. "The others in my group" is the group's total less my own part."""
    group = grouped(schema, hop)
    if not group.lead:
        return Over(function, hop, inner, rank=rank)
    by = group_key(schema, group)
    if group.back is None:
        return Over(function, group.members, inner, by, rank)
    back = group.back

    def others(value: Value) -> Value:
        mine = calc(trees.when, calc(trees.is_known, reached(schema, back)), value)
        return calc(
            lambda whole, own: whole - trees.coalesce(own, 0), Over("SUM", group.members, value, by), mine
        )

    size = others(calc(lambda value: trees.when(trees.is_known(value), 1), inner))
    if function == "COUNT":
        return size
    if function == "SUM":
        return calc(lambda whole, n: trees.when(n > 0, whole), others(inner), size)
    if function == "AVG":
        return calc(trees.ratio, others(inner), size)
    if function == "STDDEV":
        return calc(_deviation, others(inner), others(calc(lambda value: value * value, inner)), size)
    return Over(function, hop, inner, rank=rank)


def definition(model: Model, attribute: Attribute) -> Value | None:
    """The value of an attribute that a rule aggregates. The sum of nothing is zero."""
    rule = model.definitions.get(attribute)
    if rule is None or rule.aggregate is None:
        return None
    schema, function, route = model.schema, rule.aggregate, hops(model.schema, rule.pattern)
    value: Value = Read(rule.cause)
    if function in ("FIRST", "LAST"):
        least, greatest = picked(rule)
        return calc(lambda low, high: trees.when(low.eq(high), low), least, greatest)
    if function in ("MIN", "MAX") and is_to_one(schema, route):
        return follow(schema, route, value)
    if function not in ("COUNT", "DISTINCT", "MIN", "MAX") or rule.cause.kind == "boolean":
        value = ONE if rule.cause.name == schemas.ROW else amount(rule.cause)

    def over(function: str, inner: Value) -> Value:
        return (
            Over(function, rule.pattern, inner)
            if is_to_one(schema, route)
            else follow(schema, route, inner, function)
        )

    if function == "SUM" and rule.cause.has_nulls and not is_to_one(schema, route):
        return whole_sum(schema, route, value)
    if function == "ANY":
        holds = value if value == ONE else calc(lambda each: trees.when(each.neq(0), 1), value)
        return calc(lambda n: trees.coalesce(n, 0) > 0, over("COUNT", holds))
    if function == "TREND":
        date = model.attribute(rule.cause.owner, str(rule.order))
        time = calc(lambda each, at: trees.when(trees.is_known(each), at), value, days(Read(date), date.kind))
        slope = over("SLOPE", calc(lambda *pair: exp.Tuple(expressions=list(pair)), value, time))
        return calc(
            lambda b, first, last: trees.when(first < last, b), slope, over("MIN", time), over("MAX", time)
        )
    value = over(function, value)
    return (
        calc(lambda total: trees.coalesce(total, 0), value)
        if function in ("SUM", "COUNT", "DISTINCT")
        else value
    )


def needs_only_its_key(model: Model, attribute: Attribute) -> bool:
    """Whether an attribute is one aggregate of the item's own rows, as the date of its first prescription is."""
    value = definition(model, attribute)
    return isinstance(value, Over) and not value.group and not attribute.missing


def picked(rule: Rule) -> tuple[Value, Value]:
    """The least and the greatest value among the rows that tie for FIRST or LAST."""
    pattern = rule.pattern
    tied = condition_column(pattern.tail, str(rule.order)).eq(condition_column(0, time_of(rule.effect.name)))
    rows = replace(pattern, conditions=(*pattern.conditions, tied))
    return Over("MIN", rows, Read(rule.cause)), Over("MAX", rows, Read(rule.cause))


def days(time: Value, kind: Kind | None) -> Value:
    """A date or a timestamp in days, and a number as it is."""
    if kind != "time":
        return calc(trees.double, time)
    return calc(lambda each: trees.double(exp.TimeToUnix(this=each)) / SECONDS_A_DAY, time)


def computed(schema: Schema, owner: str, tree: exp.Expr) -> Value:
    """The value of an expression on the attributes of one item."""
    plain = as_sql(tree, lambda column: schema.attribute(owner, column.name))
    names = sorted({column.name for column in plain.find_all(exp.Column)})
    template = substitute(plain, lambda column: exp.Placeholder(this=str(names.index(column.name))))
    return Calc(template, tuple(Read(schema.attribute(owner, name)) for name in names))


def whole_sum(schema: Schema, route: Route, value: Value) -> Value:
    """A sum whose empty rows are taken to be like its others, and not as zero. NULL if all are empty."""
    every = follow(schema, route, ONE, "COUNT")
    return calc(lambda n, mean: trees.when(n > 0, n * mean, 0), every, follow(schema, route, value))


def unrecorded(schema: Schema, route: Route, value: Value) -> Value:
    """How many of the items at a route's end lack a value."""
    counts = (follow(schema, route, counted, "COUNT") for counted in (ONE, value))
    return calc(lambda n, known: trees.coalesce(n - known, 0), *counts)


def _deviation(first: exp.Expr, second: exp.Expr, n: exp.Expr) -> exp.Expr:
    variance = trees.ratio(second - trees.ratio(first * first, n), n - 1)
    return trees.when(n > 1, exp.Sqrt(this=exp.Abs(this=variance)))


def _lookup(schema: Schema, hop: Pattern, inner: Value) -> Value:
    head, tail = hop.head_class, hop.tail_class
    if hop.steps:
        whose = key(schema, head) if schema.is_entity(head) else all_roles(schema, head)
        whose = () if schema.is_series(head) else whose
        earlier = calc(lambda step: step - hop.items[1].lag, Field(STEP))
        return Lookup(tail, (*whose, earlier), (*whose, Field(STEP)), inner)
    (link,) = hop.links
    relationship = hop.items[link.row].cls
    if link.role == schema.relationship(relationship).own:
        return inner  # The relationship's item and this participant are one row.
    step = [Field(STEP)] * (schema.is_timed(head) and schema.is_timed(tail))
    in_row = (*role_key(schema, relationship, link.role), *step)
    in_entity = (*key(schema, hop.items[link.item].cls), *step)
    return Lookup(tail, in_row, in_entity, inner) if link.row == 0 else Lookup(tail, in_entity, in_row, inner)


def all_roles(schema: Schema, relationship: str) -> tuple[Value, ...]:
    roles = range(len(schema.relationship(relationship).participants))
    return tuple(part for role in roles for part in role_key(schema, relationship, role))
