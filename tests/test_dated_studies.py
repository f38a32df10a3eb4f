"""Studies on logs of dated rows, from the tables to the answer."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pyarrow import parquet

import causaldb
from causaldb.backends import open_source
from causaldb.model import bind
from causaldb.starter import starting_model

ROOT = Path(__file__).parents[1]
PATIENTS, SHARED = ROOT / "datasets" / "patients", ROOT.parent / "shared" / "data"
real_data = pytest.mark.skipif(not SHARED.exists(), reason="The reference data are not beside the project.")


def effect(source, model, question):
    with causaldb.connect(source, model=model) as db:
        return db.effect(question)


def test_the_example_finds_its_known_effect():
    tables, (old, new) = runpy.run_path(str(PATIENTS / "build.py"))["simulation"]()
    assert all(parquet.read_table(PATIENTS / f"{name}.parquet") == table for name, table in tables.items())
    found = effect(PATIENTS, None, "Bleed[P] <= Drug[P] FROM 1 TO 2?")
    assert found.ci[0] < new - old < found.ci[1] < 0 < found.naive
    assert sum(found.left_out["missing treatment"].values()) == 12_000 - found.units > 2000
    assert "Days from time zero, the date of Drug" in found.report()


def test_init_dates_the_logs():
    backend = open_source(PATIENTS)
    dated = {each.name: each.dated for each in bind(starting_model(backend), backend).schema.entities}
    assert dated == {
        "person": None,
        "drug_era": "drug_era_start_date",
        "condition_occurrence": "condition_start_date",
        "measurement": "measurement_date",
    }


@real_data
def test_eunomia():
    model = """ENTITY Person FROM person KEY person_id
        ENTITY Era FROM drug_era DATED drug_era_start_date; RELATIONSHIP Took(Era, Person) FROM drug_era
        ENTITY Dx FROM condition_occurrence DATED condition_start_date
        RELATIONSHIP Had(Dx, Person) FROM condition_occurrence; CATEGORY condition_concept_id[Dx]
        Drug[P] = FIRST(drug_concept_id[E]) WHERE Took(E, P), drug_concept_id[E] IN (1118084, 1124300)
        Bleed[P] = ANY(D) WHERE Had(D, P), condition_concept_id[D] = 192671, D WITHIN 365 DAYS AFTER Drug[P]
        ATTRIBUTE Age[Person] = year(time_of(Drug)) - year_of_birth
        Drug[P] <= Age[P], gender_concept_id[P], condition_concept_id[D] WHERE Had(D, P)
        Bleed[P] <= Drug[P], Age[P], gender_concept_id[P], condition_concept_id[D] WHERE Had(D, P)"""
    found = effect(SHARED / "eunomia", model, "Bleed[P] <= Drug[P] FROM 1124300 TO 1118084?")
    assert found.estimate == pytest.approx(0.024, abs=0.016 / 2)


@real_data
@pytest.mark.parametrize(
    "times",
    [
        "DATED transplant BY tx_date; EVENT Death AT fu_date IF fustat = 1 SINCE accept_dt",
        "DATED transplant BY wait_time; EVENT Death AT futime IF fustat = 1",
    ],
)
def test_ever_transplanted_at_stanford_is_immortal_time(times):
    source, model = (
        SHARED / "jasa" / "jasa.parquet",
        f"{times}\ntransplant <= age, surgery\nDeath <= transplant, age, surgery",
    )
    with pytest.raises(causaldb.Error, match="immortal time") as caught:
        effect(source, model, "Death <= transplant? WITHIN 365")
    found, rows = effect(source, model, str(caught.value).rpartition(": ")[2]), pd.read_parquet(source)
    left = rows[rows.futime >= 30]
    assert (found.units, found.counts["treated"]) == (len(left), (left.wait_time <= 30).sum())
    assert found.ci[0] < 0 < found.ci[1]


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    x = rng.normal(size=6000)
    drug = np.digitize(x + rng.logistic(size=6000), [-0.5, 1])
    y = x + (drug == 1) * (1 + x) + 5 * (drug == 2) + rng.normal(size=6000)
    started = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, 6000), "D")
    return pd.DataFrame(
        {"id": range(6000), "x": x, "drug": np.array(list("abc"))[drug], "y": y, "started": started}
    )


@pytest.mark.parametrize("where", ["drug IN ('a', 'b')", "drug = 'b' OR drug = 'a'", "drug <> 'c'"])
def test_two_drugs_out_of_many_are_compared_among_their_takers(people, where):
    model, question = "ENTITY Person KEY id\ndrug <= x\ny <= drug, x", "y <= drug FROM 'a' TO 'b'?"
    takers = people[people.drug != "c"]
    found, expected = effect(people, model, f"{question} WHERE {where}"), effect(takers, model, question)
    assert (found.units, found.left_out) == (len(takers), {})
    assert found.estimate == pytest.approx(expected.estimate, abs=0.1 * expected.std_error)
    assert found.estimate == pytest.approx(1 + takers.x.mean(), abs=0.1)


def test_a_level_that_is_compared_cannot_be_left_out(people):
    with pytest.raises(causaldb.ModelError, match="conditions on drug"):
        effect(people, "y <= drug", "y <= drug FROM 'a' TO 'b'? WHERE drug IN ('a', 'c')")


def test_units_without_a_date(people):
    model, rows = "DATED t BY started\nt <= x\ny <= t, x", people.assign(t=people.drug == "b")
    found = effect(rows.assign(started=rows.started.mask(rows.id < 70)), model, "y <= t?")
    assert found.units == 6000 - 70 and any(note.startswith("70 ") for note in found.notes)
    with pytest.raises(causaldb.DataError, match=r"have no date.*landmark"):
        effect(rows.assign(started=rows.started.where(rows.t)), model, "y <= t?")


LOG = (
    "ENTITY Person FROM people KEY id; ENTITY Row FROM log DATED day; RELATIONSHIP Of(Row, Person) FROM log\n"
)


def test_ties_and_rows_of_the_same_date_are_counted(people):
    first = pd.DataFrame({"id": people.id, "day": 10, "kind": 0, "value": (people.drug == "a") * 1.0})
    earlier = first.assign(day=5, kind=1, value=people.x)
    log = pd.concat(
        [
            first,
            first[:30].assign(value=2.0),
            first[30:50],
            earlier,
            earlier[100:140].assign(day=10),
            earlier[:7].assign(day=np.nan),
        ]
    )
    model = """t[P] = FIRST(value[R]) WHERE Of(R, P), kind[R] = 0
        t[P] <= value[R] WHERE Of(R, P), kind[R] = 1; y[P] <= t[P], value[R] WHERE Of(R, P), kind[R] = 1"""
    found = effect({"people": people, "log": log}, LOG + model, "y[P] <= t[P]?")
    assert found.units == 6000 - 30
    assert [note.split(" rows")[0] for note in found.notes if "date" in note] == [
        "In 30 Person",
        "40 Row",
        "7 Row",
    ]


def test_rows_of_the_same_date_count_once_under_an_average(people):
    log = pd.concat([people[["id", "y"]].assign(day=day) for day in (0, 1, 2)])
    model = """DATED t[Person] BY zero; Mean[P] = AVG(y[R]) WHERE Of(R, P), R AFTER t[P]
        y[R] <= t[P], y[Q] WHERE Of(R, P), Of(Q, P)"""
    tables = {"people": people[["id"]].assign(zero=0, t=people.x > 0), "log": log}
    assert any(note.startswith("6,000 Row") for note in effect(tables, LOG + model, "Mean[P] <= t[P]?").notes)


def test_labels_and_dates_as_text(people):
    log = people[["id", "drug"]].assign(day=people.started)
    model = LOG + "Given[P] = FIRST(drug[R]) WHERE Of(R, P); Given[P] <= x[P]; y[P] <= Given[P], x[P]"
    stored = log, log.assign(day=log.day.dt.strftime("%Y-%m-%d"))
    found = [
        effect({"people": people, "log": each}, model, "y[P] <= Given[P] FROM 'a' TO 'b'?") for each in stored
    ]
    assert found[0].estimate == pytest.approx(found[1].estimate) == pytest.approx(1, abs=0.1)


def test_never_is_refused_as_a_missing_value_with_what_mends_it(people):
    tables = {
        "people": people.assign(t=people.drug == "b"),
        "log": pd.DataFrame({"id": range(2000), "day": people.x[:2000]}),
    }
    model = LOG + "First[P] = MIN(day[R]) WHERE Of(R, P)\nSoon[P] <= t[P]\nATTRIBUTE Soon[Person] = "
    with pytest.raises(causaldb.DataError, match="unknown in 4,000") as caught:
        effect(tables, model + "First < 0", "Soon[P] <= t[P]?")
    mended = effect(tables, model + str(caught.value).rpartition(" as ")[2], "Soon[P] <= t[P]?")
    assert mended.units == 6000


def test_a_history_that_holds_the_response_is_refused(people):
    model = """ENTITY Person FROM people KEY id; ENTITY Row FROM log; RELATIONSHIP Of(Row, Person) FROM log
        Bled[P] = ANY(R) WHERE Of(R, P), code[R] = 1, day[R] > 0
        x[P] <= code[R] WHERE Of(R, P){0}; Bled[P] <= x[P], code[R] WHERE Of(R, P){0}"""
    tables = {"people": people, "log": pd.DataFrame({"id": [1], "code": [1], "day": [1]})}
    with (
        causaldb.connect(tables, model=model.format("")) as db,
        pytest.raises(causaldb.ModelError, match="DATED"),
    ):
        db.explain("Bled[P] <= x[P]?")
    with causaldb.connect(tables, model=model.format(", day[R] <= 0")) as db:
        assert db.explain("Bled[P] <= x[P]?").covariates


def test_a_parents_attribute_in_a_computed_one(people):
    log = pd.DataFrame({"id": [0, 1, 1, 9999], "day": [3, 4, 5, 6]})
    model = LOG + "ATTRIBUTE Sum[Row] = day + x; ATTRIBUTE Takes[Row] = drug[Person] = 'c'"
    with causaldb.connect({"people": people, "log": log}, model=model) as db:
        sums = db.flatten("[Person, Of, Row].Sum").order("id").limit(2).fetchall()
        assert db.model.attribute("Row", "Takes").kind == "boolean"
    assert [values for _, values in sums] == [[3 + people.x[0]], [4 + people.x[1], 5 + people.x[1]]]
