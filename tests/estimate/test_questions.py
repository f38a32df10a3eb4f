"""Each kind of question against a known truth, and what the result says about the rows."""

import json
import pickle

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb.frames import frame as sampling
from tests.estimate.asking import PEERS, WARDS, ask, peer_share, wards

AUTHORS = """
ENTITY Person FROM people KEY person
ENTITY Paper FROM papers KEY paper
RELATIONSHIP Wrote(Person, Paper) FROM wrote
T[A] <= X[A]
Y[S] <= T[A], X[A] WHERE Wrote(A, S)
"""
FLAT = "t <= x\ny <= t, x"


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def coin(rng, logit):
    return (rng.random(len(logit)) < 1 / (1 + np.exp(-logit))).astype(int)


def flat(rng, n=3000):
    x = rng.normal(size=n)
    t = coin(rng, x)
    return {"x": x, "t": t, "y": t * (2 + x) + 3 * x + rng.normal(size=n)}


def authors(rng, people=900, papers=1500):
    x = rng.normal(size=people)
    t = coin(rng, x)
    paper = np.repeat(np.arange(papers), rng.integers(1, 4, papers))
    paper, person = np.unique([paper, rng.integers(people, size=len(paper))], axis=1)
    size = np.bincount(paper)
    y = np.bincount(paper, (2 * t + x)[person]) / size + rng.normal(0, 0.3, papers)
    return {
        "people": {"person": np.arange(people), "x": x, "t": t},
        "papers": {"paper": np.arange(papers), "y": y},
        "wrote": {"person": person, "paper": paper},
    }


def near(part, truth):
    return abs(part.estimate - truth) < 3.5 * part.std_error < 0.35 * max(abs(truth), 1)


@pytest.mark.parametrize(
    ("condition", "treated"),
    [
        ("ALL", {1: 1, 2: 2, 4: 4}),
        ("MORE THAN 50%", {1: 1, 2: 2, 4: 3}),
        ("LESS THAN 3/4", {1: 0, 2: 1, 4: 2}),
        ("AT LEAST 2", {2: 2, 4: 2}),
        ("AT MOST 1", {1: 1, 2: 1, 4: 1}),
        ("EXACTLY 50%", {2: 1, 4: 2}),
    ],
)
def test_a_peer_condition_treats_the_count_that_just_meets_it(rng, condition, treated):
    ward = np.repeat(np.arange(900), np.tile([2, 3, 5], 300))
    t, peers = rng.integers(2, size=len(ward)), np.bincount(ward)[ward] - 1
    share = peer_share(ward, t)
    y = t + 2 * share + t * share + rng.normal(0, 0.05, len(ward))
    effect = ask(wards(ward, t=t, y=y), WARDS + PEERS, f"Y[P] <= T[P]? WHEN {condition} PEERS TREATED")
    asked = np.array([treated[n] / n for n in peers if n in treated])
    assert effect.units == len(asked)
    assert effect.isolated.estimate == pytest.approx(1 + asked.mean(), abs=0.02)
    assert effect.relational.estimate == pytest.approx(2 * asked.mean(), abs=0.02)
    assert effect.estimate == pytest.approx(effect.isolated.estimate + effect.relational.estimate)
    assert sum(sum(counts.values()) for counts in effect.left_out.values()) == len(ward) - len(asked)


def test_an_average_response_splits_into_own_and_co_authors(rng):
    tables = authors(rng)
    person, paper = tables["wrote"].values()
    own = (
        np.bincount(person, 2 / np.bincount(paper)[paper])[np.bincount(person) > 0]
        / np.bincount(person)[np.bincount(person) > 0]
    )
    effect = ask(tables, AUTHORS, "AVG_Y[A] <= T[A]?")
    assert effect.units == len(own)
    assert near(effect, 2) and near(effect.isolated, own.mean()) and near(effect.relational, 2 - own.mean())
    assert near(ask(tables, AUTHORS, "SUM_Y[A] <= T[A]?"), 2 * len(person) / 900)


