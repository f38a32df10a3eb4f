"""Tests of independence between relational variables, whose units may share items."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from causaldb.errors import DataError, Error, ModelError, did_you_mean
from causaldb.frames.frame import SAMPLE_ROWS
from causaldb.frames.reader import MAX_SHARES, Reader
from causaldb.independence import flat, krcit
from causaldb.independence.dependence import UnitDependence
from causaldb.independence.embedding import Variable, extent, structure, tested_only, variable_of
from causaldb.independence.features import MAX_LABELS, Embedded
from causaldb.independence.interface import Independence
from causaldb.independence.readings import with_groupings
from causaldb.independence.regression import Determined, Regression
from causaldb.independence.residuals import (
    MIN_UNITS,
    Comparison,
    Outcome,
    complete,
    testable,
)
from causaldb.independence.units import Units
from causaldb.lifted.candidates import check_count
from causaldb.model import Attribute, Model, RelationalVariable, parse_variable
from causaldb.plan.route import lag

METHODS = ("auto", "embedding", "krcit")
MAX_CONDITIONS = 100
_FEW_GROUPS = 15
_REGRESSIONS_KEPT = 4


@dataclass(frozen=True, repr=False)
class RelationalIndependence(Independence):
    effective_units: float = 0.0
    """How many independent units would make the test as precise as it is."""


class RelationalTest:
    """Many tests on one database, within one job of the reader. Each variable is fetched once.

    They use at most about `most` units of each perspective. With `structure`, each is also conditional on how many
    links the units and the tested items have. With `coarse`, a condition with too many labels counts by its
    commonest, and is not refused.
    """

    def __init__(
        self,
        reader: Reader,
        model: Model,
        *,
        most: int = SAMPLE_ROWS,
        structure: bool = True,
        coarse: bool = False,
        random_state: int = 0,
    ) -> None:
        flat.check_seed(random_state)
        self._reader, self._model, self._most = reader, model, most
        self._structure, self._coarse, self._seed = structure, coarse, int(random_state)
        self._perspectives: dict[str, tuple[Units, UnitDependence]] = {}
        self._regressions: dict[tuple[tuple[Embedded, ...], bytes], Regression] = {}
        self._shapes: dict[tuple[Embedded, bool], list[Embedded]] = {}

    def perspective(self, cls: str) -> tuple[Units, UnitDependence]:
        if cls not in self._perspectives:
            self.restrict(cls, ())
        return self._perspectives[cls]

    def units(self, cls: str) -> Units:
        return self.perspective(cls)[0]

    def restrict(self, cls: str, among: Sequence[Variable]) -> None:
        """From now on, draw a perspective's units from those that have these variables."""
        values = [self.units(cls).columns(variable) for variable in among]
        known = [parts.get("label") or parts["value 0"] for parts in values]
        units = Units(self._reader, self._model, cls, self._most, self._seed, known)
        self._perspectives[cls] = units, UnitDependence(units)

    def prepare(self, variable: RelationalVariable | Variable) -> Embedded:
        return self.prepare_all([variable])[0]

    def prepare_all(self, variables: Iterable[RelationalVariable | Variable]) -> list[Embedded]:
        """Variables that are prepared together share their scans."""
        schema = self._model.schema
        resolved = [v if isinstance(v, Variable) else variable_of(self._model, v) for v in variables]
        fresh = [variable for variable in resolved if variable not in self.units(variable.perspective)]
        for cls in dict.fromkeys(variable.perspective for variable in fresh):
            own = [variable for variable in fresh if variable.perspective == cls]
            shaped = structure if self._structure else extent
            shapes = [shape for v in (Variable(cls, (), None), *own) for shape in shaped(schema, v)]
            self.units(cls).embed([*own, *shapes])
        return [self.units(variable.perspective).embed([variable])[0] for variable in resolved]

    def p_value(self, near: Embedded, far: Embedded, given: Sequence[Embedded]) -> float:
        """NaN where the data cannot tell."""
        try:
            return self.outcome(far, near, given).p_value
        except DataError:
            return float("nan")

    def outcome(
        self,
        x: Embedded,
        y: Embedded,
        given: Sequence[Embedded],
        *,
        trusting: bool = False,
        every_unit: bool = False,
        notes: list[str] | None = None,
    ) -> Outcome:
        """With `trusting`, y's errors are taken as independent unless they show otherwise once x is fitted too."""
        notes = [] if notes is None else notes
        units, dependence = self._perspectives[y.variable.perspective]
        for z in given:
            if z.coarse and not self._coarse:
                raise DataError(
                    f"{z.variable} has too many labels to condition on: the limit is {MAX_LABELS}, or "
                    f"{MAX_SHARES - 1} for a set. Group them with an ATTRIBUTE.",
                    column=str(z.variable),
                )
        rows = testable(x, y, given)
        stated = [*given, *(size for z in given for size in self._shape(z, False))]
        shapes = [shape for each in (x, y) for shape in self._shape(each, True)] if self._structure else []
        try:
            conditions = self._ordered([*stated, *shapes])
            compared = Comparison(self._regression(conditions, rows), x, y)
        except Determined:
            conditions = self._ordered(stated)
            compared = Comparison(self._regression(conditions, rows), x, y)
            notes.append("The numbers of links determine a tested variable, so they are not conditioned on.")
        first, second = x.variable, y.variable
        mirrored = first.attribute == second.attribute and lag(first.route) == lag(second.route)
        tested = {first.attribute, second.attribute}
        # Units that end on one day have the same event, which is no sign that they share anything.
        tested |= {
            Attribute(each.owner, name) for each in tested if each and each.event for name in each.reads
        }
        offered = [way for way in dependence.among([first.route, second.route]) if way.applies(tested)]
        whole = every_unit and units.is_sample
        share = len(x.cells.values) / units.total if whole else 1.0
        ways = compared.material(offered, mirrored, trusting, share)
        few = [way for way in ways if way.key and way.members.shape[1] < _FEW_GROUPS]
        if few and not mirrored:
            # So few groups say nothing of their own variance, but much can be learnt within them.
            within = self._ordered(
                [*conditions, *(units.grouping(way.name, way.key) for way in few if way.key)]
            )
            try:
                compared, conditions = Comparison(self._regression(within, rows), x, y), within
            except DataError:
                pass
            else:
                ways = compared.material(
                    [way for way in offered if way not in few], mirrored, trusting, share
                )
                names = ", ".join(dict.fromkeys(way.name for way in few))
                notes.append(f"Units are compared within each of the few groups of {names}.")
        products = units.total_of([x, y, *conditions], compared.summariser()) if whole else None
        return compared.outcome(ways, mirrored, products)

    def _shape(self, variable: Embedded, tested: bool) -> list[Embedded]:
        if (variable, tested) not in self._shapes:
            schema, cls = self._model.schema, variable.variable.perspective
            shapes = extent(schema, variable.variable)
            if tested:
                shapes = [*structure(schema, Variable(cls, (), None)), *structure(schema, variable.variable)]
            embedded = self.units(cls).embed(shapes)
            self._shapes[variable, tested] = [
                z for z in embedded if not z.is_constant and z.items >= MIN_UNITS
            ]
        return self._shapes[variable, tested]

    def _ordered(self, conditions: Sequence[Embedded]) -> tuple[Embedded, ...]:
        return tuple(sorted(dict.fromkeys(conditions), key=lambda z: z.variable.name))

    def _regression(self, given: tuple[Embedded, ...], rows: np.ndarray) -> Regression:
        key = (given, rows.tobytes())
        regression = self._regressions.pop(key, None) or Regression(given, rows, self._seed)
        self._regressions = dict(list(self._regressions.items())[1 - _REGRESSIONS_KEPT :]) | {key: regression}
        return regression


