"""The ways around a confounder that no adjustment blocks: a front door, a formula, an instrument."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from causaldb.identify import Formula

if TYPE_CHECKING:
    from causaldb.plan.plan import Covariate, Plan


@dataclass(frozen=True)
class Detour:
    route: Literal[
        "front door",
        "formula",
        "instrument",
        "difference in differences",
        "synthetic control",
        "common slope",
        "discontinuity",
    ]
    through: tuple[str, ...]
    """The mediators, the formula's other variables, or the instrument."""
    method: str
    whom: str
    assumptions: tuple[str, ...]
    """Those that it adds."""
    covariates: tuple["Covariate", ...]
    """What it reads of an outcome row, besides the treatment and the response."""

    def to_dict(self) -> dict[str, Any]:
        return {
            "route": self.route,
            "through": list(self.through),
            "method": self.method,
            "whom": self.whom,
            "assumptions": list(self.assumptions),
        }

    def __str__(self) -> str:
        return f"the {self.route} {'on ' * (self.route == 'formula')}{', '.join(self.through)}"

    def reasons(self) -> list[str]:
        return [
            f"No adjustment blocks every back-door path. The route is {self}:",
            f"  {self.method}",
            f"The effect is for {self.whom}.",
            "The route assumes:",
            *(f"  {line}" for line in self.assumptions),
        ]


@dataclass(frozen=True)
class Instrument(Detour):
    reduced: "Plan"
    """The instrument's effect on the response. What adjusts that also adjusts its effect on the treatment."""


@dataclass(frozen=True)
class Passage:
    """Through one mediator."""

    into: "Plan"
    """The treatment's effect on a row's exposure to the mediator, which is to stand in for the outcome."""
    onward: "Plan"
    """The mediator's effect on the response."""

    @property
    def is_own(self) -> bool:
        """Whether each response has one treatment, and a mediator in its own row. Its curve can then be any."""
        into, onward = self.into, self.onward
        return onward.is_flat and not onward.networks and into.own is not None and not into.peers


@dataclass(frozen=True)
class FrontDoor(Detour):
    passages: tuple[Passage, ...]


@dataclass(frozen=True)
class Counting(Detour):
    """A formula, to be evaluated on a table of counts."""

    formula: Formula
    treatment: str
    outcome: str
    variables: tuple[str, ...]
    """The formula's names for the `covariates`. The rest of a joint treatment comes first."""
    shared: tuple[str, ...]
    """The classes whose items bear on several outcome rows each."""
