"""Repeated cross-sections: the rows under each treated unit at each step, as one weighted row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import codes, trees
from causaldb.compiler.trees import column
from causaldb.estimate.strategies.panel.rows import PanelRows
from causaldb.estimate.study import Study
from causaldb.frames.frame import floats, integers, sampled, stratum_numbers
from causaldb.learn.encoding import Input, core_terms, encode, encoding
from causaldb.learn.glm import Data
from causaldb.learn.learner import Fitted, fitted, refitted
from causaldb.learn.stepwise import Offer

NOISE = "variance of y"


def collapsed(
    study: Study, rows: PanelRows, keys: Sequence[str], unit: str, with_noise: bool = False
) -> PanelRows:
    """A row for each value of `keys`, whose hash is in `unit`, and each step. It keeps the mean `observed`.

    Covariates that vary within such a cell are taken out of `y` first, and the others stay. `with_noise` adds
    the variance that a cell's `y` has if its rows are independent.
    """
    by, backend = trees.columns([*keys, "step"]), study.backend
    query = trees.select(None, rows.query, where=[trees.is_known(column("y"))])
    names, varying = rows.query.named_selects, list[str]()
    if rows.covariates:
        differs = {n: exp.Min(this=column(n)).neq(exp.Max(this=column(n))) for n in rows.covariates}
        counts = {n: trees.count(trees.when(column(n), 1)) for n in differs}
        counts |= {"cells": trees.count(), "rows": trees.total(column("n"))}
        cells = trees.select(differs | {"n": trees.count()}, query, by=by)
        (found,) = backend.fetch(trees.select(counts, cells)).to_pylist()
        varying = [name for name in rows.covariates if found[name]]
    kept = [name for name in names if name not in varying and name != "code"]
    if varying:
        stratum = codes.code([(column(unit), "integer"), (column("step"), "real")])
        shown = trees.columns(names) | {
            "stratum": stratum,
            "untouched": exp.not_(trees.coalesce(rows.is_reached, exp.false())),
        }
        shown.setdefault("code", codes.code([(column("item"), "integer"), (column("step"), "real")]))
        seed = study.options.random_state
        frame = sampled(backend, trees.select(shown, query), round(found["rows"]), seed, found["cells"])
        inputs = encoding(frame.sample, {name: rows.covariates[name] for name in varying}, frame.size)
        read = _Rows(inputs, float(rows.steps.mean()), float(rows.steps.std()) or 1.0)
        is_flexible = study.options.is_flexible
        offer = Offer(doses=1, modifiers=is_flexible, nonlinear=is_flexible)
        model = fitted(read(frame.sample), "linear", [(), *core_terms(inputs, 1)], offer)
        query = trees.select(
            None, frame.transform(_Adjuster(read, refitted(model, frame, read), tuple(kept)))
        )
    outputs: dict[str, exp.Expr] = {name: exp.Max(this=column(name)) for name in kept if name not in by}
    outputs |= {name: _weighted_mean(column(name)) for name in ("y", "observed")}
    outputs |= {name: exp.Avg(this=column(name)) for name in rows.peers}
    outputs |= {"weight": trees.total(column("weight")), "rows": trees.total(column("rows"))}
    outputs["item"] = exp.Max(this=column(unit))
    if with_noise:
        total, weight = (
            exp.Window(this=exp.Sum(this=each), partition_by=[*map(column, by)])
            for each in (column("y") * column("weight"), column("weight"))
        )
        pull = (column("y") - total / weight) * column("weight") / weight
        query = trees.select(trees.columns(kept) | {NOISE: pull * pull}, query)
        outputs[NOISE] = trees.ratio(trees.total(column(NOISE)) * trees.count(), trees.count() - 1)
        kept.append(NOISE)
    table = backend.store(trees.select(outputs, query, by=by))
    return replace(
        rows,
        query=trees.select(trees.columns(kept), table),
        items=tuple(keys),
        units=tuple(keys),
        covariates={name: each for name, each in rows.covariates.items() if name not in varying},
    )


def _weighted_mean(value: exp.Expr) -> exp.Expr:
    return trees.total(value * column("weight")) / trees.total(column("weight"))


@dataclass(frozen=True)
class _Rows:
    """The step is an input, so that a covariate's slope may drift. Only untouched rows are fitted."""

    inputs: tuple[Input, ...]
    centre: float
    scale: float

    def __call__(self, batch: pa.RecordBatch) -> Data:
        inputs = [(floats(batch, "step") - self.centre) / self.scale, *encode(batch, self.inputs)]
        return Data(
            inputs,
            floats(batch, "y"),
            floats(batch, "untouched") * floats(batch, "weight"),
            integers(batch, "code"),
            stratum_numbers(batch),
        )


@dataclass(frozen=True)
class _Adjuster:
    read: _Rows
    model: Fitted
    kept: tuple[str, ...]

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        data = self.read(batch)
        y = np.asarray(data.target - self.model.design(data) @ self.model.coefficients)
        return pa.record_batch({name: batch.column(name) for name in self.kept} | {"y": y})
