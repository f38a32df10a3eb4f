"""The plan for a negative control: a response on which the treatment can have no effect, adjusted like the real one.

An effect on it is then confounding that the adjustment leaves (Lipsitch, Tchetgen Tchetgen and Cohen 2010).
"""

from dataclasses import replace

from causaldb.errors import ModelError
from causaldb.model import parse_question
from causaldb.model.question import Question
from causaldb.plan.class_graph import sources
from causaldb.plan.plan import Plan
from causaldb.plan.rewording import with_response


def control_plan(plan: Plan, control: str) -> Plan:
    asked = _asked(plan, control)
    response, question = asked.response, plan.question
    if plan.rollup or response.owner != plan.outcome.owner:
        raise ModelError(
            f"A negative control is adjusted like the response, so both must be attributes of {plan.outcome.owner}. "
            + (
                f"Ask about {plan.outcome}."
                if plan.rollup
                else f"Define one from {response} with an aggregate."
            )
        )
    if response.in_graph in (plan.outcome, plan.treatment.in_graph):
        raise ModelError(f"{response} is in the question itself, so it is no negative control.")
    model = plan.model.asked(asked)
    # Adjusted for itself, or for what it is made of, it would pass whatever the bias.
    parts = [response]
    for part in parts:
        parts += [each for each in sources(model, part) if each not in parts] if part.reads else []
    return replace(
        plan,
        question=replace(question, response=response, horizon=asked.horizon, denominator=None, by=()),
        model=model,
        outcome=response,
        causes=tuple(each for each in plan.causes if each.attribute not in parts),
        covariates=tuple(each for each in plan.covariates if each.attribute not in parts),
        carriers=(),
        detours=tuple(
            replace(each, covariates=tuple(c for c in each.covariates if c.attribute not in parts))
            for each in plan.detours
        ),
    )


def _asked(plan: Plan, control: str) -> Question:
    """The question with another response, and with its horizon only if that is an event."""
    try:
        return parse_question(with_response(plan.question, control), plan.model)
    except ModelError:
        if plan.question.horizon is None:
            raise
    return parse_question(with_response(plan.question, control, clauses=False), plan.model)
