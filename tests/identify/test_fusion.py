import random

import pytest

from causaldb import DataError, Graph, GraphError, NotIdentifiable, graph, identify
from causaldb.identify import Source, do_search
from causaldb.identify.algebra import probability, product, summed
from causaldb.identify.sources import selection_diagram
from tests.identify.fusing import Fusion, checked_fusions, random_fusion
from tests.identify.models import KINDS, random_graph


def sources(text):
    """'xyz do:x differs:z, xyz' is an experiment elsewhere and an observed sample of the target."""

    def source(seen, *words):
        parts = (word.replace("do:", "experiment:").split(":") for word in words)
        return Source(list(seen), **{key: list(names) for key, names in parts})

    return [source(*each.split()) for each in text.split(",")]


ELSEWHERE = "xyz do:x differs:z, xyz"
# Transport follows Pearl and Bareinboim (2014), and selection Bareinboim, Tian and Pearl (2014).
TEXTBOOK = {
    "age differs": ("z -> x -> y ; z -> y ; x <-> y ; x <-> z", ELSEWHERE, "Σ_{z} P_1(y | do(x), z) P_2(z)"),
    "a proxy differs": ("u [latent] ; u -> {x y z} ; x -> y ; x <-> y", ELSEWHERE, "P_1(y | do(x))"),
    "a mediator differs": ("x -> z -> y ; x <-> y", "xyz do:x differs:z, xz", "Σ_{z} P_1(y | do(x), z) P_2(z | x)"),
    "the outcome differs": ("x -> y ; x <-> y", "xy do:x differs:y, xy", None),
    "a confounded mediator differs": ("x -> z -> y ; x <-> z", ELSEWHERE, None),
    "a confounded covariate differs": ("z -> y ; x -> y ; z <-> y ; x <-> y", ELSEWHERE, None),
    "the target suffices": ("x -> y", "xy do:x differs:y, xy", "P_2(y | x)"),
    "two populations": (
        "x -> z -> y ; z <-> x <-> y",
        "xyz do:x differs:y, xyz do:z differs:z",
        "Σ_{z} [P_1(z | do(x))] P_2(y | do(z))",
    ),
    "selection on the treatment": ("x -> y", "xy selected:x", "P_1(y | x)"),
    "selection on the outcome": ("x -> y", "xy selected:y", None),
    "selection on a confounder": ("z -> x -> y ; z -> y", "xyz selected:z", None),
    "and a census of it": ("z -> x -> y ; z -> y", "xyz selected:z, z", "Σ_{z} P_1(y | x, z) P_2(z)"),
    "a census of a confounded covariate": ("x -> y <-> z", "xyz selected:z, z", "Σ_{z} P_1(y | x, z) P_2(z)"),
    "selection on the treatment's cause": ("z -> x -> y", "xyz selected:z", "P_1(y | x)"),
    "a selected trial": ("z -> y ; x -> y ; x <-> y", "xyz do:x selected:z, z", "Σ_{z} P_1(y | do(x), z) P_2(z)"),
    "a surrogate outcome": ("x -> z -> y ; x <-> z", "xz do:x, xyz", "Σ_{z} P_1(z | do(x)) P_2(y | z)"),
    "a chain of samples": ("x -> z -> y", "xz, zy", "Σ_{z} P_1(z | x) P_2(y | z)"),
    "a chain with a shortcut": ("x -> z -> y ; x -> y", "xz, zy", None),
}  # fmt: skip


@pytest.mark.parametrize("name", TEXTBOOK)
def test_textbook_cases(name):
    edges, described, expected = TEXTBOOK[name]
    case = Fusion(Graph.parse(f"dag {{ {edges} }}"), ["x"], ["y"], [], sources(described))
    formula = case.formula()
    assert (formula is None) == (expected is None)
    for each in filter(None, (formula, expected)):
        assert case.error(each, random.Random(0)) < 1e-12


def test_formulas_equal_the_truth_and_read_back():
    for case, formula, error in checked_fusions(60, nodes=(3, 5)):
        assert error < 1e-9, (case, formula)
        assert formula.free <= {*case.treatment, *case.outcome, *case.given}
        assert identify.parse(str(formula)) == identify.parse(formula.latex()) == formula


def test_sources_identify_what_experiments_do():
    rng, verdicts = random.Random(1), []
    for case in filter(None, (KINDS["gID"](rng) for _ in range(200))):
        settings = [*case.options["experiments"], *[()] * case.options["observational"]]
        described = [Source(case.true.nodes, each) for each in settings]
        fused = Fusion(case.true, case.treatment, case.outcome, case.given, described).formula()
        verdicts.append(fused is not None)
        assert verdicts[-1] == (case.formula() is not None), case
    assert 10 < sum(verdicts) < len(verdicts) - 10


