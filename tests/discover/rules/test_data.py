from functools import cache

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb import DataError, Error, Model, ModelError, lifted
from causaldb.discover.rules import flattening
from tests.discover.rules.studies import schema_only
from tests.lifted.cases import COMPANY, FRIENDS, SCHOOL, undirected

SCHOOLS = """
ENTITY School FROM schools KEY school
ENTITY Pupil FROM pupils KEY pupil
RELATIONSHIP At(Pupil, School) FROM pupils
"""
FUNDS = "[Pupil, At, School].funds -> [Pupil].mark"


@cache
def company():
    return causaldb.simulate(COMPANY, {"Employee": 600, "Product": 600, "BizUnit": 250})


def schools(count=60, pupils=1200, seed=0, **columns):
    """Each column is a function of a noise generator, the school's funds, a hidden school effect, and the others."""
    rng = np.random.default_rng(seed)
    funds, hidden, at = rng.normal(size=count), rng.normal(size=count), rng.integers(count, size=pupils)
    made = {"funds": funds[at], "hidden": hidden[at]}
    for name, draw in columns.items():
        made[name] = draw(lambda: rng.normal(size=pupils), **made)
    rows = {"pupil": np.arange(pupils), "school": at, **{name: made[name] for name in columns}}
    return {"schools": pa.table({"school": np.arange(count), "funds": funds}), "pupils": pa.table(rows)}


def learned(tables, model=SCHOOLS, **options):
    with causaldb.connect(tables, model=model) as db:
        return db.discover(**options)


def flat(**columns):
    found = learned({"t": pa.table(columns)}, "")
    edges = ({each.replace("[t].", "") for each in some} for some in (found.oriented, found.unoriented))
    return (*edges, found)


@pytest.mark.parametrize("method", ["robust", "rpcd"])
def test_the_company_is_learned_from_its_schema(method):
    with schema_only(company()) as db:
        found = db.discover(hops=4, method=method)
    assert (found.oriented, found.unoriented) == (
        lifted.equivalence_class(Model.parse(COMPANY)).oriented,
        set(),
    )
    assert all(each.p_value < 0.01 for each in found.evidence.values())
    assert set(map(str, causaldb.connect(company(), model=found.carl).model.dependencies)) == found.oriented


def test_rows_in_another_order_give_the_same_evidence():
    tables = schools(x=lambda e, **_: e(), mark=lambda e, funds, x, **_: funds + x + e())
    turned = {name: table.take(np.arange(len(table))[::-1]) for name, table in tables.items()}
    first, second = (learned(each, units=500) for each in (tables, turned))
    assert first.oriented == second.oriented == {FUNDS, "[Pupil].x -> [Pupil].mark"}
    assert first.evidence[FUNDS].effect_size == pytest.approx(second.evidence[FUNDS].effect_size)
    assert "Pupil is tested on a sample" in first.notes[0]


def test_an_unoriented_dependency_is_settled_by_uncommenting_it():
    rng = np.random.default_rng(0)
    a = rng.normal(size=2000)
    table = {"t": pa.table({"a": a, "b": 2 * a + rng.normal(size=2000)})}
    found = learned(table, "")
    assert (found.oriented, found.unoriented) == (set(), {"[t].a -> [t].b"})
    with causaldb.connect(table, model=found.carl.replace("-- [t].a ->", "[t].a ->")) as db:
        assert db.effect("b <= a?", "regression").estimate == pytest.approx(2, abs=0.1)


def test_curves_neither_hide_a_dependency_nor_make_one():
    a, e, f, g = np.random.default_rng(1).normal(size=(4, 2000))
    oriented, unoriented, _ = flat(a=a, u=a**2 + e, s=3 * np.tanh(2 * a) + f, v=np.abs(a) + g / 2)
    assert {frozenset(each.split(" -> ")) for each in oriented | unoriented} == set(
        map(frozenset, ["au", "as", "av"])
    )
    assert oriented <= {"a -> u", "a -> s", "a -> v"}


def test_labels_booleans_and_missing_values():
    rng = np.random.default_rng(2)
    kind, flag = rng.integers(3, size=3000), rng.random(3000) < 0.4
    y = (kind == 1) * 2.0 + flag + rng.normal(size=3000)
    z = y + rng.normal(size=3000)
    y = pa.array(y, mask=rng.random(3000) < 0.1)
    oriented, unoriented, _ = flat(kind=np.array(["p", "q", "r"])[kind], flag=flag, y=y, z=z)
    truth = {"kind -> y", "flag -> y", "y -> z"}
    assert oriented <= truth == oriented | unoriented


