"""The report as HTML. The templates escape everything, and these filters put values into words."""

import json
import re
from datetime import date
from decimal import Decimal
from functools import partial
from itertools import takewhile
from operator import eq
from urllib.parse import urlsplit

from jinja2 import Environment, PackageLoader, StrictUndefined

from scrapeledger.audit.report import charts
from scrapeledger.audit.report.gather import Report
from scrapeledger.config.schema import Schema
from scrapeledger.showing import byte_size, counted, show_rate, show_time, show_value
from scrapeledger.store.read.listings import Line

LONGEST_TEXT = 160
# Control characters, and the marks that reorder text.
_UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def render(report: Report) -> str:
    environment = Environment(
        loader=PackageLoader("scrapeledger.audit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "bytes": byte_size,
        "counted": counted,
        "day": partial(show_day, usual_year=report.until.year),
        "field_name": field_name,
        "logged": show_logged,
        "number": "{:,}".format,
        "percent": show_percent,
        "rate": show_rate,
        "text": show_text,
        "time": show_time,
        "web_link": web_link,
    }
    environment.globals |= {
        "charts": charts,
        "show_value": show_value,
    }
    return environment.get_template("page.html").render(report=report)


def show_text(text: str) -> str:
    text = _UNSHOWABLE.sub(" ", text)
    return text if len(text) <= LONGEST_TEXT else f"{text[: LONGEST_TEXT - 1]}…"


def show_day(day: date, *, usual_year: int | None) -> str:
    return f"{day.day} {day:%b}" if day.year == usual_year else f"{day.day} {day:%b %Y}"


def show_percent(percent: float) -> str:
    return f"{percent:+,.{1 if abs(percent) >= 0.1 else 3}f}%".replace("-", "−")


def field_name(field: str) -> str:
    """`price_cents` would mislead beside an amount in euros."""
    return field.removesuffix("_cents").replace("_", " ")


def show_logged(line: Line, side: str, schema: Schema) -> str:
    """The `old` or `new` value of a change. Of two long texts, the part where they begin to differ."""
    shown = {each: _show_side(line, each, schema) for each in ("old", "new")}
    alike = sum(takewhile(bool, map(eq, shown["old"], shown["new"])))
    skipped = alike - LONGEST_TEXT // 4
    is_cut = skipped > 0 and max(map(len, shown.values())) > LONGEST_TEXT
    return show_text(f"…{shown[side][skipped:]}" if is_cut else shown[side])


def _show_side(line: Line, side: str, schema: Schema) -> str:
    logged, field = line[f"{side}_value"], line["field"]
    if logged is not None and field in schema.fields and schema.fields[field].type == "json":
        return str(logged)
    value = None if logged is None else json.loads(logged, parse_float=Decimal)
    return show_value(schema, field, value, line[f"{side}_currency"])


def web_link(url: str | None) -> str | None:
    """Only an ordinary web address: none with a password, or with a placeholder for a secret."""
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return None
    is_ordinary = parts.scheme in ("http", "https") and parts.hostname and "@" not in parts.netloc
    return parts.geturl() if is_ordinary and "${" not in parts.geturl() else None
