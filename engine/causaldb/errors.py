"""Every error that causaldb raises on purpose. Each says what is wrong, where, and what to do next."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from difflib import get_close_matches
from inspect import signature
from typing import Any


class Error(Exception):
    """The root of causaldb's errors."""

    example: object = None
    """A value from the user's rows, if the message quotes any. Reports leave such a message out."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ModelError(Error):
    """A model, question, graph or formula that cannot be read, or that contradicts itself or the columns.

    Attributes
    ----------
    line, column
        Where in the text, counting from 1, if that is known.
    """

    def __init__(
        self,
        message: str,
        *,
        line: int | None = None,
        column: int | None = None,
        source: str | None = None,
        example: object = None,
    ) -> None:
        """`line` and `column` count from 1 in `source`, whose offending line is shown under the message."""
        self.line, self.column, self.example = line, column, example
        if line is not None:
            message = f"line {line}{'' if column is None else f', column {column}'}: {message}"
            shown = (source or "").split("\n")[line - 1 : line]
            if column is not None and shown and shown[0].strip():
                start = max(0, column - 80)
                text = shown[0][start : start + 160].rstrip().replace("\t", " ")
                message += f"\n  {text}\n  {' ' * (column - 1 - start)}^"
        super().__init__(message)


class GraphError(ModelError):
    """A graph that is not of its stated class, or a call that names nodes wrongly."""


class DataError(Error):
    """Data that cannot be read, that break the model, or that cannot answer the question.

    Attributes
    ----------
    table, column, count, example
        Where the fault is, how many rows have it, and one of their values, as far as each is known.
    """

    def __init__(
        self,
        message: str,
        *,
        table: str | None = None,
        column: str | None = None,
        count: int | None = None,
        example: object = None,
    ) -> None:
        super().__init__(message)
        self.table, self.column, self.count, self.example = table, column, count, example


class NotIdentifiable(Error):
    """No amount of data on the recorded attributes settles the effect.

    Attributes
    ----------
    path
        A path that stays open.
    measure
        Attributes that would close it, if they were recorded.
    """

    def __init__(self, message: str, *, path: str | None = None, measure: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.path, self.measure = path, tuple(measure)


def printable(text: str) -> str:
    """With the control codes spelled out, which a terminal would act on. Line breaks and tabs stay."""
    return re.sub(
        r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]",
        lambda code: ascii(code[0])[1:-1],
        text,
    )


def plural(count: int, one: str, many: str = "") -> str:
    """Such as "1 rule" or "1,200 rules"."""
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def did_you_mean(name: str, choices: Iterable[str]) -> str:
    """A sentence to append to a message, with its leading space; empty if no choice is close."""
    spelled = {choice.casefold(): choice for choice in sorted(choices)}
    close = get_close_matches(name.casefold(), spelled, n=1)
    return f" Did you mean {spelled[close[0]]}?" if close else ""


def checked(options: Mapping[str, Any], taker: Callable[..., object]) -> Mapping[str, Any]:
    """Keyword options on their way to `taker`, unless it has no default by one of their names."""
    choices = [name for name, each in signature(taker).parameters.items() if each.default is not each.empty]
    for name in options:
        if name not in choices:
            raise Error(
                f"There is no option {name!r}: choose from {', '.join(choices)}.{did_you_mean(name, choices)}"
            )
    return options
