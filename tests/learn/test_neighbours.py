"""Widening for confounding that the model could not follow."""

import numpy as np
import pytest

from causaldb.learn.basis import Factor
from causaldb.learn.glm import Data
from causaldb.learn.neighbours import lacking_inputs, residual_bias
from tests.estimate.asking import ask

CURVES = [(Factor(at, "square"),) for at in range(3)]


def rows(rng):
    return Data(list(rng.uniform(-2, 2, (3, 4000))), np.zeros(4000), np.ones(4000), np.arange(4000))


@pytest.mark.parametrize("seed", range(3))
def test_the_inputs_of_what_is_missed_are_found_and_its_bias_is_bounded(seed):
    rng = np.random.default_rng(seed)
    data = rows(rng)
    missed = np.sin(6 * data.inputs[0]) * np.sin(6 * data.inputs[1])
    residual, weights = (
        missed + rng.normal(size=4000),
        np.array([missed + rng.normal(size=4000), np.zeros(4000)]),
    )
    assert lacking_inputs(data, CURVES, 0, residual) == (0, 1)
    assert 1 < residual_bias(data, (0, 1), residual, weights)[0] / (weights[0] @ missed) < 2.5


def test_a_shock_that_a_cluster_shares_is_no_lack_of_fit():
    rng, group = np.random.default_rng(0), np.arange(4000) // 20
    data = Data(list(rng.normal(size=(3, 200))[:, group]), np.zeros(4000), np.ones(4000), group)
    assert lacking_inputs(data, CURVES, 0, rng.normal(size=200)[group] + rng.normal(size=4000)) == ()


@pytest.mark.parametrize("confounds", [True, False])
def test_a_pattern_that_no_term_follows_widens_the_interval_if_it_confounds(confounds):
    rng = np.random.default_rng(0)
    a, b = rng.uniform(-2, 2, (2, 3000))
    ripples = 2 * np.sin(5 * a + 3 * b) * np.sin(4 * b - 2 * a * a)
    t = rng.logistic(size=3000) < ripples * confounds
    units = {"a": a, "b": b, "t": t, "y": t + ripples + a * b + rng.normal(size=3000)}
    effect = ask({"units": units}, "t <= a, b\ny <= t, a, b", "y <= t?")
    assert effect.estimate == pytest.approx(1, abs=3 * effect.std_error)
    assert any("widened" in note for note in effect.notes) == confounds
