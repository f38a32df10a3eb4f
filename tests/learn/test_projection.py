"""Trying and dropping columns without refitting, against refitting."""

import numpy as np
import pytest

from causaldb.learn.basis import Factor, column, lines, matrix
from causaldb.learn.glm import Data, fit
from causaldb.learn.knots import Levels, tuned
from causaldb.learn.projection import projection


def model(data, terms):
    design = matrix(data.inputs, terms, len(data))
    return projection(data, design, fit(data, design, "linear"), "linear")


def squares(fitted):
    return np.sum(fitted.score**2 / fitted.curvature)


@pytest.mark.parametrize("seed", range(8))
def test_adding_and_dropping_a_column_equal_refitting(seed):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(4, 4)) @ rng.normal(size=(4, 300))
    strata = np.arange(300) // 10 if seed % 2 else None
    data = Data(
        list(inputs),
        inputs.sum(axis=0) + rng.normal(size=300),
        rng.uniform(0.2, 2, 300),
        np.arange(300),
        strata,
    )
    small, large = model(data, lines(range(3))), model(data, lines(range(4)))
    gain, slope, _ = small.regressed(inputs[3])
    assert gain * small.dispersion == pytest.approx(squares(small) - squares(large), rel=1e-2)
    assert slope == pytest.approx(large.coefficients[3], rel=1e-2)
    assert large.without([3]).score == pytest.approx(small.score, abs=1e-2)


@pytest.mark.parametrize("seed", range(8))
def test_tuning_finds_the_very_rows_of_a_corner(seed):
    rng = np.random.default_rng(seed)
    (a, b), (low, high) = rng.normal(size=(2, 1000)), rng.uniform(-0.7, 0.7, 2)
    inside = (a > low) & (b < high)
    data = Data([a, b], 3 * inside + a + rng.normal(0, 0.1, 1000), np.ones(1000), np.arange(1000))
    start = (Factor(0, "step", offset=0.5), Factor(1, "step", offset=0.5))
    first, second = tuned(model(data, [(), *lines(range(2))]), start, 0, Levels(data.inputs))
    above = [column(data.inputs, (factor._replace(offset=0.0),), 1000) for factor in (first, second)]
    assert np.array_equal(above[0] * (1 - above[1]), inside)
