"""How an effect is to be estimated."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol, TypedDict

from causaldb.errors import ModelError, did_you_mean

ESTIMATORS = ("auto", "aipw", "regression", "ipw", "matching", "stratification")


class SklearnEstimator(Protocol):
    """A scikit-learn regressor, classifier or pipeline. It is cloned, so the one that is passed stays unfitted."""

    def fit(self, inputs: Any, target: Any, /) -> object: ...

    def predict(self, inputs: Any, /) -> Any: ...

    def get_params(self) -> Mapping[str, Any]: ...


class EffectOptions(TypedDict, total=False):
    """The options of `Database.effect`, for the calls that pass them on."""

    estimator: str
    embedding: str
    random_state: int
    cluster: str | Sequence[str] | None
    extrapolate: bool
    outcome_model: SklearnEstimator | None
    treatment_model: SklearnEstimator | None
    target: str


@dataclass(frozen=True)
class Options:
    """Checked, and with their defaults. `Database.effect` describes them."""

    estimator: str = "auto"
    embedding: str = "auto"
    random_state: int = 0
    cluster: str | Sequence[str] | None = None
    extrapolate: bool = False
    outcome_model: SklearnEstimator | None = None
    treatment_model: SklearnEstimator | None = None
    target: str = "population"

    def __post_init__(self) -> None:
        if self.estimator not in ESTIMATORS:
            raise ModelError(
                f"There is no estimator {self.estimator!r}: choose from {', '.join(ESTIMATORS)}. A scikit-learn "
                f"learner goes in outcome_model or treatment_model.{did_you_mean(str(self.estimator), ESTIMATORS)}"
            )
        if self.target not in ("population", "sample"):
            raise ModelError(f'The target is "population" or "sample", not {self.target!r}.')
        if not isinstance(self.random_state, Integral) or not 0 <= self.random_state < 2**32:
            raise ModelError(
                f"random_state must be a whole number from 0 to 2**32 - 1, not {self.random_state!r}."
            )
        for name in ("outcome_model", "treatment_model"):
            learner = getattr(self, name)
            if learner is not None and not (hasattr(learner, "fit") and hasattr(learner, "get_params")):
                raise ModelError(f"{name} must be a scikit-learn estimator, not {learner!r}.")
        if self.estimator == "ipw" and self.outcome_model is not None:
            raise ModelError("The estimator ipw has no outcome model. Use aipw.")

    @property
    def is_flexible(self) -> bool:
        """Whether the models may have nonlinear terms."""
        return self.estimator in ("auto", "aipw")
