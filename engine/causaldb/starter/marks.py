"""What a starting model says about columns: which hold codes, codes for unknown, or groups."""

import re
from collections.abc import Container, Iterator

from causaldb.backends import Backend
from causaldb.backends.session import named
from causaldb.frames.profile import Profile
from causaldb.frames.sampling import table_sample
from causaldb.model import Attribute, Entity, Model, Schema
from causaldb.model.question import spell_level
from causaldb.model.tokens import quote
from causaldb.starter.guessing import Sampled

_CODE_LIKE = re.compile(r"(^|[_ .])(id|code|type|zip|postcode|fips)$|(?-i:[a-z](I[dD]|Code))$", re.IGNORECASE)
_FEWEST_GROUPS = 10


def column_marks(backend: Backend, owner: str, table: Sampled, linking: Container[str]) -> Iterator[str]:
    """A line that would change what a true amount means is commented out, for the user to confirm."""
    attributes = [
        Attribute(owner, name, kind)
        for name, kind in table.kinds.items()
        if kind in ("integer", "real", "text") and name not in linking
    ]
    model = Model(Schema((Entity(owner, named(table.name)),), (), tuple(attributes)))
    sample, groups = table_sample(backend, model, owner, table.size, attributes), []
    for attribute in sample.columns:
        profile, term = sample.profile(attribute), f"{quote(attribute.name)}[{quote(owner)}]"
        if not term.isprintable():
            continue
        is_coded = profile.is_whole and profile.distinct > 2 and bool(_CODE_LIKE.search(attribute.name))
        if is_coded and profile.may_group:
            yield f"CATEGORY {term}  -- guess: whole numbers, named like codes"
        if profile.unknown:
            codes = ", ".join(map(spell_level, profile.unknown))
            is_sure = profile.is_sure and codes.isprintable()
            line = f"MISSING {term} = {codes}  -- guess: {_share(profile)} of the rows, apart from the rest"
            yield line if is_sure else f"-- {' '.join(line.split())}"
        if (
            (is_coded or attribute.kind == "text")
            and profile.may_group
            and profile.distinct >= _FEWEST_GROUPS
        ):
            groups.append(f"{quote(attribute.name)} ({profile.distinct:,})")
    if groups:
        yield f"-- Likely clusters in {quote(owner)}, which each question tests: {', '.join(groups)}"


def _share(profile: Profile) -> str:
    return f"{100 * profile.unknown_rows / profile.rows:.2g}%"
