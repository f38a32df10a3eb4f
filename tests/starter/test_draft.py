import duckdb
import numpy as np
import pyarrow as pa
import pytest

from causaldb import Model, connect
from causaldb.backends import open_source
from causaldb.model import bind
from causaldb.starter import starting_model
from tests.cli.running import AUTHORS


def drafted(source):
    """The text, each entity's key, and what each relationship links."""
    backend = open_source(source)
    text = starting_model(backend)
    schema = bind(Model.parse(text), backend).schema
    links = {
        (each.source.name, *role.columns, role.entity)
        for each in schema.relationships
        for index, role in enumerate(each.participants)
        if index != each.own
    }
    return text, {entity.name: entity.key for entity in schema.entities}, links


def test_declared_keys_are_not_guesses():
    connection = duckdb.connect().execute(
        """CREATE TABLE "my ward" (id INT PRIMARY KEY, "a\nb" INT);
        CREATE TABLE stay (id INT PRIMARY KEY, place INT REFERENCES "my ward" (id))"""
    )
    text, keys, links = drafted(connection)
    assert "guess" not in text and keys == {"my ward": ("id",), "stay": ("id",)}
    assert links == {("stay", "place", "my ward")}


def test_small_numbers_are_not_taken_for_keys():
    people = {"id": range(1, 51), "age": range(50, 0, -1), "boss_id": [1, 2] * 25, "CityID": [1, 2] * 25}
    cities = {"id": [1, 2, 3], "size": [1, 1, 2]}
    text, keys, links = drafted({"people": pa.table(people), "cities": pa.table(cities)})
    assert keys == {"people": ("id",), "cities": ("id",)} and links == {("people", "CityID", "cities")}
    assert all("guess" in line for line in text.splitlines() if line[:1].isalpha())


def test_link_tables():
    text, keys, links = drafted(AUTHORS)
    assert keys == {"authors": ("person",), "conferences": ("conf",), "submissions": ("sub",)}
    assert len(links) == 4 and "submitted(submissions BY sub ONCE, conferences BY conf)" in text


def test_flights():
    _, keys, links = drafted(AUTHORS.with_name("flights"))
    assert keys["weather"] == ("origin", "time_hour") and keys["flights"] == ()
    assert {link[1:] for link in links if link[0] == "flights"} == {
        ("carrier", "airlines"),
        ("tailnum", "planes"),
        ("origin", "airports"),
        ("dest", "airports"),
        ("origin", "time_hour", "weather"),
    }


def test_mimic(shared):
    _, keys, links = drafted(shared / "data/mimic3_demo")
    owners = {
        "subject_id": "patients",
        "hadm_id": "admissions",
        "icustay_id": "icustays",
        "cgid": "caregivers",
    }
    owners |= {"itemid": "d_items", "icd9_code": "d_icd_diagnoses"}
    assert all(keys[table] == (key,) for key, table in owners.items())
    assert {link[1:] for link in links} == set(owners.items())


def test_a_thing_without_a_table_is_gathered_from_the_tables_that_name_it():
    tables = {
        "orders": {"customer_id": [*range(1, 61), *range(1, 61), None], "total": [1.5] * 121},
        "calls": {"customer_id": [1, 1, 2, 61]},
        "surveys": {"customer_id": range(1, 21), "income": [2.5] * 20},
        "imports": {"customer_id": [900, 900, 901]},
    }
    source = {name: pa.table(columns) for name, columns in tables.items()}
    text, keys, links = drafted(source)
    assert keys["customer"] == ("customer_id",) and "customer BY customer_id ONCE) FROM surveys" in text
    assert links == {(table, "customer_id", "customer") for table in ("orders", "calls", "surveys")}
    with connect(source, model=text) as db:
        assert sorted(row[0] for row in db.flatten("[customer].customer_id").fetchall()) == [*range(1, 62)]


def test_a_key_of_a_name_and_a_period_and_no_link_to_an_alias():
    names = [f"p{at}" for at in range(40)]
    tables = {
        "people": {"playerID": names, "webID": [*names[:-1], None]},
        "teams": {"yearID": [1, 1, 2, 2], "teamID": list("abab")},
        "games": {"yearID": [1, 1, 2, 2] * 2, "teamID": list("abab") * 2},
        "titles": {"yearID": [1, 1], "teamID": list("aa")},
    }
    _, keys, links = drafted({name: pa.table(columns) for name, columns in tables.items()})
    assert keys["teams"] == ("yearID", "teamID")
    assert links == {(table, "yearID", "teamID", "teams") for table in ("games", "titles")}


