"""The kind of an expression, from the kinds of the attributes in it. No database is needed, so a question has one."""

import re
from functools import lru_cache

import duckdb
from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.expressions import DIALECT, is_order, substitute
from causaldb.model.schema import Attribute, Kind
from causaldb.model.scope import Columns, Scope
from causaldb.model.time_units import MONTHS, unit_of
from causaldb.model.tokens import Token

_TYPES = {"boolean": "BOOLEAN", "integer": "BIGINT", "real": "DOUBLE", "time": "TIMESTAMP", "text": "TEXT"}
_TIME_OF_DAY = re.compile(r"%-?[HIMSTXcfgn]")
_WHOLE_DAYS = ("DAY", "WEEK", *MONTHS)


def stand_in(attribute: Attribute) -> exp.Expr:
    """A NULL of an attribute's type."""
    return exp.cast(exp.null(), "DATE" if attribute.is_date else _TYPES.get(attribute.kind or "", "TEXT"))


def kind_of(tree: exp.Expr, attribute_of: Columns) -> Kind | None:
    """None until the model is bound."""
    read = [attribute_of(column) for column in tree.find_all(exp.Column)]
    if any(each.kind is None for each in read):
        return None
    if isinstance(tree, exp.Column):
        return read[0].kind
    for each in read:
        if each.kind == "other":
            raise ModelError(
                f"{each} is not a number, a label or a time. Compute one from it with ATTRIBUTE."
            )
    # BEFORE and AFTER are comparisons. Whether their sides can be compared is asked when they are compiled.
    plain = with_days(tree.transform(lambda node: exp.true() if is_order(node) else node), attribute_of)
    names = {each: f"c{at}" for at, each in enumerate(dict.fromkeys(read))}
    row = exp.select(*(exp.alias_(stand_in(each), name) for each, name in names.items()), "1")
    query = exp.select(substitute(plain, lambda column: exp.column(names[attribute_of(column)])))
    try:
        return _kind(query.from_(row.subquery("item")).sql(DIALECT))
    except duckdb.Error as error:
        raise ModelError(f"This cannot be computed: {str(error).splitlines()[0]}") from None


def with_days(tree: exp.Expr, attribute_of: Columns) -> exp.Expr:
    """A copy in which a whole number that is added to a time counts days, however either is stored."""

    def shifted(node: exp.Expr) -> exp.Expr:
        if not isinstance(node, exp.Add | exp.Sub):
            return node
        kinds = {attribute_of(column).kind for column in node.find_all(exp.Column)}
        if "time" not in kinds or "other" in kinds:
            return node
        if kind_of(node.left, attribute_of) != "time" or not (
            node.right.is_int or kind_of(node.right, attribute_of) == "integer"
        ):
            return node
        time, days = (with_days(side, attribute_of) for side in (node.left, node.right))
        if gives_dates(time, attribute_of):
            time, days = exp.cast(time, "DATE"), days if days.is_int else exp.cast(days, "INT")
        else:
            day = exp.Interval(this=exp.Literal.string("1"), unit=exp.var("DAY"))
            days = exp.Mul(this=exp.paren(day), expression=exp.paren(days))
        return type(node)(this=time, expression=days)

    return tree.transform(shifted)


def kind_at(scope: Scope, owner: str, tree: exp.Expr, where: Token) -> Kind | None:
    """The same for an expression on the attributes of `owner`, with errors that point into the text."""
    try:
        return kind_of(tree, scope.columns(owner))
    except ModelError as error:
        raise where.error(str(error)) from None


def gives_dates(tree: exp.Expr, attribute_of: Columns) -> bool:
    """Whether an expression of kind time gives whole days. A date some days later is one, whatever SQL calls it."""
    if isinstance(tree, exp.Cast):
        is_time = tree.to.is_type(*exp.DataType.TEMPORAL_TYPES)
        return not is_time or tree.to.is_type("date") or spells_dates(tree.this, attribute_of)
    if isinstance(tree, exp.Column):
        read = attribute_of(tree)
        return read.kind != "time" or read.is_date or read.at_midnight
    if isinstance(tree, exp.Interval | exp.DateTrunc | exp.TimestampTrunc):
        return unit_of(tree) in _WHOLE_DAYS
    if isinstance(tree, exp.StrToTime):
        return not _TIME_OF_DAY.search(tree.text("format"))
    if isinstance(tree, exp.DateFromParts | exp.Date | exp.Predicate):
        return True
    is_clock = isinstance(tree, exp.UnixToTime | exp.TimestampFromParts | exp.Anonymous)
    return not is_clock and all(gives_dates(part, attribute_of) for part in tree.iter_expressions())


def spells_dates(tree: exp.Expr, attribute_of: Columns) -> bool:
    """Whether text, read as a time, gives whole days."""
    has_clock = any(":" in each.name for each in tree.find_all(exp.Literal))
    return not has_clock and all(
        each.at_midnight or each.is_date for each in map(attribute_of, tree.find_all(exp.Column))
    )


@lru_cache(maxsize=1024)
def _kind(query: str) -> Kind:
    with duckdb.connect(config={"enable_external_access": False, "threads": 1}) as connection:
        return kind_of_type(connection.sql(query).types[0].id)


def kind_of_type(type_id: str) -> Kind:
    """The kind of one of DuckDB's types."""
    if type_id == "boolean":
        return "boolean"
    if type_id.endswith(("int", "integer")):
        return "integer"
    if type_id in ("float", "double", "decimal"):
        return "real"
    if type_id in ("varchar", "enum", "uuid"):
        return "text"
    return "time" if type_id.startswith(("date", "time")) else "other"
