"""k-equivalence classes: the DAGs that share their independences up to order k (Wienöbst and Liśkiewicz 2020)."""

from collections.abc import Iterator, Sequence
from itertools import combinations, compress, permutations, product
from numbers import Integral

import numpy as np

from causaldb.discover.learners import loci
from causaldb.errors import Error, GraphError
from causaldb.graph import Graph, all_dags, connected
from causaldb.graph.edges import Pair

MAX_COUNTED = 20_000
MAX_NODES = 5

Independence = tuple[str, str, tuple[str, ...]]


def equivalent_dags(g: Graph, order: int = 1) -> Iterator[Graph]:
    """Every DAG with the independences up to `order` that a DAG, a CPDAG or LOCI's result has, lazily.

    The largest are the members of LOCI's graph. Dropping an edge only adds independences, so the rest are
    reached from those an edge at a time.

    Parameters
    ----------
    g
        The graph.
    order
        The size of the largest conditioning set.

    Returns
    -------
    iterator of Graph

    Examples
    --------
    >>> from causaldb import Graph, discover
    >>> g = Graph.parse("dag { a <- b -> c }")
    >>> g in discover.equivalent_dags(g, order=1)
    True
    """
    if g.kind not in ("dag", "pdag") or g.bidirected or g.observed != g.node_set:
        raise GraphError(
            "A k-equivalence class is that of a DAG or a CPDAG without hidden or selected nodes."
        )
    return _within(loci(g, order=order).graph, order)


def _within(representation: Graph, order: int) -> Iterator[Graph]:
    nodes = representation.nodes
    seen: set[frozenset[Pair]] = set()
    shared = None
    for largest in all_dags(representation):
        if shared is None:
            shared = _independences(largest, order)
        waiting = [largest]
        while waiting:
            dag = waiting.pop()
            yield dag
            for edge in dag.directed:
                rest = frozenset(dag.directed) - {edge}
                # The parents that are left separate the edge's ends, so they must outnumber the order.
                if len(dag.parents(edge[1])) - 1 > order and rest not in seen:
                    seen.add(rest)
                    smaller = Graph.of(nodes, rest)
                    if _independences(smaller, order) == shared:
                        waiting.append(smaller)


def count_equivalent_dags(g: Graph, order: int = 1) -> int:
    """How many DAGs `equivalent_dags` gives.

    Parameters
    ----------
    g
        The graph.
    order
        The size of the largest conditioning set.

    Returns
    -------
    int

    Examples
    --------
    >>> from causaldb import Graph, discover
    >>> g = Graph.parse("dag { a <- b -> c }")
    >>> discover.count_equivalent_dags(g, order=1)
    3
    """
    total = 0
    for total, _ in enumerate(equivalent_dags(g, order), 1):
        if total > MAX_COUNTED:
            raise Error(
                f"The class has more than {MAX_COUNTED:,} DAGs, the limit for counting them one by one. "
                "equivalent_dags lists them lazily, and graph.count_dags of LOCI's graph counts the largest."
            )
    return total


def count_classes(nodes: int, order: int = 1) -> int:
    """The number of k-equivalence classes on labelled nodes.

    Parameters
    ----------
    nodes
        How many there are, up to 5.
    order
        The size of the largest conditioning set.

    Returns
    -------
    int

    Examples
    --------
    >>> from causaldb import discover
    >>> discover.count_classes(3, order=1)
    11
    """
    if not isinstance(nodes, Integral) or not 1 <= nodes <= MAX_NODES:
        raise Error(f"Classes are counted for 1 to {MAX_NODES} nodes, not {nodes!r}.")
    if not isinstance(order, Integral) or order < 0:
        raise Error(f"order must be a whole number, 0 or more, not {order!r}.")
    names = [str(i) for i in range(nodes)]
    pairs = list(combinations(names, 2))
    # Every DAG is a relabelling of one whose edges run from lower names to higher.
    sorted_dags = (Graph.of(names, compress(pairs, kept)) for kept in product((0, 1), repeat=len(pairs)))
    patterns = {_independences(dag, order) for dag in sorted_dags}
    questions = [(a, b, given) for given in _sets(names, order) for a, b in pairs if not {a, b} & set(given)]
    place = {(frozenset((a, b)), frozenset(given)): i for i, (a, b, given) in enumerate(questions)}
    answers = np.array([[question in pattern for question in questions] for pattern in patterns], dtype=bool)
    classes: set[bytes] = set()
    for relabelled in permutations(names):
        new = dict(zip(names, relabelled, strict=True))
        moved = [
            place[frozenset((new[a], new[b])), frozenset(new[z] for z in given)] for a, b, given in questions
        ]
        classes.update(row.tobytes() for row in answers[:, moved])
    return len(classes)


def _independences(dag: Graph, order: int) -> frozenset[Independence]:
    return frozenset(
        (a, b, given)
        for given in _sets(dag.nodes, order)
        for a in dag.node_set.difference(given)
        for b in dag.node_set - connected(dag, a, given)
        if a < b and b not in given
    )


def _sets(nodes: Sequence[str], order: int) -> Iterator[tuple[str, ...]]:
    return (given for size in range(min(order, len(nodes)) + 1) for given in combinations(nodes, size))
