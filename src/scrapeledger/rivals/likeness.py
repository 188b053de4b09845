"""How alike two products are, and the search for the most alike products of another shop.

Likeness goes by titles, brands, model numbers, sizes and prices. The search compares only products that share rare
words, and so never every pair.
"""

import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from sys import intern
from typing import NamedTuple

import pyarrow as pa

from scrapeledger.sql import Connection, registered

MOST_CANDIDATES = 3
_COMPARED = 12
"""How many of theirs are compared in full with each of ours."""
_MOST_LOOKED_UP = 1500
"""Each of ours is looked up by its rarest words, until those lead to this many of theirs."""
_OURS_AT_ONCE = 5000
_LEAST_SHOWN = -0.3
_GOOD_SCORE, _SMALL_LEAD = 0.8, 0.01
_FAIR_SCORE, _WIDE_LEAD = 0.55, 0.42


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_UNITS: dict[str, tuple[str, float]] = {
    **{"mg": ("g", 0.001), "g": ("g", 1), "kg": ("g", 1000), "oz": ("oz", 1), "lb": ("oz", 16), "lbs": ("oz", 16)},
    **{"ml": ("ml", 1), "cl": ("ml", 10), "l": ("ml", 1000), "litre": ("ml", 1000), "liter": ("ml", 1000)},
    **{"mm": ("mm", 1), "cm": ("mm", 10), "m": ("mm", 1000), "ft": ("ft", 1), "feet": ("ft", 1), "foot": ("ft", 1)},
    **{"in": ("in", 1), "inch": ("in", 1), "inches": ("in", 1), "zoll": ("in", 1), '"': ("in", 1)},
    **{"mb": ("gb", 0.001), "gb": ("gb", 1), "tb": ("gb", 1000), "mhz": ("mhz", 1), "ghz": ("mhz", 1000)},
    **{"w": ("w", 1), "watt": ("w", 1), "v": ("v", 1), "volt": ("v", 1), "mah": ("mah", 1), "mp": ("mp", 1)},
    **{"hz": ("hz", 1), "rpm": ("rpm", 1), "port": ("port", 1), "ports": ("port", 1)},
}
"""Each unit that a size may have, with the one that it is compared in."""
_SIZE = re.compile(rf"(?<![\w.])(?:\d+ ?x ?)?(\d*[.,]?\d+)[ -]{{0,2}}({'|'.join(_UNITS)})(?![\w/]|-\d)")
_COUNTING = "single two three four five six seven eight nine ten eleven twelve"
_NUMBERS = {word: number for number, word in enumerate(_COUNTING.split(), 1)} | {"twin": 2, "dual": 2, "double": 2}
_PACK = re.compile(
    rf"\b(\d+|{'|'.join(_NUMBERS)})(?:er)?[ -]{{0,2}}(?:packs?|pk|pcs|pieces?|count|ct|stuck|stk)\b"
    r"|\b(?:pack|set|box|case|lot) (?:of|de|von) (\d+)\b|\b(\d\d?) ?x ?\d[\d.,]* ?(?:ml|cl|l|g|kg|oz|gb)\b"
    r"|^(\d\d?) ?x\b|\bx ?(\d{1,2})\)?$"
)
_WORD = re.compile(r"[\u2e80-\ud7af]|\d+(?:\.\d+)+|[^\W_\u2e80-\ud7af]+")
_JOINED = re.compile(r"[a-z0-9]+(?:[-/.][a-z0-9]+)*")
_NOT_A_SIGN = re.compile(r"[\W_]+")
_COLOURS = _words(
    "black white red blue green yellow pink purple orange grey silver gold brown beige cyan magenta navy violet"
)
_VERSIONS = _words(
    "pro max plus mini lite ultra ti super xs xl xxl small medium large king queen men women kids left right ii iii "
    "iv decaf"
)
_SECOND_HAND = _words("refurbished renewed used remanufactured refurb gebraucht")
_ACCESSORIES = _words(
    "case cover sleeve skin pouch bag protector strap mount holder stand bracket charger adapter cable battery filter "
    "refill replacement spare lid dock remote hulle tasche coque funda"
)
_INCLUDED = re.compile(r"(\b(with|w|incl|includes|mit)\b|\+).*")
_SPELLINGS = {"gray": "grey", "mens": "men", "womens": "women", "blk": "black"}
_SHORTEST_CODE = 4


