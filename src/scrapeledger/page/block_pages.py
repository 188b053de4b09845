"""Detecting block, consent and error pages, by their headings and by the markup of bot checks."""

import html
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from scrapeledger.formats.text import is_markup
from scrapeledger.page.api_errors import message_of
from scrapeledger.page.markup import Selector
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.showing import shortened

SAYS = " (the page says "
"""The separator between a reason and the page's own words."""

# Phrases are written as `_plain` gives them: in lower case, with no accents and no punctuation.
_BLOCKED_PHRASES = """
access (is |has been )?(denied|blocked|restricted|forbidden)|access to this \\w+ (has been|is) .*|forbidden|unauthorized
(you have been|you ve been|you are|you re|(your )?request (was |has been )?) ?(blocked|rate limited)|blocked
request (rejected|unsuccessful.*)|the request could not be satisfied|too many requests|rate limit(ed| exceeded)
just a moment|one moment|wait|one more step|attention required|pardon our interruption|checking (your browser|if the).*
(verify(ing)?|confirm|prove) (that )?you (are|re) (a |not a )?(human|robot|bot).*|are you (a )?(human|robot|bot)
robot or human|(robot|bot|security|browser|human) (check|verification)|verification required|captcha|ddos guard
unusual (traffic|activity).*|enable (javascript|js|cookies).*|javascript is (required|disabled)|you are (now )?in line
((the |our |this )?(web ?site|site|store|shop|page|service) (is )?|we re |we are )?(currently |temporarily )?\
((under|undergoing|down for|closed for) (scheduled )?maintenance|under construction|unavailable|not available|offline)
(scheduled|site) maintenance|maintenance (mode|in progress)|(we ll|we will)? ?be (right )?back( soon| shortly)?
back (soon|shortly)
something went wrong.*|an? (\\w+ )?error (has )?occurred
(internal )?server error|(application|database) error|error establishing a database connection|bad (gateway|request)
gateway time ?out|technical difficulties
zugriff (verweigert|gesperrt)|zugang (verweigert|gesperrt)|(einen|nur einen) moment
wartungs(arbeiten|modus)|ein fehler ist aufgetreten|sicherheits(uberprufung|abfrage)|sind sie ein mensch
acces (refuse|interdit|bloque)|un instant|(site )?en maintenance|maintenance en cours
une erreur (est survenue|s est produite)|service (temporairement )?indisponible
acceso (denegado|bloqueado)|un momento|(sitio |estamos )?en mantenimiento|algo salio mal
accesso negato|ci siamo quasi|(sito )?in manutenzione|si e verificato un errore
acesso (negado|bloqueado)|um momento|(site |estamos )?em manutencao|algo deu errado
toegang geweigerd|geen toegang|even geduld|(website |site )?in onderhoud|er is iets misgegaan
odmowa dostepu|brak dostepu|cierpliwosci|przerwa techniczna
atkomst nekad|erisim (engellendi|reddedildi)
доступ (запрещен|ограничен)|один момент|технические работы|вы не робот
アクセスが拒否されました|(ただいま)?メンテナンス中(です)?|しばらくお待ちください
访问被拒绝|拒绝访问|请稍候|(系统|网站)维护中|安全验证
40[13]|429|50[0234]
"""
# These may be the site's true answer about a page that it once had.
_MISSING_PHRASES = """
(page |file |product |item )?not found|(this |the |that )?page (.* )?(not|t|cannot) (be found|exist)
we (can t|cannot|couldn t|could not) find (that|the|this) page.*|((the|this) )?page (is )?(unavailable|not available)
(die )?seite (wurde )?nicht gefunden|page (introuvable|non trouvee)|pagina (no|nao) encontrada|pagina non trovata
pagina niet gevonden|nie znaleziono strony|strona nie została znaleziona|sidan (hittades inte|kunde inte hittas)
sayfa bulunamadı|страница не наидена|ページが見つかりません(でした)?|页面(未找到|不存在)
404|410
"""
_VAGUE_PHRASES = "error|fehler|erreur|errore|erro|ошибка|400"
# A real page may have these too, over a banner or a form.
_GATE_PHRASES = """
(customer |account |member )?(sign|log) ?(in|on)( required| to .*| or .*)?|authentication required|session expired
before you continue.*|we (value|care about|respect) your privacy|your privacy( choices| matters)?|consent( required)?
(cookie|privacy) (consent|settings|preferences|notice)|(we use|this (web)?site uses|accept) cookies.*|age verification
anmelden|anmeldung|einloggen|bevor sie .*|(cookie|datenschutz) ?einstellungen|wir verwenden cookies
connexion|se connecter|connectez vous|avant de continuer.*|avant d acceder .*|nous respectons votre vie privee
iniciar? sesion|antes de continuar.*|accedi|prima di continuare.*|entrar|iniciar sessao|inloggen|voordat je verdergaat.*
zaloguj sie|logga in|вход|воити|ログイン|登录
"""
_MAYBE_MISSING_PHRASES = _MISSING_PHRASES + _VAGUE_PHRASES
_ERROR_PHRASES = _BLOCKED_PHRASES + _MAYBE_MISSING_PHRASES.lstrip()
_FILLER = (
    "oops|whoops|ups|uh oh|(we re |we are )?sorry|please|http|(error )?code \\d+|error \\d+|try again( later)?|"
    "bitte|leider|desole|oups|lo siento|lo sentimos|por favor"
)
# Only the bot check itself has these. The scripts that watch a site's real pages have other names.
_CHECK_MARKS = (
    *("_cf_chl_opt", "cf-browser-verification", 'id="challenge-form"', 'id="cf-error-details"', 'id="px-captcha"'),
    *("captcha-delivery.com/c.js", "captcha-delivery.com/i.js", "captcha-delivery.com/captcha", "window.gokuProps"),
    *("Incapsula incident ID", "/errors/validateCaptcha", 'id="sec-if-cpt-container"', 'id="anubis_challenge"'),
)
_LARGEST_CHECK = 100_000
_LONGEST_HEADING = 120
_LONGEST_BARE_MESSAGE = 500
_LONGEST_QUOTE = 160
_MOST_HEADING_MARKUP = 2000
_CONSENT_HOST = re.compile(r"https?://(consent|guce|myprivacy)\.")
_LOGIN_URL = re.compile(r"[^?]*(log|sign)[-_]?in[^?]*", re.I)
_TAG = re.compile(r"<[^<>]*>")
_NOT_SHOWN = (("<!--", "-->"), ("<script", "</script"), ("<template", "</template"), ("<svg", "</svg"))
_TITLE_PARTS = re.compile(r" [-–—·•»:]+ |\|")


