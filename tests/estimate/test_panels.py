"""Roll-outs, synthetic controls and common slopes, against plain twins and published estimates."""

import json
import re
from textwrap import dedent

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causaldb
from benchmarks.coverage import panels
from benchmarks.coverage.panels import ON_THE_TREATED, RULES, SHOPS, ages, baseline, long
from causaldb import DataError, Error, ModelError, NotIdentifiable
from causaldb.estimate.strategies.panel import slope
from causaldb.estimate.strategies.panel.donors import simplex_weights
from causaldb.frames import frame
from tests.estimate.asking import ask, assert_right

MODEL = SHOPS + RULES
SLOPE = "Y[S] <= T[S]?"


def roll_out(seed=0, shops=120, months=6, never=0.35):
    rng = np.random.default_rng(seed)
    place = rng.normal(size=shops)
    age = ages(rng, place, months, never)
    return rng, age, baseline(rng, place, months) + (age >= 0) * (1 + age)


def answer(sample, question=None, **options):
    return ask(sample.tables, sample.model, question or sample.question, **options)


def twin(y, t, kept):
    """Item by item: the mean effect, its error, and the mean at each step since the start."""
    effects, pulls, by_age = [], np.zeros(len(y)), {}
    start = np.where((t & kept).any(axis=1), (t & kept).argmax(axis=1), y.shape[1])
    for item, step in np.argwhere(t & kept):
        earlier = np.flatnonzero(kept[item] & ~t[item])
        controls = kept[:, step] & ~t[:, step] & kept[:, earlier[-1]] if len(earlier) else np.zeros(0)
        if (size := controls.sum()) > 1:
            change = y[:, step] - y[:, earlier[-1]] - (y[:, step] - y[:, earlier[-1]])[controls].mean()
            effects.append((item, change[item]))
            pulls -= controls * change / np.sqrt(size * (size - 1))
            if earlier[-1] == start[item] - 1:
                by_age.setdefault(step - start[item], []).append(change[item])
    items, values = np.array(effects).T
    items = items.astype(int)
    treated = ((start < y.shape[1]) & (kept & ~t).any(axis=1)).sum()
    leverage = np.maximum(np.bincount(items, minlength=len(y)) / len(items), 1 / treated)
    scores = (np.bincount(items, values - values.mean(), len(y)) / np.sqrt(1 - leverage) + pulls) / len(items)
    count = kept.any(axis=1).sum()
    return (
        values.mean(),
        np.sqrt(scores @ scores * count / (count - 1)),
        {a: np.mean(v) for a, v in by_age.items()},
    )


@settings(max_examples=8)
@given(st.integers(0, 99), st.sampled_from([0, 0.25]), st.sampled_from([0, 0.3]))
def test_a_roll_out_equals_its_twin(seed, gaps, never):
    rng, age, y = roll_out(seed, never=never)
    kept = rng.random(y.shape) >= gaps
    r = ask({"shops": long(kept=kept, t=age >= 0, y=y)}, MODEL, ON_THE_TREATED, cluster=[])
    estimate, error, curve = twin(y, age >= 0, kept)
    assert (r.estimate, r.std_error) == pytest.approx((estimate, error))
    assert {p["at"]: p["estimate"] for p in r.curve.to_pylist() if p["at"] >= 0} == pytest.approx(curve)
    assert r.units + sum(counts["treated"] for counts in r.left_out.values()) == (kept & (age >= 0)).sum()
    assert r.treated.estimate - r.control.estimate == pytest.approx(r.estimate)


def test_two_by_two_with_text_keys_and_dates():
    rng = np.random.default_rng(0)
    y, t = rng.normal(size=(60, 2)), np.outer(np.arange(60) < 25, [False, True])
    table = long(t=np.where(t, "Yes", "no"), y=y).to_pydict()
    table["shop"] = [f"é{shop}" for shop in table["shop"]]
    table["month"] = np.datetime64("2024-01-01") + 31 * np.array(table["month"])
    r, change = ask({"shops": table}, MODEL, ON_THE_TREATED), np.diff(y)[:, 0]
    assert r.estimate == pytest.approx(change[:25].mean() - change[25:].mean())
    assert (r.route, r.counts) == ("difference in differences", {"treated": 25, "control": 35})


