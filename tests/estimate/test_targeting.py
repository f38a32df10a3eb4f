import json
import runpy
from itertools import product
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import csv, parquet

import causaldb
from causaldb.estimate.targeting import rules
from tests.cli.running import command
from tests.estimate.asking import PEERS, WARDS, peer_share, wards

SHOP = Path(__file__).parents[2] / "datasets" / "shop"
COUPON = "Revenue[U] <= Variant[U] FROM 'control' TO 'coupon'?"
QUESTION = "Y[P] <= T[P]?"


def people(effect, size=4000, **more):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, size))
    t = (rng.logistic(size=size) < z / 2).astype(int)
    data = {"id": np.arange(size), "x": x, "z": z, "t": t, "y": t * effect(x) + z + rng.normal(size=size) / 2}
    causes = ", ".join(f"{name}[P]" for name in ("T", "X", "Z", *more))
    model = f"ENTITY Person FROM people KEY id\nT[P] <= Z[P]\nY[P] <= {causes}"
    return data | more, model


def connected(tables, model):
    return causaldb.connect({name: pa.table(columns) for name, columns in tables.items()}, model=model)


def effects(db, question=QUESTION):
    table = db.unit_effects(question).to_arrow_table()
    return table.sort_by(table.column_names[0])


def test_unit_effects_follow_the_truth_and_rank():
    data, model = people(lambda x: 1 + (x > 0))
    data["t"] = pa.array(data["t"], mask=data["id"] < 50)
    with connected({"people": data}, model) as db:
        found, ranking = effects(db), db.ranking(QUESTION, 2)
        assert effects(db, f"{QUESTION} WHERE X[P] > 0 BY Z[P] > 0").num_rows == (data["x"] > 0).sum()
    assert found.column_names == ["id", "z", "x", "effect"]
    assert np.std(found["effect"].to_numpy() - 1 - (data["x"] > 0)) < 0.15
    for quantile, truth in zip(ranking.quantiles, (1, 2), strict=True):
        assert abs(quantile.gain.estimate - truth) < 3 * quantile.gain.std_error


def test_a_constant_effect_is_predicted_as_one_and_all_are_treated():
    data, model = people(lambda x: 1)
    with connected({"people": data}, model) as db:
        assert effects(db)["effect"].to_numpy().std() < 0.03
        assert db.ranking(QUESTION).gap.p_value > 0.01
        rules = [db.policy(QUESTION, **aims).sql for aims in ({}, {"cost": 2}, {"minimize": True})]
    assert rules == ["TRUE", "FALSE", "FALSE"]


def test_a_units_own_response_does_not_move_its_prediction():
    data, model = people(lambda x: 1 + x, 500)
    found = []
    for push in (0, 3):
        with connected({"people": data | {"y": data["y"] + push * (data["id"] == 7)}}, model) as db:
            found.append(db.unit_effects(QUESTION, estimator="regression").order("id").fetchnumpy()["effect"])
    moved = np.abs(found[1] - found[0])
    assert moved[7] < np.median(moved) / 5


def test_a_parents_effect_is_the_total_over_its_children():
    rng = np.random.default_rng(0)
    sizes, t, x = rng.integers(0, 8, 900), rng.integers(0, 2, 900), rng.normal(size=900)
    ward = np.repeat(np.arange(900), sizes)
    tables = wards(ward, y=(t * (1 + x))[ward] + rng.normal(size=len(ward)) / 2)
    tables["wards"] = {"ward": np.arange(900), "t": t, "x": x}
    question = "Y[P] <= T[W]?"
    with connected(tables, f"{WARDS}Y[P] <= T[W], X[W] WHERE Lives(P, W)") as db:
        found, policy = effects(db, question)["effect"].to_numpy(), db.policy(question)
    assert np.sqrt(np.mean((found - sizes * (1 + x)) ** 2)) < 0.4 and not found[sizes == 0].any()
    assert (
        abs(policy.value.estimate - np.mean(sizes * np.maximum(1 + x, 0))) < 3 * policy.value.std_error + 0.3
    )


