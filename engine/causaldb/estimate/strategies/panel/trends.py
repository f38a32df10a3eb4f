"""How covariates enter a roll-out: the terms that its trends or its timing call for, and each cohort's odds."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from causaldb.compiler.embedding import Feature
from causaldb.estimate.options import Options
from causaldb.estimate.strategies.designs import Terms
from causaldb.estimate.strategies.panel.histories import Histories, Reading
from causaldb.frames.frame import Floats, folds, integers, stratum_numbers
from causaldb.learn.encoding import core_terms, encode, encoding
from causaldb.learn.glm import Data, Family, fit, within
from causaldb.learn.learner import fitted
from causaldb.learn.stepwise import Offer

_MOST_SAMPLE_CELLS = 4_000_000
_FEWEST_PER_TERM = 10
"""Items in each arm. With fewer, a propensity would fit their noise, and the regression stands alone."""


def with_covariates(
    read: Reading, sample: pa.RecordBatch, features: Mapping[str, Feature], items: int, options: Options
) -> Reading:
    """The terms are the union of those that any one model needs (Belloni, Chernozhukov and Hansen 2014)."""
    inputs = encoding(sample, features, items)
    if not inputs:
        return read
    plain, offer = [(), *core_terms(inputs)], Offer(nonlinear=options.is_flexible)
    past = _sampled(replace(read, covariates=Terms(inputs, tuple(plain[1:]))), sample)
    grid, steps = past.grid, np.arange(len(read.steps))[:, None]
    values, every = [grid.spread(each) for each in encode(grid.batch, inputs)], np.arange(grid.shape[1])
    untouched = past.control_weight > 0
    y = past.y - (past.y * untouched).sum(axis=1, keepdims=True) / np.maximum(
        untouched.sum(axis=1, keepdims=True), 1
    )
    first, last = np.where(untouched, steps, len(steps) - 1).min(axis=0), past.base
    trend = (y[last, every] - y[first, every]) / np.maximum(last - first, 1)
    at_first = [each[first, every] for each in values]
    is_early = past.reach <= min(np.median(past.reach), len(steps) - 1)
    item, step = np.nonzero(untouched.T)
    strata = np.unique(item, return_inverse=True)[1]
    models: list[tuple[Data, Family]] = [
        (Data(at_first, trend, (last > first).astype(float), every), "linear"),
        (Data(at_first, is_early.astype(float), (last >= 0).astype(float), every), "logistic"),
        (
            Data([each[step, item] for each in values], y[step, item], np.ones(len(item)), item, strata),
            "linear",
        ),
    ]
    chosen = dict.fromkeys(plain)
    for data, family in (each for each in models if each[0].weight.sum() >= _FEWEST_PER_TERM * len(plain)):
        chosen |= dict.fromkeys(fitted(data, family, plain, offer).terms)
    covariates = Terms(inputs, tuple(term for term in chosen if term))
    spreads = within(covariates(sample), np.ones(len(sample)), stratum_numbers(sample)).std(axis=0)
    changing = tuple((at, float(spread)) for at, spread in enumerate(spreads) if spread > 1e-9)
    return replace(read, covariates=covariates, changing=changing)


def log_odds(read: Reading, sample: pa.RecordBatch, bases: Sequence[int]) -> dict[int, Floats]:
    """For each base and step: the coefficients of being in that cohort, and not among its controls."""
    if not read.covariates:
        return {}
    past, found = _sampled(read, sample), {}
    for base in bases:
        cohort, controls = past.cohort(base), past.controls(base)
        found[base], start = np.zeros((len(read.steps), read.width)), None
        for step in range(len(read.steps)):
            arms = [each.design[step][:, each.weight[step] > 0] for each in (controls, cohort)]
            sizes = [arm.shape[1] for arm in arms]
            if min(sizes) >= _FEWEST_PER_TERM * (read.width - 1):
                target = np.repeat([0.0, 1.0], sizes)
                weight = np.concatenate([e.weight[step][e.weight[step] > 0] for e in (controls, cohort)])
                data = Data([], target, weight / weight.mean(), np.arange(len(target)))
                found[base][step] = start = fit(data, np.hstack(arms).T, "logistic", start)
    return found


def _sampled(read: Reading, sample: pa.RecordBatch) -> Histories:
    cells = (stratum_numbers(sample)[-1] + 1) * len(read.steps) * read.width
    if cells > _MOST_SAMPLE_CELLS:
        fold = folds(integers(sample, "stratum"), cells // _MOST_SAMPLE_CELLS + 1, 0)
        sample = sample.filter(fold == fold[0])
    return next(read(sample, len(sample)))
