import json
import os
import random
import subprocess
import sys
from itertools import combinations, pairwise

import numpy as np
import pytest

from causaldb import Graph, GraphError, ModelError, NotIdentifiable, graph, identify
from tests.identify.models import KINDS, Case, checked_formulas, random_graph, random_question

NAPKIN = "dag { w -> z -> x -> y ; w <-> x ; w <-> y }"


def test_reference_verdicts_and_the_values_behind_them(shared):
    rng = random.Random(0)
    for line in (shared / "cases" / "identify.jsonl").read_text().splitlines():
        row = json.loads(line)
        g = Graph.parse(row["graph"])
        case = Case(g, g, row["treatments"], row["outcomes"], row["conditions"])
        formula = case.formula()
        assert (formula is not None) == row["identifiable"], row["id"]
        if formula is not None and len(g.nodes) + len(g.bidirected) <= 16:
            assert case.error(formula, rng) < 1e-9, row["id"]


@pytest.mark.parametrize("kind", KINDS)
def test_formulas_equal_the_true_distribution_and_read_back(kind):
    for case, formula, error in checked_formulas(kind, 25):
        assert error < 1e-9, case
        assert identify.parse(str(formula)) == formula


@pytest.mark.parametrize("summary", [lambda g: g, graph.mag, graph.pag])
def test_adjustment_formulas_equal_the_true_distribution(summary):
    rng, checked = random.Random(2), 0
    for _ in range(150):
        g = random_graph(rng, rng.randint(4, 6), directed=0.35, bidirected=0.15)
        case = Case(g, summary(g), *random_question(rng, g, rng.randint(0, 2)))
        if not case.beyond_adjustment():
            assert case.error(case.formula(), rng) < 1e-9, case
            checked += 1
    assert checked > 30


def test_the_check_against_the_truth_notices_a_wrong_formula():
    g = Graph.parse(NAPKIN)
    assert Case(g, g, ["x"], ["y"], []).error(identify.parse("P(y | x)"), random.Random(0)) > 1e-4


@pytest.mark.parametrize(
    ("edges", "given", "expected"),
    [
        ("x -> m -> y", (), "P(y | x)"),
        ("y -> x", (), "P(y)"),
        ("z -> x -> y ; z -> y", (), "Σ_{z} P(y | x, z) P(z)"),
        ("z -> x -> y ; z -> y", "z", "P(y | x, z)"),
        ("x -> m -> y ; x <-> y", (), "Σ_{m} P(m | x) Σ_{x'} P(y | m, x') P(x')"),
        ("x -> m -> y ; u -> x ; u -> y ; u [latent]", (), "Σ_{m} P(m | x) Σ_{x'} P(y | m, x') P(x')"),
        ("x -> a -> m -> y ; x <-> y", (), "Σ_{m} P(m | x) Σ_{x'} P(y | m, x') P(x')"),
    ],
)
def test_textbook_formulas(edges, given, expected):
    assert str(identify.formula(Graph.parse(f"dag {{ {edges} }}"), "x", "y", given)) == expected


def test_a_variable_that_the_value_does_not_depend_on_is_averaged_out():
    assert identify.formula(Graph.parse(NAPKIN), "x", "y").free == {"x", "y"}


def test_the_napkin_with_known_numbers():
    u, v, p, q, t, o = np.indices([2] * 6)
    joint = np.full([2] * 6, 0.25)
    for value, chance in (
        (p, 0.1 + 0.4 * u + 0.4 * v),
        (q, 0.1 + 0.8 * p),
        (t, 0.1 + 0.6 * q + 0.2 * u),
        (o, 0.1 + 0.2 * t + 0.6 * v),
    ):
        joint *= np.where(value, chance, 1 - chance)
    formula = identify.formula(Graph.parse("dag { p -> q -> t -> o ; p <-> t ; p <-> o }"), "t", "o")
    value = identify.evaluate(formula, joint.sum((0, 1)), ["p", "q", "t", "o"], ["t", "o"])
    assert value[:, 1] == pytest.approx([0.4, 0.6])


def test_an_outcome_without_edges():
    formula = identify.formula(Graph.parse("dag { a -> c ; b }"), "a", ["b", "c"])
    assert identify.equal(formula, "P(b) P(c | a)", Graph.parse("dag { a -> c ; b }"))


def test_a_mediator_confounded_with_the_outcome_is_no_front_door():
    with pytest.raises(NotIdentifiable):
        identify.formula(Graph.parse("dag { t -> m -> o ; t <-> o ; m <-> o }"), "t", "o")


def test_a_refusal_names_the_hedge_the_path_and_what_to_measure():
    g = Graph.parse("dag { x -> y ; u -> x ; u -> y ; u [latent] }")
    with pytest.raises(NotIdentifiable, match=r"\{x, y\} and \{y\} form a hedge.*Measuring u") as caught:
        identify.formula(g, "x", "y")
    assert (caught.value.path, caught.value.measure) == ("x <- u -> y", ("u",))


