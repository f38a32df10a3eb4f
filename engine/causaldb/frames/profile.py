"""What a column holds, from its values and declared type alone: amounts, labels, groups, and codes for unknown."""

import re
from dataclasses import dataclass
from itertools import product, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from causaldb.model.schema import Kind

Code = int | float | str

YES_NO_REST = 0.1
"""A third value of a yes/no that fewer rows than this hold is taken for unknown."""
MOST_LISTED = 1000
"""A column with more values has none of them listed."""

_UNKNOWN_WORDS = frozenset(
    {
        *("", "?", "-", "--", ".", "unknown", "unk", "not known", "missing", "n/a", "na", "nan", "null"),
        *("not recorded", "not stated", "not specified", "unspecified", "not available", "not reported"),
        *("no answer", "don't know", "dont know", "do not know", "refused", "dk", "#n/a", "n.a."),
        *("prefer not to say", "prefer not to answer", "declined to answer", "no response", "not answered"),
        *("refusal", "not ascertained", "no data", "not provided"),
    }
)
_CONVENTIONAL = re.compile(r"-?(9+|9+[678]0?|8{2,}|7{2,}|6{2,}|9{2,}\.9+)|-[1-8]")
_AFTER_A_SCALE = (7, 8)
"""Surveys put these, as well as 9, after a short scale. Anywhere else they are plain numbers."""
_ABRUPT = 20
"""The rows that a gap would hold if the values before it went on. No tail of a count leaves so many out."""
_FEWEST_REPEATS, _FAR = 3, 5
_MOST_CODES = 9
"""At one end of a column, as with -1 to -9 for as many reasons."""
_DENSE = 2
"""Whole numbers that are usually no further apart could well run on to -1."""
_MANY_VALUES = 10
"""With fewer, a column may be a set of doses such as 0, 10 and 100, and distance alone says nothing."""


@dataclass(frozen=True)
class Profile:
    kind: Kind | None
    rows: int
    missing: int
    distinct: int
    levels: tuple[object, ...] | None
    """The known values in order, unless there are over MOST_LISTED."""
    counts: tuple[int, ...] | None
    """Of each level."""
    is_whole: bool
    """Whole numbers, whatever type they are stored in."""
    is_identifier: bool
    """Labels or whole numbers that tell rows apart, and measure nothing."""
    unknown: tuple[Code, ...]
    """The values that look like codes for unknown."""
    unknown_rows: int
    is_sure: bool = False
    """Whether those could hardly be anything else: words, or runs of nines far beyond any other value."""

    @property
    def known(self) -> int:
        return self.rows - self.missing

    @property
    def may_be_codes(self) -> bool:
        """Whole numbers that repeat. Only what they explain can tell codes from amounts."""
        return self.is_whole and self.repeats

    @property
    def repeats(self) -> bool:
        return 2 < self.distinct <= self.known / 2

    @property
    def may_group(self) -> bool:
        """Whether enough rows share a value for it to be a cluster."""
        return self.distinct > 1 and self.known - self.distinct >= min(50, self.known / 10)

    @property
    def is_yes_no(self) -> bool:
        """Zeros and ones, codes for unknown aside."""
        return self.levels is not None and set(self.levels) - set(self.unknown) == {0, 1}


