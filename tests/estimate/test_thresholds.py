"""Discontinuities, against a plain twin and a published estimate."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import causaldb
from benchmarks.coverage import panels
from causaldb import DataError, Error, ModelError
from causaldb.estimate.strategies import threshold
from tests.estimate.asking import ask, assert_right

MODEL, NEAR = "t <= x\ny <= t, x", "y <= t? NEAR x = 0"


def sharp(size=2000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, size)
    return rng, {"x": x, "t": x >= 0, "y": x**2 + x + (x >= 0) + 0.3 * rng.normal(size=size)}


def twin(x, y, width, wider):
    """A line's value at zero, less what it would make of the fitted quadratic's square."""

    def smoother(order, reach):
        root = np.sqrt(np.maximum(1 - np.abs(x) / reach, 0))
        return np.linalg.pinv(np.vander(x, order + 1, True) * root[:, None]) * root

    line, curve = smoother(1, width), smoother(2, wider)
    weights, hat = line[0] - line[0] @ x**2 * curve[2], np.vander(x, 3, True) @ curve
    return weights @ y, np.sum((weights * (y - hat @ y)) ** 2 / (1 - np.diag(hat)))


def test_a_jump_equals_its_twin(monkeypatch):
    monkeypatch.setattr(threshold, "widths", lambda *_: (0.3, 0.5))
    _, data = sharp(600)
    r = ask({"data": data}, MODEL, NEAR, cluster=[])
    (low, below), (high, above) = (
        twin(data["x"][s], data["y"][s], 0.3, 0.5) for s in (~data["t"], data["t"])
    )
    assert (r.estimate, r.treated.estimate, r.control.estimate) == pytest.approx((high - low, high, low))
    assert r.std_error == pytest.approx(np.sqrt((below + above) * r.units / (r.units - 1)))
    assert (r.route, r.bandwidth) == ("discontinuity", 0.3)
    assert r.units + sum(r.left_out["too far from the threshold"].values()) == 600


def test_the_scale_the_cutoff_and_the_treated_side_do_not_matter():
    _, data = sharp()
    moved = ask({"data": data | {"x": 5000 - 1000 * data["x"]}}, MODEL, "y <= t? NEAR x = 5000")
    r = ask({"data": data}, MODEL, NEAR)
    assert (moved.estimate, moved.std_error, moved.bandwidth / 1000) == pytest.approx(
        (r.estimate, r.std_error, r.bandwidth)
    )


@pytest.mark.parametrize("sign", [">", ">=", "<", "<="])
def test_the_definition_says_which_side_the_threshold_is_on(sign):
    rng = np.random.default_rng(0)
    x = rng.integers(40, 61, 4000)
    t = {">": x > 50, ">=": x >= 50, "<": x < 50, "<=": x <= 50}[sign]
    tables, model = (
        {"data": {"x": x, "y": x / 10 + t + 0.2 * rng.normal(size=4000)}},
        f"ATTRIBUTE t = x {sign} 50\ny <= t, x",
    )
    with pytest.raises(Error, match="NEAR x = 50") as refusal:
        ask(tables, model, "y <= t?")
    r = ask(tables, model, str(refusal.value).split("ask: ")[1])
    assert r.first_stage is None and r.heaping_p_value > 0.01
    assert_right(r, 1, 0.5)


def test_a_stored_threshold_is_refused_with_the_question_that_works():
    _, data = sharp()
    tables = {"data": data | {"x": data["x"] + 2.5, "side": np.arange(2000) % 2}}
    with pytest.raises(DataError, match="no overlap") as refusal:
        ask(tables, MODEL, "y <= t? AMONG TREATED BY side")
    question = str(refusal.value).split("ask: ")[1]
    assert question == "y <= t? NEAR x = 2.5 BY side"
    r = ask(tables, MODEL, question)
    assert r.groups[1].estimate == pytest.approx(
        ask(tables, MODEL, "y <= t? NEAR x = 2.5 WHERE side = 1").estimate
    )


def test_a_fuzzy_threshold_gets_round_a_latent():
    sample = panels.fuzzy_threshold(np.random.default_rng(0), pupils=20_000)
    r = ask(sample.tables, sample.model, sample.question)
    assert_right(r, 1, r.naive)
    assert r.first_stage.f > 100 and r.treated.estimate - r.control.estimate == pytest.approx(r.estimate)


def test_a_threshold_that_changes_little_bounds_nothing():
    rng, data = sharp()
    assert np.isinf(ask({"data": data | {"t": rng.random(2000) < 0.5}}, MODEL, NEAR).ci).any()


def test_covariates_narrow_the_interval_and_clusters_widen_it():
    rng, data = sharp()
    town = (data["x"] * 40 + 40).astype(int)
    z = rng.normal(size=2000)
    tables = {
        "data": data | {"z": z, "y": data["y"] + z, "town": town, "w": data["y"] + rng.normal(size=80)[town]}
    }
    assert ask(tables, MODEL + ", z", NEAR).std_error < 0.6 * ask(tables, MODEL, NEAR).std_error
    alone, together = (ask(tables, "w <= t, x", "w <= t? NEAR x = 0", cluster=c) for c in ([], "town"))
    assert together.std_error > 1.5 * alone.std_error


def test_heaping_is_found():
    rng, data = sharp(6000)
    x = np.where((data["x"] > -0.1) & (rng.random(6000) < 0.5), np.abs(data["x"]), data["x"])
    r = ask({"data": data | {"x": x, "t": x >= 0}}, MODEL, NEAR)
    assert r.heaping_p_value < 0.001 and "heap up" in str(r)


@pytest.mark.parametrize(
    ("question", "options", "error", "words"),
    [
        ("y <= t? NEAR x = 5", {}, DataError, "reaches 0, and not at 5"),
        ("y <= t? NEAR x = 0 AMONG TREATED", {}, ModelError, "AMONG TREATED"),
        ("y <= t? NEAR y = 0", {}, ModelError, "an effect of it"),
        (NEAR, {"estimator": "matching"}, ModelError, "matching"),
        ("y <= t? NEAR x = 0 WHERE x > 0", {}, DataError, "0 values below"),
    ],
)
def test_refusals(question, options, error, words):
    with pytest.raises(error, match=words):
        ask({"data": sharp(300)[1]}, MODEL, question, **options)


def test_senate_races_agree_with_rdrobust(shared):
    table = pq.read_table(shared / "data" / "senate" / "senate.parquet")
    r = ask(
        {"races": table}, "ATTRIBUTE win = margin > 0\nvote <= win, margin", "vote <= win? NEAR margin = 0"
    )
    assert (*r.ci, r.bandwidth) == pytest.approx((4.09, 10.92, 17.75), rel=0.02)


def test_a_weight_counts_as_so_many_copies(monkeypatch):
    rng, data = sharp()
    w, z = rng.integers(1, 6, 2000), rng.normal(size=2000)
    data |= {"y": data["y"] + z + w * data["t"], "z": z}
    weighted = {"data": data | {"w": w}}, f"ENTITY Row FROM data WEIGHT w\n{MODEL}, z", NEAR
    assert_right(ask(*weighted), 1 + 11 / 3, 3)
    monkeypatch.setattr(threshold, "widths", lambda *_: (0.3, 0.5))
    copied = ask(
        {"data": {name: np.repeat(each, w) for name, each in data.items()}}, f"{MODEL}, z", NEAR, cluster=[]
    )
    r = ask(*weighted)
    assert r.estimate == pytest.approx(copied.estimate) and r.std_error > 1.5 * copied.std_error


def test_a_stored_treatment_shows_which_side_the_threshold_is_on_and_where():
    rng = np.random.default_rng(0)
    x = rng.integers(-10, 11, 3000)
    tables = {"data": {"x": x, "t": x > 0, "y": x / 10 + (x > 0) + 0.3 * rng.normal(size=3000)}}
    defined = ask(tables, "ATTRIBUTE u = x > 0\ny <= u, x", "y <= u? NEAR x = 0")
    assert ask(tables, MODEL, NEAR).ci == pytest.approx(defined.ci)
    with pytest.raises(DataError, match=r"not at -2\. Ask: y <= t\? NEAR x = 1 WHERE x < 9$"):
        ask(tables, MODEL, "y <= t? NEAR x = -2 WHERE x < 9")


def test_the_treatment_may_be_an_expression_and_the_threshold_a_date():
    _, data = sharp()
    days = np.floor(data["x"] * 300)
    r = ask({"data": data | {"x": days}}, MODEL, NEAR)
    assert ask(
        {"data": {"x": days, "y": data["y"]}}, "y <= x", "y <= x >= 0? NEAR x = 0"
    ).ci == pytest.approx(r.ci)
    born = np.datetime64("1990-01-01T08:00:00") + days.astype("timedelta64[D]")
    dated = ask({"data": data | {"x": born}}, MODEL, "y <= t? NEAR x = DATE '1990-01-01'")
    assert dated.estimate == pytest.approx(r.estimate)


def test_a_third_level_is_refused_only_where_the_threshold_moves_units_into_it():
    rng, data = sharp()
    question, x = "y <= t FROM 0 TO 1? NEAR x = 0", data["x"]
    assert_right(ask({"data": data | {"t": np.digitize(x, [0, 0.3])}}, MODEL, question), 1, 0)
    with pytest.raises(DataError, match="make the treatment t = 1"):
        ask({"data": data | {"t": (x >= 0) * rng.integers(1, 3, 2000)}}, MODEL, question)


@pytest.mark.parametrize("bias", [0, 1])
def test_refuting_finds_other_jumps(bias):
    rng, data = sharp()
    x, z = data["x"], rng.normal(size=2000) + bias * data["t"]
    rows = pa.table(data | {"y": data["y"] + bias * (x >= np.median(x[x > 0])), "z": z})
    with causaldb.connect({"data": rows}, model=MODEL + ", z") as db:
        found = db.refute(NEAR, negative_controls="z")
    assert (found.placebo.passed, found.negative_controls.passed) == (not bias, not bias)


def test_a_skewed_running_variable_has_a_window_for_its_short_side():
    estimates = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        income = rng.lognormal(10, 1.5, 5000)
        y = 2 * np.log(income) + 0.5 * (income < 5000) + rng.normal(0, 0.5, 5000)
        with causaldb.connect(pa.table({"x": income, "t": income < 5000, "y": y}), "t <= x; y <= t, x") as db:
            estimates.append(db.effect("y <= t? NEAR x = 5000").estimate)
    assert np.mean(estimates) == pytest.approx(0.5, abs=0.12)
