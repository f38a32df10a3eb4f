"""Synthetic difference in differences, for few treated items (Arkhangelsky, Athey, Hirshberg, Imbens and Wager 2021).

Each treated item gets weights on the donors and on its earlier steps. The error is that of placebos: the same
estimate, with donors in the treated items' places.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import codes, trees
from causaldb.compiler.exposures import matching
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis, Point
from causaldb.estimate.findings import Findings
from causaldb.estimate.strategies.designs import Terms
from causaldb.estimate.strategies.panel.cells import collapsed
from causaldb.estimate.strategies.panel.differences import MOST_EARLIER, MOST_LATER, THROUGHOUT
from causaldb.estimate.strategies.panel.donors import Cohort, gaps
from causaldb.estimate.strategies.panel.rollout import Rollout, is_usable
from causaldb.estimate.strategies.panel.rows import PanelRows, design, grids, whole_batch, with_query
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.inference.influence import Influence, Known, Term, Values
from causaldb.learn.encoding import core_terms, encoding

MOST_DONORS = 200
"""Beyond this, more add little beside the treated items' own noise."""
_MOST_PLACEBOS = 100
_LEAST_SEEN = 0.75
"""The share of the steps at which a donor must be recorded. Its gaps are interpolated."""
_SWEEPS = 5


@dataclass(frozen=True)
class _Panel:
    """Arrays have a line for each item, treated ones first, and a column for each step."""

    names: Sequence[Any]
    y: Floats
    """Less what the covariates account for, and without gaps."""
    observed: Floats
    weight: Floats
    """Of the treated items' steps. Zero for one that is not recorded, or not asked about."""
    rows: Floats
    """How many rows each of those steps stands for."""
    cohorts: Sequence[Cohort]
    spent: float
    """The share of the donors' degrees of freedom that went on covariates."""
    sparse: int
    """The rows of donors that have too many gaps."""


