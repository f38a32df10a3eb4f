"""Files, folders and globs. Each table is opened when a query first names it."""

import os
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from urllib.parse import unquote

from sqlglot import exp

from causaldb.backends.columnar import show_feather, show_parquet
from causaldb.backends.references import tables_in, work_name
from causaldb.backends.session import Session, named
from causaldb.backends.source import Source, require_distinct
from causaldb.errors import DataError
from causaldb.files import holds_results
from causaldb.model.catalog import TableKeys
from causaldb.model.permitted import matches

# Where files of several formats have one name, or lie in one table's folder, the earlier format is read.
_ENDINGS = {
    "Parquet": r"(\.(snappy|zstd|gz))?\.(parquet|pq)",
    "CSV": r"\.[ct]sv(\.(gz|zst|bz2))?",
    "Feather": r"\.(feather|arrow|ipc)",
    "JSON lines": r"\.(jsonl|ndjson)(\.(gz|zst|bz2))?",
    "labelled": r"\.(dta|z?sav|por|sas7bdat|xpt)",
    "workbook": r"\.(xls[xmb]?|ods)",
}
_NAMED_ALONE = {"CSV": r"\.(txt|tab)", "JSON lines": r"\.json", "Iceberg": r"\.metadata\.json"}
"""Endings that in a folder may be anything."""
_PARTED = ("Parquet", "CSV", "Feather", "JSON lines")
_PART = re.compile(r"part[-_.]\d+\b.*|data_\d+\..*|\w+=.*")


@dataclass(frozen=True)
class _Table:
    place: Path
    """A file, a folder or a glob."""
    sheet: str | None = None
    codes: bool = False
    """Whether a labelled file is read without its labels."""
    copy: exp.Table = field(default_factory=lambda: named(work_name()))


class Files(Source):
    def __init__(self, session: Session, path: Path, encoding: str | None) -> None:
        super().__init__(path if path.is_dir() else _root(path))
        self._session, self._encoding = session, encoding
        self._listed, self._others = _tables_in(path)
        self._tables = {name.lower(): (name, table) for name, table in (self._others | self._listed).items()}
        self._opened: dict[str, Hashable] = {}
        self._in_place: set[str] = set()
        for _, table in self._tables.values():
            self.watch.add(str(table.place), partial(_watched, table.place))

    def tables(self) -> Mapping[str, TableKeys]:
        return dict.fromkeys(self._listed, TableKeys())

    def find(self, table: exp.Table) -> TableKeys | None:
        # DuckDB would take any other full name, such as "/home/a".main.csv, for a file's.
        is_here = not table.catalog and table.db.lower() in ("", "main")
        return TableKeys() if is_here and table.name.lower() in self._tables else None

    def readable(self) -> list[str]:
        files = (file for table in self._listed.values() for file in _parts(table.place))
        linked = {str(file.resolve()) for file in files if _format(file.name) == "Parquet"}
        (folder,) = super().readable()
        return [folder, *(file for file in linked if not Path(file).is_relative_to(folder))]

    def provide(self, query: exp.Query, *, rows: bool) -> None:
        for key in {table.name.lower() for table in tables_in(query)} & self._tables.keys():
            name, table = self._tables[key]
            if self._opened.get(key) != (seen := self.watch.stamp(str(table.place))):
                self._opened.pop(key, None)
                self._session.with_room(partial(self._open, name, table))
                self._opened[key] = seen
            if rows and name in self._in_place:
                self.watch.reading(str(table.place))

    def version(self) -> Hashable | None:
        return ()

    def _open(self, name: str, table: _Table) -> None:
        # Each format's library is imported when it is needed, since some are slow to import.
        session, place = self._session, table.place
        if lake := _lake(place):
            from causaldb.backends.lakes import as_dataset, open_delta, open_iceberg

            session.register(name, as_dataset(open_delta(place) if lake == "Delta" else open_iceberg(place)))
            return
        root = place if place.is_dir() else _root(place)
        parts = {file: _partition(file, root) for file in _parts(place)}
        if place.is_dir():
            _refuse_lakes(parts)
            _refuse_unread(place, parts)
        forms = {_format(file.name) or _format(file.name, _NAMED_ALONE) for file in parts}
        if len(forms) != 1 or (len(parts) > 1 and not forms <= {*_PARTED}):
            raise DataError(
                f"To be read as one table, {place} must hold files of one format: {', '.join(_PARTED)}.",
                table=name,
            )
        if (form := forms.pop()) in ("Parquet", "Feather"):
            self._in_place.add(name)
            (show_parquet if form == "Parquet" else show_feather)(session, name, parts, root)
        else:
            self._load(name, table, parts, form)
            self.watch.require_unchanged(str(place))

    def _load(
        self, name: str, table: _Table, parts: Mapping[Path, Mapping[str, str]], form: str | None
    ) -> None:
        session, file = self._session, next(iter(parts))
        if form == "CSV":
            from causaldb.backends.delimited import load_csv

            load_csv(session, name, parts, table.copy, self._encoding)
        elif form == "JSON lines":
            from causaldb.backends.jsonlines import load_json_lines

            load_json_lines(session, name, parts, table.copy, self._encoding)
        elif form == "workbook":
            from causaldb.backends.workbooks import load_sheet

            load_sheet(session, name, file, table.sheet, table.copy)
        else:
            from causaldb.backends.labelled import read_labelled

            with session.lent(read_labelled(file, self._encoding, labels=not table.codes)) as rows:
                session.publish("TABLE", named(name), exp.select("*").from_(rows))


