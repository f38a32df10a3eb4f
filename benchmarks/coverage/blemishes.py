"""The ways in which people spoil a table, applied at random to a design. None changes the true effect.

A blemish takes a generator and a sample. It gives the spoiled sample and the word that a refusal must hold, or None
where it does not apply.
"""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.coverage.grammar import pick

MOST = 3
_COVARIATE = re.compile(r"[xg]\d+|a|b")


def _columns(sample, wanted):
    return [
        (table, name)
        for table, rows in sample.tables.items()
        for name in rows.column_names
        if wanted(name, rows.column(name))
    ]


def _covariates(sample, is_type):
    return _columns(sample, lambda name, column: _COVARIATE.fullmatch(name) and is_type(column.type))


def _with(sample, table, name, values):
    rows = sample.tables[table]
    rows = rows.drop_columns([name] * (name in rows.column_names)).append_column(name, pa.array(values))
    return replace(sample, tables=sample.tables | {table: rows})


def _overwritten(rng, sample, choices, value, most):
    if not choices:
        return None
    table, name = choices[rng.integers(len(choices))]
    column = sample.tables[table].column(name).combine_chunks()
    lost = rng.random(len(column)) < rng.uniform(0.02, most)
    return _with(sample, table, name, pc.if_else(lost, pa.scalar(value, column.type), column)), str(value)


def covariate_coded_unknown(rng, sample):
    return _overwritten(
        rng, sample, _covariates(sample, pa.types.is_floating), pick(rng, [999, -99, 9999]), 0.3
    )


def covariate_empty(rng, sample):
    return _overwritten(rng, sample, _covariates(sample, pa.types.is_floating), None, 0.3)


def label_unknown(rng, sample):
    return _overwritten(
        rng, sample, _covariates(sample, pa.types.is_string), pick(rng, ["Unknown", "", "N/A"]), 0.3
    )


def treatment_coded_unknown(rng, sample):
    arms = _columns(sample, lambda name, column: name == "t" and pa.types.is_integer(column.type))
    return _overwritten(rng, sample, arms, pick(rng, [-1, 9, 99]), 0.08)


def response_coded_unknown(rng, sample):
    return _overwritten(rng, sample, _columns(sample, lambda name, _: name == "y"), -99, 0.08)


def labels_as_numbers(rng, sample):
    choices = _covariates(sample, pa.types.is_string)
    for table, name in choices:
        _, level = np.unique(sample.tables[table].column(name).to_numpy(), return_inverse=True)
        sample = _with(
            sample, table, name, rng.choice(np.arange(100, 900), level.max() + 1, replace=False)[level]
        )
    return (sample, name) if choices else None


def columns_that_follow(rng, sample):
    """A dose, a length of stay and a grade, which no rule names."""
    for table, rows in sample.tables.items():
        if {"t", "y"} <= set(rows.column_names):
            t, y = (rows.column(name).to_numpy() for name in "ty")
            given = t > np.median(t) if pa.types.is_floating(rows.column("t").type) else t == 1
            sample = _with(sample, table, "mg", given * rng.integers(1, 40, len(t)))
            sample = _with(sample, table, "stay", rng.poisson(6 + 4 * given))
            return _with(sample, table, "grade", np.round(3 * y / y.std())), "mg"
    return None


def joined_into_one_table(rng, sample):
    """Only a column that no rule names is left of the treated groups."""
    if "sites" not in sample.tables or "holes" in sample.tables:
        return None
    rows = sample.tables["people"].join(sample.tables["sites"], "site").drop_columns("person")
    above = [name for name in rows.column_names if name.startswith("g")]
    below = [name for name in rows.column_names if name.startswith("x")]
    model = f"t <= {', '.join(above)}\ny <= t, {', '.join(above + below)}"
    return replace(sample, tables={"rows": rows}, model=model, question="y <= t?"), "site"


def link_table_with_holes(rng, sample):
    if "sites" not in sample.tables:
        return None
    people = sample.tables["people"]
    holes = people.select(["person", "site"]).filter(rng.random(len(people)) > rng.uniform(0.05, 0.3))
    tables = sample.tables | {"people": people.drop_columns("site"), "holes": holes}
    return replace(
        sample, tables=tables, model=sample.model.replace("Site) FROM people", "Site) FROM holes")
    ), "At"


def keys_in_another_case(rng, sample):
    if "visits" not in sample.tables:
        return None
    for table in "people", "visits":
        keys = np.char.add("p", sample.tables[table].column("person").to_numpy().astype(str))
        is_shouted = (rng.random(len(keys)) < 0.2) & (table == "visits")
        sample = _with(sample, table, "person", np.where(is_shouted, np.char.upper(keys), keys))
    return sample, "case"


BLEMISHES = {
    columns_that_follow: 2,
    joined_into_one_table: 6,
    link_table_with_holes: 4,
    keys_in_another_case: 2,
    labels_as_numbers: 3,
    label_unknown: 3,
    covariate_coded_unknown: 3,
    covariate_empty: 1,
    treatment_coded_unknown: 2,
    response_coded_unknown: 0.5,
}
"""With the odds of being chosen, in the order in which they are applied."""


def spoiled(rng, sample):
    """A sample with one to three blemishes, which are its parts, and the words of which a refusal must hold one."""
    usable = [each for each in BLEMISHES if each(np.random.default_rng(0), sample)]
    odds = np.array([BLEMISHES[each] for each in usable])
    chosen = rng.choice(
        len(usable), min(rng.integers(1, MOST + 1), len(usable)), replace=False, p=odds / odds.sum()
    )
    parts, words = [], []
    for blemish in (usable[at] for at in sorted(chosen)):
        if changed := blemish(rng, sample):
            sample, word = changed
            parts.append(blemish.__name__)
            words.append(word)
    return replace(sample, parts=tuple(parts)), words
