"""An instrument with many labels, such as a judge, as one number: the exposure that each label leads to.

That is the first stage of two-stage least squares with an indicator for each label.
"""

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.estimate.study import Study
from causaldb.frames.frame import RARE_LABEL_ROWS, Floats, floats, sampled
from causaldb.frames.levels import Levels
from causaldb.frames.profile import profile
from causaldb.frames.roles import are_arbitrary
from causaldb.learn.encoding import MAX_LABELS, encode, encoding

_RIDGE = 1e-3
"""Gives no slope to a confounder that never varies within a label, as a judge's court."""


def fitted_exposure(reduced: Study) -> tuple[exp.Expr, int] | None:
    """An expression in `raw`, and how many instruments it stands for. `reduced` has the instrument as its treatment.

    None unless each row has its own instrument, with three or more labels or with whole numbers that act as labels.
    """
    layout, backend, instrument = reduced.layout, reduced.backend, reduced.plan.treatment
    if not layout.shared or instrument.amount or instrument.kind == "boolean":
        return None
    raw, columns = column("raw"), trees.columns(["raw", "exposure", "code", *layout.causes])
    known = [column("selected"), trees.is_known(raw), trees.is_known(column("exposure"))]
    query = trees.select(columns, reduced.tables.rows, where=known)
    size = backend.fetch(trees.select({"n": trees.count()}, query))[0][0].as_py()
    if not size:
        return None
    sample = sampled(backend, query, size, reduced.options.random_state).sample
    is_number = pa.types.is_floating(sample.column("raw").type)
    if is_number and not profile(sample.column("raw"), "real").may_be_codes:
        return None
    levels = Levels.of(sample.column("raw"))
    common = np.argsort(-levels.sizes, kind="stable")[:MAX_LABELS]
    common = common[levels.sizes[common] >= RARE_LABEL_ROWS]
    if len(common) < 3:
        return None
    exposure = _adjusted(
        floats(sample, "exposure"), encode(sample, encoding(sample, layout.causes, size)), levels
    )
    means = levels.sums(exposure)[common] / levels.sizes[common]
    if not np.ptp(means.round(9)) or (is_number and not are_arbitrary(levels, exposure)):
        return None
    labels = sample.column("raw").take(np.unique(levels.index, return_index=True)[1][common]).to_pylist()
    cases = [
        exp.If(this=raw.eq(trees.literal(label)), true=trees.literal(mean))
        for label, mean in zip(labels, means.round(9).tolist(), strict=True)
    ]
    return trees.double(exp.Case(ifs=cases, default=trees.when(trees.is_known(raw), 0))), len(common) - 1


def _adjusted(exposure: Floats, confounders: list[Floats], levels: Levels) -> Floats:
    """Standardised, less what the confounders add to it within labels, so that a label is not ranked by its cases."""
    if confounders:
        within = np.column_stack(
            [each - levels.spread(levels.sums(each) / levels.sizes) for each in confounders]
        )
        slopes = np.linalg.solve(within.T @ within + _RIDGE * np.eye(len(confounders)), within.T @ exposure)
        exposure = exposure - np.column_stack(confounders) @ slopes
    return np.asarray((exposure - exposure.mean()) / (exposure.std() or 1.0))
