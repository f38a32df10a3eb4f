"""Courses, joint treatments, mediation and dropout, through the public calls."""

import re
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import causaldb
from benchmarks.coverage import sequential as designs
from causaldb import DataError, ModelError, NotIdentifiable
from causaldb.frames import frame
from tests.estimate.asking import ask, assert_right, slopes

PANEL = "ENTITY P FROM data KEY id TIME step\n"
FEEDBACK = PANEL + designs.FEEDBACK
PATIENTS = Path(__file__).parents[2] / "datasets" / "patients"
JOBS = Path(__file__).parents[3] / "shared" / "data" / "jobs" / "jobs.parquet"


def long(kept=None, **columns):
    """A table of the steps that are kept, from arrays by item and step."""
    item, step = np.nonzero(np.ones_like(columns["y"]) if kept is None else kept)
    return {"data": {"id": item, "step": step, **{name: each[item, step] for name, each in columns.items()}}}


def feedback(people=1500, steps=3, seed=0):
    return long(**dict(zip("lty", designs.feedback(np.random.default_rng(seed), people, steps), strict=True)))


def pasted(error):
    return re.findall(r": (\S+ <= [^:]*?)(?= Or |$)", str(error))


class Discrete:
    """Yes/no variables in order. Each is 1 with a chance of a third or two thirds, for each value of its parents."""

    def __init__(self, seed, parents):
        rng, self.parents = np.random.default_rng(seed), parents
        self.thirds = {name: rng.integers(1, 3, (2,) * len(causes)) for name, causes in parents.items()}

    def chance(self, name, values):
        thirds = self.thirds[name][tuple(values[cause] for cause in self.parents[name])]
        return thirds if values[name] else 3 - thirds

    def worlds(self):
        return (
            dict(zip(self.parents, each, strict=True)) for each in product((0, 1), repeat=len(self.parents))
        )

    def exact(self, copies=1):
        """Columns in which each world has just its share of the rows."""
        worlds = list(self.worlds())
        counts = [copies * np.prod([self.chance(name, world) for name in world]) for world in worlds]
        return {name: np.repeat([world[name] for world in worlds], counts) for name in self.parents}

    def mean(self, response, **rules):
        """The g-formula, by enumeration."""
        return sum(
            world[response]
            * np.prod(
                [world[n] == rules[n](world) if n in rules else self.chance(n, world) / 3 for n in world]
            )
            for world in self.worlds()
        )


def yes(_):
    return 1


def no(_):
    return 0


TWO_STEPS = {"l0": [], "t0": ["l0"], "l1": ["l0", "t0"], "t1": ["l1", "t0"], "y1": ["t1", "t0", "l1"]}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_dynamic", [False, True])
def test_a_course_on_exact_frequencies_is_the_g_formula_despite_dropout(seed, is_dynamic):
    world = Discrete(seed, TWO_STEPS | {"stays": ["l0", "t0"]})
    rows = world.exact()
    columns = {
        name: np.column_stack([rows.get(f"{name}0", rows["l0"] * 0), rows[f"{name}1"]]) for name in "lty"
    }
    tables = long(np.column_stack([rows["stays"] * 0 + 1, rows["stays"]]), **columns)
    levels = " FROM 0 TO (L[P] = 1)" * is_dynamic
    effect = ask(tables, FEEDBACK, f"Y[P] <= T[P]{levels}? FOR 2 STEPS")
    rules = {"t0": lambda w: w["l0"], "t1": lambda w: w["l1"]} if is_dynamic else {"t0": yes, "t1": yes}
    assert effect.treated.estimate == pytest.approx(world.mean("y1", **rules), abs=1e-6)
    assert effect.control.estimate == pytest.approx(world.mean("y1", t0=no, t1=no), abs=1e-6)
    assert sum(effect.diagnostics.missing_outcomes.values()) == np.sum(rows["stays"] == 0)
    assert effect.route == "sequential"


@pytest.mark.parametrize("seed", range(3))
def test_a_joint_treatment_on_exact_frequencies_is_the_g_formula(seed):
    """A latent ties the second confounder to the response, so the first stays in the history."""
    parents = {"u": [], "x": [], "a": ["x"], "l": ["a", "u"], "b": ["l", "x"], "y": ["a", "b", "u", "x"]}
    world = Discrete(seed, parents)
    rows = {name: values for name, values in world.exact().items() if name != "u"}
    model = "LATENT u\n" + "\n".join(f"{name} <= {', '.join(each)}" for name, each in parents.items() if each)
    effect = ask({"data": rows}, model, "y <= b FROM 1 TO 0, a?")
    assert effect.estimate == pytest.approx(
        world.mean("y", a=yes, b=no) - world.mean("y", a=no, b=yes), abs=1e-6
    )


