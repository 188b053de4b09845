"""Finding the error that a JSON response declares, whatever its status."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from scrapeledger.formats.csv import folded
from scrapeledger.formats.json import write_json
from scrapeledger.page.page import Page

# Names are as `folded` gives them.
_ERRORS = ("errors", "error", "errormessage", "errormessages", "errormsg", "errmsg", "haserror", "iserror")
_SUCCESSES = ("success", "issuccess", "ok")
_MESSAGES = ("message", "msg", "errormessage", "errordescription", "detail", "description", "reason", "title", "text")
_CODES = ("code", "errorcode", "errcode", "statuscode", "status")
_ENVELOPES = ("meta", "metadata", "status", "header")
_PAYLOADS = ("response", "result", "data")
_ONLY_OF_ERRORS = frozenset({*_ERRORS, *_SUCCESSES, *_CODES, "message", "data", "extensions"})
_NO_ERROR = re.compile(r"0*|2\d\d|ok|success(ful)?|none|null|false|no|n|no[ _]?errors?", re.I)
_MAY_BE_JSON = re.compile(rb"\s*[{\[\x00\x1f\xef\xfe\xff]")


def declared_error(page: Page, *, is_list: bool, item_names: frozenset[str] = frozenset()) -> str | None:
    """The API's own words, if its answer declares an error.

    `item_names` are the keys that are read as an item's data, as `folded` gives them. Beside another of these, a key
    such as `error` is the item's own.
    """
    for part in _parts(_answer(page), is_list):
        own = item_names & part.keys()
        if own - _ONLY_OF_ERRORS:
            part = {name: value for name, value in part.items() if name not in own}
        if words := _error_in(part):
            return words
    return None


def message_of(page: Page) -> str | None:
    """The message in a JSON response that is known to have failed."""
    parts = _parts(_answer(page), is_list=True)
    return next(filter(None, (_error_in(part) or _message(part) for part in parts)), None)


def _answer(page: Page) -> Any:
    if _MAY_BE_JSON.match(page.body):
        with suppress(ValueError):
            return page.json()
    return None


def _parts(answer: Any, is_list: bool) -> Iterator[dict[str, Any]]:
    """The objects that describe the whole response, as opposed to one item."""
    if isinstance(answer, list) and answer and type(answer[-1]) is dict:
        # A stream that breaks off ends in its error. Any other member is an item.
        last = _by_folded_name(answer[-1])
        if last.keys() <= _ONLY_OF_ERRORS:
            yield last
    elif isinstance(answer, dict):
        top = _by_folded_name(answer)
        yield top
        # On an item page, the payload is the item.
        names = _ENVELOPES + _PAYLOADS if is_list else _ENVELOPES
        yield from (_by_folded_name(top[name]) for name in names if isinstance(top.get(name), dict))


def _by_folded_name(data: dict[str, Any]) -> dict[str, Any]:
    return {name if name.isalpha() and name.islower() else folded(name): value for name, value in data.items()}


def _error_in(part: dict[str, Any]) -> str | None:
    for name in _ERRORS:
        value = part.get(name)
        if _is_error(value):
            return _words(value) or _message(part) or f"{name}: {write_json(value)}"
    for name in _SUCCESSES:
        if part.get(name) in (False, "false", "0"):
            return _message(part) or f"{name}: false"
    if part.get("status") in ("error", "ERROR", "fail"):
        return _message(part) or f"status: {part['status']}"
    return None


def _is_error(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_error, value))
    if not isinstance(value, dict):
        return bool(value) and not _NO_ERROR.fullmatch(str(value).strip())
    members = _by_folded_name(value)
    code = next((members[name] for name in _CODES if members.get(name) not in (None, "")), None)
    if code is None:
        return any(map(_is_error, members.values()))
    return _is_error(code)


def _words(error: Any) -> str | None:
    if isinstance(error, list):
        return _words(next(filter(_is_error, error), None))
    if isinstance(error, dict):
        return _message(_by_folded_name(error))
    return error if isinstance(error, str) else None


def _message(part: dict[str, Any]) -> str | None:
    return next((part[name] for name in _MESSAGES if isinstance(part.get(name), str) and part[name].strip()), None)
