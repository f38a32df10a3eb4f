"""Effects from instruments, against known truths and a plain Anderson-Rubin test."""

import json
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import stats

import causaldb
from benchmarks.coverage.designs import draw
from benchmarks.coverage.sample import coin, members
from causaldb.inference.intervals import FirstStage
from tests.estimate.asking import PEERS, WARDS, ask, assert_right, peer_share, slopes, wards

MODEL = "LATENT u\nt <= z, u\ny <= t, u"
NEED = "LATENT Need[Person]\nT[P] <= Z[P], Need[P]\nY[P] <= Need[P]\n"


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def rows(rng, strength=2.0, size=3000, effect=1.0):
    z, u = rng.integers(2, size=size), rng.normal(size=size)
    t = coin(rng, strength * (z - 0.5) + u)
    return {"z": z, "t": t, "y": effect * t + 1.5 * u + rng.normal(size=size)}


def two_stage(path, y, t, instruments, controls):
    """The two-stage least-squares slope on the complete rows, and its robust standard error."""
    rows = pq.read_table(path, columns=[y, t, *instruments, *controls]).drop_null()
    x, z = (
        np.column_stack([*(rows[name].to_numpy() for name in [*first, *controls]), np.ones(len(rows))])
        for first in ([t], instruments)
    )
    weights = np.linalg.pinv(z @ np.linalg.lstsq(z, x)[0])
    slopes = weights @ rows[y].to_numpy()
    return slopes[0], np.linalg.norm(weights[0] * (rows[y].to_numpy() - x @ slopes))


def test_cards_return_to_schooling(shared):
    controls = "exper, black, south, married, smsa"
    model = f"""LATENT ability
    nearc4 <= {controls}
    educ <= nearc4, ability, {controls}
    lwage <= educ, ability, {controls}"""
    with causaldb.connect(shared / "data" / "close_college" / "close_college.parquet", model=model) as db:
        effect = db.effect("lwage <= educ? WHERE married IS NOT NULL")
        straight = db.effect("lwage <= educ? WHERE married IS NOT NULL", estimator="regression")
    path = shared / "data" / "close_college" / "close_college.parquet"
    slope, error = two_stage(path, "lwage", "educ", ["nearc4"], controls.split(", "))
    assert effect.estimate == pytest.approx(slope, abs=0.01)
    assert effect.std_error == pytest.approx(error, abs=0.003)
    assert straight.first_stage.f == pytest.approx(16.5, abs=1)


def test_the_interval_is_what_a_plain_test_accepts(rng):
    data = rows(rng, strength=0.45)
    effect = ask({"rows": data}, MODEL, "y <= t?")
    z, t, y = data.values()

    def p_value(tried):
        return stats.ttest_ind(*((y - tried * t)[z == arm] for arm in (0, 1)), equal_var=False).pvalue

    assert effect.estimate == pytest.approx(slopes(y, z)[0] / slopes(t, z)[0])
    assert [p_value(end) for end in effect.ci] == pytest.approx([0.05, 0.05], abs=0.003)
    assert effect.p_value == pytest.approx(p_value(0), rel=0.05)
    assert effect.route == effect.to_dict()["route"] == "instrument"
    assert "compliers" in str(effect) and "only through t" in str(effect.plan)


@pytest.mark.parametrize("f", [0.3, 2, 3.5, 4.5, 50])
@pytest.mark.parametrize("correlation", [-0.9, 0, 0.99])
def test_the_set_holds_exactly_the_accepted_effects(f, correlation):
    stage = FirstStage(f, correlation)
    pieces = stage.accepted(1.0, 0.5, 1.96)
    for tried in np.linspace(-40, 40, 1601):
        inside = any(low <= tried <= high for low, high in pieces)
        assert inside == (abs(1 - tried) <= 1.96 * stage.error(0.5, 1 - tried))


def test_an_unbounded_set_stays_unbounded_everywhere(rng):
    effect = ask({"rows": rows(rng, strength=0.0)}, MODEL, "y <= t?")
    assert effect.ci == effect.overall.ci == effect.isolated.ci == (-math.inf, math.inf)
    assert json.loads(json.dumps(effect.to_dict(), allow_nan=False))["ci"] == [None, None]
    assert effect.tidy()["ci_high"].to_pylist() == [math.inf]
    assert "too weak to bound" in str(effect)


