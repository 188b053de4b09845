"""The parts of a URL that say which page of a list it is. Python and DuckDB read these patterns alike."""

_CURSOR_WORDS = "cursor|after|next|continuation|page[_-]?(?:token|info)"
_NUMBER_WORDS = r"offset|skip|page[_-]?(?:n[ou]|index)|page(?:\[|%5B)number|current[_-]?page"

CURSOR = rf"(?i)([?&][^?&=]*(?:{_CURSOR_WORDS})[^&=]*=)[^&]*"
"""A cursor parameter, whose value may be new each day. The group is everything before that value."""

PAGING = (
    rf"(?i)[?&](?:p|pg|pn|paged?|start|from|[^?&=]*(?:{_CURSOR_WORDS}|{_NUMBER_WORDS})[^&=]*)=[^&]*"
    r"|/page[/_-]?\d+(?:\.html?|\b)"
)
"""A page number or cursor with one of the usual names, and the separator before it."""

PAGE_NUMBER = r"(?i)[?&/](?:page|paged|p|pg|pn|offset|start)[=/_-]?(\d{1,9})\b"
"""A page number or offset, which is the pattern's group."""
