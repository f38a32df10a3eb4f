"""Rows' scores -> treated units' scores -> their variance."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.exposures import gathered
from causaldb.compiler.layout import Layout
from causaldb.compiler.trees import column
from causaldb.estimate.options import Options
from causaldb.estimate.outcome import Outcome
from causaldb.estimate.solution import Block, Solution
from causaldb.estimate.treatment import Coding
from causaldb.estimate.units import Units
from causaldb.frames.frame import Frame, floats
from causaldb.frames.reader import Tables
from causaldb.inference.covariance import Variance, clustered
from causaldb.inference.dependence import FEWEST_UNITS
from causaldb.plan.clusters import whole
from causaldb.plan.plan import Cluster
from causaldb.plan.route import moves


def scores(
    tables: Tables, rows: Frame, sample: Block, solution: Solution, scored: exp.Table | None, seed: int
) -> tuple[exp.Table, trees.Source]:
    """A table for the rows, and one for the treated units."""
    layout, outcome = tables.layout, sample.outcome
    by_row = rows.transform(
        _Scores(outcome, solution, seed, _carried(layout), sample if rows.in_memory else None)
    )
    if layout.shared or scored is None:
        shown = trees.columns(_carried(layout)) | {"s0": column("rest_0")}
        return by_row, exp.Subquery(this=trees.select(shown, by_row))
    return by_row, rows.backend.store(gathered(layout, by_row, scored, tables.listed, len(outcome.contrasts)))


def variance(
    backend: Backend,
    table: trees.Source,
    units: Units,
    contrasts: int,
    coding: Coding,
    options: Options,
) -> Variance:
    layout = units.layout
    schema, offered = layout.plan.model.schema, dict(layout.clusters)
    # The peers of one group share their exposure, and residuals add up to zero in a small stratum.
    groups = [whole(schema, moves(w.lead), w.cls) for w in layout.peers if w.lead and schema.is_entity(w.cls)]
    tied = [name for name, cluster in offered.items() if cluster in groups]
    if units.strata:
        offered["stratum"] = Cluster(" and ".join(units.within), (), (), declared=False)
        tied += ["stratum"] * (units.strata >= 2 * FEWEST_UNITS or units.rows.size < 30 * units.strata)
    arms = not coding.is_continuous
    return clustered(
        backend, table, layout, options.cluster is not None, contrasts, arms, offered, tied, units.rows.size
    )


def precision(backend: Backend, rows: exp.Table, solution: Solution) -> tuple[float, float]:
    """The effective sample size, and the robustness value."""
    gamma, residual = column("gamma"), column("residual")
    sums = [exp.Abs(this=gamma), gamma * gamma, residual * residual]
    query = trees.select({f"s{at}": trees.total(value) for at, value in enumerate(sums)}, rows)
    absolute, squares, errors = backend.fetch(query).to_pylist()[0].values()
    if not squares:
        return 0.0, 0.0
    f2 = (solution.estimates[0] * solution.sums["weight"]) ** 2 / (squares * errors + 1e-300)
    return absolute**2 / squares, float(2 / (1 + np.sqrt(1 + 4 / f2))) if f2 else 0.0


def _carried(layout: Layout) -> tuple[str, ...]:
    """The columns by which a row's scores find their treated units."""
    if layout.shared:
        return (*layout.clusters, "code", "dose", "z", "stratum")
    kinds = range(len(layout.peers))
    return (*layout.key("o"), *(name for kind in kinds for name in (*layout.group(kind), f"mine_{kind}")))


@dataclass(frozen=True)
class _Scores:
    outcome: Outcome
    solution: Solution
    seed: int
    carried: tuple[str, ...]
    block: Block | None

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        totals = [floats(batch, f"total_{kind}") for kind in range(self.outcome.read.kinds)]
        scores = (self.block or Block(self.outcome, batch)).scores(self.solution, self.seed, totals)
        return pa.record_batch({name: batch.column(name) for name in self.carried} | scores)
