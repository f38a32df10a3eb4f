"""Confounders that are statistics of a unit's rows, which the model names only by their columns."""

import numpy as np
import pyarrow as pa
import pytest

import causaldb

N = 4000
MODEL = """
ENTITY Person FROM people KEY id
ENTITY Row FROM rows
RELATIONSHIP Of(Row, Person) FROM rows
t[P] <= {0} WHERE Of(R, P)
y[P] <= t[P], {0} WHERE Of(R, P)
"""
QUESTION = "y[P] <= t[P]?"


def owners(rng, mean=6):
    return np.repeat(np.arange(N), 2 + rng.poisson(mean, N))


def database(rng, confounder, owner, extra="", **columns):
    seen = (confounder - confounder.mean()) / confounder.std()
    t = 1 * (rng.logistic(size=N) < np.clip(seen, -2, 2))
    people = pa.table({"id": np.arange(N), "t": t, "y": t + seen + rng.normal(size=N) / 2})
    rows = pa.table({"id": owner, **columns}).take(rng.permutation(len(owner)))
    model = MODEL.format(", ".join(f"{name}[R]" for name in columns)) + extra
    return causaldb.connect({"people": people, "rows": rows}, model=model)


def assert_unbiased(db):
    """The effect is 1, and the mean alone does not give it."""
    with db:
        effect, plain = db.effect(QUESTION), db.effect(QUESTION, embedding="mean")
    assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.08
    assert abs(plain.estimate - 1) > 4 * plain.std_error


@pytest.mark.parametrize("statistic", ["share", "count", "band"])
def test_values_past_a_threshold(statistic):
    rng = np.random.default_rng(0)
    owner = owners(rng)
    value = rng.normal(size=len(owner))
    count = np.bincount(owner, (value > 0.83) | (value < -1.1) * (statistic == "band"))
    confounder = count if statistic == "count" else count / np.bincount(owner)
    assert_unbiased(database(rng, confounder, owner, value=value))


def test_a_total_of_products():
    rng = np.random.default_rng(0)
    owner = owners(rng)
    price, count = rng.lognormal(0, 1, len(owner)), rng.geometric(0.4, len(owner))
    assert_unbiased(database(rng, np.log(np.bincount(owner, price * count)), owner, price=price, n=count))


def test_the_mean_under_one_label():
    rng = np.random.default_rng(0)
    owner = owners(rng, 12)
    value, test = rng.normal(size=len(owner)), rng.choice(["sodium", "urea", "lactate"], len(owner))
    confounder = np.bincount(owner, value * (test == "urea")) / np.maximum(
        np.bincount(owner, test == "urea"), 1
    )
    assert_unbiased(database(rng, confounder, owner, value=value, test=test))


@pytest.mark.parametrize("dates", ["datetime64[s]", "int64"])
def test_the_latest_of_irregular_readings(dates):
    rng = np.random.default_rng(0)
    owner = owners(rng)
    value, day = rng.normal(size=len(owner)), np.cumsum(rng.integers(1, 30, len(owner)))
    day -= day[np.searchsorted(owner, owner)]
    latest = value[np.cumsum(np.bincount(owner)) - 1]
    assert_unbiased(database(rng, latest, owner, value=value, taken=(day * 86_400).astype(dates)))


def test_a_history_equals_a_plain_walk():
    rng = np.random.default_rng(1)
    owner = rng.integers(0, 30, 200)
    day, value = (
        rng.integers(18_000, 18_012, 200),
        np.where(rng.random(200) < 0.2, np.nan, rng.normal(size=200)),
    )
    tables = {
        "people": pa.table(
            {"id": range(30), "t": [0, 1] * 15, "y": range(30), "start": np.full(30, 18_010, "M8[D]")}
        ),
        "rows": pa.table({"id": owner, "value": value, "taken": day.astype("M8[D]")}),
    }
    model = MODEL.format("value[R], taken[R]").replace("Of(R, P)", "Of(R, P), taken[R] < start[P]")
    with causaldb.connect(tables, model=model) as db:
        units = db.unit_table(QUESTION, "auto").to_arrow_table().to_pylist()
    for unit in units:
        mine = (owner == unit["id"]) & (day < 18_010)
        known = sorted(zip(day[mine & ~np.isnan(value)], value[mine & ~np.isnan(value)], strict=True))
        expected = {"age of the latest": (18_010 - day[mine].max()) * 86_400, "latest": known[-1][1]}
        expected["change in"] = known[-1][1] - known[0][1]
        if known[0][0] < known[-1][0]:
            expected["trend in"] = np.polyfit(*np.transpose(known), 1)[0] / 86_400
        found = {word: next(unit[name] for name in unit if name.startswith(word)) for word in expected}
        assert found == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("stored", ["text", "declared", "numbers"])
def test_a_history_of_thousands_of_codes(stored):
    rng = np.random.default_rng(0)
    owner = owners(rng, 30)
    chance = 1 / (np.arange(3000) + 30)
    rank = rng.choice(3000, len(owner), p=chance / chance.sum())
    risk = sum(np.bincount(owner, rank == each) > 0 for each in (3, 40, 150, 220, 260, 310, 400, 520))
    code = rng.permutation(900_000)[rank]
    extra = "CATEGORY code[Row]" * (stored == "declared")
    code = np.char.add("C", code.astype(str)) if stored == "text" else code
    with database(rng, risk, owner, extra, code=code) as db:
        effect = db.effect(QUESTION)
    assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.08
    assert effect.naive > 1.5


def test_a_unit_table_keeps_own_and_peers_covariates_apart():
    tables = {
        "people": pa.table({"id": [1, 2, 3], "t": [1, 0, 1], "x": [10.0, 20, 40]}),
        "papers": pa.table({"paper": [1, 2], "score": [1.0, 3]}),
        "wrote": pa.table({"id": [1, 2, 2, 3], "paper": [1, 1, 2, 2]}),
    }
    model = """ENTITY Person FROM people KEY id; ENTITY Paper FROM papers KEY paper
        RELATIONSHIP Wrote(Person, Paper) FROM wrote
        t[A] <= x[A]; score[S] <= t[A], x[A] WHERE Wrote(A, S); AVG_score[A] <= score[S] WHERE Wrote(A, S)"""
    with causaldb.connect(tables, model=model) as db:
        units = db.unit_table("AVG_score[A] <= t[A]?").order("id").to_arrow_table().to_pydict()
    assert units["x"] == [10, 20, 40]
    assert units["mean x[Person] of peers (Wrote, Wrote)"] == pytest.approx([20, 25, 20])


def test_hundreds_of_codes_that_each_matter_a_little():
    rng = np.random.default_rng(0)
    owner = owners(rng, 10)
    chance = 1 / (np.arange(2000) + 50)
    rank = rng.choice(2000, len(owner), p=chance / chance.sum())
    risk = np.bincount(owner, (rng.normal(size=2000) * (np.arange(2000) < 350))[rank])
    with database(rng, risk, owner, "CATEGORY code[Row]", code=rank) as db:
        effect = db.effect(QUESTION)
    assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.1