def synthetic_control(study: Study, rollout: Rollout) -> Analysis:
    panel, attrition = _panel(study, rollout), rollout.rows.attrition
    treated, steps = len(panel.weight), np.arange(panel.y.shape[1])
    donors = np.arange(treated, len(panel.y))
    event, is_shown = np.zeros_like(panel.weight), np.zeros_like(panel.weight)
    for cohort in panel.cohorts:
        event[cohort.members] = steps - cohort.start
        is_shown[cohort.members] = (steps < cohort.reach) | (steps >= cohort.start)
    weight = panel.weight * is_shown
    events = [e for e in np.unique(event[weight > 0]).tolist() if -MOST_EARLIER <= e < MOST_LATER]
    weights: dict[Term, Floats] = {"overall": weight * (event >= 0)}
    weights |= {Point(e): weight * (event == e) for e in events}
    size, used = float(weights["overall"].sum()), round(panel.rows[weights["overall"] > 0].sum())
    mixtures = np.array([(each / each.sum()).ravel() for each in weights.values()])

    gap, shares = gaps(panel.y[:treated], panel.y[donors], panel.cohorts)
    rng = np.random.default_rng(study.options.random_state)
    rounds = range(1 if treated == 1 else _MOST_PLACEBOS)
    sets = [rng.permutation(donors)[: len(donors) // treated * treated].reshape(-1, treated) for _ in rounds]
    placebos = np.array(
        [
            gaps(panel.y[chosen], panel.y[np.setdiff1d(donors, chosen)], panel.cohorts)[0].ravel()
            for chosen in np.vstack(sets)[:_MOST_PLACEBOS]
        ]
    )
    # Treated items that are fitted worse than placebos before the start will be further off after it too.
    before = (weight * (event < 0)).ravel()
    lack_of_fit = max(1.0, float(before @ gap.ravel() ** 2) / (float(np.mean(placebos**2 @ before)) + 1e-300))
    errors = placebos @ mixtures.T
    known = Known(
        lack_of_fit * errors.T @ errors / len(errors) / (1 - panel.spent), min(len(donors), len(errors)) - 1
    )
    influence = Influence.of(dict(zip(weights, mixtures @ gap.ravel(), strict=True)), known)
    means = dict(zip(weights, (mixtures @ np.nan_to_num(panel.observed).ravel()).tolist(), strict=True))

    def terms(values: Values) -> dict[Term, Any]:
        found = dict(values)
        for term, mean in means.items():
            sides = {"treated": mean, "control": mean - values[term]}
            found |= sides if term == "overall" else {Point(term.at, side): x for side, x in sides.items()}
        return found

    pooled = weights["overall"].sum(axis=1) @ shares / size
    ranked = sorted(
        zip(panel.names[treated:], pooled.tolist(), strict=True), key=lambda each: -round(each[1], 9)
    )
    lost = {"too many missing steps to be a donor": {"treated": 0, "control": panel.sparse}}
    if not study.subset.rows:
        lost[THROUGHOUT] = {"treated": attrition.by_arm()["treated"] - used, "control": 0}
    notes = [
        f"Treatment began for {treated} {rollout.called(study)} item{'s' * (treated > 1)}, so the interval comes from "
        f"{len(errors)} placebos among {len(donors)} untreated ones."
    ]
    if rollout.untouched()[-2] > MOST_DONORS:
        notes.append(
            f"The donors are drawn at random from the {rollout.untouched()[-2]:,.0f} untreated items."
        )
    if rollout.rows.peers:
        notes.append(
            "No item with a treated peer is a donor. The effect is not split: too few items are treated."
        )
    return Analysis(
        influence=influence.map(terms),
        account=attrition.account(used, sum(rollout.counts.values()), rollout.counts, lost),
        naive=attrition.naive,
        notes=tuple(notes),
        is_isolated=not rollout.rows.peers,
        findings=Findings(donors={name: share for name, share in ranked if share > 1e-9}),
    )


def _panel(study: Study, rollout: Rollout) -> _Panel:
    rows, batch = _fetched(study, rollout)
    (grid,) = grids(batch, rows.items, rows.steps, len(batch))
    y, steps = grid.of("y").T, np.arange(len(rows.steps))
    starts, reaches = (
        np.searchsorted(rows.steps, batch.column(name).take(grid.firsts).fill_null(np.inf).to_numpy())
        for name in ("start", "reach")
    )
    seen, is_treated = ~np.isnan(y), reaches < len(steps)
    treated = np.flatnonzero(is_treated & (starts < len(steps)))
    span = seen[treated].any(axis=0)
    is_dense = seen[:, span].mean(axis=1) >= _LEAST_SEEN
    donors = np.flatnonzero(~is_treated & is_dense)
    # Steps are kept in their places, so that those since the start can be counted.
    first, last = np.flatnonzero(span)[[0, -1]]
    if len(donors) < max(FEWEST_UNITS, len(treated) + 2) or not seen[donors][:, span].any(axis=0).all():
        raise DataError(
            f"{study.plan.treatment} begins for {len(treated)} {rollout.called(study)} items, which is too few to "
            f"judge by their own spread. A synthetic control needs at least {max(FEWEST_UNITS, len(treated) + 2)} "
            f"others that treatment never reaches, recorded at the same steps, and there are {len(donors)}."
            + rollout.advice(study),
            column=study.plan.treatment.name,
            count=len(donors),
        )
    kept, window = np.concatenate([treated, donors]), slice(first, last + 1)
    starts, reaches = starts[treated] - first, reaches[treated] - first
    filled, spent = _filled(y[kept, window], reaches), 0.0
    if inputs := encoding(batch, rows.covariates, len(donors)):
        values = Terms(inputs, tuple(core_terms(inputs)))(batch).T
        covariates = [_interpolated(grid.spread(each, np.nan).T[kept, window]) for each in values]
        filled, spent = _adjusted(study, filled, covariates, len(treated))
    pairs = list(zip(reaches.tolist(), starts.tolist(), strict=True))
    names = [f"{rollout.level}_name"] if rollout.level else rows.units
    keys = [tuple(row.values()) for row in batch.select(names).take(grid.firsts[kept]).to_pylist()]
    return _Panel(
        [key[0] if len(key) == 1 else key for key in keys],
        filled,
        grid.of("observed").T[treated, window],
        (grid.of("weight", 0.0) * grid.of("asked", 0.0)).T[treated, window],
        grid.of("rows", 0.0).T[treated, window],
        [Cohort(np.flatnonzero([each == pair for each in pairs]), *pair) for pair in sorted(set(pairs))],
        spent,
        round(grid.of("rows", 0.0).T[~is_treated & ~is_dense].sum()),
    )


def _fetched(study: Study, rollout: Rollout) -> tuple[PanelRows, pa.RecordBatch]:
    """A row for each treated unit or donor, and each step."""
    rows, level = with_query(rollout.rows, {"observed": column("y")}), rollout.level
    keys, unit = ([level], level) if level else (list(rows.units), "unit")
    marks = trees.columns([*keys, "start", "reach"])
    order = [codes.scattered(column(unit), study.options.random_state), *trees.columns(keys).values()]
    donors = trees.select(marks, rollout.units, where=[trees.is_null(column("reach"))]).order_by(*order)
    chosen = trees.stacked(
        [
            trees.select(marks, rollout.units, where=[is_usable()]),
            trees.select(marks, donors.limit(MOST_DONORS)),
        ]
    )
    shown = trees.columns(rows.query.named_selects, "s") | trees.columns(["start", "reach"], "u")
    join = trees.join(chosen, "u", matching(keys, "s", keys, "u"))
    rows = replace(
        rows, query=trees.select(shown, rows.query, joins=[join], where=[trees.is_known(column("y"))])
    )
    if rows.is_nested or level or not design(study).follows_rows:
        if design(study).follows_rows and rows.attrition.total() < rollout.items * len(rows.steps):
            rows = _without_levels(rows, keys)
        rows = collapsed(study, rows, keys, unit)
    return rows, whole_batch(study, rows)


def _without_levels(rows: PanelRows, keys: Sequence[str]) -> PanelRows:
    """Takes out each item's own level, so that those who come and go do not move their unit's mean."""
    y = column("y")
    for _ in range(_SWEEPS):
        for name, value, by in ("rest", y, [*keys, "step"]), ("y", column("rest"), rows.items):
            mean = exp.Window(this=exp.Avg(this=value.copy()), partition_by=[column(each) for each in by])
            rows = with_query(rows, {name: y - mean})
    return rows


def _filled(y: Floats, reaches: Sequence[int]) -> Floats:
    """Gaps are bridged in each item's distance from the donors' mean, and never across the start of treatment."""
    donors = y[len(reaches) :] - np.nanmean(y[len(reaches) :], axis=1, keepdims=True)
    counts = (~np.isnan(donors)).sum(axis=0)
    common = _interpolated(
        np.where(counts > 0, np.nansum(donors, axis=0) / np.maximum(counts, 1), np.nan)[None]
    )
    filled = _interpolated(y - common)
    for item, reach in enumerate(reaches):
        filled[item, :reach] = _interpolated((y - common)[item : item + 1, :reach])
    return np.asarray(filled + common)


def _interpolated(lines: Floats) -> Floats:
    steps = np.arange(lines.shape[1])
    return np.array([np.interp(steps, steps[~np.isnan(line)], line[~np.isnan(line)]) for line in lines])


def _adjusted(study: Study, y: Floats, covariates: Sequence[Floats], treated: int) -> tuple[Floats, float]:
    """Among the donors, a covariate that changes gets one slope, and one that does not gets a slope at each step."""
    is_fixed = [np.ptp(each, axis=1).max() < 1e-9 for each in covariates]
    fixed = np.column_stack(
        [np.ones(len(y)), *(x[:, 0] for x, is_it in zip(covariates, is_fixed, strict=True) if is_it)]
    )
    spent = np.linalg.matrix_rank(fixed[treated:]) - 1
    if 2 * spent > len(y) - treated:
        raise DataError(
            f"{len(y) - treated} donors are too few to adjust a synthetic control for {spent} covariate terms that "
            f"never change. Its weights already match the trends that those cause, so take them out of the rules for "
            f"{study.plan.outcome.name}.",
            count=len(y) - treated,
        )

    def rest(values: Floats) -> Floats:
        centred = values - values.mean(axis=1, keepdims=True)
        return np.asarray(centred - fixed @ np.linalg.lstsq(fixed[treated:], centred[treated:])[0])

    y, changing = rest(y), [rest(x) for x, is_it in zip(covariates, is_fixed, strict=True) if not is_it]
    if changing := [x for x in changing if x[treated:].std() > 1e-9]:
        slopes = np.linalg.lstsq(
            np.column_stack([x[treated:].ravel() for x in changing]), y[treated:].ravel()
        )[0]
        y = y - np.tensordot(slopes, changing, 1)
    return y, float(spent / (len(y) - treated))
