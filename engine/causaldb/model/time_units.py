"""Units of time: their spellings and their lengths."""

from sqlglot import exp

SECONDS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600, "DAY": 86_400, "WEEK": 604_800}
"""The units that a clock counts."""
MONTHS = {"MONTH": 1, "QUARTER": 3, "YEAR": 12}
"""The units that only a calendar counts."""
LENGTHS = SECONDS | MONTHS
UNITS = ("MILLISECOND", *LENGTHS)
SPAN_UNITS = ("HOUR", "DAY", "WEEK", "MONTH", "YEAR")
"""Those that WITHIN and LANDMARK take."""
SECONDS_A_DAY = SECONDS["DAY"]
_HOURS_A_MONTH = 365.25 * 24 / 12


def singular(word: str) -> str:
    return word.upper().removesuffix("S")


def unit_of(node: exp.Expr) -> str:
    """Of an interval, a truncation or a difference of dates."""
    return singular(node.text("unit"))


def in_days(amount: float, unit: str) -> float:
    hours = MONTHS[unit] * _HOURS_A_MONTH if unit in MONTHS else SECONDS[unit] / SECONDS["HOUR"]
    return amount * hours / 24


def interval(days: float) -> exp.Interval:
    """To the nearest second."""
    return exp.Interval(this=exp.Literal.string(str(round(days * SECONDS_A_DAY))), unit=exp.var("SECOND"))
