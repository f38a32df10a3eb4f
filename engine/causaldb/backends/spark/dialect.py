"""Trees that have DuckDB's meaning -> Spark SQL that gives the same values.

sqlglot carries the syntax over. This pass mends what would then differ in silence, and refuses a function
that is not known to agree. No rewrite needs a column's type: where one matters, Spark's own TYPEOF picks a
branch while the query is planned.
"""

import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from sqlglot import ErrorLevel, UnsupportedError, exp, parse_one

from causaldb.backends.references import step_of
from causaldb.backends.session import SPACES
from causaldb.backends.spark.tiles import spread
from causaldb.compiler import codes, trees
from causaldb.errors import DataError
from causaldb.model.time_units import LENGTHS, SECONDS, unit_of

ALIKE = frozenset(
    {
        *(exp.And, exp.Or, exp.Case, exp.If, exp.Coalesce, exp.Exists, exp.Array, exp.Struct),
        *(exp.Abs, exp.Sqrt, exp.Exp, exp.Pow, exp.Sign, exp.Sin, exp.Cos, exp.Tanh, exp.Pi, exp.IsNan),
        *(exp.Least, exp.Greatest, exp.Lower, exp.Upper, exp.Length, exp.Replace, exp.MD5),
        *(exp.ConcatWs, exp.Contains, exp.StartsWith, exp.EndsWith, exp.SplitPart),
        *(exp.Year, exp.Quarter, exp.Month, exp.Day, exp.Hour, exp.Minute, exp.Second),
        *(exp.DayOfWeek, exp.DayOfWeekIso, exp.DayOfYear, exp.DateStrToDate, exp.TimeStrToTime),
        *(exp.Count, exp.CountIf, exp.Sum, exp.Min, exp.Max, exp.LogicalAnd, exp.LogicalOr),
        *(exp.Stddev, exp.StddevSamp, exp.StddevPop, exp.Variance, exp.VariancePop),
        *(exp.CovarPop, exp.CovarSamp, exp.RegrSlope, exp.BitwiseOrAgg, exp.BitwiseCount),
        *(exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile, exp.Lag, exp.Lead, exp.ReadParquet),
    }
)
"""Functions whose translation by sqlglot is right as it stands."""

_PARTS = ("YEAR", "QUARTER", "MONTH", "DAY", "HOUR", "MINUTE", "DOY", "WEEK")
_CLOCK = "CAST(CAST(:x AS TIMESTAMP_NTZ) - TIMESTAMP_NTZ '1970-01-01 00:00:00' AS DECIMAL(26, 6))"
"""The seconds that a clock shows, whatever the session's time zone."""


def spark_sql(query: exp.Expr, views: Mapping[str, str], pretty: bool = False) -> str:
    """`views` maps tables' names, in lower case, to the views that stand for them."""
    tree = query.copy() if isinstance(query, exp.Query) else exp.paren(query)
    for tile in list(tree.find_all(exp.Ntile)):
        spread(tile)
    if isinstance(tree, exp.Query):
        _resolve(tree, views)
    # Children come before their parents, and what a rewrite makes is not visited again.
    for node in reversed(list(tree.walk())):
        if rewrite := _REWRITES.get(type(node)):
            parent, key, index = node.parent, node.arg_key, node.index
            assert parent is not None and key is not None
            parent.set(key, rewrite(node), index)
        elif isinstance(node, exp.Func) and type(node) not in ALIKE:
            raise _unknown(node)
    try:
        text = tree.sql(
            "spark",
            identify=True,
            pretty=pretty,
            copy=False,
            comments=False,
            unsupported_level=ErrorLevel.RAISE,
        )
    except UnsupportedError as error:
        raise DataError(f"This SQL has no translation for Spark: {error}") from None
    if "${" in text:
        raise DataError("Spark takes ${ in a name for one of its settings. Rename that table or column.")
    return text


def _resolve(tree: exp.Query, views: Mapping[str, str]) -> None:
    """sqlglot moves nested steps to the top, where one could hide a table or another step of its name."""
    steps = {id(step): number for number, step in enumerate(tree.find_all(exp.CTE), 1)}
    nested = len(steps) > len(tree.ctes)
    for table in list(tree.find_all(exp.Table)):
        if table.db or not isinstance(table.this, exp.Identifier):
            continue
        step = step_of(table)
        name = views.get(table.name.lower()) if step is None else nested and f"step #{steps[id(step)]}"
        if name:
            table.set("alias", table.args.get("alias") or exp.TableAlias(this=table.this))
            table.set("this", exp.to_identifier(name))
    for step in tree.find_all(exp.CTE) if nested else ():
        step.args["alias"].set("this", exp.to_identifier(f"step #{steps[id(step)]}"))


