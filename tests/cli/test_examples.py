"""The examples that come with the package."""

import shlex
from pathlib import Path

from tests.cli.running import command

NAMES = sorted(
    path.name for path in (Path(__file__).parents[2] / "datasets").iterdir() if (path / "README.md").exists()
)


def printed(capsys, *arguments, status=0):
    code, *streams = command(capsys, *arguments)
    assert code == status
    return "".join(streams)


def test_every_example_is_listed_with_a_question(capsys):
    lines = printed(capsys, "example").splitlines()
    assert [line.split()[0] for line in lines] == NAMES and all("<=" in line for line in lines)


def test_the_question_that_is_offered_runs(capsys, tmp_path):
    folder = tmp_path / "my terms"
    _, *offered = shlex.split(printed(capsys, "example", "terms", str(folder)).splitlines()[-1])
    assert "raises" in printed(capsys, *offered) and not list(folder.glob("*.py"))


def test_nothing_is_overwritten(capsys, tmp_path):
    (tmp_path / "model.carl").write_text("mine")
    assert "exists" in printed(capsys, "example", "terms", str(tmp_path), status=1)
    assert (tmp_path / "model.carl").read_text() == "mine"
    assert "flights" in printed(capsys, "example", "flight", status=1)
