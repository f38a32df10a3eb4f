"""Reading the user's text files, and writing files that appear whole or not at all."""

import os
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from causaldb.errors import Error

Location = str | os.PathLike[str]

_ENDS = 1 << 18
"""How much of a file's start, or of a Parquet file's or a page's end, tells who wrote it."""
_RESULTS = re.compile(rb"(?s)model_hash.{1,400}seed.{1,400}format_version")
_PAGE = re.compile(rb"<footer>Made by causaldb ")


def read_text(path: Location, what: str, failure: type[Error] = Error) -> str:
    """`what` names the file in an error, as "model file" does."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise failure(f"The {what} {path} cannot be read: {error.strerror}.") from None
    except ValueError:
        raise failure(f"The {what} {path} is not UTF-8 text. Save it as UTF-8.") from None


def format_of(path: Location, formats: Collection[str]) -> str:
    """Refusing other endings also keeps a slip from writing over a table or a model."""
    form = Path(path).suffix.lower().removeprefix(".")
    if form not in formats:
        raise Error(f"Cannot write {path}. End its name with {' or '.join(f'.{each}' for each in formats)}.")
    return form


def holds_results(path: Path) -> bool:
    """Whether a file is a table of a job's results, or a report: the two that causaldb replaces unasked."""
    is_page = path.suffix.lower() in (".html", ".htm")
    try:
        with path.open("rb") as file:
            if is_page or path.suffix.lower() == ".parquet":
                file.seek(max(0, path.stat().st_size - _ENDS))
            return bool((_PAGE if is_page else _RESULTS).search(file.read(_ENDS)))
    except OSError:
        return False


def save(path: Location, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Location) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once the block has ended well."""
    target = Path(path).resolve()
    draft = target.with_name(f".{os.urandom(16).hex()}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise Error(f"Cannot write {path}: {error.strerror or error}.") from None
