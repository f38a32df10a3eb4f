"""Hazards of events and of censoring on a grid of times, by pooled logistic regression on a sample.

Interval k holds the events after grid[k - 1] and up to grid[k], and the censorings from grid[k - 1] and before
grid[k]: at one time, events come first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from causaldb.compiler.events import CENSORED
from causaldb.frames.frame import Floats, Integers, folds
from causaldb.learn.basis import Term, matrix
from causaldb.learn.glm import Data
from causaldb.learn.learner import Fitted, fitted
from causaldb.learn.stepwise import Offer

EXPOSURES = 2
"""A hazard's inputs begin with the arm and the place in time. Either may modify a covariate's effect."""
_MOST_INTERVALS, _ENDINGS_AN_INTERVAL = 16, 8
_MOST_IN_STRATUM = 400
"""Of those who end in one arm's interval, and of those who do not. The sampling is undone in the intercept."""
_MOST_EXPANDED = 4 * _MOST_INTERVALS * _MOST_IN_STRATUM
"""As many rows as sampling may keep. Fewer are all kept, as sampling them would only add noise."""
_EVENTS_A_TERM = 10
"""With fewer, a covariate has to earn its place (Peduzzi and others 1996)."""
_NEVER, _STEEP = -1e9, 10.0
"""Log odds: of an ending that an interval never has, and the most that covariates add to an ordinary hazard."""


@dataclass(frozen=True)
class Histories:
    """Units' follow-up. The data's inputs are the arm and then the covariates, and its weights say who is known."""

    data: Data
    time: Floats
    ending: Integers
    grid: Floats

    @property
    def arm(self) -> Integers:
        return np.asarray(self.data.inputs[0], np.int64)

    @property
    def last(self) -> Integers:
        """The interval in which each ends, or their number for one who is followed past them all."""
        before, through = (np.searchsorted(self.grid, self.time, side) for side in ("left", "right"))
        return np.asarray(np.where(self.ending == CENSORED, through, before), np.int64)


