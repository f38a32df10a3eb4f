"""An event under a course: the columns that say whether it has happened by each step."""

from sqlglot import exp

from causaldb.backends.backend import Backend
from causaldb.compiler import trees
from causaldb.compiler.events import CENSORED, COMPETING, EVENT
from causaldb.compiler.scope import frame
from causaldb.compiler.steps_to_event import ending, from_row, row_time
from causaldb.compiler.trees import column
from causaldb.compiler.values import ONE, STEP, Field, Value, calc
from causaldb.plan.plan import Plan


def step_ending(backend: Backend, plan: Plan) -> Value:
    rows = frame(plan.model, plan.outcome.owner, {"step": Field(STEP), "time": row_time(plan)})
    steps = trees.select({"time": exp.Min(this=column("time"))}, rows, by=trees.columns(["step"]))
    following = trees.join(steps, "n", [column("step", "n").eq(column("step", "s") + 1)])
    length = exp.Max(this=column("time", "n") - column("time", "s"))
    longest = backend.fetch(trees.select({"n": length}, steps, joins=[following]))[0][0].as_py()
    longest, followed = float(longest or 0), from_row(plan)
    is_inside = calc(
        lambda wait, how: exp.and_(wait > 0, wait < trees.literal(longest / 2), how.eq(EVENT)),
        followed.time,
        followed.status,
    )
    inside = frame(plan.model, plan.outcome.owner, {"found": ONE}, [is_inside]).limit(1)
    # Where events fall between rows, one who is lost inside a step was at risk for part of it. Counting those lost
    # in its second half, and not those lost in its first, is the life table's rule.
    return ending(plan, longest, longest / 2 * len(backend.fetch(inside)))


def settled(span: int) -> dict[str, exp.Expr]:
    """From `e{lag}`, each step's ending: the response `y{lag}` by that step, and whether it is `ended{lag}`."""
    columns = {}
    for lag in range(span + 1):
        ifs = [
            exp.If(this=trees.coalesce(column(f"e{back}").neq(CENSORED), exp.true()), true=column(f"e{back}"))
            for back in range(span, lag - 1, -1)
        ]
        first = exp.Case(ifs=ifs, default=exp.convert(CENSORED))
        columns[f"y{lag}"] = trees.double(
            trees.when(first.eq(EVENT), 1, trees.when(trees.is_known(first), 0))
        )
        columns[f"ended{lag}"] = trees.when(first.isin(EVENT, COMPETING), 1, 0)
    return columns | {"y": columns["y0"]}


def came_first(span: int, acts_at_once: bool) -> exp.Expr:
    """Whether follow-up had ended when the course began. A table may go on having rows afterwards."""
    own = column(f"e{span}")
    is_over = exp.or_(column(f"e{span + 1}").neq(CENSORED), own < 0 if acts_at_once else own.neq(CENSORED))
    return trees.coalesce(is_over, exp.false())
