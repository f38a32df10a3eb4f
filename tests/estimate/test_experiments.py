import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causaldb
from causaldb.estimate import propensity
from causaldb.estimate.experiments.scorecard import holm
from tests.estimate.asking import WARDS, ask, wards

MODEL = "RANDOMIZED t\ny <= t, x"


@pytest.fixture
def by_sums(monkeypatch):
    """Fails a test whose question is answered from a model of the rows."""
    monkeypatch.delattr(propensity, "treatment_model")


def trial(size=600, seed=0):
    rng = np.random.default_rng(seed)
    x, t = rng.normal(size=size), rng.integers(0, 2, size)
    return rng, {"x": x, "t": t, "y": t + 2 * x + rng.normal(size=size)}


def connected(model, **columns):
    return causaldb.connect({"users": pa.table(columns)}, model=model)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), strata=st.integers(1, 3), shift=st.sampled_from([0, 1e8]))
def test_sums_give_what_the_rows_would(seed, strata, shift):
    rng, n = np.random.default_rng(seed), 900
    s, kind, x = rng.integers(0, strata, n), rng.integers(0, 3, n), rng.exponential(size=n)
    t = np.where(rng.random(n) < 0.2 + 0.1 * s, 1, rng.choice([0, 2], n))
    y = (t == 1) * (1 + x + s) + x + (kind == 2) + rng.normal(size=n)
    names = np.array(list("abc"))
    data = {"t": names[t], "s": names[s], "kind": names[kind], "x": x + shift, "y": y + shift}
    effect = ask(
        {"users": data}, "RANDOMIZED t\nt <= s\ny <= t, s, kind, x", "y <= t FROM 'a' TO 'b'?", cluster=[]
    )

    w, blocks = np.column_stack([x, kind == 1, kind == 2]), np.eye(3 * strata)[3 * s + t]
    predicted = w @ np.linalg.lstsq(np.column_stack([w, blocks])[t < 2], y[t < 2])[0][:3]
    scores = []
    for arm in (1, 0):
        fitted = (
            predicted + np.array([(y - predicted)[(t == arm) & (s == at)].mean() for at in range(strata)])[s]
        )
        chance = np.array([np.mean(t[s == at] == arm) for at in range(strata)])[s]
        scores.append(fitted + (t == arm) * (y - fitted) / chance)
    for found, score, level in (effect.treated, scores[0], shift), (effect, scores[0] - scores[1], 0):
        assert found.estimate - level == pytest.approx(score.mean(), abs=1e-6)
        assert found.std_error == pytest.approx(score.std() / n**0.5, rel=0.012)


def test_a_rare_event_gets_the_interval_that_the_rows_would():
    t = np.arange(4000) % 2
    data = {"t": t, "y": (np.arange(4000) < 12) & (t == 1)}
    summed, modelled = (
        ask({"users": data}, f"{r}y <= t", "y <= t?", cluster=[]) for r in ("RANDOMIZED t\n", "")
    )
    assert (
        summed.counts
        == modelled.counts
        == {"treated": 2000, "control": 2000, "treated_events": 6, "control_events": 0}
    )
    for side in ("overall", "treated", "control"):
        assert getattr(summed, side).ci == pytest.approx(getattr(modelled, side).ci, abs=2e-4)


def test_gaps_groups_and_conditions_are_accounted_for(by_sums):
    _, data = trial()
    place = np.arange(600)
    data |= {"x": np.where(place < 30, np.nan, data["x"]), "t": pa.array(data["t"], mask=place >= 590)}
    data |= {"g": place % 2 == 0, "k": (place % 10 > 0)}
    effect = ask({"users": data}, MODEL, "y <= t? WHERE k BY g")
    assert (effect.units, effect.left_out["missing treatment"]["unknown"]) == (531, 9)
    assert sum(effect.diagnostics.missing_covariates["x"].values()) == 27
    assert sum(group.units for group in effect.groups.values()) == 531
    assert "outside the WHERE: 60" in str(effect)
    assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.33


@pytest.mark.parametrize("level", [0.0, 5.3])
def test_a_constant_response_shows_no_effect(by_sums, level):
    effect = ask({"users": trial()[1] | {"y": np.full(600, level)}}, MODEL, "y <= t?")
    assert effect.estimate == pytest.approx(0, abs=1e-12) and effect.p_value > 0.5


def test_missing_responses_are_kept_in_by_prediction():
    _, data = trial(2000)
    lost = (data["x"] > 0.5) & (data["t"] == 1) & (np.arange(2000) % 4 > 0)
    effect = ask({"users": data | {"y": np.where(lost, np.nan, data["y"])}}, MODEL, "y <= t?")
    assert effect.diagnostics.missing_outcomes["treated"] == lost.sum()
    assert abs(effect.estimate - 1) < 3 * effect.std_error


def test_assignment_by_cluster_is_found():
    rng, ward = np.random.default_rng(0), np.repeat(np.arange(60), 20)
    tables = wards(ward, t=ward % 2, y=rng.normal(size=60)[ward] + rng.normal(size=1200))
    effect = ask(tables, f"{WARDS}RANDOMIZED T[Person]\nY[P] <= T[P]", "Y[P] <= T[P]?")
    assert effect.diagnostics.clustered_by[0] == "Ward (60)" and effect.std_error > 0.2


def test_responses_that_move_together_widen_the_means_alone(by_sums):
    rng, ward = np.random.default_rng(0), np.repeat(np.arange(60), 40)
    tables = wards(ward, t=rng.integers(0, 2, 2400), y=rng.normal(size=60)[ward] + rng.normal(size=2400))
    effect = ask(tables, f"{WARDS}RANDOMIZED T[Person]\nY[P] <= T[P]", "Y[P] <= T[P]?")
    assert effect.std_error == pytest.approx(2 * (2 / 2400) ** 0.5, rel=0.15)
    assert effect.control.std_error == pytest.approx(60**-0.5, rel=0.25)


