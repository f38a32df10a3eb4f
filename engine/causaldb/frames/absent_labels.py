"""Labels that a condition names and no row holds. A misspelt one would empty a confounder, or exclude no one."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from typing import NamedTuple

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import label
from causaldb.compiler.scope import frame
from causaldb.errors import DataError
from causaldb.frames.clocks import has_row
from causaldb.frames.reader import Reader
from causaldb.model.model import Model
from causaldb.model.pattern import position
from causaldb.model.question import spell_level
from causaldb.model.schema import Attribute
from causaldb.notes import Note
from causaldb.plan.class_graph import conditioned, sources
from causaldb.plan.plan import Plan

_MOST_LABELS = 10_000
_MOST_LISTED_ROWS = 1_000_000
"""Listing labels takes a pass over a table, so a longer one is listed only if a test finds no row."""
_SHOWN = 8


class _Test(NamedTuple):
    attribute: Attribute
    labels: tuple[str, ...]
    excludes: bool
    selects: bool
    """Whether it is a whole condition of the question, which so selects nothing if no row passes."""


def absent_labels(reader: Reader, plan: Plan) -> Iterator[Note]:
    """Refuses a label that rows hold only in another letter case. Others may just not occur in these data."""
    model = plan.model
    for test in dict.fromkeys(_tests(plan)):
        attribute, named = test.attribute, test.labels
        is_found = _holds(reader, model, attribute, named)
        if is_found and (
            len(named) == 1 or reader.integrity.size(model, attribute.owner) > _MOST_LISTED_ROWS
        ):
            continue
        held = _labels(reader, model, attribute)
        known = {_folded(each) for each in held if each in named}
        others = {_folded(each): each for each in held if _folded(each) not in known}
        for each in named:
            if _folded(each) in others and not _holds(reader, model, attribute, [each]):
                raise _refusal(attribute, _absent(attribute, [each]) + _meant(others[_folded(each)]))
        if is_found or not held:
            continue
        close = get_close_matches(_folded(named[0]), others, n=1)
        shown = ", ".join(map(spell_level, held[:_SHOWN])) + ", ..." * (len(held) > _SHOWN)
        if test.selects and not test.excludes:
            hint = _meant(others[close[0]]) if close else f" Its labels are {shown}."
            raise _refusal(attribute, _absent(attribute, named) + hint)
        if close or not test.excludes:
            # A note may be sent on in a report, so it names no label of the data's.
            yield Note(f"{_absent(attribute, named)} Check the spelling in the condition.", 1.0)


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())


def _absent(attribute: Attribute, labels: Sequence[str]) -> str:
    return f"{attribute} is never {' or '.join(map(spell_level, labels[:_SHOWN]))}."


def _meant(held: str) -> str:
    return f" Did you mean {spell_level(held)}?"


def _refusal(attribute: Attribute, message: str) -> DataError:
    return DataError(message, column=attribute.name, count=0)


def _holds(reader: Reader, model: Model, attribute: Attribute, labels: Sequence[str]) -> bool:
    return has_row(reader, model, attribute, lambda text: text.isin(*map(exp.convert, labels)))


def _labels(reader: Reader, model: Model, attribute: Attribute) -> list[str]:
    rows, text = frame(model, attribute.owner, {"label": label(attribute)}), trees.column("label")
    query = trees.select({"label": text}, rows, where=[trees.is_known(text)], distinct=True)
    return [row["label"] for row in reader.recall(query.order_by(text).limit(_MOST_LABELS))]


def _tests(plan: Plan) -> Iterator[_Test]:
    """Those in the conditions that the plan follows, and in the attributes that it computes."""
    model, question = plan.model, plan.question
    read = [question.response, *(each.attribute for each in (*question.treatments, *question.through))]
    read += [each.attribute for each in question.by]
    read += [each.attribute for each in (*plan.causes, *plan.covariates) if each.attribute]
    for pattern in sorted(plan.patterns, key=lambda each: each.text):
        read += [attribute for attribute, _, _ in conditioned(model, pattern)]
        for condition in pattern.conditions:
            for node, column, labels in _comparisons(condition):
                attribute = model.attribute(pattern.items[position(column)].cls, column.name)
                selects = node is condition and pattern in question.selections
                yield from _test(model, attribute, node, labels, selects)
    for each in read:
        read += [source for source in sources(model, each) if source not in read]
        for tree in filter(None, [each.expression, *(each.event.parts if each.event else ())]):
            for node, column, labels in _comparisons(tree):
                yield from _test(model, model.attribute(each.owner, column.name), node, labels, False)


def _comparisons(tree: exp.Expr) -> Iterator[tuple[exp.Expr, exp.Column, tuple[str, ...]]]:
    for node in tree.find_all(exp.EQ, exp.NEQ, exp.In):
        column, *values = sorted(node.iter_expressions(), key=lambda each: each.is_string)
        if isinstance(column, exp.Column) and values and all(each.is_string for each in values):
            yield node, column, tuple(each.name for each in values)


def _test(
    model: Model, attribute: Attribute, node: exp.Expr, labels: tuple[str, ...], selects: bool
) -> Iterator[_Test]:
    is_stored = not (attribute.expression or attribute.latent or attribute.event)
    rule = model.definitions.get(attribute)
    if attribute.kind == "text" and is_stored and rule is None and set(labels).isdisjoint(attribute.missing):
        yield _Test(attribute, labels, isinstance(node, exp.NEQ) or isinstance(node.parent, exp.Not), selects)
