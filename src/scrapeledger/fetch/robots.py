"""What a robots.txt says to us, by RFC 9309."""

import re

from protego import Protego

from scrapeledger.fetch.urls import resolve

MOST_BYTES = 1 << 20
MOST_REDIRECTS = 10
LIFETIME_SECONDS = 24 * 3600

_AGENT_LINE = re.compile(r"\s*user[- ]?agent\s*[:\s]\s*(\*(?!\S)|[\w-]*)", re.IGNORECASE)
_RULE_LINE = re.compile(r"\s*(allow|dis+al+[oa]w|diasllow)\b", re.IGNORECASE)
_DELAY_LINE = re.compile(r"\s*crawl[- ]delay\b", re.IGNORECASE)
_ALLOWED_INDEX = re.compile(r"(\s*allow\b.*/index\.html)\s*", re.IGNORECASE)
_QUERY = re.compile(r"[?=].*")


class Robots:
    """One robots.txt, as it applies to the agent named `token`.

    Protego matches the paths. It takes `scrape` for `scrape-cli`, so the group is chosen here.
    """

    def __init__(self, body: bytes, token: str) -> None:
        text = body[:MOST_BYTES].decode("utf-8-sig", errors="replace")  # The RFC allows no other encoding.
        lines = [line.partition("#")[0] for line in re.split(r"\r\n|\r|\n", text)]
        if len(body) >= MOST_BYTES:
            lines.pop()  # What is left of a rule would cover more than the whole.
        own_lines = _lines_for(token, lines)
        self._has_rules = any(map(_RULE_LINE.match, own_lines))
        self._rules = Protego.parse("\n".join(["User-agent: *", *map(_for_protego, own_lines)]))
        self.crawl_delay = self._rules.crawl_delay("*") or 0.0
        self._sitemaps = list(Protego.parse("\n".join(line for line in lines if "site" in line.lower())).sitemaps)

    def sitemaps(self, base: str) -> list[str]:
        """The sitemaps that it names. `base` is any URL on its host."""
        urls = (resolve(base, link) for link in self._sitemaps)
        return [url for url in urls if url]

    def allows(self, url: str) -> bool:
        return not self._has_rules or self._rules.can_fetch(_with_plain_slashes(url), "*")


def product_token(user_agent: str) -> str:
    """The name that robots.txt knows a User-Agent by: `bot` in `Mozilla/5.0 (compatible; bot/1.0)`."""
    match = re.search(r"compatible;\s*([\w-]+)", user_agent) or re.search(r"([\w-]+)", user_agent)
    return match[1].lower() if match else "*"


def _lines_for(token: str, lines: list[str]) -> list[str]:
    """The rules of every group that names `token`, else of those for `*`.

    Only a rule ends a run of User-agent lines. A Crawl-delay inside a run binds the agents just above it.
    """
    groups: dict[str, list[str]] = {}
    agents: set[str] = set()
    delayed: set[str] = set()
    after_rule = after_delay = False
    for line in lines:
        if named := _AGENT_LINE.match(line):
            if after_rule:
                agents.clear()
            if after_rule or after_delay:
                delayed.clear()
            after_rule = after_delay = False
            name = named[1].lower()
            if name in (token, "*"):
                agents.add(name)
                delayed.add(name)
                groups.setdefault(name, [])
        elif _RULE_LINE.match(line):
            after_rule = True
            for name in agents:
                groups[name].append(line)
        elif _DELAY_LINE.match(line):
            after_delay = True
            for name in delayed:
                groups[name].append(line)
    return groups.get(token, groups.get("*", []))


def _for_protego(line: str) -> str:
    """A rule as Protego must be given it. It would take `Allow: /index.html` to allow `/` as well."""
    if allowed := _ALLOWED_INDEX.fullmatch(line):
        return f"{allowed[1]}*"
    return _with_plain_slashes(line)


def _with_plain_slashes(text: str) -> str:
    """In a query, `%2F` is a slash. Protego evens out the other escapes."""
    return _QUERY.sub(lambda query: query[0].replace("%2F", "/").replace("%2f", "/"), text)
