"""A strategy's analysis -> the result, built once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from causaldb.estimate.analysis import Analysis, Point
from causaldb.estimate.diagnostics.flow import flow
from causaldb.estimate.findings import pretrend_note
from causaldb.estimate.result import MEANS, PARTS, Diagnostics, Effect
from causaldb.estimate.study import Study
from causaldb.estimate.summaries.curves import curve
from causaldb.estimate.summaries.ratios import ratio, with_ratio
from causaldb.inference.estimates import Estimates, infer
from causaldb.inference.influence import Term
from causaldb.inference.intervals import Estimate, Tails
from causaldb.notes import GRAVE, Note, gravest_first

_MOST_ERRORS_APART = 1.5
"""Standard errors by which an estimate from part of the rows may differ before the interval spans both."""
_FEWEST_DRIVING = 5


@dataclass(frozen=True)
class Conclusion:
    analysis: Analysis
    inferred: Estimates
    estimates: Mapping[Term, Estimate]
    """Each with the interval that is reported."""
    notes: tuple[str, ...]

    def effect(
        self, study: Study, notes: tuple[str, ...] = (), table: tuple[int, ...] = (), **whole: Any
    ) -> Effect:
        """`whole` has the fields that only a whole question knows, such as its groups.

        `table` is how many response units there are in all, and how many of them fail the WHERE.
        """
        analysis, account, estimates = self.analysis, self.analysis.account, self.estimates
        plan, overall = analysis.plan or study.plan, estimates["overall"]
        isolated, relational = estimates.get("isolated"), estimates.get("relational")
        if isolated is None and analysis.is_isolated:
            isolated, relational = overall, Estimate(0.0, 0.0, overall.degrees_of_freedom)
        named = [term for term in estimates if isinstance(term, str)]
        points = [term for term in estimates if isinstance(term, Point)]
        return Effect(
            **vars(overall),
            plan=plan,
            estimator=analysis.estimator or study.options.estimator,
            target=study.options.target,
            contrast=study.coding.contrast,
            naive=analysis.naive,
            units=account.units,
            treated=estimates.get("treated"),
            control=estimates.get("control"),
            ratio=estimates.get("ratio"),
            counts=account.counts,
            isolated=isolated,
            relational=relational,
            further={t: e for t, e in estimates.items() if isinstance(t, str) and t not in (*PARTS, *MEANS)},
            curve=curve(analysis.influence, self.inferred, estimates),
            covariances=dict(zip(named, self.inferred.covariance(named).tolist(), strict=True)),
            curve_covariances=self.inferred.covariance(points).tolist(),
            unlinked=account.unlinked,
            left_out=account.left_out,
            diagnostics=Diagnostics(
                account.treated_units,
                analysis.overlap,
                analysis.effective_sample_size,
                self.inferred.driving_units,
                self.inferred.clustered_by,
                analysis.balance,
                account.missing_outcomes,
                account.missing_covariates,
                analysis.robustness,
            ),
            notes=gravest_first((*self.notes, *notes)),
            flow=flow(plan, account.units, account.left_out, account.counts, account.dropouts, *table),
            peer_curve=analysis.peer_curve,
            at_risk=analysis.at_risk,
            **vars(analysis.findings),
            **whole,
        )


def conclude(analysis: Analysis) -> Conclusion:
    influence, limits = analysis.influence, analysis.account.limits
    if limits[0] == 0 and not analysis.is_slope:
        influence = with_ratio(influence)
    shown = [
        term
        for term in dict.fromkeys(["overall", *influence.terms])
        if (isinstance(term, str) and not (analysis.is_slope and term in MEANS))
        or (isinstance(term, Point) and term.side == "estimate")
    ]
    stages = list(dict.fromkeys(term for terms in analysis.first_stages.values() for term in terms))
    inferred = infer(influence.only([*shown, *stages]), [*(name for name in MEANS if name in shown), *stages])
    estimates = {term: _estimate(analysis, inferred, term) for term in shown}
    divided = ratio(estimates)
    estimates = {t: e for t, e in estimates.items() if t != "ratio"} | ({"ratio": divided} if divided else {})
    overall, notes = estimates["overall"], list(analysis.notes)
    if overall.first_stage:
        notes.insert(
            0,
            Note(
                f"The first-stage F is {overall.first_stage.f:,.1f}"
                + ", so the instrument is weak: go by the interval, not by the estimate or its standard error"
                * overall.is_weak
                + ". The interval is Anderson and Rubin's, which holds however weak the instrument is.",
                1.0 if overall.is_weak else GRAVE / 2,
            ),
        )
    if analysis.earlier:
        p_value = inferred.wald(analysis.earlier)
        analysis = replace(analysis, findings=replace(analysis.findings, pretrend_p_value=p_value))
        notes.append(pretrend_note(p_value, len(analysis.earlier)))
    if inferred.driving_units < _FEWEST_DRIVING and overall.std_error:
        notes.append(Note("The interval rests on fewer than five units or clusters. Look for outliers.", 0.5))
    for rival in analysis.rivals:
        others = conclude(rival.analysis).estimates
        spanned = {
            term: _spanning(own, others[term])
            for term, own in estimates.items()
            if term in others and (rival.lost is None or _differs(own, others[term], rival.lost))
        }
        is_spanned = "overall" in spanned
        # Fewer rows may have other means without any bias, as where the sicker have fuller records.
        if not is_spanned:
            spanned = {term: each for term, each in spanned.items() if term not in MEANS}
        notes.append(Note(rival.describe(overall, others["overall"], is_spanned), 1.0 if is_spanned else 0.0))
        estimates |= spanned
    return Conclusion(analysis, inferred, estimates, tuple(notes))


def _estimate(analysis: Analysis, inferred: Estimates, term: Term) -> Estimate:
    """Of a sum of ratios, the weakest denominator is inverted exactly, and any other linearised."""
    if term in analysis.first_stages:
        each = [inferred.fieller(term, stage, analysis.instruments) for stage in analysis.first_stages[term]]
        return min(each, key=lambda ratio: ratio.first_stage.f if ratio.first_stage else 0.0)
    if term in MEANS[:2]:
        return replace(inferred[term], limits=analysis.account.limits)
    return replace(inferred[term], tails=Tails()) if analysis.is_symmetric else inferred[term]


def _differs(own: Estimate, other: Estimate, lost: float) -> bool:
    error = max(other.std_error**2 - own.std_error**2, lost * own.std_error**2) ** 0.5
    return bool(abs(own.estimate - other.estimate) > _MOST_ERRORS_APART * error)


def _spanning(own: Estimate, other: Estimate) -> Estimate:
    return replace(own, rival=_spanning(own.rival, other) if own.rival else other)