def test_a_sum_over_a_set():
    model = COMPANY.split("[Product, Creates")[0] + "[Product, Creates, Employee].Skill -> [Product].Success"
    data = causaldb.simulate(model, 800, equations={"Success": lambda c: c.sum("Skill") + c.noise})
    assert schema_only(data).discover().oriented == {
        "[Product, Creates, Employee].Skill -> [Product].Success"
    }


def test_a_hidden_group_effect_is_reported_and_gives_no_false_cause():
    runs = [learned(schools(seed=seed, mark=lambda e, hidden, **_: hidden + e())) for seed in range(5)]
    assert not any(found.oriented or found.unoriented for found in runs)
    assert all("mark[Pupil] is still alike within School" in found.conflicts[0] for found in runs)


def test_a_hidden_group_effect_leaves_the_direction_open():
    found = learned(schools(mark=lambda e, funds, hidden, **_: funds + hidden + e()))
    assert (found.oriented, undirected(found.unoriented, found.model.schema)) == (
        set(),
        undirected([FUNDS], found.model.schema),
    )


def test_an_effect_named_like_a_time_is_no_hidden_cause():
    a, b, e = np.random.default_rng(0).normal(size=(3, 2000))
    oriented, _, found = flat(a=a, b=b, wait_time=(40 * (a + b + e)).astype(int))
    assert (oriented, found.conflicts) == ({"a -> wait_time", "b -> wait_time"}, ())


def test_a_class_of_few_items_can_be_a_cause():
    found = learned(schools(8, mark=lambda e, funds, **_: funds + e()), tiers=[["funds"], ["mark"]])
    assert found.oriented == {FUNDS}
    assert "School has 8 items" in found.notes[0]


def test_background_knowledge():
    tables = schools(x=lambda e, **_: e(), y=lambda e, x, **_: x + e(), z=lambda e, y, **_: y + e())
    chain = {"[Pupil].x -> [Pupil].y", "[Pupil].y -> [Pupil].z"}
    assert learned(tables).oriented == set()
    assert learned(tables, SCHOOLS + "y[P] <= x[P]").oriented == chain
    assert learned(tables, SCHOOLS + "y[P] <= x[P]", fresh=True).oriented == set()
    assert learned(tables, required="[Pupil].x -> [Pupil].y").oriented == chain
    assert learned(tables, tiers=[["x"], ["y", "z"]]).oriented == chain
    barred = learned(tables, forbidden=["y -- z"], attributes=["y", "z"])
    assert barred.oriented == barred.unoriented == set()


def test_a_rule_with_a_condition_is_conditioned_on():
    tables = schools(
        x=lambda e, funds, **_: funds + e(), mark=lambda e, funds, **_: np.where(funds > 0, funds, 0) + e()
    )
    found = learned(tables, SCHOOLS + "mark[P] <= funds[S] WHERE At(P, S), funds[S] > 0")
    assert found.oriented | found.unoriented == {"[Pupil, At, School].funds -> [Pupil].x"}


@pytest.mark.parametrize("method", ["robust", "trcd"])
def test_time(method):
    data = causaldb.simulate(SCHOOL, {"Student": 40, "Course": 20}, steps=60)
    assert schema_only(data).discover(method=method).oriented == set(
        map(str, Model.parse(SCHOOL).dependencies)
    )


STORES = """
ENTITY Store FROM stores KEY store
ENTITY Week FROM weeks KEY store TIME week
RELATIONSHIP Of(Week, Store) FROM weeks
"""
SALES = {
    f"[Week, Week@-1].{cause} -> [Week].{effect}" for cause, effect in [("sales", "ad"), ("sales", "sales")]
}
SALES |= {"[Week].ad -> [Week].sales", "[Week].heat -> [Week].sales"}


def stores(count=400, steps=16, drift=0.0):
    """A panel with gaps. A store's size is fixed before it starts, and its value after it ends."""
    rng = np.random.default_rng(0)
    size, sales, rows = rng.normal(size=count), np.zeros(count), []
    for week in range(-10, steps):
        heat, ad = rng.normal(size=count) + drift * week, 0.6 * sales + rng.normal(size=count) + drift * week
        sales = 0.5 * sales - 0.5 * ad + heat + size + rng.normal(size=count)
        rows += [[np.arange(count), np.full(count, week), heat, ad, sales]] * (week >= 0)
    value = np.mean([row[-1] for row in rows], axis=0) + rng.normal(size=count) / 4
    kept = np.hstack(rows)[:, rng.random(count * steps) > 0.03]
    weeks = pa.table([*kept[:2].astype(int), *kept[2:]], ["store", "week", "heat", "ad", "sales"])
    return {"stores": pa.table({"store": np.arange(count), "size": size, "value": value}), "weeks": weeks}


def test_attributes_without_time_can_start_a_panel_or_end_it():
    found = learned(stores(), STORES)
    fixed = {"[Week, Of, Store].size -> [Week].sales", "[Store, Of, Week].sales -> [Store].value"}
    assert SALES <= found.oriented <= SALES | fixed
    assert undirected(found.unoriented, found.model.schema) == undirected(
        fixed - found.oriented, found.model.schema
    )


