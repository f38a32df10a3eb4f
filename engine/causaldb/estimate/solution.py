"""An outcome model -> each contrast's estimate and each row's scores.

An estimate is the model's contrast plus a weighted sum of its residuals. It is linear in the outcomes, with
weights that balance every term of the model, so the rows' weighted residuals give its variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from causaldb.estimate import exposure
from causaldb.estimate.exposure import CONTRASTS, ISOLATED, REFERENCE, TREATED, Scenario
from causaldb.estimate.outcome import Outcome
from causaldb.frames.frame import Floats, Sums, floats, folds
from causaldb.learn.basis import matrix
from causaldb.learn.glm import gram, penalty, within

_FOLDS = 10
_LEAST_RECORDED = 0.02


@dataclass(frozen=True)
class Solution:
    estimates: Floats
    estimable: list[bool]
    coefficients: Floats
    balancing: Floats
    """For each contrast, the coefficients of the part of the weights that balances the model's terms."""
    held_out: Floats
    """The coefficients without each fold."""
    sums: Sums


class Block:
    """One batch of rows under an outcome model."""

    def __init__(self, outcome: Outcome, batch: pa.RecordBatch) -> None:
        read, self.outcome = outcome.read, outcome
        self.exposures = exposures = read.exposures(batch)
        self.data = data = outcome.model.completed(read.data(batch, exposures))
        design = matrix(data.inputs, outcome.model.terms, len(data))
        if outcome.has_others:
            design = np.hstack([design, exposures.other[read.has_own :].T])
        self.design = within(design, data.weight, data.strata)
        self.y = within(data.target, data.weight, data.strata)
        self.weight = floats(batch, "weight") if read.rolled_up else np.ones(len(data))
        reach = self.weight * data.weight
        if outcome.recorded:
            reach = reach / np.maximum(outcome.recorded.mean(read.recorded(batch)), _LEAST_RECORDED)
        if outcome.among_treated:
            # A row with a set of treated units counts by the share of them that were treated.
            reach = reach * (floats(batch, "chance") if read.has_own else exposures.dose[0] - exposures.z[0])
            self.weight = self.weight * exposures.dose[0]
        pairs, dosing = [CONTRASTS[name] for name in outcome.contrasts], outcome.dosing
        targets = {scenario: dosing.target(exposures, scenario) for scenario in set().union(*pairs)}
        terms = {scenario: self._expected(scenario, doses) for scenario, doses in targets.items()}
        self.changes = [terms[high] - terms[low] for high, low in pairs]
        moved = [targets[high] - targets[low] for high, low in pairs]
        self.slopes = exposure.slopes(exposures, outcome.correlation, np.array(moved)) * reach
        self.inverse = np.einsum("cki,ki->ci", self.slopes, exposures.z)

    def at(self, doses: Floats) -> Floats:
        """The terms that change with the doses, at these doses."""
        terms = [self.outcome.model.terms[at] for at in self.outcome.dosed]
        return matrix([*doses, *self.data.inputs[len(doses) :]], terms, len(self.data))

    def _expected(self, scenario: Scenario, doses: Floats) -> Floats:
        """The mean of those terms under a scenario whose mean doses are given."""
        points = self.outcome.dosing.spread(self.exposures, scenario)
        if points is None:
            return self.at(doses)
        chance, above, below = points
        low = self.at(below)
        return low + chance[:, None] * (self.at(above) - low)

    def sums(self) -> dict[str, Floats]:
        inverse = self.inverse * self.outcome.reweights
        wanted = -inverse @ self.design
        wanted[:, self.outcome.dosed] += [self.weight @ change for change in self.changes]
        return {
            "information": gram(self.design, self.data.weight),
            "moments": (self.y * self.data.weight) @ self.design,
            "wanted": wanted,
            "weighted": inverse @ self.y,
            "weight": np.sum(self.weight),
            "counted": np.sum(np.ceil(self.weight.clip(0, 1))),
        }

    def scores(self, solution: Solution, seed: int, totals: Sequence[Floats]) -> dict[str, Floats]:
        """Each row's share of the error, split into a slope on each kind of peer's `z`, and the rest."""
        outcome, data, exposures, dosed = self.outcome, self.data, self.exposures, self.outcome.dosed
        predicted = self.design @ solution.held_out.T
        residual = (self.y - predicted[np.arange(len(data)), folds(data.labels, _FOLDS, seed)]) * data.weight
        columns = {"residual": residual}
        for c, balancing in enumerate(solution.balancing):
            weight = (
                within(self.inverse[c] * outcome.reweights, data.weight, data.strata)
                + self.design @ balancing
            )
            effect = self.changes[c] @ solution.coefficients[dosed]
            rest = weight * residual + self.weight * (effect - solution.estimates[c])
            for kind, total in enumerate(totals):
                k = kind + outcome.read.has_own
                slope = residual * (self.slopes[c, k] * outcome.reweights + self._slope(k, balancing[dosed]))
                columns[f"slope_{kind}_{c}"] = slope * exposures.present[k] / np.maximum(total, 1e-300)
                rest -= slope * exposures.z[k]
            columns[f"rest_{c}"] = rest
            columns.setdefault("gamma", weight * data.weight)
        return columns

    def peer_curve(self, coefficients: Floats) -> tuple[tuple[float, float, float], ...]:
        """For each share of treated peers that the data span: the mean outcome of units with peers, untreated
        and treated, less that of untreated ones in the reference scenario."""
        exposures, dosing = self.exposures, self.outcome.dosing
        peers = (exposures.present > 0) & (exposures.own < 1)
        weight = self.weight * peers.any(axis=0)
        if not weight.any():
            return ()

        def mean(scenario: Scenario, share: Floats | None = None) -> float:
            terms = self.at(dosing.target(exposures, scenario, share))
            return float(weight @ terms @ coefficients[self.outcome.dosed] / weight.sum())

        low, high = np.quantile(exposures.dose[peers], [0.005, 0.995])
        reference = mean(REFERENCE)
        return tuple(
            (float(share), mean(ISOLATED, share) - reference, mean(TREATED, share) - reference)
            for share in np.linspace(low, high, 7)
        )

    def _slope(self, k: int, coefficients: Floats) -> Floats:
        """The balancing weight's mean slope in one exposure, by Gauss and Hermite's three-point rule."""
        exposures, ends = self.exposures, []
        for sign in (-1, 1):
            doses = exposures.dose.copy()
            doses[k] += sign * np.sqrt(3 * exposures.variance[k]) - exposures.z[k]
            if (self.outcome.dosing.start, self.outcome.dosing.change) == (0, 1):
                doses[k] = np.clip(doses[k], 0, 1)
            ends.append((doses[k], self.at(doses) @ coefficients))
        (low, below), (high, above) = ends
        return np.asarray((above - below) / np.maximum(high - low, 1e-9))


