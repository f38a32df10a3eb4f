"""The two learners: weights, and scikit-learn's estimators as it defines them."""

import numpy as np
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.linear_model import LinearRegression, PoissonRegressor
from sklearn.svm import LinearSVC

import causaldb
from causaldb.learn.basis import lines
from causaldb.learn.glm import Data
from causaldb.learn.learner import CrossFitted, TermSearch
from causaldb.learn.stepwise import Offer
from tests.estimate.asking import ask

MODEL = "t <= x\ny <= t, x"


def confounded(rng):
    x = rng.normal(size=3000)
    return {"x": x, "t": rng.logistic(size=3000) < x}


@pytest.mark.parametrize("learner", [TermSearch(), CrossFitted(LinearRegression())])
def test_a_row_of_weight_three_counts_as_three_rows(learner):
    rng = np.random.default_rng(0)
    (a, b), times = rng.normal(size=(2, 600)), rng.integers(4, size=600)
    y, each = a * times + b + rng.normal(size=600), np.repeat(np.arange(600), times)
    weighted = Data([a, b], y, times / 1.0, np.arange(600))
    repeated = Data([a[each], b[each]], y[each], np.ones(len(each)), each)
    means = [
        learner.fit(data, "linear", [(), *lines(range(2))], Offer()).mean(weighted)
        for data in (weighted, repeated)
    ]
    assert means[0] == pytest.approx(means[1], abs=1e-6)


def test_a_learner_for_counts_sees_the_counts():
    rng = np.random.default_rng(0)
    units = confounded(rng)
    units["y"] = rng.poisson(np.exp(0.5 * units["x"] + 0.4 * units["t"]))
    effect = ask({"units": units}, MODEL, "y <= t?", outcome_model=PoissonRegressor(alpha=0))
    assert effect.std_error < 0.07
    assert effect.estimate == pytest.approx(np.expm1(0.4) * np.exp(0.125), abs=3 * effect.std_error)


def test_a_classifier_without_probabilities_is_refused_with_one_that_works():
    rng = np.random.default_rng(0)
    units = confounded(rng)
    units["y"] = units["t"] + units["x"] + rng.normal(size=3000)
    with pytest.raises(causaldb.ModelError, match=r"CalibratedClassifierCV\(LinearSVC\(\)\)"):
        ask({"units": units}, MODEL, "y <= t?", treatment_model=LinearSVC())
    effect = ask({"units": units}, MODEL, "y <= t?", treatment_model=CalibratedClassifierCV(LinearSVC()))
    assert effect.estimate == pytest.approx(1, abs=3 * effect.std_error)


def test_a_small_sample_seldom_takes_an_intricate_term_that_it_does_not_need():
    taken = 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(8, 100))
        t = 1.0 * (rng.logistic(size=100) < x[0])
        data = Data([t, *x], t + x.sum(axis=0) + rng.normal(size=100), np.ones(100), np.arange(100))
        model = TermSearch().fit(
            data, "linear", [(), *lines(range(9))], Offer(1, modifiers=True, nonlinear=True)
        )
        taken += any(len(term) > 2 for term in model.terms)
    assert taken <= 2
