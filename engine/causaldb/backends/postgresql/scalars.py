"""Expressions that have DuckDB's meaning -> PostgreSQL's that give the same values.

Whatever is not known to agree raises `Local`. Where the server fails and DuckDB would not, as on an underflow, the
query is run in DuckDB after all.
"""

import re
from collections.abc import Mapping
from functools import partial

from sqlglot import exp

from causaldb.backends.postgresql.values import (
    NUMBERS,
    TIMES,
    Rule,
    Scope,
    Value,
    alike,
    cast_to,
    common_type,
    condition,
    converted,
    only,
    operator,
    ordered,
    server_cast,
    when,
)
from causaldb.backends.server import Local
from causaldb.backends.session import SPACES, call
from causaldb.compiler import codes, trees
from causaldb.model.time_units import LENGTHS, SECONDS, unit_of

_CAST_TYPES = {
    **dict.fromkeys((exp.DType.INT, exp.DType.BIGINT), "BIGINT"),
    **dict.fromkeys((exp.DType.TEXT, exp.DType.VARCHAR), "TEXT"),
    **dict.fromkeys((exp.DType.TIMESTAMP, exp.DType.TIMESTAMPNTZ), "TIMESTAMP"),
    **{exp.DType[name]: name for name in ("BOOLEAN", "FLOAT", "DOUBLE", "DATE", "TIMESTAMPTZ")},
}
_PARTS: Mapping[type[exp.Expr], str] = {
    exp.Year: "YEAR",
    exp.Quarter: "QUARTER",
    exp.Month: "MONTH",
    exp.Day: "DAY",
    exp.Hour: "HOUR",
    exp.Minute: "MINUTE",
    exp.DayOfWeek: "DOW",
    exp.DayOfWeekIso: "ISODOW",
    exp.DayOfYear: "DOY",
}


def _literal(node: exp.Literal, scope: Scope) -> Value:
    if node.is_string:
        return Value(exp.Literal.string(node.name), "QUOTED")
    if re.fullmatch(r"-?\d{1,18}", node.name):
        return Value(node.copy(), "BIGINT")
    if re.fullmatch(r"-?(?=.{1,16}$)\d*\.\d*", node.name):
        return Value(node.copy(), "DECIMAL")
    if re.fullmatch(r"-?[\d.]+[eE][-+]?\d+", node.name):
        return Value(server_cast(exp.Literal.string(node.name), "DOUBLE"), "DOUBLE")
    raise Local


def _cast(node: exp.Cast, scope: Scope) -> Value:
    only(node, "this", "to", "safe", "requires_string")
    value, type_ = scope.value(node.this), _CAST_TYPES.get(node.to.this)
    if type_ is None or node.to.expressions:
        raise Local
    is_narrow = node.to.this == exp.DType.INT and value.type != "BOOLEAN"
    if is_narrow and isinstance(node, exp.TryCast):
        raise Local
    if isinstance(node, exp.TryCast) and (value.type, type_) == ("DOUBLE", "BIGINT"):
        fits = call("abs", value.tree) < server_cast(exp.convert(2**63), "DOUBLE")
        return Value(when(fits, converted(value, type_)), type_)
    if isinstance(node, exp.TryCast) and (value.type, type_) == ("TEXT", "BIGINT") and _is_checked(node):
        digits = call("textregexeq", ordered(value), "^-?[0-9]{1,19}$")
        in_range = server_cast(value.tree.copy(), "DECIMAL").between(-(2**63), 2**63 - 1)
        return Value(when(digits, when(in_range, server_cast(value.tree, type_))), type_)
    tree = converted(value, type_)
    return Value(
        cast_to(tree, "int4") if is_narrow else tree, value.type if value.type == "CITEXT" else type_
    )


def _is_checked(cast: exp.TryCast) -> bool:
    """Whether a text's number is used only where it spells that text. DuckDB also reads 1e3 and 1_000."""
    branch = cast.find_ancestor(exp.If)
    return (
        branch is not None
        and not branch.args.get("false")
        and branch.this == trees.cast(cast, exp.DType.TEXT).eq(cast.this)
    )


