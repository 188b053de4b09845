"""One request and its response. Secrets go in as it leaves and come out as it returns."""

import asyncio
import io
import ssl
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import quote_from_bytes

import aiohttp
import aiohttp_socks
from aiohttp import CookieJar
from aiohttp.connector import Connection
from multidict import CIMultiDict
from yarl import URL

from scrapeledger.archive.bodies import decode_body
from scrapeledger.archive.model import BrokenError, Exchange, TooLargeError
from scrapeledger.fetch.addresses import AddressGuard
from scrapeledger.fetch.plan import CrawlPlan
from scrapeledger.fetch.secrets import Echoes, is_secret_field
from scrapeledger.fetch.urls import Origin, origin_of, split_login_tag
from scrapeledger.formats.gzip import GzipError, gunzip_chunks, is_gzip
from scrapeledger.page.page import Page

CHUNK = 1 << 18
_MOST_IN_MEMORY = 1 << 20


class Spool:
    def __init__(self) -> None:
        self.file: BinaryIO = io.BytesIO()
        self.size = 0

    def write(self, data: bytes) -> None:
        self.size += len(data)
        if self.size > _MOST_IN_MEMORY and isinstance(self.file, io.BytesIO):
            data = self.file.getvalue() + data
            self.file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `close`
        self.file.write(data)

    def rewound(self) -> BinaryIO:
        self.file.seek(0)
        return self.file

    def chunks(self) -> Iterator[bytes]:
        return iter(partial(self.rewound().read, CHUNK), b"")

    def close(self) -> None:
        self.file.close()


def decoded(body: Spool, encoding: str, most_bytes: int) -> Spool:
    """Takes over `body`. Raises TooLargeError and BrokenError. Only gzip is asked for, so only gzip is streamed."""
    plain = Spool()
    try:
        if encoding.lower() == "gzip" and _is_gzip(body):
            _gunzip(body, plain, most_bytes)
        else:
            plain.write(decode_body(body.rewound().read(), [("Content-Encoding", encoding)], most_bytes))
    except BaseException:
        plain.close()
        raise
    finally:
        body.close()
    return plain


def _gunzip(body: Spool, plain: Spool, most_bytes: int) -> None:
    try:
        for chunk in gunzip_chunks(body.rewound(), allow_stray_end=True):
            plain.write(chunk)
            if plain.size > most_bytes:
                raise TooLargeError
    except GzipError as error:
        raise BrokenError("the gzip body is cut short or corrupt") from error


def without_secrets(body: Spool, echoes: Echoes, most_bytes: int) -> Spool:
    """Takes over `body`. A gzip file that holds a secret, such as a sitemap, is kept unpacked."""
    if not echoes.longest:
        return body
    with closing(Spool()) as unpacked, suppress(BrokenError, TooLargeError):
        if _is_gzip(body):
            _gunzip(body, unpacked, most_bytes)
        if _holds_secret(unpacked, echoes):
            body.close()
            return _hidden(unpacked, echoes)
    with closing(body):
        return _hidden(body, echoes)


def _holds_secret(body: Spool, echoes: Echoes) -> bool:
    held = b""
    for chunk in body.chunks():
        if echoes.hide(held + chunk) != held + chunk:
            return True
        held = chunk[-echoes.longest :]
    return False


def _hidden(body: Spool, echoes: Echoes) -> Spool:
    """The end of each chunk is read again with the next, since a secret may span the two."""
    clean, held = Spool(), b""
    for chunk in body.chunks():
        hidden = echoes.hide(held + chunk, more_follows=True)
        clean.write(hidden[: -echoes.longest])
        held = hidden[-echoes.longest :]
    clean.write(echoes.hide(held))
    return clean


def _is_gzip(body: Spool) -> bool:
    return is_gzip(body.rewound().read(2))


HIDDEN = "[hidden]"


class Cookies:
    """Stricter than a browser: a cookie stays on its port, and one set over https is never sent over http."""

    def __init__(self) -> None:
        self._jars: defaultdict[tuple[bool, int | None], CookieJar] = defaultdict(
            lambda: CookieJar(unsafe=True, quote_cookie=False)
        )

    def for_request(self, origin: Origin, url: URL) -> dict[str, str]:
        jar = self._jars.get((origin.secure, origin.port))
        return {} if jar is None else {name: cookie.coded_value for name, cookie in jar.filter_cookies(url).items()}

    def keep(self, origin: Origin, url: URL, headers: Sequence[str]) -> None:
        for secure in {origin.secure, True}:
            self._jars[secure, origin.port].update_cookies_from_headers(headers, url)


def without_value(set_cookie: bytes) -> bytes:
    pair, semicolon, attributes = set_cookie.partition(b";")
    return pair[: pair.find(b"=") + 1] + HIDDEN.encode() + semicolon + attributes


MOST_HEADER_BYTES = 1 << 17
MOST_HEADERS = 500
# Shorter than servers keep an idle connection, so that few requests meet one that is being closed.
_KEEPALIVE_SECONDS = 4

