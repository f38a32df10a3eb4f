"""An effect from an identification formula, on a table of counts that SQL makes.

A formula is linear in the outcome's distribution, so each cell needs only its size and its mean outcome. A row's
score is the formula's derivative in those two, which is the delta method.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb import identify
from causaldb.compiler import trees
from causaldb.compiler.embedding import label
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column
from causaldb.compiler.values import follow
from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis, Subset
from causaldb.estimate.result import Estimate
from causaldb.estimate.strategies.stages import Estimator, Stages, coded, dose, spread
from causaldb.estimate.treatment import FEW_VALUES
from causaldb.frames.frame import Floats, Integers, floats
from causaldb.frames.reader import Tables
from causaldb.plan import clusters
from causaldb.plan.detour import Counting

MAX_CELLS = 2000
_FEWEST_IN_CELL = 5
_MOST_ON_THIN_CELLS = 0.05
"""The share of the estimate's weight that may rest on cells too small to show their own variance."""
_NUDGE = 1e-6


def counted(stages: Stages, detour: Counting) -> Estimator:
    plan, schema = stages.layout.plan, stages.layout.plan.model.schema
    if stages.coding.is_continuous:
        raise DataError(
            f"A formula compares two levels, and {plan.treatment} is an amount. If it takes at most {FEW_VALUES} "
            "values, name two with FROM and TO. Otherwise cut it into bands with ATTRIBUTE.",
            column=plan.treatment.name,
        )
    assert plan.own is not None
    layout, owner = stages.unadjusted(), plan.outcome.owner
    # Scores belong to outcome rows here, so it is they that may go together.
    rows = stages.lay_out(
        replace(
            layout.plan,
            question=replace(plan.question, treatment=plan.outcome),
            own=(),
            clusters=clusters.clusters(schema, owner, {plan.outcome, plan.treatment}),
        )
    )
    extra = {"v0": follow(schema, plan.own, dose(layout, stages.coding))}
    for at, covariate in enumerate(detour.covariates, 1):
        assert covariate.attribute is not None
        extra[f"v{at}"] = follow(schema, covariate.route, label(covariate.attribute))
    extra |= {name: rows.treated[name] for name in rows.clusters}
    return partial(_estimate, stages, detour, stages.read(layout, extra), rows)


@dataclass(frozen=True)
class _Cells:
    """Arrays with an axis for the treatment, and one for each of the formula's other variables."""

    rows: Floats
    recorded: Floats
    means: Floats
    """Of the outcome, scaled to lie between 0 and 1."""
    low: float
    span: float
    arms: list[int]
    """The places of the treatment's control and treated values."""
    places: Integers
    """Where each row of `table` lies in the flattened arrays."""
    table: pa.Table


def _estimate(stages: Stages, detour: Counting, tables: Tables, layout: Layout, subset: Subset) -> Analysis:
    backend, naive = stages.backend, stages.plainly(tables, stages.coding, subset)
    names, coding = trees.numbered("v", 1 + len(detour.variables)), stages.coding
    arm = column("v0") if coding.kind == "arms" else coded(coding, column("v0"))
    outputs = trees.columns([*names, *layout.clusters, "code", "y"]) | {"dose": arm}
    known = [trees.is_known(arm), *(trees.is_known(column(name)) for name in names)]
    rows = backend.store(trees.select(outputs, tables.select(tables.rows, subset.rows), where=known))
    cells = _cells(stages, detour, rows, names)
    estimate, by_count, by_mean = _derivatives(detour, cells)

    # Rows that no treated unit reaches count as zero.
    counted = round(cells.rows.sum())
    scale = cells.span * counted / (counted + naive.unlinked)
    each = {"by_count": by_count, "by_mean": by_mean / cells.recorded.clip(1), "mean": cells.means}
    slopes = pa.table(
        {key: cells.table[key] for key in names}
        | {n: values.ravel()[cells.places] for n, values in each.items()}
    )
    y = (column("y", "r") - trees.literal(cells.low)) / trees.literal(cells.span)
    score = column("by_count", "c") + trees.coalesce(column("by_mean", "c") * (y - column("mean", "c")), 0)
    control, treated = (cells.rows[place].sum() for place in cells.arms)
    arm = column("dose", "r")
    outputs = trees.columns([*layout.clusters, "code", "dose"], "r") | {
        "z": trees.when(arm <= 1, arm - trees.literal(float(treated / (control + treated))), 0),
        "s0": score * trees.literal(scale),
    }
    on = trees.equal(trees.columns(names, "r").values(), trees.columns(names, "c").values())
    scores = backend.store(
        trees.select(outputs, rows, "r", joins=[trees.join(backend.store(slopes), "c", on)])
    )
    tied = {name: cluster for name, cluster in layout.clusters.items() if cluster.name in detour.shared}
    variance = spread(stages, layout, scores, 1, True, tied)

    overall = Estimate(estimate * scale, float(variance.values[0] ** 0.5), float(variance.degrees[0]))
    units = counted + naive.unlinked
    gaps = naive.units - units
    weights = np.abs(by_mean).sum() ** 2 / (np.sum(by_mean**2 / cells.recorded.clip(1)) or 1.0)
    effect = replace(
        naive,
        estimate=overall.estimate,
        std_error=overall.std_error,
        degrees_of_freedom=overall.degrees_of_freedom,
        estimator="counts",
        units=units,
        isolated=overall,
        relational=Estimate(0.0, 0.0, overall.degrees_of_freedom),
        left_out={
            **naive.left_out,
            **({"missing a value that the formula reads": {"all": gaps}} if gaps else {}),
        },
        diagnostics=replace(
            naive.diagnostics,
            overlap=None,
            effective_sample_size=float(weights),
            driving_units=variance.driving,
            clustered_by=variance.clustered_by,
            robustness=0.0,
        ),
        notes=(),
    )
    return Analysis(effect, scores, variance, {})


