"""Where to cut a number in two, for the advice of refusals."""

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees


def upper_half(backend: Backend, table: trees.Source | exp.Query, name: str) -> str:
    """A test, such as `> 40`, that about half of a column's values pass, and never all or none if it varies."""
    value = trees.double(trees.column(name))
    wanted = {"low": exp.Min(this=value), "middle": exp.Median(this=value), "high": exp.Max(this=value)}
    (row,) = backend.fetch(trees.select(wanted, table, where=[trees.is_known(value)])).to_pylist()
    low, middle, high = row.values()
    if middle is None:
        return "> 0"
    if middle == high:
        return f">= {middle:.15g}"
    # The shortest number that is still next to the median.
    cuts = (float(f"{middle:.{digits}g}") for digits in range(2, 18))
    near = min(middle - low, high - middle) / 50
    return f"> {next(cut for cut in cuts if abs(cut - middle) <= near):.15g}"
