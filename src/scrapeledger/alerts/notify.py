"""`notify`: working out what is due to each destination, sending it, and only then remembering it as sent."""

import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property, partial

from msgspec.structs import replace

from scrapeledger.alerts.fresh import find_undercuts, last_notified, news_periods
from scrapeledger.alerts.inert import inert
from scrapeledger.alerts.message import Draft, Due, compose
from scrapeledger.alerts.services import Destination
from scrapeledger.alerts.state import (
    AlertState,
    FindingKey,
    Subscription,
    carry_over,
    destination_id,
    has_begun,
    read_state,
    subscribe,
    write_state,
)
from scrapeledger.audit.health.status import SourceStatus, status
from scrapeledger.config.alerts import Alert, load_alerts
from scrapeledger.config.schema import Schema
from scrapeledger.config.source import load_source
from scrapeledger.errors import Error, Failures, UsageError
from scrapeledger.formats.money import minor_digits
from scrapeledger.results import Finding
from scrapeledger.sql import Connection
from scrapeledger.store import connection
from scrapeledger.store.ingested import IngestedBatch, ingested_batches
from scrapeledger.store.read.counts import source_counts
from scrapeledger.store.read.feed import Cursor, cursor_problem, newest_cursor
from scrapeledger.store.read.news import ItemNews, find_matches, tables_for_alert, unknown_items
from scrapeledger.store.read.selection import stored_tables
from scrapeledger.store.read.sent_news import find_withdrawn
from scrapeledger.workspace import locks
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now

_MOST_REMEMBERED = 2000
"""How many changes a subscription remembers that its messages listed, and again how many that they only counted."""
_SLOW_SECONDS = 3
"""A destination that takes this long to fail is not waited for again by the next alert."""
_TEST = "This is a test from scrape-cli. This alert's messages will arrive here."

Adviser = Callable[[Layout, str, list[Finding]], list[Finding]]
"""Gives the findings that name a common cause of a source's others, such as a redesign."""


@dataclass(frozen=True)
class Message:
    """What one alert had to say to one destination."""

    alert: str
    destination: str
    """Its place in the alert's table, such as `to[0]`. The URL is a secret."""
    title: str
    body: str
    sent: bool


def begin_alerts(workspace: Layout, wait: float) -> None:
    """Start each new alert now, so that the next ingest is news to it. Mistakes are left for `notify` to report."""
    with suppress(Error, OSError):
        alerts = load_alerts(workspace.alerts_file)
        states = read_state(workspace.alerts_state)
        if not all(has_begun(states.get(name), alert) for name, alert in alerts.items()):
            with locks.notifying(workspace, wait):
                write_state(workspace.alerts_state, _states_for(workspace, alerts, wait))


def notify(
    workspace: Layout,
    reporter: Reporter,
    messages: list[Message],
    adviser: Adviser,
    *,
    dry_run: bool = False,
    test: bool = False,
    wait: float = locks.DEFAULT_WAIT,
) -> None:
    """Send what is due, and add each message to `messages`. One that fails does not stop the rest."""
    if not workspace.alerts_file.exists():
        raise UsageError(f"There is no {workspace.alerts_file}. `scrape-cli notify --help` shows one to start from.")
    alerts = load_alerts(workspace.alerts_file)
    with Failures() as failures, locks.notifying(workspace), ExitStack() as stack:
        states = _states_for(workspace, alerts, wait)
        notifier = _Notifier(workspace, reporter, states, adviser, dry_run, _OpenStore(workspace, wait, stack))
        notifier.save()
        stack.callback(notifier.save)
        for alert in alerts.values():
            if isinstance(alert, Error):
                failures.add(alert)
                continue
            for written in alert.to:
                with failures.caught():
                    messages += notifier.serve(alert, written, failures, test=test)


def _states_for(workspace: Layout, alerts: dict[str, Alert | UsageError], wait: float) -> dict[str, AlertState]:
    states = carry_over(read_state(workspace.alerts_state), alerts)
    with ExitStack() as stack:
        store = _OpenStore(workspace, wait, stack)

        def start(alert: Alert | UsageError) -> Subscription:
            new = Subscription(began=now())
            sources = alert.conditions.sources if isinstance(alert, Alert) else ()
            return store.caught_up(new, sources) if workspace.store.exists() else new

        return {name: subscribe(states.get(name), alert, partial(start, alert)) for name, alert in alerts.items()}


