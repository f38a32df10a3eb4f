import numpy as np
import pyarrow as pa
import pytest

import causaldb
from tests.estimate.asking import WARDS, ask, assert_right, wards

SURVEY = "ENTITY Person FROM people WEIGHT w\nT[P] <= X[P]\nY[P] <= T[P], X[P]"
QUESTION = "Y[P] <= T[P]?"
SHOP = """
ENTITY User FROM users KEY user
ENTITY Purchase FROM orders
RELATIONSHIP Placed(Purchase, User) FROM orders
Revenue[U] = SUM(amount[O]) WHERE Placed(O, U)
Orders[U] = COUNT(amount[O]) WHERE Placed(O, U)
t[U] <= x[U]
amount[O] <= t[U], x[U] WHERE Placed(O, U)
"""


def people(size=6000, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=size)
    t = (rng.logistic(size=size) < x / 2).astype(int)
    return rng, {"x": x, "t": t, "y": t * (1 + x) + x + rng.normal(size=size)}


def test_weighted_means_and_their_error_are_hajeks():
    rng, data = people(800)
    w, t, y = rng.uniform(0.2, 5, 800), data["t"], data["y"]
    model = "ENTITY Person FROM people WEIGHT w\nY[P] <= T[P]"
    effect = ask({"people": data | {"w": w}}, model, QUESTION)
    arms = [(w[t == arm] / w[t == arm].sum(), y[t == arm]) for arm in (1, 0)]
    assert [effect.treated.estimate, effect.control.estimate] == pytest.approx([a @ b for a, b in arms])
    variance = sum(np.sum((a * (b - a @ b)) ** 2) for a, b in arms)
    assert effect.std_error == pytest.approx(variance**0.5, rel=0.02)


@pytest.mark.parametrize("on", ["x", "y"])
@pytest.mark.parametrize("estimator", ["auto", "ipw"])
def test_weights_undo_the_sampling(on, estimator):
    rng, data = people(30_000)
    chance = np.where(data[on] * data["t"] > 1, 0.9, 0.1)
    kept = rng.random(30_000) < chance
    tables = {"people": {name: values[kept] for name, values in (data | {"w": 1 / chance}).items()}}
    plain = ask(tables, SURVEY.replace(" WEIGHT w", ""), QUESTION, estimator=estimator)
    assert_right(ask(tables, SURVEY, QUESTION, estimator=estimator), 1, plain.estimate)


def test_the_scale_of_weights_and_rows_of_no_weight_change_nothing():
    rng, data = people(900)
    w = rng.uniform(1, 3, 900) * (np.arange(900) < 700)
    first = ask({"people": data | {"w": w * 1e6}}, SURVEY, QUESTION, estimator="regression")
    fewer = {name: values[:700] for name, values in (data | {"w": w}).items()}
    second = ask({"people": fewer}, SURVEY, QUESTION, estimator="regression")
    assert (first.estimate, first.std_error, first.units) == pytest.approx(
        (second.estimate, second.std_error, 700)
    )
    assert "200 have a weight of zero" in str(first)


@pytest.mark.parametrize("bad", [-1, np.nan, np.inf])
def test_unusable_weights_are_refused(bad):
    _, data = people(200)
    with pytest.raises(
        causaldb.DataError, match="WEIGHT of Person, w, is empty, negative or infinite in 1 rows"
    ):
        ask({"people": data | {"w": np.append(np.ones(199), bad)}}, SURVEY, QUESTION)


@pytest.mark.parametrize("response", ["Y[P]", "AVG_Y[W]", "SUM_Y[W]"])
def test_a_parents_weight_serves_its_children_and_their_aggregates(response):
    rng, w = np.random.default_rng(1), np.tile([1.0, 9.0], 300)
    ward, t = np.repeat(np.arange(600), 4), rng.integers(0, 2, 2400)
    tables = wards(ward, t=t, y=t * (w[ward] > 1) + rng.normal(size=2400) / 4)
    tables["wards"]["w"] = w
    model = WARDS.replace("KEY ward", "KEY ward WEIGHT w") + "Y[P] <= T[P]"
    size = 4 if "SUM" in response else 1
    assert_right(ask(tables, model, f"{response} <= T[P]?"), 0.9 * size, 0.5 * size)


