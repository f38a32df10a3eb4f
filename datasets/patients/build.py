"""Writes simulated patients in the OMOP layout, and prints the true risks of a bleed."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet

HERE = Path(__file__).parent
OLD_DRUG, NEW_DRUG = 1, 2
BLEED, ULCER, LIVER_DISEASE = 100, 101, 102
HAEMOGLOBIN = 200
DAYS = 3650


def expit(log_odds):
    return 1 / (1 + np.exp(-log_odds))


def log(person, day, date_column, **columns):
    """A table of dated rows, in order of person and date."""
    order = np.lexsort((day, person))
    dates = np.datetime64("2012-01-01") + day[order]
    return pa.table(
        {"person_id": person[order], date_column: dates, **{k: v[order] for k, v in columns.items()}}
    )


def simulation(people=12_000, seed=0):
    """The tables, and the mean risk of a bleed among the new users if all took the old drug, and if all the new."""
    rng, everyone = np.random.default_rng(seed), np.arange(people, dtype=np.int32)
    born, start = rng.integers(1935, 1985, people), rng.integers(730, DAYS - 365, people)
    age = (np.datetime64("2012-01-01") + start).astype("datetime64[Y]").astype(int) + 1970 - born
    is_user = rng.random(people) < 0.8

    def rows(mean):
        person = np.repeat(everyone, rng.poisson(mean, people))
        return person, rng.integers(0, DAYS, len(person))

    patient, diagnosed = rows(8)
    code = ULCER + np.floor(40 * rng.random(len(patient)) ** 1.5).astype(int)

    def had(condition):
        return np.isin(everyone, patient[(code == condition) & (diagnosed < start[patient])])

    # Haemoglobin drifts, and the doctor looks at the latest reading. Everyone has one in the months before.
    level, drift = rng.normal(13.5, 0.8, people), rng.normal(0, 1.0, people)
    tested, taken = rows(4)
    tested, taken = np.append(tested, everyone), np.append(taken, start - rng.integers(1, 120, people))
    _, once = np.unique(tested.astype(np.int64) * DAYS + taken, return_index=True)
    tested, taken = tested[once], taken[once]
    value = np.round(level[tested] + drift[tested] * taken / DAYS + rng.normal(0, 0.6, len(tested)), 1)
    earlier = taken < start[tested]
    latest = value[earlier][np.searchsorted(tested[earlier], everyone, side="right") - 1]

    frailty = 0.025 * (age - 58) + 1.0 * had(ULCER) + 0.8 * had(LIVER_DISEASE) - 0.5 * (latest - 13.5)
    is_new = rng.random(people) < expit(frailty - 0.6)
    risks = expit(frailty - 2.2), expit(frailty - 2.8)
    bleeds = is_user & (rng.random(people) < np.where(is_new, risks[1], risks[0]))
    value -= np.round((taken > start[tested]) * (0.5 * (is_user & ~is_new) + 1.5 * bleeds)[tested], 1)

    taker, begun = rows(3)
    tables = {
        "person": pa.table({"person_id": everyone, "year_of_birth": born}),
        "drug_era": log(
            np.append(taker, everyone[is_user]),
            np.append(begun, start[is_user]),
            "drug_era_start_date",
            drug_concept_id=np.append(
                rng.integers(3, 30, len(taker)), np.where(is_new, NEW_DRUG, OLD_DRUG)[is_user]
            ),
        ),
        "condition_occurrence": log(
            np.append(patient, everyone[bleeds]),
            np.append(diagnosed, (start + rng.integers(1, 366, people))[bleeds]),
            "condition_start_date",
            condition_concept_id=np.append(code, np.full(bleeds.sum(), BLEED)),
        ),
        "measurement": log(
            tested,
            taken,
            "measurement_date",
            measurement_concept_id=np.full(len(tested), HAEMOGLOBIN),
            value_as_number=np.round(value, 1),
        ),
    }
    return tables, tuple(risk[is_user].mean() for risk in risks)


if __name__ == "__main__":
    tables, (old, new) = simulation()
    for name, table in tables.items():
        parquet.write_table(table, HERE / f"{name}.parquet", compression="zstd")
        print(f"{name}: {len(table):,} rows")
    print(
        f"Risk of a bleed: {old:.4f} on the old drug and {new:.4f} on the new, a difference of {new - old:.4f}"
    )
