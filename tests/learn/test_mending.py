import re

import pytest

from scrapeledger.learn.history import RunHistory, RunSample
from scrapeledger.learn.mending import mend_rules

from support.learning import column, page, source, written

FIELDS = {
    "source_id": {"css": ".sku"},
    "price_cents": {"css": ".price"},
    "in_stock": {"css": "button.add", "exists": True},
    "review_count": {"css": ".reviews"},
}
CARDS = source(FIELDS, items={"css": ".card"})
PRICES = [1000 + 100 * n for n in range(12)]


def shop(price='<b class="price">${}.00</b>', *, count='<u class="reviews">1</u>', button=None, rename=False):
    def card(n):
        shown = price(n) if callable(price) else price.format(n + 10, n + 7)
        buy = '<button class="add">Add</button>' * (n > 2) if button is None else button
        return f'<div class="card"><i class="sku">K{n:02}</i>{shown}{buy}<em>Reviews</em>{count}</div>'

    body = "".join(map(card, range(12)))
    if rename:
        body = re.sub(r'class="(\w+)"', lambda name: f'class="ui-{name[1][::-1]}"', body)
    return page(body)


def mended(*days, rules=CARDS):
    """`days` are pages or lists of them, oldest first."""
    runs = [each if isinstance(each, list) else [each] for each in reversed(days)]
    samples = [RunSample(f"day-{len(runs) - n}", lambda each=each: (each, each)) for n, each in enumerate(runs)]
    return mend_rules(rules, RunHistory(samples), lambda first: [p for n in range(first, len(runs)) for p in runs[n]])


def broken(learned):
    return [each.field or each.key for each in learned.evidence if each.outcome == "not found"]


def test_all_is_found_again_days_after_the_redesign():
    old, new = shop(), shop(rename=True)
    learned = mended(old, old, old, *[new] * 5)
    assert written(learned)["items"] == [{"css": ".card"}, {"name": "day-4", "css": ".ui-drac"}]
    for name in FIELDS:
        assert column(learned.source, name, new) == column(learned.source, name, old) == column(CARDS, name, old)


@pytest.mark.parametrize(
    "today",
    [
        shop(),
        shop('<b class="price">${1}.00</b><b class="faded">${0}.00</b>'),
        shop(lambda n: f'<b class="price">${n + 10}.00</b>' * (n > 2)),
        shop('<b class="price">${1}.00</b><i>Over $5</i><script type="application/json">{{"price": {0}}}</script>'),
        shop(button="<p>Sold out</p><button class=add-wish>Add to wishlist</button>"),
    ],
)
def test_real_changes_are_left_alone(today):
    assert mended(shop(), today).evidence == []


@pytest.mark.parametrize(
    "price",
    [
        "<del>${}.00</del> See basket",
        '<b class="wasPrice">${}.00</b>',
        "<p>Was <b>${}.00</b></p>",
        '<b style="text-decoration: line-through">${}.00</b>',
        '<div class="recently-viewed"><b>${}.00</b></div>',
        '<script type="application/json">{{"compare_at_price": {}}}</script>',
    ],
)
def test_a_price_that_was_only_once_right_is_no_rule(price):
    learned = mended(shop(), shop(price))
    assert (learned.rules, broken(learned)) == ({}, ["price_cents"])


def test_a_sale_on_the_day_of_the_redesign():
    def price(n):
        usual = f'<b class="amount">${n + 10}.00</b>'
        return f'<s>{usual}</s><b class="deal">$9.00</b>' if n == 4 else usual

    assert column(mended(shop(), shop(price)).source, "price_cents", shop(price)) == [*PRICES[:4], 900, *PRICES[5:]]


def test_a_constant_that_agrees_by_chance_is_no_rule():
    learned = mended(shop(), shop(count="<label>Quantity</label><output>1</output>"))
    assert (learned.rules, broken(learned)) == ({}, ["review_count"])


