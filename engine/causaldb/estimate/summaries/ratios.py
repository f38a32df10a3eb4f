"""The ratio of the treated mean to the control mean, with its interval on the log scale."""

import math
from collections.abc import Mapping
from dataclasses import replace

from causaldb.inference.influence import Influence, Term
from causaldb.inference.intervals import Estimate

_POSITIVE = 0.7
"""In standard errors. A mean under this rests on less than half an event, and has no usable logarithm."""


def with_ratio(influence: Influence) -> Influence:
    if "control" not in influence or influence["control"] <= 0:
        return influence
    return influence.map(lambda values: {**values, "ratio": values["treated"] / values["control"]})


def ratio(estimates: Mapping[Term, Estimate]) -> Estimate | None:
    if "ratio" not in estimates or estimates["overall"].is_weak:
        return None
    treated, control = (_is_positive(estimates[side]) for side in ("treated", "control"))
    if not control or estimates["treated"].estimate < 0:
        return None
    return replace(estimates["ratio"], null=1.0, is_log=treated, limits=(0.0, math.inf))


def _is_positive(mean: Estimate) -> bool:
    return mean.estimate > _POSITIVE * max(mean.std_error, mean.tails.up / 10)