def _hash(node: exp.Anonymous, scope: Scope) -> Value:
    """The last eight bytes of an MD5 digest, as an unsigned number with its least byte first."""
    if node.name.lower() != codes.TEXT_HASH or len(node.expressions) != 1:
        raise Local
    digest = call("md5", call("convert_to", _text(node.expressions[0], scope), "UTF8"))
    # Reversing the hexadecimal digits also swaps the halves of each byte, so they are swapped back.
    bits = cast_to(call("textcat", "x", call("reverse", call("right", digest, 16))), "bit(64)")
    halves = cast_to(exp.convert("x" + "0f" * 8), "bit(64)")
    high, low = (
        call("bitshiftleft", call("bitand", bits, halves), 4),
        call("bitand", call("bitshiftright", bits, 4), halves),
    )
    signed = call("bitxor", call("bitor", high, low), cast_to(exp.convert("x8" + "0" * 15), "bit(64)"))
    return Value(exp.paren(server_cast(server_cast(signed, "BIGINT"), "HUGEINT") + 2**63), "HUGEINT")


def _comparison(node: exp.Binary, scope: Scope) -> Value:
    is_equality = isinstance(node, exp.EQ | exp.NEQ | exp.NullSafeEQ | exp.NullSafeNEQ)
    (left, right), type_ = alike([node.left, node.right], scope, compared=True)
    return Value(operator(type(node), left if is_equality else ordered(Value(left, type_)), right), "BOOLEAN")


def _between(node: exp.Between, scope: Scope) -> Value:
    only(node, "this", "low", "high")
    (value, low, high), type_ = alike([node.this, node.args["low"], node.args["high"]], scope, compared=True)
    return Value(
        exp.Paren(this=exp.Between(this=ordered(Value(value, type_)), low=low, high=high)), "BOOLEAN"
    )


def _in(node: exp.In, scope: Scope) -> Value:
    only(node, "this", "expressions", "query")
    if query := node.args.get("query"):
        value, (rows, types) = scope.value(node.this), scope.subquery(query)
        if list(types) != [value.type]:
            raise Local
        return Value(exp.Paren(this=exp.In(this=value.tree, query=exp.Subquery(this=rows))), "BOOLEAN")
    (first, *choices), _ = alike([node.this, *node.expressions], scope, compared=True)
    return Value(exp.Paren(this=exp.In(this=first, expressions=choices)), "BOOLEAN")


def _is(node: exp.Is, scope: Scope) -> Value:
    if not isinstance(node.right, exp.Null | exp.Boolean):
        raise Local
    is_null = isinstance(node.right, exp.Null)
    value = scope.value(node.left).tree if is_null else condition(node.left, scope)
    test = operator(exp.Is, value, node.right.copy())
    return Value(exp.Paren(this=exp.Not(this=test)) if node.args.get("negate") else test, "BOOLEAN")


def _connector(node: exp.Connector, scope: Scope) -> Value:
    tests = [condition(each, scope) for each in node.flatten()]
    joined = (exp.and_ if isinstance(node, exp.And) else exp.or_)(*tests, copy=False)
    return Value(exp.Paren(this=joined), "BOOLEAN")


def _case(node: exp.Case | exp.If, scope: Scope) -> Value:
    is_case = isinstance(node, exp.Case)
    branches, subject = (node.args["ifs"], node.this) if is_case else ([node], None)
    last = node.args.get("default" if is_case else "false") or exp.null()
    (*results, otherwise), type_ = alike([*(branch.args["true"] for branch in branches), last], scope)
    tests = [condition(subject.eq(each.this) if subject else each.this, scope) for each in branches]
    ifs = [exp.If(this=test, true=result) for test, result in zip(tests, results, strict=True)]
    return Value(exp.Case(ifs=ifs, default=otherwise), type_)


def _choice(name: str, node: exp.Func, scope: Scope) -> Value:
    arguments = [node.this, *node.expressions, *filter(None, [node.args.get("expression")])]
    values, type_ = alike(arguments, scope)
    own = scope.value(node.this).type if name == "nullif" else type_
    if name in ("least", "greatest"):
        values[0] = ordered(Value(values[0], type_))
    result = Value(exp.Anonymous(this=name, expressions=values), type_)
    # DuckDB's nullif gives its first argument's type.
    return result if own in (type_, "QUOTED") else Value(converted(result, own), own)


