"""Reading prices and other numbers from text. Text that could mean two things raises UnreadableError."""

import re
from decimal import Decimal
from functools import cache
from itertools import pairwise
from typing import NamedTuple

from scrapeledger.formats.money import (
    SIGN,
    UnreadableError,
    check_currency,
    currency_of_sign,
    may_mean,
    minor_digits,
    names_currency,
)

_COMMON_PRICE = re.compile(r"[$€£]?((?:0|[1-9]\d{0,8})(?:\.\d\d)?)")
# With two decimals, a number reads the same in every locale.
_COMMON_WITH_CENTS = re.compile(
    r"[$€£]?([1-9]\d{0,2}(?:(?:,\d{3}){0,3}(?=\.)|(?:\.\d{3}){0,3}(?=,)))[.,](\d\d)(?: ?[€$£])?"
)
_SPREADSHEET_ERROR = re.compile(r"#\w+/0!|(Err|Fehler):\d{3}")
_SPREADSHEET_EXPONENT = re.compile(r"\d(?:[.,]\d{1,20})?[eE][-+]\d\d?")
_COMMON_NUMBER = re.compile(r"-?\d{1,18}(?:\.\d\d?)?")
_MACHINE_NUMBER = re.compile(r"[-+]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][-+]?\d{1,3})?")
_SCALE = re.compile(
    r"(?<=\d)(?: [^\W\d]+)? ?(?:/|(?:out of|of|von|sur|de|su|van|av|af|z|из) ) ?(?:5|10|100)(?:[.,]0+)?(?![.,/]?\d)",
    re.IGNORECASE,
)
_SIZE_WORD = re.compile(
    r"""\+?[ -]?(?:
        (?:k|bn|bln|mn|mln|mio|mill?|mld|mrd|mia|mds|tn|trn|tsd|ths|thous|tys|tis|tūkst|tuh|[tm]kr|mnkr|mdkr
          |hundreds?|thousands?|dozens?|grand(?![ ]total)|tausend|duizend|tusen|tusind|tuhatta|tisíc\w*
          |tysi[ąę]c\w*|ezer|mille|mila|mii|bio(?=\.)
          |(?:m|b|tr)ill?[ij]?[oóö]+n\w*|mill?[ij]ard\w*|milhão|milhões|bilhão|bilhões|millió|milioane
          |milyon|milyar|bin(?![ ](?:bag|liner))|lakhs?|lacs?|crores?|ribu|rb|juta|jt|miliar|nghìn|ngàn|triệu|tỷ
          |тыс\w*|тис|хил|млн|млрд|трлн|мил+ион\w*|миллиард\w*|χιλ|εκατ|ألف|آلاف|مليون|مليار|هزار|میلیون|אלף|מיליון
          |(?-i:M|[kKTM](?:EUR|USD|GBP|CHF|SEK|NOK|DKK|PLN|CZK))
        )\b(?!-\w)
        |[千万萬億亿만억천]|百[万萬]|लाख|करोड़|हज़ार|हजार|พัน|หมื่น|แสน|ล้าน
    )|(?-i:B)\b(?!/\.)""",
    re.IGNORECASE | re.VERBOSE,
)
# Beside a plain number these are metres, miles, bytes or tonnes.
_SIZE_OF_MONEY = re.compile(r"\+? ?(?i:m|mm|b|t|mi|bi|md|cr|tr)\b(?!-\w|/\.)|L\b")
# Unlike dollars, these currencies take no adjective, so a word before one may be an unknown word for thousands.
_WORD_BEFORE_SIGN = re.compile(
    r" ?(?!(?i:net|netto|brutto|ttc|ht|in|en)\b)[^\W\d]+(?:\.? ?[€£]|\.? (?:EUR|GBP|CHF|USD|[Ee]uros?)\b)"
)
# "£45 xyz" may be thousands, or a deposit. An amount that shows its cents or its thousands is written out in full.
_SHORT_NUMERAL = re.compile(r"\d{1,3}(?:[.,]\d)?")
_LONE_WORD = re.compile(r" ?([A-Za-zÀ-ÖØ-öø-ž]{2,})[.!*]*(?: ?/.*| (?:each|per .*))?")
_KEEPS_A_PRICE = re.compile(
    r"ea|apiece|per|pp|pair|set|kit|unit|piece|box|case|today|new|used|firm|ono|obo|up|and"
    r"|hourly|daily|nightly|weekly|monthly|quarterly|yearly|annually|pd|pw|pm|pcm|pa|mo|yr|hr"
    r"|inc|incl|ex|excl|netto|gross|brutto|ttc|ht|vat|gst|delivered|shipped|installed|fitted"
    r"|us|ca|can|cdn|au|nz|hk|sg|mx|canadian|australian",
    re.IGNORECASE,
)
_SIZE_OF_COUNT = re.compile(r" ?[mbB]\b")
_RUPEES = re.compile(r"₹|\b(?:Rs|INR)\b")
_SIGN_SOON_AFTER = re.compile(rf"\)?(?: ?[^\W\d]{{1,2}}\.?)? ?(?!ft\b)(?:{SIGN})")
_OPENS = re.compile(rf"[(\[] ?-?(?:[A-Z]{{0,2}} ?(?:{SIGN})\.? ?){{0,2}}-?$")
_CLOSES = re.compile(rf"(?:[.,]-+)?(?: ?(?:{SIGN})\.?){{0,2}} ?[)\]]")
_WITH_ASIDE = re.compile(r"([^()]+) ?\(([^()\d]*\d[^()]*)\)")
_IN_BRACKETS = "an amount in brackets may be negative, or an aside"
_HIGHEST_SCORE = 10
_FRACTION = re.compile(r"[¼-¾⅐-⅞]|\d[⁰¹²³⁴-⁹]{2}")
_NUMBER_MINUS = re.compile(r"(?<!\w)-$")
# Things that are counted come whole, and English groups with commas.
_COUNTED = re.compile(
    r"\+?\)? (?:\w+ )?(?:reviews|ratings|votes|views|comments|likes|followers|results|items|products|sold|in stock)\b",
    re.IGNORECASE,
)


