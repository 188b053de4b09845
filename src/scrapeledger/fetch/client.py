"""The HTTP client, which sends one request and reads its response.

Secrets are filled in as the request leaves, and are removed from the headers and the body that come back.
"""

import asyncio
import io
import os
import re
import ssl
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, BinaryIO, Literal, cast
from urllib.parse import quote_from_bytes

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from scrapeledger.archive.bodies import check_ending, decode_body, has_marked_end
from scrapeledger.archive.model import GONE_STATUSES, BrokenError, Exchange, TooLargeError
from scrapeledger.fetch.addresses import AddressGuard
from scrapeledger.fetch.cookies import CookieJar, names_in
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.secrets import SHORTEST_ECHO, Echoes, has_credential_name
from scrapeledger.fetch.urls import UrlOrigin, origin_of, split_login_tag
from scrapeledger.formats.gzip import GzipError, gunzip_chunks, is_gzip
from scrapeledger.page.block_pages import with_words
from scrapeledger.page.page import Page

CHUNK = 1 << 18
_MOST_IN_MEMORY = 1 << 20
_HIDDEN = "[hidden]"
_BYTE_MARK = "\uffff" + os.urandom(8).hex()
"""Stands for a byte that is not UTF-8. It is random, so that no site can use it to put a line break in a request."""
_PRINTABLE = bytes(range(0x21, 0x7F))
_COOKIE_HEADERS = ("set-cookie", "set-cookie2")
_MOST_HEADER_BYTES = 1 << 17
_MOST_HEADERS = 500
# Shorter than servers keep an idle connection, so that few requests meet one that is being closed.
_KEEPALIVE_SECONDS = 4
_LOADING_CERTIFICATES = threading.Lock()

_NETWORK_ERRORS = (
    aiohttp.ClientError,
    aiohttp.http.HttpProcessingError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
    asyncio.IncompleteReadError,
    TimeoutError,
)


@dataclass(slots=True)
class Hop:
    """One HTTP request. A page that redirects takes several."""

    url: str
    method: str = "GET"
    body: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)
    purpose: Literal["page", "sitemap", "robots", "script", "step"] = "page"
    """A step's exchange is never stored, so it keeps its secrets for the step to read."""
    may_be_private: bool = False
    charset: str = "utf-8"
    step_url: str = ""
    """For a step, the URL that the user wrote. Its host is trusted with the step's fields."""


@dataclass(kw_only=True)
class LiveExchange(Exchange):
    """An exchange during the crawl: what the archive keeps of it, and what only the crawl needs to know."""

    body: BinaryIO = field(default_factory=io.BytesIO)
    issued: dict[str, str] = field(default_factory=dict)
    """The tokens that are masked in `headers`, for a rendered page's scripts. They are never stored."""
    transient: bool = False
    """The failure may pass, so another try is worth making."""
    private: bool = False
    """The host is at a private address."""
    redirects: tuple[str, ...] = ()
    """The URLs that led here."""
    moved: bool = False
    """There were redirects, and each was permanent."""
    script_was_refused: bool = False
    """An own host answered 401 to a request by one of the page's scripts."""
    signed_out: bool = False
    """It has failed because there is no session."""

    def header(self, name: bytes) -> str:
        """A response header by its name in lower case, or "" if there is none."""
        return next((value.decode("latin-1") for key, value in self.headers if key.lower() == name), "")

    @property
    def location(self) -> str:
        """Where it redirects to. Whatever its encoding, the same bytes go back to the site."""
        return quote_from_bytes(self.header(b"location").encode("latin-1"), safe=_PRINTABLE)

    @property
    def problem(self) -> str | None:
        """Why it gives neither the page nor the news that the page is gone."""
        if self.failure or (self.status or 0) < 300 or self.status in (304, *GONE_STATUSES):
            return self.failure
        return with_words(f"status {self.status}", self.page())

    def read_body(self, most_bytes: int = -1) -> bytes:
        return _rewound(self.body).read(most_bytes)

    def body_size(self) -> int:
        return self.body.seek(0, io.SEEK_END)

    def response(self) -> Page:
        """The response as it came. There must be one."""
        assert self.status is not None
        headers = [(name.decode("latin-1"), _header_text(value)) for name, value in self.headers]
        return Page(self.url, self.status, headers, self.read_body())

    def page(self) -> Page:
        """What rules see: the rendered document, or else the response."""
        if self.rendered is None or self.status is None:
            return self.response()
        return Page(self.url, self.status, [("Content-Type", self.rendered_type)], self.rendered)


