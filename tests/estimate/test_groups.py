"""BY, where groups are small or have no events."""

import numpy as np
import pytest

from tests.estimate.asking import ask


def test_small_groups_get_bands_to_paste():
    rng = np.random.default_rng(0)
    t = rng.integers(2, size=200)
    tables = {"rows": {"t": t, "y": t + rng.normal(size=200), "age": rng.integers(18, 40, 200)}}
    (note,) = ask(tables, "y <= t", "y <= t? BY age").notes
    banded = ask(tables, "y <= t", note.split("ask: ")[1])
    assert len(banded.groups) == 2 and not banded.unanswered


@pytest.mark.parametrize("model", ["y <= t", "RANDOMIZED t\ny <= t"])
@pytest.mark.parametrize("always", [0, 1])
def test_no_events_at_all_do_not_rule_out_an_effect(model, always):
    t, old = np.arange(800) % 2, np.arange(800) >= 400
    tables = {"rows": {"t": t, "old": old, "y": np.where(old, np.arange(800) % 7 == 0, always)}}
    alone = ask(tables, model, "y <= t? WHERE NOT old")
    for effect in alone, ask(tables, model, "y <= t? BY old").groups[False]:
        assert effect.ci == pytest.approx((-3.84 / 200, 3.84 / 200), rel=0.1)  # Wilson's, for none in 200.
