"""A source for JSON, a CSV feed or a merchant's XML feed."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from typing import Any

from scrapeledger.commands.init.proposal import Proposal, SettingLine, SitePreview
from scrapeledger.fetch.urls import with_param
from scrapeledger.formats.csv import folded
from scrapeledger.formats.money import currency_of_sign, minor_digits
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.page import Page

_Object = dict[str, Any]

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
_DEEPEST = 5
_NEXT = re.compile(r"next(page)?(url|link|href)?")
_PAGED = re.compile(
    r"(current|total|last|per)?pages?(count|size|number|info)?|next\w*|has(more|next\w*)|\w*cursor|offset"
)
_NO_CURRENCY = SettingLine("currency", {"value": "EUR"}, "the feed names none", active=False)


def propose_for_json(site: SitePreview, data: Any) -> Proposal:
    """A source for the main list of objects in `data`, which is the start page as JSON or CSV."""
    path, records = _main_list(data)
    proposal = Proposal("a list of objects" if path else "one object")
    items: dict[str, object] = {"json": path or "@"}
    rows, inherited = _ObjectList(records), []
    variants = [variant for record in records for variant in _objects(record.get("variants"))]
    if variants and _ObjectList(variants).key():
        items["each"] = {"json": "variants"}
        inherited, rows = [_from_parent(rule) for rule in rows.details()], _ObjectList(variants)
    if (key := rows.key()) is None:
        proposal.fields = [SettingLine("source_id", {"json": "id"}, "each item's key", active=False)]
        proposal.extract = [SettingLine("items", items, active=False)]
        proposal.to_do.append("no key tells the objects apart. Fill in items and [extract.fields].")
        return proposal
    # Shopify's storefront writes amounts, as text, also where the currency has no cents.
    is_shopify = "each" in items and "handle" in records[0] and isinstance(variants[0].get("price"), str)
    details = {rule.key: rule for rule in rows.details()}
    details |= {rule.key: rule for rule in inherited if rule.key == "title" or rule.key not in details}
    price = rows.price(known_amounts=is_shopify)
    proposal.fields = [key, *({"currency": _NO_CURRENCY} | details).values(), price]
    if is_shopify:
        proposal.kind = "a Shopify-style list of products" if path and not path.startswith("[") else "a product's JSON"
        proposal.fields.append(
            SettingLine("list_price_cents", {"json": "compare_at_price", "regex": ".*[1-9].*"}, "not 0")
        )
    if not price.active:
        proposal.to_do.append(f"fill in price_cents ({price.comment}).")
    if "currency" not in details and price.active:
        proposal.to_do.append("fill in currency. Until then, prices are kept with two decimals and no unit.")
    proposal.extract, proposal.sample = [SettingLine("items", items, "a row for each")], site.page
    _add_paging(site, proposal, data, path, is_shopify)
    return proposal


def propose_for_merchant_feed(page: Page) -> Proposal | None:
    """A source for a Google Merchant feed, if the page is one."""
    tags = {"source_id": "g:id", "title": "title, g:title", "gtin": "g:gtin", "brand": "g:brand"}
    tags["availability"] = "g:availability"
    if "<g:price" not in page.text or "<g:id" not in page.text:
        return None
    fields = [SettingLine(name, {"css": css}) for name, css in tags.items()]
    fields.append(SettingLine("currency", {"css": "g:price", "regex": "[A-Z]{3}"}))
    # A sale price with dates may not apply today, so only a person can say that it is the price.
    is_dated = "<g:sale_price_effective_date" in page.text
    price = [{"name": "sale", "css": "g:sale_price"}, {"name": "regular", "css": "item > g:price, entry > g:price"}]
    fields.append(SettingLine("price_cents", price, active=not is_dated))
    to_do = ["its sale prices have dates. Fill in price_cents with the price that you mean."] if is_dated else []
    items = SettingLine("items", {"css": "item, entry"}, "a row for each")
    return Proposal("a merchant's XML feed", extract=[items], fields=fields, sample=page, to_do=to_do)


class _ObjectList:
    """The values of some JSON objects by their paths, from which rules are guessed."""

    def __init__(self, records: list[_Object]) -> None:
        self._count = len(records)
        self._values: dict[tuple[str, ...], list[Any]] = {}
        for record in records:
            for key, value in record.items():
                inner = {(key, name): each for name, each in value.items()} if isinstance(value, dict) else {}
                for path, each in ({(key,): value} | inner).items():
                    if each not in (None, "") and not isinstance(each, dict | list):
                        self._values.setdefault(path, []).append(each)

    def key(self) -> SettingLine | None:
        for path in self._named(_KEYS):
            if len(set(self._values[path])) == self._count:
                return _rule("source_id", path)
        return None

    def details(self) -> list[SettingLine]:
        paths = {name: self._named(keys) for name, keys in _TEXTS.items()}
        paths["in_stock"] = [path for path in self._named(_STOCK) if all(type(v) is bool for v in self._values[path])]
        paths["currency"] = self._currency_paths()
        return [_rule(name, found[0]) for name, found in paths.items() if found]

    def price(self, *, known_amounts: bool) -> SettingLine:
        """Active only if there is one price, and it is plain whether it counts cents."""
        prices = [(path, found) for path in self._values if (found := _PRICE.fullmatch(folded("".join(path))))]
        if not prices:
            return SettingLine("price_cents", {"json": "price"}, "no key is plainly the price", active=False)
        path, named = prices[0]
        rule = _rule("price_cents", path)
        if len(prices) > 1:
            return rule._replace(comment="there are several prices; name the one to pay", active=False)
        values = self._values[path]
        if named[4] and self._has_hundredths() and all(str(value).isdecimal() for value in values):
            return rule._replace(value={"json": _query(path), "scale": 0.01})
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


def _query(path: tuple[str, ...]) -> str:
    return ".".join(key if re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", key) else json.dumps(key) for key in path)


def _rule(name: str, path: tuple[str, ...]) -> SettingLine:
    return SettingLine(name, {"json": _query(path)})


def _is_plainly_amount(value: object) -> bool:
    """1999.0 may be cents that passed through a float."""
    if isinstance(value, Decimal):
        return value.is_finite() and value != value.to_integral_value()
    return isinstance(value, str) and bool(re.search(r"\d", value) and _HAS_UNIT.search(value.removesuffix(".0")))


def _main_list(data: Any) -> tuple[str, list[_Object]]:
    """The query for the objects that the document is about; empty if it is itself the one."""
    if isinstance(data, dict):
        own = _ObjectList([data])
        if own.key() and ("variants" in data or any("price" in folded(key) for key in data)):
            return "", [data]
        if isinstance(product := data.get("product"), dict):
            return "[product]", [product]

    def rank(found: tuple[str, list[_Object]]) -> tuple[bool, int]:
        return any("price" in folded(key) or key == "variants" for key in found[1][0]), len(found[1])

    return max(_lists(data, ()), key=rank, default=("", _objects([data])))


def _lists(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, list[_Object]]]:
    if records := _objects(value):
        nodes = _objects([record.get("node") for record in records])
        yield (f"{_query(path)}[].node", nodes) if nodes else (_query(path) or "@", records)
    elif isinstance(value, dict) and len(path) < _DEEPEST:
        for key, member in value.items():
            yield from _lists(member, (*path, key))


def _objects(value: Any) -> list[_Object]:
    return [member for member in value if isinstance(member, dict)] if isinstance(value, list) else []


def _from_parent(rule: SettingLine) -> SettingLine:
    assert isinstance(rule.value, dict)
    return rule._replace(value={"from": "parent"} | rule.value)


def _add_paging(site: SitePreview, proposal: Proposal, data: Any, path: str, is_shopify: bool) -> None:
    """A source that silently read only the first page would delist whatever moved to the second."""
    if not path or path.startswith("["):
        return
    around = dict(_scalars(data, ()))
    for place, value in around.items():
        is_link = isinstance(value, str) and re.match(r"https?://|[/?]", value)
        if is_link and any(_NEXT.fullmatch(folded(key)) for key in place[-2:]):
            proposal.fetch.append(SettingLine("follow", {"json": _query(place)}, "the next page"))
            return
    hints = {place: value for place, value in around.items() if _PAGED.fullmatch(folded(place[-1]))}
    if not (is_shopify or any(hints.values()) or re.search(r"[?&]page=", site.url)):
        return
    if _counts_pages(site, path):
        proposal.fetch.append(SettingLine("pages", {"param": "page", "from": 1}, "until a page is empty"))
    else:
        proposal.fetch.append(SettingLine("pages", {"param": "page"}, 'for a cursor, add json = "next"', active=False))
        proposal.to_do.append("the list may have more pages, and ?page=2 did not give them. Fill in pages.")


def _scalars(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, dict) and len(path) < _DEEPEST:
        for key, member in value.items():
            yield from _scalars(member, (*path, key))
    elif path and not isinstance(value, list):
        yield path, value


def _counts_pages(site: SitePreview, path: str) -> bool:
    """Whether ?page=1 has objects, and ?page=2 others or none."""

    def objects_on(number: int) -> object:
        page = site.look_at(with_param(site.url, "page", number))
        with suppress(ValueError):
            if page and page.status in (200, 404):
                return compile_query(path)(page.json()) if page.status == 200 else []
        return None

    first = objects_on(1)
    is_the_start = "page=" in site.url or first == compile_query(path)(site.page.json())
    return bool(first) and is_the_start and objects_on(2) not in (None, first)