@pytest.mark.parametrize("seed", range(2))
def test_a_joint_treatment_with_an_open_back_door_goes_by_its_formula(seed):
    parents = {"u": [], "a": ["u"], "m": ["a"], "b": ["m"], "y": ["m", "b", "u"]}
    world = Discrete(seed, parents)
    rows = {name: values for name, values in world.exact(2).items() if name != "u"}
    model = "LATENT u\n" + "\n".join(f"{name} <= {', '.join(each)}" for name, each in parents.items() if each)
    effect = ask({"data": rows}, model, "y <= b FROM 1 TO 0, a?")
    assert effect.route == "formula"
    assert effect.treated.estimate == pytest.approx(world.mean("y", a=yes, b=no), abs=1e-6)
    assert effect.control.estimate == pytest.approx(world.mean("y", a=no, b=yes), abs=1e-6)
    assert effect.counts["treated"] == np.sum(rows["a"] > rows["b"])
    assert "do(b, a)" in str(effect) and effect.report()


@pytest.mark.parametrize("seed", range(3))
def test_mediation_on_exact_frequencies_is_the_mediation_formula(seed):
    world = Discrete(seed, {"x": [], "t": ["x"], "m": ["t", "x"], "y": ["t", "m", "x"]})
    effect = ask({"data": world.exact(3)}, "t <= x\nm <= t, x\ny <= t, m, x", "y <= t? THROUGH m")
    crossed = sum(
        world.chance("x", w) * world.chance("m", w | {"t": 0}) * world.chance("y", w) / 27
        for w in world.worlds()
        if w["t"] and w["y"]
    )
    assert effect.direct.estimate == pytest.approx(crossed - world.mean("y", t=no), abs=1e-6)
    assert effect.indirect.estimate == pytest.approx(world.mean("y", t=yes) - crossed, abs=1e-6)


@pytest.mark.parametrize("seed", range(2))
def test_the_risk_under_a_course_is_exact_at_each_step(seed):
    parents = {
        "l0": [],
        "t0": ["l0"],
        "y0": ["t0", "l0"],
        "l1": ["l0", "t0"],
        "t1": ["l1", "t0"],
        "y1": ["t1", "l1"],
    }
    world = Discrete(seed, parents)
    rows = world.exact()
    columns = {name: np.column_stack([rows[f"{name}0"], rows[f"{name}1"]]) for name in "lty"}
    tables = long(np.column_stack([rows["y0"] * 0 + 1, 1 - rows["y0"]]), **columns)
    model = FEEDBACK.replace("Y[P] <= T[P], T[P]@-1,", "EVENT Death[P] AT step IF y = 1\nDeath[P] <= T[P],")
    effect = ask(tables, model, "Death[P] <= T[P]? FOR 2 STEPS")
    world.parents["ever"], world.thirds["ever"] = ["y0", "y1"], np.array([[0, 3], [3, 3]])
    risks = [world.mean(response, t0=yes, t1=yes) for response in ("y0", "ever")]
    assert effect.curve["treated"].to_pylist() == pytest.approx(risks, abs=1e-6)
    assert effect.control.estimate == pytest.approx(world.mean("ever", t0=no, t1=no), abs=1e-6)


@pytest.mark.parametrize("design", designs.DESIGNS[:3] + designs.DESIGNS[4:6] + designs.DESIGNS[7:])
def test_each_design_is_answered_within_chance(design):
    sample = design(np.random.default_rng(1))
    with causaldb.connect(sample.tables, model=sample.model) as db:
        effect = db.effect(sample.question)
    part = effect.further[sample.term] if sample.term else effect
    assert abs(part.estimate - sample.truth) < 3 * part.std_error < abs(sample.truth)


