"""The rules that `init` writes for a saved page, on that page and on a later day's."""

import json
from datetime import datetime

import pytest

from scrapeledger.commands.init.checks import check
from scrapeledger.commands.init.new_source import init
from scrapeledger.commands.init.pages import from_list
from scrapeledger.commands.init.site import SitePreview
from scrapeledger.config.source import load_source
from scrapeledger.errors import UsageError
from scrapeledger.extract.extractor import load_extractor
from scrapeledger.page.page import Page
from scrapeledger.page.rules import LinkReader
from scrapeledger.workspace.reporting import Reporter

from support.folders import write

URL = "https://shop.example/list"


def start(workspace, body, examples=None, *, file="saved.html", name="shop", url=URL):
    return init(workspace, name, write(workspace, file, body), url=url, examples=examples)


def read(workspace, body, *fields, at=None):
    rows = load_extractor(workspace, load_source(workspace, "shop")).read(Page(URL, 200, [], body.encode(), at)).rows
    return [tuple(row.values.get(name) for name in fields) for row in rows]


def shop(boxes, *, head="<html>", around="", title="EOS R{}00"):
    cards = "".join(
        f'<li class="tile"><h3><a href="/p/camera_{n}/">{title.format(n)}</a></h3>{box}</li>'
        for n, box in enumerate(boxes, 1)
    )
    return f"{head}<body><h1>Cameras</h1>{around}<ul>{cards}</ul></body></html>"


def price(text):
    return f'<p class="price">{text}</p>'


@pytest.mark.parametrize("title", ["EOS R{}00", "The ${}0 gift card"])
@pytest.mark.parametrize(
    ("later", "cents"),
    [
        (price("<s>£30.00</s> £21.00"), 2100),
        ("<p>Was £30.00</p>" + price("Now £21.00"), 2100),
        (price("From £21.00"), 2100),
        ('<p class="compare" aria-label="Now £21">£21</p><p class="price" aria-label="Was £30">£30</p>', 2100),
        (price("£21<span>99</span>"), 2199),
        ("<p>-30%</p><p>£30.00</p><p>£21.00</p>", 2100),
        ("<p>£30.00</p><p>£21.00</p>", None),
    ],
)
def test_a_later_sale_is_read(workspace, title, later, cents):
    start(workspace, shop([price("£30.00")] * 3, title=title))
    rows = read(workspace, shop([later, price("£30.00")], title=title), "source_id", "price_cents")
    assert rows == [("1", cents), ("2", 3000)]


def test_a_carousel_is_not_the_list(workspace):
    slides = "".join(f'<div class="tile"><a href="/q/{n}">Lens {n}</a>{price("£5.00")}</div>' for n in range(9))
    body = shop([price("£30.00")] * 3, around=f'<div class="carousel">{slides}</div>')
    start(workspace, body)
    assert read(workspace, body, "title") == [("EOS R100",), ("EOS R200",), ("EOS R300",)]


@pytest.mark.parametrize(
    ("amount", "head", "url", "code"),
    [
        ("$5.00", '<html lang="en-AU">', URL, "AUD"),
        ("$5.00", '<html lang="en-US"><script>cart = {"currency": "CAD"}</script>', URL, "CAD"),
        ("50 kr", "<html>", "https://shop.example.dk/list", "DKK"),
        ("50 kr", '<html lang="sv">', URL, "SEK"),
        ("$5.00", '<html lang="en">', URL, None),
    ],
)
def test_a_shared_sign_needs_evidence(workspace, amount, head, url, code):
    new = start(workspace, shop([price(amount)] * 3, head=head), url=url)
    assert {row.fields["currency"].value for row in new.rows} == {code}
    assert ("currency" in new.unfilled) == (code is None) == bool(new.to_do)


def test_a_card_that_loses_its_badge_is_in_stock(workspace):
    badge = price("£3.00") + '<span class="badge">Sold out</span>'
    start(workspace, shop([badge, price("£3.00"), price("£3.00")]))
    assert read(workspace, shop([price("£3.00"), badge]), "in_stock") == [(True,), (False,)]


