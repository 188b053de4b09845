import pytest

from support.products import json_ld, offer, product, read

BUY = "<button>Add to basket</button>"
DISABLED = "<button disabled>Add to basket</button>"
OTHER = '<article><a href="/p/bowl"><img src="b.jpg"></a><p class="availability">{}</p>{}</article>'


@pytest.mark.parametrize(
    ("inner", "in_stock"),
    [
        (f'<p class="instock availability"><i></i> In stock (3 available)</p>{BUY}', True),
        ('<p class="outofstock availability">Unavailable</p><p>Get an alert when it is back in stock.</p>', False),
        ("<form><button>Notify me</button></form>", False),
        (BUY, True),
        (DISABLED, False),
        ('<a class="btn disabled">In den Warenkorb</a>', False),
        ('<button class="disabled:opacity-50">Add to cart</button>', True),
        ("<button disabled>Sold out</button>", False),
        (f'<form><select name="size"><option>Choose</select>{DISABLED}</form>', None),
        (f'<form><select name="qty"><option>1</select>{DISABLED}</form>', False),
        (f"<p>In stock</p>{DISABLED}", True),
        (f'<p class="stock">Out of stock</p>{BUY}', False),
        (f'<ul><li>Brand: <a href="/acme">Acme</a><li>Availability: Out Of Stock</ul>{BUY}', False),
        (f'<p id="availability">This product is no longer in stock</p><p class="unvisible">{BUY}</p>', False),
        (f'<span class="badge">Sold out</span>{BUY}', None),
        (f'<p class="stock"><b hidden>Out of stock</b><b>In stock</b></p>{BUY}', True),
        (f'<ul class="sizes"><li>Sold out</li></ul><p>Not available in stores</p>{BUY}', True),
        (f"<p>Нет в наличии</p>{OTHER.format('In stock', BUY)}", False),
        (f"<p>在庫あり</p>{OTHER.format('Sold out', DISABLED)}", True),
        ("<p>Nicht auf Lager</p>", False),
        ("<p>SOLD</p>", False),
        ("<p><b>12</b> Sold</p>", None),
        ("<dl><dt>Sold<dd>per metre</dl>", None),
        ("<ul><li>Colour chart: not available</li><li>Manual not available</li></ul>", None),
        ("<p>Back in stock soon</p>", None),
        (OTHER.format("In stock", BUY), None),
    ],
)
@pytest.mark.parametrize("markup", [json_ld(product("A", offer(9))), ""])
def test_stock_as_shown(markup, inner, in_stock):
    rows = read(markup, f'<div><h1>Mug A</h1><p class="price">€9.00</p>{inner}</div>') or [{}]
    assert rows[0].get("in_stock") is in_stock


def test_markup_wins():
    [row] = read(json_ld(product("A", offer(9, availability="InStock"))), f"<h1>Mug A</h1>{DISABLED}")
    assert row["in_stock"] is True
