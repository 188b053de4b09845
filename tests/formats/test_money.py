from decimal import Decimal

import pytest

from scrapeledger.formats.money import UnreadableError, currency_code, minor_digits, show_money, to_minor_units


def test_minor_digits_cover_withdrawn_and_unknown_codes():
    digits = {"USD": 2, "jpy": 0, "KWD": 3, "HUF": 2, "HRK": 2, "ITL": 0, "XAU": 2, "ZZZ": 2, None: 2}
    assert {code: minor_digits(code) for code in digits} == digits


@pytest.mark.parametrize(
    ("amount", "currency", "minor"),
    [
        ("19.99", "USD", 1999),
        ("1500.00", "JPY", 1500),
        ("4.75", "KWD", 4750),
        ("-0.5", None, -50),
        ("19.990000000000002", "USD", 1999),
        ("1299.98999023", "USD", 129999),
        ("92233720368547758.07", "USD", 2**63 - 1),
    ],
)
def test_minor_units_are_exact(amount, currency, minor):
    assert to_minor_units(Decimal(amount), currency) == minor


@pytest.mark.parametrize(
    "amount", ["0.015", "1e-9", "1e-9999999", "9999999.995", "92233720368547758.08", "1e999", "NaN"]
)
def test_what_minor_units_cannot_hold_is_refused(amount):
    with pytest.raises(UnreadableError):
        to_minor_units(Decimal(amount), "USD")


def test_codes_and_signs_of_one_currency():
    codes = {" eur ": "EUR", "€": "EUR", "US $": "USD", "R$": "BRL", "zł": "PLN", "лв.": "BGN", "HRK": "HRK"}
    assert {text: currency_code(text) for text in codes} == codes


@pytest.mark.parametrize("text", ["$", "kr", "¥", "Rs.", "ABC", ""])
def test_a_shared_sign_names_no_currency(text):
    with pytest.raises(UnreadableError):
        currency_code(text)


def test_money_as_people_read_it():
    shown = [show_money(129900, "USD"), show_money(1500, "JPY"), show_money(4750, "KWD"), show_money(-5, None)]
    assert shown == ["1,299.00 USD", "1,500 JPY", "4.750 KWD", "-0.05"]