class Client:
    """Sends the requests of one crawl, and keeps its cookies. It follows no redirect and tries nothing twice."""

    def __init__(
        self, plan: CrawlPlan, session: aiohttp.ClientSession, guard: AddressGuard, clock: Callable[[], datetime]
    ) -> None:
        self.guard = guard
        self._plan = plan
        self._secrets = plan.secrets
        self._session = session
        self._clock = clock
        self.cookies = CookieJar()
        self._usual_headers = {"User-Agent": plan.user_agent, "Accept": "*/*", "Accept-Encoding": "gzip"}
        pages = plan.settings.pages
        self._cursor_header = pages.header.lower() if pages and pages.header else None
        """The header that holds the paging cursor. It is never hidden: it shows in the next page's URL anyway."""

    async def send(self, hop: Hop) -> LiveExchange:
        """Make one request. Whatever goes wrong on the network is the exchange's `failure`, and is not raised."""
        limit = "sitemap_mb" if hop.purpose == "sitemap" else "body_mb"
        megabytes = getattr(self._plan.limits, limit)
        most_bytes = megabytes * 1_000_000
        is_step = hop.purpose == "step"
        origin = origin_of(hop.url)
        url = _as_sent(self._secrets.reveal_in_url(split_login_tag(hop.url)[0], origin.url))
        stored, sent = self._headers(hop, origin, url)
        exchange = LiveExchange(url=hop.url, started_at=self._clock(), request_head=_request_head(hop, origin, stored))
        data = None
        if hop.body is not None:
            exchange.request_body = hop.body.encode()
            data = self._secrets.reveal_in_body(hop.body, origin.url, sent["Content-Type"].lower(), hop.charset)
        try:
            async with (
                asyncio.timeout(self._plan.settings.timeout),
                self._session.request(hop.method, url, headers=sent, data=data, allow_redirects=False) as response,
            ):
                self._read_head(response, exchange, origin, is_step=is_step)
                body = await _read_body(response, most_bytes)
            if encodings := response.headers.getall("Content-Encoding", None):
                body = _decoded(body, ",".join(encodings), most_bytes)
            if response.status == 200 and "Content-Length" not in response.headers:
                headers = list(response.headers.items())
                if not has_marked_end(headers):
                    check_ending(_rewound(body).read(), headers)
        except _NETWORK_ERRORS as error:
            # aiohttp wraps a TLS error in one way for a direct connection, and in another for one through SOCKS.
            cause = error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else error
            truncated = "time" if isinstance(error, TimeoutError) else "disconnect"
            self._fail(exchange, _describe(cause, self._plan.settings.timeout), truncated)
            exchange.transient = not isinstance(cause, aiohttp.InvalidURL | ssl.SSLCertVerificationError)
        except BrokenError as error:
            self._fail(exchange, str(error), "unspecified")
            exchange.transient = True
        except TooLargeError:
            self._fail(exchange, f"the body is larger than limits.{limit} ({megabytes} MB)", "length")
        else:
            # Only a whole body is kept: a part may be still compressed, or end in half a secret.
            exchange.body = body if is_step else _without_secrets(body, self._secrets.echoes(hop.url), most_bytes)
        return exchange

    def not_sent(self, url: str, why: str, *, transient: bool = False) -> LiveExchange:
        """The record of a URL that was not asked for."""
        return LiveExchange(url=url, started_at=self._clock(), request_head=b"", failure=why, transient=transient)

    def _fail(self, exchange: LiveExchange, why: str, truncated: str) -> None:
        exchange.failure = self._secrets.hide(why, exchange.url)
        if exchange.status is not None:
            exchange.truncated = truncated

    def _headers(self, hop: Hop, origin: UrlOrigin, url: URL) -> tuple[CIMultiDict[str], CIMultiDict[str]]:
        """The request's headers twice: as they are stored, and as they are sent."""
        stored = CIMultiDict(self._usual_headers)
        if hop.body is not None:
            stored["Content-Type"] = "application/json"
        if origin.url in self._plan.scope.own:
            if login := split_login_tag(hop.url)[1] or self._plan.logins.get(origin.site):
                stored["Authorization"] = f"Basic {login}"
            stored.update(self._plan.available_headers())
        stored.update(hop.headers)
        sent = stored.copy()
        if self._secrets:
            sent = CIMultiDict((name, self._secrets.reveal(value, origin.url)) for name, value in stored.items())
        cookies = self.cookies.for_request(origin, _path_of(url))
        if cookies and "Cookie" in sent:
            configured = names_in(sent["Cookie"])
            cookies = [pair for pair in cookies if pair.partition("=")[0] not in configured]
        for name, value in hop.headers.items():
            # A script may copy a cookie into a header of any name.
            if has_credential_name(name) or any(_shows_cookie(value, pair) for pair in cookies):
                stored[name] = _HIDDEN
        if cookies:
            names = (pair[: pair.find("=") + 1].encode(errors="replace").decode() for pair in cookies)
            stored["Cookie"] = "; ".join([*stored.getall("Cookie", []), *(name + _HIDDEN for name in names)])
            sent["Cookie"] = _sendable("; ".join([*sent.getall("Cookie", []), *cookies]))
        return stored, sent

    def _read_head(
        self, response: aiohttp.ClientResponse, exchange: LiveExchange, origin: UrlOrigin, *, is_step: bool
    ) -> None:
        if set_cookies := response.headers.getall("Set-Cookie", None):
            self.cookies.receive(origin, _path_of(response.url), set_cookies)
            for set_cookie in set_cookies:
                self._plan.credentials.hide_cookie(set_cookie, in_step=is_step)
        exchange.status = response.status
        exchange.reason = self._secrets.hide(response.reason or "", exchange.url)
        exchange.http_version = "HTTP/{}.{}".format(*response.version or (1, 1))
        exchange.ip = None if self._plan.proxy else getattr(response, "ip", None)
        exchange.headers = list(response.raw_headers)
        if is_step:
            return
        if echoes := self._secrets.echoes(exchange.url):
            exchange.headers = [(name, echoes.hide(value)) for name, value in exchange.headers]
        for number, (name, value) in enumerate(exchange.headers):
            header = name.decode("latin-1")
            if not has_credential_name(header):
                continue
            if header.lower() in _COOKIE_HEADERS:
                exchange.headers[number] = (name, _without_value(value))
            elif header.lower() != self._cursor_header and not header.lower().startswith("access-control-"):
                exchange.issued[header.lower()] = value.decode("latin-1")
                exchange.headers[number] = (name, _HIDDEN.encode())


