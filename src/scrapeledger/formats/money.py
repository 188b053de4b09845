"""Currencies, their signs and their minor units."""

import re
from collections.abc import Iterator
from decimal import Decimal
from functools import lru_cache
from unicodedata import normalize

# The iso4217 package lists only the currencies in use, and old captures hold others.
_WITHDRAWN = {
    code: digits
    for digits, codes in {
        0: "ADP BEF BYR ESP GRD ITL LUF MGF PTE ROL TRL",
        2: "ANG ATS AZM BGN CSD CUC CYP DEM EEK FIM FRF GHC HRK IEP LTL LVL MRO MTL MZM NLG SDD SIT SKK SLL SRG STD "
        "TMM VEB VEF YUM ZMK ZWD ZWL",
    }.items()
    for code in codes.split()
}
_SIGNS_BY_CODE = {
    "AED": "د.إ",
    "AMD": "֏",
    "AUD": "a$ au$",
    "AZN": "₼",
    "BDT": "৳",
    "BGN": "лв",
    "BHD": "bd د.ب",
    "BRL": "r$",
    "CAD": "ca$ can$ cdn$",
    "CNY": "rmb cn¥",
    "CRC": "₡",
    "CZK": "kč",
    "EUR": "€ euro euros",
    "GBP": "£ ￡",
    "GEL": "₾",
    "HKD": "hk$",
    "HRK": "kn",
    "HUF": "ft",
    "IDR": "rp",
    "ILS": "₪",
    "INR": "₹",
    "JOD": "jd د.أ",
    "JPY": "円 jp¥ yen",
    "KRW": "₩ ￦ 원",
    "KWD": "kd د.ك",
    "KZT": "₸ тг",
    "MXN": "mx$",
    "MYR": "rm",
    "NGN": "₦",
    "NZD": "nz$",
    "OMR": "ر.ع",
    "PHP": "₱",
    "PLN": "zł zl",
    "PYG": "₲",
    "RUB": "₽",
    "SAR": "ر.س",
    "SGD": "s$ sg$",
    "THB": "฿ บาท",
    "TND": "dt د.ت",
    "TRY": "₺ tl",
    "TWD": "nt$",
    "UAH": "₴ грн",
    "USD": "us$",
    "VND": "₫ đ vnđ",
}
_CODE_BY_SIGN = {sign: code for code, signs in _SIGNS_BY_CODE.items() for sign in signs.split()}
_SHARED_SIGNS = "c$ kr rs fr sfr lei din dollar dollars руб рублей рубля р дин ден र रु تومان ریال ريال درهم"
_COMMON_CODES = "ARS BYN CHF CLP COP DKK EGP IQD IRR ISK KES LKR LYD MAD NOK PEN PKR QAR RON RSD SEK ZAR"
_CODES = "|".join(sorted({*_SIGNS_BY_CODE, *_WITHDRAWN, *_COMMON_CODES.split()}))
_WORDS = "|".join(
    re.escape(sign) for sign in sorted([*_CODE_BY_SIGN, *_SHARED_SIGNS.split()], key=len, reverse=True) if len(sign) > 1
)
SIGN = rf"(?<![^\W\d])(?:(?i:{_WORDS}|[рđर]|eur|usd|chf)|{_CODES}|R)(?![^\W\d])|[$¢-¥֏৳฿₠-⃀﷼￠￡￥￦円元원]"
"""A pattern for anything that marks a number as money. Unlike a word boundary, its edges allow for 5EUR."""

