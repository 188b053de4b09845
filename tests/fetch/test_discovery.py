import itertools
import json

import pytest

from support.crawling import LINKS, crawl, links
from support.site import Answer

COUNT = 'pages = { param = "page" }\n'


async def card_keys(page):
    return [card.text() for card in page.css(".card")]


def test_a_count_goes_on_until_a_page_is_empty(workspace, site):
    site.routes = {f"/?q=a&at={at}": f'<p class="card">{at}' if at < 40 else "<p>None" for at in range(0, 100, 20)}
    more = 'pages = { param = "at", from = 0, step = 20 }'
    done = crawl(workspace, [f"{site.url}/?at=60&q=a"], more, item_keys=card_keys)
    assert site.paths[1:] == ["/?q=a&at=0", "/?q=a&at=20", "/?q=a&at=40"] and done.stopped is None


def test_a_404_ends_a_count_but_not_on_its_first_page(workspace, site):
    site.routes = {"/a?page=1": links("/p")}
    done = crawl(workspace, [f"{site.url}/a", f"{site.url}/b"], COUNT + LINKS)
    assert done["/a?page=2"].ends_count and not done["/b?page=1"].ends_count
    assert done.stopped == f'{site.url}/b?page=1: status 404 (the page says "No such page")'


@pytest.mark.parametrize(
    ("last", "sound"),
    [({"rows": []}, True), ({"error": "busy", "details": []}, False), ({"rows": [{"link": "/q"}]}, False)],
)
def test_an_empty_json_list_of_links_is_sound_and_an_error_is_not(workspace, site, last, sound):
    site.routes = {"/?page=1": Answer.json({"rows": [{"url": "/p"}]}), "/?page=2": Answer.json(last)}
    assert crawl(workspace, [site.url], COUNT + 'links = { json = "rows[].url" }')["page=2"].gave_links is sound


@pytest.mark.parametrize("more", [LINKS, '[extract]\nitems = { css = ".card" }'])
def test_a_site_that_ignores_the_counter_makes_the_run_partial(workspace, site, more):
    tokens = itertools.count()
    for number in range(9):
        site.routes[f"/?page={number}"] = lambda _: f'{links("/p")}<p class="card">A<input value="{next(tokens)}">'
    done = crawl(workspace, [site.url], COUNT + more, item_keys=card_keys)
    assert "page=2: it repeats" in done.stopped and "/?page=3" not in site.paths


def test_a_cursor_in_a_post_body(workspace, site):
    following = {None: "c 2", "c 2": 3, 3: None}

    def answer(visit):
        after = json.loads(visit.body)["variables"].get("after")
        return Answer.json({"rows": [after], "next": following[after]})

    site.routes["/api"] = answer
    more = 'body = { query = "q", variables = { first = 1 } }\npages = { body = "variables.after", json = "next" }'
    done = crawl(workspace, [f"{site.url}/api"], more)
    assert json.loads(site.visits[-1].body) == {"query": "q", "variables": {"first": 1, "after": 3}}
    assert site.visits[-1].headers["Content-Type"] == "application/json"
    assert len(done.captures) == 3 and done.stopped is None


def test_a_cursor_that_comes_round_makes_the_run_partial(workspace, site):
    routes = {"/": "a+b=", "/?c=a%2Bb%3D": "z", "/?c=z": "a+b="}
    site.routes = {path: Answer.json({"rows": [path], "next": cursor}) for path, cursor in routes.items()}
    done = crawl(workspace, [site.url], 'pages = { param = "c", json = "next" }')
    assert site.paths[1:] == list(routes) and "repeats" in done.stopped


def test_a_block_page_in_place_of_json_makes_the_run_partial(workspace, site):
    site.routes["/"] = "<html>One moment"
    assert "not JSON" in crawl(workspace, [site.url], 'pages = { param = "c", json = "next" }').stopped


def counted_pages(site, cards):
    site.routes = {f"/?page={number}": f'<p class="card">{card}' for number, card in enumerate(cards, 1)}


@pytest.mark.parametrize("cards", ["ABCCCC", "ABCAAA", "ABCABC"])
def test_a_count_that_goes_on_with_repeats_has_ended(workspace, site, cards):
    counted_pages(site, cards)
    done = crawl(workspace, [site.url], COUNT, item_keys=card_keys)
    assert done.stopped is None and site.paths[-1] == "/?page=5"
    assert done["page=4"].ends_count and not done["page=3"].ends_count


def test_a_repeat_in_the_middle_is_a_missing_page(workspace, site):
    counted_pages(site, "ABBDE")
    assert "may be missing" in crawl(workspace, [site.url], COUNT, item_keys=card_keys).stopped
    assert "/?page=5" in site.paths


@pytest.mark.parametrize(("past_the_end", "ending"), [('<p class="card">A', '"repeat"'), (Answer(status=400), "400")])
def test_a_doubtful_end_is_believed_once_the_advice_is_taken(workspace, site, past_the_end, ending):
    site.routes = {"/?page=1": '<p class="card">A', "/?page=2": past_the_end, "/?page=3": past_the_end}
    advice = f"ends_with = {ending}"
    assert advice in crawl(workspace, [site.url], COUNT, item_keys=card_keys).stopped
    assert crawl(workspace, [site.url], f'pages = {{ param = "page", {advice} }}', item_keys=card_keys).stopped is None


def test_a_cursor_in_a_header(workspace, site):
    site.routes = {"/": Answer("A", headers={"X-Next": "b"}), "/?c=b": "B"}
    assert crawl(workspace, [site.url], 'pages = { param = "c", header = "x-next" }').stopped is None
    assert site.paths[1:] == ["/", "/?c=b"]