def independence(
    reader: Reader,
    model: Model,
    x: str | RelationalVariable,
    y: str | RelationalVariable,
    given: str | RelationalVariable | Iterable[str | RelationalVariable] = (),
    *,
    method: str = "auto",
    structure: bool = True,
    random_state: int = 0,
) -> RelationalIndependence:
    """Whether two relational variables of one perspective are independent, given others."""
    if method not in METHODS:
        hint = did_you_mean(str(method), METHODS)
        if method in flat.METHODS:
            hint = f" On one table of independent rows, causaldb.independence.test takes {method}."
        raise Error(f"There is no method {method!r} for a database: choose auto or krcit.{hint}")
    variables = _variables(model, x, y, given)
    cls, notes = variables[0].perspective, list[str]()
    with reader.job():
        model = with_groupings(
            reader, model, (v.attribute for v in variables[:2] if v.attribute and v.attribute.owner == cls)
        )
        test = RelationalTest(reader, model, most=SAMPLE_ROWS, structure=structure, random_state=random_state)
        if method == "krcit":
            krcit.refuse_many(reader.integrity.size(model, cls), f"units of {cls}", krcit.MAX_UNITS)
            embedded = test.prepare_all(variables)
            outcome = krcit.outcome(*test.perspective(cls), embedded, structure, notes)
        else:
            embedded = test.prepare_all(variables)
            tested = [each.cells for each in embedded[:2]]
            if test.units(cls).is_sample and len(complete(tested, [])) < SAMPLE_ROWS / 10:
                test.restrict(cls, variables[:2])
                embedded = test.prepare_all(variables)
            outcome = test.outcome(embedded[0], embedded[1], embedded[2:], every_unit=True, notes=notes)
            total = reader.integrity.size(model, cls)
            if outcome.units < total:
                notes.append(
                    f"{total - outcome.units:,} of {total:,} units are left out for a missing value, or an empty "
                    "set in a tested variable."
                )
    return described(variables, "krcit" if method == "krcit" else "embedding", outcome, notes)


