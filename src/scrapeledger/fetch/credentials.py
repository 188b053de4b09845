"""Finding the secrets in a source's settings, and putting placeholders in their place."""

import base64
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

from scrapeledger.errors import UsageError
from scrapeledger.fetch.secrets import Secrets, has_credential_name, is_secret, looks_random, usable_name
from scrapeledger.fetch.urls import (
    PLACEHOLDER,
    OwnHosts,
    UrlOrigin,
    normalise,
    origin_of,
    split_login_tag,
    with_login_tag,
)

Mistake = Callable[[str, str], UsageError]
"""Makes the error for a key of the source file, and its problem."""

_VARIABLE = re.compile(r"\$\{(\w+)\}", re.ASCII)
_AUTHORITY = re.compile(r"[^/?#]*//(?:([^/?#]*)@)?[^/?#]*/?")
_UP_TO_PATH = re.compile(r"^(?:[^/?#]*//)?[^/?#]*")
_PARAM = re.compile(r"(?<=[?&])([^&=?]+)=((?:(?!\$\{)[^&])+)(?=&|$)")
_OPEN_PARAM = re.compile(r"[?&]([^&=?]+)=[^&]*$")
_SCHEME = re.compile(r"^[A-Za-z]+ +(?=\S+$)")
_HARMLESS_HEADER = re.compile(r"accept.*|content-type|cache-control|origin|referer|user-agent|x-requested-with", re.I)
_UUID = re.compile(r"[a-f\d]{8}(-[a-f\d]{4}){3}-[a-f\d]{12}", re.IGNORECASE)
_NOT_YET_KEPT = "0"
"""Takes the place of a step's variable while the settings are checked."""


@dataclass(frozen=True)
class _AllowedHosts:
    """Where a secret may be sent: the source's own hosts, and those of the steps that name it."""

    own: OwnHosts
    of_steps: OwnHosts

    def __contains__(self, origin_url: object) -> bool:
        return origin_url in self.own or origin_url in self.of_steps


