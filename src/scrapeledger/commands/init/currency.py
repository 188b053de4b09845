"""Which currency a page's prices are in, where their sign is one that several share."""

import re
from collections import Counter
from collections.abc import Iterator
from urllib.parse import urlsplit

from scrapeledger.config.editing import SettingLine
from scrapeledger.formats.money import CURRENCY_BY_COUNTRY, CURRENCY_BY_LANGUAGE, SIGN, currency_of_sign, may_mean
from scrapeledger.page.page import Page

_BESIDE_A_NUMBER = re.compile(rf"({SIGN})\.? ?\d|\d[.,:–-]* ?({SIGN})")
_DECLARED = re.compile(
    r"""(?i:currency(?:[_-]?(?:iso)?code)?)(?:\\?["']|&quot;)?\s*(?:[:=]|content=)\s*(?:\{"(?:active|code)":)?"""
    r"""(?:\\?["']|&quot;)([A-Z]{3})\b"""
)
_COUNTRY = re.compile(r"""(?:og:locale["'] content=["'][a-z]{2}_|"(?:addressCountry|countryCode)": ?")([A-Z]{2})\b""")


def currency_line(page: Page, texts: list[str]) -> SettingLine:
    """The rule for `currency`, by the sign in these texts and what else the page shows. In doubt it is a comment."""
    signs = Counter(before or after for text in texts for before, after in _BESIDE_A_NUMBER.findall(text))
    if len(signs) > 1:
        del signs["R"]  # It also starts the names of models.
    sign = max(signs, key=signs.__getitem__, default="")
    code = currency_of_sign(sign)
    if code:
        return SettingLine("currency", {"value": code})
    for code, reason in _evidence(page):
        fits = may_mean(sign, code) if sign else reason == "the page's data"
        if fits:
            return SettingLine("currency", {"value": code}, f"by {reason}")
    return SettingLine("currency", {"value": "USD"}, "the page does not tell which", active=False)


def _evidence(page: Page) -> Iterator[tuple[str, str]]:
    """The currencies that the page points to, the surest first."""
    declared = Counter(code for code in _DECLARED.findall(page.text) if currency_of_sign(code))
    for code, count in declared.most_common(1):
        # A menu of currencies names each about as often.
        if count > declared.total() * 0.6:
            yield code, "the page's data"
    ending = (urlsplit(page.url).hostname or "").rpartition(".")[2]
    if ending in CURRENCY_BY_COUNTRY:
        yield CURRENCY_BY_COUNTRY[ending], "the site's domain"
    found = re.search(r"""<html[^>]*\slang=["']?([a-z]{2})(?:[-_]([a-z]{2}))?\b""", page.text, re.IGNORECASE)
    if found:
        language, country = found[1].lower(), (found[2] or "").lower()
        local = CURRENCY_BY_COUNTRY.get(country) if country else CURRENCY_BY_LANGUAGE.get(language)
        if local:
            yield local, "the page's language; check it"
    countries = {country.lower() for country in _COUNTRY.findall(page.text)}
    if len(countries) == 1 and countries <= CURRENCY_BY_COUNTRY.keys():
        yield CURRENCY_BY_COUNTRY[countries.pop()], "the country that the page names; check it"
