"""The short cuts for sums over peers give what the plain lists of peers give."""

from dataclasses import replace

import numpy as np
import pytest

from causaldb.compiler import layout
from causaldb.inference import covariance
from tests.estimate.asking import PEERS, WARDS, ask, wards

NETWORK = """
ENTITY Person FROM people KEY person
RELATIONSHIP Knows(Person BY a, Person BY b) FROM links
Y[P] <= T[P]
Y[P] <= T[Q] WHERE Knows(P, Q)
"""


@pytest.mark.parametrize("is_timed", [False, True])
@pytest.mark.parametrize("clause", ["", "WHERE X[P] > -0.5", "BY X[P] > 0"])
def test_a_partition_needs_no_list(monkeypatch, is_timed, clause):
    rng, size = np.random.default_rng(0), 1500
    ward, x = rng.integers(120 if is_timed else 350, size=size), rng.normal(size=size)
    t = np.where(rng.random(size) < 0.02, np.nan, rng.logistic(size=size) < x)
    tables, model = wards(ward, x=x, t=t, y=np.nan_to_num(t) + x + rng.normal(size=size)), WARDS
    tables["wards"]["ward"] = tables["wards"]["ward"][2:]
    if is_timed:
        tables["people"] |= {"person": np.arange(size) // 3, "day": np.arange(size) % 3}
        model = model.replace("KEY person", "KEY person TIME day")
    asked = tables, model + PEERS + "T[P] <= X[P]\nY[P] <= X[P]", f"Y[P] <= T[P]? {clause}"
    quick, weights, seen = ask(*asked), layout.weights, []

    def listed(*arguments):
        seen.append(weights(*arguments))
        return replace(seen[-1], is_partition=False)

    monkeypatch.setattr(layout, "weights", listed)
    plain = ask(*asked)
    assert any(each.is_partition for each in seen)
    for name in ("estimate", "std_error"):
        assert quick.tidy()[name].to_pylist() == pytest.approx(plain.tidy()[name].to_pylist(), rel=1e-8)


def test_a_large_network_is_screened_on_a_sample(monkeypatch):
    rng, size = np.random.default_rng(0), 6000
    order = rng.permutation(size)
    a, b = np.tile(order, 2), np.concatenate([np.roll(order, 1), np.roll(order, -1)])
    habit, shock = (each + np.bincount(a, each[b]) for each in rng.normal(size=(2, size)))
    t = 1 * (habit > 0)
    tables = {"people": {"person": np.arange(size), "t": t, "y": t + shock}, "links": {"a": a, "b": b}}
    whole = ask(tables, NETWORK, "Y[P] <= T[P]?")
    monkeypatch.setattr(covariance, "_SCREENED_UNITS", 1000)
    assert ask(tables, NETWORK, "Y[P] <= T[P]?").std_error == pytest.approx(whole.std_error)
    assert whole.std_error > 1.1 * ask(tables, NETWORK, "Y[P] <= T[P]?", cluster=[]).std_error