def test_unlinked_rows_count_as_zero_and_dangling_ones_are_left_out(rng):
    tables = authors(rng)
    tables["papers"] = {"paper": np.arange(2100), "y": np.concatenate([tables["papers"]["y"], np.zeros(600)])}
    lost = {"person": np.full(100, -5), "paper": np.arange(2000, 2100)}
    tables["wrote"] = {name: np.concatenate([column, lost[name]]) for name, column in tables["wrote"].items()}
    effect = ask(tables, AUTHORS, "Y[S] <= T[A]?")
    assert (effect.units, effect.unlinked) == (2000, 500)
    assert effect.left_out == {"missing treatment": {"treated": 0, "control": 0, "unknown": 100}}
    assert near(effect, 2 * 1500 / 2000)
    assert "100 of the rows of Wrote" in str(effect)


def test_groups_differ_only_where_they_do(rng):
    rows = flat(rng)
    rows |= {"kind": np.where(rows["x"] > 0, "high", "low"), "coin": rng.integers(2, size=3000)}
    effect = ask({"rows": rows}, FLAT, "y <= t? BY kind")
    assert near(effect.groups["high"], 2.8) and near(effect.groups["low"], 1.2)
    assert effect.groups_p_value < 1e-6
    assert effect.tidy().column("group").to_pylist() == [None, "high", "low"]
    assert ask({"rows": rows}, FLAT, "y <= t? BY coin").groups_p_value > 0.01


@pytest.mark.parametrize("estimator", ["aipw", "regression", "ipw", "matching", "stratification"])
def test_each_estimator_finds_both_estimands(rng, estimator):
    rows = flat(rng, 6000)
    on_treated = 2 + rows["x"][rows["t"] == 1].mean()
    for clause, truth in (("", 2), ("AMONG TREATED", on_treated)):
        effect = ask({"rows": rows}, FLAT, f"y <= t? {clause}", estimator=estimator)
        assert abs(effect.estimate - truth) < 3 * effect.std_error < 0.7
        assert effect.naive > 4


def test_learners_of_the_users_choice(rng):
    from sklearn.linear_model import LogisticRegression
    from sklearn.tree import DecisionTreeRegressor

    learners = {
        "treatment_model": LogisticRegression(),
        "outcome_model": DecisionTreeRegressor(min_samples_leaf=20),
    }
    assert near(ask({"rows": flat(rng)}, FLAT, "y <= t?", **learners), 2)
    with pytest.raises(causaldb.ModelError, match="classifier"):
        ask({"rows": flat(rng)}, FLAT, "y <= t?", outcome_model=LogisticRegression())
    with pytest.raises(causaldb.ModelError, match="could not be fitted"):
        ask({"rows": flat(rng)}, FLAT, "y <= t?", outcome_model=DecisionTreeRegressor(max_depth=-1))


def test_a_classifier_may_model_a_yes_or_a_no(rng):
    from sklearn.linear_model import LogisticRegression

    x = rng.uniform(size=3000)
    t = rng.uniform(size=3000) < 0.2 + 0.6 * x
    rows = {"x": x, "t": t, "y": rng.uniform(size=3000) < 0.05 + 0.2 * t + 0.7 * x}
    effect = ask({"rows": rows}, "t <= x\ny <= t, x", "y <= t?", outcome_model=LogisticRegression())
    assert near(effect, 0.2) and effect.naive > 0.3


@pytest.mark.parametrize("embedding", ["mean", "median", "moments", "padding"])
def test_each_embedding_removes_confounding_by_the_mean(rng, embedding):
    effect = ask(authors(rng), AUTHORS, "Y[S] <= T[A]?", embedding=embedding)
    assert near(effect, 2) and abs(effect.naive - 2) > 0.3


