"""Finding a list's key: the value that tells its items apart, and that will still do so tomorrow."""

import re
from collections.abc import Iterator

from msgspec import structs

from scrapeledger.config.source import Rule, Rules, Source
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.formats.text import words_of
from scrapeledger.learn.areas import Area
from scrapeledger.learn.paths import path_to_all
from scrapeledger.learn.selectors import cheapest, selectors_for
from scrapeledger.learn.targets import Target

MOST_ITEMS = 2000
"""How many of a list's items a key is tried on."""

_NAMES = [
    re.compile(name)
    for name in (
        "source ?id",
        "id|guid",
        "sku",
        "(product|item|variant) ?id|uuid",
        "(item|article|artikel|art|product|part|stock) ?(no|nr|number|nummer)|ref|reference",
        "code|slug|handle|url|link|href",
        "(.* )?(id|key|sku|code)|(object|row)id|pk",
    )
]
"""What keys are called, the surest first."""
_LINK = len(_NAMES)
_UNNAMED = _LINK + 1
_IDS_IN_URLS = (
    r"(?i)[?&](?:id|pid|sku|(?:product|item|article)s?_?id)=([\w-]+)",
    r"/dp/([A-Z\d]{10})\b",
    r"/(?:p|products?|items?)/(\d+)(?:[/?#]|$)",
    r"_(\d+)(?:/|/index\.html|\.html?)?(?:[?#]|$)",
    r"[/-]p?(\d{5,})(?:/|\.html?)?(?:[?#]|$)",
    r"/(\d{5,})[/-]",
)
_RECORD_NUMBER = re.compile(r"(?:^|\s)((?:post|product|item|issue|job|article|topic|thread|node|listing)[-_])(\d+)\b")
"""How site software marks an entry with its database id, as in `class="post-63"`."""
_MEASURE = re.compile(r"[\W\d]*|\W*\d[\d.,]* ?\w{0,5}|\d{4}-\d\d-\d\d.*|true|false|.{120,}", re.IGNORECASE)


def key_for(source: Source, items: list[Area]) -> Rules:
    """The rules for a key of these items, or none.

    It is a value that is called an id, else the item's link, else any text or long number that no two items share.
    """
    if not items:
        return ()
    items = items[:MOST_ITEMS]
    target = Target(source, SOURCE_ID)
    for rank, rule in sorted(_candidates(source, items[0]), key=lambda each: each[0]):
        keys = [reading.value for reading in map(target.reader((rule,)), items)]
        # A page may show an item twice, where a feed would not.
        if len(set(keys) - {None}) < (0.9 if items[0].node else 1) * len(items):
            continue
        keys = list(filter(None, keys))
        if rule.attr == "href" or rule.product:
            return _lasting_part(rule, keys)
        if rule.attr in ("class", "id") and rule.regex and keys == sorted(keys, key=int):
            continue  # Rising numbers may only count the rows.
        if rank < _UNNAMED or _may_be_names(keys):
            return (rule,)
    return ()


def _candidates(source: Source, item: Area) -> Iterator[tuple[int, Rule]]:
    """Rules for what one item holds, each with its rank."""
    if source.extract.reader:
        yield -1, Rule(product="product_url")
    yield from ((_LINK, rule) for rule in _record_numbers(item))
    for spot in item.spots:
        if spot.xml:
            name = spot.attr or spot.xml.rpartition(" ")[2].rpartition(":")[2]
            yield _rank(name) + _LINK * (spot.xml.count(">") > 1), Rule(css=spot.xml, attr=spot.attr)
        elif spot.document and spot.document.node is None and all(isinstance(key, str) for key in spot.path):
            path = path_to_all(spot.path)
            yield _rank(path), Rule(json=path)
        elif spot.attr and spot.attr.startswith("data-") and _rank(spot.attr.removeprefix("data-")) < _LINK:
            yield _rank(spot.attr.removeprefix("data-")), Rule(css=f"[{spot.attr}]", attr=spot.attr)
        elif spot.node and item.node and spot.attr == "href":
            named = cheapest(selectors_for(spot.node, item.node), 5)
            # In a table, the first link changes when a column is added.
            for css in [*named, "a"] if item.node.tag == "tr" else ["a", *named]:
                yield _LINK, Rule(css=css, attr="href")
    if item.node:
        yield from ((_UNNAMED, rules[0]) for rules in source.extract.fields.values())


def _record_numbers(item: Area) -> Iterator[Rule]:
    """Rules for an id in the item's class or `id`. It outlasts a link that is made from the title."""
    if not item.node:
        return
    links = " ".join(spot.text for spot in item.spots if spot.attr == "href")
    for attr in ("class", "id"):
        found = _RECORD_NUMBER.search(item.node.attributes.get(attr) or "")
        if found and not re.search(rf"\b{found[2]}(?:\s|$)", links):
            yield Rule(css=f'[{attr}*="{found[1]}"]', attr=attr, regex=rf"(?:^|\s){found[1]}(\d+)\b")


def _rank(name: str) -> int:
    return next((rank for rank, pattern in enumerate(_NAMES) if pattern.fullmatch(words_of(name))), _UNNAMED)


def _may_be_names(values: list[str]) -> bool:
    """Whether the values could be keys: names or long serial numbers. Amounts, times and prose change."""
    are_serial = all(value.isdecimal() and len(value) == len(values[0]) > 4 for value in values)
    return len(values) > 1 and (
        are_serial or sum(bool(_MEASURE.fullmatch(value)) for value in values) * 2 < len(values)
    )


def _lasting_part(rule: Rule, links: list[str]) -> Rules:
    """The rule for a link, cut down to the part that outlasts a new title or a new place in the list."""
    distinct = set(links)
    patterns = [*_IDS_IN_URLS, "^[^?#]+"] if any("?" in link for link in distinct) else _IDS_IN_URLS
    for pattern in patterns:
        matches = [re.search(pattern, link) for link in distinct]
        if len({found[found.lastindex or 0] for found in matches if found}) == len(distinct):
            return structs.replace(rule, name="id", regex=pattern), structs.replace(rule, name="link")
    return (rule,)
