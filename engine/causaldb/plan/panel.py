"""The plan for a treatment that shares a STABLE latent with the response: comparisons within items and steps."""

from dataclasses import replace

from causaldb.errors import ModelError, NotIdentifiable
from causaldb.model.model import Model
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Schema
from causaldb.plan import clusters
from causaldb.plan.adjustment import causal_routes
from causaldb.plan.class_graph import ClassGraph, node
from causaldb.plan.designs import Adjusted, Panel, whole_graph
from causaldb.plan.plan import Plan
from causaldb.plan.route import Route, moves, step_back
from causaldb.plan.selection import conditions_on_rows
from causaldb.plan.time_zero import made_of

FEWEST_TREATED = 10
"""With fewer, their own spread cannot give an interval, and placebos must."""

_TRENDS = (
    "Without treatment, items that are alike in what is adjusted for would have moved in step (parallel trends).",
    "Nothing changes in anticipation of treatment.",
)
_METHODS = {
    "difference in differences": (
        "each treated item's change since its last untreated step, against that of the items not yet treated "
        "(Callaway and Sant'Anna)"
    ),
    "synthetic control": (
        "the treated items against untreated ones, weighted to have moved as they did before (synthetic difference "
        "in differences), with an interval from placebos"
    ),
    "common slope": "one slope within items and steps (two-way fixed effects)",
}


def across_steps(model: Model, question: Question) -> Model:
    """A STABLE latent of a timed class is one value at every step, which the graph must be told if it has lags."""
    if not (question.lag or any(item.lag for rule in model.rules for item in rule.pattern.items)):
        return model
    timed = [each for each in model.schema.attributes if each.stable and model.schema.is_timed(each.owner)]
    links = (Rule(each, each, step_back(each.owner, 1)[0]) for each in timed)
    return replace(model, rules=tuple(dict.fromkeys((*model.rules, *links)))) if timed else model


def panel_plan(model: Model, question: Question, adjusted: Adjusted) -> Plan | None:
    """None where no stable latent confounds the question, or where allowing for them would not be enough."""
    if not any(each.stable for each in model.schema.attributes):
        return None
    classes, treated = whole_graph(model, question)
    before = {classes.attributes.get(name) for name in classes.graph.ancestors(treated)}
    stable = [each for each in model.schema.attributes if each.stable]
    if not _needs_panel(model, question, classes, before, adjusted):
        return None
    affected = {classes.attributes.get(name) for name in classes.graph.descendants(treated)}
    _refuse_feedback(question, before, affected, stable)
    absorbed = _absorbed(model.schema, question)
    try:
        plan = adjusted(
            replace(model, rules=tuple(r for r in model.rules if r.aggregate or r.cause not in absorbed)),
            question,
        )
    except NotIdentifiable:
        return None
    _refuse_other_shapes(plan, stable)
    schema, owner = model.schema, question.treatment.owner
    wanted = [c for c in plan.covariates if c.role != "selection" and c.attribute not in absorbed]
    covariates = tuple(c for c in wanted if c.attribute is None or c.attribute not in affected)
    above = {owner, *clusters.parents(schema, owner).values()}
    y = node(model, question.response)
    panel = Panel(
        "difference in differences",
        tuple(each.name for each in stable if each in before) or (stable[0].name,),
        f"{_METHODS['difference in differences']}. With under {FEWEST_TREATED} treated items, a synthetic control. "
        "For a continuous treatment, one common slope",
        "the treated items, at their treated steps",
        _TRENDS,
        covariates,
        follows_rows=bool(schema.item_class(plan.outcome.owner).key)
        and schema.is_timed(plan.outcome.owner)
        and (plan.outcome.owner == owner or any(each.owner not in above for each in stable)),
        neighbours=_neighbours(plan, classes, treated, y),
        history=tuple(c for c in wanted if c not in covariates),
        acts_at_once=any(
            y in classes.graph.descendants(node(model, question.treatment, back))
            for back in range(question.lag)
        ),
    )
    assumptions = (
        *plan.assumptions,
        f"{', '.join(panel.through)} adds the same to the response at every step.",
    )
    return replace(
        plan,
        model=model if plan.model.schema == schema else plan.model,
        causes=(),
        covariates=covariates,
        carriers=(),
        detours=(panel,),
        assumptions=assumptions,
    )


