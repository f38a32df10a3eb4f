"""Time to an event. Each truth is the mean, over the units drawn, of the risks that generated them."""

import numpy as np
import pyarrow as pa

from benchmarks.coverage.sample import Sample, coin, members

FLAT = "EVENT y AT time IF ending = 1{}\nt <= x, w\ny <= t, x, w"
HORIZON = 2


def followed(rng, t, rate, censored, *, rival=None, shape=1.0, whole=False):
    """Weibull times with the cumulative hazard rate(t) * time ** shape, and likewise for a competing `rival`.

    Gives the columns, the difference in risk by the horizon, and the estimate of an oracle that sees every time.
    """
    rival = rival or (lambda arm: 0.0)
    total = rate(t) + rival(t)
    time = (rng.exponential(size=len(t)) / total) ** (1 / shape)
    ending = np.where(rng.random(len(t)) < rate(t) / total, 1, 2)
    if whole:
        time, censored = np.ceil(2 * time) / 2, np.ceil(2 * censored) / 2

    def risk(arm):
        both = rate(arm) + rival(arm)
        return rate(arm) / both * -np.expm1(-both * HORIZON**shape)

    truth = float(np.mean(risk(1) - risk(0)))
    residual = ((time <= HORIZON) & (ending == 1)) - risk(t)
    oracle = truth + residual[t == 1].mean() - residual[t == 0].mean()
    columns = {"t": t, "time": np.minimum(time, censored), "ending": np.where(time <= censored, ending, 0)}
    return columns, truth, lambda: float(oracle)


def flat(x, w, drawn, unless=""):
    columns, truth, oracle = drawn
    tables = {"rows": pa.table({"x": x, "w": w, **columns})}
    return Sample(tables, FLAT.format(unless), f"y <= t? WITHIN {HORIZON}", truth, oracle, None)


def confounded(rng, size):
    x, w = rng.normal(size=size), rng.integers(2, size=size)
    return x, w, coin(rng, 0.7 * x + 0.6 * w - 0.3)


def informative_censoring(rng):
    x, w, t = confounded(rng, 3000)
    censored = rng.exponential(size=3000) / (0.2 * np.exp(0.6 * x + 0.6 * t))
    return flat(
        x, w, followed(rng, t, lambda a: 0.2 * np.exp(0.8 * x + 0.5 * w - 0.5 * a), censored, shape=1.4)
    )


def competing_events(rng):
    x, w, t = confounded(rng, 3000)
    drawn = followed(
        rng,
        t,
        lambda a: 0.2 * np.exp(0.6 * x - 0.3 * a),
        rng.uniform(0, 6, 3000),
        rival=lambda a: 0.25 * np.exp(0.5 * x + 0.7 * w + 0.6 * a),
    )
    return flat(x, w, drawn, " UNLESS ending = 2")


def rare_event(rng):
    x, w, t = confounded(rng, 4000)
    return flat(x, w, followed(rng, t, lambda a: 0.003 * np.exp(0.6 * x + 0.5 * a), rng.uniform(0, 8, 4000)))


def heavy_ties(rng):
    x, w, t = confounded(rng, 3000)
    censored = rng.exponential(size=3000) / (0.3 * np.exp(0.5 * w + 0.4 * x))
    return flat(
        x, w, followed(rng, t, lambda a: 0.4 * np.exp(0.7 * x + 0.4 * x * a - 0.4 * a), censored, whole=True)
    )


def treated_hospitals(rng):
    hospital, quality, frailty = members(rng.integers(20, 80, 60)), *rng.normal(size=(2, 60))
    drug, x = coin(rng, 0.8 * quality), rng.normal(size=len(hospital))
    level = 0.25 * np.exp(0.5 * x - 0.4 * quality[hospital] + 0.3 * frailty[hospital])
    columns, truth, oracle = followed(
        rng, drug[hospital], lambda a: level * np.exp(-0.4 * a), rng.uniform(0, 7, len(x))
    )
    del columns["t"]
    tables = {
        "hospitals": pa.table({"hospital": range(60), "t": drug, "quality": quality}),
        "patients": pa.table({"patient": rng.permutation(len(x)), "hospital": hospital, "x": x, **columns}),
    }
    model = """ENTITY Hospital FROM hospitals KEY hospital; ENTITY Patient FROM patients KEY patient
        RELATIONSHIP Stays(Patient, Hospital) FROM patients
        EVENT y[Patient] AT time IF ending = 1
        t[H] <= quality[H]
        y[P] <= x[P], t[H], quality[H] WHERE Stays(P, H)"""
    return Sample(tables, model, f"y[P] <= t[H]? WITHIN {HORIZON}", truth, oracle, None)


def latest_of_irregular_readings(rng):
    """Readings go on after treatment, which moves them. Only the last one before it confounds."""
    size = 2000
    patient, start = members(3 + rng.poisson(4, size)), rng.uniform(10, 20, size)
    taken = rng.uniform(0, 30, len(patient))
    taken[np.searchsorted(patient, range(size))] = rng.uniform(0, 10, size)
    value = rng.normal(size=size)[patient] * 0.5 + rng.normal(size=len(patient))
    order = np.lexsort((np.where(taken < start[patient], taken, -1), patient))
    latest = value[order][np.searchsorted(patient, range(size), "right") - 1]
    t = coin(rng, 0.8 * latest)
    columns, truth, oracle = followed(
        rng, t, lambda a: 0.25 * np.exp(0.7 * latest - 0.5 * a), rng.uniform(0, 7, size)
    )
    value = value - 2 * (t[patient] * (taken > start[patient]))
    tables = {
        "patients": pa.table({"patient": range(size), "start": start, **columns}),
        "labs": pa.table({"patient": patient, "taken": taken, "value": value}),
    }
    model = """ENTITY Patient FROM patients KEY patient; ENTITY Lab FROM labs DATED taken
        RELATIONSHIP Of(Lab, Patient) FROM labs
        DATED t[Patient] BY start
        EVENT y[Patient] AT time IF ending = 1
        t[P] <= value[L] WHERE Of(L, P)
        y[P] <= t[P], value[L] WHERE Of(L, P)"""
    return Sample(tables, model, f"y[P] <= t[P]? WITHIN {HORIZON}", truth, oracle, None)


DESIGNS = (
    informative_censoring,
    competing_events,
    rare_event,
    heavy_ties,
    treated_hospitals,
    latest_of_irregular_readings,
)
