"""Risks over time under each arm, corrected in one step for treatment and for censoring (Robins and Rotnitzky 1992).

Each interval's residual, against the event model's risk from there on, is weighted by the inverse propensity and the
inverse chance of being uncensored. The risks are right if those two are, or if the event model is. With competing
events they are cumulative incidences, and without covariates Aalen and Johansen's.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.events import CENSORED, COMPETING, EVENT
from causaldb.compiler.trees import column
from causaldb.errors import DataError, ModelError
from causaldb.estimate import scoring
from causaldb.estimate.analysis import Account, Analysis, Point
from causaldb.estimate.diagnostics import overlap
from causaldb.estimate.diagnostics.attrition import UNLINKED, sum_by_arm
from causaldb.estimate.diagnostics.balance import balance, comparisons
from causaldb.estimate.halves import upper_half
from causaldb.estimate.hazards import EXPOSURES, Censoring, Hazard, Histories, hazard, time_grid
from causaldb.estimate.means import model_notes
from causaldb.estimate.outcome import Outcome, outcome_model
from causaldb.estimate.population import population
from causaldb.estimate.rows import CELLS, Exposed, exposed_rows
from causaldb.estimate.solution import Block
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats, floats
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.inference.influence import Influence, Scores, Term, Values
from causaldb.learn.encoding import core_terms, wild
from causaldb.learn.stepwise import Offer
from causaldb.plan.rewording import with_treatment_test

_LEAST_SURVIVAL = 1e-7
"""The event model's survival stops falling here, where dividing by it would lose all precision."""
_MOST_UNEVEN = 25
"""No unit's weight for censoring is more than this many times that of its arm as a whole."""
_CHUNK = 8192
"""Rows worked on at a time, so that their intervals stay in the processor's cache."""


def survival(study: Study) -> Analysis:
    _refuse_combinations(study)
    time = column("time")
    early = _ended_early(study)
    study = study.where(trees.coalesce(time >= 0, exp.true()))
    exposed = exposed_rows(study)
    # The outcome model proper is the hazards'. This one reads the covariates and weights the rows.
    outcome = outcome_model(replace(study, options=replace(study.options, estimator="ipw")), exposed, "y", ())
    block = Block(outcome, exposed.rows.sample)
    scorer, naive = _scorer(study, exposed, block)
    grid, backend = scorer.grid, study.backend
    rows = exposed.rows.transform(scorer)

    points = range(len(grid))
    estimated = [*(f"gap{j}" for j in points), f"treated{len(grid) - 1}", "lost"]
    sums = {
        name: trees.total(column(name)) for name in ["weight", *estimated, *(f"treated{j}" for j in points)]
    }
    sums["counted"] = trees.count(trees.when(column("weight") > 0, 1))
    for arm in (0, 1):
        sums |= {
            f"at risk {arm} {j}": trees.count(
                trees.when(exp.and_(column("dose").eq(arm), time >= trees.literal(at)), 1)
            )
            for j, at in enumerate([0.0, *grid.tolist()])
        }
    (total,) = backend.fetch(trees.select(sums, rows)).to_pylist()
    values = {name: total[name] / total["weight"] for name in sums}
    errors = {
        f"rest_{c}": trees.double(column(f"residual {name}"))
        if scorer.apart
        else trees.double(column(name)) - column("weight") * trees.literal(values[name])
        for c, name in enumerate(estimated)
    }
    layout = exposed.units.layout
    centred = exp.Subquery(this=trees.select(trees.columns(scoring.carried(layout)) | errors, rows))
    table = scoring.unit_scores(study, exposed, centred, len(errors))
    scores = Scores(table, len(errors), scoring.dependence(study, exposed.units), _jumps(scorer, block))

    # Weighted residuals can take a risk below zero, or make it fall for a while.
    treated = np.array([values[f"treated{j}"] for j in points])
    treated, control = (
        _as_incidence(each) for each in (treated, treated - [values[f"gap{j}"] for j in points])
    )
    shown = [*(treated - control), treated[-1], values["lost"]]

    def terms(v: Values) -> dict[Term, Any]:
        overall, last = v[estimated[-3]], v[estimated[-2]]
        found: dict[Term, Any] = {"overall": overall, "treated": last, "control": last - overall}
        for j, at in enumerate(grid.tolist()):
            found |= {
                Point(at): v[f"gap{j}"],
                Point(at, "treated"): treated[j],
                Point(at, "control"): control[j],
            }
        return found | {"restricted_mean": -v["lost"]}

    tally = overlap.tally_table(backend, exposed.table or rows)
    spread = overlap.treatment_overlap(
        tally, study.plan, study.among, exposed.scored.floor, study.options.extrapolate
    )
    counted = exposed.attrition
    whole, events = population(study, counted, None, total), counted.by_arm("events")
    unlinked = {f"linked to no {study.plan.treatment.owner}": counted.by_arm(status=UNLINKED)}
    lost = {reason: counts for reason, counts in (early | unlinked).items() if any(counts.values())}
    return Analysis(
        influence=Influence.of(dict(zip(estimated, shown, strict=True)), scores, 1 / total["weight"]).map(
            terms
        ),
        account=Account(
            total["counted"],
            exposed.units.known,
            {"treated": sum(spread.treated), "control": sum(spread.control)}
            | {f"{arm}_events": events[arm] for arm in ("treated", "control")},
            lost | whole.left_out,
            missing_outcomes=counted.by_arm("missing y"),
            missing_covariates=counted.missing_covariates,
            limits=(0.0, 1.0),
        ),
        naive=naive,
        notes=(
            *model_notes(study, exposed, spread, outcome, outcome.scenarios),
            *_unfollowed(scorer),
        ),
        overlap=spread,
        balance=balance(comparisons(block), outcome.read.inputs),
        is_isolated=True,
        incomplete=exposed.units.incomplete,
        at_risk=tuple(
            (at, total[f"at risk 1 {j}"], total[f"at risk 0 {j}"])
            for j, at in enumerate([0.0, *grid.tolist()])
        ),
    )


