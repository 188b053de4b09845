import io
from random import Random

from warcio.statusandheaders import StatusAndHeadersParser

from scrapeledger.archive.warc.records import parse_headers

PIECES = [b"Name", b"x-y", b": ", b":", b" ", b"\t", b"\r\n", b"\n", b"\r", b"\xe9", "é\u2028\xa0".encode(), b"\x0b"]


def test_plain_headers():
    head = b"HTTP/1.1 200 OK\r\nETag:  W/1 \r\nLocation: /caf\xc3\xa9?a=b:c\r\nEmpty:\r\n\r\n"
    assert parse_headers(head) == [("ETag", "W/1"), ("Location", "/café?a=b:c"), ("Empty", "")]


def test_any_head_reads_as_it_does_in_warcio():
    random = Random(1)
    for _ in range(20_000):
        lines = [b"HTTP/1.1 200 OK\r\n", b"A: b\r\n", b"Content-Type: text/html\r\n", b"\r\n"]
        for _ in range(random.randrange(4)):
            line = lines[number := random.randrange(4)]
            at = random.randint(0, len(line))
            lines[number] = line[:at] + random.choice(PIECES) + line[at + random.randrange(3) :]
        head = b"".join(lines)
        assert parse_headers(head) == StatusAndHeadersParser([], verify=False).parse(io.BytesIO(head)).headers, head
