"""Proposals for JSON or a CSV feed that no template fits: products, or objects of any other kind."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from scrapeledger.commands.init.columns import stock_in_objects
from scrapeledger.commands.init.paging import TABLE_QUERY, add_json_paging
from scrapeledger.commands.init.proposal import Proposal
from scrapeledger.commands.init.schemas import field_name, new_schema, type_of
from scrapeledger.commands.init.site import SitePreview
from scrapeledger.config.editing import SettingLine
from scrapeledger.config.schema import FieldType
from scrapeledger.config.source import Rule, Rules
from scrapeledger.formats.csv import folded
from scrapeledger.formats.money import currency_of_sign, minor_digits
from scrapeledger.learn.areas import Area
from scrapeledger.learn.keys import MOST_ITEMS, key_for
from scrapeledger.learn.paths import path_to_all
from scrapeledger.page.json_query import compile_query
from scrapeledger.page.page import Page
from scrapeledger.page.rules import Place

_Object = dict[str, Any]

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
_PRICE = re.compile(r"(prices?)?(current|final|sale|special|discounted|offer)?price(amount|value)?((?:in)?cents)?")
_HAS_UNIT = re.compile(r"\d[.,]\d\d?(?!\d)|[^\d\s.,-]")
_LABELS: dict[str, _Object] = {"name": {}, "rendered": {"unescape": True}}
"""Each with the options of its rule. WordPress gives a text as HTML, under `rendered`."""
_DEEPEST = 5
_SALE_DATES = "salepriceeffectivedate"
_CODE = "[A-Z]{3}"
NOT_ZERO = ".*[1-9].*"
NO_CURRENCY = SettingLine("currency", {"value": "EUR"}, "the feed names none", active=False)


def json_data(page: Page) -> Any:
    """The page as JSON or CSV, or None."""
    # A plain list of URLs can pass for CSV.
    if page.text.lstrip().startswith(("http://", "https://")):
        return None
    try:
        return page.json()
    except ValueError:
        return None


def table_query(data: Any) -> str | None:
    """For `rows` that are lists, with `columns` beside them as in Datasette, the query that makes each an object."""
    if not isinstance(data, dict):
        return None
    columns, rows = data.get("columns"), data.get("rows")
    if not (columns and rows and isinstance(columns, list) and isinstance(rows, list)):
        return None
    are_named = all(isinstance(name, str) for name in columns)
    if are_named and all(isinstance(row, list) and len(row) == len(columns) for row in rows):
        return TABLE_QUERY
    return None


def from_objects(site: SitePreview) -> Iterator[Proposal]:
    """A source for the main list of objects on the start page, which is JSON or CSV."""
    data = json_data(site.page)
    if data is None:
        return
    path, records = main_list(data)
    items = Rule(json=path or "@")
    proposal = Proposal("a list of objects" if path else "one object", sample=[site.page])
    variants = [variant for record in records for variant in _objects(record.get("variants"))]
    if key := _key(site, variants):
        items = Rule(json=items.json, each=Rule(json="variants"))
        _add_product_fields(proposal, _ObjectList(variants), _ObjectList(records))
    elif not (key := _key(site, records)):
        proposal.sample = []
        proposal.problems.append("no key tells the objects apart. Fill in items and [extract.fields].")
    elif any(map(_has_price, records)):
        _add_product_fields(proposal, _ObjectList(records), _ObjectList([]))
    else:
        _add_every_field(site, proposal, records, key)
    proposal.extract.append(SettingLine("items", items, "a row for each", active=bool(key)))
    proposal.fields.insert(0, SettingLine("source_id", key or {"json": "id"}, "each item's key", active=bool(key)))
    if key and path and not path.startswith("["):
        add_json_paging(site, proposal, path)
    yield proposal


def _key(site: SitePreview, records: list[_Object]) -> Rules:
    page = Area.of(site.page)
    items = [Area(Place(site.page, page.place, None, record), page) for record in records[:MOST_ITEMS]]
    return key_for(site.source, items)


def _has_price(record: _Object) -> bool:
    return any("price" in folded(key) or key == "variants" for key in record)


def _add_every_field(site: SitePreview, proposal: Proposal, records: list[_Object], key: Rules) -> None:
    """A field for each column, in a schema of the source's own."""
    types: dict[str, FieldType] = {}
    for column in dict.fromkeys(column for record in records for column in record):
        name = field_name(column)
        while name in types:
            name += "_2"
        rule = _rule(name, (column,))
        if rule.value == {"json": key[0].json}:
            continue
        values = [record[column] for record in records if record.get(column) not in (None, "")]
        if label := _label_of(values):
            values = [value[label] for value in values]
            rule = SettingLine(name, {"json": path_to_all((column, label))} | _LABELS[label])
        kind = type_of(name, values)
        # With no currency beside it, an amount keeps its sign.
        types[name] = "text" if kind == "money" else kind
        proposal.fields.append(rule)
    if types:
        proposal.schema = new_schema(site.workspace, site.source.name, types)


def _label_of(values: list[Any]) -> str | None:
    """The member that stands for each of these objects, as `name` does in `{"id": 1, "name": "Open"}`."""
    objects = _objects(values)
    labels = (label for label in _LABELS if all(isinstance(each.get(label), str) for each in objects))
    return next(labels, None) if objects and len(objects) == len(values) else None


def _add_product_fields(proposal: Proposal, rows: "_ObjectList", parents: "_ObjectList") -> None:
    """The plainly named fields of the `rows`. Variants take their title, and what they lack, from their `parents`."""
    details = {line.key: line for line in rows.details()}
    details |= {
        line.key: _from_parent(line) for line in parents.details() if line.key == "title" or line.key not in details
    }
    price = rows.price()
    proposal.fields = [*({"currency": rows.currency_in_price()} | details).values(), price]
    if not price.active:
        proposal.problems.append(f"fill in price_cents ({price.comment}).")


