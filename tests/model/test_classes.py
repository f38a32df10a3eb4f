import pytest

from causaldb import DataError, ModelError
from causaldb.model import Model, Participant
from tests.model.examples import REVIEWS, RULES, TABLES, bound

KEYED = """
CREATE TABLE schools (id INT PRIMARY KEY, budget DOUBLE);
CREATE TABLE clubs (id INT PRIMARY KEY, fee DOUBLE);
CREATE TABLE pupils (id INT PRIMARY KEY, school INT REFERENCES schools, mentor INT REFERENCES pupils, mark INT);
CREATE TABLE joins (pupil INT REFERENCES pupils, club INT REFERENCES clubs, PRIMARY KEY (pupil, club), since INT);
"""
FLIGHTS = """
CREATE TABLE weather (Origin TEXT, hour TIMESTAMP, precip DOUBLE, max_temp DOUBLE, temp DOUBLE);
CREATE TABLE flights (origin TEXT, hour TIMESTAMP, delay DOUBLE);
"""


def test_names_take_the_columns_spelling_and_kinds():
    model = bound(
        REVIEWS
        + RULES
        + "ATTRIBUTE Star[Person] = Senior AND avg_score > 7\nN[A] = COUNT(S) WHERE Author(A, S)"
    )
    kinds = {each.name: each.kind for each in model.schema.attributes_of("Person")}
    assert kinds == {
        "person": "integer",
        "prestige": "boolean",
        "qualification": "integer",
        "name": "text",
        "Senior": "boolean",
        "Star": "boolean",
        "AVG_Score": "real",
        "N": "integer",
    }
    assert model.schema.attribute("Submission", "track").category
    assert model.schema.attribute("Person", "Star").expression.sql() == '"Senior" AND "AVG_Score" > 7'
    assert all(rule.cause.kind or rule.cause.latent for rule in model.rules)
    assert Model.parse(str(model)) == model == bound(str(model))


@pytest.mark.parametrize("by", ["", " BY (origin, hour)", " BY origin, hour"])
def test_a_foreign_key_is_the_row_itself(by):
    model = bound(
        f"ENTITY W FROM WEATHER KEY origin, hour\nENTITY F FROM flights\nRELATIONSHIP At(F, W{by}) FROM Flights",
        FLIGHTS,
    )
    (link,) = model.schema.relationships
    assert model.schema.entity("W").key == ("Origin", "hour")
    assert (link.own, link.participants) == (
        0,
        (Participant("F", (), True), Participant("W", ("origin", "hour"))),
    )
    assert model.schema.attributes_of("At") == ()


def test_foreign_keys_share_their_entitys_time_and_step():
    model = bound(
        "ENTITY P FROM p KEY id TIME t EVERY 2\nENTITY G FROM g KEY g TIME t\nRELATIONSHIP In(P, G) FROM p\n"
        "RELATIONSHIP Twin(P, P BY twin) FROM p SYMMETRIC",
        "CREATE TABLE p (id INT, t INT, g INT, twin INT); CREATE TABLE g (g INT, t INT)",
    )
    assert [(each.own, each.time) for each in model.schema.relationships] == [(0, "t"), (None, "t")]
    assert [each.every.sql() for each in model.schema.entities] == ["2", "2"]
    assert model.schema.attributes_of("Twin") == ()


def test_declared_keys_give_the_schema():
    model = bound("mark[P] <= budget[S], fee[C] WHERE pupils_schools(P, S), joins(P, C)", KEYED)
    assert str(model).splitlines()[:6] == [
        "ENTITY clubs FROM clubs KEY id",
        "ENTITY pupils FROM pupils KEY id",
        "ENTITY schools FROM schools KEY id",
        "RELATIONSHIP joins(pupils BY pupil, clubs BY club) FROM joins",
        "RELATIONSHIP pupils_schools(pupils BY id ONCE, schools BY school) FROM pupils",
        "RELATIONSHIP pupils_pupils(pupils BY id ONCE, pupils BY mentor) FROM pupils",
    ]
    assert len(model.dependencies) == 2
    assert bound("", KEYED).schema == model.schema == bound(str(model), KEYED).schema