@pytest.mark.parametrize("design", panels.DESIGNS, ids=lambda design: design.__name__)
def test_passes_over_the_database_agree_with_memory(design, monkeypatch):
    sample = design(np.random.default_rng(1))
    whole = answer(sample)
    assert abs(whole.estimate - sample.truth) < 3 * whole.std_error
    assert json.dumps(whole.to_dict(), allow_nan=False)
    monkeypatch.setattr(frame, "SAMPLE_ROWS", 700)
    streamed = answer(sample)
    is_exact = not whole.plan.covariates or whole.route == "synthetic control"
    assert streamed.estimate == pytest.approx(whole.estimate, abs=whole.std_error * (1e-6 if is_exact else 1))


def test_trends_that_depend_on_covariates():
    sample = panels.covariate_trends(np.random.default_rng(2), shops=4000)
    plain = ask(sample.tables, MODEL, ON_THE_TREATED)
    assert_right(adjusted := answer(sample), sample.truth, plain.estimate)
    assert plain.pretrend_p_value < 0.001 < adjusted.pretrend_p_value


def test_neighbours_are_not_controls_and_their_part_is_split_off():
    sample = panels.spillover_to_neighbours(np.random.default_rng(0), shops=6000)
    r, t = answer(sample), sample.tables["shops"]["t"].to_numpy().reshape(-1, 8)
    assert_right(r, sample.truth, ask(sample.tables, MODEL, ON_THE_TREATED).estimate)
    assert_right(r.relational, 0.4 * (np.roll(t, 1, 0) * 1 + np.roll(t, -1, 0))[t].mean(), 0)
    assert r.isolated.estimate + r.relational.estimate == pytest.approx(r.estimate)


def test_peers_that_act_a_step_later_are_not_controls():
    sample = panels.spillover_to_neighbours(np.random.default_rng(0), shops=1500)
    t, y = (sample.tables["shops"][name].to_numpy().reshape(-1, 8) for name in "ty")
    share = np.roll(t, 1, 0) / 2 + np.roll(t, -1, 0) / 2
    change = 3 * np.pad(share, ((0, 0), (1, 0)))[:, :-1] - 0.8 * share
    lagged = sample.model.replace("T[N]", "T[N]@-1") + "\nT[S] <= T[S]@-1\nY[S] <= T[S]@-1"
    tables = sample.tables | {"shops": long(t=t, y=y + change)}
    r = ask(tables, lagged, ON_THE_TREATED)
    assert_right(r, sample.truth + change[t].mean(), ask(tables, MODEL, ON_THE_TREATED).estimate)


def test_a_column_that_names_the_cohorts_is_no_cluster():
    _, age, y = roll_out(shops=300, months=30)
    plain, named = (
        ask({"shops": long(t=age >= 0, y=y, **more)}, MODEL, ON_THE_TREATED)
        for more in ({}, {"first": age[:, :1]})
    )
    assert named.ci == pytest.approx(plain.ci)


def test_where_and_by():
    _, age, y = roll_out(shops=300)
    side = np.arange(300)[:, None] % 2
    tables = {"shops": long(t=age >= 0, y=y, side=side, first=-age[:, :1].clip(-9))}
    by_side = ask(tables, MODEL, f"{ON_THE_TREATED} BY side[S]")
    assert by_side.groups[1].estimate == pytest.approx(
        twin(y[1::2], age[1::2] >= 0, np.ones((150, 6), bool))[0]
    )
    assert ask(tables, MODEL, f"{ON_THE_TREATED} WHERE side[S] = 1").estimate == pytest.approx(
        by_side.groups[1].estimate
    )
    for by in "month", "first":
        r = ask(tables, MODEL, f"{ON_THE_TREATED} BY {by}[S]")
        assert sum(each.estimate * each.units for each in r.groups.values()) == pytest.approx(
            r.estimate * r.units
        )


