"""Courses of treatment, joint treatments and mediation.

Beside each design is one linear regression on the whole history, which no form can make right
where treatment affects what is adjusted for.
"""

from functools import cache

import numpy as np
import pyarrow as pa

from benchmarks.coverage.sample import Sample, coin, mean_by, members
from benchmarks.coverage.temporal import PANEL

FEEDBACK = """
L[P] <= L[P]@-1, T[P]@-1
T[P] <= L[P], T[P]@-1
Y[P] <= T[P], T[P]@-1, L[P]
"""
COURSE = "Y[P] <= T[P]? FOR 3 STEPS"
# This step's 1, the last's 0.5 and 0.8 through L, and 0.4 from the one before through L twice.
ALWAYS = 2.7


def feedback(rng, people, steps, rule=None):
    """L, T and Y by person and step. Treatment lowers the next L, and a high L brings treatment."""
    level, t, y = np.zeros((3, people, steps))
    for now in range(steps):
        level[:, now] = 0.5 * level[:, now - 1] - 0.8 * t[:, now - 1] + rng.normal(size=people)
        t[:, now] = rule(level[:, now]) if rule else coin(rng, 0.7 * level[:, now] + t[:, now - 1] - 0.2)
        y[:, now] = t[:, now] + 0.5 * t[:, now - 1] - level[:, now] + rng.normal(size=people)
    return level, t, y


def _visits(kept=None, **columns):
    person, day = np.nonzero(np.ones_like(columns["y"]) if kept is None else kept)
    return pa.table(
        {"person": person, "day": day, **{n: values[person, day] for n, values in columns.items()}}
    )


def _sample(tables, model, question, truth, one_regression, term=None):
    return Sample(tables, model, question, truth, None, None, term=term, one_regression=one_regression)


def _one_regression(y, doses, covariates, changes=1.0):
    design = np.column_stack([*doses, *covariates, np.ones(len(y))])
    return lambda: float(np.sum(np.linalg.lstsq(design, y)[0][: len(doses)] * changes))


def _whole_history(level, t, y, kept=slice(None), changes=1.0):
    return _one_regression(y[kept, -1], t[kept, -3:].T, level[kept, -3:].T, changes)


def course_feedback(rng, people=800):
    """Each person has three courses, which overlap."""
    level, t, y = feedback(rng, people, 5)
    tables = {"visits": _visits(l=level, t=t, y=y)}
    return _sample(tables, PANEL + FEEDBACK, COURSE, ALWAYS, _whole_history(level, t, y))


def course_dropout(rng, people=2500):
    """The treated leave when L is high, and the untreated when it is low. Their later rows are absent."""
    level, t, y = feedback(rng, people, 3)
    stays = rng.logistic(size=level.shape) < 1.7 + level * (0.4 - 1.2 * t)
    kept = np.cumprod(np.column_stack([np.ones(people), stays[:, :-1]]), axis=1) > 0
    tables = {"visits": _visits(kept, l=level, t=t, y=y)}
    return _sample(tables, PANEL + FEEDBACK, COURSE, ALWAYS, _whole_history(level, t, y, kept[:, -1]))


def lagged_dropout(rng, people=1500):
    """One step's treatment brings nausea, and the nauseous miss the visit at which the response is measured."""
    x = rng.normal(size=people)
    t = coin(rng, 0.6 * x)
    nausea = coin(rng, 2 * t - 1.5)
    y = 2 * t + x - 2 * nausea + rng.normal(size=people)
    stays = coin(rng, 2.5 - 2.5 * nausea + 0.5 * x) > 0
    both = {name: np.column_stack([each, each]) for name, each in {"x": x, "t": t, "nausea": nausea}.items()}
    kept = np.column_stack([np.ones(people), stays])
    visits = _visits(kept, y=np.column_stack([rng.normal(size=people), y]), **both)
    rules = "T[P] <= X[P]\nNausea[P] <= T[P]\nY[P] <= T[P]@-1, X[P]@-1, Nausea[P]@-1"
    truth = 2 - 2 * (1 / (1 + np.exp(-0.5)) - 1 / (1 + np.exp(1.5)))
    one = _one_regression(y[stays], [t[stays]], [x[stays]])
    return _sample({"visits": visits}, PANEL + rules, "Y[P] <= T[P]@-1?", float(truth), one)


