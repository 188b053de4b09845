"""The `init` command, which writes the files of the first proposal that passes its checks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from scrapeledger.commands.init.checks import check
from scrapeledger.commands.init.examples import Examples, from_examples
from scrapeledger.commands.init.feeds import from_objects, json_data
from scrapeledger.commands.init.pages import from_html, from_sitemap, unfinished
from scrapeledger.commands.init.proposal import Proposal
from scrapeledger.commands.init.schemas import without_tracking_ages
from scrapeledger.commands.init.site import SitePreview
from scrapeledger.commands.init.templates import from_news_feed, from_template
from scrapeledger.commands.trial import TrialRow, is_url, saved_page, try_page
from scrapeledger.config.editing import SettingLine
from scrapeledger.config.schema import BUILT_IN, Schema, find_schema, load_schema
from scrapeledger.config.source import SOURCE_NAME, Limits, load_source
from scrapeledger.errors import Error, UsageError
from scrapeledger.fetch.crawl import stored_url
from scrapeledger.formats.json import is_meant_as_json
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.results import Finding
from scrapeledger.rivals.watchlist import Watchlist, add_shops, find_watchlists, links_by_site
from scrapeledger.showing import counted
from scrapeledger.workspace.files import atomic, read_text
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_MOST_SHOPS_TRIED = 20
_USUAL_FIELDS = ("title", "price_cents", "currency", "in_stock")
_IGNORED = "# Data: back it up, and keep it out of git.\n/captures/\n/rows/\n/base/\n/store.duckdb*\n"


@dataclass(frozen=True)
class NewSource:
    """What `init` wrote, and what the new source file reads from a sample."""

    path: Path
    """The source file."""
    kind: str
    """What the URL turned out to be, such as "a product page"."""
    written: list[Path]
    """The source file, and the schema and .gitignore if they were missing."""
    rows: list[TrialRow]
    coverage: str
    """How much it is expected to read, such as "the 120 items that the site claims"."""
    problems: list[str]
    """The checks that it did not pass, each with what to do."""
    to_do: list[str]
    """What a person must still do before the source works. The problems come first."""
    unfilled: list[str]
    """The main fields of a product, or the fields of a new schema, that none of the rows has."""
    schema: Schema = field(repr=False)

    @property
    def ok(self) -> bool:
        """The source passed its checks: the command would exit 0."""
        return not self.problems


def init(
    workspace: Layout,
    name: str,
    target: str | Path,
    headers: Mapping[str, str] | None = None,
    *,
    url: str | None = None,
    examples: Examples | None = None,
    reporter: Reporter | None = None,
) -> NewSource:
    """Write a source file for a URL, or for a saved page whose address is `url`.

    Nothing is written unless the page comes and shows the examples, and no file is replaced.
    """
    _check_name(workspace, name)
    reporter = reporter or Reporter()
    if isinstance(target, Path) and not url and target.suffix.lower() not in (".html", ".htm", ".xml", ".json"):
        return _init_watchlist(workspace, name, target, reporter)
    saved = _saved(Path(target), url) if isinstance(target, Path) or url else None
    site = SitePreview(workspace, name, url or str(target), headers or {}, reporter, saved)
    try:
        is_json = is_meant_as_json(site.page.text) and "<html" not in site.page.text[:1000].lower()
        if is_json or (site.page.body and not site.page.text):
            site.page.json()  # If that is not valid, say so: rules for it as text would be nonsense.
        best = _best(site, _proposals(site, examples))
    except (PageLimitError, ValueError) as error:
        raise Error(f"{site.url} cannot be read: {error}. Start from another page.") from None
    finally:
        site.finish()
    if site.page.note:
        reporter.note(f"init {name}: {site.url}: {site.page.note}.")
    for problem in best.problems:
        reporter.warn(Finding("failed check", problem, source=name))
    return _write(site, best)


def _init_watchlist(workspace: Layout, name: str, sheet: Path, reporter: Reporter) -> NewSource:
    """Write a source for each shop in a sheet of links, and try each on its first link."""
    sites = links_by_site(sheet)
    if any(each.name == name for each in find_watchlists(workspace)):
        raise Error(f"The watchlist {name!r} exists already. Edit its sheet, and the next run follows that.")
    schema_path = find_schema(workspace, BUILT_IN)
    files = {workspace.schema_file(BUILT_IN): read_text(schema_path), workspace.root / ".gitignore": _IGNORED}
    written = [path for path, text in files.items() if _create(path, text)]
    shops = add_shops(workspace, Watchlist(name, sheet, {}), sites)
    rows, problems = [], []
    for done, path in enumerate(shops[:_MOST_SHOPS_TRIED], 1):
        try:
            trial = try_page(workspace, load_source(workspace, path.stem), None, Reporter())
            items = [row for row in trial.rows if row.outcome == "item"]
            reason = trial.reason
        except Error as error:
            items, reason = [], str(error)
        rows += items[:1]
        if not items:
            problems.append(f"{path.stem} gave no product ({reason}). See `scrape-cli try {path.stem}`.")
            reporter.warn(Finding("failed check", problems[-1], source=name))
        reporter.progress(f"init {name}", done, min(len(shops), _MOST_SHOPS_TRIED))
    links = counted(sum(map(len, sites.values())), "link")
    return NewSource(
        path=next(iter(shops), sheet),
        kind=f"a sheet of links to {counted(len(sites), 'shop')}",
        written=[*written, *shops],
        rows=rows,
        coverage=f"the sheet's {links}",
        problems=problems,
        to_do=problems,
        unfilled=[],
        schema=load_schema(schema_path),
    )


def _proposals(site: SitePreview, examples: Examples | None) -> Iterator[Proposal]:
    if examples:
        yield from_examples(examples, site)
    elif site.page.is_xml() or json_data(site.page) is not None:
        for propose in (from_template, from_objects, from_sitemap, from_news_feed):
            yield from propose(site)
        yield unfinished()
    else:
        yield from from_html(site)


def _best(site: SitePreview, proposals: Iterator[Proposal]) -> Proposal:
    """The first proposal that passes. Failing that, the nearest: a later one must do better than an earlier one."""
    tried = []
    for proposal in proposals:
        tried.append(check(site, proposal))
        if not tried[-1].problems:
            return tried[-1]
    return max(tried, key=lambda each: (bool(each.items), -len(each.problems), each.coverage.count or 0))


def _write(site: SitePreview, proposal: Proposal) -> NewSource:
    workspace, items = site.workspace, proposal.items
    to_do = list(proposal.problems)
    if proposal.schema:
        proposal.schema = without_tracking_ages(proposal.schema, [row.values for row in items])
    if items and any(line.key == "currency" and not line.active for line in proposal.fields):
        to_do.append("fill in currency. Until then, prices are kept with two decimals and no unit.")
    if site.moved_to:
        proposal.fetch.append(SettingLine("hosts", [site.moved_to], "where the start URL redirects"))
    start_url, headers, variables = site.to_write()
    if headers:
        proposal.fetch.append(SettingLine("headers", headers))
    to_do += [f"set the environment variable {key} to {what}." for key, what in variables.items()]
    schema_file, source_file = proposal.files(workspace, site.source, start_url, to_do).items()
    files = [schema_file, (workspace.root / ".gitignore", _IGNORED), source_file]
    written = [path for path, text in files if _create(path, text)]
    source = load_source(workspace, site.source.name)
    expected = [key for key in source.schema.fields if proposal.schema or key in _USUAL_FIELDS]
    return NewSource(
        path=source.path,
        kind=proposal.kind,
        written=written,
        rows=[TrialRow.of(row, source.schema) for row in items],
        coverage=str(proposal.coverage),
        problems=proposal.problems,
        to_do=to_do,
        unfilled=[key for key in expected if items and not any(key in row.values for row in items)],
        schema=source.schema,
    )


def _check_name(workspace: Layout, name: str) -> None:
    if not SOURCE_NAME.fullmatch(name):
        raise UsageError("A source's name has only letters, digits, _, . and -. It comes first: init NAME URL.")
    path = workspace.source_file(name)
    if _exists(path):
        raise Error(f"{path} exists already, and init replaces nothing. Choose another name, or edit that file.")


def _saved(path: Path, url: str | None) -> Page:
    if url is None or not is_url(url):
        raise UsageError(f"Say where {path} was saved from, as in --url https://shop.example/list.")
    if not path.is_file():
        raise UsageError(f"There is no file {path}. --url goes with a saved page; to fetch a page, give only its URL.")
    return saved_page(path, stored_url(url), Limits())


def _create(path: Path, text: str) -> bool:
    if _exists(path):
        return False
    with atomic(path) as draft:
        draft.write_text(text, encoding="utf-8")
    return True


def _exists(path: Path) -> bool:
    return path.exists() or path.is_symlink()
