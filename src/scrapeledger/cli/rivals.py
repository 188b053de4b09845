"""The commands that compare our prices with others': `match` and `rivals`."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Annotated, Any, TextIO

import typer

from scrapeledger.api import DEFAULT_WAIT
from scrapeledger.cli.options import FormatOption, OutputOption, Wait, workspace_of
from scrapeledger.cli.output import choose_format, write_rows
from scrapeledger.cli.tables import WIDEST_NAME, print_table, short_key
from scrapeledger.formats.money import show_money
from scrapeledger.showing import shortened, show_move, show_time

Mine = Annotated[str, typer.Argument(metavar="MINE", help="The source that has your own products.")]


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

    def cells(row: dict[str, Any]) -> dict[str, object]:
        how_sure = "certain" if row["certain"] else "likely" if row["likely"] else ""
        return {"their title": shortened(row["other_title"] or "", WIDEST_NAME), "match": how_sure, "why": row["why"]}

    format = choose_format(format, output)
    pairs = workspace_of(context, wait=wait).match(mine, *others or (), write=write)
    write_rows(pairs, format, output, partial(_print_pairs, cells))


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

    def cells(row: dict[str, Any]) -> dict[str, object]:
        gap = None if row["gap_percent"] is None else show_move(row["gap_percent"])
        since = show_time(row["cheaper_since"]) if row["cheaper_since"] else ""
        return {
            "gap": gap,
            "cheaper since": f"({row['left_out']})" if row["left_out"] else since,
            "link": row["other_url"],
        }

    format = choose_format(format, output)
    pairs = workspace_of(context, wait=wait).rivals(mine, cheaper=cheaper)
    write_rows(pairs, format, output, partial(_print_pairs, cells))


def _print_pairs(
    more_cells: Callable[[dict[str, Any]], dict[str, object]], rows: Iterator[dict[str, Any]], file: TextIO
) -> None:
    """Each pair with its two prices, and then the cells that the command adds."""
    lines = []
    for row in rows:
        ours, theirs = (
            None if row[f"{side}price_cents"] is None else show_money(row[f"{side}price_cents"], row[f"{side}currency"])
            for side in ("", "other_")
        )
        pair = {"id": short_key(row["source_id"]), "title": shortened(row["title"] or "", WIDEST_NAME), "price": ours}
        lines.append(pair | {"rival": row["other_source"], "their price": theirs} | more_cells(row))
    if lines:
        print_table(list(lines[0]), (list(line.values()) for line in lines), file=file)
