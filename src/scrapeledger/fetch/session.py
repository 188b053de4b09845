"""aiohttp, set up to do nothing behind our back: no redirects, cookies, decoding or second tries of its own."""

import asyncio
import ssl
from typing import Any

import aiohttp
import aiohttp_socks
from aiohttp.connector import Connection

from scrapeledger.fetch.addresses import AddressGuard
from scrapeledger.fetch.plan import Plan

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


def open_session(plan: Plan, guard: AddressGuard) -> aiohttp.ClientSession:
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
