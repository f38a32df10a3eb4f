"""A model's claims, and their tests on one sample of the database. Each is made once."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from causaldb.errors import DataError, ModelError
from causaldb.frames.reader import Reader
from causaldb.frames.readings import with_marks
from causaldb.frames.unknown import read_columns
from causaldb.independence.background import Stated, definitions
from causaldb.independence.embedding import Variable
from causaldb.independence.functional import facts_of
from causaldb.independence.implied import Claim, candidates, claims, own
from causaldb.independence.readings import with_codes, with_groupings
from causaldb.independence.regression import Determined
from causaldb.independence.relational import RelationalIndependence, RelationalTest, described
from causaldb.independence.residuals import Outcome, complete
from causaldb.independence.roles import roles
from causaldb.model import Attribute, Dependency, Model, Path, RelationalVariable, Rule, path_pattern, reverse
from causaldb.plan.plan import Plan

MAX_TESTS = 5_000
HOPS = 4
_ENOUGH_TESTS = 1_500
"""Past this many, and unless `hops` is given, the longest paths are left out."""
_MOST_JOINED_ROWS = 100_000_000


class Claims:
    """What a model implies about its recorded attributes, and which rules may be added to it."""

    def __init__(self, reader: Reader, model: Model, known: Stated, plan: Plan | None = None) -> None:
        """With the `plan` of an answer, columns are read as it read them, and the treated items' dates may confound."""
        required = Model.of(model.schema, known.required, model.semantics).rules
        self.roles = roles(reader, model, required, plan.treatment.owner if plan else None)
        self.stated = replace(model, rules=tuple(dict.fromkeys(model.rules + required)))
        self.facts = facts_of(reader, model, self.roles.causes, self.roles.used)
        self.later, self.notes = known.later | self.facts.later, self.facts.notes
        self._barred, self._forbidden = known.barred | self.facts.barred, known.forbidden
        defining = definitions(self.stated, self.facts, known)
        read = {a: a for a in (plan.model.schema.attributes if plan else ()) if a in model.schema.attributes}
        model = with_marks(replace(self.stated, rules=self.stated.rules + defining), read)
        settled = read_columns(plan) if plan else []
        dropped = self.facts.copies.keys()
        self._causes = [a for a in self.roles.causes if a not in dropped]
        model, notes = with_codes(reader, model, self._causes, known.context, settled)
        self.notes += notes
        self.model = model = with_groupings(reader, model, self.roles.effects)
        """The stated model, with the definitions and groupings that the data show."""
        self.defined = {rule.effect for rule in defining}
        self.effects = [own(model, a) for a in self.roles.effects if a not in dropped | self.defined]
        self._offered: dict[str, list[tuple[Path, Variable]]] = {}
        self.further: Callable[[Model], Iterable[Claim]] = lambda _: ()
        """Claims that a question adds."""

    def within(self, hops: int | None) -> list[Claim]:
        """Settles how far paths reach, and gives the model's claims."""
        for reach in range(HOPS, -1, -1) if hops is None else [hops]:
            classes = dict.fromkeys(effect.perspective for effect in self.effects)
            self._offered = {cls: candidates(self.model, cls, self._causes, reach) for cls in classes}
            implied = self.implied(self.model)
            if len(implied) <= _ENOUGH_TESTS or reach <= 2:
                break
        if len(implied) > MAX_TESTS:
            raise ModelError(
                f"The model implies {len(implied):,} independences within {reach} hops, and the limit is "
                f"{MAX_TESTS:,}. Lower hops, or leave columns out with FROM (SELECT ...)."
            )
        if hops is None and reach < HOPS:
            self.notes.append(f"There are many paths, so only those of up to {reach} hops are tried.")
        return implied

    def implied(self, model: Model) -> list[Claim]:
        """A claim whose rule is ruled out is left to its reverse, where that is claimed too."""
        every = [
            c for c in claims(model, self.effects, self._offered) if self.roles.named.intersection(c.ends)
        ]
        every = [claim for claim in (*every, *self.further(model)) if claim.ends not in self.facts.tied]
        allowed = {(*claim.ends, claim.path): self.allows(claim) for claim in every}

        def is_needed(claim: Claim) -> bool:
            if allowed[*claim.ends, claim.path]:
                return True
            other = allowed.get((*claim.ends[::-1], reverse(claim.path, model.schema)))
            return other is None or (not other and claim.ends[0] <= claim.ends[1])

        return list(filter(is_needed, every))

    def every(self, model: Model, effect: Attribute) -> list[Claim]:
        """The claims about one attribute, whatever may be added."""
        return list(claims(model, [own(model, effect)], {effect.owner: self.offered(effect.owner)}))

    def offered(self, cls: str) -> list[tuple[Path, Variable]]:
        if cls not in self._offered:
            self._offered[cls] = candidates(self.model, cls, self._causes, 2)
        return self._offered[cls]

    def allows(self, claim: Claim) -> bool:
        cause, effect = claim.ends
        if effect.randomized or ((cause, effect) in self._barred and cause != effect):
            return False
        return (
            not self._forbidden
            or Dependency(RelationalVariable(claim.path, cause.name), effect.name) not in self._forbidden
        )

    def rule(self, claim: Claim) -> Rule:
        return path_rule(self.model, *claim.ends[::-1], claim.path)

    def turned(self, claim: Claim, among: Iterable[Claim]) -> list[Claim]:
        """The same link, seen from its other end."""
        ends, back = claim.ends[::-1], reverse(claim.path, self.model.schema)
        return [other for other in among if other.ends == ends and other.path == back]