class _OpenStore:
    """The store, shared by all alerts. It is opened when first needed, and each thing is read from it once."""

    def __init__(self, workspace: Layout, wait: float, stack: ExitStack) -> None:
        self._workspace = workspace
        self._wait = wait
        self._stack = stack
        self._batches: dict[str, list[IngestedBatch]] = {}

    @cached_property
    def db(self) -> Connection:
        # A busy store is waited for once.
        wait, self._wait = self._wait, 0
        return self._stack.enter_context(connection.reading(self._workspace, wait))

    @cached_property
    def cursor(self) -> Cursor:
        return newest_cursor(self.db)

    @cached_property
    def schemas(self) -> dict[str, Schema]:
        return {table.schema.table: table.schema for table in stored_tables(self.db, self._workspace, ())}

    @cached_property
    def sources(self) -> set[str]:
        return {line.source for line in source_counts(self.db)}

    def batches(self, source: str) -> list[IngestedBatch]:
        if source not in self._batches:
            self._batches[source] = ingested_batches(self.db, self._workspace, source)
        return self._batches[source]

    def caught_up(self, subscription: Subscription, sources: Collection[str]) -> Subscription:
        """The subscription, moved past all that the store knows of these sources, or else of all."""
        reached = dict(subscription.reached)
        for source in sources or self.sources:
            if in_source := last_notified(self.batches(source), reached.get(source)):
                reached[source] = in_source
        return replace(subscription, cursor=self.cursor, reached=reached)


@dataclass
class _Notifier:
    """The work of one `notify` command."""

    workspace: Layout
    reporter: Reporter
    states: dict[str, AlertState]
    adviser: Adviser
    dry_run: bool
    store: _OpenStore
    unresponsive: set[str] = field(default_factory=set)
    advice: dict[str, list[Finding]] = field(default_factory=dict)

    def save(self) -> None:
        if not self.dry_run:
            write_state(self.workspace.alerts_state, self.states)

    def serve(self, alert: Alert, written: str, failures: Failures, *, test: bool) -> list[Message]:
        """Send one destination what is due. Returns the message, if there was one."""
        destination = None
        with failures.caught():
            destination = Destination(alert, written)
        subscriptions = self.states[alert.name].subscriptions
        before = subscriptions[destination_id(written)]
        due, after = self._due(alert, before)
        if test:
            draft: Draft | None = Draft(f"{inert(alert.name)}: test", _TEST, 0)
        else:
            draft = compose(alert.name, due, destination.has_room_for if destination else lambda *_: True)
        sent = bool(draft and destination and not self.dry_run and self._send(alert, written, destination, draft))
        if not test and (sent or not draft):
            subscriptions[destination_id(written)] = _remember(after, due, draft)
            if sent:
                self.save()
        if not draft:
            return []
        return [Message(alert.name, alert.key_of(written), draft.title, draft.body, sent)]

    def _send(self, alert: Alert, written: str, destination: Destination, draft: Draft) -> bool:
        where = f"{destination.service} ({alert.key_of(written)})"
        began = time.monotonic()
        if written not in self.unresponsive and destination.send(draft.title, draft.body):
            self.reporter.note(f"Sent “{draft.title}” to {where}.")
            return True
        if time.monotonic() - began > _SLOW_SECONDS:
            self.unresponsive.add(written)
        problem = f"The alert {alert.name!r} could not be sent to {where}."
        remedy = "What is due goes next time. Check the service and the URL, and try `scrape-cli notify --test`."
        self.reporter.warn(Finding("not sent", problem, remedy))
        return False

    def _due(self, alert: Alert, subscription: Subscription) -> tuple[Due, Subscription]:
        """What is due, and the subscription moved past it."""
        conditions = alert.conditions
        for source in conditions.sources:
            try:
                if not self.workspace.source_file(source).exists():
                    self.workspace.check_source(source)
            except UsageError as error:
                raise alert.mistake("source", str(error)) from None
        due = Due()
        if self.workspace.store.exists():
            due.schemas = self.store.schemas
            if subscription.cursor != self.store.cursor:
                subscription = self._check_sent(alert, subscription, due)
            if conditions.watches_items:
                self._find_news(alert, subscription, due)
            if conditions.undercut:
                due.undercuts, due.false_undercuts, told = find_undercuts(
                    self.store.db, self.workspace, alert, subscription.began, subscription.undercuts
                )
                subscription = replace(subscription, undercuts=told)
            subscription = self.store.caught_up(subscription, conditions.sources)
        current: frozenset[FindingKey] = frozenset()
        if conditions.health:
            current = self._find_health(alert, subscription.findings, due)
        return due, replace(subscription, findings=current)

    @cached_property
    def _statuses(self) -> list[SourceStatus]:
        return status(self.workspace, [], now())

    def _find_health(self, alert: Alert, told: frozenset[FindingKey], due: Due) -> frozenset[FindingKey]:
        """Add to `due` the findings that have begun or ended. Returns those that have not ended."""
        sources = alert.conditions.sources
        current = {
            (each.source, finding.rule, finding.field or ""): finding
            for each in self._statuses
            if not sources or each.source in sources
            for finding in each.findings
        }
        begun = {key: finding for key, finding in current.items() if key not in told}
        due.begun = [*self._advice_on({source for source, _, _ in begun}), *begun.values()]
        due.own_sites = {source: _own_urls(self.workspace, source) for source, _, _ in begun}
        # A run that saw no item cannot show that a problem has ended.
        unseen = {each.source for each in self._statuses if each.findings and each.last_run_items == 0}
        unfound = {key for key in told - set(current) if not sources or key[0] in sources}
        due.ended = sorted(key for key in unfound if key[0] not in unseen)
        return frozenset({*current, *unfound} - {*due.ended})

    def _advice_on(self, sources: set[str]) -> Iterator[Finding]:
        """The likely common causes of these sources' findings.

        They are not remembered: they take seconds to work out, and their absence does not show that anything has ended.
        """
        for each in self._statuses:
            if each.source in sources:
                if each.source not in self.advice:
                    self.advice[each.source] = self.adviser(self.workspace, each.source, each.findings)
                yield from self.advice[each.source]

    def _check_sent(self, alert: Alert, subscription: Subscription, due: Due) -> Subscription:
        """Add to `due` what must be corrected, taken back or sent again. Returns the updated subscription."""
        told = [*subscription.named, *subscription.counted, *subscription.taken_back]
        # A store that has yet to take in the run, as after a restore, has not proved anything wrong.
        newest = {source: _newest_end(self.store.batches(source)) for source in {news.source for news in told}}
        told = [news for news in told if news.changed_at <= newest[news.source]]
        withdrawn = find_withdrawn(self.store.db, self.workspace, told, with_prices=alert.conditions.below is not None)
        for news, instead in withdrawn.items():
            # Another move, seen by a run that is still news, is sent as news and not as a correction.
            reached = subscription.reached.get(news.source)
            if instead and reached and instead.changed_at > reached.until and not _has_the_same_figures(news, instead):
                withdrawn[news] = None
        for news in reversed(subscription.named):
            if news in withdrawn and not _has_the_same_figures(news, withdrawn[news]):
                due.withdrawn[news] = withdrawn[news]
        due.withdrawn_unnamed = sum(withdrawn.get(news, news) is None for news in subscription.counted)
        due.has_forgotten = len(subscription.named) + len(subscription.counted) >= _MOST_REMEMBERED
        checked = set(told)
        restored = {news: withdrawn.get(news, news) for news in subscription.taken_back if news in checked}
        restored = {news: today for news, today in restored.items() if _has_the_same_figures(news, today)}
        due.restored = list(filter(None, restored.values()))

        def still_true(some: tuple[ItemNews, ...]) -> tuple[ItemNews, ...]:
            return tuple(filter(None, (withdrawn.get(news, news) for news in some)))

        taken_back = [news for news in subscription.taken_back if news not in restored]
        taken_back += [news for news, instead in due.withdrawn.items() if instead is None]
        return replace(
            subscription,
            named=(*still_true(subscription.named), *due.restored),
            counted=still_true(subscription.counted),
            taken_back=tuple(taken_back[-_MOST_REMEMBERED:]),
        )

    def _find_news(self, alert: Alert, subscription: Subscription, due: Due) -> None:
        db, conditions = self.store.db, alert.conditions
        tables = tables_for_alert(db, self.workspace, alert)
        if tables:
            for key in unknown_items(db, tables, conditions):
                self.reporter.note(f"The alert {alert.name!r} waits for {key!r}, which is no item's key or SKU so far.")
        cursor = subscription.cursor
        if cursor == self.store.cursor and not conditions.where:
            return
        if cursor and cursor_problem(db, cursor):
            cursor = None
        learned_at = cursor.learned_at if cursor else None
        periods = [
            period
            for source in conditions.sources or self.store.sources
            for period in news_periods(
                source, self.store.batches(source), subscription.reached.get(source), subscription.began, learned_at
            )
        ]
        told = [*subscription.named, *subscription.counted]
        due.matches = find_matches(db, self.workspace, alert, cursor, periods, told, _MOST_REMEMBERED)