def test_the_split_is_checked_on_the_whole_table():
    rng, data = trial(4000)
    data |= {"t": np.where(rng.random(4000) < 0.54, "new", "old")}
    question, rules = "y <= t FROM 'old' TO 'new'? WHERE x > 1.5", "\ny <= t, x"
    with pytest.raises(causaldb.DataError, match=r"sample ratio mismatch.*'new' has 2,1\d\d"):
        ask({"users": data}, "RANDOMIZED t 'old' 50%, 'new' 50%" + rules, question)
    with pytest.raises(causaldb.DataError, match="gives that no share"):
        ask({"users": data}, "RANDOMIZED t 'old' 50%, 'newer' 50%" + rules, question)
    assert ask({"users": data}, "RANDOMIZED t 'old' 46%, 'new' 54%" + rules, question).units < 400


@pytest.mark.parametrize("randomized", ["RANDOMIZED t\n", ""])
def test_a_scorecard_holds_each_effect(randomized):
    rng, data = trial(900)
    data |= {
        "t": np.repeat(["old", "it's", "new", "rare"], [300, 300, 297, 3]),
        "n": rng.poisson(3, 900),
        "id": rng.permutation(900),
    }
    with connected(f"ENTITY U FROM users KEY id\n{randomized}y <= t, x\nn <= t", **data) as db:
        card = db.scorecard("y, SUM(y) / SUM(n) <= t FROM 'old' TO EACH?")
        alone = db.effect("SUM(y) / SUM(n) <= t FROM 'old' TO 'it''s'?")
        with pytest.raises(causaldb.DataError, match="is never 'older'"):
            db.scorecard("y <= t FROM 'older' TO EACH?")
    rows = card.tidy().to_pylist()
    assert [(row["response"], row["arm"], row["error"] is None) for row in rows] == [
        (response, arm, arm != "rare")
        for response in ("y", "SUM(y) / SUM(n)")
        for arm in ("it's", "new", "rare")
    ]
    assert (rows[3]["estimate"], rows[3]["std_error"]) == pytest.approx((alone.estimate, alone.std_error))
    first = min((row for row in rows if not row["error"]), key=lambda row: row["p_value"])
    assert first["adjusted_p_value"] == pytest.approx(min(1, 4 * first["p_value"]))
    assert "No answer for y, rare" in str(card) and "No answer for y, rare" in card.report()


def test_holm_steps_down():
    assert holm(np.array([0.04, 0.01, 0.03, 0.6])) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_questions_share_a_treatment_model_only_where_it_is_the_same(monkeypatch):
    rng, data = trial()
    fits, fit = [], propensity.treatment_model
    monkeypatch.setattr(propensity, "treatment_model", lambda *each: fits.append(each) or fit(*each))
    questions = ["y <= t?", "z <= t?", "z <= t? WHERE x > 0"]
    with connected("t <= x\ny <= t, x\nz <= t, x", **data, z=rng.normal(size=600)) as db:
        together = db.effects(questions)
        assert len(fits) == 2
        for question, effect in zip(questions, together, strict=True):
            assert effect.ci == pytest.approx(db.effect(question).ci)


def test_hillstrom(shared):
    rows = pq.read_table(shared / "data" / "hillstrom" / "hillstrom.parquet")
    model = "RANDOMIZED segment\nvisit <= segment"
    question = "visit <= segment FROM 'No E-Mail' TO 'Womens E-Mail'?"
    effect = ask({"mail": rows}, model, question)
    found = effect.treated.estimate, effect.control.estimate, effect.ratio.estimate, effect.ratio.std_error
    assert np.round(found, 3).tolist() == [0.151, 0.106, 1.426, 0.037]
    with causaldb.connect(
        {"mail": rows}, f"{model}, recency, history, mens, womens, zip_code, newbie, channel"
    ) as db:
        assert db.ranking(question, 2).quantiles[1].gain.estimate >= 0.060


@pytest.mark.parametrize("levels", [np.array(list("abcdefghijklmnopqrst")), np.arange(20) + 0.5])
def test_strata_are_held_fixed_though_no_rule_of_the_response_names_them(levels):
    rng = np.random.default_rng(0)
    s = np.append(rng.integers(1, 20, 2000), [0] * 8)
    share = np.append(0.5, rng.uniform(0.15, 0.85, 19))[s]
    t = np.append(rng.random(2000) < share[:2000], [0, 1] * 4)
    y = t + 9 * share + rng.normal(size=len(s))
    effect = ask({"users": {"s": levels[s], "t": t, "y": y}}, "RANDOMIZED t\nt <= s\ny <= t", "y <= t?")
    within = [y[(s == at) & (t == 1)].mean() - y[(s == at) & (t == 0)].mean() for at in range(20)]
    assert effect.estimate == pytest.approx(np.average(within, weights=np.bincount(s)), abs=0.02)


def test_a_third_arm_has_no_say_in_the_slopes(by_sums):
    rng, data = trial()
    x = rng.normal(size=600)
    more = {"x": x, "t": np.full(600, 2), "y": 100 * x}
    both = {name: np.append(data[name], more[name]) for name in data}
    two, three = (ask({"users": each}, MODEL, "y <= t FROM 0 TO 1?") for each in (data, both))
    assert (three.estimate, three.std_error) == pytest.approx((two.estimate, two.std_error), rel=1e-3)