def test_the_effect_is_the_compliers(rng):
    z, kind = rng.integers(2, size=6000), rng.integers(3, size=6000)
    t = np.choose(kind, [0, z, 1])
    y = t * np.choose(kind, [5, 1, 3]) + kind + rng.normal(size=6000)
    assert_right(ask({"rows": {"z": z, "t": t, "y": y}}, MODEL, "y <= t?"), 1, wrong=3)


def test_groups_and_selections(rng):
    first, second = rows(rng), rows(rng, effect=3.0)
    data = {name: np.concatenate([first[name], second[name]]) for name in first} | {
        "g": np.repeat([0, 1], 3000)
    }
    effect = ask({"rows": data}, MODEL + ", g", "y <= t? BY g")
    assert_right(effect.groups[0], 1, wrong=2.2)
    assert_right(effect.groups[1], 3, wrong=2)
    assert effect.groups_p_value < 0.001
    selected = ask({"rows": data}, MODEL + ", g", "y <= t? WHERE g = 1")
    assert (selected.estimate, selected.units) == (pytest.approx(effect.groups[1].estimate), 3000)


def test_equal_rows_in_any_order_are_separate_units(rng):
    data = rows(rng)
    data["y"] = np.where(rng.random(3000) < 0.09, 0.0, data["y"])
    effect = ask({"rows": data}, MODEL, "y <= t?")
    turned = ask({"rows": {name: values[::-1] for name, values in data.items()}}, MODEL, "y <= t?")
    z, t, y = data.values()
    plain = np.std((z - z.mean()) * (y - effect.estimate * t - np.mean(y - effect.estimate * t)))
    assert effect.std_error == pytest.approx(plain / np.cov(z, t)[0, 1] / 3000**0.5, rel=0.02)
    assert turned.ci == pytest.approx(effect.ci)


def test_rows_without_a_treatment_or_an_instrument_are_counted(rng):
    data, row = rows(rng), np.arange(3000)
    data |= {"t": pa.array(data["t"], mask=row < 30), "z": pa.array(data["z"], mask=row >= 2950)}
    effect = ask({"rows": data}, MODEL, "y <= t?")
    lost = {reason: sum(counts.values()) for reason, counts in effect.left_out.items()}
    assert (effect.units, lost) == (2920, {"missing treatment": 30, "missing z": 50})


@pytest.mark.parametrize("spelled", [lambda z: z * 1e-3, lambda z: np.array(["a", "b", "c"])[z]])
def test_an_instrument_may_be_an_amount_or_labels(rng, spelled):
    z, u = rng.choice(3, 4000, p=[0.45, 0.1, 0.45]), rng.normal(size=4000)
    t = z + u + rng.normal(size=4000)
    data = {"z": spelled(z), "t": t, "y": t + 2 * u}
    assert_right(ask({"rows": data}, MODEL, "y <= t FROM 0 TO 2?"), 2, wrong=2 * slopes(data["y"], t)[0])


def test_an_amount_is_weighted_as_by_two_stage_least_squares(rng):
    x, u = rng.integers(2, size=6000), rng.normal(size=6000)
    z = coin(rng, -2.5 * x)
    t = 2 * z + u
    y = (1 + 2 * x) * t + u
    effect = ask({"rows": {"x": x, "z": z, "t": t, "y": y}}, MODEL + ", x\nz <= x", "y <= t?")
    assert effect.estimate == pytest.approx(slopes(y, z, x)[0] / slopes(t, z, x)[0], abs=0.02)
    assert effect.ci[1] < 2


def test_several_instruments_give_two_stage_least_squares(rng):
    z, a, u, noise = rng.normal(size=(4, 3000))
    a += 0.5 * z
    t = 0.3 * z + 0.3 * a + u + noise
    y = t - 2 * u
    data = {"rows": {"z": z, "a": a, "t": t, "y": y}}
    both, alone = (ask(data, MODEL + more, "y <= t?") for more in ("\nt <= a", ", a\nt <= a\na <= z"))
    index = np.column_stack([z, a]) @ slopes(t, z, a)
    assert both.plan.detours[0].through == ("a", "z")
    assert both.estimate == pytest.approx(slopes(y, index)[0], abs=0.1 * both.std_error)
    assert both.std_error == pytest.approx(2 / (index.std() * 3000**0.5), rel=0.1)
    assert both.std_error < 0.7 * alone.std_error


