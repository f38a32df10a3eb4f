"""The mean under each arm, their ratio, counts, rare events, doses and groups, as a user meets them."""

import json

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import causaldb
from benchmarks.coverage.sample import coin
from causaldb.batch import read_job, run_job
from tests.estimate.asking import PEERS, WARDS, ask, assert_right, peer_share, wards

CONFOUNDED = "t <= x\ny <= t, x"


@pytest.fixture
def rng():
    return np.random.default_rng(21)


def holds(estimate, truth):
    low, high = estimate.confint(0.997)
    return low <= truth <= high


def risks(rng, size=6000):
    x = rng.integers(2, size=size)
    t = coin(rng, 2 * x - 1.0)
    return {"x": x, "t": t, "y": rng.random(size) < (0.1 + 0.2 * x) * (1 + t)}


def test_risks_their_ratio_and_counts_are_everywhere(rng):
    rows = risks(rng)
    effect = ask({"rows": rows}, CONFOUNDED, "y <= t?")
    assert holds(effect.treated, 0.4) and holds(effect.control, 0.2) and holds(effect.ratio, 2)
    assert effect.estimate == pytest.approx(effect.treated.estimate - effect.control.estimate)
    t, y = rows["t"] == 1, rows["y"]
    assert effect.counts == {
        "treated": t.sum(), "control": (~t).sum(), "treated_events": y[t].sum(), "control_events": y[~t].sum()
    }  # fmt: skip
    (row,), facts = effect.tidy().to_pylist(), json.loads(json.dumps(effect.to_dict()))
    assert row["ratio_ci_low"] == facts["ratio"]["ci"][0] == effect.ratio.ci[0]
    assert row["treated_events"] == facts["counts"]["treated_events"]
    vcov = {row.pop("term"): row for row in effect.vcov().to_pylist()}
    sides = vcov["treated"]["treated"] + vcov["control"]["control"] - 2 * vcov["treated"]["control"]
    assert vcov["overall"]["overall"] == pytest.approx(effect.std_error**2) == pytest.approx(sides)
    for shown in str(effect), effect.report():
        assert f"{effect.control.estimate:.3f}"[:4] in shown and f"{y[t].sum():,} events" in shown


def test_a_response_with_negative_values_has_no_ratio_and_a_slope_no_means(rng):
    t = rng.random(500) / 10
    signed = ask({"rows": {"t": t > 0.05, "y": rng.normal(2, 1, 500)}}, "y <= t", "y <= t?")
    slope = ask({"rows": {"t": t, "y": t + rng.random(500)}}, "y <= t", "y <= t?")
    assert signed.ratio is None and holds(signed.treated, 2)
    assert slope.treated is slope.control is slope.ratio is slope.counts is None


def test_a_level_is_clustered_where_a_randomised_difference_need_not_be(rng):
    ward, t = np.arange(8000) % 40, rng.integers(2, size=8000)
    effect = ask(
        wards(ward, t=t, y=t + rng.normal(size=40)[ward] + rng.normal(size=8000)),
        WARDS + "Y[P] <= T[P]",
        "Y[P] <= T[P]?",
    )
    assert effect.std_error < 0.05 and effect.control.std_error == pytest.approx(40**-0.5, rel=0.35)


def test_levels_within_strata_and_among_several_labels(rng):
    shop, drug = np.arange(6000) % 300, rng.choice(["a", "b", "c"], 6000)
    level = rng.normal(5, 2, 300)
    y = level[shop] + 2 * (drug == "b") + 7 * (drug == "c") + rng.normal(size=6000)
    rows = {"x": [f"s{each}" for each in shop], "t": drug, "y": y}
    effect = ask({"rows": rows}, CONFOUNDED, "y <= t FROM 'a' TO 'b'?", target="sample")
    assert effect.control.estimate == pytest.approx(level.mean(), abs=0.08)
    assert effect.treated.estimate == pytest.approx(level.mean() + 2, abs=0.08)


