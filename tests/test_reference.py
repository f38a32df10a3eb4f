"""The public names are typed and documented, their examples run, and the reference page says the same."""

import ast
import doctest
import inspect
import shutil
from importlib import import_module
from pathlib import Path
from typing import Any

import pytest

import causaldb
from causaldb import keywords
from causaldb.backends import open_source
from causaldb.discover.rules.data import discover
from causaldb.display import DrawOptions
from causaldb.estimate.options import EffectOptions, Options
from causaldb.independence.check import check
from causaldb.report.drawing import View
from docs import reference

ENGINE = Path(causaldb.__file__).parent
EXAMPLES = [
    test
    for path in sorted(ENGINE.rglob("*.py"))
    if ">>> " in path.read_text(encoding="utf-8")
    for parts in [path.relative_to(ENGINE.parent).with_suffix("").parts]
    for test in doctest.DocTestFinder().find(
        import_module(".".join(parts).removesuffix(".__init__")), globs={}
    )
    if test.examples
]
PUBLIC = {name: value for entries in reference.chapters().values() for name, value in entries.items()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return shutil.copytree(
        Path(__file__).parents[1] / "datasets", tmp_path_factory.mktemp("docs") / "examples"
    )


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_a_docstrings_example_prints_what_it_shows(example, folder, monkeypatch):
    monkeypatch.chdir(folder)
    said = []
    assert not doctest.DocTestRunner(verbose=False).run(example, out=said.append).failed, "".join(said)


def test_the_page_is_current():
    is_current = reference.PAGE.read_text(encoding="utf-8") == reference.page()
    assert is_current, "Run: python -m docs.reference"


def test_every_exported_name_is_on_the_page():
    missing = {name for name in causaldb.__all__ if getattr(causaldb, name) not in PUBLIC.values()}
    assert missing == set(reference.PACKAGES)
    assert set(causaldb.__all__) <= set(dir(causaldb))


def test_every_public_method_is_on_the_page():
    missing = [
        f"{name}.{own}"
        for name, value in PUBLIC.items()
        if inspect.isclass(value)
        for parent in value.__mro__
        if parent.__module__.startswith("causaldb.")
        for own in vars(parent)
        if not own.startswith("_") and inspect.isfunction(inspect.unwrap(vars(parent)[own]))
        if getattr(value, own) not in PUBLIC.values()
    ]
    assert missing == []


def lacks(value):
    """What a docstring should have, and has not."""
    text = inspect.cleandoc(value.__doc__ or "")
    if not inspect.isroutine(value):
        return set() if ast.get_docstring(reference.definition(value)) else {"docstring"}
    signature, sections = inspect.signature(value), set(reference.SECTION.findall(text))
    takes = bool(signature.parameters.keys() - {"self"})
    # A method that takes nothing is shown by the call that makes its object.
    is_entry = "." not in value.__qualname__
    is_met = {
        "docstring": text,
        "parameters": "Parameters" in sections or not takes,
        "returns": sections & {"Returns", "Yields"} or signature.return_annotation is None,
        "example": ">>> " in text or not (takes or is_entry),
    }
    return {part for part, met in is_met.items() if not met}


def test_every_public_name_has_a_whole_docstring():
    assert {name: parts for name, value in PUBLIC.items() if (parts := lacks(value))} == {}


def test_every_public_call_types_and_describes_its_parameters():
    faults = []
    for name, value in PUBLIC.items():
        for each in inspect.signature(value).parameters.values() if inspect.isroutine(value) else ():
            heads = [line for line in (inspect.getdoc(value) or "").splitlines() if line[:1].strip()]
            words = {word.strip("*") for line in heads for word in line.partition(" :")[0].split(", ")}
            options = (
                getattr(each.annotation, "__args__", [None])[0] if each.kind is each.VAR_KEYWORD else None
            )
            is_described = each.name in {*words, "self"} or (
                options and set(options.__annotations__) <= words
            )
            is_typed = each.name == "self" or each.annotation is not each.empty
            if not (is_described and is_typed) or (each.kind is each.VAR_KEYWORD and each.annotation is Any):
                faults.append(f"{name}: {each.name}")
    assert faults == []


@pytest.mark.parametrize(
    ("typed", "takers", "own"),
    [
        (EffectOptions, [Options], []),
        (EffectOptions, [causaldb.Database.effect], []),
        (DrawOptions, [View], []),
        (keywords.SourceOptions, [open_source], []),
        (keywords.CheckOptions, [check, Options], []),
        (keywords.DiscoverOptions, [discover], ["hops"]),
    ],
)
def test_typed_options_are_those_that_are_taken(typed, takers, own):
    parameters = [each for taker in takers for each in inspect.signature(taker).parameters.values()]
    assert {*typed.__annotations__, *own} == {p.name for p in parameters if p.default is not p.empty}


def test_the_parts_of_a_result_print_in_one_short_line(folder):
    with causaldb.connect(folder / "reviews") as db:
        refutation = db.refute("Prestige[A] <= Qualification[A]?")
        diagnostics = db.effect("Score[S] <= Prestige[A]?").diagnostics
        test = db.test_independence("[Person].Prestige", "[Person].Experience")
    with causaldb.connect(
        folder / "reviews/authors.csv", "Qualification <= Experience; Prestige <= Experience"
    ) as db:
        failure = db.check().failures[0]
    with causaldb.connect(folder / "shop") as db:
        entry = db.scorecard("Returned[U] <= Variant[U] FROM 'control' TO EACH?").entries[0]
    chain = causaldb.Graph.of(directed=[(f"v{i}", f"v{i + 1}") for i in range(50)])
    shown = [
        (diagnostics, "propensities 0.09"),
        (refutation.effect.diagnostics, "units carrying the treatment"),
        (diagnostics.overlap, "0.0% of units unmatched"),
        (refutation.placebo, "Attempt passed"),
        (test, "p = "),
        (failure, failure.rule),
        (entry, "Returned, coupon"),
        (causaldb.graph.reach(chain, ["v0"]), "v0, v1"),
        (causaldb.identify.instrumental_sets(chain), "v0 -> v1"),
    ]
    for value, words in shown:
        assert words in repr(value) and len(repr(value)) < 240 and "\n" not in repr(value)
