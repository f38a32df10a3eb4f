"""Broken text, odd databases and two threads at once: each gives a right answer or one of causaldb's errors."""

import random
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb import DataError, Graph, ModelError, identify
from tests.estimate.asking import WARDS, ask
from tests.model.test_parser import mangled

MODEL = WARDS + "T[P] <= X[P]\nY[P] <= T[P], X[P], G[W] WHERE Lives(P, W)"
QUESTION = "Y[P] <= T[P]?"
# Each says whether its answer is right for so many people and wards.
CALLS = {
    "effect": lambda db, people, _: db.effect(QUESTION + " BY G[W] WHERE Lives(P, W)").units == people,
    "refute": lambda db, *_: db.refute(QUESTION).passed,
    "unit_table": lambda db, people, _: len(db.unit_table(QUESTION).fetchall()) == people,
    "flatten": lambda db, people, wards: (
        [len(values) for _, values in db.flatten("[Ward, Lives, Person].X").fetchall()]
        == [people // wards] * wards
    ),
    "ground_graph": lambda db, people, _: len(db.ground_graph().edges) == 4 * people,
    "test_independence": lambda db, *_: db.test_independence("[Person].X", "[Person].Y").p_value < 1e-6,
    "check": lambda db, *_: not db.check().failures,
    "discover": lambda db, *_: len(db.discover().model.rules) == 4,
}
NO_CONTRAST = dict.fromkeys(["effect", "refute"], "never varies")
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def columns():
    rng = np.random.default_rng(0)
    x = rng.integers(3, size=240)
    t = (rng.random(240) < 0.2 + 0.3 * x).astype(int)
    y = np.round(100 * (2 * t + x + rng.normal(size=240)))
    return {"person": np.arange(240), "ward": np.arange(240) % 40, "x": x, "t": t, "y": y}


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect(config={"threads": 1}) as opened:
        opened.register("sound", pa.table(columns()))
        yield opened


def changed(connection, where="true", **formulas):
    """The database with some columns replaced. Each formula has {} for its column."""
    chosen = ", ".join(f"{formulas.get(name, '{}').format(name)} AS {name}" for name in columns())
    connection.execute(
        f"CREATE OR REPLACE TABLE people AS SELECT {chosen}, sound.ward % 2 AS g FROM sound WHERE {where}; "
        "CREATE OR REPLACE TABLE wards AS SELECT DISTINCT ward, g FROM people; ALTER TABLE people DROP g"
    )
    return causaldb.connect(connection, model=MODEL)


@pytest.fixture(scope="module")
def right(connection):
    return changed(connection).effect(QUESTION)


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        (Graph.parse, 'dag { z -> x -> y ; x <-> y ; u [latent,pos="1,2"] ; u -> { x y } ; "a b" <- z }'),
        (identify.parse, "2 * sum_{m} P(m | do(x)) P(y | m, x') / [P(a) - 1] + 1"),
    ],
)
def test_broken_graphs_and_formulas_are_refused_or_read_back(parse, text):
    accepted = 0
    for seed in range(600):
        try:
            found = parse(mangled(random.Random(seed), text).replace("< -", "<-"))
        except ModelError:
            continue
        accepted += 1
        assert parse(str(found)) == found
    assert 0 < accepted < 600


@pytest.mark.parametrize(
    "formulas",
    [
        dict.fromkeys("xty", "{}::DECIMAL(38, 10)"),
        dict.fromkeys(["x", "t", "y", "person", "ward"], "{}::HUGEINT"),
        dict.fromkeys(["person", "ward"], "{}::UBIGINT + 18000000000000000000"),
        dict.fromkeys(["person", "ward"], "md5({}::TEXT)::UUID"),
        dict.fromkeys(["person", "ward"], "'é治😀''' || chr(0) || {}"),
        {"t": "['no', 'yes'][{} + 1]::ENUM('yes', 'no')", "x": "DATE '2020-01-01' + {}::INT"},
        {"x": "{} * 1e40::DOUBLE"},
    ],
    ids=range(7),
)
def test_the_answer_does_not_depend_on_a_columns_type(connection, right, formulas):
    effect = changed(connection, **formulas).effect(QUESTION)
    assert effect.estimate == pytest.approx(right.estimate)
    assert effect.std_error == pytest.approx(right.std_error, rel=0.05)


