from datetime import UTC, datetime

import pytest

from scrapeledger.formats.dates import ZoneError, read_time


@pytest.mark.parametrize("day", ["02-Jan-2026", "2 Jan 2026", "Jan 2, 2026", "2026.01.02", "2026/1/2", "2026-01-02"])
@pytest.mark.parametrize(("clock", "hour"), [("", 0), (" 15:00", 15), (" 3:00 PM", 15), (" 15:00:00 UTC", 15)])
def test_a_plain_date_needs_no_format(day, clock, hour):
    assert read_time(day + clock, None, None) == datetime(2026, 1, 2, hour, tzinfo=UTC)


@pytest.mark.parametrize("text", ["01/02/2026", "1.2.2026", "02-Jan-26"])
def test_the_order_of_a_date_is_not_guessed(text):
    with pytest.raises(ValueError, match="an ambiguous one"):
        read_time(text, None, None)


@pytest.mark.parametrize(
    ("text", "pattern", "zone", "utc"),
    [
        ("2026-01-10 12:00", None, "Europe/Berlin", "2026-01-10 11:00"),
        ("2026-07-10", None, "Europe/Berlin", "2026-07-09 22:00"),
        ("2026-09-06", None, "America/Santiago", "2026-09-06 04:00"),
        ("2026-07-10 12:00 UTC", None, "Europe/Berlin", "2026-07-10 12:00"),
        ("2026-07-10T12:00:00Z", "%Y-%m-%dT%H:%M:%SZ", "Europe/Berlin", "2026-07-10 12:00"),
        ("Fri, 10 Jul 2026 12:00:00 -0000", None, "Europe/Berlin", "2026-07-10 12:00"),
        ("Fri, 10 Jul 2026 12:00:00 BST", None, "Europe/London", "2026-07-10 11:00"),
        ("Fri, 10 Jul 2026 12:00:00 GMT", None, "Europe/London", "2026-07-10 12:00"),
        ("10 Jan 2026 12:00 CST", None, "Asia/Shanghai", "2026-01-10 04:00"),
        ("10 Jan 2026 12:00 CST", None, None, "2026-01-10 18:00"),
        ("2026-07-10 12:00 IST", None, "Asia/Kolkata", "2026-07-10 06:30"),
        ("2026-07-10 12:00 (IST)", None, "Europe/Dublin", "2026-07-10 11:00"),
        ("July 10, 2026 3:00 PM ET", None, "America/New_York", "2026-07-10 19:00"),
        ("2026-10-25 02:30 CET", None, "Europe/Berlin", "2026-10-25 01:30"),
        ("25 OCT 2026, 02:30 MESZ", "%d %b %Y, %H:%M %Z", "Europe/Berlin", "2026-10-25 00:30"),
    ],
)
def test_the_zone_settles_a_time(text, pattern, zone, utc):
    assert read_time(text, pattern, None, zone) == datetime.fromisoformat(utc + "Z")


@pytest.mark.parametrize(
    ("text", "zone", "problem"),
    [
        ("2026-10-25 02:30", "Europe/Berlin", "twice"),
        ("2026-03-29 02:30", "Europe/Berlin", "skip"),
        ("2026-07-01 12:00 CET", "Europe/Berlin", "not on CET"),
        ("2026-07-01 12:00 IST", None, "`timezone`"),
    ],
)
def test_what_the_zone_leaves_open_is_not_guessed(text, zone, problem):
    with pytest.raises(ZoneError, match=problem):
        read_time(text, None, None, zone)
