"""The commands that compare our prices with others': `match` and `rivals`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scrapeledger.api import DEFAULT_WAIT
from scrapeledger.cli.options import Format, FormatOption, OutputOption, Wait, workspace_of

if TYPE_CHECKING:
    import pyarrow as pa

Mine = Annotated[str, typer.Argument(metavar="MINE", help="The source that has your own products.")]
_WIDEST_TITLE = 40


def match(
    context: typer.Context,
    mine: Mine,
    others: Annotated[
        list[str] | None, typer.Argument(metavar="[OTHER]...", help="Sources or watchlists. By default, all.")
    ] = None,
    write: Annotated[bool, typer.Option("--write", help="Add the certain and likely ones to matches.csv.")] = False,
    format: FormatOption = None,
    output: OutputOption = None,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Find your products at other sources.

    It lists up to three candidates for each, best first. A likely match counts once you type yes in matches.csv.

    \b
    Examples:
      scrape-cli match mine
      scrape-cli match mine north south --write
    """
    from scrapeledger.cli.output import choose_format

    def cells(row: dict[str, Any]) -> dict[str, object]:
        verdict = "certain" if row["certain"] else "likely" if row["likely"] else ""
        return {"their title": _title(row, "other_"), "match": verdict, "why": row["why"]}

    format = choose_format(format, output)
    _write(workspace_of(context, wait=wait).match(mine, *others or (), write=write), cells, format, output)


def rivals(
    context: typer.Context,
    mine: Mine,
    cheaper: Annotated[bool, typer.Option("--cheaper", help="Only the rivals that undercut you now.")] = False,
    format: FormatOption = None,
    output: OutputOption = None,
    wait: Wait = DEFAULT_WAIT,
) -> None:
    """Show who undercuts you, by how much, and since when.

    It gives each pair that matches.csv says yes to. The store has the same rows, as product_rivals.

    \b
    Examples:
      scrape-cli rivals mine
      scrape-cli rivals mine --cheaper --output undercuts.xlsx
    """
    from scrapeledger.cli.output import choose_format
    from scrapeledger.showing import show_move, show_time

    def cells(row: dict[str, Any]) -> dict[str, object]:
        gap = None if row["gap_percent"] is None else show_move(row["gap_percent"])
        since = show_time(row["cheaper_since"]) if row["cheaper_since"] else ""
        return {
            "gap": gap,
            "cheaper since": f"({row['left_out']})" if row["left_out"] else since,
            "link": row["other_url"],
        }

    format = choose_format(format, output)
    _write(workspace_of(context, wait=wait).rivals(mine, cheaper=cheaper), cells, format, output)


def _write(
    rows: "pa.Table", more: Callable[[dict[str, Any]], dict[str, object]], format: Format, output: Path | None
) -> None:
    """In a table for people, a pair has its prices and then the cells that `more` gives."""
    from scrapeledger.cli.change_tables import short_key
    from scrapeledger.cli.output import text_destination, write_rows
    from scrapeledger.cli.tables import print_table
    from scrapeledger.formats.money import show_money

    if format is not Format.TABLE:
        write_rows(rows, format, output)
        return
    lines = []
    for row in rows.to_pylist():
        ours, theirs = (
            None if row[f"{side}price_cents"] is None else show_money(row[f"{side}price_cents"], row[f"{side}currency"])
            for side in ("", "other_")
        )
        pair = {"id": short_key(row["source_id"]), "title": _title(row, ""), "price": ours}
        lines.append(pair | {"rival": row["other_source"], "their price": theirs} | more(row))
    with text_destination(output) as file:
        if lines:
            print_table(list(lines[0]), (list(line.values()) for line in lines), file=file)


def _title(row: dict[str, Any], side: str) -> str:
    from scrapeledger.showing import shortened

    return shortened(row[f"{side}title"] or "", _WIDEST_TITLE)
