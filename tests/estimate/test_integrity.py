"""Data that break the model, or cannot answer, get one error that names the cause."""

from contextlib import nullcontext

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causaldb
from causaldb import DataError
from tests.estimate.asking import WARDS, ask, wards

RULE = "Y[P] <= T[P], X[W] WHERE Lives(P, W)"
QUESTION = "Y[P] <= T[P]?"


def sound():
    rng = np.random.default_rng(0)
    tables = wards(np.arange(200) // 4, t=rng.integers(2, size=200), y=rng.normal(size=200))
    tables["wards"]["x"] = rng.normal(size=50)
    return tables


@pytest.mark.parametrize(
    ("table", "column", "values", "message"),
    [
        ("wards", "ward", [0, *range(49)], r"key of Ward .* not unique: 1 values are repeated, such as 0"),
        ("people", "person", [None, *range(199)], "key of Person .* is empty"),
        ("people", "t", [1] * 200, "never varies: it is always 1"),
        ("people", "t", [1] * 5 + [0] * 195, "5 treated and 195 untreated"),
        ("people", "y", [np.inf] + [0.0] * 199, "infinite"),
        ("people", "y", [np.nan] * 200, "Too few rows have y"),
        ("people", "y", ["good", "bad"] * 100, "not a yes or a no"),
        ("wards", "x", [-np.inf] + [0.0] * 49, "infinite"),
        ("wards", "x", [f"{n},5" for n in range(50)], "look like numbers"),
    ],
)
def test_a_broken_column(table, column, values, message):
    tables = sound()
    tables[table][column] = values
    with pytest.raises(DataError, match=message):
        ask(tables, WARDS + RULE, QUESTION)


def test_an_empty_table():
    tables = sound()
    tables["wards"] = {name: column[:0] for name, column in tables["wards"].items()}
    with pytest.raises(DataError, match="wards is empty") as caught:
        ask(tables, WARDS + RULE, QUESTION)
    assert (caught.value.table, caught.value.count) == ("wards", 0)


def test_a_broken_once():
    tables = sound()
    tables["lives"] = {"person": [7, *range(200)], "ward": [9, *tables["people"]["ward"]]}
    model = WARDS.replace("(Person, Ward) FROM people", "(Person ONCE, Ward) FROM lives")
    with pytest.raises(DataError, match="Person ONCE") as caught:
        ask(tables, model + RULE, QUESTION)
    assert (caught.value.table, caught.value.column, caught.value.count, caught.value.example) == (
        "lives",
        "person",
        1,
        7,
    )


def test_a_repeated_key_and_time():
    rows = {"id": [1, 1, 2], "term": [5, 5, 5], "t": [0, 1, 1], "y": [1.0, 2, 3]}
    with pytest.raises(DataError, match=r"id, term .* such as 1, 5"):
        ask({"rows": rows}, "ENTITY Student FROM rows KEY id TIME term\nY[S] <= T[S]", "Y[S] <= T[S]?")


def test_a_join_that_would_explode_is_refused_before_it_runs():
    n = 60_000
    tables = wards(np.zeros(n, int), t=np.arange(n) % 2, y=np.zeros(n))
    tables["lives"] = {"person": np.arange(n), "ward": np.zeros(n, int)}
    model = (
        WARDS.replace("Ward) FROM people", "Ward) FROM lives")
        + "Y[P] <= T[Q] WHERE Lives(P, W), Lives(Q, W), Q != P"
    )
    with causaldb.connect({name: pa.table(columns) for name, columns in tables.items()}, model=model) as db:
        for call in (db.effect, db.unit_table):
            with pytest.raises(DataError, match=r"Lives.* would join 3,600,000,000 rows"):
                call(QUESTION)


def test_a_treatment_set_for_a_few_parents():
    ward = np.arange(1200) // 200
    tables = wards(ward, t=ward % 2, y=np.random.default_rng(0).normal(size=1200))
    with pytest.raises(DataError, match="set for each Ward as a whole"):
        ask(tables, WARDS + "Y[P] <= T[P]", QUESTION)


def test_a_confounder_that_is_the_treatment():
    t = np.arange(400) % 2
    with pytest.raises(DataError, match="no overlap"):
        ask(
            {"rows": {"t": t, "x": t, "y": np.random.default_rng(0).normal(size=400)}},
            "t <= x\ny <= t, x",
            "y <= t?",
        )


def test_a_time_that_cannot_be_put_in_order():
    rows = {"id": [1, 1, 2], "term": ["fall", "spring", "fall"], "t": [0, 1, 1], "y": [1.0, 2, 3]}
    with pytest.raises(DataError, match="not a number, an ISO date, a quarter or a month, such as 'fall'"):
        ask({"rows": rows}, "ENTITY Student FROM rows KEY id TIME term\nY[S] <= T[S]", "Y[S] <= T[S]?")


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.sampled_from([0, -40, 2**63 - 70, -(2**63), 2**63 - 30]),
    st.lists(st.integers(0, 69) | st.none(), min_size=1, max_size=12),
)
def test_whole_keys_are_refused_just_when_one_is_empty_or_repeated(start, offsets):
    keys = [None if offset is None else start + offset for offset in offsets]
    kind = pa.uint64() if start == 2**63 - 30 else pa.int64()
    table = pa.table({"id": pa.array(keys, kind), "x": [1.0] * len(keys)})
    sound = None not in keys and len(set(keys)) == len(keys)
    with (
        causaldb.connect({"items": table}, model="ENTITY Item FROM items KEY id") as db,
        nullcontext() if sound else pytest.raises(DataError, match="key of Item"),
    ):
        assert len(db.flatten("[Item].x")) == len(keys)
