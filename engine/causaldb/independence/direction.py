"""A rule against its reverse: whether any independence tells them apart and, if none does, whether their noise does.

Only the true direction leaves noise that is added to a function of the causes, unless all is linear and Gaussian
(Hoyer and others 2009). So the reverse gains less likelihood, if that is measured by the residuals' own entropy.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from causaldb.errors import ModelError
from causaldb.frames.frame import Floats
from causaldb.independence.features import Embedded
from causaldb.independence.regression import Regression
from causaldb.independence.residuals import testable
from causaldb.lifted import equivalence_class
from causaldb.model import Model, Rule

DECISIVE = 40
"""Where both directions are right, their gains differ by chance alone, and by far less than this."""
_BINS_A_DEVIATION = 200
_BLUR = 30
"""In bins. It hides the rounding of a value."""


def are_equivalent(model: Model, rule: Rule, other: Rule) -> bool:
    """Whether the model is known to imply the same independences with either rule."""
    try:
        first, second = (equivalence_class(replace(model, rules=(*model.rules, r))) for r in (rule, other))
    except ModelError:
        return False
    return first == second


def additive_gain(effect: Embedded, cause: Embedded, given: Sequence[Embedded]) -> float:
    """Twice the log-likelihood that a number gains from one more cause, with noise of any shape."""
    rows = testable(cause, effect, given)
    regression = Regression(given, rows, effect.seed)
    before = regression.residual(effect.part("linear", effect.cells)[rows, 0])
    curve = regression.residual(np.hstack([cause.part(n, cause.cells)[rows] for n in ("main", "splines")]))
    after = before - curve @ np.linalg.lstsq(curve, before)[0]
    return float(2 * len(rows) * (_entropy(before) - _entropy(after)) - curve.shape[1])


def _entropy(values: Floats) -> float:
    from scipy.ndimage import gaussian_filter1d
    from scipy.special import entr

    step = values.std() / _BINS_A_DEVIATION + 1e-12
    counts = np.bincount(((values - values.min()) / step).astype(int))
    shares = gaussian_filter1d(np.pad(counts / len(values), 4 * _BLUR), _BLUR)
    return float(entr(shares).sum() + np.log(step))
