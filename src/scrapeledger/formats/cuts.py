"""Whether a text ends before its end, as far as the text itself can show it."""

import csv
import re
from collections import Counter
from collections.abc import Collection

from scrapeledger.formats.text import is_markup

_TAIL = 1024
_SAMPLE = 1 << 16
_LAST_TAG = re.compile(r"</(html|body|urlset|sitemapindex|rss|feed)\s*>\s*\Z", re.I)
_MARKUP = re.compile(r"""<!--|<!\[cdata\[|<(/?)([a-z][^\s/>]*+)(?:=\s*+"[^"]*+"|=\s*+'[^']*+'|[^>])*+(>?)""")
_SECTION_ENDS = {"<!--": "-->", "<![cdata[": "]]>"}
_RAW_TEXT = frozenset({"script", "style", "textarea", "title"})
_VOID = re.compile("area|base|br|col|embed|frame|hr|img|input|link|meta|param|source|track|wbr")
_END_IS_OPTIONAL = re.compile("html|head|body|p|li|d[td]|r[tp]|opt(ion|group)|caption|colgroup|t([rdh]|head|body|foot)")


def ends_early(body: bytes, content_type: str) -> bool:
    """Whether a body of HTML, XML, JSON, CSV or URLs stops in mid-text. It is for one whose length nobody gave."""
    if b"\0" in body[:_TAIL] or body.startswith(b"\x1f\x8b"):
        return False
    # The signs that count are ASCII in every other encoding.
    text = body.removeprefix(b"\xef\xbb\xbf").decode("latin-1").lstrip()
    if is_markup(body):
        return not _LAST_TAG.search(text[-_TAIL:]) and _markup_ends_early(text.lower())
    if text.startswith(("{", "[")):
        return not text.rstrip().endswith(("}", "]"))
    if "script" in content_type or "css" in content_type or text.endswith(("\n", "\r")):
        return False
    return _last_line_ends_early(text, "csv" in content_type)


def is_stump(value: str, others: Collection[str]) -> bool:
    """Whether a value looks like the mere start of one of its kind, as `12` does among `10.00` and `8.50`."""
    if not others or value in others:
        return False
    form = _form(value)
    forms = set(map(_form, others))
    if form not in forms:
        return any(other.startswith(form) for other in forms)
    if value.isalpha():
        return any(other.startswith(value) and other.isalpha() for other in others)
    # Numbers that end a code or a URL are often of one length.
    lengths = set(map(len, others))
    is_code = value[-1:].isdigit() and not re.fullmatch(r"\W*[\d.,]+", value)
    return is_code and len(lengths) == 1 and len(value) < min(lengths)


def _form(value: str) -> str:
    """`$129.99` has the form `$9.00`, and `AB-12` the form `a-9`."""
    form = re.sub(r"(?<![\d.,])\d+", "#", re.sub(r"[^\W\d]+(?: [^\W\d]+)*", "a", value))
    return re.sub(r"\d", "0", form).replace("#", "9")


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
    before, _, last = text.rpartition("\n")
    lines = before[:_SAMPLE].splitlines()
    if len(before) > _SAMPLE:
        lines.pop()
    if not lines:
        return False
    if all(line.startswith(("http://", "https://")) for line in lines if line):
        return is_stump(last, lines) or (last not in lines and all(line.startswith(last) for line in lines))
    delimiter = max(",;\t|", key=lines[0].count)
    try:
        header, *rows, cells = filter(None, csv.reader([*lines, last], delimiter=delimiter))
    except (csv.Error, ValueError):
        return False
    widths = set(map(len, rows))
    if len(header) < 2 or not (is_csv or widths == {len(header)}):
        return False
    if delimiter != "\t" and text.count('"') % 2 and last.count('"') % 2:
        return True
    if len(cells) < min(widths, default=len(header)):
        is_note = len(cells) == 1 and " " in last
        return not is_note
    return is_stump(cells[-1], {row[len(cells) - 1] for row in rows if len(row) >= len(cells)})
