"""Learning a database's rules: which columns take part, the options, and the choice of learner."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from sqlglot import exp

from causaldb.backends.numerals import refuse_numbers_as_text
from causaldb.backends.waiting import ProgressBar
from causaldb.compiler import trees
from causaldb.compiler.embedding import is_label, label
from causaldb.compiler.scope import frame
from causaldb.compiler.values import Read
from causaldb.discover.knowledge import Edges
from causaldb.discover.rules.candidates import learnable, recorded
from causaldb.discover.rules.learner import method_named, pose, solve
from causaldb.discover.rules.orientation import METHODS, by_votes
from causaldb.discover.rules.result import LearnedModel
from causaldb.discover.rules.robust import robust
from causaldb.discover.rules.sample import Sample, Tests
from causaldb.discover.trial import significance
from causaldb.errors import DataError, Error, ModelError, did_you_mean
from causaldb.frames.reader import Reader
from causaldb.independence.features import MAX_LABELS
from causaldb.independence.flat import check_seed
from causaldb.independence.relational import RelationalTest, check_sizes
from causaldb.independence.survey import FEW_LEVELS
from causaldb.lifted.candidates import check_count
from causaldb.lifted.ground import short_names
from causaldb.lifted.influence import influences, longest_lag
from causaldb.model import Attribute, Model
from causaldb.plan.clusters import clusters

TESTS = ("auto", "embedding")
_RULES_DEPTH = 3


def discover(
    reader: Reader,
    model: Model,
    hops: int = 2,
    *,
    lags: int | None = None,
    method: str = "robust",
    cyclic: bool = False,
    fresh: bool = False,
    attributes: str | Iterable[str] | None = None,
    required: Edges | None = None,
    forbidden: Edges | None = None,
    tiers: Iterable[str | Iterable[str]] | None = None,
    alpha: float = 0.01,
    min_effect: float = 0.05,
    depth: int | None = None,
    test: str = "auto",
    units: int = 10_000,
    random_state: int = 0,
    progress: bool | None = None,
) -> LearnedModel:
    """Adds to the model's rules those that the data show. docs/relational-discovery.md gives the options."""
    method = method_named(method, ("robust", *METHODS), model)
    _check(model, test, alpha, min_effect, depth, units)
    check_seed(random_state)
    model = replace(model, unoriented=())  # They are learned again.
    if fresh:
        model = replace(model, rules=tuple(rule for rule in model.rules if rule.aggregate))
    lags = max(1, longest_lag(influences(model))) if lags is None else lags
    orient = METHODS.get(method, by_votes)
    by_order = method == "robust" and not cyclic and test == "auto"
    bar = ProgressBar(progress)
    bar.start()
    try:
        with reader.job():
            names, notes = _chosen(reader, model, attributes)
            problem = pose(
                model,
                hops=hops,
                lags=lags,
                cyclic=cyclic,
                drifting=by_order and lags != 0,
                attributes=names,
                required=required or (),
                forbidden=forbidden or (),
                tiers=tiers or (),
            )
            limit = _RULES_DEPTH if depth is None else depth
            if test == "embedding":
                thorough = RelationalTest(reader, model, most=units, random_state=random_state)
                found = solve(problem, thorough, orient, alpha, limit, lambda _: bar.show(-1))
                return replace(found, notes=tuple(notes))
            sample = Sample(reader, problem, units, lags, random_state, lambda share: bar.show(100 * share))
            problem = sample.narrowed(problem)
            if by_order:
                found = robust(problem, sample, alpha, min_effect, depth, lambda _: bar.show(-1))
            else:
                found = solve(
                    problem, Tests(sample, min_effect), orient, alpha, limit, lambda _: bar.show(-1)
                )
            return replace(found, notes=(*notes, *sample.notes()))
    finally:
        bar.stop()