def test_the_fish_markets_elasticity(shared):
    model = "LATENT u\nlavgprc <= u, wave2, wave3, {0}\nltotqty <= lavgprc, u, {0}".format(
        "mon, tues, wed, thurs"
    )
    with causaldb.connect(shared / "data" / "fish" / "fish.parquet", model=model) as db:
        effect = db.effect("ltotqty <= lavgprc?")
    path = shared / "data" / "fish" / "fish.parquet"
    slope, error = two_stage(path, "ltotqty", "lavgprc", ["wave2", "wave3"], ["mon", "tues", "wed", "thurs"])
    assert effect.estimate == pytest.approx(slope, abs=error / 2)
    assert effect.std_error < 1.5 * error


def test_the_compliers_means_and_the_treatments_own_arms(rng):
    kind, z = rng.integers(3, size=6000), rng.integers(2, size=6000)
    t = np.choose(kind, [0, z, 1])
    y = 10 + 3 * kind + 2 * t + rng.normal(size=6000)
    effect = ask({"rows": {"z": z, "t": t, "y": y}}, MODEL, "y <= t?")
    assert effect.treated.ci[0] < 15 < effect.treated.ci[1] < 16
    assert 12 < effect.control.ci[0] < 13 < effect.control.ci[1]
    assert effect.counts == {"treated": t.sum(), "control": 6000 - t.sum()}
    assert effect.diagnostics.robustness is None


def test_instruments_that_disagree_share_the_interval(rng):
    z, a, u = *rng.integers(2, size=(2, 3000)), rng.normal(size=3000)
    t = coin(rng, 3 * z + 1.5 * a + u - 2)
    effect = ask({"rows": {"z": z, "a": a, "t": t, "y": t + u + 2 * z}}, MODEL + "\nt <= a", "y <= t?")
    assert effect.ci == effect.isolated.ci and effect.ci[0] < 1 < effect.estimate < 4.5 < effect.ci[1]
    assert "instruments disagree" in str(effect)


@pytest.mark.parametrize("strength", [0.0, 2.0, 4.0, 10.0])
def test_five_instruments_cover_however_weak_they_are(rng, strength):
    """In the normal limit, with a first stage and a reduced form whose errors have a correlation of 0.9."""
    held = 0
    for shared, own in rng.normal(size=(1500, 2, 5)):
        first, reduced = strength / 5**0.5 + shared, 0.9 * shared + 0.19**0.5 * own
        f, estimate = first @ first, first @ reduced / (first @ first)
        spread = (1 - 1.8 * estimate + estimate**2) ** 0.5
        stage = FirstStage(f / 5, (0.9 - estimate) / spread, instruments=5)
        held += any(low <= 0 <= high for low, high in stage.accepted(estimate, spread / f**0.5, 1.96))
    assert 0.935 < held / 1500 < 0.985


def test_an_instrument_on_many_children_needs_no_parent_where_all_have_it(rng):
    ward, z, need = np.arange(8000) % 400, rng.integers(2, size=8000), rng.normal(size=400)
    t = coin(rng, np.bincount(ward, z) - 10 + 2 * need)
    tables = wards(ward, z=z)
    tables["wards"] |= {"t": t, "y": t + need}
    rules = "LATENT Need[Ward]\nT[W] <= Need[W], Z[P] WHERE Lives(P, W)\nY[W] <= T[W], Need[W]"
    effect = ask(tables, WARDS + rules, "Y[W] <= T[W]?")
    assert_right(effect, 1, wrong=effect.naive)


def test_a_treatment_with_many_labels_is_refused(rng):
    data = rows(rng) | {"t": rng.choice(["a", "b", "c"], 3000)}
    with pytest.raises(causaldb.DataError, match="more than two labels"):
        ask({"rows": data}, MODEL, "y <= t FROM 'a' TO 'b'?")


def test_an_instrument_on_a_parent_has_the_parents_error():
    drawn = draw("instrument_on_parent", 0)
    joined = drawn.tables["people"].join(drawn.tables["wards"], "ward").select(["z", "t", "y"])
    effect = ask(drawn.tables, drawn.model, drawn.question)
    assert effect.std_error > 1.5 * ask({"rows": joined}, MODEL, "y <= t?").std_error
    assert abs(effect.estimate - drawn.truth) < 3 * effect.std_error


