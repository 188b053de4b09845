"""The links on a shop's page that a walk may follow: none that does something, such as add to a cart or sign out."""

import re
from collections import Counter
from collections.abc import Callable
from itertools import islice
from urllib.parse import unquote

from selectolax.lexbor import LexborNode

from scrapeledger.fetch.urls import parameters, segments
from scrapeledger.formats.money import SIGN, names_currency
from scrapeledger.formats.text import words_of
from scrapeledger.page.links import web_link
from scrapeledger.page.markup import visible_text
from scrapeledger.page.page import Page
from scrapeledger.page.rules import base_url
from scrapeledger.products.identity import PATH_SESSION, TRACKING
from scrapeledger.products.regions import ancestors, labels
from scrapeledger.products.words import BUYING


def _words(*lines: str) -> re.Pattern[str]:
    """A pattern in which a space stands for a dash, an underscore or nothing."""
    return re.compile("|".join(lines).replace(" ", "[-_ ]?"), re.IGNORECASE)


_CART = "(?:shopping )?(?:cart|basket|trolley)|warenkorb|panier|carrito|carrello|carrinho|winkelwagen|koszyk|varukorg"
_SETTING = "(?:currenc(?:y|ies)|lang(?:uages?)?|locale|country|store|waehrung|devise|sprache)"
# All of a path's segment, or of one word of a parameter's value.
_ACTION_IN_PATH = _words(
    rf"(?:my |view )?(?:{_CART}|check out|kasse|wish lists?|favou?rites?|merk(?:zettel|liste)|compar(?:e|ison))",
    rf"(?:add|remove|delete|update|empty|clear)(?: (?:to|from|2))?(?: (?:{_CART}|wish list|compare|product|item)\w*)*",
    r"buy now|(?:product )?compare(?: products)?|quick order|order|re order|(?:un)?subscribe|newsletter|vote|redirect",
    r"(?:my |create |customer )?account(?: \w+)?|(?:customer )?(?:log|sign) (?:in|on|out|off|up)|regist(?:er|ration)",
    r"(?:(?:forgot\w*|lost|reset|change|new) )?password(?: (?:reset|recovery|forgotten))?|authentication",
    r"abmelden|anmelden|d?e?connexion|mein konto|mon compte|wp admin|(?:(?:product )?reviews? )?write",
    rf"(?:set|change|switch|select) {_SETTING}|currenc(?:y|ies)|{_SETTING} switch\w*|send ?friend",
    r"(?:advanced |catalog )?search(?: results?)?|suche|recherche|tell a friend|ask a question",
)
_OTHER_FORM = _words("feed|print")
_IN_A_CATEGORY = re.compile(r"/(?:basket|trolley)(?=/\d+-[\w-]+\.html$)")
_NAMES_A_PAGE = _words(r"c|p|categor\w+|product category|collections?|products?|tags?|brands?|cat|name|slug")
_ACTION_PARAMETER = _words(
    r"(?:add|remove|delete|del|undo|buy|wish|compare|submit|set|vote)(?:[-_].*|to.*|list.*|currency)?",
    r".*log (?:out|off)|.*nonce|.*csrf.*|form key|uenc|qty|quantity|replytocom|.*ajax|print",
)
_COMMAND_PARAMETER = _words("action|act|do|cmd|fnc|op")
_HARMLESS_COMMAND = _words(
    r"(?:(?:view|show|list|browse|display|index|details?|page|products?|items?|catalog|categor\w+) )+"
)
_SETTING_PARAMETER = _words(rf"_*(?:id )?{_SETTING}(?: id| code)?|curr?|ccy|(?:layout|theme|template|mobile).*|vat|tax")
_ACTION_LABEL = _words(r"wish list|\bcompare\b|\b(?:log|sign) (?:out|off)\b|\b(?:remove|delete)\b")
_SWITCHER = _words(r"\bcurrenc(?:y|ies)\b|\blang(?:uages?)? (?:switch|select|menu|block|list)|\blanguages?$")
_NOT_A_PAGE = re.compile(
    r"\.(?:jpe?g|png|gif|webp|avif|svg|ico|pdf|zip|gz|rar|exe|dmg|mp[34]|mov|webm|docx?|xlsx?|csv|css|js|json|xml|rss)$",
    re.IGNORECASE,
)
_LABEL_CHARACTERS = 30
_CARD_CHARACTERS = 200
_SESSION_CHARACTERS = 8
_NEARLY_ALL = 0.9


def links_on(page: Page, asked_url: str, own_link: Callable[[str], str | None]) -> dict[str, list[LexborNode]]:
    """The page's anchors, by the URL that each leads to. `own_link` gives None for a URL that the source leaves out."""
    base = base_url(page)
    by_target: dict[str, list[LexborNode]] = {}
    for anchor in page.html.css("a[href], area[href], link[rel~=next][href]"):
        target = (anchor.attributes["href"] or "").partition("#")[0].strip()
        if target:
            by_target.setdefault(target, []).append(anchor)
    found = []
    for target, anchors in by_target.items():
        link = web_link(base, target, page.query_encoding)
        if url := link and own_link(link):
            found.append((url, anchors))
    everywhere = _carried_everywhere([url for url, _ in found])
    session = {pair for pair in everywhere if _is_session(pair, asked_url, page.url)}
    settings = everywhere | set(parameters(page.url))
    links: dict[str, list[LexborNode]] = {}
    for url, anchors in found:
        links.setdefault(without_session(url, session), []).extend(anchors)
    language = language_of(page)
    return {
        url: anchors
        for url, anchors in links.items()
        if is_only_a_page(url, settings) and not all(_is_button(anchor, language) for anchor in anchors)
    }


