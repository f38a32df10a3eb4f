"""Writes the shop's tables, and prints their true effects."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

HERE = Path(__file__).parent
USERS = 16_000


def expected(variant, habit, months):
    """Each user's expected number of orders, and the expected amount of one."""
    coupon = variant == "coupon"
    return habit + 0.6 * (coupon & (months <= 12)), 40 - 4 * coupon


def simulation():
    rng = np.random.default_rng(2)
    habit, months = rng.gamma(2, 0.5, USERS), rng.integers(1, 37, USERS)
    variant = rng.choice(["control", "coupon", "redesign"], USERS, p=[0.5, 0.25, 0.25])
    orders, amount = expected(variant, habit, months)
    user = np.repeat(np.arange(USERS), rng.poisson(orders))
    users = {
        "user": np.arange(USERS) + 1,
        "Variant": variant,
        "Device": rng.choice(["desktop", "phone"], USERS),
        "Months": months,
        "Spent_before": np.round(40 * rng.gamma(8, habit / 8), 2),
        "Returned": (rng.random(USERS) < 0.3 + 0.005 * months + 0.04 * (variant == "redesign")).astype(int),
    }
    paid = np.round(amount[user] * rng.lognormal(-0.125, 0.5, len(user)), 2)
    tables = {
        "users": users,
        "orders": {"purchase": np.arange(len(user)) + 1, "user": user + 1, "Amount": paid},
    }
    revenue = [np.multiply(*expected(np.full(USERS, arm), habit, months)) for arm in ("coupon", "control")]
    return {name: pa.table(columns) for name, columns in tables.items()}, revenue[0] - revenue[1]


if __name__ == "__main__":
    shop, gain = simulation()
    for name, table in shop.items():
        csv.write_csv(table, HERE / f"{name}.csv")
    is_new = shop["users"]["Months"].to_numpy() <= 12
    print(f"The coupon's effect on revenue: {gain.mean():.2f}")
    print(f"For new users: {gain[is_new].mean():.2f}. For the others: {gain[~is_new].mean():.2f}")
