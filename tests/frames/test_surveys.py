"""Columns as surveys and registers code them."""

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb.frames.profile import profile

N = 2000
MODEL = "t <= x\ny <= t, x"


def ask(columns, model=MODEL, question="y <= t?"):
    with causaldb.connect(pa.table(columns), model=model) as db:
        return db.effect(question)


def holds(effect, truth):
    return abs(effect.estimate - truth) < 3 * effect.std_error


def assigned(rng, x):
    return (rng.random(N) < 1 / (1 + np.exp(-x))).astype(int)


@pytest.mark.parametrize(
    ("answers", "codes"),
    [
        (range(1, 3), (7, 9)),
        (range(1, 3), (9,)),
        (range(2), (8, 9)),
        (range(2), (-2, -1, 9)),
        (range(1, 6), (7, 9)),
        (range(1, 6), (-1,)),
        (range(1, 6), (-9, -8, -7, -2, -1)),
        (range(11), (66, 77, 88, 99)),
        (range(0, 90_000, 500), (-5, -4, -3, -2, -1)),
        (np.arange(-50, 400) / 10, (999.9,)),
    ],
)
@pytest.mark.parametrize("share", [0.008, 0.08])
def test_codes_beside_a_scale_are_unknown(answers, codes, share):
    values = np.random.default_rng(0).choice(answers, 4000).astype(float)
    values[: int(4000 * share)] = np.resize(codes, int(4000 * share))
    assert profile(pa.array(values), "real").unknown == codes


@pytest.mark.parametrize(
    "values", [(-2, -1, 1, 2), (1, 2, 4, 8), (1, 2, 3, 7), range(1, 10), (9.99, 19.99, 99.99)]
)
def test_scales_with_gaps_are_amounts(values):
    assert profile(pa.array(np.resize(np.array(values, float), N)), "real").unknown == ()


def test_a_small_table_may_run_a_little_below_zero():
    draws = (np.round(np.random.default_rng(seed).gamma(2, 20, 60) - 9) for seed in range(100))
    assert sum(bool(profile(pa.array(each), "real").unknown) for each in draws) <= 5


def test_one_and_two_are_two_arms():
    rng = np.random.default_rng(0)
    x = rng.normal(size=N)
    t = assigned(rng, x)
    y, gaps = t + x + rng.normal(size=N), rng.random(N) < 0.06
    plain = ask({"x": x, "t": pa.array(t, mask=gaps), "y": y})
    coded = ask({"x": x, "t": np.where(gaps, rng.choice([7, 9], N), t + 1), "y": y})
    assert coded.estimate == pytest.approx(plain.estimate, abs=1e-6) and coded.counts == plain.counts
    assert "Changing t from 1 to 2" in str(coded) and "mean at t = 2" in str(coded)
    with pytest.raises(causaldb.DataError, match="no overlap"):
        ask({"x": x, "t": 1 + (x > 0), "y": y})


def test_a_refusal_to_answer_is_unknown():
    labels = pa.array(["Yes", "No", "Prefer not to say", "Don\u2019t know"])
    assert set(profile(labels, "text").unknown) == {"Prefer not to say", "Don\u2019t know"}


@pytest.mark.parametrize(("count", "decimals"), [(1700, 0), (900, 0), (60, 2)])
def test_codes_that_seldom_repeat_or_have_decimals_are_labels(count, decimals):
    rng = np.random.default_rng(1)
    group = rng.integers(count, size=N)
    level = rng.normal(size=count)[group]
    t = assigned(rng, level)
    codes = (rng.permutation(90_000)[:count] + 10_000) / 10**decimals
    y = t + level + rng.normal(size=N)
    effect = ask({"x": codes[group], "t": t, "y": y})
    assert holds(effect, 1) and effect.std_error < 0.1 and np.polyfit(t, y, 1)[0] > 1.6


def test_rounded_measurements_stay_amounts():
    rng = np.random.default_rng(2)
    x = rng.normal(size=N).round(2)
    t = assigned(rng, np.sin(2 * x))
    effect = ask({"x": x, "t": t, "y": t + 2 * np.sin(2 * x) + rng.normal(size=N)})
    assert holds(effect, 1) and not any("labels" in note for note in effect.notes)


@pytest.mark.parametrize(("shock", "clusters"), [(1, ("t (40)",)), (0, ())])
def test_a_dose_marks_the_groups_that_it_was_set_for(shock, clusters):
    rng = np.random.default_rng(3)
    region = rng.integers(40, size=N)
    t = rng.normal(0, 5, 40)[region]
    effect = ask({"t": t, "y": t + shock * rng.normal(size=40)[region] + rng.normal(size=N)}, "y <= t")
    assert effect.diagnostics.clustered_by == clusters and holds(effect, 1)


def test_clusters_that_were_numbered_arm_by_arm_are_found_however_faint():
    for seed in range(4):
        rng = np.random.default_rng(seed)
        school = rng.integers(24, size=600)
        t = school // 12
        y = t + rng.normal(0, 0.2, 24)[school] + rng.normal(size=600)
        assert ask({"school": school, "t": t, "y": y}, "y <= t").diagnostics.clustered_by == ("school (24)",)


def test_fuller_records_of_the_sicker_do_not_widen_the_means():
    rng = np.random.default_rng(4)
    x, lab = rng.normal(size=(2, N))
    t = assigned(rng, x / 2)
    y = 10 + t + x + rng.normal(size=N)
    effect = ask({"x": x, "lab": pa.array(lab, mask=x < 0), "t": t, "y": y}, "t <= x, lab\ny <= t, x, lab")
    assert effect.notes[-1].endswith("which agree.") and np.ptp(effect.control.ci) < 0.2


def test_a_dose_that_is_often_zero_has_two_questions_in_it():
    rng = np.random.default_rng(5)
    x = rng.normal(size=N)
    t = assigned(rng, x) * rng.uniform(5, 15, N)
    columns = {"x": x, "t": t, "y": (t > 0) + t / 10 + x + rng.normal(size=N)}
    with pytest.raises(causaldb.ModelError, match="any against none") as refusal:
        ask(columns, question="y <= t? AMONG TREATED")
    assert holds(ask(columns, question=str(refusal.value).split("ask: ")[1]), 2)
    some = ask(columns, question="y <= nullif(t, 0)?")
    alone = ask({name: values[t > 0] for name, values in columns.items()})
    assert holds(some, 0.1) and some.estimate == pytest.approx(alone.estimate, abs=1e-6)


@pytest.mark.parametrize(("sites", "is_clustered"), [(8, True), (6, True), (4, False)])
def test_a_few_sites_that_give_the_treatment_are_never_refused(sites, is_clustered):
    rng = np.random.default_rng(6)
    site = rng.integers(sites, size=N)
    t = site % 2
    y = t + rng.normal(size=sites)[site] + rng.normal(size=N)
    effect = ask({"site": site, "t": t, "y": y}, "y <= t")
    assert effect.diagnostics.clustered_by == (f"site ({sites})",) * is_clustered
    assert "one value of site" in effect.notes[0]
    if is_clustered:
        means = np.bincount(site, y) / np.bincount(site)
        between = np.sqrt((means[::2].var(ddof=1) + means[1::2].var(ddof=1)) / (sites / 2))
        assert effect.std_error == pytest.approx(between, rel=0.15)
        assert not ask({"site": site, "t": t, "y": y}, "y <= t\nsite <= t").diagnostics.clustered_by