def test_an_average_of_rows_and_a_covariate_of_a_parent():
    rng, age, y = roll_out()
    shop, month = np.divmod(np.repeat(np.arange(y.size), 2), 6)
    tables = {
        "shops": long(t=age >= 0, town=np.arange(120)[:, None] % 7),
        "sales": {"shop": shop, "month": month, "y": y[shop, month] + np.tile([-1, 1], y.size)},
        "towns": {"town": np.arange(7), "wealth": rng.normal(size=7)},
    }
    model = f"""{SHOPS}ENTITY Sale FROM sales TIME month; ENTITY Town FROM towns KEY town
        RELATIONSHIP At(Sale, Shop) FROM sales; RELATIONSHIP Of(Shop, Town) FROM shops
        T[S] <= Place[S], Wealth[W] WHERE Of(S, W)
        Y[R] <= T[S], Place[S], Wealth[W] WHERE At(R, S), Of(S, W)"""
    rows, means = (ask(tables, model, f"{y} <= T[S]? AMONG TREATED") for y in ("Y[R]", "AVG_Y[S]"))
    assert rows.estimate == pytest.approx(means.estimate, abs=0.1 * means.std_error)
    assert rows.units == 2 * means.units and "wealth[Town]" in str(rows)


def test_one_treated_state_is_one_item_however_many_shops_it_has():
    rng, state = np.random.default_rng(0), np.repeat(np.arange(30), 15)
    t = (state == 0)[:, None] & (np.arange(12) >= 8)
    y = baseline(rng, rng.normal(size=30), 12)[state] + baseline(rng, rng.normal(size=450), 12) + 5 * t
    table = long(kept=rng.random(y.shape) > 0.1, t=t, y=y, state=np.char.add("s", state.astype(str))[:, None])
    for options in {}, {"cluster": "state"}:
        r = ask({"shops": table}, MODEL, ON_THE_TREATED, **options)
        assert r.route == "synthetic control" and r.std_error > 0.5 and abs(r.estimate - 5) < 3 * r.std_error
        assert sum(r.donors.values()) == pytest.approx(1) and set(r.donors) <= {
            f"s{at}" for at in range(1, 30)
        }


def test_a_synthetic_control_with_gaps_and_covariates():
    rng, t = np.random.default_rng(0), np.outer(np.arange(40) < 2, np.arange(20) >= 14)
    rent, size = rng.normal(size=t.shape) + 4 * t, rng.normal(size=(40, 1))
    y = baseline(rng, rng.normal(size=40), 20) + 2 * rent + size * np.arange(20) + t
    tables = {"shops": long(kept=rng.random(t.shape) > 0.05, t=t, y=y, rent=rent, size=size)}
    r = ask(tables, MODEL + "T[S] <= Rent[S], Size[S]\nY[S] <= Rent[S], Size[S]", ON_THE_TREATED)
    assert_right(r, 1, ask(tables, MODEL, ON_THE_TREATED).estimate)


@given(st.integers(0, 999), st.integers(1, 9), st.floats(0, 2))
def test_simplex_weights_meet_the_conditions_of_a_minimum(seed, steps, penalty):
    rng = np.random.default_rng(seed)
    columns, target = rng.normal(size=(steps, 6)), rng.normal(size=steps)
    weights = simplex_weights(columns, target, penalty)
    gap = columns @ weights - target
    gradient = columns.T @ (gap - gap.mean()) / steps + penalty**2 * weights
    assert weights.min() >= 0 and weights.sum() == pytest.approx(1)
    assert gradient[weights > 1e-9].max() < gradient.min() + 1e-6


@pytest.mark.parametrize("held", [0, 100])
def test_the_slope_equals_a_regression_on_dummies(held, monkeypatch):
    monkeypatch.setattr(slope, "_MOST_HELD_STEPS", held)
    sample = panels.common_slope(np.random.default_rng(0), shops=30, months=6)
    rows = {name: np.array(values) for name, values in sample.tables["shops"].to_pydict().items()}
    design = np.column_stack([rows["t"], rows["rent"], np.eye(30)[rows["shop"]], np.eye(6)[rows["month"]]])
    inverse = np.linalg.pinv(design)
    scores = np.bincount(rows["shop"], inverse[0] * (rows["y"] - design @ inverse @ rows["y"]))
    r = answer(sample, estimator="regression", cluster=[])
    assert r.estimate == pytest.approx(inverse[0] @ rows["y"])
    assert 1 < r.std_error / np.linalg.norm(scores) < 1.1 and r.treated is None


