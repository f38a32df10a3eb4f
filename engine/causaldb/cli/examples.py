"""`causaldb example`: the databases that come with the package, each with a model and a question to try."""

import re
import shlex
import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

from causaldb.cli.commands import app
from causaldb.errors import Error, did_you_mean

_PACKAGE = Path(__file__).parents[1]
_QUESTION = re.compile(r'^causaldb effect datasets/\w+ "(.+)"$', re.MULTILINE)


@app.command()
def example(
    name: Annotated[str | None, Argument(metavar="[NAME]", help="Without one, list the examples.")] = None,
    folder: Annotated[
        Path | None, Argument(metavar="[FOLDER]", help="A new folder. By default, NAME.")
    ] = None,
) -> None:
    """Write an example database to a folder, with its model."""
    # A wheel holds them in the package, and a clone beside it.
    home = next(path for path in (_PACKAGE / "datasets", _PACKAGE.parents[1] / "datasets") if path.is_dir())
    pages = {page.parent.name: page.read_text(encoding="utf-8") for page in sorted(home.glob("*/README.md"))}
    if name is None:
        for each, page in pages.items():
            print(f"{each:12}{page.splitlines()[0].removeprefix('# ')}: {_QUESTION.findall(page)[0]}")
        return
    if name not in pages:
        raise Error(
            f"There is no example {name!r}.{did_you_mean(name, pages)} Choose from: {', '.join(pages)}."
        )
    folder = folder or Path(name)
    try:
        shutil.copytree(home / name, folder, ignore=shutil.ignore_patterns("*.py", "__pycache__"))
    except FileExistsError:
        raise Error(f"{folder} exists. Name a new folder, as in: causaldb example {name} another") from None
    except OSError as error:
        raise Error(f"Cannot write {folder}: {error.strerror or error}.") from None
    place = shlex.quote(str(folder))
    (folder / "README.md").write_text(
        pages[name].replace(f"effect datasets/{name}", f"effect {place}"), "utf-8"
    )
    question = _QUESTION.findall(pages[name])[0]
    print(f'Wrote {folder}. Its model is model.carl. Try:\n\ncausaldb effect {place} "{question}"')
