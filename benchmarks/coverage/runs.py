"""One method on one sample, and the files that keep its answers: a JSON line each."""

import json

import causaldb
from benchmarks.coverage.designs import draw
from benchmarks.coverage.methods import METHODS
from benchmarks.measure import WORK

FOLDER = WORK / "coverage"


def file(design, method):
    return FOLDER / f"{design}.{method}.jsonl"


def saved(design, method):
    path = file(design, method)
    runs = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
    return {run["repeat"]: run for run in runs}


def answered(sample, method):
    try:
        answer = dict(zip(("estimate", "std_error", "low", "high"), METHODS[method](sample), strict=True))
    except causaldb.Error as error:
        return {"refused": str(error)[:300]}
    except Exception as error:  # A crash is a result too, and must not end hours of other runs.
        return {"failed": repr(error)[:300]}
    answer |= {"one_regression": sample.one_regression()} if sample.one_regression else {}
    return answer | {"truth": sample.truth, "true_form": sample.true_form and sample.true_form()}


def run(task):
    design, method, repeat = task
    return design, method, {"repeat": repeat, **answered(draw(design, repeat), method)}


def record(results):
    for design, method, answer in results:
        with file(design, method).open("a") as lines:
            lines.write(json.dumps(answer) + "\n")
