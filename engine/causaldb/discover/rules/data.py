"""Learning a database's rules: which columns take part, the options, and the choice of learner."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import permutations

from causaldb.backends.numerals import refuse_numbers_as_text
from causaldb.backends.waiting import ProgressBar
from causaldb.compiler.embedding import is_label
from causaldb.discover.budget import significance
from causaldb.discover.rules.candidates import learnable, recorded
from causaldb.discover.rules.learner import method_named, pose, solve
from causaldb.discover.rules.orientation import METHODS, by_votes
from causaldb.discover.rules.result import LearnedModel
from causaldb.discover.rules.robust import robust
from causaldb.discover.rules.sample import Candidates, Tests
from causaldb.errors import DataError, Error, ModelError, did_you_mean
from causaldb.files import Location
from causaldb.frames.profile import profile
from causaldb.frames.reader import Reader
from causaldb.independence.background import Stated, definitions, stated
from causaldb.independence.features import MAX_LABELS
from causaldb.independence.flat import check_seed
from causaldb.independence.functional import Ends, facts_of
from causaldb.independence.knowledge import Edges, Tiers
from causaldb.independence.readings import with_codes, with_groupings
from causaldb.independence.relational import RelationalTest, check_sizes
from causaldb.independence.roles import is_numbering
from causaldb.independence.units import sampled_column
from causaldb.lifted.candidates import check_count
from causaldb.lifted.ground import short_names
from causaldb.lifted.influence import descendants, influences, longest_lag
from causaldb.model import Attribute, Model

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
    tiers: Tiers | None = None,
    knowledge: Location | None = None,
    context: str | Iterable[str] | None = None,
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
    said, confounded = (
        stated(model.schema, required, forbidden, tiers, knowledge, context),
        _confounded(model),
    )
    placed = {each.cause for each in influences(model)}
    unplaced = tuple(each for each in model.schema.attributes if each.latent and each not in placed)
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
            chosen, notes = _chosen(reader, model, attributes)
            chosen, said, remarks = _informed(reader, model, chosen, attributes is not None, said, confounded)
            model = with_groupings(reader, model, chosen)
            # Only the tests read codes so. An effect under the learned model judges them for itself.
            coded, codes = with_codes(reader, model, chosen, said.context)
            names, notes = [short_names(model.schema)[each] for each in chosen], notes + remarks + codes
            problem = pose(
                model,
                hops=hops,
                lags=lags,
                cyclic=cyclic,
                drifting=by_order and lags != 0,
                attributes=names,
                said=said,
            )
            problem = replace(problem, unplaced=unplaced)
            limit = _RULES_DEPTH if depth is None else depth
            if test == "embedding":
                thorough = RelationalTest(reader, coded, most=units, random_state=random_state)
                learned = solve(problem, thorough, orient, alpha, limit, lambda _: bar.show(-1))
                return replace(learned, notes=tuple(notes))
            sample = Candidates(
                reader,
                replace(problem, prior=coded),
                units,
                lags,
                random_state,
                lambda share: bar.show(100 * share),
            )
            problem = sample.narrowed(problem)
            if by_order:
                learned = robust(problem, sample, alpha, min_effect, depth, lambda _: bar.show(-1))
            else:
                learned = solve(
                    problem, Tests(sample, min_effect), orient, alpha, limit, lambda _: bar.show(-1)
                )
            return replace(learned, notes=(*notes, *sample.notes()))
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


def _chosen(
    reader: Reader, model: Model, named: str | Iterable[str] | None
) -> tuple[list[Attribute], list[str]]:
    """The attributes to learn about, and a note on each column that is left out."""
    schema = model.schema
    offered = learnable(schema, named)
    reasons: dict[Attribute, str] = {}
    if named is None:
        reasons = {each: "numbers the rows" for each in offered if is_numbering(reader, model, each)}
        unusable = (attribute for attribute in recorded(schema) if attribute not in offered)
        reasons |= dict.fromkeys(
            unusable, "is neither a number nor a label, though an ATTRIBUTE can make it one"
        )
    labelled = [attribute for attribute in offered if is_label(attribute) and attribute not in reasons]
    refuse_numbers_as_text(reader.backend, schema, labelled)
    for attribute in labelled:
        column = profile(sampled_column(reader, model, attribute), attribute.kind)
        labels, rows = column.distinct, column.known
        if labels > MAX_LABELS or column.is_identifier:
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
    chosen = [attribute for attribute in offered if attribute not in reasons]
    if not chosen:
        raise DataError(" ".join(["There is no attribute to learn about, besides keys and times.", *notes]))
    return chosen, notes


def _confounded(model: Model) -> dict[Ends, Attribute]:
    """The pairs that the model's rules give a latent common cause, with it."""
    arrows = {(each.cause, each.effect) for each in influences(model) if each.cause.latent}
    pairs: dict[Ends, Attribute] = {}
    for latent in (attribute for attribute in model.schema.attributes if attribute.latent):
        reached = descendants(arrows, latent)
        pairs |= dict.fromkeys(permutations(sorted(a for a in reached if not a.latent), 2), latent)
    return pairs


def _informed(
    reader: Reader,
    model: Model,
    chosen: list[Attribute],
    is_named: bool,
    said: Stated,
    confounded: Mapping[Ends, Attribute],
) -> tuple[list[Attribute], Stated, list[str]]:
    """The attributes without copies, the knowledge with what the data and the latents add to it, and notes."""
    required = Model.of(model.schema, said.required, model.semantics).rules
    model = replace(model, rules=model.rules + required)
    arrows = {(each.cause, each.effect) for each in influences(model)}
    facts = facts_of(reader, model, chosen, {*(end for ends in arrows for end in ends), *chosen * is_named})
    defining = definitions(model, facts, said)
    barred = {*facts.barred, *confounded, *((each, rule.effect) for rule in defining for each in chosen)}
    barred -= arrows | {(rule.cause, rule.effect) for rule in defining}
    dependencies = tuple(rule.dependency for rule in defining if rule.dependency)
    notes = [
        f"{latent} causes both {a} and {b}, so the data cannot show a rule between them."
        for (a, b), latent in confounded.items()
        if a < b and {(a, b), (b, a)} <= barred
    ]
    said = replace(said, required=said.required + dependencies, barred=said.barred | barred)
    return [each for each in chosen if each not in facts.copies], said, [*notes, *facts.notes]
