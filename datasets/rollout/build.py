"""Writes the roll-out's tables, and prints its true effects."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

HERE = Path(__file__).parent
SHOPS, MONTHS = 400, 12


def simulation():
    """The tables, and the mean effect at the treated shop-months: all of it, and the neighbours' part."""
    rng = np.random.default_rng(0)
    location, area = rng.normal(size=SHOPS), rng.uniform(100, 400, SHOPS).round()
    promise = location + (area - 250) / 100 + rng.logistic(size=SHOPS)
    start = np.where(promise > 1, np.clip(np.round(11 - 1.5 * promise), 4, 10), np.inf)
    shop, month = np.arange(SHOPS), np.arange(1, MONTHS + 1)
    age = month - start[:, None]
    refitted = age >= 0
    # Shops stand in streets of two.
    lost = -2.0 * refitted[shop ^ 1]
    gain = np.where(refitted, 4 + age, 0) + lost
    usual = 100 + 10 * location[:, None] + np.outer(area / 200, month) + 5 * np.sin(month / 2)
    sales = usual + gain + 3 * rng.normal(size=age.shape)
    months = {
        "shop": np.repeat(shop, MONTHS),
        "month": np.tile(month, SHOPS),
        "Area": np.repeat(area, MONTHS).astype(int),
        "Refitted": refitted.ravel().astype(int),
        "Sales": sales.ravel().round(1),
    }
    tables = {"months": pa.table(months), "streets": pa.table({"shop": shop[::2], "rival": shop[1::2]})}
    return tables, float(gain[refitted].mean()), float(lost[refitted].mean())


if __name__ == "__main__":
    tables, overall, relational = simulation()
    for name, table in tables.items():
        csv.write_csv(table, HERE / f"{name}.csv")
    print(f"overall {overall:.2f}, relational {relational:.2f}")