def _needs_panel(
    model: Model, question: Question, classes: ClassGraph, before: set[Attribute | None], adjusted: Adjusted
) -> bool:
    """`before` are the treatment and its causes."""
    treatment = question.treatment
    parts = {*made_of(model, treatment), treatment.in_graph}
    if not any(each and each.stable for each in before):
        # A model that says nothing of how treatment came about has not said that it is unrelated to time.
        causes = (
            classes.attributes.get(name) for name in classes.graph.ancestors(node(model, question.response))
        )
        return (
            before <= parts | {None}
            and not treatment.in_graph.randomized
            and model.schema.is_timed(treatment.owner)
            and (question.among_treated or treatment.kind == "real")
            and any(each and each.stable for each in causes)
        )
    try:
        plan = adjusted(model, question)
    except NotIdentifiable:
        return True
    # Holding fixed what the treatment is computed from, such as the date of its start, leaves nothing to compare.
    return plan.within is not None or any(c.attribute in parts and not c.route for c in plan.causes)


def taking(plan: Plan, route: str) -> Plan:
    """The plan, once the data have settled which of a panel's routes it takes."""
    (panel,) = plan.detours
    assert isinstance(panel, Panel)
    panel = replace(panel, route=route, method=_METHODS[route])  # type: ignore[arg-type]
    if route == "common slope":
        assumption = "The effect of one unit more is the same for every item and at every step."
        covariates = (*panel.covariates, *panel.history)
        panel = replace(
            panel,
            whom="all the items",
            assumptions=(_TRENDS[0], assumption),
            covariates=covariates,
            history=(),
        )
    elif route == "synthetic control":
        assumption = (
            "Without treatment, the treated items would have gone on moving as their weighted donors did."
        )
        panel = replace(panel, assumptions=(assumption, _TRENDS[1]))
    return replace(plan, detours=(panel,), covariates=panel.covariates)


def _absorbed(schema: Schema, question: Question) -> set[Attribute | None]:
    """What comparing within items and steps allows for: stable latents, the items' keys, and times."""
    owners = question.treatment.owner, question.response.owner
    return {
        each
        for each in schema.attributes
        if each.stable
        or each.name == schema.item_class(each.owner).time
        or (each.owner in owners and (each.name,) == schema.item_class(each.owner).key)
    }


def _neighbours(plan: Plan, classes: ClassGraph, treated: frozenset[str], y: str) -> tuple[Route, ...]:
    """A route that starts by stepping back adds nothing, as what has been reached stays so."""

    def sideways(route: Route) -> Route:
        return tuple(hop for hop in moves(route) if hop.links)

    found: dict[Route, Route] = {}
    for route in (
        *plan.peers,
        *(r for t in sorted(treated) for r in causal_routes(plan.model.schema, classes, t, y)),
    ):
        if sideways(route) != sideways(plan.own or ()):
            found.setdefault(sideways(route), route)
    return tuple(found.values())


def _refuse_feedback(
    question: Question,
    before: set[Attribute | None],
    affected: set[Attribute | None],
    stable: list[Attribute],
) -> None:
    treatment = question.treatment.in_graph
    if question.response in before:
        raise NotIdentifiable(
            f"Earlier values of {question.response} cause {treatment}. Items would then be treated just when they "
            "were unusually high or low, and their return to normal would pass for an effect, so STABLE is no help. "
            f"If the earlier values are all that {stable[0].name} acts through, take it out of the rule for "
            f"{treatment.name}.",
            measure=[each.name for each in stable],
        )
    for each in sorted(filter(None, affected & set(stable))):
        raise ModelError(f"{each} is STABLE, so {treatment} cannot change it. Remove one or the other.")


def _refuse_other_shapes(plan: Plan, stable: list[Attribute]) -> None:
    schema, question, owner = plan.model.schema, plan.question, plan.treatment.owner
    if not (schema.is_timed(owner) and schema.item_class(owner).key):
        raise NotIdentifiable(
            f"{stable[0].name} is STABLE, which helps only where the same items are seen with and without the "
            f"treatment. Give {owner} a KEY and a TIME.",
            measure=[each.name for each in stable],
        )
    if plan.within:
        raise NotIdentifiable(
            f"A latent of {plan.within.name} that is not STABLE also confounds {plan.treatment}, and causaldb cannot "
            f"compare within each {plan.within.name} and within items at once. If it adds the same at every step, "
            "declare it STABLE."
        )
    unbuilt = {
        "a response that has no one treated item of its own": plan.own is None,
        "WHEN ... PEERS": bool(question.peers or question.versus),
        "a dated treatment": plan.zero is not None,
        "a WHERE or BY on the rows under the response": conditions_on_rows(question),
    }
    for name in filter(unbuilt.get, unbuilt):
        raise ModelError(f"causaldb cannot answer a question with both STABLE and {name}.")