def test_an_arm_without_events(rng):
    t, y = np.arange(3030) < 30, np.arange(3030) >= 2970
    order = rng.permutation(3030)
    effect = ask({"rows": {"t": t[order], "y": y[order]}}, "y <= t", "y <= t?")
    assert effect.treated.ci[0] == pytest.approx(0, abs=1e-6) and 3 / 30 < effect.treated.ci[1] < 5 / 30
    assert effect.ci[0] < 0 < effect.ci[1] and effect.ratio.ci[0] < 1 < effect.ratio.ci[1]


def test_the_sample_target_leaves_out_the_spread_of_effects(rng):
    x = rng.normal(size=3000)
    t = coin(rng, 0.5 * x)
    rows = {"rows": {"x": x, "t": t, "y": t * (1 + 4 * x) + 0.5 * rng.normal(size=3000)}}
    population, sample = (ask(rows, CONFOUNDED, "y <= t?", target=name) for name in ("population", "sample"))
    assert population.estimate == sample.estimate and sample.std_error < population.std_error / 3
    assert holds(sample, 1 + 4 * x.mean())


def doses(rng, size=4000):
    x = rng.normal(size=size)
    t = np.clip(30 + 4 * x + 16 * rng.normal(size=size), 0, None)
    return {"x": x, "t": t, "y": response(t) + 3 * x + rng.normal(size=size)}


def response(dose):
    return 4 * (dose > 0) + 3 * np.sin(dose / 7)


def test_a_dose_curve_with_a_mass_at_zero(rng):
    effect = ask({"rows": doses(rng)}, CONFOUNDED, "y <= t FROM 0 TO 60 STEP 10?")
    curve = {name: np.array(values) for name, values in effect.curve.to_pydict().items()}
    truth = response(curve["at"])
    assert list(curve["at"]) == [0, 10, 20, 30, 40, 50, 60] and curve["estimate"][-1] == effect.estimate
    assert (curve["band_low"] <= truth).all() and (truth <= curve["band_high"]).all()
    assert (curve["band_low"] < curve["ci_low"])[1:].all() and (
        curve["band_high"] - curve["band_low"]
    ).max() < 1.2
    assert curve["treated"] - curve["control"] == pytest.approx(curve["estimate"])
    assert "95% band" in str(effect) and effect.plot("curve").axes[0].get_xlabel() == "t"


def test_curves_from_sql_and_from_a_job(rng, tmp_path):
    rows, question = pa.table(doses(rng, 1500)), "y <= t FROM 10 TO 40 STEP 15?"
    (tmp_path / "data").mkdir()
    pq.write_table(rows, tmp_path / "data" / "rows.parquet")
    (tmp_path / "data" / "model.carl").write_text(CONFOUNDED)
    job = 'source = "data"\noutput = "out.csv"\ncurves = "curves.parquet"\ntarget = "sample"\n'
    (tmp_path / "job.toml").write_text(f'{job}questions = ["{question}"]')
    for _ in range(2):
        run_job(read_job(tmp_path / "job.toml"))
    connection = duckdb.connect()
    connection.from_arrow(rows).create("rows")
    causaldb.register(connection, CONFOUNDED)
    from_sql = connection.sql(f"FROM causal_curve('{question}', target := 'sample')").to_arrow_table()
    wanted = ask({"rows": rows}, CONFOUNDED, question, target="sample").curve["band_high"].to_pylist()
    for table in from_sql, pq.read_table(tmp_path / "curves.parquet"):
        assert table["band_high"].to_pylist() == pytest.approx(wanted)


