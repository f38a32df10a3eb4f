"""What a question comes to, before any row is read: units, exposures, covariates, and why."""

import json
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, Unpack

from causaldb.display import DrawOptions, display
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Hint, Schema
from causaldb.plan.class_graph import sources
from causaldb.plan.detour import Detour
from causaldb.plan.route import Route, describe
from causaldb.plan.sequence import Sequence
from causaldb.plan.time_zero import TimeZero

Role = Literal["confounder", "predictor", "selection", "size", "detour"]
_REASONS: dict[Role, str] = {
    "confounder": "blocks a back-door path",
    "predictor": "causes the response, so narrows the interval",
    "selection": "the question conditions on it",
    "size": "the number of linked items can matter in itself",
}


@dataclass(frozen=True)
class Statistic:
    """Of the rows in a set that equal a value, or lie above it. The excess is their mean distance past it."""

    kind: Literal["share", "count", "any", "excess"]
    relation: Literal["=", ">"]
    value: object


@dataclass(frozen=True)
class Covariate:
    """An attribute of the items at the end of a route or, without one, how many items are there."""

    route: Route
    attribute: Attribute | None
    role: Role = field(compare=False)
    date: Attribute | None = field(default=None, compare=False)
    """For a set of dated rows: their date, an attribute of the class at the route's end."""
    zero: Attribute | None = field(default=None, compare=False)
    """Time zero, which those rows come before: an attribute of the head class of the last set-valued hop."""
    statistics: tuple[Statistic, ...] = field(default=(), compare=False)
    """For a set: those that the data call for, once they have been read."""

    def describe(self, schema: Schema) -> str:
        flat = len(schema.entities) == 1 and not schema.relationships
        if self.attribute is None:
            what = f"number of {self.route[-1].tail_class}"
        else:
            what = self.attribute.name if flat else str(self.attribute)
        way = describe(schema, self.route)
        return f"{what} ({way})" if way else what


@dataclass(frozen=True)
class Cluster:
    """A way in which treated units may be treated alike: by these columns of the item at a route's end."""

    name: str
    route: Route
    attributes: tuple[Attribute, ...]
    ordered: bool = False
    """Near values count as alike, as times do."""
    declared: bool = True
    """The schema says that it is a grouping or a time. Otherwise its values only hint at it."""
    is_numbering: bool = False
    """The attribute numbers the treated units themselves."""
    hint: Hint | None = None


