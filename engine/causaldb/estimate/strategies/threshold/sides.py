"""Whether the treatment changes where the question says, and between the levels that it compares."""

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate.diagnostics.recognition import roundest
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import OTHER
from causaldb.frames.frame import floats
from causaldb.inference.dependence import FEWEST_UNITS, SUSPECT
from causaldb.model.question import spell_level
from causaldb.model.tokens import quote
from causaldb.plan.designs import Discontinuity
from causaldb.plan.rewording import at_cutoff


def has_ties_below(study: Study, design: Discontinuity, rows: exp.Select, sample: pa.RecordBatch) -> bool:
    """Whether units on the threshold are treated as those just below it are.

    The treatment's definition may say so, or its changing outright there. If it does so elsewhere, that is refused.
    """
    x, dose = floats(sample, "x"), floats(sample, "dose")
    arms = sorted((x[dose == each] for each in (dose.min(), dose.max())), key=np.min)
    if sum(map(len, arms)) == len(x) and arms[0].max() < arms[1].min():
        end, start = float(arms[0].max()), float(arms[1].min())
        if np.count_nonzero(arms[0] > 0) + np.count_nonzero(arms[1] < 0) >= FEWEST_UNITS:
            _refuse_cutoff(study, design, roundest(end + design.cutoff, start + design.cutoff))
        if end == 0:
            return True
    return design.is_defined and _are_like_those_below(study, rows)


def _are_like_those_below(study: Study, rows: exp.Select) -> bool:
    x, dose = column("x"), column("dose")
    doses = {
        "below": exp.ArgMax(this=dose.copy(), expression=trees.when(x < 0, x)),
        "on": exp.Avg(this=trees.when(x.eq(0), dose)),
        "above": exp.ArgMin(this=dose.copy(), expression=trees.when(x > 0, x)),
    }
    below, on, above = study.backend.fetch(trees.select(doses, rows)).to_pylist()[0].values()
    return bool(on is not None and below == on != above)


def _refuse_cutoff(study: Study, design: Discontinuity, cutoff: float) -> None:
    name, asked = study.plan.treatment.name, at_cutoff(study.plan.question, cutoff)
    raise DataError(
        f"{name} changes where {design.through[0]} reaches {cutoff:.15g}, and not at {design.cutoff:.15g}. "
        + (f"Ask: {asked}" if asked else "Check the threshold."),
        column=name,
    )


def refuse_other_levels(study: Study, design: Discontinuity, width: float) -> None:
    """Units with a third level are left out. If crossing the threshold changes who has one, the rest are unalike."""
    if study.coding.kind != "levels":
        return
    x, coded = column("running") - trees.literal(design.cutoff), study.coding.coded
    shown = {"above": x >= 0, "distance": exp.Abs(this=x), "other": coded.eq(OTHER)}
    where = [
        column("selected"),
        *study.subset.rows,
        trees.is_known(coded),
        shown["distance"] < trees.literal(width),
    ]
    near = trees.select(shown, study.tables.rows, where=where)
    # A further tier, beyond all the units that are compared, does no harm.
    compared = exp.Max(this=trees.when(exp.not_(column("other")), column("distance")))
    is_among = column("distance") <= exp.Window(this=compared, partition_by=[column("above")])
    marked = trees.select(trees.columns(shown) | {"among": is_among}, near)
    counts = {"n": trees.count(), "other": trees.count(trees.when(column("other"), 1))}
    sides = study.backend.fetch(
        trees.select(counts, marked, where=[column("among")], by=trees.columns(["above"]))
    )
    sizes, others = (sides[name].to_numpy() for name in counts)
    share = others.sum() / sizes.sum()
    if np.ptp(others / sizes) > SUSPECT * np.sqrt(share * (1 - share) * (1 / sizes).sum()):
        name, levels = study.plan.treatment.name, study.plan.question.levels
        assert levels is not None
        raise DataError(
            f"Crossing the threshold also changes who has a level of {name} other than the two that are compared, so "
            "those with these two are not alike on each side. For the effect against whatever they would have had, "
            f"make the treatment {quote(name)} = {spell_level(levels[1])}, without FROM and TO.",
            column=name,
            count=int(others.sum()),
        )
