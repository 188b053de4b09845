"""Finding the page's own product in its scripts' data, such as an application's state or analytics events.

Such data has no common shape, so an object counts only if it has the page's name or address, and a plain price.
"""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import Any
from urllib.parse import unquote

from scrapeledger.formats.money import SIGN, minor_digits
from scrapeledger.products.identity import Identity
from scrapeledger.products.literals import objects_in
from scrapeledger.products.values import ProductValues, ShownText, ValueReader, is_priced, row_of, text_of, value_in

# Keys are compared as `_plain` gives them. In each tuple, the earlier ones win.
_NAMES = ("name", "title", "displayname", "names", "fullname")
_CODES = ("sku", "id", "code", "ids", "slug", "handle", "urlkey")
_SALE_PRICES = ("finalprice", "saleprice", "specialprice", "currentprice", "sellingprice", "discountedprice")
_PRICES = (*_SALE_PRICES, "salesprice", "offerprice", "priceamount", "price", "prices", "pricing", "priceinfo")
_AMOUNTS = (*_PRICES, "final", "sale", "current", "now", "gross", "withtax", "formatted", "formattedvalue")
_AMOUNTS_OR_VALUES = (*_AMOUNTS, "amount", "value", "centamount")
_CURRENCIES = ("currency", "currencycode", "pricecurrency", "currencyiso")
_STOCK = ("instock", "isinstock", "available", "isavailable", "availableforsale", "availability", "stockstatus")
_MAGENTO = ("priceconfig", "spconfig", "jsonconfig")
_OF_AN_OFFER = frozenset({*_PRICES, *_MAGENTO, "variants", "offers", "totalvalue"})
_REDUCED = re.compile(r"(?:promo|discount|reduced|deal|campaign|action)\w*price|price\w*(?:promo|discount|sale)")
_PREFIX = re.compile(r"^(?:product|item|ecomm|dynx)(?=.)")
_ANALYTICS = re.compile(r"dataLayer|gtag\(|utag_data|google_tag_params")
_DECLARED_CURRENCY = re.compile(r"""[cC]urrency(?:_?[cC]ode)?\\?["']? ?: ?\\?["']([A-Z]{3})\b""")
_TITLE_PARTS = re.compile(r" [-–—:·»] |[|｜]")
_WORD = re.compile(r"\w+")
_SIGN = re.compile(SIGN)
_DEPTH = 3
_SCRIPT_TOP = 300
_SHORTEST_CODE = 4


