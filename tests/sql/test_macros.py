"""The macros, run in the DuckDB shell: the one that DUCKDB_SHELL names, or else the installed one."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import causaldb

SHELL = os.environ.get("DUCKDB_SHELL") or Path(pytest.importorskip("duckdb_cli").__file__).with_name("duckdb")
MACROS = Path(__file__).parents[2] / "sql" / "causal.sql"


@pytest.fixture(scope="module")
def units():
    random = np.random.default_rng(1)
    z = random.integers(3, size=4000)
    t = random.random(4000) < 0.25 + 0.2 * z
    frame = pd.DataFrame(
        {"z": z.astype(str), "x": z, "t": t, "y": t * (1 + z) + z + random.normal(size=4000)}
    )
    frame["e"] = frame.groupby("z").t.transform("mean")
    for arm in 0, 1:
        frame[f"m{arm}"] = frame.y.where(frame.t == arm).groupby(frame.z).transform("mean")
    return frame.assign(id=range(4000))


@pytest.fixture
def shell(units, tmp_path):
    units.to_parquet(tmp_path / "units.parquet")

    def run(statement):
        script = f"{MACROS.read_text()} CREATE TABLE units AS FROM 'units.parquet'; {statement};"
        arguments = [SHELL, "-init", os.devnull, "-bail", "-json"]
        done = subprocess.run(
            arguments, input=script, cwd=tmp_path, text=True, capture_output=True, check=False
        )
        return done.stderr if done.returncode else json.loads(done.stdout)

    return run


@pytest.mark.parametrize(
    ("call", "rules", "estimator", "error_tolerance"),
    [
        ("causal_difference('units', 'Y', 't')", "y <= t", "regression", 0.01),
        ("causal_stratified('units', 'y', 't', ['z', 'x'])", "y <= t, z\nt <= z", "regression", 0.01),
        ("causal_doubly_robust('units', 'y', 't', 'e', 'm1', 'm0')", "y <= t, z\nt <= z", "aipw", 0.02),
        ("causal_weighted('units', 'y', 't', 'e')", "y <= t, z\nt <= z", "ipw", None),
    ],
)
def test_against_the_engine(shell, units, call, rules, estimator, error_tolerance):
    (row,) = shell(f"FROM {call}")
    effect = causaldb.connect(units, rules + "\n").effect("y <= t?", estimator)
    assert row["estimate"] == pytest.approx(effect.estimate, abs=0.1 * effect.std_error)
    assert (row["units"], row["left_out"]) == (effect.units, 0)
    if error_tolerance:
        assert row["std_error"] == pytest.approx(effect.std_error, rel=error_tolerance)
    else:
        # The engine has another variance for weighting, so this one is checked against its formula.
        weight = np.where(units.t, 1 / units.e, 1 / (1 - units.e))
        centre = np.where(units.t, units.m1.mean(), units.m0.mean())
        assert row["std_error"] == pytest.approx(
            np.std(weight * (2 * units.t - 1) * (units.y - centre), ddof=1) / 4000**0.5
        )


@pytest.mark.parametrize(
    "call",
    [
        "causal_difference('{}', 'y', 't'",
        "causal_stratified('{}', 'y', 't', ['z']",
        "causal_weighted('{}', 'y', 't', 'e'",
        "causal_doubly_robust('{}', 'y', 't', 'e', 'm1', 'm0'",
    ],
)
def test_copies_within_a_cluster_add_nothing(shell, call):
    both = f"FROM {call.format('units')}) UNION ALL FROM {call.format('copies')}, cluster := 'id')"
    once, copied = shell(f"CREATE VIEW copies AS FROM units, range(5); {both}")
    assert copied["std_error"] == pytest.approx(once["std_error"], rel=2e-3)
    assert (copied["units"], copied["clusters"]) == (20_000, 4000)


def test_gaps_are_counted_and_the_quantile_is_students(shell):
    rows = "(0, 0), (0, 2), (1, 3), (1, 5), (1, NULL), (1, 'nan'::DOUBLE)"
    (row,) = shell(
        f"CREATE TABLE s AS FROM (VALUES {rows}) v(t, y), range(5); FROM causal_difference('s', 'y', 't')"
    )
    assert (row["estimate"], row["units"], row["left_out"]) == (3, 20, 10)
    assert (row["ci_high"] - 3) / row["std_error"] == pytest.approx(stats.t.ppf(0.975, 9), abs=1e-4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("causal_difference('units', 'y', 'x')", "but holds 2"),
        ("causal_difference('units', 'y', 't', cluster := 'z')", "at least 10"),
        ("causal_stratified('units', 'y', 't', ['z', 'zz'])", "zz"),
        ("causal_stratified('units', 'y', 't', ['id'])", "No overlap"),
        ("causal_weighted('units', 'y', 't', 'x')", "No overlap"),
        ("causal_peer_exposure('units', 'z', 't', 'units', 'z', 'z')", "must be unique"),
    ],
)
def test_refusals(shell, call, message):
    assert message in shell(f"SELECT count(*) FROM {call}")


def test_balance(shell, units):
    both = "FROM causal_balance('units', 't', ['x']) UNION ALL FROM causal_balance('units', 't', ['x'], 'e')"
    raw, weighted = shell(both)
    arms = units.groupby("t").x
    assert raw["standardised_difference"] == pytest.approx(
        arms.mean().diff().iloc[1] / arms.var().mean() ** 0.5
    )
    assert weighted["standardised_difference"] == pytest.approx(0, abs=1e-9)


def test_peer_exposure_is_the_engines(shell, units, tmp_path):
    links = pd.DataFrame(np.random.default_rng(2).integers(60, size=(150, 2)), columns=["a", "b"])
    links.to_parquet(tmp_path / "links.parquet")
    call = "causal_peer_exposure('units', 'id', 't', 'links', 'a', 'b')"
    ours = shell(f"CREATE VIEW links AS FROM 'links.parquet'; FROM {call} ORDER BY id")
    model = """ENTITY Unit FROM units KEY id
        RELATIONSHIP Link(Unit BY a, Unit BY b) FROM links
        y[A] <= t[A]
        y[A] <= t[B] WHERE Link(A, B), A != B"""
    table = (
        causaldb.connect({"units": units, "links": links}, model)
        .unit_table("y[A] <= t[A]? WHEN ALL PEERS TREATED")
        .order("id")
        .df()
    )
    (share,) = (column for column in table if column.startswith("mean t["))
    assert [row["treated_share"] or 0 for row in ours] == pytest.approx(list(table[share].fillna(0)))
    assert sum(row["peers"] for row in ours) == len(links[links.a != links.b].drop_duplicates())
