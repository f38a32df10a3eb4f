from itertools import combinations, compress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from causaldb.discover import budget
from causaldb.discover.skeleton import thin
from causaldb.discover.subsets import Pools, subsets
from causaldb.errors import Error
from causaldb.independence import OneByOne
from tests.discover.graphs import noise, seeds


@given(seeds, st.integers(0, 4), st.sampled_from([1, 7, 1000]))
def test_subsets_are_the_combinations_not_yet_tried(seed, order, batch):
    rng = np.random.default_rng(seed)
    members = rng.random((4, 8)) < 0.7
    pools = Pools(
        np.full(6, 99), rng.integers(0, 8, 6), members, rng.integers(0, 4, 6), rng.integers(-1, 4, 6)
    )
    expected = [
        (pair, 99, y, *chosen)
        for pair, (y, row, tried) in enumerate(zip(pools.y, pools.row, pools.tried, strict=True))
        for chosen in combinations([v for v in range(8) if members[row, v] and v != y], order)
        if tried < 0 or not members[tried, list(chosen)].all()
    ]
    batches = subsets(pools, order, batch, np.ones(6, dtype=bool))
    assert (
        sorted((p, *q) for pair, queries in batches for p, q in zip(pair, queries, strict=True)) == expected
    )


def search(candidates, test, alpha=0.01, depth=None, required=()):
    """The candidates kept, what removed the others, and the number of tests of each order."""
    sides = np.array([(both[0], both[-1]) for both in candidates.values()])
    doubted, kept = np.array([name not in required for name in candidates]), np.ones((len(sides), 2), bool)
    run = budget.Budget(test, alpha, depth)
    found = thin(run, sides, doubted, kept)
    return tuple(compress(candidates, kept[:, 0])), found, run.tests


def plain_search(candidates, p_value, levels):
    kept = dict(candidates)
    for order in range(8):
        sides = {side for both in kept.values() for side in both}
        for name, both in list(kept.items()):
            for target, neighbour in both:
                others = sorted(n for t, n in sides if t == target and n != neighbour)
                level = levels[min(order, len(levels) - 1)]
                if any(p_value(target, neighbour, given) > level for given in combinations(others, order)):
                    kept.pop(name, None)
    return tuple(kept)


@given(seeds, st.booleans(), st.sampled_from([1, 5, 1000]))
def test_the_search_is_the_plain_one_for_any_answers_and_batch(seed, flat, batch):
    p_value = noise(seed, 30)
    if flat:
        candidates = {(a, b): [(a, b), (b, a)] for a, b in combinations(range(6), 2)}
    else:
        candidates = {i: [(i % 3, 3 + i), ((i + 1) % 3, 20 + i)][: 1 + i % 2] for i in range(10)}
    test = OneByOne(range(30), p_value)
    test.batch = batch
    kept, found, _ = search(candidates, test, alpha=[0.01, 0.1])
    assert kept == plain_search(candidates, p_value, [0.01, 0.1])
    for each in found:
        for (x, y, *others), p in zip(each.queries.tolist(), each.p_values, strict=True):
            assert p_value(x, y, tuple(others)) == p > 0.01


def test_required_candidates_and_the_depth():
    candidates = {(a, b): [(a, b), (b, a)] for a, b in combinations(range(4), 2)}
    test = OneByOne(range(4), lambda x, y, given: len(given) == 2)
    assert search(candidates, test, required=[(0, 2)])[0] == ((0, 2),)
    assert search(candidates, test, depth=1)[2] == {0: 6, 1: 12}


def test_a_search_that_cannot_end_is_refused_early(monkeypatch):
    monkeypatch.setattr(budget, "MAX_TESTS", 500_000)
    monkeypatch.setattr(budget, "MAX_BATCHES", 1)

    class Dependent:
        variables, batch, asked = range(30), 500, 0

        def p_values(self, queries):
            self.asked += len(queries)
            return np.zeros(len(queries))

    test = Dependent()
    with pytest.raises(Error, match="Lower the depth to 2"):
        search({(a, b): [(a, b), (b, a)] for a, b in combinations(range(30), 2)}, test)
    assert test.asked < 400_000
