from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from causaldb import discover, graph
from causaldb.discover.colliders import RULES
from causaldb.discover.effects import _require_unmended
from causaldb.errors import GraphError, NotIdentifiable
from causaldb.graph import Graph
from tests.discover.graphs import linear, noise, random_dag, seeds

KNOWLEDGE = [{}, {"tiers": [["a", "b"], ["f", "g"]]}, {"required": "a -> b -> c", "forbidden": "d -> e"}]


@settings(max_examples=80)
@given(seeds, st.sampled_from(RULES), st.sampled_from(KNOWLEDGE))
def test_any_answers_give_a_valid_pag_and_name_each_change(seed, rule, known):
    found = discover.fci(list("abcdefg"), test=noise(seed, 25), rule=rule, **known)
    mag = graph.member(found.graph)
    changed = [
        (a, b) for a, b in combinations("abcdefg", 2) if found.graph.link(a, b) != found.unmended.link(a, b)
    ]
    assert len(changed) == sum("is changed to" in conflict for conflict in found.conflicts)
    if "required" in known:
        assert {("a", "b"), ("b", "c")} <= set(found.graph.directed)
        assert mag.link("d", "e") != "->"
    elif "tiers" in known:
        assert not any(mag.link(late, early) == "->" for late in "fg" for early in "ab")
    elif changed:
        assert graph.pag(mag) == found.graph


def test_a_noisy_sample_gives_a_model_and_an_effect():
    dag = random_dag(3, 10, 0.25, 3)
    data = linear(dag, 400) | {f"w{name}": v for name, v in linear("a -> t <- b ; t -> y", 400, 1).items()}
    found = discover.fci(data)
    with pytest.raises(GraphError):
        graph.member(found.unmended)
    assert "is changed to" in found.summary()
    assert "wy <= wt\n" in found.model_text
    assert len(found.model.rules + found.model.unoriented) >= len(found.graph.edges)
    effect = found.effect("wy <= wt?", estimator="regression")
    assert effect.estimate == pytest.approx(0.7, abs=0.1)
    assert "The tests conflicted" in effect.notes[-1]


def test_no_effect_rests_on_a_changed_mark():
    unmended = Graph.parse("pag { a @-> t ; b @-> t ; t -> m ; m @-@ y }")
    mended = Graph.parse("pag { a @-> t ; b @-> t ; t -> m -> y }")
    _require_unmended(mended, unmended, "a", "t")
    for treatment, response in ("ty", "my", "ym"):
        with pytest.raises(NotIdentifiable, match="conflict on the edge m - y"):
            _require_unmended(mended, unmended, treatment, response)


@pytest.mark.parametrize("required", [f"{a} -> {b}" for a in "abc" for b in "abc" if a != b])
def test_a_required_edge_in_a_triangle_is_no_conflict(required):
    found = discover.fci(Graph.parse("dag { a -> b -> c ; a -> c }"), required=required)
    assert (found.conflicts, len(found.graph.pairs("@-@"))) == ((), 2)
    assert found.graph.directed[0] in graph.member(found.graph).directed