_PESOS = "ARS CLP COP CUC CUP DOP MXN PHP UYU"
_DOLLARS = "AUD BBD BMD BND BSD BZD CAD FJD GYD HKD JMD KYD LRD NAD NZD SBD SGD SRD TTD TWD USD XCD ZWL"
# Signs and names that several currencies share, or that `SIGN` leaves out because they are also plain words.
_CURRENCIES_BY_MARK = {
    mark: frozenset(codes.split())
    for marks, codes in {
        "$": f"{_DOLLARS} {_PESOS} BRL CVE MOP NIO TOP WST",
        "dollar dollars": _DOLLARS,
        "peso pesos": _PESOS,
        "c$": "CAD NIO",
        "¢ ￠ cent cents": f"{_DOLLARS} {_PESOS} CRC EUR GHS KES LKR ZAR",
        "£ ￡ pound pounds pence p": "CYP EGP FKP GBP GIP IEP LBP SDG SHP SSP SYP",
        "sterling": "GBP",
        "¥ ￥": "CNY JPY",
        "元 yuan": "CNY HKD MOP TWD",
        "kr krona kronor krone kroner kronen": "CZK DKK EEK ISK NOK SEK",
        "rs ₨ र रु rupee rupees": "INR LKR MUR NPR PKR SCR",
        "fr franc francs franken": "BEF BIF CDF CHF DJF FRF GNF KMF LUF RWF XAF XOF XPF",
        "sfr": "CHF",
        "lei": "MDL ROL RON",
        "din дин dinar dinars": "BHD CSD DZD IQD JOD KWD LYD RSD TND",
        "ден": "MKD",
        "руб рублей рубля р ruble rubles rouble roubles": "BYN BYR RUB",
        "تومان ریال ريال ﷼ rial rials riyal riyals": "IRR OMR QAR SAR YER",
        "درهم dirham dirhams": "AED MAD",
        "r rand": "ZAR",
        "reais": "BRL",
        "zloty złoty złotych": "PLN",
        "lira": "ITL TRL TRY",
        "baht": "THB",
        "won": "KPW KRW",
    }.items()
    for mark in marks.split()
}
_DOLLAR_BY_COUNTRY = {
    country: code
    for code, countries in {
        "AUD": "AU Australian",
        "CAD": "CA CAN CDN Canadian",
        "HKD": "HK",
        "MXN": "MX Mexican",
        "NZD": "NZ",
        "SGD": "SG Singapore",
        "USD": "US U.S.",
    }.items()
    for country in countries.split()
}
_COUNTRY = "|".join(map(re.escape, _DOLLAR_BY_COUNTRY))
_MARK = re.compile(
    rf"\b(?P<country>{_COUNTRY}) (?:\$|(?i:dollar|peso))|\$(?: ?\d[\d.,]*)? ?(?P<country_after>{_COUNTRY})(?![\w ]*\w)"
    rf"|(?P<sign>{SIGN})|(?<![^\W\d])(?P<word>(?!p[./]\w)[^\W\d]+)"
)
_CODES_THAT_ARE_WORDS = frozenset(
    {"ALL", "AMD", "BAM", "BOB", "CUP", "GEL", "MAD", "MOP", "PEN", "PHP", "RUB", "SIT", "SOS", "STD", "TOP", "TRY"}
)
_AMOUNT_BEFORE = re.compile(r"\d(?:[.,:] ?-+)? ?$")
_AMOUNT_AFTER = re.compile(r"[.:]? ?-?\d")

_LARGEST = 2**63 - 1

_LOCAL_CODES = "ARS AUD BYN CAD CHF CLP CNY DKK HKD INR ISK JPY LKR MDL MXN NOK NZD PKR RON RSD RUB SEK SGD TWD USD ZAR"
CURRENCY_BY_COUNTRY = {code[:2].lower(): code for code in _LOCAL_CODES.split()}
"""The currency for a country's top-level domain, where its sign is shared with other currencies."""
CURRENCY_BY_LANGUAGE = {"da": "DKK", "is": "ISK", "ja": "JPY", "nb": "NOK", "nn": "NOK", "no": "NOK", "sv": "SEK"}
"""The same for languages that are used with only one such currency."""
# Single-precision floats, the coarsest that reach a page, are right to one part in 16 million.
_FLOAT_NOISE = Decimal("1e-7")
_MOST_NOISE = Decimal("0.05")


class UnreadableError(ValueError):
    """The text holds no value, or could mean more than one. The message is a short reason for users."""


def minor_digits(currency: str | None) -> int:
    """How many decimals a currency has: 0 for JPY, 3 for KWD, and 2 for an unknown one."""
    return _digits_by_code().get(currency.upper(), 2) if currency else 2


def currency_of_sign(sign: str) -> str | None:
    """The currency that a code or sign names, unless several share it, as they do $ and kr."""
    sign = sign.strip().rstrip(".")
    code = sign.upper()
    return code if code in _digits_by_code() else _CODE_BY_SIGN.get(sign.lower().replace(" $", "$"))


