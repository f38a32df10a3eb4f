"""The rules, or hidden causes, that would explain a model's failed claims. They are added as in greedy equivalence
search (Chickering 2002), by the likelihood that they gain."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

from causaldb.independence.background import closes_cycle
from causaldb.independence.direction import DECISIVE, additive_gain, are_equivalent
from causaldb.independence.embedding import is_flat
from causaldb.independence.findings import Failure
from causaldb.independence.implied import Claim
from causaldb.independence.testing import Claims, Tests, path_rule
from causaldb.model import Attribute, Model, Path, Rule, Stop, reverse
from causaldb.model.tokens import quote
from causaldb.plan.route import is_to_one, lag
from causaldb.plan.route import reverse as turned_hop

MOST_REPAIRS = 8
FEW_FAILURES = 20
"""If the best guess leaves more than this many, and most of them, several rules are missing: no rival is tried."""
_SPARE_TESTS = 80
_RIVALS = 3


@dataclass(frozen=True)
class Amendment:
    """One rule, or two from one cause, which may be a new latent."""

    rules: tuple[Rule, ...]
    claim: Claim
    """The failed claim that suggests it."""
    equivalent: Rule | None = None
    """Its reverse, where that implies the same independences."""

    @property
    def is_hidden(self) -> bool:
        return len(self.rules) > 1 and self.rules[0].cause.latent

    def added_to(self, model: Model) -> Model:
        attributes = (*model.schema.attributes, *[self.rules[0].cause] * self.is_hidden)
        schema = replace(model.schema, attributes=attributes) if self.is_hidden else model.schema
        return replace(model, schema=schema, rules=model.rules + self.rules)

    def written(self, model: Model) -> str:
        latent = self.rules[0].cause
        name = quote(latent.name) + ("" if is_flat(model.schema) else f"[{quote(latent.owner)}]")
        return "; ".join(
            [*[f"LATENT {name}"] * self.is_hidden, *(written(model, rule) for rule in self.rules)]
        )


@dataclass(frozen=True)
class _Repair:
    amendment: Amendment
    model: Model
    left: list[Claim]


class Repairs:
    def __init__(self, implied: Claims, tests: Tests) -> None:
        self._implied, self._tests = implied, tests
        self._latents: dict[Claim, str] = {}

    def explained(self, failing: list[Claim]) -> Iterator[Failure]:
        """Amendments that, added in turn, leave no failure and make no cycle."""
        tests, before = self._tests, len(self._tests)
        model, left, waiting = self._implied.model, failing, {claim.pair: claim for claim in failing}
        for _ in range(MOST_REPAIRS):
            if len(tests) - before > max(_SPARE_TESTS, before / 4) or not any(
                c.pair in waiting for c in left
            ):
                break
            best, *equals = self._repairs(model, [claim for claim in left if claim.pair in waiting])
            chosen = best.amendment
            hidden = self.hidden_cause(model, chosen.claim)
            unexplained = self.left_by(hidden, model, left)
            still = {claim.pair for claim in best.left}
            fits = {claim.pair for claim in unexplained} <= still
            # Each direction makes one end a collider that it is not, where a hidden cause is at work.
            if (
                fits
                and len(unexplained) < len(still) <= FEW_FAILURES
                and still - {claim.pair for claim in left}
            ):
                best, equals = self._tried(model, chosen := hidden), []
                still = {claim.pair for claim in best.left}
            gone = [waiting.pop(pair) for pair in list(waiting) if pair not in still - {chosen.claim.pair}]
            shown = next(
                iter([chosen.claim] if chosen.claim in left else self._implied.turned(chosen.claim, left)),
                gone[0],
            )
            rivals = [rule for each in equals for rule in (*each.amendment.rules, each.amendment.equivalent)]
            yield self.failure(chosen, shown, gone, rivals, hidden if fits else None)
            model, left = best.model, best.left
        rest = sorted((c for c in left if c.pair in waiting), key=tests.gain, reverse=True)
        while rest:
            both = [rest[0], *self._implied.turned(rest[0], rest[1:])]
            rest = [other for other in rest if other not in both]
            # With no rival tried, an item may depend on its parent, but the parent is not said to depend on its items.
            usable = (c for c in both if self._implied.allows(c) and not _is_from_children(model, c))
            options = (Amendment((self._implied.rule(claim),), claim) for claim in usable)
            hidden = self.hidden_cause(model, both[0])
            chosen = next((each for each in options if not closes_cycle(model, each.rules[0])), hidden)
            yield self.failure(chosen, chosen.claim, [waiting[claim.pair] for claim in both], (), hidden)
            model = chosen.added_to(model)

    def failure(
        self,
        chosen: Amendment,
        claim: Claim,
        explained: Iterable[Claim],
        rivals: Iterable[Rule | None],
        hidden: Amendment | None,
    ) -> Failure:
        model, tests = self._implied.model, self._tests
        others = (tests.described(other) for other in explained if other.pair != claim.pair)
        rules = (rule for rule in (chosen.equivalent, *rivals) if rule and rule not in chosen.rules)
        hidden = chosen if chosen.is_hidden else None if _has_latent(chosen) else hidden
        return Failure(
            chosen.written(model),
            tests.described(claim),
            tuple(dict.fromkeys(written(model, rule) for rule in rules)),
            written(model, chosen.equivalent) if chosen.equivalent else None,
            tuple(sorted(others, key=lambda test: -test.effect_size)),
            min(1.0, tests[claim].p_value * len(tests.made)),
            hidden.written(model) if hidden else None,
        )

    def hidden_cause(self, model: Model, claim: Claim) -> Amendment:
        """A latent that causes both ends of a claim. It sits on the parent, if one end is the other's."""
        (far, near), path = claim.ends, claim.path
        if not is_to_one(model.schema, claim.cause.route) and not lag(claim.cause.route):
            far, near, path = near, far, reverse(path, model.schema)
        if claim not in self._latents:
            taken = {
                name.casefold()
                for name in (*self._latents.values(), *(a.name for a in model.schema.attributes))
            }
            names = (f"U_{far.name}_{near.name}" + f"_{number}" * (number > 1) for number in count(1))
            self._latents[claim] = next(name for name in names if name.casefold() not in taken)
        latent = Attribute(far.owner, self._latents[claim], latent=True)
        rules = path_rule(model, far, latent, Path((Stop(far.owner),))), path_rule(model, near, latent, path)
        return Amendment(rules, claim)

    def left_by(self, hidden: Amendment, model: Model, failing: Sequence[Claim]) -> list[Claim]:
        """A latent takes claims away, and changes none, so this needs no test."""
        pairs = {claim.pair for claim in self._implied.implied(hidden.added_to(model))}
        return [claim for claim in failing if claim.pair in pairs]

    def plain(self, model: Model, claim: Claim) -> Amendment:
        """The rule between a claim's two ends, or its reverse where that is equivalent and more likely."""
        if not self._implied.allows(claim):
            return self.hidden_cause(model, claim)
        rule = self._implied.rule
        for other in self._reverses(model, claim):
            # Equivalence is known for paths alone, so the causes that other rules give are compared here.
            alike = {z.attribute for z in claim.given} == {z.attribute for z in other.given}
            if alike and are_equivalent(model, rule(claim), rule(other)):
                first, second = (claim, other) if self._is_likelier(claim, other) else (other, claim)
                return Amendment((rule(first),), first, rule(second))
        return Amendment((rule(claim),), claim)

    def _repairs(self, model: Model, failing: list[Claim]) -> list[_Repair]:
        """The best rule to add, followed by any that fit the data about as well."""
        gain = self._tests.gain
        ranked = sorted(failing, key=gain, reverse=True)
        tried = [self._tried(model, self.plain(model, ranked[0]))]
        if len(tried[0].left) > max(FEW_FAILURES, len(failing) / 2) or tried[0].amendment.is_hidden:
            return tried
        ends = [ranked[0], *self._reverses(model, ranked[0])]
        rivals = [c for c in ranked[1:_RIVALS] if tried[0].left or self._is_close(c, ranked[0])]
        for claim in filter(self._implied.allows, ends + rivals):
            seen = [rule for each in tried for rule in (*each.amendment.rules, each.amendment.equivalent)]
            if self._implied.rule(claim) not in seen:
                tried.append(self._tried(model, self.plain(model, claim)))
        tried += [
            self._tried(model, Amendment((rule,), c)) for c in ends for rule in _through_latents(model, c)
        ]
        fewest = min(len(repair.left) for repair in tried)
        best = [repair for repair in tried if len(repair.left) == fewest]
        leader = max((repair.amendment.claim for repair in best), key=gain)

        def doubt(repair: _Repair) -> tuple[bool, bool, float]:
            amendment = repair.amendment
            return (
                not _is_idle(model, amendment.rules[0].cause),
                _has_latent(amendment),
                -gain(amendment.claim),
            )

        return sorted((each for each in best if self._is_close(each.amendment.claim, leader)), key=doubt)

    def _is_close(self, claim: Claim, leader: Claim) -> bool:
        gain = self._tests.gain(leader)
        return bool(gain - self._tests.gain(claim) < 6 + abs(gain) ** 0.5 / 2)

    def _is_likelier(self, claim: Claim, other: Claim) -> bool:
        ours, theirs = (self._tests.test.prepare_all(c.variables) for c in (claim, other))
        if ours[0].is_continuous and theirs[0].is_continuous:
            gains = [additive_gain(effect, cause, given) for effect, cause, *given in (ours, theirs)]
            units = [self._tests[each].units for each in (claim, other)]
            lead = (gains[0] / units[0] - gains[1] / units[1]) * min(units)
            if abs(lead) > DECISIVE:
                return lead > 0
        # Tables tend to list causes before their effects, and that is all there is left to go by.
        cause, effect = map(self._implied.model.schema.attributes.index, claim.ends)
        return cause < effect

    def _tried(self, model: Model, amendment: Amendment) -> _Repair:
        amended = amendment.added_to(model)
        return _Repair(amendment, amended, self._tests.failing(self._implied.implied(amended)))

    def _reverses(self, model: Model, claim: Claim) -> list[Claim]:
        others = list(filter(self._implied.allows, self._implied.turned(claim, self._implied.implied(model))))
        self._tests.run(others)
        return [other for other in others if other in self._tests]


