"""Print the speed table. Databases are generated once and kept under benchmarks/.work/scale."""

import argparse
from importlib.util import find_spec
from math import isclose

import causaldb
from benchmarks.measure import isolated, print_table
from benchmarks.scale import cohort, flat, joined, mimic, spillover, trials
from benchmarks.scale.workload import database

WORKLOADS = {
    "flights": joined.FLIGHTS,
    "events": joined.EVENTS,
    "mimic": mimic.MIMIC,
    "cohort": cohort.COHORT,
    "nis": joined.NIS,
    "network": spillover.NETWORK,
    "group": spillover.GROUP,
    "groups": spillover.SMALL_GROUPS,
    "linear": flat.LINEAR,
    "curved": flat.CURVED,
    "regression": flat.REGRESSION,
    "reviews": joined.REVIEWS,
}
OPTIONAL = ("table", "answer", "peers", "tenth")


def at_most(measure, ours, theirs, limit):
    ratio = ours / theirs
    return measure, ours, theirs, ratio, f"at most {limit:g}", "yes" if ratio <= limit else "NO"


def against_truth(measure, estimate, error, truth):
    distance = abs(estimate - truth) / error
    verdict = "yes" if distance <= 3 else "NO"
    return measure, f"{estimate:.4f} ± {error:.4f}", f"{truth:.4f}", distance, "within 3 errors", verdict


def table_rows(workload, file, limits, sql_seconds, sql_totals):
    (time, totals), _ = isolated(trials.unit_table, file, workload.model, workload.question, limits)
    yield at_most("unit table / hand-tuned SQL, s", time, sql_seconds, 1.25)
    found = sum(any(isclose(a, b, rel_tol=1e-6, abs_tol=1e-6) for b in totals) for a in sql_totals)
    verdict = "yes" if found == len(sql_totals) else "NO"
    yield "the SQL's columns, found by their sums", found, len(sql_totals), "", "all", verdict


def peer_rows(peer, file, truth, time, peak):
    if find_spec(peer.library) is None:
        yield peer.label, "", "not installed", "", "", ""
        return
    (peer_time, (estimate, error)), peer_peak = isolated(trials.peer_answer, file, peer)
    speedup = peer_time / time
    verdict = "yes" if speedup >= peer.speedup else "NO"
    yield f"speed-up over {peer.label}, s", time, peer_time, speedup, f"at least {peer.speedup}", verdict
    if peer.memory_share:
        yield at_most("peak / the peer's, MB", peak, peer_peak, peer.memory_share)
    yield "the peer's estimate", "", f"{estimate:.4f} ± {error:.4f}", abs(estimate - truth) / error, "", ""


def measure(workload, scale, skipped):
    file, truth = database(workload, scale)
    limits = {"memory_limit": workload.memory_limit} if workload.memory_limit else {}
    asked = workload.model, workload.question, limits, workload.estimator
    if workload.unit_table and (workload.budget or "table" not in skipped):
        (sql_seconds, sql_totals), _ = isolated(trials.hand_tuned, file, workload.unit_table, limits)
        if "table" not in skipped:
            yield from table_rows(workload, file, limits, sql_seconds, sql_totals)
    if "answer" in skipped:
        return
    (time, (estimate, error)), peak = isolated(trials.answer, file, *asked)
    yield against_truth("estimate / truth", estimate, error, truth)
    if workload.budget:
        yield at_most("answer / its budget, s", time, workload.budget(sql_seconds), 1)
    else:
        yield "answer, s", time, "", "", "", ""
    if workload.peak_megabytes:
        yield at_most("peak, MB", round(peak), workload.peak_megabytes, 1)
    else:
        yield (
            "peak, MB",
            round(peak),
            "",
            "",
            f"finish, limited to {workload.memory_limit}" if limits else "",
            "",
        )
    if workload.peer and "peers" not in skipped:
        yield from peer_rows(workload.peer, file, truth, time, round(peak))
    if workload.scales and "tenth" not in skipped:
        (tenth, _), _ = isolated(trials.answer, database(workload, scale / 10)[0], *asked)
        yield at_most(
            "answer / at a tenth of the rows, s",
            time,
            tenth,
            11 if workload is spillover.SMALL_GROUPS else 12,
        )


def table(names, scale, skipped):
    for name in names:
        try:
            for row in measure(WORKLOADS[name], scale, skipped):
                yield name, *row
        except causaldb.Error as error:
            yield name, "refused: " + " ".join(str(error).split()), "", "", "", "", "NO"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    parser.add_argument(
        "--scale", type=float, default=0.01, help="share of the full sizes; the targets are for 1"
    )
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--skip", nargs="+", choices=OPTIONAL, default=[], help="measurements to leave out")
    parser.add_argument("--generate", action="store_true", help="only make the databases")
    options = parser.parse_args()
    if options.generate:
        for name in options.only:
            for scale in (options.scale, options.scale / 10):
                print(database(WORKLOADS[name], scale)[0], flush=True)
        return
    print(f"Scale {options.scale:g}\n")
    header = ["Work", "Measure", "causaldb", "Against", "Ratio", "Target", "Met"]
    print_table(header, table(options.only, options.scale, options.skip))


if __name__ == "__main__":
    main()
