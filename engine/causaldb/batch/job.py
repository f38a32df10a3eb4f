"""Reading a job file."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

from causaldb.backends.opening import is_url
from causaldb.errors import Error, did_you_mean, plural
from causaldb.files import read_text

_OPTIONS = {"estimator": str, "embedding": str, "seed": int, "cluster": str | list, "extrapolate": bool}
_OPTIONS |= {"target": str}
_PATHS = ("source", "model", "output", "report", "curves")
_LIMITS = {"memory_limit": str, "threads": int, "spill": str, "encoding": str}
_JOB = {**dict.fromkeys(_PATHS, str), "questions": list, **_OPTIONS, **_LIMITS}
_QUESTION = {"question": str, "name": str, "kind": str, **_OPTIONS}
_KINDS: dict[str, dict[str, Any]] = {
    "effect": {},
    "scorecard": {},
    "unit_effects": {"output": str, "quantiles": int},
    "policy": {"cost": int | float, "budget": int | float, "depth": int, "minimize": bool},
}
"""The further settings of each kind of question."""
_WORDS: dict[object, str] = {
    str: "text in quotes",
    int: "a whole number",
    int | float: "a number",
    bool: "true or false",
    list: "a list",
}


@dataclass(frozen=True)
class Task:
    name: str
    question: str
    options: Mapping[str, Any]
    """Arguments of `Database.effect`."""
    kind: str = "effect"
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those of its kind."""


@dataclass(frozen=True, repr=False)  # The source may hold a password.
class Job:
    """A source, a model, the questions to ask and the files to write, from `read_job`."""

    source: str | Path
    model: Path | None
    output: Path
    tasks: tuple[Task, ...]
    limits: Mapping[str, Any]
    report: Path | None = None
    curves: Path | None = None

    def __repr__(self) -> str:
        return f"<Job of {plural(len(self.tasks), 'question')}, writing {self.output.name}>"


def read_job(path: str | PathLike[str]) -> Job:
    """Read a job file, and check its settings.

    Parameters
    ----------
    path
        A TOML file. The paths in it start from its own folder.

    Returns
    -------
    Job
        For `run_job`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from causaldb.batch import read_job
    >>> _ = Path("job.toml").write_text(
    ...     'source = "reviews"\\noutput = "results.csv"\\nquestions = ["Score[S] <= Prestige[A]?"]'
    ... )
    >>> read_job("job.toml")
    <Job of 1 question, writing results.csv>
    """
    file = Path(path)
    try:
        settings = tomllib.loads(read_text(file, "job file"))
    except ValueError as error:
        raise Error(f"The job file {file} is not TOML: {error}") from None
    _check(settings, _JOB, ("source", "output", "questions"), str(file))
    for key in *_PATHS, "spill":
        if key in settings and not (key == "source" and is_url(settings[key])):
            settings[key] = file.parent / Path(settings[key]).expanduser()
    tasks = []
    for number, entry in enumerate(settings["questions"], 1):
        asked = entry if isinstance(entry, dict) else {"question": entry}
        kind = str(asked.get("kind", "effect")).replace("-", "_")
        if kind not in _KINDS:
            raise Error(f"Question {number} of {file}: kind must be one of {', '.join(_KINDS)}.")
        needed = ("question", "output") if kind == "unit_effects" else ("question",)
        _check(asked, _QUESTION | _KINDS[kind], needed, f"Question {number} of {file}")
        own = {key: asked[key] for key in _KINDS[kind] if key in asked}
        own |= {"output": file.parent / Path(own["output"]).expanduser()} if "output" in own else {}
        options = {key: value for key, value in sorted({**settings, **asked}.items()) if key in _OPTIONS}
        options["random_state"] = options.pop("seed", 0)
        if not 0 <= options["random_state"] < 2**32:
            raise Error(f"Question {number} of {file}: seed must be from 0 to {2**32 - 1}.")
        tasks.append(Task(asked.get("name", str(number)), asked["question"], options, kind, own))
    names = [task.name for task in tasks]
    if len(set(names)) < len(names):
        raise Error(f"Two questions of {file} are named {max(names, key=names.count)!r}. Rename one.")
    if settings.get("curves") == settings["output"]:
        raise Error(f"{file} names one file for both output and curves.")
    written = [settings["output"], settings.get("curves"), *(task.settings.get("output") for task in tasks)]
    if twice := next((path for path in written if path and written.count(path) > 1), None):
        raise Error(f"{file} names {twice} for two tables.")
    limits = {key: settings[key] for key in _LIMITS if key in settings}
    source, output = settings["source"], settings["output"]
    return Job(
        source,
        settings.get("model"),
        output,
        tuple(tasks),
        limits,
        settings.get("report"),
        settings.get("curves"),
    )


def _check(
    settings: Mapping[str, Any], known: Mapping[str, Any], required: tuple[str, ...], where: str
) -> None:
    for key, value in settings.items():
        if key not in known:
            hint = did_you_mean(key, known) or f" It takes: {', '.join(known)}."
            raise Error(f"{where} has an unknown setting, {key}.{hint}")
        if not isinstance(value, known[key]) or isinstance(value, bool) != (known[key] is bool):
            raise Error(f"{where}: {key} must be {_WORDS.get(known[key], 'a name or a list of names')}.")
    for key in required:
        if not settings.get(key):
            raise Error(f"{where} lacks the setting {key}.")