def test_the_curve_has_each_length_and_the_report_its_plot():
    effect = ask(feedback(), FEEDBACK, "Y[P] <= T[P]? FOR 3 STEPS")
    curve = effect.curve.to_pydict()
    assert curve["at"] == [1, 2, 3]
    assert np.all(np.abs(np.array(curve["estimate"]) - [1, 2.3, 2.7]) < 3 * np.array(curve["std_error"]))
    assert curve["estimate"][-1] == pytest.approx(effect.estimate)
    assert "t for 3 steps raises y" in str(effect)
    assert "The effect, by steps" in effect.report()
    assert set(effect.to_dict()["plan"]["stages"]) == {"t@-2", "t@-1", "t"}


def test_rows_beyond_the_sample_give_the_same_answer(monkeypatch):
    tables = feedback(6000)
    whole = ask(tables, FEEDBACK, "Y[P] <= T[P]? FOR 3 STEPS")
    monkeypatch.setattr(frame, "SAMPLE_ROWS", 1500)
    sampled = ask(tables, FEEDBACK, "Y[P] <= T[P]? FOR 3 STEPS")
    assert sampled.estimate == pytest.approx(whole.estimate, abs=0.2 * whole.std_error)
    assert sampled.std_error == pytest.approx(whole.std_error, rel=0.05)


def test_where_speaks_of_the_last_step_and_by_of_a_column_that_never_changes():
    level, t, y = designs.feedback(np.random.default_rng(0), 2000, 3)
    group = np.arange(2000)[:, None] % 2 + np.zeros(3, int)
    kept = np.ones_like(y)
    kept[::5, 2] = 0
    tables = long(kept, l=level, t=t, y=y + 2 * t * group, g=group)
    effect = ask(tables, FEEDBACK + "Y[P] <= G[P]", "Y[P] <= T[P]? FOR 2 STEPS WHERE step[P] = 2 BY G[P]")
    assert effect.units == 2000
    for name, part in effect.groups.items():
        assert abs(part.estimate - 2.3 - 2 * name) < 3 * part.std_error
    assert effect.groups_p_value < 1e-6


def test_a_confounder_that_never_changes_needs_no_rule_to_say_so():
    rng = np.random.default_rng(0)
    frail = rng.normal(size=(3000, 1)) + np.zeros(2)
    t = (rng.logistic(size=frail.shape) < frail) * 1
    y = t + 2 * frail + rng.normal(size=t.shape)
    effect = ask(
        long(w=frail, t=t, y=y), PANEL + "T[P] <= W[P]\nY[P] <= T[P], W[P]", "Y[P] <= T[P]? FOR 2 STEPS"
    )
    assert_right(effect, 1, effect.naive)


def test_a_course_given_to_a_parent_counts_the_parents():
    rng = np.random.default_rng(0)
    level, t, y = designs.feedback(rng, 60, 20)
    hours = long(l=level, t=t, y=y)["data"]
    row = rng.integers(1200, size=6000)
    trips = {
        "id": hours["id"][row],
        "step": hours["step"][row],
        "fare": hours["y"][row] + rng.normal(size=6000),
    }
    model = FEEDBACK.replace("Y[P] <= T[P], T[P]@-1, L[P]", "Fare[R] <= T[P], T[P]@-1, L[P] WHERE In(R, P)")
    model += "ENTITY Trip FROM trips TIME step\nRELATIONSHIP In(Trip, P) FROM trips"
    effect = ask({"data": hours, "trips": trips}, model, "Fare[R] <= T[P]? FOR 2 STEPS")
    assert abs(effect.estimate - 2.3) < 3 * effect.std_error < 0.6
    assert effect.diagnostics.treated_units <= 60 * 19
    assert sum(effect.left_out["an earlier step is missing"].values()) == np.sum(trips["step"] == 0)


def test_too_few_followers_names_the_longest_course():
    rng = np.random.default_rng(0)
    t = np.tile([0, 0, 0, 1, 1, 1], (100, 2))
    t = np.array([np.roll(row, shift) for row, shift in zip(t, rng.integers(6, size=100), strict=True)])
    tables, model = long(t=t, y=t + rng.normal(size=t.shape)), PANEL + "Y[P] <= T[P]"
    with pytest.raises(DataError, match="0 treated and 0 control") as refusal:
        ask(tables, model, "Y[P] <= T[P]? FOR 8 STEPS")
    assert pasted(refusal.value) == ["Y[P] <= T[P]? FOR 3 STEPS"]