def test_a_cut_title_is_read_whole(workspace):
    card = '<article class="pod"><h3><a href="/b/{0}" title="Book {0} of the sea">Book {0} of …</a></h3>{1}</article>'
    body = "".join(card.format(n, price("£3.00")) for n in range(3))
    start(workspace, body)
    assert read(workspace, body, "title")[0] == ("Book 0 of the sea",)


@pytest.mark.parametrize(
    ("around", "is_written"),
    [
        ("<p>3 results</p>", True),
        ("<p>7 products</p>", False),
        ('<p><b>8</b> results - showing 1 to 3</p><a href="?page=2">next</a>', True),
        ('<p>80 products</p><p class="pager">Page 1 of 2 <a href="?page=2">next</a></p>', False),
        ('<p class="cart">3 items</p>', False),
    ],
)
def test_total_is_written_if_it_counts_the_cards(workspace, around, is_written):
    start(workspace, shop([price("£3.00")] * 3, around=around))
    assert bool(load_source(workspace, "shop").extract.total) == is_written


def test_no_title_passes_for_the_next_page(workspace):
    onward = '<a href="?page=2">next</a>'
    start(workspace, shop([price("£3.00")] * 3, around=onward))
    source = load_source(workspace, "shop")
    later = Page(URL, 200, [], shop([price("£3.00")], around=onward, title="The next big thing").encode())
    assert LinkReader(source, "fetch.follow", source.fetch.follow).read(later) == [URL + "?page=2"]


FLATS = [
    {"ref": f"F{n}", "street": f"{n} Mill Lane", "rooms": n + 0.5 * (n == 3), "rent": f"£{n}50"} for n in (1, 2, 3)
]
CELLS = [[f"{value:g}" if key == "rooms" else value for key, value in flat.items()] for flat in FLATS]


@pytest.mark.parametrize(
    ("file", "body"),
    [
        ("a.html", "<table>" + "".join(f"<tr><td>{'<td>'.join(cells)}</tr>" for cells in CELLS) + "</table>"),
        ("a.json", json.dumps({"data": FLATS})),
        ("a.json", json.dumps({"columns": list(FLATS[0]), "rows": CELLS})),
        ("a.csv", "\n".join(",".join(cells) for cells in [FLATS[0], *CELLS])),
        (
            "a.xml",
            '<?xml version="1.0"?><flats>'
            + "".join('<flat id="{}"><at>{}</at><rooms>{}</rooms><rent>{}</rent></flat>'.format(*c) for c in CELLS)
            + "</flats>",
        ),
    ],
    ids=["table", "json", "rows", "csv", "xml"],
)
def test_examples_give_a_schema_and_rules(workspace, file, body):
    new = start(workspace, body, {"Street": "2 Mill Lane", "rooms": "2", "rent": "£250"}, file=file)
    types = {name: field.type for name, field in new.schema.fields.items()}
    assert types == {"street": "text", "rooms": "decimal", "rent": "money", "currency": "text"}
    rows = [[row.fields[name].value for name in types] for row in new.rows]
    assert rows == [
        ["1 Mill Lane", 1, 15000, "GBP"],
        ["2 Mill Lane", 2, 25000, "GBP"],
        ["3 Mill Lane", 3.5, 35000, "GBP"],
    ]


def test_examples_on_one_items_page_avoid_our_names(workspace):
    body = '<h1>Spring fair</h1><p class="by">Town hall</p><time>2026-03-04</time><p class="zip">01234</p>'
    new = start(
        workspace,
        body,
        {"title": "Spring fair", "source": "Town hall", "on": "2026-03-04", "area": "01234"},
        name="runs",
    )
    assert new.schema.table == "runs_items"
    types = {name: field.type for name, field in new.schema.fields.items()}
    assert types == {"title": "text", "item_source": "text", "on": "timestamp", "area": "text"}
    assert [row.fields["source_id"].value for row in new.rows] == [URL]


