"""What a question conditions on, by its WHERE and its BY."""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from causaldb.errors import ModelError
from causaldb.model.model import Model
from causaldb.model.pattern import Pattern, position
from causaldb.model.question import Question
from causaldb.model.rule import Rule
from causaldb.model.schema import Attribute
from causaldb.plan.class_graph import conditioned
from causaldb.plan.order import constants
from causaldb.plan.route import Route, bare, extend, here, hops, is_to_one, part, reverse
from causaldb.plan.time_zero import TimeZero, is_window
from causaldb.plan.timing import refuse_late_selection


def selected(
    model: Model, question: Question, rollup: Rule | None, zero: TimeZero | None
) -> Iterator[tuple[Route, Attribute]]:
    """The attributes that the question conditions on, with the routes to them from an outcome row."""
    schema, compared = model.schema, [condition for condition, _, _ in _tests_of_arms(question)]
    to_unit = hops(schema, reverse(schema, bare(rollup.pattern, rollup.pattern.tail))) if rollup else ()
    patterns: list[tuple[Route, Pattern]] = [((), pattern) for pattern in question.row_selections]
    patterns += [(to_unit, pattern) for pattern in question.selections]
    patterns += [((), reverse(schema, rollup.pattern))] if rollup else []
    for start, pattern in patterns:
        for attribute, at, condition in conditioned(model, pattern):
            if condition in compared and attribute == question.treatment:
                continue
            way = bare(pattern, at)
            if zero and pattern in question.selections:
                refuse_late_selection(zero, pattern, at, attribute, question.selections)
                windows = [each for each in pattern.conditions if is_window(model, pattern, each)]
                way = way if is_to_one(schema, (way,)) else replace(way, conditions=tuple(windows))
            yield extend(schema, start, way), attribute
    for by in question.by:
        if not is_to_one(schema, (by.pattern,)):
            raise ModelError(
                f"BY {by.attribute} needs one value for each {by.pattern.head_class}, and the model allows "
                "several. Mark the relationship ONCE, or group by an aggregate."
            )
        if zero and not by.on_rows:
            refuse_late_selection(zero, by.pattern, by.pattern.tail, by.attribute, question.selections)
        start = to_unit if by.pattern.head_class == question.response.owner else ()
        yield extend(schema, start, by.pattern), by.attribute


def conditions_on_rows(question: Question) -> bool:
    """Whether WHERE or BY speaks of the rows under an aggregated response."""
    return bool(question.row_selections) or any(by.on_rows for by in question.by)


def compared_arms(question: Question) -> Pattern | None:
    """For `WHERE drug IN ('a', 'b')`: the test that a treated unit got one of the levels compared."""
    tests = [
        part(replace(pattern, conditions=(test,)), at, at, [at])
        for test, pattern, at in _tests_of_arms(question)
    ]
    conditions = tuple(condition for test in tests for condition in test.conditions)
    return replace(here(question.treatment.owner), conditions=conditions) if tests else None


def _tests_of_arms(question: Question) -> Iterator[tuple[exp.Expr, Pattern, int]]:
    """The conditions that read the treatment alone, and that both of the levels compared meet."""
    levels = {float(each) if not isinstance(each, str) else each for each in question.levels or ()}
    for pattern in question.selections if levels else ():
        for condition in pattern.conditions:
            read = {(position(column), column.name) for column in condition.find_all(exp.Column)}
            at, name = min(read, default=(0, ""))
            is_treatment = (Attribute(pattern.items[at].cls, name), pattern.items[at].lag) == (
                question.treatment,
                question.lag,
            )
            if len(read) == 1 and is_treatment and all(_meets(condition, level) for level in levels):
                yield condition, pattern, at


def _meets(condition: exp.Expr, level: object) -> bool | None:
    """None unless the condition lists levels."""
    node = condition.unnest()
    if isinstance(node, exp.Not):
        inner = _meets(node.this, level)
        return None if inner is None else not inner
    if isinstance(node, exp.Or):
        parts = [_meets(each, level) for each in node.flatten()]
        return None if None in parts else any(parts)
    if isinstance(node, exp.EQ | exp.NEQ | exp.In) and isinstance(node.this, exp.Column) and constants(node):
        return (level in constants(node)) != isinstance(node, exp.NEQ)
    return None
