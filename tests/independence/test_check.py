import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import causaldb
from causaldb import DataError, Error, Graph, graph
from causaldb.cli import main
from causaldb.independence.implied import candidates, claims, own
from tests.independence import designs

PAPERS = """
ENTITY Person FROM people KEY person
ENTITY Paper FROM papers KEY paper
ENTITY Venue FROM venues KEY venue
RELATIONSHIP Author(Person, Paper) FROM authors
RELATIONSHIP Sent(Paper ONCE, Venue) FROM sent
"""
PANEL = "ENTITY Student FROM terms KEY id TIME term\n"
# Each case: the model, the rule to remove, what it should be named as, and how to simulate.
CASES = {
    "a latent, a label, a boolean and an aggregate": (
        PAPERS
        + """LATENT Quality[Paper]
        Famous[A] <= Skill[A] WHERE Person(A)
        Quality[P] <= Skill[A] WHERE Author(A, P)
        Score[P] <= Quality[P], Famous[A] WHERE Author(A, P)
        Cited[P] <= Quality[P]
        Best[A] = MAX(Score[P]) WHERE Author(A, P)""",
        "Score[P] <= Kind[V] WHERE Sent(P, V)",
        "[Paper, Sent, Venue].Kind -> [Paper].Score",
        {"binary": ["Famous"], "labels": {"Kind": ["open", "single", "double"]}},
    ),
    "a condition, a sum, an extreme and a computed attribute": (
        PAPERS
        + """ATTRIBUTE Age[Person], Skill[Person], Pages[Paper]
        ATTRIBUTE Senior[Person] = Age > 0.3
        Skill[A] <= Senior[A]
        Score[P] <= Skill[A] WHERE Author(A, P), Age[A] > 0
        Pages[P] <= Age[A] WHERE Author(A, P)""",
        "Pay[A] <= Score[P] WHERE Author(A, P)",
        "[Person, Author, Paper].Score -> [Person].Pay",
        {
            "equations": {
                "Score": lambda c: c.sum("Skill") + c.noise,
                "Pages": lambda c: c.max("Age") + c.noise,
            }
        },
    ),
    "time": (
        PANEL + "Gpa[S] <= Gpa[S]@-1, Hours[S]\nHours[S] <= Hours[S]@-1\nMood[S] <= Gpa[S]",
        "Hours[S] <= Mood[S]@-1",
        "[Student, Student@-1].Mood -> [Student].Hours",
        {"size": 300},
    ),
    "friends": (
        "ENTITY Person FROM people KEY id\nRELATIONSHIP Friend(Person BY a, Person BY b) SYMMETRIC FROM friends\n"
        "ATTRIBUTE X[Person], T[Person], Y[Person]\nT[A] <= X[A]\nY[A] <= T[A], X[A]",
        "Y[A] <= T[B] WHERE Friend(A, B), A != B",
        "[Person, Friend, Person].T -> [Person].Y",
        {"binary": ["T"], "coefficients": {"Y <= T[B]": 2}},
    ),
    "a collider on one table": (
        "c <= a\nd <= c",
        "c <= b",
        "c <= b",
        {"equations": {"c": lambda c: c["a"] + c["b"] ** 2 + c.noise}},
    ),
}


def check(source, model, **options):
    with causaldb.connect(source, model=model) as db:
        return db.check(**options)


def chain(n=1000, direct=0.0, seed=0):
    a, b, c = np.random.default_rng(seed).normal(size=(3, n))
    return {"a": a, "b": a + b, "c": a + b + direct * a + c}


@pytest.mark.parametrize(("kept", "removed", "named", "options"), CASES.values(), ids=CASES)
def test_a_true_model_passes_and_a_missing_rule_is_named(kept, removed, named, options):
    simulation = causaldb.simulate(f"{kept}\n{removed}", **{"size": 1200, **options})
    true = check(simulation, f"{kept}\n{removed}", hops=2)
    assert true.passed, str(true)
    assert true.tests
    (failure,) = check(simulation, kept, hops=2).failures
    assert failure.rule == named
    assert check(simulation, f"{kept}\n{failure.rule}", hops=2).passed


@pytest.mark.parametrize("seed", range(25))
def test_every_claim_about_a_flat_model_with_latents_is_a_separation(seed):
    rng, names = np.random.default_rng(seed), list("abcdefgh")
    edges = [(a, b) for a in names for b in names if a < b and rng.random() < 0.3]
    latent = list(rng.choice(names, 2, replace=False))
    observed = [name for name in names if name not in latent]
    text = "\n".join([f"LATENT {', '.join(latent)}", *(f"{b} <= {a}" for a, b in edges)])
    with causaldb.connect(pa.table({name: [1.0] for name in observed}), model=text) as db:
        model = db.model
    recorded = [each for each in model.schema.attributes if not each.latent]
    cls, dag = recorded[0].owner, Graph.of(names, edges)
    found = list(claims(model, [own(model, a) for a in recorded], {cls: candidates(model, cls, recorded, 0)}))
    assert found
    for claim in found:
        assert graph.separated(dag, claim.effect.name, claim.cause.name, [z.name for z in claim.given])


def test_a_cause_of_a_latent_is_named_as_such():
    kept = "LATENT u\na <= u\nb <= u\nc <= u"
    (failure,) = check(causaldb.simulate(kept + "\nu <= x", 1500), kept).failures
    assert "u <= x" in (failure.rule, *failure.alternatives)


