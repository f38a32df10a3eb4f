from itertools import combinations

import pytest

from causaldb import Graph, GraphError, graph
from causaldb.graph import ARROW, CIRCLE, TAIL
from causaldb.graph.pattern import Pattern
from causaldb.graph.zhang import apply_zhang
from tests.graph import brute
from tests.graph.brute import random_dag, randomly


@randomly(60)
def test_a_mag_joins_the_inseparable_and_marks_ancestry(random):
    g = random_dag(random, 7, latent=1, selected=random.randrange(2), bidirected=0.15, density=0.25)
    mag = graph.mag(g)
    separable = {(a, b) for a, b, _ in brute.independences(g)}
    assert Graph.parse(str(mag)) == mag
    for a, b in combinations(mag.nodes, 2):
        assert mag.is_adjacent(a, b) is ((a, b) not in separable)
        for near, far in [(a, b), (b, a)] if mag.is_adjacent(a, b) else []:
            assert mag.mark(near, far) == (TAIL if far in g.ancestors({near, *g.selected}) else ARROW)


@randomly(30)
def test_hiding_a_mag_s_node_is_hiding_the_dag_s(random):
    g = random_dag(random, 7, selected=1, bidirected=0.1, density=0.3)
    hidden, mag = random.choice(sorted(g.observed)), graph.mag(g)
    expected = graph.mag(Graph.of(g.nodes, edges=g.edges, selected=g.selected, latent=hidden))
    assert graph.mag(Graph.of(mag.nodes, edges=mag.edges, kind="mag", latent=hidden)) == expected


@randomly(200)
def test_a_mag_must_be_ancestral_and_maximal(random):
    g = random_dag(random, 6, density=0.2)
    free = [(a, b) for a, b in combinations(g.nodes, 2) if b not in g.ancestors(a) | g.descendants(a)]
    g = Graph.of(g.nodes, g.directed, brute.some(random, free, 0.6))
    if len(graph.mag(g).edges) == len(g.edges):
        assert Graph.of(g.nodes, edges=g.edges, kind="mag") == graph.mag(g)
    else:
        with pytest.raises(GraphError, match="no set separates"):
            Graph.of(g.nodes, edges=g.edges, kind="mag")


@randomly(25)
def test_a_pag_has_the_marks_that_all_equivalent_mags_share(random):
    selected = random.randrange(2)
    mag = graph.mag(random_dag(random, 5 + selected, selected=selected, bidirected=0.15, density=0.3))
    if len(mag.edges) > 5:
        return
    members, pag = brute.mags(mag, ("->", "<-", "<->", "--")), graph.pag(mag)
    assert graph.member(pag) in members
    for a in mag.nodes:
        for b in mag.adjacent(a):
            marks = {h.mark(a, b) for h in members}
            assert pag.mark(a, b) == (marks.pop() if len(marks) == 1 else CIRCLE)


@randomly(80)
def test_separating_sets_lead_to_the_same_pag(random):
    g = random_dag(random, 10, latent=2, selected=random.randrange(2), density=0.3)
    sets = {frozenset((i.x, i.y)): i.given for i in graph.implied_independences(g)}
    nodes = sorted(g.observed)
    p = Pattern(nodes, [pair for pair in combinations(nodes, 2) if frozenset(pair) not in sets])

    def separates(a, b, c):
        return b in sets[frozenset((a, c))]

    for a, b, c in p.unshielded_triples():
        if not separates(a, b, c):
            p.set_mark(a, b, ARROW)
            p.set_mark(c, b, ARROW)
    apply_zhang(p, separates)
    assert p.graph("pag") == graph.pag(g)
    assert graph.pag(graph.member(p.graph("pag"))) == graph.pag(g)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("dag { a -> {b c d e} ; b -> d ; e -> {b c} }", "a @-@ {b c d e} ; b @-@ d ; e @-@ {b c}"),
        ("mag { a -> b <-> c <-> d ; b -> d }", "a @-> b <-> c <-> d ; b -> d"),
        ("mag { a -- b -- c -- d -- a -> e -> f }", "a -- b -- c -- d -- a --@ e --@ f"),
    ],
)
def test_pags(text, expected):
    assert graph.pag(Graph.parse(text)) == Graph.parse(f"pag {{ {expected} }}")


def test_latent_projection():
    g = Graph.parse("dag { {u v} [latent] ; a -> u -> v -> b ; u -> c ; v <-> d }")
    assert graph.latent_projection(g) == Graph.parse("dag { a -> {b c} ; c <-> b <-> d }")
