"""Sending through Apprise, which is kept quiet and on a time limit.

Its log, the log of the libraries under it and their errors may all quote a URL, so none of them is passed on.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scrapeledger.config.alerts import Alert

TIME_LIMIT = 20.0
_NEEDS_MORE = "A few services also need a package, which Apprise's page for them names"
_LOGGERS = ("apprise", "urllib3", "requests_oauthlib", "oauthlib")


class Destination:
    """One of an alert's URLs, ready to send to. Making one raises the mistake in it, if there is one."""

    def __init__(self, alert: Alert, written: str) -> None:
        try:
            import apprise
            from apprise.utils.parse import parse_urls
        except ImportError:
            problem = 'sending needs the notify extra. In the checkout, run: pip install ".[notify]"'
            raise alert.mistake("to", problem) from None
        url = alert.url_of(written)
        asset = apprise.AppriseAsset(app_id="scrape-cli", app_desc="scrape-cli")
        plugin, others = None, []
        with _silenced(), suppress(Exception):
            others = [each for each in parse_urls(url)[1:] if apprise.Apprise.instantiate(each)]  # type: ignore[no-untyped-call]
            plugin = apprise.Apprise.instantiate(url, asset=asset)
        if others:
            # Taken as one URL, the rest would be sent to the first one's host as its path.
            raise alert.mistake(alert.key_of(written), 'holds several URLs. Give each its own place: to = ["…", "…"]')
        if plugin is None:
            problem = "is not a URL that Apprise can send to. Write one such as ntfys://ntfy.sh/TOPIC"
            raise alert.mistake(alert.key_of(written), f"{problem}, or jsons://HOST/PATH for a webhook. {_NEEDS_MORE}")
        self._plugin = plugin
        self._apprise = apprise.Apprise(plugin, asset=asset)
        self.service = str(plugin.service_name)

    def has_room_for(self, title: str, body: str) -> bool:
        """Whether the service takes this much, once Apprise has escaped it."""
        from apprise import NotifyFormat
        from apprise.conversion import convert_between

        wanted = self._plugin.resolve_format(NotifyFormat.TEXT)
        # Services with no title put it in the body, with some markup.
        text = f"{title}{' ' * 10}\n{body}"
        escaped = convert_between(NotifyFormat.TEXT, wanted, text)  # type: ignore[no-untyped-call]
        lines = len((body if self._plugin.title_maxlen > 0 else text).splitlines())
        return bool(len(escaped) <= self._plugin.body_maxlen and lines <= (self._plugin.body_max_line_count or lines))

    def send(self, title: str, body: str) -> bool:
        """Whether the service took the message in time."""
        from apprise import NotifyFormat

        taken = threading.Event()

        def post() -> None:
            with suppress(Exception):
                if self._apprise.notify(title=title, body=body, body_format=NotifyFormat.TEXT):
                    taken.set()

        # Apprise's own time limit leaves a thread that the process waits for when it ends.
        sender = threading.Thread(target=post, daemon=True)
        with _silenced():
            sender.start()
            sender.join(TIME_LIMIT)
        return taken.is_set()


@contextmanager
def _silenced() -> Iterator[None]:
    loggers = {logger: logger.propagate for logger in map(logging.getLogger, _LOGGERS)}
    quiet = logging.NullHandler()  # With no handler at all, Python writes to standard error.
    for logger in loggers:
        logger.propagate = False
        logger.addHandler(quiet)
    try:
        yield
    finally:
        for logger, propagated in loggers.items():
            logger.propagate = propagated
            logger.removeHandler(quiet)
