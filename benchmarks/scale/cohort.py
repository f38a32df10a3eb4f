"""A new-user study on logs in the OMOP layout: 1M patients, and 200M dated rows in no particular order."""

from benchmarks.scale.workload import Workload, rows

DAYS = 3650
_FIRST_DRUG = """
    SELECT person_id, min(start_date) AS start, arg_min(drug, start_date) AS drug
    FROM drug_era WHERE drug IN (1, 2) GROUP BY person_id"""


def _log(name, count, people, stream, columns):
    return f"""
    CREATE TABLE {name} AS
    SELECT (bits(i, {stream}) % {people})::INT AS person_id,
           DATE '2010-01-01' + (bits(i, {stream + 1}) % {DAYS})::INT AS start_date, {columns}
    FROM range({count}) r(i);"""


def _cohort(scale):
    people = rows(1_000_000, scale, 2000)
    code = "3 + floor(5000 * pow(uniform(i, {}), 4))::INT"
    return f"""
    CREATE TABLE person AS
    SELECT i::INT AS person_id, 1930 + (bits(i, 0) % 50)::INT AS year_of_birth, coin(i, 1, 0) AS male
    FROM range({people}) r(i);
    {_log("drug_era", 39 * people, people, 10, code.format(12) + " AS drug")}
    {_log("condition_occurrence", 80 * people, people, 20, code.format(22) + " AS condition")}
    {_log("measurement", 80 * people, people, 30, code.format(32) + " AS concept, centred(i, 33) AS value")}
    CREATE TEMP TABLE started AS
    SELECT person_id, DATE '2012-01-01' + (bits(person_id, 2) % 2500)::INT AS start,
           0.02 * (year(start) - year_of_birth - 60) + 0.3 * male + 0.5 * coalesce(ulcer < start, false)::INT AS risk,
           coin(person_id, 3, risk - 0.5) AS t
    FROM person LEFT JOIN (SELECT person_id, min(start_date) AS ulcer FROM condition_occurrence
                           WHERE condition = 5 GROUP BY person_id) USING (person_id);
    INSERT INTO drug_era SELECT person_id, start, 1 + t FROM started;
    INSERT INTO condition_occurrence
    SELECT person_id, start + 1 + (bits(person_id, 4) % 365)::INT, 1 FROM started
    WHERE uniform(person_id, 5) < 0.15 + 0.05 * t + 0.1 * risk;
    SELECT 0.05"""


COHORT = Workload(
    _cohort,
    gigabytes=2,
    model="""
    ENTITY Person FROM person KEY person_id
    ENTITY Era FROM drug_era DATED start_date
    ENTITY Dx FROM condition_occurrence DATED start_date
    ENTITY Lab FROM measurement DATED start_date
    RELATIONSHIP Took(Era, Person) FROM drug_era
    RELATIONSHIP Had(Dx, Person) FROM condition_occurrence
    RELATIONSHIP Of(Lab, Person) FROM measurement
    Started[P] = FIRST(drug[E]) WHERE Took(E, P), drug[E] IN (1, 2)
    Ulcer[P] = ANY(D) WHERE Had(D, P), condition[D] = 5, D BEFORE Started[P]
    Visits[P] = COUNT(D) WHERE Had(D, P), D WITHIN 365 DAYS BEFORE Started[P]
    Bleed[P] = ANY(D) WHERE Had(D, P), condition[D] = 1, D WITHIN 365 DAYS AFTER Started[P]
    ATTRIBUTE Age[Person] = year(time_of(Started)) - year_of_birth
    Started[P] <= Age[P], male[P], Ulcer[P], Visits[P], value[L] WHERE Of(L, P), concept[L] = 3
    Bleed[P] <= Started[P], Age[P], male[P], Ulcer[P], Visits[P], value[L] WHERE Of(L, P), concept[L] = 3
    """,
    question="Bleed[P] <= Started[P] FROM 1 TO 2?",
    unit_table=f"""
    WITH started AS MATERIALIZED ({_FIRST_DRUG})
    SELECT person_id, drug, year(start) - year_of_birth AS age, male, ulcer, visits, bleed, lab, labs
    FROM person JOIN started USING (person_id)
    LEFT JOIN (SELECT person_id, bool_or(condition = 5 AND start_date < start) AS ulcer,
                      count(*) FILTER (start_date < start AND start_date >= start - 365) AS visits,
                      bool_or(condition = 1 AND start_date > start AND start_date <= start + 365) AS bleed
               FROM condition_occurrence JOIN started USING (person_id) GROUP BY person_id) USING (person_id)
    LEFT JOIN (SELECT person_id, avg(value) AS lab, count(*) AS labs
               FROM measurement JOIN started USING (person_id)
               WHERE concept = 3 AND start_date < start GROUP BY person_id) USING (person_id)""",
    memory_limit="1GB",
    peak_megabytes=2000,
    budget=lambda sql: 1.5 * sql + 5,
)
