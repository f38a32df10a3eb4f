"""Counts the units without a date and the tied rows, and refuses where a value is missing by no accident."""

from collections.abc import Mapping

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.missingness import STATED, Kind, Missingness, missingness
from causaldb.errors import DataError
from causaldb.frames.reader import Tables
from causaldb.model.expressions import spelled
from causaldb.model.tokens import quote
from causaldb.plan import Plan
from causaldb.plan.timing import untreated_without_a_date

_ENDS = ("censored", "never ends", "open event")
_FEW_OPEN = 0.01
"""Leaving out a share of the units, all without the event, raises a risk by that share of itself."""


def missingness_notes(backend: Backend, tables: Tables) -> tuple[str, ...]:
    plan, reasons = tables.layout.plan, missingness(tables.layout.plan)
    if not reasons:
        return ()
    sums = {name: trees.total(trees.column(name)) for name in reasons}
    of_treated = {name: sums.pop(name) for name, reason in reasons.items() if reason.is_of_treated}
    arm = {"arm": trees.column(STATED)} if STATED in tables.layout.rows else None
    arms = backend.fetch(
        trees.select(sums | {"n": trees.count()}, tables.select(tables.rows), by=arm)
    ).to_pylist()
    totals = {name: sum(each[name] or 0 for each in arms) for name in sums}
    totals |= backend.fetch(trees.select(of_treated, tables.treated)).to_pylist()[0] if of_treated else {}
    if ends := {
        reason.kind: round(totals[name] or 0) for name, reason in reasons.items() if reason.kind in _ENDS
    }:
        _refuse_open_ends(plan, ends, sum(each["n"] for each in arms))
    notes = []
    for name, reason in reasons.items():
        # A date that is lost now and then is a fault in the records. One that an arm mostly lacks never existed.
        if reason.kind == "undated" and plan.zero and any(2 * (each[name] or 0) > each["n"] for each in arms):
            raise DataError(untreated_without_a_date(plan.zero, plan.question), column=plan.zero.date.name)
        if reason.kind not in _ENDS and (count := round(totals[name] or 0)):
            notes.append(_note(plan, reason, count))
    return tuple(notes)


def _refuse_open_ends(plan: Plan, counts: Mapping[Kind, int], rows: int) -> None:
    """Where a unit has a time because it had the event, to keep those with a time is to select by outcome."""
    event, never, ended = plan.outcome.event, counts["never ends"], counts["open event"]
    assert event is not None
    if never <= _FEW_OPEN * rows or not (ended or never > counts["censored"]):
        return
    at, last = (spelled(each) for each in (event.at, event.until or event.at))
    raise DataError(
        f"{never:,} {plan.outcome.owner} rows without {plan.outcome.name} have no end of follow-up, as {last} is NULL. "
        "Leaving them out, and not those that had the event, would raise the risks. If they were followed to the end "
        f"of the records, write that time in UNTIL {f'coalesce({last}, ...)' if event.until else '...'}"
        + f" If it is not known how long they were followed, leave out the {ended:,} that lack it and did end too: "
        f"AT CASE WHEN {last} IS NOT NULL THEN {at} END" * bool(ended),
        column=plan.outcome.name,
        count=never,
    )


def _note(plan: Plan, reason: Missingness, count: int) -> str:
    rows = f"{count:,} {plan.outcome.owner} rows"
    if reason.kind == "no rows":
        outcome = plan.outcome
        assert outcome.expression is not None
        written = spelled(
            outcome.expression, lambda c: c.name if c.name.startswith("time_of(") else quote(c.name)
        )
        raise DataError(
            f"{outcome} is unknown in {rows} because {reason.subject} has no rows to aggregate there. That is an "
            f"answer, and not a value missing at random. If it means no, define {outcome.name} as "
            f"coalesce({written}, {'false' if outcome.kind == 'boolean' else 0})",
            column=outcome.name,
            count=count,
        )
    if reason.kind == "coded":
        raise DataError(
            f"IF {reason.subject} is neither 0 nor 1 in {rows}, so it may be a code for how follow-up ended. Say which "
            f"value means the event, as in IF {reason.subject} = 1 or IF {reason.subject} = 2.",
            column=plan.outcome.name,
            count=count,
        )
    if reason.kind == "undated":
        return f"{rows} have a value of {reason.subject} but no date for it, and were left out."
    if reason.kind == "no date":
        return f"{count:,} {reason.subject} rows have no date, and so are in no window."
    if reason.kind == "tied":
        return f"In {rows}, {reason.subject} is unknown: the rows that tie for its date disagree."
    return f"{count:,} {reason.subject} rows have the treatment's own date. They count as neither before it nor after."