def profile(column: pa.Array | pa.ChunkedArray, kind: Kind | None) -> Profile:
    """Of a whole column, or of a random sample of it. The order of its rows does not matter."""
    if kind == "other":
        return Profile(kind, len(column), column.null_count, 0, None, None, False, False, (), 0)
    if kind in ("integer", "real"):
        exact = column if pa.types.is_integer(column.type) else pc.cast(column, pa.float64())
        numbers = exact.drop_null().to_numpy(zero_copy_only=False)
        values, counts = np.unique(numbers[np.isfinite(numbers)], return_counts=True)
        is_whole = bool(len(values) and (values == np.floor(values)).all())
        unknown: tuple[Code, ...] = tuple(map(_code, _unknown_numbers(values.astype(np.float64), counts)))
        is_identifier = is_whole and _never_repeats(values, counts)
        listed = values[: MOST_LISTED + 1].tolist()
        is_unknown = np.isin(values, unknown)
        unknown_rows = int(counts[is_unknown].sum())
        is_sure = all(
            _is_beyond_doubt(float(code), values[~is_unknown].astype(np.float64)) for code in unknown
        )
    else:
        known = column.drop_null()
        tally = pc.value_counts(pc.cast(known, pa.large_string()) if kind == "text" else known)
        tally = tally.take(pc.sort_indices(tally.field("values")))
        values, counts, is_whole = tally.field("values"), tally.field("counts").to_numpy(), False
        is_identifier = kind == "text" and len(counts) > max(_MANY_VALUES, counts.sum() / 2)
        is_unknown = _unknown_labels(values) if kind == "text" else np.zeros(len(counts), bool)
        unknown, unknown_rows = tuple(values.filter(is_unknown).to_pylist()), int(counts[is_unknown].sum())
        listed, is_sure = values[: MOST_LISTED + 1].to_pylist(), True
    is_listed = len(counts) <= MOST_LISTED
    return Profile(
        kind,
        len(column),
        len(column) - int(counts.sum()),
        len(counts),
        tuple(listed) if is_listed else None,
        tuple(counts.tolist()) if is_listed else None,
        is_whole,
        is_identifier,
        unknown,
        unknown_rows,
        is_sure,
    )


def is_conventional(code: Code) -> bool:
    """Whether a value is one that people choose for unknown: a word for it, a run of nines, or a small negative."""
    return isinstance(code, str) or code in _AFTER_A_SCALE or _is_usual(code)


def _is_usual(number: float) -> bool:
    return bool(_CONVENTIONAL.fullmatch(str(_code(number))))


def _code(number: float) -> int | float:
    return int(number) if float(number).is_integer() else float(number)


def _is_beyond_doubt(code: float, others: NDArray[np.float64]) -> bool:
    """999 may be the dearest of some prices, and -1 a loss. Nothing is exactly -99 again and again."""
    if not is_conventional(code):
        return False
    if others.tolist() == [0, 1]:
        return abs(code) > 2
    return code <= -97 or (code >= 997 and code - others[-1] > _FAR * np.ptp(others))


def _unknown_labels(labels: pa.Array) -> NDArray[np.bool_]:
    words = pc.replace_substring(pc.utf8_lower(pc.utf8_trim(labels, " \t\u00a0()[]<>*")), "_", " ")
    words = pc.replace_substring(words, "\u2019", "'")
    is_unknown = np.asarray(pc.is_in(words, pa.array(sorted(_UNKNOWN_WORDS))), dtype=np.bool_)
    # Beside one other label, as in a box that is ticked or left empty, it is the second of two answers.
    return np.asarray(is_unknown & ((~is_unknown).sum() > 1))


def is_numbering(count: int, span: float) -> bool:
    """Whether whole numbers that all differ do so by design: so many drawn from their range would often meet."""
    return count**2 > 2 * _MANY_VALUES * span or span == count > _MANY_VALUES


def _never_repeats(values: NDArray[np.generic], counts: NDArray[np.intp]) -> bool:
    return bool(counts.max() == 1 and is_numbering(len(values), float(values[-1]) - float(values[0]) + 1))


def _unknown_numbers(values: NDArray[np.float64], counts: NDArray[np.intp]) -> list[float]:
    """Point masses at either end of sorted values that stand apart from the rest."""
    is_rest = ~np.isin(values, (0, 1))
    if (
        len(values) - is_rest.sum() == 2
        and 0 < is_rest.sum() <= _MOST_CODES
        and (float(values[is_rest][0]).is_integer() if is_rest.sum() == 1 else _are_codes(values[is_rest]))
        and counts[is_rest].sum() < YES_NO_REST * counts.sum()
    ):
        return list(values[is_rest])
    # A code at one end would hide how far that at the other lies, so each end is tried without the other's.
    for low, high in sorted(product(_ends(values), _ends(values[::-1])), key=sum, reverse=True):
        body = slice(low, len(values) - high)
        if len(values) - low - high < 2:
            continue
        below = _stand_apart(values[:low][::-1], counts[:low][::-1], values[body], counts[body])
        above = _stand_apart(values[body.stop :], counts[body.stop :], values[body][::-1], counts[body][::-1])
        if below and above:
            return [*values[:low], *values[body.stop :]]
    return []


