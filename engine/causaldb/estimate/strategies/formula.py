"""An effect from an identification formula, on a table of counts that SQL makes.

A formula is linear in the outcome's distribution, so each cell needs only its size and its mean outcome. A row's
score is the formula's derivative in those two, which is the delta method.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb import identify
from causaldb.compiler import trees
from causaldb.compiler.embedding import label
from causaldb.compiler.layout import Layout
from causaldb.compiler.scope import frame
from causaldb.compiler.trees import column
from causaldb.compiler.values import Read, Value, follow, number
from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis
from causaldb.estimate.scoring import dependence
from causaldb.estimate.strategies.stages import coded, dose, naive, unadjusted
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import FEW_VALUES, OTHER, Coding, coding
from causaldb.frames.frame import Floats, Integers, floats
from causaldb.frames.reader import Tables
from causaldb.inference.influence import Influence, Scores
from causaldb.plan import clusters
from causaldb.plan.detour import Counting

MAX_CELLS = 2000
_FEWEST_IN_CELL = 5
_MOST_ON_THIN_CELLS = 0.05
"""The share of the estimate's weight that may rest on cells too small to show their own variance."""
_NUDGE = 1e-6


def formula(study: Study, detour: Counting) -> Analysis:
    backend, treatments = study.backend, _treatments(study)
    plain = naive(study)
    tables, layout = _read(study, detour, [value for _, value in treatments])
    names = trees.numbered("v", 1 + len(detour.variables))
    arm, *others = (
        column(name) if each.kind == "arms" else coded(each, column(name))
        for name, (each, _) in zip(names, treatments, strict=False)
    )
    for other in others:
        arm = trees.when(arm.eq(other), arm, trees.when(arm.neq(other), OTHER))
    outputs = trees.columns([*names, *layout.clusters, "code", "y"]) | {"dose": arm}
    known = [trees.is_known(arm), *(trees.is_known(column(name)) for name in names)]
    rows = backend.store(trees.select(outputs, tables.select(tables.rows, study.subset.rows), where=known))
    cells = _cells(study, detour, rows, names)
    values, by_count, by_mean = _derivatives(detour, cells)
    tied = [name for name, cluster in layout.clusters.items() if cluster.name in detour.shared]
    scores = Scores(
        _scores(study, rows, layout, cells, by_count, by_mean), 2, dependence(study, None, tied, layout)
    )

    # Rows that no treated unit reaches count as zero.
    counted, unlinked = round(cells.rows.sum()), plain.account.unlinked
    scale = cells.span * counted / (counted + unlinked)
    sides = Influence.of(
        dict(zip(("control", "treated"), cells.low + scale * values, strict=True)), scores, scale
    )
    lost = plain.account.units - counted - unlinked
    left_out = {
        **plain.account.left_out,
        **({"missing a value that the formula reads": {"all": lost}} if lost else {}),
    }
    weights = by_mean[1] - by_mean[0]
    if others:
        control, treated = (cells.low + cells.span * cells.mean(arm) for arm in cells.arms)
        counts = {
            side: round(cells.rows[arm].sum())
            for side, arm in zip(("control", "treated"), cells.arms, strict=True)
        }
        plain = replace(plain, naive=treated - control, account=replace(plain.account, counts=counts))
    return Analysis(
        influence=sides.map(lambda v: {"overall": v["treated"] - v["control"], **v}),
        account=replace(plain.account, units=counted + unlinked, left_out=left_out),
        naive=plain.naive,
        estimator="counts",
        effective_sample_size=float(
            np.abs(weights).sum() ** 2 / (np.sum(weights**2 / cells.recorded.clip(1)) or 1.0)
        ),
        is_isolated=True,
        is_slope=unlinked > 0,
    )


def _treatments(study: Study) -> list[tuple[Coding, Value]]:
    """Each one's coding, and its value on the item that carries it: 0 or 1 if it has just two arms."""
    plan = study.plan
    found = [(study.coding, dose(study.layout, study.coding))]
    for each in plan.question.joint:
        treatment = each.attribute
        raw = label(treatment) if treatment.kind == "text" else number(Read(treatment), treatment)
        every = exp.Subquery(this=frame(plan.model, treatment.owner, {"raw": raw}))
        own = coding(study.backend, replace(plan.question, treatment=treatment, levels=each.levels), every)
        found.append((own, dose(replace(study.layout, treated={"raw": raw}), own)))
    for each, (own, _) in zip(plan.question.treatments, found, strict=True):
        if own.is_continuous:
            raise DataError(
                f"A formula compares two levels, and {each.attribute} is continuous. If it takes at most "
                f"{FEW_VALUES} values, name two with FROM and TO. Otherwise cut it into bands with ATTRIBUTE.",
                column=each.attribute.name,
            )
    return found


def _read(study: Study, detour: Counting, doses: Sequence[Value]) -> tuple[Tables, Layout]:
    """The rows with the formula's values (v0, ...), and the layout of their groupings."""
    plan, schema, own = study.plan, study.plan.model.schema, unadjusted(study).layout
    assert plan.own is not None
    # Scores belong to outcome rows here, so it is they that may go together.
    offered = clusters.clusters(schema, plan.outcome.owner, {plan.outcome, plan.treatment})
    question = replace(plan.question, treatment=plan.outcome)
    rows = study.lay_out(replace(own.plan, question=question, own=(), clusters=offered))
    columns = {"v0": follow(schema, plan.own, doses[0])}
    for at, covariate in enumerate(detour.covariates, 1):
        assert covariate.attribute is not None
        value = doses[at] if at < len(doses) else label(covariate.attribute)
        columns[f"v{at}"] = follow(schema, covariate.route, value)
    return unadjusted(study, columns | {name: rows.treated[name] for name in rows.clusters}).tables, rows


