"""The rows that take part in an estimate, with their treated units' propensities carried forward to them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pyarrow.compute as pc
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import rollup, trees
from causaldb.compiler.exposures import SCORED, exposed
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate import propensity
from causaldb.estimate.diagnostics.attrition import (
    NO_CONTRAST,
    REASONS,
    USED,
    Attrition,
    attrition,
    with_status,
)
from causaldb.estimate.exposure import Dosing
from causaldb.estimate.study import Study
from causaldb.estimate.units import Units, as_rows, treated_units
from causaldb.frames.frame import Frame, sampled
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.plan.rewording import with_among

CELLS = ("arm", "cell_0", "cell_1")
"""What a tally of the overlap reads."""


@dataclass(frozen=True)
class Exposed:
    rows: Frame
    """With the layout's columns, and `exposures.SCORED` for a row's own treated unit."""
    units: Units
    scored: propensity.Scored
    table: exp.Table | None
    """The scored units, unless they are the rows themselves and were never stored."""
    responses: exp.Table | None
    """For an average or a sum: the response units."""
    attrition: Attrition
    dosing: Dosing


def exposed_rows(study: Study, outcomes: Sequence[str] = ("y",)) -> Exposed:
    """Fits the treatment model. Refuses if too few rows are left."""
    backend, tables, coding, subset = study.backend, study.tables, study.coding, study.subset
    seed = study.options.random_state
    rows, responses = _selected_rows(study)
    units = treated_units(backend, tables, rows, subset.rows, coding, subset.needed, seed, outcomes)
    layout, names = units.layout, units.rows.query.named_selects
    kept = [name for name in names if _is_kept(layout, name)]
    scored = _scored(study, units, kept)

    # Where each row is its own treated unit and none can be left out for its stratum, nothing need be stored.
    table = None if layout.shared and not units.strata else scored.rows.transform(lambda batch: batch)
    if table is None:
        query = as_rows(units.rows.query)
    elif layout.shared:
        query = trees.select(trees.columns([*kept, *SCORED, *CELLS * (not coding.is_continuous)]), table)
    else:
        query = exposed(layout, rows, table, tables.listed)
        query = _stored(backend, query, _implied(study, units))
    query = with_status(layout, query)
    every = exp.Subquery(this=query)
    shown = trees.columns(names if table is None else query.named_selects)
    used = trees.select(shown, every, where=[column("status").eq(USED)])
    counted = units.attrition or attrition(backend, layout, every, outcomes, coding.is_continuous)
    refuse_without_rows(study, counted, units, outcomes[0])
    if table is None:
        first = scored.rows.sample
        first = first.filter(pc.and_(first.column("complete"), first.column("dose").is_valid()))
        frame = replace(scored.rows, query=used, size=counted.count(USED), sample=first)
    else:
        frame = sampled(backend, used, counted.count(USED), seed, units.strata * (study.plan.own is not None))
    start = None if coding.kind == "shift" else (coding.start - scored.centre) / scored.scale
    return Exposed(
        frame, units, scored, table, responses, counted, Dosing(start, coding.change / scored.scale)
    )


def _implied(study: Study, units: Units) -> dict[str, exp.Expr]:
    """The exposed rows' columns that are constant, or equal to another, for this question."""
    layout, zero = units.layout, trees.literal(0.0)
    implied: dict[str, exp.Expr] = {"selected": exp.true()}
    implied |= {} if units.strata else {"stratum": trees.bigint(exp.convert(0))}
    implied |= {} if study.among else {"tilt": trees.literal(1.0)}
    if study.coding.kind != "levels" and "sampled" not in layout.treated:
        implied |= dict.fromkeys(["other", *(f"other_{kind}" for kind in range(len(layout.peers)))], zero)
    for kind, weights in enumerate(layout.peers):
        if weights.are_equal:
            implied |= dict.fromkeys([f"total_{kind}", f"squares_{kind}"], column(f"n_{kind}"))
    return implied


def _stored(backend: Backend, query: exp.Select, implied: Mapping[str, exp.Expr]) -> exp.Select:
    """The same rows, from a work table that leaves out the `implied` columns."""
    names = query.named_selects
    table = backend.store(trees.select(trees.columns(name for name in names if name not in implied), query))
    return trees.select({name: implied.get(name, column(name)) for name in names}, table)


