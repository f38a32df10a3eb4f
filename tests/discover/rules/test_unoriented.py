"""A learned model keeps its unoriented dependencies, and answers only what they cannot change."""

import random
from itertools import combinations, product

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb import Graph, GraphError, Model, ModelError, NotIdentifiable, discover, graph, lifted
from causaldb.model import parse_question
from causaldb.plan import make_plan

PUPILS = "ENTITY S\nENTITY P\nRELATIONSHIP At(P ONCE, S)\nATTRIBUTE Funds[S], Mark[P]\n"


def planned(text, question="y <= t?"):
    model = Model.parse(text)
    return make_plan(model, parse_question(question, model))


def test_a_confounder_of_unknown_direction_is_refused_until_it_is_settled():
    z, a, b, e, f = np.random.default_rng(0).normal(size=(5, 3000))
    table = {"d": pa.table({"z": z, "t": z + e, "y": 2 * (z + e) + 3 * z + a + f, "a": a, "b": a + b})}
    with causaldb.connect(table) as db:
        found = db.discover()
    assert found.unoriented == {"[d].t -> [d].z", "[d].a -> [d].b"}
    for model in found.model, found.carl:
        with (
            causaldb.connect(table, model) as db,
            pytest.raises(NotIdentifiable, match="UNORIENTED") as caught,
        ):
            db.effect("y <= t?")
        assert "[d].b" not in str(caught.value)
    with causaldb.connect(table, found.model) as db:
        assert not db.check().failures
        assert db.discover(tiers=["z", "t"]).unoriented == {"[d].a -> [d].b"}
    with causaldb.connect(table, f"{found.model}t <= z") as db:
        assert db.effect("y <= t?", "regression").estimate == pytest.approx(2, abs=0.1)


def test_a_plan_holds_however_the_directions_are_settled():
    names, answered = "tyabcd", 0
    for rng in map(random.Random, range(300)):
        pairs = [pair for pair in combinations(rng.sample(names, 6), 2) if rng.random() < 0.4]
        doubted = [pair for pair in pairs if rng.random() < 0.25]
        known = [("t", "y"), *(pair for pair in pairs if pair not in doubted)]
        lines = [f"{b} <= {a}" for a, b in known] + [f"UNORIENTED {b} <= {a}" for a, b in doubted]
        try:
            plan = planned("\n".join(lines))
        except (NotIdentifiable, ModelError):
            continue
        doubted = [pair for pair in doubted if pair not in known and pair[::-1] not in known]
        answered += bool(doubted)
        for chosen in product(*((pair, pair[::-1]) for pair in doubted)):
            try:
                dag = Graph.of(names, [*known, *chosen])
            except GraphError:
                continue
            for used in plan.causes, plan.covariates:
                assert graph.is_adjustment_set(dag, "t", "y", [c.attribute.name for c in used]), lines
    assert answered > 20


def test_only_directions_that_could_matter_are_refused():
    assert not planned("y <= t\nUNORIENTED w <= t\nUNORIENTED v <= y").covariates
    for text, question in [
        ("y <= t\nUNORIENTED w <= t", "y <= t? WHERE w > 0"),
        ("y <= t, w\nATTRIBUTE t = rain > 0\nUNORIENTED w <= rain", "y <= t?"),
        (PUPILS + "UNORIENTED [S, At, P].Mark -> [S].Funds", "Mark[P] <= Funds[S]?"),
    ]:
        with pytest.raises(NotIdentifiable, match="UNORIENTED"):
            planned(text, question)


def test_the_statement():
    doubt = PUPILS + "UNORIENTED [S, At, P].Mark -> [S].Funds\n"
    model, rule = Model.parse(doubt), "Mark[P] <= Funds[S] WHERE At(P, S)"
    assert Model.parse(str(model)) == model != Model.parse(PUPILS)
    assert Model.parse(doubt + rule) == Model.parse(PUPILS + rule)
    assert len(Model.parse("ENTITY P\nunoriented[P] <= x[P]\ny <= unoriented").rules) == 2
    with pytest.raises(ModelError, match="no lag and no condition"):
        Model.parse(f"{PUPILS}UNORIENTED {rule}, Funds[S] > 0")
    for call in (
        causaldb.simulate,
        discover.relational,
        lifted.equivalence_class,
        lambda m: lifted.separated(m, "[P].Mark", "[P, At, S].Funds"),
    ):
        with pytest.raises(ModelError, match="needs every direction"):
            call(model)


