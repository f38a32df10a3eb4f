"""A question that cannot be answered -> the text of one that can."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from causaldb.model.expressions import spelled
from causaldb.model.parser import read
from causaldb.model.question import Question, spell_level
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
    tokens, name = _outermost(question.text), quote(question.treatment.in_graph.name)
    written = re.search(rf"{re.escape(name)}\[[^\]]*\]", question.text, flags=re.IGNORECASE)
    level = question.levels[0] if question.levels else "no" if question.treatment.kind == "text" else 0
    untreated = (
        f"{written[0] if written else name}@-{question.lag + question.course.steps} = {spell_level(level)}"
    )
    where = next((token.end for token in tokens if token.keyword == "WHERE"), None)
    if where is None:
        return f"{question} WHERE {untreated}"
    return f"{question.text[:where]} {untreated},{question.text[where:]}"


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
