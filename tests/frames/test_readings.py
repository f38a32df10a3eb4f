"""Tables as people keep them: the answer is the clean table's, or a refusal that says what to add."""

import re

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from tests.estimate.asking import ask, assert_right

N = 3000
CONFOUNDED = "t <= x\ny <= t, x"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def coin(rng, log_odds):
    return 1 * (rng.logistic(size=len(log_odds)) < log_odds)


def flat(columns, model=CONFOUNDED, question="y <= t?", **options):
    return ask({"rows": columns}, model, question, **options)


def aged(rng):
    age = rng.integers(20, 80, N)
    t = coin(rng, (age - 50) / 20)
    return {"x": age, "t": t, "y": t + age / 20 + rng.normal(size=N)}


def nulled(values, where):
    return pa.array(values, mask=where)


def same(first, second):
    return (first.estimate, *first.ci) == pytest.approx((second.estimate, *second.ci), rel=1e-6)


@pytest.mark.parametrize(("column", "code"), [("x", 999), ("x", -1), ("t", -1), ("t", 9), ("y", -99)])
def test_a_code_for_unknown_is_read_as_null(rng, column, code):
    rows, lost = aged(rng), rng.random(N) < 0.08
    coded = flat(rows | {column: np.where(lost, code, rows[column])})
    assert same(coded, flat(rows | {column: nulled(rows[column], lost)}))
    assert f"is {code} in" in str(coded)


def test_a_doubtful_code_in_the_response_is_refused_with_lines_that_settle_it(rng):
    rows, lost = aged(rng), rng.random(N) < 0.08
    coded = rows | {"y": np.where(lost, 99, rows["y"])}
    with pytest.raises(causaldb.DataError, match="99") as refusal:
        flat(coded)
    missing, amount = (flat(coded, f"{line}\n{CONFOUNDED}") for line in str(refusal.value).splitlines()[1:])
    assert same(missing, flat(rows | {"y": nulled(rows["y"], lost)}))
    assert amount.control.estimate > 8


def test_a_value_that_the_model_names_is_left_alone(rng):
    t = coin(rng, np.zeros(N))
    rows = {"days": np.where(t, rng.integers(0, 30, N), 999), "y": t + rng.normal(size=N)}
    effect = flat(rows, "ATTRIBUTE t = days <> 999\ny <= t")
    assert effect.units == N and abs(effect.estimate - 1) < 3 * effect.std_error


def test_true_amounts_lose_no_precision(rng):
    age, visits, dose = rng.integers(18, 90, N), rng.poisson(3, N), rng.integers(-1, 2, N)
    t = coin(rng, (age - 54) / 30 + (age > 64) + (visits - 3) / 4 + dose / 2)
    y = t * (1 + (age - 54) / 10) + (age / 30) ** 2 + np.sqrt(visits) + dose + rng.normal(size=N) / 4
    rows = {"age": age, "visits": visits, "dose": dose, "t": t, "y": y}
    rules = "t <= age, visits, dose\ny <= t, age, visits, dose"
    effect = flat(rows, rules)
    assert same(effect, flat(rows, f"AMOUNT age, visits, dose\n{rules}"))
    assert effect.diagnostics.clustered_by == ()


@pytest.mark.parametrize("levels", [7, 60, 300])
def test_whole_numbers_whose_levels_matter_are_labels(rng, levels):
    at, level = rng.integers(0, levels, N), rng.normal(size=levels)
    level[:4] = 1, -1, 1, -1
    t = coin(rng, level[at])
    rows = {"x": 1000 + 7 * at, "t": t, "y": t + 2 * level[at] + rng.normal(size=N)}
    assert same(flat(rows), flat(rows, f"CATEGORY x\n{CONFOUNDED}"))


def by_school(rng, schools=40, treated=20, numbered_by_arm=False):
    school = rng.integers(0, schools, N)
    t = 1 * ((np.arange(schools) if numbered_by_arm else rng.permutation(schools)) < treated)[school]
    return {"place": school, "t": t, "y": rng.normal(0, 0.5, schools)[school] + rng.normal(size=N)}


