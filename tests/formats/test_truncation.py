import pytest

from scrapeledger.formats.truncation import ends_early


@pytest.mark.parametrize(
    "text",
    [
        "<html><body><div><span>$12",
        "<html><body><div><span>$129.99</span>",
        '<p>One</p><a href="/p/1',
        "<p>One</p><p>$12",
        '<p>One</p><script>var end = "</html>"; var price = 12',
        "<urlset><url><loc>https://shop.example/a</loc></url>",
        '{"id": 1}\n{"id": 2',
        "id,price\nA,10.00\nB,12",
        "id,price\nA,10.00\nB,129.9",
        "id,price\nA,10.00\nB,",
        "id,price,stock\nA,10.00,yes\nB,12.00",
        "id,stock\nA,yes\nB,ye",
        "https://shop.example/p/101\nhttps://shop.example/p/10",
        "https://shop.example/a.html\nhttps://shop.exa",
    ],
)
def test_a_text_that_was_cut(text):
    assert ends_early(text.encode(), "")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "<html><body><div>Never closed</body></html><!-- 12 ms -->",
        "<!doctype html><title>A < B</title><ul><li>One<li>Two</ul><img src=a><p>$129.99",
        '<div title="a > b"><svg><path/></svg></div>',
        '{"id": 1}\n{"id": 2}',
        "id,price\nA,10.00\nB,129.99",
        "id,stock\nA,120\nB,7",
        "id,name\nA,Copper pan\nB,Jug",
        "id,price\nA,10.00\nPrices include tax",
        "https://shop.example/p/9\nhttps://shop.example/p/10",
        "User-agent: *\nDisallow: /cart",
    ],
)
def test_a_whole_text(text):
    assert not ends_early(text.encode(), "")
