import numpy as np
import pytest

from benchmarks.coverage import panels
from tests.estimate.asking import ask


def effect(design):
    sample = design(np.random.default_rng(0))
    return ask(sample.tables, sample.model, sample.question)


@pytest.mark.parametrize(
    ("design", "words"),
    [
        (panels.growing_effects, ["difference in differences", "steps since t began", "parallel trends"]),
        (panels.one_treated_item, ["The synthetic control", "Weight in the synthetic control"]),
        (panels.sharp_threshold, ["The jump at the threshold", "compliers"]),
    ],
)
def test_the_report_draws_each_design(design, words):
    page = effect(design).report()
    assert [word for word in words if word not in page] == []


def test_the_bars_are_the_donors_and_the_gap_is_the_curve():
    r = effect(panels.one_treated_item)
    assert [bar.get_width() for bar in r.plot("donors").axes[0].patches] == list(r.donors.values())[:12]
    _, treated, control = r.plot("paths").axes[0].lines
    assert treated.get_ydata() - control.get_ydata() == pytest.approx(r.curve["estimate"].to_numpy())