def test_every_refusal_carries_a_true_hedge():
    rng, seen = random.Random(1), 0
    for _ in range(300):
        g = random_graph(rng, rng.randint(3, 8), bidirected=0.3)
        x, y, _ = random_question(rng, g)
        try:
            identify.formula(g, x, y)
        except identify.Hedged as error:
            outer, inner = error.hedge.outer, error.hedge.inner
            assert inner < outer and outer & set(x) and not inner & set(x)
            assert len(g.subgraph(outer).components("<->")) == len(g.subgraph(inner).components("<->")) == 1
            assert g.subgraph(outer).ancestors(inner) == outer
            assert inner <= g.cut(into=x).ancestors(y)
            seen += 1
    assert seen > 50


def test_surrogate_experiments():
    g = Graph.parse("dag { z -> x -> y ; z <-> x ; z <-> y }")
    with pytest.raises(NotIdentifiable):
        identify.formula(g, "x", "y")
    for experiments in "z", ["z"], [{"z"}], [["y"], ["z"]]:
        found = identify.formula(g, "x", "y", experiments=experiments)
        assert str(found) == "Σ_{z} P(y | do(z), x) P(z)"
    with pytest.raises(NotIdentifiable, match="hedge"):
        identify.formula(Graph.parse("dag { z -> x -> y ; x <-> y }"), "x", "y", experiments=["z"])


def test_two_experiments_do_what_neither_can():
    g = Graph.parse("dag { a -> m -> y ; b -> y ; a <-> m ; b <-> y ; a <-> b }")
    for one in "ab":
        with pytest.raises(NotIdentifiable):
            identify.formula(g, ["a", "b"], "y", experiments=[one])
    found = identify.formula(g, ["a", "b"], "y", experiments=["a", "b"], observational=False)
    assert str(found) == "Σ_{m} P(y | do(b), m) P(m | do(a))"
    with pytest.raises(NotIdentifiable, match="every experiment sets some of b, y"):
        identify.formula(g, "m", "y", experiments=["y"], observational=False)


def test_clusters():
    g = Graph.parse("dag { a -> b -> x -> y ; a -> y ; a <-> b }")
    clusters = {"Z": ["a", "b"]}
    merged = identify.cluster_dag(g, clusters)
    assert merged == Graph.parse("dag { Z -> x -> y ; Z -> y }")
    assert str(identify.formula(merged, "x", "y", clusters=clusters)) == "Σ_{a, b} P(y | a, b, x) P(a, b)"
    assert str(identify.formula(merged, "Z", "y", clusters=clusters)) == "P(y | a, b)"
    with pytest.raises(GraphError, match="splits the cluster Z"):
        identify.formula(merged, "a", "y", clusters=clusters)


@pytest.mark.parametrize(
    ("clusters", "message"),
    [
        ({"Z": ["a", "c"]}, "cycle"),
        ({"Z": ["a"], "W": ["a", "b"]}, "two clusters"),
        ({"c": ["a", "b"]}, "both called c"),
        ({"Z": []}, "empty"),
    ],
)
def test_bad_clusters(clusters, message):
    with pytest.raises(GraphError, match=message):
        identify.cluster_dag(Graph.parse("dag { a -> b -> c }"), clusters)


@pytest.mark.parametrize(
    ("text", "arguments", "error", "message"),
    [
        ("dag { x -> y }", {"given": "x"}, GraphError, "both"),
        ("dag { x -> y ; age }", {"given": "agee"}, GraphError, "Did you mean age"),
        ("dag { x -> y }", {"observational": False}, GraphError, "at least one experiment"),
        ("dag { x -> y ; x [latent] }", {}, NotIdentifiable, "x is latent"),
        ("mag { s -- x -> y }", {}, GraphError, "selection"),
        ("digraph { x -> y -> x }", {}, GraphError, "cycle"),
        ("pag { x @-@ y }", {"experiments": "x"}, GraphError, "needs a dag"),
        ('dag { x -> y ; "x′" }', {}, GraphError, "Rename"),
    ],
)
def test_bad_questions(text, arguments, error, message):
    with pytest.raises(error, match=message):
        identify.formula(Graph.parse(text), "x", "y", **arguments)


def test_a_long_front_door_needs_no_deep_recursion():
    chain = ["x", *(f"m{i}" for i in range(3000)), "y"]
    assert len(identify.formula(Graph.of((), pairwise(chain), [("x", "y")]), "x", "y").variables) == 3002


def test_a_formula_past_the_size_limit_is_refused():
    chain = [f"m{i}" for i in range(600)]
    g = Graph.of((), pairwise(["x", *chain, "y"]), [("x", "y"), *pairwise(chain)])
    with pytest.raises(ModelError, match="100,000 symbols"):
        identify.formula(g, "x", "y")


def test_the_text_does_not_depend_on_the_hash_seed():
    rng = random.Random(3)
    g = Graph.of(
        (), [p for p in combinations("abcdefghij", 2) if rng.random() < 0.4], ["aj", "ch", "bi", "dj"]
    )
    script = (
        "import sys; from causaldb import Graph, identify; g = Graph.parse(sys.argv[1]);"
        "print(identify.formula(g, 'b', 'j', 'h'), identify.formula(g, 'b', 'j'))"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script, str(g)], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


def test_clusters_without_names_are_called_after_their_members():
    merged = identify.cluster_dag(Graph.parse("dag { a -> b -> x -> y }"), [{"b", "a"}, {"x"}])
    assert merged == Graph.parse('dag { "a+b" -> x -> y }')