@pytest.mark.parametrize(
    ("column", "formula", "message"),
    [
        ("y", "{} * 1e160", r"values beyond 1e\+50"),
        ("x", "{} * 1e160", r"values beyond 1e\+50"),
        ("y", "{} * 1e-170", "varies too little"),
        ("x", "{} + 9000000000000000000", "varies too little"),
        ("t", "{} * 1e40", "one unit more cannot be computed"),
        ("x", "NULL::DOUBLE", "empty in every row"),
        ("t", "DATE '2020-01-01' + {}::INT", "is a date or a time"),
        ("y", "to_timestamp({})", "is a date or a time"),
        ("t", "[{}]", "not a number or a label"),
    ],
)
def test_what_would_give_a_wrong_number_is_refused(connection, column, formula, message):
    with pytest.raises(causaldb.Error, match=message):
        changed(connection, **{column: formula}).effect(QUESTION)


@pytest.mark.parametrize(
    ("change", "refusals"),
    [
        ({"where": "false"}, dict.fromkeys(CALLS, "has no rows")),
        (
            {"where": "sound.person = 0"},
            {**NO_CONTRAST, "test_independence": "needs 20 units", "discover": "at least 20 items"}
            | {"check": "is constant"},
        ),
        (
            dict.fromkeys("xty", "NULL::DOUBLE"),
            {**NO_CONTRAST, "test_independence": "needs 20 units", "check": "has no values"},
        ),
        (
            dict.fromkeys("xy", "if(sound.person = 3, 'inf'::DOUBLE, {})"),
            dict.fromkeys(["effect", "refute"], "infinite values"),
        ),
        (
            {"x": "{{'a': {}}}", "y": "{} * 1e160"},
            dict.fromkeys(["effect", "refute", "unit_table", "test_independence"], "not a number")
            | {"discover": "values beyond"},
        ),
        (
            {"person": "[{}]", "ward": "to_days({}::INT)", "t": "1"},
            NO_CONTRAST | dict.fromkeys(["test_independence", "check", "discover"], "cannot be put in order"),
        ),
    ],
    ids=["empty", "one unit", "all NULL", "infinite", "a struct", "odd keys"],
)
def test_every_call_answers_rightly_or_names_the_fault(connection, change, refusals):
    db = changed(connection, **change)
    people, wards = connection.sql("SELECT count(*), count(DISTINCT ward) FROM people").fetchall()[0]
    for name, is_right in CALLS.items():
        if name in refusals:
            with pytest.raises(causaldb.Error, match=refusals[name]):
                is_right(db, people, wards)
        else:
            assert is_right(db, people, wards), name


def test_names_in_any_script(right):
    rows = dict(zip(["code", "step 1", 'a"b;--', "治療", "परिणाम"], columns().values(), strict=True))
    effect = ask({"größe": rows}, '治療 <= "a""b;--"\nपरिणाम <= 治療, "a""b;--"', "परिणाम <= 治療?")
    assert effect.estimate == pytest.approx(right.estimate, rel=0.02)
    with pytest.raises(DataError, match="cannot tell the column Masse from Maße"):
        ask({"rows": {"t": [1], "Masse": [1], "Maße": [2]}}, "Masse <= t", "Masse <= t?")


def test_an_average_of_yes_or_no_text(connection):
    question = "AVG_Y[W] <= T[P]?"
    wanted = changed(connection, y="{} > 200").effect(question).estimate
    assert changed(connection, y="if({} > 200, 'Yes', ' no')").effect(question).estimate == pytest.approx(
        wanted
    )
    with pytest.raises(DataError, match=r"AVG needs numbers, or a yes or a no.*'maybe'"):
        changed(connection, y="if({} > 200, 'yes', 'maybe')").unit_table(question)


def test_a_condition_on_an_aggregate_that_only_the_question_names(connection):
    data = columns()
    kept = np.bincount(data["ward"], data["x"])[data["ward"]] > 6
    assert changed(connection).effect(QUESTION + " WHERE Lives(P, W), SUM_X[W] > 6").units == kept.sum()