def _cells(stages: Stages, detour: Counting, rows: exp.Table, names: Sequence[str]) -> _Cells:
    y, shown = column("y"), [detour.treatment, *detour.variables]
    distinct = {name: trees.count(exp.Distinct(expressions=[column(name)])) for name in names}
    ends = {"low": exp.Min(this=y.copy()), "high": exp.Max(this=y.copy())}
    (found,) = stages.backend.fetch(trees.select(distinct | ends, rows)).to_pylist()
    for name, word in zip(names, shown, strict=True):
        if not 0 < found[name] <= FEW_VALUES:
            raise DataError(
                f"A formula is evaluated on counts, and {word} takes {found[name]:,} values where the limit is "
                f"{FEW_VALUES}. Cut it into bands with ATTRIBUTE, if bands keep all that it does.",
                column=word,
                count=found[name],
            )
    shape = tuple(found[name] for name in names)
    if prod(shape) > MAX_CELLS:
        raise DataError(
            f"The values of {', '.join(shown)} make {prod(shape):,} cells, and the limit is {MAX_CELLS:,}.",
            count=prod(shape),
        )
    low, span = found["low"] or 0.0, (found["high"] or 0.0) - (found["low"] or 0.0) or 1.0
    sums = {"n": trees.count(), "recorded": trees.count(y), "mean": exp.Avg(this=y.copy())}
    by = trees.columns([*names, "dose"])
    table = stages.backend.fetch(trees.select(sums, rows, by=by)).combine_chunks()
    (batch,) = table.to_batches()
    index = [np.unique(table[name].to_numpy(), return_inverse=True)[1] for name in names]
    places = np.ravel_multi_index(index, shape)
    counts, recorded, means = np.zeros((3, *shape))
    counts.flat[places], recorded.flat[places] = floats(batch, "n"), floats(batch, "recorded")
    means.flat[places] = np.nan_to_num((floats(batch, "mean") - low) / span, nan=0.5).clip(0, 1)
    arms = [int(place) for arm in (0, 1) for place in index[0][floats(batch, "dose") == arm][:1]]
    return _Cells(counts, recorded, means, low, span, arms, places, table)


def _value(detour: Counting, cells: _Cells, counts: Floats, means: Floats) -> Floats:
    """The effect in each table along the first axis."""
    joint = np.stack([counts * (1 - means), counts * means], axis=-1)
    variables = [detour.treatment, *detour.variables, detour.outcome]
    chances = identify.evaluate(detour.formula, joint, variables, [detour.treatment, detour.outcome])
    return np.asarray(chances[:, cells.arms[1], 1] - chances[:, cells.arms[0], 1])


def _derivatives(detour: Counting, cells: _Cells) -> tuple[float, Floats, Floats]:
    """The effect, and its derivatives in each cell's size and in its mean."""
    shown = ", ".join([detour.treatment, *detour.variables])
    whole = (
        float(_value(detour, cells, cells.rows[None], cells.means[None])[0])
        if len(cells.arms) == 2
        else np.nan
    )
    if np.isnan(whole):
        raise DataError(f"There is no overlap: the formula needs combinations of {shown} that never occur.")
    by_count, by_mean = np.zeros((2, *cells.rows.shape))
    for places in np.array_split(cells.places, 1 + len(cells.places) // 100):
        counts, means = (np.repeat(part[None], len(places), axis=0) for part in (cells.rows, cells.means))
        own = (np.arange(len(places)), *np.unravel_index(places, cells.rows.shape))
        more, other = counts.copy(), means.copy()
        more[own] *= 1 + _NUDGE
        other[own] = means[own] < 0.5
        by_count.flat[places] = (_value(detour, cells, more, means) - whole) / (_NUDGE * counts[own])
        by_mean.flat[places] = (_value(detour, cells, counts, other) - whole) / (other[own] - means[own])
    weights, recorded = np.abs(by_mean), cells.recorded
    thin = weights[recorded < _FEWEST_IN_CELL].sum()
    if thin > _MOST_ON_THIN_CELLS * weights.sum() or weights[recorded == 0].sum() > 1e-3 * weights.sum():
        raise DataError(
            f"There is too little overlap: {thin / weights.sum():.0%} of the formula's weight falls on combinations "
            f"of {shown} with fewer than {_FEWEST_IN_CELL} recorded outcomes."
        )
    return whole, by_count, by_mean