def is_data(name: str) -> bool:
    """Whether a file's name tells its format."""
    return bool(_format(name) or _format(name, _NAMED_ALONE))


def is_glob(path: Path) -> bool:
    return bool(re.search(r"[*?[]", str(path))) and not path.exists()


def _format(name: str, endings: Mapping[str, str] = _ENDINGS) -> str | None:
    return next((form for form, end in endings.items() if re.search(f"{end}$", name, re.IGNORECASE)), None)


def _stem(place: Path) -> str:
    if place.name.endswith(".metadata.json"):
        return place.parent.parent.name
    endings = "|".join([*_ENDINGS.values(), *_NAMED_ALONE.values()])
    return re.sub(f"({endings})$", "", place.name, flags=re.IGNORECASE)


def _is_listed(name: str) -> bool:
    return _format(name) is not None and not _is_hidden(name)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_", "~$"))


def _root(path: Path) -> Path:
    """The folder of a file, or that from which a glob starts."""
    return next(parent for parent in path.parents if parent.is_dir())


def _lake(place: Path) -> str | None:
    """The files of these tables hold old rows too, so only their own libraries may list them."""
    if os.path.isdir(place / "_delta_log"):
        return "Delta"
    versions = (re.match(r"v?\d+[-.]", file.name) for file in place.glob("metadata/*.metadata.json*"))
    is_iceberg = place.name.endswith(".metadata.json") or any(versions)
    return "Iceberg" if is_iceberg else None


def _refuse_lakes(parts: Iterable[Path]) -> None:
    """Refuses files and folders that lie inside a table of which they are not all current."""
    for folder in sorted({folder for part in parts for folder in part.parents}):
        if lake := _lake(folder):
            raise DataError(f"The files of the {lake} table {folder} hold old rows too. Give that folder.")
        if os.path.isdir(folder / ".hoodie"):
            raise DataError(f"The files of the Hudi table {folder} hold old rows too. Export it as Parquet.")


def _refuse_unread(place: Path, parts: Collection[Path]) -> None:
    """A file that is named like a table's parts, or has a partition to itself, holds some of its rows."""

    def series(file: Path) -> str:
        return re.sub(r"\d+", "0", file.name.partition(".")[0])

    folders, named_like = {part.parent for part in parts}, set(map(series, parts))
    stems = {(part.parent, part.name.partition(".")[0]) for part in parts}
    for file in _files_under(place):
        if _is_hidden(file.name) or (file.parent, file.name.partition(".")[0]) in stems:
            continue
        is_alone = file.parent not in folders and "=" in file.parent.name and file.parent != place
        may_be_data = not file.suffix or _format(file.name) or _format(file.stem)
        is_next = may_be_data and series(file) in named_like and "0" in series(file)
        if (is_alone or is_next) and file.is_file() and file.stat().st_size:
            raise DataError(
                f"{file} seems to be a part of the table {place.name}, but its name does not end as the others' do. "
                "Save it in their format, or start its name with _ to leave it out.",
                table=place.name,
            )


def _watched(place: Path) -> Iterable[Path]:
    if _lake(place) and place.is_dir():
        return sorted([*place.glob("_delta_log/*"), *place.glob("metadata/*")])
    return _parts(place)


def _parts(place: Path) -> list[Path]:
    if is_glob(place):
        found = [each for each in matches(str(place)) if "=" in each.name or not _is_hidden(each.name)]
        parts = {part for each in found for part in _parts(each) if is_data(part.name)}
        return sorted(
            part for part in parts if not any(map(_is_scratch, part.relative_to(_root(place)).parts))
        )
    if not place.is_dir():
        return [place]
    files = [file for file in _files_under(place) if _is_listed(file.name) or _is_broken_link(file)]
    forms = {_format(file.name) for file in files}
    wanted = forms & {"Parquet", "CSV", None} or forms & {*_PARTED} or forms
    return sorted(file for file in files if _format(file.name) in wanted)


