"""CPU time and memory of an effect adjusted for four confounders of 300 labels each, on 100,000 rows."""

import time

import numpy as np
import pyarrow as pa

import causaldb
from benchmarks.measure import isolated, print_table


def answer(rows=100_000, labels=300):
    rng = np.random.default_rng(0)
    codes = rng.integers(labels, size=(4, rows))
    level = sum(rng.normal(size=labels)[code] for code in codes) / 2
    t = rng.logistic(size=rows) < 0.7 * level
    names = pa.array([f"c{at}" for at in range(labels)])
    units = {name: names.take(code) for name, code in zip("abcd", codes, strict=True)}
    table = pa.table(units | {"t": t, "y": t + level + rng.normal(size=rows)})
    start = time.process_time()
    with causaldb.connect({"units": table}, model="t <= a, b, c, d\ny <= t, a, b, c, d") as db:
        effect = db.effect("y <= t?")
    return effect.estimate, effect.std_error, time.process_time() - start


if __name__ == "__main__":
    result, peak = isolated(answer)
    print_table(["Estimate, of 1", "Standard error", "CPU seconds", "Peak MB"], [(*result, peak)])