@pytest.mark.parametrize("relational", [False, True])
def test_row_order_threads_and_batches_change_nothing(rng, monkeypatch, relational):
    tables, model, question = (
        (authors(rng), AUTHORS, "AVG_Y[A] <= T[A]?") if relational else ({"rows": flat(rng)}, FLAT, "y <= t?")
    )
    frames = {name: pa.table(columns) for name, columns in tables.items()}
    shuffled = {name: frame.take(rng.permutation(len(frame))) for name, frame in frames.items()}

    def figures(source, threads):
        with causaldb.connect(source, model=model, threads=threads) as db:
            effect = db.effect(question)
        return [effect.estimate, effect.std_error, effect.naive, *effect.ci]

    whole = figures(frames, 1)
    assert figures(shuffled, 2) == pytest.approx(whole, rel=1e-7)
    monkeypatch.setattr(sampling, "SAMPLE_ROWS", 700)
    monkeypatch.setattr("causaldb.backends.session.BATCH_ROWS", 256)
    streamed = figures(frames, 1)
    assert figures(shuffled, 2) == pytest.approx(streamed, rel=1e-7)
    assert streamed[0] == pytest.approx(whole[0], abs=0.3 * whole[1])
    assert streamed[1] == pytest.approx(whole[1], rel=0.1)


def test_a_result_outlives_its_database(rng):
    effect = pickle.loads(pickle.dumps(ask(authors(rng), AUTHORS, "Y[S] <= T[A]?")))
    shown = json.loads(json.dumps(effect.to_dict(), allow_nan=False))
    assert shown["ci"] == list(effect.ci) and '"wrote"' in shown["sql"]
    assert effect.ci[0] < effect.confint(0.9)[0] < effect.estimate
    (balance,) = (b for name, b in effect.diagnostics.balance.items() if name.startswith("mean x"))
    assert balance.before > 0.5 > 0.2 > abs(balance.after)


def test_refutation_passes_a_sound_estimate_and_catches_an_unstable_one():
    rng = np.random.default_rng(9)
    with causaldb.connect(pa.table(flat(rng)), model=FLAT) as db:
        found = db.refute("y <= t?")
    assert found.passed and 0.4 < found.robustness < 0.8
    assert all(abs(placebo.estimate) < 0.3 for placebo in found.placebo.estimates)
    # A treatment that repeats with the same period as the outcome survives being moved.
    t = np.arange(1700) // 17 % 2
    rows = pa.table({"id": np.arange(1700), "t": t, "y": t + rng.normal(0, 0.1, 1700)})
    with causaldb.connect(rows, model="ENTITY Row FROM data KEY id\ny <= t") as db:
        assert db.refute("y <= t?", cluster=[]).placebo.passed is False


def test_aggregates_are_reused_only_while_the_data_stand_still(rng, tmp_path, monkeypatch):
    import pyarrow.parquet as pq

    monkeypatch.setattr("causaldb.frames.reader._WORTH_KEEPING", 0)
    level = rng.normal(size=500)
    t, ward = coin(rng, level), np.repeat(np.arange(500), 5)
    pq.write_table(pa.table({"ward": np.arange(500), "t": t, "y": t + 3 * level}), tmp_path / "wards.parquet")
    model = WARDS + "T[W] <= X[P] WHERE Lives(P, W)\nY[W] <= T[W], X[P] WHERE Lives(P, W)"

    def write(x):
        pq.write_table(
            pa.table({"person": np.arange(2500), "ward": ward, "x": x}), tmp_path / "people.parquet"
        )

    write(level[ward])
    with causaldb.connect(tmp_path, model=model) as db:
        first, again, refused = db.effects(["Y[W] <= T[W]?", "Y[W] <= T[W]?", "Y[W] <= Nothing[W]?"])
        assert first.estimate == again.estimate == pytest.approx(1) and isinstance(
            refused, causaldb.ModelError
        )
        write(rng.normal(size=2500))
        assert db.effect("Y[W] <= T[W]?").estimate > 2.5