def path_rule(model: Model, effect: Attribute, cause: Attribute, path: Path) -> Rule:
    return Rule(effect, cause, path_pattern(path, model.schema, model.semantics), path=path)


class Tests:
    """`first` are the claims that share the level `alpha`. One fails below it, with an effect size of `least`."""

    def __init__(
        self, test: RelationalTest, implied: Claims, first: Sequence[Claim], alpha: float, least: float
    ) -> None:
        self.test, self._implied, self._least = test, implied, least
        self._outcomes: dict[Claim, Outcome | None] = {}
        self._usable: dict[Variable, bool] = {}
        self.skipped: dict[str, None] = {}
        self.run(first)
        self.made = [claim for claim in first if self._outcomes[claim]]
        self.level = alpha / max(1, len(self.made))

    def __len__(self) -> int:
        return len(self._outcomes)

    def __contains__(self, claim: Claim) -> bool:
        return self._outcomes.get(claim) is not None

    def __getitem__(self, claim: Claim) -> Outcome:
        outcome = self._outcomes[claim]
        assert outcome is not None
        return outcome

    def failing(self, implied: Sequence[Claim]) -> list[Claim]:
        self.run(implied)
        return [
            c
            for c in implied
            if c in self and self[c].p_value < self.level and self[c].effect_size >= self._least
        ]

    def gain(self, claim: Claim) -> float:
        """Over all the items of a class, so that a sampled class competes fairly with a whole one."""
        units = self.test.units(claim.effect.perspective)
        return self[claim].gain * max(1, units.total / units.most)

    def described(self, claim: Claim) -> RelationalIndependence:
        given = [z for z in claim.given if z.attribute]
        return described([claim.effect, claim.cause, *given], "embedding", self[claim], [])

    def notes(self) -> list[str]:
        samples = (self.test.units(cls) for cls in dict.fromkeys(c.effect.perspective for c in self.made))
        return [
            f"{units.cls} is tested on a sample of about {units.most:,} of its {units.total:,} items."
            for units in samples
            if units.is_sample
        ]

    def run(self, implied: Sequence[Claim]) -> None:
        waiting = [claim for claim in implied if claim not in self._outcomes]
        self._outcomes |= dict.fromkeys(waiting)
        waiting = [c for c in waiting if all(map(self._is_usable, c.variables))]
        self.test.prepare_all(dict.fromkeys(v for c in waiting for v in c.variables))
        named = self._implied.roles.named
        for claim in sorted(waiting, key=self._setting):
            y, x, *given = self.test.prepare_all(claim.variables)
            for v in (
                v for v in (x, y) if v.is_constant and v.variable.attribute in self._implied.roles.used
            ):
                if not v.variable.route:
                    self.skipped[f"{v.variable} is constant, or has no values."] = None
            if any(v.is_constant or (v.coarse and v.variable.attribute not in named) for v in (x, y)):
                continue
            try:
                outcome = self.test.outcome(x, y, given, trusting=claim.own_noise)
            except DataError as error:
                if not (isinstance(error, Determined) and x.variable.attribute in self._implied.defined):
                    self.skipped[f"{claim.effect}: {error}"] = None
            else:
                # Most causes act in one direction, so half of the level goes to the linear test.
                either = min(1.0, 2 * outcome.p_value, 2 * outcome.linear_p_value)
                self._outcomes[claim] = replace(outcome, p_value=either)

    def _setting(self, claim: Claim) -> tuple[list[str], Path, int]:
        """Tests that agree in this share one regression, if they are made in a row."""
        y, x, *given = (each.cells for each in self.test.prepare_all(claim.variables))
        return [z.name for z in claim.given], claim.path, len(complete([x, y], given))

    def _is_usable(self, variable: Variable) -> bool:
        if variable not in self._usable:
            self._usable[variable] = False
            try:
                self.test.units(variable.perspective).refuse_costly(variable, _MOST_JOINED_ROWS)
            except (DataError, ModelError) as error:
                self.skipped[f"{variable}: {error}"] = None
            else:
                self._usable[variable] = True
        return self._usable[variable]
