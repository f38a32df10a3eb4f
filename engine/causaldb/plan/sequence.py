"""The stages of a sequential regression, as a plan holds them: each treatment in turn, and each chance to leave."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from causaldb.model.question import Treatment
from causaldb.model.schema import Schema
from causaldb.plan.route import Route

if TYPE_CHECKING:
    from causaldb.plan.plan import Covariate


@dataclass(frozen=True)
class Setting:
    """A treatment at one step, which the question sets. Routes start from the response."""

    treatment: Treatment
    route: Route

    def __str__(self) -> str:
        return self.treatment.attribute.name + f"@-{self.treatment.lag}" * bool(self.treatment.lag)


@dataclass(frozen=True)
class Stage:
    """A regression on the history so far. Without a setting, it is of those who are still seen afterwards."""

    lag: int
    """The step of the setting, or the step that must be seen."""
    setting: Setting | None
    state: tuple["Covariate", ...]
    """The part of the history that the rest of it adds nothing to, for what comes later."""
    causes: tuple["Covariate", ...]
    """For the model of the treatment, or of staying."""
    needs: "Setting | tuple[Covariate, ...]" = ()
    """The treatment or the mediators that must be recorded for a unit to count as seen, besides its row."""
    is_mediated: bool = False
    """The mediators are in the state, so the setting is that of the direct path alone."""


@dataclass(frozen=True)
class Sequence:
    stages: tuple[Stage, ...]
    """From the earliest. The last is of those whose response is recorded."""
    settings: tuple[Setting, ...]
    """In the order in which they are decided."""
    span: int
    """How many steps the first comes before the response."""
    is_followed: bool
    """Whether response units have rows at each step, and so can drop out."""
    past: tuple[Route, ...]
    """To the rows from before the first stage that the rules reach."""
    rows: tuple[Route, ...]
    """To the earlier treated units, where a response cannot drop out but may come too early to have them."""
    varying: tuple["Covariate", ...] = ()
    """What WHERE and BY read at the response's own step, other than its time."""
    reacting: frozenset[Setting] = frozenset()
    """The treatments that an earlier one affects."""
    acts_at_once: bool = True
    """Whether a treatment affects the response of its own step."""

    @property
    def routes(self) -> list[Route]:
        read = (each for stage in self.stages for each in (*stage.state, *stage.causes))
        return [*(each.route for each in self.settings), *(each.route for each in read)]

    def histories(self, schema: Schema) -> dict[str, list[str]]:
        """What each treatment is adjusted for."""
        return {
            f"{stage.setting}{', with the mediators' * stage.is_mediated}": [
                each.describe(schema) for each in dict.fromkeys((*stage.state, *stage.causes))
            ]
            for stage in self.stages
            if stage.setting
        }

    def to_dict(self, schema: Schema) -> dict[str, Any]:
        leaving = (c for stage in self.stages if not stage.setting for c in stage.causes)
        return {
            "stages": self.histories(schema),
            "leaving": list(dict.fromkeys(each.describe(schema) for each in leaving)),
        }

    def reasons(self, schema: Schema) -> list[str]:
        lines = ["The route is a sequential regression (the g-formula, doubly robust). Adjusted for:"]
        for name, history in self.histories(schema).items():
            lines += [f"  at {name}:", *(f"    {each}" for each in history or ["nothing"])]
        return lines
