import gzip

import pytest

from scrapeledger.page import markup
from scrapeledger.page.page import Page


def page(body, content_type="text/csv", encoding="utf-8"):
    return Page("https://shop.example/feed", 200, [("Content-Type", content_type)], body.encode(encoding))


@pytest.mark.parametrize("content_type", ["text/csv", "application/octet-stream"])
@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('id,name\nA,"Pan, é"\n', "utf-8"),
        ("id;name\r\n\r\nA;Pan, é\r\n;\r\n", "utf-8-sig"),
        ("id\tname\nA\tPan, é", "utf-16"),
        ("\n id | name \rA|Pan, é|\r", "utf-8"),
        ("sep=;\nid;name\nA;Pan, é\n", "utf-8"),
    ],
)
def test_a_csv_feed_as_programs_write_it(text, encoding, content_type):
    assert page(text, content_type, encoding).json() == [{"id": "A", "name": "Pan, é"}]


def test_a_csv_feed_may_be_empty():
    assert page("id,name\n").json() == []


@pytest.mark.parametrize("text", ["", "Unavailable", "<p>a,b\n1,2", "id,id\n1,2", 'id,name\nA,"Pan\nB,Pot\n'])
def test_what_is_not_a_sound_feed_is_refused(text):
    with pytest.raises(ValueError, match="the body is"):
        page(text).json()


def test_inch_marks_in_a_tab_separated_feed_are_text():
    assert page('id\tname\nA\t"Big" 12" pan\nB\tPot').json()[1] == {"id": "B", "name": "Pot"}


def test_a_feed_may_be_a_gzip_file():
    feed = Page("https://shop.example/feed.csv.gz", 200, [], gzip.compress(b"id\nA\n"))
    assert feed.json() == [{"id": "A"}]


def test_xml_entities_are_not_expanded(tmp_path):
    (tmp_path / "local.txt").write_text("from disk")
    entities = f'<!ENTITY a "grown"><!ENTITY b SYSTEM "{(tmp_path / "local.txt").as_uri()}">'
    (node,) = page(f"<!DOCTYPE rss [{entities}]><rss><id>&a;&b;&amp;</id></rss>", "text/xml").css("id")
    assert markup.source_text(node) == "&a;&b;&"


def test_html_that_is_labelled_xml_is_html():
    assert len(page('<?xml version="1.0"?><!DOCTYPE html><html><P>a<br>', "application/xml").css("p")) == 1


@pytest.mark.parametrize(
    ("body", "charset", "text"),
    [
        ("é".encode(), "utf-8", "é"),
        (b"\xef\xbb\xbfa", "utf-8", "a"),
        (b"a\xff", "utf-8", "a\ufffd"),
        (b"\x80", "latin1", "€"),
        ("<p>é".encode(), "", "é"),
        (b"<meta charset=latin1>\xc3\xa9", "", "Ã©"),
        ("<?xml?><p>é".encode("utf-16-le"), "", "é"),
    ],
)
def test_the_tree_holds_the_decoded_text(body, charset, text):
    assert (
        Page("https://shop.example/", 200, [("Content-Type", f"text/html; charset={charset}")], body).html.text()
        == text
    )


def test_the_tree_is_built_without_the_events_that_make_a_long_select_slow():
    html = "<select><button><selectedcontent>As sent</selectedcontent></button><option selected>Red</option></select>"
    assert page(html, "text/html").css("selectedcontent::text") == ["As sent"]


@pytest.mark.parametrize(
    ("css", "texts"),
    [
        ("image:first-of-type", ["1"]),
        ("image:nth-of-type(2)", ["2"]),
        ("id + image", ["1"]),
        ("entry > :not(image):not(id)", ["3", "4"]),
        ("entry:has(> s:price) > image:last-of-type", ["2"]),
        ("s:price", ["3"]),
        ("g-base:size", ["4"]),
        ("image[s|kind=back]", ["2"]),
    ],
)
def test_css_on_xml_goes_by_names_as_written(css, texts):
    entry = '<id>0</id><image>1</image><image s:kind="back">2</image><s:price>3</s:price><g-base:size>4</g-base:size>'
    feed = page(f'<feed xmlns="atom" xmlns:s="s" xmlns:g-base="g"><entry>{entry}</entry></feed>', "text/xml")
    assert [node.text for node in feed.css(css)] == texts
