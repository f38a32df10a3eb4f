import json
from contextlib import closing
from datetime import date
from itertools import permutations
from unittest.mock import Mock

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causaldb import GraphError, discover, graph, independence
from causaldb.backends import open_source, waiting
from causaldb.errors import DataError
from causaldb.graph import Graph
from causaldb.independence.flat import prepare
from causaldb.independence.knowledge import knowledge
from causaldb.independence.table import open_table
from tests.discover.graphs import linear, pdag, random_dag, seeds

DIAMOND = "a -> b -> d ; a -> c -> d ; d -> e"
CLASS = pdag("a -- b ; a -- c ; b -> d ; c -> d ; d -> e")
LEARNERS = [discover.pc, discover.flow_pc, discover.fci, discover.loci]


@pytest.mark.parametrize("test", ["auto", "mixed"])
def test_a_diamond_is_learnt_from_numbers(test):
    data = linear(DIAMOND)
    assert discover.pc(data, test=test).graph == CLASS
    assert discover.flow_pc(data, test=test).graph == CLASS
    assert discover.loci(data, order=2, test=test).graph == CLASS
    assert discover.loci(data, order=2, exact=False, test=test).graph == CLASS


def test_a_hidden_cause_is_found():
    dag = Graph.parse("dag { u [latent] ; a -> b <- u -> c <- d ; b -> e }")
    assert discover.fci(linear(dag)).graph == Graph.parse("pag { a @-> b <-> c <-@ d ; b -> e }")


@pytest.mark.parametrize("learn", [discover.flow_pc, discover.loci])
def test_incompatible_nodes_are_found_in_a_sample(learn):
    dag = Graph.parse("dag { u -> a ; v -> b ; c -> a ; c -> b ; d -> a ; d -> b }")
    found = learn(linear(dag))
    assert (found.graph, found.incompatible) == (graph.cpdag(dag), (("a", "b"),))


def test_paths_that_cancel_do_not_make_a_true_edge_incompatible():
    rng = np.random.default_rng(0)
    u, v, e, f = rng.normal(size=(4, 5000))
    a = u + v + e
    found = discover.flow_pc(
        {"u": u, "v": v, "a": a, "b": a - u + v + f, "w": 2 * e - v + rng.normal(size=5000)}
    )
    assert found.graph.is_adjacent("a", "b")


@pytest.mark.parametrize(("test", "chosen"), [("auto", "chi_square"), ("g_square", "g_square")])
def test_categories(test, chosen):
    rng = np.random.default_rng(0)
    a, b = rng.integers(0, 3, (2, 4000))
    c = np.where(rng.random(4000) < 0.7, np.maximum(a, b), rng.integers(0, 3, 4000))
    d = rng.random(4000) < np.where(c == 1, 0.8, 0.2)
    found = discover.pc({"a": a, "b": b * 1.0, "c": np.array(["lo", "mid", "hi"])[c], "d": d}, test=test)
    assert (found.graph, found.test) == (pdag("a -> c <- b ; c -> d"), chosen)


def test_mixed_types():
    rng = np.random.default_rng(0)
    kind, (w, e, f) = rng.integers(0, 3, 2000), rng.normal(size=(3, 2000))
    x = (kind == 1) + w + e
    found = discover.pc({"kind": kind, "w": w, "x": x, "y": x + f})
    assert (found.graph, found.test) == (pdag("kind -> x <- w ; x -> y"), "mixed")
    assert found.notes == ("These columns of numbers are read as categories: kind.",)


def test_curves_need_a_kernel_test():
    a, b, e = np.random.default_rng(0).uniform(-1, 1, (3, 300))
    data = {"a": a, "b": b, "c": a**2 + b**2 + 0.1 * e}
    assert discover.pc(data, test="kci").graph == pdag("a -> c <- b")
    assert not discover.pc(data).graph.edges


@settings(max_examples=10)
@given(seeds, st.sampled_from(LEARNERS))
def test_the_order_of_columns_and_rows_changes_nothing(seed, learn):
    frame = pd.DataFrame(linear(random_dag(seed, 9), 150, seed))
    shuffled = frame.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    assert learn(frame, 0.05).to_dict() == learn(shuffled, 0.05).to_dict()


@settings(max_examples=10)
@given(seeds)
def test_names_do_not_change_the_skeleton(seed):
    data = linear(random_dag(seed, 9), 150, seed)
    renamed = {f"v{8 - int(name[1:])}": values for name, values in data.items()}
    back = {
        frozenset(f"v{8 - int(end[1:])}" for end in edge[::2]) for edge in discover.pc(renamed).graph.edges
    }
    assert back == {frozenset(edge[::2]) for edge in discover.pc(data).graph.edges}


