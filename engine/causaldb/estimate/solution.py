"""An outcome model -> the mean under each scenario, and each row's scores.

A mean is the model's prediction plus a weighted sum of its residuals. It is linear in the outcomes, with
weights that balance every term of the model, so the rows' weighted residuals give its variance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from causaldb.estimate import exposure
from causaldb.estimate.exposure import ISOLATED, OBSERVED, REFERENCE, TREATED, Scenario
from causaldb.estimate.outcome import Outcome
from causaldb.estimate.sampling_weights import sampling_weights
from causaldb.frames.frame import Floats, Sums, floats, folds
from causaldb.learn.basis import lines, matrix
from causaldb.learn.glm import gram, penalty, within
from causaldb.learn.neighbours import residual_bias
from causaldb.learn.sparse import design_matrix

_FOLDS = 10
_LEAST_RECORDED = 0.02


@dataclass(frozen=True)
class Solution:
    means: Floats
    """For each scenario, less the outcome's centre."""
    unbalanced: Floats
    """What its weights leave of the terms in the doses. It is more than rounding only if no data bear on them."""
    coefficients: Floats
    balancing: Floats
    """For each scenario, the coefficients of the part of the weights that balances the model's terms."""
    held_out: Floats
    """The coefficients without each fold."""
    sums: Sums


