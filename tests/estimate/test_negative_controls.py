"""Negative controls see a confounder that the model leaves out, and only that."""

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from benchmarks.coverage.sample import coin

rng = np.random.default_rng(2)
X, FRAIL, *NOISE = rng.normal(size=(4, 1500))
T = coin(rng, X + FRAIL)
END, LEFT = rng.exponential(np.exp(-FRAIL / 2)), rng.uniform(0, 4, 1500)
ROWS = pa.table(
    {"id": rng.permutation(1500), "x": X, "frail": FRAIL, "t": T, "y": T + X + FRAIL + NOISE[0]}
    | {"falls": X + FRAIL + NOISE[1], "time": np.minimum(END, LEFT), "died": END < LEFT}
)


@pytest.mark.parametrize(
    ("causes", "passed"), [("x[P]", False), ("x[P], falls[P]", False), ("x[P], frail[P]", True)]
)
def test_a_control_fails_while_a_confounder_is_left_out(causes, passed):
    model = f"ENTITY Person FROM data KEY id\nt[P] <= {causes}\ny[P] <= t[P], {causes}"
    with causaldb.connect(ROWS, model=model) as db:
        found = db.refute("y[P] <= t[P]?", negative_controls=["falls", "(falls[P] > 1)"])
    assert found.negative_controls.passed is passed and len(found.negative_controls.estimates) == 2
    assert ("seems to affect falls" in str(found)) is not passed
    assert found.to_dict()["negative_controls"]["passed"] is passed


def test_an_event_is_refuted_with_its_censoring():
    question = "Death <= t? WITHIN 2"
    with causaldb.connect(ROWS, model="EVENT Death AT time IF died\nt <= x\nDeath <= t, x") as db:
        found = db.refute(question, negative_controls="falls")
        assert (
            found.effect.estimate == db.effect(question).estimate and found.negative_controls.passed is False
        )
        with pytest.raises(causaldb.ModelError, match="no negative control"):
            db.refute(question, negative_controls="Death")