def test_the_slope_follows_a_curved_confounder_and_holds_earlier_doses_fixed():
    rng = np.random.default_rng(0)
    rent = rng.normal(size=(200, 9))
    price = rent**2 + rng.normal(size=rent.shape).cumsum(axis=1)
    y = baseline(rng, rng.normal(size=200), 9) + rent**2 - price + 0.5 * np.roll(price, 1, 1)
    tables = {"shops": long(t=price, y=y, rent=rent)}
    model = MODEL + "T[S] <= Rent[S], T[S]@-1\nY[S] <= Rent[S], T[S]@-1"
    assert_right(ask(tables, model, SLOPE), -1, ask(tables, model, SLOPE, estimator="regression").estimate)


@pytest.mark.parametrize(
    ("change", "rules", "question", "error", "words"),
    [
        (lambda age: (age >= 0) & (age < 2), "", ON_THE_TREATED, DataError, "switches off"),
        (lambda age: age >= 0, "T[S] <= Y[S]@-1", ON_THE_TREATED, NotIdentifiable, "Earlier values"),
        (lambda age: age >= 0, "", SLOPE, ModelError, r"T\[S\]\? AMONG TREATED"),
        (lambda age: 5.0 * (age >= 0), "", SLOPE, ModelError, "FROM 0 TO 5"),
        (lambda age: age * 0 + np.arange(6) > 2, "", ON_THE_TREATED, DataError, "yet to reach 0"),
        (lambda age: age * 0 + (age[:, -1:] >= 0), "", ON_THE_TREATED, DataError, "from its first step"),
        (lambda age: age * 1.0, "", SLOPE, DataError, "does not vary"),
        (lambda age: age >= 0, "LATENT U[Shop]\nT[S] <= U[S]\nY[S] <= U[S]", SLOPE, NotIdentifiable, "U"),
    ],
)
def test_refusals(change, rules, question, error, words):
    _, age, y = roll_out()
    with pytest.raises(error, match=words):
        ask({"shops": long(t=change(age), y=y)}, MODEL + rules, question)


def advised(tables, model, question, words, **options):
    """The answer to what a refusal says to paste."""
    with pytest.raises(Error, match=words) as refusal:
        ask(tables, model, question, **options)
    text = str(refusal.value)
    if pasted := re.search(r"model:\n(.*)and ask: ", text, re.DOTALL):
        model = dedent(pasted[1])
    if line := re.search(r"add the line (.*) for", text):
        model += line[1]
    return ask(tables, model, re.split("[Aa]sk: ", text)[-1])


@pytest.mark.parametrize(
    ("copies", "change", "question"),
    [
        (1, lambda rows: {}, "y <= t?"),
        (3, lambda rows: {}, "y <= t?"),
        (1, lambda rows: {}, "y <= t? AMONG UNTREATED"),
        (1, lambda rows: {}, "y <= t FROM 1 TO 0? AMONG OVERLAP"),
        (3, lambda rows: {"t": 5 * np.array(rows["t"])}, "y <= t?"),
        (1, lambda rows: {"month": [str(month + 7) for month in rows["month"]]}, "y <= t?"),
    ],
)
def test_a_flat_roll_out_is_refused_with_a_model_that_works(copies, change, question):
    rng, age, y = roll_out()
    rows = pa.concat_tables([long(t=age >= 0, y=y, x=rng.normal(size=y.shape))] * copies).to_pydict()
    model = "CATEGORY shop, month\nt <= shop, month\ny <= t, shop, month, x"
    r = advised({"my data": rows | change(rows)}, model, question, "STABLE", extrapolate=True)
    assert r.route == "difference in differences"
    assert abs(r.estimate - (1 + age)[age >= 0].mean()) < 3 * r.std_error