def test_examples_of_a_product_keep_its_schema(workspace):
    start(workspace, shop([price(f"£{n}.00") for n in (5, 6, 7)]), {"title": "EOS R200", "price": "£6.00"})
    later = shop([price("<s>£5.00</s> £4.00")])
    assert read(workspace, later, "source_id", "title", "price_cents", "currency") == [("1", "EOS R100", 400, "GBP")]


def test_a_value_that_is_not_there_names_the_nearest(workspace):
    with pytest.raises(UsageError, match="nearest text is 'EOS R200'"):
        start(workspace, shop([price("£3.00")] * 3), {"name": "EOS R-200"})
    assert not workspace.source_file("shop").exists()


@pytest.mark.parametrize("rows", [[{"id": 1, "dog": "Rex", "age": 4}], [[1, "Rex", 4]]])
def test_datasette_needs_no_examples(workspace, rows):
    body = json.dumps({"ok": True, "next": "1", "columns": ["id", "dog", "age"], "rows": rows})
    start(workspace, body, file="dogs.json")
    assert read(workspace, body, "source_id", "dog", "age") == [("1", "Rex", 4)]
    assert load_source(workspace, "shop").fetch.pages.param == "_next"


@pytest.mark.parametrize(("code", "digits", "stored"), [("USD", 2, 1800), ("USD", 0, 180000), ("JPY", 0, 1800)])
def test_woocommerce_counts_in_its_own_minor_unit(workspace, code, digits, stored):
    prices = {"price": "1800", "regular_price": "1800", "currency_code": code, "currency_minor_unit": digits}
    body = json.dumps([{"id": 1, "name": "Mug", "prices": prices}])
    start(workspace, body, file="products.json")
    assert read(workspace, body, "price_cents", "list_price_cents", "currency") == [(stored, None, code)]


def table_of(columns, rows, kind):
    if kind == "json":
        return json.dumps({"columns": columns, "rows": rows})
    if kind == "csv":
        return "".join(",".join(map(str, row)) + "\n" for row in [columns, *rows])
    lines = [
        f'<tr><td><a href="/p/{key}">{title}</a></td><td class="price">£{cost}</td>'
        + "".join(f"<td>{cell}</td>" for cell in rest)
        for key, title, cost, *rest in rows
    ]
    return f"<table><thead><tr>{''.join(f'<th>{name}</th>' for name in columns[1:])}<tbody>{''.join(lines)}</table>"


@pytest.mark.parametrize("kind", ["json", "csv", "html"])
@pytest.mark.parametrize(("name", "yes", "no"), [("in_stock", 1, 0), ("Available", "Yes", "No"), ("Stock", 12, 0)])
def test_a_stock_column_is_read_and_a_new_column_does_not_take_its_place(workspace, kind, name, yes, no):
    rows = [[1, "Steel kettle", "12.50"], [2, "Iron wok", "8.25"], [3, "Oak board", "9.75"]]
    columns = ["id", "title", "price"]
    start(workspace, table_of([*columns, name], [[*row, yes] for row in rows], kind), file=f"saved.{kind}")
    later = [[*row, 0, stock] for row, stock in zip(rows, [yes, no, yes], strict=True)]
    body = table_of([*columns, "returns", name], later, kind)
    assert read(workspace, body, "price_cents", "in_stock") == [(1250, True), (825, False), (975, True)]


def test_a_data_table_is_read_by_its_headings(workspace):
    def table(headings, more=""):
        rows = "".join(
            f'<tr><td><a href="/products/{n}">{n}</a></td>{more}<td>{title}</td><td>{price}</td><td>GBP</td></tr>'
            for n, (title, price) in enumerate([("Steel kettle", 51.95), ("Iron wok", 8.5), ("Oak board", 9.0)], 1)
        )
        return f"<table><thead><tr>{''.join(f'<th>{each}</th>' for each in headings)}</tr></thead>{rows}</table>"

    assert start(workspace, table(["id", "title", "price", "currency"])).ok
    later = table(["id", "weight", "title", "price", "currency"], "<td>1.25</td>")
    assert read(workspace, later, "title", "price_cents", "currency")[:2] == [
        ("Steel kettle", 5195, "GBP"),
        ("Iron wok", 850, "GBP"),
    ]