@cache
def _under_the_rule():
    """The effect of treating where L > 0, against never, and the share so treated at each step."""
    (_, t, treated), (_, _, never) = (
        feedback(np.random.default_rng(0), 2_000_000, 3, rule) for rule in (lambda x: x > 0, lambda x: 0)
    )
    return float(np.mean(treated[:, -1] - never[:, -1])), t.mean(axis=0)


def dynamic_rule(rng, people=2000):
    level, t, y = feedback(rng, people, 3)
    truth, shares = _under_the_rule()
    question = "Y[P] <= T[P] FROM 0 TO (L[P] > 0)? FOR 3 STEPS"
    one = _whole_history(level, t, y, changes=shares)
    return _sample({"visits": _visits(l=level, t=t, y=y)}, PANEL + FEEDBACK, question, truth, one)


def child_course(rng, people=1200, steps=3):
    """The confounder at each step is the mean of that visit's tests, which the last treatment lowers."""
    level, t, y = np.zeros((3, people, steps))
    tests = []
    for now in range(steps):
        person = members(rng.integers(1, 4, people))
        value = (0.5 * level[:, now - 1] - 0.8 * t[:, now - 1])[person] + 1.3 * rng.normal(size=len(person))
        level[:, now] = mean_by(person, value, people)
        t[:, now] = coin(rng, 0.7 * level[:, now] + t[:, now - 1] - 0.2)
        y[:, now] = t[:, now] + 0.5 * t[:, now - 1] - level[:, now] + rng.normal(size=people)
        tests.append(pa.table({"person": person, "day": np.full(len(person), now), "value": value}))
    model = """ENTITY Test FROM tests TIME day
    RELATIONSHIP Of(Test, Person) FROM tests
    Value[X] <= T[P]@-1 WHERE Of(X, P)
    Value[X] <= Value[Z]@-1 WHERE Of(X, P), Of(Z, P)@-1
    T[P] <= T[P]@-1, Value[X] WHERE Of(X, P)
    Y[P] <= T[P], T[P]@-1, Value[X] WHERE Of(X, P)
    """
    tables = {"visits": _visits(t=t, y=y), "tests": pa.concat_tables(tests)}
    return _sample(tables, PANEL + model, COURSE, ALWAYS, _whole_history(level, t, y))


