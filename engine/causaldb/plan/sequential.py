"""Several treatments, a course or a mediator -> the stages of a sequential regression.

The back doors of each treatment are checked in turn, as in Pearl and Robins (1995).
"""

from collections.abc import Iterable
from dataclasses import replace

from causaldb.errors import ModelError, NotIdentifiable
from causaldb.model.kinds import kind_of
from causaldb.model.model import Model
from causaldb.model.question import Question, Treatment
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.plan import clusters, selection, staging
from causaldb.plan.detours import Blocked, by_formula, following
from causaldb.plan.history import is_lasting
from causaldb.plan.intervention import Intervention
from causaldb.plan.plan import Covariate, Plan
from causaldb.plan.refusals import (
    refuse_response_among_covariates,
    refuse_unreadable,
)
from causaldb.plan.route import here, step_back
from causaldb.plan.sequence import Sequence
from causaldb.plan.stepped_event import at_each_step
from causaldb.plan.timing import refuse_unplaced_rows

MAX_STEPS = 60
LEAVING = "Whether a unit leaves, or has its response recorded, depends on its recorded history alone."


def sequential_plan(model: Model, question: Question) -> Plan:
    """`model` has the question's own attributes."""
    model, question = at_each_step(model, question)
    _refuse_unbuilt(model, question)
    asked = Intervention.of(model, question)
    asked.refuse()
    assumptions = ["The rules name every common cause of each treatment and the response."]
    if pathless := asked.pathless():
        # As for one treatment, a missing rule is allowed for, so that the model's zero can be tested.
        asked = _with_direct_effects(asked, pathless)
        names = " or ".join(each.attribute.name for each in pathless)
        assumptions.append(f"No rule lets {names} affect the response. A direct effect is allowed for.")
    schema, classes = model.schema, asked.classes
    affected = {classes.attributes[name] for name in asked.affected if name in classes.attributes}
    try:
        sequence = staging.sequence(asked)
    except NotIdentifiable:
        if counted := _by_formula(asked, affected):
            return counted
        raise
    if question.through:
        assumptions.append(
            "They name every common cause of the mediator and the response too, and the treatment affects none."
        )
    if sequence.past and question.course:
        assumptions.append("An item's history begins at its first row.")
    if schema.relationships:
        assumptions.append("The links between rows were fixed before treatment.")
    last = next(
        s for s in reversed(sequence.stages) if s.setting and s.setting.treatment == asked.treatments[0]
    )
    assert last.setting is not None
    own, *read = (
        Covariate(s.route, s.treatment.attribute, "detour") for s in (last.setting, *sequence.settings)
    )
    read += [c for stage in sequence.stages if stage.setting for c in (*stage.state, *stage.causes)]
    if asked.zero is None:
        for each in question.treatments:
            alone, before = replace(question, treatment=each.attribute), sequence.stages[0].causes
            refuse_unplaced_rows(model, alone, before)
            refuse_response_among_covariates(model, alone, before)
    treated = {each.attribute for each in (*question.treatments, *question.through)}
    return Plan(
        question,
        asked.model,
        question.response,
        None,
        last.setting.route,
        (),
        last.setting.route,
        tuple(asked.from_unit(last.setting, last.causes)),
        tuple(
            dict.fromkeys(
                replace(c, role="detour") if c.attribute in treated else c for c in read if c != own
            )
        ),
        None,
        clusters.clusters(schema, question.treatment.owner, affected),
        clusters.networks(schema, question.treatment.owner),
        tuple(each.attribute.name for each in question.through),
        (*assumptions, LEAVING),
        zero=asked.zero,
        sequence=sequence,
    )


def _by_formula(asked: Intervention, affected: set[Attribute]) -> Plan | None:
    """For treatments at one step whose back doors stay open."""
    model, question = asked.model, asked.question
    if not question.joint or question.course or asked.span or asked.zero:
        return None
    own = next(each.route for each in asked.settings if each.treatment == asked.treatments[0])
    groupings = clusters.clusters(model.schema, question.treatment.owner, affected)
    plan = Plan(question, model, question.response, None, own, (), own, (), (), None, groupings, (), (), ())
    selected = frozenset(name for _, name in asked.conditioned)
    t = asked.node(asked.treatments[0])
    counting = by_formula(Blocked(plan, asked.classes, t, asked.y, selected, asked.hidden, sequential_plan))
    return following(plan, counting) if counting else None


