"""The kind of an expression, from the kinds of the attributes in it. No database is needed, so a question has one."""

from functools import lru_cache

import duckdb
from sqlglot import exp

from causaldb.model.expressions import DIALECT
from causaldb.model.schema import Attribute, Kind
from causaldb.model.scope import Scope
from causaldb.model.tokens import Token

_TYPES = {"boolean": "BOOLEAN", "integer": "BIGINT", "real": "DOUBLE", "time": "TIMESTAMP", "text": "TEXT"}


def stand_in(attribute: Attribute) -> exp.Expr:
    """A NULL of an attribute's type."""
    return exp.cast(exp.null(), _TYPES.get(attribute.kind or "", "TEXT"))


def kind_of(scope: Scope, owner: str, tree: exp.Expr, where: Token) -> Kind | None:
    """None until the model is bound. The tree's columns are attributes of `owner`."""
    found = (scope.find(owner, column.name) for column in tree.find_all(exp.Column))
    read = list(dict.fromkeys(filter(None, found)))
    if any(each.kind is None for each in read):
        return None
    if isinstance(tree, exp.Column):
        return read[0].kind
    for each in read:
        if each.kind == "other":
            raise where.error(
                f"{each} is not a number, a label or a time. Compute one from it with ATTRIBUTE."
            )
    row = exp.select(*(exp.alias_(stand_in(each), each.name, quoted=True) for each in read), "1")
    try:
        return _kind(exp.select(tree).from_(row.subquery("item")).sql(DIALECT))
    except duckdb.Error as error:
        raise where.error(f"This cannot be computed: {str(error).splitlines()[0]}") from None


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
