"""BY: the groups that a question is also answered for."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.errors import DataError
from causaldb.estimate.halves import upper_half
from causaldb.estimate.study import Subset
from causaldb.frames.frame import RARE_LABEL_ROWS
from causaldb.frames.reader import Tables
from causaldb.plan.rewording import with_group_tests

MAX_GROUPS = 500
_MOST_UNBANDED = 8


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
        raise _too_many(backend, tables, [tuple(row[name] for name in names) for row in found])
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


def band_notes(backend: Backend, tables: Tables, groups: Collection[Any], unanswered: int) -> list[str]:
    """Where a number's values make groups that are too small, the question with bands in their place."""
    keys = [group if isinstance(group, tuple) else (group,) for group in groups]
    banded = _banded(backend, tables, keys) if unanswered else None
    note = f"{unanswered:,} of {len(groups):,} groups have no answer. For wider groups, ask: {banded}"
    return [note] if banded else []


def _too_many(backend: Backend, tables: Tables, keys: Sequence[tuple[Any, ...]]) -> DataError:
    banded = _banded(backend, tables, keys)
    advice = f"as in: {banded}" if banded else "made with ATTRIBUTE."
    by = ", ".join(str(by.attribute) for by in tables.layout.plan.question.by)
    return DataError(f"BY {by} makes more than {MAX_GROUPS} groups. Group by something coarser, {advice}")


def _banded(backend: Backend, tables: Tables, keys: Sequence[tuple[Any, ...]]) -> str | None:
    """The question with each number after BY that has many values cut in two, if there is one."""
    question, tests = tables.layout.plan.question, {}
    for at, by in enumerate(question.by):
        table = tables.rows if f"by{at}" in tables.layout.rows else tables.units
        is_number = by.attribute.kind in ("integer", "real") and not by.attribute.category
        if table is not None and is_number and len({key[at] for key in keys}) > _MOST_UNBANDED:
            tests[at] = upper_half(backend, tables.select(table), f"by{at}")
    return with_group_tests(question, tests) if tests else None


def is_small(backend: Backend, tables: Tables, group: Subset) -> bool:
    """Whether so few rows, or response units, are in a group that its label could name a person."""
    parts = [tables.select(tables.rows, group.rows)]
    parts += [tables.select(tables.units, group.units)] if tables.units and group.units else []
    return any(len(backend.fetch(part.limit(RARE_LABEL_ROWS))) < RARE_LABEL_ROWS for part in parts)