def _files_under(place: Path) -> Iterator[Path]:
    seen = set()
    for folder, inner, names in os.walk(place, onerror=_fail, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()  # A second link to one folder, such as `latest`, would count its rows twice.
            continue
        seen.add(real)
        inner[:] = sorted(
            (name for name in inner if not _is_scratch(name)),
            key=lambda name: (os.path.islink(os.path.join(folder, name)), name),
        )
        yield from (Path(folder, name) for name in names)


def _is_scratch(name: str) -> bool:
    return _is_hidden(name) and "=" not in name


def _is_broken_link(file: Path) -> bool:
    """A partition on a disk that is not mounted. It is listed, so that its table is refused and not cut short."""
    return "=" in file.name and not os.path.exists(file)


def _fail(error: OSError) -> None:
    raise DataError(f"Cannot read {error.filename}: {error.strerror}.")


def _partition(file: Path, root: Path) -> dict[str, str]:
    """The values in a path such as year=2020/month=1."""
    if not file.exists():
        raise DataError(f"Cannot read {file}: it is gone, or is a link that leads nowhere.")
    pairs = (folder.partition("=") for folder in file.relative_to(root).parent.parts)
    return {
        key: unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for key, mark, value in pairs if mark
    }


def _holds_table(folder: Path) -> bool:
    """Data files or partitions must lie right inside, so that an unrelated tree is never searched."""
    if _is_hidden(folder.name) or not os.access(folder, os.R_OK | os.X_OK):
        return False
    return bool(_lake(folder)) or any(
        (_is_listed(entry.name) and _format(entry.name) in _PARTED)
        or (("=" in entry.name or entry.name.isdigit()) and entry.is_dir())
        for entry in folder.iterdir()
    )


def _places_in(path: Path) -> list[Path]:
    if not path.is_dir():
        if not is_data(path.name):
            raise DataError(
                f"{path} is not a DuckDB, SQLite, Parquet, CSV, Feather, JSON lines, Excel, Stata, SPSS or SAS file. "
                "Save it as one of those."
            )
        return [path]
    if _lake(path):
        return [path.resolve()]
    entries = sorted(path.iterdir())
    places = [p for p in entries if (_holds_table(p) if p.is_dir() else _is_listed(p.name))]
    first = {_stem(p).lower() for p in places if p.is_dir() or _format(p.name) in ("Parquet", "CSV")}
    places = [
        p
        for p in places
        if p.is_dir()
        or _format(p.name) in ("Parquet", "CSV")
        or not (_stem(p).lower() in first or (_format(p.name) == "JSON lines" and holds_results(p)))
    ]
    if not places:
        raise DataError(f"{path} holds no CSV or Parquet files, and no other tables.")
    return [path.resolve()] if all(_PART.fullmatch(place.name) for place in places) else places


def _tables_in(path: Path) -> tuple[dict[str, _Table], dict[str, _Table]]:
    """The tables that are listed, and those that only their names find."""
    if is_glob(path):
        parts = _parts(path)
        if not parts:
            raise DataError(f"No file of data matches {path}.")
        _refuse_lakes(parts)
        return {"data": _Table(path)}, {}
    listed: list[tuple[str, _Table]] = []
    others = {}
    places = _places_in(path)
    if path.is_dir() and not _lake(path):
        _refuse_lakes([path.resolve()])
    stems = {_stem(place).lower() for place in places}
    for place in places:
        name, form = _stem(place), None if place.is_dir() else _format(place.name)
        sheets = _sheets(place, alone=place == path) if form == "workbook" else []
        if len(sheets) == 1 and place != path:
            others[sheets[0]] = _Table(place)
        elif sheets:
            taken = stems - {name.lower()} | {other.lower() for other, _ in listed}
            listed += [(f"{name}_{s}" if s.lower() in taken else s, _Table(place, s)) for s in sheets]
            others |= {name: _Table(place)} if len(sheets) == 1 else {}
            continue
        listed.append((name, _Table(place)))
        if form == "labelled":
            others[f"{name}_codes"] = _Table(place, codes=True)
    require_distinct((name for name, _ in listed), f"tables in {path}")
    names = {name.lower() for name, _ in listed}
    return dict(listed), {name: table for name, table in others.items() if name.lower() not in names}


def _sheets(file: Path, *, alone: bool) -> list[str]:
    """In a folder, a workbook that cannot be read stops only the questions that name it."""
    from causaldb.backends.workbooks import sheets_of

    with suppress(*(() if alone else (DataError,))):
        return sheets_of(file)
    return []
