"""Every response by every arm, with p-values that allow for how many were looked at."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from causaldb.errors import DataError, Error, ModelError
from causaldb.estimate.answer import effects
from causaldb.estimate.diagnostics.split import MOST_ARMS, level_counts
from causaldb.estimate.options import Options
from causaldb.estimate.result import TIDY, Effect
from causaldb.estimate.shown import Shown
from causaldb.estimate.treatment import FEW_VALUES, is_level, shown_level
from causaldb.frames.frame import Floats
from causaldb.frames.reader import Reader
from causaldb.model.model import Model
from causaldb.model.question import Level, Question

SCORECARD = pa.schema(
    [
        ("response", pa.string()),
        ("arm", pa.string()),
        *TIDY,
        ("adjusted_p_value", pa.float64()),
        ("error", pa.string()),
    ]
)


@dataclass(frozen=True, repr=False)
class Entry:
    response: str
    arm: str | None
    """The level after TO. None for a yes or a no, and for one unit more."""
    outcome: Effect | Error

    def __repr__(self) -> str:
        name = self.response if self.arm is None else f"{self.response}, {self.arm}"
        outcome = self.outcome.overall if isinstance(self.outcome, Effect) else self.outcome
        return f"<Entry for {name}: {outcome!r}>"


@dataclass(frozen=True, repr=False)
class Scorecard(Shown):
    """Every response by every arm, from `Database.scorecard`.

    Attributes
    ----------
    effects
        Each `Effect`, by response and arm.
    entries
        The same with the refusals: each has a ``response``, an ``arm`` and an ``outcome``.
    """

    question: str
    entries: tuple[Entry, ...]

    @property
    def effects(self) -> dict[tuple[str, str | None], Effect]:
        """By response and arm."""
        return {(e.response, e.arm): e.outcome for e in self.entries if isinstance(e.outcome, Effect)}

    def tidy(self) -> pa.Table:
        """Tabulate the effects.

        Returns
        -------
        pyarrow.Table
            Each effect's rows, with Holm's p-value over all of them. One that was refused has only its ``error``.
        """
        rows = [
            {"response": entry.response, "arm": entry.arm, **row}
            for entry in self.entries
            for row in (
                entry.outcome.tidy().to_pylist()
                if isinstance(entry.outcome, Effect)
                else [{"error": str(entry.outcome)}]
            )
        ]
        tested = [row for row in rows if "p_value" in row]
        for row, adjusted in zip(tested, holm(np.array([row["p_value"] for row in tested])), strict=True):
            row["adjusted_p_value"] = adjusted
        return pa.Table.from_pylist(rows, SCORECARD)

    def to_dict(self) -> dict[str, Any]:
        """Give the result as values that JSON can hold.

        Returns
        -------
        dict
        """
        notes = dict.fromkeys(note for effect in self.effects.values() for note in effect.notes)
        return {"question": self.question, "rows": self.tidy().to_pylist(), "notes": list(notes)}


def scorecard(
    reader: Reader, model: Model, text: str, questions: Sequence[Question], options: Options
) -> Scorecard:
    """Where the data refuse some of the effects, those say why. Any other error is raised."""
    with reader.job():
        levels = _levels(reader, model, questions[0])
        asked = [each.arm(level) for each in questions for level in levels] or list(questions)
        outcomes = effects(reader, model, [question.text for question in asked], options)
    errors = [each for each in outcomes if isinstance(each, Error)]
    for error in (each for each in errors if len(errors) == len(outcomes) or not isinstance(each, DataError)):
        raise error
    names = [_name(question) for question in asked]
    entries = (
        Entry(name, question.levels and str(question.levels[1]), outcome)
        for name, question, outcome in zip(names, asked, outcomes, strict=True)
    )
    return Scorecard(" ".join(text.split()), tuple(entries))


def holm(p_values: Floats) -> Floats:
    """Holm's (1979) step-down adjustment, which holds under any dependence."""
    order, adjusted = np.argsort(p_values, kind="stable"), np.empty(len(p_values))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def _name(question: Question) -> str:
    top, bottom = question.response.name, question.denominator
    return f"SUM({top}) / SUM({bottom.name})" if bottom else top


def _levels(reader: Reader, model: Model, question: Question) -> list[Level]:
    """Those that TO EACH stands for."""
    control, treatment = question.each_against, question.treatment
    if control is None:
        return []
    values = list(level_counts(reader, model.asked(question), treatment))
    most = MOST_ARMS if treatment.kind == "text" or treatment.category else FEW_VALUES
    if len(values) > most:
        raise ModelError(
            f"TO EACH compares up to {most} levels, and {treatment} has more. Group them with ATTRIBUTE or, for a "
            "dose, ask for a curve with FROM, TO and STEP."
        )
    others = [value for value in values if not is_level(value, control)]
    if len(others) in (0, len(values)):
        problem = "is never" if others else "is never anything but"
        raise DataError(
            f"{treatment} {problem} {shown_level(control)}: it takes {', '.join(map(shown_level, values[:8]))}.",
            column=treatment.name,
            example=next(iter(values), None),
        )
    return [_level(value, treatment.kind == "boolean") for value in others]


def _level(value: float | str, is_boolean: bool) -> Level:
    if isinstance(value, str):
        return value
    return bool(value) if is_boolean else int(value) if value.is_integer() else value
