"""Converting the values that the product reader finds, and merging them into rows."""

import html
import re
from collections.abc import Iterable
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

from scrapeledger.formats.money import UnreadableError, currency_of_sign, minor_digits
from scrapeledger.page.numbers import read_machine_number, read_number, read_price

_PRICES = frozenset({"price_cents", "list_price_cents"})
# What the variants of a product have in common.
SHARED = frozenset({"title", "brand", "category", "rating", "review_count", "description", "image_url", "product_url"})
ON_OTHER_TERMS = "the only offer is not for one new item; if its price is the one that you want, write a rule for it"
"""The problem of a used, bulk or members' price. No other price is looked for, since the page shows the same one."""

_PLACEHOLDERS = frozenset({"", "-", "n/a", "null", "undefined", "none", "nan"})
# The last is a template's variable that was never filled in.
_NO_SKU = re.compile(r"0+|false|\[object Object\]|.*(?:\{\{|\$\{).*", re.IGNORECASE)
_SKU_PREFIX = re.compile("^sku: ?", re.IGNORECASE)
_SKU_CAPTION = re.compile(r"^[^\d:]{2,25}: ")
_GROUPED = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_TAG = re.compile(r"</?[a-zA-Z][^<>]*>")
# Without its semicolon, the "&reg" of "a&region=1" is no entity.
_ENTITY = re.compile(r"&#?\w{1,10};")
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")
_GTIN = re.compile(r"[0-9]{8}|[0-9]{9}X|[0-9]{10,14}")
_ORDERABLE = "InStock LimitedAvailability OnlineOnly InStoreOnly PreOrder PreSale BackOrder MadeToOrder"
_UNORDERABLE = "OutOfStock SoldOut Discontinued Reserved"
_STATES = {name.lower(): name for name in f"{_ORDERABLE} {_UNORDERABLE}".split()} | {
    "available": "InStock",
    "availablefororder": "InStock",
    "oos": "OutOfStock",
    "outstock": "OutOfStock",
    "unavailable": "OutOfStock",
}


class FoundValue(NamedTuple):
    """A value and where it came from. An unreadable one is None, with the `raw` text and the `problem`."""

    value: object
    branch: str
    raw: str | None = None
    problem: str | None = None


ProductValues = dict[str, FoundValue]
"""The values that were found for one product or variant, by field."""


def row_of(**fields: FoundValue | None) -> ProductValues:
    """A row of those fields that were found."""
    return {name: found for name, found in fields.items() if found}


def value_in(row: ProductValues, name: str) -> object:
    """A field's value, or None if it is absent or unreadable."""
    return row[name].value if name in row else None


def shared_part(row: ProductValues) -> ProductValues:
    """The fields that hold for every variant."""
    return {name: found for name, found in row.items() if name in SHARED}


def is_priced(row: ProductValues) -> bool:
    """Whether the row has a readable price."""
    return value_in(row, "price_cents") is not None


def is_price_settled(row: ProductValues) -> bool:
    """Whether to stop looking for a price. If the product is sold out or costs 0, nearby prices are of other things."""
    price = row.get("price_cents")
    return (price is not None and price.problem in (None, ON_OTHER_TERMS)) or value_in(row, "in_stock") is False


def on_sale(row: ProductValues, sale: ProductValues) -> ProductValues:
    """The row with a sale that the page shows, in which the row's own price is either the new one or the old."""
    if value_in(sale, "price_cents") in (None, value_in(row, "price_cents")):
        return sale | row
    return sale | row | {"price_cents": sale["price_cents"], "list_price_cents": row["price_cents"]}


def tidied(row: ProductValues) -> ProductValues:
    """The row without absent values, or a list price that is no higher than its price."""
    kept = {name: found for name, found in row.items() if found.value is not None or found.problem}
    price = value_in(row, "price_cents")
    was = value_in(row, "list_price_cents")
    if isinstance(was, Decimal) and not (isinstance(price, Decimal) and was > price):
        del kept["list_price_cents"]
    return kept


def filled(row: ProductValues, other: ProductValues) -> ProductValues:
    """`row` with its gaps filled from `other`. A price keeps the list price and currency that it came with."""
    is_withheld = "price_cents" in row and row["price_cents"].problem == ON_OTHER_TERMS
    if is_withheld or (is_priced(row) and value_in(row, "price_cents") != value_in(other, "price_cents")):
        return _without_prices(other) | row
    if is_priced(other) and not is_priced(row):
        return other | _without_prices(row) | row_of(currency=other.get("currency"))
    return other | row


def _without_prices(row: ProductValues) -> ProductValues:
    return {name: found for name, found in row.items() if name not in _PRICES}


def best_offer(rows: Iterable[ProductValues]) -> ProductValues:
    """The cheapest that can be ordered. The order of the rows never decides, since sites shuffle them."""

    def rank(row: ProductValues) -> tuple[bool, bool, Decimal, str]:
        price = value_in(row, "price_cents")
        sold_out = value_in(row, "in_stock") is False
        amount = price if isinstance(price, Decimal) else Decimal(0)
        return price is None, sold_out, amount, repr(sorted(row.items()))

    offers = list(rows)
    return offers[0] if len(offers) == 1 else min(offers, key=rank)


