"""How often each edge comes back in random halves of the rows (Meinshausen and Bühlmann 2010).

Halves, since the repeated rows of a bootstrap look like dependence to a test.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from causaldb.errors import DataError
from causaldb.graph import Edge, Graph
from causaldb.graph.edges import REVERSED
from causaldb.independence.deletion import MAX_CELLS, DeletingTest
from causaldb.independence.flat import Prepared, on_rows
from causaldb.independence.interface import IndependenceTest
from causaldb.independence.sample import Sample, sample_of

MIN_ROWS = 40


@dataclass(frozen=True)
class Stability:
    """`link` is the edge that all the rows give, if any. The others are shares of the resamples."""

    a: str
    b: str
    link: str | None
    adjacent: float
    a_to_b: float
    b_to_a: float


def halves(prepared: Prepared, resamples: int, seed: int) -> Iterator[IndependenceTest[str]]:
    """Tests on random halves. The table is read at once, and each test is made when it is needed."""
    most = MAX_CELLS // len(prepared.reading)
    if not MIN_ROWS <= prepared.rows <= most:
        raise DataError(
            f"Resampling these columns takes from {MIN_ROWS} to {most:,} rows, which it holds in memory, and the "
            f"table has {prepared.rows:,}. Leave out resamples=, or pass a sample of the rows."
        )
    sample = sample_of(prepared.table, prepared.reading, complete=not isinstance(prepared.test, DeletingTest))
    rng, size = np.random.default_rng(seed), sample.values.shape[1]
    drawn = (
        sample.values.take(np.sort(rng.permutation(size)[: size // 2]), axis=1) for _ in range(resamples)
    )
    return (on_rows(prepared.method, Sample(sample.reading, values), seed) for values in drawn)


def stability(graph: Graph, seen: Counter[Edge], resamples: int) -> tuple[Stability, ...]:
    """For each pair that is ever adjacent, the steadiest first. An arrowhead at one end alone is a direction."""
    links: dict[tuple[str, str], Counter[str]] = {}
    for a, link, b in (*graph.edges, *seen):
        pair, read = ((a, b), link) if a < b else ((b, a), REVERSED[link])
        links.setdefault(pair, Counter())[read] = seen[a, link, b]
    edges = [
        Stability(
            a,
            b,
            graph.link(a, b),
            counts.total() / resamples,
            (counts["->"] + counts["@->"]) / resamples,
            (counts["<-"] + counts["<-@"]) / resamples,
        )
        for (a, b), counts in sorted(links.items())
    ]
    return tuple(sorted(edges, key=lambda edge: -edge.adjacent))