def _arithmetic(node: exp.Add | exp.Sub | exp.Mul, scope: Scope) -> Value:
    left, right = scope.value(node.left), scope.value(node.right)
    kind, types = type(node), (left.type, right.type)
    if {*types} <= {*NUMBERS, "NULL"}:
        type_ = common_type(types)
        # The server keeps small integers small, and would overflow.
        first = server_cast(left.tree, type_) if type_ == "BIGINT" else converted(left, type_)
        return Value(operator(kind, first, converted(right, type_)), type_)
    if kind is exp.Mul and {*types} == {"INTERVAL", "BIGINT"}:
        return Value(operator(kind, left.tree, right.tree), "INTERVAL")
    if kind is not exp.Mul and types == ("DATE", "BIGINT"):
        return Value(operator(kind, left.tree, cast_to(right.tree, "int4")), "DATE")
    if kind is not exp.Mul and right.type == "INTERVAL" and left.type in (*TIMES, "INTERVAL"):
        return Value(operator(kind, left.tree, right.tree), "TIMESTAMP" if left.type == "DATE" else left.type)
    if kind is exp.Sub and {*types} <= {*TIMES}:
        type_ = common_type(types)
        difference = operator(kind, converted(left, type_), converted(right, type_))
        return Value(difference, "BIGINT" if type_ == "DATE" else "INTERVAL")
    raise Local


def _divide(node: exp.Div, scope: Scope) -> Value:
    """Zero below gives an infinity or NaN, and no error."""
    left, right = scope.value(node.left), scope.value(node.right)
    if not {left.type, right.type} <= {*NUMBERS} or node.args.get("typed") or node.args.get("safe"):
        raise Local
    type_ = "FLOAT" if common_type([left.type, right.type]) == "FLOAT" else "DOUBLE"
    top, bottom = converted(left, type_), converted(right, type_)
    ratio = operator(exp.Div, top.copy(), bottom.copy(), typed=True)
    guard = node.right.expression if isinstance(node.right, exp.Nullif) else None
    if (node.right.is_number and node.right.to_py()) or guard == exp.convert(0):
        return Value(ratio, type_)
    endless = operator(exp.Mul, top, server_cast(exp.convert("infinity"), type_))
    return Value(when(bottom.eq(0), endless, ratio), type_)


def _of_integers(node: exp.Binary, scope: Scope) -> Value:
    (left, right), type_ = alike([node.left, node.right], scope)
    if type_ != "BIGINT" and not (type_ == "HUGEINT" and isinstance(node, exp.Mod)):
        raise Local
    is_shift = isinstance(node, exp.BitwiseLeftShift | exp.BitwiseRightShift)
    if is_shift and not _is_small(node.right):
        raise Local
    left, right = server_cast(left, type_), cast_to(right, "int4") if is_shift else right
    if isinstance(node, exp.IntDiv):
        return Value(operator(exp.Div, left, right, typed=True), type_)
    return Value(operator(type(node), left, right), type_)


def _is_small(node: exp.Expr) -> bool:
    """Whether a whole number is surely from 0 to 31."""
    while isinstance(node, exp.Paren | exp.Cast | exp.BitwiseAnd):
        node = node.right if isinstance(node, exp.BitwiseAnd) else node.this
    return isinstance(node, exp.Literal) and node.is_int and 0 <= int(node.name) < 32


def _of_one_number(name: str, node: exp.Expr, scope: Scope) -> Value:
    only(node, "this")
    value = scope.value(node.this)
    if value.type not in NUMBERS:
        raise Local
    if name in ("-", "abs"):
        return Value(
            exp.Paren(this=exp.Neg(this=exp.paren(value.tree))) if name == "-" else call(name, value.tree),
            value.type,
        )
    keeps_type = name in ("floor", "ceil") and value.type in ("FLOAT", "DECIMAL")
    if keeps_type:
        return Value(server_cast(call(name, value.tree), value.type), value.type)
    return Value(call(name, converted(value, "DOUBLE")), "DOUBLE")


