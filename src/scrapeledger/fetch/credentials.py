"""Finding the secrets in a source's settings, and putting placeholders in their place."""

import base64
import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Container, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from scrapeledger.errors import UsageError
from scrapeledger.fetch.secrets import (
    UUID,
    Secrets,
    is_credential,
    is_issued_secret,
    is_marked,
    is_password_field,
    is_secret_field,
    is_token,
    may_name_a_thing,
    usable_name,
)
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
_UP_TO_PATH = re.compile(r"([^/?#]*//)?[^/?#]*")
_PARAM = re.compile(r"(?<=[?&])([^&=?]+)=((?:(?!\$\{)[^&])+)(?=&|$)")
_OPEN_PARAM = re.compile(r"[?&]([^&=?]+)=[^&]*$")
_SCHEME = re.compile(r"^[A-Za-z]+ +(?=\S+$)")
_HARMLESS_HEADER = re.compile(r"accept.*|content-type|cache-control|origin|referer|user-agent|x-requested-with", re.I)
_FEED_PATH = re.compile(r"(?<![a-z])(feeds?|exports?|rss|atom)(\.\w+)*/?$|/feeds?/|\.([ct]sv|xml)(\.gz)?$", re.I)
_MOST_COMPARED = 500
_CHECK_DIGITS = 6
_STAND_IN = "0"
"""For a value that a step has yet to get."""


