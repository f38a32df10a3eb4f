"""What a treatment's values mean: two arms, two levels among several, or an amount."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.values import NO, YES
from causaldb.errors import DataError, ModelError, did_you_mean
from causaldb.model.question import Question
from causaldb.plan.rewording import with_treatment_test

FEW_VALUES = 20
"""With FROM and TO, a number that takes no more values than this is compared level to level."""
_HEAD_ROWS = 10_000
OTHER = 2.0
"""The code of a level that is neither FROM nor TO."""


@dataclass(frozen=True)
class Coding:
    kind: Literal["arms", "levels", "shift", "amounts"]
    """Two arms; two levels among more; one unit more; or from one amount to another."""
    coded: exp.Expr
    """Of the column `raw`: 0 and 1 for the two arms, or the amount."""
    contrast: str
    values: int
    """How many there are, counted up to FEW_VALUES + 1."""
    start: float = 0.0
    change: float = 1.0

    @property
    def is_continuous(self) -> bool:
        return self.kind in ("shift", "amounts")


def coding(
    backend: Backend, question: Question, treated: trees.Source, drawn: trees.Source | None = None
) -> Coding:
    """A large sample of the units, `drawn`, spares a pass over them wherever it holds both arms.

    A value that it lacks is too rare to be a third arm, and is read as unknown.
    """
    if drawn is not None:
        with suppress(DataError, ModelError):
            return coding(backend, question, drawn)
    raw, treatment = trees.column("raw"), question.treatment
    is_text = treatment.kind == "text"
    known = [trees.is_known(raw), *([exp.Trim(this=raw.copy()).neq("")] if is_text else [])]

    def listed(rows: trees.Source | exp.Query, most: int) -> list[Any]:
        distinct = trees.select({"raw": raw}, rows, where=known, distinct=True).order_by(raw, copy=False)
        return list(backend.fetch(distinct.limit(most, copy=False)).column(0).to_pylist())

    # Any rows at all can show that a number takes many values, which spares a hash table of them all.
    head = trees.select({"raw": raw}, treated).limit(_HEAD_ROWS, copy=False)
    values = listed(head, FEW_VALUES + 1) if treatment.kind == "real" and not treatment.category else []
    if len(values) <= FEW_VALUES:
        values = listed(treated, 10_000 if is_text else FEW_VALUES + 1)
    shown = ", ".join(map(shown_level, values[:8])) + ", ..." * (len(values) > 8)
    words = {value: yes_or_no(value) for value in values}
    is_yes_no = None not in words.values()
    if len(set(words.values()) if is_yes_no else values) < 2:
        raise DataError(
            f"{treatment} never varies: it is {f'always {shown}' if values else 'empty in every row'}. "
            "An effect needs both treated and untreated units.",
            column=treatment.name,
            example=next(iter(values), None),
        )

    def arms(control: list[Any], treat: list[Any], contrast: str) -> Coding:
        tests = [raw.isin(*map(trees.literal, arm)) for arm in (control, treat)]
        kind: Literal["arms", "levels"] = "arms" if len(control + treat) == len(values) else "levels"
        other = trees.when(trees.all_of(known), OTHER) if kind == "levels" else None
        coded = trees.when(tests[0], 0, trees.when(tests[1], 1, other))
        return Coding(kind, trees.double(coded), contrast, 2)

    if question.levels is None:
        if is_yes_no:
            no, yes = ([value for value in values if words[value] is answer] for answer in (False, True))
            return arms(no, yes, "")
        if is_text or treatment.category:
            raise ModelError(
                f"{treatment} has the labels {shown}. Say which two to compare, as in "
                f"{treatment.name} FROM {shown_level(values[0])} TO {shown_level(values[1])}.",
                example=values[0],
            )
        if len(values) == 2 and values[1] - values[0] == 1:  # A yes/no under other codes, such as 1 and 2.
            return arms(values[:1], values[1:], f"from {shown_level(values[0])} to {shown_level(values[1])}")
        return Coding("shift", raw, "by one unit more", len(values))
    start, end = question.levels
    contrast = f"from {shown_level(start)} to {shown_level(end)}"
    if not is_text and not is_yes_no and (isinstance(start, str) or isinstance(end, str)):
        raise ModelError(f"{treatment} is a number, so FROM and TO take numbers.")
    if question.doses and (is_text or is_yes_no or treatment.category):
        raise ModelError(f"STEP needs a continuous treatment, and {treatment} takes {shown}.")
    if question.doses or (not is_text and len(values) > FEW_VALUES and not treatment.category):
        return Coding("amounts", raw, contrast, len(values), float(start), float(end) - float(start))
    if not is_text and len(values) > FEW_VALUES:
        values = listed(treated, 1_000_000)
    found = []
    for level in question.levels:
        same = [
            value
            for value in values
            if (words[value] is yes_or_no(level) if is_yes_no else _equal(value, level))
        ]
        if not same:
            hint = did_you_mean(str(level), map(str, values)) if is_text else ""
            raise DataError(
                f"{treatment} is never {shown_level(level)}: it takes {shown}.{hint}",
                column=treatment.name,
                example=values[0],
            )
        found.append(same)
    if found[0] == found[1]:
        raise ModelError(f"FROM and TO name the same level of {treatment}.")
    return arms(found[0], found[1], contrast)


def among_doses(backend: Backend, question: Question, treated: trees.Source) -> ModelError:
    """The refusal of AMONG for an amount. One that starts at zero has two arms in it."""
    least = backend.fetch(trees.select({"least": exp.Min(this=trees.column("raw"))}, treated))[0][0].as_py()
    advice = f" For any against none, ask: {with_treatment_test(question, '> 0')}" if least == 0 else ""
    return ModelError(
        f"AMONG {question.among} needs two arms, and {question.treatment} is continuous.{advice}"
    )


def is_level(value: object, level: object) -> bool:
    """Whether a value of `raw` is the level that a model names."""
    is_answer = not (isinstance(value, str) and isinstance(level, str)) and yes_or_no(level) is not None
    return _equal(value, level) or (is_answer and yes_or_no(value) is yes_or_no(level))


def yes_or_no(value: object) -> bool | None:
    word = (f"{value:.17g}" if isinstance(value, float) else str(value)).strip().lower()
    return True if word in YES else False if word in NO else None


def _equal(value: object, level: object) -> bool:
    if isinstance(value, float) and isinstance(level, int | float):
        if value % 1 == level % 1 == 0:
            return value == level
        # 0.1 stored in single precision is still 0.1.
        return bool(abs(value - level) <= 1e-12 * abs(level) or value == float(np.float32(level)))
    return value == str(level)


def shown_level(value: object) -> str:
    return f"{value:.{15 if value.is_integer() else 6}g}" if isinstance(value, float) else repr(value)
