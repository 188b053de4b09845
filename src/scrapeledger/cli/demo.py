"""The `demo` command: a guided tour that runs the real commands on a practice shop."""

import io
import shlex
import shutil
import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from scrapeledger.api import Workspace
from scrapeledger.cli.output import write_csv
from scrapeledger.cli.tables import print_table
from scrapeledger.showing import byte_size, counted

_VALUES = "source, source_id, title, price_cents, currency, in_stock, rating::DECIMAL(3, 2)"
_STATE = f"SELECT {_VALUES}, last_seen FROM products"
_CHANGES = "SELECT product_id, field, old_value, new_value, changed_at FROM product_changes"


def demo(
    context: typer.Context,
    folder: Annotated[Path | None, typer.Argument(metavar="DIR", help="By default, ./demo-shop.")] = None,
) -> None:
    """Watch a week of a practice shop.

    It has a parser bug and a redesign, and both are repaired.

    Nothing leaves this machine. The workspace stays, for you to explore.

    \b
    Examples:
      scrape-cli demo
      scrape-cli demo /tmp/practice
    """
    tour = _Tour(context, Path(folder or context.find_root().params.get("folder") or "demo-shop"))
    tour.show_the_runs()
    tour.undo_the_edit()
    tour.mend_the_redesign()
    tour.repair_history()
    tour.show_the_week()
    tour.suggest()


class _Tour:
    def __init__(self, context: typer.Context, folder: Path) -> None:
        self.root_command = context.find_root().command
        self.folder = str(folder)
        self.workspace = Workspace(folder)
        _heading("1. Seven days of a shop with 100 products: fetch, parse, ingest")
        self.week = self.workspace.demo()

    def show_the_runs(self) -> None:
        week = self.week
        for moment, run in week.runs.items():
            if moment == week.deployed_at:
                typer.secho(
                    f"  A rule is edited: in_stock looks for {week.wrong_rule}, not {week.right_rule}.", fg="yellow"
                )
            typer.echo(f"  {moment:%a %d %b}  {counted(run.new_items, 'new item')}, {counted(run.changes, 'change')}")

    def undo_the_edit(self) -> None:
        _heading("2. Nothing failed, but in_stock has changed its meaning")
        self.command("stats shop --by day --field in_stock")
        _heading("3. Put the rule back, and size the damage before repairing it")
        self.week.mend_rule()
        self.command("compare-versions shop")

    def mend_the_redesign(self) -> None:
        _heading("4. The shop was also redesigned, on the last day: find the prices again")
        self.command("mend shop --write")

    def repair_history(self) -> None:
        _heading("5. Repair history from the pages that were kept")
        self.command("reparse shop", output=False)
        self.command("ingest")
        _heading("6. Walk a value back to its page")
        self.command("trace shop KW-017 --field in_stock")

    def show_the_week(self) -> None:
        _heading("7. Which prices dropped this week?")
        self.command("changes --drops --since 7d")
        _heading("8. Storing only what changed")
        ends = self.workspace.sql("SELECT ended_at FROM runs")["ended_at"].to_pylist()
        snapshots = [f"SELECT {_VALUES}, TIMESTAMPTZ '{end}' FROM products_at('{end}') WHERE listed" for end in ends]
        lines = [
            ["current state and changes", *self.measure([_STATE, _CHANGES])],
            ["a full snapshot each day", *self.measure(snapshots)],
        ]
        print_table(["kept as", "rows", "bytes, as CSV"], lines)

    def measure(self, queries: list[str]) -> tuple[str, str]:
        """Their rows, and their size as CSV: at this scale a database file is nearly all empty blocks."""
        rows = 0
        text = io.StringIO()
        for query in queries:
            table = self.workspace.sql(query)
            rows += table.num_rows
            write_csv(table.to_reader(), text)
        return f"{rows:,}", byte_size(len(text.getvalue().encode()))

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


def _heading(text: str) -> None:
    typer.secho(f"\n{text}", bold=True)


def _program() -> str:
    """The command as this user must type it, since the environment that holds it may not be active."""
    return "scrape-cli" if shutil.which("scrape-cli") else shlex.quote(sys.argv[0])
