"""Proof that a cursor sees the rows that a function's caller sees.

Python code inside a query cannot use that query's connection, and a cursor misses its temporary tables, its
frames and its open transaction. So both compute a checksum of the columns in play, and the two must agree.
"""

from collections.abc import Mapping

from sqlglot import exp

from causaldb.backends.session import call
from causaldb.model import Catalog, Model
from causaldb.model.schema import Kind


def sources_of(model: Model) -> list[exp.Expr]:
    return list(dict.fromkeys(each.source for each in model.schema.classes if each.source is not None))


def columns_in(model: Model, catalog: Catalog) -> list[Mapping[str, Kind]]:
    """While these stay the same, a bound model stays bound."""
    return [catalog.columns(exp.select("*").from_(source)) for source in sources_of(model)]


def checksum(
    model: Model, source: exp.Expr, catalog: Catalog, words: str, stored: Mapping[str, bool]
) -> exp.Query:
    """A query for the checksum of a source's keys, and of the columns that the model or `words` may name.

    `stored` holds the lower-case names of real tables, and whether each is read-only. Any other source may compute
    its numbers, with last digits that vary from run to run, so those digits are left out.
    """
    if isinstance(source, exp.Table) and stored.get(source.name.lower()):
        return _namesakes(source.name.lower())
    text = " ".join([model.text or "", words, *_links(model)]).replace('"', "").casefold()
    exact = isinstance(source, exp.Table) and source.name.lower() in stored
    values: list[exp.Expr] = [exp.true()]
    for name, kind in catalog.columns(exp.select("*").from_(source)).items():
        if name.replace('"', "").casefold() in text:
            rounded = exp.TryCast(this=exp.column(name), to=exp.DataType.build("FLOAT"))
            values.append(rounded if kind == "real" and not exact else exp.column(name))
    # A row's hash is nearly additive in its columns; hashing again makes the sum notice swapped values.
    total = call("sum", call("hash", call("hash", *values)))
    return exp.select(exp.cast(call("coalesce", total, 0), "TEXT")).from_(source)


def _namesakes(name: str) -> exp.Query:
    """A read-only table has the same rows for all. Only another of its name, made since, could show them others."""
    places = (
        exp.select(call("count", 1))
        .from_(call(f"duckdb_{kind}s"))
        .where(call("lower", exp.column(f"{kind}_name")).eq(name))
        .subquery()
        for kind in ("table", "view")
    )
    return exp.select(call("concat_ws", " ", *places))


def _links(model: Model) -> list[str]:
    return [name for each in model.schema.classes for name in each.identifiers]
