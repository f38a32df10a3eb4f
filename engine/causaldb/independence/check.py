"""A model against its database: the independences that it implies, tested, and the rules that would explain the
failures. Rules are added as in greedy equivalence search (Chickering 2002), by the likelihood that they gain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Real

from causaldb.errors import DataError, Error, ModelError
from causaldb.frames.reader import Reader
from causaldb.independence.direction import DECISIVE, additive_gain, are_equivalent
from causaldb.independence.embedding import Variable, is_flat, variable_of
from causaldb.independence.findings import Check, Failure
from causaldb.independence.implied import Claim, candidates, claims
from causaldb.independence.relational import RelationalIndependence, RelationalTest, check_sizes, described
from causaldb.independence.residuals import Outcome, complete
from causaldb.independence.roles import roles
from causaldb.lifted.candidates import check_count
from causaldb.lifted.influence import class_dependency_graph
from causaldb.model import Attribute, Model, Path, RelationalVariable, Rule, Stop, path_pattern, reverse
from causaldb.model.tokens import quote

MAX_TESTS = 5_000
_ENOUGH_TESTS = 1_500
"""Past this many, and unless `hops` is given, the longest paths are left out."""
_HOPS = 4
_MOST_JOINED_ROWS = 100_000_000
_MOST_REPAIRS = 8
_SPARE_TESTS = 80
_RIVALS = 3
_FEW_FAILURES = 20
"""If the best guess leaves more than this many, and most of them, several rules are missing: no rival is tried."""


def check(
    reader: Reader,
    model: Model,
    *,
    alpha: float = 0.01,
    min_effect: float = 0.05,
    hops: int | None = None,
    units: int = 20_000,
    random_state: int = 0,
) -> Check:
    """`alpha` bounds the chance that a true model fails. docs/checking.md gives the other options."""
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise Error(f"alpha must be a number between 0 and 1, not {alpha!r}.")
    check_count("hops", _HOPS if hops is None else hops)
    check_sizes(min_effect, units)
    with reader.job():
        test = RelationalTest(reader, model, most=units, random_state=random_state)
        reader.integrity.check(model, [each.name for each in model.schema.classes], [])
        return _Checker(reader, test, model, hops, alpha, min_effect).report()


@dataclass(frozen=True)
class _Repair:
    rule: Rule
    claim: Claim
    """The failed claim that suggests it."""
    equivalent: Rule | None
    """Its reverse, where that implies the same independences."""
    model: Model
    left: list[Claim]


class _Checker:
    def __init__(
        self, reader: Reader, test: RelationalTest, model: Model, hops: int | None, alpha: float, least: float
    ) -> None:
        self._reader, self._test, self._model, self._alpha, self._least = reader, test, model, alpha, least
        self._outcomes: dict[Claim, Outcome | None] = {}
        self._skipped: dict[str, None] = {}
        self._notes: list[str] = []
        self._roles = roles(model)
        self._effects = [_own(model, attribute) for attribute in self._roles.effects]
        for reach in range(_HOPS, -1, -1) if hops is None else [hops]:
            classes = dict.fromkeys(effect.perspective for effect in self._effects)
            self._offered = {cls: candidates(model, cls, self._roles.causes, reach) for cls in classes}
            self._claims = self._implied(model)
            if len(self._claims) <= _ENOUGH_TESTS or reach <= 2:
                break
        if len(self._claims) > MAX_TESTS:
            raise ModelError(
                f"The model implies {len(self._claims):,} independences within {reach} hops, and the limit is "
                f"{MAX_TESTS:,}. Lower hops, or leave columns out with FROM (SELECT ...)."
            )
        if hops is None and reach < _HOPS:
            self._notes.append(f"There are many paths, so only those of up to {reach} hops are tried.")
        if unnamed := [a.name for a in self._roles.causes if a not in self._roles.named]:
            self._notes.append(
                f"{len(unnamed):,} columns that the model does not mention, such as {', '.join(unnamed[:3])}, are "
                "not compared with each other. List them after ATTRIBUTE to have them compared."
            )
        self._usable: dict[Variable, bool] = {}
        self._run(self._claims)
        self._made = {claim: outcome for claim in self._claims if (outcome := self._outcomes[claim])}
        self._level = alpha / max(1, len(self._made))

    def report(self) -> Check:
        skipped = tuple(self._skipped)
        if skipped and not self._made:
            raise DataError(f"None of the model's independences can be tested. {skipped[0]}")
        if not self._made:
            self._notes.append(
                "The model implies no independence between recorded attributes, so it cannot fail."
            )
        for cls in dict.fromkeys(claim.effect.perspective for claim in self._made):
            if (units := self._test.units(cls)).is_sample:
                self._notes.append(
                    f"{cls} is tested on a sample of about {units.most:,} of its {units.total:,} items."
                )
        tests = {claim: self._described(claim) for claim in self._made}
        failing = self._failing(self._claims)
        minor = [
            tests[c]
            for c, outcome in self._made.items()
            if outcome.p_value < self._level and c not in failing
        ]
        failures = list(self._explained(failing))
        return Check(
            tuple(sorted(failures, key=lambda failure: -failure.effect_size)),
            tuple(sorted(minor, key=lambda test: -test.effect_size)),
            tuple(tests.values()),
            self._alpha,
            self._least,
            skipped,
            tuple(self._notes),
        )

    def _explained(self, failing: list[Claim]) -> Iterator[Failure]:
        """Rules that, added in turn, leave no failure."""
        model, left, waiting = self._model, failing, {claim.pair: claim for claim in failing}
        for _ in range(_MOST_REPAIRS):
            spent = len(self._outcomes) - len(self._claims)
            if spent > max(_SPARE_TESTS, len(self._claims) / 4) or not any(c.pair in waiting for c in left):
                break
            best, *equals = self._repairs(model, [claim for claim in left if claim.pair in waiting])
            still = {claim.pair for claim in best.left} - {best.claim.pair}
            gone = [waiting.pop(pair) for pair in list(waiting) if pair not in still]
            shown = best.claim if best.claim in left else next(iter(self._turned(best.claim, left)), gone[0])
            rivals = [best.equivalent, *(rule for each in equals for rule in (each.rule, each.equivalent))]
            yield self._failure(best.rule, shown, gone, filter(None, rivals), best.equivalent)
            model, left = best.model, best.left
        rest = sorted((c for c in left if c.pair in waiting), key=self._gain, reverse=True)
        while rest:
            claim = rest.pop(0)
            turned = self._turned(claim, rest)
            rest = [other for other in rest if other not in turned]
            yield self._failure(self._rule(claim), claim, [waiting[other.pair] for other in turned])

    def _failure(
        self,
        rule: Rule,
        claim: Claim,
        explained: Iterable[Claim],
        rivals: Iterable[Rule] = (),
        equivalent: Rule | None = None,
    ) -> Failure:
        others = (self._described(other) for other in explained if other.pair != claim.pair)
        return Failure(
            _written(self._model, rule),
            self._described(claim),
            tuple(dict.fromkeys(_written(self._model, other) for other in rivals if other != rule)),
            _written(self._model, equivalent) if equivalent else None,
            tuple(sorted(others, key=lambda test: -test.effect_size)),
            min(1.0, self._outcome(claim).p_value * len(self._made)),
        )

    def _turned(self, claim: Claim, among: Iterable[Claim]) -> list[Claim]:
        """The same link, seen from its other end."""
        back = (claim.cause.attribute, claim.effect.attribute, reverse(claim.path, self._model.schema))
        return [
            other for other in among if (other.effect.attribute, other.cause.attribute, other.path) == back
        ]

    def _repairs(self, model: Model, failing: list[Claim]) -> list[_Repair]:
        """The best rule to add, followed by any that fit the data about as well."""
        ranked = sorted(failing, key=self._gain, reverse=True)
        tried = [self._plain_repair(model, ranked[0])]
        if len(tried[0].left) > max(_FEW_FAILURES, len(failing) / 2):
            return tried
        ends = [ranked[0], *self._reverses(model, ranked[0])]
        rivals = [c for c in ranked[1:_RIVALS] if tried[0].left or self._is_close(c, ranked[0])]
        for claim in ends + rivals:
            if not any(self._rule(claim) in (each.rule, each.equivalent) for each in tried):
                tried.append(self._plain_repair(model, claim))
        tried += [self._repair(model, rule, c) for c in ends for rule in _through_latents(model, c)]
        fewest = min(len(repair.left) for repair in tried)
        best = [repair for repair in tried if len(repair.left) == fewest]
        leader = max((repair.claim for repair in best), key=self._gain)

        def doubt(repair: _Repair) -> tuple[bool, bool, float]:
            cause, effect = repair.rule.cause, repair.rule.effect
            return not _is_idle(model, cause), cause.latent or effect.latent, -self._gain(repair.claim)

        return sorted((repair for repair in best if self._is_close(repair.claim, leader)), key=doubt)

    def _is_close(self, claim: Claim, leader: Claim) -> bool:
        gain = self._gain(leader)
        return bool(gain - self._gain(claim) < 6 + abs(gain) ** 0.5 / 2)

    def _plain_repair(self, model: Model, claim: Claim) -> _Repair:
        """By the rule between a claim's two ends, or by its reverse where that is equivalent and more likely."""
        for other in self._reverses(model, claim):
            # Equivalence is known for paths alone, so the causes that other rules give are compared here.
            alike = {z.attribute for z in claim.given} == {z.attribute for z in other.given}
            if alike and are_equivalent(model, self._rule(claim), self._rule(other)):
                first, second = (claim, other) if self._is_likelier(claim, other) else (other, claim)
                return self._repair(model, self._rule(first), first, self._rule(second))
        return self._repair(model, self._rule(claim), claim)

    def _is_likelier(self, claim: Claim, other: Claim) -> bool:
        ours, theirs = (self._test.prepare_all([c.effect, c.cause, *c.given]) for c in (claim, other))
        if ours[0].is_continuous and theirs[0].is_continuous:
            gains = [additive_gain(effect, cause, given) for effect, cause, *given in (ours, theirs)]
            units = [self._outcome(each).units for each in (claim, other)]
            lead = (gains[0] / units[0] - gains[1] / units[1]) * min(units)
            if abs(lead) > DECISIVE:
                return lead > 0
        # Tables tend to list causes before their effects, and that is all there is left to go by.
        place = self._model.schema.attributes.index
        return place(claim.cause.attribute) < place(claim.effect.attribute)

    def _repair(self, model: Model, rule: Rule, claim: Claim, equivalent: Rule | None = None) -> _Repair:
        amended = replace(model, rules=(*model.rules, rule))
        implied = self._implied(amended)
        self._run(implied)
        return _Repair(rule, claim, equivalent, amended, self._failing(implied))

    def _reverses(self, model: Model, claim: Claim) -> list[Claim]:
        return [other for other in self._turned(claim, self._implied(model)) if self._outcomes[other]]

    def _gain(self, claim: Claim) -> float:
        """Over all the items of a class, so that a sampled class competes fairly with a whole one."""
        units = self._test.units(claim.effect.perspective)
        return self._outcome(claim).gain * max(1, units.total / units.most)

    def _rule(self, claim: Claim) -> Rule:
        assert claim.effect.attribute and claim.cause.attribute
        return _path_rule(self._model, claim.effect.attribute, claim.cause.attribute, claim.path)

    def _implied(self, model: Model) -> list[Claim]:
        named = self._roles.named
        every = claims(model, self._effects, self._offered)
        return [claim for claim in every if claim.effect.attribute in named or claim.cause.attribute in named]

    def _failing(self, implied: Iterable[Claim]) -> list[Claim]:
        found = ((claim, self._outcomes[claim]) for claim in implied)
        return [c for c, o in found if o and o.p_value < self._level and o.effect_size >= self._least]

    def _outcome(self, claim: Claim) -> Outcome:
        outcome = self._outcomes[claim]
        assert outcome is not None
        return outcome

    def _described(self, claim: Claim) -> RelationalIndependence:
        given = [z for z in claim.given if z.attribute]
        return described([claim.effect, claim.cause, *given], "embedding", self._outcome(claim), [])

    def _run(self, implied: Sequence[Claim]) -> None:
        waiting = [claim for claim in implied if claim not in self._outcomes]
        self._outcomes |= dict.fromkeys(waiting)
        waiting = [c for c in waiting if all(self._is_usable(v) for v in (c.effect, c.cause, *c.given))]
        self._test.prepare_all(dict.fromkeys(v for c in waiting for v in (c.effect, c.cause, *c.given)))
        for claim in sorted(waiting, key=self._setting):
            y, x, *given = self._test.prepare_all([claim.effect, claim.cause, *claim.given])
            if (
                x.is_constant
                or y.is_constant
                or any(v.coarse and v.variable.attribute not in self._roles.named for v in (x, y))
            ):
                continue
            try:
                outcome = self._test.outcome(x, y, given, trusting=claim.own_noise)
            except DataError as error:
                self._skipped[f"{claim.effect}: {error}"] = None
            else:
                # Most causes act in one direction, so half of the level goes to the linear test.
                either = min(1.0, 2 * outcome.p_value, 2 * outcome.linear_p_value)
                self._outcomes[claim] = replace(outcome, p_value=either)

    def _setting(self, claim: Claim) -> tuple[list[str], Path, int]:
        """Tests that agree in this share one regression, if they are made in a row."""
        y, x, *given = (
            each.cells for each in self._test.prepare_all([claim.effect, claim.cause, *claim.given])
        )
        return [z.name for z in claim.given], claim.path, len(complete([x, y], given))

    def _is_usable(self, variable: Variable) -> bool:
        if variable not in self._usable:
            self._usable[variable] = False
            try:
                self._test.units(variable.perspective).refuse_costly(variable, _MOST_JOINED_ROWS)
            except (DataError, ModelError) as error:
                self._skipped[f"{variable}: {error}"] = None
            else:
                self._usable[variable] = True
        return self._usable[variable]


