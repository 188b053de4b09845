"""Rules for the fields of like JSON objects, going by their keys."""

import json
import re
from decimal import Decimal
from typing import Any

from scrapeledger.formats.csv import folded
from scrapeledger.page.money import currency_of_sign, minor_digits
from scrapeledger.pipeline.init.proposal import Setting

Record = dict[str, Any]

_KEYS = ("sourceid", "id", "sku", "productid", "itemid", "variantid", "uuid", "code", "slug", "handle", "url", "link")
_TEXTS = {
    "title": ("title", "name", "productname"),
    "sku": ("sku",),
    "gtin": ("gtin", "ean", "upc", "barcode"),
    "brand": ("brand", "brandname", "vendor"),
    "category": ("category", "categoryname", "producttype"),
    "availability": ("availability",),
    "product_url": ("url", "link", "permalink"),
}
_CURRENCIES = ("currency", "currencycode", "pricecurrency", "pricecurrencycode", "pricescurrencycode")
_STOCK = ("instock", "available", "isavailable", "isinstock")
_PRICE = re.compile(r"(prices?)?(current|final|sale|special|discounted|offer)?price(amount|value)?((?:in)?cents)?")
_HAS_UNIT = re.compile(r"\d[.,]\d\d?(?!\d)|[^\d\s.,-]")


class Records:
    def __init__(self, records: list[Record]) -> None:
        self._count = len(records)
        self._values: dict[tuple[str, ...], list[Any]] = {}
        for record in records:
            for key, value in record.items():
                inner = {(key, name): each for name, each in value.items()} if isinstance(value, dict) else {}
                for path, each in ({(key,): value} | inner).items():
                    if each not in (None, "") and not isinstance(each, dict | list):
                        self._values.setdefault(path, []).append(each)

    def key(self) -> Setting | None:
        for path in self._named(_KEYS):
            if len(set(self._values[path])) == self._count:
                return _rule("source_id", path)
        return None

    def details(self) -> list[Setting]:
        paths = {name: self._named(keys) for name, keys in _TEXTS.items()}
        paths["in_stock"] = [path for path in self._named(_STOCK) if all(type(v) is bool for v in self._values[path])]
        paths["currency"] = self._currency_paths()
        return [_rule(name, found[0]) for name, found in paths.items() if found]

    def price(self, *, known_amounts: bool) -> Setting:
        """Active only if there is one price, and it is plain whether it counts cents."""
        prices = [(path, found) for path in self._values if (found := _PRICE.fullmatch(folded("".join(path))))]
        if not prices:
            return Setting("price_cents", {"json": "price"}, "no key is plainly the price", active=False)
        path, named = prices[0]
        rule = _rule("price_cents", path)
        if len(prices) > 1:
            return rule._replace(comment="there are several prices; name the one to pay", active=False)
        values = self._values[path]
        if named[4] and self._has_hundredths() and all(str(value).isdecimal() for value in values):
            return rule._replace(value={"json": query(path), "scale": 0.01})
        if not named[4] and (known_amounts or any(map(_is_plainly_amount, values))):
            return rule
        return rule._replace(comment="whole numbers: add scale = 0.01 if they count cents", active=False)

    def _currency_paths(self) -> list[tuple[str, ...]]:
        return [path for path in self._named(_CURRENCIES) if all(currency_of_sign(str(v)) for v in self._values[path])]

    def _has_hundredths(self) -> bool:
        codes = (currency_of_sign(str(value)) for path in self._currency_paths() for value in self._values[path])
        return all(minor_digits(code) == 2 for code in codes)

    def _named(self, keys: tuple[str, ...]) -> list[tuple[str, ...]]:
        return [path for key in keys for path in self._values if folded("".join(path)) == key]


def query(path: tuple[str, ...]) -> str:
    return ".".join(key if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key) else json.dumps(key) for key in path)


def _rule(name: str, path: tuple[str, ...]) -> Setting:
    return Setting(name, {"json": query(path)})


def _is_plainly_amount(value: object) -> bool:
    """1999.0 may be cents that passed through a float."""
    if isinstance(value, Decimal):
        return value.is_finite() and value != value.to_integral_value()
    return isinstance(value, str) and bool(re.search(r"\d", value) and _HAS_UNIT.search(value.removesuffix(".0")))