NETWORK_ERRORS = (
    aiohttp.ClientError,
    aiohttp.http.HttpProcessingError,
    aiohttp_socks.ProxyError,
    aiohttp_socks.ProxyConnectionError,
    aiohttp_socks.ProxyTimeoutError,
    asyncio.IncompleteReadError,
    TimeoutError,
)


class AddressedResponse(aiohttp.ClientResponse):
    """The connection is gone by the time that a small response is handed over, so its address is noted early."""

    ip: str | None = None

    async def start(self, connection: Connection) -> aiohttp.ClientResponse:
        if connection.transport and (peer := connection.transport.get_extra_info("peername")):
            self.ip = peer[0]
        return await super().start(connection)


def open_session(plan: CrawlPlan, guard: AddressGuard) -> aiohttp.ClientSession:
    # aiohttp's own context is made on import, and would miss a later SSL_CERT_FILE.
    options: dict[str, Any] = {"ssl": ssl.create_default_context(), "limit": 0, "keepalive_timeout": _KEEPALIVE_SECONDS}
    http_proxy = None
    if plan.proxy is None:
        connector = aiohttp.TCPConnector(resolver=guard, ttl_dns_cache=300, **options)
    elif plan.proxy.scheme.startswith("socks"):
        address = str(plan.proxy).replace("socks5h:", "socks5:", 1)
        connector = aiohttp_socks.ProxyConnector.from_url(address, **options)
    else:
        connector, http_proxy = aiohttp.TCPConnector(**options), plan.proxy
    session = aiohttp.ClientSession(
        connector=connector,
        proxy=http_proxy,
        response_class=AddressedResponse,
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
        timeout=aiohttp.ClientTimeout(),
        max_line_size=MOST_HEADER_BYTES,
        max_field_size=MOST_HEADER_BYTES,
        max_headers=MOST_HEADERS,
    )
    # A second try must wait its turn and be recorded. There is no public switch.
    session._retry_connection = False
    return session


def may_pass(error: Exception) -> bool:
    return not isinstance(error, aiohttp.InvalidURL) and not isinstance(_tls_error(error), ssl.SSLCertVerificationError)


def _tls_error(error: BaseException) -> ssl.SSLError | None:
    """aiohttp wraps it in one way for a direct connection, and in another for one through SOCKS."""
    return error.__cause__ if isinstance(error.__cause__, ssl.SSLError) else None


def describe(error: Exception, timeout: float) -> str:
    """Why a request failed. The errors' own texts hold URLs and proxy passwords, so they are not used whole."""
    match _tls_error(error) or error:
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


_PRINTABLE = bytes(range(0x21, 0x7F))
_COOKIE_HEADERS = ("set-cookie", "set-cookie2")


class SizeLimit(NamedTuple):
    name: str
    megabytes: int


@dataclass(slots=True)
class Hop:
    """What is sent to one URL."""

    url: str
    method: str = "GET"
    body: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)


@dataclass(slots=True)
class Answer:
    """A response without its secrets, or the reason why there is none."""

    url: str
    started_at: datetime
    request_head: bytes = b""
    request_body: bytes = b""
    status: int | None = None
    reason: str = ""
    http_version: str = "HTTP/1.1"
    headers: list[tuple[bytes, bytes]] = field(default_factory=list)
    issued: dict[str, str] = field(default_factory=dict)
    """The tokens that are masked in `headers`, for a rendered page's scripts. They are never stored."""
    body: Spool = field(default_factory=Spool)
    ip: str | None = None
    failure: str | None = None
    truncated: str | None = None
    transient: bool = False
    """The failure may pass, so another try is worth making."""
    private: bool = False
    redirects: tuple[str, ...] = ()
    rendered: bytes | None = None

    def header(self, name: bytes) -> str:
        return next((value.decode("latin-1") for key, value in self.headers if key.lower() == name), "")

    @property
    def location(self) -> str:
        """Whatever its encoding, the same bytes go back to the site."""
        return quote_from_bytes(self.header(b"location").encode("latin-1"), safe=_PRINTABLE)

    def exchange(self) -> Exchange:
        return Exchange(
            url=self.url,
            started_at=self.started_at,
            request_head=self.request_head,
            request_body=self.request_body,
            status=self.status,
            reason=self.reason,
            http_version=self.http_version,
            headers=self.headers,
            body=self.body.rewound(),
            ip=self.ip,
            failure=self.failure,
            truncated=self.truncated,
            rendered=self.rendered,
        )

    def page(self) -> Page:
        assert self.status is not None
        if self.rendered is not None:
            return Page(self.url, self.status, [("Content-Type", "text/html; charset=utf-8")], self.rendered)
        headers = [(name.decode("latin-1"), value.decode("latin-1")) for name, value in self.headers]
        return Page(self.url, self.status, headers, self.body.rewound().read())


