"""Roll-outs and thresholds. A roll-out's truth is the mean effect at the treated steps that have any control."""

import numpy as np
import pyarrow as pa

from benchmarks.coverage.sample import Sample, coin, members, persistent

SHOPS = "ENTITY Shop FROM shops KEY shop TIME month\nLATENT Place[Shop] STABLE\n"
RULES = "T[S] <= Place[S]\nY[S] <= T[S], Place[S]\n"
ON_THE_TREATED = "Y[S] <= T[S]? AMONG TREATED"
STATES = """
ENTITY State FROM laws KEY state TIME month
LATENT Culture[State] STABLE
RELATIONSHIP Within(Shop, State) FROM shops
T[L] <= Culture[L]
"""


def long(item="shop", kept=None, **columns):
    """A table from arrays with a line for each item and a column for each month."""
    shape = np.broadcast_shapes(*(np.shape(values) for values in columns.values()))
    rows, month = np.nonzero(np.ones(shape, bool) if kept is None else kept)
    cells = {name: np.broadcast_to(values, shape)[rows, month] for name, values in columns.items()}
    return pa.table({item: rows, "month": month, **cells})


def ages(rng, lean, months, never=0.35):
    """The months since each item's start, negative before it. Those that `lean` to treatment start early."""
    rank = np.argsort(np.argsort(rng.logistic(size=len(lean)) - lean)) / len(lean)
    start = np.where(rank < 1 - never, 2 + (rank / (1 - never) * (months - 2)).astype(int), 10 * months)
    return np.arange(months) - start[:, None]


def baseline(rng, place, months, correlation=0.5):
    return (
        2 * place[:, None]
        + rng.normal(size=months).cumsum()
        + persistent(rng, (len(place), months), correlation)
    )


def _rolled_out(tables, model, gain, counted, question=ON_THE_TREATED):
    return Sample(tables, model, question, float(gain[counted].mean()), None, None)


def growing_effects(rng, shops=300, months=10):
    """Effects grow with time, and are larger for the early cohorts. In the end every shop is treated."""
    place = rng.normal(size=shops)
    age = ages(rng, place, months, never=0)
    gain = (age >= 0) * (1 + age) * (0.1 + 0.01 * age[:, -1:])
    tables = {"shops": long(t=age >= 0, y=baseline(rng, place, months) + gain)}
    return _rolled_out(tables, SHOPS + RULES, gain, (age >= 0) & (age < 0).any(axis=0))


def covariate_trends(rng, shops=600, months=6):
    """Large shops start early and grow faster, along a curve. Rents drift, and bear on both."""
    place, size = rng.normal(size=(2, shops))
    rent = rng.normal(size=(shops, months)).cumsum(axis=1)
    age = ages(rng, 0.5 * place + 0.7 * size + 0.2 * rent[:, 3], months)
    trend = 0.3 * (size + 0.5 * size**2)[:, None] * np.arange(months)
    gain = (age >= 0) * (1 + 0.2 * age)
    y = baseline(rng, place, months) + trend + 0.5 * rent + gain
    rules = "T[S] <= Size[S], Rent[S]\nY[S] <= Size[S], Rent[S]"
    tables = {"shops": long(t=age >= 0, size=size[:, None], rent=rent, y=y)}
    return _rolled_out(tables, SHOPS + RULES + rules, gain, age >= 0)


def law_on_a_parent(rng, states=40, months=10):
    """A state's shops share shocks that last for years."""
    culture = rng.normal(size=states)
    age, state = ages(rng, culture, months), members(rng.integers(4, 20, states))
    gain = ((age >= 0) * (0.5 + 0.1 * age))[state]
    y = baseline(rng, culture, months, 0.8)[state] + baseline(rng, rng.normal(size=len(state)), months) + gain
    tables = {"laws": long("state", t=age >= 0), "shops": long(state=state[:, None], y=y)}
    model = SHOPS + STATES + "Y[S] <= T[L], Culture[L], Place[S] WHERE Within(S, L)"
    return _rolled_out(tables, model, gain, age[state] >= 0, "Y[S] <= T[L]? AMONG TREATED")


def repeated_cross_sections(rng, states=40, months=8, shops=6000):
    """Other shops are drawn each month, and those drawn under the law are larger."""
    culture = rng.normal(size=states)
    age, state, month = (
        ages(rng, culture, months),
        rng.integers(states, size=shops),
        rng.integers(months, size=shops),
    )
    gain = ((age >= 0) * (0.5 + 0.1 * age))[state, month]
    size = rng.normal(size=shops) + 0.5 * (age[state, month] >= 0)
    y = 0.5 * baseline(rng, culture, months, 0.7)[state, month] + size + gain + rng.normal(size=shops)
    tables = {
        "laws": long("state", t=age >= 0),
        "shops": pa.table({"state": state, "month": month, "size": size, "y": y}),
    }
    model = (
        "ENTITY Shop FROM shops TIME month" + STATES + "Y[S] <= T[L], Culture[L], Size[S] WHERE Within(S, L)"
    )
    return _rolled_out(tables, model, gain, age[state, month] >= 0, "Y[S] <= T[L]? AMONG TREATED")


