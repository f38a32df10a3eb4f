"""The core against plain NumPy twins of its estimators and its variance, on fixed terms."""

import numpy as np
import pytest
from scipy.special import expit

from benchmarks.coverage.sample import coin
from causaldb.estimate import solution
from causaldb.estimate.propensity import GRID, _times_matched
from causaldb.learn import glm
from tests.estimate.asking import PEERS, WARDS, ask, peer_share, wards

SIZE = 1200
ADJUSTED = "T[P] <= X[P]\nY[P] <= T[P], X[P]\n"
EXACT = {"rel": 1e-8, "abs": 1e-8}


@pytest.fixture
def rng():
    return np.random.default_rng(11)


@pytest.fixture(autouse=True)
def fixed_terms(monkeypatch):
    """No search for terms, no ridge, no bound on propensities, converged fits and in-sample residuals."""
    monkeypatch.setattr("causaldb.learn.learner.select", lambda data, terms, start, *_: (list(terms), start))
    monkeypatch.setattr("causaldb.estimate.propensity._floor", lambda *_: 0.0)
    monkeypatch.setattr(solution, "_fold_shifts", lambda *_: np.zeros((10, 1)))
    monkeypatch.setattr(glm, "_PRIOR", 0.0)
    monkeypatch.setattr(glm, "_RIDGE", 1e-14)
    once = glm.fit
    monkeypatch.setattr(
        "causaldb.learn.learner.fit",
        lambda d, x, f, *start: once(d, x, f, once(d, x, f, once(d, x, f, *start))),
    )


def logistic(t, *columns):
    design, coefficients = np.column_stack([np.ones(len(t)), *columns]), np.zeros(len(columns) + 1)
    for _ in range(30):
        e = expit(design @ coefficients)
        coefficients += np.linalg.solve(design.T * (e * (1 - e)) @ design, design.T @ (t - e))
    return expit(design @ coefficients)


def augmented(y, observed, wanted, weights, belongs):
    """A mean from least squares plus weighted residuals, and each row's influence on it, through the fit too."""
    coefficients = np.linalg.lstsq(observed, y)[0]
    residual, predicted = y - observed @ coefficients, wanted @ coefficients
    mean = (belongs @ predicted + weights @ residual) / belongs.sum()
    through_fit = observed @ np.linalg.solve(observed.T @ observed, belongs @ wanted - weights @ observed)
    own = (weights + through_fit) * residual / belongs.sum()
    return mean, own + belongs * (predicted - mean) / belongs.sum(), own


def flat(rng):
    ward, x = rng.integers(40, size=SIZE), rng.normal(size=SIZE)
    t = coin(rng, 0.6 * x)
    return ward, x, t, 9 + t + x + 0.5 * t * x * x + rng.normal(size=40)[ward] + rng.normal(size=SIZE)


def arms(x, t, y, among=""):
    e, ones = logistic(t, x), np.ones(SIZE)
    belongs, tilt = {
        "": (ones, 1),
        "TREATED": (t, e),
        "UNTREATED": (1 - t, 1 - e),
        "OVERLAP": ((t - e) ** 2, e * (1 - e)),
    }[among]
    observed = np.column_stack([ones, t, x])
    return [
        augmented(y, observed, np.column_stack([ones, arm * ones, x]), tilt * weights, belongs)
        for arm, weights in ((1, t / e), (0, (1 - t) / (1 - e)))
    ]


@pytest.mark.parametrize("among", ["", "TREATED", "UNTREATED", "OVERLAP"])
@pytest.mark.parametrize("target", ["population", "sample"])
def test_augmented_inverse_propensity_weighting(rng, among, target):
    ward, x, t, y = flat(rng)
    question = "Y[P] <= T[P]?" + f" AMONG {among}" * bool(among)
    effect = ask(
        wards(ward, x=x, t=t, y=y), WARDS + ADJUSTED, question, estimator="aipw", cluster=[], target=target
    )
    (treated, *high), (control, *low) = arms(x, t, y, among)
    high, low = high[target == "sample"], low[target == "sample"]
    for got, value, scores in [
        (effect, treated - control, high - low),
        (effect.treated, treated, high),
        (effect.control, control, low),
        (effect.ratio, treated / control, treated / control * (high / treated - low / control)),
    ]:
        assert got.estimate == pytest.approx(value, **EXACT)
        assert got.std_error == pytest.approx(np.sqrt(scores @ scores * SIZE / (SIZE - 1)), **EXACT)


def test_the_clustered_variance(rng):
    ward, x, t, y = flat(rng)
    effect = ask(
        wards(ward, x=x, t=t, y=y), WARDS + ADJUSTED, "Y[P] <= T[P]?", estimator="aipw", cluster="Ward"
    )
    (_, high, _), (_, low, _) = arms(x, t, y)
    for got, scores in (effect.treated, high), (effect.control, low), (effect, high - low):
        alone, clustered = scores @ scores, np.sum(np.bincount(ward, scores) ** 2) * 40 / 39
        assert got.std_error**2 == pytest.approx(max(alone, clustered) + alone / (SIZE - 1), rel=1e-8)


def test_the_peer_weights(rng, monkeypatch):
    monkeypatch.setattr("causaldb.estimate.exposure.correlations", lambda exposures: np.zeros((2, 2)))
    ward, t = np.arange(SIZE) // 4, rng.integers(2, size=SIZE)
    share, ones, p = peer_share(ward, t), np.ones(SIZE), t.mean()
    y = t + np.sin(4 * share) * (1 + t) + rng.normal(size=SIZE)
    effect = ask(wards(ward, t=t, y=y), WARDS + PEERS, "Y[P] <= T[P]?", estimator="aipw")

    def terms(own, peers):
        return np.column_stack(
            [ones, own * ones, *(peers**power * ones for power in (1, 2, 3)), own * peers * ones]
        )

    def mean(own, peers):
        weights = 1 + ((own - p) * (t - p) + 3 * (peers - p) * (share - p)) / (p * (1 - p))
        return augmented(y, terms(t, share), terms(own, peers), weights, ones)[0]

    assert effect.treated.estimate == pytest.approx(mean(1, 1), **EXACT)
    assert effect.control.estimate == pytest.approx(mean(0, 0), **EXACT)
    assert effect.isolated.estimate == pytest.approx(mean(1, 1) - mean(0, 1), **EXACT)


def test_nearest_neighbours_from_a_histogram(rng):
    places = [rng.integers(3000, 3300, size=60), rng.integers(3100, 3500, size=25)]
    used = _times_matched(np.array([np.bincount(each, minlength=len(GRID)) for each in places], float), 4)
    for arm, pool in enumerate(places):
        distances = np.abs(places[1 - arm][:, None] - pool)
        near = distances <= np.sort(distances)[:, 3:4]
        assert used[arm, pool] == pytest.approx((near / near.sum(axis=1, keepdims=True)).sum(axis=0))