class ScriptData:
    """What the scripts say of the product with this heading. They are read when first asked about."""

    def __init__(self, identity: Identity, heading: str | None) -> None:
        self._identity = identity
        self._read = ValueReader("script")
        names = [heading] if heading else []
        for title in identity.titles:
            names += [title, _TITLE_PARTS.split(title)[0]]
        self._names = set(filter(None, map(_words, names)))
        last = unquote(identity.canonical.partition("?")[0].rstrip("/").rpartition("/")[2]).removesuffix(".html")
        self._codes = {code for code in (identity.code, last) if code and len(code) >= _SHORTEST_CODE}

    @cached_property
    def amounts(self) -> set[Decimal]:
        """Every price that is given for it. A whole number is there twice, since it may count cents."""
        amounts = set()
        for row, is_sure in self._found:
            price = Decimal(str(value_in(row, "price_cents")))
            amounts.add(price)
            if not is_sure:
                amounts.add(price / 100)
        return amounts

    @cached_property
    def row(self) -> ProductValues:
        """The values on which all its objects agree. Without a price that is surely in major units, there are none."""
        rows = [row for row, _ in self._found]
        prices = {value_in(row, "price_cents") for row, is_sure in self._found if is_sure}
        if len(prices) != 1:
            return {}
        price = Decimal(str(prices.pop()))
        if any(value_in(row, "price_cents") not in (price, price * 100) for row in rows):
            return {}
        agreed = {}
        for name in ("title", "currency", "in_stock", "availability", "sku"):
            found = {row[name] for row in rows if name in row}
            if len(found) == 1:
                agreed[name] = found.pop()
        return agreed | {"price_cents": next(row["price_cents"] for row, is_sure in self._found if is_sure)}

    @cached_property
    def _found(self) -> list[tuple[ProductValues, bool]]:
        """A row for each of its objects, and whether that row's price is surely in major units."""
        found: list[tuple[ProductValues, bool]] = []
        for script in self._scripts():
            currencies = set(_DECLARED_CURRENCY.findall(script))
            currency = currencies.pop() if len(currencies) == 1 else None
            is_analytics = bool(_ANALYTICS.search(script, 0, _SCRIPT_TOP))
            for node in objects_in(script):
                if not _OF_AN_OFFER.isdisjoint(map(_plain, node)):
                    found += self._rows(_plain_keys(node), currency, is_analytics=is_analytics)
        return found

    def _scripts(self) -> Iterator[str]:
        html = self._identity.page.html
        # PrestaShop keeps its product in an attribute.
        texts = [node.attributes.get("data-product") or "" for node in html.css("[data-product^='{']")[:20]]
        texts += [node.text() for node in html.css("script:not([type*='ld+json' i], [type*=template], [type*=html])")]
        return (text for text in texts if "totalvalue" in text or ("rice" in text and self._may_name_it(text)))

    def _may_name_it(self, script: str) -> bool:
        """A quick test before a script is parsed, which is slow. It skips non-ASCII words, which may be escaped."""
        lower = script.lower()
        clues = (*self._names, *map(_words, self._codes))
        is_named = any(all(word in lower for word in clue if word.isascii()) for clue in clues)
        return is_named or self._is_magento_product

    def _rows(
        self, fields: dict[str, Any], currency: str | None, *, is_analytics: bool
    ) -> Iterator[tuple[ProductValues, bool]]:
        offers = self._own_offers(fields)
        if not offers:
            return
        read = self._read
        details = row_of(title=read.text(_first(fields, _NAMES)), sku=read.text(fields.get("sku")))
        for offer in offers:
            amount, code, is_exact = _price_in(offer, _PRICES, currency, _DEPTH)
            row = read.prices(amount, None, code)
            if amount and is_priced(row):
                # Analytics count in major units. Elsewhere, 2999 may well be 29.99.
                is_whole = amount.isdecimal() and len(amount) > 2 and minor_digits(text_of(code)) > 0
                yield details | row | read.stock(_first(offer, _STOCK)), is_exact or is_analytics or not is_whole

    def _own_offers(self, fields: dict[str, Any]) -> list[dict[str, Any]]:
        """The parts of an object that may hold a price; none if it is not about the page's product."""
        if fields.get("pagetype") in ("product", "offerdetail") and "totalvalue" in fields:
            return [{"price": fields["totalvalue"]}]
        config = _first(fields, _MAGENTO)
        if isinstance(config, dict) and self._is_magento_product:
            return [_plain_keys(config)]
        name = _first(fields, _NAMES)
        is_named = isinstance(name, str) and _words(name) in self._names
        if not (is_named or any(isinstance(fields.get(key), str) and fields[key] in self._codes for key in _CODES)):
            return []
        url = self._identity.address(fields.get("url"))
        if url and not self._identity.is_here(url) and not any(code in url for code in self._codes):
            return []
        parts = fields.get("variants") or fields.get("offers")
        if _first(fields, _PRICES) or not parts:
            return [fields]
        return [_plain_keys(part) for part in (parts if isinstance(parts, list) else [parts]) if isinstance(part, dict)]

    @cached_property
    def _is_magento_product(self) -> bool:
        return self._identity.page.html.css_first("body.catalog-product-view") is not None


def _price_in(fields: dict[str, Any], keys: tuple[str, ...], currency: object, depth: int) -> tuple[str, object, bool]:
    """An object's current price, its currency, and whether the object gives the price's unit."""
    currency = text_of(_first(fields, _CURRENCIES, str)) or currency
    key = next((key for key in keys if _is_given(fields.get(key))), "")
    value = fields.get(key)
    # With a reduced price under a name that is not known here, the plain one would be the old price.
    if key not in _SALE_PRICES and any(_REDUCED.search(name) and _is_given(fields[name]) for name in fields):
        return "", None, False
    if isinstance(value, dict) and depth:
        return _price_in(_plain_keys(value), _AMOUNTS_OR_VALUES, currency, depth - 1)
    if not isinstance(value, str):
        return "", None, False
    digits = "2" if key == "centamount" else None
    digits = _first(fields, ("fractiondigits", "currencyminorunit"), str) or digits
    if digits in ("0", "2", "3") and value.isdecimal():
        return str(Decimal(value).scaleb(-int(digits))), currency, True
    if sign := _SIGN.search(value):
        return ShownText(value), currency or sign[0], True
    return value, currency, key == "priceamount"


def _is_given(value: object) -> bool:
    """Shops write 0 for a sale price that is not in force."""
    return bool(value.strip("0., ")) if isinstance(value, str) else isinstance(value, dict) and bool(value)


def _first(fields: dict[str, Any], keys: tuple[str, ...], kind: type = object) -> Any:
    return next((fields[key] for key in keys if fields.get(key) is not None and isinstance(fields[key], kind)), None)


@lru_cache(maxsize=4096)
def _plain(key: str) -> str:
    """One spelling for `product_price`, `itemPrice` and `Price`."""
    return _PREFIX.sub("", key.replace("_", "").replace("-", "").lower())


def _plain_keys(node: dict[str, Any]) -> dict[str, Any]:
    return {_plain(key): _unwrapped(value) for key, value in node.items()}


def _unwrapped(value: object) -> object:
    """Tag managers put each value of a product's page in a list of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _words(name: str) -> frozenset[str]:
    return frozenset(_WORD.findall((text_of(name[:300]) or "").lower()))
