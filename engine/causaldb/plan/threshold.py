"""The plan for NEAR: units just either side of a threshold are alike, whatever else causes their treatment."""

from dataclasses import replace

from causaldb.errors import ModelError
from causaldb.model.model import Model
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.plan.class_graph import node
from causaldb.plan.designs import Adjusted, Discontinuity, whole_graph
from causaldb.plan.plan import Covariate, Plan
from causaldb.plan.route import here, hops, is_to_one, lag
from causaldb.plan.selection import conditions_on_rows
from causaldb.plan.time_zero import made_of


def threshold_plan(model: Model, question: Question, adjusted: Adjusted) -> Plan:
    """What would be adjusted for if the treatment were random narrows the interval, and does no more."""
    model, question = _apart(model, question)
    assert question.near is not None
    schema, treatment, running = model.schema, question.treatment.in_graph, question.near.attribute
    classes, treated = whole_graph(model, question)
    route = hops(schema, question.near.pattern)
    affected = classes.graph.descendants(node(model, treatment, question.lag))
    if running.latent or not is_to_one(schema, route):
        raise ModelError(f"NEAR needs one recorded {running} for each {question.response.owner}.")
    if node(model, running, lag(route)) in affected:
        raise ModelError(
            f"NEAR needs what decided the treatment, and {running} is {treatment} or an effect of it."
        )
    later = {classes.attributes.get(name) for name in classes.graph.descendants(treated)}
    parts = {running, *(made_of(model, running) if len(running.reads) == 1 else ())}
    forms = {each for each in schema.attributes if parts & {each, *made_of(model, each)}} - later
    rules = tuple(
        rule
        for rule in model.rules
        if rule.aggregate
        or not (
            rule.effect == treatment or rule.cause in forms or (rule.cause.latent and rule.cause not in later)
        )
    )
    if question.response.owner == treatment.owner and not question.lag and question.response not in later:
        rules += (Rule(question.response, treatment, here(treatment.owner)),)
    plan = adjusted(replace(model, rules=rules), question)
    _refuse_other_shapes(plan)
    covariates = tuple(c for c in plan.covariates if c.role != "selection" and c.attribute not in forms)
    covariates = tuple(c if c.role == "size" else replace(c, role="predictor") for c in covariates)
    read = Covariate(route, running, "detour")
    where = f"{running.name} = {question.near.cutoff:.15g}"
    design = Discontinuity(
        "discontinuity",
        (running.name,),
        f"the jump in {question.response.name} over the jump in {question.treatment.name} at {where}, from "
        "bias-corrected local lines (Calonico, Cattaneo and Titiunik)",
        f"the units at {where} whose treatment the threshold decides (compliers)",
        (
            f"Nothing else that bears on {question.response.name} jumps at {where}.",
            "Units cannot choose their side of the threshold.",
            "Crossing it moves every unit's treatment the same way, if at all.",
        ),
        (*covariates, read),
        read,
        question.near.cutoff,
        is_defined=not parts.isdisjoint(made_of(model, question.treatment))
        or (bool(running.reads) and set(running.reads) <= set(question.treatment.reads)),
    )
    return replace(
        plan,
        model=model if plan.model.schema == schema else plan.model,
        causes=(),
        covariates=design.covariates,
        carriers=(),
        detours=(design,),
        assumptions=plan.assumptions[1:],
    )


def _apart(model: Model, question: Question) -> tuple[Model, Question]:
    """In `y <= x > 0? NEAR x = 0` the treatment cannot take the running variable's place, and stands beside it."""
    assert question.near is not None
    written, base = question.treatment, question.treatment.stands_for
    if base is None or base not in made_of(model, question.near.attribute):
        return model, question
    treatment = replace(written, stands_for=None)
    attributes = tuple(treatment if each == written else each for each in model.schema.attributes)
    copies = (
        replace(rule, cause=treatment) for rule in model.rules if rule.cause == base and not rule.aggregate
    )
    model = replace(model, schema=replace(model.schema, attributes=attributes), rules=(*model.rules, *copies))
    return model, replace(question, treatment=treatment)


def _refuse_other_shapes(plan: Plan) -> None:
    question = plan.question
    if question.among:
        raise ModelError(
            f"NEAR gives the effect for the units at the threshold, so it cannot also be AMONG {question.among}. "
            "Leave that out."
        )
    unbuilt = {
        "peers, or a response that several treated units reach": plan.own is None or bool(plan.peers),
        "a WHERE or BY on the rows under the response": conditions_on_rows(question),
    }
    for name in filter(unbuilt.get, unbuilt):
        raise ModelError(f"causaldb cannot answer a question with both NEAR and {name}.")
