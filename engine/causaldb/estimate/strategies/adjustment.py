"""An effect by adjustment for what blocks the back-door paths: the difference of two means."""

from dataclasses import replace
from typing import Any

import numpy as np

from causaldb.estimate.analysis import Analysis, Point
from causaldb.estimate.exposure import REFERENCE, TREATED, Scenario
from causaldb.estimate.means import contrasts, means
from causaldb.estimate.strategies.ratio_of_totals import ratio_of_totals
from causaldb.estimate.study import Study
from causaldb.inference.influence import Term, Values


def adjustment(study: Study) -> Analysis:
    if study.plan.question.denominator:
        return ratio_of_totals(study)
    doses = study.plan.question.doses
    shares = [(dose - doses[0]) / (doses[-1] - doses[0]) for dose in doses]
    scenarios = {dose: Scenario(share, share) for dose, share in zip(doses, shares, strict=True)}
    fitted = means(study, further=[each for each in scenarios.values() if each not in (TREATED, REFERENCE)])
    answered = {dose: each for dose, each in scenarios.items() if ("y", each) in fitted.influence}

    def terms(values: Values) -> dict[Term, Any]:
        found: dict[Term, Any] = {**contrasts(values)}
        for dose, scenario in answered.items():
            treated, control = values["y", scenario], values["y", REFERENCE]
            found |= {
                Point(dose): treated - control,
                Point(dose, "treated"): treated,
                Point(dose, "control"): control,
            }
        return found

    # Weighted residuals can take a risk that is near zero below it.
    bounded = (
        fitted.influence.values
        if fitted.is_slope
        else np.clip(fitted.influence.values, *fitted.account.limits)
    )
    lacking = ", ".join(f"{dose:g}" for dose in doses if dose not in answered)
    note = f"The curve leaves out {lacking}, which too few units have or could have had."
    return replace(
        fitted,
        influence=replace(fitted.influence, values=bounded).map(terms),
        notes=(*fitted.notes, *[note] * bool(lacking)),
    )