def switchback(rng, hours=2000):
    """One series, switched in spells of four hours. Treatment borrows trips from the next hour."""
    t = np.repeat(rng.integers(2, size=hours // 4), 4)
    noise = np.convolve(rng.normal(size=hours + 2), [0.6, 0.6, 0.5], "valid")
    y = t - 0.6 * np.append(0, t[:-1]) + noise
    model = "ENTITY Hour FROM hours TIME hour\nT[H] <= T[H]@-1\nY[H] <= T[H], T[H]@-1"
    tables = {"hours": pa.table({"hour": np.arange(hours), "t": t, "y": y})}
    one = _one_regression(y[1:], [t[1:], t[:-1]], [])
    return _sample(tables, model, "Y[H] <= T[H]? FOR 2 STEPS", 0.4, one)


def staying_on_treatment(rng, people=2500, steps=4):
    """Death at each step, whose risk treatment lowers both directly and through the next L."""
    level, t, _ = feedback(rng, people, steps)
    died = rng.random(level.shape) < _hazard(level, t)
    kept = np.cumsum(died, axis=1) - died == 0
    rules = FEEDBACK.replace("Y[P] <= T[P], T[P]@-1,", "Death[P] <= T[P],")
    model = f"{PANEL}EVENT Death[Person] AT day IF y = 1{rules}"
    one = _one_regression(died.any(axis=1), (t * kept).T, (level * kept).T)
    tables = {"visits": _visits(kept, l=level, t=t, y=died * 1)}
    return _sample(tables, model, f"Death[P] <= T[P]? FOR {steps} STEPS", _risk_difference(steps), one)


def _hazard(level, t):
    return 1 / (1 + np.exp(2.2 - 0.6 * level + 0.4 * t))


@cache
def _risk_difference(steps):
    worlds = (feedback(np.random.default_rng(0), 1_000_000, steps, lambda _, arm=arm: arm) for arm in (0, 1))
    control, treated = (np.prod(1 - _hazard(level, t), axis=1).mean() for level, t, _ in worlds)
    return float(control - treated)


def interacting_treatments(rng, size=1500):
    """The first treatment changes what decides the second, and the two do more together."""
    x = rng.normal(size=size)
    a = coin(rng, 0.7 * x)
    side = a + 0.5 * x + rng.normal(size=size)
    b = coin(rng, 0.8 * side - 0.5)
    y = 0.5 * a + 0.3 * b + a * b + 0.7 * side + np.sin(2 * x) + rng.normal(size=size)
    model = "a <= x\nside <= a, x\nb <= side\ny <= a, b, side, x"
    tables = {"data": pa.table({"x": x, "a": a, "side": side, "b": b, "y": y})}
    return _sample(tables, model, "y <= a, b?", 2.5, _one_regression(y, [a, b, a * b], [x, side]))


def interacting_mediator(rng, size=1500):
    """The natural direct effect: 0.5, plus the product's 0.8 at the untreated mediator's mean of 1."""
    x = rng.normal(size=size)
    t = coin(rng, 0.7 * x)
    m = 1 + 0.8 * t + 0.5 * x + rng.normal(size=size)
    y = 0.5 * t + 0.6 * m + 0.8 * t * m + x + rng.normal(size=size)
    tables, model = {"data": pa.table({"x": x, "t": t, "m": m, "y": y})}, "t <= x\nm <= t, x\ny <= t, m, x"
    return _sample(tables, model, "y <= t? THROUGH m", 1.3, _one_regression(y, [t], [m, x]), term="direct")


def mediator_in_children(rng, size=1000):
    """The natural indirect effect, through the mean of each person's sessions: 0.7 times a slope of 1.3."""
    x, person = rng.normal(size=size), members(rng.integers(1, 5, size))
    t = coin(rng, 0.7 * x)
    effort = (0.7 * t + 0.5 * x)[person] + 1.3 * rng.normal(size=len(person))
    m = mean_by(person, effort, size)
    y = 0.5 * t + (0.8 + 0.5 * t) * m + x + rng.normal(size=size)
    model = """ENTITY Person FROM people KEY person
    ENTITY Session FROM sessions
    RELATIONSHIP Of(Session, Person) FROM sessions
    T[P] <= X[P]
    Effort[S] <= T[P], X[P] WHERE Of(S, P)
    Y[P] <= T[P], X[P], Effort[S] WHERE Of(S, P)
    """
    people = pa.table({"person": np.arange(size), "x": x, "t": t, "y": y})
    tables = {"people": people, "sessions": pa.table({"person": person, "effort": effort})}
    total, direct = _one_regression(y, [t], [x]), _one_regression(y, [t], [m, x])
    question = "Y[P] <= T[P]? THROUGH Effort[S]"
    return _sample(tables, model, question, 0.91, lambda: total() - direct(), term="indirect")


DESIGNS = (
    course_feedback,
    course_dropout,
    lagged_dropout,
    dynamic_rule,
    child_course,
    switchback,
    staying_on_treatment,
    interacting_treatments,
    interacting_mediator,
    mediator_in_children,
)
