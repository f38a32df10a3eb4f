"""The kind of an expression, from the kinds of the attributes in it. No database is needed, so a question has one."""

from functools import lru_cache

import duckdb
from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.expressions import DIALECT, is_order, substitute
from causaldb.model.schema import Attribute, Kind
from causaldb.model.scope import Columns, Scope
from causaldb.model.tokens import Token

_TYPES = {"boolean": "BOOLEAN", "integer": "BIGINT", "real": "DOUBLE", "time": "TIMESTAMP", "text": "TEXT"}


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
    plain = tree.transform(lambda node: exp.true() if is_order(node) else node)
    names = {each: f"c{at}" for at, each in enumerate(dict.fromkeys(read))}
    row = exp.select(*(exp.alias_(stand_in(each), name) for each, name in names.items()), "1")
    query = exp.select(substitute(plain, lambda column: exp.column(names[attribute_of(column)])))
    try:
        return _kind(query.from_(row.subquery("item")).sql(DIALECT))
    except duckdb.Error as error:
        raise ModelError(f"This cannot be computed: {str(error).splitlines()[0]}") from None


def kind_at(scope: Scope, owner: str, tree: exp.Expr, where: Token) -> Kind | None:
    """The same for an expression on the attributes of `owner`, with errors that point into the text."""
    try:
        return kind_of(tree, scope.columns(owner))
    except ModelError as error:
        raise where.error(str(error)) from None


def gives_dates(tree: exp.Expr, attribute_of: Columns) -> bool:
    """Whether an expression of kind time gives whole days. A date some days later is one, whatever SQL calls it."""
    if isinstance(tree, exp.Cast):
        return tree.to.is_type("date")
    if isinstance(tree, exp.Column):
        return attribute_of(tree).kind != "time" or attribute_of(tree).is_date
    if isinstance(tree, exp.Interval):
        return tree.text("unit").upper().removesuffix("S") in ("DAY", "WEEK", "MONTH", "QUARTER", "YEAR")
    if isinstance(tree, exp.DateFromParts | exp.Date | exp.Predicate):
        return True
    is_clock = isinstance(tree, exp.UnixToTime | exp.TimestampFromParts | exp.StrToTime | exp.Anonymous)
    return not is_clock and all(gives_dates(part, attribute_of) for part in tree.iter_expressions())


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