@dataclass(frozen=True)
class _Scorer:
    """A row's terms in the sums for the treated risk and the gap at each time, and for the gap in time lost."""

    outcome: Outcome
    grid: Floats
    events: tuple[Hazard, ...]
    """The event's, and its competitors' if any are seen."""
    censoring: Censoring
    followed: Floats
    """For each interval (rows) and arm: the share that is uncensored at its end."""
    followable: Floats
    """The others' residuals stand for those of the units that no weight can."""
    remaining: Floats
    """The time from each interval's events to the horizon, on average."""
    carried: tuple[str, ...]
    apart: bool
    """Whether the weighted residuals are also wanted alone, for an interval about the sample."""

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        chunks = [self._terms(batch.slice(start, _CHUNK)) for start in range(0, len(batch), _CHUNK)]
        columns = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return pa.record_batch({name: batch.column(name) for name in self.carried} | columns)

    def _terms(self, batch: pa.RecordBatch) -> dict[str, Any]:
        block = Block(self.outcome, batch)
        units = _histories(block, batch, self.grid)
        curves = [
            self._curves(odds)
            for odds in zip(*(e.odds(units.data, (1, 0)) for e in self.events), strict=True)
        ]
        alive, risk, lost = (np.where(units.arm == 1, *sides) for sides in zip(*curves, strict=True))
        interval, last = np.arange(len(self.grid))[:, None], units.last
        uncensored = np.maximum(self.censoring.survival(units), self.followed[:, units.arm] / _MOST_UNEVEN)
        uncensored *= ((self.followable[:-1] + self.followable[1:]) / 2).clip(1 / _MOST_UNEVEN)[:, units.arm]
        survives = (interval < last) / uncensored
        ends = ((interval == last) & (units.ending != CENSORED)) / uncensored
        leaving, entering = survives / alive[1:], (survives + ends) / alive[:-1]
        ends *= units.ending == EVENT
        # The risk by a later time, from the start or the end of an interval, is linear in the risk by that time.
        slopes = np.cumsum(leaving - entering, axis=0)
        residuals = np.cumsum(ends + entering * risk[:-1] - leaving * risk[1:], axis=0) + slopes * risk[1:]
        ends *= self.grid[-1] - units.time
        lost_residual = (ends + entering * lost[:-1] - leaving * lost[1:]).sum(axis=0) + slopes[-1] * lost[-1]
        (_, high, high_lost), (_, low, low_lost) = curves
        treated, gap = block.inverse[0], block.inverse[0] - block.inverse[1]
        parts = {"lost": (high_lost[-1] - low_lost[-1], gap * lost_residual)}
        for j, residual in enumerate(residuals):
            parts[f"gap{j}"] = high[j + 1] - low[j + 1], gap * residual
            parts[f"treated{j}"] = high[j + 1], treated * residual
        columns = {name: block.weight * predicted + residual for name, (predicted, residual) in parts.items()}
        columns |= {f"residual {name}": residual for name, (_, residual) in parts.items() if self.apart}
        # Half the bytes to store, at a precision far beyond that of any one row.
        return {name: values.astype(np.float32) for name, values in columns.items()} | {
            "weight": block.weight
        }

    def _curves(self, odds: Sequence[Floats]) -> tuple[Floats, Floats, Floats]:
        """At time zero and the end of each interval: the chance of no event, the risk, and the time that it costs."""
        alive, risk, lost = np.zeros((3, len(self.grid) + 1, odds[0].shape[1]))
        against = 1 + odds[0] if len(odds) == 1 else (1 + odds[0]) * (1 + odds[1])
        alive[0], alive[1:] = 1, np.maximum(1 / np.cumprod(against, axis=0), _LEAST_SURVIVAL)
        falls = alive[:-1] - alive[1:]
        if len(odds) > 1:
            falls *= odds[0] * (1 + odds[1]) / (odds[0] * (1 + odds[1]) + odds[1])
        np.cumsum(falls, axis=0, out=risk[1:])
        np.cumsum(falls * self.remaining[:, None], axis=0, out=lost[1:])
        return alive, risk, lost


