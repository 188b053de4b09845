"""Resolving links as browsers do. `urljoin` drops empty path segments and a bare `?`, which matter to some sites."""

import codecs
import re
from urllib.parse import parse_qsl, quote_from_bytes, urlsplit

_BLANKS = "".join(map(chr, range(0x21)))
_LINE_BREAKS = re.compile(r"[\t\r\n]")
_PARTS = re.compile(r"(?:([A-Za-z][A-Za-z0-9+.-]*):)?([^?#]*)(\?[^#]*)?(#.*)?", re.DOTALL)
_KEPT_IN_QUERY = bytes(range(0x21, 0x7F)).replace(b"#", b"")
_AS_REFERENCES = "scrapeledger.references"
_HOME = re.compile(r"(/[a-z]{2}([-_][a-z]{2})?)?(/home)?", re.IGNORECASE)
_INDEX = re.compile(r"/((index|default)\.\w+)?$", re.IGNORECASE)


def join_link(base: str, link: str, encoding: str = "utf-8") -> str:
    """The absolute URL of a link on the page at `base`. A query is escaped here if `encoding` is not UTF-8.

    The host is not checked, and a link with a scheme such as `mailto:` stays as it is.
    """
    link = _LINE_BREAKS.sub("", link.strip().strip(_BLANKS))
    scheme, address, query, fragment = _parts(link)
    if scheme not in ("", "http", "https"):
        return link
    if encoding != "utf-8" and not query.isascii():
        query = quote_from_bytes(query.encode(encoding, _AS_REFERENCES), safe=_KEPT_IN_QUERY)
    base_scheme, base_address, base_query, _ = _parts(base)
    if address.startswith("//") or scheme not in ("", base_scheme):
        host, path = _host_and_path(address)
    else:
        host, path = _host_and_path(base_address)
        if address.startswith("/"):
            path = address
        elif address:
            path = path[: path.rfind("/") + 1] + address
        else:
            query = query or base_query
    return f"{scheme or base_scheme}://{host}{without_dots(path)}{query}{fragment}"


def web_link(base: str, link: str, encoding: str = "utf-8") -> str | None:
    """As `join_link`, but None for what is not a well-formed address on the web."""
    url = join_link(base, link, encoding)
    if url.startswith(("http://", "https://")) and is_well_formed(url):
        return url
    return None


def is_well_formed(url: str) -> bool:
    """Whether the URL can be split into its parts, as one with a broken IPv6 host cannot."""
    try:
        urlsplit(url)
    except ValueError:
        return False
    return True


def without_dots(path: str) -> str:
    """An absolute path with its `.` and `..` segments resolved."""
    if "/." not in path and "/%2" not in path:
        return path
    kept: list[str] = []
    for segment in path.split("/")[1:]:
        dots = segment.lower().replace("%2e", ".")
        if dots == "..":
            del kept[-1:]
        elif dots != ".":
            kept.append(segment)
    if dots in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)


def is_home_page(url: str) -> bool:
    """Whether it is the top of a site, or of one of the site's languages."""
    parts = urlsplit(url)
    return not parts.query and bool(_HOME.fullmatch(_INDEX.sub("", parts.path)))


def leads_up(requested_url: str, url: str) -> bool:
    """Whether `url`, where a redirect ended, is a home page or a page above the one that was asked for."""
    try:
        asked, landed = urlsplit(requested_url), urlsplit(url)
    except ValueError:
        return False
    asked_path, landed_path = _INDEX.sub("", asked.path), _INDEX.sub("", landed.path)
    asked_query, landed_query = set(parse_qsl(asked.query)), set(parse_qsl(landed.query))
    if asked_path == landed_path:
        return landed_query < asked_query
    if _HOME.fullmatch(landed_path):
        return not _HOME.fullmatch(asked_path)
    return asked_path.startswith(f"{landed_path}/") and landed_query <= asked_query


def _parts(url: str) -> tuple[str, str, str, str]:
    """The scheme, the host with the path, and the query and fragment with their marks."""
    match = _PARTS.fullmatch(url)
    assert match is not None
    scheme, address, query, fragment = match.groups("")
    return scheme.lower(), address.replace("\\", "/"), query, fragment


def _host_and_path(address: str) -> tuple[str, str]:
    host, _, path = address.lstrip("/").partition("/")
    return host, f"/{path}"


def _as_references(error: UnicodeError) -> tuple[str, int]:
    """Write characters that the encoding lacks as escaped character references, such as `&#9731;`."""
    assert isinstance(error, UnicodeEncodeError)
    missing = error.object[error.start : error.end]
    return "".join(f"%26%23{ord(character)}%3B" for character in missing), error.end


codecs.register_error(_AS_REFERENCES, _as_references)