class Block:
    """One batch of rows under an outcome model."""

    def __init__(self, outcome: Outcome, batch: pa.RecordBatch) -> None:
        read, self.outcome = outcome.read, outcome
        self.exposures = exposures = read.exposures(batch)
        plain = read.data(batch, exposures)
        self.data = data = outcome.model.completed(plain)
        inputs, terms, self.dosed = data.inputs, outcome.model.terms, outcome.dosed
        if outcome.has_others:
            self.dosed = [*self.dosed, *range(len(terms), len(terms) + read.kinds)]
            terms = (*terms, *lines(range(len(inputs), len(inputs) + read.kinds)))
            inputs = [*inputs, *exposures.other[read.has_own :]]
        self._observed = matrix(inputs, [terms[at] for at in self.dosed], len(data))
        self.design = within(design_matrix(inputs, terms, len(data)), data.weight, data.strata)
        self.y = within(data.target, data.weight, data.strata)
        self.weight = floats(batch, "weight") if read.rolled_up else np.ones(len(data))
        # A sampling weight repeats its row. It is in `weight` and `data.weight`, and not in `reach` or `inverse`.
        reach = self.weight * (data.weight > 0)
        self.weight = self.weight * sampling_weights(batch)
        if outcome.recorded:
            reach = reach / np.maximum(outcome.recorded.mean(read.recorded(batch)), _LEAST_RECORDED)
        if outcome.among:
            belongs, tilt = self._population(batch)
            self.weight, reach = self.weight * belongs, reach * tilt
        self.reach = reach
        # The weight for doses d is 1 + (d - E D)' Cov(D)^-1 (D - E D). `_level` gives the 1.
        distances = np.array([outcome.dosing.distance(exposures, each) for each in outcome.scenarios])
        self.slopes = exposure.slopes(exposures, outcome.correlation, distances) * reach
        self.inverse = np.einsum("cki,ki->ci", self.slopes, exposures.z) + reach * self._level()
        for at, scenario in enumerate(outcome.scenarios):
            if scenario == OBSERVED:
                self.inverse[at] = reach
            elif scenario in outcome.windows:
                self.inverse[at] = reach * outcome.windows[scenario].weights(plain, exposures)

    def _population(self, batch: pa.RecordBatch) -> tuple[Floats, Floats]:
        """How far each row belongs to those asked about, and the expectation of that given the covariates."""
        dose, z, among = self.exposures.dose[0], self.exposures.z[0], self.outcome.among
        # The square of the residual is e(1 - e) with the influence of the fitted propensity e.
        belongs = (
            z * z
            if among == "OVERLAP"
            else dose
            if among == "TREATED"
            else 1 - dose - self.exposures.other[0]
        )
        if self.outcome.read.has_own:
            return belongs, floats(batch, "tilt")
        # A row with a set of treated units counts by the share of them that were treated.
        return belongs, belongs + (-z if among == "TREATED" else z)

    def _level(self) -> Floats | float:
        """One over the propensity for either of the levels that are compared."""
        if not (self.outcome.read.has_own and self.outcome.dosing == exposure.ARMS):
            return 1.0
        propensity = self.exposures.dose[0] - self.exposures.z[0]
        return np.asarray(propensity * (1 - propensity) / np.maximum(self.exposures.variance[0], 1e-14))

    def at(self, doses: Floats) -> Floats:
        """The terms that change with the doses, at these doses."""
        terms = [self.outcome.model.terms[at] for at in self.outcome.dosed]
        values = matrix([*doses, *self.data.inputs[len(doses) :]], terms, len(self.data))
        return np.pad(values, ((0, 0), (0, self.outcome.read.kinds))) if self.outcome.has_others else values

    def change(self, scenario: Scenario) -> Floats:
        """How far a scenario moves those terms, on average."""
        if scenario == OBSERVED:
            return np.zeros_like(self._observed)
        points = self.outcome.dosing.spread(self.exposures, scenario)
        if points is None:
            return self.at(self.outcome.dosing.target(self.exposures, scenario)) - self._observed
        probability, above, below = points
        low = self.at(below)
        return low + probability[:, None] * (self.at(above) - low) - self._observed

    def sums(self) -> dict[str, Floats]:
        repeated = self.inverse * self.data.weight
        inverse, sizes = repeated * self.outcome.reweights, np.abs(repeated)
        wanted = (self.weight - inverse) @ self.design
        wanted[:, self.dosed] += [self.weight @ self.change(each) for each in self.outcome.scenarios]
        return {
            "information": gram(self.design, self.data.weight),
            "moments": (self.y * self.data.weight) @ self.design,
            "wanted": wanted,
            "weighted": inverse @ self.y + self.weight @ (self.data.target - self.y),
            "weight": np.sum(self.weight),
            "rows": np.sum(self.data.weight),
            "counted": np.sum(np.ceil(self.weight.clip(0, 1))),
            "sizes": sizes.sum(axis=1),
            "typical": sizes @ self.inverse.T,
        }

    def residuals(self, solution: Solution, seed: int) -> Floats:
        """Out of fold, and times each row's weight in the fit."""
        data, predicted = self.data, self.design @ solution.held_out.T
        return (self.y - predicted[np.arange(len(data)), folds(data.labels, _FOLDS, seed)]) * data.weight

    def scores(
        self, solution: Solution, seed: int, totals: Sequence[Floats], samples_units: bool, first: int = 0
    ) -> dict[str, Floats]:
        """Each row's share of each mean's error, split into a slope on each kind of peer's `z`, and the rest.

        `samples_units` adds the error of having these units and not others. Columns are numbered from `first`.
        """
        outcome, data, exposures, dosed = self.outcome, self.data, self.exposures, self.dosed
        residual = self.residuals(solution, seed)
        fitted = self.design @ solution.coefficients + data.target - self.y
        weights = self._weights(solution)
        columns = {f"residual_{first}": residual} | (
            {} if first else {"gamma": (weights[0] - weights[1]) * data.weight}
        )
        for c, scenario in enumerate(outcome.scenarios):
            rest = weights[c] * residual
            if samples_units:
                rest += self.weight * (
                    fitted + self.change(scenario) @ solution.coefficients[dosed] - solution.means[c]
                )
            for kind, total in enumerate(totals):
                k = kind + outcome.read.has_own
                balancing = self._slope(k, solution.balancing[c, dosed])
                slope = residual * (self.slopes[c, k] * outcome.reweights + balancing)
                columns[f"slope_{kind}_{first + c}"] = (
                    slope * exposures.present[k] / np.maximum(total, 1e-300)
                )
                rest -= slope * exposures.z[k]
            columns[f"rest_{first + c}"] = rest
        return columns

    def bias(self, solution: Solution) -> Floats:
        """How far each mean may be off for what the outcome model still misses."""
        if not (self.outcome.model.lacking and self.weight.any()):
            return np.zeros(len(solution.means))
        residual = self.y - self.design @ solution.coefficients
        sums = residual_bias(
            self.data, self.outcome.model.lacking, residual, self._weights(solution) * self.data.weight
        )
        return np.asarray(sums / self.weight.sum())

    def _weights(self, solution: Solution) -> Floats:
        """Of each row's outcome, in each mean."""
        data, weights = self.data, self.inverse * self.outcome.reweights
        if data.strata is not None:
            # Each stratum's own level is estimated by the mean of its rows.
            spread = np.bincount(data.strata, self.weight) / np.maximum(
                np.bincount(data.strata, data.weight), 1e-300
            )
            weights = within(weights.T, data.weight, data.strata).T + spread[data.strata]
        return np.asarray(weights + (self.design @ solution.balancing.T).T)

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
            return float(weight @ terms @ coefficients[self.dosed] / weight.sum())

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
            if self.outcome.dosing == exposure.ARMS:
                doses[k] = np.clip(doses[k], 0, 1)
            ends.append((doses[k], self.at(doses) @ coefficients))
        (low, below), (high, above) = ends
        return np.asarray((above - below) / np.maximum(high - low, 1e-9))