def read_price(text: str, *, locale: str | None = None, currency: str | None = None) -> Decimal:
    """The one amount in visible text, in major units."""
    if common := _COMMON_PRICE.fullmatch(text):
        _check_signs(text, currency)
        return Decimal(common[1])
    if common := _COMMON_WITH_CENTS.fullmatch(text):
        _check_signs(text, currency)
        return Decimal(f"{common[1].replace(',', '').replace('.', '')}.{common[2]}")
    if _SPREADSHEET_EXPONENT.fullmatch(text):
        return Decimal(text.replace(",", "."))
    text = _without_conversion(_plain(text), currency)
    check_currency(text, currency)
    return _price_in(text, _decimal_mark(locale) if locale else None, currency)


def read_number(text: str, *, locale: str | None = None, whole: bool = False) -> Decimal:
    """The one number in visible text. `whole` says that it is a count, so that 1.204 has no decimals."""
    if _COMMON_NUMBER.fullmatch(text):
        return Decimal(text)
    text = _plain(text)
    if "e" in text.lower() and _MACHINE_NUMBER.fullmatch(text):
        return Decimal(text)
    if _SPREADSHEET_ERROR.fullmatch(text):
        raise UnreadableError("a spreadsheet's error, not a number")
    text = _SCALE.sub("", text, count=1)
    found = list(_NUMERAL.finditer(text))
    if len(found) != 1:
        raise UnreadableError("more than one number; pick one with `regex`" if found else "no number")
    numeral = found[0][0]
    before, after = text[: found[0].start()], text[found[0].end() :]
    is_money = _is_money(before, after)
    if _is_abbreviated(before, after, is_money=is_money) or _FRACTION.search(text):
        raise UnreadableError("the number is abbreviated or has a fraction")
    point = _decimal_mark(locale) if locale else None
    mark = lone_mark(numeral)
    if point is None and (whole or (mark == "," and _COUNTED.match(after))):
        point = "." if mark == "," else ","
    value = _value_of(numeral, point)
    # Counts and scores are often put in brackets, and are never negative.
    like_a_sum = is_money or (value > _HIGHEST_SCORE and _TWO_DECIMALS.search(numeral))
    if like_a_sum and _is_bracketed(before, after):
        raise UnreadableError(_IN_BRACKETS)
    return -value if _NUMBER_MINUS.search(before) else value


