import json
from datetime import UTC, datetime

import pytest

from scrapeledger.errors import UsageError
from scrapeledger.learn.examples import Example, learn_rules

from support.learning import column, page, source, written

BY_URL = {"source_id": {"url": True}}


def taught(template, name, examples, kind=None):
    """Six item pages, of which the first few are examples. Gives the field's rules, and what they read."""
    pages = [page(template(n), f"/p/{n}") for n in range(6)]
    given = [Example(pages[n], {name: value}) for n, value in enumerate(examples)]
    learned = learn_rules(source(BY_URL, types=kind and {name: kind}), given, pages[len(given) :])
    return written(learned).get(name), column(learned.source, name, *pages)


@pytest.mark.parametrize(
    ("markup", "rule"),
    [
        ('<p class="css-1x9f3k" itemprop="brand">{}</p>', {"css": '[itemprop="brand"]'}),
        ('<p class="sc-bdVaJa _3fK9a mt-4 text-sm maker">{}</p>', {"css": ".maker"}),
        ('<p class="css-1x9f3k" data-testid="maker">{}</p>', {"css": '[data-testid="maker"]'}),
        ('<p class="Card_maker__3fK9a">{}</p>', {"css": '[class*="Card_maker__"]'}),
        ("<dl><dt>Size<dd>L<dt>Made by<dd class=sc-bdVaJa>{}</dl>", {"css": 'dt:lexbor-contains("Made by") + dd'}),
        ('<meta property="og:brand" content="{}">', {"css": 'meta[property="og:brand"]', "attr": "content"}),
        ('<p class="byline">Made by {}, since 1920</p>', {"css": ".byline", "regex": "by (.+?),"}),
        ('<script>var shop = {{"item": {{"brand": "{}"}}}};</script>', {"css": "script", "after": "shop =", "json": "item.brand"}),  # noqa: E501
    ],
)  # fmt: skip
def test_a_rule_goes_by_what_lasts(markup, rule):
    brands = ["Acme", "Bolt & Co", "Crane", "Dune Works", "Elm", "Fir"]
    found, read = taught(lambda n: "<p>Hello</p>" + markup.format(brands[n]), "brand", brands[:2])
    assert (found, read) == ([rule], brands)


def test_json_ld_is_read_from_the_product_and_not_the_shop():
    def template(n):
        things = [{"@type": "Organization", "name": "Shop"}, {"@type": "Product", "name": f"Pan {n}"}]
        return "".join(f'<script type="application/ld+json">{json.dumps(each)}</script>' for each in things)

    rules, read = taught(template, "title", ["Pan 0", "Pan 1"])
    assert read == [f"Pan {n}" for n in range(6)]
    graph = json.dumps({"@graph": [{"@type": "WebSite", "name": "Shop"}, {"@type": "Product", "name": "Pot"}]})
    moved = page(f'<script type="application/ld+json">{graph}</script>')
    assert column(source(BY_URL | {"title": rules}), "title", moved) == ["Pot"]


@pytest.mark.parametrize("examples", [["$1,299.00", "$1,300.00"], ["1299", "1300"], [129900, 130000]])
@pytest.mark.parametrize("markup", ['<b class="p">${:,}.00</b>', """<div data-item='{{"cents": {}00}}'></div>"""])
def test_money_in_any_notation(examples, markup):
    read = taught(lambda n: markup.format(1299 + n), "price_cents", examples)[1]
    assert read == [129900 + 100 * n for n in range(6)]


def test_a_sale_gets_a_rule_of_its_own_and_the_struck_price_is_never_read():
    def template(n):
        price = f'<span class="usual">${n + 20}.00</span>'
        return f'<del>{price}</del> <ins class="offer">${n + 10}.50</ins>' if n % 2 else price

    assert taught(template, "price_cents", ["20", "11.50"])[1] == [2000, 1150, 2200, 1350, 2400, 1550]


def test_dates_get_their_format():
    rules, read = taught(
        lambda n: f"<p class=d>Posted {n + 12}/03/2026</p>", "at", ["12/03/2026", "13/03/2026"], "timestamp"
    )
    assert rules[0]["format"] == "%d/%m/%Y"
    assert read == [datetime(2026, 3, n + 12, tzinfo=UTC) for n in range(6)]


def test_a_date_that_could_mean_two_days_is_refused():
    with pytest.raises(UsageError, match="the day or the month"):
        taught(lambda n: "<p>01/02/2026</p>", "at", ["01/02/2026"], "timestamp")


@pytest.mark.parametrize(
    ("there", "gone"),
    [
        ('<button class="buy">Add to cart</button>', ""),
        ('<button class="buy">Add to cart</button>', '<button class="buy" disabled>Add to cart</button>'),
        ("", '<p class="flag">Sold out</p>'),
        ('<p class="s">In stock</p>', '<p class="s">Out of stock</p>'),
    ],
)
def test_booleans(there, gone):
    read = taught(lambda n: f"<h1>Pan</h1>{gone if n % 2 else there}", "in_stock", ["yes", "Sold out"])[1]
    assert read == [True, False] * 3


def test_an_element_that_agrees_with_booleans_by_chance_is_no_rule():
    assert taught(lambda n: "<p class=new>New</p>" * (n == 0), "in_stock", [True, False])[0] is None


