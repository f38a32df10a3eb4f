"""Checking one answer, and what a check may suggest."""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import causaldb
from causaldb import Error, Graph, Model
from causaldb.cli import main
from tests.independence import designs

QUESTION = "y <= t?"
LACKING = "t <= z, w\ny <= t"


def study(n=2000, **more):
    """z confounds strongly, and w hardly. The effect is 1."""
    z, w, a, b, e, f = np.random.default_rng(0).normal(size=(6, n))
    t = 1.0 * (z + 0.2 * w + 1.5 * e > 0)
    columns = {"z": z, "w": w, "a": a, "b": a + b, "t": t, "y": t + 0.7 * z + w + f}
    noise = np.random.default_rng(1).normal(size=n)
    return pa.table(columns | {name: make(noise, **columns) for name, make in more.items()})


def check(source, model, question=None, **options):
    with causaldb.connect(source, model=model) as db:
        return db.check(question, **options)


def rules(result):
    return [failure.rule for failure in result.failures]


def test_failures_are_ranked_by_how_far_the_answer_moves():
    result = check(study(), LACKING, QUESTION, estimator="regression")
    assert rules(result) == ["y <= z", "y <= w"]
    assert result.failures[0].effect_size < result.failures[1].effect_size
    for failure in result.failures:
        amended = causaldb.connect(study(), f"{LACKING}\n{failure.rule}").effect(QUESTION, "regression")
        assert failure.effect.estimate == pytest.approx(amended.estimate)
        assert failure.moved == pytest.approx(amended.estimate - result.effect.estimate)


def test_a_false_claim_that_the_answer_does_not_rest_on_is_not_tested():
    model = "t <= z, w\ny <= t, z, w"
    assert rules(check(study(), model)) == ["b <= a"]
    result = check(study(), model, QUESTION)
    assert result.passed and result.tests
    assert all({test.x, test.y} & {"t", "y"} for test in result.tests)


def test_what_follows_the_response_is_never_offered_as_its_cause():
    rows = study(
        after=lambda noise, y, **_: y + noise, high=lambda _, y, **__: y > 1, twice=lambda _, y, **__: 2 * y
    )
    result = check(rows, "t <= z, w\ny <= t, z, w", QUESTION)
    assert result.passed, str(result)
    assert "after <= y" in str(result) and "twice[" in str(result)


def test_a_column_of_a_later_tier_is_no_confounder():
    rows = study(m=lambda noise, t, y, **_: y + t + noise)
    model = "t <= z, w\ny <= t, z, w"
    assert rules(check(rows, model, QUESTION)) == ["y <= m"]
    assert check(rows, model, QUESTION, tiers=["t", "m"]).passed


def test_a_rule_that_takes_the_answer_away_says_so():
    z, e, f = np.random.default_rng(0).normal(size=(3, 2000))
    t = z + 0.01 * e > 0
    (failure,) = check(pa.table({"z": z, "t": t, "y": t + z + f}), "t <= z\ny <= t", QUESTION).failures
    assert (failure.rule, failure.effect) == ("y <= z", None) and str(failure.refusal) in str(failure)


def test_a_confounder_in_another_table_is_named():
    tables = "ENTITY School KEY s\nENTITY Pupil KEY p\nRELATIONSHIP At(Pupil ONCE, School)\n"
    kept = tables + "[Pupil, At, School].z -> [Pupil].t\n[Pupil].t -> [Pupil].y\n"
    removed = "[Pupil, At, School].z -> [Pupil].y"
    data = causaldb.simulate(kept + removed, {"School": 300, "Pupil": 2000}, binary=["t"])
    assert rules(check(data, kept, "y[P] <= t[P]?", hops=2)) == [removed]


