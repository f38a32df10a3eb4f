import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

import causaldb
from causaldb import ModelError

MODEL = "ENTITY Unit FROM data KEY id\nt <= x\ny <= t, x"


def table(n=1500, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(-1, 1, n)
    t = (rng.random(n) < expit(x)).astype(int)
    return {"id": np.arange(n), "x": x, "t": t, "y": 2 * t + x + rng.normal(size=n)}


def asked(columns, question, model=MODEL, **options):
    tables = columns if "id" not in columns and "y" not in columns else pa.table(columns)
    with causaldb.connect(tables, model) as db:
        rows = db.unit_scores(question, **options).order("1").to_arrow_table()
        return {n: rows[n].to_numpy() for n in rows.column_names}, db.effect(question, **options)


def propensity(x, t, weight=1):
    design, beta = np.column_stack([np.ones(len(x)), x]), np.zeros(2)
    for _ in range(20):
        e = expit(design @ beta)
        beta += np.linalg.solve(design.T * (weight * e * (1 - e)) @ design, design.T @ (weight * (t - e)))
    return expit(design @ beta)


def error(scores):
    return np.sqrt(scores @ scores) / len(scores)


def test_they_match_plain_aipw():
    data = table()
    x, t, y = data["x"], data["t"], data["y"]
    rows, effect = asked(data, "y <= t?")
    e = propensity(x, t)
    design = np.column_stack([np.ones(len(x)), x, t])
    score = (t / e - (1 - t) / (1 - e)) * (y - design @ np.linalg.lstsq(design, y)[0])
    assert list(rows) == ["id", "x", "treatment", "propensity", "weight", "score"]
    assert np.array_equal(rows["id"], data["id"]) and np.array_equal(rows["treatment"], t)
    assert rows["propensity"] == pytest.approx(e, rel=5e-3)
    assert rows["weight"] == pytest.approx(t / e + (1 - t) / (1 - e), rel=5e-3)
    # The engine's residuals are out of fold, which moves each by about sqrt(terms / rows).
    assert np.std(rows["score"] - score) < 0.05 * np.std(score)
    assert error(rows["score"]) == pytest.approx(effect.std_error, rel=0.01)


@pytest.mark.parametrize("among", ["TREATED", "UNTREATED", "OVERLAP"])
def test_weights_are_for_those_asked_about(among):
    data = table()
    rows, effect = asked(data, f"y <= t? AMONG {among}")
    e, t = propensity(data["x"], data["t"]), data["t"]
    tilt = {"TREATED": e, "UNTREATED": 1 - e, "OVERLAP": e * (1 - e)}[among]
    assert rows["weight"] == pytest.approx(tilt / np.where(t, e, 1 - e), rel=1e-2)
    assert error(rows["score"]) == pytest.approx(effect.std_error, rel=0.01)


def test_sampling_weights_multiply_and_a_covariate_gives_up_its_name():
    data = table()
    data |= {"score": data.pop("x"), "w": 1.0 + data["id"] % 2}
    rows, effect = asked(data, "y <= t?", "ENTITY Unit FROM data KEY id WEIGHT w\nt <= score\ny <= t, score")
    e = propensity(data["score"], data["t"], data["w"])
    assert np.array_equal(rows["score_2"], data["score"])
    ratio = rows["weight"] * np.where(data["t"], e, 1 - e) / data["w"]
    assert ratio == pytest.approx(ratio.mean(), rel=5e-3)
    assert error(rows["score"]) == pytest.approx(effect.std_error, rel=0.01)


def test_an_amount_has_its_expected_value_and_no_weight():
    data = table()
    data["t"] = 50 + 5 * data["x"] + 3 * np.random.default_rng(1).normal(size=1500)
    rows, effect = asked(
        data, "y <= t?", estimator="regression"
    )  # No search, so the twin has the same terms.
    assert rows["treatment"] == pytest.approx(data["t"])
    assert rows["propensity"] == pytest.approx(
        np.polyval(np.polyfit(data["x"], data["t"], 1), data["x"]), 1e-3
    )
    assert np.isnan(rows["weight"]).all()
    assert error(rows["score"]) == pytest.approx(effect.std_error, rel=0.01)


def test_a_third_level_has_no_weight():
    data = table()
    data["t"] = np.where(data["id"] % 3 == 0, "c", np.where(data["t"], "b", "a"))
    rows, _ = asked(data, "y <= t FROM 'a' TO 'b'?")
    is_third = data["t"] == "c"
    assert np.array_equal(np.isnan(rows["propensity"]), is_third) and not rows["weight"][is_third].any()
    assert rows["weight"][data["t"] == "b"].sum() == pytest.approx(1500, rel=0.03)


def test_a_parent_gathers_the_scores_of_its_children():
    parents, rng = table(400), np.random.default_rng(2)
    parent = np.repeat(parents["id"], 3)
    children = {"child": np.arange(1200), "id": parent, "y": parents.pop("y")[parent] + rng.normal(size=1200)}
    model = """
        ENTITY Parent FROM parents KEY id
        ENTITY Child FROM children KEY child
        RELATIONSHIP Of(Child, Parent) FROM children
        t[P] <= x[P]
        y[C] <= t[P], x[P] WHERE Of(C, P)
    """
    rows, effect = asked(
        {"parents": pa.table(parents), "children": pa.table(children)},
        "y[C] <= t[P]?",
        model,
        estimator="regression",
    )
    x, t, y = parents["x"], parents["t"], children["y"].reshape(-1, 3).mean(axis=1)
    design = np.column_stack([np.ones(400), x, t])
    score = 400 * np.linalg.pinv(design)[2] * (y - design @ np.linalg.lstsq(design, y)[0])
    assert np.std(rows["score"] - score) < 0.1 * np.std(score)
    assert error(rows["score"]) == pytest.approx(effect.std_error, rel=0.01)


def test_rows_without_a_key_keep_their_covariates():
    data = table()
    keyless = {name: data[name] for name in "xty"}
    with causaldb.connect(pa.table(keyless), "t <= x\ny <= t, x") as db:
        rows = db.unit_scores("y <= t? WHERE x > 0").order("x").to_arrow_table()
    order = np.argsort(data["x"])[(data["x"] <= 0).sum() :]
    assert rows["propensity"].to_numpy() == pytest.approx(
        propensity(data["x"][order], data["t"][order]), 5e-3
    )


@pytest.mark.parametrize(
    ("model", "question", "name"),
    [
        ("LATENT u\nt <= x, u\ny <= t, u", "y <= t?", "route instrument"),
        ("t <= x\ny <= t, x", "y <= x? THROUGH t", "THROUGH"),
    ],
)
def test_other_routes_are_refused_by_name(model, question, name):
    with causaldb.connect(pa.table(table()), model) as db, pytest.raises(ModelError, match=name):
        db.unit_scores(question)


def test_a_lag_is_scored_unless_items_drop_out():
    rng = np.random.default_rng(0)
    t, y = rng.integers(0, 2, (300, 2)), rng.normal(size=(300, 2))
    y[:, 1] += 2 * t[:, 0]
    rows = pa.table({"id": np.arange(600) // 2, "step": np.arange(600) % 2, "t": t.ravel(), "y": y.ravel()})
    model, question = "ENTITY Person FROM data KEY id TIME step\nY[P] <= T[P]@-1", "Y[P] <= T[P]@-1?"
    with causaldb.connect(rows, model) as db:
        scored = db.unit_scores(question).order("id").to_arrow_table()
    assert scored["step"].to_pylist() == [0] * 300 and scored["treatment"].to_pylist() == t[:, 0].tolist()
    stayed = rows.filter(np.arange(600) % 10 != 1)
    with causaldb.connect(stayed, model) as db, pytest.raises(ModelError, match="drop out"):
        db.unit_scores(question)
