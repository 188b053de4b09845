"""Text and links from pages that no service takes for markup, a link or a mention.

Apprise escapes plain text for some services and not for others: Discord reads Markdown and `@everyone` in whatever it
gets, and nearly all make a link of `shop.example`. So each sign that could act gives way to one that looks like it.
"""

import re
import unicodedata
from urllib.parse import quote, unquote, urlsplit

_ALWAYS = str.maketrans("@<>[]{}*`~|\\", "＠‹›()()∗'∼¦∖")
_WHERE_IT_ACTS = [
    (re.compile(r"(?<![^\W_])_|_(?![^\W_])"), "＿"),  # Emphasis, which never starts within a word.
    (re.compile(r"&(?=#?\w+;)"), "＆"),  # An entity.
    (re.compile(r"#(?=[^\W\d])"), "＃"),  # A channel or a tag.
    (re.compile(r"(?<=[^\W\d]):(?=\S)|:(?=[^\W\d]|/)"), "꞉"),  # A URL's scheme, or an emoji's name.
    (re.compile(r"(?<!\S)/(?=\S)"), "∕"),  # A bot's command.
    (re.compile(r"(?<=\w)[.。．](?=[^\W\d_]{2})(?!(toml|parquet)\b)"), "․"),  # A host's name.
    (re.compile(r"(?<=\d)\.(?=\d+\.\d+\.\d)"), "․"),  # An IP address.
]
_HOST = re.compile(r"[a-z0-9.-]+(:\d+)?", re.IGNORECASE)
_LONGEST_LINK = 400


def inert(text: str) -> str:
    """The text on one line, with nothing left that acts."""
    visible = (sign for sign in " ".join(text.split()) if unicodedata.category(sign) not in ("Cc", "Cf", "Cs"))
    text = "".join(visible).translate(_ALWAYS)
    for pattern, likeness in _WHERE_IT_ACTS:
        text = pattern.sub(likeness, text)
    return text


def link_to(fetched: str | None, pages: list[str]) -> str | None:
    """The first of an item's pages that is plain, and on the site that was `fetched`."""
    links = (_plain(page) for page in pages if _site(page) == _site(fetched))
    return next(filter(None, links), None)


def _site(url: str | None) -> str | None:
    try:
        return re.sub(r"^(www|api|m)\.", "", urlsplit(url or "").hostname or "")
    except ValueError:
        return None


def _plain(url: str | None) -> str | None:
    """None unless it is http(s), with no login and no placeholder for a secret."""
    found = re.fullmatch(r"(https?://)([^/?#]+)(.*)", url or "")
    if not found or not _HOST.fullmatch(found[2]) or "${" in unquote(found[3]):
        return None
    link = found[1] + found[2] + quote(found[3], safe="/?&=%#+,", errors="replace")
    return link if len(link) <= _LONGEST_LINK else None
