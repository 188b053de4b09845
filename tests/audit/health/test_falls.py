from datetime import timedelta

import pytest

from scrapeledger.audit.health.runs import past_runs
from scrapeledger.audit.health.trends import find_fall_in_rows, find_feed_overflow
from scrapeledger.batch.base import Outcome
from scrapeledger.batch.info import Batch, BatchInfo, Counts, ExtractorInfo, RunInfo
from scrapeledger.store.ingested import IngestedBatch

from support.folders import on_day
from support.histories import PRODUCT

WEEK = [100] * 5 + [55] * 2
FROM_MONDAY = {"first_day": 1, "turnover": 0.05}
PIECEMEAL = {"origin": "archive", "complete": False}


def fall_on(workspace, sizes, **settings):
    """The day of the fall in daily runs of these sizes."""
    for found in find_fall_in_rows(daily_runs(workspace, sizes, **settings)):
        return (found.run.started_at - on_day(0)) // timedelta(days=1)
    return None


def daily_runs(workspace, sizes, *, turnover=0, accepted=None, first_day=0, last=None, grace=0, **usual):
    """`last` and `usual` are settings of the runs."""
    known = []
    for day, size in enumerate(sizes, first_day):
        settings = {"origin": "fetch", "complete": True} | usual
        if day == first_day + len(sizes) - 1:
            settings |= last or {}
        info = BatchInfo(
            id=day,
            source="shop",
            run=RunInfo(id=str(day), file="", started_at=on_day(day), ended_at=on_day(day), **settings),
            extractor=ExtractorInfo(version="v1"),
            parsed_at=on_day(day),
            schema=PRODUCT,
            delist_after_days=grace,
            counts=Counts(items=size),
        )
        batch = Batch(workspace.root / str(day), info, accepted=day == accepted)
        known.append(IngestedBatch(batch, on_day(day), outcome=Outcome(new_items=round(size * turnover))))
    return past_runs(known)


@pytest.mark.parametrize(
    ("sizes", "settings", "day"),
    [
        ([100, 66], {}, 1),
        ([100, 104, 98, 66, 65, 67], {}, 3),
        ([100, 66, 66, 40], {}, 3),
        ([100, 100, 40, 100, 100, 100, 100, 100, 100, 100, 100, 66], {}, 11),
        ([*WEEK, *WEEK, 5], {}, 14),
        ([100] * 8 + [60], {"turnover": 0.5}, 8),
        ([100, 100, 100, 60], PIECEMEAL, 3),
        ([*WEEK, 55], FROM_MONDAY, 8),
        ([100, 100, 55], FROM_MONDAY, 3),
        (WEEK, {"first_day": 1}, 6),
        ([100, 66], {"last": {"scope": "first known"}}, 1),
    ],
)
def test_a_sharp_fall(workspace, sizes, settings, day):
    assert fall_on(workspace, sizes, **settings) == day


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [
        ([100, 80], {}),
        ([12, 12, 4], {}),
        ([100, 66, 100], {}),
        ([100] + [66] * 9, {}),
        ([100, 66, 66], {"accepted": 1}),
        ([100, 100, 200, 100], {}),
        ([100, 140, 70, 150, 90, 130, 45], {}),
        ([100, 90, 81, 73, 66, 59], {}),
        ([*WEEK, *WEEK[:6]], {}),
        (WEEK, {"turnover": 0.5}),
        (WEEK, FROM_MONDAY),
        ([*WEEK, 100], FROM_MONDAY),
        ([*WEEK, *WEEK], FROM_MONDAY),
        ([100, 60], PIECEMEAL),
        ([100, 100, 60], {"last": {"problem": "a list page failed", "complete": False}}),
        ([100, 100, 60], {"scope": "long list", "last": {"scope": "short list"}}),
    ],
)
def test_what_is_no_fall_or_is_over(workspace, sizes, settings):
    assert fall_on(workspace, sizes, **settings) is None


@pytest.mark.parametrize(
    ("new_items", "grace", "warns"),
    [((4, 15), "never", True), ((4, 14), "never", False), ((15, 15), "never", False), ((4, 15), 3, False)],
)
def test_a_feed_whose_entries_are_suddenly_all_new(workspace, new_items, grace, warns):
    runs = daily_runs(workspace, [15] * 3, grace=grace)
    runs[1].outcome.new_items, runs[2].outcome.new_items = new_items
    assert [found.finding.rule for found in find_feed_overflow(runs)] == ["feed overflow"] * warns
