"""Which of the rivals that are under our price an alert has yet to tell of."""

from datetime import datetime
from typing import Any

import msgspec

from scrapeledger.alerts.spans import STILL_NEWS
from scrapeledger.config.alerts import Alert
from scrapeledger.errors import UsageError
from scrapeledger.sql import Connection
from scrapeledger.store.read.news import SAME_MOVE_AGAIN
from scrapeledger.store.rivals import Pair, rivals_query, schema_of
from scrapeledger.workspace.layout import Layout

Undercut = dict[str, Any]
"""A row of `rivals`."""


class ToldUndercut(msgspec.Struct, frozen=True):
    """The last undercut that was told of one pair. The alerts' state file keeps these names."""

    pair: Pair
    since: datetime
    prices: tuple[int, int]
    goes_on: bool = True
    """The rival was cheaper each time that the alert has looked since."""


def find_undercuts(
    db: Connection, workspace: Layout, alert: Alert, began: datetime, told: tuple[ToldUndercut, ...]
) -> tuple[list[Undercut], tuple[ToldUndercut, ...]]:
    """The undercuts that are news to an alert which `began` then, and what it will have told once they are sent."""
    conditions = alert.conditions
    assert conditions.undercut
    try:
        workspace.check_source(conditions.undercut)
    except UsageError as error:
        raise alert.mistake("undercut", str(error)) from None
    try:
        schema = schema_of(db, workspace, conditions.undercut)
    except UsageError:
        return [], told  # Our list has yet to be ingested.
    query = rivals_query(db, schema, [conditions.undercut], keys=conditions.items, words=" ".join(conditions.words))
    known = {each.pair: each for each in told}
    news = []
    for row in db.sql(query).to_arrow_table().to_pylist():
        pair, since = Pair(*(row[part] for part in Pair._fields)), row["cheaper_since"]
        before, prices = known.get(pair), (row["price_cents"], row["other_price_cents"])
        if not since:
            # A page that failed for a night has not ended anything.
            if before and row["left_out"] != "stale":
                known[pair] = msgspec.structs.replace(before, goes_on=False)
            continue
        is_wanted = since >= began - STILL_NEWS and pair.other_source in (conditions.sources or [pair.other_source])
        is_told = before and (before.goes_on or (before.prices == prices and since - before.since < SAME_MOVE_AGAIN))
        if is_wanted and not is_told:
            news.append(row)
            known[pair] = ToldUndercut(pair, since, prices)
        elif before:
            known[pair] = msgspec.structs.replace(before, goes_on=True)
    return news, tuple(known.values())
