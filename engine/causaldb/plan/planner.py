"""Model + question -> plan."""

from contextlib import suppress
from dataclasses import replace
from functools import partial

from causaldb.errors import ModelError, NotIdentifiable
from causaldb.model.dates import date_of
from causaldb.model.model import Model
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute, Schema
from causaldb.plan import clusters, selection
from causaldb.plan.adjustment import Adjustment, Border, adjustment, causal_routes
from causaldb.plan.advice import unblocked
from causaldb.plan.class_graph import ClassGraph, class_graph, node, sources
from causaldb.plan.covariates import carriers, detect, has_no_window, with_dates
from causaldb.plan.detours import Blocked, detoured
from causaldb.plan.edges import digraph
from causaldb.plan.landmark import at_landmark
from causaldb.plan.panel import across_steps, panel_plan
from causaldb.plan.plan import Cluster, Plan
from causaldb.plan.refusals import (
    disguises,
    refuse_affected_conditions,
    refuse_feedback,
    refuse_response_among_covariates,
    refuse_unoriented,
    refuse_unreadable,
    refuse_untraced,
    refuse_without_path,
)
from causaldb.plan.route import (
    Route,
    extend,
    here,
    hops,
    is_to_one,
    lag,
    moves,
    step_back,
)
from causaldb.plan.sequential import sequential_plan
from causaldb.plan.threshold import threshold_plan
from causaldb.plan.time_zero import made_of, time_zero
from causaldb.plan.timing import refuse_errors_of_time, refuse_late_nodes, refuse_unplaced_rows
from causaldb.plan.totals import as_one_response
from causaldb.plan.unbuilt import refuse_unbuilt

MAX_PEER_KINDS = 8


def make_plan(model: Model, question: Question, *, detours: bool = True) -> Plan:
    """Raises NotIdentifiable if no adjustment gives the effect, nor any of the `detours`."""
    refuse_unbuilt(model, question)
    question = as_one_response(question)
    model = across_steps(model.asked(question), question)
    if question.sequential:
        return sequential_plan(model, question)
    if question.landmark:
        model, question = at_landmark(model, question)
    plain = partial(_planned, rollup=None, detours=False)
    if question.near:
        return threshold_plan(model, question, plain)
    if detours and (panel := panel_plan(model, question, plain)):
        return panel
    rollup = _rollup(model, question)
    # A detour's stages, which are planned without detours, must all keep to the same rows.
    if rollup and rollup.aggregate == "SUM" and detours and not selection.conditions_on_rows(question):
        # A treatment of the unit alone may have changed how many rows it has, which only its own sum shows.
        with suppress(NotIdentifiable):
            whole = _planned(model, question, None, False)
            if whole.own is not None and not whole.peers:
                return whole
    try:
        return _planned(model, question, rollup, detours)
    except NotIdentifiable as refusal:
        refusal.args = (f"{refusal}{unblocked(model, question, refusal.measure) if detours else ''}",)
        raise


def unrolled_plan(plan: Plan) -> Plan | None:
    """For an average or a sum: the plan that takes it as one value of its unit, if there is one."""
    question = plan.question
    if selection.conditions_on_rows(question):
        return None
    with suppress(NotIdentifiable, ModelError):
        return _planned(plan.model, question, None, True)
    return None


