"""A rule that names a numbered item as a confounder gets fixed effects, however slowly the treatment changes."""

import numpy as np
import pandas as pd
import pytest

import causaldb


@pytest.mark.parametrize("kind", ["an amount", "an amount beside the item's name", "a rare switch"])
def test_the_number_is_a_label(kind):
    rng = np.random.default_rng(0)
    item = np.repeat(np.arange(300), 5)
    level, numbers = rng.normal(size=300)[item], rng.permutation(3000)[item]
    t = level + rng.normal(0, 0.2, 1500)
    if kind == "a rare switch":
        t, numbers = level + rng.normal(0, 0.25, 1500) > 0, item
    rows = pd.DataFrame({"id": numbers, "t": t, "y": t + 3 * level + rng.normal(0, 0.1, 1500)})
    if "name" in kind:
        rows["name"] = [f"route {each}" for each in item]
    with causaldb.connect(rows, model="t <= id\ny <= t, id") as db:
        assert db.effect("y <= t?").estimate == pytest.approx(1, abs=0.1)