def spillover_to_neighbours(rng, shops=500, months=8):
    """Shops stand on a ring road, and gain from each treated one next door."""
    place = rng.normal(size=shops)
    age = ages(rng, place, months, never=0.7)
    t = age >= 0
    gain = t * (1 + 0.2 * age) + 0.8 * (np.roll(t, 1, 0) / 2 + np.roll(t, -1, 0) / 2)
    road = pa.table({"a": np.arange(shops), "b": (np.arange(shops) + 1) % shops})
    tables = {"shops": long(t=t, y=baseline(rng, place, months) + gain), "road": road}
    rules = "RELATIONSHIP Beside(Shop BY a, Shop BY b) SYMMETRIC FROM road\nY[S] <= T[N] WHERE Beside(S, N)"
    return _rolled_out(tables, SHOPS + RULES + rules, gain, t)


def unbalanced_panel(rng, shops=400, months=10):
    """Shops open and close, the worst soonest, and a sixth of the other rows are lost."""
    place, month = rng.normal(size=shops), np.arange(months)
    age = ages(rng, place, months)
    closes = months + 2 * place + rng.normal(size=shops)
    kept = (
        (rng.random(age.shape) > 1 / 6)
        & (month >= rng.integers(-4, 4, shops)[:, None])
        & (month < closes[:, None])
    )
    gain = (age >= 0) * (1 + 0.1 * age)
    tables = {"shops": long(kept=kept, t=age >= 0, y=baseline(rng, place, months) + gain)}
    return _rolled_out(
        tables, SHOPS + RULES, gain, kept & (age >= 0) & (kept & (age < 0)).any(axis=1)[:, None]
    )


def _few_treated(rng, starts, shops, months):
    """Shops follow two hidden series, each to its own degree."""
    start = np.concatenate([starts, np.full(shops - len(starts), months)])
    t = np.arange(months) >= start[:, None]
    hidden = 0.5 * rng.normal(size=(shops, 2)) @ persistent(rng, (2, months), 0.9)
    tables = {"shops": long(t=t, y=baseline(rng, rng.normal(size=shops), months, 0.7) + hidden + 2 * t)}
    return _rolled_out(tables, SHOPS + RULES, 2.0 * t, t)


def one_treated_item(rng):
    return _few_treated(rng, [16], 35, 24)


def four_treated_items(rng):
    return _few_treated(rng, [10, 10, 14, 14], 40, 20)


def common_slope(rng, shops=80, months=12):
    """Prices and shocks both persist. Prices follow the place, the season and the rent."""
    place, rent = rng.normal(size=shops), persistent(rng, (shops, months), 0.7)
    price = place[:, None] + np.sin(np.arange(months)) + 0.5 * rent + persistent(rng, (shops, months), 0.8)
    y = baseline(rng, place, months, 0.8) + rent - price
    tables = {"shops": long(kept=rng.random(y.shape) > 0.1, t=price, rent=rent, y=y)}
    return Sample(
        tables, SHOPS + RULES + "T[S] <= Rent[S]\nY[S] <= Rent[S]", "Y[S] <= T[S]?", -1.0, None, None
    )


def _curved(score):
    return np.sin(2.5 * score) + np.where(score < 0, 1.5, -1) * score**2


def _at_threshold(columns, model):
    return Sample({"pupils": pa.table(columns)}, model, "y <= t? NEAR score = 0", 1.0, None, None)


def sharp_threshold(rng, pupils=2000):
    score, x = 2 * rng.beta(2, 3, pupils) - 1, rng.normal(size=pupils)
    t = score >= 0
    y = _curved(score) + t * (1 + score) + 0.5 * x + (0.4 + 0.3 * t) * rng.normal(size=pupils)
    return _at_threshold({"score": score, "x": x, "t": t, "y": y}, "t <= score\ny <= t, score, x")


def fuzzy_threshold(rng, pupils=4000):
    """The keen take the treatment on either side, and do better anyway."""
    score, keen = rng.uniform(-1, 1, pupils), rng.normal(size=pupils)
    t = coin(rng, 3.5 * (score >= 0) - 2 + score + keen)
    y = _curved(score) + t + 0.5 * keen + 0.5 * rng.normal(size=pupils)
    return _at_threshold(
        {"score": score, "t": t, "y": y}, "LATENT keen\nt <= score, keen\ny <= t, score, keen"
    )


def threshold_in_whole_marks(rng, pupils=5000):
    score = rng.integers(-8, 8, pupils)
    y = _curved(score / 10) + (score >= 0) + 0.7 * rng.normal(size=pupils)
    return _at_threshold({"score": score, "t": score >= 0, "y": y}, "t <= score\ny <= t, score")


def threshold_on_a_parent(rng, schools=400):
    """A school's score decides its grant, and its pupils share its luck."""
    score, school = rng.uniform(-1, 1, schools), members(rng.integers(2, 20, schools))
    y = (_curved(score) + (score >= 0) + 0.5 * rng.normal(size=schools))[school] + rng.normal(
        size=len(school)
    )
    tables = {
        "schools": pa.table({"school": np.arange(schools), "score": score, "t": score >= 0}),
        "pupils": pa.table({"school": school, "y": y}),
    }
    model = """
    ENTITY School FROM schools KEY school
    ENTITY Pupil FROM pupils
    RELATIONSHIP Attends(Pupil, School) FROM pupils
    T[S] <= Score[S]
    Y[P] <= T[S], Score[S] WHERE Attends(P, S)
    """
    return Sample(tables, model, "Y[P] <= T[S]? NEAR Score[S] = 0", 1.0, None, None)


DESIGNS = (
    growing_effects,
    covariate_trends,
    law_on_a_parent,
    repeated_cross_sections,
    spillover_to_neighbours,
    unbalanced_panel,
    one_treated_item,
    four_treated_items,
    common_slope,
    sharp_threshold,
    fuzzy_threshold,
    threshold_in_whole_marks,
    threshold_on_a_parent,
)