def chain(length, step):
    lines = [f"ATTRIBUTE a{at + 1} = {step.format(f'a{at}')}\n" for at in range(length)]
    return f"ATTRIBUTE a0 = x / 2\n{''.join(lines)}y <= t, a{length}\nt <= a{length}"


def test_a_long_chain_of_arithmetic_is_not_tested_for_nan_at_each_step():
    with causaldb.connect(pa.table(columns()), model=chain(25, "{} + 1")) as db:
        assert db.backend.sql(db.unit_query("y <= t?")).count("NULLIF") < 5


@pytest.mark.parametrize(
    ("model", "question", "message"),
    [
        (chain(30, "{0} + {0}"), "y <= t?", "more than 500 of them"),
        (chain(30, "abs({})"), "y <= t?", "more than 500 of them"),
        (chain(3, "{}" + " + 1" * 150), "y <= t?", "200 operations deep"),
        (
            "dag {{ {{ {0} }} -> {{ {0} }} }}".format(" ".join(map(str, range(400)))),
            "y <= t?",
            "100,000 edges",
        ),
        (
            "ENTITY P FROM rows KEY ward TIME person\ny <= t, y@-1",
            "y <= t@-100?",
            "more than 64 links and steps",
        ),
    ],
    ids=range(5),
)
def test_short_text_that_stands_for_endless_work_is_refused(model, question, message):
    with pytest.raises(ModelError, match=message):
        ask({"rows": columns()}, model, question)


@pytest.mark.parametrize("sharing", ["a database", "a connection", "nothing"])
def test_two_threads_get_their_own_answers(connection, sharing):
    first = second = changed(connection)
    if sharing == "a connection":
        second = causaldb.connect(connection, model=MODEL)
    elif sharing == "nothing":
        tables = {name: connection.table(name).to_arrow_table() for name in ("people", "wards")}
        first, second = (causaldb.connect(tables, model=MODEL) for _ in range(2))

    def asked(db, question):
        return [db.effect(question).estimate for _ in range(2)]

    questions = [QUESTION, "Y[P] <= X[P]?"]
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(asked, [first, second], questions))
    assert found == [pytest.approx([first.effect(question).estimate] * 2) for question in questions]


@pytest.mark.parametrize(("scale", "message"), [("1e160", "values beyond"), ("1e-170", "varies too little")])
def test_a_condition_that_cannot_be_squared_is_refused_and_not_ignored(connection, scale, message):
    db = changed(connection, x="{} * " + scale)
    with pytest.raises(DataError, match=message):
        db.test_independence("[Person].T", "[Person].Y", "[Person].X")
    with pytest.raises(DataError, match=message):
        db.discover()


@pytest.mark.parametrize(
    ("call", "meant"),
    [
        (lambda db: db.check(alfa=0.1), "alpha"),
        (lambda db: db.discover(lag=1), "lags"),
        (lambda db: db.refute(QUESTION, estimater="ipw"), "estimator"),
        (lambda db: db.effects([QUESTION], clusters="ward"), "cluster"),
        (lambda db: db.model.draw(lay_out="force"), "layout"),
        (lambda db: causaldb.connect({}, thread=1), "threads"),
    ],
)
def test_a_misspelt_option_gets_the_choices(connection, call, meant):
    with pytest.raises(causaldb.Error, match=f"choose from .*{meant}.* Did you mean {meant}"):
        call(changed(connection))


def test_a_confounder_whose_condition_matches_no_row_is_reported():
    rule = "T[P] <= G[W] WHERE Lives(P, W)\nY[P] <= T[P]\n"
    rule += "T[P] <= X[Q] WHERE {0}\nY[P] <= X[Q] WHERE {0}".format("Lives(P, W), Lives(Q, W), X[Q] >= {0}")
    tables = {"people": columns(), "wards": {"ward": np.arange(40), "g": np.arange(40) % 2}}
    for least, reported in (1, False), (9, True):
        notes = ask(tables, WARDS + rule.format(least), QUESTION).notes
        assert any(note.startswith("No unit has any x[Person]") for note in notes) == reported
