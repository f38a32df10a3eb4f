"""The routes that rest on how treatment was given out, and not on recording its causes: panels and thresholds."""

from collections.abc import Callable
from dataclasses import dataclass

from causaldb.model.model import Model
from causaldb.model.question import Question
from causaldb.plan.class_graph import ClassGraph, class_graph
from causaldb.plan.detour import Detour
from causaldb.plan.plan import Covariate, Plan
from causaldb.plan.route import Route
from causaldb.plan.time_zero import time_zero

Adjusted = Callable[[Model, Question], Plan]
"""Plans by adjustment alone, with the response as it stands and not through any rows under it."""


@dataclass(frozen=True)
class Design(Detour):
    """`through` names the stable latents, or the running variable."""

    def __str__(self) -> str:
        return f"{'a ' * (self.route != 'difference in differences')}{self.route}"

    def reasons(self) -> list[str]:
        return [f"The route is {self}:", *super().reasons()[1:]]


@dataclass(frozen=True)
class Panel(Design):
    follows_rows: bool
    """Whether each response's own item is followed over time. Otherwise the treated unit is, by its rows' mean."""
    neighbours: tuple[Route, ...]
    """To the other treated units that reach a response, at this step or from an earlier one."""
    history: tuple[Covariate, ...]
    """Earlier treatment and what it affects. A slope holds these fixed, and a roll-out must not."""
    acts_at_once: bool
    """Whether the treatment reaches the response sooner than at the question's lag."""


@dataclass(frozen=True)
class Discontinuity(Design):
    running: Covariate
    cutoff: float
    is_defined: bool
    """Whether the treatment is computed from the running variable, and so says which side the threshold is on."""


def design_of(plan: Plan) -> Design | None:
    return next((each for each in plan.detours[:1] if isinstance(each, Design)), None)


def whole_graph(model: Model, question: Question) -> tuple[ClassGraph, frozenset[str]]:
    """The model's graph, and in it the treatment at every lag."""
    treatment, response = question.treatment.in_graph, question.response
    classes = class_graph(
        model,
        [treatment, response, *([question.near.attribute] if question.near else [])],
        question.lag,
        not model.schema.is_timed(response.owner),
        treatment,
        time_zero(model, treatment, response.owner),
        response,
    )
    return classes, frozenset(name for name, each in classes.attributes.items() if each == treatment)
