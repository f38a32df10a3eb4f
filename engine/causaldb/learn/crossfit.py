"""Cross-fitted scikit-learn learners. A learner's predictions become inputs of the linear model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from causaldb.errors import ModelError
from causaldb.frames.frame import Floats, Integers, folds
from causaldb.learn.glm import Data, Family

_FOLDS = 3
_INPUTS = (
    "It is given an array without column names: numbers are scaled and filled, and labels are indicators."
)


@dataclass(frozen=True)
class Learned:
    """A model for each fold. Each row is predicted by one that never saw its label."""

    models: tuple[Any, ...]
    doses: int
    """How many leading inputs are exposures."""
    levels: tuple[float, float] | None
    """The doses at which to predict. There are none in a model of the treatment."""
    logit: bool
    seed: int
    scale: float
    centre: float = 0.0

    def inputs(self, inputs: Sequence[Floats], labels: Integers) -> list[Floats]:
        """The prediction at the lower dose and its change to the higher, as functions of covariates alone."""
        fold = folds(labels, _FOLDS, self.seed)
        columns = _columns(inputs)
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

    if isinstance(learner, type):
        raise ModelError(f"A learner is an estimator, not its class. Pass {learner.__name__}().")
    name, target, fitted = type(learner).__name__, data.target, data.weight > 0
    if is_classifier(learner):
        if not hasattr(learner, "predict_proba"):
            raise ModelError(
                f"{name} is a classifier with no predict_proba, and its yes or no is no probability. Use "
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
                f"learner. {_INPUTS} {error}"
            ) from error
    logit = family == "logistic"
    centre, scale = (
        (0.0, 1.0) if logit else (float(target[fitted].mean()), float(target[fitted].std()) or 1.0)
    )
    return Learned(tuple(models), doses, levels if doses else None, logit, seed, scale, centre)


def _columns(inputs: Sequence[Floats]) -> Any:
    """In single precision, so that the last bits of a sum cannot move a split."""
    return np.stack(inputs, axis=1, dtype=np.float32).astype(np.float64)


def _predict(model: Any, columns: Floats) -> Any:
    try:
        if hasattr(model, "predict_proba"):
            return model.predict_proba(columns) @ (model.classes_ == 1)
        return np.ravel(model.predict(columns))
    except ValueError as error:
        raise ModelError(f"{type(model).__name__} could not predict new rows. {_INPUTS} {error}") from error
