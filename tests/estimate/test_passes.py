"""How often a flat table is read, and the account of its units."""

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from sqlglot import exp

import causaldb
from causaldb.backends.duck import DuckDBBackend
from causaldb.estimate import units
from causaldb.notes import GRAVE, reach
from tests.estimate.asking import FLIGHTS

MODEL = "t <= x, g\ny <= t, x, g"


def table(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=size)
    t = 1 * (rng.logistic(size=size) < x / 2)
    return {"x": x, "g": rng.choice(["a", "b", "c"], size), "t": t, "y": t + x + rng.normal(size=size)}


@pytest.fixture
def passes(monkeypatch):
    """The statements that go through all the rows of `big`, which counting them and reading the first do not."""
    seen = []

    def watched(run):
        def method(backend, query, *arguments, **options):
            if isinstance(query, exp.Query) and any(each.name == "big" for each in query.find_all(exp.Table)):
                is_count = not query.find(exp.Column)
                is_head = query.find(exp.Limit) and not any(
                    each.name == "code" for each in query.find_all(exp.Column)
                )
                seen.extend([query] * (not is_count and not is_head))
            return run(backend, query, *arguments, **options)

        return method

    for name in ("fetch", "reduce", "transform", "store", "stream"):
        monkeypatch.setattr(DuckDBBackend, name, watched(getattr(DuckDBBackend, name)))
    return seen


@pytest.mark.parametrize("question", ["y <= t?", "y <= t? WHERE x > -1", "y <= x?"])
def test_a_flat_table_takes_five_passes(passes, question):
    with causaldb.connect({"big": pa.table(table(150_000))}, model=MODEL) as db:
        db.effect(question)
    assert 4 <= len(passes) <= 5


def test_a_sample_that_rides_on_the_counts_is_the_one_that_a_pass_of_its_own_draws(monkeypatch):
    with causaldb.connect(pa.table(table(100_000)), model=MODEL) as db:
        shared = db.effect("y <= t? WHERE x > -1")
        monkeypatch.setattr(units, "drawing", lambda *_: {})
        assert db.effect("y <= t? WHERE x > -1").ci == pytest.approx(shared.ci, rel=1e-9)


def test_a_value_too_rare_for_the_sample_is_left_out_and_counted():
    columns = table(400_000)
    columns["t"][7] = 5
    with causaldb.connect(pa.table(columns), model=MODEL) as db:
        effect = db.effect("y <= t?", estimator="regression")
    assert [(loss.reason, loss.count) for loss in effect.flow.losses] == [("missing treatment", 1)]


def test_every_unit_is_accounted_for_by_arm():
    columns = table(3000)
    x, t, lost = columns["x"], columns["t"], np.arange(3000) % 8 == 0
    with causaldb.connect(pa.table(columns | {"t": np.where(lost, 99, t)}), model=MODEL) as db:
        effect = db.effect("y <= t? WHERE x > -1 AMONG TREATED")
    kept = (x > -1) & ~lost
    assert {loss.reason: loss.count for loss in effect.flow.losses} == {
        "outside the WHERE": np.sum(x <= -1),
        "missing treatment": np.sum((x > -1) & lost),
        "not among the treated": np.sum(kept & (t == 0)),
    }
    assert (effect.flow.start, effect.flow.arms) == (3000, {"treated": np.sum(kept & (t == 1))})
    lines = str(effect).splitlines()
    assert "No row was left out" not in str(effect) and "3,000 data rows" in lines
    assert lines[3].startswith("! t[data] is 99 in 12%") and reach(effect.notes[0]) > GRAVE


def test_the_statements_give_the_rows_that_an_average_is_estimated_on():
    connection = duckdb.connect()
    for file in FLIGHTS.with_name("authors").glob("*.csv"):
        connection.read_csv(file).create(file.stem)
    with causaldb.connect(connection, model=FLIGHTS.with_name("authors") / "model.carl") as db:
        effect = db.effect("AVG_Score[A] <= Prestige[A]?", estimator="regression")
    sizes = {name: len(connection.sql(text)) for name, text in effect.statements.items()}
    papers, people = (len(connection.table(name)) for name in ("submissions", "authors"))
    assert sizes == {"rows": papers, "treated units": people, "response units": people}
    assert len(connection.sql(effect.sql)) == people
