"""JSON inside a page: a value somewhere in a script."""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from scrapeledger.formats.json import TooDeepError, read_json, skip, value_at
from scrapeledger.page.numbers import StructuredText
from scrapeledger.page.page import PageLimitError

_WRAPPING = re.compile(r"(?:\s|<!--|//|/\*|\*/|<!\[CDATA\[)*")


def embedded_json(script: str, after: str | None) -> Iterator[Any]:
    """The value that starts the script, or the one after each `after`. Broken JSON yields its ValueError."""
    starts = [marker.end() for marker in _marker(after).finditer(script)] if after else [skip(_WRAPPING, script, 0)]
    for start in starts:
        if not after and not script.startswith(("{", "["), start):
            return
        try:
            value = value_at(script, start)[0]
        except TooDeepError as error:
            raise PageLimitError(str(error)) from None
        except ValueError as error:
            yield error
        else:
            yield _unquoted(value)


def as_structured(value: Any) -> Any:
    """The same value, with each string in it marked as `StructuredText`."""
    if isinstance(value, dict):
        return {key: as_structured(member) for key, member in value.items()}
    if isinstance(value, list):
        return list(map(as_structured, value))
    return StructuredText(value.strip()) if isinstance(value, str) else value


def _unquoted(value: Any) -> Any:
    """The JSON inside a string, as in `JSON.parse("{…}")`."""
    try:
        return read_json(value) if isinstance(value, str) and value.startswith(("{", "[")) else value
    except ValueError:
        return value


@cache
def _marker(after: str) -> re.Pattern[str]:
    """Spaces around punctuation don't count, so that a rule survives the site's minifier."""
    first, *rest = re.findall(r"\w+|\S", after) or [after]
    # `data =` is in neither `metadata =` nor `data ==`. Looking behind comes second, which keeps the search fast.
    start = re.escape(first) + (rf"(?<!\w{first})" if first.isidentifier() else "")
    return re.compile(r"\s*".join([start, *map(re.escape, rest)]) + r"(?!(?<==)=)\s*")
