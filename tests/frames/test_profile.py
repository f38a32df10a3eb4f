import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb.frames.profile import profile
from causaldb.frames.reader import Reader

N = 4000
AMOUNTS = {
    "age": lambda rng: rng.integers(18, 91, N),
    "age capped at 99": lambda rng: np.minimum(rng.integers(18, 120, N), 99),
    "count": lambda rng: rng.poisson(3, N),
    "long-tailed count": lambda rng: rng.negative_binomial(0.3, 0.1, N),
    "count less one": lambda rng: rng.poisson(6, N) - 1,
    "signed dose": lambda rng: rng.integers(-1, 2, N),
    "three doses": lambda rng: rng.choice([0, 10, 100], N),
    "cubed doses": lambda rng: rng.choice([1, 3, 9], N),
    "prices": lambda rng: rng.choice([199, 299, 499, 999], N),
    "spending, often none": lambda rng: rng.uniform(500, 700, N) * (rng.random(N) < 0.5),
    "rounded skew": lambda rng: np.round(rng.lognormal(1, 1.5, N)),
    "normal": lambda rng: rng.normal(size=N),
    "rounded normal": lambda rng: np.round(rng.normal(0, 3, N)),
}


def of(values):
    return profile(pa.array(values), "real")


@pytest.mark.parametrize("name", AMOUNTS)
def test_true_amounts_have_no_code_for_unknown(name):
    assert [of(AMOUNTS[name](np.random.default_rng(seed))).unknown for seed in range(30)] == [()] * 30


@pytest.mark.parametrize(
    ("name", "codes"),
    [
        ("age", (999,)),
        ("age", (99,)),
        ("age", (-1,)),
        ("age", (-99, 998, 999)),
        ("age", (500,)),
        ("count", (-9,)),
        ("count", (99,)),
        ("signed dose", (9,)),
        ("rounded skew", (-99,)),
        ("spending, often none", (-1,)),
        ("normal", (-999,)),
        ("normal", (-9,)),
    ],
)
@pytest.mark.parametrize("share", [0.08, 0.4])
def test_codes_for_unknown_are_found(name, codes, share):
    rng = np.random.default_rng(0)
    is_coded = rng.random(N) < share
    found = of(np.where(is_coded, rng.choice(codes, N), AMOUNTS[name](rng)))
    assert (found.unknown, found.unknown_rows) == (codes, is_coded.sum())


@pytest.mark.parametrize(("share", "unknown"), [(0.09, (2,)), (0.11, ())])
def test_a_rare_third_value_of_a_yes_no_is_unknown(share, unknown):
    assert of(np.where(np.arange(N) < share * N, 2, np.arange(N) % 2)).unknown == unknown


def test_words_for_unknown_are_found_in_any_case():
    labels = pa.array(["high", "low", "none", "", " UNKNOWN", "not_recorded", None])
    assert set(profile(labels, "text").unknown) == {"", " UNKNOWN", "not_recorded"}
    assert profile(pa.array(["x", ""] * 9), "text").unknown == ()


def test_identifiers_are_told_from_amounts_by_never_repeating():
    rng = np.random.default_rng(0)
    assert of(rng.choice(100_000, N, replace=False)).is_identifier
    assert not of(rng.integers(0, 100_000, N)).is_identifier
    assert not of(rng.normal(size=N)).is_identifier


@pytest.mark.parametrize("varied", [False, True])
def test_a_long_table_is_sampled_evenly_whatever_its_order(varied):
    rng = np.random.default_rng(0)
    rows = pa.table({"a": rng.integers(0, 4, 200_000), "b": rng.normal(size=200_000) * varied})
    found = []
    for table in rows, rows.sort_by("a"):
        with causaldb.connect(table) as db:
            sample = Reader(db.backend).sample(db.model, "data")
            found.append(sample.profile(db.model.schema.attribute("data", "a")))
    assert found[0] == found[1]
    assert found[0].counts == pytest.approx([15_000] * 4, rel=0.03)