class Client:
    def __init__(self, plan: CrawlPlan, session: aiohttp.ClientSession, clock: Callable[[], datetime]) -> None:
        self._plan = plan
        self._secrets = plan.secrets
        self._session = session
        self._clock = clock
        self._cookies = Cookies()
        self._usual_headers = {"User-Agent": plan.user_agent, "Accept": "*/*", "Accept-Encoding": "gzip"}

    def refusal(self, url: str, why: str, *, transient: bool = False) -> Answer:
        """For a URL that was not asked for."""
        return Answer(url, self._clock(), failure=why, transient=transient)

    async def send(self, hop: Hop, limit: SizeLimit) -> Answer:
        most_bytes = limit.megabytes * 1_000_000
        origin = origin_of(hop.url)
        url = URL(self._secrets.reveal_in_url(split_login_tag(hop.url)[0], origin.url), encoded=True)
        stored, sent = self._headers(hop, origin, url)
        body = None if hop.body is None else self._secrets.reveal_in_json(hop.body, origin.url).encode()
        answer = Answer(hop.url, self._clock(), _head(hop, origin, stored), (hop.body or "").encode())
        try:
            async with asyncio.timeout(self._plan.settings.timeout):
                response = await self._session.request(hop.method, url, headers=sent, data=body, allow_redirects=False)
                try:
                    self._read_head(response, answer, origin)
                    await _read_body(response, answer.body, most_bytes)
                finally:
                    response.release()
            if encodings := response.headers.getall("Content-Encoding", None):
                answer.body = decoded(answer.body, ",".join(encodings), most_bytes)
        except NETWORK_ERRORS as error:
            self._fail(answer, describe(error, self._plan.settings.timeout), _why_cut(error))
            answer.transient = may_pass(error)
        except BrokenError as error:
            self._fail(answer, str(error), "unspecified")
            answer.transient = True
        except TooLargeError:
            self._fail(answer, f"the body is larger than {limit.name} ({limit.megabytes} MB)", "length")
        answer.body = without_secrets(answer.body, self._secrets.echoes(hop.url), most_bytes)
        return answer

    def _headers(self, hop: Hop, origin: Origin, url: URL) -> tuple[CIMultiDict[str], CIMultiDict[str]]:
        """As they are stored, and as they are sent."""
        stored = CIMultiDict(self._usual_headers)
        if hop.body is not None:
            stored["Content-Type"] = "application/json"
        if origin.url in self._plan.scope.own:
            if login := split_login_tag(hop.url)[1] or self._plan.logins.get(origin.site):
                stored["Authorization"] = f"Basic {login}"
            stored.update(self._plan.headers)
        stored.update(hop.headers)
        sent = CIMultiDict((name, self._secrets.reveal(value, origin.url)) for name, value in stored.items())
        stored.update({name: HIDDEN for name, value in hop.headers.items() if is_secret_field(name, value)})
        if cookies := self._cookies.for_request(origin, url):
            configured = {pair.partition("=")[0].strip() for pair in sent.get("Cookie", "").split(";")}
            names = [name for name in cookies if name not in configured]
            stored["Cookie"] = "; ".join([*stored.getall("Cookie", []), *(f"{name}={HIDDEN}" for name in names)])
            sent["Cookie"] = "; ".join([*sent.getall("Cookie", []), *(f"{name}={cookies[name]}" for name in names)])
        return stored, sent

    def _read_head(self, response: aiohttp.ClientResponse, answer: Answer, origin: Origin) -> None:
        if set_cookies := response.headers.getall("Set-Cookie", None):
            self._cookies.keep(origin, response.url, set_cookies)
        answer.status = response.status
        answer.reason = self._secrets.hide(response.reason or "", answer.url)
        answer.http_version = "HTTP/{}.{}".format(*response.version or (1, 1))
        answer.ip = None if self._plan.proxy else getattr(response, "ip", None)
        echoes = self._secrets.echoes(answer.url)
        for name, raw in response.raw_headers:
            value = echoes.hide(raw)
            field_name, text = name.decode("latin-1").lower(), value.decode("latin-1")
            if field_name in _COOKIE_HEADERS:
                value = without_value(value)
            elif is_secret_field(name.decode("latin-1"), text):
                answer.issued[field_name] = text
                value = HIDDEN.encode()
            answer.headers.append((name, value))

    def _fail(self, answer: Answer, why: str, truncated: str) -> None:
        """No part of the body is kept: it may be still compressed, or end in half a secret."""
        answer.failure = self._secrets.hide(why, answer.url)
        answer.truncated = None if answer.status is None else truncated
        answer.body.close()
        answer.body = Spool()


async def _read_body(response: aiohttp.ClientResponse, body: Spool, most_bytes: int) -> None:
    while data := await response.content.readany():
        body.write(data)
        if body.size > most_bytes:
            raise TooLargeError


def _why_cut(error: Exception) -> str:
    return "time" if isinstance(error, TimeoutError) else "disconnect"


def _head(hop: Hop, origin: Origin, headers: CIMultiDict[str]) -> bytes:
    lines = [f"{hop.method} {split_login_tag(hop.url)[0].removeprefix(origin.url)} HTTP/1.1"]
    if "Host" not in headers:
        lines.append(f"Host: {origin.url.partition('//')[2]}")
    lines += [f"{name}: {value}" for name, value in headers.items()]
    if hop.body is not None:
        lines.append(f"Content-Length: {len(hop.body.encode())}")
    return "\r\n".join([*lines, "", ""]).encode()
