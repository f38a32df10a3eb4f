from itertools import islice, permutations

import numpy as np
import pytest

from causaldb import Graph, GraphError, NotIdentifiable, graph
from tests.graph import brute
from tests.graph.brute import random_dag, random_sets, randomly, some


def check_against(g, members, random):
    """A set adjusts in a class of graphs just if it does in every member."""
    x, y, rest = random_sets(random, g.observed)
    valid = set.intersection(*(brute.adjustment_sets(h, x, y) for h in members))
    assert {z for z in brute.subsets(g.node_set - x - y) if graph.is_adjustment_set(g, x, y, z)} == valid
    required = some(random, rest, 0.1)
    barred = some(random, rest, 0.1) - required
    options = {"required": required, "barred": barred}
    valid = {z for z in valid if required <= z and z.isdisjoint(barred)}
    assert sorted(map(sorted, graph.adjustment_sets(g, x, y, **options))) == sorted(
        map(sorted, brute.minimal(valid))
    )
    if not valid:
        for kind in ("optimal", "minimal", "minimum"):
            with pytest.raises(NotIdentifiable):
                graph.adjustment_set(g, x, y, kind, **options)
        return
    assert graph.adjustment_set(g, x, y, **options) in valid
    assert graph.adjustment_set(g, x, y, "minimal", **options) in brute.minimal(valid)
    smallest = graph.adjustment_set(g, x, y, "minimum", **options)
    assert smallest in valid
    assert len(smallest) == min(map(len, valid))


@randomly(150)
def test_dags_with_latents(random):
    g = random_dag(random, 7, latent=random.randrange(3), bidirected=random.choice([0, 0.1]), density=0.35)
    check_against(g, [g], random)


@randomly(100)
def test_mags(random):
    g = graph.mag(random_dag(random, 6, bidirected=0.15, density=0.35))
    check_against(g, [g], random)


@randomly(100)
def test_patterns_with_and_without_background_knowledge(random):
    dag = random.choice([random_dag, brute.random_chordal_dag])(random, 6)
    g = graph.orient(dag, required=some(random, dag.directed, random.choice([0, 0.3, 0.6])))
    check_against(g, list(graph.all_dags(g)), random)


@randomly(25)
def test_pags(random):
    mag = graph.mag(random_dag(random, 5, bidirected=0.15, density=0.35))
    if len(mag.edges) <= 6:
        members = brute.mags(mag)
        for _ in range(5):
            check_against(graph.pag(mag), members, random)


@randomly(20)
def test_a_pag_with_added_marks_offers_only_sets_that_hold(random):
    mag = graph.mag(random_dag(random, 5, bidirected=0.15, density=0.35))
    if len(mag.edges) > 6:
        return
    known = some(random, mag.edges, 0.4)
    edges = [(a, link if (a, link, b) in known else graph.pag(mag).link(a, b), b) for a, link, b in mag.edges]
    g = Graph.of(mag.nodes, edges=edges, kind="pag")
    members = [h for h in brute.mags(mag) if all(h.link(a, b) == link for a, link, b in known)]
    for x, y in permutations(g.nodes, 2):
        try:
            offered = set(graph.adjustment_sets(g, x, y))
        except GraphError:  # The added marks may imply others, which were left out.
            return
        assert not offered or all(offered <= brute.adjustment_sets(h, {x}, {y}) for h in members)


