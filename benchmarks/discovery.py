"""Structure learning: speed and accuracy beside andrey-core, the variants against each other, memory on a long
table, and the level of the independence tests.

python -m benchmarks.discovery [speed] [variants] [scale] [levels] [contexts] [--long] [--sachs FOLDER]
"""

import argparse
import time
import warnings
from collections import Counter
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import duckdb
import numpy as np
import pyarrow.parquet as pq

from benchmarks.measure import isolated, print_table, seconds
from causaldb import discover, graph, independence
from causaldb.backends import open_source
from causaldb.discover.colliders import RULES
from causaldb.graph import Graph

ALPHA = 0.01


def random_dag(nodes, edges, rng):
    """Uniformly chosen pairs, each directed from the lower index to the higher. The names hide that order."""
    names = [f"v{i}" for i in rng.permutation(nodes)]
    low, high = np.triu_indices(nodes, 1)
    return Graph.of(
        names, [(names[low[k]], names[high[k]]) for k in rng.choice(len(low), edges, replace=False)]
    )


def gaussian(dag, rows, rng):
    columns = {}
    for node in dag.topological_order():
        effects = (
            rng.choice([-1, 1]) * rng.uniform(0.3, 0.9) * columns[cause] for cause in dag.parents(node)
        )
        columns[node] = rng.normal(size=rows) + sum(effects)
    return {node: columns[node] for node in sorted(dag.observed)}


def three_valued(dag, rows, rng):
    columns = {}
    for node in dag.topological_order():
        parents = dag.parents(node)
        setting = sum(3**i * columns[cause] for i, cause in enumerate(parents))
        steps = rng.dirichlet(np.ones(3), 3 ** len(parents)).cumsum(axis=1)[:, :2]
        columns[node] = (rng.random((rows, 1)) > steps[setting]).sum(axis=1)
    return {node: columns[node] for node in dag.nodes}


def with_hidden(dag, count, rng):
    confounders = sorted(dag.nodes, key=lambda node: (len(dag.children(node)) < 2, rng.random()))
    return Graph.of(dag.nodes, dag.directed, latent=confounders[:count])


def from_peer(result, names, kind):
    marks, spell = result.structure.to_numpy(), {1: "--", 2: "<>", 3: "@@"}
    links = {"--": "--", "->": "->", "<-": "<-", "<>": "<->"}
    edges = []
    for a, b in np.argwhere(np.triu(marks)):
        near, far = spell[marks[a, b]][0], spell[marks[b, a]][1]
        edges.append((names[a], links.get(near + far, f"{near}-{far}"), names[b]))
    return Graph.of(names, edges=edges, kind=kind, check=False)


def races(seeds):
    import andrey
    import pandas as pd

    warnings.simplefilter("ignore")
    workloads = [
        ("PC, Gaussian, dag(50, 75), 10,000 rows", 50, 75, 0, gaussian, 10_000, "fisher_z", "fisherz", 1),
        ("PC, Gaussian, dag(200, 300), 10,000 rows", 200, 300, 0, gaussian, 10_000, "fisher_z", "fisherz", 1),
        (
            "PC, three-valued, dag(37, 46), 100,000 rows",
            37,
            46,
            0,
            three_valued,
            100_000,
            "chi_square",
            "chisq",
            2,
        ),
        ("FCI, dag(30, 45), 5 hidden, 10,000 rows", 30, 45, 5, gaussian, 10_000, "fisher_z", "fisherz", 2),
    ]

    def row(title, nodes, edges, hidden, draw, rows, test, peer_test, target):
        ours, theirs, kind = (discover.fci, andrey.fci, "pag") if hidden else (discover.pc, andrey.pc, "pdag")
        measured = []
        for seed in range(seeds):
            rng = np.random.default_rng(seed)
            dag = with_hidden(random_dag(nodes, edges, rng), hidden, rng)
            frame, truth = pd.DataFrame(draw(dag, rows, rng)), graph.pag(dag) if hidden else graph.cpdag(dag)
            peer_time, peer = seconds(partial(theirs, frame, alpha=ALPHA, indep_test=peer_test), 2)
            own_time, own = seconds(partial(ours, frame, ALPHA, test=test), 2)
            errors = [
                graph.hamming_distance(found, truth)
                for found in (own.graph, from_peer(peer, list(frame), kind))
            ]
            measured.append((own_time, peer_time, peer_time / own_time, *errors))
        own_time, peer_time, ratio = np.median(measured, axis=0)[:3]
        own_errors, peer_errors = np.mean(measured, axis=0)[3:]
        met = "yes" if ratio >= target and own_errors <= peer_errors else "NO"
        return title, own_time, peer_time, ratio, f"{target}x", own_errors, peer_errors, met

    return (row(*each) for each in workloads)


def speed(options):
    header = ["Work, from a pandas frame", "causaldb s", "andrey-core s", "Speed-up", "Target"]
    print_table(
        [*header, "Hamming, causaldb", "Hamming, andrey-core", "Met"], races(10 if options.long else 3)
    )


