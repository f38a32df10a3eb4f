"""Tables of coverage, bias and error from the recorded runs."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from benchmarks.measure import print_table


@dataclass(frozen=True)
class Cell:
    """One method on one design, over the repeats that it answered."""

    coverage: float
    bias: float
    rmse_ratio: float
    error_ratio: float
    one_regression_bias: float


def summarise(runs):
    answered = [run for run in runs if "estimate" in run]
    if len(answered) < 2:
        return None
    column = {name: np.array([run[name] for run in answered], float) for name in answered[0]}
    truth = column["truth"]
    miss = column["estimate"] - truth
    return Cell(
        coverage=float(np.mean((column["low"] <= truth) & (truth <= column["high"]))),
        bias=float(miss.mean()),
        rmse_ratio=float(np.sqrt(np.mean(miss**2) / np.mean((column["true_form"] - truth) ** 2))),
        error_ratio=float(column["std_error"].mean() / miss.std(ddof=1)),
        one_regression_bias=float(np.mean(column.get("one_regression", np.nan) - truth)),
    )


def _count(runs, kind):
    return sum(kind in run for run in runs)


def _detail(design, runs):
    cell = summarise(runs)
    counts = [design, len(runs), _count(runs, "refused"), _count(runs, "failed")]
    if cell is None:
        return [*counts, "", "", "", "", ""]
    return [
        *counts,
        f"{cell.coverage:.1%}",
        f"{cell.bias:+.3f}",
        f"{cell.rmse_ratio:.2f}".replace("nan", ""),
        f"{cell.error_ratio:.2f}",
        f"{cell.one_regression_bias:+.3f}".replace("+nan", ""),
    ]


def _brief(runs):
    cell = summarise(runs)
    if cell is None:
        return "refused" if _count(runs, "refused") else "failed" if _count(runs, "failed") else ""
    unanswered = len(runs) - _count(runs, "estimate")
    return f"{cell.coverage:.0%} ({cell.rmse_ratio:.1f})" + (
        f", {unanswered} unanswered" if unanswered else ""
    )


def _print_targets(cells):
    average = np.mean([cell.coverage for cell in cells.values()])
    low = [design for design, cell in cells.items() if cell.coverage < 0.91]
    wide = [design for design, cell in cells.items() if cell.rmse_ratio > 1.3]
    print(f"\nMean coverage over {len(cells)} designs: {average:.1%} (target 93% to 97%).")
    print(f"Coverage under 91%: {', '.join(low) or 'none'}.")
    print(f"RMSE over 1.3x the true form's: {', '.join(wide) or 'none'}.")


def report(runs, designs, methods, detailed):
    """`runs` maps a design and a method to its runs; the `detailed` methods get a table each."""
    header = ["Design", "Repeats", "Refused", "Failed", "Coverage", "Bias", "RMSE / true form", "SE / spread"]
    header.append("Bias of one regression")
    for method in detailed:
        print(f"\n### {method}\n")
        print_table(header, (_detail(d, runs[d, method]) for d in designs if runs[d, method]))
        cells = {design: cell for design in designs if (cell := summarise(runs[design, method]))}
        if method == "default" and cells:
            _print_targets(cells)
    if len(methods) > 1:
        print("\n### Coverage (and RMSE / true form) of each method\n")
        print_table(["Design", *methods], ([d, *(_brief(runs[d, m]) for m in methods)] for d in designs))
    for (design, method), cell_runs in runs.items():
        reasons = Counter(run.get("refused") or run.get("failed") for run in cell_runs)
        del reasons[None]
        if reasons and (method in detailed or _count(cell_runs, "failed")):
            print(f"\n{design}, {method}, {reasons.total()} unanswered: {reasons.most_common(1)[0][0]}")
