"""The text of one message: all that an alert has to say at one time, short enough for a phone."""

from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from scrapeledger.alerts.fresh import Undercut
from scrapeledger.alerts.inert import inert, inert_finding, link_to
from scrapeledger.alerts.state import FindingKey
from scrapeledger.config.schema import Schema
from scrapeledger.formats.money import show_money
from scrapeledger.results import Finding
from scrapeledger.showing import (
    SITE_MOVE_CAUSES,
    counted,
    own_pages,
    percent,
    shortened,
    show_change,
    show_field,
    show_site_move,
)
from scrapeledger.store.judging import ABSURD_FACTOR
from scrapeledger.store.read.news import ItemNews, Match, Matches, SiteMove

_MOST_LINES = 10
"""The most lines in each part of a message."""
_IN_DOUBT = ", which may be a mistake"
_LONGEST_MESSAGE = 1800
_LONGEST_TITLE, _LONGEST_VALUE, _LONGEST_PROBLEM = 80, 80, 300


@dataclass
class Due:
    """What one alert has yet to send to one destination."""

    schemas: dict[str, Schema] = field(default_factory=dict)
    matches: Matches = field(default_factory=Matches)
    undercuts: list[Undercut] = field(default_factory=list)
    false_undercuts: list[Undercut] = field(default_factory=list)
    """Those that proved wrong, each with the time and the rival's price that were sent."""
    withdrawn: dict[ItemNews, ItemNews | None] = field(default_factory=dict)
    """What was sent and proved wrong, each with its correction if there is one."""
    withdrawn_unnamed: int = 0
    """How many proved wrong of those that a message only counted."""
    restored: list[ItemNews] = field(default_factory=list)
    """What was taken back, and proved right after all."""
    has_forgotten: bool = False
    """More may have been sent than is remembered."""
    begun: list[Finding] = field(default_factory=list)
    own_sites: dict[str, list[str]] = field(default_factory=dict)
    """For the source of each of those, the URLs that its file names."""
    ended: list[FindingKey] = field(default_factory=list)


@dataclass(frozen=True)
class Draft:
    """A message that is ready to send, and how many of the matches it lists by name."""

    title: str
    body: str
    named: int


@dataclass(frozen=True)
class _Part:
    summary: str
    total: int
    lines: list[tuple[str, str | None]]
    """Each with a link or a remedy, which is the first to go where room is short."""


def compose(alert: str, due: Due, has_room_for: Callable[[str, str], bool]) -> Draft | None:
    """The fullest message that there is room for. None if there is nothing to say."""
    parts = [part for part in _parts(due) if part.total]
    if not parts:
        return None
    title = f"{shortened(inert(alert), _LONGEST_VALUE)}: {', '.join(part.summary for part in parts)}"

    def fits(body: str) -> bool:
        return len(body) <= _LONGEST_MESSAGE and has_room_for(title, body)

    for with_details in (True, False):
        for most in range(_MOST_LINES, 0, -1):
            body = "\n\n".join(_text(part, most, with_details) for part in parts)
            if fits(body):
                return Draft(title, body, min(most, due.matches.total))
    body = " ".join(body.split())
    while len(body) > 20 and not fits(body):
        body = shortened(body, len(body) - 5)
    return Draft(title, body, min(1, due.matches.total))


def _text(part: _Part, most: int, with_details: bool) -> str:
    lines = []
    for line, detail in part.lines[:most]:
        lines.append(f"• {line}")
        if detail and with_details:
            lines.append(detail)
    rest = part.total - len(part.lines[:most])
    if rest:
        lines.append(f"… and {rest:,} more")
    return "\n".join(lines)


def _parts(due: Due) -> list[_Part]:
    total, moves = due.matches.total, due.matches.site_moves
    matches = due.matches.biggest[: min(total, _MOST_LINES)]
    withdrawals: list[tuple[str, str | None]] = [(_withdrawal(due, *pair), None) for pair in due.withdrawn.items()]
    withdrawals += [(_false_undercut(row), None) for row in due.false_undercuts]
    withdrawn = len(withdrawals) + due.withdrawn_unnamed
    number = f"{withdrawn:,}"
    if due.withdrawn_unnamed and due.has_forgotten:
        number = f"at least {number}"
    if not withdrawals and withdrawn:
        withdrawals, withdrawn = [(f"Taken back: {number} of the changes that were only counted.", None)], 1
    return [
        _Part(counted(len(due.undercuts), "undercut"), len(due.undercuts), list(map(_undercut, due.undercuts))),
        _Part("most prices moved", len(moves), [(_site_move(move), None) for move in moves]),
        _Part(
            counted(total, "other change" if moves else "change"), total, [_match_line(due, match) for match in matches]
        ),
        _Part(
            f"{len(due.restored):,} right after all", len(due.restored), [_restored(due, news) for news in due.restored]
        ),
        _Part(f"{number} taken back", withdrawn, withdrawals),
        _Part(counted(len(due.begun), "problem"), len(due.begun), [_problem(due, finding) for finding in due.begun]),
        _Part(f"{len(due.ended):,} resolved", len(due.ended), [(_ending(*key), None) for key in due.ended]),
    ]