def test_treatment_that_never_stops_names_the_new_users():
    rng = np.random.default_rng(0)
    t = np.cumsum(rng.random((1500, 5)) < 0.25, axis=1) > 0
    tables = long(t=t * 1, y=t + 0.5 * np.pad(t, ((0, 0), (1, 0)))[:, :-1] + rng.normal(size=t.shape))
    model = PANEL + "T[P] <= T[P]@-1\nY[P] <= T[P], T[P]@-1, Y[P]@-1"
    with pytest.raises(DataError, match="no overlap") as refusal:
        ask(tables, model, "Y[P] <= T[P]? FOR 2 STEPS")
    effect = ask(tables, model, *pasted(refusal.value))
    assert abs(effect.estimate - 1.5) < 3 * effect.std_error


def test_a_confounder_of_the_mediator_that_treatment_affects_is_refused_with_what_works():
    sample = designs.interacting_treatments(np.random.default_rng(0))
    with causaldb.connect(sample.tables, model=sample.model) as db:
        with pytest.raises(NotIdentifiable, match="a affects side") as refusal:
            db.effect("y <= a? THROUGH b")
        assert pasted(refusal.value) == ["y <= a? THROUGH b, side", "y <= a, b?"]
        both = db.effect(pasted(refusal.value)[0])
    assert both.estimate == pytest.approx(both.direct.estimate + both.indirect.estimate)


@pytest.mark.parametrize(
    ("model", "question", "error", "words"),
    [
        (
            "LATENT u\nb <= a, u\ny <= a, b, u",
            "y <= a, b?",
            NotIdentifiable,
            "b <- u -> y stays open. No other",
        ),
        (
            "LATENT u\na <= u\nside <= a\ny <= side, b, u",
            "y <= a, b?",
            DataError,
            "formula is evaluated on counts",
        ),
        ("LATENT u\nb <= a, u\ny <= a, b, u", "y <= a? THROUGH b", NotIdentifiable, "Measuring u"),
        ("y <= a, b", "y <= a? THROUGH b", ModelError, "leads from a to b"),
        ("y <= a, b", "y <= a, b? AMONG TREATED", ModelError, "both a joint treatment and AMONG TREATED"),
        ("side <= a\ny <= a, b, side", "y <= b, a? WHERE side > 0", ModelError, "which a affects"),
        ("side <= a\ny <= a, side", "y <= a, side?", ModelError, "side FROM 0 TO 1"),
        ("y <= a, side", "y <= a, side FROM 0 TO 50?", DataError, "0 units have side near 50"),
    ],
)
def test_refusals(model, question, error, words):
    tables = designs.interacting_treatments(np.random.default_rng(0), 300).tables
    with causaldb.connect(tables, model=model) as db, pytest.raises(error, match=words):
        db.effect(question)


@pytest.mark.parametrize("is_flat", [False, True])
def test_a_mediator_of_the_treated_schools_has_the_error_of_the_schools(is_flat):
    rng = np.random.default_rng(0)
    school, t, shock = rng.integers(100, size=3000), np.arange(100) % 2, rng.normal(size=100)
    m = t + rng.normal(size=100)
    pupils = {"school": school, "y": (0.5 * t + m + shock)[school] + rng.normal(size=3000)}
    if is_flat:
        tables = {"data": pupils | {"t": t[school], "m": m[school]}}
        effect = ask(tables, "m <= t\ny <= t, m", "y <= t? THROUGH m")
    else:
        model = """ENTITY Pupil FROM pupils; ENTITY School FROM schools KEY school
            RELATIONSHIP In(Pupil, School) FROM pupils; M[S] <= T[S]; Y[P] <= T[S], M[S] WHERE In(P, S)"""
        tables = {"pupils": pupils, "schools": {"school": np.arange(100), "t": t, "m": m}}
        effect = ask(tables, model, "Y[P] <= T[S]? THROUGH M[S]")
    assert 0.15 < effect.direct.std_error < 0.45
    assert abs(effect.direct.estimate - 0.5) < 3 * effect.direct.std_error


def test_any_part_of_a_joint_treatment_may_have_been_set_for_groups():
    rng = np.random.default_rng(0)
    school, a = rng.integers(100, size=3000), rng.integers(2, size=3000)
    rows = {
        "school": school,
        "a": a,
        "t": school % 2,
        "y": rng.normal(size=100)[school] + rng.normal(size=3000),
    }
    first, second = (ask({"data": rows}, "y <= a, t", f"y <= {each}?") for each in ("a, t", "t, a"))
    assert first.std_error == pytest.approx(second.std_error, rel=0.02) and first.std_error > 0.15


