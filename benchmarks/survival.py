"""Risk curves on a flat table, against a plain Cox fit by lifelines: python -m benchmarks.survival [ROWS]"""

import sys
import time

import numpy as np
import pandas as pd

import causaldb
from benchmarks.coverage.sample import coin
from benchmarks.measure import print_table

COVARIATES = [f"x{at}" for at in range(10)]
MODEL = "EVENT y AT time IF died\nt <= {0}\ny <= t, {0}".format(", ".join(COVARIATES))


def table(size):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(size, len(COVARIATES)))
    t = coin(rng, 0.4 * x[:, :4].sum(axis=1))
    event = rng.exponential(5 * np.exp(0.4 * t - 0.3 * x[:, 2:8].sum(axis=1)))
    left = rng.exponential(6 * np.exp(-0.3 * x[:, 3]))
    return pd.DataFrame(x, columns=COVARIATES).assign(t=t, time=np.minimum(event, left), died=event < left)


def curves(rows):
    with causaldb.connect(rows, model=MODEL) as db:
        return db.effect("y <= t? WITHIN 4")


def cox(rows):
    from lifelines import CoxPHFitter

    return CoxPHFitter().fit(rows, "time", "died")


def seconds(work, rows):
    """The best of three, after a small run that does the imports."""
    work(rows[:2000])
    taken = []
    for _ in range(3):
        start = time.perf_counter()
        work(rows)
        taken.append(time.perf_counter() - start)
    return min(taken)


if __name__ == "__main__":
    rows = table(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
    ours, theirs = seconds(curves, rows), seconds(cox, rows)
    print_table(
        ["Rows", "causaldb", "lifelines", "Times faster"],
        [[f"{len(rows):,}", f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}"]],
    )
