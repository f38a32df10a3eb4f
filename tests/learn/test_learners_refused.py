"""What a user is told when a scikit-learn learner cannot be used."""

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import causaldb
from tests.estimate.asking import ask


@pytest.mark.parametrize(
    ("learner", "said"),
    [
        (Ridge, r"Ridge\(\)"),
        (make_pipeline(make_column_transformer((StandardScaler(), ["x"])), Ridge()), "without column names"),
        (make_pipeline(OneHotEncoder(), Ridge()), "could not predict"),
    ],
)
def test_the_cause_is_named(learner, said):
    x, y = np.random.default_rng(0).normal(size=(2, 100))
    with pytest.raises(causaldb.ModelError, match=said):
        ask(
            {"rows": {"x": x, "t": np.arange(100) % 2, "y": y}}, "y <= t, x", "y <= t?", outcome_model=learner
        )