@dataclass(frozen=True)
class _Audience:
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
        self.taken_for_products: set[str] = set()
        """The parameters that are named like a credential, and are stored as written."""
        self._tagged: dict[str, str] = {}
        """By login tag, its `user:password`."""
        self._own = own
        self._mistake = mistake
        self._audiences: defaultdict[str, OwnHosts] = defaultdict(OwnHosts)
        """By a URL's variable, parameter value or login tag, the hosts that it was written for."""
        self._sent_to_all: set[str] = set()
        """The variables in headers and the body, which go to all of the source's hosts."""
        self._literals: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """By label, the name of each value that is written out in the source file."""
        self._step_hosts: defaultdict[str, OwnHosts] = defaultdict(OwnHosts)
        """By a secret's name, the hosts of the steps that send it."""
        self._kept: dict[str, set[str]] = {}
        """By each variable that a step defines, the headers and fields that it goes into."""
        self._kept_params: dict[str, str] = {}
        self._step_cookies: set[str] = set()

    def expect(self, names: Iterable[str]) -> None:
        """Take these variables from the steps, and not from the environment."""
        self._kept |= {name: set() for name in names}

    def awaited_in(self, text: str) -> list[str]:
        """The variables in `text` that a step has yet to define."""
        if not self._kept:
            return []
        names = (name for name in _VARIABLE.findall(text) if name in self._kept)
        return [name for name in names if not self.secrets.named_in(f"${{{name}}}")]

    def keep(self, name: str, value: str) -> None:
        """Define a variable from a step's answer."""
        token = _without_scheme(value)
        goes_as_secret = any(is_secret_field(field, token) and _is_sought(field, token) for field in self._kept[name])
        is_secret = goes_as_secret or is_issued_secret(name, token)
        param = self._kept_params.get(name, "")
        if not is_secret_field(param, value):
            param = ""
        self.secrets.add(name, value, self._audience(name), hide_echoes=is_secret, param=param, is_issued=True)
        if is_secret and token != value:
            self.secrets.add(f"{name}.token", token, self._audience(name), is_issued=True)

    def forget_kept(self) -> None:
        """Leave the steps' variables undefined, as they were before the first step."""
        for name in self._kept:
            self.secrets.withdraw(name)

    def notice(self, field: str, value: str) -> None:
        """Hide a token that a step was given and does not keep, such as a refresh token."""
        is_token_field = is_secret_field(field, value) and not may_name_a_thing(field)
        is_no_word = is_token(value) or re.fullmatch(r"\S*\d\S*", value)
        if is_token_field and is_no_word and is_issued_secret(field, value):
            self.secrets.add(f"setup.{field}", value, self._own, is_issued=True)

    def notice_cookie(self, set_cookie: str, *, in_step: bool) -> None:
        """Hide a session's cookie: one that a step was given, or a later one of its name."""
        name, _, value = (part.strip(' "') for part in set_cookie.partition(";")[0].partition("="))
        if in_step:
            self._step_cookies.add(name)
        if name in self._step_cookies and is_issued_secret(name, unquote(value)):
            for spelling in (value, unquote(value)):
                self.secrets.add(f"cookie.{name}", spelling, self._own, in_url=quote(value, "%"), is_issued=True)

    def conceal(self, stored: str) -> None:
        """Hide what goes into a password field, whatever its variable is called."""
        named = self.secrets.named_in(stored)
        for name, secret in named:
            self.secrets.add(name, secret.value, secret.origins, is_issued=secret.is_issued)
        if "${" not in stored:
            self.secrets.add("setup.password", stored, ())

    def step_url(self, url: str) -> tuple[str, str]:
        """What `url` gave for a step, without its login, and the placeholder for that if it has one."""
        url, tag = split_login_tag(url)
        origin = origin_of(url)
        for param in _secret_params(url):
            self._add_param(f"setup.{param[1]}", param, origin, _is_sought(param[1], unquote(param[2])))
        if not tag:
            return url, ""
        name = f"setup.login.{len(self._step_hosts)}"
        self._step_hosts[name].add(origin)
        return url, self._add_basic(name, self._tagged[tag], self._step_hosts[name])

    def tell_step(self, origin: UrlOrigin, stored: str, fields: Iterable[tuple[str, str]]) -> None:
        """Let a step's host know the secrets that the step names. `fields` are those of its form."""
        for name in PLACEHOLDER.findall(stored):
            self._step_hosts[name].add(origin)
        for field, value in fields:
            if is_password_field(field):
                self.conceal(value)

    def url(self, key: str, written: str) -> str | None:
        """None if it is not a URL. A host is no secret, so a variable that gives one is expanded that far."""
        self._refuse_kept(key, _UP_TO_PATH.match(written.strip())[0])  # type: ignore[index]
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
        tag = f"${{{_marked_name('login', _basic(authority[1]))}}}"
        self._tagged[tag] = authority[1]
        return with_login_tag(url, tag)

    def with_placeholders(self, urls: list[str], names: "PlaceholderNames", lists: Iterable[str] = ()) -> list[str]:
        """Takes all that `url` gave at once, since a placeholder's name depends on the other values on its host.

        `lists` are those of the URLs that are known to be no product's page.
        """
        untagged = {split_login_tag(url)[0] for url in lists}
        return self._without_params(self._without_logins(urls, names), names, untagged)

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
        return written.removesuffix(token) + self._literal(f"header.{name}", token, is_credential(name, token))

    def body(self, key: str, written: Any, name: str = "") -> Any:
        """A `body` or `form`, or the part of it in the field called `name`."""
        if isinstance(written, dict):
            return {field: self.body(key, value, field) for field, value in written.items()}
        if isinstance(written, list):
            return [self.body(key, value, name) for value in written]
        if not isinstance(written, str):
            return written
        self._add_variables(key, written, name)
        if not written or "${" in written or not is_secret_field(name, written):
            return written
        return self._literal(f"body.{name}", written, _is_sought(name, written))

    def proxy(self, written: str) -> str:
        """The real address. Its login goes to no site, and is hidden wherever it is echoed."""
        self._refuse_kept("fetch.proxy", written)
        real = self._expand("fetch.proxy", self._with_login("fetch.proxy", written.strip()))
        authority = _AUTHORITY.match(real)
        if authority and authority[1]:
            self._add_basic("proxy", authority[1], ())
        return real

    def _audience(self, name: str) -> _Audience:
        return _Audience(self._own, self._step_hosts[name])

    def _refuse_kept(self, key: str, written: str) -> None:
        for name in self.awaited_in(written):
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
            return _STAND_IN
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
            is_secret = _is_secret_variable(name, field, token)
            self._sent_to_all.add(name)
            self.secrets.add(name, value, self._audience(name), hide_echoes=is_secret)
            if is_secret and token != value:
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
            self._kept_params[name] = param_name
            return f"${{{name}}}"
        self._audiences[name].add(origin)
        audience: Container[str] = self._audiences[name]
        if whole:
            if name in self._sent_to_all:
                audience = self._audience(name)
            is_secret = _is_secret_variable(name, param_name, value)
            param = param_name if is_secret_field(param_name, value) else ""
            return self.secrets.add(name, value, audience, hide_echoes=is_secret, param=param)
        for found in _secret_params(value):
            self._add_param(f"{name}.{found[1]}", found, origin, _is_sought(found[1], unquote(found[2])))
        sent = (normalise(f"{origin.url}/{value}") or "").removeprefix(f"{origin.url}/")
        return self.secrets.add(name, value, audience, hide_echoes=is_token(value), in_url=sent)

    def _without_params(self, urls: list[str], names: "PlaceholderNames", lists: Container[str]) -> list[str]:
        """The URLs with a placeholder for the value of each secret parameter."""
        chosen = _name_params(urls, names)
        if not chosen:
            return urls

        def stored(url: str) -> str:
            origin = origin_of(url)
            may_be_a_product = split_login_tag(url)[0] not in lists and not _FEED_PATH.search(urlsplit(url).path)
            for param in reversed(list(_secret_params(url))):
                field, value = param[1], unquote(param[2])
                on_this_host = chosen[field, origin.site]
                name = on_this_host[value]
                may_be_an_id = may_name_a_thing(field) and len(on_this_host) > 1
                is_lone_uuid = UUID.fullmatch(value) and url.endswith(f"?{param[0]}")
                if may_be_a_product and may_be_an_id and is_marked(name) and is_lone_uuid:
                    self.taken_for_products.add(field)
                    continue  # `/product?key=UUID`, in a list of such, names a product.
                placeholder = self._add_param(name, param, origin, _is_sought(field, value) and not may_be_an_id)
                url = url[: param.start(2)] + placeholder + url[param.end() :]
            return url

        return list(map(stored, urls))

    def _add_param(self, name: str, param: re.Match[str], origin: UrlOrigin, hide_echoes: bool) -> str:
        value = unquote(param[2])
        audience = self._audiences[value]  # A key for two hosts may have two names, and an echo takes either.
        audience.add(origin)
        return self.secrets.add(name, value, audience, hide_echoes=hide_echoes, in_url=param[2], param=param[1])

    def _without_logins(self, urls: list[str], names: "PlaceholderNames") -> list[str]:
        """`url` tags every login. The one with the plain name is its host's own, and needs no tag."""
        if not self._tagged:
            return urls
        by_site: defaultdict[str, dict[str, None]] = defaultdict(dict)
        for url in urls:
            if login := self._tagged.get(split_login_tag(url)[1]):
                by_site[origin_of(url).site][_basic(login)] = None
        chosen = {}
        for site, logins in by_site.items():
            chosen[site] = names.choose("login", site, logins, [usable_name(f"login.{site}")])

        def stored(url: str) -> str:
            untagged, tag = split_login_tag(url)
            if tag not in self._tagged:
                return url
            origin = origin_of(url)
            login = self._tagged[tag]
            name = chosen[origin.site][_basic(login)]
            self._audiences[tag].add(origin)
            placeholder = self._add_basic(name, login, self._audiences[tag])
            if placeholder == tag:
                return url
            self.logins[origin.site] = placeholder
            return untagged

        return list(map(stored, urls))

    def _literal(self, label: str, value: str, hide_echoes: bool) -> str:
        """The placeholder for a value that is written out. A label's second value is `LABEL.2`."""
        label = usable_name(label)
        names = self._literals[label]
        if value not in names:
            names[value] = f"{label}.{len(names) + 1}" if names else label
        return self.secrets.add(names[value], value, self._audience(names[value]), hide_echoes=hide_echoes)

    def _cookie(self, key: str, pair: str) -> str:
        name, equals, value = pair.partition("=")
        if "${" not in pair and equals:
            return f"{name}={self._literal(f'header.Cookie.{name}', value, is_credential(name, value))}"
        if "${" not in pair:
            return self._literal("header.Cookie", pair, is_credential("Cookie", pair))
        self._add_variables(key, pair, name if equals else "")
        # A variable may hold many cookies, and a page echoes one value alone.
        for cookie in self._expand(key, pair).split(";"):
            name, _, value = (part.strip(' "') for part in cookie.partition("="))
            if is_credential(name, value):
                self._literal(f"header.Cookie.{name}", value, True)
        return pair

    def _add_basic(self, name: str, login: str, origins: Container[str]) -> str:
        """The placeholder for a login. Its password is sent nowhere alone, and is kept only to hide its echoes."""
        user, _, password = login.partition(":")
        self.secrets.add(f"{name}.password", unquote(password or user), ())
        return self.secrets.add(name, _basic(login), origins)