def test_a_list_of_values():
    read = taught(lambda n: f"<a class=tag>a{n}</a><a class=tag>b</a>", "tags", [["a0", "b"]], "json")[1]
    assert read[5] == '["a5","b"]'


def test_one_example_finds_a_tables_rows_and_their_key():
    rows = "".join(f'<tr><td><a href="/case/{n}">Case {n}</a><td>Court {n % 3}' for n in range(12))
    cases = page(f"<nav><a href=/>Home</a></nav><table><tr><th>Name<th>Court{rows}</table>")
    empty = source(types={"name": "text", "court": "text"})
    learned = learn_rules(empty, [Example(cases, {"name": "Case 1", "court": "Court 1"})]).source
    assert column(learned, "source_id", cases) == [f"/case/{n}" for n in range(12)]
    assert column(learned, "court", cases) == [f"Court {n % 3}" for n in range(12)]


def test_cards_in_rows_without_the_recommended_ones():
    def cards(numbers):
        card = '<div class="tile{1}" data-id="{0}"><h3>Pan {0}</h3><b>£{0}.50</b></div>'
        return "".join(card.format(n, " first" * (n % 3 == 0)) for n in numbers)

    grid = "".join(f'<div class="row">{cards(range(n, n + 3))}</div>' for n in (3, 6, 9))
    shop = page(f'<div id="grid">{grid}</div><aside class="related">{cards([20, 21])}</aside>')
    learned = learn_rules(source(), [Example(shop, {"title": "Pan 3", "price_cents": "£3.50", "currency": "GBP"})])
    assert column(learned.source, "source_id", shop) == [str(n) for n in range(3, 12)]
    assert column(learned.source, "price_cents", shop) == [n * 100 + 50 for n in range(3, 12)]
    assert set(column(learned.source, "currency", shop)) == {"GBP"}


def test_a_json_body_with_variants():
    def variants(n):
        return [{"id": n * 10 + size, "cents": 1000 + n * 100 + size} for size in (1, 2)]

    feed = page({"data": {"products": [{"name": f"Pan {n}", "variants": variants(n)} for n in range(1, 4)]}})
    examples = [
        Example(feed, {"title": "Pan 1", "price_cents": "11.02"}),
        Example(feed, {"title": "Pan 2", "price_cents": "12.01"}),
    ]
    assert written(learn_rules(source(), examples)) == {
        "items": [{"json": "data.products", "each": {"json": "variants"}}],
        "title": [{"json": "name", "from": "parent"}],
        "price_cents": [{"json": "cents", "scale": 0.01}],
        "source_id": [{"json": "id"}],
    }


def test_rules_that_are_right_stay_and_a_value_that_is_not_there_is_named():
    kettle = page("<h1>Kettle</h1>")
    learned = learn_rules(
        source(BY_URL | {"title": {"css": "h1"}}), [Example(kettle, {"title": "Kettle", "brand": "Acme"})]
    )
    assert learned.rules == {}
    assert [(each.field, each.outcome) for each in learned.evidence] == [("title", "kept"), ("brand", "not found")]


@pytest.mark.parametrize(
    ("there", "gone"),
    [("In stock", "No longer available"), ("Available", "0 available"), ("Auf Lager", "Nicht auf Lager")],
)
def test_stock_is_read_in_the_words_that_shops_use(there, gone):
    _, read = taught(lambda n: f'<p class="stock">{there if n < 4 else gone}</p>', "in_stock", [there, there])
    assert read == [True] * 4 + [False] * 2


def test_a_label_that_has_only_ever_said_in_stock_is_still_read_by_its_words():
    rules, read = taught(lambda n: '<p class="stock">In stock</p>', "in_stock", ["yes", "yes"])
    assert read == [True] * 6
    assert column(source(BY_URL | {"in_stock": rules}), "in_stock", page('<p class="stock">Sold out</p>')) != [True]


@pytest.mark.parametrize("nothing", ["none", "None"])
def test_an_example_can_say_none(nothing):
    def template(n):
        sale = f'<span class="normal">${n + 30}.00</span> <span class="special">${n + 20}.00</span>'
        return f"<h2>{f'<span>${n + 20}.00</span>' if n % 2 else sale}</h2>"

    assert taught(template, "list_price_cents", ["$30.00", nothing])[1] == [3000, None, 3200, None, 3400, None]


def test_a_capital_none_is_a_text_and_examples_that_all_say_none_give_no_rule():
    assert taught(lambda n: "<p class=nuts>None</p>", "nuts", ["None"], "text")[1] == ["None"] * 6
    assert taught(lambda n: "<p class=nuts>None</p>", "nuts", ["none"], "text")[0] is None


def test_a_key_is_not_an_attribute_that_happens_to_match():
    read = taught(lambda n: '<textarea rows="0"></textarea>', "source_id", ["0"])[1]
    assert read == [str(n) for n in range(6)]


def test_a_tables_cell_is_no_caption_for_the_next():
    table = page("<table>" + "".join(f"<tr><td>C{n}<td>Crate number {n}" for n in range(20)) + "</table>")
    learned = learn_rules(source(), [Example(table, {"source_id": "C1", "title": "Crate number 1"})]).source
    assert column(learned, "title", table) == [f"Crate number {n}" for n in range(20)]
