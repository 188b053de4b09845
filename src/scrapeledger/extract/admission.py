"""What is settled about a capture before its body is read: whether it counts, and whether its date is believable."""

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from scrapeledger.archive.model import Capture, Role

_CLOCK_SKEW = timedelta(minutes=10)


def admitted(captures: Iterable[Capture], match: str | None, parsed_at: datetime) -> Iterator[Capture]:
    return (_dated(capture, parsed_at) for capture in _matching(captures, match))


def _matching(captures: Iterable[Capture], match: str | None) -> Iterator[Capture]:
    """A list page that `match` leaves out gives no rows, but the crawl is still incomplete without it."""
    wanted = re.compile(match or "").search
    for capture in captures:
        if capture.role is Role.ROBOTS:
            continue
        if capture.role in (Role.LINKS, Role.SITEMAP) or wanted(capture.url) or wanted(capture.requested_url):
            yield capture
        elif capture.role is Role.LIST:
            yield capture._replace(role=Role.LINKS)


def _dated(capture: Capture, parsed_at: datetime) -> Capture:
    if capture.fetched_at is None:
        return capture._replace(failure=capture.failure or "the capture's date is unreadable")
    if capture.fetched_at > parsed_at + _CLOCK_SKEW:
        return capture._replace(fetched_at=None, failure="the capture's date is in the future; check the clocks")
    return capture
