"""A watchlist: a sheet of links to any number of shops, with an ordinary source for each shop.

So each shop has its own keys, currency, rules and warnings. The source files are the only record of a watchlist: each
names the list, the sheet and its site.
"""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from scrapeledger.config.editing import toml_value
from scrapeledger.config.toml import read_toml
from scrapeledger.errors import Failures, UsageError
from scrapeledger.fetch.url_list import read_url_rows, site_of
from scrapeledger.fetch.urls import normalise
from scrapeledger.workspace.files import atomic
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_UNUSED = ".unused"
"""It ends the name of a source file whose shop has left the sheet. Its rules are kept for the shop's return."""
_NOT_OUR_KEYS = re.compile(
    r"price|cost|qty|quantity|stock|rank|their|rival|competitor|^(#|no\.?|nr\.?|row|line)$", re.I
)
_OUR_KEYS = re.compile(r"\b(our|my|own)\b", re.I)


class Watchlist(NamedTuple):
    """A sheet, and the source file of each site that it has had."""

    name: str
    sheet: Path
    files: dict[str, Path]


def find_watchlists(workspace: Layout) -> list[Watchlist]:
    """The watchlists that the source files name. A file with a mistake is skipped, and its own run reports it."""
    found: dict[str, Watchlist] = {}
    for path in sorted((workspace.root / "sources").glob("[!.]*.toml*")):
        with suppress(UsageError, KeyError, TypeError, OSError):
            if path.suffix in (".toml", _UNUSED) and b"watchlist" in path.read_bytes().replace(b"\0", b""):
                file = read_toml(path)
                name, fetch = str(file["watchlist"]), file["fetch"]
                watchlist = found.setdefault(name, Watchlist(name, path.parent / fetch["urls_file"], {}))
                watchlist.files[fetch["site"]] = path
    return list(found.values())


def with_shops(workspace: Layout, names: Collection[str]) -> list[str]:
    """The names, with a watchlist's shops in place of its own."""
    shops = {
        each.name: [path.stem for path in each.files.values() if path.suffix == ".toml"]
        for each in (find_watchlists(workspace) if names else ())
    }
    return [source for name in names for source in shops.get(name, [name])]


def follow_sheets(workspace: Layout, reporter: Reporter, failures: Failures) -> None:
    """Give each new shop in a sheet its source, and retire those that have left."""
    for watchlist in find_watchlists(workspace):
        with failures.caught():
            sites = links_by_site(watchlist.sheet)
            for path in add_shops(workspace, watchlist, sites):
                reporter.note(f"{watchlist.sheet.name} has a new shop, so {workspace.relative(path)} was written.")
            for site, path in watchlist.files.items():
                if site in sites and path.suffix == _UNUSED:
                    path.rename(path.with_suffix(""))
                elif site not in sites and path.suffix != _UNUSED:
                    path.rename(f"{path}{_UNUSED}")
                    reporter.note(f"{watchlist.sheet.name} has no link to {site} now, so {path.stem} is retired.")


def links_by_site(sheet: Path) -> dict[str, list[str]]:
    """The sheet's links, by the host that each leads to."""
    sites = defaultdict(list)
    for line, url, _ in read_url_rows(sheet):
        if not (site := site_of(url)):
            raise UsageError(f"{sheet}: line {line}: that is not a whole URL. Write it as in https://shop.example/p/1.")
        sites[site].append(url)
    if not sites:
        raise UsageError(f"{sheet} has no link. Give it a column of URLs, each starting with https://.")
    return sites


def add_shops(workspace: Layout, watchlist: Watchlist, sites: Collection[str]) -> list[Path]:
    """Write a source file for each of these sites that has none, and give those."""
    written = []
    for site in sites:
        name = f"{watchlist.name}-{re.sub(r'[^a-z0-9.]+', '-', site).strip('-')}"
        path = workspace.source_file(name)
        if site not in watchlist.files and not path.exists():
            with atomic(path) as draft:
                draft.write_text(_source_text(watchlist, name, site, path), encoding="utf-8")
            written.append(path)
    return written


def _source_text(watchlist: Watchlist, name: str, site: str, path: Path) -> str:
    return f"""# One shop of a watchlist. Its links are in the sheet. Check an edit with `scrape-cli try {name}`.
schema = "product"
watchlist = {toml_value(watchlist.name)}

[fetch]
urls_file = {toml_value(os.path.relpath(watchlist.sheet, path.parent))}
site = {toml_value(site)}  # only the links to this host
delay = 1.0  # seconds between requests

# With no [extract.fields], the built-in reader takes each product from its page.
"""


def keys_beside_links(watchlist: Watchlist, our_keys: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each link with the key of ours that its row has, from the one column that holds mostly such keys."""
    rows = list(read_url_rows(watchlist.sheet))
    filled = Counter(title for _, _, cells in rows for title, cell in cells.items() if cell)
    ours = Counter(title for _, _, cells in rows for title, cell in cells.items() if cell in our_keys)
    columns = [title for title in ours if 2 * ours[title] >= filled[title] and not _NOT_OUR_KEYS.search(title)]
    columns = [title for title in columns if _OUR_KEYS.search(title)] or columns
    if len({tuple(cells.get(title) for _, _, cells in rows) for title in columns}) > 1:
        raise UsageError(
            f"{watchlist.sheet}: the columns {' and '.join(map(repr, columns))} both look like your keys. "
            'Give the right one the title "Our SKU".'
        )
    for _, url, cells in rows if columns else ():
        if cells.get(columns[0]) in our_keys:
            yield normalise(url) or url, cells[columns[0]]
