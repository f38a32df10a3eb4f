"""Graphs as other tools write them."""

from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import causaldb
from causaldb import Graph, GraphError, ModelError, graph
from causaldb.model import Model
from tests.graph.test_convert import TEXTS

HIDDEN = Graph.parse("dag { u [latent] ; u -> {t y} ; z -> t -> y }")
WRITTEN = {
    "a.dagitty": 'dag {\ngraph [bb="0,0,1,1"]\nu [latent]\nu -> t\nu -> y\nz -> t\nt -> y\n}',
    "a.dot": """/* drawn by hand */ strict digraph "the study" {
        rankdir = LR; node [shape=box, label=<<b>a, b</b>>]
        subgraph cluster_0 { node [observed="no"]; u }
        u, z -> t:n  // two edges
        {u t} -> y [color=red]
        z -> y [style=invis]
    }""",
    "dashed.gv": 'digraph {\n  "u" [style=dashed];\n  u -> t; u -> y; z -> t -> y;\n}\n',
    "a.gml": """graph[directed 1 node[id "u" label "u" observed "no"] node[id "t" label "t"] node[id "y" label "y"]
        node[id "z" label "z"] edge[source "u" target "t"] edge[source "u" target "y"]
        edge[source "z" target "t"] edge[source "t" target "y"]]""",
    "tetrad.txt": "Graph Nodes:\r\n(u);t;y;z\r\n\r\nGraph Edges:\r\n1. u --> t\r\n2. u --> y\r\n3. t <-- z\r\n"
    "4. t --> y [t --> y]:0.9;[no edge]:0.1;\r\n\r\nGraph Attributes:\r\nScore: -3.2\r\n",
}


@pytest.mark.parametrize("name", WRITTEN)
def test_every_format_gives_the_same_graph_and_model(name, tmp_path):
    (path := tmp_path / name).write_text(WRITTEN[name], encoding="utf-8-sig", newline="")
    assert Graph.read(path, kind="dag") == Graph.parse(WRITTEN[name], "dag") == HIDDEN
    rows = pd.DataFrame({"z": [0, 1], "t": [0, 1], "y": [0, 1]})
    models = []
    for model in path, str(path), WRITTEN[name], HIDDEN, "LATENT u\nt <= u, z\ny <= u, t":
        with causaldb.connect(rows, model=model) as db:
            models.append(db.model)
    assert len(set(models)) == 1


def test_a_named_graph_goes_with_statements():
    model = Model.parse("digraph G { x -> t -> y }\nCATEGORY x")
    assert model == Model.parse("CATEGORY x\nt <= x\ny <= t")


def test_a_rule_for_an_attribute_called_graph_is_no_gml():
    assert Model.parse("graph[Unit] <= x[Unit]") == Model.parse("graph <= x")


def test_a_pattern_s_undirected_edges_are_unoriented_rules():
    assert Model.parse("pdag { a -- b -> c }") == Model.parse("UNORIENTED b <= a\nc <= b")
    with pytest.raises(ModelError, match="Use a dag"):
        Model.parse("pag { a @-> b }")


def test_bif():
    text = """network unknown { property "a { b" ; }
    variable A-1 { type discrete [ 2 ] { yes, no }; property position = (1, 2); }
    variable "B b" { type discrete [ 2 ] { <5, 5+ }; }  // probability ( A-1 | C ) { }
    variable C { type discrete [ 2 ] { yes, no }; }
    probability ( A-1 ) { table 0.5, 0.5; }
    probability ( "B b" "A-1" ) { table 0.5 0.5 0.5 0.5; }
    probability ( C | A-1, "B b" ) { (yes, <5) 0.1, 0.9; }"""
    assert Graph.parse(text) == Graph.parse('dag { "A-1" -> {"B b" C} ; "B b" -> C }')
    with pytest.raises(GraphError, match="C has no probability block"):
        Graph.parse(text.rsplit("\n", 1)[0])
    with pytest.raises(GraphError, match=r"line 7.*ends inside"):
        Graph.parse(text[:-3])


@pytest.mark.parametrize(
    "text", [*TEXTS, 'dag { a [exposure,pos="1,2"] b [latent] c [selected] d [outcome] }']
)
def test_dot_and_gml_keep_every_mark(text):
    g = Graph.parse(text)
    assert str(Graph.parse(graph.to_dot(g))) == str(g)
    assert str(Graph.parse("\n".join(nx.generate_gml(graph.to_networkx(g))))) == str(g)


@settings(derandomize=True, max_examples=200)
@given(
    st.lists(
        st.text('ab%\\"<->@#/*,é \n{}=[]', min_size=1) | st.sampled_from(["node", "graph"]),
        min_size=2,
        max_size=2,
        unique=True,
    )
)
def test_any_name_survives_both_languages_of_a_digraph(names):
    g = Graph.of(directed=[names], kind="digraph", latent=names[0])
    assert Graph.parse(graph.to_dot(g)) == g == Graph.parse(str(g))


