"""Runs the manual's examples, and rewrites their outputs and pictures: python -m docs.examples [PAGE ...]

A `python` block is an example, and so is a `sh` block of causaldb commands that an `output` block follows. An output
that ends in a line of `...` shows only its first paragraphs. A picture right after an example, or after its output,
is the value of the example's last line.
"""

import ast
import contextlib
import io
import math
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from causaldb.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]

_LINES = r"(?:(?!```).*\n)*"
_EXAMPLE = re.compile(
    rf"^(?P<block>```(?P<language>python|sh)\n(?P<code>{_LINES})```\n)"
    rf"(?P<output>\n```output\n(?P<shown>{_LINES})```\n)?"
    r"(?=\n!\[.*\]\((?P<picture>.+)\)|)",
    re.MULTILINE,
)
_NUMBER = re.compile(r"([-+]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]?\d+)?)")
_MORE = "\n...\n"
_RELATIVE, _ABSOLUTE = 1e-3, 1e-9
"""Far more than another processor's rounding moves a number, and far less than a change of method does."""


@dataclass(frozen=True)
class Run:
    example: re.Match[str]
    printed: str
    """As the page should show it."""
    value: Any

    @property
    def shown(self) -> str:
        return self.example["shown"] or ""


def examples(text: str) -> list[re.Match[str]]:
    return [each for each in _EXAMPLE.finditer(text) if each["language"] == "python" or each["output"]]


def runs(page: Path, folder: Path) -> Iterator[Run]:
    """Each example of a page in turn, in an empty folder that is given the example databases."""
    shutil.copytree(ROOT / "datasets", folder / "datasets")
    names = {"__name__": "__main__"}
    for number, example in enumerate(examples(page.read_text(encoding="utf-8")), 1):
        with contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()) as printed:
            if example["language"] == "python":
                value = _evaluate(example["code"], f"{page.name}, example {number}", names)
            else:
                value = _run_commands(example["code"])
        yield Run(example, _abridged(printed.getvalue(), example["shown"] or ""), value)


def agrees(shown: str, printed: str) -> bool:
    """Words and whole numbers must be the same. Other numbers may differ a little, and so may a table's padding."""
    ours, theirs = (_NUMBER.split(text) for text in (shown, printed))
    words = [[re.sub(r"[\s─]", "", word) for word in parts[::2]] for parts in (ours, theirs)]
    return words[0] == words[1] and all(map(_is_close, ours[1::2], theirs[1::2]))


def refresh(page: Path) -> None:
    text = page.read_text(encoding="utf-8")
    with tempfile.TemporaryDirectory() as folder:
        for run in reversed(list(runs(page, Path(folder)))):
            output = f"\n```output\n{run.printed}```\n" if run.printed else ""
            text = text[: run.example.end("block")] + output + text[run.example.end() :]
            if picture := run.example["picture"]:
                svg = run.value if isinstance(run.value, str) else run.value._repr_svg_()
                (page.parent / picture).write_text(svg, encoding="utf-8")
    page.write_text(text, encoding="utf-8")


def _evaluate(code: str, where: str, names: dict[str, Any]) -> Any:
    """The value of the last line, as in a notebook."""
    tree = ast.parse(code, where)
    last = tree.body.pop().value if isinstance(tree.body[-1], ast.Expr) else None
    exec(compile(tree, where, "exec"), names)
    return last and eval(compile(ast.Expression(last), where, "eval"), names)


def _run_commands(code: str) -> None:
    for line in code.replace("\\\n", " ").splitlines():
        program, *arguments = shlex.split(line, comments=True)
        assert program == "causaldb", f"Only causaldb's output can be shown: {line}"
        try:
            main(arguments)
        except SystemExit as ended:
            assert not ended.code, f"Exit status {ended.code}: {line}"


def _abridged(printed: str, shown: str) -> str:
    printed = "\n".join(line.rstrip() for line in printed.rstrip().splitlines())
    if shown.endswith(_MORE):
        return "\n\n".join(printed.split("\n\n")[: shown.count("\n\n") + 1]) + _MORE
    return printed and printed + "\n"


def _is_close(shown: str, printed: str) -> bool:
    digits, _, exponent = shown.partition("e")
    places = len(digits.partition(".")[2])
    ours, theirs = (float(number.replace(",", "")) for number in (shown, printed))
    if not (places or exponent):
        return ours == theirs
    last_digit = 10.0 ** (int(exponent or 0) - places)
    return math.isclose(ours, theirs, rel_tol=_RELATIVE, abs_tol=last_digit * 1.01 + _ABSOLUTE)


if __name__ == "__main__":
    for each in [Path(name).resolve() for name in sys.argv[1:]] or PAGES:
        refresh(each)
