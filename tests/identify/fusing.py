"""Random questions of data fusion, with each source's distribution worked out the obvious way."""

import copy
import random
from dataclasses import dataclass

import numpy as np

from causaldb import Graph, NotIdentifiable, identify
from tests.identify.models import DiscreteModel, random_graph, random_question


def source_array(model, source, rng):
    """The source's counts, in a population whose mechanisms are redrawn where it differs."""
    numbers = np.random.default_rng(rng.getrandbits(32))
    own = copy.copy(model)
    own.tables = dict(model.tables)
    for node in sorted(source.differs):
        table = numbers.uniform(0.1, 1, model.tables[node][0].shape) ** 2
        own.tables[node] = table / table.sum(-1, keepdims=True), model.tables[node][1]
    if causes := sorted(source.selected):
        chance = numbers.uniform(0.1, 1, [model.levels[node] for node in causes]) ** 2
        own.tables["chance of selection"] = chance, [model.axis[node] for node in causes]
    recorded = source.seen | source.experiment
    unseen = tuple(at for at, name in enumerate(model.variables) if name not in recorded)
    return own.joint(source.experiment).sum(unseen, keepdims=True)


@dataclass
class Fusion:
    g: Graph
    treatment: list
    outcome: list
    given: list
    sources: list

    def formula(self):
        try:
            return identify.formula(self.g, self.treatment, self.outcome, self.given, sources=self.sources)
        except NotIdentifiable:
            return None

    def error(self, formula, rng):
        model = DiscreteModel(self.g, rng)
        arrays = [source_array(model, source, rng) for source in self.sources]
        axes = [*self.treatment, *self.given, *self.outcome]
        value = identify.evaluate(formula, None, model.variables, axes, sources=arrays)
        return np.abs(value - model.truth(self.outcome, self.treatment, self.given)).max()


def random_fusion(rng, nodes=(3, 6), selection=0.4, transport=0.4, partial=0.5, sources=(1, 3)):
    g = random_graph(rng, rng.randint(*nodes), bidirected=0.15, latents=rng.choice([0, 0, 1]))
    observed = sorted(g.observed)

    def some(chance, among):
        return rng.sample(among, rng.randint(1, 2)) if rng.random() < chance else []

    def source():
        seen = set(observed).difference(some(partial, observed), some(partial / 2, observed))
        return identify.Source(seen, some(0.4, observed), some(selection, g.nodes), some(transport, g.nodes))

    question = random_question(rng, g, rng.choice([0, 0, 1]))
    return Fusion(g, *question, [source() for _ in range(rng.randint(*sources))])


def checked_fusions(count, seed=0, **family):
    """Formulas that read two sources or a biased one, for a treatment that matters, each with its error."""
    rng = random.Random(seed)
    while count:
        case = random_fusion(rng, **family)
        if case.g.ancestors(case.outcome).isdisjoint(case.treatment) or (formula := case.formula()) is None:
            continue
        read = [case.sources[n - 1] for n in {getattr(part, "source", 0) for part in formula.walk()} if n]
        if len(read) > 1 or any(source.selected or source.differs for source in read):
            count -= 1
            yield case, formula, case.error(formula, rng)
