from collections import Counter
from itertools import combinations
from math import factorial

import pytest
from scipy.special import chdtrc

from causaldb import Graph, GraphError, graph
from causaldb.graph import counting
from causaldb.graph.meek import apply_meek, extend, is_extendable
from causaldb.graph.pattern import Pattern
from tests.graph import brute
from tests.graph.brute import random_chordal_dag, random_dag, randomly, some


def shared_arrows(dags):
    first = next(iter(dags))
    fixed = set.intersection(*(set(dag.directed) for dag in dags))
    return Graph.of(first.nodes, fixed, undirected=set(first.directed) - fixed, kind="pdag")


def small_dag(random):
    while (
        len((g := random.choice([random_dag, random_chordal_dag])(random, random.choice([5, 6]))).edges) > 8
    ):
        pass
    return g


@randomly(50)
def test_a_class_and_its_part_that_agrees_with_knowledge(random):
    dag = small_dag(random)
    members = brute.dags(dag)
    assert graph.cpdag(dag) == shared_arrows(members)
    assert graph.count_dags(dag) == len(members)
    known = some(random, dag.directed, 0.3)
    members = {h for h in members if known <= set(h.directed)}
    g = graph.orient(dag, required=known)
    assert g == shared_arrows(members) == graph.orient(dag, forbidden=[(b, a) for a, b in known])
    assert Counter(graph.all_dags(g)) == Counter(members)
    assert graph.count_dags(g) == len(members)
    assert set(graph.sample_dags(g, 5)) <= members
    for node in g.nodes:
        assert graph.possible_descendants(g, node) == set().union(*(h.descendants(node) for h in members))
        assert graph.possible_ancestors(g, node) == set().union(*(h.ancestors(node) for h in members))


@randomly(100)
def test_any_pdag_is_extended_or_refused(random):
    dag = small_dag(random)
    fixed = some(random, dag.directed, 0.35)
    g = Graph.of(dag.nodes, fixed, undirected=set(dag.directed) - fixed, kind="pdag")
    if members := brute.dags(g):
        assert graph.extension(g) in members
        assert graph.count_dags(g) == len(members)
        assert graph.orient(g) == shared_arrows(members)
    else:
        for call in (graph.extension, graph.count_dags, graph.sample_dags, graph.all_dags, graph.orient):
            with pytest.raises(GraphError, match="No DAG fits"):
                call(g)


@randomly(60)
def test_meek_s_rules_complete_the_colliders_to_the_cpdag(random):
    dag = random_dag(random, 12, density=random.uniform(0.15, 0.5))
    p = Pattern(dag.nodes, dag.directed)
    for a, b, c in brute.colliders(dag):
        assert p.orient(a, b) and p.orient(c, b)
    apply_meek(p)
    assert p.graph("pdag") == graph.cpdag(dag)


@randomly(30)
def test_clique_picking_agrees_with_listing(random):
    dag = random_chordal_dag(random, 9)
    if (count := graph.count_dags(dag)) < 400:
        assert count == len(set(graph.all_dags(dag)))
    assert all(graph.cpdag(h) == graph.cpdag(dag) for h in graph.sample_dags(dag, 5))


def test_counts_are_exact_beyond_floats():
    nodes = [f"v{i}" for i in range(40)]
    pairs = list(combinations(nodes, 2))
    assert graph.count_dags(Graph.of(undirected=pairs, kind="pdag")) == factorial(40)
    assert graph.count_dags(Graph.of(undirected=pairs[1:], kind="pdag")) == 2 * factorial(39) - factorial(38)


@pytest.mark.parametrize(
    "text",
    [
        "a -- {b c} ; b -- {c d e} ; c -- {d e f} ; d -- e -- f",
        "a -- {b c d} ; b -- c ; d -- e ; x -- y",
        "a -> b ; {a b} -- {c d} ; c -- d -- e",
    ],
)
def test_the_sampler_is_uniform(text):
    g = Graph.parse(f"pdag {{ {text} }}")
    members = brute.dags(g)
    drawn = Counter(graph.sample_dags(g, 50 * len(members), random_state=1))
    assert set(drawn) == members
    assert chdtrc(len(members) - 1, sum((n - 50) ** 2 / 50 for n in drawn.values())) > 0.001


def test_counting_with_knowledge_stops_at_its_limit(monkeypatch):
    monkeypatch.setattr(counting, "MAX_CASES", 5)
    with pytest.raises(GraphError, match="more than 5 cases"):
        graph.count_dags(graph.orient(Graph.of(directed=combinations("abcde", 2)), [("a", "b")]))


def test_knowledge_that_the_class_rules_out():
    g = Graph.parse("pdag { a -- b -- c }")
    with pytest.raises(GraphError, match="implies b -> c"):
        graph.orient(g, [("a", "b"), ("c", "b")])
    with pytest.raises(GraphError, match="no edge between"):
        graph.orient(g, [("a", "c")])
    with pytest.raises(GraphError, match="no node z"):
        graph.orient(g, forbidden=[("a", "z")])


@randomly(60)
def test_stated_non_colliders_may_be_shielded(random):
    dag = small_dag(random)
    triples = some(random, [(a, b, c) for b in dag.nodes for a, c in combinations(dag.adjacent(b), 2)], 0.5)
    known = some(random, dag.directed, 0.2)
    p = Pattern(dag.nodes, dag.directed, non_colliders=triples)
    for pair in known:
        p.orient(*pair)
    fitting = {
        arrows
        for arrows in brute.acyclic_orientations(dag)
        if known <= arrows and not any({(a, b), (c, b)} <= arrows for a, b, c in triples)
    }
    assert is_extendable(p) is bool(fitting)
    if fitting:
        assert frozenset(extend(p)) in fitting
        assert set(apply_meek(p)) <= frozenset.intersection(*fitting)


def test_an_ambiguous_triple_orients_nothing():
    for ambiguous, expected in [((), [("b", "c")]), ([("c", "b", "a")], [])]:
        p = Pattern("abc", ["ab", "bc"], ambiguous=ambiguous)
        p.orient("a", "b")
        assert apply_meek(p) == expected


def test_hamming_distance_counts_each_pair_once():
    g, h = Graph.parse("dag { a -> b -> c -> d }"), Graph.parse("pdag { b -> a ; b -- c -> d ; a -- d }")
    assert (graph.hamming_distance(g, h), graph.hamming_distance(g, g)) == (3, 0)
    with pytest.raises(GraphError, match="only one has c, d"):
        graph.hamming_distance(g, Graph.parse("dag { a b }"))
