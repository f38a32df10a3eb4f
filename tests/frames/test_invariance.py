"""Names, order, labels, formats and spellings carry no meaning."""

from functools import partial

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import causaldb

N = 600
COLUMNS = ("x", "post", "kind", "school", "t", "y")
NAMES = ("id", "week", "school_id", "date", "zip", "a", "Year", "userID", "value", "code")
quick = partial(settings, phases=[Phase.generate])
seeds = st.integers(0, 10_000)


def messy(seed, by_school=True):
    """Treatment goes partly by school, and is confounded by an age with 999s, a postcode and a label."""
    rng = np.random.default_rng(seed)
    age, post, kind, school = (rng.integers(0, most, N) for most in (60, 8, 3, 30))
    risk = (age - 30) / 40 + rng.permutation(8)[post] / 4 + kind / 3
    t = 1 * (rng.logistic(size=N) < risk - 1.2 + by_school * rng.normal(size=30)[school])
    y = (t + risk + rng.normal(size=30)[school] / 2 + rng.normal(size=N)).round(4)
    x = np.where(rng.random(N) < 0.1, 999, 20 + age)
    return dict(zip(COLUMNS, (x, 11 * post, np.array(["u", "v", "w"])[kind], school, t, y), strict=True))


def answer(source, names=COLUMNS):
    x, post, kind, _, t, y = (f'"{name}"' for name in names)
    with causaldb.connect(source, model=f"{t} <= {x}, {post}, {kind}\n{y} <= {t}, {x}, {post}, {kind}") as db:
        effect = db.effect(f"{y} <= {t}?")
    return pytest.approx((effect.estimate, *effect.ci), rel=1e-6)


@quick(max_examples=5)
@given(seeds, st.permutations(NAMES), st.permutations(range(len(COLUMNS))))
def test_names_and_the_order_of_rows_and_columns(seed, names, order):
    columns, names = messy(seed, by_school=seed % 2), names[: len(COLUMNS)]
    rows = np.random.default_rng(seed).permutation(N)
    changed = pa.table(columns).rename_columns(names).select(order).take(rows)
    assert answer(changed, names) == answer(pa.table(columns)).expected


@quick(max_examples=4)
@given(seeds, st.permutations(["low", "Mid", "z"]))
def test_labels_recoded_one_to_one(seed, labels):
    columns = messy(seed)
    columns["school"] = np.char.add("s", columns["school"].astype(str))
    recoded = columns | {"kind": np.array(labels)[np.unique(columns["kind"], return_inverse=True)[1]]}
    recoded["school"] = np.char.add(columns["school"], " high")
    assert answer(pa.table(recoded)) == answer(pa.table(columns)).expected


@pytest.mark.parametrize("seed", range(2))
def test_the_format_of_the_source(seed, tmp_path):
    rows = pa.table(messy(seed))
    pyarrow.csv.write_csv(rows, tmp_path / "rows.csv")
    pyarrow.parquet.write_table(rows, tmp_path / "rows.parquet")
    with duckdb.connect(tmp_path / "rows.duckdb") as connection:
        connection.from_arrow(rows).create("rows")
    floats = rows.to_pandas().astype(dict.fromkeys(["x", "post", "school", "t"], float))
    for source in (*sorted(tmp_path.iterdir()), floats):
        assert answer(source) == answer(rows).expected


@quick(max_examples=3)
@given(seeds)
def test_a_rule_on_the_rows_or_on_their_sum(seed):
    rng, people = np.random.default_rng(seed), messy(seed) | {"id": np.arange(N)}
    owner = np.repeat(np.arange(N), rng.integers(1, 4, N))
    amount = pa.array(people.pop("y")[owner] + rng.normal(size=len(owner)), mask=rng.random(len(owner)) < 0.1)
    tables = {"people": pa.table(people), "sales": pa.table({"id": owner, "amount": amount})}
    model = """ENTITY Person FROM people KEY id; ENTITY Sale FROM sales; RELATIONSHIP Of(Sale, Person) FROM sales
        Spent[P] = SUM(amount[S]) WHERE Of(S, P); t[P] <= x[P], post[P]
        """
    answers = []
    for rule in "Spent[P] <= t[P], x[P], post[P]", "amount[S] <= t[P], x[P], post[P] WHERE Of(S, P)":
        with causaldb.connect(tables, model=model + rule) as db:
            answers.append(db.effect("Spent[P] <= t[P]?").ci)
    assert answers[0] == pytest.approx(answers[1], rel=1e-6)