def _planned(model: Model, question: Question, rollup: Rule | None, detours: bool) -> Plan:
    schema, treatment = model.schema, question.treatment.in_graph
    outcome = rollup.cause if rollup else question.response
    refuse_unreadable(question, outcome)
    zero = time_zero(model, question.timed_by or treatment, question.response.owner)
    selected, compared = (
        list(selection.selected(model, question, rollup, zero)),
        selection.compared_arms(question),
    )
    if question.timed_by is None:
        refuse_errors_of_time(model, question, [attribute for _, attribute in selected])
        question = replace(question, timed_by=zero.treatment) if zero else question
    assumptions = ["The rules name every common cause of the treatment and the response."]
    if treatment.randomized:
        assumptions = [f"{treatment.name} was assigned at random, within any strata that its rules name."]
    if treatment != question.treatment:
        assumptions.append(f"{treatment.name} acts only through {question.treatment.name}.")

    def graph_of(model: Model) -> ClassGraph:
        asked = [treatment, outcome, question.response, *(attribute for _, attribute in selected)]
        depth = max([question.lag, *(lag(route) for route, _ in selected)])
        return class_graph(
            model, asked, depth, not schema.is_timed(outcome.owner), treatment, zero, question.response
        )

    classes, t, y = graph_of(model), node(model, treatment, question.lag), node(model, outcome)
    required = frozenset(
        classes.read_through(node(model, each, lag(way)), is_to_one(schema, way)) for way, each in selected
    )
    refuse_unoriented(model, classes, t, y, required)
    refuse_feedback(model, classes, t, y)
    refuse_untraced(classes, t, y)
    refuse_late_nodes(classes, t)
    if y not in classes.graph.descendants(t):
        refuse_without_path(model, classes, question, outcome)
        direct = Rule(
            outcome, treatment, next(iter(step_back(outcome.owner, question.lag)), here(outcome.owner))
        )
        model = replace(model, rules=(*model.rules, direct))
        classes = graph_of(model)
        refuse_unoriented(model, classes, t, y, required)
        assumptions.append(
            f"No rule lets {t} affect {y}, so the model expects zero. A direct effect is allowed for."
        )
    refuse_affected_conditions(model, classes, question, t, y, required)

    own, peers = _exposures(schema, question, outcome, causal_routes(schema, classes, t, y))
    if compared and (peers or own is None):
        raise ModelError(
            f"The question keeps to some levels of {t}, but each response is reached by several treated units, which "
            "may have any. Leave that condition out."
        )
    refusal = None
    try:
        adjusting, within = _adjust(model, classes, t, y, required, comparable=own is not None and not peers)
    except NotIdentifiable as error:
        if not detours or compared:
            raise
        refusal, adjusting, within = error, Adjustment(Border((), True), Border((), True), frozenset()), None
    causes, covariates = detect(
        schema, classes, adjusting, own, peers, selected, _doubtful_parts(model, classes, t, y)
    )
    causes, covariates = (with_dates(model, zero, each) for each in (causes, covariates))
    if zero is None and date_of(schema, treatment, model.attribute):
        # A response with many dated treatments has no one time zero. Dated rows then serve only as their causes.
        covariates = tuple(
            c
            for c in covariates
            if not (has_no_window(model, c) and adjusting.confounders.closed) or c.route in peers
        )
    elif zero is None:
        refuse_unplaced_rows(model, question, covariates)
        refuse_response_among_covariates(model, question, covariates)
    unit_own = _unit_own(schema, question, rollup, own, peers)
    if schema.relationships:
        assumptions.append("The links between rows were fixed before treatment.")
    if zero:
        assumptions.append(
            f"Time zero is the date of {zero.treatment.name}. Only rows from before it are adjusted for."
        )
    if peers:
        assumptions.append("Treated units of one kind act through the share of them that is treated.")
    affected = {
        classes.attributes[name] for name in classes.graph.descendants(t) if name in classes.attributes
    }
    plan = Plan(
        question,
        model,
        outcome,
        rollup,
        own,
        peers,
        unit_own,
        causes,
        covariates,
        within,
        clusters.clusters(schema, treatment.owner, affected),
        clusters.networks(schema, treatment.owner),
        _shown_mediators(model, classes, adjusting, outcome),
        tuple(assumptions),
        carriers=carriers(schema, classes, adjusting, y),
        zero=zero,
        compared=compared,
    )
    if refusal is None:
        return plan
    hidden = classes.graph.latent | disguises(model, classes, t)
    return detoured(
        Blocked(plan, classes, t, y, required, hidden, partial(make_plan, detours=False)), refusal
    )


def _doubtful_parts(model: Model, classes: ClassGraph, t: str, y: str) -> set[Attribute]:
    """What a response with rules of its own is computed from, where only other items' values cause the treatment."""
    outcome = classes.attributes[y]
    if not any(rule.effect == outcome and not rule.aggregate for rule in model.rules):
        return set()
    local = [
        e
        for edges in classes.into.values()
        for e in edges
        if e.pattern and is_to_one(model.schema, (e.pattern,))
    ]
    elsewhere = classes.graph.ancestors(t) - digraph(local, [t]).ancestors(t)
    return {each for each in made_of(model, outcome) if node(model, each) in elsewhere}


