"""Keeping passwords out of messages."""

import re
from urllib.parse import unquote

# In a URL, in a connection string, and in ann:password@host.
_PASSWORD = re.compile(
    r"""(?::/+[^:/\s]*:(.*)@)
    | (?:password|passwd|pwd|token|secret)\s*=\s*('[^']*'|"[^"]*"|\{[^}]*\}|[^;&]*(?=;)|[^&\s]+)
    | (?<![^\s'"/])[\w.@\\-]+:(?!/)(\S+)@(?=[\w\[/])""",
    re.IGNORECASE | re.VERBOSE,
)


def secrets_in(text: str) -> list[str]:
    """The passwords in a text, and the pieces into which a driver might cut them; the longest first."""
    whole = {password for found in _PASSWORD.findall(text) for password in found if password}
    pieces = {piece for password in whole for piece in re.split(r"[@/:?#&=,]", password) if piece}
    return sorted(
        {form for secret in whole | pieces for form in (secret, unquote(secret))}, key=lambda s: (-len(s), s)
    )


def without_passwords(text: str) -> str:
    """A text in which the password of any URL or connection string is starred out."""

    def starred(found: re.Match[str]) -> str:
        start, end = found.span(found.lastindex or 0)
        return f"{text[found.start() : start]}***{text[end : found.end()]}"

    return _PASSWORD.sub(starred, text)