def test_a_value_that_never_changes_is_not_hidden_by_its_own_past():
    found = learned(stores(), STORES, method="trcd", attributes=["size", "heat", "ad", "sales"])
    assert any("size" in each for each in found.oriented | found.unoriented)


def test_a_trend_is_put_down_to_time():
    found = learned(stores(drift=0.2), STORES, attributes=["size", "heat", "ad", "sales"])
    trends = {"[Week].week -> [Week].heat", "[Week].week -> [Week].ad"}
    assert {each for each in found.oriented if "size" not in each} == SALES | trends


def test_feedback_between_friends():
    rng = np.random.default_rng(0)
    offer, e, f = rng.normal(size=(3, 3000))
    friend = np.arange(3000) ^ 1
    mood = (offer + e + 0.5 * (offer + e)[friend]) / 0.75
    tables = {
        "Person": pa.table({"id": np.arange(3000), "Offer": offer, "Mood": mood, "Spend": mood + f}),
        "Friend": pa.table({"a": np.arange(0, 3000, 2), "b": np.arange(1, 3000, 2)}),
    }
    schema = "ENTITY Person FROM Person KEY id\nRELATIONSHIP Friend(Person BY a, Person BY b) SYMMETRIC FROM Friend"
    found = learned(tables, schema, cyclic=True)
    truth = set(map(str, Model.parse(FRIENDS).dependencies))
    assert truth <= found.oriented <= truth | {"[Person, Friend, Person].Offer -> [Person].Mood"}


def test_the_embedding_test_sees_a_cause_that_acts_through_its_spread():
    model = "ENTITY A\nENTITY B\nRELATIONSHIP AB(A, B ONCE)\n[A, AB, B].X -> [A].Y"
    spread = {"Y": lambda c: c.max("X") - c.min("X") + c.noise / 4}
    found = schema_only(causaldb.simulate(model, {"A": 400, "B": 4000}, equations=spread)).discover(
        test="embedding"
    )
    assert undirected(found.oriented | found.unoriented, found.model.schema) == undirected(
        ["[A, AB, B].X -> [A].Y"], found.model.schema
    )


def test_keys_and_free_text_are_never_candidates():
    n = np.arange(400)
    columns = {"row": n, "ticket": 3 * n[::-1], "remark": [f"said {each}" for each in n], "same": n * 0}
    columns["born"] = np.datetime64("2000-01-01") + n * 7 % 400
    oriented, unoriented, found = flat(**columns, y=n + np.random.default_rng(0).normal(size=400))
    assert oriented == unoriented == set()
    assert sorted(note.split("[")[0] for note in found.notes) == sorted(columns)
    with pytest.raises(DataError, match="free text"):
        learned({"t": pa.table(columns)}, "", attributes=["remark", "same"])


def test_a_path_that_joins_too_many_rows_is_left_out_with_a_note(monkeypatch):
    monkeypatch.setattr(flattening, "MAX_JOINED_ROWS", 2000)
    found = schema_only(company()).discover(hops=3, attributes=["Skill", "Salary"])
    assert not found.notes
    found = schema_only(company()).discover(hops=4, attributes=["Skill", "Salary"])
    assert "The path of [Employee, Creates, Product, Creates, Employee]" in found.notes[0]


def test_too_many_candidates_are_refused_with_their_count():
    wide = pa.table({f"c{at}": [0.5, 1.5] for at in range(250)})
    with pytest.raises(Error, match=r"31,125 candidate.*attributes="):
        learned({"t": wide}, "")


@pytest.mark.parametrize(
    "options",
    [
        {"hops": -1},
        {"lags": 0.5},
        {"alpha": 2},
        {"alpha": [0.1]},
        {"min_effect": 1},
        {"depth": "deep"},
        {"units": 3},
        {"method": "ges"},
        {"method": "trcd"},
        {"test": "kci"},
        {"attributes": ["pupil"]},
        {"random_state": None},
    ],
)
def test_bad_options(options):
    with pytest.raises(Error):
        learned(schools(mark=lambda e, **_: e()), **options)


def test_bad_data():
    tables = schools(mark=lambda e, **_: e())
    with pytest.raises(ModelError, match="no keys"):
        learned(tables, "")
    with pytest.raises(DataError, match="at least 20 items"):
        learned(schools(3, 10, mark=lambda e, **_: e()))
    with pytest.raises(DataError, match="not unique"):
        learned(tables | {"schools": pa.concat_tables([tables["schools"]] * 2)})
    with pytest.raises(DataError, match="no rows"):
        learned(tables | {"pupils": tables["pupils"].slice(0, 0)})
