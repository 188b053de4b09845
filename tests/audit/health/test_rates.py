import random

import pytest

from scrapeledger.audit.health.trends import RateChange, Sample, find_rate_change


def samples(rates, total=200):
    return [Sample(round(rate * total), total, "v1") for rate in rates]


@pytest.mark.parametrize(("total", "wander"), [(5, 0), (20, 0), (100, 0), (100, 0.03), (2000, 0.03)])
def test_noise_is_almost_never_a_step(total, wander):
    chance = random.Random(total)
    alarms = looks = 0
    for _ in range(25):
        level = chance.uniform(0.1, 0.9)
        rates = [chance.gauss(level, wander) for _ in range(25)]
        history = [Sample(sum(chance.random() < rate for _ in range(total)), total, "v1") for rate in rates]
        for day in range(2, len(history)):
            looks += 1
            alarms += find_rate_change(history[:day], day - 8) is not None
    assert alarms / looks < 0.002


def test_a_step_is_dated_from_its_first_run():
    assert find_rate_change(samples([0.9] * 10 + [0.6, 0.62, 0.61]), 5) == RateChange(10, 0.9, 0.61)


def test_a_step_that_went_back_or_is_old_is_over():
    assert find_rate_change(samples([0.9] * 10 + [0.5, 0.9]), 5) is None
    assert find_rate_change(samples([0.9] * 10 + [0.5] * 9), 11) is None


def test_one_bad_day_hides_no_later_step():
    assert find_rate_change(samples([1] * 8 + [0] + [1] * 3 + [0.7]), 9).at == 12


def test_a_weekly_dip_is_not_a_step():
    assert find_rate_change(samples(([0.9] * 5 + [0.7] * 2) * 3), 14) is None


def test_a_few_items_are_not_a_step():
    assert find_rate_change(samples([1] * 10 + [0.5], total=6), 0) is None
