"""The study on designs drawn at random: each is answered once, and coverage is taken over a family."""

from collections import Counter
from zlib import crc32

import numpy as np

from benchmarks.coverage.blemishes import spoiled
from benchmarks.coverage.families import FAMILIES
from benchmarks.coverage.runs import answered
from benchmarks.measure import print_table


def name(family, seed, dirty=False):
    return f"{'dirty' if dirty else 'random'}.{seed}.{family}"


def draw(family, seed, number):
    return FAMILIES[family](np.random.default_rng([seed, crc32(family.encode()), number]))


def run(task):
    family, seed, method, number = task
    sample = draw(family, seed, number)
    answer = {"repeat": number, "parts": sample.parts, **answered(sample, method)}
    return name(family, seed), method, answer


def run_dirty(task):
    """A refusal is put down to the blemishes only if the clean design is answered."""
    family, seed, method, number = task
    clean = draw(family, seed, number)
    sample, words = spoiled(np.random.default_rng([seed, crc32(family.encode()), number, 1]), clean)
    answer = {"repeat": number, "parts": sample.parts, **answered(sample, method)}
    if "refused" in answer and not any(word and word in answer["refused"] for word in words):
        answer["unexplained"] = "estimate" in answered(clean, method)
    return name(family, seed, dirty=True), method, answer


def _row(title, runs):
    answers = [run for run in runs if "estimate" in run]
    counts = [title, len(runs), *(sum(kind in run for run in runs) for kind in ("refused", "failed"))]
    if not answers:
        return [*counts, "", "", ""]
    low, high, truth, estimate = (
        np.array([run[key] for run in answers]) for key in ("low", "high", "truth", "estimate")
    )
    misses = np.abs(estimate - truth) / np.where(truth > estimate, high - estimate, estimate - low)
    covered = np.mean((low <= truth) & (truth <= high))
    # Half of all normal errors are within 0.6745 / 1.96 of the way to the interval's end.
    return [*counts, f"{covered:.1%}", int(np.sum(misses > 2)), f"{np.median(misses) / 0.3441:.2f}"]


def report(runs, method, by_part, dirty=False):
    """`runs` maps a family to its runs."""
    everything = [run for family in runs.values() for run in family]
    header = [
        "Draws",
        "Refused",
        "Failed",
        "Coverage",
        "Missed by twice the margin",
        "Median error / expected",
    ]
    print(f"\n### {method}, on designs drawn at random\n")
    print_table(["Family", *header], [*(_row(*each) for each in runs.items()), _row("all", everything)])
    targets = "at least 93%, and under 15% refused" if dirty else "93% to 97% in all, and no family under 90%"
    print(f"\nCoverage is of the draws that were answered. Targets: {targets}.\n")
    if dirty:
        unexplained = sum(run.get("unexplained", False) for run in everything)
        print(f"Refusals that name no blemish, where the clean design is answered: {unexplained}.\n")
    if by_part:
        parts = sorted({part for run in everything for part in run["parts"]})
        print_table(
            ["Part", *header],
            (_row(part, [run for run in everything if part in run["parts"]]) for part in parts),
        )
    for family, family_runs in runs.items():
        reasons = Counter(
            run.get("refused") or run.get("failed") for run in family_runs if "estimate" not in run
        )
        if reasons:
            print(f"{family}, {reasons.total()} unanswered: {reasons.most_common(1)[0][0]}")
