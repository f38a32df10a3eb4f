"""Risks over time, against Aalen and Johansen's estimate by hand, known truths and real data."""

import re

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from benchmarks.coverage.designs import draw
from benchmarks.coverage.sample import coin
from benchmarks.coverage.survival import DESIGNS
from tests.estimate.asking import ask

MODEL = "EVENT y AT time IF ending = 1 UNLESS ending = 2\ny <= t"


def trial(seed, size=600, digits=9):
    rng = np.random.default_rng(seed)
    t = rng.integers(2, size=size)
    times = np.stack([rng.uniform(0, 6, size), rng.exponential(3 + t), rng.exponential(5, size)]).round(
        digits
    )
    return {"t": t, "time": times.min(axis=0), "ending": times.argmin(axis=0)}


def aalen_johansen(time, ending, horizon):
    """The risk by the horizon, and the integral of one less the risk."""
    alive, risk, lost = 1.0, 0.0, 0.0
    for at in np.unique(time[time <= horizon]):
        step = alive * np.sum((time == at) & (ending == 1)) / np.sum(time >= at)
        risk, lost = risk + step, lost + step * (horizon - at)
        alive *= 1 - np.sum((time == at) & (ending > 0)) / np.sum(time >= at)
    return np.array([risk, horizon - lost])


@pytest.mark.parametrize("digits", [0, 1, 9])
@pytest.mark.parametrize("seed", range(2))
def test_without_covariates_it_is_aalen_johansen(seed, digits):
    rows = trial(seed, digits=digits)
    effect = ask({"rows": rows}, MODEL, "y <= t? WITHIN 4")

    def by_hand(arm, horizon):
        return aalen_johansen(rows["time"][rows["t"] == arm], rows["ending"][rows["t"] == arm], horizon)

    assert effect.route == "survival" and effect.curve["at"][-1].as_py() == 4
    for point in effect.curve.to_pylist():
        assert point["treated"] == pytest.approx(by_hand(1, point["at"])[0], abs=1e-5)
        assert point["control"] == pytest.approx(by_hand(0, point["at"])[0], abs=1e-5)
    wanted = by_hand(1, 4) - by_hand(0, 4)
    assert [effect.estimate, effect.restricted_mean.estimate] == pytest.approx(wanted, abs=1e-5)
    assert effect.naive == pytest.approx(wanted[0])
    assert effect.at_risk[-1] == (4, *(np.sum((rows["t"] == arm) & (rows["time"] >= 4)) for arm in (1, 0)))


def test_the_error_is_greenwoods():
    rows = trial(3, size=3000)
    rows["ending"] = np.minimum(rows["ending"], 1)
    effect = ask({"rows": rows}, MODEL, "y <= t? WITHIN 3")
    time, ending = (rows[name][rows["t"] == 1] for name in ("time", "ending"))
    left = np.array([np.sum(time >= at) for at in time[(ending == 1) & (time <= 3)]])
    greenwood = np.prod(1 - 1 / left) * np.sqrt(np.sum(1 / (left * (left - 1))))
    assert effect.treated.std_error == pytest.approx(greenwood, rel=0.03)


@pytest.mark.parametrize("design", [each.__name__ for each in DESIGNS])
def test_a_draw_of_each_design(design):
    drawn = draw(design, 0)
    low, high = ask(drawn.tables, drawn.model, drawn.question).confint(0.997)
    assert low < drawn.truth < high < low + 0.3


def test_censoring_that_would_flip_the_sign():
    """The frail leave the treated arm early, and the hardy leave the other."""
    rng = np.random.default_rng(0)
    frail, t = rng.integers(2, size=(2, 20000))
    event, left = (
        rng.exponential(1 / ((0.05 + 0.6 * frail) * (1 + 0.3 * t))),
        rng.exponential(np.where(frail == t, 1, 20)),
    )
    rows = {"x": frail, "t": t, "time": np.minimum(event, left), "ending": (event < left) * 1}
    effect = ask({"rows": rows}, MODEL + ", x", "y <= t? WITHIN 2 BY x")
    truths = [np.exp(-2 * rate) - np.exp(-2.6 * rate) for rate in (0.05, 0.65)]
    assert effect.naive < -0.05 and abs(effect.estimate - np.mean(truths)) < 3 * effect.std_error < 0.04
    for each, truth in zip(effect.groups.values(), truths, strict=True):
        assert abs(each.estimate - truth) < 3 * each.std_error