def solve(outcome: Outcome, sums: Sums, sample: Block, seed: int) -> Solution:
    ridge = penalty(sums["information"], "linear")
    solved = np.linalg.solve(
        sums["information"] + np.diag(ridge), np.vstack([sums["moments"], sums["wanted"]]).T
    ).T
    coefficients, balancing = solved[0], np.asarray(solved[1:], np.float64)
    estimates = (sums["wanted"] @ coefficients + sums["weighted"]) / sums["weight"]
    # What the weights leave unbalanced. It is more than rounding only if no data bear on the contrast.
    estimable = np.abs(balancing * ridge)[:, outcome.dosed].max(axis=1, initial=0) < 1e-3 * sums["weight"]
    return Solution(
        estimates,
        estimable.tolist(),
        coefficients,
        balancing,
        coefficients + _fold_shifts(sample, seed),
        sums,
    )


def _fold_shifts(sample: Block, seed: int) -> Floats:
    """How the coefficients move when each fold is left out. A fit's own residuals would be too small."""
    fold, weight = folds(sample.data.labels, _FOLDS, seed), sample.data.weight
    both = np.column_stack([sample.design, sample.y])
    parts = [gram(both[(fold == at) & (weight > 0)], np.ones(1)) for at in range(_FOLDS)]
    whole = np.sum(parts, axis=0)
    ridge = np.diag(penalty(whole[:-1, :-1], "linear"))
    everything = np.linalg.solve(whole[:-1, :-1] + ridge, whole[:-1, -1])
    # A term that lives in one fold alone keeps its coefficient: nothing else can say what it should be.
    pulls = [part[:-1, :-1] @ everything - part[:-1, -1] for part in parts]
    kept = [whole[:-1, :-1] - part[:-1, :-1] + 1e5 * ridge for part in parts]
    return np.array(
        [np.linalg.solve(information, pull) for information, pull in zip(kept, pulls, strict=True)]
    )
