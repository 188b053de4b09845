"""One spelling for each URL, and which URLs are a source's own. `${NAME}` stays as written until it is sent."""

import fnmatch
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import quote, unquote, unquote_plus

from yarl import URL

from scrapeledger.page.links import join_link, without_dots

PLACEHOLDER = re.compile(r"\$\{([\w.-]+)\}", re.ASCII)
"""What stands for a secret in all that is stored."""

_HTTP_URL = re.compile(r"(https?)://([^/?#\\]+)([^?#]*)(\?[^#]*)?", re.IGNORECASE)
_HOST_NAME = re.compile(r"[\w.-]+|[0-9a-f:.]+", re.ASCII)
_PLAIN = re.compile(r"[\w!$%&'()*+,./:;=?@\[\]~-]*", re.ASCII)
_QUOTED_PLACEHOLDER = re.compile(r"(?:\$|%24)%7B([\w.-]+)%7D", re.ASCII)
_LOGIN_TAG = re.compile(r"([?&])(\$\{login\.[0-9a-f]{12}\})(&?)")
_REFERENCE = re.compile(r"&#([0-9]{1,6});")
_LINE_BREAKS = re.compile(r"[\t\r\n]")


class UrlOrigin(NamedTuple):
    """The scheme, host and port of a URL."""

    url: str
    """Scheme, host and port, with no slash after them."""
    secure: bool
    host: str
    port: int | None
    """None for 80 and 443."""
    site: str
    """What counts as one host: the name without `www.`, and any unusual port."""


def normalise(text: str) -> str | None:
    """The URL as it is sent, without login and fragment. None if it is not a usable http or https URL."""
    match = _HTTP_URL.match(_LINE_BREAKS.sub("", text.strip()))
    if not match:
        return None
    scheme, authority, path, query = match.groups("")
    origin = _origin(scheme.lower(), authority.rpartition("@")[2])
    if not origin:
        return None
    path = _escaped(path.replace("\\", "/")) or "/"
    return origin.url + without_dots(path) + _escaped(query)


def resolve(base: str, link: str) -> str | None:
    """The URL that a link on the page at `base` leads to, as `normalise` gives it."""
    return normalise(join_link(base, link))


def loosely(url: str, encoding: str = "utf-8") -> str:
    """Equal for URLs that differ only in empty path segments, an empty query, or the `encoding` of their queries."""
    address, _, query = url.partition("?")
    text = _REFERENCE.sub(lambda number: chr(int(number[1])), unquote(query, encoding))
    return f"{re.sub('//+', '/', address)}?{text}"


def origin_of(url: str) -> UrlOrigin:
    """The origin of a URL that `normalise` gave."""
    scheme, _, authority, _ = url.split("/", 3)
    origin = _origin(scheme[:-1], authority)
    assert origin is not None
    return origin


def path_of(url: str) -> str:
    return url.removeprefix(origin_of(url).url).partition("?")[0]


def segments(url: str) -> list[str]:
    """The parts of its path."""
    return [part for part in path_of(url).split("/") if part]


def parameters(url: str) -> list[str]:
    """The parameters of its query, each as `name=value`."""
    return [pair for pair in url.partition("?")[2].split("&") if pair]


def with_param(url: str, name: str, value: object) -> str:
    """The URL with this query parameter last, in place of any that has its name."""
    pairs = [pair for pair in parameters(url) if _param_name(pair) != name]
    pairs.append(f"{_component(name)}={_component(str(value))}")
    return f"{url.partition('?')[0]}?{'&'.join(pairs)}"


def with_login_tag(url: str, tag: str) -> str:
    """Add a login tag: a placeholder in the query that says which of a host's several logins is to be sent."""
    return f"{url}&{tag}" if "?" in url else f"{url}?{tag}"


def split_login_tag(url: str) -> tuple[str, str]:
    """The URL without its login tag, which is never sent, and the tag if it has one."""
    tag = _LOGIN_TAG.search(url) if "${" in url else None
    if tag is None:
        return url, ""
    separator = tag[1] if tag[3] else ""
    return url[: tag.start()] + separator + url[tag.end() :], tag[2]


def with_login_of(page_url: str, url: str) -> str:
    """What a page leads to on its own host is asked for with the same login."""
    _, tag = split_login_tag(page_url)
    if not tag or tag in url or origin_of(url).site != origin_of(page_url).site:
        return url
    return with_login_tag(url, tag)


class CrawlScope:
    """Which URLs a crawl takes: `hosts`, `deny` and `strip_params`."""

    def __init__(self, deny: Iterable[str], strip_params: Iterable[str]) -> None:
        self.own = OwnHosts()
        self._deny = [re.compile(pattern) for pattern in deny]
        names = "|".join(fnmatch.translate(name.replace("[", "[[]")) for name in strip_params)
        self._stripped = re.compile(names) if names else None

    def owns(self, url: str) -> bool:
        return origin_of(url).site in self.own.sites

    def denies(self, url: str) -> bool:
        return any(pattern.search(url) for pattern in self._deny)

    def stripped(self, url: str) -> str:
        """The URL without the parameters in `strip_params`."""
        address, _, query = url.partition("?")
        if not self._stripped or not query:
            return url
        kept = "&".join(pair for pair in query.split("&") if not self._stripped.fullmatch(_param_name(pair)))
        return f"{address}?{kept}" if kept else address


class OwnHosts:
    """Hosts, with or without `www.`. As a container of origins, it holds those that may be told a secret."""

    def __init__(self, origins: Iterable[UrlOrigin] = ()) -> None:
        self.sites: set[str] = set()
        self._plain_http: set[str] = set()
        for origin in origins:
            self.add(origin)

    def add(self, origin: UrlOrigin) -> None:
        self.sites.add(origin.site)
        if not origin.secure:
            self._plain_http.add(origin.site)

    def __contains__(self, origin_url: object) -> bool:
        origin = origin_of(f"{origin_url}/")
        return origin.site in (self.sites if origin.secure else self._plain_http)


@lru_cache(maxsize=4096)
def _origin(scheme: str, authority: str) -> UrlOrigin | None:
    try:
        parsed = URL(f"{scheme}://{authority}")
        host, port = parsed.raw_host or "", parsed.port
        host.encode("idna")  # The resolver does this, and refuses an empty or overlong label.
    except ValueError:
        return None
    if not _HOST_NAME.fullmatch(host) or not port:
        return None
    name = f"[{host}]" if ":" in host else host
    unusual = None if port in (80, 443) else port
    return UrlOrigin(
        url=f"{scheme}://{name}" + ("" if parsed.is_default_port() else f":{port}"),
        secure=scheme == "https",
        host=host,
        port=unusual,
        site=name.removeprefix("www.") + (f":{unusual}" if unusual else ""),
    )


def _escaped(part: str) -> str:
    """Percent-encode a path or query. Existing escapes stay: a signed URL survives no other spelling."""
    if not _PLAIN.fullmatch(part):
        part = quote(part.encode(errors="surrogatepass"), safe="!$%&'()*+,/:;=?@[]")
    return _QUOTED_PLACEHOLDER.sub(r"${\1}", part) if "%7B" in part else part


def _param_name(pair: str) -> str:
    return unquote_plus(pair.partition("=")[0])


def _component(text: str) -> str:
    return _escaped(quote(text, safe="[]", errors="replace"))


def url_parts(url: str) -> set[str]:
    """The segments of its path, and its parameters."""
    return {*segments(url), *parameters(url)}
