"""What the planner adjusts for, and what it refuses."""

import pytest

from causaldb import Model, ModelError, NotIdentifiable
from causaldb.model import parse_question
from causaldb.plan import make_plan
from causaldb.plan.route import lag

STAYS = """
ENTITY Stay
ENTITY Event
ENTITY Ward
RELATIONSHIP Charted(Event ONCE, Stay)
RELATIONSHIP In(Stay ONCE, Ward)
ATTRIBUTE T[Stay], Y[Stay], X[Stay], Value[Event], Dose[Event]
"""


def planned(text, question="y <= t?"):
    model = Model.parse(text)
    return make_plan(model, parse_question(question, model))


def names(covariates):
    return {c.attribute.name if c.attribute else f"#{c.route[-1].tail_class}" for c in covariates}


@pytest.mark.parametrize(
    ("text", "causes", "covariates"),
    [
        ("t <= x, z\ny <= t, x, w", {"x"}, {"x", "w"}),
        ("t <= x\nm <= t, w\ny <= m, x\nafter <= y", {"x"}, {"x", "w"}),
        ("LATENT u\nt <= u\nx <= u\ny <= t, x", {"x"}, {"x"}),
        ("LATENT u, v\nt <= u\nc <= u, v\ny <= t, v", set(), set()),
        ("ATTRIBUTE t = dose > 0\ndose <= x\ny <= t, x", {"x"}, {"x"}),
        ("ATTRIBUTE y = delay > 15\nt <= x\ny <= t, x\ndelay <= x", {"x"}, {"x"}),
    ],
    ids=["instrument", "mediator", "latent", "collider", "computed treatment", "computed response"],
)
def test_flat_covariates(text, causes, covariates):
    plan = planned(text)
    assert (names(plan.causes), names(plan.covariates)) == (causes, covariates)


def test_a_confounders_rows_are_counted_and_a_mediators_are_not():
    question = "Y[S] <= T[S]?"
    confounded = STAYS + "T[S] <= Value[E] WHERE Charted(E, S)\nY[S] <= T[S], Value[E] WHERE Charted(E, S)"
    assert names(planned(confounded, question).covariates) == {"Value", "#Event"}
    mediated = STAYS + "Value[E] <= T[S], Dose[E] WHERE Charted(E, S)\nY[S] <= Value[E] WHERE Charted(E, S)"
    plan = planned(mediated, question)
    assert (plan.own, plan.peers, plan.covariates) == ((), (), ())


def test_a_latent_on_a_parent_is_blocked_within_it_unless_peers_share_it():
    text = STAYS + "LATENT U[Ward]\nT[S] <= U[W] WHERE In(S, W)\nY[S] <= T[S], U[W] WHERE In(S, W)\n"
    assert planned(text, "Y[S] <= T[S]?").within.name == "Ward"
    with pytest.raises(NotIdentifiable, match="within each Ward would not do"):
        planned(text + "Y[S] <= T[R] WHERE In(S, W), In(R, W), R != S", "Y[S] <= T[S]?")


def test_an_open_path_is_named():
    with pytest.raises(NotIdentifiable) as caught:
        planned("LATENT u\nt <= u\ny <= t, u")
    assert (caught.value.path, caught.value.measure) == ("t <- u -> y", ("u",))


@pytest.mark.parametrize(
    ("rules", "measure", "advice"),
    [("LATENT u\nw <= u\ny <= t, u", ("u",), "Measuring u"), ("y <= t, w", (), "Ask about w itself")],
)
def test_the_treatment_in_another_form_is_not_offered_for_measuring(rules, measure, advice):
    with pytest.raises(NotIdentifiable, match=f"w is the treatment in another form.*{advice}") as caught:
        planned("ATTRIBUTE t = w > 0\n" + rules)
    assert caught.value.measure == measure


@pytest.mark.parametrize(
    ("text", "question", "message"),
    [
        ("t <= y\ny <= t", "y <= t?", "cycle"),
        ("m <= t\ny <= m", "y <= t? WHERE m > 0", "which t affects"),
        ("m <= t\ny <= m", "y <= t? BY m", "which t affects"),
        ("m <= t\ny <= t, x WHERE m > 0", "y <= t?", "condition on m"),
        ("y <= t", "y <= t? WHERE t = 1", "AMONG TREATED"),
        ("y <= t", "t <= y?", "says that t causes y"),
        ("LATENT u\ny <= u", "y <= u?", "latent"),
        (STAYS + "Y[S] <= X[S]", "Y[S] <= Dose[E]?", "No rule"),
        (STAYS + "Y[S] <= T[S], Y[R] WHERE In(S, W), In(R, W), R != S", "Y[S] <= T[S]?", r"Y\[B\]@-1"),
    ],
)
def test_refusals(text, question, message):
    with pytest.raises(ModelError, match=message):
        planned(text, question)


PERIODS = f"""{STAYS}
ATTRIBUTE Hour[Event], Price[Event]
ATTRIBUTE Cost[Event] = Dose * Price
Before[S] = SUM(Dose[E]) WHERE Charted(E, S), Hour[E] < 24
After[S] = SUM(Dose[E]) WHERE Charted(E, S), Hour[E] >= 24
Bill[S] = SUM(Cost[E]) WHERE Charted(E, S), Hour[E] >= 24
ATTRIBUTE Change[Stay] = After - Before
"""


