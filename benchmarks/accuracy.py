"""Error and coverage on two published problems whose truth is known.

ACIC 2016 is by Dorie, Hill, Shalit, Scott and Cervone (2019); the other design is Kang and Schafer's (2007).
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

import causaldb
from benchmarks.measure import print_table


def ask(units, question, **options):
    """The effect of t on y, adjusted for every other column, and the CPU seconds that it took."""
    names = ", ".join(name for name in units.column_names if name not in ("t", "y"))
    start = time.process_time()
    with causaldb.connect({"units": units}, model=f"t <= {names}\ny <= t, {names}", threads=1) as db:
        effect = db.effect(question, **options)
    return effect, time.process_time() - start


def acic(folder, every, target):
    """Each instance's effect on the treated, its truth, and the outcome's standard deviation."""
    covariates = pq.read_table(folder / "x.parquet")
    for truth in pq.read_table(folder / "truth.parquet").to_pylist()[::every]:
        seen = pq.read_table(folder / "obs.parquet", filters=[("inst", "=", truth["inst"])])
        units = covariates.append_column("t", seen["t"]).append_column("y", seen["y"])
        yield *ask(units, "y <= t? AMONG TREATED", target=target), truth["att"], truth["scale"]


def kang_schafer(repeats, n=1000):
    """Four normal causes are recorded only through nonlinear transformations. The treatment has no effect."""
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        a, b, c, d = rng.normal(size=(4, n))
        units = {
            "t": rng.random(n) < expit(-a + 0.5 * b - 0.25 * c - 0.1 * d),
            "y": 210 + 27.4 * a + 13.7 * (b + c + d) + rng.normal(size=n),
            "x1": np.exp(a / 2),
            "x2": b / (1 + np.exp(a)) + 10,
            "x3": (a * c / 25 + 0.6) ** 3,
            "x4": (b + d + 20) ** 2,
        }
        yield *ask(pa.table(units), "y <= t?"), 0.0, 1.0


def summary(name, answers):
    rows = [(effect.estimate, *effect.ci, truth, scale, seconds) for effect, seconds, truth, scale in answers]
    estimate, low, high, truth, scale, seconds = np.array(rows).T
    error, covered = (estimate - truth) / scale, np.mean((low <= truth) & (truth <= high))
    rmse, length = np.sqrt(np.mean(error**2)), np.mean((high - low) / scale)
    return name, len(rows), error.mean(), rmse, f"{covered:.1%}", length, seconds.mean()


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument(
        "--acic", type=Path, metavar="FOLDER", help="holds x, obs and truth, as Parquet files"
    )
    parser.add_argument("--every", type=int, default=1, help="take every so-manyth instance of ACIC")
    parser.add_argument(
        "--target", choices=["sample", "population"], default="sample", help="of ACIC's intervals"
    )
    parser.add_argument("--repeats", type=int, default=200, help="of Kang and Schafer's design")
    options = parser.parse_args()
    problems = {"Kang and Schafer": kang_schafer(options.repeats)} if options.repeats else {}
    if options.acic:
        problems["ACIC 2016, in sd(y)"] = acic(options.acic, options.every, options.target)
    header = ["Problem", "Data sets", "Bias", "RMSE", "Coverage", "Interval length", "CPU seconds each"]
    print_table(header, (summary(name, answers) for name, answers in problems.items()))


if __name__ == "__main__":
    main()
