"""The two passes over the rows that all the outcomes and groups share: the normal equations, then the scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.estimate import scoring
from causaldb.estimate.diagnostics import overlap, support
from causaldb.estimate.diagnostics.balance import comparisons
from causaldb.estimate.exposure import Scenario
from causaldb.estimate.outcome import Outcome, outcome_model
from causaldb.estimate.rows import Exposed, exposed_rows
from causaldb.estimate.solution import Block, Solution, solve
from causaldb.estimate.study import Study, with_columns
from causaldb.frames.frame import Integers, Sums, floats

Part = int | None
"""A group, or None for the whole."""


@dataclass(frozen=True)
class Fit:
    study: Study
    exposed: Exposed
    blocks: Mapping[Part, Sequence[Block]]
    """The sample's, for each outcome."""
    solutions: Mapping[Part, Sequence[Solution]]
    scores: exp.Table
    """The rows', for the whole, and for their group under names that begin with "own "."""
    names: Sequence[str]
    residuals: Mapping[Part, Sequence[float]]
    """Sums of the weights' sizes and squares, the squared residuals, and each outcome's r |r| and |r|."""


def fit_means(study: Study, columns: Sequence[str], further: Sequence[Scenario]) -> Fit:
    options, is_continuous = study.options, study.coding.is_continuous
    if study.groups:
        ifs = [
            exp.If(this=trees.all_of(each.rows), true=exp.convert(at)) for at, each in enumerate(study.groups)
        ]
        study = replace(study, tables=with_columns(study.tables, {"group": exp.Case(ifs=ifs)}))
    exposed = exposed_rows(study, columns)
    rows, layout = exposed.rows, exposed.units.layout
    outcomes = tuple(outcome_model(study, exposed, name, further) for name in columns)
    parts = _Parts(outcomes, bool(study.groups))
    sample = list(parts(rows.sample))
    blocks = {part: each for part, _, _, each in sample}
    summary = _Summary(parts, is_continuous, support.fewest_peers(blocks[None][0]), layout.shared)
    sums = summary.of(sample) if rows.in_memory else rows.total(summary)

    def solved(part: Part, whole: Sequence[Solution] = ()) -> list[Solution]:
        return [
            solve(
                each,
                sums[part][at],
                blocks[part][at] if part in blocks else None,
                options.random_state,
                *whole[at:][:1],
            )
            for at, each in enumerate(outcomes)
        ]

    solutions: dict[Part, list[Solution]] = {None: solved(None)}
    solutions |= {
        part: solved(part, solutions[None]) for part in sums if part is not None and sums[part][0]["weight"]
    }
    carried = (*scoring.carried(layout), *["group"] * bool(study.groups))
    scorer = _Scorer(parts, solutions, options.random_state, options.target == "population", carried)
    scores = rows.transform((lambda batch: scorer.of(batch, sample)) if rows.in_memory else scorer)
    return Fit(
        study, exposed, blocks, solutions, scores, scorer.names, _residual_sums(study, scores, scorer.names)
    )


def _residual_sums(study: Study, scores: exp.Table, names: Sequence[str]) -> dict[Part, list[float]]:
    sums: list[exp.Expr] = []
    for prefix in ["", *["own "] * bool(study.groups)]:
        gamma, residuals = (
            column(f"{prefix}gamma"),
            [column(prefix + n) for n in names if n.startswith("residual")],
        )
        sums += [exp.Abs(this=gamma), gamma * gamma, residuals[0] * residuals[0]]
        sums += [value for r in residuals for value in (r * exp.Abs(this=r.copy()), exp.Abs(this=r.copy()))]
    totals = {f"s{at}": trees.total(value) for at, value in enumerate(sums)}
    rows = study.backend.fetch(
        trees.select(totals, scores, by=trees.columns(["group"] * bool(study.groups)))
    ).to_pylist()
    width = len(sums) // (1 + bool(study.groups))
    groups = {row["group"]: [row[name] for name in totals][width:] for row in rows if study.groups}
    return groups | {None: [sum(row[name] for row in rows) for name in totals][:width]}


Split = tuple[Part, Integers | slice, pa.RecordBatch, list[Block]]


@dataclass(frozen=True)
class _Parts:
    """A batch, and then the rows of each group in it: their places, and their block under each outcome."""

    outcomes: tuple[Outcome, ...]
    is_grouped: bool

    def __call__(self, batch: pa.RecordBatch) -> Iterator[Split]:
        yield None, slice(None), batch, [Block(outcome, batch) for outcome in self.outcomes]
        groups = floats(batch, "group") if self.is_grouped else np.zeros(0)
        for group in np.unique(groups[~np.isnan(groups)]):
            places = np.flatnonzero(groups == group)
            rows = batch.take(places)
            yield int(group), places, rows, [Block(outcome, rows) for outcome in self.outcomes]


@dataclass(frozen=True)
class _Summary:
    """All that one pass over the rows is to add up, by part and by outcome."""

    parts: _Parts
    is_continuous: bool
    fewest_peers: float
    tallies: bool

    def __call__(self, batch: pa.RecordBatch) -> Sums:
        return self.of(self.parts(batch))

    def of(self, splits: Iterator[Split] | Sequence[Split]) -> Sums:
        sums = {}
        for part, _, batch, blocks in splits:
            sums[part] = {at: block.sums() | comparisons(block) for at, block in enumerate(blocks)}
            first, outcome = sums[part][0], blocks[0].outcome
            if (
                outcome.dosing.start is not None
                and (self.is_continuous or outcome.read.kinds)
                and not outcome.windows
            ):
                least = 0 if self.is_continuous else self.fewest_peers
                first["near"] = overlap.nearness(
                    blocks[0].exposures, outcome.dosing, outcome.scenarios, self.is_continuous, least
                )
            if self.tallies and not self.is_continuous:
                first |= overlap.tally(batch)
        return sums


@dataclass(frozen=True)
class _Scorer:
    parts: _Parts
    solutions: Mapping[Part, Sequence[Solution]]
    seed: int
    samples_units: bool
    carried: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        first = self.parts.outcomes[0]
        scores, kinds = range(len(self.parts.outcomes) * len(first.scenarios)), range(first.read.kinds)
        names = ["gamma", *(f"residual_{c}" for c in scores[:: len(first.scenarios)])]
        return [*names, *(f"rest_{c}" for c in scores), *(f"slope_{k}_{c}" for k in kinds for c in scores)]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        return self.of(batch, self.parts(batch))

    def of(self, batch: pa.RecordBatch, splits: Iterator[Split] | Sequence[Split]) -> pa.RecordBatch:
        columns = {f"own {name}": np.zeros(len(batch)) for name in self.names if self.parts.is_grouped}
        for part, places, rows, blocks in (split for split in splits if split[0] in self.solutions):
            totals = [floats(rows, f"total_{kind}") for kind in range(blocks[0].outcome.read.kinds)]
            for at, (block, solution) in enumerate(zip(blocks, self.solutions[part], strict=True)):
                scores = block.scores(
                    solution, self.seed, totals, self.samples_units, at * len(solution.means)
                )
                if part is None:
                    columns |= scores
                for name, values in scores.items() if part is not None else ():
                    columns[f"own {name}"][places] = values
        return pa.record_batch({name: batch.column(name) for name in self.carried} | columns)
