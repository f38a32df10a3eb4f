"""Questions that the model itself rules out."""

from collections.abc import Sequence

from causaldb.errors import ModelError, NotIdentifiable
from causaldb.model.model import SETTLE, Model
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.model.tokens import quote
from causaldb.plan.class_graph import ClassGraph, conditioned, node, sources
from causaldb.plan.overlap import are_disjoint
from causaldb.plan.plan import Covariate
from causaldb.plan.rewording import with_treatment_written_out
from causaldb.plan.route import bare, hops, is_to_one
from causaldb.plan.time_zero import made_of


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


class Unoriented(NotIdentifiable):
    """The effect may turn on the directions of `rules`. `possible` has its range, where that was worked out."""

    rules: tuple[Rule, ...] = ()
    possible: object = None


def refuse_unoriented(model: Model, classes: ClassGraph, t: str, y: str, selected: frozenset[str]) -> None:
    """Elsewhere, the graph allows for both directions."""
    treated = [t]
    for name in treated:  # What a treatment is computed from changes with it.
        treated += [e.cause for e in classes.into.get(name, ()) if e.rule is None and e.pattern]
    between = (classes.graph.descendants(t) & classes.graph.ancestors([y, *selected])) | {y, *treated}
    looped = {classes.attributes[name] for loop in classes.feedback if loop & between for name in loop}
    if doubts := [rule for rule in model.unoriented if {rule.cause, rule.effect} <= looped]:
        pairs = "; ".join(dict.fromkeys(f"{rule.cause} and {rule.effect}" for rule in doubts))
        refusal = Unoriented(
            f"The effect of {t} on {y} may turn on directions that are UNORIENTED: {pairs}. {SETTLE}"
        )
        refusal.rules = tuple(doubts)
        raise refusal


def refuse_feedback(model: Model, classes: ClassGraph, t: str, y: str) -> None:
    between = (classes.graph.descendants(t) & classes.graph.ancestors(y)) | {t, y}
    for loop in classes.feedback:
        # Later rows that act on each other do so in the order of their dates.
        if loop & between and not (classes.phases and loop <= classes.phases.after):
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
        treatment = question.treatment
        read = [node(model, each, question.lag) for each in sources(model, treatment)]
        is_named = treatment.expression and treatment not in question.attributes
        if is_named and len(read) == 1 and read[0] in classes.graph.ancestors(y):
            raise ModelError(
                f"The rules say that {read[0]} causes {y}, and not that {t}, which is computed from it, does. "
                f"To put it in the place of {read[0]}, ask: {with_treatment_written_out(question)}"
            )
        raise ModelError(
            f"No rule or chain of rules leads from {t} to {y}, so the model says that the effect is zero. "
            f"To estimate it, add a rule by which {t} causes {y}, and rules for their common causes."
        )


def refuse_response_among_covariates(
    model: Model, question: Question, covariates: Sequence[Covariate]
) -> None:
    """A response that is whether, or when, there are certain rows can be read off a covariate of the same rows."""
    for rule in filter(None, map(model.definitions.get, made_of(model, question.response))):
        is_presence = rule.aggregate in ("COUNT", "DISTINCT", "ANY") or rule.cause.kind == "time"
        tested = {
            attribute for attribute, at, _ in conditioned(model, rule.pattern) if at == rule.pattern.tail
        }
        rows = hops(model.schema, rule.pattern)
        if not is_presence or len(rows) != 1 or is_to_one(model.schema, rows):
            continue
        for covariate in (
            each for each in covariates if each.attribute and (each.attribute in tested or not tested)
        ):
            is_alike = [bare(hop, hop.tail) for hop in covariate.route] == [bare(rows[0], rows[0].tail)]
            if is_alike and not are_disjoint(model, covariate.route[0], rule.pattern):
                raise ModelError(
                    f"{covariate.attribute} would be adjusted for, but {question.response} is made of some of those "
                    f"very rows, through {rule.effect.name}. Only the rows from before the treatment can confound it. "
                    f"Make sure that {rule.cause.owner} is DATED, and date the treatment, with FIRST or DATED ... BY. "
                    f"Or give the rules that name {covariate.attribute} a condition that keeps the earlier rows.",
                    line=rule.line,
                )


def refuse_affected_conditions(
    model: Model, classes: ClassGraph, question: Question, t: str, y: str, selected: frozenset[str]
) -> None:
    affected = classes.graph.descendants(t)
    if t in selected:
        raise ModelError(
            f"The question conditions on {t}, its treatment. For the effect on the treated, ask AMONG TREATED. "
            "To compare two levels among those who got one of them, name both in FROM and TO, and after IN."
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
    over_time = model.schema.is_timed(question.treatment.owner) and not model.schema.is_timed(
        classes.attributes[y].owner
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


def disguises(model: Model, classes: ClassGraph, t: str) -> frozenset[str]:
    """The treatment under other names: `precip` behind `Rain = precip > 0`, and what else is made of it."""
    names, name = set(), t
    while len(sources(model, classes.attributes[name])) == 1 and any(
        e.defines for e in classes.into.get(name, ())
    ):
        name = next(edge.cause for edge in classes.into[name] if edge.defines)
        names.add(name)
    for name in classes.graph.topological_order():
        made_of = [edge.cause for edge in classes.into.get(name, ()) if edge.rule is None and edge.pattern]
        if names.intersection(made_of) and name != t:
            names.add(name)
    return frozenset(names - classes.graph.descendants(t))