class Description(NamedTuple):
    """What `likeness` looks at, worked out once for each item."""

    words: tuple[str, ...]
    text: str
    """The title, the brand and the SKU, with nothing between the letters and digits. `BX-200` is then `bx200`."""
    codes: tuple[str, ...]
    """The model numbers, in that form."""
    sku: str
    brand: str
    is_accessory: bool
    sizes: dict[str, set[float]]
    pack: int | None
    price: int | None
    currency: str | None


def describe(
    title: str | None, brand: str | None, sku: str | None, price: int | None, currency: str | None
) -> Description:
    """Prepare a product for `likeness`. Any argument may be missing."""
    title, brand, sku = (_plain(text or "") for text in (title, brand, sku))
    title = re.sub(r"(?<=\w)\+(?!\w)", " plus", title)
    sizes: dict[str, set[float]] = {}

    def note_size(size: re.Match[str]) -> str:
        unit, factor = _UNITS[size[2]]
        amount = round(float(size[1].replace(",", ".")) * factor, 3)
        sizes.setdefault(unit, set()).add(amount)
        return " "

    rest = _SIZE.sub(note_size, title)
    words = [_SPELLINGS.get(word, word) for word in _WORD.findall(f"{rest} {brand}")]
    words += [f"{amount:g}{unit}" for unit, amounts in sizes.items() for amount in amounts]
    codes = (_squeezed(code) for code in (*_JOINED.findall(_PACK.sub(" ", rest)), sku))
    return Description(
        words=tuple(dict.fromkeys(map(intern, words))),
        text=_squeezed(f"{title} {brand} {sku}"),
        codes=tuple(dict.fromkeys(code for code in codes if len(code) >= _SHORTEST_CODE and not code.isalpha())),
        sku=_squeezed(sku),
        brand=_squeezed(brand),
        is_accessory=not _ACCESSORIES.isdisjoint(_WORD.findall(_INCLUDED.sub("", title))),
        sizes=sizes,
        pack=_pack_of(title),
        price=price,
        currency=currency,
    )


def _plain(text: str) -> str:
    """In lower case, with no accents."""
    text = unicodedata.normalize("NFKD", text.casefold().replace("×", "x").replace("”", '"'))
    return text if text.isascii() else unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", text))


def _squeezed(text: str) -> str:
    return _NOT_A_SIGN.sub("", text)


def _pack_of(title: str) -> int | None:
    found = _PACK.search(title)
    number = next(filter(None, found.groups())) if found else None
    return None if number is None else _NUMBERS.get(number) or int(number)


class Likeness(NamedTuple):
    """How alike two products are, and why."""

    score: float
    """About 1 for the same words, more with a model number in common, and less for each clash."""
    words: float
    code: str | None
    clashes: list[str]
    is_ruled_out: bool
    """A six-pack is not a single, and a case is not its phone, however alike their titles are."""

    def __str__(self) -> str:
        reasons = [f"model number {self.code}"] * bool(self.code) + [f"{self.words:.0%} of the title"]
        return ", ".join(reasons) + (f"; but another {' and '.join(self.clashes)}" if self.clashes else "")


_CODE_BONUS = _SKU_BONUS = 0.3
_TELLING_CODE = 6
_SWAP_COST = 0.4
"""For the share of words that each has in place of the other's. Words that only one adds say less."""
_COSTS = {
    "model number": 0.25,
    "size": 0.35,
    "number in the pack": 0.6,
    "colour": 0.3,
    "version": 0.1,
    "number": 0.1,
    "condition": 0.3,
    "kind of thing": 0.15,
    "brand": 0.3,
}
_PRICE_COST = 0.2
"""For each doubling of the price beyond the first half."""


