"""Where treatment goes on acting at later steps, one step's effect is not that of staying treated."""

from dataclasses import replace

from causaldb.errors import Error
from causaldb.model.question import Course
from causaldb.plan.class_graph import class_graph, node
from causaldb.plan.plan import Plan
from causaldb.plan.planner import make_plan
from causaldb.plan.rewording import with_steps


def carry_over_notes(plan: Plan) -> list[str]:
    model, question, treatment = plan.model, plan.question, plan.treatment
    is_timed = all(model.schema.is_timed(each.owner) for each in (treatment, question.response))
    if plan.route != "adjustment" or not is_timed:
        return []
    classes = class_graph(model, [treatment, question.response], question.lag, summed_over_time=False)
    lags = {node(model, treatment, back): back for back in range(question.lag, len(classes.graph.nodes))}
    acting = [
        lags[cause]
        for name in classes.graph.ancestors(node(model, question.response), avoiding=lags)
        for cause in classes.graph.parents(name)
        if cause in lags
    ]
    steps = max(acting, default=0) - question.lag + 1
    if steps < 2:
        return []
    note = (
        f"This is the effect of {treatment.name} at one step. By the rules it carries over to later steps, so "
        "keeping it on has another effect"
    )
    try:
        make_plan(model, replace(question, course=Course(steps)))
    except Error:
        return [f"{note}."]
    return [f"{note}: {with_steps(question, steps)}"]
