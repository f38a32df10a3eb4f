"""When things happened: the date of an attribute, and BEFORE and AFTER as plain SQL."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.expressions import is_order, spelled, window_of
from causaldb.model.kinds import gives_dates, kind_of, spells_dates, with_days
from causaldb.model.pattern import Pattern, canonical, condition_column
from causaldb.model.schema import Attribute, Schema
from causaldb.model.scope import Columns, Scope
from causaldb.model.syntax import Term
from causaldb.model.time_units import SECONDS_A_DAY, interval
from causaldb.model.tokens import Token, quote

Clock = Literal["date", "timestamp", "number"]
_AS_A_TIME = "{} as a time"


def time_of(name: str) -> str:
    """The name of the date of an attribute that FIRST or LAST defines."""
    return f"time_of({name})"


def own_date(attribute: Attribute, named: Callable[[str, str], Attribute]) -> str | None:
    """The date that an attribute has apart from its row's. What is computed from things of one date has that date."""
    if attribute.dated or attribute.event:
        return attribute.dated
    read = [named(attribute.owner, name) for name in attribute.reads]
    dates = {own_date(each, named) for each in read if each.kind != "time"} - {None}
    return dates.pop() if len(dates) == 1 else None


def date_of(schema: Schema, attribute: Attribute, named: Callable[[str, str], Attribute]) -> Attribute | None:
    name = own_date(attribute, named) or schema.item_class(attribute.owner).dated
    return named(attribute.owner, name) if name else None


def from_text(text: exp.Expr) -> exp.Expr:
    return exp.cast(exp.Nullif(this=exp.Trim(this=text.copy()), expression=exp.convert("")), "TIMESTAMP")


def as_time(scope: Scope, attribute: Attribute, where: Token) -> Attribute:
    """An attribute that is used as a date. Text is read as ISO dates or timestamps."""
    if attribute.kind != "text":
        return attribute
    time = Attribute(
        attribute.owner,
        _AS_A_TIME.format(attribute.name),
        "time",
        expression=from_text(exp.column(attribute.name, quoted=True)),
        at_midnight=attribute.at_midnight,
    )
    scope.places.setdefault(time, where)
    return scope.find(time.owner, time.name) or scope.add(time)


def text_behind(attribute: Attribute) -> str | None:
    """For what `as_time` made of text: that text's name."""
    names = [name for name in attribute.reads if attribute.name == _AS_A_TIME.format(name)]
    return names[0] if names else None


def spelled_time(attribute: Attribute) -> str:
    """As a user would write it in an ATTRIBUTE, to add days to."""
    text = text_behind(attribute)
    return quote(attribute.name) if text is None else f"{quote(text)}::DATE"


def as_used(scope: Scope, attribute: Attribute, term: Term) -> Attribute:
    """An attribute or, in `time_of` or beside BEFORE or AFTER, its date."""
    if term.use == "value":
        # Text that dates its rows is a time wherever it is named.
        time = scope.find(attribute.owner, _AS_A_TIME.format(attribute.name))
        is_dating = time and time.expression and scope.schema.item_class(time.owner).dated == time.name
        return time if time and is_dating else attribute
    if term.use == "order" and attribute.kind == "time":
        return attribute
    date = date_of(scope.schema, attribute, scope.named)
    if term.use == "order":
        # Text on a dated row may well be a time itself, such as the day of discharge. So may a number, among numbers.
        is_other = date and date.kind == "time" and attribute.kind not in (None, "text")
        return (
            date
            if date and (is_other or own_date(attribute, scope.named))
            else as_time(scope, attribute, term.name)
        )
    if date is None:
        raise scope.doubt(
            term.name,
            f"{attribute} has no date. Give it one, as in DATED {attribute.quoted} "
            "BY started, or define it with FIRST or LAST.",
        )
    return date


def row_date(scope: Scope, cls: str, term: Term) -> Attribute:
    name = scope.schema.item_class(cls).dated
    if name is None:
        raise term.name.error(
            f"The rows of {cls} have no date. Add DATED and its column to the line of {cls}."
        )
    return scope.named(cls, name)


def earlier(
    pattern: Pattern, at: int, date: Attribute, later: Iterable[int], later_date: Attribute
) -> Pattern:
    """A pattern narrowed to where the item at one position comes before those at others."""
    sides = ([condition_column(at, date.name), condition_column(each, later_date.name)] for each in later)
    orders = (exp.Anonymous(this="BEFORE", expressions=each) for each in sides)
    return canonical(replace(pattern, conditions=(*pattern.conditions, *orders)))


def clock_of(tree: exp.Expr, attribute_of: Columns) -> Clock:
    kind = "text" if tree.is_string else kind_of(tree, attribute_of)
    if kind == "text":
        return "date" if spells_dates(tree, attribute_of) else "timestamp"
    if kind not in ("time", "integer", "real"):
        raise ModelError(
            f"{spelled(tree, lambda column: column.name)} is not a date, and has none. Date it with DATED ... BY, "
            "or define it with FIRST or LAST."
        )
    return "number" if kind != "time" else "date" if gives_dates(tree, attribute_of) else "timestamp"


def on_one_clock(trees: list[exp.Expr], attribute_of: Columns) -> tuple[list[exp.Expr], Clock]:
    """Times that can be compared. A date and a timestamp compare as dates."""
    clocks = {clock_of(tree, attribute_of) for tree in trees}
    if len(clocks) > 1 and "number" in clocks:
        names = " and ".join(spelled(tree, lambda column: column.name) for tree in trees)
        raise ModelError(f"{names} cannot be put in order, as a date is not a number.")
    clock = min(clocks)

    def converted(tree: exp.Expr) -> exp.Expr:
        if tree.is_string:
            return exp.cast(tree, clock.upper())
        time = from_text(tree) if kind_of(tree, attribute_of) == "text" else tree
        if clock == "date":
            return exp.cast(time, "DATE")
        return time.copy() if isinstance(time, exp.Column) else exp.paren(time)

    return [converted(tree) for tree in trees], clock


def as_sql(tree: exp.Expr, attribute_of: Columns) -> exp.Expr:
    """A copy, with comparisons for BEFORE and AFTER. Both are strict, and WITHIN includes the far end."""

    def compared(node: exp.Expr) -> exp.Expr:
        if not is_order(node):
            return node
        sides, clock = on_one_clock(
            [as_sql(side, attribute_of) for side in node.expressions[:2]], attribute_of
        )
        first, second = sides if node.name == "BEFORE" else sides[::-1]
        window = window_of(node)
        if window is None:
            return exp.paren(first < second)
        if clock == "number" and window.unit:
            raise ModelError(
                "These dates are numbers, whose unit the model does not know. Give WITHIN in that unit: if it is "
                f"days, WITHIN {window.length:g}."
            )
        if window.length < (1 if clock == "date" else 1 / SECONDS_A_DAY):
            raise ModelError(
                f"WITHIN {window} holds no {clock}: BEFORE and AFTER leave out the {clock} itself."
            )
        length = exp.convert(math.floor(window.length) if clock == "date" else window.amount)
        if clock == "timestamp":
            length = interval(window.length)
        # The length goes on the right-hand side, of which there is usually one for many rows.
        is_near = first >= second - length if node.name == "BEFORE" else second <= first + length
        return exp.paren(exp.and_(first < second, is_near))

    return with_days(tree, attribute_of).transform(compared)
