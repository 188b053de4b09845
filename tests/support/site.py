"""A site on loopback."""

import json
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Answer:
    body: bytes | str = b""
    status: int = 200
    headers: dict = field(default_factory=dict)

    @classmethod
    def json(cls, value):
        return cls(json.dumps(value), headers={"Content-Type": "application/json"})

    @classmethod
    def of(cls, value):
        """An answer in full, from one or from the text of an HTML page."""
        given = value if isinstance(value, cls) else cls(value)
        body = given.body.encode() if isinstance(given.body, str) else given.body
        return cls(body, given.status, {"Content-Type": "text/html; charset=utf-8"} | given.headers)


@dataclass
class Visit:
    method: str
    path: str
    headers: object
    body: bytes
    at: float


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        visit = Visit(self.command, self.path, self.headers, sent, time.monotonic())
        self.server.visits.append(visit)
        route = self.server.routes.get(self.path, Answer("No such page", 404))
        answer = Answer.of(route(visit) if callable(route) else route)
        self.send_response(answer.status)
        for header in ({"Content-Length": len(answer.body)} | answer.headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(answer.body)

    do_GET = do_POST = serve

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    """`routes` maps a path to HTML, an `Answer`, or a function from a `Visit` to either."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.routes, self.visits = {}, []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        pass  # Tests hang up on purpose.

    @property
    def paths(self):
        return [visit.path for visit in self.visits]
