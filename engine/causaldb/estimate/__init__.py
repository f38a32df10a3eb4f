"""Unit tables -> effects, intervals and diagnostics."""

from causaldb.estimate.answer import answer
from causaldb.estimate.options import Options
from causaldb.estimate.result import Diagnostics, Effect
from causaldb.inference.intervals import Estimate

__all__ = ["Diagnostics", "Effect", "Estimate", "Options", "answer"]