def test_own_and_peers_exposures_each_have_their_first_stage(rng):
    """People who live alone comply far more, so one first stage for both exposures would be wrong."""
    ward = members(np.repeat([1, 3], [6000, 3000]))
    size, alone = len(ward), np.arange(len(ward)) < 6000
    z, need = rng.integers(2, size=size), rng.normal(size=size)
    t = coin(rng, np.where(alone, 12, 2) * (z - 0.5) + need)
    peers = np.concatenate([np.zeros(6000), peer_share(ward[6000:] - 6000, t[6000:])])
    y = t + 3 * peers + 0.5 * need + rng.normal(0, 0.3, size)
    tables = wards(ward, z=z, t=t, y=y)
    effect = ask(tables, WARDS + NEED + PEERS, "Y[P] <= T[P]?")
    assert_right(effect.isolated, 1, wrong=2)
    assert_right(effect.relational, 1.8, wrong=1.3)
    assert effect.estimate == pytest.approx(effect.isolated.estimate + effect.relational.estimate)
    half = ask(tables, WARDS + NEED + PEERS, "Y[P] <= T[P]? WHEN EXACTLY 1 PEERS TREATED")
    assert_right(half.relational, 1.5, wrong=3)


def test_a_few_instrumented_peers_give_a_strong_first_stage():
    drawn = draw("instrumented_peers", 0)
    assert ask(drawn.tables, drawn.model, drawn.question).relational.first_stage.f > 50


def test_an_instrument_shared_with_peers_cannot_split_the_effect(rng):
    ward = members(np.full(1500, 3))
    z, need = rng.integers(2, size=1500), rng.normal(size=4500)
    t = coin(rng, 4 * z[ward] - 2 + need)
    tables = wards(ward, t=t, y=t + peer_share(ward, t) + 2 * need)
    tables["wards"]["z"] = z
    model = WARDS + PEERS + "LATENT Need[Person]\nT[P] <= Need[P], Z[W] WHERE Lives(P, W)\nY[P] <= Need[P]"
    effect = ask(tables, model, "Y[P] <= T[P]?")
    assert_right(effect, 2, wrong=1)
    assert effect.isolated is None
    for condition in ("EXACTLY 1", "NONE"):
        with pytest.raises(causaldb.DataError, match="cannot answer WHEN"):
            ask(tables, model, f"Y[P] <= T[P]? WHEN {condition} PEERS TREATED")


def test_an_instrumented_sum_over_children(rng):
    ward = members(rng.integers(0, 7, 1500))
    z, need = rng.integers(2, size=1500), rng.normal(size=1500)
    t = coin(rng, 4 * z - 2 + need)
    people = {
        "person": np.arange(len(ward)),
        "ward": ward,
        "y": (t + need)[ward] + rng.normal(size=len(ward)),
    }
    tables = {"wards": {"ward": np.arange(1500), "z": z, "t": t}, "people": people}
    model = WARDS + "LATENT Need[Ward]\nT[W] <= Z[W], Need[W]\nY[P] <= T[W], Need[W] WHERE Lives(P, W)"
    assert_right(ask(tables, model, "SUM_Y[W] <= T[W]?"), len(ward) / 1500, wrong=1)
    assert_right(ask(tables, model, "AVG_Y[W] <= T[W]?"), 1, wrong=3)


@pytest.mark.parametrize("spell", [lambda judge: judge, lambda judge: [f"judge {each}" for each in judge]])
def test_every_label_of_an_instrument_is_used(spell):
    rng = np.random.default_rng(0)
    judge, (u, noise, error) = rng.integers(30, size=3000), rng.normal(size=(3, 3000))
    t = (rng.uniform(-1, 1, 30)[judge] + u / 2 + noise / 2 > 0).astype(float)
    y = t + u + error
    rows = {"judge": spell(judge), "t": t, "y": y}
    effect = ask({"rows": rows}, "LATENT u\nt <= judge, u\ny <= t, u", "y <= t?")
    fitted = (np.bincount(judge, t) / np.bincount(judge))[judge]
    assert effect.estimate == pytest.approx(np.polyfit(fitted, y, 1)[0], abs=0.2 * effect.std_error)
    assert effect.first_stage.instruments == 29 and effect.ci[0] < 1 < effect.ci[1] < effect.naive