def test_with_peers_an_effect_includes_what_spills_over():
    rng = np.random.default_rng(0)
    ward, t, x = np.repeat(np.arange(1500), 4), rng.integers(0, 2, 6000), rng.normal(size=6000)
    tables = wards(ward, t=t, x=x, y=t * (1 + x) + 2 * peer_share(ward, t) + rng.normal(size=6000) / 2)
    with connected(tables, f"{WARDS}{PEERS}Y[P] <= X[P]") as db:
        assert np.sqrt(np.mean((effects(db)["effect"].to_numpy() - 3 - x) ** 2)) < 0.12
        with pytest.raises(causaldb.ModelError, match="policy with peers"):
            db.policy(QUESTION)
        with pytest.raises(causaldb.ModelError, match="with AMONG TREATED"):
            db.unit_effects(f"{QUESTION} AMONG TREATED")


@pytest.mark.parametrize("kind", ["text", "date", "gaps", "flag"])
def test_a_rule_is_sql_that_picks_its_share(kind):
    good = np.random.default_rng(1).random(4000) < 0.4
    shown = {
        "text": np.where(good, "o'k", np.where(np.arange(4000) % 2, "b", "c")),
        "date": np.datetime64("2024-01-01") + np.where(good, 0, 30) + np.arange(4000) % 4,
        "gaps": np.where(good, np.nan, np.arange(4000) % 7 / 3),
        "flag": good,
    }
    data, model = people(lambda x: 2 * good - 1, k=pa.array(shown[kind], from_pandas=True))
    with connected({"people": data}, model) as db:
        policy = db.policy(QUESTION, depth=1)
    picked = duckdb.from_arrow(pa.table(data)).select(f"{policy.sql} AS picked").fetchnumpy()["picked"]
    assert np.mean(picked == good) > 0.97 and policy.share == pytest.approx(picked.mean())
    assert abs(policy.value.estimate - 0.4) < 0.08 and policy.over_all.ci[0] > 0


def test_a_budget_is_kept_and_spent_on_the_best():
    data, model = people(lambda x: 2 + x)
    with connected({"people": data}, model) as db:
        policy = db.policy(QUESTION, budget=0.2)
        with pytest.raises(causaldb.ModelError, match="largest share"):
            db.policy(QUESTION, budget=20)
    assert 0.17 < policy.share <= 0.2
    assert abs(policy.value.estimate - 0.2 * 3.4) < 3 * policy.value.std_error


@settings(max_examples=25, deadline=None, derandomize=True)
@given(seed=st.integers(0, 10_000))
def test_two_levels_are_searched_exhaustively(seed):
    rng = np.random.default_rng(seed)
    items = rules.Binned(rng.integers(0, 3, (3, 40)), rng.normal(size=40), np.full(40, 1 / 40))
    splits = [items.bins[at] <= cut for at, cut in product(range(3), range(3))]

    def best(rows):
        return max(sum(max(items.gain[rows & side].sum(), 0) for side in (each, ~each)) for each in splits)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rules, "_EVIDENCE", 1e-9)
        found = items.gain @ items.treated(rules.best_rule(items, 2, 1.1))
    assert found == pytest.approx(max(best(each) + best(~each) for each in splits))


def test_the_shop_is_what_its_script_builds():
    tables, _ = runpy.run_path(str(SHOP / "build.py"))["simulation"]()
    assert all(csv.read_csv(SHOP / f"{name}.csv") == rows for name, rows in tables.items())


