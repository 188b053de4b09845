"""A proposal: a source file in the making, with the pages on which to check it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scrapeledger.commands.init.cards import ProductCard
from scrapeledger.commands.init.schemas import schema_text
from scrapeledger.config.editing import SettingLine, toml_value
from scrapeledger.config.schema import Schema
from scrapeledger.config.source import Source
from scrapeledger.extract.rows import Row
from scrapeledger.page.page import Page
from scrapeledger.showing import counted
from scrapeledger.workspace.files import read_text
from scrapeledger.workspace.layout import Layout


@dataclass(frozen=True)
class Coverage:
    """How many items a source is expected to give."""

    count: int | None = None
    """How many were seen. None stands for the items of the sample."""
    claimed: int | None = None
    """What the site says it has."""
    goes_on: bool = False
    """The source leads to more pages than were looked at."""
    is_estimate: bool = False

    @property
    def is_short(self) -> bool:
        """Whether the site claims more than the source can reach."""
        return not self.goes_on and (self.claimed or 0) > (self.count or 0)

    def __str__(self) -> str:
        if self.claimed:
            share = f"{self.count:,} of " if self.is_short else ""
            return f"{share}the {counted(self.claimed, 'item')} that the site claims"
        items = counted(self.count or 0, "item")
        if self.goes_on:
            return f"{items} or more"
        return f"about {items}" if self.is_estimate else items


@dataclass
class Proposal:
    """A source file in the making, by its tables."""

    kind: str
    """What the page is, such as "a product page". Like a comment, it is never text from the page."""
    fetch: list[SettingLine] = field(default_factory=list)
    extract: list[SettingLine] = field(default_factory=list)
    fields: list[SettingLine] = field(default_factory=list)
    start_key: str = "urls"
    sample: list[Page] = field(default_factory=list)
    """Pages that the source would read, each of which should give items."""
    cards: list[ProductCard] = field(default_factory=list)
    """The rows of the start page's main list, all of which `items` or `links` should take."""
    items: list[Row] = field(default_factory=list)
    """What it reads from the sample, once it has been checked."""
    coverage: Coverage = Coverage()
    problems: list[str] = field(default_factory=list)
    """What is wrong with it, each with what to do. With any, it does not pass."""
    schema: Schema | None = None
    """A new one, for items that are not products."""
    page_size: tuple[str, int] | None = None
    """A parameter for the start URL, which makes the list's pages longer."""

    def files(self, workspace: Layout, blank: Source, url: str, to_do: Sequence[str] = ()) -> dict[Path, str]:
        """The schema's file and the source's, for a source that starts at `url` and is named like the `blank` one."""
        schema = self.schema or blank.schema
        return {
            workspace.schema_file(schema.name): schema_text(schema) if self.schema else read_text(blank.schema_path),
            workspace.source_file(blank.name): self._text(blank.name, schema, url, to_do),
        }

    def _text(self, name: str, schema: Schema, url: str, to_do: Sequence[str]) -> str:
        lines = [f"# Made by `scrape-cli init` from {self.kind}. After an edit, check it with `scrape-cli try {name}`."]
        lines += [f"# To do: {''.join(filter(str.isprintable, task))}" for task in to_do]
        lines.append(_line(SettingLine("schema", schema.name, f"the fields are in schema/{schema.name}.toml")))
        fields = [line for line in self.fields if line.key == "source_id" or line.key in schema.fields]
        if self.page_size:
            url += f"{'&' if '?' in url else '?'}{self.page_size[0]}={self.page_size[1]}"
        fetch = [SettingLine(self.start_key, [url]), *self.fetch]
        fetch.append(SettingLine("delay", 1.0, "seconds between requests"))
        for title, settings in (("fetch", fetch), ("extract", self.extract), ("extract.fields", fields)):
            if settings:
                is_used = any(setting.active for setting in settings) or title == "extract"
                lines += ["", f"{'' if is_used else '# '}[{title}]", *map(_line, settings)]
        if not self.fields:
            lines += ["", "# With no [extract.fields], the built-in reader takes each product from its page."]
        return "\n".join(lines) + "\n"


def _line(setting: SettingLine) -> str:
    if isinstance(setting.value, tuple) and len(setting.value) > 1:
        comment = f"  # {setting.comment}" if setting.comment else ""
        return f"{setting.key} = [{comment}\n" + "".join(f"    {toml_value(rule)},\n" for rule in setting.value) + "]"
    line = f"{'' if setting.active else '# '}{setting.key} = {toml_value(setting.value)}"
    return f"{line}  # {setting.comment}" if setting.comment else line
