"""Identification: formulas against the truth, ID's speed against y0, and the reach of each instrument method.

python -m benchmarks.identification [truth] [fusion] [speed] [instruments] [--models 1000]
"""

import argparse
import random
from collections import Counter
from contextlib import suppress
from itertools import combinations

from benchmarks.measure import print_table, seconds
from causaldb import Graph, NotIdentifiable, graph, identify
from tests.identify.fusing import checked_fusions, random_fusion
from tests.identify.models import KINDS, checked_formulas, linear_model, random_graph

TOLERANCE = 1e-9
SPEED_TARGET = 2
QUESTIONS = 12


def truth(models):
    def row(kind):
        checked = [(formula.size, error) for _, formula, error in checked_formulas(kind, models)]
        sizes, errors = zip(*checked, strict=True)
        wrong = sum(not error <= TOLERANCE for error in errors)
        return kind, len(errors), max(sizes), f"{max(errors):.1e}", wrong

    print("Formulas that plain adjustment does not give, each on its own random discrete model\n")
    print_table(
        ["Kind", "Models", "Most symbols", "Largest error", f"Off by over {TOLERANCE}"], map(row, KINDS)
    )


def fusion(models):
    families = {
        "Transport": {"selection": 0, "transport": 0.8, "partial": 0},
        "Selection": {"selection": 0.8, "transport": 0, "partial": 0},
        "Some variables each": {"selection": 0, "transport": 0, "partial": 0.9, "sources": (2, 4)},
        "All at once": {},
    }

    def row(name, family):
        errors = [error for *_, error in checked_fusions(models, **family)]
        rng, unsettled = random.Random(1), 0
        for case in (random_fusion(rng, **family) for _ in range(models)):
            try:
                identify.formula(case.g, case.treatment, case.outcome, case.given, sources=case.sources)
            except NotIdentifiable as refusal:
                unsettled += "may yet exist" in str(refusal)
        return name, len(errors), f"{max(errors):.1e}", sum(not e <= TOLERANCE for e in errors), unsettled

    print("Formulas that read two sources or a biased one, each on its own random discrete model\n")
    header = ["Sources", "Models", "Largest error", f"Off by over {TOLERANCE}", "Searches that stopped"]
    print_table(header, (row(*each) for each in families.items()))
    rng, verdicts = random.Random(0), []
    while len(verdicts) < models:
        if (case := KINDS["gID"](rng)) and case.formula() is not None:
            settings = [*case.options["experiments"], *[()] * case.options["observational"]]
            case.options = {"sources": [identify.Source(case.true.nodes, each) for each in settings]}
            verdicts.append(case.formula() is not None)
    print(f"\nOf {models:,} questions that gID identifies, `sources` answers {sum(verdicts):,}.")


def speed_questions():
    """Questions on dag(200, 400) with 100 bidirected edges, by answer. Treatments cause outcomes."""
    rng = random.Random(0)
    names = [f"v{i}" for i in range(200)]
    pairs = list(combinations(names, 2))
    groups = {"adjustment": [], "formula beyond adjustment": [], "hedge": []}
    while any(len(group) < QUESTIONS for group in groups.values()):
        g = Graph.of(names, rng.sample(pairs, 400), rng.sample(pairs, 100))
        for y in rng.sample(names[150:], 20):
            if causes := sorted(g.ancestors(y) - {y}):
                x = rng.choice(causes)
                adjustable = next(graph.adjustment_sets(g, x, y), None) is not None
                kind = "formula beyond adjustment" if identifiable(g, x, y) else "hedge"
                groups["adjustment" if adjustable else kind].append((g, x, y))
    return {kind: group[:QUESTIONS] for kind, group in groups.items()}


def identifiable(g, x, y):
    with suppress(NotIdentifiable):
        return identify.formula(g, x, y) is not None
    return False


def race(g, x, y):
    from y0.algorithm.identify import identify_outcomes
    from y0.dsl import Variable
    from y0.graph import NxMixedGraph

    theirs = NxMixedGraph.from_str_edges(nodes=g.nodes, directed=g.directed, undirected=g.bidirected)
    # A fresh graph for each repeat, so that nothing cached on one shortens the next.
    copies = [Graph.of(g.nodes, g.directed, g.bidirected) for _ in range(3)]
    ours, verdict = seconds(lambda: identifiable(copies.pop(), x, y), len(copies))
    peer, estimand = seconds(lambda: identify_outcomes(theirs, Variable(x), Variable(y)), 3)
    return ours, peer, verdict == (estimand is not None)


def speed(_):
    def row(kind, questions):
        ours, peer, agreed = zip(*(race(*question) for question in questions), strict=True)
        ratio, worst = sum(peer) / sum(ours), min(b / a for a, b in zip(ours, peer, strict=True))
        times = (1000 * sum(side) / len(side) for side in (ours, peer))
        met = "met" if ratio >= SPEED_TARGET else "MISSED"
        return kind, *times, ratio, worst, f"{sum(agreed)} of {len(agreed)}", f"{SPEED_TARGET}x: {met}"

    print("ID on dag(200, 400) with 100 bidirected edges\n")
    print_table(
        ["Answer", "causaldb ms", "y0 ms", "Times faster", "On the worst question", "Same verdict", "Target"],
        (row(*group) for group in speed_questions().items()),
    )


def needs_instrument(g, x, y):
    """Whether no regression gives the edge's coefficient: the single-door criterion fails."""
    cut = g.without([(x, "->", y)])
    return not graph.separated(cut, x, y, cut.ancestors([x, y]) - {x, y})


def instruments(models):
    rng = random.Random(0)
    graphs = max(1, models // 10)

    def row(nodes, directed, bidirected):
        counts, worst = Counter(), 0.0
        for _ in range(graphs):
            g = random_graph(rng, nodes, directed, bidirected)
            edges = {edge for edge in g.directed if needs_instrument(g, *edge)}
            single = {edge for edge in edges if identify.instruments(g, *edge, direct=True)}
            solutions = identify.instrumental_sets(g), identify.instrumental_cutsets(g)
            sets, cutsets = (edges & solution.edges for solution in solutions)
            coefficients, sigma = linear_model(g, rng)
            for solution in solutions:
                for edge, value in solution.solve(sigma, g.nodes).items():
                    worst = max(worst, abs(value - coefficients[edge]))
            found = edges, single, sets, cutsets, single - cutsets, cutsets - single - sets
            counts.update(dict(enumerate(map(len, found))))
        shares = (f"{counts[column] / max(1, counts[0]):.1%}" for column in range(1, 6))
        return nodes, f"{directed}, {bidirected}", counts[0], *shares, f"{worst:.0e}"

    print(f"Edges whose coefficient no regression gives, in {graphs} random graphs a row\n")
    header = ["Nodes", "Chance of ->, <->", "Edges", "Conditional instrument", "Instrumental set", "Cutset"]
    header += ["Conditional only", "Cutset only", "Largest error"]
    families = (6, 0.4, 0.3), (10, 0.3, 0.15), (10, 0.3, 0.35), (10, 0.6, 0.2), (16, 0.2, 0.15)
    print_table(header, (row(*family) for family in families))


def main():
    parts = {"truth": truth, "fusion": fusion, "speed": speed, "instruments": instruments}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--models", type=int, default=1000, help="random models of each kind")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in arguments.parts or parts:
        parts[name](arguments.models)
        print()


if __name__ == "__main__":
    main()
