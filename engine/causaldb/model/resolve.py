"""A model's statements as a schema and rules, with or without a database to say what the columns are."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, cast, get_args

from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model import definitions, linking, marks
from causaldb.model.aggregates import (
    aggregated,
    counted_variable,
    declare_date,
    function_of,
    in_order,
    with_causes,
)
from causaldb.model.attributes import class_read, compute, declare, owner_of, read_expression
from causaldb.model.body import Body, read_body, read_conditions
from causaldb.model.catalog import Catalog
from causaldb.model.classes import read_classes
from causaldb.model.dates import date_of, earlier
from causaldb.model.events import check_event, declare_event, define_event
from causaldb.model.expressions import expression
from causaldb.model.path import Semantics
from causaldb.model.pattern import determined
from causaldb.model.rule import Aggregate, Rule, call
from causaldb.model.schema import Attribute, Schema
from causaldb.model.scope import Scope, Undecided, one_of, split_aggregate
from causaldb.model.syntax import ModelText, RuleText, Term, VariableText
from causaldb.model.tokens import Token, quote, spell
from causaldb.model.traversal import path_pattern, pattern_path, turned

_DATING = ("TIME_OF", "BEFORE", "AFTER")


class Resolved(NamedTuple):
    schema: Schema
    rules: tuple[Rule, ...]
    semantics: Semantics
    unresolved: tuple[str, ...]
    unoriented: tuple[Rule, ...] = ()


def resolve(text: ModelText, semantics: Semantics, catalog: Catalog | None) -> Resolved:
    semantics = _semantics(text.semantics, semantics)
    text = replace(text, rules=[with_causes(written) for written in text.rules])
    try:
        scope = read_classes(text, semantics, catalog)
    except Undecided as doubt:
        _check_sql(text)
        return Resolved(Schema(()), (), semantics, (str(doubt),))
    unresolved: list[str] = []
    rules: list[Rule] = []
    unoriented: list[Rule] = []
    try:
        for each in text.attributes:
            declare(scope, each)
        _learn(scope, text)
        functions = _declare_aggregates(scope, text.rules)
        for event in text.events:
            declare_event(scope, event)
        for marked in text.marks:
            marks.mark(scope, marked)
        marks.mark_classes(scope, text.classes)
        # A computed attribute has the date of what it reads, so those that ask for a date come last.
        for each in sorted(
            text.attributes, key=lambda each: any(t.keyword in _DATING for t in each.expression)
        ):
            if each.expression:
                compute(scope, each)
        for event in text.events:
            define_event(scope, event)
    except Undecided as doubt:
        return Resolved(scope.finished(), (), semantics, (str(doubt),))
    for index, written in enumerate(text.rules):
        try:
            if written.unoriented:
                unoriented += _reversible(scope, written)
            else:
                for rule in _rules(scope, written, functions.get(index)):
                    rules += _timed(scope, rule, written.effect.name)
        except Undecided as doubt:
            unresolved.append(str(doubt))
    rules = list(dict.fromkeys([*rules, *scope.derived]))
    definitions.settle(scope, rules, scope.places, catalog)
    for line in text.classes:
        marks.check_class(scope, line)
    for marked in text.marks:
        marks.check_mark(scope, marked, rules)
    # Only now is it known which aggregates and computed attributes are text.
    for event in text.events:
        define_event(scope, event)
    for event in text.events:
        check_event(scope, event)
    schema = scope.finished()
    final = {attribute: attribute for attribute in schema.attributes}
    stated, doubted = (
        tuple(replace(rule, effect=final[rule.effect], cause=final[rule.cause]) for rule in some)
        for some in (rules, unoriented)
    )
    return Resolved(schema, stated, semantics, tuple(unresolved), _unsettled(doubted, stated, schema))


def _reversible(scope: Scope, written: RuleText) -> list[Rule]:
    rules = _rules(scope, written, None)
    if any(rule.path is None or any(stop.lag for stop in rule.path.stops) for rule in rules):
        raise written.effect.name.error(
            "An UNORIENTED rule could run either way, so it is one chain of atoms, with no lag and no condition."
        )
    return rules


def _unsettled(doubted: Sequence[Rule], stated: Sequence[Rule], schema: Schema) -> tuple[Rule, ...]:
    """A rule that states a dependency, either way round, settles it."""
    known = {rule.dependency for rule in stated}
    return tuple(
        rule
        for rule in dict.fromkeys(doubted)
        if rule.dependency and known.isdisjoint([rule.dependency, turned(rule.dependency, schema)])
    )


def _semantics(written: Sequence[Token], given: str) -> Semantics:
    names = get_args(Semantics)
    if given not in names:
        raise ModelError(f"semantics is {one_of(map(repr, names))}, not {given!r}.")
    for token in written:
        if token.folded not in names or token.folded != written[0].folded:
            raise token.error(f"A model has one SEMANTICS, {one_of(map(repr, names))}.")
    return cast(Semantics, written[0].folded if written else given)


def _check_sql(text: ModelText) -> None:
    conditions = [tokens for rule in text.rules for tokens in rule.where]
    times = [tokens for event in text.events for tokens in event.parts]
    for tokens in filter(None, [*(each.expression for each in text.attributes), *conditions, *times]):
        expression(tokens, lambda term: True)


def _body(scope: Scope, written: RuleText) -> Body:
    assert isinstance(written.effect, Term)
    causes = [cause for cause in written.causes if isinstance(cause, Term) and not counted_variable(written)]
    return read_body(scope, written.effect, causes, written.where)


def _learn(scope: Scope, text: ModelText) -> None:
    """Without a database, a rule whose atoms give a variable's class shows whose attribute a name is."""
    if not scope.open_columns:
        return

    def note(owner: str, name: Token) -> None:
        if not split_aggregate(name.value) and name.folded not in defined:
            scope.attribute(owner, name)

    defined = {rule.effect.name.folded for rule in text.rules if rule.function}
    for declared in text.declared:
        note(owner_of(scope, declared), declared.name)
    computed = [(each.term, each.expression) for each in text.attributes if each.expression]
    for declared, tokens in [*computed, *((each.term, part) for each in text.events for part in each.parts)]:
        for term in read_expression(scope, declared, tokens).terms.values():
            note(class_read(scope, owner_of(scope, declared), term), term.name)
    waiting, before = sorted(text.rules, key=lambda rule: not rule.where), None
    while len(waiting) != before:
        before, pending, waiting = len(waiting), waiting, []
        for written in pending:
            try:
                for owner, name in _mentions(scope, written):
                    note(owner, name)
            except Undecided:
                waiting.append(written)