def block_sign(page: Page, texts: Collection[str] = (), *, gave_links: bool = False) -> str | None:
    """The evidence that this is a block, consent or error page. Use it on a page that gave no real values.

    `texts` are the values that were read from it.
    """
    if len(page.body) <= _LONGEST_BARE_MESSAGE and (_is_html(page) or page.body[:1].isalnum()):
        text = _TAG.sub(" ", page.text)
        if _is_error(" ".join(text.split())):
            return quoted(text)
    if not _is_html(page):
        return None
    if heading := _blocking_heading(page, texts, gave_links):
        return quoted(heading)
    is_check = len(page.text) < _LARGEST_CHECK and any(mark in page.text for mark in _CHECK_MARKS)
    if is_check or _CONSENT_HOST.match(page.url):
        return page_words(page) or "a bot check or consent form"
    return None


def error_heading(page: Page, texts: Collection[str]) -> str | None:
    """The heading of an error page that suggests products. A real page's title names one of its `texts`."""
    # This runs for every good page, so the slower test of whether the heading is visible comes second.
    if not (_is_html(page) and _is_error(_first_heading(page))):
        return None
    heading = _first(page, "h1")
    if not (heading and all(map(_is_error, _headings(page, "h1")))):
        return None
    title = _first(page, "title")
    if any(text in title for text in texts if text != heading):
        return None
    # One word, such as "Error" or "404", may be a product's name.
    is_missing = " " in heading and _consists_of(_MAYBE_MISSING_PHRASES, heading)
    return (
        heading
        if is_missing or (len(set(texts) - {heading}) > 1 and any(map(_is_error, _TITLE_PARTS.split(title))))
        else None
    )


def says_not_found(page: Page, *, is_linked: bool = False) -> bool:
    """Whether an error page says that there is no such page. A bare "Error" does so only if no link leads to it."""
    headings = [*_TITLE_PARTS.split(_first(page, "title")), *_headings(page, "h1")]
    return any(
        _consists_of(_MAYBE_MISSING_PHRASES, heading) and not (is_linked and _consists_of(_VAGUE_PHRASES, heading))
        for heading in headings
    )