def _scorer(study: Study, exposed: Exposed, block: Block) -> tuple[_Scorer, float]:
    """With the models fitted to the sample. Also the difference in risk without any covariate."""
    batch, options, horizon = exposed.rows.sample, study.options, study.plan.question.horizon
    assert horizon is not None
    sample = _histories(block, batch, np.zeros(0))
    known, inputs, seed = sample.data.weight > 0, block.outcome.read.inputs, options.random_state
    sample = replace(sample, grid=time_grid(sample.time[known], horizon.length))
    followed, naive = _unadjusted(study, sample, exposed.rows.size / len(batch))
    lines = core_terms(inputs, EXPOSURES)
    offer = Offer(EXPOSURES, modifiers=True, nonlinear=True, wild=wild(inputs, EXPOSURES))
    of_events = ([], Offer(EXPOSURES)) if options.estimator == "ipw" else (lines, offer)
    endings = [EVENT, *[COMPETING] * bool((sample.ending == COMPETING).any())]
    cases, last = known & (sample.ending == EVENT), sample.last
    counts, times = (
        np.bincount(last[cases], w, len(sample.grid) + 1)[:-1] for w in (None, sample.time[cases])
    )
    carried = (*scoring.carried(exposed.units.layout), "dose", "time", *CELLS * (exposed.table is None))
    censoring = Censoring.of(sample, hazard(sample, CENSORED, lines, offer, seed))
    scorer = _Scorer(
        block.outcome,
        sample.grid,
        tuple(hazard(sample, ending, *of_events, seed) for ending in endings),
        censoring,
        followed,
        _followable(censoring, sample, followed),
        horizon.length - np.where(counts > 0, times / counts.clip(1), sample.grid),
        tuple(dict.fromkeys(carried)),
        options.target == "sample",
    )
    return scorer, naive


def _histories(block: Block, batch: pa.RecordBatch, grid: Floats) -> Histories:
    time, ending = (np.nan_to_num(floats(batch, name), posinf=1e300) for name in ("time", "ending"))
    return Histories(replace(block.data, strata=None), time, ending.astype(np.int64), grid)


def _unadjusted(study: Study, sample: Histories, scale: float) -> tuple[Floats, float]:
    """Kaplan and Meier's share uncensored, by interval and arm, and the difference in risk that it gives.

    Refuses a horizon by which either arm has lost nearly all its units. The sample is one row in `scale`.
    """
    plain = Censoring.of(sample, hazard(sample, CENSORED, [], Offer(EXPOSURES), 0))
    own, known = plain.survival(sample)[-1], sample.data.weight > 0
    # One unit of each arm, followed for as long as can be.
    pair = replace(
        sample.data,
        inputs=[np.arange(2.0), *(np.zeros(2) for _ in sample.data.inputs[1:])],
        target=np.zeros(2),
    )
    followed = plain.survival(Histories(pair, np.full(2, np.inf), np.zeros(2, np.int64), sample.grid))
    limits, risks = [], []
    for arm in (0, 1):
        rows = known & (sample.arm == arm)
        risks.append(
            float(np.mean(((sample.ending == EVENT) & (sample.last < len(sample.grid)))[rows] / own[rows]))
        )
        # A small arm may lose half its units, as an interval needs few enough in all.
        needed = min(FEWEST_UNITS / (rows.sum() * scale), 0.5)
        if followed[-1, arm] < needed:
            censored = np.flatnonzero(rows & (sample.ending == CENSORED) & (own >= needed))
            limits.append(min(float(sample.time[censored].max(initial=0.0)), float(plain.times[arm][-1])))
    if limits:
        raise _past_the_follow_up(study, min(limits))
    return followed, risks[1] - risks[0]