def _mentions(scope: Scope, written: RuleText) -> list[tuple[str, Token]]:
    """The attributes that a rule names, each with its class."""
    named = (written.effect, *written.causes)
    if isinstance(written.causes[0], VariableText):
        return [
            (scope.path(each.stops).terminal, each.name) for each in named if isinstance(each, VariableText)
        ]
    body = _body(scope, written)
    terms = [each for each in named if isinstance(each, Term)]
    terms += [each.term(column) for each, _ in body.unread for column in each.tree.find_all(exp.Column)]
    return [(body.node(term).cls, term.name) for term in terms if term.arguments or len(body.nodes()) == 1]


def _head_class(scope: Scope, written: RuleText) -> str:
    first = written.causes[0]
    if isinstance(first, VariableText):
        return scope.path(first.stops).perspective
    return _body(scope, written).head.cls


def _declare_aggregates(scope: Scope, rules: Sequence[RuleText]) -> dict[int, Aggregate]:
    """Declares the defined aggregates before any rule uses them. Gives their functions, by rule."""
    functions, places = {}, scope.places
    for index, written in enumerate(rules):
        if written.unoriented or (function := function_of(written)) is None:
            continue
        name = written.effect.name
        _refuse_unlinked(written)
        with suppress(Undecided):
            owner = _head_class(scope, written)
            before = scope.find(owner, name.value)
            if before and before in places and (written.function or not before.latent):
                twice = f"{before} is already defined, on line {places[before].line}."
                raise name.error(twice) if written.function else scope.doubt(name, twice)
            if before and before.kind and written.function:
                raise name.error(
                    f"{owner} already has a column {before.name}. Give the aggregate another name."
                )
            if written.function or not (before or _is_local(written)):
                places[scope.add(before or Attribute(owner, name.value))] = name
                functions[index] = function
                if function in ("FIRST", "LAST"):
                    declare_date(scope, scope.named(owner, name.value), written)
    return functions


def _refuse_unlinked(written: RuleText) -> None:
    effect, cause = written.effect, written.causes[0]
    if written.function and not written.where and isinstance(effect, Term) and isinstance(cause, Term):
        ends = [argument.value for term in (cause, effect) for argument in term.arguments]
        if len({each.casefold() for each in ends}) == len(ends) == 2 and effect.arguments and cause.arguments:
            raise effect.name.error(
                f"Nothing says which rows {effect} is taken over. Add WHERE and the relationship that links them, "
                f"as in WHERE Link({', '.join(ends)})."
            )


