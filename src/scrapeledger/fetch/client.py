"""One request and its response. Secrets go in as it leaves and come out as it returns."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote_from_bytes

import aiohttp
from multidict import CIMultiDict
from yarl import URL

from scrapeledger.archive.bodies import TooLargeError
from scrapeledger.archive.unpack import BrokenError
from scrapeledger.archive.writer import Exchange
from scrapeledger.fetch.bodies import Spool, decoded, without_secrets
from scrapeledger.fetch.cookies import HIDDEN, Cookies, without_value
from scrapeledger.fetch.plan import Plan
from scrapeledger.fetch.sensitive import is_secret_field
from scrapeledger.fetch.session import NETWORK_ERRORS, describe, may_pass
from scrapeledger.fetch.urls import Origin, origin_of, split_login_tag
from scrapeledger.page.page import Page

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
    def __init__(self, plan: Plan, session: aiohttp.ClientSession, clock: Callable[[], datetime]) -> None:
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
