"""Dropout, by every route that a question with a lag can take."""

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb import DataError
from tests.estimate.asking import ask, assert_right
from tests.estimate.test_sequential import PANEL, long

N = 4000


def coin(rng, chance):
    return (rng.random(N) < chance) * 1


def two_steps(stays, y, **first):
    """The columns keep their values, and the response is zero at the first step."""
    kept = np.column_stack([np.ones(N), stays])
    return long(kept, y=np.column_stack([0 * y, y]), **{n: np.column_stack([v, v]) for n, v in first.items()})


def sickened(rng, t):
    """Treatment raises the chance of nausea by a half, and most of the nauseous leave."""
    nausea = coin(rng, 0.1 + 0.5 * t)
    return nausea, coin(rng, np.where(nausea, 0.35, 0.95))


def trial(seed=0):
    rng = np.random.default_rng(seed)
    t = coin(rng, 0.5)
    nausea, stays = sickened(rng, t)
    return rng, t, nausea, stays


NAUSEA = PANEL + "Nausea[P] <= T[P]\n"
TRIAL = NAUSEA + "Y[P] <= T[P]@-1, Nausea[P]@-1\n"
LAGGED = "Y[P] <= T[P]@-1?"


@pytest.mark.parametrize("question", ["Y[V] <= T[V]? FOR 2 STEPS", "Y[V] <= T[V]@-1?"])
@pytest.mark.parametrize("confounds", [False, True])
def test_the_patients_own_table_tells_who_leaves(question, confounds):
    """The treatment helps only the old, who leave."""
    rng = np.random.default_rng(0)
    old = coin(rng, 0.5)
    t = np.column_stack([coin(rng, 0.3 + 0.4 * old * confounds) for _ in range(2)])
    y = (old * (1 + 2 * t[:, 0]))[:, None] + rng.normal(size=t.shape)
    tables = long(np.column_stack([np.ones(N), coin(rng, 0.95 - 0.6 * old)]), t=t, y=y)
    model = PANEL + "ENTITY Patient FROM patients KEY id\nRELATIONSHIP Of(P, Patient) FROM data\n"
    model += "Y[V] <= T[V], T[V]@-1, Old[Q] WHERE Of(V, Q)\n" + "T[V] <= Old[Q] WHERE Of(V, Q)" * confounds
    effect = ask(tables | {"patients": {"id": np.arange(N), "old": old}}, model, question)
    assert abs(effect.estimate - 1) < 3 * effect.std_error < 0.35
    assert not effect.diagnostics.missing_covariates


def test_a_column_that_never_changes_is_still_adjusted_for():
    rng = np.random.default_rng(0)
    age = rng.normal(size=N)
    t = coin(rng, 1 / (1 + np.exp(-age)))
    tables = two_steps(coin(rng, 0.8), t + age + rng.normal(size=N), t=t, age=age)
    effect = ask(tables, PANEL + "T[P] <= Age[P]\nY[P] <= T[P]@-1, Age[P]", LAGGED)
    assert_right(effect, 1, effect.naive)


def test_a_predictor_that_the_treatment_affects_is_not_moved_to_its_step():
    rng, t, nausea, stays = trial()
    tables = two_steps(stays, t - 2 * nausea + rng.normal(size=N), t=t, nausea=nausea)
    effect = ask(tables, TRIAL + "Y[P] <= Nausea[P]", LAGGED)
    assert_right(effect, 0, effect.naive)


def test_an_instrument():
    rng = np.random.default_rng(0)
    z, u = coin(rng, 0.5), coin(rng, 0.5)
    t = coin(rng, 0.05 + 0.7 * z + 0.2 * u)
    nausea, stays = sickened(rng, t)
    tables = two_steps(stays, t - 4 * nausea + u + 0.5 * rng.normal(size=N), t=t, z=z, nausea=nausea)
    effect = ask(tables, TRIAL + "LATENT U[P]\nT[P] <= Z[P], U[P]\nY[P] <= U[P]@-1", LAGGED)
    assert effect.route == "instrument" and effect.plan.detours[0].reduced.question.lag == 1
    assert_right(effect, -1, effect.naive)
    assert effect.flow.dropouts == N - stays.sum()


