"""Reading `alerts.toml`: what each alert watches for, and where it is sent. A mistake affects only its own alert."""

import os
import re
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import msgspec

from scrapeledger.config.toml import convert, mistake, read_toml
from scrapeledger.errors import UsageError
from scrapeledger.formats.percent import read_percent

_VARIABLE = re.compile(r"\$\{(\w+)\}", re.ASCII)


class _Switches(msgspec.Struct, frozen=True, kw_only=True):
    lowest: bool = False
    back_in_stock: bool = False
    sold_out: bool = False
    new: bool = False
    delisted: bool = False
    health: bool = False


class Conditions(_Switches, frozen=True, kw_only=True):
    """What an alert watches for, as `docs/alerts.md` describes it."""

    sources: tuple[str, ...] = ()
    items: tuple[str, ...] = ()
    words: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()
    where: str | None = None
    below: Decimal | None = None
    drop: Decimal | None = None
    """The least fall, in percent. 0 is any fall."""
    rise: Decimal | None = None
    undercut: str | None = None
    """The source whose prices are ours."""

    @property
    def names_what_happens(self) -> bool:
        """Whether any condition names an event, such as a price drop. New keys count unless they are listed here."""
        blank = Conditions()
        keys = set(self.__struct_fields__) - {"sources", "items", "words", "where", "undercut", "health"}
        return any(getattr(self, key) != getattr(blank, key) for key in keys)

    @property
    def watches_items(self) -> bool:
        """Whether it reports item changes. With `health` or `undercut`, a filter may only be there to narrow that."""
        if self.undercut:
            return self.names_what_happens
        return bool(self.names_what_happens or self.items or self.words or self.where or not self.health)


@dataclass(frozen=True)
class Alert:
    """One table of the file."""

    name: str
    path: Path
    to: tuple[str, ...]
    """The destinations as they are written, which may be secrets."""
    conditions: Conditions

    def mistake(self, key: str, problem: str) -> UsageError:
        return mistake(self.path, f"{self.name}.{key}", problem)

    def key_of(self, written: str) -> str:
        """A destination's key, such as `to[0]`. Messages use this, since the destination may be a secret."""
        return f"to[{self.to.index(written)}]"

    def url_of(self, written: str) -> str:
        """A destination with its variables filled in."""

        def value_of(found: re.Match[str]) -> str:
            value = os.environ.get(found[1], "").strip()
            if not value:
                problem = f"the environment variable {found[1]} is empty or not set"
                raise self.mistake(self.key_of(written), f"{problem}. Export it, in cron's environment too")
            return value

        return _VARIABLE.sub(value_of, written)


class _AlertTable(_Switches, frozen=True, kw_only=True):
    to: str | list[str]
    source: str | list[str] | None = None
    item: str | int | list[str | int] | None = None
    title: str | None = None
    field: str | list[str] | None = None
    where: str | None = None
    undercut: str | None = None
    below: Decimal | None = None
    drop: bool | str | float = False
    rise: bool | str | float = False


def load_alerts(path: Path) -> dict[str, Alert | UsageError]:
    """Each alert by its name, or else the mistake in it. A file that is not TOML raises."""
    alerts: dict[str, Alert | UsageError] = {}
    for name, table in read_toml(path).items():
        try:
            alerts[name] = _alert(path, name, table)
        except UsageError as error:
            alerts[name] = error
    return alerts


def _alert(path: Path, name: str, written: object) -> Alert:
    if not isinstance(written, dict):
        raise mistake(path, name, "each alert is a table. Put its keys under a name, such as [big-drops]")
    table = convert(written, _AlertTable, path, name)
    for key in ("to", "source", "item", "title", "field", "where", "undercut"):
        texts = _texts(written.get(key))
        if key in written and not (texts and all(texts)):
            raise mistake(path, f"{name}.{key}", "is empty. Give it a value")
    if table.below is not None and not (table.below.is_finite() and abs(table.below) < 10**15):
        raise mistake(path, f"{name}.below", "must be an amount, such as 19.99")
    conditions = Conditions(
        sources=_texts(table.source),
        items=_texts(table.item),
        words=tuple(word.strip(",.;:") or word for word in (table.title or "").split()),
        fields=_texts(table.field),
        where=table.where,
        undercut=table.undercut,
        below=table.below,
        drop=_least_percent(path, f"{name}.drop", table.drop),
        rise=_least_percent(path, f"{name}.rise", table.rise),
        **{key: getattr(table, key) for key in _Switches.__struct_fields__},
    )
    # An alert whose only condition is turned off must not start to report every change.
    turned_off = [key for key, value in written.items() if value is False]
    if turned_off and not (
        conditions.names_what_happens or conditions.health or conditions.where or conditions.undercut
    ):
        problem = "is false, which leaves nothing to watch for. Make it true, or remove the alert"
        raise mistake(path, f"{name}.{turned_off[0]}", problem)
    if conditions.undercut and conditions.where:
        raise mistake(path, f"{name}.where", "does not go with `undercut`. Use `source`, `item` or `title`")
    if conditions == Conditions():
        raise mistake(path, name, 'has no condition. Add one, such as drop = "10%" or health = true')
    return Alert(name, path, _texts(table.to), conditions)


def _texts(value: object) -> tuple[str, ...]:
    """One value or a list of them, each once."""
    if value is None:
        return ()
    values = value if isinstance(value, list) else [value]
    return tuple(dict.fromkeys(str(each).strip() for each in values))


def _least_percent(path: Path, key: str, written: bool | str | float) -> Decimal | None:
    if isinstance(written, bool):
        return Decimal(0) if written else None
    try:
        return read_percent(str(written))
    except ValueError:
        problem = 'write a percentage in quotes, such as "10%" or "2.5%", or true for any change'
        raise mistake(path, key, problem) from None
