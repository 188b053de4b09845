"""What differs between the formats of a batch.

A store is rebuilt from batches of every age, and must tell the history that it told before. So a batch is judged by
the rules of the release that wrote it, and `reparse` brings an old run under today's.
"""

from dataclasses import dataclass

FORMAT = 3


@dataclass(frozen=True)
class FormatRules:
    """The rules that apply to the batches of one format. Each is named here, and stated where it is used."""

    has_linked_from: bool
    """Its rows have the column `_linked_from`."""
    fine_field_guard: bool
    """The field guard watches booleans and smaller shares of the items, and its holds last from run to run."""
    skips_block_pages: bool
    keeps_list_prices: bool
    """A list price stays while the price beside it is unreadable."""
    gone_is_sure: bool
    """A page that was gone settles the cause of its item's delisting."""
    tells_of_deploys: bool
    """`status` says when a deploy read the same pages differently."""

    checks_identity: bool
    """Items are known by page, barcode and title too, and not only by key and redirect."""
    evens_text: bool
    """Its text has no hidden characters, and one kind of space."""
    holds_jumps: bool
    reads_currency_signs: bool
    rounds_grace: bool
    names_all_originals: bool
    """Its run's `needs` has the file with the original of robots.txt too."""


def _rules(format: int) -> FormatRules:
    since_2, since_3 = format >= 2, format >= 3
    return FormatRules(
        has_linked_from=since_2,
        fine_field_guard=since_2,
        skips_block_pages=since_2,
        keeps_list_prices=since_2,
        gone_is_sure=since_2,
        tells_of_deploys=since_2,
        checks_identity=since_3,
        evens_text=since_3,
        holds_jumps=since_3,
        reads_currency_signs=since_3,
        rounds_grace=since_3,
        names_all_originals=since_3,
    )


RULES = {format: _rules(format) for format in range(1, FORMAT + 1)}
"""Format 1 is that of release 0.1.0, and format 2 that of 0.2.0."""
