"""Putting rules into a source file's text, with its comments and layout kept."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import tomlkit
from tomlkit.items import AoT, Array, InlineTable, Item, Table

from scrapeledger.config.source import Rule, Rules

_WIDEST_LINE = 110


class SettingLine(NamedTuple):
    """One line of a source file."""

    key: str
    value: object
    comment: str = ""
    active: bool = True
    """If not, it is written as a comment, for a person to finish."""


def with_rules_written(
    text: str, before: Mapping[str, Rules], after: Mapping[str, Rules], *, reader: str | None = None
) -> str:
    """The file's text, with the rules `after` in place of those `before` under keys such as `extract.items`.

    `reader` is added to `[extract]`, unless that names one.
    """
    line_end = next(iter(re.findall(r"\r\n|\r|\n", text)), "\n")
    document = tomlkit.parse(re.sub(r"\r\n?", "\n", text))
    for key, rules in after.items():
        *path, name = key.split(".")
        table: Any = document
        for step in path:
            if step not in table:
                is_inline = isinstance(table, InlineTable)
                table[step] = tomlkit.inline_table() if is_inline else tomlkit.table()
            table = table[step]
        _write(table, name, before[key], rules)
    if reader:
        document["extract"].setdefault("reader", reader)
    return tomlkit.dumps(document).replace("\n", line_end)


def _write(table: Any, name: str, old: Rules, new: Rules) -> None:
    written = table.get(name)
    places = [number for number, rule in enumerate(new) if _unnamed(rule) in map(_unnamed, old)]
    if isinstance(written, Table) and not written.is_super_table() and places:
        # Under a header of its own, which may have comments, the rule becomes the first of a list of tables.
        written.display_name = None
        table[name] = written = AoT([written])
    is_spread_out = isinstance(written, AoT) or (isinstance(written, Array) and "\n" in written.as_string())
    if is_spread_out and len(places) == len(old):
        # The list is added to in place, since it may have comments between its rules.
        for entry, place in zip(written, places, strict=True):
            if new[place].name and "name" not in entry:
                entry["name"] = new[place].name
        for number, rule in enumerate(new):
            if number not in places:
                written.insert(number, _as_table(rule) if isinstance(written, AoT) else _inline(rule))
        return
    texts = [toml_value(rule) for rule in new]
    if isinstance(written, InlineTable) and old[0] in new:
        texts[new.index(old[0])] = written.as_string()
    value = texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"
    if len(texts) > 1 and len(f"{name} = {value}") > _WIDEST_LINE and not isinstance(table, InlineTable):
        value = "[\n" + "".join(f"    {each},\n" for each in texts) + "]"
    table[name] = item = tomlkit.value(value)
    comments = _comments_in(written)
    if comments:
        item.comment(" ".join(comments))


def _unnamed(rule: Rule) -> Rule:
    return msgspec.structs.replace(rule, name=None)


def _comments_in(written: object) -> list[str]:
    """The comments of a rule whose keys each have a line, as in `title.css = "h1"`."""
    values = written.values() if isinstance(written, Mapping) and not isinstance(written, InlineTable) else []
    return [value.trivia.comment for value in values if isinstance(value, Item) and value.trivia.comment]


def _inline(rule: Rule) -> Any:
    return tomlkit.value(toml_value(rule))


def _as_table(rule: Rule) -> Table:
    table = tomlkit.table()
    for key, value in msgspec.to_builtins(rule).items():
        table[key] = tomlkit.value(toml_value(value))
    return table


def toml_value(value: object) -> str:
    """A rule or a setting's value, on one line of printable text, so that nothing from a page can leave its string."""
    if isinstance(value, tuple):
        (value,) = value
    if isinstance(value, Rule):
        value = msgspec.to_builtins(value)
    if isinstance(value, dict):
        members = ", ".join(f"{_toml_key(key)} = {toml_value(member)}" for key, member in value.items())
        return f"{{ {members} }}" if value else "{}"
    if isinstance(value, list):
        return f"[{', '.join(map(toml_value, value))}]"
    if not isinstance(value, str):
        return str(tomlkit.item(value).as_string())
    if value.isprintable() and "'" not in value and ('"' in value or "\\" in value):
        return f"'{value}'"
    return '"' + "".join(map(_escaped, value)) + '"'


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[\w-]+", key, re.ASCII) else toml_value(key)


def _escaped(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    if "\ud800" <= character <= "\udfff":
        return "\ufffd"
    return character if character.isprintable() else f"\\U{ord(character):08x}"
