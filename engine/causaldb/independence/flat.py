"""From one table to a test of independence among its columns."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np

from causaldb.errors import DataError, Error, did_you_mean
from causaldb.independence import deletion, sample
from causaldb.independence.columns import Reading
from causaldb.independence.counts import Contingency, Counts, Tally, merge_tallies, tally_of
from causaldb.independence.interface import Independence, IndependenceTest
from causaldb.independence.moments import (
    Correlations,
    FisherZ,
    Scatter,
    Wilks,
    column_moments,
    correlations,
    merge_moments,
    moments_of,
    widths_of,
)
from causaldb.independence.profile import TableProfile, profile_table
from causaldb.independence.recoding import Recoded, recoding_of
from causaldb.independence.table import Table, open_table, spelled

METHODS = ("auto", "fisher_z", "g_square", "chi_square", "mixed", "hsic", "kci", "kcipt", "sdcit")
MIN_ROWS = 10
MAX_COLUMNS = 2_000
MAX_INDICATORS = 4_000

COUNTING = ("g_square", "chi_square")

Named = FisherZ | Wilks | Contingency | sample.KernelTest


@dataclass(frozen=True)
class Prepared:
    """A test that is ready to run, and what it made of the table."""

    table: Table
    """As the test read it."""
    test: Named | deletion.DeletingTest
    method: str
    reading: Reading
    rows: int
    left_out: Mapping[str, str]
    """The columns that are not among the test's variables, each with the reason."""
    notes: tuple[str, ...]


def test(
    data: object,
    x: str,
    y: str,
    given: str | Iterable[str] = (),
    *,
    method: str = "auto",
    table: str | None = None,
    categories: str | Iterable[str] = (),
    random_state: int = 0,
) -> Independence:
    """Whether two columns are independent given others, in a table whose rows are independent.

    Parameters
    ----------
    data : source
        One table, a dict of arrays or a matrix.
    x, y : str
        The columns to test.
    given : str or collection of str
        The columns conditioned on.
    method : str
        One of `METHODS`. "auto" chooses by the columns' types.
    table : str, optional
        The table of a larger source.
    categories : str or collection of str
        Numbers that are labels.
    random_state : int
        The seed of a kernel test's permutations.

    Returns
    -------
    Independence
        The p-value and effect size.

    Examples
    --------
    >>> import numpy as np
    >>> from causaldb import independence
    >>> z, e, f = np.random.default_rng(0).normal(size=(3, 1000))
    >>> rows = {"x": z + e, "y": z + f, "z": z}
    >>> [independence.test(rows, "x", "y", given).p_value < 0.01 for given in ([], ["z"])]
    [True, False]
    """
    with open_table(data, table) as rows:
        x, y = spelled([x, y], rows.columns)
        given = sorted(set(spelled(given, rows.columns)))
        if x == y or x in given or y in given:
            raise DataError(
                f"{y if y in given else x} appears twice. x, y and the conditions must all differ."
            )
        prepared = prepare(rows, method, [x, y, *given], categories, random_state, tested=(x, y))
    assert not isinstance(prepared.test, deletion.DeletingTest)
    names = prepared.test.variables
    query = np.array([[names.index(name) for name in (x, y, *given) if name in names]])
    statistic, p_value, effect_size = (float(values[0]) for values in prepared.test.outcomes(query))
    if np.isnan(p_value):
        raise DataError(
            f"Cannot test {x} against {y}: either the conditions determine one of them, or {prepared.rows:,} "
            "rows are too few for so many conditions and categories. Use fewer conditions or categories."
        )
    method = "hsic" if prepared.method in sample.MAX_ROWS and query.shape[1] == 2 else prepared.method
    return Independence(
        x, y, tuple(given), method, statistic, p_value, effect_size, prepared.rows, prepared.notes
    )


