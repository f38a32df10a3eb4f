"""Each item's effect, from a model of the gains that never saw that item: Kennedy's (2023) DR-learner.

The model starts from the mean alone, and takes only the terms that the data call for.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.items import EFFECT
from causaldb.compiler.trees import column
from causaldb.estimate.targeting.gains import Gains
from causaldb.frames.frame import Floats, Integers, floats, folds, sampled
from causaldb.learn.encoding import Input, encode, encoding, wild, with_extras
from causaldb.learn.glm import Data
from causaldb.learn.learner import Fitted, fitted, refitted
from causaldb.learn.stepwise import Offer

FOLDS = 5


@dataclass(frozen=True)
class _Reading:
    inputs: tuple[Input, ...]
    labels: Callable[[pa.RecordBatch], Integers]
    seed: int
    is_per_row: bool
    """Whether an item's gain is a sum over rows of its own, and so is modelled for each of those."""
    centre: float = 0.0
    scale: float = 1.0
    """Of the weights."""
    held_out: int = -1

    def covariates(self, batch: pa.RecordBatch) -> Data:
        ones = np.ones(len(batch))
        return Data(encode(batch, self.inputs), ones, ones, self.labels(batch))

    def folds(self, data: Data) -> Integers:
        return folds(data.labels, FOLDS, self.seed + 1)

    def rows(self, batch: pa.RecordBatch) -> Floats:
        reached = floats(batch, "reached")
        return reached if self.is_per_row else np.sign(reached)

    def __call__(self, batch: pa.RecordBatch) -> Data:
        data, rows = self.covariates(batch), self.rows(batch).clip(1)
        weight = floats(batch, "sampled") * floats(batch, "precision") / self.scale
        target = floats(batch, "gain") / rows - self.centre
        return replace(data, target=target, weight=weight * (self.folds(data) != self.held_out))


@dataclass(frozen=True)
class Predictor:
    """Adds the `effect` and the `fold` to some of a batch's columns."""

    read: _Reading
    models: tuple[Fitted, ...]
    kept: tuple[str, ...] = ()

    def __call__(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        fold, effect = folds(self.read.labels(batch), FOLDS, self.read.seed + 1), np.zeros(len(batch))
        for at in np.unique(fold):
            effect[fold == at] = self.models[at].mean(self.read.covariates(batch.filter(fold == at)))
        effect = (effect + self.read.centre) * self.read.rows(batch)
        return pa.record_batch(
            {name: batch.column(name) for name in self.kept} | {EFFECT: effect, "fold": fold}
        )


def predictor(gains: Gains) -> Predictor:
    study, features, seed = gains.study, gains.items.features, gains.study.options.random_state
    needed = [*features, *study.layout.clusters, "code", "reached", "gain", "precision", "sampled"]
    measured = trees.select(trees.columns(needed), gains.table, where=[column("precision") > 0])
    rows = sampled(study.backend, measured, gains.measured, seed)
    inputs = with_extras(rows.sample, encoding(rows.sample, features, gains.measured), features)
    marking = wild(inputs)
    inputs = tuple(each for at, each in enumerate(inputs) if at not in marking)
    read = _Reading(inputs, gains.labels, seed, not (study.plan.peers or study.plan.rollup))
    data = read(rows.sample)
    read = replace(
        read, centre=float(np.average(data.target, weights=data.weight)), scale=float(data.weight.mean())
    )
    fold, models = read.folds(data), []
    for at in range(FOLDS):
        others = replace(read, held_out=at)
        model = fitted(
            others(rows.sample.filter(fold != at)),
            "linear",
            [()],
            Offer(nonlinear=study.options.is_flexible, modifiers=True),
        )
        models.append(refitted(model, rows, others))
    return Predictor(read, tuple(models))


def unit_effects(gains: Gains, predict: Predictor) -> exp.Select:
    """From a work table, with a row also for the items whose treatment or responses are not recorded."""
    study, shown = gains.study, gains.items.shown
    needed = [*gains.items.features, *shown.values(), *study.layout.clusters, "code", "reached"]
    where: list[exp.Expr] = [column("selected")] if study.layout.shared else []
    question = study.plan.question
    where += [column("reached") > 0] * bool(question.selections or question.row_selections)
    read, effect = trees.columns(needed), column(EFFECT)
    read |= {"reached": trees.literal(1.0)} if gains.items.awaits_one_row else {}
    every = trees.select(read, study.tables.treated, where=where)
    kept = tuple(dict.fromkeys([*shown.values(), "reached"]))
    table = study.backend.transform(every, replace(predict, kept=kept))
    # How many later rows the latest items will bear on is not known, so their total is not.
    total = trees.when(column("reached") > 0, effect) if question.lag else effect
    return trees.select({name: column(own) for name, own in shown.items()} | {EFFECT: total}, table)
