import pytest

from support.products import URL, json_ld, offer, product, read

BOX = '<h1>Mug A</h1><p class="price">€9.00</p><button>Add to cart</button>'


@pytest.mark.parametrize(
    ("details", "gtin"),
    [
        ("<table><tr><th>UPC</th><td>036000291452</td></tr></table>", "036000291452"),
        ("<dl hidden><dt>EAN:</dt> <dd>4006381333931</dd></dl>", "4006381333931"),
        ("<ul><li><b>ISBN-13:</b> 978-0-306-40615-7</li></ul>", "9780306406157"),
        ("<table><tr><th>EAN</th><td>4006381333932</td></tr></table>", None),
        ("<table><tr><th>Phone</th><td>4006381333931</td></tr></table>", None),
        ("<p>EAN: 4006381333931</p><p>EAN: 9780306406157</p>", None),
        ('<div class="related"><p>EAN: 4006381333931</p></div>', None),
    ],
)
@pytest.mark.parametrize("markup", [json_ld(product("A", offer(9, availability="InStock"))), ""])
def test_a_gtin_under_its_caption(markup, details, gtin):
    [row] = read(markup, BOX, details)
    assert row.get("gtin") == gtin


def test_a_shown_sku_is_not_the_key():
    [row] = read(BOX, "<p>Артикул: <b>M-100</b></p>")
    assert (row["source_id"], row["sku"]) == (URL, "M-100")


@pytest.mark.parametrize(
    ("lines", "sku"),
    [
        (["Product Code: Product 17"], "Product 17"),
        (["Model: DVD-RPMK", 'Brand: <a href="/acme"><img alt="Acme"></a>'], "DVD-RPMK"),
        (["Model: X100", "SKU: M-100"], "M-100"),
        (["Model: Galaxy"], None),
        (["Model: Series 7"], None),
    ],
)
def test_a_code_or_else_a_model(lines, sku):
    [row] = read(BOX, "<ul>", *(f"<li>{line}</li>" for line in lines), "</ul>")
    assert row.get("sku") == sku
