"""Putting rules into a source file's text, with its comments and layout kept."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
import tomlkit
from tomlkit.items import AoT, Array, InlineTable, Table

from scrapeledger.config.source import Rule, Rules

_WIDEST_LINE = 110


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
    texts = [_inline(rule).as_string() for rule in new]
    if isinstance(written, InlineTable) and old[0] in new:
        texts[new.index(old[0])] = written.as_string()
    value = texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"
    if len(texts) > 1 and len(f"{name} = {value}") > _WIDEST_LINE and not isinstance(table, InlineTable):
        value = "[\n" + "".join(f"    {each},\n" for each in texts) + "]"
    table[name] = tomlkit.value(value)


def _unnamed(rule: Rule) -> Rule:
    return msgspec.structs.replace(rule, name=None)


def _inline(rule: Rule) -> Any:
    return tomlkit.value(_text(msgspec.to_builtins(rule)))


def _as_table(rule: Rule) -> Table:
    table = tomlkit.table()
    for key, value in msgspec.to_builtins(rule).items():
        table[key] = tomlkit.value(_text(value))
    return table


def _text(value: Any) -> str:
    if isinstance(value, dict):
        pairs = (f"{tomlkit.key(key).as_string()} = {_text(member)}" for key, member in value.items())
        return f"{{ {', '.join(pairs)} }}"
    if isinstance(value, str):
        reads_better_literal = value.isprintable() and "'" not in value and ('"' in value or "\\" in value)
        return tomlkit.string(value, literal=reads_better_literal).as_string()
    return str(tomlkit.item(value).as_string())