@cache
def _template(text: str) -> exp.Expr:
    return exp.Paren(this=parse_one(text, dialect="spark"))


def _filled(text: str, **parts: exp.Expr | float) -> exp.Expr:
    """Spark SQL with trees in place of its :names."""
    tree = _template(text).copy()
    for slot in list(tree.find_all(exp.Placeholder)):
        part = exp.convert(parts[slot.name], copy=True)
        loose = isinstance(part, exp.Binary | exp.Predicate | exp.Not | exp.Neg)
        slot.replace(exp.Paren(this=part) if loose else part)
    return tree


def _unknown(call: exp.Expr, form: str = "") -> DataError:
    name = (
        call.sql_name() if isinstance(call, exp.Func) and not isinstance(call, exp.Anonymous) else call.name
    )
    return DataError(
        f"{name.lower()}(){form} is not known to give the same values on Spark as in DuckDB. "
        "Compute that column in a Spark view, and name the view after FROM."
    )


def _count(node: exp.Expr | None) -> int:
    """The value of a literal that is a whole number, and otherwise -1."""
    return int(node.name) if isinstance(node, exp.Literal) and node.is_int else -1


def _literal(node: exp.Literal) -> exp.Expr:
    """Spark puts its settings and environment in place of ${name}, even inside quotes."""
    if "${" not in node.name:
        return node
    pieces = re.split(r"(?<=\$)(?=\{)", node.name)
    return exp.Anonymous(this="CONCAT", expressions=[exp.Literal.string(piece) for piece in pieces])


def _cast(node: exp.Cast) -> exp.Expr:
    """DuckDB rounds to a whole number, doubles to the even one. Spark cuts the fraction off."""
    value = node.this
    node.set("safe", isinstance(node, exp.TryCast))  # Without this, sqlglot writes a TRY_CAST as a CAST.
    whole = isinstance(value, exp.Mod) and _count(value.expression) == codes.PRIME
    if not node.to.is_type(*exp.DataType.INTEGER_TYPES) or whole or value.meta.get("whole"):
        return node
    cast, to = "TRY_CAST" if isinstance(node, exp.TryCast) else "CAST", node.to.sql("spark")
    # Going through a decimal is slow, so text does so only if it has to.
    return _filled(
        f"""CASE WHEN TYPEOF(:x) IN ('double', 'float') THEN {cast}(RINT(CAST(:x AS DOUBLE)) AS {to})
        WHEN TYPEOF(:x) LIKE 'decimal%' OR TYPEOF(:x) = 'string' AND CONTAINS(CAST(:x AS STRING), '.')
        THEN {cast}(ROUND({cast}(:x AS DECIMAL(38, 18))) AS {to}) ELSE {cast}(:x AS {to}) END""",
        x=value,
    )


def _floor(node: exp.Floor | exp.Ceil) -> exp.Expr:
    """Spark's result is a BIGINT: zero for NaN, and capped."""
    found = _filled("IF(ABS(CAST(:x AS DOUBLE)) < 4E15, :whole, CAST(:x AS DOUBLE))", x=node.this, whole=node)
    found.meta["whole"] = True
    return found


def _round(node: exp.Round) -> exp.Expr:
    """Spark rounds a double's shortest decimal spelling, so that 1.005 would go up."""
    digits = node.args.get("decimals")
    if digits is None or _count(digits) == 0 or isinstance(digits, exp.Neg):
        return node
    if not 0 < _count(digits) < 16:
        raise _unknown(node, " to these digits")
    return _filled("CAST(ROUND(:x * :n) AS DOUBLE) / :n", x=node.this, n=exp.convert(10 ** _count(digits)))


def _divide(node: exp.Div) -> exp.Expr:
    """In doubles, where Spark keeps six decimals. Zero below gives an infinity or NaN, and no error."""
    top, bottom = node.this, node.expression
    if _count(bottom) > 0 or (isinstance(bottom, exp.Nullif) and _count(bottom.expression) == 0):
        return _filled("CAST(:a AS DOUBLE) / :b", a=top, b=bottom)
    return _filled(
        "IF(:b = 0, CAST(:a AS DOUBLE) * CAST('inf' AS DOUBLE), CAST(:a AS DOUBLE) / :b)", a=top, b=bottom
    )