@pytest.mark.parametrize("family", [{"selection": 0}, {"selection": 1, "sources": (1, 1)}])
def test_where_districts_are_complete_the_search_finds_the_same(family):
    rng, verdicts = random.Random(2), set()
    for _ in range(80):
        case = random_fusion(rng, nodes=(3, 4), partial=0, **family)
        question = map(frozenset, (case.treatment, case.outcome, case.given))
        derived = do_search.derive(*selection_diagram(case.g, case.sources), case.g.observed, *question)
        assert (derived is None) == (case.formula() is None), case
        verdicts.add(derived is None)
    assert verdicts == {True, False}


def test_a_graph_s_selected_node_selects_its_data():
    g = Graph.parse("dag { x -> m -> y ; w -> x -> s ; m <-> y ; s [selected] }")
    assert identify.equal(identify.formula(g, "x", "y"), "P(y | x)")
    biased = Graph.parse("dag { z -> x -> y ; z -> {y s} ; s [selected] }")
    for options in {}, {"sources": [Source(["x", "y", "z"])]}:
        with pytest.raises(
            NotIdentifiable, match=r"needs P\(z\) .* source 1 is distorted there by its selection"
        ):
            identify.formula(biased, "x", "y", **options)
    census = [Source(["x", "y", "z"], selected="s"), Source("z")]
    assert str(identify.formula(biased, "x", "y", sources=census)) == "Σ_{z} P_1(y | x, z) P_2(z)"


def test_a_distribution_is_recovered_without_a_treatment():
    g = Graph.parse("dag { x -> y }")
    assert str(identify.formula(g, (), "y", "x", sources=sources("xy selected:x"))) == "P_1(y | x)"
    with pytest.raises(NotIdentifiable, match=r"P\(y\) is not"):
        identify.formula(g, (), "y", sources=sources("xy selected:x"))
    # A case-control study and the outcome's prevalence, by Bayes's rule.
    case = Fusion(g, ["x"], ["y"], [], sources("xy selected:y, y"))
    assert case.error(case.formula(), random.Random(0)) < 1e-12


def test_a_large_graph_needs_no_search():
    covariates = [f"z{i}" for i in range(60)]
    edges = [(z, "->", v) for z in covariates for v in "xy"] + [("x", "->", "y"), ("z0", "<->", "y")]
    described = [Source(["y", *covariates], "x", selected=covariates), Source(covariates)]
    formula = identify.formula(Graph.of(edges=edges), "x", "y", sources=described)
    assert {part.source for part in formula.walk() if isinstance(part, identify.Probability)} == {1, 2}


def test_a_search_that_stops_says_so(monkeypatch):
    monkeypatch.setattr(do_search, "MAX_STEPS", 10)
    with pytest.raises(NotIdentifiable, match="may yet exist"):
        identify.formula(Graph.parse("dag { x -> z -> y ; x -> y }"), "x", "y", sources=sources("xz, zy"))


def test_bad_sources():
    g = Graph.parse("dag { x -> y }")
    for options in {"sources": []}, {"sources": ["x"]}, {"sources": sources("xy"), "experiments": "x"}:
        with pytest.raises(GraphError, match="Source"):
            identify.formula(g, "x", "y", **options)
    with pytest.raises(GraphError, match="no node w"):
        identify.formula(g, "x", "y", sources=sources("xy differs:w"))
    with pytest.raises(DataError, match="reads y in source 1"):
        identify.evaluate("P_1(y | x)", None, ["x", "y"], sources=[[[1], [1]], [[1, 1], [1, 1]]])


def test_adjustment_under_selection_gives_the_population_s_effect():
    rng, verdicts = random.Random(3), set()
    for _ in range(150):
        plain = random_graph(rng, rng.randint(3, 5), bidirected=0.1)
        x, y = sorted(rng.sample(plain.nodes, 2), key=plain.topological_order().index)
        causes = rng.sample(plain.nodes, rng.randint(1, 2))
        g = Graph.of(plain.nodes, edges=[*plain.edges, *((v, "->", "S") for v in causes)], selected="S")
        z = [v for v in plain.nodes if v not in (x, y) and rng.random() < 0.4]
        adjusted = summed(z, product([probability(y, [x, *z], source=1), probability(z, source=1)]))
        case = Fusion(plain, [x], [y], [], [Source(plain.nodes, selected=causes)])
        verdicts.add(valid := graph.is_adjustment_set(g, x, y, z))
        assert valid == (case.error(adjusted, rng) < 1e-12), (g, x, y, z)
        sets = list(graph.adjustment_sets(g, x, y))
        assert all(graph.is_adjustment_set(g, x, y, each) for each in sets) and (sets or not valid)
        assert not sets or graph.is_adjustment_set(g, x, y, graph.adjustment_set(g, x, y))
    assert verdicts == {True, False}
