"""The types of what CSS selectors and XPath find, in both HTML and XML."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any, NamedTuple

from selectolax.lexbor import LexborNode

Node = Any
"""A Lexbor node, or an lxml element."""

RAISED = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")

CONTAINS_MARK = "scrape-cli-contains-"
"""The start of the attributes that stand in for `:contains()`, which Lexbor lacks."""


@dataclass(frozen=True, slots=True)
class Fragment:
    """Text that a selector gives in place of an element: a text node, an attribute's value or a function's result."""

    text: str
    owner: Node = None
    """The element that it belongs to, if any."""
    attribute: str | None = None
    following: LexborNode | None = None
    """The node straight after a text node."""


Found = Node | Fragment | bool | int | Decimal
"""One result of a selector. Only XPath gives numbers and booleans."""


class CssChoice(NamedTuple):
    """One selector of a comma list, and what its `::text` or `::attr()` takes from each match."""

    css: str
    takes_text: bool = False
    attribute: str | None = None
    is_deep: bool = False
    """Whether it takes from the match's descendants too, as `a ::text` does."""
