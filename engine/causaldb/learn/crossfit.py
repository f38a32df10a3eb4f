"""Cross-fitted scikit-learn learners. A learner's predictions become inputs of the linear model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causaldb.backends.threads import one_openmp_thread
from causaldb.errors import ModelError
from causaldb.frames.frame import Floats, Integers, folds
from causaldb.learn.glm import Data, Family

_FOLDS = 3
_LEAST_GAIN = 0.01
"""The share of the remaining error that boosting must remove, out of fold, to be kept."""


@dataclass(frozen=True)
class Learned:
    """A model for each fold. Each row is predicted by one that never saw its label."""

    models: tuple[Any, ...]
    doses: int
    """How many leading inputs are exposures."""
    levels: tuple[float, float] | None
    """The doses at which to predict. Without them, the models never saw the doses."""
    logit: bool
    seed: int
    scale: float
    centre: float = 0.0

    def inputs(self, inputs: Sequence[Floats], labels: Integers) -> list[Floats]:
        """The prediction at the lower dose and its change to the higher, as functions of covariates alone."""
        fold = folds(labels, _FOLDS, self.seed)
        columns = _columns(inputs if self.levels else inputs[self.doses :])
        predictions = []
        for level in self.levels or (None,):
            if level is not None:
                columns[:, : self.doses] = level
            predicted = np.zeros(len(labels))
            for at, model in enumerate(self.models):
                if (fold == at).any():
                    predicted[fold == at] = _predict(model, columns[fold == at])
            if self.logit:
                predicted = np.clip(predicted, 1e-3, 1 - 1e-3)
                predicted = np.log(predicted / (1 - predicted))
            predictions.append((predicted - self.centre) / self.scale)
        return [predictions[0], *(later - predictions[0] for later in predictions[1:])]


def learn(
    learner: Any, data: Data, family: Family, doses: int, levels: tuple[float, float], seed: int
) -> Learned:
    """A user's learner, on the target itself."""
    from sklearn.base import clone, is_classifier
    from sklearn.utils.validation import has_fit_parameter

    name, target, fitted = type(learner).__name__, data.target, data.weight > 0
    if is_classifier(learner):
        if not hasattr(learner, "predict_proba"):
            raise ModelError(
                f"{name} is a classifier with no predict_proba, and its yes or no is not a chance. Use "
                f"sklearn.calibration.CalibratedClassifierCV({learner!r}), or leave it out for the default learner."
            )
        classes = np.unique(target[fitted])
        if len(classes) > 2:
            raise ModelError(f"{name} is a classifier, and what it is to predict is not a yes or a no.")
        target = (target == classes[-1]).astype(np.float64)
    weighs = np.ptp(data.weight[fitted]) > 0 and has_fit_parameter(learner, "sample_weight")
    columns, fold, models = _columns(data.inputs), folds(data.labels, _FOLDS, seed), []
    for at in range(_FOLDS):
        model, used = clone(learner), (fold != at) & fitted
        unseeded = [
            key for key, value in model.get_params().items() if key.endswith("random_state") and value is None
        ]
        model.set_params(**dict.fromkeys(unseeded, seed))
        weights = {"sample_weight": data.weight[used]} if weighs else {}
        try:
            models.append(model.fit(columns[used], target[used], **weights))
        except ValueError as error:
            raise ModelError(
                f"{name} could not be fitted to two thirds of the rows. Change it, or leave it out for the default "
                f"learner. {error}"
            ) from error
    logit = family == "logistic"
    centre, scale = (
        (0.0, 1.0) if logit else (float(target[fitted].mean()), float(target[fitted].std()) or 1.0)
    )
    return Learned(tuple(models), doses, levels if doses else None, logit, seed, scale, centre)


def boost(
    data: Data, plain: Floats, residual: Floats, doses: int, levels: tuple[float, float] | None, seed: int
) -> Learned | None:
    """Boosted trees on what straight lines leave, if out of fold they add to a model that leaves `residual`."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    columns, fold = _columns(data.inputs if levels else data.inputs[doses:]), folds(data.labels, _FOLDS, seed)
    scale = float(np.sqrt(np.average(plain**2, weights=data.weight)))
    models, sums = [], np.zeros((2, 2))
    for at in range(_FOLDS):
        used, held = (fold != at) & (data.weight > 0), (fold == at) & (data.weight > 0)
        if min(used.sum(), held.sum()) < 100:
            return None
        model = HistGradientBoostingRegressor(
            learning_rate=0.2,
            max_iter=150,
            max_leaf_nodes=15,
            min_samples_leaf=20,
            early_stopping=True,
            n_iter_no_change=5,
            random_state=seed,
        )
        # Trees on a sample this small gain nothing from threads, and lose much to them on a busy machine.
        with one_openmp_thread():
            models.append(model.fit(columns[used], plain[used].astype(np.float32), data.weight[used]))
            news = model.predict(columns[held]) - (plain - residual)[held]
        sums += np.cov(news, residual[held])
        if sums[0, 1] <= np.sqrt(_LEAST_GAIN * sums[0, 0] * sums[1, 1]):
            return None
    return Learned(tuple(models), doses, levels, False, seed, scale)


def _columns(inputs: Sequence[Floats]) -> Any:
    """In single precision, so that the last bits of a sum cannot move a split."""
    return np.stack(inputs, axis=1, dtype=np.float32).astype(np.float64)


def _predict(model: Any, columns: Floats) -> Any:
    if hasattr(model, "predict_proba"):
        return model.predict_proba(columns) @ (model.classes_ == 1)
    return model.predict(columns)