def test_one_item_that_switches_off_is_named_and_hides_no_roll_out():
    _, age, y = roll_out()
    t, item = age >= 0, int(age[:, -1].argmax())
    t[item, -1] = False
    tables = {"shops": long(t=t, y=y)}
    with pytest.raises(DataError, match="STABLE"):
        ask(tables, "CATEGORY shop, month\ny <= t, shop, month", "y <= t?", extrapolate=True)
    r = advised(tables, MODEL, f"{SLOPE} WHERE month[S] > 0", "switches off for 1 Shop")
    others = np.outer(np.arange(120) != item, np.arange(6) > 0)
    assert r.estimate == pytest.approx(twin(y, t, others)[0])


@pytest.mark.parametrize("scale", [1, 5])
def test_a_treatment_that_ends_is_refused_with_the_question_about_its_ending(scale):
    _, age, y = roll_out()
    r = advised({"shops": long(t=scale * (age < 0), y=y)}, MODEL, SLOPE, f"FROM {scale} TO 0")
    assert r.estimate == pytest.approx(twin(y, age >= 0, np.ones(y.shape, bool))[0])


def test_two_values_that_come_and_go_have_a_slope():
    rng, _, y = roll_out()
    t = rng.random(y.shape) < 0.5
    within = [each - each.mean(0) - each.mean(1, keepdims=True) + each.mean() for each in (t * 1.0, y)]
    slope = (within[0] * within[1]).sum() / (within[0] ** 2).sum()
    assert advised({"shops": long(t=t, y=y)}, MODEL, SLOPE, "switches off").estimate == pytest.approx(slope)
    assert ask({"shops": long(t=3 + 2 * t, y=y)}, MODEL, SLOPE).estimate == pytest.approx(slope / 2)


@pytest.mark.parametrize("never", [9999, -1])
def test_a_code_for_never_is_no_unknown(never):
    _, age, y = roll_out(months=14)
    tables = {"shops": long(first=np.where(age[:, -1:] < 0, never, 2000 - age[:, :1]), y=y)}
    r = ask(tables, MODEL + "ATTRIBUTE T[Shop] = first > 0 AND month + 2000 >= first", ON_THE_TREATED)
    assert r.estimate == pytest.approx(twin(y, age >= 0, np.ones(y.shape, bool))[0])


def few_states(states, shock, dose):
    """No effect. The first state is treated, and each has 20 shops."""
    rng, state = np.random.default_rng(1), np.repeat(np.arange(states), 20)
    t = np.outer(state == 0, np.arange(10) > 4)
    y = shock * rng.normal(size=(states, 10)).cumsum(axis=1)[state] + rng.normal(size=t.shape)
    t = t + rng.normal(size=(states, 1))[state] if dose else t
    return {"shops": long(t=t, y=y, state=state[:, None])}, MODEL, SLOPE if dose else ON_THE_TREATED


@pytest.mark.parametrize("dose", [False, True])
def test_a_few_states_that_have_shocks_of_their_own_are_a_few_items(dose):
    r, independent = ask(*few_states(11, 1, dose)), ask(*few_states(11, 1, dose), cluster=[])
    assert r.std_error > 4 * independent.std_error and independent.p_value < 0.05 < r.p_value
    with pytest.raises(DataError, match=r"one state are treated together.*cluster=\[\]"):
        ask(*few_states(6, 1, dose))
    assert ask(*few_states(6, 0, dose)).ci == pytest.approx(ask(*few_states(6, 0, dose), cluster=[]).ci)


def test_a_slope_that_one_item_decides_has_the_error_of_placebos():
    rng = np.random.default_rng(0)
    y, t = rng.normal(size=(40, 20)).cumsum(axis=1), np.zeros((40, 20)) + rng.normal(size=(40, 1))
    t[0, 10:] += 1
    changes = y[:, 10:].mean(axis=1) - y[:, :10].mean(axis=1)
    r = ask({"shops": long(t=t, y=y)}, MODEL, SLOPE)
    assert r.estimate == pytest.approx(changes[0] - changes[1:].mean())
    assert r.std_error == pytest.approx(changes[1:].std(ddof=1), rel=0.03)