@pytest.mark.parametrize("among", ["TREATED", "UNTREATED"])
def test_whom_the_risks_are_for(among):
    rng = np.random.default_rng(1)
    x = rng.integers(2, size=12000)
    t = coin(rng, 3 * x - 1.5)
    event, left = rng.exponential(1 / (0.2 + 0.8 * x * t)), rng.uniform(0, 5, 12000)
    rows = {"x": x, "t": t, "time": np.minimum(event, left), "ending": (event < left) * 1}
    effect = ask({"rows": rows}, MODEL + ", x\nt <= x", f"y <= t? AMONG {among} WITHIN 1", target="sample")
    asked = t == (among == "TREATED")
    assert effect.units == asked.sum()
    assert abs(effect.estimate - x[asked].mean() * (np.exp(-0.2) - np.exp(-1))) < 3 * effect.std_error < 0.05


def test_a_horizon_past_the_follow_up_names_the_last_that_can_be_answered():
    rows = {"rows": trial(4)}
    with pytest.raises(causaldb.DataError, match="past the follow-up") as refusal:
        ask(rows, MODEL, "y <= t? WITHIN 10")
    (last,) = re.findall(r"answered is WITHIN ([\d.]*\d)", str(refusal.value))
    assert 5 < float(last) < 6 and ask(rows, MODEL, f"y <= t? WITHIN {last}").std_error < 0.15
    with pytest.raises(causaldb.DataError, match="past the follow-up"):
        ask(rows, MODEL, f"y <= t? WITHIN {float(last) + 0.01}")


def test_units_that_end_early_or_have_no_time_are_counted():
    rows = trial(5)
    rows["time"][:7], rows["time"][7:12] = -1, np.nan
    effect = ask({"rows": rows}, MODEL, "y <= t? WITHIN 2")
    assert sum(effect.left_out["ended before time zero"].values()) == 7 and effect.units == 593
    assert sum(effect.diagnostics.missing_outcomes.values()) == 5
    assert "numbers at risk" in effect.report() and effect.tidy()["term"].to_pylist() == [
        "overall",
        "restricted_mean",
    ]


def test_hormones_in_rotterdam(shared):
    causes = "age, meno, size, grade, nodes, pgr, er"
    model = f"EVENT Died AT dtime IF death = 1\nhormon <= {causes}\nDied <= hormon, {causes}"
    with causaldb.connect(shared / "data" / "rotterdam" / "rotterdam.parquet", model=model) as db:
        effect = db.effect("Died <= hormon? WITHIN 1826 AMONG TREATED WHERE nodes > 0")
    assert effect.estimate == pytest.approx(-0.086, abs=0.031 / 2)
    assert effect.restricted_mean.estimate == pytest.approx(124, abs=29 / 2)


def test_late_entrants_are_censored_by_a_covariate():
    """The study closes on one day, and the year of entry is a confounder: it fixes the time of censoring."""
    rng = np.random.default_rng(0)
    year = rng.uniform(0, 10, 1500)
    t = rng.logistic(size=1500) < 0.2 * (year - 5)
    rate = 0.12 * np.exp(-0.1 * (year - 5))
    death, closing = rng.exponential(1 / (rate * np.exp(-1.0 * t))), 10.2 - year
    rows = pa.table({"year": year, "t": t, "time": np.minimum(death, closing), "died": death < closing})
    with causaldb.connect(rows, model="EVENT y AT time IF died\nt <= year\ny <= t, year") as db:
        effect = db.effect("y <= t? WITHIN 5")
    truth = np.mean(np.exp(-5 * rate) - np.exp(-5 * rate / np.e))
    assert abs(effect.estimate - truth) < 3 * effect.std_error < 0.1
    assert any("next to no chance of being followed" in note for note in effect.notes)