def _own(model: Model, attribute: Attribute) -> Variable:
    return variable_of(model, RelationalVariable(Path((Stop(attribute.owner),)), attribute.name))


def _path_rule(model: Model, effect: Attribute, cause: Attribute, path: Path) -> Rule:
    return Rule(effect, cause, path_pattern(path, model.schema, model.semantics), path=path)


def _is_idle(model: Model, attribute: Attribute) -> bool:
    """Nobody declares a latent that affects nothing, so a rule from it is the likeliest to be missing."""
    return attribute.latent and all(rule.cause != attribute for rule in model.rules)


def _through_latents(model: Model, claim: Claim) -> Iterator[Rule]:
    """The same link from or to a latent cause of one of its ends, or from an idle latent that its cause acts on."""
    effect, cause = claim.effect.attribute, claim.cause.attribute
    assert effect and cause
    for rule in (rule for rule in model.rules if not rule.aggregate):
        if rule.cause.latent and rule.pattern.tail == 0 and rule.effect in (effect, cause):
            ends = (rule.cause, cause) if rule.effect == effect else (effect, rule.cause)
            found = _path_rule(model, *ends, claim.path)
        elif _is_idle(model, rule.effect) and (rule.cause, rule.path) == (cause, claim.path):
            found = _path_rule(model, effect, rule.effect, Path((Stop(effect.owner),)))
        else:
            continue
        below = class_dependency_graph(model).descendants(str(found.effect))
        if found not in model.rules and str(found.cause) not in below:
            yield found


def _written(model: Model, rule: Rule) -> str:
    if is_flat(model.schema) and rule.path and not rule.path.hops:
        return f"{quote(rule.effect.name)} <= {quote(rule.cause.name)}"
    return str(rule)