@pytest.mark.parametrize("is_amount", [False, True])
def test_a_front_door(is_amount):
    rng = np.random.default_rng(0)
    u = coin(rng, 0.5)
    t = coin(rng, 0.3 + 0.4 * u)
    nausea, stays = sickened(rng, t)
    m = nausea + 0.3 * rng.normal(size=N) * is_amount if is_amount else nausea
    tables = two_steps(stays, u - 2 * m + 0.5 * rng.normal(size=N), t=t, nausea=m)
    effect = ask(tables, NAUSEA + "LATENT U[P]\nT[P] <= U[P]\nY[P] <= U[P]@-1, Nausea[P]@-1", LAGGED)
    assert effect.route == "front door"
    assert_right(effect, -1, effect.naive)


@pytest.mark.parametrize("clause", ["", " BY G[P]"])
def test_an_average_of_rows(clause):
    rng, t, nausea, stays = trial()
    tables = two_steps(stays, t, t=t, nausea=nausea, g=np.arange(N) % 2)
    visits = tables["data"]
    row = np.repeat(np.arange(len(visits["id"])), 2)
    value = -2 * visits["nausea"][row] * visits["step"][row] + rng.normal(size=len(row))
    tables["tests"] = {"id": visits["id"][row], "step": visits["step"][row], "value": value}
    model = NAUSEA + "ENTITY Test FROM tests TIME step\nRELATIONSHIP Of(Test, P) FROM tests\n"
    model += "Value[S] <= Nausea[P]@-1 WHERE Of(S, P)\nMean[P] = AVG(Value[S]) WHERE Of(S, P)"
    effect = ask(tables, model, f"Mean[P] <= T[P]@-1?{clause}")
    assert len(effect.groups) == 2 * bool(clause)
    for each in (effect, *effect.groups.values()):
        assert_right(each, -1, each.naive)


def test_a_ratio_of_totals():
    rng, t, nausea, stays = trial()
    orders = 1 + rng.poisson(1, N)
    tables = two_steps(stays, orders * (3 - 2 * nausea + rng.random(N)), t=t, nausea=nausea, orders=orders)
    effect = ask(tables, TRIAL, "SUM(Y[P]) / SUM(Orders[P]) <= T[P]@-1?")
    assert abs(effect.estimate + 1) < 3 * effect.std_error < 0.25


@pytest.mark.parametrize("is_informative", [False, True])
def test_what_cannot_be_weighted_is_refused_unless_the_weights_would_be_equal(is_informative):
    """The front door is at the response's step, which those who left never reached."""
    rng = np.random.default_rng(0)
    u = coin(rng, 0.5)
    t = coin(rng, 0.3 + 0.4 * u)
    m = coin(rng, 0.2 + 0.5 * t)
    tables = two_steps(coin(rng, 0.8 - 0.3 * t * is_informative), u + m, t=t, m=m)
    model = PANEL + "LATENT U[P]\nT[P] <= U[P]\nM[P] <= T[P]@-1\nY[P] <= U[P]@-1, M[P]"
    if is_informative:
        with pytest.raises(DataError, match="cannot weight for that with the front door m"):
            ask(tables, model, LAGGED)
    effect = ask(tables, model, LAGGED, extrapolate=is_informative)
    assert any("dropped out" in note for note in effect.notes)
    assert is_informative or abs(effect.estimate - 0.5) < 3 * effect.std_error


@pytest.fixture(scope="module")
def leaving():
    rng, t, nausea, stays = trial()
    noise, other = rng.normal(size=(2, N))
    tables = two_steps(stays, noise - 2 * nausea, t=t, nausea=nausea, other=other, g=np.arange(N) % 2)
    with causaldb.connect({"data": pa.table(tables["data"])}, model=TRIAL + "Y[P] <= T[P]") as db:
        yield db, tables["data"]