def prepare(
    table: Table,
    method: str = "auto",
    columns: str | Iterable[str] | None = None,
    categories: str | Iterable[str] = (),
    random_state: int = 0,
    tested: Collection[str] = (),
    context: Collection[str] = (),
) -> Prepared:
    """A test on the named columns, or on all that suit one. The `tested` ones must stay in it."""
    names = sorted(set(table.columns if columns is None else spelled(columns, table.columns)))
    categories = spelled(categories, table.columns)
    _check_request(table, method, names, random_state)
    profile = profile_table(table, names, with_moments=method not in COUNTING)
    if recoding := recoding_of(table, profile, categories, set(context) & set(names)):
        table = Recoded(table, recoding)
        profile = profile_table(table, names, with_moments=method not in COUNTING)
    left_out = {}
    for name in names:
        reason = profile.unreadable(name)
        if reason and columns is not None:
            raise DataError(f"The column {name} {reason}. Recode it, or leave it out.", column=name)
        if len(profile.columns[name].levels or ()) == 1 and (not tested or name in tested):
            reason = "is constant"
        if columns is None:
            reason = reason or (None if name in categories else profile.unpromising(name))
        if reason:
            left_out[name] = reason
    _require_variables(names, left_out, tested)
    reading = profile.reading([name for name in names if name not in left_out], method, categories)
    if method == "auto":
        method, reading = _suited(profile, reading, categories)
    statistics = _gather(table, method, reading, profile)
    is_scarce = statistics.rows < min(profile.rows, deletion.ENOUGH_ROWS)
    if is_scarce and not tested and len(reading) > 2 and profile.rows * len(reading) <= deletion.MAX_CELLS:
        prepared = _testwise(table, profile, method, reading, left_out, random_state)
        return replace(prepared, notes=(*recoding.notes, *prepared.notes))
    _require_rows(profile, reading, statistics.rows, _fewest_rows(method))
    copies = {name: first for name, first in statistics.copies().items() if name not in tested}
    left_out |= {name: f"repeats {first}" for name, first in copies.items() if first not in tested}
    left_out |= dict.fromkeys(statistics.constants(), "is constant on the rows used")
    _require_variables(names, left_out, tested)
    notes = (*recoding.notes, *_notes(profile, reading, statistics.rows, left_out, method))
    kept = {name: levels for name, levels in reading.items() if name not in left_out}
    if len(kept) < len(reading):
        statistics = statistics.only(list(kept))
    held = sample.sample_of(table, reading).only(kept) if method in sample.MAX_ROWS else None
    built = _build(method, statistics, held, random_state)
    return Prepared(table, built, method, kept, statistics.rows, dict(sorted(left_out.items())), notes)


def _testwise(
    table: Table, profile: TableProfile, method: str, reading: Reading, left_out: dict[str, str], seed: int
) -> Prepared:
    rows = sample.sample_of(table, reading, complete=False)
    test = _deleting(method, rows, seed)
    for pattern in np.unique(test.patterns):  # A copy is missing where its original is.
        part = test.complete(np.flatnonzero(test.patterns == pattern))
        _require_rows(profile, part.reading, part.values.shape[1], _fewest_rows(method))
        left_out |= {name: f"repeats {first}" for name, first in _statistics(method, part).copies().items()}
    _require_variables([*reading, *left_out.keys() - reading.keys()], left_out, ())
    rows = rows.only(reading.keys() - left_out.keys())
    notes = (
        *_notes(profile, reading, profile.rows, left_out, method),
        f"Values are missing or infinite, most in {_most_missing(profile, reading)}. Each test uses the rows "
        "that have its own variables.",
    )
    return Prepared(
        table,
        _deleting(method, rows, seed),
        method,
        rows.reading,
        profile.rows,
        dict(sorted(left_out.items())),
        notes,
    )


def on_rows(method: str, rows: sample.Sample, seed: int) -> IndependenceTest[str]:
    """A test on rows in memory, which may have missing values and constant columns."""
    return (None if np.isnan(rows.values).any() else _on_complete(method, seed, rows)) or _deleting(
        method, rows, seed
    )


def _deleting(method: str, rows: sample.Sample, seed: int) -> deletion.DeletingTest:
    batch = 1 if method in sample.MAX_ROWS else Contingency.batch
    return deletion.DeletingTest(rows, partial(_on_complete, method, seed), batch)


def _on_complete(method: str, seed: int, rows: sample.Sample) -> Named | None:
    if rows.values.shape[1] < _fewest_rows(method):
        return None
    statistics = _statistics(method, rows)
    if constants := statistics.constants():
        rows = rows.only(rows.reading.keys() - constants)
        statistics = statistics.only(list(rows.reading))
    return (
        _build(method, statistics, rows if method in sample.MAX_ROWS else None, seed)
        if rows.reading
        else None
    )


def _statistics(method: str, rows: sample.Sample) -> Correlations | Counts:
    if method in COUNTING:
        weights = np.ones(rows.values.shape[1], dtype=np.intp)
        return Counts(list(rows.reading), Tally((rows.values.astype(np.uint8),), (weights,)))
    return correlations(column_moments(rows.reading, list(rows.values)), rows.reading)


def _fewest_rows(method: str) -> int:
    return sample.MIN_ROWS if method in sample.MAX_ROWS else MIN_ROWS


