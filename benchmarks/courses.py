"""Always against never treated over every step, with its interval: time and memory, beside pygformula and pySEQTarget.

The peers' intervals are by the bootstrap. Each tool runs in a process of its own, from the same Parquet file.
Use pygformula 1.1.6: 1.1.9 and 1.2.0 fail on import.
"""

import argparse
import contextlib
import io
import time
from importlib import import_module
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.measure import WORK, isolated, print_table

MODEL = """
ENTITY Person FROM data KEY id TIME step
L[P] <= L[P]@-1, A[P]@-1
A[P] <= L[P], A[P]@-1, W[P]
Y[P] <= A[P], L[P], W[P]
"""


def written(items, steps):
    """Treatment mostly goes on as it was, so that many follow each course."""
    path = WORK / f"courses-{items}-{steps}.parquet"
    if not path.exists():
        rng, parts = np.random.default_rng(0), []
        w, level, a = rng.normal(size=items), 0.0, 0
        for step in range(steps):
            level = 0.5 * level - 0.8 * a + rng.normal(size=items)
            a = (rng.logistic(size=items) < 0.4 * level + 0.3 * w + (6 * a - 2.7 if step else 0)) * 1
            y = a - level + w + rng.normal(size=items)
            columns = {
                "id": np.arange(items),
                "step": np.full(items, step),
                "W": w,
                "L": level,
                "A": a,
                "Y": y,
            }
            parts.append(pa.table(columns))
        WORK.mkdir(exist_ok=True)
        pq.write_table(pa.concat_tables(parts).sort_by([("id", "ascending"), ("step", "ascending")]), path)
    return path


def truth(steps):
    return 1 + 1.6 * (1 - 0.5 ** (steps - 1))


def causaldb(path, steps, _):
    model = MODEL.replace("FROM data", f'FROM "{path.stem}"')
    with import_module("causaldb").connect(path, model=model) as db:
        return db.effect(f"Y[P] <= A[P]? FOR {steps} STEPS").estimate


def pygformula(path, steps, resamples):
    from pygformula import ParametricGformula
    from pygformula.interventions import static

    import_module("pandas").set_option(
        "future.infer_string", False
    )  # It writes numbers into columns of text.
    rows = pq.read_table(path).to_pandas()
    rows.loc[rows.step < steps - 1, "Y"] = np.nan
    fit = ParametricGformula(
        rows,
        "id",
        "step",
        "Y",
        "Y ~ A + L + W",
        ["L", "A"],
        ["normal", "binary"],
        ["L ~ lag1_L + lag1_A", "A ~ L + lag1_A + W"],
        ["never", "always"],
        basecovs=["W"],
        outcome_type="continuous_eof",
        nsamples=resamples,
        ref_int=1,
        Intervention1_A=[static, np.zeros(steps)],
        Intervention2_A=[static, np.ones(steps)],
    )
    fit.fit()
    means = fit.summary_dict["gformula_results"].filter(like="g-form mean").iloc[:, 0].astype(float)
    return means.iloc[2] - means.iloc[1]


def pySEQTarget(path, steps, resamples):
    import polars as pl
    from pySEQTarget import SEQopts, SEQuential

    rows = pl.read_parquet(path).with_columns(eligible=(pl.col("step") == 0).cast(pl.Int64))
    options = SEQopts(
        weighted=True,
        weight_preexpansion=True,
        end_of_fup=True,
        end_of_fup_time=steps - 1,
        end_of_fup_type="continuous",
        bootstrap_nboot=resamples,
    )
    fit = SEQuential(rows, "id", "step", "eligible", "A", "Y", ["L"], ["W"], "censoring", options)
    fit.expand()
    fit.bootstrap()
    fit.fit()
    fit.end_of_followup()
    return float(np.diff(fit.eof_data.sort("A")["Mean"].to_numpy())[0])


TOOLS = {tool.__name__: tool for tool in (causaldb, pygformula, pySEQTarget)}


def timed(tool, *arguments):
    with mock.patch("matplotlib.use"):  # pygformula asks for a window to draw in.
        import_module(tool)
    start, cpu = time.perf_counter(), time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        estimate = TOOLS[tool](*arguments)
    return time.perf_counter() - start, time.process_time() - cpu, float(estimate)


def row(tool, items, steps, resamples):
    (wall, cpu, estimate), peak = isolated(timed, tool, written(items, steps), steps, resamples)
    return tool, f"{items:,}", steps, wall, cpu, round(peak), estimate, truth(steps)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.courses", description=__doc__)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=["causaldb"])
    parser.add_argument("--items", nargs="+", type=int, default=[1_000_000])
    parser.add_argument("--steps", nargs="+", type=int, default=[10])
    parser.add_argument("--resamples", type=int, default=100)
    asked = parser.parse_args()
    print_table(
        ["Tool", "Items", "Steps", "Seconds", "CPU seconds", "Peak MB", "Estimate", "Truth"],
        (row(t, n, k, asked.resamples) for t in asked.tools for n in asked.items for k in asked.steps),
    )
