"""Sites, and codes for unknown, as real tables hold them."""

import numpy as np
import pyarrow as pa
import pytest

import causaldb
from causaldb import Graph, discover

ROWS = 1500
SITES = Graph.parse("pdag { site -> {a b} ; a -> c }")


def pooled(sites, rows=ROWS):
    rng = np.random.default_rng(0)
    site, (e, f, g) = rng.integers(sites, size=rows), rng.normal(size=(3, rows))
    shift = np.resize([1.0, -1, -1, 1, 1, -1, 1], sites)[site]
    return site, shift, {"a": shift + e, "b": shift + f, "c": shift + e + g}


def learned_pairs(learned):
    assert not learned.unoriented
    return {(rule.cause.name, rule.effect.name) for rule in learned.model.rules}


def test_a_context_may_be_a_date_or_one_label_beside_nulls():
    site, shift, columns = pooled(5)
    for context in np.datetime64("2020-01-01") + site, ["drug" if each > 0 else None for each in shift]:
        assert discover.pc(pa.table({"site": context, **columns}), context="site").graph == SITES


def test_what_is_constant_within_each_site_is_left_out():
    site, shift, columns = pooled(7)
    learnt = discover.pc({"site": site, "size": shift + site / 100, **columns}, context="site")
    assert learnt.graph == SITES and learnt.left_out == {"size": "is constant within each context"}


def test_columns_that_share_no_row_get_no_edge():
    a, e, c = np.random.default_rng(0).normal(size=(3, ROWS))
    early = np.arange(ROWS) < ROWS / 2
    learnt = discover.pc({"a": a, "b": np.where(early, a + e, np.nan), "c": np.where(early, np.nan, c)})
    assert learnt.graph == Graph.parse("pdag { a -- b ; c }") and "b and c" in learnt.summary()


@pytest.mark.parametrize("sites", [8, 80])
def test_numbered_sites_are_labels_however_many(sites):
    site, _, columns = pooled(sites, 3000)
    with causaldb.connect(pa.table({"site": site, **columns})) as db:
        assert learned_pairs(db.discover(context="site")) == set(SITES.directed)


def test_codes_for_unknown_make_no_edge():
    a, b, e = np.random.default_rng(0).normal(size=(3, ROWS))
    unknown = np.arange(ROWS) % 20 == 0
    rows = pa.table({"a": np.where(unknown, -999, a), "b": np.where(unknown, -999, b), "c": a + b + e})
    assert discover.pc(rows, resamples=2).graph == Graph.parse("pdag { a -> c <- b }")
    assert learned_pairs(causaldb.connect(rows).discover()) == {("a", "c"), ("b", "c")}
    assert causaldb.connect(rows, "c <= a, b").check().passed
    with_amounts = causaldb.connect(rows, "AMOUNT a, b; c <= a, b").check()
    assert {with_amounts.failures[0].test.x, with_amounts.failures[0].test.y} == {"a", "b"}
