import csv
import io
import os
import signal
import subprocess
import sys

import duckdb
import pyarrow as pa
import pytest

import causaldb
from causaldb.batch import read_job
from causaldb.batch.results import SCHEMA
from causaldb.batch.writing import require_writable, write, write_file
from tests.cli.running import AUTHORS, QUESTION, command

JOB = f"""
source = '{AUTHORS}'
output = 'out/results.FORM'
seed = 7
estimator = 'regression'
questions = ['{QUESTION}', '=Nothing[S] <= Prestige[A]?', {{name = 'again', question = '{QUESTION}', seed = 8}}]
"""


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_a_failed_question_is_recorded_and_the_rest_run(capsys, tmp_path, form):
    (tmp_path / "job.toml").write_text(JOB.replace("FORM", form), "utf-8-sig", newline="\r\n")
    status, _, err = command(capsys, "run", tmp_path / "job.toml")
    assert status == 1 and "2 of 3" in err
    (file,) = (tmp_path / "out").iterdir()
    read = (
        "SELECT name, status, seed, error IS NULL, estimate IS NULL, len(model_hash), version, format_version"
    )
    stamp = 64, causaldb.__version__, 1
    assert duckdb.sql(f"{read} FROM '{file}'").fetchall() == [
        ("1", "ok", 7, True, False, *stamp),
        ("2", "failed", 7, False, True, *stamp),
        ("again", "ok", 8, True, False, *stamp),
    ]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seed = 7", "sead = 7", "Did you mean seed"),
        ("seed = 7", "seed = true", "whole number"),
        ("seed = 7", "seed = -1", "from 0"),
        ("seed = 7", "seed = ", "not TOML"),
        ("output =", "#", "lacks the setting output"),
        ("'again'", "'1'", "named '1'"),
    ],
)
def test_bad_jobs(tmp_path, old, new, message):
    (tmp_path / "job.toml").write_text(JOB.replace(old, new))
    with pytest.raises(causaldb.Error, match=message):
        read_job(tmp_path / "job.toml")


def test_formulas_stay_text():
    labels = ["=1+1", "+x", "-x", "@a", "\t=b", " =c", "-1.5", "a=b"]
    rows = pa.table({"=name": pa.array(labels).dictionary_encode(), "n": [-1] * 8})
    write(rows.schema, rows.to_batches(), file := io.BytesIO(), "csv")
    header, *cells = csv.reader(io.StringIO(file.getvalue().decode()))
    assert header == ["'=name", "n"]
    assert cells == [[f"'{label}" if i < 6 else label, "-1"] for i, label in enumerate(labels)]


KILLED = """
import os, pathlib, sys
from causaldb.files import replacing
with replacing(pathlib.Path(sys.argv[1])) as file:
    file.write(b"half")
    file.flush()
    os.kill(os.getpid(), 9)
"""


def test_previous_results_outlive_a_failure_and_a_kill(tmp_path):
    file = tmp_path / "results.csv"
    file.write_text("previous")

    def rows():
        yield pa.record_batch({"x": [1]})
        raise OSError(28, os.strerror(28))

    with pytest.raises(causaldb.Error, match="No space"):
        write_file(pa.schema({"x": pa.int64()}), rows(), file)
    assert list(tmp_path.iterdir()) == [file]
    assert subprocess.run([sys.executable, "-c", KILLED, file], check=False).returncode == -signal.SIGKILL
    assert file.read_text() == "previous"


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_only_earlier_results_are_written_over_among_the_data(tmp_path, form):
    file = tmp_path / f"runs.{form}"
    write_file(SCHEMA, pa.Table.from_pylist([{"model_hash": "0" * 64}], SCHEMA).to_batches(), file)
    require_writable(file, tmp_path)
    theirs = pa.table({"model_hash": ["a1"], "seed": [1]})
    write_file(theirs.schema, theirs.to_batches(), file)
    with pytest.raises(causaldb.Error, match="part of the data"):
        require_writable(file, tmp_path)


@pytest.mark.parametrize("mine", ["results.csv", "page.html"])
def test_a_job_replaces_only_what_causaldb_wrote(capsys, tmp_path, mine):
    job = f"source = '{AUTHORS}'\noutput = 'results.csv'\nreport = 'page.html'\nquestions = ['Nothing <= Else?']"
    (tmp_path / "job.toml").write_text(job)
    (tmp_path / mine).write_text("mine")
    assert "--overwrite" in command(capsys, "run", tmp_path / "job.toml")[2]
    assert (tmp_path / mine).read_text() == "mine"
    for flags in ["--overwrite"], []:
        assert "Answered 0 of 1" in command(capsys, "run", tmp_path / "job.toml", *flags)[2]
    assert (tmp_path / mine).read_text() != "mine"
