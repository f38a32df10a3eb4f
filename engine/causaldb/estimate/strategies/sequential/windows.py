"""The table that a sequential regression reads: a row for each response, with its history in columns.

Setting i has the treatment `a{i}`, coded as `d{i}`, and the conditions `if{side}_{i}`. `reach` is the place of the
first stage at which a row is no longer seen.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature
from causaldb.compiler.trees import column
from causaldb.compiler.values import Value
from causaldb.estimate.diagnostics.attrition import NO_PAST, UNKNOWN, USED
from causaldb.estimate.strategies.sequential import events
from causaldb.estimate.strategies.stages import coded
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import Coding
from causaldb.frames.reader import Tables
from causaldb.plan.route import lag
from causaldb.plan.sequence import Sequence, Setting, Stage

ENDED = -1
"""The status of a row whose event came before its course."""


@dataclass(frozen=True)
class Decision:
    """A setting, as the table holds it."""

    number: int
    setting: Setting
    coding: Coding
    sides: tuple[int | str, int | str]
    """What the control side and the treated side do: an arm, or the column of a condition."""

    @property
    def column(self) -> str:
        return f"d{self.number}"

    def follows(self, side: int) -> exp.Expr:
        chosen = self.sides[side]
        return column(self.column).eq(column(chosen) if isinstance(chosen, str) else chosen)


@dataclass(frozen=True)
class Step:
    """A stage, as the table holds it."""

    place: int
    stage: Stage
    decision: Decision | None
    state: Mapping[str, Feature]
    causes: Mapping[str, Feature]
    needs: tuple[str, ...]
    """The columns that are NULL for a unit that is not seen."""
    modifiers: frozenset[str] = frozenset()
    """The columns of the other treatments and the mediators, where they may change the effect of this one."""
    ended: str | None = None
    """For an event: the column that is 1 for a row whose response is settled by now."""


@dataclass(frozen=True)
class Windows:
    sequence: Sequence
    tables: Tables
    steps: tuple[Step, ...]
    decisions: tuple[Decision, ...]
    tied: tuple[str, ...]
    """The groupings whose rows share a treatment or a stretch of history."""
    gap: exp.Expr
    """Whether a row lacks an earlier step that it needs."""
    selection: Value
    """The WHERE, of a row of the response's own table."""

    def rows(self, study: Study) -> exp.Select:
        """Those of a study, with their `status`, `reach` and coded treatments."""
        selected = self.tables.select(self.tables.rows, study.subset.rows)
        doses = {each.column: coded(each.coding, column(f"a{each.number}")) for each in self.decisions}
        span, is_event = self.sequence.span, study.plan.outcome.event is not None
        added = doses | (events.settled(span) if is_event else {})
        query = trees.select(trees.columns(selected.named_selects) | added, selected)
        leaving = [
            exp.If(
                this=exp.and_(
                    exp.or_(*(trees.is_null(column(n)) for n in step.needs)), *self.is_open(step.place + 1)
                ),
                true=exp.convert(step.place),
            )
            for step in self.steps
            if step.needs
        ]
        reach = exp.Case(ifs=leaving, default=exp.convert(len(self.steps)))
        query = trees.select(trees.columns(query.named_selects) | {"reach": reach}, query)
        lacking = [
            exp.and_(trees.is_null(column(name)), column("reach") >= place, *self.is_open(place))
            for name, (place, feature) in self.confounders.items()
            if feature.value in study.subset.needed
        ]
        unknown = exp.or_(trees.is_null(column("d0")), *lacking)
        status = trees.when(self.gap, NO_PAST, trees.when(unknown, UNKNOWN, USED))
        if is_event:
            status = trees.when(events.came_first(span, self.sequence.acts_at_once), ENDED, status)
        return trees.select(trees.columns(query.named_selects) | {"status": status}, query)

    def is_open(self, place: int) -> list[exp.Expr]:
        """The conditions under which a row's response is still to be settled at a stage."""
        ended = self.steps[place].ended if place < len(self.steps) else None
        return [column(ended).eq(0)] if ended else []

    @property
    def confounders(self) -> dict[str, tuple[int, Feature]]:
        """The single values among them, each with the first stage that reads it. The past may not have begun."""
        return {
            name: (step.place, feature)
            for step in reversed(self.steps)
            for name, feature in step.causes.items()
            if step.decision
            and feature.form in ("number", "label")
            and feature.covariate.role == "confounder"
            and lag(feature.covariate.route) <= self.sequence.span
        }