def test_the_new_rule_goes_first_if_the_old_one_finds_something_else():
    new = shop('<p>Postage</p><b class="price">$2.00</b><p>Ours</p><b class="amount">${}.00</b>')
    assert written(mended(shop(), new))["price_cents"] == [
        {"name": "day-2", "css": ".amount"},
        {"name": "0", "css": ".price"},
    ]


def test_a_value_that_was_rightly_absent_stays_so():
    unpriced = shop(lambda n: f'<b class="price">${n + 10}.00</b>' if n else '<b class="amount">$5.00</b>')
    new = shop('<p class="box"><b class="amount">${}.00</b></p>')
    learned = mended(unpriced, shop(), new).source
    assert column(learned, "price_cents", unpriced, new) == [None, *PRICES[1:], *PRICES]


def test_renamed_keys_of_a_feed():
    feed = source({"source_id": {"json": "id"}, "price_cents": {"json": "price"}}, items={"json": "products"})
    old = page({"products": [{"id": f"K{n}", "price": n + 10} for n in range(12)]})
    new = page({"data": [{"code": f"K{n}", "cost": {"was": n + 10, "cents": PRICES[n]}} for n in range(12)]})
    learned = mended(old, new, rules=feed)
    assert written(learned)["price_cents"][1] == {"name": "day-2", "json": "cost.cents", "scale": 0.01}
    assert column(learned.source, "source_id", new) == column(feed, "source_id", old)


def test_links_and_the_way_on():
    def listing(item, onward):
        links = "".join(f'<a class="{item}" href="/p/{n}">Pan</a>' for n in range(6))
        return page(f'<a href="/about">Us</a>{links}<a href="?page=2">2</a><a class="{onward}" href="?page=2">Next</a>')

    crawl = source(links={"css": "a.item"}, follow={"css": "a.next"})
    found = written(mended(listing("item", "next"), listing("tile", "pager-next"), rules=crawl))
    assert (found["links"][1]["css"], found["follow"][1]["css"]) == (".tile", ".pager-next")


def test_links_are_found_under_a_base_element():
    def listing(name):
        return page('<base href="/shop/">' + "".join(f'<a class="{name}" href="p/{n}">Pan</a>' for n in range(6)))

    learned = mended(listing("item"), listing("tile"), rules=source(links={"css": "a.item"}))
    assert written(learned)["links"][1]["css"] == ".tile"


def test_a_sales_rule_that_broke_is_mended_though_the_next_rule_still_reads():
    def price(name):
        return lambda n: (
            f'<s class="price">$50.00</s><b class="{name}">${n + 10}.00</b>' if n < 3 else usual.format(n + 10)
        )

    usual = '<b class="price">${}.00</b>'
    rules = source(FIELDS | {"price_cents": [{"css": ".sale"}, {"css": ".price"}]}, items={"css": ".card"})
    new = shop(price("offer"))
    assert column(mended(shop(price("sale")), new, rules=rules).source, "price_cents", new) == PRICES


def test_an_element_that_every_page_has_does_not_stand_in_for_a_button():
    def item(n, box):
        return page(f'<button class="cart">Cart</button><i class="sku">K{n}</i>{box}', f"/p/{n}")

    rules = source({name: FIELDS[name] for name in ("source_id", "in_stock")})
    days = ([item(n, box) for n in range(6)] for box in ('<button class="add">Add</button>', "<p>Sold out</p>"))
    assert mended(*days, rules=rules).rules == {}


def test_renamed_elements_of_an_xml_feed():
    def feed(item, price):
        items = "".join(f"<{item}><id>K{n}</id><{price}>{n + 10}.00</{price}></{item}>" for n in range(12))
        return page(f'<?xml version="1.0"?><feed>{items}</feed>'.encode())

    rules = source({"source_id": {"css": "id"}, "price_cents": {"css": "price"}}, items={"css": "offer"})
    new = feed("product", "cost")
    assert column(mended(feed("offer", "price"), new, rules=rules).source, "price_cents", new) == PRICES