@pytest.mark.parametrize(
    ("times", "every"),
    [
        (["8", "9", "10", "11"], ""),
        (["2020-11-30", "2020-12-31", "2021-01-31", "2021-02-28"], ""),
        (
            np.array(["2020-11-30", "2020-12-31", "2021-01-31", "2021-02-28"], "datetime64[D]"),
            "EVERY INTERVAL 1 MONTH",
        ),
        (
            np.array(["2021-01-04", "2021-01-15", "2021-01-18", "2021-01-31"], "datetime64[D]"),
            "EVERY INTERVAL 1 WEEK",
        ),
        (np.float32([0.6, 0.7, 0.8, 0.9]), "EVERY 0.1"),
    ],
)
def test_steps_follow_time_however_it_is_stored(rng, times, every):
    t = rng.integers(2, size=(300, 4))
    y = 2 * np.roll(t, 1, axis=1) + rng.normal(0, 0.1, t.shape)
    rows = {"id": np.repeat(np.arange(300), 4), "at": np.tile(times, 300), "t": t.ravel(), "y": y.ravel()}
    model = f"ENTITY Item FROM rows KEY id TIME at {every}\nY[I] <= T[I]@-1"
    effect = ask({"rows": rows}, model, "Y[I] <= T[I]@-1?")
    assert (effect.estimate, effect.units) == (pytest.approx(2, abs=0.03), 900)


@pytest.mark.parametrize(
    ("first", "every"),
    [("2021-03-27", "DAY"), ("2021-10-30", "DAY"), ("2021-03-15", "WEEK"), ("2021-02-01", "MONTH")],
)
def test_steps_keep_to_the_local_clock_when_it_changes(first, every):
    connection = duckdb.connect()
    connection.execute(
        "SET TimeZone = 'UTC'; CREATE TABLE rows AS SELECT id, hash(id, step) % 2 AS t, 2 * (hash(id, step - 1) % 2) "
        f"AS y, timezone('Europe/London', TIMESTAMP '{first}' + step * INTERVAL 1 {every}) AS at "
        "FROM range(100) AS a(id), range(4) AS b(step)"
    )
    model = f"ENTITY Item FROM rows KEY id TIME at EVERY 1 {every}\nY[I] <= T[I]@-1"
    effect = causaldb.connect(connection, model=model).effect("Y[I] <= T[I]@-1?")
    assert (effect.estimate, effect.units) == (pytest.approx(2), 300)


def test_a_condition_on_a_single_precision_column(rng):
    rows = flat(rng) | {"g": np.tile(np.float32([0.1, 0.2, np.nan]), 1000)}
    assert [ask({"rows": rows}, FLAT, f"y <= t? WHERE g {test}").units for test in ("= 0.1", "> 0")] == [
        1000,
        2000,
    ]


def test_a_sum_includes_the_rows_that_the_treatment_made(rng):
    t = rng.integers(2, size=1000)
    ward = np.repeat(np.arange(1000), 2 + 2 * t)
    tables = wards(ward, y=10 + t[ward] + rng.normal(size=len(ward)))
    tables["wards"]["t"] = t
    model = WARDS + "Y[P] <= T[W] WHERE Lives(P, W)\nBig[W] = COUNT(Y[P]) WHERE Lives(P, W), Y[P] > 10"
    assert near(ask(tables, model, "SUM_Y[W] <= T[W]?"), 4 * 11 - 2 * 10)
    tables["people"]["y"][::3] = np.nan
    gappy = ask(tables, model, "SUM_Y[W] <= T[W]?")
    assert near(gappy, 4 * 11 - 2 * 10) and f"{len(ward[::3]):,} rows under SUM_y" in str(gappy)
    tables["wards"]["t"] = np.where(np.arange(1000) < 100, np.nan, t)
    assert ask(tables, model, "AVG_Y[W] <= T[W]?").units == 900
    with pytest.raises(causaldb.ModelError, match="condition on y"):
        ask(tables, model, "Big[W] <= T[W]?")


def test_outcomes_that_go_missing_with_a_mediator(rng):
    t = rng.integers(2, size=6000)
    m = t + rng.normal(size=6000)
    y = np.where(coin(rng, m - 1), np.nan, 2 * m + rng.normal(0, 0.3, 6000))
    effect = ask({"rows": {"t": t, "m": m, "y": y}}, "m <= t\ny <= m", "y <= t?")
    assert near(effect, 2) and effect.naive < 1.8


