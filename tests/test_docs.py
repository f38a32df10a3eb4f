"""The manual's examples run and print what their pages show. `python -m docs.examples` rewrites the pages."""

import re

import pyarrow as pa
import pytest

import causaldb
from docs.examples import PAGES, ROOT, agrees, examples, refresh, runs


def read(page):
    return page.read_text(encoding="utf-8")


def anchors(page):
    headings = re.findall(r"^#+ (.+)", read(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def is_picture(value):
    return "<svg" in value if isinstance(value, str) else hasattr(value, "_repr_svg_")


@pytest.mark.parametrize("page", [page for page in PAGES if examples(read(page))], ids=lambda page: page.name)
def test_examples_print_what_is_shown(page, tmp_path):
    for run in runs(page, tmp_path):
        assert agrees(run.shown, run.printed), f"The page shows:\n{run.shown}\nIt printed:\n{run.printed}"
        assert not run.example["picture"] or is_picture(run.value)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|\$\$.*?\$\$|`[^`\n]*`", "", read(page), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    parts = re.findall(r"\]\(([\w./-]+\.md)?#([^)]+)\)", prose)
    assert [part for file, part in parts if part not in anchors(page.parent / file if file else page)] == []


def test_each_situation_gets_its_design():
    routes = {
        "Regression discontinuity": "discontinuity",
        "Difference in differences, or a synthetic control": "difference in differences",
        "Instrumental variable": "instrument",
        "Front door": "front door",
        "Survival analysis": "survival",
        "The g-formula": "sequential",
        "Mediation": "sequential",
    }
    rows = re.findall(r"\| `(.+?)` \| `(.+?)` \| \[(.+?)\]", read(ROOT / "docs/designs.md"))
    assert set(routes) < {design for *_, design in rows}
    names = ["id", "year", "t", "y", "x", "z", "m", "score", "sex", "dose", "days", "died"]
    table = pa.table({name: [0, 1] for name in names})
    for model, question, design in rows:
        with causaldb.connect(table, model=model) as db:
            assert db.explain(question).route == routes.get(design, "adjustment")


@pytest.mark.parametrize(
    ("shown", "printed", "is_alike"),
    [
        ("effect   0.551", "effect 0.552", True),
        ("17.470566746192954", "17.4705667461", True),
        ("p = 1.2e-45", "p = 1.3e-45", True),
        ("effect 0.551", "effect 0.554", False),
        ("effect 0.551", "effect -0.551", False),
        ("1,556 rows", "1,557 rows", False),
        ("raises by 2.5", "lowers by 2.5", False),
        ("1.5", "1.5 2.5", False),
        ("", "something", False),
    ],
)
def test_only_rounding_is_forgiven(shown, printed, is_alike):
    assert agrees(shown, printed) == is_alike


def test_a_page_is_refreshed(tmp_path):
    first, second = "```python\nprint('a\\n\\nb')\n```\n", "```python\nprint(2)\n'<svg/>'\n```\n"
    page = tmp_path / "page.md"
    page.write_text(f"{first}\n```output\nold\n...\n```\n\n{second}\n![Two](two.svg)\n")
    refresh(page)
    assert (
        read(page) == f"{first}\n```output\na\n...\n```\n\n{second}\n```output\n2\n```\n\n![Two](two.svg)\n"
    )
    assert read(tmp_path / "two.svg") == "<svg/>"