def test_a_sound_answer_is_not_refuted(leaving):
    tried = leaving[0].refute(LAGGED, negative_controls="other")
    assert [each.passed for each in tried.attempts.values()] == [True] * 4
    assert abs(tried.effect.estimate + 1) < 3 * tried.effect.std_error


def test_unit_effects_are_not_those_of_the_stayers(leaving):
    with pytest.raises(DataError, match="cannot weight for that with unit effects"):
        leaving[0].unit_effects(LAGGED)


@pytest.mark.parametrize("question", [LAGGED, "Y[P] <= T[P]@-1? THROUGH Nausea[P]@-1"])
@pytest.mark.parametrize("where", ["", " WHERE G[P] = 1"])
def test_the_account_runs_from_the_table_to_the_estimate(leaving, question, where):
    db, rows = leaving
    effect, chosen = db.effect(question + where), rows["g"] >= bool(where)
    began, stayed = (np.sum(chosen & (rows["step"] == step)) for step in (0, 1))
    losses = {"outside the WHERE": np.sum(~chosen), "an earlier step is missing": began}
    flow = effect.flow
    assert (flow.start, flow.dropouts, flow.end) == (len(chosen), began - stayed, began)
    assert {loss.reason: loss.count for loss in flow.losses} == {k: n for k, n in losses.items() if n}
    assert f"dropped out before such a row: {began - stayed:,}" in str(effect)


@pytest.mark.parametrize("question", [LAGGED, "Y[P] <= T[P]? FOR 2 STEPS"])
def test_nobody_stands_in_for_a_kind_that_always_leaves(question):
    rng, t, nausea, _ = trial()
    tables = two_steps(1 - nausea, rng.normal(size=N) - 2 * nausea, t=t, nausea=nausea)
    with pytest.raises(DataError, match="next to no one like them staying"):
        ask(tables, TRIAL + "Y[P] <= T[P]", question)


def test_rows_under_an_item_that_leaves_are_not_taken_for_all():
    rng, t, nausea, stays = trial()
    tables = two_steps(stays, rng.normal(size=N), t=t, nausea=nausea)
    tables["tests"] = {
        "id": tables["data"]["id"],
        "step": tables["data"]["step"],
        "value": tables["data"]["y"],
    }
    model = NAUSEA + "ENTITY Test FROM tests TIME step\nRELATIONSHIP Of(Test, P) FROM tests\n"
    model += "Value[S] <= T[P], Nausea[P]@-1 WHERE Of(S, P)"
    for question in ("Value[S] <= T[P]@-1?", "Value[S] <= T[P]? FOR 2 STEPS"):
        with pytest.raises(DataError, match="The AVG of value"):
            ask(tables, model, question)


@pytest.mark.parametrize("where", ["", " WHERE Of(V, Q), step[V] = 1"])
def test_an_event_between_visits_with_losses_between_them_too(where):
    """Two in five are lost in each step. The WHERE names the last step, and must not select those who saw it."""
    rng, size = np.random.default_rng(0), 12_000
    t = rng.integers(2, size=(size, 1)) + np.zeros(2, int)
    death, lost = rng.exponential(np.where(t[:, 0], 8, 4)), rng.exponential(2, size).clip(max=2)
    ended = np.minimum(death, lost)
    tables = long(np.arange(2) < ended[:, None], t=t, y=t)
    tables["patients"] = {"id": np.arange(size), "ended": ended, "died": death < lost}
    model = PANEL + "ENTITY Patient FROM patients KEY id\nRELATIONSHIP Of(P, Patient) FROM data\n"
    model += "EVENT Death[Patient] AT ended IF died\nT[V] <= T[V]@-1\nDeath[Q] <= T[V] WHERE Of(V, Q)"
    effect = ask(tables, model, f"Death[Q] <= T[V]? FOR 2 STEPS{where}")
    for risk, rate in ((effect.treated, 1 / 8), (effect.control, 1 / 4)):
        assert abs(risk.estimate + np.expm1(-2 * rate)) < 3 * risk.std_error < 0.03
