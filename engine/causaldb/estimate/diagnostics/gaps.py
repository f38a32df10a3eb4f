"""Counts the units without a date and the tied rows, and refuses where a gap is no accident."""

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.gaps import STATED, Gap, gaps
from causaldb.errors import DataError
from causaldb.frames.reader import Tables
from causaldb.model.expressions import spelled
from causaldb.model.tokens import quote
from causaldb.plan import Plan
from causaldb.plan.timing import untreated_without_a_date


def gap_notes(backend: Backend, tables: Tables) -> tuple[str, ...]:
    plan, found = tables.layout.plan, gaps(tables.layout.plan)
    if not found:
        return ()
    sums = {name: trees.total(trees.column(name)) for name in found}
    of_treated = {name: sums.pop(name) for name, gap in found.items() if gap.is_of_treated}
    arm = {"arm": trees.column(STATED)} if STATED in tables.layout.rows else None
    arms = backend.fetch(
        trees.select(sums | {"n": trees.count()}, tables.select(tables.rows), by=arm)
    ).to_pylist()
    totals = {name: sum(each[name] or 0 for each in arms) for name in sums}
    totals |= backend.fetch(trees.select(of_treated, tables.treated)).to_pylist()[0] if of_treated else {}
    notes = []
    for name, gap in found.items():
        # A date that is lost now and then is a gap in the records. One that an arm mostly lacks never existed.
        if gap.kind == "undated" and plan.zero and any(2 * (each[name] or 0) > each["n"] for each in arms):
            raise DataError(untreated_without_a_date(plan.zero, plan.question), column=plan.zero.date.name)
        if count := round(totals[name] or 0):
            notes.append(_note(plan, gap, count))
    return tuple(notes)


def _note(plan: Plan, gap: Gap, count: int) -> str:
    rows = f"{count:,} {plan.outcome.owner} rows"
    if gap.kind == "no rows":
        outcome = plan.outcome
        assert outcome.expression is not None
        written = spelled(
            outcome.expression, lambda c: c.name if c.name.startswith("time_of(") else quote(c.name)
        )
        raise DataError(
            f"{outcome} is unknown in {rows} because {gap.subject} has no rows to aggregate there. That is an answer, "
            f"and not a value missing at random. If it means no, define {outcome.name} as "
            f"coalesce({written}, {'false' if outcome.kind == 'boolean' else 0})",
            column=outcome.name,
            count=count,
        )
    if gap.kind == "undated":
        return f"{rows} have a value of {gap.subject} but no date for it, and were left out."
    if gap.kind == "no date":
        return f"{count:,} {gap.subject} rows have no date, and so are in no window."
    if gap.kind == "tied":
        return f"In {rows}, {gap.subject} is unknown: the rows that tie for its date disagree."
    return f"{count:,} {gap.subject} rows have the treatment's own date. They count as neither before it nor after."
