"""Questions, read against a model."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import cast

from causaldb.errors import ModelError
from causaldb.model import linking
from causaldb.model.body import Body, Reading, read_body, read_conditions
from causaldb.model.events import check_horizon
from causaldb.model.expressions import bracketed_terms
from causaldb.model.model import Model
from causaldb.model.operands import Operand, operand_reading, ratio_of_totals, read_operand, with_variables
from causaldb.model.parser import level_of, read
from causaldb.model.question import Course, Grouping, Question, Threshold, Treatment
from causaldb.model.reading import scope_of
from causaldb.model.schema import Attribute, Level
from causaldb.model.scope import Scope
from causaldb.model.selections import link_grouping, link_to_parent, scopes
from causaldb.model.syntax import LevelsText, QuestionText, Sql
from causaldb.model.tokens import spell, term_end, tokenize

MAX_DOSES = 1000


def parse_question(text: str, model: Model) -> Question:
    first, *others = parse_questions(text, model)
    if others:
        raise ModelError(
            f"An effect has one response, and this question has {len(others) + 1}. Ask it as a scorecard, "
            f"or about one at a time: {first}"
        )
    return first


def parse_questions(text: str, model: Model) -> tuple[Question, ...]:
    """A question for each response, as in `Revenue[U], Orders[U] <= Variant[U] FROM 'control' TO EACH?`."""
    written: QuestionText = read(text, "question")
    tokens = [token for token in tokenize(text) if token.kind != "newline" and token.text != ";"]
    rest = [token for token in tokens if token.start > written.responses[-1][-1].start]
    if len(written.responses) == 1:
        return (_question(spell(tokens), written.responses[0], written, model),)
    asked = (_question(f"{spell(each)} {spell(rest)}", each, written, model) for each in written.responses)
    return tuple(dict.fromkeys(asked))


def _question(text: str, response_text: Sql, written: QuestionText, model: Model) -> Question:
    scope = scope_of(model)
    scope.in_rules = {attribute for rule in model.rules for attribute in (rule.effect, rule.cause)}
    totals = [read_operand(scope, each) for each in ratio_of_totals(response_text) or [response_text]]
    held = scope.owners(totals[0].first.name.value)

    def operands(texts: Iterable[Sql]) -> list[Operand]:
        return [with_variables(scope, read_operand(scope, each), held) for each in texts]

    treated, mediating = operands(each.operand for each in written.treatments), operands(written.through)
    levels = written.treatments[0].levels
    regimes = operands(each for each in (levels or ())[:2] if isinstance(each, tuple))
    running, cutoff = _threshold(written.near)
    grouped = [read_operand(scope, each) for each in (*written.by, *running)]
    everything = [*totals, *treated, *mediating, *regimes, *grouped]
    terms = [term for operand in everything for term in operand.terms.values()]
    body = read_body(scope, terms[0], terms[1:], written.where)
    _add_variables(body, grouped)
    response, *below = (operand_reading(body, each) for each in totals)
    body.head = response.node
    treatments = [operand_reading(body, each, stands_in=True) for each in treated]
    mediators = [operand_reading(body, each, stands_in=True) for each in mediating]
    by = [operand_reading(body, each) for each in grouped]
    conditions = [_regime(body, each, treatments[0]) for each in regimes]
    read_conditions(body)
    _check_roles(scope, [response, *below], totals, [*treatments, *mediators], [*treated, *mediating])
    _check_levels(scope, written, treatments[0])
    check_horizon(scope, response.attribute, written.within, written.steps is not None, totals[0].where)

    rules = (*model.rules, *scope.derived)
    definition = next((rule for rule in rules if rule.aggregate and rule.effect == response.attribute), None)
    for reading in (*treatments, *mediators):
        link_to_parent(body, body.head, reading.node)
    for reading in by:
        link_grouping(body, reading.node, definition)
    free = {reading.node for reading in (*treatments, *mediators)}
    selections, row_selections, groupings = scopes(body, free, by, definition)
    first, *joint = (
        Treatment(reading.attribute, reading.lag, _fixed(each.levels))
        for reading, each in zip(treatments, written.treatments, strict=True)
    )
    stated = {*model.schema.attributes, *(rule.effect for rule in scope.derived)}
    return Question(
        text,
        response.attribute,
        first.attribute,
        first.lag,
        first.levels,
        written.when,
        written.versus,
        selections,
        row_selections,
        tuple(dict.fromkeys(groupings[: len(written.by)])),
        written.among,
        tuple(scope.derived),
        attributes=tuple(each for each in scope.attributes() if each not in stated),
        step=levels.step if levels else None,
        each_against=cast(Level, levels.start) if levels and levels.end is None else None,
        joint=tuple(joint),
        through=tuple(Treatment(reading.attribute, reading.lag) for reading in mediators),
        denominator=below[0].attribute if below else None,
        course=_course(written.steps, levels, conditions),
        near=_near(groupings[-1], cutoff, grouped[-1]) if running else None,
        horizon=written.within,
        landmark=written.landmark,
        doubtful=_doubtful(body, model),
    )


def _add_variables(body: Body, grouped: Sequence[Operand]) -> None:
    """In `BY blind`, a bare name that one class has, and no variable yet, gets a variable of that class."""
    for term in (term for operand in grouped for term in operand.terms.values() if not term.arguments):
        owners = body.scope.owners(term.name.value)
        is_new = len(owners) == 1 and all(node.cls != owners[0] for node in body.nodes())
        if is_new and body.scope.schema.is_entity(owners[0]):
            body.classes[f"its {owners[0]}"] = owners[0]


def _threshold(tokens: Sql) -> tuple[list[Sql], float]:
    """The running variable of NEAR, if there is one, and its cutoff. Against a column it is the difference."""
    if not tokens:
        return [], 0.0
    depths = accumulate((token.kind == "open") - (token.kind == "close") for token in tokens)
    signs = [at for at, depth in enumerate(depths) if tokens[at].text == "=" and not depth]
    if len(signs) != 1 or signs[0] in (0, len(tokens) - 1):
        raise tokens[0].error(
            f"NEAR takes the running variable and its threshold, as in NEAR {tokens[0]} = 0."
        )
    left, right = tokens[: signs[0]], tokens[signs[0] + 1 :]
    if right[-1].kind == "number" and [token.text for token in right[:-1]] in ([], ["-"], ["+"]):
        return [left], float(level_of(right))
    minus = replace(tokens[signs[0]], text="-")
    if right[0].keyword == "DATE":  # Days from the threshold, also where the dates are stored with a time.
        opening, closing = ([*tokenize("CAST(x AS DATE)")][part] for part in (slice(2), slice(3, None)))
        return [(*opening, *left, *closing, minus, *right)], 0.0
    if term_end(right, 0) == len(right) or right[0].keyword == "TIMESTAMP":
        return [(*left, minus, *right)], 0.0
    raise right[0].error(
        f"A threshold is a number or an attribute. Write NEAR {spell(left)} - ({spell(right)}) = 0."
    )


def _near(running: Grouping, cutoff: float, operand: Operand) -> Threshold:
    attribute = running.attribute
    if attribute.kind not in (None, "integer", "real") or attribute.category:
        raise operand.where.error(
            f"The running variable of NEAR is a number, and {attribute} is not one. For a date, count days from "
            "the threshold, as in NEAR date_diff('day', DATE '2020-01-01', born) = 0."
        )
    if running.on_rows:
        raise operand.where.error(
            f"NEAR needs one {attribute} for each response unit, and not for each row under it."
        )
    return Threshold(attribute, running.pattern, cutoff)


def _regime(body: Body, operand: Operand, treatment: Reading) -> Attribute:
    """The condition in `TO (Cd4[P] < 350)`."""
    reading = operand_reading(body, operand)
    if reading.node != treatment.node or reading.lag:
        raise operand.where.error(
            f"A condition after FROM or TO reads the item that is treated, {body.show(treatment.node)}, at the step "
            "of each treatment, and so has no lag."
        )
    if reading.attribute.kind not in (None, "boolean"):
        raise operand.where.error(f"{spell(operand.tokens)} is not a condition, such as (Cd4[P] < 350).")
    if treatment.attribute.in_graph.name in (reading.attribute.name, *reading.attribute.reads):
        raise operand.where.error(f"The condition decides {treatment.attribute}, so it cannot read it.")
    return reading.attribute


def _fixed(levels: LevelsText | None) -> tuple[Level, Level] | None:
    if (
        levels is None
        or levels.end is None
        or isinstance(levels.start, tuple)
        or isinstance(levels.end, tuple)
    ):
        return None
    return levels.start, levels.end


def _course(steps: int | None, levels: LevelsText | None, conditions: Sequence[Attribute]) -> Course | None:
    if steps is None:
        return None
    waiting = iter(conditions)
    return Course(steps, *(next(waiting) if isinstance(each, tuple) else each for each in (levels or ())[:2]))


def _check_roles(
    scope: Scope,
    responses: Sequence[Reading],
    totals: Sequence[Operand],
    causes: Sequence[Reading],
    written: Sequence[Operand],
) -> None:
    response = responses[0]
    for reading, operand in zip(responses, totals, strict=True):
        if reading.lag:
            raise linking.future(operand.where)
        if reading.node != response.node or (len(responses) > 1 and reading.attribute.event):
            raise operand.where.error(
                "A ratio of totals sums two numbers of the same item, as in SUM(a[U]) / SUM(b[U])."
            )
    seen = set()
    for cause, operand in zip(causes, written, strict=True):
        attribute, where = cause.attribute.in_graph, operand.where
        if cause.lag < 0:
            raise linking.future(totals[0].where)
        for reading in (cause, response) if cause.lag else ():
            if not scope.schema.is_timed(reading.node.cls):
                raise scope.untimed(where, reading.node.cls)
        for each in (reading.attribute for reading in responses if not cause.lag):
            is_asked_alone = each not in scope.schema.attributes and each.reads == [attribute.name]
            if each == attribute or (is_asked_alone and each.owner == attribute.owner):
                raise where.error(f"{attribute} is both the response and the treatment.")
        if (attribute, cause.lag) in seen:
            raise where.error(f"{attribute} is named twice among the treatments and mediators.")
        seen.add((attribute, cause.lag))


def _check_levels(scope: Scope, written: QuestionText, treatment: Reading) -> None:
    for operand, levels in written.treatments:
        if levels is None:
            continue
        where, (start, end, step) = operand[0], levels
        is_dynamic = isinstance(start, tuple) or isinstance(end, tuple)
        if start == end:
            raise where.error("FROM and TO name the same level, so there is nothing to compare.")
        if len(written.treatments) > 1 and (is_dynamic or end is None or step):
            raise where.error(
                "Each of several treatments goes FROM one level TO another, with no STEP, EACH or condition."
            )
        if is_dynamic and (written.steps is None or end is None):
            raise where.error(
                "A condition after FROM or TO is a course against one other. Add FOR and its STEPS."
            )
        if step is None:
            continue
        if (
            isinstance(start, bool)
            or isinstance(end, bool)
            or not (isinstance(start, int | float) and isinstance(end, int | float))
        ):
            raise where.error("STEP is for doses, so FROM and TO take numbers.")
        if treatment.attribute.category or treatment.attribute.kind in ("text", "boolean"):
            raise where.error(f"STEP is for doses, and {treatment.attribute} holds labels. Leave STEP out.")
        if abs(end - start) / step > MAX_DOSES:
            raise where.error(
                f"A curve has at most {MAX_DOSES} steps. Use STEP {abs(end - start) / 20:g}, say."
            )
    if written.steps and not scope.schema.is_timed(treatment.node.cls):
        raise scope.untimed(written.treatments[0].operand[0], treatment.node.cls)


def _doubtful(body: Body, model: Model) -> tuple[tuple[str, str], ...]:
    """The variables that have a digit and are in no rule, as in `Score[s1]`."""
    schema = model.schema
    named = {
        name: text[1:-1].replace('""', '"') if text.startswith('"') else text
        for name, text in body.spelling.items()
        if any(map(str.isdigit, text)) and schema.is_entity(body.classes[name])
    }
    for rule in model.rules if named else ():
        for term, _ in bracketed_terms(tuple(tokenize(rule.text))):
            for argument in term.arguments:
                named.pop(argument.folded, None)
    return tuple((text, body.classes[name]) for name, text in named.items())