def test_a_dose_that_many_units_cannot_have_is_refused_with_one_that_they_can(rng):
    x = rng.uniform(0, 30, 4000)
    t = rng.uniform(0, 20 + 2 * x)
    rows = {"rows": {"x": x, "t": t, "y": t + x + rng.normal(size=4000)}}
    with pytest.raises(causaldb.DataError, match=r"next to no chance of t.* near 55") as refusal:
        ask(rows, CONFOUNDED, "y <= t FROM 5 TO 55?")
    offered = str(refusal.value).split("support: ")[1].split(". ")[0]
    assert holds(
        ask(rows, CONFOUNDED, f"y <= t {offered}?"), float(offered.split()[3]) - float(offered.split()[1])
    )


@pytest.mark.parametrize("estimator", ["auto", "regression"])
def test_groups_that_are_confounded_in_opposite_ways(rng, estimator):
    group, x = rng.integers(6, size=9000), rng.normal(size=9000)
    sign = group % 2 * 2 - 1
    t = coin(rng, 0.8 * sign * x)
    rows = {"g": group, "x": x, "t": t, "y": group * t + 2 * sign * x + rng.normal(size=9000)}
    effect = ask({"rows": rows}, "t <= x, g\ny <= t, x, g", "y <= t? BY g", estimator=estimator)
    for at, each in effect.groups.items():
        assert_right(each, at, wrong=each.naive)
        assert each.units == (group == at).sum() and each.counts["treated"] == t[group == at].sum()
    assert effect.groups_p_value < 1e-6


def test_groups_agree_with_asking_each_alone(rng):
    ward, t, kind = np.arange(6000) // 4, rng.integers(2, size=6000), rng.integers(3, size=6000)
    tables = wards(ward, t=t, kind=kind, y=t + kind * peer_share(ward, t) + rng.normal(size=6000))
    groups = ask(tables, WARDS + PEERS, "Y[P] <= T[P]? BY Kind[P]").groups
    for at, each in groups.items():
        alone = ask(tables, WARDS + PEERS, f"Y[P] <= T[P]? WHERE Kind[P] = {at}")
        assert each.relational.estimate == pytest.approx(alone.relational.estimate, abs=0.5 * alone.std_error)
        assert each.std_error == pytest.approx(alone.std_error, rel=0.15) and each.counts == alone.counts


def test_each_of_a_papers_authors_is_the_unit_in_turn(rng):
    paper, author, t = np.repeat(np.arange(3000), 4), rng.permutation(12000), rng.integers(2, size=12000)
    tables = {
        "people": {"person": np.arange(12000), "t": t},
        "papers": {"paper": np.arange(3000), "y": 2 * np.bincount(paper, t[author]) + rng.normal(size=3000)},
        "wrote": {"person": author, "paper": paper},
    }
    model = """ENTITY Person FROM people KEY person; ENTITY Paper FROM papers KEY paper
        RELATIONSHIP Wrote(Person, Paper) FROM wrote
        Y[S] <= T[A] WHERE Wrote(A, S)"""
    effect = ask(tables, model, "Y[S] <= T[A]? WHEN MORE THAN 1/3 PEERS TREATED")
    assert holds(effect.isolated, 2) and holds(effect.relational, 4) and holds(effect, 6)
    assert effect.std_error < 0.2


def test_naming_a_cluster_moves_only_the_interval(rng):
    state, x = np.arange(3000) % 30, rng.normal(size=3000)
    t = x + rng.normal(size=30)[state] + rng.normal(size=3000)
    rows = {"rows": {"state": state, "x": x, "t": t, "y": t + x * x + rng.normal(size=30)[state]}}
    none, named = (ask(rows, CONFOUNDED, "y <= t?", cluster=cluster) for cluster in ([], "state"))
    assert none.estimate == named.estimate and named.std_error > 3 * none.std_error


