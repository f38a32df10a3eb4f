"""Tables as people keep them, and refusals whose advice is pasted back."""

import numpy as np
import pandas as pd
import pytest

import causaldb


def effect(source, model, question):
    with causaldb.connect(source, model=model) as db:
        return db.effect(question)


def advice(source, model, question, after=": "):
    with pytest.raises(causaldb.Error) as caught:
        effect(source, model, question)
    return str(caught.value).rpartition(after)[2]


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    x, t, dose = rng.normal(40, 5, 600), rng.random(600) < 0.5, rng.gamma(4, 10, 600)
    y = t + dose / 20 + rng.normal(size=600)
    columns = {"x": x, "t": t, "dose": dose, "y": y, "state": np.where(y > 3, "it's well", "ill")}
    return pd.DataFrame(
        {"id": range(600), **columns, "days": rng.exponential(dose * 10), "died": rng.random(600) < 0.8}
    )


def test_a_response_of_labels(people):
    model = "state <= t"
    found = effect(people, model, advice(people, model, "state <= t?"))
    means = (people.state != "ill").groupby(people.t).mean()
    assert found.estimate == pytest.approx(means[True] - means[False])


def test_a_named_threshold_of_the_cause(people):
    model = "ENTITY P KEY id\nATTRIBUTE high[P] = dose > 40\ny[A] <= dose[A]"
    asked = advice(people, model, "y[A] <= high[A]? WHERE x[A] > 35")
    assert asked == "y[A] <= (dose[A] > 40)? WHERE x[A] > 35"
    means = people.y[people.x > 35].groupby(people.dose > 40).mean()
    assert effect(people, model, asked).estimate == pytest.approx(means[True] - means[False], abs=0.05)


def test_groups_of_a_measurement(people):
    groups = effect(people, "y <= t", advice(people, "y <= t", "y <= t? BY x")).groups
    assert [each.units for each in groups.values()] == pytest.approx([300, 300], abs=30)


@pytest.mark.parametrize("levels", ["", " FROM 20 TO 50"])
def test_an_event_by_an_amount(people, levels):
    model = "EVENT Death AT days IF died\nDeath <= dose"
    found = effect(people, model, advice(people, model, f"Death <= dose{levels}? WITHIN 200"))
    assert found.counts["treated"] == pytest.approx(300, abs=30) and found.ci[1] < 0


def test_histories_up_to_day_zero_come_before_a_duration(people):
    log = pd.concat(
        pd.DataFrame({"id": people.id[has], "code": code, "day": -people.id[has] % 7 - 6})
        for code, has in (("t", people.t), ("old", people.x > 40))
    )
    rules = "\nEVENT Death[P] AT days IF died\nHad[A] <= Old[A]\nDeath[A] <= Had[A], Old[A]"
    flat = "ENTITY P FROM people KEY id; ATTRIBUTE Had[P] = t; ATTRIBUTE Old[P] = x > 40"
    logged = """ENTITY P FROM people KEY id; ENTITY Dx FROM log DATED day; RELATIONSHIP Of(Dx, P) FROM log
        Had[A] = ANY(D) WHERE Of(D, A), code[D] = 't', day[D] <= 0
        Old[A] = ANY(D) WHERE Of(D, A), code[D] = 'old', day[D] <= {}"""
    tables, question = {"people": people, "log": log}, "Death[A] <= Had[A]? WITHIN 200"
    expected = effect(tables, flat + rules, question).estimate
    assert effect(tables, logged.format(0) + rules, question).estimate == pytest.approx(expected, abs=1e-3)
    with pytest.raises(causaldb.ModelError, match="may come after"):
        effect(tables, logged.format(30) + rules, question)


