"""Raw values of any shape from a page, as typed findings. Each function gives None for an absent value."""

import html
import re
from decimal import ROUND_HALF_UP, Decimal
from typing import NamedTuple

from scrapeledger.page.money import currency_code, minor_digits
from scrapeledger.page.numbers import UnreadableError, read_machine_number, read_number, read_price
from scrapeledger.page.product.found import Found, Row, row_of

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


class Shown(str):
    """Text that the page displays, so that its numbers follow the locale and not the rules of structured data."""


def first(value: object) -> object:
    return value[0] if isinstance(value, list) and value else value


def text_of(value: object) -> str | None:
    """The plain text of a string, or of the first in a list, or of an object that has a name."""
    value = first(value)
    if isinstance(value, dict):
        value = first(value.get("name") or value.get("@value"))
    if not isinstance(value, str):
        return None
    if "&" in value:
        value = _ENTITY.sub(lambda entity: html.unescape(entity[0]), value.replace("&amp;", "&"))
    text = " ".join(_UNSTORABLE.sub("", _TAG.sub(" ", value)).split())
    return None if len(text) < 10 and text.lower() in _PLACEHOLDERS else text


def sku_of(value: object) -> str | None:
    text = (_SKU_CAPTION if isinstance(first(value), Shown) else _SKU_PREFIX).sub("", text_of(value) or "")
    return text if text and not _NO_SKU.fullmatch(text) else None


class Fields(NamedTuple):
    """Reads the values of one branch."""

    branch: str
    locale: str | None = None

    def text(self, value: object) -> Found | None:
        text = text_of(value)
        return Found(text, self.branch) if text else None

    def gtin(self, *values: object) -> Found | None:
        codes = (re.sub("[ -]", "", text) for text in map(text_of, filter(None, values)) if text)
        return next((Found(code, self.branch) for code in codes if _GTIN.fullmatch(code) and code.strip("0")), None)

    def number(self, value: object, *, whole: bool = False) -> Found | None:
        if not (text := text_of(value)):
            return None
        shown = isinstance(first(value), Shown)
        try:
            if shown or (whole and not text.isdecimal()):
                number = read_number(text, locale=self.locale if shown else None, whole=whole)
            else:
                number = read_machine_number(text)
            if not 0 <= number < 10**15 or (whole and number % 1):
                raise UnreadableError("not a possible count" if whole else "not a possible score")
        except UnreadableError as error:
            return Found(None, self.branch, text, str(error))
        return Found(int(number) if whole else number, self.branch, text if shown else None)

    def stock(self, value: object) -> Row:
        """From a boolean, or from a state as schema.org or OpenGraph spell it."""
        value = first(value)
        if isinstance(value, bool):
            value = "InStock" if value else "OutOfStock"
        text = text_of(value.get("@id") if isinstance(value, dict) else value)
        state = text and _STATES.get(re.sub(r"[\W_]", "", re.split("[/:#]", text.rstrip("/"))[-1]).lower())
        if not state:
            return {}
        return {"availability": Found(state, self.branch), "in_stock": Found(state in _ORDERABLE.split(), self.branch)}

    def prices(self, price: object, list_price: object = None, currency: object = None) -> Row:
        """A price of 0 is kept as a finding with no value: the page has answered, so nothing is to be guessed."""
        code = self._currency(currency)
        name = str(code.value) if code and code.value else None
        return row_of(
            price_cents=self._money(price, name), list_price_cents=self._money(list_price, name), currency=code
        )

    def _currency(self, value: object) -> Found | None:
        try:
            return Found(currency_code(text), self.branch) if (text := text_of(value)) else None
        except UnreadableError:
            return None

    def _money(self, value: object, currency: str | None) -> Found | None:
        if not (text := text_of(value)):
            return None
        shown = isinstance(first(value), Shown)
        try:
            amount = read_price(text, locale=self.locale, currency=currency) if shown else _declared(text, currency)
            if not 0 <= amount < 10**15:
                raise UnreadableError("not a possible price")
        except UnreadableError as error:
            return Found(None, self.branch, text, str(error))
        return Found(amount or None, self.branch, text if shown else None)


def _declared(text: str, currency: str | None) -> Decimal:
    if _GROUPED.fullmatch(text) and minor_digits(currency) == 0:
        raise UnreadableError("the currency has no decimals, so the dot may group thousands")
    try:
        amount = read_machine_number(text)
    except UnreadableError:
        return read_price(text, currency=currency)
    # Shops publish the result of a tax or exchange sum, such as 29.1583, and round it at the till.
    if 1 <= amount < 10**15 and amount != round(amount, 3):
        return amount.quantize(Decimal(1).scaleb(-minor_digits(currency)), ROUND_HALF_UP)
    return amount
