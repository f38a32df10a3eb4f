"""What the learners from data test: every candidate cause of every effect, flattened and ready."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from causaldb.compiler.embedding import is_label
from causaldb.discover.rules.flattening import Column, Flattened, structure_of
from causaldb.discover.rules.learner import Problem
from causaldb.discover.rules.ordering import Family, Term
from causaldb.discover.rules.partial import PartialTest
from causaldb.errors import DataError
from causaldb.frames.frame import Floats
from causaldb.frames.reader import MAX_SHARES, Reader
from causaldb.independence.embedding import Variable, variable_of
from causaldb.independence.residuals import MIN_UNITS
from causaldb.lifted.triples import canonical, cause_of, effect_of, lag_of
from causaldb.model import Attribute, Dependency, RelationalVariable
from causaldb.plan.route import hops

_MOST_CELLS = 40_000_000
_FEWEST_DRAWN = 1_000
_STRUCTURE_PENALTY = 14.0


class Candidates:
    def __init__(
        self,
        reader: Reader,
        problem: Problem,
        most: int,
        lags: int,
        seed: int,
        watch: Callable[[float], None],
    ) -> None:
        """`watch` is told the share of the variables that have been flattened."""
        self._model = model = problem.prior
        self._variables: dict[RelationalVariable, Variable] = {}
        wanted: dict[str, dict[Variable, None]] = defaultdict(dict)
        for side in (side for both in problem.sides.values() for side in both):
            for variable in map(self._variable, (canonical(effect_of(side)), side.cause)):
                wanted[variable.perspective][variable] = None
        self._unwritten: dict[Attribute, list[Variable]] = defaultdict(list)
        for rule in model.rules:
            if rule.path is None and not rule.aggregate and rule.effect.owner in wanted:
                variable = Variable(
                    rule.effect.owner, hops(model.schema, rule.pattern), rule.cause, name=str(rule)
                )
                self._unwritten[rule.effect].append(variable)
                wanted[variable.perspective][variable] = None
        every = [variable for some in wanted.values() for variable in some]
        width = sum(MAX_SHARES // 2 if v.attribute and is_label(v.attribute) else 6 for v in every)
        most = min(most, max(_MOST_CELLS // max(width, 1), _FEWEST_DRAWN))
        self.flats = {cls: Flattened(reader, model, cls, most, lags, seed) for cls in sorted(wanted)}
        self._refuse_few()
        for cls, flat in self.flats.items():
            flat.flatten(
                wanted[cls], lambda: watch(sum(len(f.columns) for f in self.flats.values()) / len(every))
            )
        self.structure = {cls: _structure(flat) for cls, flat in self.flats.items()}

    def column(self, variable: RelationalVariable) -> Column:
        return self.flats[variable.path.perspective].column(self._variable(variable))

    def narrowed(self, problem: Problem) -> Problem:
        """Without the candidates that the units can show from neither end, or cannot tell from one without a lag."""

        def shows(side: Dependency) -> bool:
            y, x = self.column(canonical(effect_of(side))), self.column(side.cause)
            return bool(
                y.linear.shape[1] and x.linear.shape[1] and (y.present & x.present).sum() >= MIN_UNITS
            )

        def repeats(side: Dependency) -> bool:
            """A value that never changes is the same a step earlier, and each would hide the other."""
            if not lag_of(side.cause.path) or cause_of(side) == effect_of(side):
                return False
            past = self.column(side.cause)
            return any(past.copies(self.column(each)) for each in present[cause_of(side), effect_of(side)])

        present = defaultdict(list)
        for side in (side for both in problem.sides.values() for side in both):
            if not lag_of(side.cause.path):
                present[cause_of(side), effect_of(side)].append(side.cause)
        required = set(problem.known.required)
        sides = {
            name: both
            for name, both in problem.sides.items()
            if name in required or (any(map(shows, both)) and not repeats(name))
        }
        return replace(problem, sides=sides)

    def unwritten(self, effect: Attribute | None) -> list[Column]:
        """The known causes whose rules are not paths. Every test of the effect is given them."""
        variables = self._unwritten.get(effect, []) if effect else []
        return [self.flats[variable.perspective].column(variable) for variable in variables]

    def notes(self) -> list[str]:
        notes = []
        for cls, flat in self.flats.items():
            if flat.total > flat.fetched:
                notes.append(f"{cls} is tested on a sample of {flat.fetched:,} of its {flat.total:,} items.")
            if len(flat.rows) < MIN_UNITS:
                notes.append(f"{cls} has {len(flat.rows)} items to test: too few to learn what affects them.")
            named = {variable.route: variable for variable in flat.columns}
            notes += [f"The path of {named[route]} is left out. {why}" for route, why in flat.skipped.items()]
            notes += [
                f"{variable.attribute} is left out: it hardly varies, or has no values."
                for variable, column in flat.columns.items()
                if not (variable.route or column.linear.shape[1] or len(flat.rows) < MIN_UNITS)
                and variable.attribute
                and not variable.attribute.latent
            ]
        return notes

    def _variable(self, variable: RelationalVariable) -> Variable:
        if variable not in self._variables:
            self._variables[variable] = variable_of(self._model, variable)
        return self._variables[variable]

    def _refuse_few(self) -> None:
        counts = {cls: len(flat.rows) for cls, flat in self.flats.items()}
        if counts and max(counts.values()) < MIN_UNITS:
            largest = max(counts, key=counts.__getitem__)
            raise DataError(
                f"Learning needs a class with at least {MIN_UNITS} items, after any first steps that lags use "
                f"up. The largest, {largest}, has {counts[largest]}.",
                count=counts[largest],
            )


class Tests:
    """The sample as the test that the adjacency search and the orientation rules ask for."""

    def __init__(
        self, sample: Candidates, least: float, most: int | None = None, grouped: bool = True
    ) -> None:
        self._sample = sample
        self.of = {
            cls: PartialTest(flat, sample.structure[cls], least, most, grouped)
            for cls, flat in sample.flats.items()
        }

    def prepare(self, variable: RelationalVariable) -> Column:
        return self._sample.column(variable)

    def p_value(self, near: Column, far: Column, given: Sequence[Column]) -> float:
        test, known = self.of[near.variable.perspective], self._sample.unwritten(near.variable.attribute)
        return test.finding(near, far, [*known, *given]).p_value


def _structure(flat: Flattened) -> Floats:
    """The numbers of links that bear on some attribute of the class, and so could make two seem related."""
    columns = list(flat.columns.values())
    terms = [Term(block, _STRUCTURE_PENALTY) for block in structure_of(columns)]
    nothing = np.empty((len(flat.rows), 0))
    own = [column.linear for column in columns if not column.variable.route]
    chosen = {at for effect in own for at in Family(effect, nothing, terms).best()[1]}
    return np.hstack([nothing, *(terms[at].block for at in sorted(chosen))])