@pytest.mark.parametrize("stored", [int, float, str])
@pytest.mark.parametrize("numbered_by_arm", [False, True])
def test_a_cluster_is_found_under_any_name_and_type(rng, stored, numbered_by_arm):
    rows = by_school(rng, numbered_by_arm=numbered_by_arm)
    rows["place"] = rows["place"].astype(stored)
    found, named = flat(rows, "y <= t"), flat(rows, "y <= t", cluster="place")
    assert found.diagnostics.clustered_by == ("place (40)",) and same(found, named)


def test_treated_units_are_counted_in_clusters_unless_the_column_has_few_values(rng):
    with pytest.raises(causaldb.DataError, match="each place as a whole, and there are 3 with it"):
        flat(by_school(rng, treated=3), "y <= t")
    assert "one value of place, which has 8" in str(flat(by_school(rng, 8, 4), "y <= t"))


def test_what_restates_follows_from_or_modifies_the_treatment_is_no_cluster(rng):
    rows = aged(rng)
    t, other_age = rows["t"], rng.integers(20, 80, N)
    days = rng.poisson(8 + 6 * t)
    rows["y"] = rows["y"] + t * (other_age + rows["x"] - 100) / 10 + days / 2
    extra = {"mg": t * rng.integers(1, 30, N), "days": days, "age": other_age, "grade": np.round(rows["y"])}
    extra["drug"] = np.where(t, rng.integers(0, 15, N).astype(str), "placebo")
    effect = flat(rows | extra)
    assert effect.diagnostics.clustered_by == () and same(effect, flat(rows))


def panel(rng, treated):
    state, year = np.divmod(np.arange(40 * 20), 20)
    t = 1 * ((np.abs(year - rng.integers(8, 12, 40)[state]) < 6) & (state < treated))
    y = t + rng.normal(size=(40, 20)).cumsum(axis=1).ravel()
    return {"a": rng.permutation(40)[state], "b": year, "t": t + 0, "y": y}


def test_a_flat_panel_is_clustered_by_its_items(rng):
    rows, model = panel(rng, 40), "CATEGORY a, b\nt <= a, b\ny <= t, a, b"
    rows["t"] = rng.normal(size=(40, 20)).cumsum(axis=1).ravel()
    assert flat(rows, model).diagnostics.clustered_by[0] == "a (40)"
    with pytest.raises(causaldb.DataError, match="each a as a whole, and there are 2 with it"):
        flat(panel(rng, 2), model, "y <= t? AMONG TREATED")


