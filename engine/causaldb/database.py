"""The Python front door: a database with a model bound to it."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from inspect import signature
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, Unpack

from sqlglot import exp

from causaldb.backends import Backend, open_source
from causaldb.backends.duck import DuckDBBackend
from causaldb.compiler.named_items import refuse_named_items
from causaldb.compiler.unit_table import flat_query, unit_query
from causaldb.errors import Error, ModelError, checked, plural
from causaldb.estimate.answer import effect, effects
from causaldb.estimate.diagnostics.refutation import Refutation, refute
from causaldb.estimate.options import EffectOptions, Options, SklearnEstimator
from causaldb.estimate.result import Effect
from causaldb.estimate.study import Study, laid_out
from causaldb.frames.reader import Reader
from causaldb.frames.readings import on_their_clocks, read_plan, sampled_columns
from causaldb.graph import Graph
from causaldb.keywords import CheckOptions, DiscoverOptions, SourceOptions
from causaldb.model import (
    Model,
    Pattern,
    Question,
    bind,
    parse_path,
    parse_question,
    parse_variable,
    path_pattern,
)
from causaldb.model.asking import parse_questions
from causaldb.plan import Plan, make_plan
from causaldb.plan.designs import design_of
from causaldb.plan.refusals import Unoriented

if TYPE_CHECKING:
    from duckdb import DuckDBPyRelation

    from causaldb.discover import LearnedModel
    from causaldb.discover.effects import PossibleEffects
    from causaldb.estimate.experiments.scorecard import Scorecard
    from causaldb.estimate.targeting.fitted import Targeting
    from causaldb.estimate.targeting.policy import Policy
    from causaldb.estimate.targeting.ranking import Ranking
    from causaldb.grounding import Distance
    from causaldb.independence.findings import Check
    from causaldb.independence.relational import RelationalIndependence

    Relation = DuckDBPyRelation | Any  # On Spark, a DataFrame.

_ANSWERS_IN_A_REFUSAL = 8

ModelLike = Model | Graph | str | os.PathLike[str] | None


def connect(source: object, model: ModelLike = None, **limits: Unpack[SourceOptions]) -> "Database":
    """Open a source read-only, and bind a model to it.

    Parameters
    ----------
    source
        A file, a folder, a URL, a DuckDB connection, a Spark session, a data frame, or frames by name. A single frame
        is the table ``data``.
    model
        Text, a path, a `Graph` or a `Model`. By default, the model.carl in or beside the source.
    memory_limit
        What queries may hold before they spill, such as "2GB".
    threads
        For queries. By default, one a core.
    spill
        The folder for work that outgrows memory.
    progress
        Whether to show a progress line. By default, in a terminal or a notebook.
    encoding
        Of text files, if it is not UTF-8.
    confined
        Have DuckDB refuse files outside the source's folder.

    Returns
    -------
    Database
        Close it, or use it in a ``with`` block.

    Examples
    --------
    >>> import causaldb
    >>> with causaldb.connect("reviews", threads=1) as db:
    ...     print(repr(db))
    <Database of Person, Submission, Conference, Author, Submitted, with 8 rules>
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
    """Tables with a model bound to them, made by `connect`.

    Attributes
    ----------
    model
        The `Model`, with its names matched to the tables and columns.
    """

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
        outcome_model: SklearnEstimator | None = None,
        treatment_model: SklearnEstimator | None = None,
        target: str = "population",
    ) -> Effect:
        """Estimate the effect that a question asks for. The model decides the identification strategy.

        Parameters
        ----------
        question
            Such as ``"y <= t?"``.
        estimator
            "auto", "aipw", "regression", "ipw", "matching" or "stratification".
        embedding
            How a set of values becomes columns: "auto", "mean", "median", "moments" or "padding".
        random_state
            Seeds the folds and the sample.
        cluster
            Entities or columns to cluster by, in place of those found from the data. An empty list means none.
        extrapolate
            Answer from the outcome model where there is no overlap.
        outcome_model, treatment_model
            A scikit-learn estimator, in place of the default learner.
        target
            "population", or "sample" for an interval about the units at hand.

        Returns
        -------
        Effect
            The estimate, its interval, and the reasoning and diagnostics behind them.

        Raises
        ------
        ModelError
            If the question cannot be read.
        NotIdentifiable
            If no amount of these data would settle it.
        DataError
            If these rows cannot answer it.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> result = db.effect("Score[S] <= Prestige[A]?")
        >>> round(result.estimate, 1), result.route
        (0.6, 'adjustment')
        """
        options = Options(
            estimator, embedding, random_state, cluster, extrapolate, outcome_model, treatment_model, target
        )
        with self._asking(question):
            try:
                return effect(self._reader, self.model, question, options)
            except Unoriented as refusal:
                possible = refusal.possible = self._possible(question, options, _ANSWERS_IN_A_REFUSAL)
                if possible.agreed and (agreed := next(iter(possible.effects.values()))):
                    return agreed
                refusal.args = (f"The effect turns on directions that are UNORIENTED.\n{possible}",)
                raise

    def possible_effects(
        self, question: str, *, most: int = 32, **options: Unpack[EffectOptions]
    ) -> "PossibleEffects":
        """Estimate an effect under each direction that the UNORIENTED rules could take.

        Parameters
        ----------
        question
            As for `effect`.
        most
            The most estimates to make.
        **options
            Those of `effect`.

        Returns
        -------
        PossibleEffects
            Each distinct answer, and their range.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews/authors.csv", "UNORIENTED Prestige <= Qualification")
        >>> len(db.possible_effects("Prestige <= Qualification?").effects)
        2
        """
        if not isinstance(most, int) or most < 2:
            raise Error(f"most must be a whole number, 2 or more, not {most!r}.")
        with self._asking(question):
            return self._possible(question, Options(**checked(options, Options)), most)

    def _possible(self, question: str, options: Options, most: int) -> "PossibleEffects":
        from causaldb.discover.directions import over_directions

        return over_directions(
            self.model, question, partial(effect, self._reader, question=question, options=options), most
        )

    def effects(self, questions: Sequence[str], **options: Unpack[EffectOptions]) -> list[Effect | Error]:
        """Answer several questions, which share their scans and treatment models.

        Parameters
        ----------
        questions
            Each as for `effect`.
        **options
            Those of `effect`.

        Returns
        -------
        list
            An `Effect` for each question, or the `Error` in its place.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> answers = db.effects(["Returned[U] <= Variant[U] FROM 'control' TO 'redesign'?", "Nothing <= Variant?"])
        >>> [type(each).__name__ for each in answers]
        ['Effect', 'ModelError']
        """
        chosen = Options(**checked(options, Options))
        questions = [questions] if isinstance(questions, str) else questions
        with self._job(questions):
            refused: dict[int, Error] = {}
            for at, question in enumerate(questions):
                try:
                    self._refuse_named_items(parse_question(question, self.model))
                except Error as error:
                    refused[at] = error
            asked = [question for at, question in enumerate(questions) if at not in refused]
            answers = iter(effects(self._reader, self.model, asked, chosen))
            return [refused.get(at) or next(answers) for at in range(len(questions))]

    def scorecard(self, question: str, **options: Unpack[EffectOptions]) -> "Scorecard":
        """Estimate the effect of every arm on every response.

        Parameters
        ----------
        question
            Such as ``"a, b <= t FROM 'control' TO EACH?"``.
        **options
            Those of `effect`.

        Returns
        -------
        Scorecard
            The effects, with Holm's p-values over all of them.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> card = db.scorecard("Returned[U] <= Variant[U] FROM 'control' TO EACH?")
        >>> card.tidy()["arm"].to_pylist()
        ['coupon', 'redesign']
        """
        from causaldb.estimate.experiments.scorecard import scorecard

        chosen, asked = Options(**checked(options, Options)), parse_questions(question, self.model)
        one_arm = [each if each.each_against is None else each.arm("any level") for each in asked]
        with self._job([each.text for each in one_arm]):
            for each in asked:
                self._refuse_named_items(each)
            return scorecard(self._reader, self.model, question, asked, chosen)

    def unit_effects(self, question: str, **options: Unpack[EffectOptions]) -> "Relation":
        """Predict the effect of treating each item, out of fold.

        Parameters
        ----------
        question
            As for `effect`.
        **options
            Those of `effect`, but for `target`.

        Returns
        -------
        Relation
            A lazy DuckDB relation, or on Spark a DataFrame, with each item's key, covariates and ``effect``. It lasts
            until the database is closed.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> question = "Revenue[U] <= Variant[U] FROM 'control' TO 'coupon'?"
        >>> db.unit_effects(question).columns
        ['user', 'Spent_before', 'Months', 'Device', 'effect']
        """
        with targeting(self, question, **options) as fitted:
            return self._lasting(fitted.unit_effects())

    def unit_scores(self, question: str, **options: Unpack[EffectOptions]) -> "Relation":
        """Give the propensity, weight and influence function of each item that took part in an adjustment.

        Parameters
        ----------
        question
            As for `effect`.
        **options
            Those of `effect`.

        Returns
        -------
        Relation
            A lazy DuckDB relation, or on Spark a DataFrame, with each item's key, covariates, ``treatment``,
            ``propensity``, inverse-propensity ``weight`` and ``score``. The scores' root sum of squares, over their
            number, is the standard error before clustering. It lasts until the database is closed.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> db.unit_scores("Prestige[A] <= Qualification[A]?").columns
        ['person', 'Experience', 'treatment', 'propensity', 'weight', 'score']
        """
        from causaldb.estimate.targeting.unit_scores import unit_scores

        chosen = Options(**checked(options, Options))
        with self._asking(question):
            return self._lasting(unit_scores(self._reader, self.model, question, chosen))

    def _lasting(self, query: exp.Query) -> "Relation":
        """A relation on one work table, which is kept until the database is closed."""
        self.backend.keep(query.args["from_"].this)
        return self.backend.relation(query)

    def ranking(self, question: str, quantiles: int = 5, **options: Unpack[EffectOptions]) -> "Ranking":
        """Test whether `unit_effects` puts the items in a real order.

        Parameters
        ----------
        question
            As for `effect`.
        quantiles
            How many groups to make, by predicted effect.
        **options
            Those of `effect`, but for `target`.

        Returns
        -------
        Ranking
            The held-out gain in each quantile.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> question = "Revenue[U] <= Variant[U] FROM 'control' TO 'coupon'?"
        >>> db.ranking(question, quantiles=2).gap.ci[0] > 0
        True
        """
        with targeting(self, question, **options) as fitted:
            return fitted.ranking(quantiles)

    def policy(
        self,
        question: str,
        cost: float = 0.0,
        budget: float | None = None,
        depth: int = 2,
        minimize: bool = False,
        **options: Unpack[EffectOptions],
    ) -> "Policy":
        """Learn a short rule for whom to treat on half of the items, and value it on the other half.

        Parameters
        ----------
        question
            As for `effect`.
        cost
            Of treating one item, in the response's units.
        budget
            The largest share to treat.
        depth
            The most conditions that one item must meet, from 1 to 4.
        minimize
            Whether less of the response is better.
        **options
            Those of `effect`, but for `target`.

        Returns
        -------
        Policy
            The rule as a SQL condition, and its gain for each item.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("shop")
        >>> question = "Revenue[U] <= Variant[U] FROM 'control' TO 'coupon'?"
        >>> db.policy(question, cost=1000, depth=1).sql
        'FALSE'
        """
        from causaldb.estimate.targeting.policy import Aims

        aims = Aims(cost, budget, depth, minimize)
        with targeting(self, question, **options) as fitted:
            return fitted.policy(aims)

    def refute(
        self, question: str, *, negative_controls: str | Sequence[str] = (), **options: Unpack[EffectOptions]
    ) -> Refutation:
        """Try to break an answer, with a placebo, a random cause and subsets of the units.

        Parameters
        ----------
        question
            As for `effect`.
        negative_controls
            Responses on which the treatment can have no effect.
        **options
            Those of `effect`.

        Returns
        -------
        Refutation
            What each attempt found.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> list(db.refute("Prestige[A] <= Qualification[A]?").attempts)
        ['placebo', 'random_cause', 'subsets']
        """
        controls = [negative_controls] if isinstance(negative_controls, str) else negative_controls
        chosen, plan = Options(**checked(options, Options)), self.explain(question)
        if (plan.detours and not design_of(plan)) or plan.sequence:
            route = plan.detours[0] if plan.detours else "a sequential regression"
            raise ModelError(
                f"Only an adjustment, a panel or a threshold can be refuted, and this effect goes by {route}."
            )
        with self._asking(question):
            plan = read_plan(self._reader, self.model, question)
            return refute(Study.of(self._reader, laid_out(self._reader, plan, chosen), chosen), controls)

    def explain(self, question: str) -> Plan:
        """Plan a question, without reading any row.

        Parameters
        ----------
        question
            As for `effect`.

        Returns
        -------
        Plan
            The identification strategy, what is adjusted for and why, and the assumptions.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> db.explain("Score[S] <= Prestige[A]?").route
        'adjustment'
        """
        return make_plan(self.model, parse_question(question, self.model))

    def unit_table(self, question: str, embedding: str = "mean") -> "Relation":
        """Flatten the tables to one row for each response unit.

        Parameters
        ----------
        question
            As for `effect`.
        embedding
            How a set of values becomes columns, as for `effect`.

        Returns
        -------
        Relation
            A lazy DuckDB relation, or on Spark a DataFrame, with the key, response, treatment and covariates.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> db.unit_table("Prestige[A] <= Qualification[A]?").columns
        ['person', 'Prestige', 'Qualification', 'Experience']
        """
        return self.backend.relation(self.unit_query(question, embedding))

    def unit_query(self, question: str, embedding: str = "mean") -> exp.Query:
        """Give the query of `unit_table`, to read or to build on.

        Parameters
        ----------
        question, embedding
            As for `unit_table`.

        Returns
        -------
        sqlglot.exp.Query
            Its ``sql`` method writes it as text.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> db.unit_query("Prestige[A] <= Qualification[A]?").named_selects
        ['person', 'Prestige', 'Qualification', 'Experience']
        """
        self.explain(question)
        with self._job([question], profiled=embedding == "auto"):
            _, plan = on_their_clocks(self._reader, self.model, question)
            if embedding == "auto":
                plan = read_plan(self._reader, self.model, question)
            plan = self._reader.screened(plan, embedding)
            return unit_query(plan, embedding, self._reader.shares(plan), self._reader.check_size)

    def flatten(self, variable: str) -> "Relation":
        """List a relational variable's values for each base item.

        Parameters
        ----------
        variable
            A path and an attribute at its end.

        Returns
        -------
        Relation
            A lazy DuckDB relation, or on Spark a DataFrame, with each base item's key and its list of values.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> len(db.flatten("[Submission, Author, Person].Prestige"))
        4000
        """
        return self.backend.relation(self.flatten_query(variable))

    def flatten_query(self, variable: str) -> exp.Query:
        """Give the query of `flatten`, to read or to build on.

        Parameters
        ----------
        variable
            As for `flatten`.

        Returns
        -------
        sqlglot.exp.Query
            Its ``sql`` method writes it as text.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> db.flatten_query("[Submission, Author, Person].Prestige").named_selects
        ['sub', 'Prestige']
        """
        parsed, schema = parse_variable(variable, self.model), self.model.schema
        pattern = path_pattern(parsed.path, schema, self.model.semantics)
        with self._reader.job():
            self._check([pattern])
        return flat_query(self.model, pattern, schema.attribute(parsed.path.terminal, parsed.attribute))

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
        """Test whether two relational variables, or columns, are independent given others.

        Parameters
        ----------
        x, y
            The variables, from one base class.
        given
            Those to condition on.
        method
            The test, or "auto" to choose it from the variables.
        structure
            Whether a dependence that the links alone would make is set aside.
        random_state
            Seeds the sample and the features.

        Returns
        -------
        RelationalIndependence
            The p-value and the effect size.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> db.test_independence("[Person].Prestige", "[Person].Experience").p_value < 0.01
        True
        """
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
        """Build the graph of every item's attributes, or a part of it.

        Parameters
        ----------
        around
            An item's key, a node such as ``"Score[s1]"``, or several of either.
        hops
            How many edges to go from those.

        Returns
        -------
        Graph
            With a node for each attribute of each item.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> db.ground_graph("Experience[1]", hops=1).nodes
        ('Experience[1]', 'Prestige[1]', 'Qualification[1]')
        """
        from causaldb.grounding import ground_graph

        with self._reader.job():
            self._check([rule.pattern for rule in self.model.rules])
            return ground_graph(self.backend, self.model, around, hops)

    def jaccard_distance(self, first: str, second: str) -> "Distance":
        """Measure how far apart the terminal sets of two paths are.

        Parameters
        ----------
        first, second
            Relational paths from one base class.

        Returns
        -------
        Distance
            The ``mean`` and the ``median`` over the base ``items`` from which either path reaches anything.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews")
        >>> db.jaccard_distance("[Person]", "[Person, Author, Submission, Author, Person]").mean
        1.0
        """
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

    @contextmanager
    def _asking(self, question: str) -> Iterator[None]:
        with self._job([question]):
            self._refuse_named_items(parse_question(question, self.model))
            yield

    def _refuse_named_items(self, question: Question) -> None:
        refuse_named_items(self.model, question, lambda query: self.backend.fetch(query).num_rows > 0)

    def _check(self, patterns: Sequence[Pattern]) -> None:
        self._reader.integrity.check(self.model, [pattern.head_class for pattern in patterns], patterns)
        for pattern in patterns:
            self._reader.integrity.refuse_explosion(self.model, (pattern,))

    def check(self, question: str | None = None, **options: Unpack[CheckOptions]) -> "Check":
        """Test the independences that the model implies, or those that one answer rests on.

        Parameters
        ----------
        question
            With one, each failure has the answer that its rule would give.
        alpha
            The chance that a true model fails. By default, 0.01.
        min_effect
            A smaller departure passes. By default, 0.05.
        hops
            The longest path to try.
        units
            About the most items of a class to test on.
        required, forbidden, tiers, context, knowledge
            What is known: edges that exist, edges that cannot, attributes in order of time, attributes that nothing
            causes, or a file of such knowledge in Tetrad's format.
        **options
            `random_state` and, with a question, the other options of `effect`.

        Returns
        -------
        Check
            True if it passed. Each failure suggests a rule.

        Examples
        --------
        >>> import causaldb
        >>> model = "Qualification <= Experience\\nPrestige <= Experience"
        >>> causaldb.connect("reviews/authors.csv", model).check().passed
        False
        """
        from causaldb.independence.check import check

        if question is None:
            return check(self._reader, self.model, None, **checked(options, check))
        rest: dict[str, Any] = {**options}
        own = {name: rest.pop(name) for name in signature(Options).parameters if name in options}
        rest["random_state"] = own.get("random_state", 0)
        estimate = partial(effect, self._reader, question=question, options=Options(**own))
        with self._reader.job():
            self._refuse_named_items(parse_question(question, self.model))
        return check(self._reader, self.model, (question, estimate), **checked(rest, check))

    def discover(self, hops: int = 2, **options: Unpack[DiscoverOptions]) -> "LearnedModel":
        """Learn rules from the data, beside the model's own.

        Parameters
        ----------
        hops
            How far to look for causes. From an entity to a related one is 2.
        lags
            How many steps back to look.
        method
            "robust", "rpcd", "rcd", "rcd-light" or "trcd".
        cyclic
            Allow feedback.
        fresh
            Set the model's rules aside.
        attributes
            Those to learn about. By default, all that qualify.
        required, forbidden, tiers, context, knowledge
            What is known: edges that exist, edges that cannot, attributes in order of time, attributes that nothing
            causes, or a file of such knowledge in Tetrad's format.
        alpha
            About the chance that an attribute gets a false cause. By default, 0.01.
        min_effect
            A smaller partial correlation counts as none. By default, 0.05.
        depth
            The largest conditioning set.
        test
            "auto", or "embedding" for the slower test of `test_independence`.
        units
            About the most items of a class to test on.
        random_state
            Seeds that sample.
        progress
            Whether to show a progress bar.

        Returns
        -------
        LearnedModel
            The rules, with the evidence for each.

        Examples
        --------
        >>> import causaldb
        >>> db = causaldb.connect("reviews/authors.csv", "")
        >>> learned = db.discover(attributes=["Experience", "Prestige"], tiers=["Experience", "Prestige"])
        >>> [rule.effect.name for rule in learned.model.rules]
        ['Prestige']
        """
        from causaldb.discover.rules.data import discover

        return discover(self._reader, self.model, hops, **checked(options, discover))

    def __repr__(self) -> str:
        classes = ", ".join(each.name for each in self.model.schema.classes)
        return f"<Database of {classes}, with {plural(len(self.model.rules), 'rule')}>"

    def close(self) -> None:
        """Drop the work tables, and close what `connect` opened. A connection of your own stays open."""
        self.backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


@contextmanager
def targeting(database: Database, question: str, **options: Unpack[EffectOptions]) -> Iterator["Targeting"]:
    """A job in which unit effects, their ranking and policies share one fit."""
    from causaldb.estimate.targeting.fitted import Targeting
    from causaldb.estimate.targeting.gains import described

    chosen, reader = Options(**checked(options, Options)), database._reader
    if chosen.target != "population":
        raise ModelError("Unit effects and policies are for a population. Leave out target.")
    with database._asking(question):
        yield Targeting(reader, described(reader, database.model, question, chosen), chosen)
