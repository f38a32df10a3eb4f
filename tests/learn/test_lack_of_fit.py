"""Confounding of shapes that no single term follows."""

import numpy as np
import pyarrow as pa
import pytest

from causaldb.learn.glm import Data
from causaldb.learn.lack_of_fit import edge
from tests.estimate.asking import PEERS, WARDS, ask, wards

SHAPES = {
    "a level for each hour": lambda a, b, c, hour: np.random.default_rng(1).normal(size=24)[hour],
    "a quick wave": lambda a, b, c, hour: np.sin(7 * a),
    "a slope that bends with another": lambda a, b, c, hour: a * (b * b - 1),
    "a wave in a product": lambda a, b, c, hour: np.sin(1.5 * a * b),
    "a corner": lambda a, b, c, hour: 1.0 * (a > 0.3) * (b < 0.5),
    "a disc": lambda a, b, c, hour: 1.0 * ((a - 0.3) ** 2 + b * b < 1),
    "a threshold on a score": lambda a, b, c, hour: 1.0 * (a - b + 0.5 * c + hour / 10 > 1),
    "a sign that flips with two": lambda a, b, c, hour: np.sign(a * b),
    "a sign that flips with three": lambda a, b, c, hour: np.sign(a * (b - 0.3) * c),
    "a curve in a sum": lambda a, b, c, hour: np.sin(a + b + c),
}


def confounded(risk, rng, **causes):
    risk = (risk - risk.mean()) / risk.std()
    t = rng.logistic(size=len(risk)) < np.clip(risk, -2.5, 2.5)
    names = ", ".join(causes)
    units = {"y": t + 1.5 * risk + rng.normal(size=len(risk)), "t": t, **causes}
    return ask({"units": units}, f"t <= {names}\ny <= t, {names}", "y <= t?")


@pytest.mark.parametrize("shape", SHAPES)
def test_the_confounding_is_removed(shape):
    rng = np.random.default_rng(0)
    (a, b, c), hour = rng.normal(size=(3, 5000)), rng.integers(24, size=5000)
    effect = confounded(SHAPES[shape](a, b, c, hour), rng, a=a, b=b, c=c, hour=hour)
    assert effect.std_error < 0.05
    assert effect.estimate == pytest.approx(1, abs=3 * effect.std_error)


def test_rounding_in_the_inputs_does_not_move_a_region():
    effects = []
    for rounding in (0, 1e-15):
        rng = np.random.default_rng(0)
        a, b = rng.normal(size=(2, 2000))
        risk = (a * a + b * b < 1) + 0.5 * np.sign(a * b)
        blur = 1 + rounding * rng.normal(size=2000)
        effects.append(confounded(risk, rng, a=a * blur, b=b).estimate)
    assert effects[0] == pytest.approx(effects[1], abs=1e-7)


def test_a_few_codes_for_unknown_do_not_hide_a_product():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 5000))
    effect = confounded(a * b, rng, age=np.where(np.arange(5000) < 3, -9999, 50 + 10 * a), b=b)
    assert effect.std_error < 0.06
    assert effect.estimate == pytest.approx(1, abs=3 * effect.std_error)


def test_a_date_confounds_through_seasons_and_weekends():
    rng = np.random.default_rng(0)
    day = rng.integers(19_000, 20_095, size=6000)
    risk = np.sin(day / 365 * 2 * np.pi) + 0.7 * (day % 7 > 4)
    effect = confounded(risk, rng, day=pa.array(day.astype(np.int32), pa.date32()))
    assert effect.std_error < 0.05
    assert effect.estimate == pytest.approx(1, abs=3 * effect.std_error)


@pytest.mark.parametrize("weeks", [20, 200])
def test_each_week_has_a_level_of_its_own(weeks):
    rng = np.random.default_rng(0)
    week = np.arange(8000) % weeks
    effect = confounded(rng.uniform(size=weeks)[week], rng, week=week)
    assert effect.std_error < 0.05
    assert effect.estimate == pytest.approx(1, abs=3 * effect.std_error)


def test_it_takes_two_treated_peers():
    rng = np.random.default_rng(0)
    ward = np.repeat(np.arange(3000), rng.integers(2, 7, 3000))
    t = rng.integers(2, size=len(ward))
    y = t + 2 * (np.bincount(ward, t)[ward] - t >= 2) + rng.normal(size=len(ward))
    effect = ask(wards(ward, t=t, y=y), WARDS + PEERS, "Y[P] <= T[P]?")
    assert effect.estimate == pytest.approx(
        1 + 2 * np.mean(np.bincount(ward)[ward] > 2), abs=3 * effect.std_error
    )


def test_rounding_in_equal_values_does_not_move_a_step():
    rng, found = np.random.default_rng(0), 0
    for _ in range(100):
        x = rng.integers(40, size=2000) / 10
        score = rng.normal(size=2000) + 0.6 * (x > 2)
        first, second = (
            edge(Data([x + 1e-15 * rng.normal(size=2000)], score, np.ones(2000), np.arange(2000)), 0, score)
            for _ in range(2)
        )
        assert first == second
        found += len(first)
    assert found > 50


@pytest.mark.parametrize("seed", [17, 26])
def test_codes_for_unknown_in_both_arms_do_not_modify_the_effect(seed):
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, 3000))
    t = rng.logistic(size=3000) < np.sin(a + b + c)
    y = t + 2 * np.sin(a + b + c) + rng.normal(size=3000)
    units = {"age": np.where(np.arange(3000) < 2, 9999, 50 + 10 * a), "b": b, "c": c, "t": t, "y": y}
    effect = ask({"units": units}, "t <= age, b, c\ny <= t, age, b, c", "y <= t?")
    assert effect.std_error < 0.08
    assert effect.estimate == pytest.approx(1, abs=3 * effect.std_error)
