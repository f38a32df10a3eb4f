"""Each cohort's change to each step against its controls', in two passes over the items.

The controls' changes are regressed on the covariates, weighted by the odds of being in the cohort. That is doubly
robust, and the weights' own error drops out of the scores (Sant'Anna and Zhao 2020).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from causaldb.estimate.strategies.panel.histories import Changes, Histories, Reading
from causaldb.frames.frame import Floats, Sums, added

_LARGEST_ODDS = 200.0
_RIDGE = 0.01
"""Of one control's weight. A label that no control has then rules out a comparison only if it is common."""
_MOST_LEVERAGE = 0.9
COUNT, ROWS, CHANGE, OBSERVED, WEIGHT = range(5)
"""What is summed for each kind of item-step. The weight is the first term of the design, and the others follow."""


@dataclass(frozen=True)
class Summary:
    """The first pass."""

    read: Reading
    bases: tuple[int, ...]
    odds: Mapping[int, Floats]

    @property
    def kinds(self) -> int:
        """After the reading's kinds come the spilled item-steps again, weighted by each measure of exposure."""
        return self.read.spilled + 1 + 3 * len(self.read.peers)

    def __call__(self, batch: pa.RecordBatch) -> Sums:
        return reduce(added, map(self._sums, self.read(batch)))

    def controls(self, past: Histories, base: int) -> tuple[Changes, Floats]:
        """With their weights."""
        controls = past.controls(base)
        if base not in self.odds:
            return controls, controls.weight
        linear = (self.odds[base][:, None, :] @ controls.design)[:, 0]
        return controls, controls.weight * np.exp(np.clip(linear, -30, np.log(_LARGEST_ODDS)))

    def _sums(self, past: Histories) -> Sums:
        is_lost = past.asked & (past.base < 0)
        lost = [past.rows[is_lost & arm].sum() for arm in (past.is_treated, ~past.is_treated)]
        sums: dict[Any, Any] = {"lost": np.array(lost)}
        for base in self.bases:
            controls, weight = self.controls(past, base)
            if self.read.covariates:
                weighted = controls.design * weight[:, None]
                gram, cross = weighted @ controls.design.mT, (weighted @ controls.change[:, :, None])[:, :, 0]
            else:
                gram, cross = weight.sum(axis=1)[:, None, None], np.vecdot(weight, controls.change)[:, None]
            sums[base] = {"gram": gram, "cross": cross, "controls": np.count_nonzero(weight, axis=1)}
            if len((cohort := past.cohort(base)).items):
                sums[base] |= self._cohort(past, cohort)
        return sums

    def _cohort(self, past: Histories, cohort: Changes) -> Sums:
        from scipy.sparse import csr_array

        weight, kind, steps = cohort.weight, past.kind.take(cohort.items, 1), len(past.y)
        values = [cohort.change, past.observed.take(cohort.items, 1), *cohort.design.transpose(1, 0, 2)]
        shown = np.sign(weight)
        values = [shown, shown * past.rows.take(cohort.items, 1), *(weight * each for each in values)]
        cell = (kind * steps + np.arange(steps)[:, None]).ravel()
        totals = np.stack([np.bincount(cell, each.ravel(), self.kinds * steps) for each in values], axis=1)
        totals, sums = totals.reshape(self.kinds, steps, -1), {}
        if self.read.peers:
            exposures = past.exposures(cohort.items)
            spilled = exposures * (kind == self.read.spilled)[:, None]
            totals[self.read.spilled + 1 :] = (spilled @ np.stack(values, axis=2)).transpose(1, 0, 2)
            sums["exposure gram"] = (spilled * weight[:, None]) @ exposures.mT
            sums["exposure"] = np.vecdot(exposures, (weight * past.is_treated.take(cohort.items, 1))[:, None])
        return sums | {"totals": csr_array(totals.reshape(self.kinds, -1))}


@dataclass(frozen=True)
class Comparison:
    """One cohort's, at every step."""

    coefficients: Floats
    inverse: Floats
    """Of the controls' normal equations."""
    is_possible: Floats
    """1 at the steps that have controls like the cohort, and 0 at the others."""
    has_controls: Floats
    units: Floats
    """How many untouched units the controls are in."""

    @classmethod
    def of(cls, sums: Sums, kinds: int, units: Floats) -> "Comparison":
        gram, controls = sums["gram"], sums["controls"]
        each = np.where(controls > 0, gram[:, 0, 0] / np.maximum(controls, 1), 1.0)
        ridge = np.tile(_RIDGE * np.eye(gram.shape[1]), (len(gram), 1, 1))
        ridge[:, 0, 0] = controls == 0
        inverse = np.linalg.inv(gram + ridge * each[:, None, None])
        cohort = sums["totals"][:kinds].sum(axis=0).reshape(len(gram), -1)[:, WEIGHT:]
        mean = cohort / np.maximum(cohort[:, :1], 1e-300)
        # The controls must say more of a typical member than a single one would, and leave a residual to judge by.
        spread = np.einsum("tp,tpq,tq->t", mean, inverse, mean) * each
        spare = controls - np.einsum("tpq,tqp->t", inverse, gram)
        has_controls = (controls > 1) & (units > 1)
        is_possible = has_controls & (spread <= 1) & (spare > 0.99)
        coefficients = (inverse @ sums["cross"][:, :, None])[:, :, 0]
        return cls(coefficients, inverse, is_possible * 1.0, has_controls * 1.0, units)

    def totals(self, sums: Sums) -> Floats:
        """Kinds by steps by what is summed. CHANGE is now what the controls do not account for."""
        totals: Floats = sums["totals"].toarray().reshape(sums["totals"].shape[0], len(self.inverse), -1)
        totals[:, :, CHANGE] -= np.vecdot(totals[:, :, WEIGHT:], self.coefficients)
        return totals


