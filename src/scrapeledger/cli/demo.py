"""The `demo` command: a story told with the real commands."""

import io
import shlex
import shutil
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from scrapeledger.cli.terminal import reporter
from scrapeledger.showing import byte_size
from scrapeledger.workspace.layout import Layout
from scrapeledger.workspace.reporting import Reporter
from scrapeledger.workspace.times import now


def demo(
    context: typer.Context,
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="By default, ./demo-shop.")] = None,
) -> None:
    """See a week of a practice shop, and a parser bug repaired.

    Nothing leaves this machine. The workspace stays, for you to explore.

    \b
    Examples:
      scrape-cli demo
      scrape-cli demo /tmp/practice
    """
    from scrapeledger.demo.week import clear_for_demo

    folder = folder or context.find_root().params.get("folder") or Path("demo-shop")
    tour = _Tour(context, Path(folder))
    clear_for_demo(tour.workspace)
    tour.live_the_week()
    tour.repair_the_deploy()
    tour.show_the_week()
    tour.suggest()


class _Tour:
    def __init__(self, context: typer.Context, folder: Path) -> None:
        self.root_command = context.find_root().command
        self.folder = str(folder)
        self.workspace = Layout.at(folder)

    def live_the_week(self) -> None:
        from scrapeledger.demo.week import DEPLOY_DAY, RIGHT_RULE, WRONG_RULE, live_week

        _heading("1. Seven days of a shop with 100 products: fetch, parse, ingest")
        days = _LastNote()
        for day, moment in live_week(self.workspace, days, now()):
            days.flush()
            if day == DEPLOY_DAY:
                typer.secho(f"  A deploy: in_stock now looks for {WRONG_RULE}, not {RIGHT_RULE}.", fg="yellow")
            days.label = f"  {moment:%a %d %b}"
        days.flush()

    def repair_the_deploy(self) -> None:
        from scrapeledger.demo.week import RIGHT_RULE, WRONG_RULE, swap_rule

        _heading("2. Nothing failed, but in_stock has changed its meaning")
        self.command("stats shop --by day --field in_stock")
        _heading("3. Put the rule back, and size the damage before repairing it")
        swap_rule(self.workspace, WRONG_RULE, RIGHT_RULE)
        self.command("compare-versions shop")
        _heading("4. Repair history from the pages that were kept")
        self.command("reparse shop", output=False)
        self.command("ingest")
        _heading("5. Walk a value back to its page")
        self.command("trace shop KW-017 --field in_stock")

    def show_the_week(self) -> None:
        from scrapeledger.cli.tables import print_table
        from scrapeledger.demo.week import measure

        _heading("6. Which prices dropped this week?")
        self.command("changes --drops --since 7d")
        _heading("7. Storing only what changed")
        ways = zip(("current state and changes", "a full snapshot each day"), measure(self.workspace), strict=True)
        print_table(["kept as", "rows", "bytes, as CSV"], [[way, f"{s.rows:,}", byte_size(s.bytes)] for way, s in ways])

    def suggest(self) -> None:
        _heading("What to type next")
        for line in (
            "history shop KW-008",
            'sql "SELECT title, price_cents FROM products ORDER BY 2 DESC LIMIT 5"',
            "trace shop KW-008 --body",
            "report --since 7d --output " + shlex.quote(f"{self.folder}/report.html"),
            "status",
        ):
            typer.echo(f"  {_program()} -C {shlex.quote(self.folder)} {line}")
        typer.echo(f"\nAnd for a real shop:\n  {_program()} -C my-prices init NAME URL")

    def command(self, line: str, *, output: bool = True) -> None:
        typer.secho(f"$ scrape-cli {line}", fg="cyan")
        with nullcontext() if output else redirect_stdout(io.StringIO()):
            self.root_command.main(["-C", self.folder, *line.split()], standalone_mode=False)
        sys.stdout.flush()


class _LastNote(Reporter):
    """Of a day's three summary lines, shows the last."""

    label = ""
    _note = ""

    def note(self, message: str) -> None:
        self._note = message.rpartition(": ")[2]

    def warn(self, message: Any) -> None:
        reporter.warn(message)

    def flush(self) -> None:
        if self._note:
            typer.echo(f"{self.label}  {self._note}")
        self._note = ""


def _heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)


def _program() -> str:
    """As this user must type it: the environment that holds the command may not be active."""
    return "scrape-cli" if shutil.which("scrape-cli") else shlex.quote(sys.argv[0])
