"""Families of designs drawn at random from the grammar.

A design generates its sample's units first, and then a large population, on which the truth is computed.
"""

import numpy as np
import pyarrow as pa

from benchmarks.coverage import grammar
from benchmarks.coverage.grammar import ANY, EDGES, FLIPS, SMOOTH, STRAIGHT, USUAL, covariates, index, pick
from benchmarks.coverage.sample import Sample, distinct, mean_by, members

POPULATION = 40_000


def _size(rng, least=500, most=5000):
    """One design in twenty is four times as large."""
    return int(np.exp(rng.uniform(np.log(least), np.log(most)))) * (4 if rng.random() < 0.05 else 1)


def _response(rng, kinds, parts):
    kind = pick(rng, kinds)
    parts.append(kind.__name__)
    return kind(rng)


def _effect(rng):
    return pick(rng, [0, 0.3, 0.6, 1])


def _head(columns, size):
    return {name: values[:size] for name, values in columns.items()}


def _sample(model, question, truth, parts, **tables):
    arrow = {name: pa.table(columns) for name, columns in tables.items()}
    return Sample(arrow, model, question, float(truth), None, None, tuple(parts))


def _one_table(columns, n, t, y, question, truth, parts):
    names = ", ".join(columns)
    units = {"t": t, "y": y, **_head(columns, n)}
    return _sample(f"t <= {names}\ny <= t, {names}", question, truth, parts, units=units)


def _flat(rng, shapes, kinds, least=500):
    n, parts = _size(rng, least), []
    columns = covariates(rng, n + POPULATION, "x", pick(rng, [3, 3, 4, 6, 10]), rng.integers(3))
    chosen, base, modifier = index(rng, columns, shapes, parts)
    chance, effect = grammar.propensity(rng, chosen), _effect(rng) + modifier
    response, t = _response(rng, kinds, parts), 1 * (rng.random(n) < chance[:n])
    y = response.draw(response.mean(base[:n] + t * effect[:n]))
    gain = response.mean(base + effect) - response.mean(base)
    if rng.random() < 0.2:
        return _one_table(columns, n, t, y, "y <= t? AMONG TREATED", np.average(gain, weights=chance), parts)
    return _one_table(columns, n, t, y, "y <= t?", gain.mean(), parts)


def smooth(rng):
    """Curves and products."""
    return _flat(rng, SMOOTH, [grammar.normal])


def edges(rng):
    """Steps, corners, slanted edges, discs and balls."""
    return _flat(rng, EDGES, [grammar.normal])


def sign_flips(rng):
    """Signs that flip with a product of two or three numbers."""
    return _flat(rng, FLIPS, [grammar.normal])


def costs_and_counts(rng):
    return _flat(rng, ANY, [grammar.costs, grammar.costs, grammar.counts])


def events(rng):
    """A yes or a no, which is rare in two designs of three."""
    return _flat(rng, ANY, [grammar.rare, grammar.rare, grammar.yes_no], least=1000)


def doses(rng):
    """A continuous treatment: one unit more, or its upper quartile against its lower."""
    n, parts = _size(rng), []
    columns = covariates(rng, n + POPULATION, "x", pick(rng, [3, 4, 6]), rng.integers(2))
    chosen, base, modifier = index(rng, columns, ANY, parts)
    dose = grammar.standard(rng.uniform(0.2, 0.7) * np.clip(chosen, -3, 3) + rng.normal(size=len(base)))
    parts.append(pick(rng, grammar.DOSE_CURVES))
    curve, effect = grammar.DOSE_CURVES[parts[-1]], _effect(rng) + modifier / 2
    response, scale = _response(rng, USUAL, parts), pick(rng, [2, 5, 10])

    def mean(t):
        return response.mean(base + effect * curve(t / scale - 4))

    t = scale * (dose + 4)
    y = response.draw(mean(t)[:n])
    if rng.random() < 0.5:
        return _one_table(columns, n, t[:n], y, "y <= t?", np.mean(mean(t + 1) - mean(t)), parts)
    low, high = np.quantile(t, [0.25, 0.75]).round(1)
    return _one_table(
        columns, n, t[:n], y, f"y <= t FROM {low} TO {high}?", np.mean(mean(high) - mean(low)), parts
    )