@pytest.mark.parametrize("through", [pa.table, pd.DataFrame])
def test_useless_columns_are_left_out_and_reported(through):
    data, rng = linear(DIAMOND), np.random.default_rng(0)
    useless = {
        "one": (np.full(3000, 0.1), "is constant"),
        "twice_a": (3 - 2 * data["a"], "repeats a"),
        "row": (rng.permutation(3000) + 7, "looks like an identifier"),
        "user_id": (rng.permutation(9000)[:3000], "looks like an identifier"),
        "name": ([f"n{i}" for i in range(3000)], "is text with more than 100 different values"),
        "day": ([date(2020, 1, 1 + i % 28) for i in range(3000)], "is neither numbers nor text"),
        "empty": (np.full(3000, np.nan), "has no values"),
        "rare": (np.append(rng.normal(size=500), [np.nan] * 2500), "is missing in 2,500 of 3,000 rows"),
    }
    found = discover.pc(through(data | {name: values for name, (values, _) in useless.items()}))
    assert (found.graph, found.rows) == (CLASS, 3000)
    assert found.left_out == {name: reason for name, (_, reason) in useless.items()}
    assert all(f"The column {name} {reason}" in found.summary() for name, reason in found.left_out.items())


@pytest.mark.parametrize("test", ["chi_square", "mixed"])
def test_relabelled_categories_are_copies(test):
    a, b = np.random.default_rng(0).integers(0, 3, (2, 500))
    found = discover.pc({"a": a, "b": b, "c": np.array(["z", "x", "y"])[a]}, test=test)
    assert found.left_out == {"c": "repeats a"}


def test_named_columns_are_kept_though_they_look_like_identifiers():
    data = {"day": np.arange(200), "y": np.arange(200) + np.random.default_rng(0).normal(size=200)}
    assert discover.pc(data, columns=["DAY", "y"]).graph == pdag("day -- y")
    with pytest.raises(DataError, match="Fewer than two columns can be used: day looks like"):
        discover.pc(data)


def test_nulls_are_counted():
    data = linear(DIAMOND)
    data["b"][:100] = np.nan
    found = discover.pc(data)
    assert (found.graph, found.rows) == (CLASS, 3000)
    assert "most in b (100). Each test uses" in found.notes[0]


def test_a_sum_of_other_columns_cuts_no_edge():
    data = linear("a ; b ; y")
    data["total"] = data["a"] + data["b"]
    data["y"] += data["total"]
    found = discover.pc(data)
    assert found.graph.is_adjacent("total", "y")
    assert "could not be run" in found.notes[0]


@pytest.mark.parametrize("learn", LEARNERS)
def test_more_columns_than_rows(learn):
    values = np.random.default_rng(0).normal(size=(15, 40))
    values[:, 1] = values[:, 0] + 0.01 * values[:, 1]
    found = learn(values)
    assert found.graph.is_adjacent("x0", "x1")
    assert "more columns (40) than rows (15)" in found.notes[0]


def test_a_required_edge_needs_its_columns():
    with pytest.raises(DataError, match="names one, which is constant"):
        discover.pc(linear(DIAMOND) | {"one": np.ones(3000)}, required="one -> a")


def test_odd_names_survive_the_database_and_the_model():
    names = ["2B", "n.peers", "order", 'a"b', "x -- y"]
    table = pa.table(list(linear(DIAMOND).values()), names=names)
    connection = duckdb.connect()
    connection.from_arrow(table).create("odd")
    for source in (connection, connection.table("odd")):
        found = discover.pc(source)
        assert set(found.graph.parents('a"b')) == {"n.peers", "order"}
        assert len(found.model.rules + found.model.unoriented) == 5


def test_a_table_of_numbers_is_read_once():
    with closing(open_source(pa.table(linear(DIAMOND)))) as backend:
        backend.reduce, backend.fetch = Mock(wraps=backend.reduce), Mock(wraps=backend.fetch)
        assert discover.pc(backend).graph == CLASS
        assert (backend.reduce.call_count, backend.fetch.call_count) == (1, 0)


def test_the_depth_limits_every_test():
    data = linear(random_dag(0, 9, 0.5))
    assert [max(learn(data, depth=1).tests) for learn in LEARNERS[:3]] == [1, 1, 1]


def test_loci_says_when_its_checks_pass_its_order():
    found = discover.loci(linear("u -> a ; v -> b ; c -> a ; c -> b ; d -> a ; d -> b"), order=1)
    assert f"conditioned on up to {max(found.tests)} variables" in found.notes[0]
    assert max(found.tests) > 1
    assert discover.loci(linear("a -> b"), order=1).notes == ()


