"""Which of a question's scenarios the rows at hand come near enough to."""

import numpy as np

from causaldb.compiler import trees
from causaldb.errors import DataError
from causaldb.estimate import doses
from causaldb.estimate.diagnostics import overlap
from causaldb.estimate.exposure import REFERENCE, TREATED, Scenario
from causaldb.estimate.rows import Exposed
from causaldb.estimate.sampling_weights import sampling_weights
from causaldb.estimate.solution import Block, Solution
from causaldb.estimate.study import Study
from causaldb.inference.dependence import FEWEST_UNITS

_ROUNDING = 1e-3


def fewest_peers(block: Block) -> float:
    """Overlap is judged without the rows that have the fewest peers, for which any share is easily met."""
    exposures = block.exposures
    peers = (exposures.count * (exposures.own < 1) * exposures.present).sum(axis=0)
    return float(np.quantile(peers[peers > 0], 0.25, method="lower")) if peers.any() else 0.0


def supported(study: Study, exposed: Exposed, solution: Solution, block: Block) -> list[Scenario]:
    """Those that can be compared with the reference. Raises if the question's own cannot."""
    plan, outcome, near = study.plan, block.outcome, solution.sums.get("near")
    unbalanced = np.abs(solution.unbalanced - solution.unbalanced[1]).max(axis=1, initial=0)
    scenarios = [each for each, left in zip(outcome.scenarios, unbalanced, strict=True) if left < _ROUNDING]
    if outcome.windows and not study.options.extrapolate:
        for end in (end for end in (TREATED, REFERENCE) if not outcome.windows[end].is_supported):
            raise _no_dose_overlap(study, exposed, block, end)
        scenarios = [
            each for each in scenarios if each not in outcome.windows or outcome.windows[each].is_supported
        ]
    elif near is not None and not study.options.extrapolate:
        if not (overlap.is_supported(near, 0) and overlap.is_supported(near, 1)):
            amounts = (exposed.scored.centre, exposed.scored.scale) if study.coding.is_continuous else None
            raise overlap.no_exposure_overlap(plan, near, block.exposures, amounts)
        scenarios = [each for each in scenarios if overlap.is_supported(near, outcome.scenarios.index(each))]
    shifts = np.abs(block.exposures.shares[0] - block.exposures.shares[1]) > 0.01
    for peers, table in zip(study.layout.peers, study.tables.listed, strict=True):
        first = trees.select(trees.columns(trees.numbered("h", len(peers.group))), table, distinct=True)
        if (
            shifts.any()
            and peers.lead
            and 0 < (n := study.backend.fetch(first.limit(FEWEST_UNITS)).num_rows) < FEWEST_UNITS
        ):
            raise DataError(
                f"The peers come in only {n} {peers.cls} groups, and the effect of treating "
                f"them shows only between groups. An interval needs at least {FEWEST_UNITS}. With the same condition "
                "after WHEN and VERSUS, the effect of a unit's own treatment can be answered.",
                count=n,
            )
    if TREATED not in scenarios:
        raise DataError(
            f"There is no overlap: once what must be adjusted for is held fixed, {plan.treatment} does not vary in "
            "the way that the question asks about.",
            column=plan.treatment.name,
        )
    return scenarios


def _no_dose_overlap(study: Study, exposed: Exposed, block: Block, end: Scenario) -> DataError:
    """Offers the widest pair of doses, among some quantiles, that nearly every unit could have had."""
    plan, window, scored = study.plan, block.outcome.windows[end], exposed.scored
    assert plan.question.levels is not None
    quantiles = np.quantile(block.exposures.dose[0], [0.1, 0.2, 0.3, 0.4, 0.6, 0.7, 0.8, 0.9], method="lower")
    amounts = np.unique(scored.centre + scored.scale * quantiles).round(
        2 - int(np.floor(np.log10(scored.scale)))
    )
    possible = [
        amount
        for amount in amounts.tolist()
        if doses.window(
            block.data,
            block.exposures,
            (amount - scored.centre) / scored.scale,
            window.masses,
            exposed.units.known,
            sampling_weights(exposed.rows.sample),
        ).is_supported
    ]
    wanted = f"{plan.treatment} near {plan.question.levels[end == TREATED]}"
    problem = (
        f"{window.unmatched:.0%} of the rows have next to no chance of {wanted}, given what must be adjusted for"
        if window.model
        else f"too few rows have {wanted}"
    )
    advice = "Ask about one unit more, without FROM and TO"
    if len(set(possible)) > 1:
        advice = f"The data do support: FROM {possible[0]:z.12g} TO {possible[-1]:z.12g}"
    return DataError(
        f"There is no overlap in exposure: {problem}, so the answer would be a guess. {advice}. To go ahead anyway, "
        "pass extrapolate=True.",
        column=plan.treatment.name,
    )