def _with_direct_effects(asked: Intervention, treatments: Iterable[Treatment]) -> Intervention:
    model, question, owner = asked.model, asked.question, asked.owner
    direct = (
        Rule(question.response, t.attribute.in_graph, next(iter(step_back(owner, t.lag)), here(owner)))
        for t in treatments
    )
    return Intervention.of(replace(model, rules=(*model.rules, *direct)), question)


def leaving(plan: Plan, earlier: Plan | None) -> Sequence:
    """The stages of one treatment with a lag. Each holds all that the plan reads at the treatment's step, `earlier`."""
    asked = Intervention.of(plan.model, plan.question)
    if asked.y not in asked.affected:  # As for a negative control.
        asked = _with_direct_effects(asked, asked.treatments)
    sequence, back = staging.sequence(asked, checked=False), step_back(asked.owner, plan.question.lag)
    known = []
    if earlier:
        known = [Covariate(route, plan.treatment, "predictor") for route in earlier.exposures]
        known += [*earlier.covariates, *(c for each in earlier.detours for c in each.covariates)]
    read = [
        each
        if is_lasting(plan.model.schema, asked.owner, each.route)
        else replace(each, route=(*back, *each.route))
        for each in known
    ]
    stages = (
        replace(
            stage,
            state=tuple(dict.fromkeys((*read, *stage.state))),
            causes=tuple(dict.fromkeys((*read, *stage.causes))),
        )
        for stage in sequence.stages
    )
    return replace(sequence, stages=tuple(stages), past=())


def _refuse_unbuilt(model: Model, question: Question) -> None:
    clause = "FOR" if question.course else "THROUGH" if question.through else "a joint treatment"
    on_rows = selection.conditions_on_rows(question)
    others = {
        f"AMONG {question.among}": question.among,
        "WHEN": question.peers or question.versus,
        "LANDMARK": question.landmark,
        "a condition on the treatment": selection.compared_arms(question),
        f"a WHERE or BY on the rows under {question.response.name}": on_rows,
    }
    for name in filter(others.get, others):
        raise ModelError(f"causaldb cannot answer a question with both {clause} and {name}. Leave one out.")
    if question.course and question.course.steps > MAX_STEPS:
        raise ModelError(
            f"A course has at most {MAX_STEPS} steps. Make the steps longer, or ask FOR {MAX_STEPS} STEPS."
        )
    for each in (*question.treatments, *question.through):
        refuse_unreadable(replace(question, treatment=each.attribute, lag=each.lag), question.response)
    if question.course and not model.schema.is_timed(question.response.owner):
        raise ModelError(
            f"A course ends at the response's step, and {question.response.owner} has no TIME. Ask about a "
            f"response of {question.treatment.owner}."
        )
    if question.response.event:
        _refuse_event(model, question)


def _refuse_event(model: Model, question: Question) -> None:
    schema, response = model.schema, question.response
    assert response.event is not None
    if question.horizon:
        raise ModelError(
            f"The course says how long {response.name} is waited for. Leave out WITHIN {question.horizon}."
        )
    if not schema.item_class(response.owner).key:
        raise ModelError(f"An event under a course needs items to follow. Give {response.owner} a KEY.")
    time = schema.attribute(response.owner, str(schema.entity(response.owner).time))
    is_date = (
        kind_of(response.event.at, lambda column: model.attribute(response.owner, column.name)) == "time"
    )
    if time.kind == "text" or (time.kind and is_date != (time.kind == "time")):
        raise ModelError(
            f"Under a course, {response.name} is placed among the steps by its time. Its AT and the TIME {time.name} "
            "must both be numbers or both be dates."
        )