def test_a_set_of_many_labels_is_adjusted_for_or_refused(rng):
    def asked(labels):
        ward, label = np.repeat(np.arange(2500), 2), rng.integers(labels, size=5000)
        risk = np.bincount(ward, rng.normal(size=labels)[label]) / 2
        tables = wards(ward, kind=np.char.add("k", label.astype(str)))
        t = coin(rng, risk)
        tables["wards"] |= {"t": t, "y": t + 3 * risk + rng.normal(size=2500)}
        rules = "T[W] <= Kind[P] WHERE Lives(P, W)\nY[W] <= T[W], Kind[P] WHERE Lives(P, W)"
        return ask(tables, WARDS + rules, "Y[W] <= T[W]?")

    assert near(asked(60), 1)
    with pytest.raises(causaldb.DataError, match="too many labels"):
        asked(500)


def test_a_symmetric_link_is_one_unit_with_two_ends(rng):
    a, b = np.unique(np.sort(rng.integers(600, size=(2, 1200)), axis=0), axis=1)
    x = rng.normal(size=600)
    t = coin(rng, x[a] + x[b])
    links = {"a": a, "b": b, "t": t, "y": t + x[a] + x[b] + rng.normal(size=len(a))}
    model = """ENTITY Person FROM people KEY id
    RELATIONSHIP Friend(Person BY a, Person BY b) FROM links SYMMETRIC
    T[P, Q] <= X[P] WHERE Friend(P, Q)
    Y[P, Q] <= T[P, Q], X[P] WHERE Friend(P, Q)"""
    effect = ask({"people": {"id": np.arange(600), "x": x}, "links": links}, model, "Y[P, Q] <= T[P, Q]?")
    assert effect.units == len(a) and near(effect, 1) and effect.std_error > 2 / len(a) ** 0.5


def test_two_crossed_confounders_of_many_labels(rng):
    a, b = rng.integers(120, size=(2, 3000))
    risk = rng.normal(0, 0.5, 120)[a] + rng.normal(0, 0.5, 120)[b]
    t = coin(rng, risk)
    rows = {"a": a, "b": b, "t": t, "y": t + 3 * risk + rng.normal(size=3000)}
    effect = ask({"rows": rows}, "CATEGORY a, b\nt <= a, b\ny <= t, a, b", "y <= t?")
    assert near(effect, 1) and effect.units == 3000


def test_a_unit_table_leaves_self_links_out_of_the_peers_alone():
    people = {"person": [0, 1, 2], "t": [1, 0, 1], "x": [10.0, 20.0, 60.0], "y": [0.0] * 3}
    follows = {"a": [0, 0, 0, 1, 2], "b": [0, 1, 1, 1, 0]}
    model = """ENTITY Person FROM people KEY person
    RELATIONSHIP Follows(Person BY a, Person BY b) FROM follows
    Y[P] <= T[P]
    Y[P] <= T[Q], X[Q] WHERE Follows(P, Q)"""
    with causaldb.connect({"people": pa.table(people), "follows": pa.table(follows)}, model=model) as db:
        table = db.unit_table("Y[P] <= T[P]?").order("person").to_arrow_table().to_pydict()
    assert table["mean t[Person] (Follows)"] == [0, None, 1]
    assert table["mean x[Person] (Follows)"] == [15, 20, 10]


def weekly(rng):
    """Sixty weeks are strata for the whole, and too few to be so for a third of them."""
    week = np.arange(1800) % 60
    t = rng.uniform(size=1800) < 0.5
    rows = {"week": (7 * week).astype("M8[D]"), "era": week // 20, "t": t, "y": t + rng.normal(size=1800)}
    return causaldb.connect(pa.table(rows), model="t <= week\ny <= t, week")


def test_an_estimate_within_strata_can_be_refuted(rng):
    with weekly(rng) as db:
        found = db.refute("y <= t?")
    assert "within each week" in str(found.effect) and found.subsets.passed


def test_groups_that_share_no_stratum_are_tested_as_independent(rng):
    from scipy.stats import chi2

    with weekly(rng) as db:
        effect = db.effect("y <= t? BY era")
    estimates, errors = np.array([(group.estimate, group.std_error) for group in effect.groups.values()]).T
    statistic = np.sum(((estimates - np.average(estimates, weights=errors**-2)) / errors) ** 2)
    assert effect.groups_p_value == pytest.approx(chi2.sf(statistic, 2), abs=0.03)
