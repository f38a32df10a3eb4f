"""The weights of a synthetic difference in differences, with the penalties of Arkhangelsky and others (2021)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from causaldb.frames.frame import Floats, Integers


@dataclass(frozen=True)
class Cohort:
    members: Integers
    reach: int
    """The first step at which they or their peers are treated."""
    start: int


def gaps(treated: Floats, donors: Floats, cohorts: Sequence[Cohort]) -> tuple[Floats, Floats]:
    """For each treated item: its distance from its synthetic control at each step, and that control's weights."""
    gap, shares = np.zeros_like(treated), np.zeros((len(treated), len(donors)))
    for cohort in cohorts:
        own, before, after = treated[cohort.members], donors[:, : cohort.reach], donors[:, cohort.start :]
        noise = float(np.diff(before).std(ddof=1)) if cohort.reach > 1 else 0.0
        penalty = (len(own) * after.shape[1]) ** 0.25 * noise
        shares[cohort.members] = weights = simplex_weights(
            before.T, own[:, : cohort.reach].mean(axis=0), penalty
        )
        apart = own - weights @ donors
        steps = simplex_weights(before, after.mean(axis=1), 1e-6 * noise)
        gap[cohort.members] = apart - (apart[:, : cohort.reach] @ steps)[:, None]
    return gap, shares


def simplex_weights(columns: Floats, target: Floats, penalty: float) -> Floats:
    """The weights, none negative and adding to 1, that bring the columns nearest to the target up to a constant.

    They minimise the mean squared distance, plus `penalty` squared times their own sum of squares.
    """
    from scipy.optimize import nnls

    apart, count = columns - target[:, None], columns.shape[1]
    apart = (apart - apart.mean(axis=0)) / np.sqrt(len(target))
    scale = float(np.abs(apart).max()) or 1.0
    # The loss is homogeneous in the weights, so a soft pull on their sum changes only their scale.
    system = np.vstack([apart / scale, max(penalty / scale, 1e-7) * np.eye(count), np.ones(count)])
    weights: Floats = nnls(system, np.eye(1, len(system), len(system) - 1)[0], maxiter=50 * count)[0]
    return weights / float(weights.sum())
