"""The claims that one answer rests on, and how far it moves when those that fail are given up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import inf, sqrt

from causaldb.compiler.embedding import is_label
from causaldb.errors import DataError, Error
from causaldb.estimate.result import Effect
from causaldb.independence.embedding import TESTED_LABELS, Variable
from causaldb.independence.findings import Failure
from causaldb.independence.implied import Claim, own
from causaldb.independence.repairs import MOST_REPAIRS, Amendment, Repairs
from causaldb.independence.testing import Claims, Tests
from causaldb.lifted.triples import hops_of
from causaldb.model import Attribute, Model, parse_question
from causaldb.plan import make_plan
from causaldb.plan.class_graph import class_graph, node, sources
from causaldb.plan.designs import design_of
from causaldb.plan.route import is_to_one

MOST_ANSWERS = 5
"""Each costs as much as the question itself."""
_NEAR = 2
_SCREENING_LEVEL = 0.05


@dataclass(frozen=True)
class _Suspect:
    amendment: Amendment
    failure: Failure
    reach: Callable[[], float]
    """About how many standard errors its rule could move the answer."""


class Reliance:
    def __init__(self, implied: Claims, question: str) -> None:
        self._implied, self._question, self.notes = implied, question, list[str]()
        plan = make_plan(implied.stated, parse_question(question, implied.stated))
        model, self._treatment = plan.model, plan.treatment.in_graph
        self._treatments = [each.attribute.in_graph for each in plan.question.treatments]
        self._design = self._design_of(implied.stated)
        classes = class_graph(
            model, [*self._treatments, plan.outcome], plan.question.lag, summed_over_time=False
        )

        def attributes(nodes: frozenset[str]) -> set[Attribute]:
            return {classes.attributes[name] for name in nodes if name in classes.attributes}

        treated = [name for name, attribute in classes.attributes.items() if attribute in self._treatments]
        above = classes.graph.ancestors([*treated, node(model, plan.outcome)])
        self._affected, self._upstream = attributes(classes.graph.descendants(treated)), attributes(above)
        self._upstream |= {c.attribute for c in plan.covariates if c.attribute}
        self._is_plain = not plan.detours and above.isdisjoint(classes.graph.latent)
        self._treating = attributes(classes.graph.ancestors(treated))
        # What the response is a band of, or the treatment is computed from alone, is the same thing again.
        bases = implied.facts.definitions.get(plan.outcome, ()), sources(model, self._treatment)
        self._disguises = {each[0] for each in bases if len(each) == 1}
        self._ends = set(sources(model, plan.question.response))
        implied.effects = [each for each in implied.effects if each.attribute in self._upstream]
        # An expression has the claims of the columns that it reads, and a rule is written for those.
        parts = sources(model, plan.outcome) if plan.outcome.expression else ()
        is_tested = any(each in implied.roles.effects for each in (plan.outcome, *parts))
        if self._is_plain and not is_tested:
            implied.further = self._of_the_aggregate

    def _of_the_aggregate(self, model: Model) -> list[Claim]:
        """A response that is an aggregate has no rows of its own to be tested given its causes. What the plan adjusts
        for still screens it off from the other attributes of its item, and of that item's parents."""
        try:
            plan = make_plan(model, parse_question(self._question, model))
        except Error:
            return []
        schema, cls = model.schema, plan.outcome.owner
        given = [Variable(cls, route, self._treatment, name=str(self._treatment)) for route in plan.exposures]
        given += [
            Variable(cls, c.route, c.attribute, name=c.describe(schema))
            for c in plan.covariates
            if c.attribute
        ]
        taken = self._affected | {z.attribute for z in given}
        return [
            Claim(own(plan.model, plan.outcome), cause, tuple(given), False, path)
            for path, cause in self._implied.offered(cls)
            if plan.route == "adjustment" and cause.attribute not in taken and is_to_one(schema, cause.route)
        ]

    def relied_on(self, claims: Sequence[Claim], far: bool) -> list[Claim]:
        """Those whose rule would change the plan. With no latent, a rule between covariates does no harm.

        Unless all that is `far` is wanted, a long path counts only if it leads to one item, or to the treatment or
        its causes.
        """

        def matters(claim: Claim) -> bool:
            cause, effect = claim.ends
            if self._is_plain and self._affected.isdisjoint(claim.ends):
                return False
            if self._is_plain and effect in self._treatments and cause not in self._upstream:
                return False  # It would be an instrument. If it reaches the response, that claim fails.
            is_near = hops_of(claim.path) <= _NEAR or is_to_one(self._implied.model.schema, claim.cause.route)
            if not (far or is_near or cause in self._treating):
                return False
            is_later = (cause, self._treatment) in self._implied.later and cause not in self._affected
            if any((cause, end) in self._implied.facts.later for end in self._ends):
                return False  # It is dated after the event.
            if cause in self._disguises or (is_later and effect != self._treatment):
                return False
            amended = Amendment((self._implied.rule(claim),), claim).added_to(self._implied.stated)
            return self._design_of(amended) != self._design

        return list(filter(matters, claims))

    def failures(
        self, tests: Tests, least: float, estimate: Callable[[Model], Effect], answer: Effect
    ) -> list[Failure]:
        """Ranked by how far the answer moves. `tests` fail by their p-value alone."""
        suspects = [s for s in self._suspects(tests) if s.failure.effect_size >= least or s.reach() >= 1]
        if len(suspects) > MOST_ANSWERS:
            suspects.sort(key=lambda suspect: -suspect.reach())
        if others := [suspect.failure.rule for suspect in suspects[MOST_ANSWERS:]]:
            self.notes.append(
                f"These rules would explain more failures, and seem to matter less: {' | '.join(others)}"
            )
        failures, answers = [], dict[object, Effect]()
        for suspect in suspects[:MOST_ANSWERS]:
            amended = suspect.amendment.added_to(self._implied.stated)
            try:
                design = self._design_of(amended)
                moved = answers[design] = answers[design] if design in answers else estimate(amended)
            except Error as refusal:
                failures.append(replace(suspect.failure, refusal=refusal))
            else:
                failures.append(
                    replace(suspect.failure, effect=moved, moved=moved.estimate - answer.estimate)
                )
        if design_of(answer.plan):
            failures = self._beyond_design(failures, answer)
        return sorted(failures, key=lambda failure: -inf if failure.moved is None else -abs(failure.moved))

    def _beyond_design(self, failures: Sequence[Failure], answer: Effect) -> list[Failure]:
        """A panel allows for whatever is fixed in an item, and a threshold for whatever is smooth across it. So a
        dependence tells against either only if its rule moves the answer."""
        moving = [each for each in failures if abs(each.moved or 0) > answer.std_error]
        if idle := [each.rule for each in failures if each not in moving]:
            self.notes.append(
                f"These rules would explain some dependence, but give no clearly different answer by the route "
                f"{answer.route}: {' | '.join(idle)}"
            )
        return moving

    def _suspects(self, tests: Tests) -> list[_Suspect]:
        """The rule that gains most is added, and the claims that failed are tested again, until none does."""
        implied, repairs, suspects = self._implied, Repairs(self._implied, tests), []
        model, failing = implied.model, tests.failing(tests.made)
        for _ in range(2 * MOST_REPAIRS):
            if not failing:
                break
            claim = max(failing, key=tests.gain)
            chosen = repairs.plain(model, claim)
            amendment = self._as_consequence(tests, model, claim) or chosen
            if (
                chosen.equivalent
                and chosen.claim != claim
                and chosen.claim.pair not in {c.pair for c in failing}
            ):
                # The data cannot choose, and only this direction bears on the answer.
                amendment = chosen = Amendment((chosen.equivalent,), claim, chosen.rules[0])
            assigning = self._as_confounder(tests, model, claim, chosen) if amendment is chosen else None
            if assigning:
                amendment = chosen = assigning
            route = (
                self._from_treatment(tests, model, claim) if amendment is chosen and not assigning else None
            )
            is_mediator = route and self._treatment.randomized and tests.failing(self._balance(model, claim))
            model = route.added_to(model) if route and is_mediator else model
            amended, pairs = amendment.added_to(model), {each.pair for each in failing} - {claim.pair}
            left = tests.failing([each for each in implied.implied(amended) if each.pair in pairs])
            if route and is_mediator:
                self.notes.append(
                    f"{claim.cause} differs between randomised arms, so it carries the effect, which leaves the "
                    f"answer as it is: {route.written(model)}; {chosen.written(model)}"
                )
            elif amendment is chosen:
                still, hidden = {each.pair for each in left}, repairs.hidden_cause(model, claim)
                fits = {each.pair for each in repairs.left_by(hidden, model, failing)} <= still
                gone = [each for each in failing if each.pair not in still]
                failure = repairs.failure(chosen, chosen.claim, gone, (), hidden if fits else None)
                failure = replace(failure, mediator=route.written(model) if route else None)
                suspects.append(_Suspect(chosen, failure, cache(partial(self._reach, tests, claim))))
            else:
                self.notes.append(
                    f"{claim.cause} goes with {claim.effect}, but as its effect, which leaves the answer as it is: "
                    f"{amendment.written(model)}. A confounder can look the same: if it came first, say so in tiers."
                )
            model, failing = amended, left
        return suspects

    def _as_consequence(self, tests: Tests, model: Model, claim: Claim) -> Amendment | None:
        """The reverse rule, if the effect screens the supposed cause off from the treatment and its other causes."""
        implied, (cause, effect) = self._implied, claim.ends
        others = {z.attribute for z in claim.given}
        if self._treatment not in others or cause in self._upstream or cause not in implied.roles.effects:
            return None
        # A confounder's two paths to the treatment can cancel given the response. Places and dates are seldom effects.
        if cause.kind == "time" or self._has_groups(tests, claim):
            return None
        before = implied.every(model, cause)
        back = next(filter(implied.allows, implied.turned(claim, before)), None)
        if back is None or not tests.failing([c for c in before if c.cause.attribute == self._treatment][:1]):
            return None
        amendment = Amendment((implied.rule(back),), back)
        after = [
            c
            for c in implied.every(amendment.added_to(model), cause)
            if c.cause.attribute in others - {effect}
        ]
        for each in sorted(after, key=lambda c: c.cause.attribute != self._treatment):
            tests.run([each])
            if each in tests and tests[each].p_value < _SCREENING_LEVEL / len(after):
                return None
        return amendment if any(each in tests for each in after) else None

    def _as_confounder(self, tests: Tests, model: Model, claim: Claim, chosen: Amendment) -> Amendment | None:
        """With a rule to the treatment too, for a column of groups that goes with it. The estimator compares within
        every group of a confounder, and only within the commonest of any other cause."""
        if chosen.rules != (self._implied.rule(claim),) or not self._has_groups(tests, claim):
            return None
        links = list(filter(self._implied.allows, self._balance(model, claim)))
        rules = tuple(self._implied.rule(link) for link in tests.failing(links))
        return Amendment(chosen.rules + rules, claim) if rules and rules != chosen.rules else None

    def _has_groups(self, tests: Tests, claim: Claim) -> bool:
        """Many labels, or numbers that are read as labels."""
        labels = tests.test.prepare(claim.cause).labels
        stated = self._implied.stated.attribute(claim.ends[0].owner, claim.ends[0].name)
        return labels is not None and (len(labels) > TESTED_LABELS or not is_label(stated))

    def _balance(self, model: Model, claim: Claim) -> list[Claim]:
        """That the treatment is independent of the supposed cause, by the nearest path, if the model says so."""
        return [c for c in self._implied.every(model, self._treatment) if c.ends[0] == claim.ends[0]][:1]

    def _from_treatment(self, tests: Tests, model: Model, claim: Claim) -> Amendment | None:
        """The rule that would make the supposed cause a mediator, if it goes with the treatment and may follow it."""
        implied, cause = self._implied, claim.ends[0]
        if cause not in implied.roles.effects or self._treatment not in {z.attribute for z in claim.given}:
            return None
        links = [c for c in implied.every(model, cause) if c.cause.attribute == self._treatment][:1]
        for link in tests.failing(list(filter(implied.allows, links))):
            route = Amendment((implied.rule(link),), link)
            both = route.added_to(Amendment((implied.rule(claim),), claim).added_to(implied.stated))
            if self._design_of(both) == self._design:
                return route
        return None

    def _reach(self, tests: Tests, claim: Claim) -> float:
        """Omitted-variable bias in standard errors, from two partial correlations (Cinelli and Hazlett 2020)."""
        treated = [z for z in claim.given if z.attribute == self._treatment]
        if not treated:
            is_mediator = claim.effect.attribute != self._treatment
            return tests[claim].effect_size * sqrt(tests[claim].effective_units) * is_mediator
        x, t, *given = tests.test.prepare_all(
            [claim.cause, treated[0], *(z for z in claim.given if z != treated[0])]
        )
        try:
            association = tests.test.outcome(x, t, given)
        except DataError:
            return inf
        units = tests.test.units(claim.effect.perspective)
        # More rows of the same few clusters would tell little more.
        growth = (
            max(1, units.total / units.most) if 2 * association.effective_units > association.units else 1
        )
        odds = association.effect_size**2 / max(1 - association.effect_size**2, 1e-9)
        return float(tests[claim].effect_size * (odds * association.effective_units * growth) ** 0.5)

    def _design_of(self, model: Model) -> object:
        try:
            return make_plan(model, parse_question(self._question, model)).design
        except Error:
            return None