def test_stability_tells_strong_edges_from_weak():
    data = linear("a -> c <- b ; d", 1000)
    data["d"] += 0.15 * data["a"]
    frame = pd.DataFrame(data)
    found = discover.pc(frame, resamples=20)
    shares = {edge.a + edge.b: edge for edge in found.stability}
    assert shares["ac"].adjacent == 1
    assert shares["bc"].a_to_b > 0.9 > 0.1 > shares["bc"].b_to_a
    assert 0 < shares["ad"].adjacent < 0.9
    assert discover.pc(frame[::-1], resamples=20).stability == found.stability
    assert json.loads(json.dumps(found.to_dict()))["edges"][0]["stability"] == 1


@pytest.mark.parametrize("test", ["auto", "mixed", "kci"])
def test_a_column_may_be_constant_in_a_resample(test):
    data = {"a": np.arange(60) % 2, "b": np.arange(60) % 4, "rare": np.arange(60) == 7}
    assert discover.pc(data, test=test, resamples=6).stability[0].adjacent == 1


def test_the_model_marks_its_guesses():
    found = discover.pc(linear(DIAMOND))
    assert "d <= b\n" in found.model_text
    assert found.model_text.count("-- a guess") == len(found.model.unoriented) == 2
    hidden = discover.fci(Graph.parse("dag { a -> b <-> c <- d }"))
    assert "LATENT hidden1\nb <= hidden1\nc <= hidden1" in hidden.model_text
    assert (len(hidden.model.rules), len(hidden.model.unoriented)) == (2, 2)


def test_progress_goes_to_standard_error(capsys, monkeypatch):
    monkeypatch.setattr(waiting, "_PATIENCE", 0)
    discover.pc(linear(DIAMOND), progress=True, resamples=2)
    printed = capsys.readouterr()
    assert (printed.out, "causaldb: working" in printed.err) == ("", True)


@pytest.mark.parametrize("test", ["fisher_z", "mixed", "g_square"])
def test_each_test_uses_its_own_complete_rows(test):
    rng = np.random.default_rng(0)
    values = rng.integers(3, size=(5, 2000)) + rng.integers(2, size=2000) * 1.0
    values[1:][rng.random((4, 2000)) < 0.2] = np.nan
    data = dict(zip("abcde", values, strict=True))
    with open_table(data) as table:
        ours = prepare(table, test).test
    for order in range(3):
        queries = np.array([rng.permutation(5)[: order + 2] for _ in range(8)])
        named = [["abcde"[at] for at in query] for query in queries]
        alone = [independence.test(data, x, y, given, method=test).p_value for x, y, *given in named]
        assert ours.p_values(queries) == pytest.approx(alone)


def test_scattered_gaps_leave_the_graph_its_copies_and_its_resamples():
    data, rng = linear(DIAMOND), np.random.default_rng(1)
    for values in data.values():
        values[rng.random(3000) < 0.3] = np.nan
    found = discover.pc(data | {"f": 2 * data["a"]}, resamples=2)
    assert (found.graph, found.left_out) == (CLASS, {"f": "repeats a"})
    assert found.stability[0].adjacent == 1


@pytest.mark.parametrize("learn", [discover.pc, discover.flow_pc, discover.loci, discover.fci])
def test_a_context_is_given_in_every_test_and_directs_edges(learn):
    rng = np.random.default_rng(0)
    site, (e, f, g) = rng.integers(3, size=3000), rng.normal(size=(3, 3000))
    a = e + np.array([0, 2, 1])[site]
    data = {"a": a, "b": a + f, "c": g + np.array([0, 2, -1])[site]}
    assert learn(data).graph.is_adjacent("a", "c")
    for context in {"site": site}, {f"in{at}": site == at for at in range(3)}:
        found = learn(data | context, context=list(context))
        assert found.graph.subgraph(list(data)).edges == (("a", "->", "b"),) and not found.conflicts
        assert not any(found.graph.parents(name) for name in context if name in found.graph)


def test_tetrad_s_knowledge_file(tmp_path):
    file = tmp_path / "known.txt"
    file.write_text(
        "/knowledge\naddtemporal\n\n0* x*\n1- a\n2 b\n3 c\n\nforbiddirect\nb c\n\nrequiredirect\nx1 a\n"
    )
    known = knowledge(["a", "b", "c", "x1", "x2"], file=file)
    assert known.required == {("x1", "a")}
    allowed = {(cause, effect) for cause in ("x1", "x2") for effect in "abc"} | {("a", "b")}
    assert set(permutations(["a", "b", "c", "x1", "x2"], 2)) - known.forbidden == allowed
    file.write_text("/knowledge\nforbiddirect\na b c\n")
    with pytest.raises(GraphError, match=r"line 3.*a cause and its effect"):
        discover.pc(linear(DIAMOND), knowledge=file)


def test_two_variables_that_do_not_cause_each_other_may_share_a_hidden_cause():
    hidden = Graph.parse("dag { u [latent] ; u -> {a b} }")
    assert discover.fci(hidden, forbidden="a -> b ; b -> a").graph == Graph.parse("pag { a <-> b }")