@randomly(60)
def test_the_optimal_set_gives_the_true_effect_with_the_least_variance(random):
    g = random_dag(random, 7)
    if not g.directed:
        return
    x = random.choice(g.directed)[0]
    y = random.choice(sorted(g.descendants(x) - {x}))
    at = g.nodes.index
    weights = np.zeros((7, 7))
    for a, b in g.directed:
        weights[at(b), at(a)] = random.uniform(0.5, 1.5)
    effects = np.linalg.inv(np.eye(7) - weights)

    def regression(z):
        kept = [at(node) for node in (x, *z, y)]
        covariance = (effects @ effects.T)[np.ix_(kept, kept)]
        precision = np.linalg.inv(covariance)
        return -precision[-1, 0] / precision[-1, -1], np.linalg.inv(covariance[:-1, :-1])[0, 0] / precision[
            -1, -1
        ]

    slope, variance = regression(graph.adjustment_set(g, x, y))
    assert slope == pytest.approx(effects[at(y), at(x)])
    assert variance == pytest.approx(min(regression(z)[1] for z in brute.adjustment_sets(g, {x}, {y})))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("i -> x -> m -> y ; c -> x ; c -> d -> y ; p -> m", {"d", "p"}),
        ("x -> y ; y <-> c <- p", {"c", "p"}),
        ("x -> y ; y <-> c <-> x", set()),
        ("x -> y ; u [latent] ; c -> u -> y ; c -> x", {"c"}),
        ("x <- c -> y -> d", {"c"}),
    ],
)
def test_optimal_sets(text, expected):
    assert graph.adjustment_set(Graph.parse(f"dag {{ {text} }}"), "x", "y") == expected


@randomly(100)
def test_measuring_what_the_error_names_is_enough(random):
    g = random_dag(random, 7, latent=3)
    x, y, _ = random_sets(random, g.observed)
    if next(graph.adjustment_sets(g, x, y), None) is not None:
        return
    with pytest.raises(NotIdentifiable) as caught:
        graph.adjustment_set(g, x, y)
    assert caught.value.path in str(caught.value)
    measured = caught.value.measure or g.latent
    recorded = Graph.of(g.nodes, g.directed, latent=g.latent.difference(measured))
    assert bool(brute.adjustment_sets(recorded, x, y)) is bool(caught.value.measure)


@pytest.mark.parametrize(
    ("text", "path", "measure"),
    [
        ("dag { u [latent] ; u -> {x y} ; x -> y }", "x <- u -> y", ("u",)),
        ("dag { x -> y ; x <-> y }", "x <-> y", ()),
        ("pdag { x -- y }", "x -- y", ()),
        ("mag { x -> y }", "x -> y", ()),
        ("pag { x @-> y <-@ z }", "x @-> y", ()),
    ],
)
def test_the_error_holds_the_open_path(text, path, measure):
    with pytest.raises(NotIdentifiable) as caught:
        graph.adjustment_set(Graph.parse(text), "x", "y")
    assert (caught.value.path, caught.value.measure) == (path, measure)


def test_sets_are_listed_lazily():
    g = Graph.parse("dag { x -> y ; " + " ".join(f"x <- a{i} <- b{i} -> y" for i in range(60)) + " }")
    assert len(set(islice(graph.adjustment_sets(g, "x", "y"), 20))) == 20


def test_marks_stand_in_for_the_treatment_and_outcome():
    assert graph.adjustment_set(Graph.parse("dag { x [exposure] y [outcome] x <- z -> y <- x }")) == {"z"}


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("dag { x -> y }", {"kind": "minimun"}, "Did you mean minimum"),
        ("dag { x -> y }", {"costs": {}}, "Costs count only"),
        ("dag { x -> y ; z }", {"kind": "minimum", "costs": {"z": -1}}, "cost of z"),
        ("dag { x -> y ; z }", {"kind": "minimum", "costs": {"z": float("nan")}}, "cost of z"),
        ("dag { x -> y ; z }", {"required": "z", "barred": "z"}, "z cannot be in both"),
        ("mag { s -- x -> y }", {}, "selection at s"),
        ("mag { a -- x -> y }", {}, "selection at a, x"),
        ("digraph { x -> y -> x }", {}, "cycle x -> y -> x"),
        ("pdag { x -- a -- y -- b -- x }", {}, "No DAG fits.*a, b, x, y"),
        ("pag { x @-@ a @-@ y @-@ b @-@ x }", {}, "stands for no MAG"),
    ],
)
def test_bad_requests(text, options, message):
    with pytest.raises(GraphError, match=message):
        graph.adjustment_set(Graph.parse(text), "x", "y", **options)