def is_only_a_page(url: str, settings: set[str]) -> bool:
    """Whether asking for the URL only shows a page. `settings` are the parameters that the walk is under already."""
    parts = segments(_IN_A_CATEGORY.sub("", url))
    if parts and _NOT_A_PAGE.search(parts[-1]):
        return False
    if any(_names_an_action(before, part) for before, part in zip(["", *parts], parts, strict=False)):
        return False
    for pair in parameters(url):
        name, _, value = unquote(pair).partition("=")
        if _ACTION_PARAMETER.fullmatch(name) or (_SETTING_PARAMETER.fullmatch(name) and pair not in settings):
            return False
        if _COMMAND_PARAMETER.fullmatch(name) and not _HARMLESS_COMMAND.fullmatch(value):
            return False
        if any(_names_an_action(name, word) for word in re.split("[/.|]", value)):
            return False
    return True


def without_session(url: str, session: set[str]) -> str:
    """The URL without these parameters, and those with a session's or a tracker's name. `sid=4` may be a section."""
    kept = [
        pair
        for pair in parameters(url)
        if pair not in session and (not TRACKING.match(pair) or re.search(r"^sid=\d{1,5}$", pair))
    ]
    return PATH_SESSION.sub("", url.partition("?")[0]) + ("?" + "&".join(kept) if kept else "")


def language_of(page: Page) -> str:
    """The language that the page declares, in lower case."""
    root = page.html.root
    return ((root and root.attributes.get("lang")) or "").lower()


def _names_an_action(before: str, word: str) -> bool:
    """Whether a word of a URL names an action. A shop may sell baskets, so `/category/basket` names none."""
    word = re.sub(r"\.\w{2,5}$", "", word)
    is_action = _ACTION_IN_PATH.fullmatch(word) or (before and _OTHER_FORM.fullmatch(word))
    return bool(is_action) and not _NAMES_A_PAGE.fullmatch(before)


def _carried_everywhere(urls: list[str]) -> set[str]:
    """The parameters that nearly all links have, whatever they lead to."""
    kinds = {(len(segments(url)), *(pair.partition("=")[0] for pair in parameters(url))) for url in urls}
    if len(kinds) < 2 and len({tuple(segments(url)) for url in urls}) < 2:
        return set()
    counts = Counter(pair for url in urls for pair in set(parameters(url)))
    return {pair for pair, count in counts.items() if count >= _NEARLY_ALL * len(urls)}


def _is_session(pair: str, asked_url: str, landed_url: str) -> bool:
    """Whether a parameter that is on every link was the site's idea, and holds a token."""
    value = pair.partition("=")[2]
    if pair in parameters(asked_url) or "${" in value:
        return False
    is_long = len(value) >= _SESSION_CHARACTERS
    return bool(re.search(r"\d", value)) and (is_long or pair not in parameters(landed_url))


def _is_button(anchor: LexborNode, language: str) -> bool:
    """Whether the anchor shows itself to be a button, or a switch to another currency or language."""
    attributes = anchor.attributes
    if "data-method" in attributes or "data-confirm" in attributes or "download" in attributes:
        return True
    if not language.startswith((attributes.get("hreflang") or "").lower()):
        return True
    if any(_SWITCHER.search(labels(node)) for node in islice(ancestors(anchor), 4) if node.tag != "body"):
        return True
    image = anchor.css_first("img[alt]")
    text = visible_text(anchor) or attributes.get("title") or attributes.get("aria-label") or ""
    text = text or (image and image.attributes["alt"]) or ""
    if len(text) > _LABEL_CHARACTERS:
        text = ""
    if text.isupper() and names_currency(text) and text in (attributes.get("href") or ""):
        return True
    if any(pattern.search(labels(anchor)) for pattern in (BUYING, _ACTION_LABEL)) or BUYING.search(text):
        return True
    return bool(_ACTION_LABEL.search(text)) and not _is_a_products_name(anchor, text)


def _is_a_products_name(anchor: LexborNode, text: str) -> bool:
    """Whether a link such as "Wish List Notebook" stands by a price, and is a heading or is spelled out in its URL."""
    boxes = [anchor, *islice(ancestors(anchor), 3)]
    if not any(re.search(SIGN, line) for line in map(visible_text, boxes) if len(line) <= _CARD_CHARACTERS):
        return False
    name = words_of(text)
    is_heading = boxes[1].tag in ("h2", "h3", "h4") or anchor.css_first("h2, h3, h4") is not None
    return " " in name and (is_heading or name in words_of(anchor.attributes.get("href") or ""))