def test_check_passes_a_right_roll_out_and_finds_a_changing_confounder():
    rng, age, y = roll_out(months=10)
    z = rng.normal(size=y.shape) + (age >= 0)
    for columns, rules in ({"y": y, "first": age[:, :1]}, []), ({"y": y + 4 * z, "z": z}, ["y <= z"]):
        with causaldb.connect({"shops": long(t=age >= 0, **columns)}, model=MODEL) as db:
            assert [each.rule for each in db.check(ON_THE_TREATED).failures[:1]] == rules


def test_a_latent_in_a_panel_is_refused_with_the_line_that_works():
    _, age, y = roll_out()
    tables, model = {"shops": long(t=age >= 0, y=y)}, MODEL.replace(" STABLE", "")
    with pytest.raises(NotIdentifiable, match=re.escape("LATENT Place[Shop] STABLE")):
        ask(tables, model, ON_THE_TREATED)


def real(shared, name, key, time, rules, question):
    table = pq.read_table(shared / "data" / name / f"{name}.parquet")
    model = f"ENTITY Item FROM panel KEY {key} TIME {time}\nLATENT Place STABLE\nt <= Place\ny <= t, Place\n{rules}"
    return ask({"panel": table}, model, question)


def test_minimum_wages_equal_the_published_event_study(shared):
    rules = "ATTRIBUTE t = first_treat > 0 AND year >= first_treat; ATTRIBUTE y = lemp"
    r = real(shared, "mpdta", "countyreal", "year", rules, "y <= t? AMONG TREATED")
    assert (r.estimate, r.std_error) == pytest.approx((-0.0398, 0.0121), abs=5e-5)
    # As diff-diff 3.13 gives them, from four years before the start.
    assert r.curve["estimate"].to_pylist() == pytest.approx(
        [0.00331, 0.02696, 0.02427, 0, -0.01892, -0.05359, -0.13627, -0.10081], abs=5e-5
    )
    assert r.curve["std_error"].to_pylist() == pytest.approx(
        [0.02445, 0.01758, 0.01446, 0, 0.01204, 0.01695, 0.03540, 0.03436], abs=5e-5
    )


def test_cigarette_prices(shared):
    rules = """ATTRIBUTE t = ln(price / cpi); ATTRIBUTE y = ln(sales); ATTRIBUTE income = ln(ndi / cpi)
        t <= income; y <= income"""
    r = real(shared, "cigar", "state", "year", rules, "y <= t?")
    assert (r.estimate, r.std_error) == pytest.approx((-1.03, 0.22), abs=0.01)


def test_proposition_99_and_a_fake_law_in_each_other_state(shared):
    table = pq.read_table(shared / "data" / "prop99" / "prop99.parquet")
    model = "ENTITY Item FROM panel KEY State TIME Year\nLATENT u STABLE\nt <= u\nPacksPerCapita <= t, u"

    def law(rows, state):
        t = pc.and_(pc.equal(rows["State"], state), pc.greater(rows["Year"], 1988))
        return ask({"panel": rows.append_column("t", t)}, model, "PacksPerCapita <= t? AMONG TREATED")

    assert law(table, "California").estimate == pytest.approx(-15.6, abs=0.05)
    others = table.filter(pc.field("State") != "California")
    assert sum(law(others, state).p_value < 0.05 for state in pc.unique(others["State"]).to_pylist()) <= 4


@pytest.mark.parametrize(
    "rules",
    [
        "Y[S] <= T[S], Place[S]",
        "ATTRIBUTE U[Shop] = month >= first\nfirst[S] <= Place[S]\nY[S] <= U[S], Place[S]",
        RULES + "T[S] <= month[S]\nY[S] <= month[S], Y[S]@-1",
    ],
)
def test_other_ways_to_write_a_roll_out(rules):
    _, age, y = roll_out()
    tables = {"shops": long(t=age >= 0, first=-age[:, :1], y=y)}
    question = ON_THE_TREATED.replace("T[", "U[") if "U[" in rules else ON_THE_TREATED
    assert ask(tables, SHOPS + rules, question).estimate == pytest.approx(
        ask(tables, MODEL, ON_THE_TREATED).estimate
    )


