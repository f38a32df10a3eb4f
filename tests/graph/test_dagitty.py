import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from causaldb import Graph, GraphError, graph, identify

EXPORTED = r"""dag {
bb="-3,-0.5,2,1.2"
"Blood pressure" [outcome,pos="1.400,1.621"]
"say \"hi\"" [latent,pos="-0.3,-1e-1"]
E [exposure,pos="-2.200,1.597"]
Z.1 [adjusted]
E -> "Blood pressure" [pos="0.1,2"]
"say \"hi\"" -> { E Z.1 }
Z.1 <-> "Blood pressure"
}
"""


def test_the_website_s_export():
    for g in (Graph.parse(EXPORTED), Graph.parse(str(Graph.parse(EXPORTED)))):
        assert g.nodes == ("Blood pressure", "E", "Z.1", 'say "hi"')
        assert (g.exposure, g.outcome, g.adjusted, g.latent) == (
            {"E"},
            {"Blood pressure"},
            {"Z.1"},
            {'say "hi"'},
        )
        assert g.positions['say "hi"'] == (-0.3, -0.1)
        assert g.children('say "hi"') == ("E", "Z.1")
        assert g.bidirected == (("Blood pressure", "Z.1"),)


@pytest.mark.parametrize(
    ("short", "spelled_out"),
    [
        ("a->b<-c<->d", "a -> b ; c -> b ; c <-> d"),
        ("{a b} -> {c, d} -> e", "a -> c ; a -> d ; b -> c ; b -> d ; c -> e ; d -> e"),
        ("a -> { b -> {c} }", "a -> b ; a -> c ; b -> c"),
        ("a -> b a -> b # again\n b [u]", "b [latent] ; a -> b"),
        ("1 -> größe [beta=-.5,eps=1e-3]", '"1" -> "größe"'),
    ],
)
def test_chains_and_groups(short, spelled_out):
    assert Graph.parse(f"dag {{{short}}}") == Graph.parse(f"dag {{ {spelled_out} }}")


@given(st.lists(st.text(min_size=1), min_size=2, max_size=4, unique=True))
def test_any_name_survives_writing(names):
    g = Graph.of(names, edges=[(names[0], "<-@", names[1])], kind="pag", latent=names[0])
    assert Graph.parse(str(g)) == g == pickle.loads(pickle.dumps(g))


def test_equality_sees_structure_and_not_layout():
    g = Graph.parse("dag { a -> b }")
    assert len({g, Graph.parse('dag { b [outcome,pos="1,2"] ; b <- a }')}) == 1
    assert g not in map(Graph.parse, ["mag { a -> b }", "dag { A -> b }", "dag { a -> b ; a [latent] }"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "Expected a graph"),
        ("dga { a }", "starts with one of"),
        ("dag { a ->\n }", "line 2, column 2: Expected a node after ->"),
        ("dag { a -> b", "found the end of the text"),
        ('dag { "a -> b }', "column 7"),
        ("dag { a } b", "nothing after"),
        ("dag { blood-pressure -> y }", "needs double quotes"),
        ("dag { a [latnet] }", "Did you mean latent"),
        ("dag { a -> b [latent] }", "follows an edge"),
        ('dag { a [pos="1"] }', "two numbers"),
        ("dag " + "{" * 500, "nest at most"),
        ("dag { z -> a -> b -> c -> a ; c -> d }", "cycle a -> b -> c -> a"),
        ("dag { a -> a }", "joins a to itself"),
        ("dag { a -- b }", "cannot hold the edge a -- b"),
        ("pdag { a <-> b }", "cannot hold the edge a <-> b"),
        ("pdag { a -- b -> a }", "one edge at most between a and b"),
        ("mag { a -> b -> c <-> a }", "a is an ancestor of c"),
        ("mag { a -> b -- c }", "a points into b"),
        ("mag { a <-> b <-> c <-> d ; b -> d ; c -> a }", "no set separates a and d"),
    ],
)
def test_bad_text_is_explained(text, message):
    with pytest.raises(GraphError, match=message):
        Graph.parse(text)


def test_cutting_leaves_the_original_alone():
    g = Graph.parse("dag { z -> x -> y ; x <-> y }")
    assert g.cut(into="x") == Graph.parse("dag { z ; x -> y }")
    assert g.cut(out_of="x") == Graph.parse("dag { z -> x <-> y }")
    assert g.subgraph(["x", "z"]) == Graph.parse("dag { z -> x }")
    assert len(g.edges) == 3


@pytest.mark.parametrize("link", ["o->", "<-o", "o--"])
def test_a_circle_written_as_a_letter_is_not_read_as_a_node(link):
    with pytest.raises(GraphError, match=f"as in a {link.replace('o', '@')} b"):
        Graph.parse(f"pag {{ x {link} y }}")
    assert Graph.parse('pag { t @-> o ; o-> p ; "x o-> y" }').nodes == ("o", "p", "t", "x o-> y")


@pytest.mark.parametrize(
    ("call", "nodes"),
    [
        (graph.separated, "ab"),
        (graph.adjustment_set, "ab"),
        (graph.adjustment_sets, "ab"),
        (identify.formula, "ab"),
        (identify.instruments, "ab"),
        (graph.cpdag, ""),
        (graph.pag, ""),
        (graph.count_dags, ""),
    ],
)
def test_text_is_not_a_graph_until_parsed(call, nodes):
    with pytest.raises(GraphError, match=r"Graph\.parse"):
        call("dag { a -> b }", *nodes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"hidden": "u"}, "no argument `hidden`.* A hidden node is `latent`"),
        ({"hidden": 3}, "no argument `hidden`"),
        ({"exposures": "x"}, "no argument `exposures`.* exposure\\?"),
        ({"latent": 3}, "a collection of names, but got 3"),
        ({"directed": 3}, "`directed` is a collection of edges, not 3"),
        ({"nodes": 3}, "name is text .* one is 3"),
    ],
)
def test_bad_nodes_and_roles_are_explained(arguments, message):
    with pytest.raises(GraphError, match=message):
        Graph.of(**arguments)
