"""BY: the groups that a question is also answered for."""

from typing import Any

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.errors import DataError
from causaldb.estimate.halves import upper_half
from causaldb.estimate.study import Subset
from causaldb.estimate.treatment import FEW_VALUES
from causaldb.frames.frame import RARE_LABEL_ROWS
from causaldb.frames.reader import Tables
from causaldb.plan.rewording import with_group_tests

MAX_GROUPS = 500


def subsets(backend: Backend, tables: Tables) -> dict[Any, Subset]:
    """Each combination of the values after BY. With one attribute the key is its value, and otherwise a tuple."""
    names = trees.numbered("by", len(tables.layout.plan.question.by))
    found: list[dict[str, Any]] = [{}]
    for table, columns in ((tables.rows, tables.layout.rows), (tables.units, tables.layout.units)):
        if table is not None and (shown := trees.columns(name for name in names if name in columns)):
            query = trees.select(shown, tables.select(table), distinct=True).order_by(*shown.values())
            try:
                values = backend.fetch(query.limit(MAX_GROUPS + 1)).to_pylist()
            except (OverflowError, ValueError):
                raise DataError(
                    "BY meets a time that Python cannot hold. Cast it to text with ATTRIBUTE."
                ) from None
            found = [first | second for first in found for second in values]
    if len(found) > MAX_GROUPS:
        raise _too_many(backend, tables, found)
    result = {}
    for values in found:
        tests = {
            name: exp.NullSafeEQ(this=trees.column(name), expression=trees.literal(values[name]))
            for name in names
        }
        group = values[names[0]] if len(names) == 1 else tuple(values[name] for name in names)
        on_rows = [test for name, test in tests.items() if name in tables.layout.rows]
        result[group] = Subset(tuple(on_rows), tuple(test for test in tests.values() if test not in on_rows))
    return result


def _too_many(backend: Backend, tables: Tables, found: list[dict[str, Any]]) -> DataError:
    question, tests = tables.layout.plan.question, {}
    for at, name in enumerate(trees.numbered("by", len(question.by))):
        table = tables.rows if name in tables.layout.rows else tables.units
        is_number = (
            question.by[at].attribute.kind in ("integer", "real") and not question.by[at].attribute.category
        )
        if table is not None and is_number and len({row[name] for row in found}) > FEW_VALUES:
            tests[at] = upper_half(backend, tables.select(table), name)
    advice = f"as in: {with_group_tests(question, tests)}" if tests else "made with ATTRIBUTE."
    by = ", ".join(str(by.attribute) for by in question.by)
    return DataError(f"BY {by} makes more than {MAX_GROUPS} groups. Group by something coarser, {advice}")


def is_small(backend: Backend, tables: Tables, group: Subset) -> bool:
    """Whether so few rows, or response units, are in a group that its label could name a person."""
    parts = [tables.select(tables.rows, group.rows)]
    parts += [tables.select(tables.units, group.units)] if tables.units and group.units else []
    return any(len(backend.fetch(part.limit(RARE_LABEL_ROWS))) < RARE_LABEL_ROWS for part in parts)
