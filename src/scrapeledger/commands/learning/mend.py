"""`mend`: fallbacks for the rules that a redesign broke."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import zip_longest

from scrapeledger.archive.model import Capture
from scrapeledger.batch.history import History
from scrapeledger.batch.rows import rows_of
from scrapeledger.commands.learning.edit import RuleEdit, edit_source
from scrapeledger.commands.learning.samples import KeptRun, Sampler, identity, open_samples
from scrapeledger.config.source import Source, load_source
from scrapeledger.errors import Error, UsageError
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.learn.history import RunHistory, RunSample, SeenItem
from scrapeledger.learn.mending import mend_rules
from scrapeledger.learn.results import LearnedRules
from scrapeledger.page.page import Page
from scrapeledger.results import Finding
from scrapeledger.showing import counted
from scrapeledger.sql import column, commas, in_memory, literal, name
from scrapeledger.store.plan import choose
from scrapeledger.store.read.item import stored_items
from scrapeledger.workers.cluster import open_executor
from scrapeledger.workers.pool import WorkerDiedError
from scrapeledger.workers.process import time_limit
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_ITEM_PAGES = 20
_UNUSUAL_PAGES = 20
_LIST_PAGES = 6
_OF_EACH_KIND = 3
_MOST_PAGES_CHECKED = 2000
_MOST_BYTES_CHECKED = 50_000_000
_MOST_RUNS_CHECKED = 30
_SIGNS_OF_A_REDESIGN = frozenset(
    {"partial run", "failed run", "lost link", "held field", "stale field", "held misses"}
    | {"fill rate", "true rate", "branch share", "failure rate", "fall in rows", "rewritten field"}
)


def mend(workspace: Layout, source: Source, reporter: Reporter, *, write: bool, wait: float) -> RuleEdit:
    """Find the rules that stopped working, and a fallback for each."""
    version = load_extractor(workspace, source).version
    learned = _mended_rules(workspace, source, wait)
    if not source.extract.fields:
        reporter.note(f"{source.name} has no [extract.fields], so only the rules of [fetch] were looked at.")
    if learned.pages_checked:
        reporter.note(f"{counted(learned.pages_checked, 'earlier page')} checked: they read as before.")
    for evidence in learned.evidence:
        if evidence.outcome == "not found":
            problem = f"{evidence.key} stays broken: {evidence.problem}."
            remedy = f"See `scrape-cli try {source.name}`, and give `scrape-cli learn` an example or write the rule."
            reporter.warn(Finding("broken rule", problem, remedy, evidence.field, source.name))
    judged = {evidence.field for evidence in learned.evidence if evidence.outcome != "unchecked"}
    for field in _emptied_card_fields(workspace, source, version):
        if field not in judged:
            problem = f"extract.fields.{field} stays broken: most items lost their value, which is read from a card."
            remedy = f"Check `card` and that rule against the list page, with `scrape-cli try {source.name}`."
            reporter.warn(Finding("broken rule", problem, remedy, field, source.name))
    return edit_source(workspace, source, learned, reporter.result.findings, write=write)


def _emptied_card_fields(workspace: Layout, source: Source, version: str) -> list[str]:
    """The fields from cards that most items once had, and that these rules fill half as often in the newest run."""
    if not source.extract.card_fields:
        return []
    choices = choose(History(workspace, source.name).batches)
    batches = [choice.counted for choice in choices if choice.counted.info.counts.items and choice.counted.run.ended_at]
    recent = []
    for batch in sorted(batches, key=lambda batch: (batch.run.ended_at, batch.run.id), reverse=True):
        recent.append(batch)
        if batch.accepted:
            break
    if not recent or recent[0].version != version:
        return []
    emptied = []
    for field in source.extract.card_fields:
        shares = [batch.info.counts.filled.get(field, 0) / batch.info.counts.items for batch in recent]
        if max(shares) >= 0.5 and shares[0] * 2 < max(shares):
            emptied.append(field)
    return emptied


def mend_advice(workspace: Layout, source_name: str, findings: list[Finding]) -> list[Finding]:
    """For `run` and `status`: a finding that names `mend`, if these look like a redesign and it would find rules."""
    if _SIGNS_OF_A_REDESIGN.isdisjoint(finding.rule for finding in findings):
        return []
    with suppress(Error, WorkerDiedError):
        source = load_source(workspace, source_name)
        has_link_rules = source.fetch and (source.fetch.links or source.fetch.follow)
        if not (source.extract.fields or has_link_rules):
            return []
        # In a worker, since nobody is there to stop a search that takes too long.
        with open_executor(source.limits) as executor:
            keys = executor.submit(_mendable_keys, workspace, source).result()
        if keys:
            problem = f"The site seems to have been redesigned: {', '.join(keys)} stopped working."
            remedy = f"`scrape-cli mend {source_name}` shows rules for the new layout."
            return [Finding("redesign", problem, remedy, source=source_name)]
    return []


def _mendable_keys(workspace: Layout, source: Source) -> list[str]:
    with time_limit(source.limits.page_seconds):
        return [key.rpartition(".")[2] for key in _mended_rules(workspace, source, wait=0, is_quick=True).rules]


def _mended_rules(workspace: Layout, source: Source, wait: float, *, is_quick: bool = False) -> LearnedRules:
    """The mended rules. With `is_quick`, they are checked on the sample of the last good run only."""
    with open_samples(workspace, source) as sampler:
        if not sampler.runs:
            raise UsageError(f"{source.name} has no kept run to learn from. Run `scrape-cli run {source.name}` first.")
        pages = _PagePicker(workspace, source, sampler)
        history = RunHistory(pages.samples(), partial(_stored, workspace, source, pages, wait))
        return mend_rules(source, history) if is_quick else mend_rules(source, history, pages.earlier)


class _PagePicker:
    """Picks the same pages from each run, with some of each kind that the batches know."""

    def __init__(self, workspace: Layout, source: Source, sampler: Sampler) -> None:
        self._workspace = workspace
        self._source = source
        self._sampler = sampler
        self._unusual_urls: dict[int, list[str]] = {}

    def samples(self) -> list[RunSample]:
        """The runs back to the last that a person accepted: what differs before that is meant to."""
        samples = []
        for run in self._sampler.runs:
            samples.append(RunSample(f"{run.started_at:%Y-%m-%d}", partial(self._load, run)))
            if run.batch and run.batch.accepted:
                break
        return samples

    def earlier(self, first: int) -> Iterator[Page]:
        """The different pages of the runs from that number back, up to a limit. The unusual ones come first."""
        runs = list(enumerate(self._sampler.runs))[first:]
        runs = runs[:: -(-len(runs) // _MOST_RUNS_CHECKED)] if runs else []
        queues = [_first(self._unusual(number), self._sampler.with_items(run)) for number, run in runs]
        seen: set[object] = set()
        size = 0
        for capture in (each for turn in zip_longest(*queues) for each in turn if each):
            if len(seen) >= _MOST_PAGES_CHECKED or size >= _MOST_BYTES_CHECKED:
                return
            page = None if identity(capture) in seen else self._sampler.read(capture)
            if page:
                seen.add(identity(capture))
                size += len(page.body)
                yield page

    @cached_property
    def urls(self) -> list[str]:
        """The pages to look at in every run that has them."""
        runs = self._sampler.runs
        newest = next(filter(None, map(self._sampler.with_items, runs)), [])
        kept = {capture.url for capture in newest}
        numbers = [number for number in (0, 1, 2, 4, 8, 16) if number < len(runs)] if len(kept) > _ITEM_PAGES else []
        unusual = Counter(url for number in numbers for url in self._unusual(number) if url in kept)
        usual = [capture.url for capture in newest[:_ITEM_PAGES]]
        return list(dict.fromkeys([*usual, *list(unusual)[:_UNUSUAL_PAGES]]))

    def _load(self, run: KeptRun) -> tuple[list[Page], list[Page]]:
        sampler = self._sampler
        items = sampler.pages(_first(self.urls, sampler.with_items(run)), max(len(self.urls), _ITEM_PAGES))
        fetch = self._source.fetch
        has_link_rules = fetch and (fetch.links or fetch.follow)
        return items, sampler.pages(sampler.with_links(run), _LIST_PAGES) if has_link_rules else []

    def _unusual(self, number: int) -> list[str]:
        """A few pages for each way in which a run's rows are filled: which fields, by which rules, true or false."""
        batch = self._sampler.runs[number].batch
        if batch and number not in self._unusual_urls:
            fields = batch.info.schema.fields
            truths = [name(field) for field, spec in fields.items() if spec.type == "boolean"]
            kinds = commas(["outcome", "branches::VARCHAR", "map_keys(errors)", *truths])
            select = f"""SELECT list_sort(list(DISTINCT url))[:{literal(_OF_EACH_KIND)}] FROM {rows_of(batch)}
                         GROUP BY {kinds} ORDER BY count(*), 1 LIMIT 100"""
            with suppress(Error), in_memory(self._workspace) as db:
                self._unusual_urls[number] = [url for urls in column(db, select) for url in urls]
        return self._unusual_urls.get(number, [])


def _first(urls: list[str], captures: list[Capture]) -> list[Capture]:
    """The captures, with those of these URLs first."""
    places = {url: place for place, url in enumerate(urls)}
    return sorted(captures, key=lambda capture: places.get(capture.url, len(urls)))


def _stored(workspace: Layout, source: Source, pages: _PagePicker, wait: float) -> list[SeenItem]:
    items = stored_items(workspace, source.name, source.schema.table, pages.urls, wait)
    return [SeenItem(url, None, values) for url, values in items]
