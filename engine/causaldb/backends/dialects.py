"""A compiled query as another engine's SQL."""

import re
from collections.abc import Iterable, Mapping

from sqlglot import ErrorLevel, UnsupportedError, exp

from causaldb.backends.spark.dialect import spark_sql
from causaldb.compiler import trees
from causaldb.errors import ModelError

_LONGEST_NAME = 58
"""PostgreSQL cuts names at 63 bytes, which leaves room for a number."""

_EVERYWHERE = frozenset(
    {
        *(exp.And, exp.Or, exp.Case, exp.If, exp.Coalesce, exp.Nullif, exp.Exists, exp.Cast, exp.TryCast),
        *(exp.Abs, exp.Sqrt, exp.Exp, exp.Pow, exp.Sign, exp.Ln, exp.Log, exp.Floor, exp.Ceil, exp.Round),
        *(exp.Least, exp.Greatest, exp.Lower, exp.Upper, exp.Trim, exp.Length, exp.Replace, exp.Substring),
        *(exp.Left, exp.Right, exp.Concat, exp.Year, exp.Month, exp.Day, exp.Extract, exp.TimeToUnix),
        *(exp.DateDiff, exp.Count, exp.Sum, exp.Avg, exp.Min, exp.Max, exp.LogicalAnd, exp.LogicalOr),
        *(exp.Stddev, exp.StddevSamp, exp.StddevPop, exp.Variance, exp.VariancePop, exp.CountIf),
        *(exp.RowNumber, exp.Rank, exp.DenseRank, exp.Ntile, exp.Lag, exp.Lead),
    }
)
_FUNCTIONS: Mapping[str, frozenset[type[exp.Expr]]] = {
    "postgres": _EVERYWHERE | {exp.Median, exp.RegrSlope, exp.Array},
    "snowflake": _EVERYWHERE | {exp.Median, exp.RegrSlope},
    "bigquery": _EVERYWHERE,
}
"""Those that each engine has. sqlglot would write any other under DuckDB's name."""


def translate(query: exp.Query, dialect: str) -> str:
    """Laid out for reading. Outside DuckDB, steps and result columns get names that every engine accepts."""
    dialect = {"postgresql": "postgres"}.get(dialect.lower(), dialect.lower())
    tree = query.copy()
    if dialect != "duckdb":
        _rename(tree)
    if dialect == "spark":
        return spark_sql(tree, {}, pretty=True)
    for node in reversed(list(tree.find_all(exp.Func))) if dialect != "duckdb" else ():
        if type(node) not in _FUNCTIONS[dialect]:
            called = node.name if isinstance(node, exp.Anonymous) else node.sql_name()
            raise ModelError(
                f"This query has no translation for {dialect}, in which {called.lower()}() is not known to work. "
                "Compute that value in a view there, and name the view after FROM."
            )
        parent, key, index = node.parent, node.arg_key, node.index
        assert parent is not None and key is not None
        parent.set(key, _rewritten(node, dialect), index)
    if dialect == "snowflake":
        # Snowflake keeps unquoted names in capitals, so a quoted lower-case name would not find them.
        for name in tree.find_all(exp.Identifier):
            name.set("this", name.name.upper() if re.fullmatch(r"[a-z_]\w*", name.name) else name.name)
    try:
        return tree.sql(dialect, identify=True, pretty=True, copy=False, unsupported_level=ErrorLevel.RAISE)
    except UnsupportedError as error:
        raise ModelError(f"This query has no translation for {dialect}: {error}") from None


def _rename(tree: exp.Query) -> None:
    real = {table.name for table in tree.find_all(exp.Table)} - {step.alias for step in tree.ctes}
    steps = _plain((step.alias for step in tree.ctes if step.alias.startswith("step ")), real)
    for node in tree.find_all(exp.Table, exp.TableAlias):
        if node.name in steps:
            node.set("this", exp.to_identifier(steps[node.name]))
    outputs = _plain((column.alias for column in tree.selects if column.alias), ())
    for column in tree.selects:
        if column.alias:
            column.set("alias", exp.to_identifier(outputs[column.alias]))


def _plain(names: Iterable[str], taken: Iterable[str]) -> dict[str, str]:
    seen, plain = {name.lower() for name in taken}, {}
    for name in names:
        stem = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:_LONGEST_NAME]
        chosen = stem = stem if stem[:1].isalpha() else f"c_{stem}"
        number = 1
        while chosen.lower() in seen:
            number += 1
            chosen = f"{stem}_{number}"
        seen.add(chosen.lower())
        plain[name] = chosen
    return plain


def _rewritten(node: exp.Expr, dialect: str) -> exp.Expr:
    if dialect == "postgres" and isinstance(node, exp.Round | exp.Log):
        # These take no doubles there.
        for value in list(node.iter_expressions()):
            if value.arg_key != "decimals":
                value.replace(trees.cast(value, exp.DType.DECIMAL))
        return trees.double(node)
    if dialect == "bigquery" and isinstance(node, exp.TimeToUnix):
        micros = exp.Anonymous(this="UNIX_MICROS", expressions=[trees.cast(node.this, exp.DType.TIMESTAMPTZ)])
        return exp.paren(micros / 1_000_000)
    if dialect == "snowflake" and isinstance(node, exp.TryCast):
        # It takes only text there, and sqlglot would write a CAST for anything else.
        node.set("this", trees.cast(node.this, exp.DType.TEXT))
        node.set("requires_string", False)
    return _nan_to_null(node) if dialect == "bigquery" and isinstance(node, exp.Nullif) else node


def _nan_to_null(node: exp.Nullif) -> exp.Expr:
    """In BigQuery NaN equals nothing, so NULLIF would let it through."""
    if isinstance(node.expression, exp.Cast) and node.expression.name == "nan":
        return exp.If(this=exp.IsNan(this=node.this.copy()), true=exp.null(), false=node.this.copy())
    return node
