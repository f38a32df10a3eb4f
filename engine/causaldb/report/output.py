"""What pages and pictures share: colours, labels that fit, and SVG that can sit in a page."""

import re
import textwrap
import unicodedata

from causaldb.files import Location, format_of

# Blue against orange, which colour-blind readers tell apart.
BLUE, ORANGE, GREEN, INK, GREY, FAINT = "#1565a8", "#c2570c", "#2f7d5b", "#1f2933", "#66727f", "#d9dee4"


def wrapped(text: str, width: int, most: int) -> list[str]:
    """At most `most` lines. The middle of a longer text gives way, since names often differ only at the end."""
    # XML cannot hold control characters or lone surrogates.
    text = re.sub("[\x00-\x1f\x7f\ud800-\udfff\ufffe\uffff]", " ", text)
    if any(unicodedata.east_asian_width(letter) == "W" for letter in text):
        width = width * 2 // 3
    lines = textwrap.wrap(text, width) or [" "]
    return lines if len(lines) <= most else [*lines[: most - 1], f"…{text[1 - width :]}"]


def plot_label(text: str, width: int) -> str:
    """Wrapped and escaped: Matplotlib reads text between dollar signs as mathematics."""
    return "\n".join(wrapped(text, width, 3)).replace("$", r"\$")


def inline(svg: str) -> str:
    """Without the prologue, and the generated ids and titles, which would clash between pictures of one page."""
    svg = re.sub(r"<!--.*?-->\n?|<title>.*?</title>\n?", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    return re.sub(r'<g id="[^"]*"', "<g", svg)


def require_page(path: Location) -> None:
    format_of(path, ("html", "htm"))