def quarters(spelling):
    rng = np.random.default_rng(0)
    shop, step = np.divmod(np.arange(240), 8)
    times = [spelling.format(y=2010 + at // 4, q=at % 4 + 1, m=at % 4 * 3 + 1) for at in step]
    t = (shop < 15) & (step >= 3 + shop % 3)
    return pd.DataFrame({"shop": shop, "at": times, "t": t, "y": shop + t * step + rng.normal(size=240)})


PANEL = "ENTITY S KEY shop TIME at {}\nLATENT u[S] STABLE\nt <= u\ny <= t, u"


@pytest.fixture(scope="module")
def by_number():
    rows = quarters("{y}{q}").astype({"at": int})
    return effect(rows, PANEL.format(""), "y <= t? AMONG TREATED")


@pytest.mark.parametrize(
    "spelling", ["{y}Q{q}", "{y}-q{q}", "Q{q}{y}", "Q{q} {y}", "{y}-{m:02}", "{y}m{m}", "{m:02}/{y}"]
)
def test_quarters_and_months_as_text(by_number, spelling):
    found = effect(quarters(spelling), PANEL.format(""), "y <= t? AMONG TREATED")
    assert (found.estimate, found.std_error) == pytest.approx((by_number.estimate, by_number.std_error))


def test_a_hole_in_times_that_are_text():
    rows, model = quarters("{y}Q{q}"), "ENTITY S KEY shop TIME at {}\ny[A] <= t[A]@-1"
    rows = rows[rows["at"] != rows["at"][2]].assign(t=np.random.default_rng(0).random(210) < 0.5)
    every = advice(rows, model.format(""), "y[A] <= t[A]@-1?")
    assert effect(rows, model.format(every), "y[A] <= t[A]@-1?").units == 30 * 5


LOG = "ENTITY P FROM people KEY id; ENTITY Row FROM log{}; RELATIONSHIP Of(Row, P) FROM log\n"


@pytest.mark.parametrize("end", ["day[R] < 0", "R BEFORE dose[A]"])
def test_a_treatment_without_a_date(people, end):
    log = pd.concat(
        pd.DataFrame({"id": people.id[has], "code": code, "day": -1})
        for code, has in ((1, people.t), (2, people.x > 40))
    )
    model = f"""{LOG.format(" DATED day")}y[A] <= Had[A], Old[A]; Had[A] <= Old[A]
        Had[A] = ANY(R) WHERE Of(R, A), code[R] = 1, {end}; Old[A] = ANY(R) WHERE Of(R, A), code[R] = 2, {end}"""
    tables, question = {"people": people, "log": log}, "y[A] <= Had[A]?"
    found = effect(tables, model + advice(tables, model, question, after="decided:"), question)
    assert found.estimate == pytest.approx(effect(people, "y <= t, x", "y <= t?").estimate, abs=0.02)


@pytest.mark.parametrize("dated", ["", " DATED day"])
def test_earlier_rows_of_a_column_as_the_cause_of_later_ones(people, dated):
    early = people.x + people.dose / 10
    amounts = {1: early, 2: 2 * early + 3 * people.x + people.y - people.dose / 20}
    log = pd.concat(pd.DataFrame({"id": people.id, "day": day, "paid": amounts[day]}) for day in amounts)
    model = """Early[A] = SUM(paid[R]) WHERE Of(R, A), day[R] < 2; Late[A] = SUM(paid[R]) WHERE Of(R, A), day[R] > {}
        Early[A] <= x[A]; Late[A] <= Early[A], x[A]"""
    tables, model = {"people": people, "log": log}, LOG.format(dated) + model.replace("> {}", ">= {}")
    assert effect(tables, model.format(2), "Late[A] <= Early[A]?").estimate == pytest.approx(2, abs=0.06)
    with pytest.raises(causaldb.Error):
        effect(tables, model.format(1), "Late[A] <= Early[A]?")


def test_an_aggregate_without_its_link(people):
    with pytest.raises(causaldb.ModelError, match=r"WHERE Link\(R, A\)"):
        causaldb.connect({"people": people, "log": people}, model=LOG.format("") + "All[A] = SUM(y[R])")


@pytest.mark.parametrize("question", ["y <= t?;", "y <= t? AMONG UNTREATED ;", "y <= t AMONG UNTREATED?"])
def test_a_clause_is_added_to_a_question_however_it_ends(people, question):
    rows, model = people.assign(t=people.t & (people.x > 40)), "t <= x\ny <= t, x"
    asked = advice(rows, model, question)
    assert asked == "y <= t? AMONG TREATED" and effect(rows, model, asked).counts["treated"] == rows.t.sum()
