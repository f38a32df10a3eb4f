"""A question's levels, groups and steps are those that it names, however they are coded."""

import numpy as np
import pandas as pd
import pytest

import causaldb
from causaldb.model import parse_question
from causaldb.plan.rewording import with_treatment_test


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    "codes", [[1, 2, 101], [20240101, 20240102, 20240201], np.float32([0.1, 0.2, 0.3]), [0.1, 0.1 + 0.2, 0.7]]
)
def test_neighbouring_levels_stay_apart(rng, codes):
    arm = rng.integers(3, size=3000)
    rows = pd.DataFrame({"t": np.array(codes)[arm], "y": np.array([0, 10, 1])[arm] + rng.normal(size=3000)})
    start, *ends = (f"{code:.8g}" if code > 1 else f"{code:.1f}" for code in codes)
    with causaldb.connect(rows, model="y <= t") as db:
        for at, end in enumerate(ends, 1):
            expected = rows.y[arm == at].mean() - rows.y[arm == 0].mean()
            assert db.effect(f"y <= t FROM {start} TO {end}?").estimate == pytest.approx(expected)


def test_by_a_friends_attribute_is_not_by_ones_own(rng):
    people = pd.DataFrame(
        {"id": range(600), "t": rng.integers(2, size=600), "g": rng.choice(["u", "v"], 600)}
    )
    people["y"] = 4 * people.t * (people.g == "u") + rng.normal(0, 0.2, 600)
    links = pd.DataFrame({"a": np.repeat(range(600), 3), "b": rng.integers(600, size=1800)})
    model = """ENTITY P FROM people KEY id; RELATIONSHIP F(P BY a, P BY b) FROM links
    y[A] <= t[A], g[A]; M[A] = AVG(y[B]) WHERE F(A, B)"""
    with causaldb.connect({"people": people, "links": links.query("a != b").drop_duplicates()}, model) as db:
        theirs = db.effect("M[A] <= t[B]? BY g[B] WHERE F(A, B)").groups
        own = db.effect("M[A] <= t[B]? BY g[A]").groups
    assert [theirs[label].estimate for label in "uv"] == pytest.approx([4, 0], abs=0.2)
    assert [own[label].estimate for label in "uv"] == pytest.approx([2, 2], abs=0.5)


def test_every_holds_where_only_a_relationship_has_a_time(rng):
    a, b, day = (each.ravel() for each in np.meshgrid(range(20), range(20), [0, 10, 50], indexing="ij"))
    w = rng.integers(2, size=len(a))
    links = pd.DataFrame({"a": a, "b": b, "day": day, "w": w})
    links["v"] = 2 * np.roll(w, 1) * (day == 10) + rng.normal(0, 0.1, len(a))
    tables = {"a": pd.DataFrame({"a": range(20)}), "b": pd.DataFrame({"b": range(20)}), "links": links}
    model = """ENTITY A FROM a KEY a; ENTITY B FROM b KEY b; RELATIONSHIP L(A, B) FROM links TIME day EVERY 10
    v[X, Y] <= w[X, Y]@-1"""
    with causaldb.connect(tables, model) as db:
        assert db.effect("v[X, Y] <= w[X, Y]@-1?").estimate == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("arrow", ["<=", "<-", "←"])
def test_any_arrow_serves_a_negative_control(rng, arrow):
    rows = pd.DataFrame(
        {"t": rng.integers(2, size=300), "y": rng.normal(size=300), "c": rng.normal(size=300)}
    )
    with causaldb.connect(rows.assign(c=rows.c + rows.t), model="y <= t") as db:
        assert not db.refute(f"y {arrow} t?", negative_controls=["c"]).passed
        assert len(db.effects(f"y {arrow} t?")) == 1


@pytest.mark.parametrize("clause", ["NEAR x = 0", "WHEN ALL PEERS TREATED"])
def test_a_suggested_question_keeps_its_clauses(clause):
    with causaldb.connect(pd.DataFrame({"t": [0, 1], "y": [0, 1], "x": [0, 1]}), model="y <= t, x") as db:
        asked = parse_question(f"y <= t? FROM 0 TO 1 {clause}", db.model)
    assert with_treatment_test(asked, "> 0") == f"y <= (t > 0)? {clause}"


@pytest.mark.parametrize(("most", "is_whole"), [(2, False), (4, True)])
def test_a_range_that_was_cut_short_is_not_whole(rng, most, is_whole):
    a, b, noise = rng.normal(size=(3, 500))
    t = a + b + rng.normal(size=500)
    rows = pd.DataFrame({"a": a, "b": b, "t": t, "y": t + a + b + noise})
    with causaldb.connect(rows, model="y <= t, a, b; UNORIENTED t <= a; UNORIENTED t <= b") as db:
        assert db.possible_effects("y <= t?", most=most).is_whole == is_whole


@pytest.mark.parametrize("by_class", [True, False])
def test_a_treatment_that_two_columns_give_together(rng, by_class):
    school, grade = rng.integers(6, size=(2, 3000))
    room = 6 * school + grade
    t = rng.permutation(36)[room] % 2 if by_class else rng.integers(2, size=3000)
    y = t + rng.normal(0, 0.5, 36)[room] + rng.normal(size=3000)
    rows = pd.DataFrame({"school": school, "grade": grade, "t": t, "y": y})
    found = causaldb.connect(rows, model="y <= t").effect("y <= t?")
    named = causaldb.connect(rows.assign(room=room), model="y <= t").effect(
        "y <= t?", cluster=["room"] * by_class
    )
    assert found.std_error == pytest.approx(named.std_error)
