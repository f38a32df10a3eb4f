"""A sequence's stages -> the values that they read, and the table of them."""

from collections.abc import Iterator
from dataclasses import replace

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.compiler.embedding import Feature, embed, label
from causaldb.compiler.layout import Layout, cluster_code
from causaldb.compiler.missingness import missingness_columns
from causaldb.compiler.scope import frame
from causaldb.compiler.trees import column
from causaldb.compiler.values import ONE, STEP, Field, Read, Value, calc, follow, identity, number, reached
from causaldb.compiler.windows import as_last_seen, at_end, windows
from causaldb.errors import DataError, ModelError
from causaldb.estimate.diagnostics.missingness import missingness_notes
from causaldb.estimate.diagnostics.split import check_split
from causaldb.estimate.options import Options
from causaldb.estimate.strategies.sequential import events
from causaldb.estimate.strategies.sequential.windows import Decision, Step, Windows
from causaldb.estimate.study import Study
from causaldb.estimate.treatment import FEW_VALUES, Coding, coding, is_level, yes_or_no
from causaldb.frames.reader import Reader, Tables
from causaldb.model.question import Level, spell_level
from causaldb.model.schema import Attribute
from causaldb.model.tokens import quote
from causaldb.plan import clusters
from causaldb.plan.history import is_lasting
from causaldb.plan.plan import Cluster, Covariate
from causaldb.plan.route import Route, lag, step_back
from causaldb.plan.sequence import Sequence, Setting


def sequential_study(reader: Reader, found: Layout, options: Options) -> Study:
    assert found.plan.sequence is not None
    if options.estimator not in ("auto", "aipw", "regression"):
        raise ModelError(
            f"The estimator {options.estimator} is for one treatment at one step. Use auto, aipw or regression."
        )
    for each in found.plan.question.joint:
        check_split(reader, found.plan.model, each.attribute.in_graph)
    read = read_windows(reader, found, found.plan.sequence, options)
    own = next(each for each in read.decisions if each.setting.treatment == found.plan.question.treatments[0])
    return Study(
        reader,
        options,
        read.tables,
        own.coding,
        notes=missingness_notes(reader.backend, read.tables),
        memo={Windows: read},
    )


def read_windows(reader: Reader, found: Layout, sequence: Sequence, options: Options) -> Windows:
    columns = _Columns(reader, found, sequence, options)
    decisions = {each.setting: each for each in columns.decisions()}
    steps = tuple(columns.steps(decisions))
    columns.add_response()
    columns.add_selection()
    offered, tied = columns.groupings()
    earlier = {
        columns.named(reached(columns.schema, way), way): lag(way) for way in sequence.past + sequence.rows
    }
    # A course may begin at an item's first row. Any other missing row hides what it needs.
    begins = bool(found.plan.question.course and sequence.past)
    tables, entry = columns.table(offered, begins)
    gaps = [
        exp.and_(
            trees.is_null(column(name)), *[column("step") - back >= entry] * (begins and back > sequence.span)
        )
        for name, back in earlier.items()
    ]
    gap = exp.or_(exp.false(), *gaps)
    return Windows(sequence, tables, steps, tuple(decisions.values()), tied, gap, found.rows["selected"])