def test_weights_on_the_rows_under_an_aggregate_are_refused():
    tables = wards(np.arange(200) // 2, t=np.arange(200) % 2, y=np.arange(200.0), w=np.ones(200))
    with pytest.raises(causaldb.ModelError, match="WEIGHT on Person"):
        ask(tables, WARDS.replace("KEY person", "KEY person WEIGHT w") + "Y[P] <= T[P]", "AVG_Y[W] <= T[P]?")


def test_weights_reach_an_instrument():
    rng = np.random.default_rng(0)
    z, u, kind = rng.integers(0, 2, 8000), rng.normal(size=8000), rng.integers(0, 2, 8000)
    t = (2 * z + u > 1).astype(int)
    data = {"z": z, "t": t, "y": t * 2 * kind + u, "w": 1 + 8 * kind}
    model = "ENTITY Person FROM people WEIGHT w\nLATENT U[Person]\nT[P] <= Z[P], U[P]\nY[P] <= T[P], U[P]"
    assert_right(ask({"people": data}, model, QUESTION), 1.8, 1.0)


def test_a_ratio_of_totals_is_the_delta_methods():
    rng = np.random.default_rng(0)
    t, visits = rng.integers(0, 2, 3000), rng.poisson(rng.gamma(2, 2, 3000))
    clicks = rng.binomial(visits, 0.2 + 0.1 * t)
    data = {"t": t, "visits": visits, "clicks": clicks}
    effect = ask({"users": data}, "clicks <= t\nvisits <= t", "SUM(clicks) / SUM(visits) <= t?")
    arms = [(clicks[t == arm], visits[t == arm]) for arm in (1, 0)]
    ratios = [a.sum() / b.sum() for a, b in arms]
    variance = sum(np.sum((a - r * b) ** 2) / b.sum() ** 2 for (a, b), r in zip(arms, ratios, strict=True))
    assert [effect.treated.estimate, effect.control.estimate] == pytest.approx(ratios)
    assert effect.naive == pytest.approx(effect.estimate)
    assert effect.std_error == pytest.approx(variance**0.5, rel=0.01)


def test_a_ratio_of_child_totals_is_adjusted():
    rng, data = people(4000)
    user = np.repeat(np.arange(4000), rng.poisson(2, 4000))
    amount = 20 + 2 * data["t"][user] + 4 * data["x"][user] + rng.normal(size=len(user))
    tables = {"users": data | {"user": np.arange(4000)}, "orders": {"user": user, "amount": amount}}
    effect = ask(tables, SHOP, "SUM(Revenue[U]) / SUM(Orders[U]) <= t[U]? BY x[U] > 0")
    assert_right(effect, 2, effect.naive)
    assert all(abs(group.estimate - 2) < 3 * group.std_error for group in effect.groups.values())


def test_a_confounder_of_the_denominator_alone_is_adjusted_for():
    rng, data = people()
    data |= {"a": 10 + rng.normal(size=6000), "b": 5 + data["x"]}
    effect = ask({"people": data}, "t <= x\nb <= x, t\na <= t", "SUM(a) / SUM(b) <= t?")
    assert_right(effect, 0, effect.naive)


def test_a_ratio_can_be_refuted_and_checked():
    rng, data = people(600)
    tables = {"people": pa.table(data | {"n": rng.poisson(3, 600), "other": rng.normal(size=600)})}
    with causaldb.connect(tables, "t <= x\ny <= t, x\nn <= t") as db:
        refutation = db.refute("SUM(y) / SUM(n) <= t?")
        assert [each.passed for each in refutation.attempts.values()] == [True] * 3
        assert "Placebo: passed" in str(refutation) and db.check("SUM(y) / SUM(n) <= t?").passed


def test_a_total_of_zero_is_refused():
    _, data = people(300)
    with pytest.raises(causaldb.DataError, match="is zero in an arm"):
        ask({"people": data | {"n": data["t"] * 2}}, "y <= t\nn <= t", "SUM(y) / SUM(n) <= t?")


@pytest.mark.parametrize("empty", ["without orders", "at random"])
def test_a_ratio_whose_numerator_has_gaps_is_of_the_same_rows(empty):
    rng = np.random.default_rng(0)
    t = rng.integers(0, 2, 1000)
    orders = rng.poisson(0.5 + t)
    revenue = orders * rng.exponential(10, 1000)
    gaps = orders == 0 if empty == "without orders" else rng.random(1000) < 0.3
    data = {"t": t, "orders": orders, "revenue": pa.array(revenue, mask=gaps)}
    effect = ask(
        {"users": data}, "RANDOMIZED t\nrevenue <= t\norders <= t", "SUM(revenue) / SUM(orders) <= t?"
    )
    ratios = [revenue[kept].sum() / orders[kept].sum() for kept in (~gaps & (t == 1), ~gaps & (t == 0))]
    assert [effect.treated.estimate, effect.control.estimate] == pytest.approx(ratios, rel=1e-4)
    assert ("read as zero" in str(effect)) == (empty == "without orders")


def test_weights_undo_sampling_that_goes_by_the_dose():
    rng = np.random.default_rng(0)
    x = rng.normal(size=16_000)
    dose = x / 3 + rng.normal(size=16_000)
    y = dose + 3 * x + rng.normal(size=16_000)
    chance = np.where((dose > 0) & (x > 0), 0.6, 0.15)
    kept = rng.random(16_000) < chance
    data = {"x": x[kept], "t": dose[kept], "y": y[kept], "w": 1 / chance[kept]}
    effect = ask({"people": data}, SURVEY, "Y[P] <= T[P] FROM -0.7 TO 0.7?", estimator="ipw")
    assert abs(effect.estimate - 1.4) < 3 * effect.std_error < 1


def test_sampling_by_arm_is_not_taken_for_clusters():
    rng, data = people(8000)
    chance = np.where(data["t"], 0.5, 0.1)
    kept = rng.random(8000) < chance
    sample = {name: values[kept] for name, values in (data | {"w": 1 / chance}).items()}
    tables, model = (
        {"people": sample | {"id": np.arange(kept.sum())}},
        SURVEY.replace("WEIGHT", "KEY id WEIGHT"),
    )
    assert ask(tables, model, QUESTION).std_error == pytest.approx(
        ask(tables, model, QUESTION, cluster=[]).std_error
    )
