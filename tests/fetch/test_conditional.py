from datetime import UTC, datetime

import pytest

from support.crawling import crawl
from support.site import Answer

ON = "conditional = true\n"
TAGGED = {"ETag": '"1"'}


def second_day(workspace, site, first, not_modified, settings=(ON, ON)):
    """The body that is stored after a change which the site denies when it is asked conditionally."""
    for day, more in enumerate(settings, 1):

        def answer(visit, day=day):
            if visit.headers["If-None-Match"] or visit.headers["If-Modified-Since"]:
                return Answer(status=304, headers=not_modified)
            return Answer(f"day {day}", headers=first)

        site.routes["/p"] = answer
        done = crawl(workspace, [f"{site.url}/p"], more, clock=lambda day=day: datetime(2026, 7, day, tzinfo=UTC))
    return done.body("/p").decode()


def test_by_default_a_frozen_date_hides_nothing(workspace, site):
    frozen = {"Last-Modified": "Mon, 01 Jun 2020 00:00:00 GMT"}
    assert second_day(workspace, site, frozen, frozen, ("", "")) == "day 2"


@pytest.mark.parametrize(
    ("first", "not_modified", "stored"),
    [
        (TAGGED, TAGGED, "day 1"),
        (TAGGED, {}, "day 1"),
        ({"ETag": 'W/"1"'}, TAGGED, "day 1"),
        (TAGGED | {"Vary": "Accept-Encoding, Accept-Language"}, TAGGED, "day 1"),
        (TAGGED, {"ETag": '"2"'}, "day 2"),
        (TAGGED | {"Cache-Control": "private, No-Store"}, TAGGED, "day 2"),
        (TAGGED | {"Vary": "*"}, TAGGED, "day 2"),
        (TAGGED | {"Vary": "Accept-Encoding, Cookie"}, TAGGED, "day 2"),
    ],
)
def test_a_304_confirms_only_what_it_may(workspace, site, first, not_modified, stored):
    assert second_day(workspace, site, first, not_modified) == stored


def test_a_page_that_varies_is_fetched_in_full_under_other_headers(workspace, site):
    settings = [f'{ON}headers = {{ Accept-Language = "{language}" }}' for language in ("de", "fr")]
    assert second_day(workspace, site, TAGGED | {"Vary": "accept-language"}, TAGGED, settings) == "day 2"


def test_a_304_that_nobody_asked_for_is_a_failure(workspace, site):
    for answer in (Answer("page", headers=TAGGED), Answer(status=304, headers=TAGGED)):
        site.routes["/p"] = answer
        done = crawl(workspace, [f"{site.url}/p"])
    assert "304" in done["/p"].failure and done["/p"].body_at is None