class _ObjectList:
    """The values of some JSON objects by their paths, from which rules are guessed."""

    def __init__(self, records: list[_Object]) -> None:
        self._values: dict[tuple[str, ...], list[Any]] = {}
        self._keys = {folded(key): key for record in records for key in record}
        """Those that are empty in every object are here too."""
        for record in records:
            for key, value in record.items():
                inner = {(key, name): each for name, each in value.items()} if isinstance(value, dict) else {}
                for path, each in ({(key,): value} | inner).items():
                    if each not in (None, "") and not isinstance(each, dict | list):
                        self._values.setdefault(path, []).append(each)

    def details(self) -> list[SettingLine]:
        paths = {name: self._named(keys) for name, keys in _TEXTS.items()}
        paths["currency"] = self._currency_paths()
        rules = [_rule(name, found[0]) for name, found in paths.items() if found]
        stock = stock_in_objects({path_to_all(path): values for path, values in self._values.items()})
        if stock:
            rules.append(SettingLine("in_stock", stock))
        return rules

    def price(self) -> SettingLine:
        """The rule for the price. It is active only if there is one price, and it is plain whether it counts cents."""
        prices = [(path, found) for path in self._values if (found := _PRICE.fullmatch(folded("".join(path))))]
        if not prices:
            return SettingLine("price_cents", {"json": "price"}, "no key is plainly the price", active=False)
        # A regular price, or a flag such as `on_sale`, leaves it open whether a sale price is the one to pay.
        about_sales = {key for key in self._keys if "sale" in key or key == "regularprice"} - {_SALE_DATES}
        has_sale = "price" in self._keys and about_sales == {"saleprice"}
        if has_sale:
            prices = [(path, found) for path, found in prices if path != (self._keys["saleprice"],)] or prices
        path, named = prices[0]
        line = _rule("price_cents", path)
        if len(prices) > 1:
            return line._replace(comment="there are several prices; name the one to pay", active=False)
        values = self._values[path]
        if named[4] and self._has_hundredths() and all(str(value).isdecimal() for value in values):
            return line._replace(value={"json": path_to_all(path), "scale": 0.01})
        if has_sale:
            line = line._replace(value=(self._sale_rule(), {"name": "regular", "json": path_to_all(path)}))
        if not named[4] and any(map(_is_plainly_amount, values)):
            return line
        return line._replace(comment="whole numbers: add scale = 0.01 if they count cents", active=False)

    def currency_in_price(self) -> SettingLine:
        """The rule for a code that is written in each price, as in `20.00 EUR`."""
        for path in self._named(("price",)):
            codes = [re.search(_CODE, str(value)) for value in self._values[path]]
            if all(code and currency_of_sign(code[0]) for code in codes):
                return SettingLine("currency", {"json": path_to_all(path), "regex": _CODE})
        return NO_CURRENCY

    def _sale_rule(self) -> _Object:
        rule: _Object = {"name": "sale", "json": path_to_all((self._keys["saleprice"],)), "regex": NOT_ZERO}
        if dates := self._keys.get(_SALE_DATES):
            rule["during"] = {"json": path_to_all((dates,))}
        return rule

    def _currency_paths(self) -> list[tuple[str, ...]]:
        return [path for path in self._named(_CURRENCIES) if all(currency_of_sign(str(v)) for v in self._values[path])]

    def _has_hundredths(self) -> bool:
        codes = (currency_of_sign(str(value)) for path in self._currency_paths() for value in self._values[path])
        return all(minor_digits(code) == 2 for code in codes)

    def _named(self, keys: tuple[str, ...]) -> list[tuple[str, ...]]:
        return [path for key in keys for path in self._values if folded("".join(path)) == key]


def _rule(name: str, path: tuple[str, ...]) -> SettingLine:
    return SettingLine(name, {"json": path_to_all(path)})


def _is_plainly_amount(value: object) -> bool:
    """Whether a value is plainly not a count of cents. 1999.0 may be cents that passed through a float."""
    if isinstance(value, Decimal):
        return value.is_finite() and value != value.to_integral_value()
    return isinstance(value, str) and bool(re.search(r"\d", value) and _HAS_UNIT.search(value.removesuffix(".0")))


def main_list(data: Any) -> tuple[str, list[_Object]]:
    """The query for the objects that the document is about; empty if it is itself the one."""
    table = table_query(data)
    if table:
        return table, _objects(compile_query(table)(data))
    if isinstance(data, dict):
        if _has_price(data) and any(folded(key).endswith(("id", "sku", "code", "handle")) for key in data):
            return "", [data]
        if isinstance(product := data.get("product"), dict):
            return "[product]", [product]

    def rank(found: tuple[str, list[_Object]]) -> tuple[bool, int]:
        return _has_price(found[1][0]), len(found[1])

    return max(_lists(data, ()), key=rank, default=("", _objects([data])))


def _lists(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, list[_Object]]]:
    if records := _objects(value):
        nodes = _objects([record.get("node") for record in records])
        yield (f"{path_to_all(path)}[].node", nodes) if nodes else (path_to_all(path), records)
    elif isinstance(value, dict) and len(path) < _DEEPEST:
        for key, member in value.items():
            yield from _lists(member, (*path, key))


def _objects(value: Any) -> list[_Object]:
    return [member for member in value if isinstance(member, dict)] if isinstance(value, list) else []


def _from_parent(rule: SettingLine) -> SettingLine:
    assert isinstance(rule.value, dict)
    return rule._replace(value={"from": "parent"} | rule.value)