class PlaceholderNames:
    """Chooses the placeholders' names for the logins and parameters of start URLs.

    A host's only value gets a plain name, such as `param.key`, and each of several gets one with a mark.
    A value keeps the name that the last run stored it under, whatever has been added or removed since.
    """

    def __init__(self, earlier_keys: Callable[[], Iterable[str]]) -> None:
        self._earlier_keys = earlier_keys
        self._holders: dict[str, str] = {}

    def choose(self, stem: str, site: str, values: Collection[str], plain: list[str]) -> dict[str, str]:
        """The name for each of a host's values. `plain` lists the names without a mark, the best first."""
        earlier = self._earlier[site]
        names = {value: _marked_name(stem, value) for value in values}
        unmarked = [value for value in values if names[value] not in earlier]
        if len(values) > 1:
            # Of several, only the one that had the plain name keeps it. Its check digits tell which that was.
            has_holder = any(len(word) == _CHECK_DIGITS for word in earlier)
            compared = unmarked[:_MOST_COMPARED] if has_holder else []
            unmarked = [value for value in compared if check_digits(value) in earlier]
        for value in unmarked[:1]:
            for name in sorted(plain, key=lambda name: name not in earlier):
                if self._holders.setdefault(name, value) == value:
                    names[value] = name
                    break
        return names

    @cached_property
    def _earlier(self) -> defaultdict[str, set[str]]:
        """By site, the names and check digits that the last run stored."""
        found: defaultdict[str, set[str]] = defaultdict(set)
        for key in self._earlier_keys():
            url, *digits = key.split(" ")
            found[origin_of(url).site].update(PLACEHOLDER.findall(url), digits)
        return found