def names_currency(word: str) -> bool:
    """Whether a word is the code, sign or name of any currency."""
    return word.lower() in _CURRENCIES_BY_MARK or currency_of_sign(word) is not None


def currency_code(text: str) -> str:
    """As `currency_of_sign`, but raises UnreadableError where that gives None."""
    if code := currency_of_sign(normalize("NFKC", text)):
        return code
    raise UnreadableError("not an ISO 4217 code, nor the sign of just one currency")


@lru_cache(maxsize=1024)
def may_mean(mark: str, currency: str) -> bool:
    """Whether a sign, code or name can stand for this currency. One that we do not know may stand for any."""
    currencies = _currencies_of(mark)
    return not currencies or currency.upper() in currencies


def check_currency(text: str, currency: str | None) -> None:
    """Raises UnreadableError if the text of a price names a currency that cannot be this one."""
    if not currency:
        return
    for mark in _marks_in(text):
        if not may_mean(mark, currency):
            raise UnreadableError(f"the text has {mark}, and the row's currency is {currency}")


@lru_cache(maxsize=1024)
def different_currencies(one: str | None, other: str | None) -> tuple[str, str] | None:
    """The two marks, such as `$` and `£`, that show two prices or codes to be in different currencies, or None."""
    if not one or not other or one == other:
        return None
    marks = [[text] if text in _digits_by_code() else list(_marks_in(text)) for text in (one, other)]
    currencies = [{code for mark in own for code in _currencies_of(mark)} for own in marks]
    if not all(currencies) or currencies[0] & currencies[1]:
        return None
    first, second = (next(filter(_currencies_of, own)) for own in marks)
    return currency_of_sign(first) or first, currency_of_sign(second) or second


def _currencies_of(mark: str) -> frozenset[str]:
    """The currencies that a sign, code or name can stand for. Empty if we do not know it."""
    return _CURRENCIES_BY_MARK.get(mark.lower()) or frozenset(filter(None, [currency_of_sign(mark)]))


def _marks_in(text: str) -> Iterator[str]:
    """The currency marks in a text. One that may be a plain word counts only beside an amount with no other mark."""
    words = []
    has_mark = False
    for found in _MARK.finditer(text):
        country = found["country"] or found["country_after"]
        mark = _DOLLAR_BY_COUNTRY[country] if country else found[0]
        is_code = mark in _digits_by_code() and mark not in _CODES_THAT_ARE_WORDS
        if is_code or (found["sign"] and not mark.isalpha()):
            has_mark = True
            yield mark
        elif _AMOUNT_BEFORE.search(text, 0, found.start()) or (
            found["sign"] and _AMOUNT_AFTER.match(text, found.end())
        ):
            is_plain_word = mark.upper() in _CODES_THAT_ARE_WORDS and not mark.isupper()
            if not is_plain_word:
                words.append(mark)
    if not has_mark:
        yield from words


def to_minor_units(amount: Decimal, currency: str | None) -> int:
    """An amount in minor units, such as cents. Only float noise is rounded, since rounding 0.015 invents a price."""
    if not amount.is_finite() or amount.adjusted() > 18:
        raise UnreadableError("too large for an amount of money")
    digits = minor_digits(currency)
    exact = amount.scaleb(digits)
    minor = round(exact)
    is_finer = exact != minor and abs(exact - minor) > min(abs(exact) * _FLOAT_NOISE, _MOST_NOISE)
    if is_finer or (amount and not minor):
        raise UnreadableError(f"finer than the currency's {digits} decimals; round it, or keep it in a `decimal` field")
    if abs(minor) > _LARGEST:
        raise UnreadableError("too large for an amount of money")
    return minor


def show_money(minor: int, currency: str | None) -> str:
    """An amount in minor units as people read it, such as 1,299.00 EUR."""
    amount = f"{Decimal(minor).scaleb(-minor_digits(currency)):,f}"
    return f"{amount} {currency}" if currency else amount


@lru_cache(maxsize=1)
def _digits_by_code() -> dict[str, int]:
    from iso4217 import Currency

    return _WITHDRAWN | {each.code: 2 if each.exponent is None else each.exponent for each in Currency}
