"""Finding the secrets in a source's settings, and putting placeholders in their place."""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterator
from typing import Any
from urllib.parse import quote, unquote

from scrapeledger.fetch.scope import OwnHosts
from scrapeledger.fetch.secrets import Secrets
from scrapeledger.fetch.sensitive import (
    is_credential_name,
    is_secret_field,
    is_session_cookie,
    is_token,
    without_scheme,
)
from scrapeledger.fetch.urls import Origin, normalise, origin_of
from scrapeledger.workspace.errors import UsageError

Mistake = Callable[[str, str], UsageError]

_VARIABLE = re.compile(r"\$\{(\w+)\}", re.ASCII)
_AUTHORITY = re.compile(r"[^/?#]*//(?:([^/?#]*)@)?[^/?#]*/?")
_PARAM = re.compile(r"(?<=[?&])([^&=?]+)=([^&$]+)(?=&|$)")
_OPEN_PARAM = re.compile(r"[?&]([^&=?]+)=[^&]*$")
_HARMLESS_HEADER = re.compile(r"accept.*|content-type|cache-control|origin|referer|user-agent|x-requested-with", re.I)


class Credentials:
    """Each method takes a setting as written, and gives it in the form that may be stored."""

    def __init__(self, own: OwnHosts, mistake: Mistake) -> None:
        self.secrets = Secrets()
        self.logins: dict[str, str] = {}
        """By site, the Authorization header for a `user:password@` in a start URL."""
        self._own = own
        self._mistake = mistake
        self._audiences: defaultdict[str, OwnHosts] = defaultdict(OwnHosts)
        self._sent_to_all: set[str] = set()
        self._literals: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def url(self, key: str, written: str) -> str | None:
        """None if it is not a URL. A host is no secret, so a variable that gives one is expanded that far."""
        written = self._with_login(key, written.strip())
        real = self._expand(key, written)
        authority, plain = _AUTHORITY.match(real), normalise(real)
        if not plain or not authority:
            return None
        origin = origin_of(plain)
        if authority[1]:
            self._add_login(origin, authority[1])
        return plain if "${" not in written else self._with_variables(key, written, origin, authority.end())

    def without_secret_params(self, urls: list[str]) -> list[str]:
        """Takes all that `url` gave at once: a parameter with several values on a host tells pages apart, and stays."""
        values: defaultdict[str, defaultdict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        for url in urls:
            for param in _secret_params(url):
                values[param[1]][origin_of(url).site].add(param[2])
        labels = {}
        for name, by_site in values.items():
            differs = len(set().union(*by_site.values())) > 1
            for site in (site for site, own in by_site.items() if len(own) == 1):
                labels[name, site] = f"param.{name}.{site}" if differs else f"param.{name}"
        return [self._with_labels(url, labels) for url in urls] if labels else urls

    def header(self, name: str, written: str) -> str:
        key, credential = f"fetch.headers.{name}", is_credential_name(name)
        value = self._expand(key, written)
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise self._mistake(key, "a header's name has only letters, digits and dashes")
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise self._mistake(key, "the value holds a line break or another control character. Remove it")
        if name.lower() == "cookie":
            return "; ".join(self._cookie(key, pair.strip()) for pair in written.split(";") if pair.strip())
        self._add_variables(key, written, credential)
        if "${" in written or _HARMLESS_HEADER.fullmatch(name):
            return written
        token = without_scheme(written)
        return written.removesuffix(token) + self._literal(f"header.{name}", token, credential)

    def body(self, written: Any, name: str = "") -> Any:
        if isinstance(written, dict):
            return {field: self.body(value, field) for field, value in written.items()}
        if isinstance(written, list):
            return [self.body(value, name) for value in written]
        if not isinstance(written, str):
            return written
        credential = is_secret_field(name, self._expand("fetch.body", written))
        self._add_variables("fetch.body", written, credential)
        is_literal = credential and written and "${" not in written
        return self._literal(f"body.{name}", written, True) if is_literal else written

    def proxy(self, written: str) -> str:
        """The real address. Its login goes to no site, and is hidden wherever it is echoed."""
        real = self._expand("fetch.proxy", self._with_login("fetch.proxy", written.strip()))
        if (authority := _AUTHORITY.match(real)) and (login := authority[1]):
            self._add_basic("proxy", login, ())
        return real

    def _expand(self, key: str, written: str) -> str:
        return _VARIABLE.sub(lambda match: self._variable(key, match[1]), written) if "${" in written else written

    def _with_login(self, key: str, written: str) -> str:
        """Expand `${USER}:${PASSWORD}@` alone, escaped: a `/` or `@` in a password must not change the host."""
        if "@" not in written or not (authority := _AUTHORITY.match(written)) or not authority[1]:
            return written
        login = _VARIABLE.sub(lambda match: quote(self._variable(key, match[1]), safe=":"), authority[1])
        return written[: authority.start(1)] + login + written[authority.end(1) :]

    def _variable(self, key: str, name: str) -> str:
        if not (value := os.environ.get(name, "").strip()):
            state = "empty" if name in os.environ else "not set"
            raise self._mistake(
                key, f"the environment variable {name} is {state}. Export it, in cron's environment too"
            )
        return value

    def _add_variables(self, key: str, written: str, credential: bool) -> None:
        for name in _VARIABLE.findall(written):
            value = self._variable(key, name)
            is_secret = credential or _is_secret(name, value)
            self._sent_to_all.add(name)
            self.secrets.add(name, value, self._own, hide_echoes=is_secret)
            if is_secret and (token := without_scheme(value)) != value:
                self.secrets.add(f"{name}.token", token, self._own, hide_echoes=True)

    def _with_variables(self, key: str, written: str, origin: Origin, path_start: int) -> str:
        """The URL with `${NAME}` kept for all that a variable gives past the host."""
        path, position = "", 0
        for number, piece in enumerate(_VARIABLE.split(written)):
            value = self._variable(key, piece) if number % 2 else piece
            kept = value[max(0, path_start - position) :]
            position += len(value)
            if number % 2 and kept:
                param = _OPEN_PARAM.search(path)
                kept = self._url_variable(piece, kept, origin, param[1] if param else "", whole=kept == value)
            path += kept
        return normalise(f"{origin.url}/{path}") or origin.url

    def _url_variable(self, name: str, value: str, origin: Origin, param_name: str, *, whole: bool) -> str:
        audience = self._audiences[name]
        audience.add(origin)
        if whole:
            audience = self._own if name in self._sent_to_all else audience
            is_secret = _is_secret(name, value) or is_secret_field(param_name, value)
            return self.secrets.add(name, value, audience, hide_echoes=is_secret)
        for param in _secret_params(value):
            self._add_param(f"{name}.{param[1]}", param[2], origin)
        sent = (normalise(f"{origin.url}/{value}") or "").removeprefix(f"{origin.url}/")
        return self.secrets.add(name, value, audience, hide_echoes=is_token(value), in_url=sent)

    def _with_labels(self, url: str, labels: dict[tuple[str, str], str]) -> str:
        origin = origin_of(url)
        for param in reversed(list(_secret_params(url))):
            if label := labels.get((param[1], origin.site)):
                url = url[: param.start(2)] + self._add_param(label, param[2], origin) + url[param.end() :]
        return url

    def _add_param(self, label: str, written: str, origin: Origin) -> str:
        self._audiences[label].add(origin)
        return self.secrets.add(label, unquote(written), self._audiences[label], hide_echoes=True, in_url=written)

    def _literal(self, label: str, value: str, credential: bool) -> str:
        label = re.sub(r"[^A-Za-z0-9_.-]", "_", label)
        names = self._literals[label]
        name = names.setdefault(value, f"{label}.{len(names) + 1}" if names else label)
        return self.secrets.add(name, value, self._own, hide_echoes=credential or is_token(value))

    def _cookie(self, key: str, pair: str) -> str:
        name, equals, value = pair.partition("=")
        if "${" in pair:
            self._add_variables(key, pair, is_credential_name(name))
            self._add_sessions(self._expand(key, pair))
            return pair
        if not equals:
            return self._literal("header.Cookie", pair, True)
        return f"{name}={self._literal(f'header.Cookie.{name}', value, is_credential_name(name))}"

    def _add_sessions(self, cookies: str) -> None:
        """A variable may hold many cookies, and a page echoes one value alone."""
        for pair in cookies.split(";"):
            name, _, value = (part.strip(' "') for part in pair.partition("="))
            if is_session_cookie(name, value, guarded=True):
                self._literal(f"header.Cookie.{name}", value, True)

    def _add_login(self, origin: Origin, login: str) -> None:
        name = f"login.{len(self.logins) + 1}"
        if origin.site not in self.logins:
            self.logins[origin.site] = f"Basic {self._add_basic(name, login, OwnHosts([origin]))}"

    def _add_basic(self, name: str, login: str, origins: Container[str]) -> str:
        user, _, password = map(unquote, login.partition(":"))
        self.secrets.add(f"{name}.password", password or user, (), hide_echoes=True)
        return self.secrets.add(
            name, base64.b64encode(f"{user}:{password}".encode()).decode(), origins, hide_echoes=True
        )


def _is_secret(variable: str, value: str) -> bool:
    return is_credential_name(variable) or is_token(value)


def _secret_params(url: str) -> Iterator[re.Match[str]]:
    return (param for param in _PARAM.finditer(url) if is_secret_field(unquote(param[1]), unquote(param[2])))
