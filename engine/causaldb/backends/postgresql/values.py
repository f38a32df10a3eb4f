"""A value in PostgreSQL's SQL, with its DuckDB type: the two engines convert, compare and order differently."""

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from sqlglot import exp

from causaldb.backends.server import Local

NUMBERS = ("BIGINT", "HUGEINT", "DECIMAL", "FLOAT", "DOUBLE")
TIMES = ("DATE", "TIMESTAMP", "TIMESTAMPTZ")
_LADDERS = (("BOOLEAN", *NUMBERS), TIMES, ("TEXT", "CITEXT"))
"""Two types of one ladder meet at the later."""
_SERVER_TYPES = {
    "BIGINT": "int8",
    "HUGEINT": "numeric",
    "DECIMAL": "numeric",
    "FLOAT": "float4",
    "DOUBLE": "float8",
    "CITEXT": "text",
    "DOUBLE[]": "float8[]",
}
_SPELLINGS = {
    "BIGINT": r"-?\d{1,18}",
    **dict.fromkeys(("FLOAT", "DOUBLE"), r"-?(\d+(\.\d+)?(e[-+]?\d+)?|inf)|nan"),
    "DATE": r"\d{4}-\d\d-\d\d|-?infinity",
    "TIMESTAMP": r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:[0-5]\d(\.\d{1,6})?)?)?|-?infinity",
    "TIMESTAMPTZ": r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:[0-5]\d(\.\d{1,6})?([-+]\d\d(:\d\d)?)?)?)?|-?infinity",
    "BOOLEAN": "true|false",
    **dict.fromkeys(("TEXT", "CITEXT"), r"(?s)[^\0]*"),
}
"""The texts in quotes that both engines read as the same value of a type."""


class Value(NamedTuple):
    tree: exp.Expr
    type: str
    """DuckDB's, with BIGINT for any ordinary integer. Also CITEXT, NULL, and QUOTED for a literal of no type yet."""


class Scope(Protocol):
    def value(self, node: exp.Expr) -> Value:
        """Raises Local unless the server is known to compute it as DuckDB does."""

    def column(self, column: exp.Column) -> Value: ...

    def subquery(self, query: exp.Expr) -> tuple[exp.Query, Sequence[str]]:
        """With the types of its columns."""


Rule = Callable[[Any, Scope], Value]


def server_cast(value: exp.Expr, type_: str, *, array: bool = False) -> exp.Expr:
    """To the server's form of one of DuckDB's types."""
    return cast_to(value, _SERVER_TYPES.get(type_, type_.lower()) + "[]" * array)


def cast_to(value: exp.Expr, name: str) -> exp.Expr:
    return exp.Cast(this=value, to=exp.DataType(this=exp.DType.USERDEFINED, kind=name))


def condition(node: exp.Expr, scope: Scope) -> exp.Expr:
    return converted(scope.value(node), "BOOLEAN")


def converted(value: Value, type_: str) -> exp.Expr:
    """As DuckDB would cast it."""
    tree, source = value
    if source == type_ or (source, type_) == ("CITEXT", "TEXT") or type_ == "NULL":
        return tree
    if source == "QUOTED":
        if not re.fullmatch(_SPELLINGS.get(type_, "(?!)"), tree.name):
            raise Local
    elif source == "BOOLEAN" and type_ in NUMBERS:
        tree = cast_to(tree, "int4")
    elif source in NUMBERS and type_ == "BOOLEAN":
        return exp.paren(tree.neq(0), copy=False)
    elif not (
        source == "NULL"
        or any({source, type_} <= {*ladder} for ladder in _LADDERS)
        or (source in ("BOOLEAN", "BIGINT", "HUGEINT") and type_ == "TEXT")
    ):
        raise Local
    return exp.Lower(this=server_cast(tree, type_)) if type_ == "CITEXT" else server_cast(tree, type_)


def common_type(types: Sequence[str]) -> str:
    known = set(types) - {"NULL", "QUOTED"}
    if len(known) < 2:
        return next(iter(known), "TEXT" if "QUOTED" in types else "NULL")
    for ladder in _LADDERS:
        if known <= {*ladder}:
            return max(known, key=ladder.index)
    raise Local


def ordered(value: Value) -> exp.Expr:
    """DuckDB orders text by its bytes, and the server by its language."""
    if value.type in ("TEXT", "CITEXT") and not isinstance(value.tree.unnest(), exp.Collate):
        return exp.Paren(this=exp.Collate(this=value.tree, expression=exp.var('"C"')))
    return value.tree


def sort_key(node: exp.Expr, value: Value) -> exp.Ordered:
    return exp.Ordered(
        this=ordered(value), desc=node.args.get("desc"), nulls_first=node.args.get("nulls_first")
    )


def only(node: exp.Expr, *known: str) -> None:
    """Raises unless a node has no parts but these."""
    if any(value and key not in known for key, value in node.args.items()):
        raise Local


def alike(nodes: Sequence[exp.Expr], scope: Scope, *, compared: bool = False) -> tuple[list[exp.Expr], str]:
    """Several values as one type. Texts of which only some ignore case can be compared, but not mixed."""
    values = [scope.value(node) for node in nodes]
    type_ = common_type([value.type for value in values])
    if type_ == "CITEXT" and not compared and any(value.type not in ("CITEXT", "NULL") for value in values):
        raise Local
    return [converted(value, type_) for value in values], type_


def operator(kind: type[exp.Expr], left: exp.Expr, right: exp.Expr, **more: object) -> exp.Expr:
    return exp.Paren(this=kind(this=left, expression=right, **more))


def when(test: exp.Expr, then: exp.Expr, otherwise: exp.Expr | None = None) -> exp.Expr:
    return exp.Case(ifs=[exp.If(this=test, true=then)], default=otherwise)


def double(node: exp.Expr, scope: Scope) -> exp.Expr:
    value = scope.value(node)
    if value.type not in (*NUMBERS, "NULL"):
        raise Local
    return converted(value, "DOUBLE")
