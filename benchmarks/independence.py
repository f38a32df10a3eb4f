"""The relational independence test and the model check: false alarms, power beside KCI, scaling, missing rules.

python -m benchmarks.independence [--only nulls power speed scale rules answers flights] [--full] [--repeats N]
"""

import argparse
import random
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import stats

import causaldb
from benchmarks.measure import isolated, print_table, seconds
from causaldb.independence.kernels import centred
from causaldb.lifted import equivalence_class
from causaldb.lifted.triples import turned
from causaldb.model import Model
from tests.independence import designs
from tests.lifted.cases import random_model, random_schema

LEVEL = 0.05
SHAPES = [
    np.positive,
    np.negative,
    lambda v: 1.5 * np.tanh(v),
    lambda v: 1.5 * np.abs(v),
    lambda v: v**2 / 1.5,
]
CURVES = {
    "square": lambda x, z: 0.07 * x**2,
    "sine": lambda x, z: 0.22 * np.sin(2 * x),
    "absolute value": lambda x, z: 0.2 * np.abs(x),
    "tanh": lambda x, z: 0.2 * np.tanh(x),
    "product with the condition": lambda x, z: 0.1 * x * z,
}


def p_value(design, **options):
    with causaldb.connect(design.tables, model=design.model) as db:
        return db.test_independence(*design.query, **options).p_value


def ordinary(design):
    given = [name for name in design.joined if name[0] == "z"]
    return causaldb.independence.test(pa.table(design.joined), "x", "y", given, method="fisher_z").p_value


def share(p_values):
    return f"{np.mean(np.array(p_values) < LEVEL):.1%}"


def nulls(repeats):
    margin = 1.96 * (LEVEL * (1 - LEVEL) / repeats) ** 0.5
    print(
        f"\nRejections of a true null at 5% (target 3% to 7%): 1,000 units, {repeats} repeats, ±{margin:.1%}\n"
    )
    every = []

    def row(at, design):
        drawn = (design(np.random.default_rng([at, seed]), 1000) for seed in range(repeats))
        ours, theirs = zip(*((p_value(each), ordinary(each)) for each in drawn), strict=True)
        every.extend(ours)
        return design.__name__.replace("_", " "), share(ours), share(theirs)

    print_table(
        ["design", "causaldb", "Fisher's z on joined rows"], (row(*each) for each in enumerate(designs.NULLS))
    )
    print(f"\nAll designs together: {share(every)} of {len(every):,}")


def curved(curve, seed, n=1600):
    z, own, noise = np.random.default_rng(seed).normal(size=(3, n))
    x = np.tanh(z) + own
    return designs.flat(x=x, y=np.sin(z) + z**2 / 4 + curve(x, z) + noise, z=z)


def quick_kci(x, y, z):
    """causal-learn's KCI at its defaults for over 1,200 rows, without its cubic steps. `speed` compares the two."""
    gx, gy, gz = (np.subtract.outer(v, v) ** 2 / (-2 * 0.4**2 * v.var(ddof=1)) for v in (x, y, z))
    kz = centred(np.exp(gz))
    span = np.linalg.qr(kz @ np.random.default_rng(0).normal(size=(len(z), 50)))[0]
    values, turn = np.linalg.eigh(span.T @ kz @ span)
    vectors, products = span @ turn, 1
    fit = vectors * (values / (values + 1e-3))
    for gram in (centred(np.exp(gx + gz / 4)), centred(np.exp(gy))):
        gram -= fit @ (vectors.T @ gram)
        products = products * (gram - (gram @ vectors) @ fit.T)
    mean, variance = np.trace(products), 2 * np.vdot(products, products)
    return stats.gamma.sf(products.sum(), mean**2 / variance, scale=variance / mean)


def power(repeats):
    print(f"\nPower at 5% on 1,600 rows (target: within 5 points of KCI), {repeats} repeats\n")

    def row(name, curve):
        drawn = [curved(curve, seed) for seed in range(repeats)]
        return name, share([p_value(each) for each in drawn]), share([quick_kci(**d.joined) for d in drawn])

    print_table(["alternative", "causaldb", "KCI"], (row(*each) for each in CURVES.items()))