VARIANTS = {
    "pc": discover.pc,
    "pc, max": partial(discover.pc, rule="max"),
    "pc, majority": partial(discover.pc, rule="majority"),
    "pc, conservative": partial(discover.pc, rule="conservative"),
    "pc, separator": partial(discover.pc, rule="separator"),
    "pc, alpha rising": partial(discover.pc, alpha=[0.001, 0.01, 0.05]),
    "pc, alpha falling": partial(discover.pc, alpha=[0.05, 0.01, 0.001]),
    "flow_pc": discover.flow_pc,
    "flow_pc, separator": partial(discover.flow_pc, rule="separator"),
    "loci, order 1": discover.loci,
    "loci, order 2": partial(discover.loci, order=2),
    "loci, order 2, by PC": partial(discover.loci, order=2, exact=False),
}


def variants(options):
    def family(nodes, edges, draw, rows, repeats=30 if options.long else 10):
        for seed in range(100, 100 + repeats):
            rng = np.random.default_rng(seed)
            dag = random_dag(nodes, edges, rng)
            yield draw(dag, rows, rng), graph.cpdag(dag)

    families = {
        "dag(30, 45), 1,000 rows": list(family(30, 45, gaussian, 1_000)),
        "dag(30, 45), 10,000 rows": list(family(30, 45, gaussian, 10_000)),
        "dag(20, 50), 10,000 rows": list(family(20, 50, gaussian, 10_000)),
        "dag(12, 15), three-valued, 5,000 rows": list(family(12, 15, three_valued, 5_000)),
    }
    if options.sachs.is_dir():
        cells, labelled, edges = (
            pq.read_table(options.sachs / f"{name}.parquet")
            for name in ("cells", "cells_with_conditions", "consensus_edges")
        )
        consensus = Graph.of(directed=zip(*edges.to_pydict().values(), strict=True))
        logs = {name: np.log(cells[name]) for name in consensus.nodes}
        settings = np.column_stack([labelled[name] for name in labelled.column_names if name not in logs])
        experiment = np.unique(settings, axis=0, return_inverse=True)[1]
        centred = {
            name: values - (np.bincount(experiment, values) / np.bincount(experiment))[experiment]
            for name, values in logs.items()
        }
        families["Sachs, pooled"] = [(logs, graph.cpdag(consensus))]
        families["Sachs, centred"] = [(centred, graph.cpdag(consensus))]
    runs = {
        name: [[(learn(data), truth) for data, truth in cases] for cases in families.values()]
        for name, learn in VARIANTS.items()
    }
    print("Mean Hamming distance to the true CPDAG:\n")
    distances = {name: [_distance(results) for results in run] for name, run in runs.items()}
    print_table(["Variant", *families, "Sum"], ([name, *row, sum(row)] for name, row in distances.items()))
    print("\nMeans on dag(20, 50):\n")
    oracles = [
        dag for dag, _ in family(20, 50, lambda dag, rows, rng: dag, 0, repeats=10 if options.long else 3)
    ]
    costs = {name: run[2] for name, run in runs.items() if "alpha" not in name}
    for name, learn in (("pc, oracle", discover.pc), ("flow_pc, oracle", discover.flow_pc)):
        costs[name] = [(learn(dag), graph.cpdag(dag)) for dag in oracles]
    header = ["Variant", "Hamming", "Tests of order 0", "1", "2", "3", "4 or more", "Incompatible pairs"]
    print_table(header, ([name, _distance(results), *_cost(results)] for name, results in costs.items()))
    print("\nFCI on dag(30, 45) with 5 hidden, 10,000 rows:\n")
    rng = np.random.default_rng(100)
    hidden = [with_hidden(random_dag(30, 45, rng), 5, rng) for _ in range(30 if options.long else 10)]
    cases = [(gaussian(dag, 10_000, rng), graph.pag(dag)) for dag in hidden]
    by_rule = (
        [rule, _distance([(discover.fci(data, rule=rule), pag) for data, pag in cases])] for rule in RULES
    )
    print_table(["Rule", "Hamming distance to the true PAG"], by_rule)


def _distance(results):
    return float(np.mean([graph.hamming_distance(found.graph, truth) for found, truth in results]))


def _cost(results):
    tests = Counter()
    for found, _ in results:
        for order, count in found.tests.items():
            tests[min(order, 4)] += count
    incompatible = float(np.mean([len(found.incompatible) for found, _ in results]))
    return *(f"{tests[order] / len(results):,.0f}" for order in range(5)), incompatible


def scale(options):
    rows = 100_000_000 if options.long else 10_000_000
    (spent, read, errors), peak = isolated(_long_table, rows)
    met = "yes" if read == rows and peak < 1024 else "NO"
    header = [
        "Rows of 10 columns",
        "Seconds, drawing included",
        "Times read",
        "Hamming",
        "Peak MB",
        "Once, under 1 GB",
    ]
    print_table(header, [(f"{rows:,}", spent, read / rows, errors, round(peak), met)])