def _check(model: Model, test: str, alpha: float, min_effect: float, depth: int | None, units: int) -> None:
    entities = model.schema.entities
    if len(entities) != 1 and not any(entity.key for entity in entities):
        raise ModelError(
            f"There are {len(entities)} tables, and no keys to say how they are linked. Give a model of ENTITY and "
            "RELATIONSHIP lines, which `causaldb init` can draft, or name one table."
        )
    if test not in TESTS:
        raise Error(f"There is no test {test!r}. Use {', '.join(TESTS)}.{did_you_mean(str(test), TESTS)}")
    significance([alpha], 0)  # In a list, so that a list of levels is refused.
    check_count("depth", 0 if depth is None else depth)
    check_sizes(min_effect, units)


def _chosen(reader: Reader, model: Model, named: str | Iterable[str] | None) -> tuple[list[str], list[str]]:
    """The attributes to learn about, and a note on each column that is left out."""
    schema, short = model.schema, short_names(model.schema)
    offered = learnable(schema, named)
    reasons: dict[Attribute, str] = {}
    if named is None:
        groups = [each for cls in schema.classes for each in clusters(schema, cls.name, set())]
        keys = {each.attributes[0] for each in groups if not each.declared and not each.ordered}
        reasons = {attribute: "is named like a key" for attribute in offered if attribute in keys}
        reasons |= dict.fromkeys(_row_numbers(reader, model, offered), "numbers the rows")
        unusable = (attribute for attribute in recorded(schema) if attribute not in offered)
        reasons |= dict.fromkeys(
            unusable, "is neither a number nor a label, though an ATTRIBUTE can make it one"
        )
    labelled = [attribute for attribute in offered if is_label(attribute) and attribute not in reasons]
    refuse_numbers_as_text(reader.backend, schema, labelled)
    for attribute in labelled:
        value = trees.column("label")
        counts = {"rows": trees.count(value), "labels": trees.count(exp.Distinct(expressions=[value.copy()]))}
        query = trees.select(counts, frame(model, attribute.owner, {"label": label(attribute)}))
        rows, labels = reader.backend.fetch(query).to_pylist()[0].values()
        if labels > MAX_LABELS or (labels > FEW_LEVELS and 2 * labels > rows):
            reasons[attribute] = f"is free text or a key, with {labels:,} different values in {rows:,} rows"
            if named is not None:
                raise DataError(
                    f"{attribute} {reasons[attribute]}. Leave it out, or group its values with an ATTRIBUTE.",
                    table=attribute.owner,
                    column=attribute.name,
                    count=labels,
                )
    notes = [f"{attribute} is left out: it {why}." for attribute, why in sorted(reasons.items())]
    notes += [
        f"{attribute} is latent, so a learned dependency may stand for a path through it."
        for attribute in schema.attributes
        if attribute.latent
    ]
    chosen = [short[attribute] for attribute in offered if attribute not in reasons]
    if not chosen:
        raise DataError(" ".join(["There is no attribute to learn about, besides keys and times.", *notes]))
    return chosen, notes


def _row_numbers(reader: Reader, model: Model, attributes: Iterable[Attribute]) -> Iterator[Attribute]:
    """Keys that nobody declared: whole numbers in one unbroken run."""
    whole = [
        attribute for attribute in attributes if attribute.kind == "integer" and not attribute.expression
    ]
    for owner in dict.fromkeys(attribute.owner for attribute in whole):
        own = {f"v{at}": attribute for at, attribute in enumerate(whole) if attribute.owner == owner}
        flags = {}
        for name, value in trees.columns(own).items():
            low, high = (trees.double(kind(this=value.copy())) for kind in (exp.Min, exp.Max))
            middle = trees.total(trees.double(value)) * 2
            even = [(high - low + 1).eq(trees.count()), middle.eq((low + high) * trees.count())]
            flags[name] = trees.all_of([*even, trees.count() > FEW_LEVELS])
        rows = frame(model, owner, {name: Read(attribute) for name, attribute in own.items()})
        (row,) = reader.backend.fetch(trees.select(flags, rows)).to_pylist()
        yield from (attribute for name, attribute in own.items() if row[name])
