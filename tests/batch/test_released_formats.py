"""Files that version 0.1.0 wrote or read still serve. Of its report, only the end is kept."""

import shutil
from pathlib import Path

import duckdb
import pytest

import causaldb
from causaldb.batch.results import SCHEMA
from causaldb.batch.writing import require_replaceable
from tests.cli.running import AUTHORS, command

WRITTEN = Path(__file__).with_name("written_by_0.1.0")


def test_a_job_runs_again_over_its_results_and_report(capsys, tmp_path):
    folder = shutil.copytree(WRITTEN, tmp_path / "job")
    shutil.copytree(AUTHORS, folder / "authors")
    assert not command(capsys, "run", folder / "job.toml")[0]
    before, after = (
        duckdb.read_csv(str(each / "results.csv")).to_arrow_table() for each in (WRITTEN, folder)
    )
    assert after.column_names == SCHEMA.names
    same = ["name", "question", "status", "term", "units", "model_hash", "seed", "format_version"]
    assert after.select(same) == before.select(same)
    assert after["estimate"].to_pylist() == pytest.approx(before["estimate"].to_pylist(), rel=0.01)
    assert (folder / "results.html").read_bytes() != (WRITTEN / "results.html").read_bytes()


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl"])
def test_results_keep_their_columns_and_may_be_replaced(form):
    path = WRITTEN / f"results.{form}"
    require_replaceable(path)
    columns = getattr(duckdb, f"read_{form.removesuffix('l')}")(str(path)).columns
    assert columns == SCHEMA.names[: len(columns)]


@pytest.mark.parametrize("name", ["reviews_init", "employees_learned"])
def test_models_that_were_written_still_open(name):
    path = WRITTEN / f"{name}.carl"
    lines = [line.partition("--")[0] for line in path.read_text(encoding="utf-8").splitlines()]
    with causaldb.connect(AUTHORS.with_name(name.partition("_")[0]), path) as db:
        assert len(db.model.schema.entities) == sum(line.startswith("ENTITY") for line in lines)
        assert len(db.model.rules + db.model.unoriented) == sum(" -> " in line for line in lines)