def test_every_way_in_gives_the_same_answers(capsys, tmp_path):
    data, model = people(lambda x: x, 500)
    parquet.write_table(pa.table(data), tmp_path / "people.parquet")
    source, file = tmp_path / "people.parquet", tmp_path / "model.carl"
    file.write_text(model)
    with causaldb.connect(source) as db:
        card, units, policy = db.scorecard(QUESTION).tidy(), effects(db), db.policy(QUESTION, cost=0.5)
    expected = pytest.approx(card["estimate"].to_pylist()), pytest.approx(units["effect"].to_pylist())

    with duckdb.connect() as connection:
        connection.from_arrow(pa.table(data)).create("people")
        causaldb.register(connection, file)

        def asked(text):
            return [row[0] for row in connection.execute(text, [QUESTION]).fetchall()]

        assert asked("SELECT estimate FROM causal_scorecard(?)") == expected[0]
        assert asked("SELECT effect FROM causal_unit_effects(?) ORDER BY id") == expected[1]
        assert asked("SELECT rule FROM causal_policy(?, cost := 0.5)")[0] == policy.sql
        assert asked("SELECT units FROM causal_ranking(?, quantiles := 2)")[2] is None

    def printed(name, *options):
        status, out, error = command(capsys, name, source, QUESTION, "--json", *options)
        assert status == 0, error
        return out

    assert [row["estimate"] for row in json.loads(printed("scorecard"))["rows"]] == expected[0]
    assert json.loads(printed("policy", "--cost", 0.5))["sql"] == policy.sql
    lines = printed("unit-effects", "--report", tmp_path / "ranking.html").splitlines()
    assert [row["effect"] for row in sorted(map(json.loads, lines), key=lambda row: row["id"])] == expected[1]
    assert "The ranking is real" in (tmp_path / "ranking.html").read_text()

    kinds = [
        "kind = 'scorecard'",
        "kind = 'policy'\ncost = 0.5",
        "kind = 'unit_effects'\noutput = 'units.csv'",
    ]
    job = "source = 'people.parquet'\noutput = 'out.parquet'\nreport = 'out.html'\n"
    (tmp_path / "job.toml").write_text(
        job + "".join(f"[[questions]]\nquestion = '{QUESTION}'\n{k}\n" for k in kinds)
    )
    for _ in range(2):  # The second run replaces the first's files.
        assert command(capsys, "run", tmp_path / "job.toml")[0] == 0
    rows = parquet.read_table(tmp_path / "out.parquet").to_pylist()
    assert ([rows[0]["estimate"]], rows[1]["rule"], rows[-1]["term"]) == (
        expected[0],
        policy.sql,
        "top less bottom",
    )
    assert csv.read_csv(tmp_path / "units.csv").sort_by("id")["effect"].to_pylist() == expected[1]
    assert (tmp_path / "out.html").read_text().count('class="forest"') == 2


def test_a_policy_pays_for_treating_a_parent_with_no_children():
    rng = np.random.default_rng(0)
    t, sizes = rng.integers(0, 2, 400), 4 * (np.arange(400) % 2)
    tables = wards(ward := np.repeat(np.arange(400), sizes), y=t[ward] + rng.normal(size=800) / 100)
    tables["wards"] = {"ward": np.arange(400), "t": t}
    with connected(tables, WARDS + "RANDOMIZED T[Ward]\nY[P] <= T[W] WHERE Lives(P, W)") as db:
        policy = db.policy("Y[P] <= T[W]?", cost=1)
        treated = db.unit_effects("Y[P] <= T[W]?").filter(policy.sql).fetchnumpy()["ward"]
        ranking = db.ranking("Y[P] <= T[W]?", 2)
    assert sorted(treated) == np.flatnonzero(sizes).tolist()
    assert policy.share == 0.5
    assert abs(policy.value.estimate - 1.5) < 3 * policy.value.std_error < 0.5
    assert abs(policy.treat_all.estimate - 1) < 3 * policy.treat_all.std_error
    assert sum(each.units for each in ranking.quantiles) == 400


def test_the_latest_step_gets_the_effect_on_a_response_that_is_yet_to_come():
    rng = np.random.default_rng(0)
    t, y = rng.integers(0, 2, (300, 3)), rng.normal(size=(300, 3)) / 10
    y[:, 1:] += 2 * t[:, :-1]
    data = {"id": np.arange(900) // 3, "step": np.arange(900) % 3, "t": t.ravel(), "y": y.ravel()}
    with connected({"people": data}, "ENTITY Person FROM people KEY id TIME step\nY[P] <= T[P]@-1") as db:
        latest = db.unit_effects("Y[P] <= T[P]@-1?").filter("step = 2").fetchnumpy()["effect"]
    assert latest.tolist() == pytest.approx([2] * 300, abs=0.05)
