"""Questions that the model itself rules out."""

from causaldb.errors import ModelError, NotIdentifiable
from causaldb.model.model import SETTLE, Model
from causaldb.model.question import Question
from causaldb.model.schema import Attribute
from causaldb.model.tokens import quote
from causaldb.plan.class_graph import ClassGraph, node, sources
from causaldb.plan.route import is_timed


def refuse_unreadable(question: Question, outcome: Attribute) -> None:
    if question.treatment.event:
        raise ModelError(f"{question.treatment} is an event, which can be a response but not a treatment.")
    for attribute in (question.treatment, outcome):
        if attribute.latent:
            raise ModelError(f"{attribute} is latent, so no effect of it or on it can be measured.")
        if attribute.kind == "other":
            raise ModelError(f"{attribute} is not a number or a label. Compute one from it with ATTRIBUTE.")
        if attribute.kind == "time" and not attribute.event:
            raise ModelError(
                f"{attribute} is a date or a time, and an effect needs a unit. Compute a number or a yes or a no from "
                f"it, as in ATTRIBUTE Days[{quote(attribute.owner)}] = "
                f"date_diff('day', DATE '2020-01-01', {quote(attribute.name)})."
            )
    if question.treatment.in_graph == question.response and not question.lag:
        raise ModelError(f"{question.treatment} is both the treatment and the response.")


def refuse_unoriented(model: Model, classes: ClassGraph, t: str, y: str, selected: frozenset[str]) -> None:
    """Elsewhere, the graph allows for both directions."""
    treated = [t]
    for name in treated:  # What a treatment is computed from changes with it.
        treated += [e.cause for e in classes.into.get(name, ()) if e.rule is None and e.pattern]
    between = (classes.graph.descendants(t) & classes.graph.ancestors([y, *selected])) | {y, *treated}
    looped = {classes.attributes[name] for loop in classes.feedback if loop & between for name in loop}
    if doubts := [rule for rule in model.unoriented if {rule.cause, rule.effect} <= looped]:
        raise NotIdentifiable(
            f"The effect of {t} on {y} may turn on directions that are UNORIENTED: "
            f"{'; '.join(map(str, doubts))}. {SETTLE}"
        )


def refuse_feedback(model: Model, classes: ClassGraph, t: str, y: str) -> None:
    between = (classes.graph.descendants(t) & classes.graph.ancestors(y)) | {t, y}
    for loop in classes.feedback:
        if loop & between:
            first = min(loop & between)
            name, members = classes.attributes[first].name, {classes.attributes[each] for each in loop}
            sums = [
                r
                for r in model.rules
                if r.aggregate and r.pattern.conditions and {r.cause, r.effect} <= members
            ]
            raise ModelError(
                f"The effect of {t} on {y} runs through a cycle: {', '.join(sorted(loop))} "
                f"{'feed back on each other' if len(loop) > 1 else 'feeds back on itself'} across linked items, "
                "and one snapshot cannot tell who influenced whom. Give the entity a TIME, and let the rule act "
                f"a step later, as in {name}[A] <= {name}[B]@-1."
                + "".join(
                    f" Or, if {rule.effect.name} is made of earlier rows, define an aggregate of the later "
                    f"{rule.cause.name}, and write the rules for that aggregate in place of its rows."
                    for rule in sums[:1]
                )
            )


def refuse_untraced(classes: ClassGraph, t: str, y: str) -> None:
    """A rule for an aggregate does not say which rows under it are reached. That matters if they are used alone."""
    affected, upstream = classes.graph.descendants(t), classes.graph.ancestors(y)
    for name in sorted(affected & upstream):
        edges = [edge for edge in classes.into.get(name, ()) if not edge.is_condition]
        traced = {edge.cause for edge in edges if edge.pattern}
        is_used = name == y or any(
            e.pattern and not e.defines and e.effect in upstream for e in classes.out_of.get(name, ())
        )
        for edge in edges:
            is_only_way = is_used and edge.cause in affected and affected.isdisjoint(traced)
            if edge.rule and edge.cause not in traced and (name == t or is_only_way):
                raise ModelError(
                    f"{edge.cause} causes {edge.rule.effect}, which is an aggregate of {name}, but no rule says which "
                    f"rows of {name} it reaches. Write that rule for {name} itself.",
                    line=edge.rule.line,
                )


def refuse_without_path(model: Model, classes: ClassGraph, question: Question, outcome: Attribute) -> None:
    """A missing rule is allowed for only where the model speaks of both attributes, on one item."""
    t, y = node(model, question.treatment, question.lag), node(model, outcome)
    parts = sources(model, outcome) if outcome in question.attributes else [outcome]
    if {node(model, part) for part in parts} <= classes.graph.ancestors(t):
        raise ModelError(
            f"The model says that {y} causes {t}, so {t} has no effect on it. A question is written "
            "response <= treatment?"
        )
    mentioned = {
        attribute for rule in (*model.rules, *model.unoriented) for attribute in (rule.effect, rule.cause)
    }
    if outcome.owner != question.treatment.owner or not {question.treatment.in_graph, *parts} <= mentioned:
        raise ModelError(
            f"No rule or chain of rules leads from {t} to {y}, so the model says that the effect is zero. "
            f"To estimate it, add a rule by which {t} causes {y}, and rules for their common causes."
        )


def refuse_affected_conditions(
    model: Model, classes: ClassGraph, question: Question, t: str, y: str, selected: frozenset[str]
) -> None:
    affected = classes.graph.descendants(t)
    if t in selected:
        raise ModelError(
            f"The question conditions on {t}, its treatment. For the effect on the treated, ask AMONG TREATED."
        )
    for name in sorted(selected & affected):
        raise ModelError(
            f"The question conditions on {name}, which {t} affects. The units selected would differ with the "
            "treatment, so the comparison would not be causal."
        )
    for name in sorted(selected & classes.graph.latent):
        raise ModelError(f"The question conditions on {name}, which is latent.")
    for name in sorted(classes.graph.ancestors(y)):
        for edge in classes.into.get(name, ()):
            if edge.is_condition and edge.cause in affected:
                raise ModelError(
                    f"The rule for {name} has a condition on {edge.cause}, which "
                    f"{'is the treatment' if edge.cause == t else f'{t} affects'}. Make it a cause "
                    "instead or, to count the rows that meet it, sum a yes/no ATTRIBUTE.",
                    line=edge.rule.line if edge.rule else None,
                )
    over_time = is_timed(model.schema, question.treatment.owner) and not is_timed(
        model.schema, classes.attributes[y].owner
    )
    earlier = [
        name
        for name in classes.graph.ancestors(t) - {t}
        if classes.attributes.get(name) == question.treatment.in_graph
    ]
    if over_time and earlier:
        raise ModelError(
            f"{y} has no time, so the question is about {t} at every step, and earlier treatment shapes later "
            "treatment. Ask about a response at one step."
        )
