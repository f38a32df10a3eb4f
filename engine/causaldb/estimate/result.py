"""The answer to a question."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from causaldb.errors import Error
from causaldb.estimate.diagnostics.overlap import Overlap
from causaldb.inference.intervals import WEAK, FirstStage
from causaldb.plan.plan import Plan

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PARTS = ("isolated", "relational", "overall")
TIDY = pa.schema(
    [("term", pa.string()), ("group", pa.string())]
    + [(name, pa.float64()) for name in ("estimate", "std_error", "ci_low", "ci_high", "p_value", "naive")]
    + [("units", pa.int64())]
)


@dataclass(frozen=True)
class Estimate:
    estimate: float
    std_error: float
    degrees_of_freedom: float
    rival: "Estimate | None" = None
    """Another reading of the data that cannot be ruled out. The interval spans both."""
    first_stage: FirstStage | None = None
    """Of an instrument. The interval and the p-value are then Anderson and Rubin's."""

    @property
    def is_weak(self) -> bool:
        """Whether the estimate rests on an instrument too weak for its standard error to mean much."""
        return self.first_stage is not None and self.first_stage.f < WEAK

    @property
    def ci(self) -> tuple[float, float]:
        return self.confint()

    @property
    def p_value(self) -> float:
        from scipy.special import stdtr

        if self.rival and self.rival.estimate * self.estimate <= 0:
            return 1.0
        error = self.first_stage.error(self.std_error, self.estimate) if self.first_stage else self.std_error
        if error > 0:
            own = 2 * float(stdtr(self.degrees_of_freedom, -abs(self.estimate) / error))
        else:
            own = float(self.estimate == 0)
        return max(own, self.rival.p_value) if self.rival else own

    def confint(self, level: float = 0.95) -> tuple[float, float]:
        """The ends are infinite where an instrument is too weak to bound the effect."""
        pieces = self.confidence_set(level)
        return pieces[0][0], pieces[-1][1]

    def confidence_set(self, level: float = 0.95) -> list[tuple[float, float]]:
        """The effects that cannot be ruled out: one interval or, with a weak instrument, perhaps two rays."""
        from scipy.special import stdtrit

        if not 0 < level < 1:
            raise Error(f"A confidence level lies between 0 and 1, such as 0.9, not {level}.")
        quantile = float(stdtrit(self.degrees_of_freedom, (1 + level) / 2))
        pieces = [(self.estimate - quantile * self.std_error, self.estimate + quantile * self.std_error)]
        if self.first_stage:
            pieces = self.first_stage.accepted(self.estimate, self.std_error, quantile)
        if self.rival is None:
            return pieces
        ends = [pieces[0][0], pieces[-1][1], *self.rival.confint(level)]
        return [(min(ends), max(ends))]

    def to_dict(self) -> dict[str, Any]:
        return {
            "estimate": self.estimate,
            "std_error": self.std_error,
            "ci": bounds(self.ci),
            "p_value": self.p_value,
        } | (
            {"first_stage_f": self.first_stage.f, "confidence_set": list(map(bounds, self.confidence_set()))}
            if self.first_stage
            else {}
        )


@dataclass(frozen=True)
class Balance:
    """A covariate's difference between the arms, in standard deviations, before and after inverse weighting."""

    before: float
    after: float


