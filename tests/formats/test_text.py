import gzip

import pytest

from scrapeledger.formats import text
from scrapeledger.page.page import Page

MENTION = "id,note,name\r\nA,<meta charset=koi8-r>,Crème €\r\n"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_that_mentions_a_charset_is_not_read_by_it(encoding):
    assert text.decode_text(MENTION.encode(encoding)) == MENTION


@pytest.mark.parametrize("content_type", ["text/csv", "text/plain", "text/html", ""])
@pytest.mark.parametrize("body", [MENTION, '[{"note": "<meta charset=koi8-r>", "name": "Crème €"}]'])
def test_nor_is_a_feed(body, content_type):
    page = Page("https://shop.example/", 200, [("Content-Type", content_type)], body.encode())
    assert page.json()[0]["name"] == "Crème €"


def test_the_declared_charset_of_a_feed_counts():
    headers = [("Content-Type", "text/csv; charset=windows-1251")]
    assert Page("https://shop.example/", 200, headers, "id\nЧай".encode("cp1251")).json() == [{"id": "Чай"}]


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_file_reads_the_same_wherever_its_blocks_end(tmp_path, monkeypatch, encoding, pack):
    monkeypatch.setattr(text, "_BLOCK", 16)
    for length in range(40):
        content = "x" * length + "é, crème €\rand more\r"
        (tmp_path / "file").write_bytes(pack(content.encode(encoding)))
        with text.TextFile(tmp_path / "file").open() as file:
            assert file.read() == content
