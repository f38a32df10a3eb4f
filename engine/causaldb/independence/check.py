"""A model against its database: the independences that it implies, or those that one answer rests on, tested."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from numbers import Real

from causaldb.errors import DataError, Error
from causaldb.estimate.result import Effect
from causaldb.files import Location
from causaldb.frames.reader import Reader
from causaldb.independence.background import stated
from causaldb.independence.findings import Check, Failure
from causaldb.independence.flat import check_seed
from causaldb.independence.implied import Claim
from causaldb.independence.knowledge import Edges, Tiers
from causaldb.independence.relational import RelationalTest, check_sizes
from causaldb.independence.reliance import Reliance
from causaldb.independence.repairs import FEW_FAILURES, Repairs
from causaldb.independence.testing import HOPS, Claims, Tests
from causaldb.lifted.candidates import check_count
from causaldb.model import Model

UNITS, UNITS_FOR_ANSWER = 20_000, 10_000
_PILOT_UNITS = 2_500


def check(
    reader: Reader,
    model: Model,
    asked: tuple[str, Callable[[Model], Effect]] | None,
    *,
    alpha: float = 0.01,
    min_effect: float = 0.05,
    hops: int | None = None,
    units: int | None = None,
    required: Edges | None = None,
    forbidden: Edges | None = None,
    tiers: Tiers | None = None,
    knowledge: Location | None = None,
    context: str | Iterable[str] | None = None,
    random_state: int = 0,
) -> Check:
    """`asked` is a question, and what answers it under a model. docs/checking.md gives the options."""
    if not isinstance(alpha, Real) or not 0 < alpha < 1:
        raise Error(f"alpha must be a number between 0 and 1, not {alpha!r}.")
    check_count("hops", HOPS if hops is None else hops)
    check_sizes(min_effect, most := (UNITS_FOR_ANSWER if asked else UNITS) if units is None else units)
    check_seed(random_state)
    known = stated(model.schema, required, forbidden, tiers, knowledge, context)

    def tested(claims: Sequence[Claim], size: int, least: float) -> Tests:
        tests = Tests(
            RelationalTest(reader, implied.model, most=size, coarse=bool(asked), random_state=random_state),
            implied,
            claims,
            alpha,
            least,
        )
        if tests.skipped and not tests.made:
            raise DataError(f"None of the model's independences can be tested. {next(iter(tests.skipped))}")
        return tests

    def result(
        tests: Tests, failures: Iterable[Failure], notes: list[str], answer: Effect | None = None
    ) -> Check:
        small = (
            c for c in tests.made if tests[c].p_value < tests.level and tests[c].effect_size < min_effect
        )
        failures = tuple(failures)
        listed = {test for failure in failures for test in (failure.test, *failure.explains)}
        minor = sorted(
            set(map(tests.described, small)) - listed, key=lambda test: (-test.effect_size, str(test))
        )
        every, notes = tuple(map(tests.described, tests.made)), [*notes, *implied.notes, *tests.notes()]
        return Check(
            failures, tuple(minor), every, alpha, min_effect, tuple(tests.skipped), tuple(notes), answer
        )

    with reader.job():
        reader.integrity.check(model, [each.name for each in model.schema.classes], [])
        required = Model.of(model.schema, known.required, model.semantics).rules
        answer = (
            asked[1](replace(model, rules=(*model.rules, *required)) if required else model)
            if asked
            else None
        )
        implied = Claims(reader, model, known, answer.plan if answer else None)
        if asked and answer:
            question, estimate = asked
            reliance = Reliance(implied, question)
            tests = tested(reliance.relied_on(implied.within(hops), hops is not None), most, 0.0)
            failures = reliance.failures(tests, min_effect, estimate, answer)
            idle = ["The answer rests on no independence between recorded attributes, so it cannot fail."]
            return result(tests, failures, idle * (not tests.made) + reliance.notes, answer)

        claims, notes = implied.within(hops), []
        if unnamed := [a.name for a in implied.roles.causes if a not in implied.roles.named]:
            notes.append(
                f"{len(unnamed):,} columns that the model does not mention, such as {', '.join(unnamed[:3])}, are "
                "not compared with each other. List them after ATTRIBUTE to have them compared."
            )
        largest = max((reader.integrity.size(model, claim.effect.perspective) for claim in claims), default=0)
        pilot = None
        if units is None and len(claims) > 2 * FEW_FAILURES and largest > 4 * _PILOT_UNITS:
            pilot = tested(claims, _PILOT_UNITS, min_effect)
        if pilot is not None and len(pilot.failing(claims)) > FEW_FAILURES:
            tests = pilot
            notes.append(
                "So many tests fail on a small sample that no larger one was read, and weak dependences go unseen. "
                f"Check one question, or pass units={UNITS}."
            )
        else:
            tests = tested(claims, most, min_effect)
        if not tests.made:
            notes.append("The model implies no independence between recorded attributes, so it cannot fail.")
        explained = Repairs(implied, tests).explained(tests.failing(claims))
        return result(tests, sorted(explained, key=lambda failure: -failure.effect_size), notes)
