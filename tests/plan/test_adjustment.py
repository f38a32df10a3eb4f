"""The planner against the definition: d-separation in ground graphs."""

import random
from dataclasses import replace

import pytest

from causaldb import ModelError, NotIdentifiable, graph, lifted
from causaldb.model import Model, Question
from causaldb.plan import make_plan
from tests.lifted.cases import KINDS, loosened, random_model, random_schema


def ends(skeleton, route, start):
    items = {start}
    for hop in route:
        items = {end for item in items for end in lifted.reached(skeleton, hop, item)}
    return items


def with_latents(model, rng, spared):
    hidden = {a for a in model.schema.attributes if a not in spared and rng.random() < 0.25}
    attributes = tuple(replace(a, latent=a in hidden) for a in model.schema.attributes)
    schema = replace(model.schema, attributes=attributes)

    def marked(attribute):
        return schema.attribute(attribute.owner, attribute.name)

    return Model(
        schema, tuple(replace(r, effect=marked(r.effect), cause=marked(r.cause)) for r in model.rules)
    )


def plans(kind, seeds):
    for seed in seeds:
        rng = random.Random(seed)
        schema = random_schema(rng, rng.randint(1, 3), **KINDS[kind][0])
        model = random_model(rng, schema, rng.randint(6, 12), 2)
        model = loosened(model, rng) if kind == "atoms" else model
        if not model.rules:
            continue
        last = rng.choice(model.rules)
        first = rng.choice([last, *(rule for rule in model.rules if rule.effect == last.cause)])
        model = with_latents(model, rng, {last.effect, first.cause})
        try:
            yield seed, rng, make_plan(model, Question("?", last.effect, first.cause))
        except (NotIdentifiable, ModelError):
            continue


@pytest.mark.parametrize("kind", ["plain", "loops and triples", "atoms", "temporal"])
def test_covariates_block_every_back_door_path(kind):
    confounded = 0
    for seed, rng, plan in plans(kind, range(120)):
        if plan.within or plan.detours:
            continue
        skeleton = lifted.random_skeleton(plan.model.schema, 4, random_state=rng)
        ground, name = lifted.ground_graph(plan.model, skeleton), lifted.node_names(plan.model.schema)
        for row in skeleton.of_class(plan.outcome.owner)[-3:]:
            y = name(plan.outcome, row)
            every = {
                name(plan.treatment, i) for i in skeleton.of_class(plan.treatment.owner) if i.step == row.step
            }
            treated = {
                name(plan.treatment, i) for route in plan.exposures for i in ends(skeleton, route, row)
            }
            causal = every & set().union(*map(ground.parents, ground.ancestors(y, avoiding=every)))
            assert causal <= treated, seed
            given = {
                name(c.attribute, i)
                for c in plan.covariates
                if c.attribute
                for i in ends(skeleton, c.route, row)
            }
            assert not given & (ground.descendants(every) | {y}), seed
            if treated:
                back_doors = ground.cut(out_of=treated)
                assert graph.separated(back_doors, treated, y, given), seed
                confounded += not graph.separated(back_doors, treated, y)
    assert confounded > 20
