"""The command line. docs/command-line.md lists its commands and exit statuses."""

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from causaldb.cli import draw, examples, experiments, learning  # noqa: F401 - Importing each adds its command.
from causaldb.cli.commands import app
from causaldb.errors import Error, NotIdentifiable

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    sys.exit(_status(arguments))


def _status(arguments: Sequence[str] | None) -> int:
    try:
        status = app(arguments, prog_name="causaldb", standalone_mode=False)
        sys.stdout.flush()
        return status if isinstance(status, int) else 0
    except typer.TyperException as error:
        message = error.format_message()
        return _fail(
            message if message.startswith("Usage:") else f"Error: {message}\nTry 'causaldb --help'.", 2
        )
    except Error as error:
        return _fail(f"Error: {error}", 3 if isinstance(error, NotIdentifiable) else 1)
    except (KeyboardInterrupt, typer.Abort):
        return 130
    except BrokenPipeError:
        # Python would complain again when it flushes on the way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("CAUSALDB_TRACEBACK"):
            raise
        return _fail(
            f"Error: {error!r}\nThis was not expected. Set CAUSALDB_TRACEBACK=1 to see where it happened.", 1
        )


def _fail(message: str, status: int) -> int:
    from causaldb.backends.passwords import without_passwords

    print(without_passwords(message), file=sys.stderr)
    return status
