"""Running a crawl and looking at what it wrote, and servers that do not speak proper HTTP."""

import json
import socket
import socketserver
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from fastwarc.warc import ArchiveIterator

from scrapeledger.archive.reader import CaptureReader
from scrapeledger.archive.runs import open_run
from scrapeledger.fetch.crawl import fetch_source
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter

from support.findings import warnings
from support.folders import write_source
from support.site import Answer

LINKS = 'links = { css = "a.item", attr = "href" }\n'
FOLLOW = 'follow = { css = "a.next", attr = "href" }\n'


class Notes(Reporter):
    def __init__(self):
        super().__init__()
        self.notes = []

    def note(self, message):
        self.notes.append(message)


@dataclass
class Crawl:
    workspace: Layout
    path: Path
    reporter: Notes

    def __post_init__(self):
        run = open_run(self.workspace, self.path, Reporter())
        self.captures = list(run.captures())
        self.stopped = run.stopped

    def __getitem__(self, ending):
        (capture,) = (capture for capture in self.captures if capture.requested_url.endswith(ending))
        return capture

    def body(self, ending):
        with CaptureReader(self.workspace, max_body_bytes=10**9) as reader:
            return reader.read(self[ending]).body

    @property
    def records(self):
        records = ArchiveIterator(str(self.path), parse_http=False)
        return [(dict(record.headers.items()), record.reader.read()) for record in records]

    @property
    def everything(self):
        """All that was stored or said."""
        return repr([self.records, self.reporter.notes, warnings(self.reporter)])


def source_for(workspace, urls, more="", name="shop"):
    """No delay and no retries, unless `more` sets them."""
    defaults = "".join(f"{key} = 0\n" for key in ("delay", "retries") if f"{key} =" not in more)
    return write_source(workspace, f"[fetch]\nurls = {json.dumps(urls)}\n{defaults}{more}", name)


def crawl(workspace, urls, more="", **options):
    reporter = Notes()
    return Crawl(workspace, fetch_source(workspace, source_for(workspace, urls, more), reporter, **options), reporter)


def links(*hrefs, kind="item"):
    return "<html>" + "".join(f'<a class="{kind}" href="{href}">link</a>' for href in hrefs)


def redirect(location, status=302):
    return Answer(status=status, headers={"Location": location})


def closed_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def socket_server(handle, address="127.0.0.1"):
    """Calls `handle` with each connection, and gives the port."""

    class Server(socketserver.ThreadingTCPServer):
        daemon_threads = True

        def finish_request(self, connection, _):
            handle(connection)

        def handle_error(self, *_):
            pass  # Clients hang up on purpose.

    with Server((address, 0), None) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


@contextmanager
def raw_site(answer):
    """A site with no robots.txt, where `answer` writes to the socket for any other request. Gives its URL."""

    def handle(connection):
        if b"/robots.txt" in connection.recv(65536):
            connection.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        else:
            answer(connection)

    with socket_server(handle) as port:
        yield f"http://127.0.0.1:{port}"