def _own_urls(workspace: Layout, source: str) -> list[str]:
    with suppress(Error):
        if fetch := load_source(workspace, source, fetch_only=True).fetch:
            return [*fetch.urls, *fetch.sitemaps, *(f"//{host}" for host in fetch.hosts)]
    return []


def _newest_end(known: list[IngestedBatch]) -> datetime:
    ends = (entry.batch.run.ended_at for entry in known if entry.batch.run.ended_at)
    return max(ends, default=datetime.min.replace(tzinfo=UTC))


def _has_the_same_figures(told: ItemNews, instead: ItemNews | None) -> bool:
    """Whether a corrected change needs no message, because only its time moved or its currency became known."""
    if instead is None or (told.old_value, told.new_value) != (instead.old_value, instead.new_value):
        return False
    pairs = ((told.old_currency, instead.old_currency), (told.currency, instead.currency))
    return all(
        one == other or (not (one and other) and minor_digits(one) == minor_digits(other)) for one, other in pairs
    )


def _remember(subscription: Subscription, due: Due, draft: Draft | None) -> Subscription:
    if not draft:
        return subscription
    news = [match.news for match in due.matches.biggest]
    # The biggest go last, so that they are the last to be forgotten and the first to be taken back.
    named = (*subscription.named, *reversed(news[: draft.named]))
    counted = (*subscription.counted, *reversed(news[draft.named :]))
    return replace(subscription, named=named[-_MOST_REMEMBERED:], counted=counted[-_MOST_REMEMBERED:])
