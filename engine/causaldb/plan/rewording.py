"""A question that cannot be answered -> the text of one that can."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, count, dropwhile, pairwise

from sqlglot import exp

from causaldb.model.expressions import DIALECT, spelled
from causaldb.model.model import Model
from causaldb.model.parser import read
from causaldb.model.question import Among, Level, Question, spell_level
from causaldb.model.schema import Attribute
from causaldb.model.tokens import Token, quote, tokenize

_CLAUSES = {"?", "WHERE", "BY", "FROM", "FOR", "THROUGH", "AMONG", "WITHIN", "WHEN", "NEAR", "LANDMARK"}


def with_steps(question: Question, steps: int) -> str:
    words = f"FOR {steps} STEP{'S' * (steps > 1)}"
    if question.course is None:
        return f"{question} {words}"
    return re.sub(r"\bFOR\s+\d+\s+STEPS?\b", words, question.text, flags=re.IGNORECASE)


def with_new_users(question: Question) -> str:
    """A course, for those who were untreated at the step before it."""
    assert question.course is not None
    name = quote(question.treatment.in_graph.name)
    written = re.search(rf"{re.escape(name)}\[[^\]]*\]", question.text, flags=re.IGNORECASE)
    level = question.levels[0] if question.levels else "no" if question.treatment.kind == "text" else 0
    untreated = (
        f"{written[0] if written else name}@-{question.lag + question.course.steps} = {spell_level(level)}"
    )
    return _with_condition(question.text, untreated)


def with_mediators(question: Question, further: Iterable[tuple[Attribute, int]]) -> str:
    """Each further one has its lag."""
    start, end = _mediators(question)
    written, owner = question.text[start:end], question.through[0].attribute.owner
    brackets = re.search(r"\[[^\]]*\]", written)
    added = dict.fromkeys(
        f", {quote(each.name)}{brackets[0] if brackets and each.owner == owner else ''}"
        + f"@-{lag}" * bool(lag)
        for each, lag in further
    )
    return question.text[:end] + "".join(added) + question.text[end:]


def with_treatments(question: Question) -> str:
    """With the mediators as further treatments."""
    start, end = _mediators(question)
    text = question.text[:start].rstrip()[: -len("THROUGH")].rstrip() + question.text[end:]
    clauses = (token.start for token in _outermost(text) if token.keyword in _CLAUSES - {"FROM"})
    at = len(text[: next(clauses, len(text))].rstrip())
    return f"{text[:at]}, {question.text[start:end]}{text[at:]}"


def with_response(question: Question, response: str, clauses: bool = True) -> str:
    """Another response takes the first one's variables, unless it has its own."""
    arrow = next(token for token in _outermost(question.text) if token.kind == "arrow")
    left, rest = question.text[: arrow.start].rstrip(), question.text[arrow.start :]
    if "[" not in response and left.endswith("]"):
        response += left[left.rindex("[") :]
    return f"{response} {rest if clauses else rest.partition('?')[0] + '?'}"


def with_response_test(question: Question, test: str) -> str:
    """With whether the response passes a test, such as `= 'good'`, in its place."""
    return _tested(question.text, [(read(question.text, "question").responses[0], test)])


def with_treatment_test(question: Question, test: str) -> str:
    """Likewise for the treatment, which then takes no FROM and TO."""
    tokens, text = _outermost(question.text), question.text
    for at in (at for at, token in enumerate(tokens) if token.keyword == "FROM" and question.levels):
        end = next((token.start for token in tokens[at + 1 :] if token.keyword in _CLAUSES), len(text))
        text = text[: tokens[at].start].rstrip() + " " * (text[end : end + 1] != "?") + text[end:]
        break
    return _tested(text.rstrip(), [(read(text, "question").treatments[0].operand, test)])


def with_group_tests(question: Question, tests: Mapping[int, str]) -> str:
    """Likewise for some of the attributes after BY, by their positions."""
    written = read(question.text, "question").by
    return _tested(question.text, [(written[at], test) for at, test in sorted(tests.items())])


def with_treatment_written_out(question: Question) -> str:
    """With a computed treatment's expression in place of its name."""
    assert question.treatment.expression is not None
    text, operand = question.text, read(question.text, "question").treatments[0].operand
    variables = text[operand[0].end : operand[-1].end]
    written = spelled(question.treatment.expression, lambda column: quote(column.name) + variables)
    return f"{text[: operand[0].start]}({written}){text[operand[-1].end :]}"


def near(model: Model, question: Question, running: Attribute, cutoff: float) -> str:
    """The question at a threshold of one of the treated unit's attributes, or its parent's."""
    head, tail = _halves(question)
    variable = _treated_variable(head)
    where = f"[{variable if variable and running.owner == question.treatment.owner else 'Running'}]"
    where *= bool(variable) or len(model.schema.classes) > 1
    return f"{head}? NEAR {quote(running.name)}{where} = {cutoff:.15g}{tail}"


