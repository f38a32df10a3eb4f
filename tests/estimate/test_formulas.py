"""Effects from formulas on counts, against the formula by hand and its bootstrap."""

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from benchmarks.coverage.designs import draw
from benchmarks.coverage.sample import coin
from tests.estimate.asking import ask, assert_right

MODEL = "LATENT u\nt <= u\nm <= t\ny <= m, u"
CHAIN = "LATENT u\nt <= u\na <= t\nb <= t, a\ny <= a, b, u"
SIZE = 4000


@pytest.fixture
def rng():
    return np.random.default_rng(5)


def rows(rng):
    u = rng.normal(size=SIZE)
    t = coin(rng, u)
    m = coin(rng, 2 * t - 1) + coin(rng, t - 1.0)
    return {"t": t, "m": m, "y": m * m + u * (1 + m) + rng.normal(size=SIZE)}


def by_hand(t, m, y):
    return sum(
        (np.mean(m[t == 1] == level) - np.mean(m[t == 0] == level))
        * np.mean(t == arm)
        * np.nanmean(y[(m == level) & (t == arm)])
        for level in range(3)
        for arm in (0, 1)
    )


def test_the_front_door_formula_and_its_bootstrap(rng):
    data = rows(rng)
    data["y"][rng.random(SIZE) < 0.3 * data["t"]] = np.nan
    effect = ask({"rows": data | {"y": pa.array(data["y"], from_pandas=True)}}, MODEL, "y <= t?")
    draws = [by_hand(*(v[at] for v in data.values())) for at in rng.integers(SIZE, size=(600, SIZE))]
    assert (effect.route, effect.units) == ("front door", SIZE)
    assert effect.estimate == pytest.approx(by_hand(**data))
    assert effect.std_error == pytest.approx(np.std(draws), rel=0.08)


def test_labels_in_place_of_numbers(rng):
    data = rows(rng)
    words = {"t": np.array(["old", "new"])[data["t"]], "m": np.array(["x", "b", "k"])[data["m"]]}
    effect = ask({"rows": data | words}, MODEL, "y <= t FROM 'new' TO 'old'?")
    assert effect.estimate == pytest.approx(-by_hand(**data))


def test_groups_and_selections(rng):
    parts = [rows(rng), rows(rng)]
    parts[1]["y"] *= 3
    data = {name: np.concatenate([part[name] for part in parts]) for name in "tmy"} | {
        "g": np.repeat([0, 1], SIZE)
    }
    effect = ask({"rows": data}, MODEL + ", g", "y <= t? BY g")
    assert [group.estimate for group in effect.groups.values()] == pytest.approx(
        [by_hand(**p) for p in parts]
    )
    selected = ask({"rows": data}, MODEL + ", g", "y <= t? WHERE g = 1")
    assert (selected.estimate, selected.units) == (pytest.approx(by_hand(**parts[1])), SIZE)


def test_the_napkin_falls_back_on_its_instrument_without_discrete_values(rng):
    drawn = draw("napkin", 0)
    effect = ask(drawn.tables, drawn.model, drawn.question)
    assert effect.route == "formula" and abs(effect.estimate - 1) < 3 * effect.std_error
    table = drawn.tables["rows"]
    blurred = table.set_column(0, "w", pa.array(table["w"].to_numpy() + rng.uniform(0, 0.1, len(table))))
    effect = ask({"rows": blurred}, drawn.model, drawn.question)
    assert effect.route == "instrument" and "Not taken: the formula" in str(effect)


def test_rows_that_share_a_treated_parent_count_together():
    drawn = draw("front_door_on_counts", 0)
    effect = ask(drawn.tables, drawn.model, drawn.question)
    assert_right(effect, drawn.truth, wrong=effect.naive)
    assert effect.diagnostics.clustered_by == ("Ward (200)",)


@pytest.mark.parametrize(
    "change",
    [
        lambda d: {"a": d["y"]},
        lambda d: {"t": d["y"]},
        lambda d: {"a": np.where(np.arange(SIZE) < 30, 1 - d["t"], d["t"])},
    ],
    ids=["many values", "an amount", "thin cells"],
)
def test_what_counts_cannot_give_is_left_to_the_curve(rng, change):
    data = rows(rng)
    data |= {"a": rng.integers(2, size=SIZE), "b": data["m"]}
    effect = ask({"rows": data | change(data)}, CHAIN, "y <= t?")
    assert effect.route == "front door" and effect.estimator == "auto"


def test_a_mediator_that_copies_the_treatment_is_refused(rng):
    data = rows(rng)
    with pytest.raises(causaldb.DataError, match="never occur"):
        ask({"rows": data | {"a": data["t"], "b": data["m"]}}, CHAIN, "y <= t?")
