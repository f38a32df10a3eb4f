"""One estimate, from a question's tables: treatment model, exposures, outcome model, scores, interval."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import rollup, trees
from causaldb.compiler.exposures import SCORED, exposed
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column
from causaldb.estimate import propensity, scoring
from causaldb.estimate.diagnostics import attrition as census
from causaldb.estimate.diagnostics import overlap, support
from causaldb.estimate.diagnostics.attrition import USED, Census
from causaldb.estimate.diagnostics.balance import balance, comparisons, naive_by_unit, naive_difference
from causaldb.estimate.exposure import Dosing
from causaldb.estimate.options import Options
from causaldb.estimate.outcome import Outcome, outcome_model
from causaldb.estimate.population import population
from causaldb.estimate.result import Diagnostics, Effect, Estimate
from causaldb.estimate.solution import Block, solve
from causaldb.estimate.treatment import Coding
from causaldb.estimate.units import Units, treated_units
from causaldb.frames.frame import Frame, Sums, sampled
from causaldb.frames.reader import Tables
from causaldb.inference.covariance import Variance

_PRECISION = 1e-7
"""The least error, in deviations of the response. Where that is fitted exactly, the ridge would pass for an effect."""


@dataclass(frozen=True)
class Subset:
    """Conditions on rows and on response units, and the confounders that a treated unit must have."""

    rows: Sequence[exp.Expr] = ()
    units: Sequence[exp.Expr] = ()
    needed: Sequence[str] = ()


@dataclass(frozen=True)
class Analysis:
    effect: Effect
    scores: trees.Source
    variance: Variance
    incomplete: dict[str, int]
    """How many treated units lack each confounder that has gaps."""
    stratum: exp.Expr | None = None
    """What the scores' column of that name was made from."""


def analyse(backend: Backend, tables: Tables, coding: Coding, options: Options, subset: Subset) -> Analysis:
    plan, seed = tables.layout.plan, options.random_state
    rows, responses = _selected_rows(backend, tables, subset, coding)
    units = treated_units(backend, tables, rows, subset.rows, coding, subset.needed, seed)
    layout = units.layout
    kept = [name for name in units.rows.query.named_selects if _is_kept(layout, name)]
    scored = propensity.score(units.rows, layout, coding, options, kept)

    # Where each row is its own treated unit and none can be left out for its stratum, nothing need be stored.
    table = None if layout.shared and not units.strata else scored.rows.transform(lambda batch: batch)
    used, counted = _exposed_rows(backend, tables, rows, units, table, coding)
    support.refuse_without_rows(counted, units, coding)
    if table is None:
        first = scored.rows.sample
        first = first.filter(pc.and_(first.column("complete"), first.column("dose").is_valid()))
        sample = replace(scored.rows, query=used, size=counted.count(USED), sample=first)
    else:
        sample = sampled(
            backend, used, counted.count(USED), seed, units.strata if plan.own is not None else 0
        )
    start = None if coding.kind == "shift" else (coding.start - scored.centre) / scored.scale
    dosing, missing = Dosing(start, coding.change / scored.scale), any(counted.missing_outcomes.values())
    outcome = outcome_model(sample, layout, dosing, coding.is_continuous, options, units.known, missing)
    block = Block(outcome, sample.sample)
    summary = _Summary(outcome, coding.is_continuous, support.fewest_peers(block), table is None)
    sums = summary.of(block, sample.sample) if sample.in_memory else sample.total(summary)
    spread = None
    if not coding.is_continuous:
        cells = sums if table is None else _tallied(scored.rows, table)
        spread = overlap.treatment_overlap(cells, plan, scored.floor, options.extrapolate)
    solution = solve(outcome, sums, block, seed)
    answered = support.answerable(backend, tables, solution, block, coding, scored, options)

    row_scores, scores = scoring.scores(tables, sample, block, solution, table, seed)
    variance = scoring.variance(backend, scores, units, len(outcome.contrasts), coding, options)
    whole = population(backend, layout, counted, responses, solution.sums, coding.is_continuous)
    least = (_PRECISION * block.y.std() * dosing.change * whole.fitted) ** 2
    variances = [value and max(value, least) for value in variance.values]
    parts = {
        name: whole.estimate(solution.estimates[c], variances[c], variance.degrees[c])
        for c, name in enumerate(outcome.contrasts)
    }
    overall = parts["overall"]
    split: Sequence[Estimate | None] = (None, None)
    if len(parts) > 1 and all(answered.values()):
        split = (parts["isolated"], parts["relational"])
    elif len(parts) == 1 and plan.unit_own is not None:
        split = (overall, Estimate(0.0, 0.0, overall.degrees_of_freedom))
    if responses is not None and plan.unit_own is not None:
        naive = naive_by_unit(backend, responses, coding)
    else:
        naive = naive_difference(solution.sums, dosing, coding.is_continuous)
    size, robustness = scoring.precision(backend, row_scores, solution)
    diagnostics = Diagnostics(
        treated_units=units.known,
        overlap=spread,
        effective_sample_size=size,
        driving_units=variance.driving,
        clustered_by=variance.clustered_by,
        balance=balance(solution.sums, outcome.read.inputs),
        missing_outcomes=counted.missing_outcomes,
        missing_covariates=counted.missing_covariates,
        robustness=robustness,
    )
    effect = Effect(
        overall.estimate,
        overall.std_error,
        overall.degrees_of_freedom,
        plan=plan,
        estimator=options.estimator,
        contrast=coding.contrast,
        naive=naive,
        units=whole.units,
        isolated=split[0],
        relational=split[1],
        unlinked=counted.count(census.UNLINKED),
        left_out=whole.left_out,
        diagnostics=diagnostics,
        notes=_notes(units, spread, variance, outcome, answered),
        peer_curve=() if coding.is_continuous else block.peer_curve(solution.coefficients),
    )
    return Analysis(effect, scores, variance, units.incomplete, units.stratum)