@lru_cache(maxsize=1024)
def check_digits(value: str) -> str:
    """They tell when a plain name stands for a new value. Short and slow to make, they are a poor test of guesses."""
    return _digest(value, 20_000, _CHECK_DIGITS // 2)


def _marked_name(stem: str, value: str) -> str:
    """A name for this value alone. A list may hold 100,000, so only one that could be guessed is hashed slowly."""
    rounds = 1 if is_token(value) else 500
    return usable_name(f"{stem}.{_digest(value, rounds, 6)}")


def _digest(value: str, rounds: int, size: int) -> str:
    return hashlib.pbkdf2_hmac("sha256", value.encode(errors="replace"), b"scrape-cli", rounds, size).hex()


def _name_params(urls: list[str], names: PlaceholderNames) -> dict[tuple[str, str], dict[str, str]]:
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
            plain = [stem, usable_name(f"{stem}.{site}")]
            if differs:
                plain.reverse()
            chosen[field, site] = names.choose(stem, site, own, plain)
    return chosen


def _secret_params(url: str) -> Iterator[re.Match[str]]:
    return (param for param in _PARAM.finditer(url) if is_secret_field(unquote(param[1]), unquote(param[2])))


def _is_sought(field: str, value: str) -> bool:
    """Whether a parameter's or body field's value is looked for anywhere in a page."""
    return is_credential(field, value) and not (may_name_a_thing(field) and UUID.fullmatch(value))


def _is_secret_variable(name: str, field: str, value: str) -> bool:
    return is_credential(name, value) or (is_secret_field(field, value) and _is_sought(field, value))


def _basic(login: str) -> str:
    user, _, password = map(unquote, login.partition(":"))
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def _without_scheme(value: str) -> str:
    """The token in `Bearer TOKEN`."""
    return _SCHEME.sub("", value)