@asynccontextmanager
async def open_client(plan: CrawlPlan, clock: Callable[[], datetime]) -> AsyncIterator[Client]:
    """A client whose connections last for the block. Without a proxy, the address guard resolves its hosts."""
    guard = AddressGuard(proxied=plan.proxy is not None, written_hosts=plan.written_hosts)
    options: dict[str, Any] = {"ssl": _tls_context(), "limit": 0, "keepalive_timeout": _KEEPALIVE_SECONDS}
    http_proxy = None
    if plan.proxy is None:
        connector = aiohttp.TCPConnector(resolver=guard, ttl_dns_cache=300, **options)
    elif plan.proxy.scheme.startswith("socks"):
        address = str(plan.proxy).replace("socks5h:", "socks5:", 1)
        connector = aiohttp_socks.ProxyConnector.from_url(address, **options)
    else:
        connector = aiohttp.TCPConnector(**options)
        http_proxy = plan.proxy
    async with aiohttp.ClientSession(
        connector=connector,
        proxy=http_proxy,
        response_class=_AddressedResponse,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        timeout=aiohttp.ClientTimeout(),
        max_line_size=_MOST_HEADER_BYTES,
        max_field_size=_MOST_HEADER_BYTES,
        max_headers=_MOST_HEADERS,
    ) as session:
        # A second try must wait its turn and be recorded. There is no public switch.
        session._retry_connection = False
        yield Client(plan, session, guard, clock)