def refuse_without_rows(study: Study, counted: Attrition, units: Units, outcome: str) -> None:
    plan, is_continuous = study.plan, study.coding.is_continuous
    used, flat = counted.by_arm(), counted.by_arm(status=NO_CONTRAST)
    asked = {"TREATED": ["treated"], "UNTREATED": ["control"], "OVERLAP": []}.get(
        study.among or "", list(used)
    )
    kept, lost = (sum(counts[arm] for arm in asked) for counts in (used, flat))
    if lost > 4 * kept or (counted.count(NO_CONTRAST) and not counted.count(USED)):
        lost = lost or counted.count(NO_CONTRAST)
        is_narrower = not is_continuous and plan.own is not None and not plan.question.among and kept
        raise DataError(
            f"There is no overlap: for {lost:,} of {lost + kept:,} rows, {plan.treatment} never varies within their "
            f"{' and '.join(units.within)}, which must be adjusted for. Adjust for something coarser"
            + (f", or ask about the others: {with_among(plan.question, 'OVERLAP')}" if is_narrower else "."),
            column=plan.treatment.name,
            count=lost,
        )
    missing = counted.by_arm(f"missing {outcome}")
    recorded = [used[arm] - missing[arm] for arm in (["all"] if is_continuous else ["treated", "control"])]
    if sum(recorded) < 2 * FEWEST_UNITS or (plan.own is not None and min(recorded) < FEWEST_UNITS):
        reasons = [
            f"{counted.count(status):,} ({why})" for status, why in REASONS.items() if counted.count(status)
        ]
        raise DataError(
            f"Too few rows have {plan.outcome} recorded: {' treated and '.join(f'{n:,}' for n in recorded)}"
            f"{'' if is_continuous else ' untreated'}. An interval needs at least {FEWEST_UNITS} in each arm."
            + (f" Left out: {', '.join(reasons)}." if reasons else ""),
            column=plan.outcome.name,
            count=sum(recorded),
        )


def _scored(study: Study, units: Units, kept: Sequence[str]) -> propensity.Scored:
    """Questions about the same treated units, with the same confounders, share one fit."""
    layout, fits = units.layout, {} if study.shared is None else study.shared
    selecting = [
        (name, value)
        for name, value in (*layout.rows.items(), *layout.units.items())
        if name == "selected" or name.startswith("by")
    ]
    treated = {name: value for name, value in layout.treated.items() if name != "code"}
    read = [(each, each.missing, each.has_nulls) for each in layout.plan.model.schema.attributes]
    key = (
        (layout.plan.treatment.owner, *treated.items(), *layout.causes.values(), *layout.plan.exposures),
        (layout.plan.outcome.owner, *selecting, study.subset, study.coding, study.among),
        tuple(each for each in read if any(each[1:])),
    )
    # Without a key, a unit's fold depends on its response, and a learner must not predict the rows that it saw.
    folds = layout.rows["code"] if layout.shared else layout.treated["code"]
    model = fits.get((key, None)) or fits.get((key, folds))
    if model is None:
        model = propensity.treatment_model(units.rows, layout, study.coding, study.options, study.among)
        fits[key, folds if model.model.learned else None] = model
    return propensity.score(units.rows, model, kept)


def _selected_rows(study: Study) -> tuple[exp.Select, exp.Table | None]:
    """The rows and, for an average or a sum, the response units that weight them."""
    backend, tables = study.backend, study.tables
    rows = tables.select(tables.rows, study.subset.rows)
    if tables.units is None or tables.members is None:
        return rows, None
    units = tables.select(tables.units, study.subset.units)
    responses = backend.store(
        rollup.response_units(tables.layout, rows, units, tables.members, tables.listed, study.coding.coded)
    )
    weighted = rollup.weighted(tables.layout, rows, responses, tables.members, tables.listed)
    return trees.select(trees.columns(weighted.named_selects), backend.store(weighted)), responses


def _is_kept(layout: Layout, name: str) -> bool:
    """Whether a treated unit's column is still needed once its treatment is modelled."""
    for_rows = layout.shared and name in layout.rows and not name.startswith("by")
    return for_rows or name in (
        *layout.key("t"),
        *layout.clusters,
        *layout.memberships,
        "code",
        "load",
        "stratum",
        "arm",
        "sampled",
    )