@dataclass(frozen=True)
class _Cells:
    """Arrays with an axis for the treatment, and one for each of the formula's other variables."""

    rows: Floats
    recorded: Floats
    means: Floats
    """Of the outcome, scaled to lie between 0 and 1."""
    low: float
    span: float
    arms: list[tuple[int, ...]]
    """The places of the control and the treated values, along the axis of each treatment."""
    places: Integers
    """Where each row of `table` lies in the flattened arrays."""
    table: pa.Table

    def mean(self, arm: tuple[int, ...]) -> float:
        return float(np.sum((self.means * self.recorded)[arm]) / max(self.recorded[arm].sum(), 1))


def _scores(
    study: Study, rows: exp.Table, layout: Layout, cells: _Cells, by_count: Floats, by_mean: Floats
) -> exp.Table:
    names = trees.numbered("v", cells.rows.ndim)
    each = {"mean": cells.means}
    for side in (0, 1):
        each |= {f"by_count{side}": by_count[side], f"by_mean{side}": by_mean[side] / cells.recorded.clip(1)}
    slopes = pa.table(
        {key: cells.table[key] for key in names}
        | {n: values.ravel()[cells.places] for n, values in each.items()}
    )
    residual = (column("y", "r") - trees.literal(cells.low)) / trees.literal(cells.span) - column("mean", "c")
    control, treated = (cells.rows[place].sum() for place in cells.arms)
    arm = column("dose", "r")
    outputs = trees.columns([*layout.clusters, "code", "dose"], "r")
    outputs["z"] = trees.when(arm <= 1, arm - trees.literal(float(treated / (control + treated))), 0)
    for side in (0, 1):
        outputs[f"s{side}"] = column(f"by_count{side}", "c") + trees.coalesce(
            column(f"by_mean{side}", "c") * residual, 0
        )
    on = trees.equal(trees.columns(names, "r").values(), trees.columns(names, "c").values())
    return study.backend.store(
        trees.select(outputs, rows, "r", joins=[trees.join(study.backend.store(slopes), "c", on)])
    )


def _cells(study: Study, detour: Counting, rows: exp.Table, names: Sequence[str]) -> _Cells:
    y, shown = column("y"), [detour.treatment, *detour.variables]
    distinct = {name: trees.count(exp.Distinct(expressions=[column(name)])) for name in names}
    ends = {"low": exp.Min(this=y.copy()), "high": exp.Max(this=y.copy())}
    (found,) = study.backend.fetch(trees.select(distinct | ends, rows)).to_pylist()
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
    table = study.backend.fetch(trees.select(sums, rows, by=by)).combine_chunks()
    (batch,) = table.to_batches()
    index = [np.unique(table[name].to_numpy(), return_inverse=True)[1] for name in names]
    places = np.ravel_multi_index(index, shape)
    counts, recorded, means = np.zeros((3, *shape))
    counts.flat[places], recorded.flat[places] = floats(batch, "n"), floats(batch, "recorded")
    means.flat[places] = np.nan_to_num((floats(batch, "mean") - low) / span, nan=0.5).clip(0, 1)
    firsts = (row for arm in (0, 1) for row in np.flatnonzero(floats(batch, "dose") == arm)[:1])
    arms = [tuple(int(axis[row]) for axis in index[: len(study.plan.question.treatments)]) for row in firsts]
    return _Cells(counts, recorded, means, low, span, arms, places, table)


def _means(detour: Counting, cells: _Cells, counts: Floats, means: Floats) -> Floats:
    """The control and the treated mean (rows), in each table along the first axis."""
    joint = np.stack([counts * (1 - means), counts * means], axis=-1)
    variables = [detour.treatment, *detour.variables, detour.outcome]
    treated = variables[: max(map(len, cells.arms), default=1)]
    values = identify.evaluate(detour.formula, joint, variables, [*treated, detour.outcome])
    return np.array([np.moveaxis(values[..., 1], 0, -1)[arm] for arm in cells.arms])


def _derivatives(detour: Counting, cells: _Cells) -> tuple[Floats, Floats, Floats]:
    """The two means, and the derivatives of each in every cell's size and in its mean."""
    shown = ", ".join([detour.treatment, *detour.variables])
    whole = _means(detour, cells, cells.rows[None], cells.means[None])
    if len(whole) < 2 or np.isnan(whole).any():
        raise DataError(f"There is no overlap: the formula needs combinations of {shown} that never occur.")
    by_count, by_mean = np.zeros((2, 2, *cells.rows.shape))
    for places in np.array_split(cells.places, 1 + len(cells.places) // 100):
        counts, means = (np.repeat(part[None], len(places), axis=0) for part in (cells.rows, cells.means))
        index = np.unravel_index(places, cells.rows.shape)
        own, more, other = (np.arange(len(places)), *index), counts.copy(), means.copy()
        more[own] *= 1 + _NUDGE
        other[own] = means[own] < 0.5
        by_count[:, *index] = (_means(detour, cells, more, means) - whole) / (_NUDGE * counts[own])
        by_mean[:, *index] = (_means(detour, cells, counts, other) - whole) / (other[own] - means[own])
    weights, recorded = np.abs(by_mean[1] - by_mean[0]), cells.recorded
    thin = weights[recorded < _FEWEST_IN_CELL].sum()
    if thin > _MOST_ON_THIN_CELLS * weights.sum() or weights[recorded == 0].sum() > 1e-3 * weights.sum():
        raise DataError(
            f"There is too little overlap: {thin / weights.sum():.0%} of the formula's weight falls on combinations "
            f"of {shown} with fewer than {_FEWEST_IN_CELL} recorded outcomes."
        )
    return whole[:, 0], by_count, by_mean