def _tls_context() -> ssl.SSLContext:
    """The TLS settings. aiohttp makes its own on import, and so would miss an SSL_CERT_FILE that is set later."""
    paths = ssl.get_default_verify_paths()
    changed_at = Path(paths.cafile).stat().st_mtime_ns if paths.cafile else 0
    with _LOADING_CERTIFICATES:
        return _tls_context_for(paths, changed_at)


@lru_cache(maxsize=1)
def _tls_context_for(_paths: ssl.DefaultVerifyPaths, _changed_at: int) -> ssl.SSLContext:
    """Cached until the certificates change, since reading them takes longer than a small crawl does."""
    return ssl.create_default_context()


class _AddressedResponse(aiohttp.ClientResponse):
    """A response that knows the server's IP address. By the time a small one is handed over, its connection is gone."""

    ip: str | None = None

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        if connection.transport and (peer := connection.transport.get_extra_info("peername")):
            self.ip = peer[0]
        return await super().start(connection)


def _request_head(hop: Hop, origin: UrlOrigin, headers: CIMultiDict[str]) -> bytes:
    """The request as it is stored, up to its body."""
    lines = [f"{hop.method} {split_login_tag(hop.url)[0].removeprefix(origin.url)} HTTP/1.1"]
    if "Host" not in headers:
        lines.append(f"Host: {origin.url.partition('//')[2]}")
    lines += [f"{name}: {value}" for name, value in headers.items()]
    if hop.body is not None:
        lines.append(f"Content-Length: {len(hop.body.encode())}")
    return "\r\n".join([*lines, "", ""]).encode()


def _as_sent(url: str) -> URL:
    """The URL for aiohttp. yarl would drop a `?` with nothing after it, unless that is made part of the path."""
    parsed = URL(url, encoded=True)
    if url.endswith("?") and not parsed.raw_query_string:
        return parsed.with_path(f"{parsed.raw_path}?", encoded=True)
    return parsed


def _path_of(url: URL) -> str:
    return url.raw_path.removesuffix("?")


def _shows_cookie(text: str, pair: str) -> bool:
    """Whether `text` holds the cookie. A short value may be there by chance, so it counts only with its name."""
    value = pair.partition("=")[2]
    return pair in text or (len(value) >= SHORTEST_ECHO and value in text)


def _sendable(header: str) -> str:
    """The header with a mark for each byte that is not UTF-8, which aiohttp would drop."""
    if header.isascii():
        return header
    _send_marked_bytes()
    return re.sub("[\udc80-\udcff]", lambda byte: f"{_BYTE_MARK}{ord(byte[0]) & 0xFF:x}", header)


@cache
def _send_marked_bytes() -> None:
    """Patch aiohttp to send the marked bytes as they are. It has no public way to write anything but UTF-8."""
    serialize = aiohttp.http_writer._serialize_headers
    marked = re.compile(_BYTE_MARK.encode() + b"(..)")
    aiohttp.http_writer._serialize_headers = lambda status_line, headers: marked.sub(
        lambda byte: bytes.fromhex(byte[1].decode()), serialize(status_line, headers)
    )


def _header_text(raw: bytes) -> str:
    """Decode a header as the archive's reader does, so that a fresh page and a stored one lead to the same URL."""
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("latin-1")


def _without_value(set_cookie: bytes) -> bytes:
    pair, semicolon, attributes = set_cookie.partition(b";")
    return pair[: pair.find(b"=") + 1] + _HIDDEN.encode() + semicolon + attributes


