"""Long tables of child rows are profiled too."""

import numpy as np
import pytest

from causaldb.frames import sampling
from tests.estimate.asking import ask

MODEL = """
ENTITY Stay FROM stays KEY stay
ENTITY Reading FROM readings
RELATIONSHIP Of(Reading, Stay) FROM readings
T[S] <= Value[R] WHERE Of(R, S)
Y[S] <= T[S], Value[R] WHERE Of(R, S)
"""


@pytest.mark.parametrize("stride", [1, 31])
def test_a_code_for_unknown_is_found_among_some_parents(monkeypatch, stride):
    monkeypatch.setattr(sampling, "PROFILED_ROWS", 1000)
    monkeypatch.setattr(sampling, "_FEWEST_ROWS", 1000)
    rng, size = np.random.default_rng(0), 3200
    level, stay = rng.normal(size=size), np.arange(size * 12) // 12
    t = 1 * (rng.logistic(size=size) < level)
    stays = {"stay": np.arange(size) * stride, "t": t, "y": t + level + rng.normal(size=size)}
    value, is_unknown = level[stay] + rng.normal(size=len(stay)) / 9, rng.random(len(stay)) < 0.05
    coded, empty = (
        ask(
            {"stays": stays, "readings": {"stay": stay * stride, "value": np.where(is_unknown, code, value)}},
            MODEL,
            "Y[S] <= T[S]?",
        )
        for code in (9999, np.nan)
    )
    assert any("is 9999 in" in note for note in coded.notes)
    assert coded.estimate == pytest.approx(empty.estimate, abs=empty.std_error / 10)
