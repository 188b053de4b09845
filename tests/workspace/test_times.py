from datetime import UTC, datetime, timedelta

import pytest

from scrapeledger.errors import UsageError
from scrapeledger.showing import show_days
from scrapeledger.workspace.times import Window, now, parse_time

from support.folders import on_day


def test_a_bare_date_starts_since_and_ends_until():
    since, until = Window.parse("2026-03-01", "2026-03-01")
    assert (since, until) == (datetime(2026, 3, 1, tzinfo=UTC), since + timedelta(days=1, microseconds=-1))


def test_times_and_ages_are_utc():
    assert parse_time("2026-03-01T08:00+02:00") == parse_time("2026-03-01 06:00") == on_day(0)
    assert abs(now() - timedelta(days=14) - parse_time("2w")) < timedelta(minutes=1)


@pytest.mark.parametrize("text", ["7", "01/02/2026", "yesterday", "99999999y"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(UsageError, match="is not a time"):
        parse_time(text)


def test_days_are_joined_into_spans():
    assert show_days(map(on_day, [8, 0, 1, 2, 2])) == "2026-03-01 to 2026-03-03, 2026-03-09"


@pytest.mark.parametrize(("text", "seconds"), [("6m", 360), ("6min", 360), ("12mo", 365 * 86400)])
def test_minutes_and_months(text, seconds):
    assert abs(now() - timedelta(seconds=seconds) - parse_time(text)) < timedelta(seconds=30)


@pytest.mark.parametrize("text", ["2026-03-01", "20260301", "2026/03/01", "1 March 2026", "01-Mar-2026"])
def test_a_date_is_typed_in_any_form_that_a_file_may_have(text):
    assert parse_time(text, end_of_day=True) == datetime(2026, 3, 1, 23, 59, 59, 999999, tzinfo=UTC)


@pytest.mark.parametrize("text", ["2026-03-01T00", "2026-03-01 00:00", "20260301T0000Z"])
def test_midnight_is_not_a_bare_date(text):
    assert parse_time(text, end_of_day=True) == datetime(2026, 3, 1, tzinfo=UTC)