def _describe(error: Exception, timeout: float) -> str:
    """Why a request failed. The errors' own texts hold URLs and proxy passwords, so they are not used whole."""
    match error:
        case ssl.SSLCertVerificationError(verify_message=message):
            return f"bad TLS certificate: {message}"
        case ssl.SSLError() as cause:
            return f"TLS failed: {getattr(cause, 'reason', None) or cause.strerror}"
        case aiohttp.ClientHttpProxyError(status=status):
            return f"the proxy refused with status {status}"
        case aiohttp.ClientProxyConnectionError() | aiohttp_socks.ProxyConnectionError():
            return "cannot connect to the proxy"
        case aiohttp_socks.ProxyError():
            return f"the proxy refused: {error}"
        case TimeoutError() | aiohttp_socks.ProxyTimeoutError():
            return f"no whole answer in {timeout:g} s (fetch.timeout)"
        case aiohttp.ClientConnectorError(os_error=cause):
            return f"cannot connect: {'refused' if isinstance(cause, ConnectionRefusedError) else cause.strerror}"
        case aiohttp.ClientResponseError(message=message):
            return f"the answer is not valid HTTP: {message.strip().partition(':')[0][:80]}"
        case aiohttp.InvalidURL():
            return "the URL is not valid"
        case aiohttp.ClientPayloadError() | aiohttp.http.HttpProcessingError():
            return "the response was cut short"
        case _:
            return "the connection was lost"


class _Spool(tempfile.SpooledTemporaryFile[bytes]):
    """A body, on disk once it is large. It goes with its last reference, so nobody has to close it."""

    def __del__(self) -> None:
        self.close()


def _new_body() -> BinaryIO:
    return cast(BinaryIO, _Spool(_MOST_IN_MEMORY))


async def _read_body(response: aiohttp.ClientResponse, most_bytes: int) -> BinaryIO:
    """Read a whole body. Most are small, and are spared the cost of a temporary file."""
    chunks = []
    size = 0
    spool = None
    while chunk := await response.content.readany():
        chunks.append(chunk)
        size += len(chunk)
        if size > most_bytes:
            raise TooLargeError
        if size > _MOST_IN_MEMORY:
            spool = spool or _new_body()
            spool.writelines(chunks)
            chunks.clear()
    return spool or io.BytesIO(b"".join(chunks))


def _decoded(body: BinaryIO, encoding: str, most_bytes: int) -> BinaryIO:
    """Decompress a body, or raise TooLargeError or BrokenError. Only gzip is asked for, so only gzip is streamed."""
    if encoding.lower() == "gzip" and _is_gzip(body):
        return _gunzipped(body, most_bytes)
    return io.BytesIO(decode_body(_rewound(body).read(), [("Content-Encoding", encoding)], most_bytes))


def _gunzipped(body: BinaryIO, most_bytes: int) -> BinaryIO:
    plain = _new_body()
    try:
        for chunk in gunzip_chunks(_rewound(body), allow_stray_end=True):
            plain.write(chunk)
            if plain.tell() > most_bytes:
                raise TooLargeError
    except GzipError as error:
        raise BrokenError("the gzip body is cut short or corrupt") from error
    return plain


def _without_secrets(body: BinaryIO, echoes: Echoes, most_bytes: int) -> BinaryIO:
    """The body with placeholders for its secrets. A gzip file that holds one, such as a sitemap, is unpacked."""
    if not echoes:
        return body
    if _is_gzip(body):
        with suppress(BrokenError, TooLargeError):
            unpacked = _gunzipped(body, most_bytes)
            if echoes.are_in(_chunks(unpacked)):
                body = unpacked
    clean = _new_body()
    for chunk in echoes.hide_in_chunks(_chunks(body)):
        clean.write(chunk)  # `writelines` would hold them all in memory first.
    return clean


def _is_gzip(body: BinaryIO) -> bool:
    return is_gzip(_rewound(body).read(2))


def _chunks(body: BinaryIO) -> Iterator[bytes]:
    return iter(partial(_rewound(body).read, CHUNK), b"")


def _rewound(body: BinaryIO) -> BinaryIO:
    body.seek(0)
    return body