def at_cutoff(question: Question, cutoff: float) -> str | None:
    """The question with another number after NEAR. None if its threshold is no number."""
    tokens = list(dropwhile(lambda token: token.keyword != "NEAR", tokenize(question.text)))
    written = list(dropwhile(lambda token: token.text != "=", tokens))[1:]
    number = next(dropwhile(lambda token: token.text in "+-", written))
    text = question.text
    return f"{text[: written[0].start]}{cutoff:.15g}{text[number.end :]}" if number.kind == "number" else None


def on_the_treated(question: Question, levels: Sequence[Level] | None = None, among: bool = True) -> str:
    """The question with other `levels`, and AMONG TREATED or among everyone."""
    head, tail = _halves(question)
    if levels:
        starts = [token.start for token in tokenize(head) if token.keyword == "FROM"]
        head = head[: starts[-1]].rstrip() if question.levels else head
        head += " FROM {} TO {}".format(
            *(f"{x:.15g}" if isinstance(x, float) else spell_level(x) for x in levels)
        )
    return f"{head}?{' AMONG TREATED' * among}{tail}"


def turned_round(question: Question) -> str:
    """The question about the end of a treatment."""
    return on_the_treated(question, (question.levels or (0, 1))[::-1])


def without_items(question: Question, key: str, values: Iterable[object]) -> str:
    """The question about the treated, less the treated units with these values of their key."""
    text, variable = on_the_treated(question), _treated_variable(_halves(question)[0])
    listed = ", ".join(exp.convert(value).sql(DIALECT) for value in values)
    condition = f"{quote(key)}{f'[{variable}]' if variable else ''} NOT IN ({listed})"
    return _with_condition(text, condition)


def with_variables(question: Question, classes: Mapping[str, str]) -> str:
    """With an unused variable in place of each of these names, from the initial of its class."""
    tokens, text = list(tokenize(question.text)), question.text
    taken, variables = {token.folded for token in tokens}, {}
    for name, cls in classes.items():
        letter = cls[0].upper() if cls[0].isalpha() else "X"
        variable = next(letter * n for n in count(1) if (letter * n).casefold() not in taken)
        variables[name.casefold()] = variable
        taken.add(variable.casefold())
    for token in reversed(tokens):
        if token.is_name and token.folded in variables:
            text = text[: token.start] + variables[token.folded] + text[token.end :]
    return text


def with_landmark(question: Question, length: float, is_dated: bool) -> str:
    return f"{question} LANDMARK {length:g}{' DAYS' * is_dated}"


def with_among(question: Question, among: Among) -> str:
    return f"{_without_among(question)} AMONG {among}"


def with_head(question: Question, head: str) -> Question:
    """With other text before the question mark, and so without its levels."""
    return replace(question, text=f"{head}?{_halves(question)[1]}", levels=None)


def _with_condition(text: str, condition: str) -> str:
    where = next((token.end for token in _outermost(text) if token.keyword == "WHERE"), None)
    return f"{text} WHERE {condition}" if where is None else f"{text[:where]} {condition},{text[where:]}"


def _treated_variable(head: str) -> str | None:
    tokens = dropwhile(lambda token: token.kind != "arrow", tokenize(head))
    return next((token.text for before, token in pairwise(tokens) if before.text == "["), None)


def _halves(question: Question) -> tuple[str, str]:
    """The text before the question mark, and that after it without any AMONG."""
    text = _without_among(question)
    mark = next((token.start for token in tokenize(text) if token.text == "?"), len(text))
    return text[:mark].strip(), text[mark + 1 :]


def _without_among(question: Question) -> str:
    for among, whom in pairwise(tokenize(question.text)):
        if among.keyword == "AMONG" and whom.keyword == question.among:
            return question.text[: among.start].rstrip() + question.text[whom.end :]
    return question.text


def _tested(text: str, tests: Sequence[tuple[Sequence[Token], str]]) -> str:
    for operand, test in reversed(tests):
        start, end = operand[0].start, operand[-1].end
        text = f"{text[:start]}({text[start:end]} {test}){text[end:]}"
    return text


def _mediators(question: Question) -> tuple[int, int]:
    """Where they stand in its text."""
    tokens = _outermost(question.text)
    first = max(at for at, token in enumerate(tokens[:-1]) if token.keyword == "THROUGH") + 1
    end = next(
        (token.start for token in tokens[first + 1 :] if token.keyword in _CLAUSES), len(question.text)
    )
    return tokens[first].start, len(question.text[:end].rstrip())


def _outermost(text: str) -> list[Token]:
    tokens = list(tokenize(text))
    depths = accumulate(((t.kind == "open") - (t.kind == "close") for t in tokens), initial=0)
    return [
        token for token, depth in zip(tokens, depths, strict=False) if not depth and token.kind != "newline"
    ]