def _long_table(rows):
    """A view that draws its rows as it is read."""
    dag, connection = random_dag(10, 12, np.random.default_rng(0)), duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    noise = ", ".join(f"random() + random() AS e{node}" for node in dag.nodes)
    terms = (
        " + ".join([f"e{node}", *(f"0.7 * {cause}" for cause in dag.parents(node))]) + f" AS {node}"
        for node in dag.topological_order()
    )
    connection.execute(
        f"CREATE VIEW data AS SELECT {', '.join(terms)} FROM (SELECT {noise} FROM range({rows}))"
    )
    backend = open_source(connection)
    backend.reduce, backend.fetch = Mock(wraps=backend.reduce), Mock(wraps=backend.fetch)
    start = time.perf_counter()
    found = discover.pc(backend, alpha=0.001)
    spent = time.perf_counter() - start
    read = found.rows * (backend.reduce.call_count + backend.fetch.call_count)
    return spent, read, graph.hamming_distance(found.graph, graph.cpdag(dag))


def levels(options):
    repeats = 400 if options.long else 100

    def rejected(method, shape, given, dependence, count):
        rng = np.random.default_rng(0)
        p_values = []
        for _ in range(count):
            z, w, e, f = rng.normal(size=(4, 200))
            w_part = w * ("w" in given)
            if shape == "straight":
                x, y = z + w_part + e, z - w_part + f + dependence * e / 2
            else:
                x, y = np.sin(2 * z) + np.abs(w_part) + e / 2, z**2 + w_part + f / 2 + dependence * e**2
            p_values.append(
                independence.test({"x": x, "y": y, "z": z, "w": w}, "x", "y", given, method=method).p_value
            )
        return f"{np.mean(np.array(p_values) < 0.05):.0%}"

    designs = [("straight", ["z"]), ("curved", ["z"]), ("curved", ["z", "w"])]
    print(
        f"Rejections at the 5% level, 200 rows: under the null ({repeats} draws) / with dependence ({repeats // 4})\n"
    )
    print_table(
        ["Test", *(f"{shape}, given {len(given)}" for shape, given in designs)],
        (
            [
                method,
                *(
                    f"{rejected(method, *d, 0, repeats)} / {rejected(method, *d, 0.5, repeats // 4)}"
                    for d in designs
                ),
            ]
            for method in ("fisher_z", "kci", "kcipt", "sdcit")
        ),
    )


def contexts(options):
    """Arrows between the measured variables, with and without the columns that say where a row is from."""

    def sites(seed):
        rng = np.random.default_rng(seed)
        dag, site = random_dag(10, 12, rng), rng.integers(6, size=4000)
        data = {f"site{at}": (site == at).astype(int) for at in range(1, 6)}
        shifts = {node: rng.normal(size=5) * (rng.random(5) < 0.25) for node in dag.nodes}
        labels = np.array(list(data.values()))
        for node in dag.topological_order():
            parts = [rng.choice([-1, 1]) * rng.uniform(0.4, 1) * data[cause] for cause in dag.parents(node)]
            data[node] = sum(parts) + shifts[node] @ labels + rng.normal(size=len(site))
        return data, dag

    studies = {"dag(10, 12) at 6 sites, 20 graphs": [sites(seed) for seed in range(20)]}
    if options.sachs.is_dir():
        cells, edges = (
            pq.read_table(options.sachs / f"{name}.parquet").to_pydict()
            for name in ("cells_with_conditions", "consensus_edges")
        )
        studies["Sachs"] = [(cells, Graph.of(directed=zip(*edges.values(), strict=True)))]

    def row(name, is_told):
        counts = np.zeros(4, dtype=int)
        for data, truth in studies[name]:
            context = [column for column in data if column not in truth] * is_told
            learnt = discover.pc(data, columns=truth.nodes, context=context).graph.subgraph(truth.nodes)
            links = [truth.link(a, b) for a, b in learnt.directed]
            false = sum(not truth.is_adjacent(a, b) for a, _, b in learnt.edges)
            counts += links.count("->"), links.count("<-"), false, len(learnt.edges)
        return name, "with" if is_told else "without", *counts

    header = ["Data", "`context`", "Arrows right", "Reversed", "False edges", "Edges"]
    print_table(header, (row(name, is_told) for name in studies for is_told in (False, True)))


def main():
    parts = {part.__name__: part for part in (speed, variants, scale, levels, contexts)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["speed", "variants", "scale"], help=", ".join(parts))
    parser.add_argument("--long", action="store_true", help="more graphs and draws, and 100M rows")
    parser.add_argument(
        "--sachs",
        type=Path,
        default=Path(__file__).resolve().parents[2] / "shared" / "data" / "sachs",
        help="a folder with cells.parquet and consensus_edges.parquet; skipped if absent",
    )
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)
        print()


if __name__ == "__main__":
    main()