def _past_the_follow_up(study: Study, limit: float) -> DataError:
    question, digits = study.plan.question, 3 - math.floor(math.log10(limit or 1))
    assert question.horizon is not None
    last = math.floor(limit * 10.0**digits) / 10.0**digits if limit % 1 else limit
    return DataError(
        f"WITHIN {question.horizon} is past the follow-up: by then nearly all of one arm has been censored."
        + f" The last horizon that can be answered is WITHIN {last:.12g}{' DAYS' * bool(question.horizon.unit)}."
        * (last > 0),
        column=study.plan.outcome.name,
    )


def _followable(censoring: Censoring, sample: Histories, followed: Floats) -> Floats:
    """At time zero and the end of each interval: the share of units with a fair chance of being uncensored, by arm."""
    chance = censoring.survival(replace(sample, time=np.full(len(sample.time), np.inf)))
    has_chance, weight = chance >= followed[:, sample.arm] / _MOST_UNEVEN, sample.data.weight
    shares = [np.average(has_chance, axis=1, weights=weight * (sample.arm == arm)) for arm in (0, 1)]
    return np.vstack([np.ones(2), np.column_stack(shares)])


def _unfollowed(scorer: _Scorer) -> list[str]:
    """A note, if some kinds of unit are always censored before the horizon, as late entrants are."""
    share = 1 - scorer.followable[-1].min()
    note = (
        f"In one arm, {share:.0%} of the units have next to no chance of being followed to the horizon. Their later "
        "risk is predicted from the other units'."
    )
    return [note] * bool(share > overlap.MOST_UNMATCHED)


def _jumps(scorer: _Scorer, block: Block) -> Floats:
    """What one more event in each arm would add to the gaps, the treated risk and the time lost."""
    weights = np.abs(block.inverse)
    high, low = (weights * weights).sum(axis=1) / weights.sum(axis=1) / scorer.followed.mean(axis=0)[::-1]
    points, half = len(scorer.grid), scorer.grid[-1] / 2
    return np.array([[*[high] * points, high, high * half], [*[-low] * points, 0, -low * half]])


def _as_incidence(risks: Floats) -> Floats:
    return np.asarray(np.clip(np.minimum(np.maximum.accumulate(risks), risks[-1]), 0, 1))


def _ended_early(study: Study) -> dict[str, dict[str, int]]:
    tables, has_arm = study.tables, study.tables.treated is study.tables.rows
    where = [column("selected"), *study.subset.rows, column("time") < 0]
    query = trees.select(
        {"n": trees.count()}, tables.rows, where=where, by={"arm": study.coding.coded} if has_arm else {}
    )
    return {"ended before time zero": sum_by_arm(study.backend.fetch(query).to_pylist(), "n", not has_arm)}


def _refuse_combinations(study: Study) -> None:
    plan, options = study.plan, study.options
    event, treatment = plan.outcome.name, plan.treatment.name
    if study.coding.is_continuous:
        raise ModelError(
            f"The time to {event} is compared between two arms, and {treatment} is continuous. Name two of at most "
            "20 values with FROM and TO, or make it a yes or a no, as in: "
            + with_treatment_test(plan.question, upper_half(study.backend, study.tables.treated, "raw"))
        )
    if plan.own is None or plan.peers or plan.rollup:
        raise ModelError(
            f"causaldb cannot answer a question with both EVENT and peers: several {plan.treatment.owner} rows bear "
            f"on each {event}. Ask about a yes or a no, computed from it with ATTRIBUTE, if no unit is censored."
        )
    if options.estimator == "regression" or options.outcome_model is not None:
        named = "estimator='regression'" if options.estimator == "regression" else "outcome_model"
        raise ModelError(
            f"causaldb cannot answer a question with both EVENT and {named}. Leave the option out."
        )
