"""One value as JSON, as text, and as a spreadsheet's cell."""

import re
from datetime import date, datetime, time
from decimal import Decimal

import msgspec

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NEGATIVE_NUMBER = re.compile(r"-\d+(\.\d+)?")
_ENCODER = msgspec.json.Encoder(enc_hook=str, decimal_format="number")


def as_json(value: object) -> str:
    return _ENCODER.encode(_trimmed(value)).decode()


def as_text(value: object) -> str:
    match value:
        case None:
            return ""
        case str():
            return value
        case float():
            return repr(value)
        case msgspec.Raw():
            text = bytes(value).decode()
            return msgspec.json.decode(text, type=str) if text.startswith('"') else text
        case datetime() | date() | time():
            return value.isoformat().replace("+00:00", "Z")
    return as_json(value).strip('"')


def as_csv(value: object) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = as_text(value)
    is_formula = _FORMULA.match(text) and not (isinstance(value, float) or _NEGATIVE_NUMBER.fullmatch(text))
    return f"'{text}" if is_formula else text


def _trimmed(value: object) -> object:
    """Decimals keep every digit, and lose the zeros that pad them to their column's scale."""
    match value:
        case Decimal() if value.is_finite():
            digits = f"{value:f}"
            return msgspec.Raw(digits.rstrip("0").rstrip(".") if "." in digits else digits)
        case dict():
            return {key: _trimmed(each) for key, each in value.items()}
        case list() | tuple():
            return [_trimmed(each) for each in value]
        case msgspec.Struct():
            return _trimmed(msgspec.structs.asdict(value))
    return value
