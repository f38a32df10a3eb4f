"""Staggered difference in differences, against the items that treatment has not yet reached.

It follows Callaway and Sant'Anna (2021). Every estimate is a mean over item-steps, so the cohorts' shares are in
its scores. With peers, an item stops being a control when any of them is treated (Butts 2023).
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate.analysis import Analysis, Point
from causaldb.estimate.strategies.designs import is_sampled
from causaldb.estimate.strategies.panel.cells import collapsed
from causaldb.estimate.strategies.panel.comparisons import (
    CHANGE,
    COUNT,
    OBSERVED,
    ROWS,
    WEIGHT,
    Comparison,
    Scorer,
    Spillover,
    Summary,
)
from causaldb.estimate.strategies.panel.histories import Reading
from causaldb.estimate.strategies.panel.rollout import Rollout
from causaldb.estimate.strategies.panel.rows import (
    PanelRows,
    by_item,
    carried,
    design,
    unit_scores,
    with_query,
)
from causaldb.estimate.strategies.panel.trends import log_odds, with_covariates
from causaldb.estimate.study import Study
from causaldb.frames.frame import Floats, Frame, Sums
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.inference.influence import Influence, Term, Values

MOST_COMPARISONS = 200_000
"""Cohorts times steps. A year of days with a cohort on each has 133,000."""
MOST_EARLIER, MOST_LATER = 40, 80
"""The steps of an event study, on each side of the start."""
MOST_TESTED = 10
THROUGHOUT = "treated, or next to treatment, from its first step"
NO_CONTROLS = "no untreated items are left to compare with"
_NO_OVERLAP = "no untreated items are like it"


def difference_in_differences(study: Study, rollout: Rollout) -> Analysis:
    rows, frame = _items(study, rollout)
    steps, bases, untouched = len(rows.steps), tuple(map(int, rollout.bases)), rollout.untouched()
    events = range(max(1 - steps, -MOST_EARLIER), min(steps - 1, MOST_LATER))
    read = Reading(rows.items, rows.steps, rows.peers, events, "weight" in frame.sample.schema.names)
    read = with_covariates(read, frame.sample, rows.covariates, rollout.items, study.options)
    summary = Summary(read, bases, log_odds(read, frame.sample, bases) if study.options.is_flexible else {})
    sums = frame.total(summary)
    comparisons = {
        base: Comparison.of(sums[base], read.spilled + 1, untouched[np.maximum(np.arange(steps), base + 1)])
        for base in bases
        if "totals" in sums[base]
    }

    is_treated = np.zeros(summary.kinds)
    is_treated[events.index(0) : read.unplaced + 1] = 1
    totals, unmatched, alone = np.zeros((3, summary.kinds, WEIGHT + 1))
    for base, each in comparisons.items():
        own = each.totals(sums[base])[:, :, : WEIGHT + 1]
        totals += each.is_possible @ own
        unmatched += (each.has_controls - each.is_possible) @ own
        alone += (1 - each.has_controls) @ own
    used, size = (float(is_treated @ totals[:, summed]) for summed in (ROWS, WEIGHT))
    _refuse_few(study, rollout, comparisons, used, float(is_treated @ unmatched[:, ROWS]))

    means = np.diag(1 / np.maximum(totals[:, WEIGHT], 1e-300))
    mixtures: dict[Term, Floats] = {"overall": is_treated / size}
    mixtures |= {Point(float(e)): means[at] for at, e in enumerate(events) if totals[at, COUNT]}
    behind = {Point(float(e)): min(totals[at, COUNT], _units_at(rollout, e)) for at, e in enumerate(events)}
    spillover = _spillover(rollout, read, sums, comparisons, totals, size)
    if spillover:
        mixtures |= {
            "spillover": means[read.spilled],
            "relational": np.pad(spillover.weights, (read.spilled + 1, 0)),
        }
    mixed = np.array(list(mixtures.values()))
    values = np.array([*mixed @ totals[:, CHANGE], mixed[0] @ totals[:, OBSERVED]])
    treated_behind = np.array([behind.get(term, np.inf) for term in mixtures])
    pulls = {base: _pulls(each, sums[base], mixed, treated_behind) for base, each in comparisons.items()}
    exposure = 1 - float(np.average(rollout.reaches, weights=rollout.sizes)) / steps
    is_nested = rows.is_nested or rollout.level is not None
    scorer = Scorer(
        summary,
        comparisons,
        mixed,
        values,
        pulls,
        spillover,
        rollout.treated,
        is_nested,
        exposure,
        carried(study, rows),
    )
    scores = unit_scores(study, rows, frame.transform(scorer), len(values), rollout.level, rollout.labels)
    observed = {term: float(each @ totals[:, OBSERVED]) for term, each in mixtures.items() if term in behind}
    influence = Influence.of(dict(zip([*mixtures, "treated"], values, strict=True)), scores)

    earlier = [term for term in observed if term.at < 0 and behind[term] >= FEWEST_UNITS]
    lost: dict[str, Any] = {THROUGHOUT: sums["lost"]} | {
        why: (is_treated @ each[:, ROWS], each[read.spilled, ROWS])
        for why, each in ((NO_CONTROLS, alone), (_NO_OVERLAP, unmatched))
    }
    left_out = {
        why: {"treated": round(treated), "control": round(control)}
        for why, (treated, control) in lost.items()
    }
    carriers = sum(rollout.counts.values())
    return Analysis(
        influence=influence.map(lambda terms: with_sides(terms, observed)),
        account=rows.attrition.account(round(used), carriers, rollout.counts, left_out),
        naive=rows.attrition.naive,
        notes=_notes(read, totals, bool(spillover)),
        is_isolated=not rows.peers,
        is_symmetric=not rows.attrition.is_yes_no,
        incomplete=rows.attrition.incomplete(carriers),
        earlier=tuple(earlier[-MOST_TESTED:]),
    )


def _items(study: Study, rollout: Rollout) -> tuple[PanelRows, Frame]:
    rows, size, backend = rollout.rows, rollout.size, study.backend
    if (comparisons := len(rollout.bases) * len(rows.steps)) > MOST_COMPARISONS:
        raise DataError(
            f"{len(rollout.bases):,} cohorts over {len(rows.steps):,} steps make {comparisons:,} comparisons, and the "
            f"limit is {MOST_COMPARISONS:,}. Average the rows over longer steps, with FROM (SELECT ...).",
            count=comparisons,
        )
    names = ["y", *rows.peers, *carried(study, rows), *["asked"] * bool(study.subset.rows)]
    if is_sampled(study) or not design(study).follows_rows:
        rows = with_query(rows, {"observed": column("y")})
        names += ["observed", "weight", "rows"]
    if not design(study).follows_rows:
        rows = collapsed(study, rows, rows.units, "unit")
        size = backend.fetch(trees.select({"n": trees.count()}, rows.query))[0][0].as_py()
    columns = trees.columns(names) | {"dose": trees.cast(column("dose"), exp.DType.TINYINT)}
    return rows, by_item(study, rows, columns, size, rollout.items)


def with_sides(values: Values, observed: Mapping[Point, float]) -> dict[Term, Any]:
    """The step before the start is what every change is from, so its point is zero."""
    terms = {name: value for name, value in values.items() if isinstance(name, str)}
    terms["control"] = values["treated"] - values["overall"]
    if "relational" in values:
        terms["isolated"] = values["overall"] - values["relational"]
    points: dict[Term, Any] = {}
    for point in sorted([*observed, Point(-1.0)] if observed else []):
        points[point] = values.get(point, 0.0)
        if point in observed:
            mean = observed[point]
            points |= {Point(point.at, "treated"): mean, Point(point.at, "control"): mean - values[point]}
    return terms | points


def _units_at(rollout: Rollout, event: int) -> int:
    """How many treated units can be compared so many steps after their start."""
    step, starts = rollout.starts + event, rollout.starts
    controls = rollout.untouched()[np.clip(np.maximum(step, starts), 0, rollout.never)]
    return max(1, int(rollout.usable[(step >= 0) & (starts < rollout.never) & (controls > 1)].sum()))


def _pulls(comparison: Comparison, sums: Sums, mixtures: Floats, treated: Floats) -> Any:
    """Few treated units show too little of their own noise, and one shows none. The controls' stands in for it."""
    from scipy.sparse import csr_array

    totals = np.tensordot(mixtures, comparison.totals(sums)[:, :, WEIGHT:], 1)
    unseen = np.where(treated < FEWEST_UNITS, 1 / treated**2, 0.0)[:, None] * comparison.units
    factors = comparison.is_possible * np.sqrt(1 + unseen)
    pulls = np.einsum("ktp,tpq->ktq", totals * factors[:, :, None], comparison.inverse)
    return csr_array(pulls.reshape(len(pulls), -1))


