"""Remarks on an answer, in order of how far each could move it."""

from collections.abc import Iterable
from typing import Self

GRAVE = 0.1
_USUAL = 0.02


class Note(str):
    """Its `reach` is the share of the answer that rests on what it says, such as the share of the rows."""

    reach: float

    def __new__(cls, text: str, reach: float = _USUAL) -> Self:
        note = super().__new__(cls, text)
        note.reach = reach
        return note


def reach(note: str) -> float:
    return note.reach if isinstance(note, Note) else _USUAL


def gravest_first(notes: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(dict.fromkeys(notes), key=lambda note: -reach(note)))
