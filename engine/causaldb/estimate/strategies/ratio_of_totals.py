"""One total over another, as revenue per order: a ratio of two means in each arm (Deng, Knoblich and Lu 2018)."""

from dataclasses import replace
from typing import Any

import numpy as np

from causaldb.errors import DataError
from causaldb.estimate.analysis import Account, Analysis
from causaldb.estimate.diagnostics.balance import naive_means
from causaldb.estimate.exposure import REFERENCE, TREATED
from causaldb.estimate.means import contrasts, means, remembered_fit
from causaldb.estimate.study import Study
from causaldb.inference.influence import Influence, Values

TOTALS = ("y", "denominator")
_NO_TOTAL = 1e-6
"""As a share of the other arm's total. A fitted mean of zeros is this far from zero."""


def ratio_of_totals(study: Study) -> Analysis:
    fitted = means(study, TOTALS)
    influence = divided(study, fitted.influence)
    fit, part = remembered_fit(study, TOTALS, ())
    top, bottom = (
        naive_means(each.sums, fit.exposed.dosing, study.coding.is_continuous) + block.outcome.read.centre
        for each, block in zip(fit.solutions[part], fit.blocks[None], strict=True)
    )
    return replace(
        fitted,
        influence=influence,
        account=ratio_account(fitted.account, fitted.influence),
        naive=float(top[0] / bottom[0] - top[1] / bottom[1]),
        robustness=None,
        peer_curve=(),
    )


def divided(study: Study, totals: Influence) -> Influence:
    """A strategy's terms, from the means of both totals."""
    treated, control = (totals["denominator", side] for side in (TREATED, REFERENCE))
    if treated * control <= _NO_TOTAL * max(treated**2, control**2):
        bottom = study.plan.question.denominator
        assert bottom is not None
        raise DataError(
            f"The total of {bottom} is zero in an arm, or changes its sign between them, so the ratio has no "
            "meaning. Ask about each total by itself.",
            column=bottom.name,
        )
    return totals.map(_ratios)


def ratio_account(numerator: Account, totals: Influence) -> Account:
    is_positive = numerator.limits[0] == 0 and totals["denominator", REFERENCE] > 0
    counts = numerator.counts and {arm: numerator.counts[arm] for arm in ("treated", "control")}
    return replace(numerator, counts=counts, limits=(0.0 if is_positive else -np.inf, np.inf))


def _ratios(values: Values) -> dict[str, Any]:
    scenarios = [scenario for outcome, scenario in values if outcome == "y"]
    return contrasts({("y", each): values["y", each] / values["denominator", each] for each in scenarios})
