"""Writes reference.md from the docstrings: python -m docs.reference"""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from pkgutil import resolve_name

PAGE = Path(__file__).with_suffix(".md")
HEAD = """\
# Reference

`python -m docs.reference` writes this page from the docstrings.
The examples read the folders that `causaldb example NAME` writes.
"""
CHAPTERS = {
    "Asking": [":connect", ":Database", ":register"],
    "Results": [
        ":Effect",
        ".estimate:Estimate",
        ".estimate:Diagnostics",
        ".estimate.diagnostics.overlap:Overlap",
        ".plan:Plan",
        ".estimate.experiments.scorecard:Scorecard",
        ".estimate.targeting.ranking:Ranking",
        ".estimate.targeting.policy:Policy",
        ".estimate.diagnostics.refutation:Refutation",
        ".independence.findings:Check",
        ".discover.effects:PossibleEffects",
    ],
    "Models": [":Model", ".display:DrawOptions", ":simulate", ".simulation:Simulation", ".simulation:Causes"],
    "Batch jobs": [".batch:read_job", ".batch:run_job", ".batch:Job"],
    "Errors": [":Error", ":ModelError", ":GraphError", ":DataError", ":NotIdentifiable"],
}
PACKAGES = ["graph", "identify", "discover", "independence", "lifted"]
SECTION = re.compile(r"^(\w[\w ]*)\n-{3,}\n", re.MULTILINE)


def chapters():
    """For each chapter, its functions, classes and methods by name."""
    listed = {
        title: {place.partition(":")[2]: resolve_name(f"causaldb{place}") for place in places}
        for title, places in CHAPTERS.items()
    }
    for package in PACKAGES:
        module = resolve_name(f"causaldb.{package}")
        listed[f"causaldb.{package}"] = {f"{package}.{n}": getattr(module, n) for n in sorted(module.__all__)}
    every = [value for values in listed.values() for value in values.values()]
    seen, entries = set(), {title: {} for title in listed}
    for title, values in listed.items():
        for name, value in values.items():
            if (inspect.isfunction(value) or inspect.isclass(value)) and value not in seen:
                seen.add(value)
                entries[title] |= {name: value, **methods(name, value, every)}
    return entries


def methods(name, value, listed):
    """A class's public methods, but for Python's own and those that it inherits from another class on the page."""
    if not inspect.isclass(value):
        return {}
    inherited = [
        method
        for parent in value.__mro__[1:]
        if parent in listed
        for _, method in inspect.getmembers(parent, inspect.isroutine)
    ]
    return {
        f"{name}.{own}": method
        for own, method in inspect.getmembers(value, inspect.isroutine)
        if not own.startswith("_") and is_ours(method) and method not in inherited
    }


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("causaldb.")


def definition(value):
    return ast.parse(textwrap.dedent(inspect.getsource(value))).body[0]


def signature(node):
    """As the source spells it, which does not vary with the version of Python."""
    node.args.args = [each for each in node.args.args if each.arg not in ("self", "cls")]
    for holder, field in [(node, "returns"), *((each, "annotation") for each in ast.walk(node.args))]:
        if isinstance(quoted := getattr(holder, field, None), ast.Constant) and quoted.value:
            setattr(holder, field, ast.parse(quoted.value, mode="eval").body)
    text = f"{node.name}({ast.unparse(node.args)}) -> {ast.unparse(node.returns)}"
    # Lines break only between parameters.
    joined = re.sub(r" (?!\*|\w+:)", "\0", text)
    return textwrap.fill(joined, 110, subsequent_indent="    ", break_long_words=False).replace("\0", " ")


def section(title, body):
    if title == "Examples":
        return f"```pycon\n{body}\n```"
    items = [
        (head, " ".join(text.split()))
        for head, text in re.findall(r"^(\S.*)((?:\n +.*)*)", body, re.MULTILINE)
    ]
    if title in ("Parameters", "Attributes", "Raises"):
        rows = [(f"`{head.partition(' :')[0]}`".replace(", ", "`, `"), text) for head, text in items]
        rows = [f"| {names} | {text.replace('|', '&#124;')} |" for names, text in rows]
        return "\n".join([f"| {title} | |", "|---|---|", *rows])
    if title in ("Returns", "Yields"):
        return " ".join(f"{title} `{head}`. {text}".strip() for head, text in items)
    return body


def entry(name, value, names):
    node = definition(value)
    summary, *rest = SECTION.split((ast.get_docstring(node) or "").replace("``", "`"))
    parts = [f"{'###' if '.' not in value.__qualname__ else '####'} {name}"]
    parts += [f"```py\n{signature(node)}\n```"] if inspect.isroutine(value) else []
    parents = [names[each] for each in getattr(value, "__bases__", ()) if each in names]
    parts += [f"A subclass of [{each}](#{each.replace('.', '').lower()})." for each in parents]
    parts += [summary.strip(), *map(section, rest[::2], map(str.strip, rest[1::2]))]
    return "\n\n".join(filter(None, parts))


def page():
    parts, listed = [HEAD.strip()], chapters()
    names = {value: name for entries in listed.values() for name, value in entries.items()}
    for title, entries in listed.items():
        parts += [f"## {title}", *(entry(name, value, names) for name, value in entries.items())]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