def read_machine_number(text: str, *, currency: str | None = None) -> Decimal:
    """A number from structured data, where a dot is decimal. Markup that breaks that rule is read like a price."""
    text = text.strip()
    if _MACHINE_NUMBER.fullmatch(text):
        return Decimal(text)
    text = _plain(text)
    check_currency(text, currency)
    return _price_in(text, None, None)


def check_locale(name: str) -> None:
    """Raises ValueError for a locale that is not known."""
    _decimal_mark(name)


def _check_signs(text: str, currency: str | None) -> None:
    """A short cut to `check_currency`, for a text that can have a sign only at its ends."""
    if currency and not (may_mean(text[0], currency) and may_mean(text[-1], currency)):
        check_currency(text, currency)


def _without_conversion(text: str, currency: str | None) -> str:
    """The price alone, if brackets after it give an amount in another currency."""
    parts = _WITH_ASIDE.fullmatch(text)
    if not parts:
        return text
    own, other = (re.search(SIGN, part) for part in parts.groups())
    if not own or not other or not _NUMERAL.search(parts[1]):
        return text
    code = currency or currency_of_sign(own[0])
    return parts[1].strip() if code and not may_mean(other[0], code) else text


def _is_money(before: str, after: str) -> bool:
    """Whether a currency sign stands by the numeral that is between these texts."""
    return bool(_SIGN_BEFORE.search(before[-16:].rstrip("(")) or _SIGN_SOON_AFTER.match(after))


def _is_abbreviated(before: str, after: str, *, is_money: bool) -> bool:
    """Whether a word for thousands, millions or the like follows the numeral."""
    if _SIZE_WORD.match(after) or _is_sized_by_a_word(before, after):
        return True
    if is_money:
        sign = _SIGN_AFTER.match(after)
        past_sign = after[sign.end() :].rstrip(" .") if sign else ""
        # A letter there is more likely the size of a shirt.
        if len(past_sign.strip()) > 1 and _SIZE_WORD.fullmatch(past_sign):
            return True
        in_lakhs = _RUPEES.search(before) and after.split()[:1] == ["L"]
        return bool(in_lakhs or _SIZE_OF_MONEY.match(after))
    letter = _SIZE_OF_COUNT.match(after)
    return bool(letter and _COUNTED.match(after, letter.end()))


def _is_sized_by_a_word(before: str, after: str) -> bool:
    """Whether a word stands between the numeral and its currency, as in "45 Tsde. €"."""
    if not _WORD_BEFORE_SIGN.fullmatch(after.partition("/")[0].rstrip(" .*")):
        return False
    return not (_SIGN_BEFORE.search(before[-16:]) or _SIGN_AFTER.match(after))


def _is_bracketed(before: str, after: str) -> bool:
    """Whether brackets hold the numeral and nothing else but its currency."""
    return bool(_CLOSES.match(after) and _OPENS.search(before[-24:]))


# Numerals: the digits and marks of one number.

_MAX_TEXT = 1000
# Arabic's decimal mark never groups digits, so it also stands for any mark that is known to be decimal.
_SURE_POINT = "٫"