def test_a_direction_that_the_data_cannot_tell_is_said_to_be_open():
    (failure,) = check(pa.table(chain()), "c <= b").failures
    assert (failure.rule, failure.alternatives, failure.equivalent) == ("b <= a", ("a <= b",), "a <= b")
    assert "No test of independence can tell it from its reverse: a <= b" in str(failure)


@pytest.mark.parametrize("cause", ["uniform", "exponential", "lognormal"])
def test_noise_that_is_not_gaussian_outweighs_the_order_of_the_columns(cause):
    rng = np.random.default_rng(0)
    x = getattr(rng, cause)(size=1500)
    (failure,) = check(pa.table({"y": x + rng.normal(0, x.std(), 1500), "x": x}), "").failures
    assert (failure.rule, failure.equivalent) == ("y <= x", "x <= y")


def test_a_yes_or_no_cause_is_not_taken_for_the_effect():
    rng = np.random.default_rng(0)
    t = rng.random(1000) < 0.5
    (failure,) = check(pa.table({"t": t, "y": 3 * t + rng.normal(size=1000)}), "").failures
    assert (failure.rule, failure.equivalent) == ("y <= t", "t <= y")


def test_a_sampled_class_competes_fairly_with_a_whole_one():
    design = designs.shared_parents(np.random.default_rng(0), 10_000, effect=1)
    failure = check(design.tables, design.model, units=1000).failures[0]
    assert (failure.rule, failure.equivalent) == ("[Unit, Within, Parent].x -> [Unit].y", None)


def test_a_latent_that_affects_nothing_is_the_first_suspect():
    kept = "LATENT u\nu <= x"
    (failure,) = check(causaldb.simulate(kept + "\ny <= u", 500), kept).failures
    assert failure.rule == "y <= u"
    assert "y <= x" in failure.alternatives


def test_columns_that_are_not_compared_are_noted():
    columns = dict(zip("abwxyz", np.random.default_rng(0).normal(size=(6, 200)), strict=True))
    assert "4 columns that the model does not mention" in str(check(pa.table(columns), "b <= a"))


def test_feedback_leaves_the_claims_that_it_does_not_touch():
    model = CASES["friends"][0]
    result = check(causaldb.simulate(model, 500), model + "\nY[A] <= Y[B] WHERE Friend(A, B), A != B", hops=2)
    assert result.passed
    assert result.tests
    assert not any(test.x.endswith(".Y") for test in result.tests)


def test_a_trivial_departure_is_listed_and_passes():
    rows = pa.table(chain(60_000, direct=0.04))
    result = check(rows, "b <= a\nc <= b", units=60_000)
    assert result.passed
    assert [(test.x, test.y) for test in result.minor] == [("c", "a")]
    assert not check(rows, "b <= a\nc <= b", units=60_000, min_effect=0)


def test_failures_come_largest_first():
    w, x, y, z = np.random.default_rng(0).normal(size=(4, 2000))
    result = check(pa.table({"w": w, "x": x + 0.3 * w, "y": y, "z": z + y}), "")
    assert [failure.rule for failure in result.failures] == ["z <= y", "x <= w"]


def test_keys_names_constants_and_amounts_in_text_raise_no_alarm():
    columns = chain()
    rank = columns["a"].argsort().argsort()
    columns |= {"row_id": rank, "name": [f"n{at}" for at in rank], "one": np.ones(1000)}
    columns["weight"] = [f"{each:.1f} kg" for each in 70 + columns["a"]]
    result = check(pa.table(columns), "b <= a\nc <= b")
    assert result.passed, str(result)
    assert "weight" in result.skipped[0]


def test_a_model_that_claims_nothing_says_so():
    result = check(pa.table(chain()), "b <= a\nc <= a, b")
    assert (result.passed, result.tests) == (True, ())
    assert "implies no independence" in str(result)


def test_too_few_rows_and_bad_options_are_refused():
    with pytest.raises(DataError, match="needs 20 units"):
        check(pa.table(chain(8)), "b <= a\nc <= b")
    for option in ({"alpha": 0}, {"min_effect": 2}, {"hops": -1}, {"units": 3}, {"random_state": "x"}):
        with pytest.raises(Error, match=next(iter(option))):
            check(pa.table(chain()), "b <= a", **option)


@pytest.mark.parametrize(("direct", "status"), [(0, 0), (1, 1)])
def test_the_command_and_the_sql_function(direct, status, tmp_path, capsys):
    rows = pa.table(chain(direct=direct))
    pq.write_table(rows, tmp_path / "rows.parquet")
    (tmp_path / "model.carl").write_text("b <= a\nc <= b")
    with pytest.raises(SystemExit) as exit_:
        main(["check", str(tmp_path), "--json"])
    assert exit_.value.code == status
    assert [failure["rule"] for failure in json.loads(capsys.readouterr().out)["failures"]] == [
        "c <= a"
    ] * status
    with duckdb.connect() as connection:
        connection.from_arrow(rows).create("rows")
        causaldb.register(connection, model="b <= a\nc <= b")
        assert connection.sql("SELECT rule FROM causal_check()").fetchall() == [("c <= a",)] * status


def test_a_model_does_not_pass_on_columns_without_values():
    empty = pa.nulls(100, pa.float64())
    db = causaldb.connect(pa.table(dict.fromkeys("abc", empty)), model="b <= a; c <= b")
    with db, pytest.raises(causaldb.DataError, match="has no values"):
        db.check()