def _gather(
    table: Table, method: str, reading: Reading, profile: TableProfile | None = None
) -> Correlations | Counts:
    """A test's sufficient statistics. Those of the profile serve where they cover the same rows."""
    if method in COUNTING:
        tally = table.reduce(list(reading), partial(tally_of, reading), merge_tallies)
        if tally is not None:
            return Counts(list(reading), tally)
    elif profile and _covers(profile, reading):
        kept, known = np.isin(profile.numbers, list(reading)), profile.moments
        return correlations(Scatter(known.rows, known.mean[kept], known.scatter[np.ix_(kept, kept)]), reading)
    elif (width := sum(widths_of(reading))) > MAX_INDICATORS:
        raise DataError(
            f"The columns have {width:,} categories in all, and the limit is {MAX_INDICATORS:,}. "
            "Choose fewer with columns=."
        )
    elif moments := table.reduce(list(reading), partial(moments_of, reading), merge_moments):
        return correlations(moments, reading)
    raise DataError("The table had rows, and has none on a second reading. Store it in a table first.")


def _build(
    method: str, statistics: Correlations | Counts, held: sample.Sample | None, random_state: int
) -> Named:
    if isinstance(statistics, Counts):
        return Contingency(statistics, pearson=method == "chi_square")
    if held is not None:
        return sample.KernelTest(method, held, Wilks(statistics), random_state)
    return FisherZ(statistics) if method == "fisher_z" else Wilks(statistics)


def check_seed(random_state: object) -> None:
    if not isinstance(random_state, Integral) or int(random_state) < 0:
        raise Error(f"random_state must be a whole number, 0 or more, not {random_state!r}.")


def _check_request(table: Table, method: str, names: Sequence[str], random_state: int) -> None:
    if method not in METHODS:
        hint = did_you_mean(str(method), METHODS)
        raise Error(f"There is no test {method!r}.{hint} The tests are {', '.join(METHODS)}.")
    check_seed(random_state)
    if not 2 <= len(names) <= MAX_COLUMNS:
        raise DataError(f"Give from 2 to {MAX_COLUMNS:,} columns, not {len(names):,}. Choose with columns=.")
    if method in sample.MAX_ROWS and (rows := table.count()) > sample.MAX_ROWS[method]:
        raise DataError(
            f"The exact kernel test {method} takes at most {sample.MAX_ROWS[method]:,} rows, and the table has "
            f"{rows:,}. Pass a sample, or take all the rows with db.test_independence, which finds curves too, or "
            'with the test "auto".',
            count=rows,
        )


def _suited(profile: TableProfile, reading: Reading, categories: Collection[str]) -> tuple[str, Reading]:
    if all(levels is not None for levels in reading.values()):
        return "chi_square", reading
    if all(levels is None or len(levels) <= 2 for levels in reading.values()):
        return "fisher_z", profile.reading(list(reading), "fisher_z", categories)
    return "mixed", reading


def _covers(profile: TableProfile, reading: Reading) -> bool:
    others = set(profile.numbers) - set(reading)
    all_numbers = all(levels is None for levels in reading.values())
    return all_numbers and not any(profile.columns[name].missing for name in others)


def _require_variables(names: Sequence[str], left_out: Mapping[str, str], tested: Collection[str]) -> None:
    for name in tested:
        if name in left_out:
            raise DataError(f"The column {name} {left_out[name]}, so there is nothing to test.", column=name)
    if len(names) - len(left_out) < 2:
        reasons = "; ".join(f"{name} {reason}" for name, reason in list(left_out.items())[:10])
        raise DataError(f"Fewer than two columns can be used: {reasons}.")


def _require_rows(profile: TableProfile, reading: Reading, rows: int, least: int) -> None:
    if rows < least:
        missing = _most_missing(profile, reading)
        cause = f" Values are missing in {missing}: fill them, or leave those columns out." if missing else ""
        raise DataError(f"The test needs {least} complete rows, and the table has {rows}.{cause}", count=rows)


def _most_missing(profile: TableProfile, reading: Reading) -> str:
    worst = sorted((-profile.columns[name].missing, name) for name in reading)
    return ", ".join(f"{name} ({-count:,})" for count, name in worst[:5] if count)


def _notes(
    profile: TableProfile, reading: Reading, rows: int, left_out: Mapping[str, str], method: str
) -> tuple[str, ...]:
    notes = [f"The column {name} {reason}, and is left out." for name, reason in sorted(left_out.items())]
    if rows < profile.rows:
        notes.append(
            f"{profile.rows - rows:,} of {profile.rows:,} rows are left out for a missing or infinite value, "
            f"most in {_most_missing(profile, reading)}."
        )
    coded = [
        n for n, levels in reading.items() if len(levels or ()) > 2 and profile.columns[n].kind == "number"
    ]
    if coded and method not in COUNTING:
        notes.append(f"These columns of numbers are read as categories: {', '.join(coded)}.")
    if len(reading) > rows:
        notes.append(
            f"There are more columns ({len(reading):,}) than rows ({rows:,}), so many edges are missed."
        )
    return tuple(notes)
