"""`alerts.state`: what each alert has sent to each destination. The file holds no destination's URL."""

import hashlib
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path

import msgspec

from scrapeledger.alerts.fresh import LastNotified, SentUndercut
from scrapeledger.config.alerts import Alert
from scrapeledger.errors import Error
from scrapeledger.store.read.feed import Cursor
from scrapeledger.store.read.news import ItemNews
from scrapeledger.workspace.files import atomic, decode_versioned

_FORMAT = 2
_NOBODY_YET = ""
"""The destination of an alert that has had a mistake from the start. Its real ones later take over from it."""

FindingKey = tuple[str, str, str]
"""A finding's source, rule and field, which stay the same while its text changes."""


class Subscription(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What one alert has sent to one destination."""

    began: datetime
    cursor: Cursor | None = None
    reached: dict[str, LastNotified] = {}
    named: tuple[ItemNews, ...] = ()
    """The changes that its messages listed, oldest first."""
    counted: tuple[ItemNews, ...] = ()
    """The changes that they only counted."""
    taken_back: tuple[ItemNews, ...] = ()
    """The changes that they listed and then took back, in case one proves right after all."""
    undercuts: tuple[SentUndercut, ...] = ()
    findings: frozenset[FindingKey] = frozenset()
    """The findings that were sent and have not ended."""


class AlertState(msgspec.Struct):
    """One alert's subscriptions, by `destination_id`."""

    conditions: str
    """A hash, by which the alert is known again under another name."""
    subscriptions: dict[str, Subscription]


class _StateFile(msgspec.Struct):
    format: int
    alerts: dict[str, AlertState]


def read_state(path: Path) -> dict[str, AlertState]:
    """Each alert's state by its name. With no file, there is none."""
    if not path.exists():
        return {}
    try:
        return decode_versioned(path.read_bytes(), _StateFile, _FORMAT, path).alerts
    except msgspec.MsgspecError as error:
        raise Error(f"{path} is damaged ({error}). Restore it, or delete it to begin each alert anew.") from None


def write_state(path: Path, states: dict[str, AlertState]) -> None:
    with atomic(path, replace=True) as draft:
        draft.write_bytes(msgspec.json.encode(_StateFile(_FORMAT, states)) + b"\n")


def destination_id(written: str) -> str:
    """A hash of the destination as it is written, so that a variable in it can change without losing the state."""
    return _short_hash(written.encode())


def carry_over(states: dict[str, AlertState], alerts: Mapping[str, Alert | Error]) -> dict[str, AlertState]:
    """The state of each of today's alerts that has one, under its present name."""
    carried = {name: state for name, state in states.items() if name in alerts}
    left = [state for name, state in states.items() if name not in alerts]
    for name, alert in alerts.items():
        if name not in carried and isinstance(alert, Alert):
            conditions = _conditions_id(alert)
            former = next((state for state in left if state.conditions == conditions), None)
            if former:
                carried[name] = former
                left.remove(former)
    return carried


def has_begun(state: AlertState | None, alert: Alert | Error) -> bool:
    """Whether the alert has a subscription for each of its destinations."""
    if state is None:
        return False
    return not isinstance(alert, Alert) or all(destination_id(each) in state.subscriptions for each in alert.to)


def subscribe(state: AlertState | None, alert: Alert | Error, start: Callable[[], Subscription]) -> AlertState:
    """The state, with a subscription for each of the alert's destinations. `start` makes one that begins now."""
    if not isinstance(alert, Alert):
        return state or AlertState("", {_NOBODY_YET: start()})
    before = state.subscriptions if state else {}
    wanted = [destination_id(written) for written in alert.to]
    old = next((subscription for key, subscription in before.items() if key not in wanted), None)
    # A URL that replaces another gets what that one missed. It may be another person's, so it was sent nothing.
    successor = old and Subscription(began=old.began, cursor=old.cursor, reached=old.reached)
    return AlertState(_conditions_id(alert), {key: before.get(key) or successor or start() for key in wanted})


def _conditions_id(alert: Alert) -> str:
    return _short_hash(msgspec.json.encode(alert.conditions))


def _short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