def test_a_response_that_is_an_aggregate_is_checked_given_what_is_adjusted_for():
    people = study().select(["z", "w", "t"]).append_column("id", [np.arange(2000)])
    visits = pa.table({"id": np.arange(4000) // 2, "cost": np.repeat(study()["y"], 2) - np.arange(4000) % 2})
    model = """ENTITY P FROM people KEY id\nENTITY V FROM visits\nRELATIONSHIP Of(V, P) FROM visits
    Most[A] = MAX(cost[B]) WHERE Of(B, A)\nt[A] <= z[A], w[A]\nMost[A] <= t[A], w[A]\n"""
    tables, question = {"people": people, "visits": visits}, "Most[A] <= t[A]?"
    (failure,) = check(tables, model, question).failures
    assert failure.rule == "[P].z -> [P].Most" and failure.effect.estimate == pytest.approx(1, abs=0.15)
    assert check(tables, model + failure.rule, question).passed


def test_the_command_the_report_and_the_sql_function(tmp_path, capsys):
    pq.write_table(study(600), tmp_path / "rows.parquet")
    (tmp_path / "model.carl").write_text(LACKING)
    page = tmp_path / "page.html"
    for command, status in (["check"], 1), (["effect", "--check"], 0):
        with pytest.raises(SystemExit) as exit_:
            main([*command, str(tmp_path), QUESTION, "--json", "--report", str(page)])
        assert exit_.value.code == status and "<code>y &lt;= z</code>" in page.read_text()
        page.unlink()
        if status:
            first = json.loads(capsys.readouterr().out)["failures"][0]
    with duckdb.connect() as connection:
        connection.from_arrow(study(600)).create("rows")
        causaldb.register(connection, model=LACKING)
        row = connection.sql("SELECT rule, estimate FROM causal_check('y <= t?')").fetchall()[0]
    assert row == ("y <= z", pytest.approx(first["effect"]["estimate"]))
    with pytest.raises(Error, match="one answer"):
        check(study(200), LACKING).report()


def test_background_knowledge_directs_a_suggestion(tmp_path):
    rows = study().select(["a", "b"])
    (tmp_path / "known.txt").write_text("/knowledge\naddtemporal\n1 b\n2 a*\n")
    for known in (
        {"tiers": ["b", "a"]},
        {"forbidden": "a -> b"},
        {"knowledge": tmp_path / "known.txt"},
        {"context": "b"},
    ):
        assert rules(check(rows, "", **known)) == ["a <= b"]
        assert causaldb.connect(rows).discover(**known).model == causaldb.connect(rows, "a <= b").model
    assert check(rows, "", required="b -> a").passed
    (failure,) = check(rows, "", forbidden="a -- b").failures
    assert failure.rule == failure.hidden_cause and check(rows, failure.rule).passed


def test_undeclared_groups_are_found_by_their_values():
    rng = np.random.default_rng(0)
    group = rng.integers(40, size=2000)
    shared = rng.normal(size=(40, 2)) @ [[1, 0.25], [0, 1]]  # What 40 groups often show by chance.
    x, y = (shared[group] + rng.normal(size=(2000, 2)) / 2).T
    assert not check(pa.table({"x": x, "y": y}), "")
    for column in group, [f"g{each}" for each in group]:
        with causaldb.connect(pa.table({"x": x, "y": y, "c": column})) as db:
            assert db.test_independence("x", "y").effective_units < 100
            assert not {"x <= y", "y <= x"} & set(rules(db.check()))


def test_codes_for_unknown_are_read_as_the_answer_reads_them():
    rows = study()
    coded = np.where(np.arange(2000) % 10, np.round(50 + 8 * rows["z"].to_numpy(), 1), -9)
    result = check(rows.set_column(0, "z", [coded]), "t <= z, w\ny <= t, z, w", QUESTION)
    assert {test.units for test in result.tests if "z" in test.given} == {1800}


def test_dates_order_attributes():
    day = np.datetime64("2020-01-01") + np.random.default_rng(0).integers(900, size=2000)
    rows = study().select(["a", "b"]).append_column("first", [day]).append_column("second", [day + 30])
    assert rules(check(rows, "DATED b BY first\nDATED a BY second")) == ["a <= b"]


def test_a_hidden_cause_is_named_where_no_direction_fits():
    p, q, u, e, f = np.random.default_rng(0).normal(size=(5, 2000))
    rows = pa.table({"p": p, "q": q, "a": p + u + e, "b": q + u + f})
    (failure,) = check(rows, "a <= p\nb <= q").failures
    assert failure.rule.startswith("LATENT") and not failure.oriented
    assert check(rows, f"a <= p\nb <= q\n{failure.rule}").passed
    rows = pa.table({"p": p, "q": q, "a": p + e, "b": q + p + e + f})
    (failure,) = check(rows, "a <= p\nb <= q").failures
    assert (failure.rule, failure.oriented) == ("b <= a", True)


def test_a_hidden_cause_across_tables_can_be_pasted():
    design = designs.shared_parents(np.random.default_rng(0), 1000, effect=1)
    failure = check(design.tables, design.model).failures[0]
    assert check(design.tables, f"{design.model}\n{failure.hidden_cause}").passed


def test_functions_and_copies_are_taken_as_given():
    a, b, e = np.exp(np.random.default_rng(0).normal(size=(3, 1000)) / 3)
    town = np.arange(1000) % 20
    columns = {"total": a + b, "band": np.floor(3 * e), "region": [f"r{each // 4 * 7 % 5}" for each in town]}
    columns |= {"a": a, "b": b, "e": e, "town": [f"t{each}" for each in town], "inches": np.log(b)}
    result = check(pa.table(columns), "")
    assert result.passed, str(result)
    learned = causaldb.connect({"d": pa.table(columns)}).discover()
    pairs = {(rule.cause.name, rule.effect.name) for rule in learned.model.rules}
    assert (
        pairs == {("a", "total"), ("b", "total"), ("e", "band"), ("town", "region")}
        and not learned.unoriented
    )


@pytest.mark.parametrize("seed", range(3))
def test_the_suggestions_together_have_no_cycle(seed):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(400, 9)) @ rng.normal(size=(9, 9))
    rows, model = pa.table(dict(zip("abcdefghi", values.T, strict=True))), "b <= a\nc <= b"
    result = check(rows, model)
    assert len(result.failures) > 6
    amended = Model.parse("\n".join([model, *rules(result)]))
    Graph.of(directed=[(rule.cause.name, rule.effect.name) for rule in amended.rules])  # It refuses a cycle.


@pytest.mark.parametrize(("groups", "stored"), [(40, str), (40, int), (150, str)])
def test_an_unmentioned_column_of_groups_is_found_to_confound(groups, stored):
    rng = np.random.default_rng(0)
    region = rng.integers(groups, size=1500)
    level, (e, f) = rng.normal(size=groups)[region], rng.normal(size=(2, 1500))
    t = 1 * (level + e > 0)
    labels = [f"r{each}" for each in region] if stored is str else region
    result = check(pa.table({"region": labels, "t": t, "y": t + level + f}), "y <= t", QUESTION)
    assert rules(result) == ["y <= region; t <= region"] and result.effect.ci[0] > 1
    assert result.failures[0].effect.estimate == pytest.approx(1, abs=0.2)


def test_the_calendar_is_found_to_confound():
    rows = study().select(["z", "t"])
    z, t = (column.to_numpy() for column in rows.columns)
    day = np.datetime64("2020-01-01") + (100 * z).astype(int)
    y = t + z + np.random.default_rng(1).normal(size=len(z))
    (failure,) = check(pa.table({"day": day, "t": t, "y": y}), "y <= t", QUESTION).failures
    assert failure.rule == "y <= day" and failure.effect.estimate == pytest.approx(1, abs=0.15)


def test_a_confounder_on_the_parent_of_a_parent_is_found():
    rng = np.random.default_rng(0)
    quality, home, whose = rng.normal(size=80), rng.integers(80, size=800), rng.integers(800, size=1600)
    t = 1 * (quality[home] + rng.normal(size=800) > 0)
    tables = {
        "homes": pa.table({"home": np.arange(80), "quality": quality}),
        "people": pa.table({"id": np.arange(800), "home": home, "t": t}),
        "visits": pa.table({"id": whose, "cost": (t + quality[home])[whose] + rng.normal(size=1600)}),
    }
    model = """ENTITY H FROM homes KEY home; ENTITY P FROM people KEY id; ENTITY V FROM visits
    RELATIONSHIP Of(V, P) FROM visits; RELATIONSHIP At(P, H) FROM people; cost[B] <= t[A] WHERE Of(B, A)"""
    (failure,) = check(tables, model, "cost[B] <= t[A]?").failures
    assert failure.rule == "[V, Of, P, At, H].quality -> [V].cost"
    assert failure.effect.estimate == pytest.approx(1, abs=0.2)


def test_what_may_carry_the_effect_is_not_just_offered_for_adjustment():
    coin, e, f = np.random.default_rng(0).normal(size=(3, 1000))
    t = 1 * (coin > 0)
    rows = pa.table({"t": t, "m": t + e, "y": t + e + f})
    result = check(rows, "y <= t", QUESTION, tiers=[["t", "m"], "y"])
    (failure,) = result.failures
    assert (failure.rule, failure.mediator) == ("y <= m", "m <= t") and "m &lt;= t" in result.report()
    both = check(rows, f"y <= t; {failure.rule}; {failure.mediator}", QUESTION)
    assert both.passed and both.effect.estimate == pytest.approx(result.effect.estimate)
    assert check(rows, "y <= t", QUESTION, tiers=["m", "t", "y"]).failures[0].mediator is None
    assert check(rows, "RANDOMIZED t; y <= t", QUESTION).passed


def test_the_rule_for_an_expression_is_written_for_its_column():
    z, e, f = np.random.default_rng(0).normal(size=(3, 1000)) / 2
    rows, model = pa.table({"z": z, "p": np.exp(z + e), "y": np.exp(2 * z + e + f)}), "p <= z; y <= p"
    assert rules(check(rows, model, "ln(y) <= ln(p)?")) == ["y <= z"]


def test_a_stable_latent_explains_what_lasts_from_step_to_step():
    rng = np.random.default_rng(0)
    county, year = np.divmod(np.arange(600), 10)
    place = rng.normal(size=60)[county]
    law = 1 * ((place > 0) & (year >= 5))
    columns = {"county": county, "year": year, "law": law, "jobs": place + law + rng.normal(size=600)}
    tables = {"panel": pa.table(columns | {"other": rng.normal(size=600)})}
    model = """ENTITY County FROM panel KEY county TIME year; LATENT Place[County] STABLE
    law[C] <= Place[C]; jobs[C] <= law[C], Place[C]"""
    for question in None, "jobs[C] <= law[C]? AMONG TREATED":
        result = check(tables, model, question)
        assert result.passed and result.tests, str(result)
    assert not check(tables, model.replace(" STABLE", ""))


def test_a_date_after_the_event_is_no_confounder():
    rng = np.random.default_rng(0)
    t, start = rng.integers(2, size=800), np.datetime64("2020-01-01") + rng.integers(30, size=800)
    wait = np.ceil(rng.exponential(300 - 100 * t)).astype(int)
    stop = start + np.minimum(wait, 400)
    columns = {"t": t, "start": start, "stop": stop, "dead": wait <= 400}
    rows = pa.table(columns | {"billed": stop + rng.integers(1, 30, size=800)})
    result = check(rows, "EVENT D AT stop IF dead SINCE start; D <= t", "D <= t? WITHIN 200 DAYS")
    assert result.passed and [test.y for test in result.tests] == ["start"]
    test = causaldb.connect(pa.table(columns), "EVENT D AT stop IF dead SINCE start").test_independence(
        "D", "t"
    )
    assert test.effective_units > 700
