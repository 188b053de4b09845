from datetime import UTC, datetime

import pytest

from scrapeledger.formats.dates import read_time


@pytest.mark.parametrize("day", ["02-Jan-2026", "2 Jan 2026", "Jan 2, 2026", "2026.01.02", "2026/1/2", "2026-01-02"])
@pytest.mark.parametrize(("clock", "hour"), [("", 0), (" 15:00", 15), (" 3:00 PM", 15), (" 15:00:00 UTC", 15)])
def test_a_plain_date_needs_no_format(day, clock, hour):
    assert read_time(day + clock, None, None) == datetime(2026, 1, 2, hour, tzinfo=UTC)


@pytest.mark.parametrize("text", ["01/02/2026", "1.2.2026", "02-Jan-26"])
def test_the_order_of_a_date_is_not_guessed(text):
    with pytest.raises(ValueError, match="not plainly a time"):
        read_time(text, None, None)
