"""Columns that go with a continuous treatment are not times, and times still are."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import causaldb


def effect(rows, model="y <= t"):
    with causaldb.connect(rows, model=model) as db:
        return db.effect("y <= t?")


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    t = rng.lognormal(size=2000)
    return pd.DataFrame({"t": t, "y": np.minimum(t, 2) + rng.normal(0, 0.3, 2000)})


@pytest.mark.parametrize(
    "other",
    [
        lambda t: np.log(t),
        lambda t: (0.17 * t).round(2),
        lambda t: -t.rank().astype(int),
        lambda t: np.log(t) + np.random.default_rng(1).normal(0, 0.3, len(t)),
    ],
)
def test_a_column_that_follows_from_the_treatment(rows, other):
    assert effect(rows.assign(other=other(rows.t))).diagnostics.clustered_by == ()


def test_keys_in_order_of_the_treatment(rows):
    keyed = rows.sort_values("t").assign(id=range(2000))
    assert effect(keyed, "ENTITY Unit KEY id\ny <= t").diagnostics.clustered_by == ()


@pytest.mark.parametrize("course", ["wanders", "is raised now and then"])
def test_a_time_is_still_found(course):
    rng = np.random.default_rng(0)
    steps = rng.normal(size=400) if course == "wanders" else rng.random(400) * (rng.random(400) < 0.1)
    at = rng.integers(400, size=2000)
    t = steps.cumsum()[at]
    rows = pd.DataFrame({"at": 2000 + at / 52, "t": t, "y": t + rng.normal(size=400).cumsum()[at]})
    assert any(name.startswith("stretches of at") for name in effect(rows).diagnostics.clustered_by)


@pytest.mark.parametrize(("persistence", "is_clustered"), [(0.0, False), (0.9, True)])
def test_a_short_series_is_clustered_where_its_errors_persist_too(persistence, is_clustered):
    shocks = np.random.default_rng(0).normal(size=(2, 200))
    t, errors = (
        lfilter([1], [1, -rate], each) for rate, each in zip((0.8, persistence), shocks, strict=True)
    )
    rows = pd.DataFrame({"day": range(200), "t": t, "y": t + errors})
    assert bool(effect(rows).diagnostics.clustered_by) == is_clustered


def test_a_column_that_restates_the_response():
    rng = np.random.default_rng(0)
    t = rng.random(3000) < 0.3
    weeks = np.ceil(rng.lognormal(1 + t, 1))
    weeks = np.where(t & (weeks > 3), 4 * np.ceil(weeks / 4), weeks)  # The treated round up to months.
    rows = pd.DataFrame({"t": t, "y": np.log(weeks)})
    assert effect(rows.assign(weeks=weeks)).std_error == pytest.approx(effect(rows).std_error)
