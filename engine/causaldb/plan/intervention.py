"""The treatments that a question sets, step by step, and the graphs that they are read against."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from causaldb.errors import ModelError
from causaldb.model.model import Model
from causaldb.model.question import Question, Treatment
from causaldb.model.schema import Attribute
from causaldb.plan import selection
from causaldb.plan.class_graph import ClassGraph, class_graph, node
from causaldb.plan.history import History, Routes, Variable, unrolled
from causaldb.plan.plan import Covariate
from causaldb.plan.refusals import (
    disguises,
    refuse_affected_conditions,
    refuse_feedback,
    refuse_unoriented,
    refuse_untraced,
    refuse_without_path,
)
from causaldb.plan.route import Route, is_to_one, lag
from causaldb.plan.sequence import Setting
from causaldb.plan.time_zero import TimeZero, made_of, time_zero
from causaldb.plan.timing import refuse_errors_of_time, refuse_late_nodes


@dataclass(frozen=True)
class Intervention:
    """A question, and the graphs that it is read against."""

    model: Model
    question: Question
    treatments: tuple[Treatment, ...]
    """At each step of a course."""
    selected: tuple[tuple[Route, Attribute], ...]
    zero: TimeZero | None
    classes: ClassGraph

    @classmethod
    def of(cls, model: Model, question: Question) -> "Intervention":
        response, treatment = _node_alone(question.response), question.treatment.in_graph
        steps = range(question.course.steps if question.course else 1)
        treatments = tuple(replace(t, lag=t.lag + back) for back in steps for t in question.treatments)
        if len({(t.attribute.in_graph, t.lag) for t in treatments}) < len(treatments):
            raise ModelError("The course sets one treatment twice at a step. Name each treatment once.")
        zero = time_zero(model, treatment, response.owner)
        for other in (each.attribute.in_graph for each in question.joint):
            theirs = time_zero(model, other, response.owner)
            if theirs and (zero is None or theirs.date != zero.date):
                advice = "Ask about one at a time." if zero else f"Name {other.name} first."
                raise ModelError(
                    f"A joint treatment has the time zero of its first part, and {other} has another. {advice}"
                )
        selected = tuple(selection.selected(model, question, None, zero))
        named = [*(t.attribute for t in (*treatments, *question.through)), *conditions(question)]
        depth = max([*(t.lag for t in (*treatments, *question.through)), *(lag(way) for way, _ in selected)])
        asked = [*named, response, *(attribute for _, attribute in selected)]
        is_summed = not model.schema.is_timed(response.owner)
        classes = class_graph(
            _without_parts(model, question.response), asked, depth, is_summed, treatment, zero, response
        )
        return cls(model, question, treatments, selected, zero, classes)

    @property
    def span(self) -> int:
        return max(each.lag for each in self.treatments)

    @property
    def is_followed(self) -> bool:
        return is_followed(self.model, self.question)

    @property
    def conditioned(self) -> list[tuple[Route, str]]:
        """The nodes that WHERE and BY read, with the routes to them."""
        model, through = self.model, self.classes.read_through
        return [
            (way, through(node(model, each, lag(way)), is_to_one(model.schema, way)))
            for way, each in self.selected
        ]

    @property
    def owner(self) -> str:
        return self.question.response.owner

    @property
    def y(self) -> str:
        return node(self.model, self.question.response)

    def node(self, treatment: Treatment) -> str:
        return node(self.model, treatment.attribute, treatment.lag)

    @cached_property
    def affected(self) -> frozenset[str]:
        return self.classes.graph.descendants(map(self.node, self.treatments))

    def mediating(self, mediator: Treatment) -> set[str]:
        """Its node and, for dated rows, the node of those after the treatment."""
        later = self.classes.late & self.affected
        return {
            self.node(mediator),
            *(n for n in later if self.classes.attributes.get(n) == mediator.attribute.in_graph),
        }

    @cached_property
    def routes(self) -> Routes:
        return Routes.of(self.model, (t.attribute.owner for t in self.treatments))

    def refuse(self) -> None:
        model, classes, question, y = self.model, self.classes, self.question, self.y
        required = frozenset(name for _, name in self.conditioned)
        if not question.response.event:
            refuse_errors_of_time(model, question, [attribute for _, attribute in self.selected])
        refuse_late_nodes(classes, self.node(self.treatments[0]))
        for t in map(self.node, self.treatments):
            refuse_unoriented(model, classes, t, y, required)
            refuse_feedback(model, classes, t, y)
            refuse_untraced(classes, t, y)
            refuse_affected_conditions(model, classes, question, t, y, required)

    def pathless(self) -> list[Treatment]:
        reaching = self.classes.graph.ancestors(self.y)
        acting = {each.attribute for each in self.treatments if self.node(each) in reaching}
        idle = [each for each in self.question.treatments if each.attribute not in acting]
        for each in idle:
            alone = replace(self.question, treatment=each.attribute, lag=each.lag)
            refuse_without_path(self.model, self.classes, alone, self.question.response)
        return idle

    @cached_property
    def settings(self) -> list[Setting]:
        """In the order in which they are decided."""
        schema, routes, ways = self.model.schema, self.routes, dict[Attribute, dict[Route, None]]()
        reaching = self.classes.graph.ancestors(self.y)
        for each in (each for each in self.treatments if self.node(each) in reaching):
            found = ways.setdefault(each.attribute, {(): None} if each.attribute.owner == self.owner else {})
            for name, variable in self.ancestry.variables.items():
                if variable.name == self.node(each) and name != self.y:
                    found[routes.split(variable.route)[1]] = None
        for attribute, found in ways.items():
            is_own = len(found) == 1 and is_to_one(schema, next(iter(found)))
            if not is_own and self.question.sequential:
                raise ModelError(
                    f"causaldb cannot yet answer a course, a joint treatment or THROUGH where the {attribute} of "
                    f"several {attribute.owner} rows reaches one {self.question.response}. If each has only one, "
                    "mark the relationship ONCE. Otherwise define their aggregate, and treat that."
                )
        order = self.classes.graph.topological_order()
        # With no treated unit of its own, a response has nothing to set: only its own leaving is asked about.
        own = {
            each: next((way for way in found if is_to_one(schema, way)), ()) for each, found in ways.items()
        }
        return [
            Setting(each, routes.stepped(self.owner, each.lag, own[each.attribute]))
            for each in sorted(self.treatments, key=lambda each: (-each.lag, order.index(self.node(each))))
        ]

    @cached_property
    def hidden(self) -> frozenset[str]:
        classes, named = self.classes, {*map(self.node, self.treatments), self.y}
        named = named.union(*map(self.mediating, self.question.through))
        disguised = (
            name for each in self.treatments for name in disguises(self.model, classes, self.node(each))
        )
        return classes.graph.latent.union(disguised, classes.late) - named

    @cached_property
    def ancestry(self) -> History:
        return unrolled(self.classes, self.routes, self.owner, [Variable(self.y, ())], self.hidden)

    def from_unit(self, setting: Setting, covariates: Iterable[Covariate]) -> Iterator[Covariate]:
        """Those that lie beyond a treated unit, as seen from it."""
        lead = self.routes.split(setting.route)[1]
        for each in covariates:
            back, rest = self.routes.split(each.route)
            is_beyond = rest[: len(lead)] == lead and (rest != lead or each.attribute)
            if is_beyond and back >= setting.treatment.lag:
                owner, back = setting.treatment.attribute.owner, back - setting.treatment.lag
                yield replace(each, route=self.routes.stepped(owner, back, rest[len(lead) :]))


def conditions(question: Question) -> list[Attribute]:
    sides = (question.course.control, question.course.treated) if question.course else ()
    return [each for each in sides if isinstance(each, Attribute)]


def is_followed(model: Model, question: Question) -> bool:
    """Whether the response's item has a row at an earlier treatment's step, and so may drop out."""
    schema, owner = model.schema, question.response.owner
    is_lagged = any(each.lag for each in question.treatments) or bool(
        question.course and question.course.steps > 1
    )
    stepping = Routes.of(model, (each.attribute.owner for each in question.treatments)).stepping
    is_item = schema.is_timed(owner) and bool(schema.item_class(owner).key)
    return is_lagged and is_item and owner in stepping


def _node_alone(response: Attribute) -> Attribute:
    return replace(response, event=None, expression=None) if response.event else response


def _without_parts(model: Model, response: Attribute) -> Model:
    """An event is a node at each step. The columns that it is made of tell of its future, and are no part of it."""
    if response.event is None:
        return model
    plain, parts = _node_alone(response), set(made_of(model, response)) - {response}

    def end(attribute: Attribute) -> Attribute:
        return plain if attribute == response else attribute

    kept = (rule for rule in model.rules if not (rule.aggregate and rule.effect in parts))
    return replace(model, rules=tuple(replace(r, effect=end(r.effect), cause=end(r.cause)) for r in kept))
