"""Sums of products of many columns, for each cell of a table, from one scan."""

from collections.abc import Iterable, Mapping, Sequence

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column

_NAN = trees.literal(float("nan"))


def product_name(factors: Iterable[str]) -> str:
    return "*".join(sorted(factors))


def cell_sums(
    rows: exp.Query, keys: Sequence[str], products: Iterable[Sequence[str]], least: Iterable[str]
) -> exp.Select:
    """Each cell's size `n`, the sum of each product, and the least value of some columns.

    A column that is a product by itself is also counted.
    """
    sums = {"n": trees.count()} | {f"least {name}": exp.Min(this=column(name)) for name in least}
    for first, *others in products:
        product: exp.Expr = column(first)
        for name in others:
            product = exp.Mul(this=product, expression=column(name))
        sums[product_name([first, *others])] = exp.Sum(this=product)
        sums |= {} if others else {f"count {first}": trees.count(product)}
    return trees.select(sums, rows, by=trees.columns(keys))


def with_nan(rows: exp.Select, names: Iterable[str]) -> exp.Select:
    """Leaves NaN as it is in these columns. A sum shows it anyway, and a test of each value costs as much again."""
    rows, wanted = rows.copy(), set(names)
    for output in (each for each in rows.selects if each.alias in wanted):
        node = output.this
        while isinstance(node, exp.Cast | exp.Paren):
            node = node.this
        if isinstance(node, exp.Nullif) and node.expression == _NAN:
            node.replace(node.this)
    return rows


def centred(rows: exp.Select, centres: Mapping[str, float], filled: Iterable[str]) -> exp.Select:
    """With each column less its centre. A gap in a `filled` one becomes zero, and 1 in its column "gap ..."."""
    shown = trees.columns(rows.named_selects)
    shown |= {name: column(name) - trees.literal(centre) for name, centre in centres.items()}
    for name in filled:
        shown[f"gap {name}"] = trees.when(trees.is_null(column(name)), 1, 0)
        shown[name] = trees.coalesce(shown[name], 0)
    return trees.select(shown, rows)
