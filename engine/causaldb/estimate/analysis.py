"""What a strategy gives: estimates with their influence functions, and the facts that go with them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from causaldb.compiler.embedding import Feature
from causaldb.estimate.diagnostics.balance import Balance
from causaldb.estimate.diagnostics.overlap import Overlap
from causaldb.estimate.findings import Findings
from causaldb.estimate.study import Study
from causaldb.inference.influence import Influence, Term
from causaldb.inference.intervals import UNBOUNDED, Estimate
from causaldb.plan.plan import Plan


class Point(NamedTuple):
    """A term of a curve: the "estimate" at a dose, step or time, or its "treated" or "control" mean."""

    at: float
    side: str = "estimate"


@dataclass(frozen=True)
class Account:
    """The units, from the table to the estimate."""

    units: int
    """Response units in the average."""
    treated_units: int
    """The items whose treatment was read."""
    counts: Mapping[str, int] | None = None
    """Those by arm, with the events in each for a yes/no response."""
    left_out: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    unlinked: int = 0
    missing_outcomes: Mapping[str, int] = field(default_factory=dict)
    missing_covariates: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    limits: tuple[float, float] = UNBOUNDED
    """What a mean of the response can be. There is a ratio only if it cannot be negative."""
    selected: int | None = field(default=None, kw_only=True)
    """The response units that meet the WHERE, if they were counted on the way."""
    dropouts: int = field(default=0, kw_only=True)
    """The units, used or left out, that have no row in the response's table."""


@dataclass(frozen=True)
class Rival:
    """Another reading of the data, whose interval the answer's may have to span."""

    analysis: "Analysis"
    describe: Callable[[Estimate, Estimate, bool], str]
    """A note, from the two estimates and whether it is spanned."""
    lost: float | None = None
    """For one on part of the rows: the share that it lacks. It is then spanned only if it differs beyond chance."""


@dataclass(frozen=True, kw_only=True)
class Analysis:
    influence: Influence
    """A strategy's terms are "overall" and, where it has them, "treated" and "control", "isolated" and
    "relational", a curve's `Point`s, and further estimates under any other text. Other terms are not shown."""
    account: Account
    naive: float
    notes: tuple[str, ...] = ()
    plan: Plan | None = None
    """If it is not the study's."""
    estimator: str | None = None
    """If it is not the option's."""
    overlap: Overlap | None = None
    balance: Mapping[str, Balance] = field(default_factory=dict)
    effective_sample_size: float | None = None
    robustness: float | None = None
    peer_curve: tuple[tuple[float, float, float], ...] = ()
    at_risk: tuple[tuple[float, int, int], ...] = ()
    is_isolated: bool = False
    """Whether the effect is all that of a unit's own treatment, as it has no peers."""
    is_slope: bool = False
    """Whether the means on either side lie outside the data, and only their difference has a meaning."""
    incomplete: Mapping[Feature, int] = field(default_factory=dict)
    """The confounders with missing values, and how many treated units lack each."""
    rivals: tuple[Rival, ...] = ()
    first_stages: Mapping[Term, tuple[Term, ...]] = field(default_factory=dict)
    """For terms that are ratios, or sums of them: the terms that are their denominators."""
    instruments: int = 1
    is_symmetric: bool = False
    """Whether the response is an amount that is differenced, so that skew in its scores is mostly chance."""
    findings: Findings = field(default_factory=Findings)
    earlier: tuple[Term, ...] = ()
    """Points before treatment began, which should all be zero."""


Strategy = Callable[[Study], Analysis]