def _logarithm(node: exp.Ln | exp.Log) -> exp.Expr:
    """Spark gives NULL at zero, which would pass for a missing value."""
    base, value = (node.this, node.expression) if node.expression else (exp.convert(10), node.this)
    if isinstance(node, exp.Log) and _count(base) not in (2, 10):
        raise _unknown(node, " to any base but 2 and 10")
    name = "LN" if isinstance(node, exp.Ln) else f"LOG{_count(base)}"
    return _filled(
        "CASE WHEN :x = 0 THEN CAST('-inf' AS DOUBLE) WHEN :x < 0 THEN CAST('nan' AS DOUBLE) ELSE :call END",
        x=value,
        call=exp.Anonymous(this=name, expressions=[value]),
    )


def _in_doubles(node: exp.Avg | exp.Median) -> exp.Expr:
    """Spark would round a mean of decimals."""
    for value in list(node.this.expressions) if isinstance(node.this, exp.Distinct) else [node.this]:
        value.replace(trees.double(value))
    return node


def _arg_max(node: exp.ArgMax | exp.ArgMin) -> exp.Expr:
    """DuckDB passes over rows whose value is NULL."""
    node.set("expression", trees.when(trees.is_known(node.this), node.expression))
    return node


def _list(node: exp.ArrayAgg) -> exp.Expr:
    """Spark drops NULLs unless they are wrapped, and keeps no order."""
    order = node.this
    if isinstance(order, exp.Struct):  # Whole rows, which are never NULL and come in no order.
        return node
    keys = order.expressions if isinstance(order, exp.Order) else []
    if (
        len(keys) != 1
        or keys[0].this != order.this
        or keys[0].args.get("desc")
        or keys[0].args.get("nulls_first")
    ):
        raise _unknown(node, " in any order but that of its values")
    wrapped = exp.Anonymous(this="COLLECT_LIST", expressions=[exp.Array(expressions=[order.this])])
    return exp.Anonymous(
        this="ARRAY_SORT", expressions=[exp.Anonymous(this="FLATTEN", expressions=[wrapped])]
    )


def _concat(node: exp.Concat) -> exp.Expr:
    """sqlglot puts '' in place of a NULL, which Spark would try to read as a number."""
    node.set("expressions", [trees.cast(part, exp.DataType.Type.TEXT) for part in node.expressions])
    return node


def _like(node: exp.Like | exp.ILike) -> exp.Expr:
    """A backslash escapes in Spark, and is plain in DuckDB."""
    if not isinstance(node.parent, exp.Escape):
        node.set("expression", _filled(r"REPLACE(:x, '\\', '\\\\')", x=node.expression))
    return node


def _compared(node: exp.Expr) -> exp.Expr:
    """Beside a FLOAT, DuckDB takes 0.1 for a FLOAT too. Spark would compare them as doubles, and find no match."""
    parts = list(node.iter_expressions())
    others = [part for part in parts if not part.is_number]
    for part in parts if len(others) == 1 and not others[0].find(exp.Query) else ():
        if part.is_number and re.fullmatch(r"-?\d*\.\d+", part.sql()):
            part.replace(
                _filled(
                    "IF(TYPEOF(:x) = 'float', CAST(CAST(:n AS FLOAT) AS DOUBLE), :n)", x=others[0], n=part
                )
            )
    return node


def _trim(node: exp.Trim) -> exp.Expr:
    """Spark removes only the plain space."""
    node.set("expression", node.expression or exp.convert(SPACES))
    return node


def _regexp(node: exp.RegexpLike) -> exp.Expr:
    """Spark takes no flags beside the pattern, and reads a few patterns otherwise."""
    pattern, flags = node.expression, node.args.get("flag") or exp.convert("")
    if not (pattern.is_string and flags.is_string and set(flags.name) <= set("cis")) or node.args.get(
        "full_match"
    ):
        raise _unknown(node, " with a computed pattern, or any flags but c, i and s,")
    if re.search(r"\[:|&&|\[[^]]*\[|\(\?[a-z]*m", re.sub(r"\\.", "", pattern.name)):
        raise _unknown(node, " with a class inside a class, or the flag m,")
    # In Java, $ also matches before a last line break.
    ended = re.sub(
        r"\\.|\[\^?\]?(\\.|[^]])*\]|\$", lambda found: r"\z" if found[0] == "$" else found[0], pattern.name
    )
    options = "du" + "i" * (flags.name.replace("s", "")[-1:] == "i") + "s" * ("s" in flags.name)
    return exp.RegexpLike(this=node.this, expression=_literal(exp.Literal.string(f"(?{options}){ended}")))