def likeness(one: Description, other: Description, weights: Mapping[str, float]) -> Likeness:
    """Score two products. `weights` say how rare each word is."""
    only_one, only_other = _lacking(one, other), _lacking(other, one)
    found_one, found_other = _share_found(one, only_one, weights), _share_found(other, only_other, weights)
    words = math.sqrt(found_one * found_other)
    shared = {code for code in one.codes if _has_code(other, code)} | {c for c in other.codes if _has_code(one, c)}
    code = max(sorted(shared), key=len, default=None)
    clashes = _clashes(one, other, only_one, only_other)
    if not (shared.issuperset(one.codes) or shared.issuperset(other.codes)):
        clashes.append("model number")
    score = words - sum(_COSTS[clash] for clash in clashes)
    score -= _SWAP_COST * min(1 - found_one, 1 - found_other)
    if code:
        # A short code, or a shop's own SKU, can be the same by chance.
        trust = min(len(code) / _TELLING_CODE, 1) * min(words * 3, 1)
        score += trust * (_CODE_BONUS + _SKU_BONUS * _has_sku_of(one, other))
    if one.price and other.price and one.currency == other.currency:
        doublings = abs(math.log2(abs(one.price / other.price)))
        score -= _PRICE_COST * min(max(doublings - 0.5, 0), 3)
    has_same_sku = one.sku == other.sku and one.sku in one.codes
    is_other_kind = "kind of thing" in clashes or ("version" in clashes and not code)
    is_ruled_out = "number in the pack" in clashes or (is_other_kind and not has_same_sku)
    return Likeness(score, words, code, clashes, is_ruled_out)


def _has_sku_of(one: Description, other: Description) -> bool:
    """Whether the SKU of either is a whole model number of the other, and the two do not have unlike SKUs."""
    if one.sku in one.codes and other.sku in other.codes:
        return one.sku == other.sku
    return one.sku in other.codes or other.sku in one.codes


def _lacking(one: Description, other: Description) -> set[str]:
    """The words of one that the other has nowhere, not even as part of a longer word."""
    return {word for word in one.words if word not in other.words and (len(word) < 4 or word not in other.text)}


def _share_found(product: Description, lacking: set[str], weights: Mapping[str, float]) -> float:
    whole = sum(map(weights.__getitem__, product.words))
    return max(1 - sum(map(weights.__getitem__, lacking)) / whole, 0) if whole else 0


def _has_code(product: Description, code: str) -> bool:
    """Whether the product has this model number. `bx200` is not found in `bx2000`."""
    if code in product.codes:
        return True
    return code in product.text and not any(own.partition(code)[2][:1].isdigit() for own in product.codes)


def _clashes(one: Description, other: Description, only_one: set[str], only_other: set[str]) -> list[str]:
    differing = only_one | only_other
    tests = {
        "size": any(_differ(amounts, other.sizes.get(unit, amounts)) for unit, amounts in one.sizes.items()),
        "number in the pack": (one.pack or 1) != (other.pack or 1),
        "colour": not (_COLOURS.isdisjoint(only_one) or _COLOURS.isdisjoint(only_other)),
        "version": not _VERSIONS.isdisjoint(differing),
        "number": any(map(_has_digit, only_one)) and any(map(_has_digit, only_other)),
        "condition": _SECOND_HAND.isdisjoint(one.words) != _SECOND_HAND.isdisjoint(other.words),
        "kind of thing": one.is_accessory != other.is_accessory and not _ACCESSORIES.isdisjoint(differing),
        "brand": one.brand not in other.text and other.brand not in one.text,
    }
    return [clash for clash, is_found in tests.items() if is_found]


def _differ(amounts: set[float], others: set[float]) -> bool:
    """Whether two sets of sizes have none in common, allowing for one shop rounding what another does not."""
    return not any(math.isclose(amount, other, rel_tol=0.025) for amount in amounts for other in others)


def _has_digit(word: str) -> bool:
    return not word.isalpha()


