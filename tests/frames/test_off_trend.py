"""Codes for unknown that adjoin true values, which only the other columns can show."""

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb.frames.off_trend import with_off_trend_codes
from causaldb.frames.profile import profile
from causaldb.model.schema import Attribute

N = 3000
MODEL = "t <= x\ny <= t, x"
SCALES = {
    "seven": lambda rng, z: np.clip(np.round(4 + 1.5 * z), 1, 7),
    "five": lambda rng, z: np.clip(np.round(3 + 1.1 * z), 1, 5),
    "nine": lambda rng, z: np.clip(np.round(5 + 1.7 * z), 1, 9),
    "ten": lambda rng, z: np.clip(np.round(5 + 2 * z), 0, 10),
    "count": lambda rng, z: rng.poisson(np.exp(0.5 + z / 2)),
    "capped count": lambda rng, z: np.minimum(rng.poisson(np.exp(1 + z / 2)), 9),
    "count less one": lambda rng, z: rng.poisson(np.exp(1.2 + z / 3)) - 1,
    "age": lambda rng, z: np.clip(np.round(50 + 16 * z), 18, 90),
    "hours if in work": lambda rng, z: np.where(z + rng.normal(size=len(z)) < -1, 0, np.round(38 + 5 * z)),
    "spend": lambda rng, z: np.where(rng.random(len(z)) < 0.3, 0, np.exp(z)),
    "regions": lambda rng, z: 1 + rng.permutation(9)[np.digitize(z, np.linspace(-1.4, 1.4, 8))],
}


def codes_in(values, *others):
    columns = {
        Attribute("data", f"c{at}", kind="real"): pa.array(each.astype(float))
        for at, each in enumerate((values, *others))
    }
    profiles = {each: profile(column, "real") for each, column in columns.items()}
    profiles |= dict(with_off_trend_codes(columns, profiles, lambda _: 0.5))
    return next(iter(profiles.values())).unknown


def drawn(scale, seed, rows=N):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=rows)
    return rng, SCALES[scale](rng, z), (z + rng.normal(size=rows), z + 2 * rng.normal(size=rows) > 0)


@pytest.mark.parametrize(
    ("scale", "codes"),
    [
        ("seven", (8, 9)),
        ("seven", (8,)),
        ("five", (0,)),
        ("count", (-1,)),
        ("age", (0,)),
        ("seven", (0, 8, 9)),
    ],
)
def test_codes_that_adjoin_true_values_are_found(scale, codes):
    for seed in range(5):
        rng, values, others = drawn(scale, seed)
        values = np.where(rng.random(N) < 0.06 * len(codes), rng.choice(codes, N), values)
        assert codes_in(values, *others) == codes


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("rows", [200, N])
def test_true_values_are_left(scale, rows):
    draws = (drawn(scale, seed, rows) for seed in range(40))
    assert sum(bool(codes_in(values, *others)) for _, values, others in draws) <= 1


def test_many_columns_of_noise_predict_nothing():
    for seed in range(10):
        rng, values, _ = drawn("nine", seed, 400)
        assert codes_in(values, *rng.normal(size=(100, 400))) == ()


def test_a_response_with_such_codes_is_refused_with_advice_that_works():
    rng, y, (x, _) = drawn("seven", 0)
    t = (rng.random(N) < 1 / (1 + np.exp(-x / 2))).astype(int)
    table = pa.table(
        {"x": x, "t": t, "y": np.where(rng.random(N) < 0.03 + 0.1 * t, rng.choice([8, 9], N), y)}
    )
    with causaldb.connect(table, model=MODEL) as db, pytest.raises(causaldb.DataError) as refusal:
        db.effect("y <= t?")
    advice = str(refusal.value).splitlines()[1].strip()
    assert advice == "MISSING y[data] = 8, 9"
    with causaldb.connect(table, model=f"{MODEL}\n{advice}") as db:
        effect = db.effect("y <= t?")
    assert abs(effect.estimate) < 3 * effect.std_error


def test_an_age_of_zero_gets_the_answer_of_an_empty_one():
    rng, age, _ = drawn("age", 0)
    t = (rng.random(N) < 1 / (1 + np.exp((50 - age) / 16))).astype(int)
    rest, lost = {"t": t, "y": t + age / 8 + rng.normal(size=N)}, rng.random(N) < 0.25
    effects = []
    for x in (np.where(lost, 0, age), pa.array(age, mask=lost)):
        with causaldb.connect(pa.table({"x": x, **rest}), model=MODEL) as db:
            effects.append(db.effect("y <= t?"))
    assert effects[0].ci == pytest.approx(effects[1].ci, abs=0.02) and effects[0].ci[0] < 1 < effects[0].ci[1]
