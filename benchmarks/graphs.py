"""The graph toolkit beside networkx, ciflypy and cliquepicking, whose answers it must also match.

    python -m benchmarks.graphs [--long]

Every library gets its graph built in its own form before the clock starts. --long adds a chain of a million nodes.
"""

import sys
from itertools import pairwise
from random import Random

import ciflypy
import cliquepicking
import networkx as nx

from benchmarks.measure import print_table, seconds
from causaldb import Graph, graph

D_CONNECTION = """
EDGES --> <--
SETS X, Z
START <-- AT X
OUTPUT ...

--> | <-- | current in Z
... | ... | current not in Z
"""


def random_dag(n, m, random):
    """m uniformly chosen pairs, each directed from the lower index to the higher."""
    pairs = set()
    while len(pairs) < m:
        pairs.add(tuple(sorted(random.sample(range(n), 2))))
    return sorted(pairs)


def random_chordal(n, reach, random):
    """The intersection graph of n subtrees of a random tree, each of up to `reach` nodes."""
    tree = nx.random_labeled_tree(n, seed=random)
    visitors = [[] for _ in range(n)]
    for node in range(n):
        subtree = [random.randrange(n)]
        for _ in range(random.randrange(reach)):
            subtree.append(random.choice([b for a in subtree for b in tree[a] if b not in subtree]))
        for place in subtree:
            visitors[place].append(node)
    return sorted({(a, b) for nodes in visitors for a in nodes for b in nodes if a < b})


def named(n, pairs, link="->"):
    names = [f"v{i}" for i in range(n)]
    edges = [(names[a], link, names[b]) for a, b in pairs]
    return Graph.of(names, edges=edges, kind="dag" if link == "->" else "pdag"), names


def in_networkx(n, pairs):
    g = nx.empty_graph(n, nx.DiGraph)
    g.add_edges_from(pairs)
    return g


def against(work, ours, peer, theirs, speedup=None):
    target = "" if speedup is None else f"{speedup:.3g}: {'met' if theirs / ours >= speedup else 'MISSED'}"
    return work, ours, peer, theirs, theirs / ours, target


def separation(n, count):
    random = Random(0)
    pairs = random_dag(n, 3 * n, random)
    queries = [random.sample(range(n), 2 + random.randint(0, 10)) for _ in range(count)]
    (g, names), peer = named(n, pairs), in_networkx(n, pairs)
    by_name = [[names[i] for i in query] for query in queries]
    table = ciflypy.Ruletable(D_CONNECTION, table_as_string=True)
    parsed = ciflypy.Graph({"-->": pairs}, table)
    ours, answers = seconds(lambda: [graph.separated(g, x, y, z) for x, y, *z in by_name], 5)
    work = f"{count:,} d-separations, {n:,} nodes"
    theirs, expected = seconds(lambda: [nx.is_d_separator(peer, x, y, set(z)) for x, y, *z in queries], 1)
    assert answers == expected
    yield against(work, ours, "networkx", theirs, 20)
    theirs, expected = seconds(
        lambda: [y not in ciflypy.reach(parsed, {"X": [x], "Z": z}, table) for x, y, *z in queries], 5
    )
    assert answers == expected
    yield against(work, ours, "ciflypy", theirs, 2)


def minimal_adjustment(n=1000, count=20):
    random = Random(0)
    pairs = random_dag(n, 3 * n, random)
    (g, names), peer = named(n, pairs), in_networkx(n, pairs)
    effects = random.sample([pair for pair in pairs if pair[0] > n // 2], count)

    def by_networkx(x, y):
        causal = nx.descendants(peer, x) & (nx.ancestors(peer, y) | {y})
        forbidden = {node for layer in nx.bfs_layers(peer, list(causal)) for node in layer}
        first = [(x, child) for child in peer[x] if child in causal]
        peer.remove_edges_from(first)
        found = nx.find_minimal_d_separator(peer, x, y, restricted=set(peer) - forbidden - {x})
        peer.add_edges_from(first)
        return {names[node] for node in found}

    ours, answers = seconds(
        lambda: [graph.adjustment_set(g, names[x], names[y], "minimal") for x, y in effects]
    )
    theirs, expected = seconds(lambda: [by_networkx(x, y) for x, y in effects])
    assert answers == expected
    yield against(f"{count} minimal adjustment sets, {n:,} nodes", ours, "networkx", theirs, 5)


def counting(n=1024):
    pairs = random_chordal(n, 35, Random(0))
    g, _ = named(n, pairs, "--")
    arcs = pairs + [(b, a) for a, b in pairs]
    ours, count = seconds(lambda: graph.count_dags(g))
    theirs, expected = seconds(lambda: cliquepicking.mec_size(arcs))
    assert count == expected
    yield against(f"Counting DAGs, {n:,} nodes, {len(pairs):,} edges", ours, "cliquepicking", theirs)


def minimum_adjustment():
    """A random DAG's nodes have few ancestors. Here each node has a child near it, so the whole graph takes part."""
    for n in (1_000, 10_000, 100_000):
        random = Random(0)
        pairs = random_dag(n, 2 * n, random) + [
            (a, random.randint(a + 1, min(a + 50, n - 1))) for a in range(n - 1)
        ]
        pairs += [(a, b) for b in (n - 2, n - 1) for a in random.sample(range(n - 2), 20)]
        g, names = named(n, pairs)
        took, found = seconds(lambda g=g, names=names: graph.adjustment_set(g, *names[-2:], "minimum"))
        assert graph.is_adjustment_set(g, *names[-2:], found)
        yield f"{n:,}", f"{len(g.edges):,}", len(found), took, 1e6 * took / len(g.edges)


def long_chain(n=1_000_000):
    names = [f"v{i}" for i in range(n)]
    took, g = seconds(lambda: Graph.parse("dag { " + " -> ".join(names) + " }"), 1)
    assert g.directed == tuple(sorted(pairwise(names)))
    yield "parse", took
    for call, work, expected in [
        ("separated", lambda: graph.separated(g, names[0], names[-1]), False),
        ("open_path", lambda: len(graph.open_path(g, names[0], names[-1]).nodes), n),
        ("adjustment_set", lambda: graph.adjustment_set(g, *names[-2:]), set()),
        ("adjustment_set, minimum", lambda: graph.adjustment_set(g, *names[-2:], "minimum"), set()),
        ("count_dags", lambda: graph.count_dags(g), n),
    ]:
        took, answer = seconds(work, 1)
        assert answer == expected
        yield call, took


def main():
    comparisons = (separation(1000, 1000), separation(100_000, 20), minimal_adjustment(), counting())
    header = ["Work", "causaldb, s", "Peer", "Peer, s", "Speed-up", "Target"]
    print_table(header, (row for rows in comparisons for row in rows))
    print()
    print_table(
        ["Minimum adjustment set: nodes", "Edges", "Set", "Seconds", "µs an edge"], minimum_adjustment()
    )
    if "--long" in sys.argv:
        print()
        print_table(["A chain of a million nodes", "Seconds"], long_chain())


if __name__ == "__main__":
    main()
