"""A label that no row holds never changes an answer in silence."""

import numpy as np
import pandas as pd
import pytest

import causaldb

CLASSES = "ENTITY P FROM people KEY id; ENTITY Dx FROM log; RELATIONSHIP Of(Dx, P) FROM log\n"


def effect(rules, where=""):
    rng = np.random.default_rng(0)
    columns = {"t": rng.random(120) < 0.5, "y": rng.normal(size=120)}
    people = pd.DataFrame({"id": range(120), "town": ["Bern", "Chur", "Bern", "BERN"] * 30, **columns})
    log = pd.DataFrame({"id": range(60), "code": ["Diabetes", "Asthma"] * 30})
    with causaldb.connect({"people": people, "log": log}, model=CLASSES + rules) as db:
        return db.effect(f"y[A] <= t[A]? {where}")


def confounded_by(test):
    return f"Ill[A] = ANY(D) WHERE Of(D, A), code[D] {test}\nt[A] <= Ill[A]\ny[A] <= t[A], Ill[A]"


@pytest.mark.parametrize(
    ("rules", "where", "meant"),
    [
        (confounded_by("= 'diabetes'"), "", "Diabetes"),
        (confounded_by("IN ('Asthma', 'diabetes ')"), "", "Diabetes"),
        ("ATTRIBUTE hill[P] = 'chur' = town\nt[A] <= hill[A]\ny[A] <= t[A], hill[A]", "", "Chur"),
        ("y[A] <= t[A]", "WHERE town[A] <> 'chur'", "Chur"),
        ("y[A] <= t[A]", "WHERE town[A] = 'Berne'", "Bern"),
    ],
)
def test_a_misspelling_is_refused(rules, where, meant):
    with pytest.raises(causaldb.DataError, match=f"Did you mean '{meant}'"):
        effect(rules, where)


def test_a_label_that_may_only_be_absent_heads_the_notes():
    assert effect(confounded_by("= 'Gout'")).notes[0].startswith("code[Dx] is never 'Gout'")


@pytest.mark.parametrize(
    ("test", "units"), [("= 'BERN'", 90), ("IN ('Bern', 'bern', 'Sion')", 90), ("<> 'unknown'", 120)]
)
def test_spellings_that_rows_hold_and_precautions_pass(test, units):
    found = effect("y[A] <= t[A]", f"WHERE town[A] {test}")
    assert found.units == units and not any("never" in note for note in found.notes)
