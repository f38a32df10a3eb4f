"""A PostgreSQL server on loopback, for the tests of one module."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

PASSWORD = "s3cr@t/word"


@pytest.fixture(scope="module")
def postgres():
    with started() as url:
        yield url


@contextmanager
def started():
    pytest.importorskip("adbc_driver_postgresql")
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb is None:
        pytest.skip("PostgreSQL is not installed")
    user = "postgres" if os.geteuid() == 0 else None  # The server refuses to run as root.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [Path(initdb).resolve().with_name(program), "-D", "data", *arguments]
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            shutil.chown(folder, user)
        run("initdb", "-U", "ann", "--pwfile=password", "-A", "password", "-N", "-E", "UTF8", "--no-locale")
        run("pg_ctl", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k '' -F", "start")
        try:
            yield f"postgresql://ann:s3cr%40t%2Fword@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def connect(url):
    from adbc_driver_postgresql import dbapi

    return dbapi.connect(url, autocommit=True)


def execute(url, script):
    with connect(url) as connection, connection.cursor() as cursor:
        for statement in script.split(";"):
            cursor.executescript(statement)


def load(url, tables):
    """Arrow tables, by name."""
    with connect(url) as connection, connection.cursor() as cursor:
        for name, table in tables.items():
            cursor.adbc_ingest(name, table, "replace")
        cursor.executescript("ANALYZE")