def test_codes_unknown_values_dates_and_clusters_are_marked_and_views_left_out():
    connection = duckdb.connect().execute(
        """CREATE TABLE person AS SELECT i AS person_id, if(i % 9 = 0, 999, 20 + i % 60) AS age,
            'school ' || i % 25 AS school, DATE '1980-01-01' + i::INT AS birth_date FROM range(400) r(i);
        CREATE TABLE dx AS SELECT i % 400 AS person_id, 7000 + i % 31 AS concept_id,
            DATE '2020-01-01' + i::INT AS started FROM range(900) r(i);
        CREATE VIEW adults AS FROM person WHERE age > 30"""
    )
    text, keys, _ = drafted(connection)
    schema = bind(Model.parse(text), open_source(connection)).schema
    assert set(keys) == {"person", "dx"} and "left out: adults" in text and "school (25)" in text
    assert (schema.entity("dx").dated, schema.entity("person").dated) == ("started", None)
    assert schema.attribute("person", "age").missing == (999,)
    assert [each.name for each in schema.attributes if each.category] == ["concept_id"]


def test_a_players_year_becomes_an_entity():
    players, years = [f"p{at}" for at in range(30)], [2001] * 30 + [2002] * 30
    tables = {
        "people": {"playerID": players},
        "batting": {"playerID": players * 4, "yearID": years * 2, "hits": [1.5] * 120},
        "salaries": {"playerID": (players * 2)[:45], "yearID": years[:45], "salary": [2.5] * 45},
    }
    source = {name: pa.table(columns) for name, columns in tables.items()}
    text, keys, links = drafted(source)
    assert keys["people_year"] == ("playerID", "yearID")
    assert {(table, "playerID", "yearID", "people_year") for table in ("batting", "salaries")} <= links
    with connect(source, model=text) as db:
        assert len(db.flatten("[people_year].yearID").fetchall()) == 60


@pytest.mark.parametrize("numbers", ["rownames", "Unnamed: 0", "column0", "row_number"])
def test_the_numbers_of_exported_rows_link_nothing(numbers):
    tables = {
        "cohort": {numbers: range(1, 61), "id": range(1, 61), "age": [50.5] * 60},
        "labs": {numbers: range(1, 241), "id": [*range(1, 61)] * 4, "value": [1.5] * 240},
        "events": {numbers: range(1, 91), "id": [*range(1, 46)] * 2, "event": ["a"] * 90},
    }
    source = {name: pa.table(columns) for name, columns in tables.items()}
    _, keys, links = drafted(source)
    assert keys["cohort"] == ("id",) and set(keys) == set(tables)
    assert links == {("labs", "id", "cohort"), ("events", "id", "cohort")}
    assert drafted({"events": source["events"]})[2] == set()


def test_a_panel_gets_its_key_and_time_and_the_suggested_rules_answer():
    rng = np.random.default_rng(0)
    state, year = np.divmod(np.arange(240), 6)
    law = (state < 20) & (year >= 3)
    columns = {"rownames": range(240), "year": 2000.0 + year, "region": state // 10, "state": state}
    panel = pa.table(columns | {"law": law, "jobs": state + year + 2 * law + rng.normal(0, 0.01, 240)})
    for source in {"panel": panel}, {"panel": panel, "states": pa.table({"state": range(40)})}:
        text = drafted(source)[0]
        assert "ENTITY panel FROM panel KEY state TIME year" in text
        rules = text[text.index("--   LATENT") :].replace("--", "")
        model = text + rules.replace("Treatment", "law").replace("Outcome", "jobs")
        with connect(source, model=model) as db:
            assert db.effect("jobs[A] <= law[A]? AMONG TREATED").estimate == pytest.approx(2, abs=0.01)


def test_visits_on_scattered_days_are_no_panel():
    visits = pa.table({"id": [*range(30)] * 3, "day": np.arange(90) % 45})
    assert "TIME" not in drafted(visits)[0]
