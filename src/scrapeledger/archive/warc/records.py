"""The syntax of one WARC record."""

import io
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from urllib.parse import quote
from uuid import NAMESPACE_URL, uuid4, uuid5

from scrapeledger.archive.model import Headers

END = b"\r\n\r\n"
HTTP_RESPONSE = "application/http; msgtype=response"
HTTP_REQUEST = "application/http; msgtype=request"


_REGULAR_LINE = re.compile(r"\n([!-9;-~]+):(.*)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")
_STATUS = re.compile(rb"HTTP/\S+ +(\d{3})\b", re.IGNORECASE)
_ARC_LINE = re.compile(rb"([a-zA-Z][\w+.-]*:.*?) (\S+) (\d{12,17}) (\S+)(?: .*)? (\d{1,15})\r?\n")


@dataclass
class Record:
    """All of a record but its payload."""

    offset: int
    head: bytes
    fields: dict[str, str]
    """By lower-case name."""
    http_head: bytes = b""
    payload_digest: str | None = None
    """As declared, else worked out."""
    verified: bool = False
    """A digest that it declares was seen to match."""

    @property
    def type(self) -> str:
        return self.fields.get("warc-type", "").lower()

    @property
    def id(self) -> str:
        return self.uri("warc-record-id") or uuid5(NAMESPACE_URL, f"{self.offset} {self.head!r}").urn

    @property
    def url(self) -> str:
        return self.uri("warc-target-uri")

    @property
    def date(self) -> datetime | None:
        return parse_date(self.fields.get("warc-date", ""))

    @property
    def length(self) -> int:
        return int(self.fields["content-length"])

    @property
    def status(self) -> int | None:
        if self.type in ("resource", "conversion"):
            return 200
        return int(line[1]) if (line := _STATUS.match(self.http_head)) else None

    @cached_property
    def headers(self) -> Headers:
        """The HTTP headers, or the content type of a record that is only a document."""
        if self.type in ("resource", "conversion"):
            return [("Content-Type", self.fields["content-type"])] if "content-type" in self.fields else []
        return parse_headers(self.http_head) if self.http_head else []

    def uri(self, name: str) -> str:
        """Some tools put angle brackets around every URI, and some around none."""
        value = self.fields.get(name, "")
        return value[1:-1] if value.startswith("<") and value.endswith(">") else value


def parse_headers(head: bytes) -> Headers:
    """The lines after the first. A regular head is split here, and warcio reads every other."""
    regular = _split_regular(head)
    return _parse_irregular(head) if regular is None else regular


def _parse_irregular(head: bytes) -> Headers:
    """Folded lines, lines with no colon, Latin-1. These are rare, and warcio is slow to import."""
    from warcio.statusandheaders import StatusAndHeadersParser

    return list(StatusAndHeadersParser([], verify=False).parse(io.BytesIO(head)).headers)


def _split_regular(head: bytes) -> Headers | None:
    """Just what warcio would give for UTF-8 in which each line is `Name: value`. None for anything else."""
    try:
        text = head.decode()
    except UnicodeDecodeError:
        return None
    pairs = _REGULAR_LINE.findall(text)
    is_regular = text[:1].isalpha() and text.endswith("\n\r\n") and len(pairs) == text.count("\n") - 2
    return [(name, value.strip()) for name, value in pairs] if is_regular else None


def parse_date(text: str) -> datetime | None:
    try:
        if text.isdigit():
            return datetime.strptime(text[:14].ljust(14, "0"), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def format_date(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def new_id() -> str:
    return f"<{uuid4().urn}>"


def one_line(value: str) -> str:
    """Text from a site, made safe as a header's value."""
    if value.isprintable():
        return value
    return _CONTROL.sub(lambda control: quote(control[0]), value).encode(errors="backslashreplace").decode()


def build_head(fields: Mapping[str, str | None], length: int) -> bytes:
    lines = "".join([f"{name}: {one_line(value)}\r\n" for name, value in fields.items() if value])
    return f"WARC/1.1\r\n{lines}Content-Length: {length}\r\n\r\n".encode()


def head_from_arc(line: bytes) -> bytes | None:
    """The WARC head that says what an ARC record's first line says."""
    if not (found := _ARC_LINE.fullmatch(line)):
        return None
    url, address, stamp, content_type, length = (part.decode(errors="replace") for part in found.groups())
    moment, is_http = parse_date(stamp), url.lower().startswith("http")
    fields = {
        "WARC-Type": "response" if is_http else "metadata",
        "WARC-Record-ID": f"<{uuid5(NAMESPACE_URL, repr(line)).urn}>",
        "WARC-Date": format_date(moment) if moment else stamp,
        "WARC-Target-URI": url.replace(" ", "%20"),
        "WARC-IP-Address": address,
        "Content-Type": HTTP_RESPONSE if is_http else content_type,
    }
    return build_head(fields, int(length))