@pytest.mark.parametrize("tag", ["del", "s"])
def test_a_price_struck_out_within_the_new_one_is_the_list_price(workspace, tag):
    start(workspace, shop([price("£30.00")] * 3))
    later = shop([price(f"<{tag}>£30.00</{tag}> £21.00"), price("£30.00")])
    assert read(workspace, later, "price_cents", "list_price_cents") == [(2100, 3000), (3000, None)]


def test_every_row_of_a_striped_list_is_taken(workspace):
    rows = (
        f'<div class="{("dark", "light")[n % 2]}row"><a href="/p/{n}">Lamp {n}</a><b>£5.00</b></div>' for n in range(6)
    )
    new = start(workspace, f"<div><h1>Lamps</h1></div>{''.join(rows)}")
    assert (len(new.rows), new.ok) == (6, True)


def test_a_selector_that_misses_rows_does_not_pass(workspace):
    rows = "".join(f'<p><a href="/p/{n}">Lamp {n}</a><b>£5.00</b></p>' for n in range(4))
    site = SitePreview(workspace, "shop", URL, {}, Reporter(), Page(URL, 200, [], rows.encode()))
    proposal = next(from_list(site))
    assert check(site, proposal).problems == []
    proposal.extract[0] = proposal.extract[0]._replace(value={"css": "p:nth-child(odd)"})
    assert "items misses 2 of the list's 4 rows. Correct its selector." in check(site, proposal).problems


def test_a_featured_card_is_a_row_too(workspace):
    featured = (
        '<li class="big tile"><div><div><a href="/p/camera_9/"><h2>EOS R9</h2></a></div><em>£90.00</em></div></li>'
    )
    body = shop([price("£30.00")] * 4).replace("<ul>", f"<ul>{featured}").replace('"tile"', '"small tile"')
    assert len(start(workspace, body).rows) == 5


def test_a_cards_only_price_is_learned_where_the_reader_passes_it_over(workspace):
    new = start(workspace, shop([f'<p class="original-price">£{n}.00</p>' for n in (5, 6, 7)]))
    assert [row.fields["price_cents"].value for row in new.rows] == [500, 600, 700]


def test_a_brand_in_the_heading_is_not_the_title(workspace):
    names = ["Steel kettle", "Iron wok", "Oak board"]
    card = '<li><h3>Acme</h3><a href="/p/{}"><p class="what">{}</p></a><b>£5.00</b></li>'
    new = start(workspace, "".join(card.format(name.lower().replace(" ", "-"), name) for name in names))
    assert ([row.fields["title"].value for row in new.rows], new.ok) == (names, True)


def test_a_product_among_its_own_companions_is_no_list(workspace):
    page = f"<h1>EOS R100</h1>{price('£30.00')}<button>Add to cart</button><h2>Often bought together</h2>"
    assert start(workspace, shop([price("£30.00")] * 3).replace("<h1>Cameras</h1>", page)).kind == "a product page"


def test_a_rule_that_reads_too_few_of_the_rows_does_not_pass(workspace):
    rows = "".join(
        f'<li><a href="/j/{n}">Job {n}</a><p>{"Remote 1" if n else "Based in York"}</p></li>' for n in range(9)
    )
    unread = start(workspace, rows, {"title": "Job 0", "town": "York"})
    assert unread.problems == ["town is read for 1 of 9 items. Fill in town."]


@pytest.mark.parametrize(
    ("column", "values", "is_key"),
    [
        ("F_OUTAGE_ID", [7, 8, 9], True),
        ("ref", ["AB-1", "AB-2", "CD-1"], True),
        ("serial", [2378901, 2378902, 2378907], True),
        ("customers", [12, 340, 7], False),
        ("paid", [10.5, 11.25, 3.0], False),
    ],
)
def test_the_key_is_a_column_that_names_its_row(workspace, column, values, is_key):
    new = start(workspace, json.dumps([{"city": "Napa", column: value} for value in values]), file="a.json")
    assert [row.fields["source_id"].value for row in new.rows] == list(map(str, values)) * is_key
    assert new.ok == is_key


