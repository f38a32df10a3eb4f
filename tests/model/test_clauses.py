"""The statements about attributes, and the clauses that ask for more than one contrast."""

from fractions import Fraction

import pytest

from causaldb import ModelError
from causaldb.model import Course, Model, Span, parse_question, parse_questions
from causaldb.plan import make_plan
from tests.model.examples import REVIEWS, RULES, bound

TABLE = """CREATE TABLE data (id INT, year INT, y DOUBLE, a INT, b INT, dose DOUBLE, arm TEXT, m DOUBLE, w DOUBLE,
    dtime INT, death INT, bled DATE, seen DATE, died DATE, near INT, step INT, within INT, "at" INT, stable INT)"""
PANEL = "ENTITY P FROM data KEY id TIME year\n"


@pytest.fixture(scope="module")
def model():
    events = "EVENT Death AT dtime IF death = 1\nEVENT Bleed AT bled UNTIL seen UNLESS died"
    return bound(PANEL + events, TABLE)


@pytest.fixture
def ask(model):
    return lambda text: parse_question(text, model)


@pytest.mark.parametrize(
    ("levels", "doses"),
    [
        ("0 TO 30 STEP 10", (0, 10, 20, 30)),
        ("1 TO -1.5 STEP 1", (1, 0, -1, -1.5)),
        ("0.1 TO 0.4 STEP 0.1", (0.1, 0.2, 0.3, 0.4)),
        ("0 TO 1", ()),
    ],
)
def test_doses(ask, levels, doses):
    assert ask(f"y <= dose FROM {levels}?").doses == ask(f"y <= dose? FROM {levels}").doses == doses


def test_joint_treatments_and_mediators(ask):
    question = ask("y <= a, arm@-1 FROM 'x' TO 'z', b? THROUGH m, ln(dose@-1) AMONG OVERLAP")
    assert [(each.attribute.name, each.lag, each.levels) for each in question.treatments] == [
        ("a", 0, None),
        ("arm", 1, ("x", "z")),
        ("b", 0, None),
    ]
    assert [(each.attribute.in_graph.name, each.lag) for each in question.through] == [("m", 0), ("dose", 1)]
    assert question.clauses == ("AMONG OVERLAP", "a joint treatment", "THROUGH")


def test_a_mediator_in_another_table_needs_no_atoms():
    question = parse_question("Score[S] <= Blind[C]? THROUGH Prestige[A]", bound(REVIEWS + RULES))
    assert (question.through[0].attribute.owner, question.selections) == ("Person", ())


def test_a_scorecard_is_a_question_for_each_response_and_level(model):
    first, second = parse_questions("y, SUM(m[P]) / SUM(w[P] + 1) <= arm FROM 'old' TO EACH? BY b", model)
    assert (second.response.name, second.denominator.name) == ("m", "(w + 1)")
    assert first.arm("it's") == parse_question("y <= arm FROM 'old' TO 'it''s'? BY b", model)


def test_courses(ask):
    assert ask("y[P] <= a[P]? FOR 3 STEPS").course == Course(3)
    question = ask("y[P] <= a[P] FROM 0 TO (m[P] < 350)? WHERE year[P] > 3 FOR 2 STEPS")
    assert (question.levels, question.course.control, question.course.treated.name) == (None, 0, "(m < 350)")
    assert question.attributes == (question.course.treated,)


@pytest.mark.parametrize(
    ("text", "name", "cutoff"), [("m = -0.5", "m", -0.5), ("ln(m) = 2", "ln(m)", 2), ("m = w", "(m - w)", 0)]
)
def test_thresholds(ask, text, name, cutoff):
    question = ask(f"y <= a? NEAR {text} BY b")
    assert (question.near.attribute.name, question.near.cutoff, len(question.by)) == (name, cutoff, 1)


def test_horizons(ask):
    assert ask("death <= a? WHERE b > 0 WITHIN 1826").horizon == Span(1826)
    assert ask("Bleed <= a? WITHIN 2 years").horizon.length == 730.5


def test_the_new_words_are_names_too(ask):
    question = ask("near <= at FROM 0 TO 1? THROUGH step BY within WHERE stable > within NEAR within = 1")
    read = (question.response, question.treatment, question.through[0].attribute, question.near.attribute)
    assert [each.name for each in read] == ["near", "at", "step", "within"]
    text = "ENTITY Event WEIGHT weight\nevent <= amount, if\nweight <= dated\nmissing <= at\nLATENT stable"
    assert len(Model.parse(text).rules) == 4


