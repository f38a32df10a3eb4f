"""A cheap hash of keys or values, in arithmetic that every engine does alike. Samples and folds come from it."""

from collections.abc import Sequence

from sqlglot import exp

from causaldb.compiler import trees
from causaldb.model.schema import Kind

PRIME = 2**31 - 1
_GOLDEN = 1_327_217_885
"""PRIME over the golden ratio, whose multiples spread most evenly."""
_SPREAD = 48_271
TEXT_HASH = "md5_number_lower"
"""DuckDB's name for the last eight bytes of an MD5 digest, read as a little-endian number."""


def code(parts: Sequence[tuple[exp.Expr, Kind | None]]) -> exp.Expr:
    """A number below PRIME. Equal parts give the same one, whether a whole number is stored as one or as text."""
    blended = [_real(value, kind) for value, kind in parts if kind in ("real", "time")]
    whole = [_whole(value, kind) for value, kind in parts if kind not in ("real", "time")]
    if len(blended) == 1:  # It may be a key, and one too large to scale must still be told from others.
        whole.append(_rounded(exp.Abs(this=blended[0].copy())))
    if blended:
        later = [
            trees.coalesce(value, 0) * trees.literal(1 + at * 0.618033988749895 % 1)
            for at, value in enumerate(blended[1:], 2)
        ]
        mixed = _sum([trees.coalesce(blended[0], 0), *later])
        whole.append(_rounded(exp.Abs(this=mixed + trees.literal(0.3183)) * 1_000_003))
    return _polynomial([trees.coalesce(value, _SPREAD) for value in whole])


def shifted(coded: exp.Expr, by: exp.Expr) -> exp.Expr:
    return (coded + trees.bigint(by) * _SPREAD) % PRIME


def scattered(coded: exp.Expr, seed: int = 0) -> exp.Expr:
    """Near codes end up far apart."""
    return (coded * _GOLDEN + seed * 1_103_515_245 % PRIME) % PRIME


def drawn(coded: exp.Expr, share: float, seed: int) -> exp.Expr:
    """True for about this share of the codes."""
    return scattered(coded, seed) < int(share * PRIME)


def _sum(values: Sequence[exp.Expr]) -> exp.Expr:
    """By halves, so that hundreds of columns nest only a few levels deep."""
    half = (len(values) + 1) // 2
    return values[0] if len(values) == 1 else _sum(values[:half]) + _sum(values[half:])


def _polynomial(digits: Sequence[exp.Expr]) -> exp.Expr:
    """The number with these digits in base _GOLDEN, modulo PRIME. By halves too."""
    if len(digits) == 1:
        return digits[0]
    half = (len(digits) + 1) // 2
    shift = pow(_GOLDEN, len(digits) - half, PRIME)
    return (_polynomial(digits[:half]) * shift + _polynomial(digits[half:])) % PRIME


def _rounded(value: exp.Expr) -> exp.Expr:
    return exp.TryCast(this=exp.Floor(this=value), to=exp.DataType.build("BIGINT")) % PRIME


def _real(value: exp.Expr, kind: Kind | None) -> exp.Expr:
    return trees.double(exp.TimeToUnix(this=value.copy()) if kind == "time" else value)


def _whole(value: exp.Expr, kind: Kind | None) -> exp.Expr:
    if kind == "boolean":
        return trees.bigint(trees.cast(value, exp.DataType.Type.INT))
    if kind == "integer":
        return (trees.bigint(value % PRIME) + PRIME) % PRIME
    text = trees.cast(value, exp.DataType.Type.TEXT)
    digits = exp.TryCast(this=text.copy(), to=exp.DataType.build("BIGINT"))
    hashed = trees.bigint(exp.Anonymous(this=TEXT_HASH, expressions=[text]) % PRIME)
    return trees.when(trees.cast(digits, exp.DataType.Type.TEXT).eq(text), _whole(digits, "integer"), hashed)