def test_a_condition_must_be_known_before_the_treatment():
    with pytest.raises(ModelError, match="not known when"):
        ask(feedback(100), FEEDBACK, "Y[P] <= T[P] FROM 0 TO (Y[P] > 0)? FOR 2 STEPS")


@pytest.mark.parametrize(("levels", "change"), [("", 1), (" FROM -1 TO 1", 2)])
def test_an_amount_through_a_mediator_with_gaps(levels, change):
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 4000))
    t = 0.5 * x + rng.normal(size=4000)
    m = 0.8 * t + x + rng.normal(size=4000)
    y = 0.5 * t + m + x + noise
    gaps = {
        "m": pa.array(m, mask=rng.logistic(size=4000) > 2 - t),
        "y": pa.array(y, mask=rng.logistic(size=4000) > 2 - m),
    }
    effect = ask(
        {"data": {"x": x, "t": t, **gaps}}, "t <= x\nm <= t, x\ny <= t, m, x", f"y <= t{levels}? THROUGH m"
    )
    for part, truth in ((effect.direct, 0.5), (effect.indirect, 0.8)):
        assert abs(part.estimate - change * truth) < 3 * part.std_error < 0.3 * change


BENT = pytest.mark.xfail(
    strict=True,
    reason="The reference is linear. The default adds a square of the mediator and a step in it that varies with "
    "a covariate, both with |z| > 3, and gives -0.009: 0.56 standard errors away.",
)


@pytest.mark.skipif(not JOBS.exists(), reason="the reference data are not here")
@pytest.mark.parametrize(
    ("estimator", "part"),
    [
        ("regression", "direct"),
        ("regression", "indirect"),
        ("auto", "direct"),
        pytest.param("auto", "indirect", marks=BENT),
    ],
)
def test_jobs_is_within_half_a_standard_error_of_its_reference(estimator, part):
    model = "job_seek <= treat, age, sex, econ_hard\ndepress2 <= treat, job_seek, age, sex, econ_hard"
    tables, question = {"data": pq.read_table(JOBS).to_pydict()}, "depress2 <= treat? THROUGH job_seek"
    reference, error = {"direct": (-0.040, 0.043), "indirect": (-0.016, 0.013)}[part]
    effect = ask(tables, model, question, estimator=estimator)
    assert effect.further[part].estimate == pytest.approx(reference, abs=error / 2)


@pytest.mark.parametrize("levels", [("none", "drug"), (2, 1)])
def test_a_condition_gives_the_other_of_two_levels(levels):
    tables, question = feedback(400, 2), "Y[P] <= T[P] FROM {!r} TO (L[P] > 0)? FOR 2 STEPS"
    plain = ask(tables, FEEDBACK, question.format(0))
    tables["data"]["t"] = np.array(levels)[tables["data"]["t"].astype(int)]
    assert ask(tables, FEEDBACK, question.format(levels[0])).estimate == pytest.approx(
        plain.estimate, abs=1e-3
    )


def test_the_split_of_each_joint_treatment_is_checked():
    a, b, y = np.random.default_rng(0).integers(2, size=(3, 400))
    with pytest.raises(DataError, match="split"):
        ask({"data": {"a": a, "b": b, "y": y}}, "RANDOMIZED b 0 80%, 1 20%\ny <= a, b", "y <= a, b?")


def leavers(seed=0, size=6000):
    """Treatment brings nausea, which lowers the next response and makes people leave."""
    rng = np.random.default_rng(seed)
    t = rng.integers(2, size=(size, 1)) + np.zeros(3, int)
    nausea = (rng.random(t.shape) < 0.1 + 0.5 * t) * 1
    stays = np.cumprod(rng.random(t.shape) < np.where(nausea, 0.4, 0.95), axis=1)
    return rng, t, nausea, np.column_stack([np.ones(size), stays[:, :-1]])