GML = 'graph [ directed 1 node [ id 0 label "a" {} ] node [ id 1 label "b" ] edge [ source 0 target 1 {} ] ]'


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("x -> y ; u -> {x y}", "dag { x -> y ; u -> x ; u -> y }"),
        ("x -- y", "pdag { x -- y }"),
        ("graph { a -- b }", "pdag { a -- b }"),
        ("digraph G { edge [color=red]; a -> b -> a }", "digraph { a -> b ; b -> a }"),
        ("digraph { edge [dir=both]; a -> b; b -> c [dir=back] }", "digraph { a <-> b <- c }"),
        ("digraph { u [latent] ; u -> Z.1 [color=red] }", 'digraph { u [l] ; u -> "Z.1" }'),
        ('dag { u [observed="no"] ; u -> a }', "dag { u [latent] ; u -> a }"),
        ("digraph { 0 [label=a]; 1 [label=b]; 0 -> 1 [dir=both, arrowtail=odot] }", "pag { a @-> b }"),
        ("digraph g { a -> b [arrowtail=odot, arrowhead=normal] }", "pag { a @-> b }"),
        ("digraph g { a -> b [arrowtail=none, arrowhead=normal] }", "digraph { a -> b }"),
        ("strict digraph { a -> b; a -> b [dir=both] }", "digraph { a -> b ; a <-> b }"),
        ('strict digraph { a -> b; "\\n"; }', "digraph { a -> b }"),
        (GML.format("latent NaN", ""), "dag { a -> b }"),
        (GML.format("", "] edge [ source 0 target 1"), "dag { a -> b }"),
        (GML.format("", 'graphics [ sourceArrow "standard" targetArrow "delta" ]'), "dag { a <-> b }"),
        ("Graph Nodes:\na b\n\nGraph Edges:\n1. a --> b", "dag { a -> b }"),
        ("Graph Nodes:\na;b;c\n\nGraph Edges:\n1. a o-> b\n2. c o-> b", "pag { a @-> b <-@ c }"),
        ("Graph Nodes:\na,b\n\nGraph Edges:\n1. a --> b pd pl", "pag { a -> b }"),
        (
            "Graph Nodes:\nblood pressure;b\n\nGraph Edges:\n1. b --- blood pressure",
            'pdag { b -- "blood pressure" }',
        ),
    ],
)
def test_what_a_text_means(text, meant):
    assert Graph.parse(text) == Graph.parse(meant)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("digraph { a -> b [arrowhead=tee] }", "arrowhead=tee"),
        ("digraph { a -> b [arrowtail=normal] }", "Add dir=both"),
        (GML.format("", 'graphics [ targetArrow "t_shape" ]'), "ends in t_shape"),
        ('digraph { a -> b [observed="no"] }', "is on the edge"),
        ("digraph { node [shape=box]\n a -> }", "line 2"),
        ("digraph { node [shape=box]; a <-> b }", "node starts a statement of DOT"),
        ("digraph { a, c -> b ; a <-> b }", "A comma lists nodes"),
        ("graph { a -- b ; b <-> c }", "starts with one of"),
        ("dag { a -> b [dir=both] }", "marks an edge in DOT"),
        ("digraph { a [color=red] } digraph { b }", "Give one graph"),
        ("graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "undefined target"),
        ("Graph Nodes:\na;b\n\nGraph Edges:\n1. a --> c", "c is not under Graph Nodes"),
        ("Graph Nodes:\na;b\n\nGraph Edges:\n1. a ==> b", "line 5"),
        ("Graph Nodes:\na;b;c\nGraph Edges:\nAmbiguous triples (i.e. ...):\n<a, b, c>", "ambiguous triples"),
        ("/knowledge\naddtemporal\n1 a", "not a graph"),
        ("study.dot", "Graph.read takes"),
    ],
)
def test_a_mark_that_cannot_be_kept_is_an_error(text, message, capfd):
    with pytest.raises(GraphError, match=message):
        Graph.parse(text)
    assert not capfd.readouterr().err


def test_a_frame_s_rows_are_matched_by_label():
    frame = pd.DataFrame([[0, 0, 0], [0, 0, 1], [0, 0, 0]], index=list("bac"), columns=list("abc"))
    assert graph.from_adjacency(frame) == Graph.parse("dag { a -> c ; b }")
    with pytest.raises(GraphError, match="only one has b, d"):
        graph.from_adjacency(frame.rename(index={"b": "d"}))


def test_causal_learn_s_matrices():
    assert graph.from_adjacency([[0, -1], [1, 0]], "ab") == Graph.parse("dag { a -> b }")
    assert graph.from_adjacency([[0, -1], [-1, 0]], "ab") == Graph.parse("pdag { a -- b }")
    marks = np.array([[0, 0, 2, 0], [0, 0, 2, 0], [1, 1, 0, -1], [0, 0, 1, 0]])
    assert graph.from_adjacency(marks, "abcd") == Graph.parse("pag { a @-> c <-@ b ; c -> d }")
    assert graph.from_adjacency(marks[:3, :3], "abc") == Graph.parse("pag { a @-> c <-@ b }")
    circles = SimpleNamespace(graph=[[0, 2], [2, 0]], get_node_names=lambda: ["a", "b"])
    assert graph.from_adjacency(circles) == Graph.parse("pag { a @-@ b }")
    with pytest.raises(GraphError, match='codes="causal-learn"'):
        graph.from_adjacency([[0, 2, 0], [2, 0, 2], [0, 1, 0]])


def test_the_advice_for_a_node_that_is_no_column_can_be_pasted():
    rows, edges = pd.DataFrame({"t": [0, 1], "y": [1, 2]}), "hidden -> t; hidden -> y; t -> y"
    with pytest.raises(causaldb.ModelError, match="mark it in the graph") as refusal:
        causaldb.connect(rows, f"digraph {{ node [shape=box]; {edges} }}")
    mark = str(refusal.value).partition("in the graph: ")[2].partition(",")[0]
    for opening in "digraph { node [shape=box];", "dag {":
        with causaldb.connect(rows, f"{opening} {mark}; {edges} }}") as db:
            assert [each.name for each in db.model.schema.attributes if each.latent] == ["hidden"]