def _are_codes(values: NDArray[np.float64]) -> bool:
    return all(map(is_conventional, values))


def _ends(values: NDArray[np.float64]) -> range:
    """How many of the first values may be codes: any one, or a run of the usual ones."""
    return range(max(len(list(takewhile(is_conventional, values[:_MOST_CODES]))), 1) + 1)


def _follow_a_scale(
    codes: NDArray[np.float64], held: NDArray[np.intp], body: NDArray[np.float64], counts: NDArray[np.intp]
) -> bool:
    """Whether a few rows hold the usual codes, past the abrupt end of whole numbers: 7 and 9, or -1, beside 1 to 5."""
    steps, skipped = np.abs(np.diff(body[: _MANY_VALUES + 1])), abs(codes[0] - body[0]) - 1
    is_scale = bool(body.min() >= 0 and (steps.max() if len(body) < _MANY_VALUES else np.median(steps)) == 1)
    is_outside = codes[0] > body[0] or (codes[0] < 0 and not np.array_equal(-codes, body))
    return (
        is_scale
        and is_outside
        and _are_codes(codes)
        and float(body[0]).is_integer()
        and held.max() < YES_NO_REST * (held.sum() + counts.sum())
        and skipped >= steps.max()
        and skipped * counts[0] >= _ABRUPT
    )


def _stand_apart(
    codes: NDArray[np.float64], held: NDArray[np.intp], body: NDArray[np.float64], counts: NDArray[np.intp]
) -> bool:
    """Whether values are codes, beside the rest of their column. Both are in order from where they meet."""
    if not len(codes):
        return True
    if not codes.all() or held.sum() < _FEWEST_REPEATS:
        return False
    if _follow_a_scale(codes, held, body, counts):
        return True
    gap, span = abs(codes[0] - body[0]), abs(body[-1] - body[0])
    steps = np.abs(np.diff(body[: _MANY_VALUES + 1]))
    step = steps.max()
    is_spike = held.min() >= max(_FEWEST_REPEATS, 2 * counts[:3].max())
    if (codes != np.floor(codes)).any():
        return bool(all(map(_is_usual, codes)) and len(body) >= _MANY_VALUES and gap > span)
    if not all(map(_is_usual, codes)):
        return bool(len(codes) == 1 and len(body) >= _MANY_VALUES and is_spike and gap > span)
    # A quantity that runs a little below zero skips values there, but does not heap on any beyond a gap.
    is_beyond = np.maximum.accumulate(np.abs(np.diff([body[0], *codes]))) > step + 1
    is_dense = steps.min() == 1 and np.median(steps) <= _DENSE
    is_heaped = is_spike or (held[is_beyond | (not is_dense)] >= _FEWEST_REPEATS).any()
    if len(body) >= _MANY_VALUES and codes.max() < 0 <= body[0] and is_heaped:
        return True  # The only negative values of a quantity that has none.
    if abs(codes[0]) >= 97 and gap > span and gap > 10 * np.median(steps):
        return True
    # The long tail of a count has gaps too, but holds too few rows.
    is_heavy = is_spike or (len(body) < _MANY_VALUES and held.sum() >= 0.005 * counts.sum())
    is_ladder = len(body) >= _MANY_VALUES or np.ptp(np.diff(body)) == 0
    return bool(is_heavy and is_ladder and gap > 3 * step and (len(body) < _MANY_VALUES or held.sum() >= 10))