def check_sizes(min_effect: object, units: int) -> None:
    """The options of a search that makes many tests on a sample."""
    if not isinstance(min_effect, Real) or not 0 <= float(min_effect) < 1:
        raise Error(f"min_effect must be a number from 0 to below 1, not {min_effect!r}.")
    check_count("units", units)
    if units < 5 * MIN_UNITS:
        raise Error(f"units must be at least {5 * MIN_UNITS}, not {units}.")


def described(
    variables: Sequence[Variable], method: str, outcome: Outcome, notes: list[str]
) -> RelationalIndependence:
    first, second, *others = variables
    if outcome.effective_units < 0.9 * outcome.units:
        shared = ", ".join(dict.fromkeys(way.name for way in outcome.shared))
        notes.append(
            f"What units share ({shared}) makes them worth {outcome.effective_units:,.0f} independent ones."
        )
    return RelationalIndependence(
        first.name,
        second.name,
        tuple(other.name for other in others),
        method,
        outcome.statistic,
        outcome.p_value,
        outcome.effect_size,
        outcome.units,
        tuple(notes),
        outcome.effective_units,
    )


def _variables(model: Model, x: object, y: object, given: object) -> list[Variable]:
    named = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    named = [] if given is None else named
    if len(named) > MAX_CONDITIONS:
        raise ModelError(f"A test takes at most {MAX_CONDITIONS} conditions, not {len(named):,}.")
    first, second, *others = (_variable(model, each) for each in (x, y, *named))
    for other in (second, *others):
        if other.perspective != first.perspective:
            raise ModelError(
                f"{first} is seen from {first.perspective}, and {other} from {other.perspective}. The variables of "
                f"a test share one perspective: start each path at the same class, as in [{first.perspective}, ...]."
            )
    if first == second or first in others or second in others:
        twice = second if second in others else first
        raise ModelError(f"{twice} appears twice. x, y and the conditions must all differ.")
    return [
        *(tested_only(model.schema, each) for each in (first, second)),
        *sorted(dict.fromkeys(others), key=str),
    ]


def _variable(model: Model, text: object) -> Variable:
    if not isinstance(text, str | RelationalVariable):
        raise ModelError(
            f"A variable is a name or a path such as [Person, Author, Paper].Score, not {text!r}."
        )
    # A column's own name needs no quotes, whatever is in it.
    plain = any(attribute.name.casefold() == str(text).casefold() for attribute in model.schema.attributes)
    written = '"' + str(text).replace('"', '""') + '"' if plain else str(text)
    return variable_of(model, parse_variable(written, model))
