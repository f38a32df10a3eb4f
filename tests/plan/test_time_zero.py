"""With a dated treatment: which rows are adjusted for, and the errors of time that the model alone shows."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causaldb import Model, ModelError
from causaldb.model import parse_question
from causaldb.plan import make_plan
from causaldb.plan.order import Order
from causaldb.plan.timeline import timeline
from tests.model.examples import bound

TABLES = """
CREATE TABLE person (id INT, born INT, entered DATE, left_on DATE, died BOOL, y DOUBLE, z INT,
    statin INT, started DATE, smoker INT, asked DATE);
CREATE TABLE era (id INT, day DATE, drug INT, dose DOUBLE);
CREATE TABLE dx (id INT, day DATE, code INT, cost DOUBLE, hour INT);
CREATE TABLE stay (stay INT, id INT, admitted TIMESTAMP, t INT, days DOUBLE)"""
CLASSES = """
ENTITY Person FROM person KEY id; ENTITY Era FROM era DATED day; ENTITY Dx FROM dx DATED day
ENTITY Stay FROM stay KEY stay DATED admitted
RELATIONSHIP Took(Era, Person) FROM era; RELATIONSHIP Had(Dx, Person) FROM dx; RELATIONSHIP Of(Stay, Person) FROM stay
Drug[P] = FIRST(drug[E]) WHERE Took(E, P), drug[E] IN (1, 2)
"""
ASKED = "y[P] <= Drug[P] FROM 1 TO 2?"
EARLIER = "(Had, where day BEFORE time_of(Drug))"
DEATH = "EVENT Death[Person] AT left_on IF died SINCE entered\n"
DATED = "DATED statin[Person] BY started; DATED smoker[Person] BY asked\n"


def planned(text, question=ASKED):
    model = bound(CLASSES + text, TABLES)
    assert bound(str(model), TABLES) == model
    return make_plan(model, parse_question(question, model))


def adjusted(plan):
    return {name for name in plan.to_dict()["adjusted_for"] if not name.startswith("number of")}


@pytest.mark.parametrize(
    "rules",
    [
        "y[P] <= Drug[P], cost[D] WHERE Had(D, P)",
        "Drug[P] <= cost[D] WHERE Had(D, P)\ncost[D] <= Drug[P] WHERE Had(D, P)\ny[P] <= cost[D] WHERE Had(D, P)",
        "drug[E] <= cost[D] WHERE Took(E, P), Had(D, P)\ny[P] <= Drug[P], cost[D] WHERE Had(D, P)",
        "cost[D] <= Drug[P], cost[F] WHERE Had(D, P), Had(F, P)\ny[P] <= cost[D] WHERE Had(D, P)",
        "Later[P] = ANY(D) WHERE Had(D, P), D AFTER Drug[P]\ny[P] <= Drug[P], Later[P], cost[D] WHERE Had(D, P)",
    ],
    ids=["predictor", "confounder and mediator", "rule on the rows", "feedback in time", "a later aggregate"],
)
def test_only_earlier_rows_are_adjusted_for(rules):
    plan = planned(rules)
    assert set(plan.to_dict()["adjusted_for"]) == {f"cost[Dx] {EARLIER}", f"number of Dx {EARLIER}"}
    assert [(c.date.name, c.zero.name) for c in plan.covariates if c.attribute] == [("day", "time_of(Drug)")]


@pytest.mark.parametrize(
    "window",
    [
        "D BEFORE Drug[P]",
        "Drug[P] AFTER D",
        "day[D] < time_of(Drug[P]) - 30",
        "day[D] <= Start[P]",
        "D BEFORE Month[P]",
    ],
)
def test_a_window_is_understood_however_it_is_written(window):
    text = f"""Start[P] = MIN(day[E]) WHERE Took(E, P), drug[E] IN (1, 2)
        ATTRIBUTE Month[Person] = Start - INTERVAL 1 MONTH; ATTRIBUTE Age[Person] = year(Start) - born
        Ulcer[P] = ANY(D) WHERE Had(D, P), {window}
        Drug[P] <= Ulcer[P], Age[P]; y[P] <= Drug[P], Ulcer[P], Age[P]"""
    assert adjusted(planned(text)) == {"Ulcer[Person]", "Age[Person]"}


@pytest.mark.parametrize(
    ("definition", "rules", "question"),
    [
        ("X[Q] = ANY(R) WHERE Had(R, Q)", "Drug[P] <= X[P]; y[P] <= Drug[P], X[P]", ASKED),
        ("X[Q] = LAST(cost[R]) WHERE Had(R, Q)", "y[P] <= Drug[P], X[P]", ASKED),
        ("X[Q] = ANY(R) WHERE Had(R, Q), R BEFORE entered[Q]", "y[P] <= Drug[P]", ASKED + " WHERE X[P]"),
        (
            "X[Q] = FIRST(cost[R]) WHERE Had(R, Q)",
            "ATTRIBUTE G[Person] = year(time_of(X)); y[P] <= Drug[P], G[P]",
            ASKED,
        ),
        ("X[Q] = COUNT(R) WHERE Had(R, Q)", "X[P] <= Drug[P]", "X[P] <= Drug[P] FROM 1 TO 2?"),
        ("X[Q] = AVG(cost[R]) WHERE Had(R, Q)", "cost[D] <= Drug[P] WHERE Had(D, P)", "X[P] <= Drug[P]?"),
    ],
)
def test_a_named_aggregate_is_refused_with_the_window_that_mends_it(definition, rules, question):
    with pytest.raises(ModelError, match=r"Add to the WHERE of X: R (BEFORE|AFTER) Drug") as caught:
        planned(f"{definition}\n{rules}", question)
    window = str(caught.value).rpartition(": ")[2]
    assert planned(f"{definition}, {window}\n{rules}", question).zero.treatment.name == "Drug"


@pytest.mark.parametrize(
    ("text", "question", "joint"),
    [
        ("y[P] <= Drug[P]", ASKED + " WHERE Had(R, P), code[R] = 4", ", "),
        ("cost[D] <= Drug[P] WHERE Had(D, P)", "cost[R] <= Drug[P] FROM 1 TO 2?", " "),
        (DATED + "y[P] <= statin[P]", "y[P] <= statin[P]? BY smoker[P]", " WHERE "),
        (DATED + "smoker[P] <= statin[P]", "smoker[P] <= statin[P]?", " "),
        (DEATH + DATED + "Death[P] <= statin[P]", "Death[P] <= statin[P]? WITHIN 1 YEAR", None),
        (
            DEATH + "Ever[P] = ANY(E) WHERE Took(E, P); Death[P] <= Ever[P]",
            "Death[P] <= Ever[P]? WITHIN 9",
            None,
        ),
        (
            DEATH + "ATTRIBUTE Ever[Person] = Drug IS NOT NULL; Death[P] <= Ever[P]",
            "Death[P] <= Ever[P]? WITHIN 9",
            None,
        ),
    ],
)
def test_a_question_is_refused_with_one_that_is_planned(text, question, joint):
    with pytest.raises(ModelError) as caught:
        planned(text, question)
    offer = str(caught.value).rpartition(": ")[2]
    assert planned(text, question + joint + offer if joint else offer).zero


EVER = "Ever[P] = ANY(E) WHERE Took(E, P), drug[E] = 1{}\nBleed[P] = ANY(D) WHERE Had(D, P), D AFTER entered[P]{}\n"
MONTH = EVER.format(", E WITHIN 30 DAYS AFTER entered[P]", " + 30")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (EVER.format("", ""), "immortal time"),
        (EVER.format(", E WITHIN 31 DAYS AFTER entered[P]", " + 30"), "immortal time"),
        (
            "Ever[P] = LAST(dose[E]) WHERE Took(E, P)\nBleed[P] = ANY(D) WHERE Had(D, P), D AFTER Ever[P]",
            "immortal",
        ),
        (
            "ATTRIBUTE Ever[Person] = coalesce(Drug = 1, false); ATTRIBUTE Bleed[Person] = y",
            "have no date.*landmark",
        ),
        (MONTH + "Ever[P] <= cost[D] WHERE Had(D, P); Bleed[P] <= cost[D] WHERE Had(D, P)", "DATED Ever"),
        (MONTH + "Drug[P] <= code[D] WHERE Had(D, P), D AFTER Drug[P]", "reads no earlier row"),
    ],
)
def test_errors_of_time(text, message):
    with pytest.raises(ModelError, match=message):
        planned(text + "\nBleed[P] <= Ever[P]", "Bleed[P] <= Ever[P]?")


def test_the_rows_that_define_a_treatment_are_not_its_covariates():
    text = MONTH + "ATTRIBUTE Mark[Person] = entered + 30; DATED Ever[Person] BY Mark\n"
    plan = planned(
        text + "Ever[P] <= drug[E] WHERE Took(E, P); Bleed[P] <= Ever[P], drug[E] WHERE Took(E, P)",
        "Bleed[P] <= Ever[P]?",
    )
    assert all("BEFORE Mark" in name and "NOT COALESCE(" in name for name in plan.to_dict()["adjusted_for"])
    assert len(plan.covariates) == 2


def test_a_value_with_a_date_counts_only_where_it_came_first():
    plan = planned(DATED + "statin[P] <= smoker[P]; y[P] <= statin[P], smoker[P]", "y[P] <= statin[P]?")
    assert adjusted(plan) == {"smoker[Person] (where asked BEFORE started)"}


def test_earlier_stays_are_covariates_and_no_cycle():
    text = "t[S] <= days[B] WHERE Of(S, P), Of(B, P); days[S] <= t[S], t[B], days[B] WHERE Of(S, P), Of(B, P)"
    plan = planned(text, "days[S] <= t[S]?")
    assert adjusted(plan) == {
        f"{name}[Stay] (Of, Of, where admitted BEFORE admitted)" for name in ("days", "t")
    }
    assert not plan.peers


def test_an_instrument_keeps_the_time_zero_of_the_treatment():
    text = """LATENT u[Person]; Drug[P] <= u[P], z[P]; z[P] <= born[P]
        y[P] <= Drug[P], u[P], born[P], cost[D] WHERE Had(D, P)"""
    plan = planned(text)
    assert (plan.route, adjusted(plan)) == ("instrument", {"born[Person]", f"cost[Dx] {EARLIER}"})


def test_a_joint_treatment_has_one_time_zero():
    with pytest.raises(ModelError, match="Name Drug first"):
        planned("y[P] <= z[P], Drug[P]", "y[P] <= z[P], Drug[P] FROM 1 TO 2?")
    plan = planned("y[P] <= z[P], Drug[P], cost[D] WHERE Had(D, P)", "y[P] <= Drug[P] FROM 1 TO 2, z[P]?")
    assert adjusted(plan) == {f"cost[Dx] {EARLIER}"}


def test_the_timeline():
    text = """Ulcer[P] = ANY(D) WHERE Had(D, P), D WITHIN 2 WEEKS BEFORE Drug[P]
        Bleed[P] = ANY(D) WHERE Had(D, P), D AFTER Drug[P] + 7, D WITHIN 1 YEAR AFTER Drug[P]
        ATTRIBUTE Year[Person] = year(time_of(Drug))
        Bleed[P] <= Drug[P], Ulcer[P], Year[P], cost[D] WHERE Had(D, P)"""
    assert set(timeline(planned(text, "Bleed[P] <= Drug[P]?"))) == {
        ("Ulcer", "look-back", -14, 0),
        ("cost[Dx]", "look-back", -math.inf, 0),
        ("Bleed", "follow-up", 7, 365.25),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("X[P] = ANY(D) WHERE Had(D, P), D BEFORE died[P]", "died is not a date"),
        ("X[P] = ANY(D) WHERE Had(D, P), D BEFORE born[P]", "a date is not a number"),
        ("X[P] = ANY(D) WHERE Had(D, P), D BEFORE P", "Add DATED"),
        ("X[P] = ANY(D) WHERE Had(D, P), D WITHIN 3 FORTNIGHTS AFTER Drug[P]", "The units are"),
        ("X[P] = ANY(D) WHERE Had(D, P), D WITHIN 3 HOURS AFTER Drug[P]", "holds no date"),
        ("X[P] = ANY(D) WHERE Had(D, P), hour[D] WITHIN 3 DAYS AFTER born[P]", "not a number|WITHIN 3"),
        ("X[P] = ANY(D) WHERE Had(D, P), D BEFORE", "cannot be read"),
        ("X[P] = FIRST(cost[D]) WHERE Had(D, P), D AFTER X[P]", "computed from itself"),
        ("X[D] = FIRST(born[P]) WHERE Had(D, P)", "Person has none"),
        ("X[P] = SUM(DISTINCT cost[D]) WHERE Had(D, P)", "COUNT alone"),
        ("X[P] = SUM(cost[D] * dose[E]) WHERE Had(D, P), Took(E, P)", "Aggregate the others first"),
        ("ATTRIBUTE X[Person] = time_of(born)", "DATED born"),
        ("ATTRIBUTE X[Person] = cost[Dx]", "own item and its parents"),
    ],
)
def test_what_cannot_be_dated(text, message):
    with pytest.raises(ModelError, match=message):
        bound(CLASSES + text, TABLES)


def test_before_and_after_are_names_too():
    model = Model.parse("ENTITY H DATED after\nAfter[H] <= Before[H] WHERE before AFTER after, within > 1")
    assert model.rules[0].pattern.text == "before AFTER after, within > 1"
    assert Model.parse(str(model)) == model


TESTS = st.builds(
    "{}{} {} {} + {}".format,
    st.sampled_from(["", "NOT "]),
    st.sampled_from("abc"),
    st.sampled_from(["<", "<=", ">", ">=", "==", "BEFORE", "AFTER"]),
    st.sampled_from("abc0"),
    st.integers(0, 1),
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(TESTS, min_size=1, max_size=3))
def test_what_is_proved_of_an_order_holds_for_all_numbers(tests):
    model = Model.parse(f"y <= a, b WHERE {', '.join(tests)}")
    order = Order(model)
    (place,) = order.assume(model.rules[0].pattern)
    a, b = (order.value(place, rule.cause) for rule in model.rules)
    python = re.sub(
        "NOT|BEFORE|AFTER", lambda m: {"NOT": "not", "BEFORE": "<", "AFTER": ">"}[m[0]], " and ".join(tests)
    )
    code, grid = compile(python, "", "eval"), [half / 2 for half in range(-8, 9)]
    met = [(x, y) for x in grid for y in grid for z in grid if eval(code, {"a": x, "b": y, "c": z})]
    assert not (order.is_impossible and met)
    if met and not any(test.startswith("NOT") and "==" in test for test in tests):
        assert order.may_exceed(a, b) == any(x > y for x, y in met)
