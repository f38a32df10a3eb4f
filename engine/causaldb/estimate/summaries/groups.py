"""BY: an estimate for each group, and a test that they differ which allows for the treated units they share."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis, Subset
from causaldb.frames.frame import Floats, floats, integers
from causaldb.frames.reader import Tables
from causaldb.inference.dependence import unit_labels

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
        by = ", ".join(str(by.attribute) for by in tables.layout.plan.question.by)
        raise DataError(
            f"BY {by} makes more than {MAX_GROUPS} groups. Group by something coarser, made with ATTRIBUTE."
        )
    result = {}
    for values in found:
        tests = {
            name: exp.NullSafeEQ(this=trees.column(name), expression=trees.literal(values[name]))
            for name in names
        }
        group = values[names[0]] if len(names) == 1 else tuple(values[name] for name in names)
        on_rows = [test for name, test in tests.items() if name in tables.layout.rows]
        result[group] = Subset(on_rows, [test for test in tests.values() if test not in on_rows])
    return result


def difference_p_value(backend: Backend, whole: Analysis, groups: Sequence[Analysis]) -> float | None:
    """Wald's test, with Hotelling's correction for a covariance that is itself estimated."""
    if len(groups) < 2:
        return None
    from scipy.special import fdtrc

    errors = np.array([group.effect.std_error for group in groups])
    covariance = correlation(backend, whole, groups) * np.outer(errors, errors)
    contrasts = np.diff(np.eye(len(groups)), axis=0)
    gaps, tested = contrasts @ [group.effect.estimate for group in groups], len(groups) - 1
    statistic = gaps @ np.linalg.pinv(contrasts @ covariance @ contrasts.T, hermitian=True) @ gaps
    degrees = min(whole.effect.degrees_of_freedom, sum(group.effect.degrees_of_freedom for group in groups))
    spare = max(degrees - tested + 1, 2)
    return float(fdtrc(tested, spare, statistic / tested * spare / (spare + tested - 1)))


def correlation(backend: Backend, whole: Analysis, parts: Sequence[Analysis]) -> Floats:
    """Of the estimates of several analyses of one question, from the units or clusters that they share."""
    # A part with fewer labels may have had no need of the whole's strata, and then does not know them.
    has_strata = all(part.stratum == whole.stratum for part in parts)
    groupings = [each for each in whole.variance.groupings if has_strata or each.column != "stratum"]
    needed = ["code", "s0", *(grouping.column for grouping in groupings)]
    each = [
        trees.select(trees.columns(needed) | {"part": exp.convert(at)}, p.scores)
        for at, p in enumerate(parts)
    ]
    labels = unit_labels(groupings)
    labelled = backend.transform(
        trees.select(None, trees.stacked(each)),
        lambda batch: pa.record_batch(
            {"label": labels(batch), "part": batch.column("part"), "s0": batch.column("s0")}
        ),
    )
    sums = trees.select(
        {"s0": trees.total(trees.column("s0"))}, labelled, by=trees.columns(["label", "part"])
    )
    products = backend.reduce(sums, _Products(len(parts)), operator.add, "label")
    assert products is not None
    scale = np.sqrt(np.maximum(np.diag(products), 1e-300))
    return np.asarray(products / np.outer(scale, scale))


@dataclass(frozen=True)
class _Products:
    parts: int

    def __call__(self, batch: pa.RecordBatch) -> Floats:
        from scipy.sparse import csr_array

        _, label = np.unique(integers(batch, "label"), return_inverse=True)
        scores = csr_array(
            (floats(batch, "s0"), (label, integers(batch, "part"))), (label.max() + 1, self.parts)
        )
        return np.asarray((scores.T @ scores).toarray())