@dataclass(frozen=True)
class _Summary:
    """All that one pass over the rows is to add up."""

    outcome: Outcome
    is_continuous: bool
    fewest_peers: float
    tallies: bool

    def __call__(self, batch: pa.RecordBatch) -> Sums:
        return self.of(Block(self.outcome, batch), batch)

    def of(self, block: Block, batch: pa.RecordBatch) -> Sums:
        dosing, sums = self.outcome.dosing, {**block.sums(), **comparisons(block)}
        if dosing.start is not None and (self.is_continuous or self.outcome.read.kinds):
            least = 0 if self.is_continuous else self.fewest_peers
            sums["near"] = overlap.nearness(block.exposures, dosing, self.is_continuous, least)
        return {**sums, **overlap.tally(batch)} if self.tallies and not self.is_continuous else sums


def _tallied(units: Frame, table: exp.Table) -> Sums:
    query = trees.select(trees.columns(["arm", "cell_0", "cell_1"]), table)
    return replace(units, query=query, stratified=False, prepare=None).total(overlap.tally)


def _selected_rows(
    backend: Backend, tables: Tables, subset: Subset, coding: Coding
) -> tuple[exp.Select, exp.Table | None]:
    """The rows and, for an average or a sum, the response units that weight them."""
    rows = tables.select(tables.rows, subset.rows)
    if tables.units is None or tables.members is None:
        return rows, None
    units = tables.select(tables.units, subset.units)
    responses = backend.store(
        rollup.response_units(tables.layout, rows, units, tables.members, tables.listed, coding.coded)
    )
    weighted = rollup.weighted(tables.layout, rows, responses, tables.members, tables.listed)
    return trees.select(trees.columns(weighted.named_selects), backend.store(weighted)), responses


def _is_kept(layout: Layout, name: str) -> bool:
    """Whether a treated unit's column is still needed once its treatment is modelled."""
    for_rows = layout.shared and name in (*layout.covariates, *layout.carriers, "y", "complete")
    return for_rows or name in (*layout.key("t"), *layout.clusters, "code", "load", "stratum", "arm")


def _exposed_rows(
    backend: Backend, tables: Tables, rows: exp.Select, units: Units, scored: exp.Table | None, coding: Coding
) -> tuple[exp.Select, Census]:
    """The rows that take part, with their exposures if the units are stored, and a count of them all."""
    layout = units.layout
    if scored is None:
        known = trees.columns(units.rows.query.named_selects) | {"dose": column("coded"), "v": exp.convert(1)}
        query = trees.select(known, units.rows.query)
    elif layout.shared:
        kept = [name for name in units.rows.query.named_selects if _is_kept(layout, name)]
        query = trees.select(trees.columns([*kept, *SCORED]), scored)
    else:
        query = exposed(layout, rows, scored, tables.listed)
    query = census.with_status(layout, query)
    table = exp.Subquery(this=query) if layout.shared else backend.store(query)
    names = units.rows.query.named_selects if scored is None else query.named_selects
    used = trees.select(trees.columns(names), table, where=[column("status").eq(USED)])
    return used, census.census(backend, layout, table, coding.is_continuous)


def _notes(
    units: Units,
    spread: overlap.Overlap | None,
    variance: Variance,
    outcome: Outcome,
    answered: dict[str, bool],
) -> tuple[str, ...]:
    notes = [
        f"No unit has any {name}, so nothing was adjusted for there. Check the rule's conditions and keys."
        for name in units.unmatched
    ]
    if units.within:
        notes.append(
            f"Units are compared within each {' and '.join(units.within)} ({units.strata:,} strata)."
        )
    if spread and spread.unmatched > 0.01:
        notes.append(
            f"{spread.unmatched:.0%} of units are all but sure to be treated, or not to be. Their effect is predicted "
            "from the other units'."
        )
    if spread and spread.bounded and outcome.reweights:
        notes.append(
            f"{spread.bounded:,} units had under a {spread.floor:.2g} chance of being treated, or of not being. It "
            "was raised to that, so that none carries too much weight."
        )
    if not all(answered.values()):
        notes.append(
            "The effect is not split: too few untreated units have the treated peers that it asks about."
        )
    plan = units.layout.plan
    if plan.question.among_treated and plan.own is None:
        notes.append(
            f"Each {plan.outcome.owner} counts by the share of its {plan.treatment.owner} rows that were treated."
        )
    if variance.driving < 5:
        notes.append("The interval rests on fewer than five units or clusters. Look for outliers.")
    return tuple(notes)
