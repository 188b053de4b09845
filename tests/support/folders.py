"""Filling a workspace: source files, and archives as another crawler writes them."""

import gzip
import io
from datetime import UTC, datetime, timedelta
from uuid import uuid4

import xlsxwriter

from scrapeledger.config.source import load_source

from support.site import Answer

FIRST_DAY = datetime(2026, 3, 1, 6, tzinfo=UTC)


def on_day(number):
    return FIRST_DAY + timedelta(days=number)


def write(workspace, name, content):
    path = workspace.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(*rows):
    """The bytes of an .xlsx file."""
    with xlsxwriter.Workbook(file := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    return file.getvalue()


def write_source(workspace, text, name="shop"):
    write(workspace, f"sources/{name}.toml", text)
    return load_source(workspace, name)


def response_record(url, moment, answer):
    answer = Answer.of(answer)
    lines = [f"HTTP/1.1 {answer.status} Status", *(f"{name}: {value}" for name, value in answer.headers.items())]
    message = "\r\n".join([*lines, "", ""]).encode() + answer.body
    fields = {
        "WARC-Type": "response",
        "WARC-Target-URI": url,
        "WARC-Date": moment.strftime("%Y-%m-%dT%H:%M:%SZ"),
        "WARC-Record-ID": f"<{uuid4().urn}>",
        "Content-Type": "application/http;msgtype=response",
        "Content-Length": len(message),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    return f"WARC/1.1\r\n{head}\r\n".encode() + message + b"\r\n\r\n"


def write_archive(workspace, moment, answers, source="shop"):
    """One run at `moment`. `answers` maps each URL to HTML or an `Answer`."""
    records = [gzip.compress(response_record(url, moment, answer)) for url, answer in answers.items()]
    return write(workspace, f"captures/{source}/{moment:%Y-%m-%d-%H%M%S}.warc.gz", b"".join(records))