class Credentials:
    """The secrets of one source's settings.

    Each public method takes a setting as written, keeps its secrets, and gives the form that may be stored.
    """

    def __init__(self, own: OwnHosts, mistake: Mistake) -> None:
        self.secrets = Secrets()
        self.logins: dict[str, str] = {}
        """By site, the placeholder for the `user:password@` of the URLs that have no login tag."""
        self._tagged: dict[str, str] = {}
        """By login tag, its `user:password`."""
        self._own = own
        self._mistake = mistake
        self._url_hosts: defaultdict[str, OwnHosts] = defaultdict(OwnHosts)
        """By a URL's variable, parameter value or login tag, the hosts that it was written for."""
        self._sent_to_all: set[str] = set()
        """The variables in headers and the body, which go to all of the source's hosts."""
        self._literals: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """By label, the name of each value that is written out in the source file."""
        self._step_hosts: defaultdict[str, OwnHosts] = defaultdict(OwnHosts)
        """By a secret's name, the hosts of the steps that send it."""
        self._kept: dict[str, set[str]] = {}
        """By each variable that a step defines, the headers and fields that it goes into."""
        self._step_cookies: set[str] = set()

    def expect(self, names: Iterable[str]) -> None:
        """Take these variables from the steps, and not from the environment."""
        self._kept |= {name: set() for name in names}

    def pending_in(self, text: str) -> list[str]:
        """The variables in `text` that a step has yet to define."""
        if not self._kept:
            return []
        names = (name for name in _VARIABLE.findall(text) if name in self._kept)
        return [name for name in names if not self.secrets.named_in(f"${{{name}}}")]

    def keep(self, name: str, value: str) -> None:
        """Define a variable from a step's answer."""
        token = _without_scheme(value)
        is_hidden = any(is_secret(each, token) for each in (name, *self._kept[name]))
        self.secrets.add(name, value, self._allowed_hosts(name), hide_echoes=is_hidden, is_issued=True)
        if is_hidden and token != value:
            self.secrets.add(f"{name}.token", token, self._allowed_hosts(name), is_issued=True)

    def forget_kept(self) -> None:
        """Leave the steps' variables undefined, as they were before the first step."""
        for name in self._kept:
            self.secrets.withdraw(name)

    def hide_token(self, field: str, value: str) -> None:
        """Hide a token that a step was given and does not keep, such as a refresh token."""
        if has_credential_name(field) and is_secret(field, value):
            self.secrets.add(f"setup.{field}", value, self._own, is_issued=True)

    def hide_cookie(self, set_cookie: str, *, in_step: bool) -> None:
        """Hide a session's cookie: one that a step was given, or a later one of its name."""
        name, _, value = (part.strip(' "') for part in set_cookie.partition(";")[0].partition("="))
        if in_step:
            self._step_cookies.add(name)
        if name in self._step_cookies and is_secret(name, unquote(value)):
            for spelling in (value, unquote(value)):
                self.secrets.add(f"cookie.{name}", spelling, self._own, in_url=quote(value, "%"), is_issued=True)

    def hide_password(self, stored: str) -> None:
        """Hide what goes into a password field, whatever its variable is called."""
        named = self.secrets.named_in(stored)
        for name, secret in named:
            self.secrets.add(name, secret.value, secret.origins, is_issued=secret.is_issued)
        if "${" not in stored:
            self.secrets.add("setup.password", stored, ())

    def step_url(self, url: str) -> tuple[str, str]:
        """A step's URL, as `url` gave it, without its login. The second value is the login's placeholder, or ""."""
        url, tag = split_login_tag(url)
        origin = origin_of(url)
        for param in _secret_params(url):
            self._add_param(f"setup.{param[1]}", param, origin)
        if not tag:
            return url, ""
        name = f"setup.login.{len(self._step_hosts)}"
        self._step_hosts[name].add(origin)
        return url, self._add_basic(name, self._tagged[tag], self._step_hosts[name])

    def allow_for_step(self, origin: UrlOrigin, stored: str) -> None:
        """Let a step's host know the secrets that the step names."""
        for name in PLACEHOLDER.findall(stored):
            self._step_hosts[name].add(origin)

    def url(self, key: str, written: str) -> str | None:
        """A URL, or None if it is not one. A host is no secret, so a variable that gives one is expanded that far."""
        self._refuse_kept(key, _UP_TO_PATH.findall(written.strip())[0])
        written = self._with_login(key, written.strip())
        real = self._expand(key, written)
        authority = _AUTHORITY.match(real)
        plain = normalise(real)
        if not plain or not authority:
            return None
        origin = origin_of(plain)
        url = plain
        if "${" in written:
            url = self._with_variables(key, written, origin, authority.end())
        if not authority[1]:
            return url
        tag = f"${{{_hashed_name('login', _basic(authority[1]))}}}"
        self._tagged[tag] = authority[1]
        return with_login_tag(url, tag)

    def with_placeholders(self, urls: list[str]) -> list[str]:
        """The URLs that `url` gave, as they are stored. A placeholder's name depends on the others on its host."""
        return self._without_params(self._without_logins(urls))

    def header(self, name: str, written: str, table: str = "fetch") -> str:
        """A header's value. Any that is written out gets a placeholder, unless the header is a harmless one."""
        key = f"{table}.headers.{name}"
        value = self._expand(key, written)
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
            raise self._mistake(key, "a header's name has only letters, digits and dashes")
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", value):
            raise self._mistake(key, "the value holds a line break or another control character. Remove it")
        if name.lower() == "cookie":
            return "; ".join(self._cookie(key, pair.strip()) for pair in written.split(";") if pair.strip())
        self._add_variables(key, written, name)
        if "${" in written or _HARMLESS_HEADER.fullmatch(name):
            return written
        token = _without_scheme(written)
        return written.removesuffix(token) + self._literal(f"header.{name}", name, token)

    def body(self, key: str, written: Any, name: str = "") -> Any:
        """A `body` or `form`, or the part of it in the field called `name`."""
        if isinstance(written, dict):
            return {field: self.body(key, value, field) for field, value in written.items()}
        if isinstance(written, list):
            return [self.body(key, value, name) for value in written]
        if not isinstance(written, str):
            return written
        self._add_variables(key, written, name)
        if not written or "${" in written or not _is_credential(name, written):
            return written
        return self._literal(f"body.{name}", name, written)

    def proxy(self, written: str) -> str:
        """The real address. Its login goes to no site, and is hidden wherever it is echoed."""
        self._refuse_kept("fetch.proxy", written)
        real = self._expand("fetch.proxy", self._with_login("fetch.proxy", written.strip()))
        authority = _AUTHORITY.match(real)
        if authority and authority[1]:
            self._add_basic("proxy", authority[1], ())
        return real

    def _allowed_hosts(self, name: str) -> _AllowedHosts:
        return _AllowedHosts(self._own, self._step_hosts[name])

    def _refuse_kept(self, key: str, written: str) -> None:
        for name in self.pending_in(written):
            raise self._mistake(
                key, f"${{{name}}} comes from a step, and cannot give a host or its login. Write that out"
            )

    def _expand(self, key: str, written: str) -> str:
        return _VARIABLE.sub(lambda match: self._variable(key, match[1]), written)

    def _with_login(self, key: str, written: str) -> str:
        """Expand `${USER}:${PASSWORD}@` alone, escaped: a `/` or `@` in a password must not change the host."""
        authority = _AUTHORITY.match(written)
        if not authority or not authority[1]:
            return written
        login = _VARIABLE.sub(lambda match: quote(self._variable(key, match[1]), safe=":"), authority[1])
        return written[: authority.start(1)] + login + written[authority.end(1) :]

    def _variable(self, key: str, name: str) -> str:
        if name in self._kept:
            return _NOT_YET_KEPT
        value = os.environ.get(name, "").strip()
        if not value:
            state = "empty" if name in os.environ else "not set"
            raise self._mistake(
                key, f"the environment variable {name} is {state}. Export it, in cron's environment too"
            )
        return value

    def _add_variables(self, key: str, written: str, field: str) -> None:
        for name in _VARIABLE.findall(written):
            if name in self._kept:
                self._kept[name].add(field)
                continue
            value = self._variable(key, name)
            token = _without_scheme(value)
            is_hidden = _is_secret_variable(name, field, token)
            self._sent_to_all.add(name)
            self.secrets.add(name, value, self._allowed_hosts(name), hide_echoes=is_hidden)
            if is_hidden and token != value:
                self.secrets.add(f"{name}.token", token, self._own)

    def _with_variables(self, key: str, written: str, origin: UrlOrigin, path_start: int) -> str:
        """The URL with `${NAME}` kept for all that a variable gives past the host."""
        path = ""
        position = 0
        for number, piece in enumerate(_VARIABLE.split(written)):
            is_variable = number % 2 == 1
            value = self._variable(key, piece) if is_variable else piece
            kept = value[max(0, path_start - position) :]
            position += len(value)
            if is_variable and kept:
                param = _OPEN_PARAM.search(path)
                kept = self._url_variable(piece, kept, origin, param[1] if param else "", whole=kept == value)
            path += kept
        return normalise(f"{origin.url}/{path}") or origin.url

    def _url_variable(self, name: str, value: str, origin: UrlOrigin, param_name: str, *, whole: bool) -> str:
        """The placeholder for a variable in a URL. It is not `whole` if it gave the host as well."""
        if name in self._kept:
            self._kept[name].add(param_name)
            return f"${{{name}}}"
        self._url_hosts[name].add(origin)
        hosts: Container[str] = self._url_hosts[name]
        if whole:
            if name in self._sent_to_all:
                hosts = self._allowed_hosts(name)
            return self.secrets.add(name, value, hosts, hide_echoes=_is_secret_variable(name, param_name, value))
        for found in _secret_params(value):
            self._add_param(f"{name}.{found[1]}", found, origin)
        sent = (normalise(f"{origin.url}/{value}") or "").removeprefix(f"{origin.url}/")
        return self.secrets.add(name, value, hosts, hide_echoes=looks_random(value), in_url=sent)

    def _without_params(self, urls: list[str]) -> list[str]:
        """The URLs with a placeholder for the value of each secret parameter."""
        chosen = _name_params(urls)

        def stored(url: str) -> str:
            origin = origin_of(url)
            for param in reversed(list(_secret_params(url))):
                placeholder = self._add_param(chosen[param[1], origin.site][unquote(param[2])], param, origin)
                url = url[: param.start(2)] + placeholder + url[param.end() :]
            return url

        return list(map(stored, urls)) if chosen else urls

    def _add_param(self, name: str, param: re.Match[str], origin: UrlOrigin) -> str:
        value = unquote(param[2])
        hosts = self._url_hosts[value]  # A key for two hosts may have two names, and an echo takes either.
        hosts.add(origin)
        # In `/product?key=UUID`, the page may well show that as its SKU. So it is hidden only in links.
        may_be_an_id = param[1].lower() == "key" and _UUID.fullmatch(value)
        is_hidden = is_secret(param[1], value) and not may_be_an_id
        return self.secrets.add(name, value, hosts, hide_echoes=is_hidden, in_url=param[2], param=param[1])

    def _without_logins(self, urls: list[str]) -> list[str]:
        """The URLs without their login tags where a host has only one login, which then needs no tag."""
        if not self._tagged:
            return urls
        by_site: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for url in urls:
            if login := self._tagged.get(split_login_tag(url)[1]):
                by_site[origin_of(url).site][_basic(login)] = None
        chosen = {site: _names("login", usable_name(f"login.{site}"), logins) for site, logins in by_site.items()}

        def stored(url: str) -> str:
            untagged, tag = split_login_tag(url)
            if tag not in self._tagged:
                return url
            origin = origin_of(url)
            login = self._tagged[tag]
            name = chosen[origin.site][_basic(login)]
            self._url_hosts[tag].add(origin)
            placeholder = self._add_basic(name, login, self._url_hosts[tag])
            if placeholder == tag:
                return url
            self.logins[origin.site] = placeholder
            return untagged

        return list(map(stored, urls))

    def _literal(self, label: str, name: str, value: str) -> str:
        """The placeholder for a value that is written out. A label's second value is `LABEL.2`."""
        label = usable_name(label)
        names = self._literals[label]
        if value not in names:
            names[value] = f"{label}.{len(names) + 1}" if names else label
        label = names[value]
        return self.secrets.add(label, value, self._allowed_hosts(label), hide_echoes=is_secret(name, value))

    def _cookie(self, key: str, pair: str) -> str:
        name, equals, value = pair.partition("=")
        if "${" not in pair and equals:
            return f"{name}={self._literal(f'header.Cookie.{name}', name, value)}"
        if "${" not in pair:
            return self._literal("header.Cookie", "Cookie", pair)
        self._add_variables(key, pair, name if equals else "")
        # A variable may hold many cookies, and a page echoes one value alone.
        for cookie in self._expand(key, pair).split(";"):
            name, _, value = (part.strip(' "') for part in cookie.partition("="))
            if is_secret(name, value):
                self._literal(f"header.Cookie.{name}", name, value)
        return pair

    def _add_basic(self, name: str, login: str, origins: Container[str]) -> str:
        """The placeholder for a login. Its password is sent nowhere alone, and is kept only to hide its echoes."""
        user, _, password = login.partition(":")
        self.secrets.add(f"{name}.password", unquote(password or user), ())
        return self.secrets.add(name, _basic(login), origins)


