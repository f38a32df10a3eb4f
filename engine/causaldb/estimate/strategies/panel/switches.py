"""Which way a treatment with two values moves, and what to ask where it does not only switch on."""

from dataclasses import dataclass
from typing import NoReturn

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.trees import column
from causaldb.errors import DataError
from causaldb.estimate.strategies.panel.rows import PanelRows
from causaldb.estimate.study import Study
from causaldb.model.tokens import quote
from causaldb.plan.rewording import on_the_treated, turned_round, without_items

_BOTH_WAYS = 0.2
"""With fewer items moving one way for each that moves the other, it is a roll-out with some exceptions."""
_MOST_NAMED = 30


@dataclass(frozen=True)
class Switches:
    """How many treated units go from the low value to the high one, and back."""

    on: int
    off: int
    reverting: exp.Select
    """The keys of those that go back."""

    @property
    def goes_both_ways(self) -> bool:
        return min(self.on, self.off) >= max(1, _BOTH_WAYS * max(self.on, self.off))


def switches(study: Study, rows: PanelRows, high: float = 1.0) -> Switches:
    is_high = column("dose").eq(trees.literal(high))
    on, off = (trees.when(test, column("step")) for test in (is_high, exp.not_(is_high)))
    moves: dict[str, exp.Expr] = {
        "on": exp.Min(this=off.copy()) < exp.Max(this=on.copy()),
        "off": exp.Min(this=on.copy()) < exp.Max(this=off.copy()),
    }
    keys = trees.columns(rows.units)
    units = trees.select(moves, rows.query, by=keys)
    counts = {name: trees.count(trees.when(column(name), 1)) for name in moves}
    (found,) = study.backend.fetch(trees.select(counts, units)).to_pylist()
    reverting = trees.select(keys, units, where=[column("off")]).order_by(*keys.values())
    return Switches(found["on"], found["off"], reverting)


def refuse_switching_off(study: Study, rows: PanelRows) -> NoReturn:
    found, question, treatment = switches(study, rows), study.plan.question, study.plan.treatment
    key = study.plan.model.schema.entity(treatment.owner).key
    if found.goes_both_ways and not (treatment.kind == "text" or question.levels):
        advice = (
            f"If it acts only while it is on, and alike on all, add the line AMOUNT {quote(treatment.name)}"
            f"[{quote(treatment.owner)}] for a common slope, and ask: {on_the_treated(question, among=False)}"
            if treatment not in question.attributes
            else "If it acts only while it is on, name it with ATTRIBUTE and declare it an AMOUNT, for a slope."
        )
    elif found.on < found.off:
        advice = f"For the effect of its ending, ask: {turned_round(question)}"
    elif found.off <= _MOST_NAMED and len(key) == 1:
        values = study.backend.fetch(found.reverting).column(0).to_pylist()
        advice = f"For the effect on the others, ask: {without_items(question, key[0], values)}"
    else:
        advice = "Leave those items, or their later steps, out with WHERE."
    raise DataError(
        f"{treatment} switches off for {found.off:,} {treatment.owner} item{'s' * (found.off > 1)}. With STABLE, a "
        f"yes/no treatment must stay on once it has begun, since its effects may linger. {advice}",
        column=treatment.name,
        count=found.off,
    )
