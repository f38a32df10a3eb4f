"""Randomised experiments, ratios of totals, and sampling weights."""

import numpy as np
import pyarrow as pa

from benchmarks.coverage.sample import Sample, coin, members

USERS = "ENTITY User FROM users KEY id\n"
RATIO = "SUM(Clicks[U]) / SUM(Visits[U]) <= T[U]?"
CLICKS = "Clicks[U] <= T[U], X[U]\nVisits[U] <= T[U], X[U]\n"


def _sample(model, truth, question="Y[U] <= T[U]?", others=None, **users):
    tables = {"users": {"id": np.arange(len(users["t"])), **users}, **(others or {})}
    return Sample({name: pa.table(each) for name, each in tables.items()}, model, question, truth, None, None)


def skewed_experiment(rng, size=5000):
    """One user in ten is treated, and one in five buys anything."""
    habit, t = rng.normal(size=size), (rng.random(size) < 0.1).astype(int)
    before, after = (
        (rng.random(size) < 0.2) * np.exp(habit * 0.8 + rng.normal(size=size) * 0.6) for _ in "xy"
    )
    model = f"{USERS}RANDOMIZED T[User]\nY[U] <= T[U], X[U]"
    return _sample(model, 0.1 * 0.2 * np.exp(0.5), t=t, x=before, y=after * (1 + 0.1 * t))


def rare_conversions(rng, size=4000):
    t = rng.integers(0, 2, size)
    return _sample(
        f"{USERS}RANDOMIZED T[User]\nY[U] <= T[U]", 0.003, t=t, y=rng.random(size) < 0.002 + 0.003 * t
    )


def stratified_experiment(rng, size=2000):
    """The share treated, the level and the effect all differ by stratum."""
    stratum, x, kind = rng.integers(0, 4, size), rng.normal(size=size), rng.integers(0, 3, size)
    t = (rng.random(size) < 0.2 + 0.2 * stratum).astype(int)
    y = stratum * (2 + t) + x * (1 + t) + (kind == 1) + rng.normal(size=size)
    model = f"{USERS}RANDOMIZED T[User]\nT[U] <= Stratum[U]\nY[U] <= T[U], X[U], Kind[U], Stratum[U]"
    return _sample(
        model, 1.5, t=t, x=x, y=y, stratum=np.array(list("abcd"))[stratum], kind=np.array(list("pqr"))[kind]
    )


def clustered_experiment(rng, towns=80):
    """Whole towns were assigned, which the model does not say."""
    town = members(rng.integers(5, 40, towns))
    t = rng.integers(0, 2, towns)[town]
    y = t + rng.normal(size=towns)[town] + rng.normal(size=len(town))
    return _sample(
        f"{USERS}RANDOMIZED T[User]\nY[U] <= T[U]", 1.0, t=t, y=y, town=rng.permutation(towns)[town]
    )


def _clicking(rng, x, t):
    """The treatment brings more visits, and raises the click rate from 0.25 to 0.3."""
    visits = rng.poisson(np.exp(1 + x / 2 + 0.2 * t) * rng.gamma(2, 0.5, len(x)))
    rate = rng.beta(5 + t, 15 - t) * (1 + 0.1 * np.clip(x - 0.5, -4, 4))
    return {"t": t, "x": x, "visits": visits, "clicks": rng.binomial(visits, rate)}


def randomised_ratio(rng, size=2000):
    data = _clicking(rng, rng.normal(size=size), rng.integers(0, 2, size))
    return _sample(f"{USERS}RANDOMIZED T[User]\n{CLICKS}", 0.05, RATIO, **data)


def confounded_ratio(rng, size=2000):
    x = rng.normal(size=size)
    return _sample(f"{USERS}T[U] <= X[U]\n{CLICKS}", 0.05, RATIO, **_clicking(rng, x, coin(rng, x * 0.6)))


def _survey(rng, chance_of, size=8000):
    x = rng.normal(size=size)
    t = coin(rng, x * 0.6)
    y = t * (1 + x) + x + rng.normal(size=size)
    chance = chance_of(x, t, y)
    kept = rng.random(size) < chance
    model = "ENTITY User FROM users KEY id WEIGHT w\nT[U] <= X[U]\nY[U] <= T[U], X[U]"
    return _sample(model, 1.0, t=t[kept], x=x[kept], y=y[kept], w=1 / chance[kept])


def sampled_on_covariate(rng):
    return _survey(rng, lambda x, t, y: 0.05 + 0.4 / (1 + np.exp(-2 * x)))


def sampled_on_outcome(rng):
    return _survey(rng, lambda x, t, y: 0.1 + 0.4 * (y > 2) + 0.1 * t)


DESIGNS = (
    skewed_experiment,
    rare_conversions,
    stratified_experiment,
    clustered_experiment,
    randomised_ratio,
    confounded_ratio,
    sampled_on_covariate,
    sampled_on_outcome,
)