def _names(stem: str, plain: str, values: Collection[str]) -> dict[str, str]:
    """The placeholder's name for each of a host's values: a plain one for its only value, else one with a hash."""
    return {value: plain if len(values) == 1 else _hashed_name(stem, value) for value in values}


@lru_cache(maxsize=1024)
def check_digits(value: str) -> str:
    """A hash that shows when a secret has changed. It is short and slow, so it is of little use for guessing one."""
    return _digest(value, 20_000, 3)


def _hashed_name(stem: str, value: str) -> str:
    """A name for this value alone. A list may hold 100,000, so only one that could be guessed is hashed slowly."""
    rounds = 1 if looks_random(value) or _UUID.fullmatch(value) else 500
    return usable_name(f"{stem}.{_digest(value, rounds, 6)}")


def _digest(value: str, rounds: int, size: int) -> str:
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="replace"), b"scrape-cli", rounds, size).hex()


def _name_params(urls: list[str]) -> dict[tuple[str, str], dict[str, str]]:
    """By secret parameter and site, the placeholder's name for each of its values."""
    values: defaultdict[str, defaultdict[str, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for url in urls:
        for param in _secret_params(url):
            values[param[1]][origin_of(url).site][unquote(param[2])] = None
    chosen = {}
    for field, by_site in values.items():
        stem = usable_name(f"param.{field}")
        differs = len(set().union(*by_site.values())) > 1
        for site, own in by_site.items():
            chosen[field, site] = _names(stem, usable_name(f"{stem}.{site}") if differs else stem, own)
    return chosen


def _secret_params(url: str) -> Iterator[re.Match[str]]:
    return (param for param in _PARAM.finditer(url) if _is_credential(unquote(param[1]), unquote(param[2])))


def _is_credential(field: str, value: str) -> bool:
    """Whether a value that no variable holds is treated as if one did. A random look alone may be a product's id."""
    if field.lower() in ("appid", "app_id"):  # Some APIs call their key so, and some shops their products.
        return looks_random(value)
    return has_credential_name(field) and (is_secret(field, value) or field.lower() == "token")


def _is_secret_variable(name: str, field: str, value: str) -> bool:
    return is_secret(name, value, is_variable=True) or is_secret(field, value)


def _basic(login: str) -> str:
    user, _, password = map(unquote, login.partition(":"))
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def _without_scheme(value: str) -> str:
    """The token in `Bearer TOKEN`."""
    return _SCHEME.sub("", value)