def test_the_effect_on_the_treated_where_most_strata_have_none(rng):
    shop = np.arange(4000) // 10
    t = (shop < 40) & (rng.random(4000) < 0.4)
    rows = {
        "x": [f"s{each}" for each in shop],
        "t": t,
        "y": rng.normal(size=400)[shop] + t + rng.normal(0, 0.2, 4000),
    }
    assert holds(ask({"rows": rows}, CONFOUNDED, "y <= t? AMONG TREATED"), 1)
    with pytest.raises(causaldb.DataError, match="AMONG OVERLAP"):
        ask({"rows": rows}, CONFOUNDED, "y <= t?")
    assert holds(ask({"rows": rows}, CONFOUNDED, "y <= t? AMONG OVERLAP"), 1)


def test_mediators_that_cause_each_other_and_interact(rng):
    u, *noise = rng.normal(size=(4, 6000))
    t = coin(rng, u)
    m = t + noise[0]
    k = t + m + noise[1]
    rows = {"t": t, "m": m, "k": k, "y": 5 + m + k + m * k + u + noise[2]}
    effect = ask({"rows": rows}, "LATENT u\nt <= u\nm <= t\nk <= t, m\ny <= m, k, u", "y <= t?")
    assert effect.route == "front door" and effect.std_error < 0.2
    assert holds(effect.control, 6) and holds(effect.treated, 11) and holds(effect, 5)


def test_heart_catheters(shared):
    rows = pq.read_table(shared / "data" / "rhc" / "rhc.parquet")
    names = rows.column_names
    recorded = [*names[1:4], *names[names.index("cardiohx") : names.index("ptid")]]
    causes = ", ".join(sorted(set(recorded) - {"survial_d30", "death_d30", "rhc", "adld3p", "urin1"}))
    with causaldb.connect(rows, model=f"rhc <= {causes}\ndeath_d30 <= rhc, {causes}") as db:
        default, regression, matching = (
            db.effect("death_d30 <= rhc?", name) for name in ("auto", "regression", "matching")
        )
    assert abs(np.log(regression.ratio.estimate / 1.2)) < 0.043
    assert default.ratio.ci[0] < 1.2 < default.ratio.ci[1]
    assert matching.std_error < 1.4 * default.std_error and matching.ci[0] < 0.06 < matching.ci[1]


def test_groups_that_share_their_clusters_covary(rng):
    site, g = rng.integers(40, size=4000), rng.integers(2, size=4000)
    t = site % 2
    y = t + rng.normal(size=40)[site] + rng.normal(size=4000)
    effect = ask({"rows": {"site": site, "g": g, "t": t, "y": y}}, "y <= t", "y <= t? BY g")
    scores = []
    for group in (0, 1):
        arms = [(g == group) & (t == arm) for arm in (0, 1)]
        rows = sum(
            sign * arm * (y - y[arm].mean()) / arm.sum() for sign, arm in zip((-1, 1), arms, strict=True)
        )
        scores.append(np.bincount(site, rows))
    vcov = effect.vcov("groups").to_pydict()
    assert vcov["term"] == ["0", "1"] and vcov["0"][0] == pytest.approx(effect.groups[0].std_error ** 2)
    correlation = vcov["0"][1] / effect.groups[0].std_error / effect.groups[1].std_error
    assert correlation == pytest.approx(np.corrcoef(scores)[0, 1], abs=0.01)
    with pytest.raises(causaldb.Error, match="It has that of 'effect' and of 'groups'"):
        effect.vcov("curve")


def test_a_curves_points_have_a_covariance(rng):
    x, t = rng.normal(size=3000), rng.uniform(0, 10, 3000)
    effect = ask(
        {"rows": {"x": x, "t": t, "y": t + x + rng.normal(size=3000)}},
        CONFOUNDED,
        "y <= t FROM 2 TO 8 STEP 2?",
    )
    vcov = effect.vcov("curve").to_pydict()
    assert list(map(float, vcov["term"])) == effect.curve["at"].to_pylist()
    matrix = np.array([vcov[term] for term in vcov["term"]])
    assert np.sqrt(np.diag(matrix)) == pytest.approx(effect.curve["std_error"].to_pylist())
    assert matrix[-1, -2] > 0  # Both are measured from the dose of 2.