def _bit_count(node: exp.BitwiseCount, scope: Scope) -> Value:
    value = scope.value(node.this)
    if value.type != "BIGINT":
        raise Local
    bits = cast_to(cast_to(server_cast(value.tree, "BIGINT"), "bit(64)"), "text")
    return Value(call("length", call("replace", bits, "0", "")), "BIGINT")


def _interval(node: exp.Interval, scope: Scope) -> Value:
    unit = unit_of(node)
    if (
        not re.fullmatch(r"-?\d+", node.name)
        or not isinstance(node.this, exp.Literal)
        or unit not in (*SECONDS, "MONTH", "YEAR")
    ):
        raise Local
    return Value(server_cast(exp.convert(f"{node.name} {unit.lower()}"), "INTERVAL"), "INTERVAL")


def _date_part(part: str, time: Value) -> exp.Expr:
    """DuckDB gives NULL for an infinite time."""
    if time.type == "INTERVAL" and part == "EPOCH":
        return call("date_part", "epoch", time.tree)
    if time.type not in TIMES:
        raise Local
    return when(call("isfinite", time.tree), call("date_part", part.lower(), time.tree))


def _part(node: exp.Expr, scope: Scope) -> Value:
    if isinstance(node, exp.Extract):
        part, time = node.name.upper(), node.expression
    else:
        only(node, "this")
        part, time = _PARTS.get(type(node), "EPOCH"), node.this
    if part not in ("EPOCH", *_PARTS.values()):
        raise Local
    value = _date_part(part, scope.value(time))
    return Value(value, "DOUBLE") if part == "EPOCH" else Value(server_cast(value, "BIGINT"), "BIGINT")


def _date_diff(node: exp.DateDiff, scope: Scope) -> Value:
    """DuckDB counts the boundaries crossed."""
    unit, (times, type_) = unit_of(node), alike([node.this, node.expression], scope)
    if unit not in LENGTHS or unit == "WEEK" or type_ not in ("DATE", "TIMESTAMP"):
        raise Local

    def whole_units(time: Value) -> exp.Expr:
        clock = (
            _date_part("EPOCH", time)
            if unit in SECONDS
            else _date_part("YEAR", time) * 12 + _date_part("MONTH", time) - 1
        )
        return call("floor", operator(exp.Div, exp.paren(clock), exp.convert(LENGTHS[unit]), typed=True))

    end, start = (whole_units(Value(time, type_)) for time in times)
    return Value(server_cast(end - start, "BIGINT"), "BIGINT")


def _text(node: exp.Expr, scope: Scope) -> exp.Expr:
    value = scope.value(node)
    if value.type not in ("TEXT", "QUOTED"):
        raise Local
    return converted(value, "TEXT")


def _of_texts(name: str, type_: str, node: exp.Expr, scope: Scope) -> Value:
    only(node, "this", "expression")
    texts = [_text(each, scope) for each in (node.this, node.expression) if each]
    found = call(name, *texts, *[SPACES] * (name == "btrim" and len(texts) == 1))
    return Value(exp.paren(found > 0) if name == "strpos" else found, type_)


def _recased(node: exp.Lower | exp.Upper, scope: Scope) -> Value:
    """Other letters' case depends on the server's language, so only a test against ASCII is the same."""
    test = node.parent
    while isinstance(test, exp.Trim | exp.Paren):
        test = test.parent
    words = (
        test.expressions
        if isinstance(test, exp.In)
        else [test.right]
        if isinstance(test, exp.EQ | exp.NEQ | exp.Like)
        else []
    )
    if not words or not all(word.is_string and word.name.isascii() for word in words):
        raise Local
    return Value(call(node.key, ordered(Value(_text(node.this, scope), "TEXT"))), "TEXT")


def _like(node: exp.Like, scope: Scope) -> Value:
    """A backslash escapes on the server, and is plain in DuckDB."""
    only(node, "this", "expression", "negate")
    pattern = call("replace", _text(node.right, scope), "\\", "\\\\")
    test = operator(exp.Like, _text(node.left, scope), pattern)
    return Value(exp.Paren(this=exp.Not(this=test)) if node.args.get("negate") else test, "BOOLEAN")


