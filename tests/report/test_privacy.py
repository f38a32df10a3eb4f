"""Labels come from the user's rows: a rare one could name a person, and any could drive a terminal."""

import numpy as np
import pyarrow as pa
import pytest

from causaldb import DataError, connect

MODEL = """ENTITY P FROM people KEY id; ENTITY V FROM visits; RELATIONSHIP Of(V, P) FROM visits
t[P] <= town[P], nurse[V] WHERE Of(V, P)
y[P] <= t[P], town[P], nurse[V] WHERE Of(V, P)"""


@pytest.fixture(scope="module")
def effect():
    rng = np.random.default_rng(0)
    town = ["Ann Smith", "Bob Jones", "Bob Jones", *rng.choice(["east", "we\x1b[2Jst\x9b"], 597)]
    t, nurse = rng.integers(0, 2, 600), ["Cy Young", *rng.choice(["day", "night"], 1199)]
    people = pa.table({"id": range(600), "town": town, "t": t, "y": t + rng.normal(size=600)})
    visits = pa.table({"id": [*range(600)] * 2, "nurse": nurse})
    return connect({"people": people, "visits": visits}, MODEL).effect("y[P] <= t[P]? BY town")


def test_a_report_names_no_rare_label(effect):
    page = effect.report()
    assert not any(name in page for name in ("Ann Smith", "Bob Jones", "Cy Young"))
    assert "2 groups of under 10 rows" in page and "east" in page
    assert sum("a rare label" in name for name in effect.diagnostics.balance) == 1
    assert set(effect.unanswered) == {"Ann Smith", "Bob Jones"} and "Cy Young" in effect.sql


def test_control_codes_are_spelled_out(effect):
    for text in str(effect), effect.report(), str(DataError("we\x1b[2Jst\x9b")):
        assert r"we\x1b[2Jst\x9b" in text and "\x1b" not in text