@pytest.mark.parametrize("clause", ["", " AMONG TREATED", " WHERE step[P] = 1"])
def test_dropout_is_weighted_for_and_counted_in_a_question_with_a_lag(clause):
    rng, t, nausea, kept = leavers()
    y = (rng.random(t.shape) < 0.8 - 0.6 * np.roll(nausea, 1, axis=1)) * 1
    tables = long(kept[:, :2], t=t, nausea=nausea, y=y)
    effect = ask(
        tables, PANEL + "Nausea[P] <= T[P]\nY[P] <= T[P]@-1, Nausea[P]@-1", f"Y[P] <= T[P]@-1?{clause}"
    )
    assert_right(effect, -0.3, effect.naive)
    left = kept[:, 1] == 0
    assert effect.diagnostics.missing_outcomes["treated"] == np.sum(left & (t[:, 0] == 1))
    assert f"{left.sum():,} of 6,000 dropped out" in str(effect)
    assert effect.ratio and effect.counts["treated_events"] == y[~left, 1] @ t[~left, 0]


def test_dropout_over_two_steps_depends_on_the_step_between():
    rng, t, nausea, kept = leavers()
    nausea[:, 0], t[:, 1:] = 0, 0
    kept[:, 1], kept[:, 2] = 1, rng.random(6000) < np.where(nausea[:, 1], 0.3, 0.95)
    y = -2 * np.roll(nausea, 1, axis=1) + rng.normal(size=t.shape)
    model = PANEL + "Nausea[P] <= T[P]@-1\nY[P] <= Nausea[P]@-1"
    effect = ask(long(kept, t=t, nausea=nausea, y=y), model, "Y[P] <= T[P]@-2?")
    assert_right(effect, -1, effect.naive)


def test_dropout_with_peers():
    rng, t, nausea, kept = leavers()
    ward = np.arange(6000) // 3
    peers = (np.bincount(ward, t[:, 0])[ward] - t[:, 0]) / 2
    y = -2 * np.roll(nausea, 1, axis=1) + 0.5 * peers[:, None] + rng.normal(size=t.shape)
    tables = long(kept[:, :2], t=t, nausea=nausea, y=y, ward=ward[:, None] + 0 * t)
    model = PANEL + (
        "ENTITY Ward FROM wards KEY ward\nRELATIONSHIP In(P, Ward) FROM data\nNausea[A] <= T[A]\n"
        "Y[A] <= T[A]@-1, Nausea[A]@-1\nY[A] <= T[B]@-1 WHERE In(A, W)@-1, In(B, W)@-1, A != B"
    )
    effect = ask(tables | {"wards": {"ward": np.arange(2000)}}, model, "Y[A] <= T[A]@-1?")
    assert_right(effect.isolated, -1, effect.naive)
    assert abs(effect.relational.estimate - 0.5) < 3 * effect.relational.std_error


def test_a_step_with_no_rows_is_no_dropout():
    tables = feedback(400, 6)
    tables = {"data": {name: values[tables["data"]["step"] != 3] for name, values in tables["data"].items()}}
    model = FEEDBACK.replace("TIME step", "TIME step EVERY 1")
    for question in ("Y[P] <= T[P]@-1?", "Y[P] <= T[P]? FOR 2 STEPS"):
        effect = ask(tables, model, question)
        assert not any(effect.diagnostics.missing_outcomes.values()) and "dropped" not in str(effect)


def test_one_series_and_the_course_that_carry_over_calls_for():
    sample = designs.switchback(np.random.default_rng(0))
    with causaldb.connect(sample.tables, model=sample.model) as db:
        one = db.effect("Y[H] <= T[H]?")
        (note,) = (note for note in one.notes if "at one step" in note)
        always = db.effect(*pasted(note))
    assert abs(one.estimate - 1) < 3 * one.std_error
    assert_right(always, 0.4, one.estimate)