def page_words(page: Page) -> str | None:
    """A failed page's own words, in quotes: the API's message, or the title and heading, or a short text."""
    with suppress(ValueError, PageLimitError):
        words = message_of(page)
        if not words and _is_html(page):
            words, heading = _first(page, "title"), _first(page, "h1")
            # The title may be the site's name alone.
            if words in heading:
                words = heading
            elif heading not in words:
                words += f": {heading}"
        elif not words and len(page.body) < _LONGEST_QUOTE and page.text.lstrip()[:1].isalpha():
            words = page.text
        if words:
            return quoted(words)
    return None


def with_words(reason: str, page: Page) -> str:
    """Why a page failed, followed by what it says."""
    words = page_words(page)
    if words is None or words in reason:
        return reason
    return f"{reason}{SAYS}{words})"


def quoted(words: str) -> str:
    """A site's words in quotes, on one short line and without control characters."""
    line = " ".join(words[: 10 * _LONGEST_QUOTE].split())
    return '"' + shortened("".join(filter(str.isprintable, line)), _LONGEST_QUOTE) + '"'


def _is_html(page: Page) -> bool:
    return is_markup(page.body) and not page.is_xml()


def _blocking_heading(page: Page, texts: Collection[str], gave_links: bool) -> str | None:
    """The title or heading that shows an error, or a login or consent form before the real page."""
    title = _first(page, "title")
    headings = list(_headings(page, "h1")) or list(islice(_headings(page, "h2"), 1))
    # A login page that was merely linked to blocks nothing. A redirect to it would say where to return.
    heeds_gates = not (gave_links and _LOGIN_URL.fullmatch(page.url))

    for part in _TITLE_PARTS.split(title):
        starts_a_name = any(part.strip() in heading and not _is_error(heading) for heading in headings)
        if (_is_error(part) and not starts_a_name) or (heeds_gates and _is_gate(part)):
            return title
    if all(_is_error(heading) or _is_gate(heading) for heading in headings):
        for heading in headings:
            is_all_there_is = not gave_links and (not texts or heading in texts)
            if _is_error(heading) or is_all_there_is:
                return heading
    return None


def _first_heading(page: Page) -> str:
    """The first <h1> with text, visible or not. The DOM is the faster way if it has been built."""
    if not page.is_parsed():
        return next(_headings(page, "h1", shown_only=False), "")
    texts = (heading.text(separator=" ") for heading in Selector.of("h1").select(page.root))
    return next(filter(None, (" ".join(text.split()) for text in texts)), "")


def _first(page: Page, tag: str) -> str:
    return next(_headings(page, tag), "")


def _headings(page: Page, tag: str, *, shown_only: bool = True) -> Iterator[str]:
    """The texts of the elements with this tag. They are found without a tree, which many pages never need."""
    text = page.text
    for start in _tag_pattern(tag).finditer(text):
        at = start.start()
        is_inside = (text.rfind(opening, 0, at) > text.rfind(closing, 0, at) for opening, closing in _NOT_SHOWN)
        if not (shown_only and any(is_inside)):
            markup = text[start.end() : start.end() + _MOST_HEADING_MARKUP]
            inner = re.split(f"</{tag}", markup, maxsplit=1, flags=re.I)[0]
            if words := " ".join(html.unescape(_TAG.sub(" ", inner)).split()):
                yield words


@cache
def _tag_pattern(tag: str) -> re.Pattern[str]:
    return re.compile(rf"<(?i:{tag})(?:\s[^<>]*)?>")


def _is_error(heading: str) -> bool:
    return _consists_of(_ERROR_PHRASES, heading)


def _is_gate(heading: str) -> bool:
    return _consists_of(_GATE_PHRASES, heading)


def _consists_of(phrases: str, heading: str) -> bool:
    """Whether the whole heading is made of these phrases. "Access Denied: A Thriller" is a product's name."""
    return len(heading) <= _LONGEST_HEADING and bool(_phrase_pattern(phrases).fullmatch(_plain(heading) + " "))


@cache
def _phrase_pattern(phrases: str) -> re.Pattern[str]:
    phrase = "|".join(phrases.strip().splitlines())
    return re.compile(f"(?:(?:{_FILLER}) ){{0,3}}(?:{phrase}) (?:(?:{phrase}|{_FILLER}) ){{0,3}}")


def _plain(text: str) -> str:
    unaccented = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return " ".join(re.findall(r"\w+", unicodedata.normalize("NFC", unaccented)))
