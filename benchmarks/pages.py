"""Pages to measure with: a generated shop's, or a folder of saved ones."""

import argparse
import gzip
import json
import re
from collections import Counter, defaultdict
from itertools import accumulate
from pathlib import Path
from random import Random

_LINKED_HOST = re.compile(rb"""<(?:a|link)\s[^>]*?href=["']https?://([^/"']+)""")
_CANONICAL_HOST = re.compile(rb"""<link(?=[^>]*canonical)[^>]*?https?://([^/"']+)""")
_SYLLABLES = [start + vowel + end for start in "bcdfghklmnprstvw" for vowel in "aeiou" for end in ("", "n", "r", "st")]


def add_pages_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--pages", type=Path, metavar="FOLDER", help="saved .html or .html.gz files to use")


def saved_pages(folder: Path) -> list[bytes]:
    paths = sorted([*folder.glob("*.html"), *folder.glob("*.html.gz")])
    if not paths:
        raise SystemExit(f"{folder} holds no .html or .html.gz file.")
    return [gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes() for path in paths]


def by_site(pages: list[bytes]) -> list[list[bytes]]:
    """The largest site first. A page's site is that of its canonical link, else the one that it links to most."""
    sites = defaultdict(list)
    for page in pages:
        hosts = Counter(_CANONICAL_HOST.findall(page) or _LINKED_HOST.findall(page))
        sites[max(hosts, key=hosts.get, default=b"")].append(page)
    return sorted(sites.values(), key=len, reverse=True)


def describe(pages: list[bytes], count: int, folder: Path | None) -> str:
    kind = f"pages ({len(pages)} saved ones, repeated)" if folder else "generated pages"
    return f"{count:,} {kind} of {sum(map(len, pages)) / len(pages) / 1000:.0f} KB"


class Shop:
    """Product pages of which half is script and style, and a fifth is the product's own text and recommendations."""

    def __init__(self, page_kb: int) -> None:
        random, self._size = Random(0), page_kb * 1000
        self._vocabulary = ["".join(random.choices(_SYLLABLES, k=random.randint(1, 3))) for _ in range(5000)]
        self._zipf = list(accumulate(1 / rank for rank in range(1, 5001)))
        self._style = self._fill(0.15, self._style_rule, random)
        self._script = self._fill(0.35, self._function, random)
        self._menu = self._fill(0.3, self._menu_entry, random)

    def page(self, number: int) -> bytes:
        random, url = Random(number), f"https://shop.example/p/{number}"
        title, brand, price = self._words(random, 4).title(), self._words(random, 1).title(), _price(random)
        offer = {"@type": "Offer", "price": price, "priceCurrency": "USD", "availability": "https://schema.org/InStock"}
        product = {"@context": "https://schema.org", "@type": "Product", "name": title, "sku": f"SKU{number}"}
        product |= {"brand": brand, "url": url, "description": self._words(random, 40), "offers": offer}
        return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>{title} – The shop</title>
<meta name="description" content="{product["description"]}"><link rel="canonical" href="{url}">
<meta property="og:title" content="{title}"><meta property="og:image" content="{url}.jpg">
<style>{self._style}</style></head>
<body><nav><ul>{self._menu}</ul></nav>
<main><h1>{title}</h1><span class="price">${price}</span><button class="add">Add to cart</button>
<section class="reviews">{self._fill(0.1, self._review, random)}</section>
<section class="related">{self._fill(0.09, self._card, random)}</section></main>
<script type="application/ld+json">{json.dumps(product)}</script>
<script>{self._script}</script></body></html>""".encode()

    def _fill(self, share: float, part, random: Random) -> str:
        parts, room = [], share * self._size
        while room > 0:
            parts.append(part(random))
            room -= len(parts[-1])
        return "".join(parts)

    def _words(self, random: Random, count: int, gap: str = " ") -> str:
        return gap.join(random.choices(self._vocabulary, cum_weights=self._zipf, k=count))

    def _style_rule(self, random: Random) -> str:
        look = f"color:#{random.randbytes(3).hex()};margin:0 {random.randrange(40)}px;display:flex"
        return f".{self._words(random, 2, '-')}>.{self._words(random, 1)}{{{look}}}\n"

    def _function(self, random: Random) -> str:
        name, path, label = self._words(random, 2, "_"), self._words(random, 3, "."), self._words(random, 3)
        return f'function {name}(e,t){{for(var n=0;n<e.length;n++)t.{path}(e[n],"{label}");return t}}\n'

    def _menu_entry(self, random: Random) -> str:
        name = self._words(random, 2)
        link = f'<a class="menu__link" href="/c/{name.replace(" ", "-")}"><span>{name}</span></a>'
        return f'<li class="menu__item" data-id="{random.randrange(10**6)}">{link}</li>\n'

    def _review(self, random: Random) -> str:
        return f'<div class="review"><h3>{self._words(random, 4)}</h3><p>{self._words(random, 50)}</p></div>\n'

    def _card(self, random: Random) -> str:
        name, image = self._words(random, 4), f"https://cdn.shop.example/{random.randbytes(8).hex()}.jpg"
        link = f'<a href="/p/{random.randrange(10**5)}"><img src="{image}" alt="{name}" loading="lazy">{name}</a>'
        return f'<div class="card">{link}<span class="card__price">${_price(random)}</span></div>\n'


def _price(random: Random) -> str:
    return f"{random.randrange(3, 400)}.{random.choice(('00', '49', '99'))}"