class ScoredPair(NamedTuple):
    """One of our products and one of theirs that may be the same. Each is given by its index in its list."""

    ours: int
    theirs: int
    likeness: Likeness
    is_likely: bool


def find_candidates(
    db: Connection, ours: list[Description], theirs: list[Description], excluded: Collection[tuple[int, int]] = ()
) -> Iterator[ScoredPair]:
    """Up to three for each of ours, best first. One is likely if each is the other's best, by a margin."""
    counts = Counter(word for product in (*ours, *theirs) for word in product.words)
    # A few items say little of how rare a word is, so a hundred unseen ones are counted in.
    weights = {word: math.log((len(ours) + len(theirs) + 100) / number) for word, number in counts.items()}
    best: dict[int, list[tuple[int, Likeness]]] = {}
    scores_of_theirs: defaultdict[int, list[float]] = defaultdict(list)
    for number, others in _sharing_words(db, ours, theirs):
        compared = [
            (other, likeness(ours[number], theirs[other], weights))
            for other in others
            if (number, other) not in excluded
        ]
        best[number] = sorted(compared, key=lambda pair: -pair[1].score)[:MOST_CANDIDATES]
        for other, found in best[number]:
            scores_of_theirs[other].append(found.score)
    for number, candidates in sorted(best.items()):
        for other, found in candidates:
            scores = sorted([*(each.score for _, each in candidates), *scores_of_theirs[other], _LEAST_SHOWN])
            # Its own score is there twice.
            lead = found.score - scores[-3] if found.score == scores[-1] else 0
            if found.score > _LEAST_SHOWN:
                yield ScoredPair(number, other, found, _is_likely(found, lead))


def _is_likely(found: Likeness, lead: float) -> bool:
    """Whether a match is likely. A long title shares little with a short one, so a wide lead also counts."""
    if found.is_ruled_out:
        return False
    return (found.score >= _GOOD_SCORE and lead >= _SMALL_LEAD) or (found.score >= _FAIR_SCORE and lead >= _WIDE_LEAD)


def _sharing_words(
    db: Connection, ours: list[Description], theirs: list[Description]
) -> Iterator[tuple[int, list[int]]]:
    """For each of ours, those of theirs with which it has the most rare words and model numbers in common."""
    with registered(db, "our_words", _words_of(ours)), registered(db, "their_words", _words_of(theirs)):
        db.execute(
            f"""CREATE OR REPLACE TEMP TABLE theirs AS SELECT other, word, size
                    FROM (SELECT number AS other, unnest(words) AS word, len(words) AS size FROM their_words);
                CREATE OR REPLACE TEMP TABLE ours AS
                    SELECT number, word, ln({len(theirs) + 100} / items) AS weight
                    FROM (SELECT number, unnest(words) AS word FROM our_words)
                    JOIN (SELECT word, count(*) AS items FROM theirs GROUP BY word) USING (word)
                    WINDOW so_far AS (PARTITION BY number ORDER BY items, word)
                    QUALIFY sum(items) OVER so_far <= if(row_number() OVER so_far <= 2, 3, 1) * {_MOST_LOOKED_UP}"""
        )
    for start in range(0, len(ours), _OURS_AT_ONCE):
        yield from db.execute(
            f"""SELECT number, arg_max(other, shared, {_COMPARED}) FROM (
                    SELECT number, other, round(sum(weight) / pow(any_value(size), 0.25), 6) - other / 1e13 AS shared
                    FROM ours JOIN theirs USING (word) WHERE number >= {start} AND number < {start + _OURS_AT_ONCE}
                    GROUP BY number, other)
                GROUP BY number"""
        ).fetchall()


def _words_of(products: list[Description]) -> pa.Table:
    """A model number counts twice. Shops add to its end, so its start is a word too."""
    words = [
        list(
            {*product.words, *(mark + part for code in product.codes for mark, part in (("=", code), ("<", code[:6])))}
        )
        for product in products
    ]
    return pa.table(
        {"number": pa.array(range(len(words)), pa.int32()), "words": pa.array(words, pa.list_(pa.string()))}
    )