def _of(columns, variable):
    return ", ".join(f"{name}[{variable}]" for name in columns)


def _nested(rng, sizes, shapes, numbers, lowest):
    """Whole groups are treated, and each has an unrecorded shock. In the population, a group has one member."""
    groups, n, parts = len(sizes), int(sizes.sum()), []
    group = np.concatenate([members(sizes), groups + np.arange(POPULATION)])
    above = covariates(rng, groups + POPULATION, "g", numbers)
    below = covariates(rng, n + POPULATION, "x", 2, rng.integers(2))
    chosen, base, modifier = index(rng, above, shapes, parts)
    t = 1 * (rng.random(groups) < grammar.propensity(rng, chosen, lowest)[:groups])
    _, own, own_modifier = index(rng, below, SMOOTH, [])
    base = (base + rng.normal(0, rng.uniform(0.1, 0.8), len(base)))[group] + own / 2
    effect = _effect(rng) + (modifier[group] + own_modifier) / 2
    response = _response(rng, USUAL, parts)
    y = response.draw(response.mean(base[:n] + t[group[:n]] * effect[:n]))
    model = f"""
    ENTITY Site FROM sites KEY site
    ENTITY Person FROM people KEY person
    RELATIONSHIP At(Person, Site) FROM people
    t[S] <= {_of(above, "S")}
    y[P] <= t[S], {_of(above, "S")}, {_of(below, "P")} WHERE At(P, S)
    """
    return _sample(
        model,
        "y[P] <= t[S]?",
        np.mean((response.mean(base + effect) - response.mean(base))[n:]),
        parts,
        sites={"site": np.arange(groups), "t": t, **_head(above, groups)},
        people={"person": np.arange(n), "site": group[:n], "y": y, **_head(below, n)},
    )


def treated_parents(rng):
    """150 to 1,000 treated groups of uneven sizes."""
    sizes = 1 + rng.lognormal(rng.uniform(0.5, 1.5), 0.7, _size(rng, 150, 1000)).astype(int)
    return _nested(rng, sizes, ANY, 3, lowest=-1)


def few_clusters(rng):
    """30 to 80 treated groups, which are too few to show more than a smooth shape."""
    sizes = 2 + rng.lognormal(rng.uniform(2, 3.5), rng.uniform(0.1, 0.8), rng.integers(30, 81)).astype(int)
    return _nested(rng, sizes, pick(rng, [STRAIGHT, SMOOTH]), rng.integers(1, 3), lowest=-0.5)


def _largest(owner, values):
    return np.maximum.reduceat(values, np.flatnonzero(np.diff(owner, prepend=-1)))


def _mean(owner, values):
    return mean_by(owner, values, owner[-1] + 1)


STATISTICS = {
    "mean": lambda rng, owner, a, b: _mean(owner, a),
    "sum": lambda rng, owner, a, b: np.bincount(owner, a),
    "size": lambda rng, owner, a, b: np.log(np.bincount(owner)),
    "largest": lambda rng, owner, a, b: _largest(owner, a),
    "spread": lambda rng, owner, a, b: np.sqrt(_mean(owner, (a - _mean(owner, a)[owner]) ** 2)),
    "share_past": lambda rng, owner, a, b: _mean(owner, a > np.quantile(a, rng.uniform(0.5, 0.9))),
    "mean_product": lambda rng, owner, a, b: _mean(owner, a * b),
}


def child_sets(rng):
    """The confounders are two statistics of a unit's rows in a child table, and a column of its own."""
    n = _size(rng)
    size = n + POPULATION // 2
    owner = members(1 + rng.poisson(rng.uniform(1, 5), size))
    a, b = (
        grammar.MARGINS[pick(rng, grammar.MARGINS)](
            0.6 * rng.normal(size=size)[owner] + 0.8 * rng.normal(size=len(owner))
        )
        for _ in range(2)
    )
    parts = [str(name) for name in rng.choice(list(STATISTICS), 2, replace=False)]
    hidden = {name: STATISTICS[name](rng, owner, *pick(rng, [(a, b), (b, a)])) for name in parts}
    own = covariates(rng, size, "x", 1)
    chosen, base, modifier = index(rng, hidden | own, pick(rng, [STRAIGHT, SMOOTH]), parts)
    t, effect = 1 * (rng.random(n) < grammar.propensity(rng, chosen)[:n]), _effect(rng) + modifier
    response, seen = _response(rng, USUAL, parts), owner < n
    y = response.draw(response.mean(base[:n] + t * effect[:n]))
    model = """
    ENTITY Person FROM people KEY person
    ENTITY Visit FROM visits
    RELATIONSHIP Made(Visit, Person) FROM visits
    t[P] <= x0[P], a[V], b[V] WHERE Made(V, P)
    y[P] <= t[P], x0[P], a[V], b[V] WHERE Made(V, P)
    """
    return _sample(
        model,
        "y[P] <= t[P]?",
        np.mean(response.mean(base + effect) - response.mean(base)),
        parts,
        people={"person": np.arange(n), "t": t, "y": y, **_head(own, n)},
        visits={"person": owner[seen], "a": a[seen], "b": b[seen]},
    )


