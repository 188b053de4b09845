"""The guard that keeps a public site from leading us to a private address."""

import ipaddress
import socket

from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult

_NAT64 = ipaddress.IPv6Network("64:ff9b::/96")
_IPV4_COMPATIBLE = ipaddress.IPv6Network("::/96")


class AddressGuard(ThreadedResolver):
    """Sorts hosts into public and private by their first DNS answer, and holds the public ones to it."""

    def __init__(self, *, proxied: bool, written_hosts: set[str]) -> None:
        super().__init__()
        self._proxied = proxied
        self._written_hosts = written_hosts
        self._private: dict[str, bool] = {}

    async def is_private(self, host: str) -> bool:
        """Whether the host is at a private address. Raises OSError if the name cannot be resolved."""
        if host not in self._private:
            self._private.setdefault(host, await self._classify(host))
        return self._private[host]

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        """The addresses that the connector may use, so that a later answer cannot turn a public host private."""
        answers = await super().resolve(host, port, family)
        if self._private.get(host):
            return answers
        if public := [answer for answer in answers if is_public(answer["host"])]:
            return public
        raise OSError(None, "its name now points to a private address")

    async def _classify(self, host: str) -> bool:
        if address := _literal(host):
            return not is_public(address)
        if self._proxied and f".{host}".rstrip(".").endswith(".localhost"):
            return True
        if self._proxied and host in self._written_hosts:
            return False  # The proxy resolves it; asking here would tell the local network where we go.
        try:
            answers = await super().resolve(host, 0, socket.AF_UNSPEC)
        except OSError:
            if self._proxied:
                return "." not in host  # Only the proxy knows it, and a name with no dot is a local one.
            raise
        public = [is_public(answer["host"]) for answer in answers]
        if self._proxied:
            return not all(public)  # The proxy may pick any of them.
        return not any(public)


def is_public(address: str) -> bool:
    """Whether an IP address is one on the internet. An IPv6 address that wraps an IPv4 one is judged by that."""
    ip = ipaddress.ip_address(address.partition("%")[0])
    if isinstance(ip, ipaddress.IPv6Address):
        if ip in _NAT64 or ip in _IPV4_COMPATIBLE:
            ip = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF)
        elif ip.is_site_local or (ip.is_reserved and not ip.ipv4_mapped):
            return False
        else:
            ip = ip.ipv4_mapped or ip.sixtofour or ip
    return ip.is_global and not ip.is_multicast


def _literal(host: str) -> str | None:
    """The address that a host spells out, also as `127.1` or `0x7f000001`."""
    if ":" in host:
        return host
    try:
        return socket.inet_ntoa(socket.inet_aton(host.rstrip(".")))
    except OSError:
        return None