@dataclass(frozen=True)
class Spillover:
    """The effect of peers alone, as a line in the measures of exposure."""

    slopes: Floats
    weights: Floats
    """Of each measure's moment, in the effect of peers on the treated."""


@dataclass(frozen=True)
class Scorer:
    """The second pass. Each estimate is a weighted sum of the kinds' totals.

    The first is the overall effect. The last, after the relational effect where there is one, is the observed mean.
    """

    summary: Summary
    comparisons: Mapping[int, Comparison]
    mixtures: Floats
    """Estimates by kinds."""
    values: Floats
    pulls: Mapping[int, Any]
    """For each base, a sparse matrix from a control's weighted residuals, by step and term, to its scores."""
    spillover: Spillover | None
    units: int
    """How many are treated."""
    is_nested: bool
    exposure: float
    """The mean share of an item's steps that treatment has reached."""
    carried: tuple[str, ...]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return pa.concat_batches([self._scored(past) for past in self.summary.read(batch)])

    def _scored(self, past: Histories) -> pa.RecordBatch:
        scores = np.zeros((len(self.values), past.grid.shape[1]))
        for base, comparison in self.comparisons.items():
            controls, weight = self.summary.controls(past, base)
            if len(controls.items):
                scores[:-1, controls.items] -= self.pulls[base] @ self._pulled(controls, weight, comparison)
            if len((cohort := past.cohort(base)).items):
                scores[:, cohort.items] += self._own(past, cohort, comparison)
        described = past.grid.batch.select(self.carried).take(past.grid.firsts)
        columns = dict(zip(self.carried, described.columns, strict=True))
        columns["z"] = 1 - past.reach / len(past.y) - self.exposure
        return pa.record_batch(columns | {f"s{at}": each for at, each in enumerate(scores)})

    def _pulled(self, controls: Changes, weight: Floats, comparison: Comparison) -> Floats:
        """A fit shrinks each control's residual by its leverage, which is put back (Bell and McCaffrey 2002)."""
        design, residual = controls.design, controls.residual(comparison.coefficients)
        if design.shape[1] > 1:
            leverage = weight * np.einsum("tpn,tpn->tn", comparison.inverse @ design, design)
        else:
            is_weighted = self.summary.read.is_weighted
            leverage = comparison.inverse[:, 0] * (weight if is_weighted else 1)
        if self.is_nested:
            leverage = np.maximum(leverage, 1 / np.maximum(comparison.units, 1)[:, None])
        residual *= weight
        residual /= np.sqrt(1 - np.minimum(leverage, _MOST_LEVERAGE))
        return residual if design.shape[1] == 1 else (design * residual[:, None]).reshape(-1, design.shape[2])

    def _own(self, past: Histories, cohort: Changes, comparison: Comparison) -> Floats:
        read, items = self.summary.read, cohort.items
        weight, kind = cohort.weight * comparison.is_possible[:, None], past.kind.take(items, 1)
        residual, cell = (
            cohort.residual(comparison.coefficients),
            (kind * len(items) + np.arange(len(items))).ravel(),
        )
        mixtures = self.mixtures[:, : read.spilled + 1]
        sums, shares = (
            mixtures @ np.bincount(cell, each.ravel(), mixtures.shape[1] * len(items)).reshape(-1, len(items))
            for each in (weight * residual, weight)
        )
        treated = weight * past.is_treated.take(items, 1) * self.mixtures[0, read.unplaced]
        scores = np.vstack([sums, (treated * past.observed.take(items, 1)).sum(axis=0)])
        scores -= self.values[:, None] * np.vstack([shares, shares[0]])
        if self.spillover:
            exposures = past.exposures(items)
            line, pull = self.spillover.slopes @ exposures, self.spillover.weights @ exposures
            spilled = weight * (kind == read.spilled) * pull * (residual - line)
            scores[-2] = (spilled + treated * (line - self.values[-2])).sum(axis=0)
        scores[[0, -1]] /= np.sqrt(1 - np.clip(shares[0], 1 / self.units, _MOST_LEVERAGE))
        return np.asarray(scores)