def _substring(node: exp.Substring | exp.Left | exp.Right) -> exp.Expr:
    places = [node.args.get(name) for name in ("start", "length", "expression")]
    if any(_count(place) < 1 for place in places if place is not None):
        raise _unknown(node, " with anything but fixed, positive places")
    return node


def _epoch(time: exp.Expr) -> exp.Expr:
    return _filled(
        f"IF(TYPEOF(:x) = 'timestamp', UNIX_MICROS(CAST(:x AS TIMESTAMP)) / 1E6, CAST({_CLOCK} AS DOUBLE))",
        x=time,
    )


def _part(node: exp.Expr, part: str, time: exp.Expr) -> exp.Expr:
    if part.upper() == "EPOCH":
        return _epoch(time)
    if part.upper() not in _PARTS:
        raise _unknown(node, f" of {part}")
    return exp.Extract(this=exp.var(part.upper()), expression=time)


def _date_diff(node: exp.DateDiff) -> exp.Expr:
    """DuckDB counts the boundaries crossed, and Spark the whole units."""
    unit = unit_of(node)
    if unit not in LENGTHS or unit == "WEEK":
        raise _unknown(node, f" in {unit.lower()}s")
    clock = _CLOCK if unit in SECONDS else "(EXTRACT(YEAR FROM :x) * 12 + EXTRACT(MONTH FROM :x) - 1)"
    end, start = (
        _filled(f"CAST(FLOOR({clock} / :n) AS BIGINT)", x=time, n=LENGTHS[unit])
        for time in (node.this, node.expression)
    )
    return exp.Paren(this=end - start)


def _truncate(node: exp.DateTrunc | exp.TimestampTrunc) -> exp.Expr:
    """Spark gives NULL for a unit that it does not know, and puts a date in the session's time zone."""
    unit = unit_of(node)
    if unit not in LENGTHS:
        raise _unknown(node, f" to {unit.lower()}s")
    cut = exp.Anonymous(this="DATE_TRUNC", expressions=[exp.Literal.string(unit), node.this])
    return trees.cast(cut, exp.DataType.Type.TIMESTAMPNTZ)


def _anonymous(node: exp.Anonymous) -> exp.Expr:
    name, arguments = node.name.lower(), node.expressions
    if name in ("date_part", "datepart") and len(arguments) == 2 and arguments[0].is_string:
        return _part(node, arguments[0].name, arguments[1])
    if name != codes.TEXT_HASH or len(arguments) != 1:
        raise _unknown(node)
    turned = f"REGEXP_REPLACE(MD5(:x), '.{{16}}{'(..)' * 8}', '$8$7$6$5$4$3$2$1')"
    return _filled(f"CAST(CONV({turned}, 16, 10) AS DECIMAL(20, 0))", x=arguments[0])


_REWRITES: Mapping[type[exp.Expr], Callable[[Any], exp.Expr]] = {
    exp.Literal: _literal,
    exp.Div: _divide,
    # DuckDB's // does not round a fraction. The bitwise OR makes Spark refuse one.
    exp.IntDiv: lambda node: _filled("(:a | 0) DIV (:b | 0)", a=node.this, b=node.expression),
    exp.Round: _round,
    exp.Trim: _trim,
    exp.RegexpLike: _regexp,
    **dict.fromkeys(
        (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ), _compared
    ),
    **dict.fromkeys((exp.In, exp.Between, exp.Nullif), _compared),
    exp.Concat: _concat,
    exp.ArrayAgg: _list,
    exp.TimeToUnix: lambda node: _epoch(node.this),
    exp.Extract: lambda node: _part(node, node.name, node.expression),
    exp.DateDiff: _date_diff,
    exp.Anonymous: _anonymous,
    **dict.fromkeys((exp.Cast, exp.TryCast), _cast),
    **dict.fromkeys((exp.Floor, exp.Ceil), _floor),
    **dict.fromkeys((exp.Ln, exp.Log), _logarithm),
    **dict.fromkeys((exp.Avg, exp.Median), _in_doubles),
    **dict.fromkeys((exp.ArgMax, exp.ArgMin), _arg_max),
    **dict.fromkeys((exp.Like, exp.ILike), _like),
    **dict.fromkeys((exp.Substring, exp.Left, exp.Right), _substring),
    **dict.fromkeys((exp.DateTrunc, exp.TimestampTrunc), _truncate),
}
