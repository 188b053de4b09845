"""Which of another tool's responses are pages, once retries and redirects are folded away."""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from datetime import timedelta
from urllib.parse import urldefrag, urljoin

from scrapeledger.archive.answers import Answer
from scrapeledger.archive.model import Capture

RETRY_WINDOW = timedelta(hours=1)
SOON = timedelta(minutes=1)
REDIRECT_WINDOW = timedelta(days=1)

_ASSET_TYPE = re.compile(r"\s*(?:image/|audio/|video/|font/|text/css|[\w/.+-]*(?:script|font|wasm))", re.IGNORECASE)
_ASSET_URL = re.compile(
    r"[^?#]*//[^?#]*/[^?#]*\.(?:css|m?js|png|jpe?g|gif|webp|avif|svg|ico|woff2?|[ot]tf|eot|mp[34]|webm)(?:[?#]|$)",
    re.IGNORECASE,
)
_ROBOTS_URL = re.compile(r"\w+://[^/]*/robots\.txt(?:[?#]|$)", re.IGNORECASE)
_DOCUMENT_TYPE = re.compile(r"html|json|xml|csv", re.IGNORECASE)
_DEFAULT_PORT = re.compile(r"^(http://[^/]*):80(?=/|$)|^(https://[^/]*):443(?=/|$)")


def may_be_page(answer: Answer) -> bool:
    if answer.method in ("HEAD", "OPTIONS", "CONNECT") or _ROBOTS_URL.match(answer.url):
        return False
    if _is_redirect(answer):
        return not _ASSET_URL.match(answer.url)
    kind = answer.content_type or ""
    if answer.status == 200 and _DOCUMENT_TYPE.search(kind) and not _ASSET_TYPE.match(kind):
        return True
    # A missing image is answered in HTML, so there the URL has to tell.
    return not _ASSET_TYPE.match(kind) and not _ASSET_URL.match(answer.url)


def fold_into_pages(answers: list[Answer]) -> list[Capture]:
    answers = _last_attempts([answer for answer in answers if answer.method not in ("HEAD", "OPTIONS")])
    leads_to = _follow_redirects(answers)
    # Starting from those that nothing leads to leaves only loops for last.
    targets = set(leads_to.values())
    seen: set[int] = set()
    chains = []
    for first in sorted(range(len(answers)), key=targets.__contains__):
        if first not in seen:
            chain = {first: None}
            last = first
            while last in leads_to and leads_to[last] not in chain:
                chain[last := leads_to[last]] = None
            seen.update(chain)
            chains.append(list(chain))
    chains.sort(key=lambda chain: chain[-1])  # In file order, which is the cheap order to read them in.
    hops = ([answers[number] for number in chain] for chain in chains)
    return [_capture(chain) for chain in hops if may_be_page(chain[-1]) and not _ROBOTS_URL.match(chain[0].url)]


def _capture(chain: list[Answer]) -> Capture:
    last = chain[-1]
    lost = f"it redirects to {last.location}, which leads to no page in the archive" if _is_redirect(last) else None
    return Capture(
        last.id,
        last.at,
        chain[0].url,
        last.url,
        last.date,
        last.status,
        last.content_type,
        last.payload_digest,
        last.body_at,
        tuple(hop.url for hop in chain[:-1]),
        failure=last.failure or lost,
    )


def _last_attempts(answers: list[Answer]) -> list[Answer]:
    following: dict[tuple[str, str | None], Answer] = {}
    retried = set()
    for answer in sorted(answers, key=_moment)[::-1]:
        request = (answer.url, answer.request_digest)
        later = following.get(request)
        if later and _invites_retry(answer) and _moment(later) - _moment(answer) <= RETRY_WINDOW.total_seconds():
            retried.add(answer.at)
        following[request] = answer
    return [answer for answer in answers if answer.at not in retried]


def _follow_redirects(answers: list[Answer]) -> dict[int, int]:
    """From each redirect's place in `answers` to that of its target."""
    redirects = [(number, answer) for number, answer in enumerate(answers) if _is_redirect(answer)]
    visits = defaultdict(list)
    for number, answer in sorted(enumerate(answers), key=lambda pair: _moment(pair[1])) if redirects else ():
        visits[_normal(answer.url, "")].append((_moment(answer), number))
    targets = {
        number: _nearest(visits[_normal(answer.url, answer.location)], (_moment(answer), number))
        for number, answer in redirects
    }
    return {number: target for number, target in targets.items() if target is not None}


def _nearest(visits: list[tuple[float, int]], redirect: tuple[float, int]) -> int | None:
    """The next visit if it came soon; else the nearest, since a crawler does not ask twice for a page that it has."""
    place = bisect_right(visits, redirect)
    later = visits[place : place + 1]
    if later and later[0][0] - redirect[0] <= SOON.total_seconds():
        return later[0][1]
    place = bisect_left(visits, redirect)
    gaps = [(abs(moment - redirect[0]), number) for moment, number in visits[max(0, place - 1) : place] + later]
    return min(gaps)[1] if gaps and min(gaps)[0] <= REDIRECT_WINDOW.total_seconds() else None


def _normal(base: str, reference: str | None) -> str:
    """One spelling for a URL as a Location header gives it and as a crawler records it."""
    from w3lib.url import safe_url_string  # Slow to import, and most runs are ours.

    try:
        url = _DEFAULT_PORT.sub(r"\1\2", safe_url_string(urldefrag(urljoin(base, reference)).url))
    except ValueError:
        return reference or base
    return url if url.count("/") > 2 else url + "/"


def _is_redirect(answer: Answer) -> bool:
    return answer.status in (301, 302, 303, 307, 308) and bool(answer.location)


def _invites_retry(answer: Answer) -> bool:
    return bool(answer.failure) or answer.status in (None, 401, 403, 408, 425, 429) or (answer.status or 0) >= 500


def _moment(answer: Answer) -> float:
    return answer.date.timestamp() if answer.date else 0.0