def test_a_series_is_regressed_on_its_own_past_and_may_not_repeat_a_time():
    x, y = np.random.default_rng(0).normal(size=(2, 500))
    for step in range(1, 500):
        y[step] += 0.6 * y[step - 1] + 0.4 * x[step - 1]
    model, question = "ENTITY S FROM data TIME step\ny[S] <= y[S]@-1, x[S]@-1", "y[S] <= x[S]@-1?"
    effect = ask({"data": {"step": np.arange(500), "x": x, "y": y}}, model, question)
    assert effect.estimate == pytest.approx(slopes(y[1:], x[:-1], y[:-1])[0], abs=effect.std_error)
    with pytest.raises(DataError, match="one series, but 250 of its steps have several rows"):
        ask({"data": {"step": np.arange(500) // 2, "x": x, "y": y}}, model, question)


def test_a_confounder_that_acts_only_after_two_steps():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1000, 5))
    before = np.pad(x, ((0, 0), (2, 0)))[:, :5]
    t = (rng.logistic(size=x.shape) < before) * 1
    tables = long(x=x, t=t, y=t + 2 * before + rng.normal(size=x.shape))
    effect = ask(tables, PANEL + "T[P] <= X[P]@-2\nY[P] <= T[P], X[P]@-2", "Y[P] <= T[P]? FOR 2 STEPS")
    assert_right(effect, 1, effect.naive)


@pytest.mark.parametrize("at_risk", [0, 10, 200])
def test_rows_whose_event_came_before_the_course_are_counted_as_left_out(at_risk):
    rng = np.random.default_rng(0)
    t, y = rng.integers(0, 2, (2, 300, 4))
    y[:, :2], y[at_risk:] = 0, 1
    model = PANEL + "EVENT Death[P] AT step IF y = 1\nDeath[P] <= T[P]"
    asked = long(t=t, y=y), model, "Death[P] <= T[P]? FOR 2 STEPS WHERE step[P] = 3"
    if at_risk > 10:
        assert "Left out, the event came before the course: 100 (" in ask(*asked).summary()
    else:
        with pytest.raises(DataError, match=rf"Left out: {300 - at_risk} \(the event came before the course"):
            ask(*asked)


def test_an_event_of_the_patient_is_that_of_the_visit_that_it_follows():
    sample = designs.staying_on_treatment(np.random.default_rng(0), 800, 4)
    visits = sample.tables["visits"].to_pydict()
    ends = dict(zip(visits["person"], zip(visits["day"], visits["y"], strict=True), strict=True))
    last, died = np.array(list(ends.values())).T
    patients = {
        "person": list(ends),
        "ended": last + np.where(died, 0.5, 1),
        "died": died,
        "g": np.arange(800) % 2,
    }
    model = sample.model.replace(
        "EVENT Death[Person] AT day IF y = 1",
        "ENTITY Patient FROM patients KEY person\nRELATIONSHIP Of(Person, Patient) FROM visits\n"
        "EVENT Death[Patient] AT ended IF died = 1",
    ).replace("Death[P] <= T[P], L[P]", "Death[Q] <= T[P], L[P] WHERE Of(P, Q)")
    question = "Death[Q] <= T[P]? FOR 3 STEPS WHERE G[Q] >= 0 BY G[Q]"
    effect = ask({"visits": visits, "patients": patients}, model, question)
    same = ask({"visits": visits}, sample.model, "Death[P] <= T[P]? FOR 3 STEPS")
    assert (effect.estimate, effect.std_error) == pytest.approx((same.estimate, same.std_error), rel=1e-3)
    assert effect.counts == same.counts and set(effect.groups) == {0, 1}
    assert "Death" in effect.report()
    repeated = visits | {name: np.array(patients[name])[visits["person"]] for name in ("ended", "died")}
    model = sample.model.replace("AT day IF y = 1", "AT ended IF died = 1")
    on_rows = ask({"visits": repeated}, model, "Death[P] <= T[P]? FOR 3 STEPS")
    assert on_rows.estimate == pytest.approx(same.estimate, rel=1e-3)


def test_dated_rows_are_a_mediator_only_within_a_window():
    model = """
    ENTITY Person FROM person KEY person_id
    ENTITY Era FROM drug_era DATED drug_era_start_date
    ENTITY Lab FROM measurement DATED measurement_date
    RELATIONSHIP Took(Era, Person) FROM drug_era
    RELATIONSHIP Of(Lab, Person) FROM measurement
    Drug[P] = FIRST(drug_concept_id[E]) WHERE Took(E, P), drug_concept_id[E] IN (1, 2)
    ATTRIBUTE Score[Person] = year_of_birth % 7
    value_as_number[L] <= Drug[P] WHERE Of(L, P)
    Score[P] <= Drug[P], value_as_number[L] WHERE Of(L, P)"""
    question = "Score[P] <= Drug[P] FROM 1 TO 2? THROUGH value_as_number[L]"
    with causaldb.connect(PATIENTS, model=model) as db, pytest.raises(ModelError, match="reads every row"):
        db.explain(question)
    with causaldb.connect(PATIENTS, model=f"{model}, L WITHIN 30 DAYS AFTER Drug[P]") as db:
        (mediator, _) = db.explain(question).to_dict()["stages"]["Drug, with the mediators"]
    assert "WITHIN 30 DAYS AFTER" in mediator