def _is_local(written: RuleText) -> bool:
    """Whether a rule's one cause is of the effect's own item, as in `MAX_Temp[D] <= Temp[D]`."""
    effect, cause = written.effect, written.causes[0]
    if isinstance(cause, VariableText) or isinstance(effect, VariableText):
        return isinstance(cause, VariableText) and len(cause.stops) == 1 and not cause.stops[0].lag
    return not cause.lag and [a.folded for a in cause.arguments] in ([], [a.folded for a in effect.arguments])


def _rules(scope: Scope, written: RuleText, function: Aggregate | None) -> list[Rule]:
    effect, first = written.effect, written.causes[0]
    if isinstance(first, VariableText):
        return [path_rule(scope, written, first, function)]
    assert isinstance(effect, Term)
    if effect.lag:
        raise linking.future(effect.name)
    body = _body(scope, written)
    if written.function and function is None:
        raise scope.doubt(effect.name, f"The class of {effect} is not known.")
    causes = [cause for cause in written.causes if isinstance(cause, Term)]
    head = body.reading(effect).attribute
    readings = [aggregated(body, written)] if written.function else [body.reading(cause) for cause in causes]
    read_conditions(body)
    parts = linking.split(body, [reading.node for reading in readings])
    rules, line = [], effect.name.line
    for cause, (node, lag, attribute) in zip(causes, readings, strict=False):
        pattern = linking.pattern(body, parts[node], body.head, node, lag)
        _check_itself(head, attribute, pattern.tail, cause.name)
        text = f"{effect} <= {cause}"
        if written.function and function:
            text = f"{effect} = {call(function, spell(written.argument) or cause)}"
        text += f" WHERE {pattern.text}" if pattern.text else ""
        path = pattern_path(pattern, scope.schema, scope.semantics)
        rules.append(Rule(head, attribute, pattern, function, path, line, text))
    return rules


def _timed(scope: Scope, rule: Rule, where: Token) -> list[Rule]:
    """A cause comes before its effect, so a rule between dated things reads only the earlier of a set of rows."""
    if rule.aggregate:
        return in_order(scope, rule, where)
    cause, effect = (date_of(scope.schema, each, scope.named) for each in (rule.cause, rule.effect))
    pattern = rule.pattern
    if (
        not (cause and effect)
        or pattern.bridge_burning
        or pattern.tail in determined(scope.schema, pattern, [0])
    ):
        return [rule]
    return [replace(rule, pattern=earlier(pattern, pattern.tail, cause, [0], effect), path=None)]


def _check_itself(effect: Attribute, cause: Attribute, tail: int, where: Token) -> None:
    if effect == cause and tail == 0:
        raise where.error(f"{effect} cannot cause itself: that is a cycle. For its earlier value, add @-1.")


def path_rule(scope: Scope, written: RuleText, cause: VariableText, function: Aggregate | None) -> Rule:
    effect, path = written.effect, scope.path(cause.stops)
    if written.where:
        raise written.where[0][0].error("A path takes no WHERE. Write the rule with atoms.")
    if isinstance(effect, VariableText):
        start = effect.stops[0]
        if len(effect.stops) > 1 or scope.item_class(start.name) != path.perspective:
            raise start.name.error(
                f"The effect is an attribute of the class that the cause's path starts from: "
                f"[{quote(path.perspective)}].{effect.name}."
            )
    if (effect.stops[0].lag if isinstance(effect, VariableText) else effect.lag) or min(
        s.lag for s in path.stops
    ) < 0:
        raise linking.future(effect.name)
    timed = [stop.lag for stop in path.stops if scope.schema.is_timed(stop.cls)]
    if min(timed, default=0) > 0:
        raise scope.untimed(cause.stops[0].name, path.perspective)
    head, attribute = (
        scope.attribute(path.perspective, effect.name),
        scope.attribute(path.terminal, cause.name),
    )
    _check_itself(head, attribute, path.hops, cause.name)
    text = f"{effect} = {call(function, cause)}" if written.function and function else f"{cause} -> {effect}"
    pattern = path_pattern(path, scope.schema, scope.semantics)
    return Rule(head, attribute, pattern, function, path, effect.name.line, text)