def solve(
    outcome: Outcome, sums: Sums, sample: Block | None, seed: int, whole: Solution | None = None
) -> Solution:
    """For a group, the covariates' coefficients are drawn towards the `whole`'s by a row for each term.

    A large group so gets a model of its own, and a small one borrows what it cannot estimate.
    """
    information = sums["information"]
    ridge = penalty(information, "linear")
    pull, prior = np.zeros(len(ridge)), np.zeros(len(ridge))
    if whole is not None:
        doses, prior = outcome.read.doses, whole.coefficients
        shared = [at for at, term in enumerate(outcome.model.terms) if any(f.input >= doses for f in term)]
        pull[shared] = len(shared) * np.diag(whole.sums["information"])[shared] / whole.sums["rows"]
    sides = np.vstack([sums["moments"] + (pull + ridge) * prior, sums["wanted"]])
    solved = np.asarray(np.linalg.solve(information + np.diag(ridge + pull), sides.T).T, np.float64)
    coefficients, balancing = solved[0], solved[1:]
    shifts = np.zeros((_FOLDS, 1)) if sample is None else _fold_shifts(sample, seed, pull, prior)
    return Solution(
        (sums["wanted"] @ coefficients + sums["weighted"]) / sums["weight"],
        (balancing * ridge)[:, outcome.dosed] / sums["weight"],
        coefficients,
        balancing,
        coefficients + shifts,
        sums,
    )


def _fold_shifts(sample: Block, seed: int, pull: Floats, prior: Floats) -> Floats:
    """How the coefficients move when each fold is left out. A fit's own residuals would be too small."""
    fold, weight = folds(sample.data.labels, _FOLDS, seed), sample.data.weight
    moments = (sample.y * weight * (fold == np.arange(_FOLDS)[:, None])) @ sample.design
    whole = gram(sample.design, weight)
    ridge = np.diag(penalty(whole, "linear"))
    information = whole + np.diag(pull)
    everything = np.linalg.solve(information + ridge, moments.sum(axis=0) + pull * prior)
    # A term that lives in one fold alone keeps its coefficient: nothing else can say what it should be.
    information += 1e5 * ridge
    grams = (gram(sample.design[fold == at], weight[fold == at]) for at in range(_FOLDS))
    pairs = zip(grams, moments, strict=True)
    return np.array(
        [np.linalg.solve(information - part, part @ everything - moment) for part, moment in pairs]
    )