def test_a_stable_latent_confounds_across_steps():
    _, age, y = roll_out()
    late = ask(
        {"shops": long(t=age >= -1, y=y)},
        SHOPS + "T[S] <= Place[S]\nY[S] <= T[S]@-1, Place[S]",
        "Y[S] <= T[S]@-1? AMONG TREATED",
    )
    assert late.estimate == pytest.approx(
        ask({"shops": long(t=age >= 0, y=y)}, MODEL, ON_THE_TREATED).estimate
    )


def test_two_values_of_a_small_count_are_on_one_slope():
    rng, _, y = roll_out()
    tables = {"shops": long(t=rng.integers(0, 5, y.shape), y=y)}
    assert ask(tables, MODEL, "Y[S] <= T[S] FROM 0 TO 3?").estimate == pytest.approx(
        3 * ask(tables, MODEL, SLOPE).estimate
    )


def test_keys_repeated_at_one_step_are_refused():
    _, age, y = roll_out()
    table = long(t=age >= 0, y=y)
    with pytest.raises(DataError, match="not unique"):
        ask({"shops": pa.concat_tables([table, table.slice(7, 1)])}, MODEL, ON_THE_TREATED)


@pytest.mark.parametrize("route", ["difference in differences", "common slope"])
def test_a_weight_counts_as_so_many_copies(route):
    rng, age, y = roll_out()
    t, question = (age >= 0, ON_THE_TREATED) if route != "common slope" else (rng.normal(size=y.shape), SLOPE)
    w, kept = rng.integers(0, 4, 120), rng.random(y.shape) > 0.1
    y, copies = y + w[:, None] * t, np.repeat(np.arange(120), w)
    tables = {"shops": long(kept=kept, t=t, y=y, w=w[:, None])}
    r = ask(tables, MODEL.replace("TIME month", "TIME month WEIGHT w"), question)
    copied = ask({"shops": long(kept=kept[copies], t=t[copies], y=y[copies])}, MODEL, question, cluster=[])
    assert (r.route, r.estimate, r.naive) == (
        route,
        pytest.approx(copied.estimate),
        pytest.approx(copied.naive),
    )
    assert r.units == ask(tables, MODEL, f"{question} WHERE w[S] > 0").units
    assert 1.2 < r.std_error / copied.std_error < 2


@pytest.mark.parametrize("treated", [2, 15])
def test_weights_on_repeated_cross_sections(treated):
    rng = np.random.default_rng(0)
    t, (state, month) = (
        np.outer(np.arange(30) < treated, np.arange(4) > 1),
        np.divmod(np.arange(1200) % 120, 4),
    )
    w = rng.integers(1, 4, 1200)
    shops = pa.table(
        {"state": state, "month": month, "w": w, "y": w * t[state, month] + rng.normal(size=1200)}
    )
    model = (
        "ENTITY Shop FROM shops TIME month{}" + panels.STATES + "Y[S] <= T[L], Culture[L] WHERE Within(S, L)"
    )
    r, copied = (
        ask({"laws": long("state", t=t), "shops": rows}, model.format(weight), "Y[S] <= T[L]? AMONG TREATED")
        for rows, weight in ((shops, " WEIGHT w"), (shops.take(np.repeat(np.arange(1200), w)), ""))
    )
    assert (r.estimate, r.std_error, r.units) == pytest.approx(
        (copied.estimate, copied.std_error, treated * 20)
    )


def test_a_treated_item_with_no_later_response_is_refused():
    _, _, y = roll_out()
    t = np.outer(np.arange(120) < 1, np.arange(6) > 3)
    with pytest.raises(DataError, match="no response while it is treated"):
        ask({"shops": long(t=t, y=np.where(t, np.nan, y))}, MODEL, ON_THE_TREATED)


