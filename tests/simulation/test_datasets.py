import runpy
from pathlib import Path

import pytest
from pyarrow import csv

from causaldb import Model, connect, lifted

DATASETS = Path(__file__).parents[2] / "datasets"


@pytest.mark.parametrize(
    ("name", "question", "effect"),
    [
        ("reviews", "Score[S] <= Prestige[A]? WHERE Submitted(S, C), Blind[C] = 'Single'", 1),
        ("reviews", "Score[S] <= Prestige[A]? WHERE Submitted(S, C), Blind[C] = 'Double'", 0),
        ("terms", "Gpa[S] <= Tutoring[S]?", 0.3),
    ],
)
def test_a_dataset_is_what_its_script_builds(name, question, effect):
    simulation = runpy.run_path(str(DATASETS / name / "build.py"))["simulation"]()
    for table, rows in simulation.items():
        assert csv.read_csv(DATASETS / name / f"{table}.csv") == rows
    assert simulation.truth(question).estimate == pytest.approx(effect)


def test_co_workers_salaries_are_connected_given_the_budgets():
    answer = lifted.separated(
        Model.read(DATASETS / "employees" / "model.carl"),
        "[Employee].Salary",
        "[Employee, Creates, Product, Creates, Employee].Salary",
        given="[Employee, Creates, Product, Funds, BizUnit].Budget",
    )
    assert answer.status == "connected"


def test_skill_raises_salaries_as_the_readme_says():
    with connect(DATASETS / "employees") as db:
        low, high = db.effect("Salary[E] <= Skill[E]?", estimator="regression").ci
    assert 3.6 < low < 5.6 < high


def test_the_roll_out_is_what_its_script_builds_and_gives_its_effects():
    tables, overall, relational = runpy.run_path(str(DATASETS / "rollout" / "build.py"))["simulation"]()
    assert {name: csv.read_csv(DATASETS / "rollout" / f"{name}.csv") for name in tables} == tables
    with connect(DATASETS / "rollout") as db:
        r = db.effect("Sales[S] <= Refitted[S]? AMONG TREATED")
    assert r.ci[0] < overall < r.ci[1] and r.relational.ci[0] < relational < r.relational.ci[1]