@pytest.mark.parametrize(
    ("text", "kind", "name"),
    [
        ("ln(y[P])", "real", "ln(y)"),
        ("y <> 3 AND NOT a IN (1, 2)", "boolean", "(y <> 3 AND NOT a IN (1, 2))"),
        ("CASE WHEN a > 0 THEN 'hi' ELSE arm END", "text", "(CASE WHEN a > 0 THEN 'hi' ELSE arm END)"),
        ("bled IS DISTINCT FROM seen + INTERVAL 1 DAY", "boolean", None),
        ("a // 10", "integer", None),
        ("y(P)", "real", "y"),
    ],
)
def test_expressions_are_computed_attributes(ask, text, kind, name):
    for attribute in (
        ask(f"{text} <= b?").response,
        ask(f"m[P] <= b? BY {text} AMONG TREATED").by[0].attribute,
    ):
        assert (attribute.kind, attribute.name) == (kind, name or f"({text})")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y, m <= a?", "scorecard"),
        ("y <= a + b?", "reads several attributes"),
        ("y - y@-1 <= a?", "several items or steps"),
        ("ln(y) <= y?", "both the response"),
        ("ln(arm) <= a?", "cannot be computed"),
        ("ln(dsoe) <= a?", "Did you mean dose"),
        ("y[1] <= a[1]?", "not a key"),
        ("y <= a, a?", "twice"),
        ("y <= a? THROUGH a", "twice"),
        ("y <= a, b? FROM 0 TO 1", "after each treatment"),
        ("y <= arm FROM 'a' TO 'b' STEP 1?", "take numbers"),
        ("y <= dose FROM 0 TO 1 STEP 0?", "above 0"),
        ("y <= dose FROM 0 TO 1e9 STEP 1?", "at most"),
        ("y <= a FROM 0 TO (m < 1)?", "Add FOR"),
        ("y <= a FROM 0 TO (m + 1)? FOR 2 STEPS", "not a condition"),
        ("y <= a? FOR 1.5 STEPS", "whole number"),
        ("y <= a? NEAR m", "NEAR m = 0"),
        ("y <= a? NEAR arm = 0", "is a number"),
        ("y <= a? WITHIN 30", "is not one"),
        ("Death <= a?", "Add WITHIN"),
        ("Death <= a? WITHIN 2 YEARS", "WITHIN 730.5"),
        ("y <= a? AMONG UNTRETED", "Did you mean UNTREATED"),
    ],
)
def test_questions_that_make_no_sense(ask, text, message):
    with pytest.raises(ModelError, match=message):
        ask(text)


STATEMENTS = """
ENTITY P FROM data KEY id TIME year
    WEIGHT Inverse
    DATED seen
DATED a BY bled
ATTRIBUTE Inverse = 1 / w
LATENT Place, Soil STABLE
AMOUNT dose[P]
MISSING m, dose = 999, -1
MISSING arm = 'n/a'
RANDOMIZED b
RANDOMIZED arm 'x' 33%, 'y' 33%, 'z' 33%
EVENT Death[P] AT dtime IF death = 1 UNLESS death = 2
EVENT Bleed AT bled
    UNTIL seen + INTERVAL 1 DAY UNLESS Gone SINCE DATE '2020-01-01'
EVENT Gone AT died UNTIL seen
Death <= a
"""


def test_statements_are_kept_and_written_back():
    model = bound(STATEMENTS, TABLE)
    named = {each.name: each for each in model.schema.attributes}
    assert (model.schema.entities[0].weight, model.schema.entities[0].dated) == ("Inverse", "seen")
    assert (named["a"].dated, named["Soil"].stable, named["dose"].amount) == ("bled", True, True)
    assert (named["m"].missing, named["b"].randomized) == ((999, -1), True)
    assert named["arm"].split == tuple((level, Fraction(1, 3)) for level in "xyz")
    assert (named["death"].reads, named["Bleed"].reads) == (["dtime"], ["Gone", "bled", "seen"])
    assert bound(str(model), TABLE) == model
    unbound = Model.parse(STATEMENTS)
    assert Model.parse(str(unbound)) == unbound
    assert unbound != Model.parse(STATEMENTS.replace("999", "99"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ENTITY P FROM data\nLATENT u STABLE", "no steps"),
        ("ENTITY P FROM data WEIGHT arm", "recorded number"),
        ("ENTITY P FROM data DATED Yes\nATTRIBUTE Yes = a > 0", "DATED takes a date"),
        ("DATED a BY blde", "Did you mean bled"),
        ("AMOUNT a\nCATEGORY a", "both"),
        ("AMOUNT arm", "is a number"),
        ("MISSING y = 'none'", "never 'none'"),
        ("RANDOMIZED arm 'x' 50%, 'y' 40%", "sum to 90%"),
        ("RANDOMIZED arm 'x' 50%, 'x' 50%", "each once"),
        ("LATENT u\nRANDOMIZED a\na <= u", "latent one"),
        ("EVENT E AT dtime", "how long the others were followed"),
        ("EVENT y AT dtime IF death = 1", "another name"),
        ("EVENT E AT dtime UNTIL seen", "must be one too"),
        ("EVENT E AT a > 0 IF a = 1", "a date or a number"),
        ("EVENT E AT dtime IF a = 1 UNLESS death", "UNLESS death = 1"),
    ],
)
def test_statements_that_make_no_sense(text, message):
    with pytest.raises(ModelError, match=message):
        bound(text, TABLE)


def test_clauses_that_are_built_apart_are_refused_together(model):
    with pytest.raises(ModelError, match="both THROUGH and NEAR"):
        make_plan(model, parse_question("y <= a? THROUGH m NEAR w = 0", model))