_NUMERAL = re.compile(
    r"""\d{1,3}(?:[ ]\d{3}(?!\d))+(?:[.,٫]\d+)*
      | (?:(?<![\w.,])[.,])?\d+(?:[.,'٫]\d+)*""",
    re.VERBOSE,
)
_PLAIN_FORMS = str.maketrans(
    {chr(wide): chr(wide - 0xFEE0) for wide in range(0xFF01, 0xFF5F)}
    | dict.fromkeys("’‘ʼ´`٬", "'")
    | dict.fromkeys("−–—‒‐‑〜", "-")
    | dict.fromkeys("\u00ad\u061c\u200b\u200c\u200d\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2060\ufeff", "")
    | dict.fromkeys("\u2066\u2067\u2068\u2069", "")
    | {"،": ",", "٪": "%"}
)
# Threes, or India's twos before the last three.
_GROUPED = re.compile(r"(?!0)(?:\d{1,3}([.,' ])(?:\d{3}\1)*|\d{1,2}(?:,\d\d)+,)\d{3}")
_LONE_MARK = re.compile(r"(?!0)\d{1,3}([.,])\d{3}")
_LAST_MARK = re.compile(r"(.*)([.,٫])(\d+)")


def _plain(text: str) -> str:
    """The text with typographic variants, direction marks and runs of white space evened out."""
    if len(text) > _MAX_TEXT:
        raise UnreadableError(f"over {_MAX_TEXT} characters, too long for one number")
    return " ".join(text.translate(_PLAIN_FORMS).split())


def lone_mark(numeral: str) -> str | None:
    """The mark in a numeral like 1.299, which could as well group thousands as start decimals."""
    match = _LONE_MARK.fullmatch(numeral)
    return match[1] if match else None


def _value_of(numeral: str, point: str | None) -> Decimal:
    """A numeral's value. `point` is the decimal mark to assume where its own shape does not tell."""
    if mark := lone_mark(numeral):
        if point is None:
            raise UnreadableError(f"the {mark!r} in {numeral} could mark thousands or decimals; set `locale`")
        return Decimal(numeral.replace(mark, "." if mark == point else ""))
    whole, fraction = numeral, ""
    parts = _LAST_MARK.fullmatch(numeral)
    if parts and parts[2] not in parts[1]:
        whole, fraction = parts[1] or "0", "." + parts[3]
    if not whole.isdecimal():
        if not _GROUPED.fullmatch(whole):
            raise UnreadableError(f"{numeral} is not grouped like a number")
        whole = re.sub(r"\D", "", whole)
    return Decimal(whole + fraction)


@cache
def _decimal_mark(locale: str) -> str:
    from babel import Locale, UnknownLocaleError
    from babel.numbers import get_decimal_symbol

    try:
        return get_decimal_symbol(Locale.parse(locale.replace("-", "_")))
    except (ValueError, UnknownLocaleError):
        raise UnreadableError(f"unknown locale {locale!r}; write a language and country, such as 'de_DE'") from None


# Prices: which numeral in a text is the amount of money.


_FREE = re.compile(r"\W*(?:free|gratis|gratuit|grátis|kostenlos|zdarma|бесплатно|無料|免费)\W*", re.IGNORECASE)
LOWERED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")
_RAISED_CENTS = re.compile(r"(?<=\d) ?([$€£]?) ?[.,]? ?([⁰¹²³⁴-⁹]{2,3})(?![⁰¹²³⁴-⁹\d])")
_SIGN_AS_POINT = re.compile(r"^([^\d€]*\d[\d. ]*)€ ?(\d\d)(?=[^\d€%\w]*(?:TTC|HT)?$)")
_DETACHED_CENTS = re.compile(r"^(\D{0,4}\d[\d.,]*)(?: ?([.,]) | ([.,]))(\d\d\D{0,5})$")
_PERCENTAGE = re.compile(r"(?<![\d.,])\d+(?:[.,]\d+)? ?%|^% ?\d+")