@dataclass(frozen=True)
class Diagnostics:
    treated_units: int
    overlap: Overlap | None
    """None for a treatment that is an amount."""
    effective_sample_size: float
    """The number of equally weighted rows that would be as precise as these."""
    driving_units: float
    """How many equal treated units, or clusters, would spread the variance as evenly."""
    clustered_by: tuple[str, ...]
    balance: Mapping[str, Balance]
    missing_outcomes: Mapping[str, int]
    missing_covariates: Mapping[str, Mapping[str, int]]
    robustness: float
    """The share of what is left of both the treatment and the response that an unrecorded confounder would
    have to explain to erase the effect (Cinelli and Hazlett, 2020)."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Effect(Estimate):
    plan: Plan = field(compare=False)
    estimator: str
    contrast: str
    """Such as "from 2 to 3". Empty for a yes or a no."""
    naive: float
    units: int
    isolated: Estimate | None
    relational: Estimate | None
    unlinked: int
    """Rows that no treated unit reaches, whose effect is zero."""
    left_out: Mapping[str, Mapping[str, int]]
    diagnostics: Diagnostics
    notes: tuple[str, ...] = ()
    peer_curve: tuple[tuple[float, float, float], ...] = ()
    """From the outcome model: a share of treated peers, then an untreated and a treated unit's outcome there."""
    groups: Mapping[Any, "Effect"] = field(default_factory=dict)
    unanswered: Mapping[Any, str] = field(default_factory=dict)
    """The groups that the data cannot answer for, and why."""
    groups_p_value: float | None = None
    """Of the hypothesis that all the groups have one effect."""
    group: str = ""
    """Of one of `groups`: which it is, such as "Blind = Single"."""
    write_sql: Callable[[], str] = field(default=str, compare=False)

    @cached_property
    def sql(self) -> str:
        """The unit table's. It is written when first asked for, which for a large model takes a moment."""
        return self.write_sql()

    @property
    def question(self) -> str:
        return str(self.plan.question)

    @property
    def overall(self) -> Estimate:
        return Estimate(self.estimate, self.std_error, self.degrees_of_freedom, self.rival, self.first_stage)

    @property
    def route(self) -> str:
        return self.plan.route

    @property
    def is_split(self) -> bool:
        """Whether peers bear on the response, and their part can be told from that of the unit's own treatment."""
        return self.relational is not None and bool(self.relational.estimate or self.relational.std_error)

    def summary(self) -> str:
        from causaldb.report.text import summary

        return summary(self)

    def report(self, path: str | PathLike[str] | None = None) -> str:
        """One self-contained HTML page, which is also written to `path`."""
        from causaldb.report.page import report

        return report(self, path)

    def plot(self, kind: str = "effect") -> "Figure":
        """The "effect", or a diagnostic: "overlap", "balance", "peers" or "sensitivity"."""
        from causaldb.report.figures import plot

        return plot(self, kind)

    def _repr_html_(self) -> str:
        from causaldb.report.notebook import effect_html

        return effect_html(self)

    def tidy(self) -> pa.Table:
        """A row for the effect, for its parts where peers matter, and for those of each group."""
        rows = [
            row
            for group, effect in [(None, self), *self.groups.items()]
            for row in effect._rows(group, effect is self)
        ]
        return pa.Table.from_pylist(rows, TIDY)

    def to_dict(self) -> dict[str, Any]:
        parts = {name: getattr(self, name) for name in PARTS}
        return {
            "question": self.question,
            "estimator": self.estimator,
            "route": self.route,
            **super().to_dict(),
            "degrees_of_freedom": self.degrees_of_freedom,
            "naive": self.naive,
            "units": self.units,
            **{name: part and part.to_dict() for name, part in parts.items()},
            "groups": {group_name(group): effect.to_dict() for group, effect in self.groups.items()},
            "unanswered": {group_name(group): reason for group, reason in self.unanswered.items()},
            "groups_p_value": self.groups_p_value,
            "unlinked": self.unlinked,
            "left_out": {reason: dict(counts) for reason, counts in self.left_out.items()},
            "diagnostics": _plain(asdict(self.diagnostics)),
            "notes": list(self.notes),
            "plan": self.plan.to_dict(),
            "sql": self.sql,
        }

    def __str__(self) -> str:
        return self.summary()

    __repr__ = __str__

    def _rows(self, group: object, is_whole: bool) -> Iterator[dict[str, object]]:
        for term in ("overall", "isolated", "relational") if self.is_split else ("overall",):
            part: Estimate = getattr(self, term)
            numbers = (
                part.estimate,
                part.std_error,
                *part.ci,
                part.p_value,
                self.naive if term == "overall" else None,
            )
            yield dict(
                zip(
                    TIDY.names,
                    (term, None if is_whole else group_name(group), *numbers, self.units),
                    strict=True,
                )
            )


def bounds(interval: tuple[float, float]) -> list[float | None]:
    """JSON has no infinity, so an end that does not exist is null."""
    return [end if math.isfinite(end) else None for end in interval]


def group_name(group: object) -> str:
    if isinstance(group, tuple):
        return ", ".join(map(group_name, group))
    return "NULL" if group is None else str(group)


def _plain(value: Any) -> Any:
    """With lists for tuples, as JSON gives them back."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value