def _pairs(rng, sizes, complete):
    """Each pair of peers once: everyone in a group, or neighbours along a chain with some further links."""
    group = members(sizes)
    reach = range(1, sizes.max() if complete else 4)
    one = np.concatenate([np.flatnonzero(group[:-step] == group[step:]) for step in reach])
    step = np.concatenate([np.full(np.sum(group[:-step] == group[step:]), step) for step in reach])
    kept = complete | (step == 1) | (rng.random(len(one)) < 0.25)
    return distinct(one[kept], (one + step)[kept])


def peers(rng):
    """Everyone treated against no one, where the response follows the peers' treatments and covariates."""
    complete, wanted = rng.random() < 0.5, _size(rng, 1000)
    most = rng.integers(3, 7) if complete else 200
    sizes = rng.integers(2, most + 1, (wanted + POPULATION // 2) * 2 // (most + 2))
    group, groups = members(sizes), int(np.searchsorted(np.cumsum(sizes), wanted))
    n, size, parts = int(sizes[:groups].sum()), len(group), ["groups" if complete else "network"]
    one, other = _pairs(rng, sizes, complete)

    def of_peers(values):
        return mean_by(np.concatenate([one, other]), values[np.concatenate([other, one])], size)

    columns = covariates(rng, size, "x", 3)
    chosen, base, modifier = index(rng, columns, ANY, parts)
    t = 1 * (rng.random(size) < grammar.propensity(rng, 0.7 * chosen, lowest=-0.5))
    shock = rng.normal(0, rng.uniform(0, 0.7), len(sizes))[group]
    base = base + rng.uniform(0, 1) * of_peers(grammar.standard(columns["x0"])) + shock
    parts.append(pick(rng, grammar.SPILLOVERS))
    spillover, effect, joint = grammar.SPILLOVERS[parts[-1]], _effect(rng) + modifier, pick(rng, [0, 0.5])
    response = _response(rng, USUAL, parts)

    def mean(t):
        return response.mean(base + t * effect + spillover(of_peers(t)) * (1 + joint * t))

    people = {"person": np.arange(n), "t": t[:n], "y": response.draw(mean(t)[:n]), **_head(columns, n)}
    if complete:
        link = "ENTITY Home FROM homes KEY home\nRELATIONSHIP Lives(Person, Home) FROM people"
        linked = "Lives(P, H), Lives(Q, H), Q != P"
        tables = {"people": people | {"home": group[:n]}, "homes": {"home": np.arange(groups)}}
    else:
        link = "RELATIONSHIP Friends(Person BY one, Person BY other) SYMMETRIC FROM friends"
        linked = "Friends(P, Q)"
        tables = {"people": people, "friends": {"one": one[one < n], "other": other[one < n]}}
    model = f"""
    ENTITY Person FROM people KEY person
    {link}
    t[P] <= {_of(columns, "P")}
    y[P] <= t[P], {_of(columns, "P")}
    y[P] <= t[Q], x0[Q] WHERE {linked}
    """
    truth = np.mean(mean(np.ones(size)) - mean(np.zeros(size)))
    return _sample(model, "y[P] <= t[P]? WHEN ALL PEERS TREATED", truth, parts, **tables)


FAMILIES = {
    family.__name__: family
    for family in (
        smooth,
        edges,
        sign_flips,
        costs_and_counts,
        events,
        doses,
        treated_parents,
        few_clusters,
        child_sets,
        peers,
    )
}
