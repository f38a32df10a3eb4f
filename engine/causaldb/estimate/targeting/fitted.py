"""One question's model of unit effects, for as long as its job lasts."""

from dataclasses import dataclass
from functools import cached_property

from sqlglot import exp

from causaldb.compiler.items import Items
from causaldb.estimate.options import Options
from causaldb.estimate.targeting.gains import Gains, gains
from causaldb.estimate.targeting.policy import Aims, Policy, policy, refuse_peers
from causaldb.estimate.targeting.ranking import Ranking, check_quantiles, ranking
from causaldb.estimate.targeting.unit_effects import Predictor, predictor, unit_effects
from causaldb.frames.reader import Reader


@dataclass(frozen=True, repr=False)
class Targeting:
    reader: Reader
    items: Items
    options: Options

    def __repr__(self) -> str:
        return f"<Targeting of {self.items.layout.plan.question}>"

    def unit_effects(self) -> exp.Select:
        """A query on one work table."""
        return unit_effects(self._gains, self._predictor)

    def ranking(self, quantiles: int) -> Ranking:
        check_quantiles(quantiles)
        return ranking(self._gains, self._predictor, quantiles)

    def policy(self, aims: Aims) -> Policy:
        refuse_peers(self.items)
        return policy(self._gains, aims)

    @cached_property
    def _gains(self) -> Gains:
        return gains(self.reader, self.items, self.options)

    @cached_property
    def _predictor(self) -> Predictor:
        return predictor(self._gains)