def race(curve, repeats):
    from causallearn.utils.cit import CIT

    design = curved(curve, 0)
    rows = np.column_stack([design.joined[column] for column in "xyz"])
    p_value(design)
    ours, _ = seconds(lambda: p_value(design), repeats)
    theirs, p = seconds(lambda: CIT(rows, "kci")(0, 1, [2]), repeats)
    return ours, theirs, f"{theirs / ours:.0f}x", float(p), float(quick_kci(**design.joined))


def speed(repeats):
    print(f"\nOne test on 1,600 rows, connecting included (target: 20x faster), best of {repeats}\n")
    header = ["alternative", "causaldb (s)", "causal-learn KCI (s)", "faster", "its p-value", "quick_kci's"]
    print_table(header, ((name, *race(curve, repeats)) for name, curve in CURVES.items()))


def timed(name, n):
    design = getattr(designs, name)
    p_value(design(np.random.default_rng(0), 1000))
    drawn = design(np.random.default_rng(0), n)._replace(joined={})
    start = time.perf_counter()
    return p_value(drawn), time.perf_counter() - start


def scale(names):
    print("\nA million units against 100,000 (target: at most 12x the time, under 2,048 MB)\n")

    def row(name):
        ((_, small), _), ((p, large), peak) = (isolated(timed, name, n) for n in (100_000, 1_000_000))
        return name.replace("_", " "), small, large, f"{large / small:.1f}x", f"{peak:,.0f}", p

    print_table(["design", "100,000 (s)", "1,000,000 (s)", "ratio", "peak MB", "p-value"], map(row, names))


def linear(rng):
    schema = random_schema(rng, rng.randint(2, 3), attributes=(2, 2))
    return random_model(rng, schema, 5, 4), {"size": 5000}


def one_table(rng):
    return random_model(rng, random_schema(rng, 1, attributes=(7, 7)), 9, 0), {"size": 2000}


def small_and_mixed(rng):
    """A third of the attributes are yes or no. The others are sums of curves of a mean, a sum or a maximum."""
    schema = random_schema(rng, rng.randint(2, 3), attributes=(2, 2))
    model = random_model(rng, schema, 6, 2)
    binary = [each.name for each in schema.attributes if rng.random() < 1 / 3]

    def term(rule):
        # The maximum of yeses and noes, or an even curve of one, is often a constant and so no cause at all.
        plain = rule.cause.name in binary
        summary = rng.choice(["__getitem__", "sum", "max"][: 2 if plain else None])
        return str(rule.dependency.cause), summary, rng.choice(SHAPES[: 3 if plain else None])

    def equation(effect):
        terms = [term(rule) for rule in model.rules if rule.effect == effect]
        return lambda c: (
            c.noise
            + sum(0.7 * shape(stats.zscore(getattr(c, summary)(cause))) for cause, summary, shape in terms)
        )

    equations = {each.name: equation(each) for each in schema.attributes if each.name not in binary}
    return model, {"size": 2000, "binary": binary, "equations": equations}


def trial(family, seed):
    """Whether a true model passes and, with a rule removed, what the first failure says of that rule."""
    rng = random.Random(seed)
    model, options = family(rng)
    simulation = causaldb.simulate(model, random_state=seed, **options)
    model = simulation.model
    removed = rng.choice(model.rules)
    kept = replace(model, rules=tuple(rule for rule in model.rules if rule != removed))
    with causaldb.connect(simulation, model=model) as db:
        passes = db.check().passed
    with causaldb.connect(simulation, model=kept) as db:
        failures = db.check().failures

    def is_removed(text):
        short = f"{removed.effect.name} <= {removed.cause.name}"
        return text in (str(removed.dependency), short)

    first = bool(failures) and is_removed(failures[0].rule)
    offered = first or (bool(failures) and is_removed(failures[0].equivalent))
    clear = not is_reversible(model, kept, removed)
    return passes, bool(failures), first, offered, clear, first and clear


def is_reversible(model, kept, rule):
    reverse = Model.of(model.schema, [*kept.dependencies, turned(rule.dependency, model.schema)])
    try:
        return equivalence_class(reverse) == equivalence_class(model)
    except causaldb.ModelError:  # The reverse closes a cycle.
        return False