def _substring(node: exp.Substring | exp.Left | exp.Right, scope: Scope) -> Value:
    places = [node.args[name] for name in ("start", "length", "expression") if node.args.get(name)]
    if not all(isinstance(place, exp.Literal) and place.is_int and int(place.name) > 0 for place in places):
        raise Local
    return Value(
        call({"substring": "substr"}.get(node.key, node.key), _text(node.this, scope), *places), "TEXT"
    )


def _array(node: exp.Array, scope: Scope) -> Value:
    values, type_ = alike(node.expressions, scope)
    if type_ != "DOUBLE":
        raise Local
    return Value(exp.Array(expressions=values), "DOUBLE[]")


def _element(node: exp.Bracket, scope: Scope) -> Value:
    # Whether a tree counts from 0 or from 1 depends on how it was made, so its text is asked.
    value, place = scope.value(node.this), re.search(r"\[(\d+)\]$", node.sql("duckdb"))
    if value.type != "DOUBLE[]" or place is None:
        raise Local
    return Value(exp.Bracket(this=exp.paren(value.tree), expressions=[exp.var(place[1])], offset=1), "DOUBLE")


_COMPARISONS: tuple[type[exp.Expr], ...] = (
    exp.EQ,
    exp.NEQ,
    exp.LT,
    exp.LTE,
    exp.GT,
    exp.GTE,
    exp.NullSafeEQ,
    exp.NullSafeNEQ,
)
_OF_INTEGERS: tuple[type[exp.Expr], ...] = (
    exp.Mod,
    exp.IntDiv,
    exp.BitwiseAnd,
    exp.BitwiseLeftShift,
    exp.BitwiseRightShift,
)
RULES: Mapping[type[exp.Expr], Rule] = {
    exp.Column: lambda node, scope: scope.column(node),
    exp.Paren: lambda node, scope: scope.value(node.this),
    exp.Null: lambda node, scope: Value(exp.null(), "NULL"),
    exp.Boolean: lambda node, scope: Value(node.copy(), "BOOLEAN"),
    exp.Not: lambda node, scope: Value(exp.Paren(this=exp.Not(this=condition(node.this, scope))), "BOOLEAN"),
    exp.Exists: lambda node, scope: Value(exp.Exists(this=scope.subquery(node.this)[0]), "BOOLEAN"),
    exp.Literal: _literal,
    exp.Anonymous: _hash,
    exp.Between: _between,
    exp.In: _in,
    exp.Is: _is,
    exp.Div: _divide,
    exp.BitwiseCount: _bit_count,
    exp.Interval: _interval,
    exp.DateDiff: _date_diff,
    exp.Like: _like,
    exp.Array: _array,
    exp.Bracket: _element,
    exp.Neg: partial(_of_one_number, "-"),
    exp.Length: partial(_of_texts, "length", "BIGINT"),
    exp.Trim: partial(_of_texts, "btrim", "TEXT"),
    exp.StartsWith: partial(_of_texts, "starts_with", "BOOLEAN"),
    exp.Contains: partial(_of_texts, "strpos", "BOOLEAN"),
    **{
        kind: partial(_of_one_number, kind.key)
        for kind in (exp.Abs, exp.Floor, exp.Ceil, exp.Sqrt, exp.Ln, exp.Exp)
    },
    **{kind: partial(_choice, kind.key) for kind in (exp.Coalesce, exp.Nullif, exp.Least, exp.Greatest)},
    **dict.fromkeys(_COMPARISONS, _comparison),
    **dict.fromkeys((exp.Cast, exp.TryCast), _cast),
    **dict.fromkeys((exp.And, exp.Or), _connector),
    **dict.fromkeys((exp.Case, exp.If), _case),
    **dict.fromkeys((exp.Add, exp.Sub, exp.Mul), _arithmetic),
    **dict.fromkeys(_OF_INTEGERS, _of_integers),
    **dict.fromkeys((exp.TimeToUnix, exp.Extract, *_PARTS), _part),
    **dict.fromkeys((exp.Lower, exp.Upper), _recased),
    **dict.fromkeys((exp.Substring, exp.Left, exp.Right), _substring),
}