@dataclass(frozen=True)
class Plan:
    """How a question is to be answered, from `Database.explain`. It prints with its reasons.

    Attributes
    ----------
    route
        The identification strategy.
    covariates, causes
        The inputs of the outcome model and of the treatment model.
    detours
        Where no adjustment will do: the other strategies, in the order in which they are tried.
    assumptions
        What the answer rests on, as sentences.
    """

    # Routes start from an outcome row: a response unit or, for an average or a sum, one of the rows under it.
    question: Question
    model: Model
    outcome: Attribute
    rollup: Rule | None
    """The rule that averages or sums `outcome` into the response."""
    own: Route | None
    """To the row's own treated unit, if it has one."""
    peers: tuple[Route, ...]
    """To the other treated units that reach the row, a route for each kind."""
    unit_own: Route | None
    """From a response unit to its own treated unit."""
    causes: tuple[Covariate, ...]
    """For the treatment model. These routes start from a treated unit."""
    covariates: tuple[Covariate, ...]
    """For the outcome model."""
    within: Cluster | None
    """The parent within which treated units are compared, to block a latent cause that sits on it."""
    clusters: tuple[Cluster, ...]
    networks: tuple[Pattern, ...]
    mediators: tuple[str, ...]
    assumptions: tuple[str, ...]
    carriers: tuple[Covariate, ...] = field(default=(), kw_only=True)
    """Mediators. They are never adjusted for, but may tell which outcomes go unrecorded."""
    zero: TimeZero | None = field(default=None, kw_only=True)
    """If the treatment is dated. A unit without that date is read as having no treatment."""
    compared: Pattern | None = field(default=None, kw_only=True)
    """For `WHERE drug IN (...)`: what a treated unit must match. The others are read as having no treatment."""
    readings: tuple[str, ...] = field(default=(), kw_only=True, compare=False)
    """Notes on how the columns' values were read."""
    sequence: Sequence | None = field(default=None, kw_only=True)
    """For a course, a joint treatment or a mediator."""
    detours: tuple[Detour, ...] = ()
    """Where no adjustment will do: the other routes, in the order in which they are tried."""

    @property
    def route(self) -> str:
        """How the effect is identified: by adjustment, a front door, a formula or an instrument."""
        if self.detours:
            return self.detours[0].route
        if self.sequence:
            return "sequential"
        return "survival" if self.outcome.event else "adjustment"

    @property
    def treatment(self) -> Attribute:
        return self.question.treatment

    @property
    def is_flat(self) -> bool:
        """Whether each response is its own treated unit, and no other bears on it."""
        return self.own == () and not self.peers and not self.rollup

    @property
    def takes_turns(self) -> bool:
        """Whether WHEN speaks of each of a response's treated units in turn, with the others as its peers."""
        asked = self.question.peers or self.question.versus
        return bool(asked) and self.own is None and self.rollup is None and len(self.peers) == 1

    @property
    def exposures(self) -> tuple[Route, ...]:
        return self.peers if self.own is None else (self.own, *self.peers)

    @property
    def patterns(self) -> set[Pattern]:
        """Every pattern that answering the question follows."""
        routes = [
            *self.exposures,
            *(covariate.route for covariate in (*self.causes, *self.covariates, *self.carriers)),
        ]
        routes += self.sequence.routes if self.sequence else []
        question = self.question
        asked = [*question.selections, *question.row_selections, *(by.pattern for by in question.by)]
        waiting = [question.response, self.treatment, *(c.attribute for c in self.covariates if c.attribute)]
        for attribute in waiting:
            asked += [
                rule.pattern for rule in self.model.rules if rule.aggregate and rule.effect == attribute
            ]
            waiting += [source for source in sources(self.model, attribute) if source not in waiting]
        return {*asked, *(hop for route in routes for hop in route)}

    @property
    def design(self) -> str:
        """The same for two plans of one question just if they would be estimated alike."""
        remarks = ("mediators", "clusters_tried", "assumptions")
        return json.dumps(
            {k: v for k, v in self.to_dict().items() if k not in remarks}, sort_keys=True, default=str
        )

    def to_dict(self) -> dict[str, Any]:
        """Give the plan as values that JSON can hold.

        Returns
        -------
        dict
        """
        schema = self.model.schema
        return {
            "question": str(self.question),
            "response": str(self.question.response),
            "treatment": str(self.treatment),
            "own": None if self.own is None else describe(schema, self.own) or "the unit itself",
            "peers": [describe(schema, route) for route in self.peers],
            "adjusted_for": {
                c.describe(schema): _REASONS[c.role] for c in self.covariates if c.role in _REASONS
            },
            "route": self.route,
            "detours": [detour.to_dict() for detour in self.detours],
            **(self.sequence.to_dict(schema) if self.sequence else {}),
            "treatment_model": [cause.describe(schema) for cause in self.causes],
            "within": self.within and self.within.name,
            "mediators": list(self.mediators),
            "clusters_tried": [cluster.name for cluster in self.clusters],
            "assumptions": list(self.assumptions),
        }

    def __str__(self) -> str:
        facts = self.to_dict()
        lines = [facts["question"], "", f"Response units: {self.question.response.owner}"]
        if self.rollup:
            lines[-1] += f", estimated on their {self.outcome.owner} rows"
        lines.append(f"Treated units: {self.treatment.owner}")
        lines += [f"  own treatment: {facts['own']}"] * (self.own is not None)
        lines += [
            f"  {'peers' if self.own is not None else 'reached'} through: {way}" for way in facts["peers"]
        ]
        lines += ["", *self.reasons()]
        if not (self.detours or self.sequence):
            lines.append(f"The treatment is modelled on: {', '.join(facts['treatment_model']) or 'nothing'}")
        lines += [f"Also on offer, where the data call for it: {d} ({d.method})" for d in self.detours[1:]]
        if self.clusters:
            lines.append(f"Treatments may move together by: {'; '.join(facts['clusters_tried'])}")
        return "\n".join([*lines, "", "Assumes:", *(f"  {line}" for line in self.assumptions)])

    def draw(self, path: str | PathLike[str] | None = None, **options: Unpack[DrawOptions]) -> str:
        """Draw the part of the model that bears on the question, with each attribute's role marked.

        Parameters
        ----------
        path
            A file to write it to as well, ending in .svg, .png or .pdf.
        **options
            See `DrawOptions`.

        Returns
        -------
        str
            SVG text.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> picture = db.explain("Score[S] <= Prestige[A]?").draw("plan.svg")
        """
        return display().drawing(self, path, options)

    def _repr_html_(self) -> str | None:
        return display().html(self)

    def __repr__(self) -> str:
        return str(self)

    def reasons(self) -> list[str]:
        """Say what is adjusted for, what is not, and why.

        Returns
        -------
        list
            Lines of text.
        """
        if self.sequence:
            return self.sequence.reasons(self.model.schema)
        lines = [
            "Adjusted for:"
            if self.covariates or self.within
            else "Adjusted for nothing: no back-door path is open."
        ]
        if self.detours:
            adjusts = any(covariate.role in _REASONS for covariate in self.covariates)
            lines = self.detours[0].reasons() + ["On that route, adjusted for:"] * adjusts
        for role, reason in _REASONS.items():
            names = [c.describe(self.model.schema) for c in self.covariates if c.role == role]
            lines += [f"  {reason}:", *(f"    {name}" for name in names)] if names else []
        if self.within:
            lines.append(f"  a latent cause, by comparing within each {self.within.name}")
        if self.mediators and not self.detours:
            lines.append(f"Not adjusted for, as the effect runs through them: {', '.join(self.mediators)}")
        return lines
