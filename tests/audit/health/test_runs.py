import random
from datetime import UTC, datetime, timedelta

import pytest

from scrapeledger.audit.health.runs import schedule_from

MONDAY = datetime(2026, 3, 2, 6, tzinfo=UTC)
WEEKDAYS = [day for day in range(60) if day % 7 < 5]


def at(days):
    return [MONDAY + timedelta(days=day) for day in days]


def allowed_days(days):
    return schedule_from(at(days)).overdue_after / timedelta(days=1)


@pytest.mark.parametrize(
    ("days", "known_after"),
    [
        (range(40), 0),
        (WEEKDAYS, 0),
        ([day - 0.4 for day in WEEKDAYS], 5),  # Monday morning in Sydney is Sunday in UTC.
        (range(0, 90, 7), 0),
        ([day for day in range(60) if day % 7 in (0, 1)], 2),
        ([0, 31, 59, 90, 120, 151], 1),
        ([hour / 24 for hour in range(300)], 0),
        ([day + hour / 24 for day in WEEKDAYS[:20] for hour in range(9)], 0),
        ([0, 0.001, 0.002, 0.003, *range(1, 20)], 0),
    ],
)
def test_a_kept_schedule_is_never_overdue(days, known_after):
    chance = random.Random(0)
    starts = sorted(start + timedelta(minutes=chance.uniform(0, 20)) for start in at(days))
    late = [
        n
        for n in range(known_after + 1, len(starts))
        if starts[n] - starts[n - 1] > schedule_from(starts[:n]).overdue_after
    ]
    assert late == []


def test_one_missed_run_is_noticed():
    assert allowed_days(range(30)) == 1.5
    assert allowed_days(WEEKDAYS[:17]) == 1.5
    assert allowed_days(WEEKDAYS[:20]) == 3.5
    assert allowed_days(range(0, 60, 7)) == 10.5
    assert allowed_days([hour / 24 for hour in range(400)]) == pytest.approx(2 / 24)


def test_an_outage_does_not_become_the_rhythm():
    assert allowed_days([0, *range(59, 65)]) == 1.5


def test_one_run_allows_for_a_weekly_schedule():
    assert allowed_days([0]) == 8