class _Columns:
    """Gathers the table's columns, so that each value is read once."""

    def __init__(self, reader: Reader, found: Layout, sequence: Sequence, options: Options) -> None:
        self.reader, self.found, self.sequence, self.options = reader, found, sequence, options
        self.plan, self.question = found.plan, found.plan.question
        self.schema, self.cls = found.plan.model.schema, found.plan.outcome.owner
        self.outputs: dict[str, Value] = {"code": found.rows["code"]}
        self._names: dict[Value, str] = {}
        self._screened = {each: each.statistics for each in found.plan.covariates}
        self._labels = reader.shares(found.plan)

    def named(self, value: Value, route: Route = (), name: str | None = None) -> str:
        """The column of a value that was brought along a route, which for an item that left starts from no row."""
        if name is None and value in self._names:
            return self._names[value]
        name = name or f"x{len(self._names)}"
        self._names.setdefault(value, name)
        is_earlier = bool(route and route[0].steps and len(route[0].items) == 2)
        is_plain = is_earlier or not self.sequence.is_followed or is_lasting(self.schema, self.cls, route)
        self.outputs[name] = value if is_plain else at_end(self.schema, self.cls, value)
        return name

    def beyond(self, route: Route, value: Value, name: str) -> str:
        return self.named(follow(self.schema, route, value), route, name)

    def features(self, covariates: tuple[Covariate, ...]) -> dict[str, Feature]:
        chosen = [replace(each, statistics=self._screened.get(each, ())) for each in covariates]
        embedded = embed(self.schema, chosen, self.options.embedding, self._labels)
        return {self.named(each.value, each.covariate.route): each for each in embedded}

    def decisions(self) -> Iterator[Decision]:
        question, course, codings = self.question, self.question.course, dict[object, Coding]()
        for at, setting in enumerate(self.sequence.settings):
            treatment, levels = setting.treatment.attribute, setting.treatment.levels
            raw = label(treatment) if treatment.kind == "text" else number(Read(treatment), treatment)
            raw = self.found.treated["raw"] if treatment == question.treatment else raw
            self.beyond(setting.route, raw, f"a{at}")
            is_ruled = bool(
                course and course.treated is not None and not levels and treatment == question.treatment
            )
            if (treatment, levels) not in codings:
                every = exp.Subquery(this=frame(self.plan.model, treatment.owner, {"raw": raw}))
                arms = self._arms(treatment, every) if is_ruled else levels
                asked = replace(question, treatment=treatment, levels=arms)
                codings[treatment, levels] = coding(self.reader.backend, asked, every)
            coded, sides = codings[treatment, levels], list[int | str]([0, 1])
            if course and is_ruled:
                sides = [
                    self._side(setting, coded, each, f"if{side}_{at}")
                    for side, each in enumerate((course.control, course.treated))
                ]
                coded = replace(coded, contrast="")
            yield Decision(at, setting, coded, (sides[0], sides[1]))

    def _arms(self, treatment: Attribute, every: trees.Source) -> tuple[Level, Level] | None:
        """Under a condition: the levels for not treating and for treating, unless they are a no and a yes."""
        course, raw = self.question.course, column("raw")
        assert course is not None
        is_given = trees.is_known(raw) if treatment.kind != "text" else exp.Trim(this=raw.copy()).neq("")
        distinct = trees.select({"raw": raw}, every, where=[is_given], distinct=True).order_by(raw)
        values = self.reader.backend.fetch(distinct.limit(FEW_VALUES)).column(0).to_pylist()
        if None not in map(yes_or_no, values):
            return None
        others = [each for each in values if not is_level(each, course.control)]
        if len(values) == 2 and len(others) == 1 and not isinstance(course.control, Attribute):
            assert course.control is not None
            return course.control, others[0]
        name = f"{quote(f'on_{treatment.name}')}[{quote(treatment.owner)}]"
        raise DataError(
            f"A condition says whether to treat, and it is not clear which value of {treatment} that means. Ask about "
            f"a yes or a no, such as: ATTRIBUTE {name} = {quote(treatment.name)} = {spell_level(values[-1])}",
            column=treatment.name,
        )

    def _side(
        self, setting: Setting, coded: Coding, choice: Level | Attribute | None, name: str
    ) -> int | str:
        """One side of a course with a condition. One that is unknown does not hold."""
        if isinstance(choice, Attribute):
            holds = calc(lambda test: trees.double(trees.when(test, 1, 0)), Read(choice))
            return self.beyond(setting.route, holds, name)
        if coded.contrast:  # The level after FROM is what not treating means.
            return 0
        if (arm := yes_or_no(choice)) is None:
            raise ModelError(
                f"Beside a condition, {setting.treatment.attribute} is set to a yes or a no, and not to {choice!r}."
            )
        return int(arm)

    def steps(self, decisions: dict[Setting, Decision]) -> Iterator[Step]:
        question, sequence = self.question, self.sequence
        named = {each.attribute for each in (*question.treatments, *question.through)}
        for place, stage in enumerate(sequence.stages):
            needs = ["y"] * (place == len(sequence.stages) - 1)
            if isinstance(stage.needs, Setting):
                needs = [decisions[stage.needs].column]
            elif stage.setting is None and not needs:
                row = step_back(self.cls, stage.lag) if sequence.is_followed else ()
                needs = [*self.features(stage.needs)] or [self.named(reached(self.schema, row), row)]
            is_decided = place and sequence.stages[place - 1].lag == stage.lag
            is_at_risk = question.response.event and stage.lag and (is_decided or not sequence.acts_at_once)
            if is_at_risk and not stage.setting:  # Whether the event came in this step must be known.
                needs = [*needs, f"e{stage.lag}"]
            state, furthest = self.features(stage.state), stage.lag + 1 if question.course else sequence.span
            acting = frozenset(
                name
                for name, each in state.items()
                if stage.setting
                and each.covariate.attribute in named
                and lag(each.covariate.route) <= furthest
            )
            # The step of an event comes before its treatment, unless the rules let that act at once.
            by = stage.lag + (stage.setting is None or sequence.acts_at_once)
            ended = f"ended{by}" if question.response.event and by <= sequence.span else None
            decision = decisions[stage.setting] if stage.setting else None
            yield Step(
                place, stage, decision, state, self.features(stage.causes), tuple(needs), acting, ended
            )

    def add_response(self) -> None:
        if self.sequence.is_followed:
            self.named(ONE, name="stayed")
        if self.question.response.event:
            ending = events.step_ending(self.reader.backend, self.plan)
            for back in range(self.sequence.span + 2):
                self.beyond(step_back(self.cls, back), ending, f"e{back}")
            return
        for name in (
            name
            for name in ("y", "denominator", "unrecorded", *missingness_columns(self.plan))
            if name in self.found.rows
        ):
            self.named(self.found.rows[name], name=name)

    def add_selection(self) -> None:
        names, moved = ["selected", *trees.numbered("by", len(self.question.by))], []
        for name in names:
            value = self.outputs[name] = self.found.rows[name]
            if self.sequence.is_followed and (name != "selected" or self.question.selections):
                self.outputs[name] = last = as_last_seen(self.schema, self.cls, value)
                moved.append(calc(lambda a, b: exp.NullSafeNEQ(this=a, expression=b), last, value))
        if moved and self.sequence.varying and self.question.course:
            self.outputs["moved"] = calc(exp.or_, *moved)

    def groupings(self) -> tuple[dict[str, Cluster], tuple[str, ...]]:
        """Those of the first treated unit, and then the items whose treatment or history several rows share."""
        schema, cls, span, found = self.schema, self.cls, self.sequence.span, self.found
        first = next(
            each for each in self.sequence.settings if each.treatment.attribute == self.plan.treatment
        )
        offered = {
            each: self.beyond(first.route, found.treated[name], name) for name, each in found.clusters.items()
        }
        tied = []
        for setting in self.sequence.settings:
            owner = setting.treatment.attribute.owner
            if not schema.is_entity(owner):
                continue
            item = shared = clusters.whole(schema, (), owner)
            if span and schema.is_timed(owner) and schema.entity(owner).key:
                shared = Cluster(f"{owner} across steps", (), item.attributes[:-1])
            elif owner == cls:
                continue
            if shared not in offered:
                offered[shared] = self.beyond(setting.route, cluster_code(schema, shared), f"c{len(offered)}")
            tied.append(offered[shared])
            if owner != cls and setting == first and not self.question.joint:
                self.beyond(setting.route, cluster_code(schema, item), "unit")
        return {name: cluster for cluster, name in offered.items()}, tuple(dict.fromkeys(tied))

    def table(self, offered: dict[str, Cluster], begins: bool) -> tuple[Tables, exp.Expr]:
        """And, if a course `begins` with no past, the step at which each row's history does."""
        plan, sequence, backend, outputs = self.plan, self.sequence, self.reader.backend, dict(self.outputs)
        parts = identity(self.schema, self.cls)
        if plan.networks and plan.treatment.owner == self.cls:
            outputs |= {f"t{at}": part for at, part in enumerate(parts)}
        if not self.question.sequential:
            outputs |= {f"item{at}": part for at, part in enumerate(parts)}
        outputs |= {"step": Field(STEP)} if begins else {}
        layout = replace(
            self.found, rows=outputs, treated={}, clusters=offered, peers=(), rollup=None, units={}
        )
        if sequence.is_followed:
            lags = [sequence.span, *(stage.lag for stage in sequence.stages)]
            table = backend.store(windows(plan.model, self.cls, lags, outputs, "entry" if begins else None))
            layout = replace(layout, rows=outputs | ({"entry": ONE} if begins else {}))
            return Tables(layout, table, table, None, (), None), column("entry")
        tables = replace(self.reader.tables(replace(layout, plan=replace(plan, own=()))), layout=layout)
        if not begins:
            return tables, exp.null()
        steps = frame(plan.model, plan.treatment.owner, {"step": Field(STEP)})
        least = backend.fetch(trees.select({"n": exp.Min(this=column("step"))}, steps))[0][0].as_py()
        return tables, exp.convert(least)