def test_an_age_is_kept_but_not_tracked(workspace):
    jobs = [{"id": n, "role": f"Baker {n}", "posted": age} for n, age in enumerate(["Today", "3 days ago", "2w ago"])]
    schema = start(workspace, json.dumps(jobs), file="a.json").schema
    assert {name: field.track for name, field in schema.fields.items()} == {"role": True, "posted": False}


def test_woocommerces_names_and_its_products_with_no_price(workspace):
    def feed(price, digits=2, **more):
        prices = {"price": price, "regular_price": price, "currency_code": "USD", "currency_minor_unit": digits}
        return json.dumps([{"id": 1, "name": "Salt &#038; pepper", "prices": prices, **more}])

    start(workspace, feed("1999"), file="products.json")
    assert read(workspace, feed("1999"), "title", "price_cents") == [("Salt & pepper", 1999)]
    assert read(workspace, feed("20", digits=0), "price_cents") == [(2000,)]
    assert read(workspace, feed("0", is_purchasable=False), "price_cents") == [(None,)]
    assert read(workspace, feed("0", is_purchasable=True), "price_cents") == [(0,)]


@pytest.mark.parametrize(
    ("dates", "at", "prices"),
    [
        ("", "2026-01-01T00:00Z", (6000, 10000)),
        ("2026-03-02T00:00-0800/2026-03-04T23:59-0800", "2026-03-02T07:59Z", (10000, None)),
        ("2026-03-02T00:00-0800/2026-03-04T23:59-0800", "2026-03-02T08:00Z", (6000, 10000)),
        ("2026-03-02/2026-03-04", "2026-03-04T23:00Z", (6000, 10000)),
        ("2026-03-02/2026-03-04", "2026-03-05T00:00Z", (10000, None)),
        ("until Easter", "2026-03-05T00:00Z", (None, None)),
    ],
)
@pytest.mark.parametrize(
    "form", ["<rss {}><item>{}</item></rss>", '<feed xmlns="urn:atom" {}><entry>{}</entry></feed>']
)
def test_a_merchants_sale_counts_within_its_dates(workspace, form, dates, at, prices):
    item = (
        "<g:id>A</g:id><title>Pan</title><g:shipping><g:price>4.95 GBP</g:price></g:shipping>"
        "<g:price>100.00 USD</g:price><g:availability>out of stock</g:availability>"
        "<g:sale_price>60.00 USD</g:sale_price>"
        f"<g:sale_price_effective_date>{dates}</g:sale_price_effective_date>"
    )
    body = form.format('xmlns:g="urn:g"', item)
    start(workspace, body, file="feed.xml")
    fields = "title", "currency", "in_stock", "price_cents", "list_price_cents"
    assert read(workspace, body, *fields, at=datetime.fromisoformat(at)) == [("Pan", "USD", False, *prices)]


def issues(first_cell=""):
    rows = "".join(
        f'<tr class="issue">{first_cell}<td class="subject"><a href="/issues/{n}">Fault {n}</a></td>'
        f'<td class="handled_by"><a class="user" href="/users/{n % 2}">{["Ops", "Support"][n % 2]}</a></td></tr>'
        for n in range(5, 0, -1)
    )
    return f"<html><body><table>{rows}</table></body></html>"


def test_a_rule_goes_by_the_cell_so_that_a_new_column_changes_nothing(workspace):
    start(workspace, issues(), {"subject": "Fault 5", "assignee": "Support"})
    with_author = issues('<td class="author"><a class="user" href="/users/9">Sales</a></td>')
    assert read(workspace, with_author, "source_id", "assignee")[:2] == [("/issues/5", "Support"), ("/issues/4", "Ops")]