def time_grid(times: Floats, horizon: float) -> Floats:
    """Every time at which units end, if those are few, or else quantiles of them. The last is the horizon."""
    early = np.sort(times[times < horizon])
    if len(np.unique(early)) >= 2 * _MOST_INTERVALS:
        count = min(_MOST_INTERVALS, len(early) // _ENDINGS_AN_INTERVAL)
        early = early[np.arange(1, count) * len(early) // count]
    return np.append(np.unique(early), horizon)


@dataclass(frozen=True)
class Hazard:
    model: Fitted
    baseline: Floats
    """Log odds, by arm and interval."""

    def odds(self, data: Data, arms: Sequence[Integers | int]) -> list[Floats]:
        """For each choice of arms: the odds of ending in each interval (rows), for a unit that reaches it."""
        ones, terms = np.ones(len(data)), self.model.terms
        design = matrix([ones, ones, *data.inputs[1:]], terms, len(data))
        exposure = np.array([next((f.input for f in term if f.input < EXPOSURES), -1) for term in terms])
        plain, by_arm, by_time = (design @ (self.model.coefficients * (exposure == at)) for at in (-1, 0, 1))
        places, found = _places(self.baseline.shape[1])[:, None], []
        for arm in arms:
            level, score = np.atleast_2d(self.baseline[arm]).T, plain + arm * by_arm
            if (exposure == 1).any() or np.abs(score).max(initial=0) > _STEEP:
                # Only the sum may be bounded: where a covariate all but fixes the time, large parts cancel.
                found.append(_bounded_exp(level + score + places * by_time))
            else:
                found.append(np.atleast_2d(_bounded_exp(self.baseline)[arm]).T * np.exp(score))
        return found


def hazard(sample: Histories, ending: int, terms: Sequence[Term], offer: Offer, seed: int) -> Hazard:
    """Of one kind of ending. `terms` are lines in the covariates, numbered after the `EXPOSURES`."""
    data, last, arm, intervals = sample.data, sample.last, sample.arm, len(sample.grid)
    is_case = (sample.ending == ending) & (last < intervals)
    # One who leaves an interval for another reason was at risk for as much of it as its cases had gone by.
    exposure = np.ones(len(data))
    for k in range(intervals):
        cases, others = np.sort(sample.time[is_case & (last == k)]), ~is_case & (last == k)
        passed, tied = (np.searchsorted(cases, sample.time[others], side) for side in ("left", "right"))
        comes_first = (ending != CENSORED) & (
            (sample.ending[others] == CENSORED) | (sample.ending[others] > ending)
        )
        exposure[others] = np.where(comes_first, tied, passed) / max(len(cases), 1)
    order = np.argsort(folds(data.labels + np.arange(len(data)), 2**30, seed), kind="stable")
    order = order[data.weight[order] > 0]
    parts, offsets = [], np.zeros((2, intervals))
    most = _MOST_IN_STRATUM if np.minimum(last[order] + 1, intervals).sum() > _MOST_EXPANDED else len(order)
    for side in (0, 1):
        at_risk = order[arm[order] == side]
        for k in range(intervals):
            at_risk = at_risk[last[at_risk] >= k]
            ends = is_case[at_risk] & (last[at_risk] == k)
            cases, others = at_risk[ends], at_risk[~ends & ((last[at_risk] > k) | (exposure[at_risk] > 0))]
            kept = cases[:most], np.roll(others, -k * most)[:most]
            if len(cases):
                offsets[side, k] = np.log(
                    len(cases) / len(kept[0]) * max(len(kept[1]), 1) / max(len(others), 1)
                )
                parts.append((side * intervals + k, np.concatenate(kept)))
    baseline = np.full(2 * intervals, _NEVER)
    if not parts:
        return Hazard(Fitted("logistic", ((),), np.zeros(1)), baseline.reshape(2, -1))
    cells, rows = np.array([cell for cell, _ in parts]), np.concatenate([each for _, each in parts])
    strata = np.repeat(np.arange(len(parts)), [len(each) for _, each in parts])
    k = cells[strata] % intervals
    expanded = Data(
        [data.inputs[0][rows], _places(intervals)[k], *(values[rows] for values in data.inputs[1:])],
        (is_case[rows] & (last[rows] == k)).astype(np.float64),
        np.where(last[rows] == k, exposure[rows], 1.0),
        data.labels[rows],
        strata,
    )
    events = expanded.target.sum()
    if events < _EVENTS_A_TERM * (len(terms) + 1):
        terms, offer = (
            [],
            replace(offer, nonlinear=False) if events >= 2 * _EVENTS_A_TERM else Offer(EXPOSURES),
        )
    model = fitted(expanded, "logistic", [(), *terms], offer)
    mean = np.clip(model.mean(expanded), 1e-9, 1 - 1e-9)
    intercepts = np.log(mean / (1 - mean)) - model.design(expanded) @ model.coefficients
    weight = mean * (1 - mean)
    baseline[cells] = np.bincount(strata, intercepts * weight) / np.bincount(strata, weight)
    return Hazard(model, baseline.reshape(2, -1) + offsets)


@dataclass(frozen=True)
class Censoring:
    """A hazard of censoring, spread over the very times at which it happens as in Breslow (1972).

    Without covariates it is Kaplan and Meier's estimate.
    """

    hazard: Hazard
    times: tuple[Floats, Floats]
    cumulative: tuple[Floats, Floats]
    """For each arm: the baseline before the first of its `times`, and after each."""

    @classmethod
    def of(cls, sample: Histories, model: Hazard) -> "Censoring":
        (odds,), last = model.odds(sample.data, [sample.arm]), sample.last
        times, cumulative = [], []
        for side in (0, 1):
            rows = np.flatnonzero((sample.arm == side) & (sample.data.weight > 0))
            rows = rows[np.lexsort((sample.ending[rows] == CENSORED, sample.time[rows]))]
            censored = np.flatnonzero((sample.ending[rows] == CENSORED) & (last[rows] < len(odds)))
            at, first, count = np.unique(sample.time[rows[censored]], return_index=True, return_counts=True)
            first = censored[first]
            risks = np.cumsum(np.log1p(odds[:, rows[::-1]]), axis=1)[last[rows[first]], len(rows) - 1 - first]
            left = len(rows) - first
            steps = -np.log1p(-np.minimum(count / left, 1 - 1e-9)) * left / risks
            times.append(at)
            cumulative.append(np.concatenate([[0.0], np.cumsum(steps)]))
        return cls(model, (times[0], times[1]), (cumulative[0], cumulative[1]))

    def survival(self, units: Histories) -> Floats:
        """The chance of being uncensored until each interval's end (rows), or the unit's own if sooner."""
        arm, (odds,) = units.arm, self.hazard.odds(units.data, [units.arm])
        edges = np.array([self._before(side, np.append(-np.inf, units.grid)) for side in (0, 1)]).T
        own = np.where(arm == 1, self._before(1, units.time), self._before(0, units.time))
        accrued = np.diff(np.minimum(edges[:, arm], own), axis=0)
        return np.asarray(np.exp(-np.cumsum(accrued * np.log1p(odds), axis=0)))

    def _before(self, side: int, times: Floats) -> Floats:
        return self.cumulative[side][np.searchsorted(self.times[side], times)]


def _places(intervals: int) -> Floats:
    return np.linspace(-1, 1, intervals)


def _bounded_exp(values: Floats) -> Floats:
    return np.asarray(np.exp(np.clip(values, -40, 15)))