@pytest.mark.parametrize(
    ("response", "rules", "covariates"),
    [
        ("After", "T[S] <= Before[S]\nAfter[S] <= T[S]", {"Before"}),
        ("Bill", "T[S] <= Before[S]\nBill[S] <= T[S]", {"Before"}),
        ("Change", "T[S] <= Before[S]\nChange[S] <= T[S]", {"Before"}),
        ("After", "After[S] <= T[S], Before[S]", {"Before"}),
        ("After", "After[S] <= T[S], Dose[E] WHERE Charted(E, S), Hour[E] < 24", {"Dose", "#Event"}),
    ],
)
def test_the_rows_under_a_response_are_not_adjusted_for_with_earlier_rows(response, rules, covariates):
    plan = planned(PERIODS + rules, f"{response}[S] <= T[S]?")
    assert names(plan.covariates) == covariates
    assert ">= 24" not in "".join(plan.reasons())


def test_earlier_and_later_rows_share_their_causes():
    text = PERIODS + "LATENT U[Stay]\nT[S] <= U[S], Before[S]\nAfter[S] <= T[S]\n"
    with pytest.raises(NotIdentifiable):
        planned(text + "Dose[E] <= U[S] WHERE Charted(E, S)", "After[S] <= T[S]?")
    with pytest.raises(ModelError, match="if Before is made of earlier rows"):
        planned(text + "Dose[E] <= T[S] WHERE Charted(E, S), Hour[E] >= 20", "Value[E] <= T[S]?")


@pytest.mark.parametrize(
    "rules",
    [
        "T[S] <= Before[S]\nDose[E] <= T[S] WHERE Charted(E, S), Hour[E] >= 24",
        "T[S] <= Before[S]\nDose[E] <= T[S] WHERE Charted(E, S)",
        "Dose[E] <= T[S], Before[S] WHERE Charted(E, S), Hour[E] >= 24",
        "Dose[E] <= T[S], Before[S] WHERE Charted(E, S)",
    ],
)
def test_disjoint_rows_of_one_table_make_no_cycle(rules):
    assert "Before" in names(planned(PERIODS + rules, "After[S] <= T[S]?").covariates)
    with pytest.raises(ModelError, match="cycle"):
        planned(PERIODS.replace("< 24", "<= 24") + rules, "After[S] <= T[S]?")


@pytest.mark.parametrize("later", ["", ", Hour[E] >= 24"])
def test_earlier_rows_of_the_responses_column_may_cause_the_treatment(later):
    rules = f"T[S] <= Dose[E] WHERE Charted(E, S), Hour[E] < 24\nDose[E] <= T[S] WHERE Charted(E, S){later}"
    assert (
        "Dose[Event] (Charted, where Hour < 24)"
        in planned(PERIODS + rules, "After[S] <= T[S]?").to_dict()["adjusted_for"]
    )


def test_a_question_means_the_attribute_that_the_rules_mention():
    plan = planned(STAYS + "ATTRIBUTE Y[Ward], T[Ward]\nY[S] <= T[S] WHERE Stay(S)", "Y[A] <= T[A]?")
    assert plan.outcome.owner == "Stay"


def test_a_rule_for_a_computed_attribute_reaches_its_column():
    plan = planned("LATENT u\nATTRIBUTE big = t > 0\nbig <= age\nage <= u\ny <= big, u")
    assert names(plan.causes) == {"age"}
    text = STAYS + "ATTRIBUTE High[Event] = Value > 9\nHigh[E] <= T[S] WHERE Charted(E, S)"
    assert planned(text, "Value[E] <= T[S]?").own


@pytest.mark.parametrize("question", ["Value[E] <= X[S]?", "Value[E] <= Dose[E]?", "Dose[E] <= X[S]?"])
def test_a_rule_for_an_aggregate_says_nothing_of_single_rows(question):
    text = STAYS + "Total[S] = SUM(Dose[E]) WHERE Charted(E, S)\nTotal[S] <= X[S]\nValue[E] <= Dose[E]\n"
    with pytest.raises(ModelError, match=r"Write that rule for Dose\[Event\] itself"):
        planned(text, question)
    assert planned(text + "Dose[E] <= X[S] WHERE Charted(E, S)", question).exposures


def test_a_response_is_not_adjusted_for_its_parts():
    text = (
        STAYS
        + """ATTRIBUTE Came[Stay], Went[Stay]
        ATTRIBUTE Days[Stay] = Went - Came
        Earlier[S] = COUNT(X[B]) WHERE In(S, W), In(B, W), B != S, Went[B] < Came[S]
        T[S] <= Earlier[S]; Days[S] <= T[S], Earlier[S]"""
    )
    assert names(planned(text, "Days[S] <= T[S]?").covariates) == {"Earlier"}


def test_a_key_is_not_listed_among_the_mediators():
    text = STAYS.replace("ENTITY Event", "ENTITY Event KEY id") + "N[S] = COUNT(E) WHERE Charted(E, S)\n"
    assert planned(text + "N[S] <= T[S]; Y[S] <= N[S]", "Y[S] <= T[S]?").mediators == ("N[Stay]",)


@pytest.mark.parametrize("treatment", ["ATTRIBUTE t[Season] = picks > 0", "ATTRIBUTE t[Season]"])
def test_time_as_a_confounder_does_not_multiply_routes(treatment):
    text = f"""ENTITY Player FROM players KEY player; ENTITY Season FROM seasons KEY player TIME year
        RELATIONSHIP Is(Season, Player BY player) FROM seasons; {treatment}
        t[S] <= y[S], year[S], born[P] WHERE Is(S, P)
        y[S] <= t[S]@-1, y[S]@-1, year[S], born[P] WHERE Is(S, P)"""
    plan = planned(text, "y[S] <= t[S]@-1?")
    assert sorted((c.attribute.name, lag(c.route)) for c in plan.covariates) == [
        ("born", 0),
        ("y", 1),
        ("year", 0),
    ]