def _match_line(due: Due, match: Match) -> tuple[str, str | None]:
    news = match.news
    schema = due.schemas[news.table_name]
    if match.percent == 0 and news.old_value:
        line = f"{_item(news)}: {_what(schema, news)}, back to its usual price"
    else:
        currency = news.old_currency if news.old_value else news.currency
        since_was = replace(news, old_value=match.was, old_currency=currency) if match.percent else news
        line = f"{_item(news)}: {_what(schema, since_was)}{_move(match.percent)}"
    if match.price_on_offer:
        line += f" at {inert(show_money(int(match.price_on_offer), match.price_currency))}"
    if match.is_stale and news.new_value and (match.price_on_offer or news.kind == "back"):
        line += " (last known)"
    if match.is_lowest:
        line += ", the lowest yet"
    if match.is_absurd:
        line += _IN_DOUBT
    if match.low_30d:
        line += f", not under its 30-day low of {inert(show_money(int(match.low_30d), news.currency))}"
    if match.is_sold_out:
        line += ", but it is sold out"
    if match.current_value != news.new_value:
        line += ", and has changed again since"
    named = [match.own_page, news.source_id]
    pages = own_pages(named, match.url, is_list=False, is_alone=not match.is_from_list)
    return line, link_to(match.url, pages)


def _move(by_percent: float | None) -> str:
    """A percentage in brackets, to follow a price."""
    if not by_percent:
        return ""
    size = percent(abs(by_percent) / 100)
    sign, word = ("+", "up") if by_percent > 0 else ("-", "down")
    return f" ({sign}{size})" if size[0].isdigit() else f" ({word} {size})"


def _undercut(row: Undercut) -> tuple[str, str | None]:
    ours, theirs = (inert(show_money(row[side], row["currency"])) for side in ("price_cents", "other_price_cents"))
    line = f"{_our_item(row)}: {theirs} at {inert(row['other_source'])}, against our {ours}{_move(row['gap_percent'])}"
    if row["other_price_cents"] * ABSURD_FACTOR < row["price_cents"]:
        line += _IN_DOUBT
    return line, link_to(row["other_url"], [row["other_url"]])


def _false_undercut(row: Undercut) -> str:
    said = f"“{inert(show_money(row['other_price_cents'], row['currency']))} at {inert(row['other_source'])}”"
    return f"Taken back: {_our_item(row)}: {said} on {row['cheaper_since']:%Y-%m-%d} was no undercut."


def _our_item(row: Undercut) -> str:
    return shortened(inert(row["title"] or row["source_id"]), _LONGEST_TITLE)


def _site_move(move: SiteMove) -> str:
    return f"{inert(move.source)}: {show_site_move(move.percent, move.moved, move.priced)}. {SITE_MOVE_CAUSES}"


def _restored(due: Due, news: ItemNews) -> tuple[str, None]:
    what = _what(due.schemas[news.table_name], news)
    return f"Right after all: {_item(news)}: {what} on {news.changed_at:%Y-%m-%d}.", None


def _withdrawal(due: Due, told: ItemNews, instead: ItemNews | None) -> str:
    schema = due.schemas[told.table_name]
    said = f"“{_what(schema, told)}” on {told.changed_at:%Y-%m-%d}"
    if instead:
        return f"Corrected: {_item(told)}: {_what(schema, instead)}, and not {said}."
    return f"Taken back: {_item(told)}: {said} proved wrong."


def _item(news: ItemNews) -> str:
    title = inert(news.title or "") or inert(news.source_id)
    return f"{shortened(title, _LONGEST_TITLE)} ({inert(news.source)})"


def _what(schema: Schema, news: ItemNews) -> str:
    was = now = "none"
    if news.field:
        currencies = news.old_currency, news.currency
        shown = show_change(schema, news.field, news.old_value, news.new_value, currencies, _LONGEST_VALUE)
        was, now = (
            inert(text) if value else "none"
            for text, value in zip(shown, (news.old_value, news.new_value), strict=True)
        )
    if news.kind != "change":
        arrival = "new" if news.kind == "new" else "listed again"
        return f"{arrival}, {_label(news.field)}{now}" if news.new_value else arrival
    match news.field, news.old_value, news.new_value:
        case "listed", _, "false":
            return "delisted"
        case "in_stock", "true", "false":
            return "sold out"
        case "in_stock", "false", "true":
            return "back in stock"
    return f"{_label(news.field)}{was} → {now}"


def _label(name: str | None) -> str:
    """The field's name, to go before its value. The price needs none."""
    if name is None or name == "price_cents":
        return ""
    return f"{show_field(name)} "


def _problem(due: Due, finding: Finding) -> tuple[str, str | None]:
    problem, remedy = inert_finding(finding, due.own_sites.get(finding.source or "", ()))
    return f"{finding.source}: {finding.rule}. {shortened(problem, _LONGEST_PROBLEM)}", remedy


def _ending(source: str, rule: str, name: str) -> str:
    about = f" ({name})" if name else ""
    return f"Resolved: {source}: {rule}{about}."