@pytest.mark.parametrize("group", [np.array([0, 1]), np.array(["b", "a"])])
def test_two_groups_of_other_rows_each_time_give_the_textbook_two_by_two(group):
    rng = np.random.default_rng(0)
    g, post, k = rng.integers(2, size=(3, 600))
    y = g + post + 2 * g * post + (1 + g) * rng.normal(size=600)
    tables = {"data": {"g": group[g], "post": post, "k": k, "t": g * post, "y": y}}
    with pytest.raises(DataError, match=r"pass cluster=\[\]") as refusal:
        ask(tables, "t <= g, post\ny <= t, g, post", "y <= t? WHERE k = 1")
    model, question = re.search(r"model:\n(.*)and ask: (.*)", str(refusal.value), re.DOTALL).groups()
    with pytest.raises(DataError, match=r"pass cluster=\[\]"):
        ask(tables, dedent(model), question)
    r = ask(tables, dedent(model), question, cluster=[])
    cells = [y[(2 * g + post == at) & (k == 1)] for at in range(4)]
    assert r.estimate == pytest.approx(np.dot([1, -1, -1, 1], [each.mean() for each in cells]))
    assert r.std_error**2 == pytest.approx(sum(each.var(ddof=1) / len(each) for each in cells))
    assert r.units == len(cells[3])


def test_independent_rows_or_items_under_a_few_parents_equal_the_twin():
    rng, state = np.random.default_rng(0), np.repeat(np.arange(3), 20)
    t = np.arange(6) >= np.array([[2], [4], [9]])
    y = rng.normal(size=(60, 6)) + t[state] * np.arange(6)
    tables = {"laws": long("state", t=t), "shops": long(state=state[:, None], y=y)}
    estimate, error, curve = twin(y, t[state], np.ones(y.shape, bool))
    for shops, place in (SHOPS, ", Place[S]"), ("ENTITY Shop FROM shops TIME month", ""):
        model = f"{shops}{panels.STATES}Y[S] <= T[L], Culture[L]{place} WHERE Within(S, L)"
        r = ask(tables, model, "Y[S] <= T[L]? AMONG TREATED", cluster=[])
        assert r.estimate == pytest.approx(estimate) and r.std_error == pytest.approx(error, rel=0.25)
        assert {p["at"]: p["estimate"] for p in r.curve.to_pylist() if p["at"] >= 0} == pytest.approx(curve)


def refuted(columns, model, question, **options):
    with causaldb.connect({"shops": long(**columns)}, model=model) as db:
        return {name: each.passed for name, each in db.refute(question, **options).attempts.items()}


def test_refuting_finds_trends_that_are_not_parallel():
    rng, age, y = roll_out(months=8)
    drift, other = np.arange(8) * (age[:, -1:] >= 0), rng.normal(size=y.shape)
    for bias in 0, 1:
        columns = {"t": age >= 0, "y": y + bias * drift, "w": other + bias * drift}
        found = refuted(columns, MODEL, ON_THE_TREATED, negative_controls="w")
        assert found == {
            "placebo": not bias,
            "random_cause": True,
            "subsets": True,
            "negative_controls": not bias,
        }


def test_a_slope_that_holds_earlier_doses_fixed_is_refuted():
    rng, _, y = roll_out()
    found = refuted(
        {"t": rng.normal(size=y.shape), "y": y}, MODEL + "T[S] <= T[S]@-1\nY[S] <= T[S]@-1", SLOPE
    )
    assert found == {"placebo": None, "random_cause": True, "subsets": True}


@pytest.mark.parametrize("growth", [0.0, 0.5])
def test_a_dose_that_begins_at_different_times(growth):
    rng = np.random.default_rng(0)
    item, year = np.indices((60, 15)).reshape(2, -1)
    start = rng.integers(2, 20, 60)[item]
    dose, per_unit = rng.uniform(1.5, 2.5, 60)[item] * (year >= start), 1 + growth * (year - start)
    rows = {"id": item, "year": year, "d": dose, "y": dose * per_unit + rng.normal(size=900)}
    model = "ENTITY P FROM data KEY id TIME year; LATENT u[P] STABLE; d[A] <= u[A]; y[A] <= d[A], u[A]"
    with causaldb.connect(pa.table(rows), model) as db:
        effect = db.effect("y[A] <= d[A]?")
        if growth:
            assert effect.ci[0] < per_unit[dose > 0].mean() < effect.ci[1]
            roll_out = db.effect(effect.notes[0].partition("ask: ")[2])
            assert roll_out.ci[0] < (dose * per_unit)[dose > 0].mean() < roll_out.ci[1]
        else:
            assert effect.ci == pytest.approx((1, 1), abs=0.3)