def _is_from_children(model: Model, claim: Claim) -> bool:
    schema, route = model.schema, claim.cause.route
    back = [turned_hop(schema, hop) for hop in route]
    return not lag(route) and not is_to_one(schema, route) and is_to_one(schema, tuple(back))


def _has_latent(amendment: Amendment) -> bool:
    return any(rule.cause.latent or rule.effect.latent for rule in amendment.rules)


def _is_idle(model: Model, attribute: Attribute) -> bool:
    """Nobody declares a latent that affects nothing, so a rule from it is the likeliest to be missing."""
    return attribute.latent and all(rule.cause != attribute for rule in model.rules)


def _through_latents(model: Model, claim: Claim) -> Iterator[Rule]:
    """The same link from or to a latent cause of one of its ends, or from an idle latent that its cause acts on."""
    cause, effect = claim.ends
    for rule in (rule for rule in model.rules if not rule.aggregate):
        if rule.cause.latent and rule.pattern.tail == 0 and rule.effect in (effect, cause):
            ends = (rule.cause, cause) if rule.effect == effect else (effect, rule.cause)
            through = path_rule(model, *ends, claim.path)
        elif _is_idle(model, rule.effect) and (rule.cause, rule.path) == (cause, claim.path):
            through = path_rule(model, effect, rule.effect, Path((Stop(effect.owner),)))
        else:
            continue
        if (
            through not in model.rules
            and through.cause != through.effect
            and not closes_cycle(model, through)
        ):
            yield through


def written(model: Model, rule: Rule) -> str:
    if is_flat(model.schema) and rule.path and not rule.path.hops:
        return f"{quote(rule.effect.name)} <= {quote(rule.cause.name)}"
    return str(rule)