class ShownText(str):
    """Text that the page displays, so that its numbers follow the locale and not the rules of structured data."""


def one_of(value: object) -> object:
    """One member of a list, chosen regardless of order, since markup may repeat any property. Other values stay."""
    if not isinstance(value, list) or not value:
        return value
    return value[0] if len(value) == 1 else min(value, key=lambda each: (not each, repr(each)))


def text_of(value: object) -> str | None:
    """The plain text of a string, or of one in a list, or of an object that has a name."""
    value = one_of(value)
    if isinstance(value, dict):
        value = one_of(value.get("name") or value.get("@value"))
    if not isinstance(value, str):
        return None
    if "&" in value:
        value = _ENTITY.sub(lambda entity: html.unescape(entity[0]), value.replace("&amp;", "&"))
    text = " ".join(_UNSTORABLE.sub("", _TAG.sub(" ", value)).split())
    return None if len(text) < 10 and text.lower() in _PLACEHOLDERS else text


def sku_of(value: object) -> str | None:
    """A SKU without its caption, or None for a placeholder."""
    caption = _SKU_CAPTION if isinstance(one_of(value), ShownText) else _SKU_PREFIX
    text = caption.sub("", text_of(value) or "")
    return text if text and not _NO_SKU.fullmatch(text) else None


class ValueReader(NamedTuple):
    """Reads raw values as typed ones, and marks them with one branch. An absent value gives None."""

    branch: str
    locale: str | None = None

    def text(self, value: object) -> FoundValue | None:
        text = text_of(value)
        return FoundValue(text, self.branch) if text else None

    def gtin(self, *values: object) -> FoundValue | None:
        """The first of the values that has the shape of a barcode or an ISBN."""
        for value in filter(None, values):
            code = re.sub("[ -]", "", text_of(value) or "")
            if _GTIN.fullmatch(code) and code.strip("0"):
                return FoundValue(code, self.branch)
        return None

    def number(self, value: object, *, whole: bool = False) -> FoundValue | None:
        """A score or, if `whole`, a count."""
        text = text_of(value)
        if not text:
            return None
        shown = isinstance(one_of(value), ShownText)
        try:
            if shown or (whole and not text.isdecimal()):
                number = read_number(text, locale=self.locale if shown else None, whole=whole)
            else:
                number = read_machine_number(text)
            if not 0 <= number < 10**15 or (whole and number % 1):
                raise UnreadableError("not a possible count" if whole else "not a possible score")
        except UnreadableError as error:
            return FoundValue(None, self.branch, text, str(error))
        return FoundValue(int(number) if whole else number, self.branch, text if shown else None)

    def stock(self, value: object) -> ProductValues:
        """From a boolean, or from a state as schema.org or OpenGraph spell it."""
        value = one_of(value)
        if isinstance(value, bool):
            value = "InStock" if value else "OutOfStock"
        text = text_of(value.get("@id") if isinstance(value, dict) else value)
        if not text:
            return {}
        last_part = re.split("[/:#]", text.rstrip("/"))[-1]
        state = _STATES.get(re.sub(r"[\W_]", "", last_part).lower())
        if not state:
            return {}
        return {
            "availability": FoundValue(state, self.branch),
            "in_stock": FoundValue(state in _ORDERABLE.split(), self.branch),
        }

    def prices(self, price: object, list_price: object = None, currency: object = None) -> ProductValues:
        """The price, list price and currency. A price of 0 is kept with no value, so that no other is guessed."""
        code = self._currency(currency)
        name = str(code.value) if code else None
        return row_of(
            price_cents=self._money(price, name), list_price_cents=self._money(list_price, name), currency=code
        )

    def _currency(self, value: object) -> FoundValue | None:
        text = text_of(value)
        code = currency_of_sign(text) if text else None
        return FoundValue(code, self.branch) if code else None

    def _money(self, value: object, currency: str | None) -> FoundValue | None:
        text = text_of(value)
        if not text:
            return None
        shown = isinstance(one_of(value), ShownText)
        try:
            amount = read_price(text, locale=self.locale, currency=currency) if shown else _declared(text, currency)
            if not 0 <= amount < 10**15:
                raise UnreadableError("not a possible price")
        except UnreadableError as error:
            return FoundValue(None, self.branch, text, str(error))
        return FoundValue(amount or None, self.branch, text if shown else None)


def _declared(text: str, currency: str | None) -> Decimal:
    """A price from markup, in major units. Raises UnreadableError."""
    if _GROUPED.fullmatch(text) and minor_digits(currency) == 0:
        raise UnreadableError("the currency has no decimals, so the dot may group thousands")
    try:
        amount = read_machine_number(text, currency=currency)
    except UnreadableError:
        return read_price(text, currency=currency)
    # Shops publish the result of a tax or exchange calculation, such as 29.1583, and round it at checkout.
    if 1 <= amount < 10**15 and amount != round(amount, 3):
        return amount.quantize(Decimal(1).scaleb(-minor_digits(currency)), ROUND_HALF_UP)
    return amount
