"""Archives for tests: ours through the writer, and other tools' by hand."""

import io
import random
from uuid import uuid4

from scrapeledger.archive.model import Exchange, PageNote, Role, UnreadableCaptureError
from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import open_run
from scrapeledger.archive.writer import ArchiveWriter
from scrapeledger.workspace.reporting import Reporter

from support.folders import on_day

SHOP = "https://shop.example"
_TEMPLATE = "".join(f"<li>{number:x}</li>" for number in random.Random(0).sample(range(10**9), 1500))


def shop_page(name):
    return f"<html>{_TEMPLATE}<h1>{name}</h1></html>".encode()


def shop_pages(count):
    return {f"/p/{number}": shop_page(number) for number in range(count)}


def exchange(path, body=b"", day=0, status=200, headers=(), **more):
    return Exchange(
        url=SHOP + path,
        started_at=on_day(day),
        request_head=b"GET / HTTP/1.1\r\nHost: shop.example\r\n\r\n",
        status=status,
        headers=[(b"Content-Type", b"text/html"), *headers],
        body=io.BytesIO(body) if isinstance(body, bytes) else body,
        **{"reason": "OK"} | more,
    )


def note(path, role=Role.ITEM, **more):
    return PageNote(role, path, SHOP + path, **more)


def start(workspace, day=0, compression="zstd"):
    return ArchiveWriter.create(workspace, "shop", started_at=on_day(day), compression=compression)


def crawl(workspace, pages, day=0, compression="zstd", headers=()):
    writer = start(workspace, day, compression)
    for path, body in pages.items():
        writer.write(exchange(path, body, day, headers=headers), note(path))
    return writer.finish(ended_at=on_day(day), stopped=None)


def listed(workspace, path):
    run = open_run(workspace, path, Reporter())
    return run, list(run.captures())


def reader_of(workspace, limit=1 << 26):
    return CaptureReader(workspace, max_body_bytes=limit)


def bodies(workspace, path):
    """Each page's body by its path, or None where it cannot be read."""
    found = {}
    with reader_of(workspace) as reader:
        for capture in listed(workspace, path)[1]:
            try:
                found[capture.url.removeprefix(SHOP)] = reader.read(capture).body
            except UnreadableCaptureError:
                found[capture.url.removeprefix(SHOP)] = None
    return found


def record(kind, path, block, day=0, **fields):
    """A record from another tool. `Refers_To="x"` gives the field `WARC-Refers-To: x`."""
    known = {"Type": kind, "Record_ID": f"<{uuid4().urn}>", "Date": f"{on_day(day):%Y-%m-%dT%H:%M:%SZ}"}
    named = known | {"Target_URI": SHOP + path} | fields
    head = "".join(f"WARC-{name.replace('_', '-')}: {value}\r\n" for name, value in named.items())
    return f"WARC/1.0\r\n{head}Content-Length: {len(block)}\r\n\r\n".encode() + block + b"\r\n\r\n"


def response(path, body=b"", day=0, status=200, headers="Content-Type: text/html", kind="response", **fields):
    return record(kind, path, f"HTTP/1.1 {status} X\r\n{headers}\r\n\r\n".encode() + body, day, **fields)
