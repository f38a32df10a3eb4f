"""From a SparkSession, Spark DataFrames or an address to a back end."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import unquote, urlparse

from causaldb.backends.backend import Backend
from causaldb.backends.source import require_distinct
from causaldb.errors import DataError

_ADDRESS = re.compile(r"(sc://[^#]+|spark://[^#]+|local\[(?:\d+|\*)\])(?:#(.*))?", re.DOTALL)
_LOOPBACK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}
_NEEDED = {"spark.sql.ansi.enabled": "true", "spark.sql.parser.escapedStringLiterals": "false"}
"""Spark's defaults. Otherwise a number overflows in silence, and a quote in a label is misread."""
_OWN = {
    "spark.sql.ansi.enabled": "true",
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.optimizer.canChangeCachedPlanOutputPartitioning": "true",
}
"""For a session that causaldb starts: times are read as in DuckDB, and a small work table has few partitions."""


def is_address(source: object) -> bool:
    return isinstance(source, str) and _ADDRESS.fullmatch(source) is not None


def is_spark(source: object) -> bool:
    values = source.values() if isinstance(source, Mapping) else [source]
    return is_address(source) or any(
        _is(value, "SparkSession") or _is(value, "DataFrame") for value in values
    )


def open_spark(source: Any, progress: bool | None) -> Backend:
    """An address may end in #database or #folder, which says where the tables are."""
    _require_pyspark()
    from causaldb.backends.spark.cluster import SparkBackend

    frames, place = {}, None
    if isinstance(source, str) and (address := _ADDRESS.fullmatch(source)):
        spark, place = _start(address[1]), address[2]
    elif _is(source, "SparkSession"):
        spark = source
    else:
        frames = dict(source) if isinstance(source, Mapping) else {"data": source}
        spark = _session_of(frames)
    backend = SparkBackend(spark, progress, stops=isinstance(source, str))
    try:
        for name, value in _NEEDED.items():
            if backend.run(partial(_setting, spark, name, value)).lower() != value:
                raise DataError(
                    f'Answers could be wrong in this session. First run spark.conf.set("{name}", "{value}").'
                )
        if place and "/" in place:
            frames = backend.run(lambda: _parquet_tables(spark, place))
        elif place:
            backend.run(lambda: spark.catalog.setCurrentDatabase(place))
        require_distinct(frames, "tables")
        backend.serve(frames, place if place and "/" in place else None)
    except BaseException:
        backend.close()
        raise
    return backend


def _setting(spark: Any, name: str, default: str) -> str:
    from pyspark.errors import PySparkException

    try:
        return str(spark.conf.get(name))
    except PySparkException as error:
        if "CONFIG_NOT_AVAILABLE" not in str(error):
            raise
        return default  # Serverless Spark hides the settings that cannot be changed.


def _is(value: object, name: str) -> bool:
    return any(c.__name__ == name and c.__module__.startswith("pyspark.sql") for c in type(value).__mro__)


def _require_pyspark() -> None:
    advice = "Install it with: pip install 'causaldb[spark]'"
    try:
        import pyspark
    except ImportError:
        raise DataError(f"Spark needs pyspark. {advice}") from None
    if int(pyspark.__version__.partition(".")[0]) < 4:
        raise DataError(f"Spark needs pyspark 4 or later, and this is {pyspark.__version__}. {advice}")


def has_java() -> bool:
    home = os.environ.get("JAVA_HOME")
    return shutil.which("java", path=os.path.join(home, "bin") if home else None) is not None


def _start(address: str) -> Any:
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    remote = address.startswith("sc://")
    if not remote and not has_java():
        raise DataError(
            "Spark needs Java 17 or later. Install it (on Debian, default-jre-headless) and put it on PATH or "
            "in JAVA_HOME, or give the sc:// address of a Spark Connect server."
        )
    if not remote and SparkSession.getActiveSession() is not None:
        raise DataError("This program already has a SparkSession. Pass that session instead of an address.")
    try:
        if remote:
            return _connected(address)
        builder = SparkSession.builder.master(address).appName("causaldb")
        if address.startswith("local"):
            os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
            builder = builder.config(map=_LOOPBACK)
        return builder.config(map=_OWN | {"spark.ui.showConsoleProgress": "false"}).getOrCreate()
    except (PySparkException, ImportError, ValueError) as error:
        # What follows a semicolon may be a token.
        reason = re.sub(r";\S*", "", str(error).strip().partition("\n")[0])
        raise DataError(f"Cannot start Spark at {address.partition(';')[0]}. {reason}") from None


def _connected(address: str) -> Any:
    from pyspark.sql.connect.client.retries import DefaultPolicy
    from pyspark.sql.connect.session import SparkSession

    spark = SparkSession(address)
    patient = spark.client.get_retry_policies()
    # The usual policy would try a wrong address for ten minutes.
    spark.client.set_retry_policies([DefaultPolicy(max_retries=3)])
    try:
        for name, value in _OWN.items():
            spark.conf.set(name, value)
    except BaseException:
        spark.client.close()
        raise
    spark.client.set_retry_policies(patient)
    return spark


def _session_of(frames: Mapping[str, Any]) -> Any:
    for name, frame in frames.items():
        if not (isinstance(name, str) and name and _is(frame, "DataFrame")):
            raise DataError(
                f"Cannot read the table {name!r}, of type {type(frame).__name__}, on Spark. "
                "Give a dict from names to Spark DataFrames."
            )
    first, *others = (frame.sparkSession for frame in frames.values())
    if any(other is not first for other in others):
        raise DataError("These DataFrames belong to different Spark sessions. Make them all in one.")
    return first


def _parquet_tables(spark: Any, folder: str) -> dict[str, Any]:
    """Each Parquet file in a folder, and each folder of them. Spark does the listing, wherever the files are."""
    from pyspark.errors import AnalysisException

    def files(pattern: str) -> list[str]:
        reader = spark.read.format("binaryFile").option("recursiveFileLookup", "true")
        try:
            # Given one path alone, Spark looks for a stream's log there, and prints a stack trace if it fails.
            found = reader.load([f"{folder}/{pattern}"] * 2).inputFiles()
            return [unquote(urlparse(file).path) for file in found]
        except AnalysisException as error:
            if error.getCondition() != "PATH_NOT_FOUND":
                raise
            return []

    folder = folder.rstrip("/")
    root = urlparse(folder).path + "/"
    if not root.startswith("/"):
        raise DataError(f"Spark's machines must all find {folder}. Give its whole path, or a URL.")
    inside = [file.removeprefix(root) for file in files("")]
    if any(file.endswith(".metadata.json") for file in inside) or files("*/_delta_log/*.json"):
        raise DataError(
            f"{folder} holds Delta or Iceberg tables, whose files hold old rows too. Read them through a catalog."
        )
    places = sorted({file.partition("/")[0] for file in inside if file.endswith(".parquet")})
    if not places or any(re.match(r"part-\d|\w+=", place) for place in places):
        raise DataError(f"{folder} must hold a Parquet file, or a folder of them, for each table.")
    names = [place.removesuffix(".parquet") for place in places]
    require_distinct(names, f"tables in {folder}")
    # Without mergeSchema, one file's columns would stand for all.
    return {
        name: spark.read.option("mergeSchema", "true").parquet(f"{folder}/{place}")
        for name, place in zip(names, places, strict=True)
    }
