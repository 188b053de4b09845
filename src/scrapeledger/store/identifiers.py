"""Telling items apart by their titles and codes."""

import re
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, NamedTuple

from scrapeledger.config.schema import Schema
from scrapeledger.formats.text import one_form

_SPACES = re.compile(r"\s+", re.ASCII)
_WORD = re.compile(r"[^\W_]+|[+#]")
_MOST_COMPARED = 20


class Identifiers(NamedTuple):
    """The title and codes of a row or an item. Case, spacing and a barcode's leading zeros are left out."""

    title: str | None
    gtin: str | None
    sku: str | None
    words: tuple[str, ...]
    """The title's words, so that punctuation makes no difference either."""

    def clashes_with(self, other: "Identifiers") -> bool:
        """Whether the barcodes or the SKUs differ."""
        return self.has_other_barcode(other) or bool(self.sku and other.sku and self.sku != other.sku)

    def has_other_barcode(self, other: "Identifiers") -> bool:
        return bool(self.gtin and other.gtin and self.gtin != other.gtin)

    def agrees_with(self, other: "Identifiers") -> bool:
        """Whether the titles or any code are the same, and no code differs."""
        shared = any(mine and mine == theirs for mine, theirs in zip(self[:3], other[:3], strict=True))
        return shared and not self.clashes_with(other)

    def has_like_title(self, other: "Identifiers") -> bool:
        """Whether one title has all the words of the other, as "Bruno kettle, copper" has of "Copper kettle"."""
        mine, theirs = set(self.words), set(other.words)
        return bool(mine and theirs) and (mine <= theirs or theirs <= mine)

    def has_other_title(self, other: "Identifiers") -> bool:
        return bool(self.words and other.words) and not self.has_like_title(other)


def identifiers_of(schema: Schema, values: Mapping[str, Any]) -> Identifiers:
    title, gtin, sku = (_plain(values.get(field or "")) for field in (schema.title_field, "gtin", "sku"))
    return Identifiers(title, gtin and gtin.lstrip("0"), sku, tuple(_WORD.findall(one_form(title or ""))))


def are_different_items(schema: Schema, rows: Iterable[Mapping[str, Any]]) -> bool:
    """Whether rows that share a key are clearly different items.

    Two titles may be one item in two languages. So it takes a third title, or a different barcode, number or date.
    """
    measures = [field for field in schema.tracked if schema.fields[field].type not in ("text", "json", "boolean")]
    by_identifiers = {identifiers_of(schema, values): values for values in rows}
    unlike = set()
    for one, other in combinations(sorted(by_identifiers, key=str)[:_MOST_COMPARED], 2):
        if one.has_other_title(other) and not (one.gtin and one.gtin == other.gtin):
            pairs = [(by_identifiers[one].get(field), by_identifiers[other].get(field)) for field in measures]
            if one.has_other_barcode(other) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
                return True
            unlike |= {one.words, other.words}
    return len(unlike) > 2


def _plain(value: object) -> str | None:
    return None if value is None else _SPACES.sub(" ", str(value).lower()).strip(" ")
