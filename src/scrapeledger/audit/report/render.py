"""The report as HTML. The templates escape everything, and these filters put values into words."""

from datetime import date, datetime
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from scrapeledger.audit.report import charts, naming
from scrapeledger.audit.report.gather import Report
from scrapeledger.config.schema import Schema
from scrapeledger.formats.money import show_money
from scrapeledger.showing import (
    SITE_MOVE_CAUSES,
    byte_size,
    counted,
    printable,
    shortened,
    show_change,
    show_field,
    show_move,
    show_rate,
    show_site_move,
    show_time,
    show_value,
    web_link,
)
from scrapeledger.store.read.listings import ListLine

_LONGEST_TEXT = 160
_MOST_DAYS = 4


def render(report: Report) -> str:
    """The whole page."""
    batches = {entry.batch.info.id: entry.batch.info for source in report.sources for entry in source.runs}
    environment = Environment(
        loader=PackageLoader("scrapeledger.audit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "bytes": byte_size,
        "code": naming.code,
        "counted": counted,
        "day": partial(_show_day, usual_year=report.until.year),
        "days": partial(_show_days, usual_year=report.until.year),
        "field_name": show_field,
        "label": naming.label,
        "link": partial(naming.link, batches=batches),
        "logged": _show_logged,
        "number": "{:,}".format,
        "percent": lambda percent: show_move(percent).replace("-", "−"),
        "rate": show_rate,
        "text": _show_text,
        "time": show_time,
        "web_link": web_link,
    }
    environment.globals |= {
        "charts": charts,
        "show_money": show_money,
        "show_site_move": show_site_move,
        "show_value": show_value,
        "site_move_causes": SITE_MOVE_CAUSES,
    }
    return environment.get_template("page.html").render(report=report)


def _show_text(text: str) -> str:
    return shortened(printable(text).replace("\n", " "), _LONGEST_TEXT)


def _show_day(day: date, *, usual_year: int | None) -> str:
    return f"{day.day} {day:%b}" if day.year == usual_year else f"{day.day} {day:%b %Y}"


def _show_days(moments: list[datetime], *, usual_year: int) -> str:
    """When some things happened, which are in order: `on 3 Mar and 5 Mar`, or for many days, between which."""
    days = list(dict.fromkeys(_show_day(moment, usual_year=usual_year) for moment in moments))
    if len(days) == 1:
        return f"on {days[0]}"
    if len(days) > _MOST_DAYS:
        return f"from {days[0]} to {days[-1]}"
    return f"on {', '.join(days[:-1])} and {days[-1]}"


def _show_logged(line: ListLine, side: str, schema: Schema) -> str:
    """The `old` or `new` value of a change."""
    currencies = line["old_currency"], line["new_currency"]
    old, new = show_change(schema, line["field"], line["old_value"], line["new_value"], currencies, _LONGEST_TEXT)
    return _show_text(old if side == "old" else new)