def test_the_range_over_directions_and_the_one_that_settles_most():
    z, w, e, f = np.random.default_rng(0).normal(size=(4, 2000))
    t = z + 0.3 * w + e
    rows = pa.table({"z": z, "w": w, "t": t, "y": 2 * t + 3 * z + w + f})
    model = "y <= t, z, w\nUNORIENTED z <= t\nUNORIENTED t <= w\n"
    with causaldb.connect(rows, model) as db:
        possible = db.possible_effects("y <= t?", estimator="regression")
        with pytest.raises(NotIdentifiable, match=r"from [\d.]+ to [\d.]+(.|\n)*  t <= z   -- leaves"):
            db.effect("y <= t?", "regression")
    answers = {
        (a, b): causaldb.connect(rows, f"{model}{a}\n{b}").effect("y <= t?", "regression").estimate
        for a, b in product(["t <= z", "z <= t"], ["t <= w", "w <= t"])
    }
    assert possible.range == pytest.approx((min(answers.values()), max(answers.values())))
    assert possible.settle.keys() == {"t <= z", "z <= t"}
    for rule, ends in possible.settle.items():
        assert ends == pytest.approx(sorted(value for key, value in answers.items() if rule in key))


def test_a_response_that_may_cause_the_treatment_has_zero_in_its_range():
    t, e = np.random.default_rng(0).normal(size=(2, 500))
    possible = causaldb.connect(pa.table({"t": t, "y": t + e}), "UNORIENTED y <= t").possible_effects(
        "y <= t?"
    )
    assert possible.range == pytest.approx((0, 1), abs=0.15) and possible.settle["t <= y"] == (0, 0)


def test_many_open_directions_give_a_range_that_says_it_is_partial():
    names = [*"abcd", "t", "y"]
    rows = pa.table(
        dict(zip(names, np.random.default_rng(0).normal(size=(6, 200)).cumsum(axis=0), strict=True))
    )
    model = "\n".join(f"UNORIENTED {b} <= {a}" for a, b in combinations(names, 2))
    possible = causaldb.connect(rows, model).possible_effects("y <= t?", estimator="regression")
    assert possible.range[0] <= 0 and possible.range[1] >= 0.9 and "may be wider" in repr(possible)


def test_a_dependency_without_a_direction_is_written_without_an_arrow():
    model = Model.parse(PUPILS + "UNORIENTED [P, At, S].Funds -> [P].Mark")
    assert "UNORIENTED [P, At, S].Funds ~ [P].Mark" in str(model) and Model.parse(str(model)) == model


@pytest.mark.parametrize("placed", ["", "\nMark[X] <= U[Y] WHERE At(X, Y)\nFunds[Y] <= U[Y]"])
def test_what_a_declared_latent_explains_is_not_reported_as_a_rule(placed):
    rng = np.random.default_rng(0)
    u, at = rng.normal(size=500), rng.integers(500, size=1500)
    schools = pa.table({"s": np.arange(500), "Funds": u + 0.2 * rng.normal(size=500)})
    pupils = pa.table({"p": np.arange(1500), "s": at, "Mark": u[at] + rng.normal(size=1500)})
    model = "ENTITY S KEY s\nENTITY P KEY p\nRELATIONSHIP At(P ONCE, S) FROM P\n"
    assert causaldb.connect({"S": schools, "P": pupils}, model).discover().oriented
    learned = causaldb.connect({"S": schools, "P": pupils}, model + "LATENT U[S]" + placed).discover()
    assert all(rule.cause.latent for rule in learned.model.rules)


def test_a_direction_does_not_promise_a_range_that_leaves_out_refusals():
    z, e, f = np.random.default_rng(0).normal(size=(3, 600))
    t = 1 * (z + e / 20 > 0)  # Adjusting for z leaves no overlap.
    model = "UNORIENTED t <= z; UNORIENTED y <= z; UNORIENTED y <= t"
    with causaldb.connect(pa.table({"z": z, "t": t, "y": t + z + f}), model) as db:
        effects = db.possible_effects("y <= t?")
    assert effects.refused == {"t <= z", "y <= z", "y <= t"}
    lines = {line.split("--")[0].strip(): line for line in repr(effects).splitlines() if "-- leaves" in line}
    assert len(lines) == 2
    assert all(line.endswith("or no answer") == (rule in effects.refused) for rule, line in lines.items())
