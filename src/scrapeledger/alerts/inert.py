"""Making text and links from pages safe to send, so that no service takes them for markup, a link or a mention.

Apprise escapes plain text for some services and not for others: Discord reads Markdown and `@everyone` in whatever it
gets, and nearly all make a link of `shop.example`. So each such character is replaced by one that looks like it.
"""

import re
import unicodedata
from collections.abc import Iterable
from urllib.parse import quote, unquote, urlsplit

from scrapeledger.config.source import ExtractSettings, FetchSettings, Limits, Paging, Rendering, SetupStep
from scrapeledger.results import Finding

_ALWAYS = str.maketrans("@<>[]{}*`~|\\", "＠‹›()()∗'∼¦∖")
_WHERE_IT_ACTS = [
    (re.compile(r"(?<![^\W_])_|_(?![^\W_])"), "＿"),  # Emphasis, which never starts within a word.
    (re.compile(r"&(?=#|\w+;)"), "＆"),  # An entity.
    (re.compile(r"#(?=[^\W\d])"), "＃"),  # A channel or a tag.
    (re.compile(r"(?<=[^\W\d]):(?=\S)|:(?=[^\W\d]|/)"), "꞉"),  # A URL's scheme, or an emoji's name.
    (re.compile(r"(?<!\S)/(?=\S)"), "∕"),  # A bot's command.
    (re.compile(r"(?<=\w)[.。．](?=[^\W\d_]{2})(?!(toml|parquet|warc|zst|duckdb|xlsx|csv)\b)"), "․"),  # A host's name.
    (re.compile(r"(?<=\d)\.(?=\d+\.\d+\.\d)"), "․"),  # An IP address.
]
_KEYS = "|".join(
    key
    for kind in (FetchSettings, Paging, Rendering, SetupStep, ExtractSettings, Limits)
    for key in kind.__struct_encode_fields__
)
_SETTING = rf"\[*(?:fetch|extract|limits)(?:\.(?:{_KEYS})|\[\d+\])*\]*"
_TO_TYPE = re.compile(r"`[\w ./:=%'\"|-]+`")
"""A command or a setting, as a remedy quotes it."""
_OUR_WORD = r"`\w+`"
_URL = re.compile(r"https?://\S*[^\s.,:;)'\"]")
_HOST = re.compile(r"[a-z0-9.-]+(:\d+)?", re.IGNORECASE)
_LONGEST_LINK = 400


def inert(text: str) -> str:
    """The text on one line, with each character that a service might act on replaced by a look-alike."""
    text = _visible(text).translate(_ALWAYS)
    for pattern, likeness in _WHERE_IT_ACTS:
        text = pattern.sub(likeness, text)
    return text


def inert_finding(finding: Finding, own_urls: Iterable[str] = ()) -> tuple[str, str]:
    """The finding's problem and remedy, made safe except for what the reader may need to copy or click.

    That is our settings and commands, the source's name, and plain links to the sites of `own_urls`.
    """
    sites = set(map(_site, own_urls))
    links = [
        url for url in _URL.findall(f"{finding.problem} {finding.remedy}") if _site(url) in sites and _plain(url) == url
    ]
    ours = [*links, *filter(None, [finding.source])]
    if finding.field:
        ours.append(f"extract.fields.{finding.field}")
    return _sparing(finding.problem, ours), _sparing(finding.remedy, [*ours, *_TO_TYPE.findall(finding.remedy)])


def _sparing(text: str, spared: Iterable[str]) -> str:
    """As `inert`, but `spared` texts stay. They must be whole words, since `fetch.deny.example` would be a link."""
    choices = "|".join([*map(re.escape, spared), _SETTING, _OUR_WORD])
    whole = re.compile(rf"(?<![^\s(`])(?:{choices})(?=[.,:;)`]*(?:\s|$))")
    text = _visible(text)
    signs = list(inert(text))
    for found in whole.finditer(text):
        signs[found.start() : found.end()] = found[0]
    return "".join(signs)


def link_to(fetched: str | None, pages: list[str]) -> str | None:
    """The first of an item's pages that is plain, and on the site that was `fetched`."""
    links = (_plain(page) for page in pages if _site(page) == _site(fetched))
    return next(filter(None, links), None)


def _visible(text: str) -> str:
    shown = (sign for sign in text if sign.isspace() or unicodedata.category(sign) not in ("Cc", "Cf", "Cs"))
    return " ".join("".join(shown).split())


def _site(url: str | None) -> str | None:
    try:
        return re.sub(r"^(www|api|m)\.", "", urlsplit(url or "").hostname or "")
    except ValueError:
        return None


def _plain(url: str | None) -> str | None:
    """The URL, escaped. None unless it is http(s), with no login and no placeholder for a secret."""
    found = re.fullmatch(r"(https?://)([^/?#]+)(.*)", url or "")
    if not found or not _HOST.fullmatch(found[2]) or "${" in unquote(found[3]):
        return None
    link = found[1] + found[2] + quote(found[3], safe="/?&=%#+,", errors="replace")
    return link if len(link) <= _LONGEST_LINK else None