_SIGN_BEFORE = re.compile(rf"({SIGN})[.:]? ?-?$")
_SIGN_AFTER = re.compile(rf"(?:[.,:] ?-+)? ?({SIGN})|[.,:] ?-(?! ?\d)")
_PRICE_MINUS = re.compile(rf"(?:^|[ (:])-(?:[A-Z]{{0,2}}(?:{SIGN}) ?)?$|(?:{SIGN}) ?-$")
_TWO_DECIMALS = re.compile(r"[.,٫]\d\d$")
_RANGE_LINK = re.compile(rf"(?:{SIGN}|[-~+ .,万億]|\b(?i:to|or|bis|à|a|al|tot|till|do|до)\b)*+")
_HUNDREDTHS = re.compile(r" ?(?:[¢￠]|cents?\b|ct\b|pence\b)|[pc]\b(?!\.)")
_OTHER_SUM_BEFORE = re.compile(
    r"\b(?:save|saving|sparen|économisez|ahorra|orders?(?: over| above| of)?|(?<!free )(?:shipping|delivery))"
    r"(?: up to)?:? ?\S{0,3} ?$",
    re.IGNORECASE,
)
_OTHER_SUM_AFTER = re.compile(
    r" ?[^\w\s]? (?:off|discount|rabatt|(?:shipping|delivery|postage|deposit|cashback|savings?)$)\b", re.IGNORECASE
)
_LABEL = re.compile(
    r"(?:\W|\b(?:our|your|sale|list|regular|price|now|only|from|was|each|mrp|rrp|msrp|net|total|preis|ab|nur|prix"
    r"|precio|desde|prezzo|preço|prijs|pris|cena|od|цена|ціна|от|fiyat|ár|hinta|harga|giá|价格|価格|税込)\b)*+",
    re.IGNORECASE,
)
_MEASURE = re.compile(
    r"\W*(?:left|sold|days?|weeks?|hours?|items?|stars?|pcs?|packs?|in|of|out|for|x|[kmc]?[gm]|[mc]l|(?-i:l)|oz|lbs?|[gmt]b|шт"
    r"|件|個|개)\b",
    re.IGNORECASE,
)
# In these currencies a dot is always decimal, and fuel or parts are priced to a tenth of a cent.
_DOT_IS_DECIMAL = frozenset({"USD", "GBP", "CAD", "AUD", "NZD"})


class _Figure(NamedTuple):
    """A numeral, with the text between it and its neighbours."""

    before: str
    numeral: str
    after: str
    sign: str | None
    """Its currency sign. Empty where only a dash, as in "19.-", marks it as money."""

    @property
    def has_cents(self) -> bool:
        return bool(_TWO_DECIMALS.search(self.numeral))


def _price_in(text: str, point: str | None, currency: str | None) -> Decimal:
    """The one amount in a text that has been through `_plain`. `point` is the locale's decimal mark."""
    figures = _figures(_join_cents(_PERCENTAGE.sub("%", text)))
    if not figures:
        if _FREE.fullmatch(text):
            return Decimal(0)
        raise UnreadableError("no price")
    prices = _prices_among(figures)
    if all(_is_bracketed(figure.before, figure.after) for figure in prices):
        raise UnreadableError(_IN_BRACKETS)
    amounts = {_amount(figure, point, currency) for figure in prices}
    if len(amounts) > 1:
        raise UnreadableError("more than one price; select just one")
    return amounts.pop()


def _join_cents(text: str) -> str:
    """Rewrite 19⁹⁹, 19€99 and "19. 99" as one numeral each."""
    text = _RAISED_CENTS.sub(lambda raised: _SURE_POINT + raised[2].translate(LOWERED) + raised[1], text)
    text = _SIGN_AS_POINT.sub(lambda split: f"{split[1].rstrip()}{_SURE_POINT}{split[2]}€", text)
    return _DETACHED_CENTS.sub(r"\1\2\3\4", text)