def test_a_declared_foreign_key_says_which_column_joins():
    model = bound("ENTITY P FROM pupils\nENTITY S FROM schools\nRELATIONSHIP At(P, S) FROM pupils", KEYED)
    assert [each.columns for each in model.schema.relationship("At").participants] == [("id",), ("school",)]


@pytest.mark.parametrize(
    "text",
    [
        "LATENT u\nwage <= School, u",
        "dag { u [latent] ; school -> wage ; u -> wage }",
        "LATENT u[Man]\nWage[M] <= School[M], u[M]",
    ],
)
def test_one_table(text):
    model = bound(text, "CREATE TABLE men (id INT PRIMARY KEY, wage DOUBLE, school INT)")
    assert (model.schema.entities[0].name, model.schema.entities[0].key) == ("men", ("id",))
    assert sorted(map(str, model.dependencies)) == ["[men].school -> [men].wage", "[men].u -> [men].wage"]


def test_a_written_one_table_model_binds_to_any_one_table():
    text = str(Model.parse("ATTRIBUTE short = lower(men)\nwage <= short"))
    assert (
        bound(text, "CREATE TABLE men (wage DOUBLE, men TEXT)").schema.attribute("Unit", "short").kind
        == "text"
    )


def test_a_column_outranks_an_aggregate_of_its_name():
    text = "ENTITY W FROM weather KEY origin\nRELATIONSHIP Near(W, W BY origin) FROM weather"
    assert bound("ENTITY W FROM weather\nMAX_Temp[W] <= Temp[W]", FLIGHTS).rules[0].aggregate is None
    with pytest.raises(ModelError, match="Use BY on each"):
        bound(text, FLIGHTS)


def test_a_query_as_a_source():
    model = bound("ENTITY P FROM (SELECT person, qualification * 2 AS q -- twice\n FROM authors) KEY person")
    assert [each.name for each in model.schema.attributes] == ["person", "q"]
    assert Model.parse(str(model)) == model


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (REVIEWS.replace("FROM authors", "FROM autors", 1), "line 2, column 24.*Did you mean authors"),
        (REVIEWS.replace("KEY sub", "KEY subb"), "no column subb. Did you mean sub"),
        (REVIEWS.replace(" BY src", ""), "no column sub to join Submission"),
        (REVIEWS.replace(" KEY conf", ""), "Conference has no KEY"),
        (REVIEWS + "Score[S] <= Prestge[A] WHERE Author(A, S)", "line 8, column 13.*Did you mean prestige"),
        (REVIEWS + "ATTRIBUTE Score[Submission] = year", "already has a column"),
        (REVIEWS + "ATTRIBUTE X[Person] = nothing(name)", "cannot be computed"),
        (REVIEWS + "ATTRIBUTE X[Person] = product(person)", "cannot be computed|one row"),
        (REVIEWS + "Score[S] <= Year[S] WHERE jaccard(Track[S])", "cannot be tested"),
        (REVIEWS + 'Score[S] <= Blind[C] WHERE Submitted(S, C), Name[C] = "X"', "single quotes"),
        (REVIEWS + "CATEGORY Name[Person]\nAVG_Name[S] <= Name[A] WHERE Author(A, S)", "AVG needs numbers"),
        (REVIEWS + "LATENT sub[Submission]", "cannot be latent"),
        ("ENTITY S FROM submissions KEY sub TIME year EVERY 1 DAY", "EVERY takes a number"),
        ("ENTITY S FROM (SELECT nothing FROM submissions)", "cannot be read"),
    ],
)
def test_binding_errors(text, message):
    with pytest.raises(ModelError, match=message):
        bound(text)


def test_join_columns_of_different_types():
    with pytest.raises(DataError, match="is text, but it joins") as caught:
        bound(REVIEWS, TABLES.replace("authorship (person INT", "authorship (person TEXT"))
    assert (caught.value.table, caught.value.column) == ("authorship", "person")
