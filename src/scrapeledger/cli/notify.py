"""The command that tells people the news: `notify`."""

from typing import TYPE_CHECKING, Annotated

import typer

from scrapeledger.api import DEFAULT_WAIT
from scrapeledger.cli.options import Wait, workspace_of
from scrapeledger.cli.terminal import terminal
from scrapeledger.errors import Error
from scrapeledger.showing import printable

if TYPE_CHECKING:
    from scrapeledger.alerts.notify import Message


def notify(
    context: typer.Context,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print what is due, and send nothing.")] = False,
    test: Annotated[bool, typer.Option("--test", help="Send a test to each destination instead.")] = False,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Send the alerts that are due. `run` ends with this.

    Each alert is a table in alerts.toml, with Apprise URLs and conditions:

    \b
      [big-drops]
      to = ["${SLACK_URL}"]
      drop = "10%"

    \b
    Examples:
      scrape-cli notify --test
      scrape-cli notify --dry-run
    """
    try:
        messages = workspace_of(context, wait=wait).notify(dry_run=dry_run, test=test)
    except Error as error:
        if dry_run:
            _print_messages(error.result)
        raise
    if dry_run:
        _print_messages(messages)
        if not messages:
            terminal.note("Nothing is due.")


def _print_messages(messages: list["Message"]) -> None:
    """A text that several destinations get is shown once."""
    destinations: dict[tuple[str, str], list[str]] = {}
    for message in messages:
        destinations.setdefault((message.title, message.body), []).append(message.destination)
    for (title, body), keys in destinations.items():
        print(printable(f"{title} (for {', '.join(keys)})\n{body}\n"))