def _shown_mediators(
    model: Model, classes: ClassGraph, adjusting: Adjustment, outcome: Attribute
) -> tuple[str, ...]:
    """Those that rules name. Not a key by which rows are counted, nor what the response is just another form of."""
    named = {each for rule in model.rules if not rule.aggregate for each in (rule.effect, rule.cause)}
    named -= {*sources(model, outcome)} if len(outcome.reads) == 1 or outcome.event else set()
    return tuple(name for name in sorted(adjusting.mediators) if classes.attributes.get(name) in named)


def _rollup(model: Model, question: Question) -> Rule | None:
    """An average or a sum is estimated on the rows under it, unless it has stated causes of its own."""
    rules = [rule for rule in model.rules if rule.effect == question.response]
    if (
        len(rules) == 1
        and rules[0].aggregate in ("AVG", "SUM")
        and rules[0].cause != question.treatment.in_graph
    ):
        return rules[0]
    if selection.conditions_on_rows(question):
        raise ModelError(
            f"WHERE and BY can speak of the rows under an average or a sum, but not of those under "
            f"{question.response}. Put the condition in the rule that defines it."
        )
    return None


def _exposures(
    schema: Schema, question: Question, outcome: Attribute, routes: list[Route]
) -> tuple[Route | None, tuple[Route, ...]]:
    single = list(dict.fromkeys(moves(route) for route in routes if is_to_one(schema, route)))
    if outcome.owner == question.treatment.owner:
        own: Route | None = step_back(outcome.owner, question.lag)
    else:
        own = single[0] if len(single) == 1 else None
    peers = tuple(route for route in routes if own is None or not _same(moves(route), own))
    if len(peers) > MAX_PEER_KINDS:
        raise ModelError(f"The rules give {len(peers)} kinds of peer, and the limit is {MAX_PEER_KINDS}.")
    return own, peers


def _same(route: Route, own: Route) -> bool:
    """Two steps back, taken one by one, are one step of two."""
    stepping = all(hop.steps and len(hop.items) == 2 for hop in (*route, *own))
    return route == own or (stepping and lag(route) == lag(own))


def _unit_own(
    schema: Schema, question: Question, rollup: Rule | None, own: Route | None, peers: tuple[Route, ...]
) -> Route | None:
    if rollup is None:
        return own
    if question.response.owner == question.treatment.owner:
        return step_back(question.response.owner, question.lag)
    down = hops(schema, rollup.pattern)
    routes = {moves(extend(schema, down, *route)) for route in (*peers, *([] if own is None else [own]))}
    single = [route for route in routes if is_to_one(schema, route)]
    return single[0] if len(single) == 1 else None


def _adjust(
    model: Model, classes: ClassGraph, t: str, y: str, required: frozenset[str], comparable: bool
) -> tuple[Adjustment, Cluster | None]:
    """An adjustment on recorded attributes or, failing that, one that compares within a parent."""
    schema, treatment = model.schema, classes.attributes[t]
    hidden = classes.graph.latent | disguises(model, classes, t)
    try:
        return adjustment(schema, classes, t, y, required=required, hidden=hidden), None
    except NotIdentifiable as error:
        refusal = error
    for route, parent in reversed(clusters.parents(schema, treatment.owner).items()):
        above = {parent, *clusters.parents(schema, parent).values()}
        held = {
            name for name in hidden if name in classes.attributes and classes.attributes[name].owner in above
        }
        try:
            adjusting = adjustment(schema, classes, t, y, required=required, hidden=hidden - held)
        except NotIdentifiable:
            continue
        latents = [way for way, name in adjusting.confounders.items if name in held]
        if not adjusting.confounders.closed or not all(_stays_within(schema, way, route) for way in latents):
            continue
        past = [
            name
            for name in classes.graph.ancestors([t, y]) - {y}
            if classes.attributes.get(name) == classes.attributes[y]
        ]
        if comparable and not past:
            return adjusting, clusters.whole(schema, route, parent)
        obstacle = (
            "earlier outcomes are among the causes" if past else "treatments reach more than their own unit"
        )
        raise NotIdentifiable(
            f"{refusal} Comparing within each {parent} would not do, because {obstacle}.",
            path=refusal.path,
            measure=refusal.measure,
        )
    raise refusal


def _stays_within(schema: Schema, way: Route, to_parent: Route) -> bool:
    """Whether all the units of one parent share the item at the end of a route."""
    rest = tuple(hop for hop in moves(way) if not hop.steps)
    return rest[: len(to_parent)] == to_parent and is_to_one(schema, rest)
