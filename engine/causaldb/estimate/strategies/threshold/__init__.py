"""A regression discontinuity, sharp or fuzzy: the jump in the response over the jump in the treatment."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate import scoring
from causaldb.estimate.analysis import Analysis, Rival
from causaldb.estimate.findings import SUSPICIOUS, Findings
from causaldb.estimate.strategies.designs import (
    DesignAttrition,
    Terms,
    design_attrition,
    dosed_rows,
    is_sampled,
    refuse_options,
)
from causaldb.estimate.strategies.threshold.bandwidth import FEW_VALUES, Bins, bin_sums, pilot_width, widths
from causaldb.estimate.strategies.threshold.density import binned, heaping_p_value
from causaldb.estimate.strategies.threshold.jumps import OUTCOMES, Reading, Scorer, Summary
from causaldb.estimate.strategies.threshold.local import Window
from causaldb.estimate.strategies.threshold.sides import has_ties_below, refuse_other_levels
from causaldb.estimate.study import Study, named_clusters
from causaldb.frames.frame import Floats, Frame, Sums, floats, sampled
from causaldb.inference.dependence import FEWEST_UNITS, Dependence
from causaldb.inference.influence import Influence, Scores, Term, Values
from causaldb.inference.intervals import Estimate
from causaldb.learn.encoding import core_terms, encoding, finite
from causaldb.notes import Note
from causaldb.plan.designs import Discontinuity
from causaldb.plan.plan import Cluster
from causaldb.plan.time_zero import made_of

_FEWEST_VALUES = 3
"""On each side. A line and its correction need a quadratic."""


@dataclass(frozen=True)
class _Near:
    study: Study
    design: Discontinuity
    attrition: DesignAttrition
    frame: Frame
    read: Reading


def discontinuity(study: Study) -> Analysis:
    refuse_options(study)
    near = _rows(study)
    frame, read, design = near.frame, near.read, near.design
    x = finite(frame.sample, "x", design.through[0])
    values, repeats = np.unique(x, return_counts=True)
    is_discrete = not read.has_units and float(np.median(repeats)) > 2
    pilot = pilot_width(
        x, len(values) if is_discrete or frame.in_memory else round(len(values) * frame.size / len(x))
    )
    if not pilot:
        raise DataError(
            f"{design.through[0]} never varies, so it has no threshold.", column=design.through[0]
        )
    trial = Summary(read, Window(pilot, 1), Window(pilot, 2))
    scale = float(np.quantile(np.abs(x[x != 0]), 0.01))
    sums = frame.total(partial(_bin_sums, read, trial.adjustment(trial(frame.sample)), scale))
    sides = [Bins.of(sums[side]) for side in (0, 1)]
    _refuse_few(near, [len(side.x) for side in sides], _FEWEST_VALUES, "values")
    _refuse_few(near, [side.units.sum() for side in sides], 2 * FEWEST_UNITS, "units")
    # However sharply the response bends, a window must hold enough units for an interval.
    least = max(side.holding(int(np.searchsorted(np.cumsum(side.units), FEWEST_UNITS)) + 1) for side in sides)
    least = max([least, *_holding_clusters(near)])
    width, wider = (max(each, least) for each in widths(sides, pilot))
    refuse_other_levels(study, design, wider)

    analysis = _jumps(near, Window(width, 1), Window(wider, 2))
    if (
        min(np.count_nonzero(np.abs(side.x) < wider) for side in sides) < FEW_VALUES
        and min(len(s.x) for s in sides) > 3
    ):
        rival = Rival(_jumps(near, Window(wider, 2), Window(wider, 3)), _beside_cubics, 0.0)
        analysis = replace(analysis, rivals=(rival,))
    p_value = heaping_p_value(sides, Window(wider, 2), is_discrete)
    notes = [
        f"The lines are fitted within {width:.4g} of the threshold, and their bias within {wider:.4g}.",
        Note(
            f"Units heap up on one side of the threshold (p = {p_value:.2g}). If they chose their side, the jump is "
            "not an effect.",
            1.0,
        )
        if p_value < SUSPICIOUS
        else f"Units show no clear heaping on either side of the threshold (p = {p_value:.2g}).",
    ]
    bins = binned(sides, Window(wider, 2), design.cutoff, read.centre)
    return replace(
        analysis,
        notes=(*notes, *analysis.notes),
        findings=Findings(bandwidth=width, bins=bins, heaping_p_value=p_value),
    )


def _rows(study: Study) -> _Near:
    (design,) = study.plan.detours
    assert isinstance(design, Discontinuity)
    rows, running, layout = dosed_rows(study, study.subset.rows), column("running"), study.layout
    counted = design_attrition(study, rows, {f"missing {design.through[0]}": trees.is_null(running)})
    # A threshold of 0.7 is met by 0.7 stored in single precision.
    is_on = running.eq(trees.literal(float(np.float32(design.cutoff)))) if design.cutoff % 1 else exp.false()
    x = trees.when(is_on, trees.literal(0.0), running - trees.literal(design.cutoff))
    known = [trees.is_known(column(name)) for name in ("running", "y", "dose")]
    shown = trees.columns(["y", "dose", "code", *layout.covariates, *layout.clusters]) | {"x": x}
    has_units = "unit" in layout.rows
    shown |= trees.columns(["sampled"] * is_sampled(study))
    shown |= {"stratum": column("unit")} if has_units else {}
    query = trees.select(shown, rows, where=known)
    strata = 0
    if has_units:
        units = trees.count(exp.Distinct(expressions=[column("stratum")]))
        strata = study.backend.fetch(trees.select({"n": units}, query))[0][0].as_py()
    frame = sampled(study.backend, query, round(counted.total()), study.options.random_state, strata)
    is_strict = has_ties_below(study, design, query, frame.sample)
    above = {"above": trees.when(column("x") > 0 if is_strict else column("x") >= 0, 1, 0)}
    sides = (np.greater if is_strict else np.greater_equal)(floats(frame.sample, "x"), 0).astype(np.int32)
    frame = replace(
        frame,
        query=trees.select(trees.columns(shown) | above, query),
        sample=frame.sample.append_column("above", pa.array(sides)),
    )
    inputs = encoding(frame.sample, layout.covariates, frame.size)
    read = Reading(
        Terms(inputs, tuple(core_terms(inputs))), counted.total("y") / counted.total("w"), has_units
    )
    return _Near(study, design, counted, frame, read)


def _holding_clusters(near: _Near) -> list[float]:
    """For each grouping that the user names, and each side: the distance within which it has enough groups."""
    study, distances = near.study, []
    for name, side in product(scoring.dependence(study).forced, (0, 1)):
        nearest = {"x": exp.Min(this=exp.Abs(this=column("x")))}
        groups = trees.select(
            nearest, near.frame.query, where=[column("above").eq(side)], by=trees.columns([name])
        )
        query = trees.select(trees.columns(["x"]), groups).order_by(column("x")).limit(FEWEST_UNITS + 1)
        distances.append(max(study.backend.fetch(query)["x"].to_pylist()))
    return distances


def _bin_sums(read: Reading, mixtures: Floats, scale: float, batch: pa.RecordBatch) -> Sums:
    return {
        side: bin_sums(
            rows.x, np.vstack([mixtures[:2] @ rows.values, rows.values[0]]), rows.weight, rows.unit, scale
        )
        for side, rows in enumerate(read(batch))
    }


def _jumps(near: _Near, main: Window, pilot: Window) -> Analysis:
    study, frame, coding = near.study, near.frame, near.study.coding
    inside = trees.select(None, frame.query, where=[exp.Abs(this=column("x")) < trees.literal(pilot.width)])
    sample = frame.sample.filter(np.abs(floats(frame.sample, "x")) < pilot.width)
    frame = replace(frame, query=inside, sample=sample, size=len(sample) if frame.in_memory else -1)
    summary = Summary(near.read, main, pilot)
    sums = frame.total(summary)
    (below, above), mixtures = summary.sides(sums), summary.adjustment(sums)
    rows, treated = (sums[0]["rows"] + sums[1]["rows"]).tolist()
    inner, control_units, treated_units = (sums[0]["units"] + sums[1]["units"]).tolist()
    jumps = mixtures @ (above.limits - below.limits)
    if abs(jumps[1]) < 1e-9 * (abs(above.limits[1]) + 1e-3):
        raise DataError(
            f"{study.plan.treatment} is the same on both sides of {_where(near)}. Check the threshold.",
            column=study.plan.treatment.name,
        )
    shares = {each["rows"][1] / each["rows"][0] for each in sums.values()}
    is_sharp = not coding.is_continuous and shares == {0.0, 1.0}

    dependence = _dependence(near, rows)
    table = frame.transform(Scorer(near.read, [below, above], mixtures, (*dependence.offered, "code")))
    slopes = np.count_nonzero(mixtures[0]) - 1
    spent = np.sqrt(inner / (inner - slopes))
    influence = Influence.of(
        dict(zip(OUTCOMES, jumps, strict=True)), Scores(table, len(OUTCOMES), dependence), spent
    )

    def terms(values: Values) -> dict[Term, Any]:
        uptake = np.round(jumps[1]) if is_sharp else values["dose"]
        overall, level = values["response"] / uptake, values["treated response"] / uptake + near.read.centre
        means = {} if coding.is_continuous else {"treated": level, "control": level - overall}
        return {"overall": overall * coding.change, **means, ("jump", "dose"): uptake}

    arms = {"all": rows} if coding.is_continuous else {"treated": treated, "control": rows - treated}
    far = {arm: count - arms.get(arm, 0) for arm, count in near.attrition.by_arm().items()}
    counts = None if coding.is_continuous else {"treated": treated_units, "control": control_units}
    notes = [f"Crossing the threshold changes {study.plan.treatment.name} by {jumps[1]:.3g}."] * (
        not is_sharp
    )
    if len(near.read.covariates) > 0 == slopes:
        notes.append(
            "Too few units are near the threshold to adjust for the covariates, which only narrow the interval."
        )
    return Analysis(
        influence=influence.map(terms),
        account=near.attrition.account(
            rows, control_units + treated_units, counts, {"too far from the threshold": far}
        ),
        naive=near.attrition.naive * coding.change,
        notes=tuple(notes),
        is_isolated=True,
        is_symmetric=not near.attrition.is_yes_no,
        is_slope=coding.is_continuous,
        first_stages={} if is_sharp else {"overall": (("jump", "dose"),)},
    )


def _dependence(near: _Near, size: int) -> Dependence:
    """The running variable's own values are no clusters: that would shorten the interval (Kolesár and Rothe 2018)."""
    study, running = near.study, near.design.running.attribute
    assert running is not None
    found, forms = scoring.dependence(study), set(made_of(study.plan.model, running))
    named = named_clusters(study.plan, study.options)
    offered = {
        n: each
        for n, each in found.offered.items()
        if each in named or not (each.is_numbering or forms.issuperset(each.attributes))
    }
    forced = list(found.forced)
    if near.read.has_units:
        owner = running.owner if near.design.running.route else study.plan.treatment.owner
        offered["stratum"] = Cluster(owner, (), ())
        forced.append("stratum")
    return Dependence(study.backend, found.units, offered, forced=forced, arms=bool(forced), size=size)


def _beside_cubics(own: Estimate, other: Estimate, is_spanned: bool) -> str:
    return (
        f"The running variable takes few values, so the curve between them is assumed. "
        f"A cubic gives {other.estimate:.4g}"
        + (", and the interval spans both." if is_spanned else ", which agrees.")
    )


def _where(near: _Near) -> str:
    return f"{near.design.through[0]} = {near.design.cutoff:.15g}"


def _refuse_few(near: _Near, counts: list[Any], fewest: int, what: str) -> None:
    if min(counts) < fewest:
        raise DataError(
            f"There are {counts[0]:,.0f} {what} below {_where(near)} and {counts[1]:,.0f} above it. "
            f"A discontinuity needs at least {fewest} on each side.",
            column=near.design.through[0],
            count=int(min(counts)),
        )