@pytest.mark.parametrize(("numbers", "key"), [((63, 62, 40, 39), "63"), ((1, 2, 3, 4), "/2026/park-news/")])
def test_a_record_number_is_a_better_key_than_a_link_unless_it_counts_the_rows(workspace, numbers, key):
    posts = "".join(
        f'<article class="post post-{number}"><h2><a href="/2026/{topic}-news/">News of the {topic}</a></h2></article>'
        for number, topic in zip(numbers, ("park", "school", "clinic", "harbour"), strict=True)
    )
    page = f"<html><body><main>{posts}</main></body></html>"
    start(workspace, page, {"title": "News of the park"})
    assert read(workspace, page, "source_id")[0] == (key,)


def test_a_nested_object_is_read_by_its_label(workspace):
    posts = [
        {"id": n, "title": {"rendered": f"Q&amp;A {n}"}, "status": {"id": 1, "name": "Open"}, "place": {"x": n}}
        for n in range(3)
    ]
    start(workspace, json.dumps(posts), file="saved.json")
    assert read(workspace, json.dumps(posts), "title", "status", "place")[0] == ("Q&A 0", "Open", '{"x":0}')


JOBS = ["Baker", "Editor", "Welder", "Nurse", "Driver", "Chef", "Teacher", "Plumber"]


def table(*rows):
    headings, *others = rows
    body = "".join("<tr><td>" + "<td>".join(row) for row in others)
    return f"<html><body><h1>Clubs</h1><table><tr><th>{'<th>'.join(headings)}{body}</table>"


def test_a_table_is_read_by_its_headings_and_they_are_no_item(workspace):
    rows = [[name, f"{120 + n}"] for n, name in enumerate(JOBS)]
    start(workspace, table(["Name", "Members"], *rows), {"name": "Baker", "members": "120"})
    later = table(["Name", "Last year", "Members"], ["Baker", "7", "125"])
    assert read(workspace, later, "source_id", "members") == [("Baker", 125)]


def test_a_very_long_table_is_read_whole(workspace):
    body = table(["Name", "Members"], *([f"Club {n}", f"{100 + n}"] for n in range(4100)))
    start(workspace, body, {"name": "Club 3", "members": "103"})
    assert len(read(workspace, body, "source_id")) == 4100


def jobs(*cards):
    return "<html><body><h1>Jobs</h1>" + "".join(f"<div class=job>{card}</div>" for card in cards)


def job(n, badge="", more=""):
    return f'<h2><a href="/job/{n}">{JOBS[n]}</a>{badge}</h2><ul><li>Town {n}<li>£2{n},000</ul><p>Apply{more}</p>'


def test_a_rule_leaves_out_a_badge_and_the_rest_of_the_card(workspace):
    badge = " <span class=badge>New</span>"
    start(workspace, jobs(*(job(n, badge * (n < 2)) for n in range(8))), {"title": "Nurse", "pay": "£23,000"})
    assert read(workspace, jobs(job(0, badge, " for a £500 bonus")), "title", "pay") == [("Baker", 2_000_000)]


def test_a_feed_reads_a_sale_price_that_was_empty_at_first(workspace):
    feed = "Item No,title,price,sale_price\n1001,Kettle,20.00 EUR,{}\n1002,Jug,9.50 EUR,\n"
    start(workspace, feed.format(""), file="feed.csv")
    rows = read(workspace, feed.format("15.00 EUR"), "source_id", "price_cents", "currency")
    assert rows == [("1001", 1500, "EUR"), ("1002", 950, "EUR")]


def test_a_measure_that_is_whole_at_first_may_have_a_fraction(workspace):
    start(workspace, json.dumps([{"id": n, "hours": 30 + n} for n in range(3)]), file="feed.json")
    assert read(workspace, '[{"id": 1, "hours": 37.5}]', "hours") == [(37.5,)]


def test_a_news_title_is_unescaped(workspace):
    feed = "<rss><channel><item><guid>1</guid><title><![CDATA[Ann&#8217;s &amp; co]]></title></item></channel></rss>"
    start(workspace, feed, file="feed.xml")
    assert read(workspace, feed, "title") == [("Ann\u2019s & co",)]