def test_a_time_under_any_name_shows_treatments_that_last(rng):
    tick = rng.permutation(N)
    t = rng.integers(0, 2, N // 25)[tick // 25]
    y = t + rng.normal(size=N // 25)[tick // 25] + rng.normal(size=N)
    effect = flat({"n": 7 * tick, "t": t, "y": y}, "y <= t")
    assert effect.std_error > 2.5 * flat({"t": t, "y": y}, "y <= t").std_error


SHOP = """ENTITY Person FROM people KEY id
ENTITY Sale FROM sales
RELATIONSHIP Of(Sale, Person) FROM sales
Spent[P] = SUM(amount[S]) WHERE Of(S, P)
t[P] <= x[P]
"""


def shop(rng):
    people, owner = aged(rng), np.repeat(np.arange(N), 3)
    people["id"] = np.char.add("p", np.arange(N).astype(str))
    amount = 10 + people.pop("y")[owner] + rng.normal(size=3 * N)
    return people, {"id": people["id"][owner], "amount": amount}


@pytest.mark.parametrize(
    ("rules", "response", "truth"),
    [
        ("Spent[P] <= t[P], x[P]", "Spent", 3),
        ("ATTRIBUTE Half[Person] = Spent / 2\nHalf[P] <= t[P], x[P]", "Half", 1.5),
        ("amount[S] <= t[P], x[P] WHERE Of(S, P)", "Spent", 3),
    ],
)
def test_empty_amounts_under_a_sum_are_not_zero(rng, rules, response, truth):
    people, sales = shop(rng)
    sales["amount"] = nulled(sales["amount"], rng.random(3 * N) < 0.3)
    effect = ask({"people": people, "sales": sales}, SHOP + rules, f"{response}[P] <= t[P]?")
    assert_right(effect, truth, wrong=0.7 * truth)


def test_a_confounder_that_sums_rows_with_gaps_is_guarded(rng):
    owner, amount = np.repeat(np.arange(N), 2), rng.normal(size=2 * N)
    spent = np.bincount(owner, amount)
    t = coin(rng, spent / 1.5)
    people = {"id": np.arange(N), "x": rng.normal(size=N), "t": t, "y": t + spent + rng.normal(size=N) / 2}
    sales = {"id": owner, "amount": nulled(amount, rng.random(2 * N) < 0.3)}
    rules = "t[P] <= Spent[P]\ny[P] <= t[P], Spent[P]"
    effect = ask({"people": people, "sales": sales}, SHOP + rules, "y[P] <= t[P]?")
    assert effect.ci[0] < 1 < 1.2 < effect.ci[1]


def test_keys_that_differ_in_case_or_padding_are_refused_with_tables_that_mend_them(rng):
    people, sales = shop(rng)
    model, question = SHOP + "Spent[P] <= t[P], x[P]", "Spent[P] <= t[P]?"
    spoiled = sales | {"id": [f" {key.upper()}" if at % 3 else key for at, key in enumerate(sales["id"])]}
    with pytest.raises(causaldb.DataError, match="6,000 would match") as refusal:
        ask({"people": people, "sales": spoiled}, model, question)
    mended = model
    for line in str(refusal.value).splitlines()[1:]:
        old, new = line.strip().removeprefix("Replace ").split(" with ", 1)
        mended = mended.replace(old, new)
    effect = ask({"people": people, "sales": spoiled}, mended, question)
    assert effect.estimate == pytest.approx(
        ask({"people": people, "sales": sales}, model, question).estimate, 0.01
    )


def test_a_link_table_with_holes_gives_the_answer_of_a_foreign_key_with_gaps(rng):
    at, quality, lost = rng.integers(0, 100, N), rng.normal(size=100), rng.random(N) < 0.3
    t = coin(rng, quality[at])
    people = {"id": np.arange(N), "t": t, "y": t + 2 * quality[at] + rng.normal(size=N)}
    tables = {
        "sites": {"site": np.arange(100), "q": quality},
        "links": {"id": np.flatnonzero(~lost), "site": at[~lost]},
    }
    model = """ENTITY Site FROM sites KEY site; ENTITY Person FROM people KEY id
        RELATIONSHIP At(Person {}, Site) FROM {}
        t[P] <= q[S] WHERE At(P, S)
        y[P] <= t[P], q[S] WHERE At(P, S)"""
    linked, once = (
        ask(tables | {"people": people}, model.format(word, "links"), "y[P] <= t[P]?")
        for word in ("", "ONCE")
    )
    keyed = tables | {"people": people | {"site": nulled(at, lost)}}
    assert same(linked, once) and same(linked, ask(keyed, model.format("", "people"), "y[P] <= t[P]?"))
    assert linked.ci[0] < 1 < linked.ci[1]


@pytest.mark.parametrize(
    ("times", "every"),
    [
        (np.arange(2015, 2022), "EVERY 1"),
        (np.arange("2020-01", "2020-08", dtype="M8[M]").astype("M8[D]"), "EVERY INTERVAL 1 MONTH"),
        (np.arange("2020-01-06", "2020-02-20", 7, dtype="M8[D]"), "EVERY INTERVAL 1 WEEK"),
    ],
)
def test_a_lag_across_a_hole_is_refused_with_the_step_to_add(rng, times, every):
    t, y = rng.integers(0, 2, (400, 7)), rng.normal(size=(400, 7))
    y[:, 1:] += t[:, :-1]
    kept = np.tile(np.arange(7) != 3, 400)
    columns = {"id": np.repeat(np.arange(400), 7), "at": np.tile(times, 400), "t": t.ravel(), "y": y.ravel()}
    rows = {name: values[kept] for name, values in columns.items()}
    model, question = "ENTITY Firm FROM rows KEY id TIME at {}\ny[F] <= t[F]@-1", "y[F] <= t[F]@-1?"
    with pytest.raises(causaldb.DataError, match=re.escape(every) + "$"):
        flat(rows, model.format(""), question)
    effect = flat(rows, model.format(every), question)
    assert effect.units == 4 * 400 and abs(effect.estimate - 1) < 3 * effect.std_error