def _spillover(
    rollout: Rollout,
    read: Reading,
    sums: Sums,
    comparisons: Mapping[int, Comparison],
    totals: Floats,
    size: float,
) -> Spillover | None:
    """From the untreated items with treated peers, if enough of them are exposed as the treated are."""
    if (
        not totals[read.spilled, COUNT]
        or rollout.sizes[rollout.reaches < rollout.starts].sum() < FEWEST_UNITS
    ):
        return None
    gram, exposure = (
        sum(np.tensordot(each.is_possible, sums[base][name], 1) for base, each in comparisons.items())
        for name in ("exposure gram", "exposure")
    )
    inverse = np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
    weights = inverse @ exposure / size
    if not np.allclose(gram @ weights, exposure / size, rtol=1e-3):
        return None
    return Spillover(inverse @ totals[read.spilled + 1 :, CHANGE], weights)


def _refuse_few(
    study: Study, rollout: Rollout, comparisons: Mapping[int, Comparison], size: float, unmatched: float
) -> None:
    treatment = study.plan.treatment
    if unmatched > size:
        names = ", ".join(
            dict.fromkeys(
                each.covariate.describe(study.plan.model.schema) for each in study.layout.covariates.values()
            )
        )
        raise DataError(
            f"There is no overlap: at {unmatched:,.0f} of {unmatched + size:,.0f} treated steps, no untreated items "
            f"are like the treated ones in {names}. If one of those adds the same at every step, STABLE allows for "
            "it: take it out of the rules.",
            column=treatment.name,
            count=round(unmatched),
        )
    controls = max((each.units[base + 1 :].max(initial=0) for base, each in comparisons.items()), default=0)
    if not size or controls < FEWEST_UNITS:
        raise DataError(
            f"When {treatment} begins, it has yet to reach {controls:,.0f} {rollout.called(study)} items"
            f"{'' if size or not controls else ', and none is seen at the same steps as a treated one'}. An interval "
            f"needs at least {FEWEST_UNITS} to compare with.{rollout.advice(study)}",
            column=treatment.name,
            count=round(controls),
        )


def _notes(read: Reading, totals: Floats, is_split: bool) -> tuple[str, ...]:
    notes = []
    if unplaced := totals[read.unplaced, ROWS]:
        notes.append(
            f"{unplaced:,.0f} treated rows are in the estimate and not in the curve: their item lacks the step before "
            f"its start, or they come over {MOST_LATER} steps after it."
        )
    if is_split:
        notes.append(
            "The relational part is what untreated items with as many treated peers gained. The spillover is the "
            "mean effect on those untreated items."
        )
    elif read.peers:
        notes.append("The effect is not split: too few untreated items have treated peers as the treated do.")
    return tuple(notes)
