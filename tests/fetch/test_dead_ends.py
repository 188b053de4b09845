import pytest

from support.crawling import FOLLOW, LINKS, crawl, links

ITEMS = '[extract]\nitems = { css = ".card" }\n'


def chain(site, content, name=str, length=300):
    site.routes = {f"/{name(n)}": links(f"/{name(n + 1)}", kind="next") + content(n) for n in range(length)}
    site.routes[f"/{name(length)}"] = card("last")
    return [f"{site.url}/{name(0)}"]


def card(name):
    return f'<p class="card">{name}</p>'


def cursor(number):
    return "".join(chr(ord("a") + int(digit)) for digit in str(number))


@pytest.mark.parametrize("tail", ["<p>None", card(2)], ids=["empty", "repeated"])
def test_numbered_pages_that_give_nothing_new_end_the_list(workspace, site, tail):
    urls = chain(site, lambda n: card(n) if n < 3 else tail)
    assert crawl(workspace, urls, FOLLOW + ITEMS).stopped is None and 25 < len(site.paths) < 45


def test_so_do_pages_with_only_the_sidebars_links(workspace, site):
    urls = chain(site, lambda n: links("/offer", f"/p{min(n, 2)}"))
    assert crawl(workspace, urls, FOLLOW + LINKS).stopped is None and len(site.paths) < 45


def test_the_extractor_tells_where_no_rule_does(workspace, site):
    async def keys(page):
        return [node.text() for node in page.css(".card")]

    urls = chain(site, lambda n: card(n) if n < 3 else "")
    assert crawl(workspace, urls, FOLLOW, item_keys=keys).stopped is None and len(site.paths) < 45


def test_a_gap_is_crossed(workspace, site):
    crawl(workspace, chain(site, lambda n: "" if n % 24 else card(n), length=60), FOLLOW + ITEMS)
    assert site.paths[-1] == "/60"


def test_a_long_index_of_lists_is_crawled_whole(workspace, site):
    urls = chain(site, lambda n: links(f"/brand/{n}", kind="next"), length=60)
    site.routes |= {f"/brand/{n}": card(n) for n in range(60)}
    assert crawl(workspace, urls, FOLLOW + ITEMS).stopped is None and set(site.routes) <= set(site.paths)


@pytest.mark.parametrize(("name", "first"), [(cursor, card("A")), (str, "")], ids=["cursors", "no item at all"])
def test_in_doubt_the_run_is_partial_until_empty_matches(workspace, site, name, first):
    urls = chain(site, lambda n: '<p class="none">' if n else first, name)
    assert "`empty` rule" in crawl(workspace, urls, FOLLOW + ITEMS).stopped and len(site.paths) < 120
    assert crawl(workspace, urls, FOLLOW + ITEMS + 'empty = { css = ".none" }').stopped is None


def test_a_mistake_in_items_costs_no_page(workspace, site):
    crawl(workspace, chain(site, card, length=120), FOLLOW + '[extract]\nitems = { css = "p::txt" }')
    assert site.paths[-1] == "/120"
