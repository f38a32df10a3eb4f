"""An expression in a question gives what a column of its values would."""

import numpy as np
import pandas as pd
import pytest

import causaldb

MODEL = "price <= x\nsales <= price, x, age"


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    x, age = rng.normal(size=1500), rng.integers(20, 80, 1500)
    price = np.exp(0.4 * x + 0.3 * rng.normal(size=1500))
    sales = np.exp(-1.5 * np.log(price) + x + 0.2 * rng.normal(size=1500))
    return pd.DataFrame(
        {"id": [f"s{at}" for at in range(1500)], "x": x, "age": age, "price": price, "sales": sales}
    )


def effect(rows, question, model=MODEL):
    with causaldb.connect(rows, model="ENTITY Shop KEY id\n" + model) as db:
        return db.effect(question)


def test_an_elasticity(rows):
    stored = effect(rows.assign(price=np.log(rows.price), sales=np.log(rows.sales)), "sales <= price?")
    asked = effect(rows, "ln(sales) <= ln(price)?")
    assert (asked.estimate, asked.std_error) == pytest.approx((stored.estimate, stored.std_error))
    assert asked.estimate == pytest.approx(-1.5, abs=0.06)
    assert asked.plan.mediators == ()


def test_a_condition_as_the_treatment_and_after_by(rows):
    stored = rows.assign(price=rows.price > 1, old=rows.age > 50)
    expected = effect(stored, "ln(sales) <= price? BY old")
    asked = effect(rows, "ln(sales[S]) <= price[S] > 1? BY age[S] > 50")
    assert asked.groups.keys() == expected.groups.keys()
    for group, found in asked.groups.items():
        assert found.estimate == pytest.approx(expected.groups[group].estimate)


def test_an_expression_of_the_treatment_goes_through_an_instrument(rows):
    model = "LATENT u\nprice <= x, u\nsales <= price, u"
    stored = effect(rows.assign(price=np.log(rows.price)), "ln(sales) <= price?", model)
    assert effect(rows, "ln(sales) <= ln(price)?", model).estimate == pytest.approx(stored.estimate)


def test_what_the_treatment_affects_cannot_hide_in_an_expression(rows):
    with pytest.raises(causaldb.ModelError, match="which price affects"):
        effect(rows, "sales <= ln(price)? BY sales > 1")
    with pytest.raises(causaldb.ModelError, match="says that"):
        effect(rows, "ln(price) <= ln(sales)?")


def test_codes_for_unknown_are_read_as_null(rows):
    unknown = rows.index % 9 == 0
    coded = effect(
        rows.assign(age=rows.age.mask(unknown, 999)), "sales / age <= price?", MODEL + "\nMISSING age = 999"
    )
    empty = effect(rows.assign(age=rows.age.mask(unknown).astype("Int64")), "sales / age <= price?")
    assert coded.estimate == pytest.approx(empty.estimate)


def test_a_key_in_brackets_is_refused(rows):
    with pytest.raises(
        causaldb.ModelError, match=r"s1 is the key of one Shop.*ask: sales\[S\] <= price\[S\]\?"
    ):
        effect(rows, "sales[s1] <= price[s1]?")
    with causaldb.connect(rows, model="ENTITY Shop KEY id\nsales[s2] <= price[s2], x[s2]") as db:
        answers = db.effects([f"sales[{name}] <= price[{name}]?" for name in ("s1", "s2", "t1")])
        for call in db.refute, db.check, db.possible_effects, db.unit_scores:
            with pytest.raises(causaldb.ModelError, match="s1 is the key of one Shop"):
                call("sales[s1] <= price[s1]?")
    assert [isinstance(each, causaldb.Error) for each in answers] == [True, False, False]
