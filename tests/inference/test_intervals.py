"""Intervals against exact coverage, and the delta method against derivatives by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from causaldb.inference.estimates import infer
from causaldb.inference.influence import Influence, Known
from causaldb.inference.intervals import Estimate, Tails


@pytest.mark.parametrize("treated", [0.1, 0.5, 1, 2, 3, 5, 10, 30])
@pytest.mark.parametrize("times_larger", [1, 5, 50])
def test_a_difference_of_rare_counts_is_covered(treated, times_larger):
    """Both arms have the same risk. The coverage is summed exactly, over Poisson counts."""
    laws, coverage = (stats.poisson(treated), stats.poisson(treated * times_larger)), 0.0
    ones, zeros = (np.arange(law.ppf(1e-5), law.ppf(1 - 1e-5) + 1) for law in laws)
    zeros = zeros[:: 1 + len(zeros) // 40]
    for a, first in zip(ones, laws[0].pmf(ones), strict=True):
        for b, second in zip(zeros, laws[1].pmf(zeros) / laws[1].pmf(zeros).sum(), strict=True):
            variance = a + b / times_larger**2
            tails = Tails((a - b / times_larger**3) / (variance or 1), 1, 1 / times_larger)
            low, high = Estimate(a - b / times_larger, variance**0.5, 1e6, tails=tails).ci
            coverage += first * second * (low <= 0 <= high)
    assert 0.94 < coverage < (0.975 if treated >= 10 else 1.001)


@given(st.floats(-5, 5), st.floats(-0.5, 0.5), st.floats(0, 0.3), st.floats(0, 0.3), st.integers(3, 500))
def test_the_p_value_is_where_the_interval_reaches_zero(value, skew, up, down, degrees):
    estimate = Estimate(value, 1.0, degrees, tails=Tails(skew, up, down))
    if 1e-6 < estimate.p_value < 0.9:
        assert min(map(abs, estimate.confint(1 - estimate.p_value))) < 1e-6
    assert (estimate.p_value < 0.05) == (estimate.ci[0] > 0 or estimate.ci[1] < 0)


def test_without_tails_the_interval_is_students():
    estimate = Estimate(1.0, 0.4, 12)
    assert estimate.ci == pytest.approx(stats.t.interval(0.95, 12, 1.0, 0.4))
    assert estimate.p_value == pytest.approx(2 * stats.t.sf(2.5, 12))


def test_the_delta_method_and_independent_stacks():
    vcov = np.array([[0.04, 0.01], [0.01, 0.09]])
    pair = Influence.of({"a": 2.0, "b": 5.0}, Known(vcov, 30))
    both = pair.stack(Influence.of({"c": 3.0}, Known(np.array([[0.25]]), 10)))
    found = infer(both.map(lambda v: {"f": np.log(v["a"] / v["b"]) * v["c"]}))["f"]
    slopes = np.array([3 / 2, -3 / 5])
    parts = np.array([slopes @ vcov @ slopes, 0.25 * np.log(0.4) ** 2])
    assert found.estimate == pytest.approx(3 * np.log(0.4), rel=1e-12)
    assert found.std_error == pytest.approx(parts.sum() ** 0.5, rel=1e-12)
    assert found.degrees_of_freedom == pytest.approx(parts.sum() ** 2 / (parts**2 @ [1 / 30, 1 / 10]))


@pytest.mark.parametrize(("correlation", "level"), [(0.0, 0.95 ** (1 / 8)), (1.0, 0.95)])
def test_a_band_lies_between_one_interval_and_sidaks(correlation, level):
    errors = Known(correlation + (1 - correlation) * np.eye(8), 100)
    estimates = infer(Influence.of(dict.fromkeys(range(8), 0.0), errors))
    assert 1 - estimates.band_level(range(8)) == pytest.approx(1 - level, rel=0.08)