def rules(repeats, first_seed):
    print(f"\n{repeats} random models of each family, one rule removed (target: 90% named first)\n")

    def row(family):
        counts = np.sum([trial(family, first_seed + at) for at in range(repeats)], axis=0)
        return family.__name__.replace("_", " "), *counts[:4], f"{counts[5]} of {counts[4]}"

    header = ["family", "true model passes", "fails without the rule", "named first"]
    header += ["first, or as its equivalent", "first, where the reverse is not equivalent"]
    print_table(header, map(row, [linear, one_table, small_and_mixed]))


def confounded_model(rng):
    """A table of eight columns in random order, its rules, and a rule by which a confounder reaches the response."""
    while True:
        order = rng.permutation([*"abcdef", "t", "y"]).tolist()
        edges = [(a, b) for at, a in enumerate(order) for b in order[at + 1 :] if rng.random() < 0.35]
        g = causaldb.Graph.of(order, edges)
        causal = (g.descendants("t") & g.ancestors("y")) - {"t"}
        behind = g.ancestors("t") - {"t"}
        if doors := [(a, b) for a, b in edges if a in behind and b in causal]:
            break
    rows, columns = rng.choice([1000, 3000, 10_000]), {}
    for node in order:
        shapes = SHAPES[:2] if rng.random() < 0.7 else SHAPES
        parts = [rng.uniform(0.3, 1) * rng.choice(shapes)(columns[cause]) for cause in g.parents(node)]
        columns[node] = sum(parts) + rng.normal(size=rows)
        columns[node] = (columns[node] - columns[node].mean()) / columns[node].std()
        if node == "t" and rng.random() < 0.7:
            columns[node] = 1.0 * (rng.logistic(size=rows) < 1.5 * columns[node])
    table = pa.table({name: columns[name] for name in rng.permutation(order).tolist()})
    return table, edges, doors[rng.integers(len(doors))]


def answers(repeats, first_seed):
    """Models are drawn until `repeats` of them have a confounder whose rule moves the answer."""
    first = listed = passed = moved = drawn = 0
    while moved < repeats:
        table, edges, (cause, effect) = confounded_model(np.random.default_rng(first_seed + drawn))
        lines, drawn = [f"{b} <= {a}" for a, b in edges], drawn + 1
        rule = f"{effect} <= {cause}"
        true = causaldb.connect(table, model="\n".join(lines)).check("y <= t?")
        wrong = causaldb.connect(table, model="\n".join(each for each in lines if each != rule)).check(
            "y <= t?"
        )
        passed += true.passed
        if abs(true.effect.estimate - wrong.effect.estimate) >= 2 * wrong.effect.std_error:
            named = [failure.rule for failure in wrong.failures]
            moved, first, listed = moved + 1, first + (named[:1] == [rule]), listed + (rule in named)
    print("\nA confounder's rule removed, and one question checked (target: 90% named first)\n")
    header = [
        "models",
        "true model passes",
        "answer moves by 2 standard errors",
        "named first",
        "named at all",
    ]
    print_table(header, [(drawn, passed, moved, first, listed)])


def flights(repeats):
    def row(question):
        def checked():
            with causaldb.connect(Path(__file__).parents[1] / "datasets" / "flights") as db:
                return db.check(question)

        start = time.process_time()
        wall, result = seconds(checked, repeats)
        cpu = (time.process_time() - start) / repeats
        return question or "the whole model", len(result.tests), len(result.failures), wall, cpu

    print("\nThe flights (target: the question in under 15 s, with at most five failures)\n")
    print_table(
        ["check", "tests", "failures", "seconds", "CPU seconds"], map(row, ["Dep_delay[F] <= Rain[W]?", None])
    )


def main():
    parts = ["nulls", "power", "speed", "rules", "answers", "flights", "scale"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--full", action="store_true", help="enough repeats to judge each target")
    parser.add_argument("--repeats", type=int)
    parser.add_argument("--seed", type=int, default=2000, help="of the first random model")
    options = parser.parse_args()
    for name, part, short, long in (
        ("nulls", nulls, 25, 1000),
        ("power", power, 5, 200),
        ("speed", speed, 1, 3),
        ("rules", partial(rules, first_seed=options.seed), 4, 100),
        ("answers", partial(answers, first_seed=options.seed), 20, 300),
        ("flights", flights, 1, 3),
    ):
        if name in options.only:
            part(options.repeats or (long if options.full else short))
    if "scale" in options.only:
        scale(["siblings", "set_condition", "network"] if options.full else ["siblings"])


if __name__ == "__main__":
    main()
