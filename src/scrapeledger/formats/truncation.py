"""Detecting a response body that was cut short, from its text alone."""

import re
from collections import Counter

from scrapeledger.formats.csv import CsvTable, looks_truncated
from scrapeledger.formats.text import is_markup

_TAIL = 1024
_LAST_TAG = re.compile(r"</(html|body|urlset|sitemapindex|rss|feed)\s*>\s*\Z", re.I)
_MARKUP = re.compile(r"""<!--|<!\[cdata\[|<(/?)([a-z][^\s/>]*+)(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])*+(>?)""")
_SECTION_ENDS = {"<!--": "-->", "<![cdata[": "]]>"}
_RAW_TEXT = frozenset({"script", "style", "textarea", "title"})
_VOID = re.compile("area|base|br|col|embed|frame|hr|img|input|link|meta|param|source|track|wbr")
_END_IS_OPTIONAL = re.compile("html|head|body|p|li|d[td]|r[tp]|opt(ion|group)|caption|colgroup|t([rdh]|head|body|foot)")


def ends_early(body: bytes, content_type: str) -> bool:
    """Whether HTML, XML, JSON, CSV or a list of URLs looks cut short. Use it when the server gave no length."""
    if b"\0" in body[:_TAIL] or body.startswith((b"\x1f\x8b", b"%PDF-")):
        return False
    # Only ASCII characters matter here, and Latin-1 keeps those of any encoding but UTF-16.
    text = body.removeprefix(b"\xef\xbb\xbf").decode("latin-1").lstrip()
    if is_markup(body):
        return not _LAST_TAG.search(text[-_TAIL:]) and _markup_ends_early(text.lower())
    if text.startswith(("{", "[")):
        return not text.rstrip().endswith(("}", "]"))
    if "script" in content_type or "css" in content_type or text.endswith(("\n", "\r")):
        return False
    return _last_line_ends_early(text, "csv" in content_type)


def _markup_ends_early(text: str) -> bool:
    """Whether it stops in a tag, or in an element that must be closed."""
    open_tags: list[str] = []
    still_open: Counter[str] = Counter()
    ever_closed = set()
    at = 0
    while tag := _MARKUP.search(text, at):
        at = tag.end()
        is_closing, name, bracket = tag.groups()
        if name and not bracket:
            return True
        if is_closing and name in ("html", "body"):
            return False
        if is_closing:
            ever_closed.add(name)
            while still_open[name]:
                last = open_tags.pop()
                still_open[last] -= 1
                if last == name:
                    break
        elif tag[0].endswith("/>") or (name and _VOID.fullmatch(name)):
            continue
        elif not name or name in _RAW_TEXT:
            at = text.find(_SECTION_ENDS.get(tag[0], f"</{name}"), at)
            if at < 0:
                return True
        else:
            open_tags.append(name)
            still_open[name] += 1
    if text.endswith(("<", "</")) or not all(map(_END_IS_OPTIONAL.fullmatch, open_tags)):
        return True
    # A page that closes its other paragraphs would have closed the last.
    stops_in_text = not text.endswith((">", "\n"))
    return stops_in_text and bool(open_tags) and open_tags[-1] in ever_closed and still_open[open_tags[-1]] == 1


def _last_line_ends_early(text: str, is_csv: bool) -> bool:
    """Many whole files have no line end after the last line, so that line must look cut too."""
    *lines, last = text.split("\n")
    urls = [line.strip() for line in lines if line.strip()]
    if all(url.startswith(("http://", "https://")) for url in urls):
        is_common_prefix = bool(urls) and last not in urls and all(url.startswith(last) for url in urls)
        return is_common_prefix or looks_truncated(last, urls)
    return CsvTable.of_text(text).ends_early(declared=is_csv)