def _figures(text: str) -> list[_Figure]:
    gaps = _NUMERAL.split(text)
    figures = []
    for before, numeral, after in zip(gaps, _NUMERAL.findall(text), gaps[1:], strict=False):
        signed = _SIGN_BEFORE.search(before[-16:]) or _SIGN_AFTER.match(after)
        sign = None
        if signed:
            sign = signed[1] or ""
        figures.append(_Figure(before, numeral, after, sign))
    return figures


def _prices_among(figures: list[_Figure]) -> list[_Figure]:
    """The figures that are amounts of money, as against pack sizes and the like."""
    prices = [
        figure
        for figure in figures
        if figure.sign is not None or (figure.has_cents and not _MEASURE.match(figure.after))
    ]
    if not prices and len(figures) == 1 and _could_be_bare_price(figures[0]):
        return figures
    if not prices:
        raise UnreadableError("no number here is marked as a price")
    for left, right in pairwise(figures):
        if (left in prices) != (right in prices) and _RANGE_LINK.fullmatch(left.after):
            other = right if left in prices else left
            if not _MEASURE.match(other.after):
                raise UnreadableError("a range, or a price that runs into another number")
    if any(_OTHER_SUM_BEFORE.search(figure.before) or _OTHER_SUM_AFTER.match(figure.after) for figure in prices):
        raise UnreadableError("the text names a saving or a charge; select just the price")
    return prices


def _could_be_bare_price(figure: _Figure) -> bool:
    """Allows for a short or non-Latin word beside the number, since that may be a currency that we don't know."""
    digits = sum(map(str.isdecimal, figure.numeral))
    like_a_phone = figure.before.endswith("+") or (digits > 1 and figure.numeral.startswith("0")) or digits > 9
    if (like_a_phone and not re.search(r"[.,]", figure.numeral)) or _MEASURE.match(figure.after):
        return False
    words = figure.after.split()
    unit = len(words) <= 2 and (len(figure.after.strip(" .*")) <= 5 or not figure.after.isascii())
    return bool(_LABEL.fullmatch(figure.before) and (unit or _LABEL.fullmatch(figure.after) or figure.after[0] == "/"))


def _amount(figure: _Figure, point: str | None, currency: str | None) -> Decimal:
    if _is_abbreviated(figure.before, figure.after, is_money=True):
        raise UnreadableError("the amount is abbreviated")
    if word := _unknown_word_after(figure):
        raise UnreadableError(f"{word!r} may change what the amount means; if it does not, leave it out with `regex`")
    amount = _value_of(figure.numeral, point or _point_by_currency(figure, currency))
    if _HUNDREDTHS.match(figure.after) and amount < 100 and not _SIGN_BEFORE.search(figure.before):
        amount = amount.scaleb(-2)
    return -amount if _PRICE_MINUS.search(figure.before) else amount


def _unknown_word_after(figure: _Figure) -> str | None:
    """The one word after a short amount with a sign before it, unless it is known to leave the amount as it is."""
    lone = _LONE_WORD.fullmatch(figure.after)
    if not (lone and _SHORT_NUMERAL.fullmatch(figure.numeral) and _SIGN_BEFORE.search(figure.before[-16:])):
        return None
    word = lone[1]
    if names_currency(word) or any(known.fullmatch(word) for known in (_KEEPS_A_PRICE, _LABEL, _MEASURE)):
        return None
    return word


def _point_by_currency(figure: _Figure, currency: str | None) -> str | None:
    """The decimal mark for a numeral like 1.299: three digits are not the cents of a currency that has two."""
    mark = lone_mark(figure.numeral)
    if not mark or not (currency or figure.sign is not None):
        return None
    code = currency.upper() if currency else currency_of_sign(figure.sign or "")
    if minor_digits(code) >= 3:
        return "." if mark == "." else None
    if mark == ",":
        return "."
    return None if code in _DOT_IS_DECIMAL else ","
