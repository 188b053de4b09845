"""A source file in the making, and its text."""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

from scrapeledger.page.page import Page


class Setting(NamedTuple):
    key: str
    value: object
    comment: str = ""
    active: bool = True
    """If not, it is written as a comment, for a person to finish."""


@dataclass
class Proposal:
    kind: str
    """What the page is, such as "a product page". Like a comment, it is never text from the page."""
    fetch: list[Setting] = field(default_factory=list)
    extract: list[Setting] = field(default_factory=list)
    fields: list[Setting] = field(default_factory=list)
    start_key: str = "urls"
    start_urls: list[str] = field(default_factory=list)
    """If not the URL that was given."""
    sample: Page | None = None
    """A page that gives rows."""
    to_do: list[str] = field(default_factory=list)

    def text(self, name: str, url: str) -> str:
        lines = [f"# Made by `scrape-cli init` from {self.kind}. After an edit, check it with `scrape-cli try {name}`."]
        lines += [f"# To do: {''.join(filter(str.isprintable, task))}" for task in self.to_do]
        lines.append(_line(Setting("schema", "product", "the fields are in schema/product.toml")))
        fetch = [Setting(self.start_key, self.start_urls or [url]), *self.fetch]
        fetch.append(Setting("delay", 1.0, "seconds between requests"))
        for title, settings in (("fetch", fetch), ("extract", self.extract), ("extract.fields", self.fields)):
            if settings:
                is_used = any(setting.active for setting in settings) or title == "extract"
                lines += ["", f"{'' if is_used else '# '}[{title}]", *map(_line, settings)]
        if not self.fields:
            lines += ["", "# With no [extract.fields], the built-in reader takes each product from its page."]
        return "\n".join(lines) + "\n"


def _line(setting: Setting) -> str:
    line = f"{'' if setting.active else '# '}{setting.key} = {toml_value(setting.value)}"
    return f"{line}  # {setting.comment}" if setting.comment else line


def toml_value(value: object) -> str:
    """Always one line of ASCII or printable text, so that nothing from a page can leave its string."""
    if isinstance(value, dict):
        return (
            "{ " + ", ".join(f"{key} = {toml_value(member)}" for key, member in value.items()) + " }" if value else "{}"
        )
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    if not isinstance(value, str):
        return json.dumps(value)
    if value.isprintable() and "'" not in value and ('"' in value or "\\" in value):
        return f"'{value}'"
    return '"' + "".join(map(_escaped, value)) + '"'


def _escaped(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    if "\ud800" <= character <= "\udfff":
        return "\ufffd"
    return character if character.isprintable() else f"\\U{ord(character):08x}"
