"""`learn`: rules from a file of examples."""

from contextlib import suppress
from itertools import islice
from pathlib import Path

from scrapeledger.commands.learning.edit import RuleEdit, edit_source
from scrapeledger.commands.learning.examples import ExampleLine, read_examples
from scrapeledger.commands.learning.samples import Sampler, open_samples
from scrapeledger.config.source import Source
from scrapeledger.errors import Error, UsageError
from scrapeledger.extract.product_rows import ProductRows
from scrapeledger.extract.rows import SOURCE_ID
from scrapeledger.extract.rule_rows import ItemFinder
from scrapeledger.learn.examples import Example, learn_rules
from scrapeledger.learn.results import RuleEvidence
from scrapeledger.page.page import Page, PageLimitError
from scrapeledger.results import Finding
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

_OTHER_PAGES = 20
_RUNS_SEARCHED = 7


def learn(workspace: Layout, source: Source, path: Path, reporter: Reporter, *, write: bool) -> RuleEdit:
    """Find rules for the examples in the file at `path`, and try them on the source's newest run."""
    if source.extract.python:
        raise source.mistake("extract.python", "`learn` writes rules, and this source has a Python extractor instead")
    lines = read_examples(path, source, reporter)
    with open_samples(workspace, source) as sampler:
        pages = _pages_of(lines, path, source, sampler, reporter)
        captures = next(filter(None, map(sampler.with_items, sampler.runs)), [])
        shown = {page.url for page in pages.values()}
        others = sampler.pages((each for each in captures if each.url not in shown), _OTHER_PAGES)
    examples = [Example(pages[line.url], line.values, f"{path.name}: line {line.number}") for line in lines]
    learned = learn_rules(source, examples, others, reader_works=_reader_works(source, [*pages.values(), *others]))
    for evidence in learned.evidence:
        if evidence.problem or evidence.disagreeing:
            reporter.warn(_finding(source, evidence))
    return edit_source(workspace, source, learned, reporter.result.findings, write=write)


def _reader_works(source: Source, pages: list[Page]) -> bool:
    """Whether the source takes its keys from the product reader, and that finds an item on any of these pages."""
    if SOURCE_ID in source.extract.fields or "price_cents" not in source.schema.fields:
        return False
    reader = ProductRows(source, ItemFinder(source) if source.extract.items else None)
    for page in pages:
        with suppress(ValueError, PageLimitError):
            if any(row.values.get(SOURCE_ID) for row in reader.rows(page)):
                return True
    return False


def _pages_of(
    lines: list[ExampleLine], path: Path, source: Source, sampler: Sampler, reporter: Reporter
) -> dict[str, Page]:
    """Each example's page: its newest capture, or else as it is now."""
    from scrapeledger.fetch.crawl import fetch_pages, stored_url

    stored = {}
    for line in lines:
        try:
            stored[line.url] = stored_url(line.url)
        except UsageError as error:
            raise UsageError(f"{path}: line {line.number}: {error}") from None
    found: dict[str, Page] = {}
    for run in islice(sampler.runs, _RUNS_SEARCHED):
        missing = {url for pair in stored.items() if pair[1] not in found for url in pair}
        for capture in sampler.captures(run) if missing else []:
            for url in missing & {capture.url, capture.requested_url}:
                page = sampler.read(capture)
                if page:
                    found[stored.get(url, url)] = page
    to_fetch = {url: written for written, url in stored.items() if url not in found}
    if to_fetch:
        reporter.note(f"Fetching {len(to_fetch):,} of the examples' pages, since no recent run has them.")
        for url, page in zip(to_fetch, fetch_pages(list(to_fetch.values()), source), strict=True):
            if not 200 <= page.status < 300:
                raise Error(f"{url} answered with status {page.status}. Correct its line in {path}, or remove it.")
            page.limits, page.encoding = source.limits, source.extract.encoding
            found[url] = page
    return {written: found[url] for written, url in stored.items()}


def _finding(source: Source, evidence: RuleEvidence) -> Finding:
    if evidence.problem:
        problem = f"{evidence.key} has no new rule: {evidence.problem}."
        remedy = "Check the examples against the pages as they were captured, or write the rule yourself."
        return Finding("rule not found", problem, remedy, evidence.field, source.name)
    problem = f"The rule for {evidence.key} gives only {evidence.agreeing:,} of {evidence.known:,} examples."
    return Finding("examples disagree", problem, "Check the others.", evidence.field, source.name)
