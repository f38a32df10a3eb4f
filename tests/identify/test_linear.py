import random
from itertools import combinations

import numpy as np
import pytest

from causaldb import DataError, Graph, GraphError, graph, identify
from tests.identify.models import linear_model, random_graph


def by_algebra(g, coefficients, sigma, auxiliary):
    """The same two methods, by the ranks of numerical matrices in place of flows."""
    index = {node: i for i, node in enumerate(g.nodes)}

    def less(node, edges):
        row = np.eye(len(index))[index[node]]
        for (a, b), value in coefficients.items():
            row[index[a]] -= value * (b == node and (a, b) in edges)
        return row

    def rank(matrix):
        return np.linalg.matrix_rank(matrix, tol=1e-8) if matrix.size else 0

    known = set()
    for _ in range(len(coefficients) if auxiliary else 1):
        for y in g.nodes:
            moments = np.array([less(z, known if auxiliary else ()) for z in g.nodes]) @ sigma
            moments = moments[np.abs(moments @ less(y, coefficients)) < 1e-8]
            causes = [p for p in g.parents(y) if (p, y) not in known]
            matrix = moments[:, [index[p] for p in causes]]
            for size in range(1, 2 if auxiliary else len(causes) + 1):
                for chosen in combinations(range(len(causes)), size):
                    others = np.delete(matrix, chosen, axis=1)
                    if auxiliary:
                        solved = rank(matrix) > rank(others)
                    else:
                        solved = rank(matrix[(np.abs(others) < 1e-8).all(axis=1)]) == size
                    known |= {(causes[i], y) for i in chosen if solved}
    return known


@pytest.mark.parametrize("method", [identify.instrumental_sets, identify.instrumental_cutsets])
def test_flows_agree_with_algebra_and_give_the_true_coefficients(method, count=60):
    rng = random.Random(0)
    for _ in range(count):
        g = random_graph(rng, rng.randint(3, 7), directed=0.45, bidirected=0.3)
        coefficients, sigma = linear_model(g, rng)
        found = method(g)
        assert found.edges == by_algebra(g, coefficients, sigma, found.auxiliary), g
        assert found.solve(sigma, g.nodes) == pytest.approx(
            {e: coefficients[e] for e in found.edges}, abs=1e-5
        )


def test_two_instruments_that_work_only_together():
    g = Graph.parse("dag { z -> a -> y ; z -> b -> y ; w -> a ; w -> b ; a <-> y ; b <-> y }")
    assert identify.instruments(g, "a", "y", direct=True) == {}
    assert identify.instrumental_sets(g).systems[-1] == identify.System(
        "y", ("a", "b"), ("w", "z"), ("a", "b")
    )


def test_a_cutset_reaches_what_no_instrumental_set_does():
    g = Graph.parse(
        "dag { z -> x -> y ; z -> m ; w -> m ; w -> x ; m -> a -> y ; m -> b -> y ; "
        "x <-> y ; a <-> y ; b <-> y ; m <-> y }"
    )
    assert ("x", "y") in identify.instrumental_cutsets(g).edges - identify.instrumental_sets(g).edges
    assert ("a", "y") not in identify.instrumental_cutsets(g).edges


def test_units_of_measurement_do_not_matter():
    g = Graph.parse("dag { z -> x -> y ; x <-> y }")
    coefficients, sigma = linear_model(g, random.Random(0))
    units = np.array([1e-9, 1, 1e-9])
    found = identify.instrumental_cutsets(g).solve(sigma * np.outer(units, units), g.nodes)
    assert found["x", "y"] == pytest.approx(coefficients["x", "y"] * 1e9)


def test_bad_input():
    found = identify.instrumental_sets(Graph.parse("dag { z -> x -> y ; x <-> y }"))
    with pytest.raises(DataError, match="do not move x"):
        found.solve(np.eye(3), ["x", "y", "z"])
    with pytest.raises(DataError, match="no row for z"):
        found.solve(np.eye(2), ["x", "y"])
    with pytest.raises(DataError, match="3 rows"):
        found.solve(np.eye(2), ["x", "y", "z"])
    with pytest.raises(GraphError, match="limit"):
        identify.instrumental_cutsets(Graph.of(map(str, range(2001))))


def test_a_set_for_a_direct_effect_gives_the_edge_s_coefficient():
    rng, verdicts = random.Random(0), set()
    for _ in range(200):
        g = random_graph(rng, 5, bidirected=0.1)
        coefficients, sigma = linear_model(g, rng)
        for x, y in g.directed[:2]:
            chosen = [v for v in g.nodes if v not in g.descendants(y) | {x} and rng.random() < 0.5]
            for z in [chosen, *map(sorted, graph.adjustment_sets(g, x, y, effect="direct"))]:
                at = [g.nodes.index(v) for v in (x, *z)]
                slope = np.linalg.solve(sigma[np.ix_(at, at)], sigma[at, g.nodes.index(y)])[0]
                verdicts.add(valid := graph.is_adjustment_set(g, x, y, z, effect="direct"))
                assert valid == np.isclose(slope, coefficients[x, y], rtol=1e-9) and (valid or z is chosen)
    assert verdicts == {True, False}
