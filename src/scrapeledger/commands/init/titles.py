"""Which text on a list's cards is the title, where the product reader takes another or only a part."""

import re
from collections import defaultdict
from statistics import mean
from typing import NamedTuple

from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.formats.money import SIGN
from scrapeledger.learn.areas import Area, Spot, loosely
from scrapeledger.learn.fits import fits_for, spread
from scrapeledger.learn.targets import Known, Target

_NO_TITLE = re.compile(rf"(?:{SIGN})(?<!R) ?\d|\d ?(?:{SIGN})(?<!R)|^(?:Add|View|Buy|Rated|Go to) |^https?:")
_TITLE_NAME = re.compile("title|name|heading", re.IGNORECASE)
_HEADINGS = ("h2", "h3", "h4", "h5")
_MOST_CARDS = 24
_CLEAR_LEAD = 1.25
_NO_ECHO = 0.4
_ENOUGH = 0.7


class TitledCard(NamedTuple):
    """A card, with the link and the title that the product reader gives it."""

    area: Area
    url: str
    title: str


def title_rules(source: Source, cards: list[TitledCard]) -> Rules:
    """None where the reader's titles are as good as any."""
    cards = spread(cards, _MOST_CARDS)
    target = Target(source, "title")
    in_full = (Rule(name="whole", css=":is(h2, h3, h4) a[title]", attr="title"), Rule(name="shown", product="title"))
    read = target.reader(in_full[:1])
    starts = [loosely(card.title.removesuffix("...").removesuffix("…")) for card in cards]
    titles = [loosely(read(card.area).value or "") for card in cards]
    is_cut = any(card.title.endswith(("…", "...")) for card in cards)
    # A link that repeats the title in an attribute does so because long ones are cut, if none is today.
    if all(starts) and (titles == starts or (is_cut and all(map(str.startswith, titles, starts)))):
        return in_full
    places: defaultdict[object, dict[TitledCard, Spot]] = defaultdict(dict)
    for card in cards:
        for spot in card.area.spots:
            if spot.node and spot.attr in (None, "alt", "title") and _may_be_title(spot.text):
                classes = (spot.node.attributes.get("class") or "").split()
                for names in (classes[:1], classes):
                    places[spot.node.tag, spot.attr, *names].setdefault(card, spot)
    merits = {
        place: _merit({card: spot.text for card, spot in spots.items()}, len(cards))
        * _weight(next(iter(spots.values())))
        for place, spots in places.items()
    }
    best = max(merits, key=merits.__getitem__, default=None)
    readers = _merit({card: card.title for card in cards if _may_be_title(card.title)}, len(cards))
    if best is None or merits[best] <= _CLEAR_LEAD * readers:
        return ()
    if _weight(next(iter(places[best].values()))) < 1 and merits[best] < _NO_ECHO * _CLEAR_LEAD * 0.9:
        return ()
    known = [Known(card.area, spot.text) for card, spot in places[best].items()]
    fits = fits_for(target, known, [card.area for card in cards], seeds=known)
    if not fits or fits[0].agreeing < _ENOUGH * len(cards):
        return ()
    return (fits[0].rule,)


def _may_be_title(text: str) -> bool:
    return 2 < len(text) < 200 and any(map(str.isalpha, text)) and not _NO_TITLE.search(text)


def _merit(texts: dict[TitledCard, str], count: int) -> float:
    """Titles differ from card to card, and a card's link and its picture tend to repeat their words."""
    if not texts:
        return 0.0
    echoes = []
    for card, text in texts.items():
        pictures = card.area.node.css("img[alt]")[:1] if card.area.node else []
        others = [card.url.partition("?")[0].rstrip("/").rpartition("/")[2]]
        others += [picture.attributes["alt"] or "" for picture in pictures if picture.attributes["alt"] != text]
        echoes.append(max(_overlap(text, other) for other in others))
    return (len(texts) + len(set(texts.values()))) / (2 * count) * (_NO_ECHO + mean(echoes))


def _weight(spot: Spot) -> float:
    assert spot.node
    if spot.attr:
        return 0.7
    is_named = spot.node.tag in _HEADINGS or _TITLE_NAME.search(spot.node.attributes.get("class") or "")
    return 1.0 if is_named else 0.9


def _overlap(one: str, other: str) -> float:
    ours, theirs = (set(re.findall(r"[^\W_]+", text.lower())) for text in (one, other))
    return 2 * len(ours & theirs) / (len(ours) + len(theirs))
