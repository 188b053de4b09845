"""Telling a news feed from other XML."""

import re

_FEED = re.compile(rb"\s*(?:<[?!](?:--.*?--|[^>]*)>\s*)*+<(?:rss|(?:\w+:)?feed|rdf:RDF)\b", re.DOTALL)
_MERCHANT = b"base.google.com/ns"


def is_news_feed(body: bytes) -> bool:
    """Whether this is RSS or Atom. A Merchant feed is written in those too, but lists a whole catalogue."""
    return bool(_FEED.match(body.removeprefix(b"\xef\xbb\xbf"))) and _MERCHANT not in body
