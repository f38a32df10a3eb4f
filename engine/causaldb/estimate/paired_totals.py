"""The rows of a ratio of totals that have only one of its two values."""

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.frames.reader import Tables

_OTHER = {"y": "denominator", "denominator": "y"}


def paired_totals(backend: Backend, tables: Tables) -> tuple[dict[str, exp.Expr], list[str]]:
    """Columns to replace the two totals', if any row has just one, and notes on them.

    A value that is empty wherever the other is zero, as revenue is without orders, is zero there. Any other row
    loses both, since totals over different rows would not be in proportion.
    """
    counts: dict[str, exp.Expr] = {}
    for name, other in _OTHER.items():
        is_empty, at_zero = trees.is_null(column(name)), column(other).eq(0)
        tests = {
            "alone": exp.and_(is_empty, trees.is_known(column(other))),
            "zeros": at_zero,
            "empty": exp.and_(is_empty, at_zero),
        }
        counts |= {f"{what} {name}": trees.count(trees.when(test, 1)) for what, test in tests.items()}
    (found,) = backend.fetch(trees.select(counts, tables.rows)).to_pylist()
    if not any(found[f"alone {name}"] for name in _OTHER):
        return {}, []
    plan, notes = tables.layout.plan, []
    shown = {"y": plan.question.numerator or plan.outcome, "denominator": plan.question.denominator}
    values: dict[str, exp.Expr] = {name: column(name) for name in _OTHER}
    for name, other in _OTHER.items():
        if 0 < found[f"empty {name}"] == found[f"zeros {name}"]:
            values[name] = trees.when(column(other).eq(0), column(other), column(name))
            notes.append(
                f"{shown[name]} is empty in all {found[f'empty {name}']:,} rows where {shown[other]} is zero, and "
                "was read as zero there."
            )
    both = trees.all_of(trees.is_known(value) for value in values.values())
    return {name: trees.when(both, value) for name, value in values.items()}, notes
