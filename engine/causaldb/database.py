"""The Python front door: a database with a model bound to it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from inspect import signature
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self

from sqlglot import exp

from causaldb.backends import Backend, open_source
from causaldb.backends.duck import DuckDBBackend
from causaldb.compiler.named_items import refuse_named_items
from causaldb.compiler.unit_table import flat_query, unit_query
from causaldb.errors import Error, ModelError, checked
from causaldb.estimate.answer import effect, effects
from causaldb.estimate.diagnostics.refutation import Refutation, refute
from causaldb.estimate.options import Options
from causaldb.estimate.result import Effect
from causaldb.estimate.study import Study, laid_out
from causaldb.frames.reader import Reader
from causaldb.frames.readings import on_their_clocks, read_plan, sampled_columns
from causaldb.graph import Graph
from causaldb.model import (
    Model,
    Pattern,
    bind,
    parse_path,
    parse_question,
    parse_variable,
    path_pattern,
)
from causaldb.model.asking import parse_questions
from causaldb.plan import Plan, make_plan
from causaldb.plan.refusals import Unoriented

if TYPE_CHECKING:
    from causaldb.discover import LearnedModel
    from causaldb.discover.effects import PossibleEffects
    from causaldb.estimate.experiments.scorecard import Scorecard
    from causaldb.estimate.targeting.fitted import Targeting
    from causaldb.estimate.targeting.policy import Policy
    from causaldb.estimate.targeting.ranking import Ranking
    from causaldb.grounding import Distance
    from causaldb.independence.findings import Check
    from causaldb.independence.relational import RelationalIndependence

_ANSWERS_IN_A_REFUSAL = 8

ModelLike = Model | Graph | str | os.PathLike[str] | None


def connect(source: Any, model: ModelLike = None, **limits: Any) -> "Database":
    """Opens a source read-only and binds a model to it.

    `model` is text, a path, a Graph or a Model; by default, the model.carl in or beside the source. `limits` are
    `memory_limit`, `threads`, `spill`, `progress`, `encoding` and `confined`.
    """
    backend = open_source(source, **checked(limits, open_source))
    try:
        return Database(backend, find_model(model, source))
    except BaseException:
        backend.close()
        raise


def find_model(model: ModelLike, source: object = None) -> Model | Graph | str | os.PathLike[str]:
    """The model given, or the file beside a source, or else one without rules."""
    if model is not None:
        return model
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    beside = path and (path if path.is_dir() else path.parent) / "model.carl"
    return beside if beside and beside.is_file() else ""


class Database:
    def __init__(
        self, backend: Backend, model: Model | Graph | str | os.PathLike[str], *, bound: bool = False
    ) -> None:
        """`bound` vouches that the model is already bound to tables with these very columns."""
        self.backend = backend
        with backend.workspace():
            self.model = model if bound and isinstance(model, Model) else bind(model, backend)
        self._reader = Reader(backend)

    def effect(
        self,
        question: str,
        estimator: str = "auto",
        embedding: str = "auto",
        random_state: int = 0,
        *,
        cluster: str | Sequence[str] | None = None,
        extrapolate: bool = False,
        outcome_model: Any = None,
        treatment_model: Any = None,
        target: str = "population",
    ) -> Effect:
        """The effect that a question asks for, with its interval. See `Options` for the rest."""
        options = Options(
            estimator, embedding, random_state, cluster, extrapolate, outcome_model, treatment_model, target
        )
        with self._job([question]):
            self._refuse_named_items(question)
            try:
                return effect(self._reader, self.model, question, options)
            except Unoriented as refusal:
                possible = refusal.possible = self._possible(question, options, _ANSWERS_IN_A_REFUSAL)
                if possible.agreed and (agreed := next(iter(possible.effects.values()))):
                    return agreed
                refusal.args = (f"The effect turns on directions that are UNORIENTED.\n{possible}",)
                raise

    def possible_effects(self, question: str, *, most: int = 32, **options: Any) -> "PossibleEffects":
        """The range of an effect over the directions of UNORIENTED rules, from at `most` so many estimates.

        Takes the options of `effect`.
        """
        if not isinstance(most, int) or most < 2:
            raise Error(f"most must be a whole number, 2 or more, not {most!r}.")
        with self._job([question]):
            return self._possible(question, Options(**checked(options, Options)), most)

    def _possible(self, question: str, options: Options, most: int) -> "PossibleEffects":
        from causaldb.discover.directions import over_directions

        return over_directions(
            self.model, question, partial(effect, self._reader, question=question, options=options), most
        )

    def effects(self, questions: Sequence[str], **options: Any) -> list[Effect | Error]:
        """An effect, or the error in its place, for each question. They share their scans."""
        chosen = Options(**checked(options, Options))
        with self._job(questions):
            refused: dict[int, Error] = {}
            for at, question in enumerate(questions):
                try:
                    self._refuse_named_items(question)
                except Error as error:
                    refused[at] = error
            asked = [question for at, question in enumerate(questions) if at not in refused]
            answers = iter(effects(self._reader, self.model, asked, chosen))
            return [refused.get(at) or next(answers) for at in range(len(questions))]

    def scorecard(self, question: str, **options: Any) -> "Scorecard":
        """Every response by every arm, as in `a, b <= t FROM 'control' TO EACH?`. Takes the options of `effect`."""
        from causaldb.estimate.experiments.scorecard import scorecard

        chosen, asked = Options(**checked(options, Options)), parse_questions(question, self.model)
        one_arm = [each if each.each_against is None else each.arm("any level") for each in asked]
        with self._job([each.text for each in one_arm]):
            for each in asked:
                refuse_named_items(self.model, each, lambda q: self.backend.fetch(q).num_rows > 0)
            return scorecard(self._reader, self.model, question, asked, chosen)

    def unit_effects(self, question: str, **options: Any) -> Any:
        """A lazy relation with each treated item's key, covariates and `effect`, predicted out of fold.

        It reads a work table, which lasts until the database is closed. Takes the options of `effect`.
        """
        with self.targeting(question, **options) as fitted:
            query = fitted.unit_effects()
            self.backend.keep(query.args["from_"].this)
            return self.backend.relation(query)

    def ranking(self, question: str, quantiles: int = 5, **options: Any) -> "Ranking":
        """The held-out gain in each quantile of `unit_effects`, which shows whether their order is real."""
        with self.targeting(question, **options) as fitted:
            return fitted.ranking(quantiles)

    def policy(
        self,
        question: str,
        cost: float = 0.0,
        budget: float | None = None,
        depth: int = 2,
        minimize: bool = False,
        **options: Any,
    ) -> "Policy":
        """A short rule for whom to treat, with its value on a held-out half.

        `cost` is in the response's units for each item treated, and `budget` is the largest share to treat.
        """
        from causaldb.estimate.targeting.policy import Aims

        aims = Aims(cost, budget, depth, minimize)
        with self.targeting(question, **options) as fitted:
            return fitted.policy(aims)

    @contextmanager
    def targeting(self, question: str, **options: Any) -> Iterator["Targeting"]:
        """A job in which unit effects, their ranking and policies share one fit."""
        from causaldb.estimate.targeting.fitted import Targeting
        from causaldb.estimate.targeting.gains import described

        chosen = Options(**checked(options, Options))
        if chosen.target != "population":
            raise ModelError("Unit effects and policies are for a population. Leave out target.")
        with self._job([question]):
            self._refuse_named_items(question)
            yield Targeting(self._reader, described(self._reader, self.model, question, chosen), chosen)

    def refute(
        self, question: str, *, negative_controls: str | Sequence[str] = (), **options: Any
    ) -> Refutation:
        """Tries to break an answer. Takes the options of `effect`.

        `negative_controls` are responses on which the treatment can have no effect.
        """
        controls = [negative_controls] if isinstance(negative_controls, str) else negative_controls
        chosen, plan = Options(**checked(options, Options)), self.explain(question)
        if plan.detours or plan.sequence:
            route = plan.detours[0] if plan.detours else "a sequential regression"
            raise ModelError(f"Only an adjustment can be refuted, and this effect goes by {route}.")
        with self._job([question]):
            plan = read_plan(self._reader, self.model, question)
            return refute(Study.of(self._reader, laid_out(self._reader, plan, chosen), chosen), controls)

    def explain(self, question: str) -> Plan:
        """The plan and its reasons. Reads no rows."""
        return make_plan(self.model, parse_question(question, self.model))

    def unit_table(self, question: str, embedding: str = "mean") -> Any:
        """A lazy relation with a row for each response unit."""
        return self.backend.relation(self.unit_query(question, embedding))

    def unit_query(self, question: str, embedding: str = "mean") -> exp.Query:
        self.explain(question)
        with self._job([question], profiled=embedding == "auto"):
            _, plan = on_their_clocks(self._reader, self.model, question)
            if embedding == "auto":
                plan = read_plan(self._reader, self.model, question)
            plan = self._reader.screened(plan, embedding)
            return unit_query(plan, embedding, self._reader.shares(plan), self._reader.check_size)

    def flatten(self, variable: str) -> Any:
        """A lazy relation with every base item's key, and the list of values that a relational variable has."""
        return self.backend.relation(self.flatten_query(variable))

    def flatten_query(self, variable: str) -> exp.Query:
        found, schema = parse_variable(variable, self.model), self.model.schema
        pattern = path_pattern(found.path, schema, self.model.semantics)
        with self._reader.job():
            self._check([pattern])
        return flat_query(self.model, pattern, schema.attribute(found.path.terminal, found.attribute))

    def test_independence(
        self,
        x: str,
        y: str,
        given: str | Sequence[str] = (),
        *,
        method: str = "auto",
        structure: bool = True,
        random_state: int = 0,
    ) -> "RelationalIndependence":
        """Whether two relational variables, or columns, are independent given others. See docs/checking.md."""
        from causaldb.independence.relational import independence

        return independence(
            self._reader,
            self.model,
            x,
            y,
            given,
            method=method,
            structure=structure,
            random_state=random_state,
        )

    def ground_graph(self, around: object = None, hops: int = 2) -> Graph:
        """The graph of every item's attributes, or the part within `hops` edges of an item or a node."""
        from causaldb.grounding import ground_graph

        with self._reader.job():
            self._check([rule.pattern for rule in self.model.rules])
            return ground_graph(self.backend, self.model, around, hops)

    def jaccard_distance(self, first: str, second: str) -> "Distance":
        """How far apart the terminal sets of two paths are."""
        from causaldb.grounding import jaccard_distance

        schema, semantics = self.model.schema, self.model.semantics
        patterns = [path_pattern(parse_path(path, schema), schema, semantics) for path in (first, second)]
        with self._reader.job():
            self._check(patterns)
            return jaccard_distance(self.backend, self.model, *patterns)

    @contextmanager
    def _job(self, questions: Sequence[str], profiled: bool = True) -> Iterator[None]:
        """A job that copies each table of a server once, with all the columns that the questions read."""

        def queries() -> Iterator[exp.Query]:
            for question in questions:
                with suppress(Error):  # It is raised again when the question's turn comes.
                    plan = self.explain(question)
                    yield unit_query(plan, "mean", lambda _: ["any label"])
                    yield from sampled_columns(plan) if profiled else ()

        with self._reader.job():
            if isinstance(self.backend, DuckDBBackend):
                self.backend.source.expect(queries())
            yield

    def _refuse_named_items(self, text: str) -> None:
        refuse_named_items(
            self.model, parse_question(text, self.model), lambda q: self.backend.fetch(q).num_rows > 0
        )

    def _check(self, patterns: Sequence[Pattern]) -> None:
        self._reader.integrity.check(self.model, [pattern.head_class for pattern in patterns], patterns)
        for pattern in patterns:
            self._reader.integrity.refuse_explosion(self.model, (pattern,))

    def check(self, question: str | None = None, **options: Any) -> "Check":
        """The independences that the model implies, or that one answer rests on, tested on the data.

        docs/checking.md gives the options. With a question it also takes those of `effect`.
        """
        from causaldb.independence.check import check

        if question is None:
            return check(self._reader, self.model, None, **checked(options, check))
        own = {name: options.pop(name) for name in signature(Options).parameters if name in options}
        options["random_state"] = own.get("random_state", 0)
        estimate = partial(effect, self._reader, question=question, options=Options(**own))
        return check(self._reader, self.model, (question, estimate), **checked(options, check))

    def discover(self, hops: int = 2, **options: Any) -> "LearnedModel":
        """The model's rules, and those that the data add. docs/relational-discovery.md gives the options."""
        from causaldb.discover.rules.data import discover

        return discover(self._reader, self.model, hops, **checked(options, discover))

    def close(self) -> None:
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()
