"""Rows of one run that share a key: which are history, which are duplicates, and which duplicate wins."""

import pyarrow as pa

from scrapeledger.config.schema import Field
from scrapeledger.sql import column, commas, count, name
from scrapeledger.store.apply.field_rules import beyond_tolerance
from scrapeledger.store.apply.open_run import OpenRun
from scrapeledger.store.plan import split_into_sightings
from scrapeledger.store.tables import WorkTables


def settle_duplicates(work: WorkTables, run: OpenRun, number: int) -> None:
    """Leave in `run.rows` one row for each sighting of an item. `number` tells the runs of a stretch apart."""
    db = work.db
    losers = f"losers_{number}"
    repeated = f"SELECT source_id FROM ({run.rows}) GROUP BY source_id HAVING count(*) > 1"
    # Counting hashes is quicker, and a collision only leads on to the exact test.
    if count(db, f"SELECT count(DISTINCT hash(source_id)) FROM ({run.rows})") == run.batch.info.counts.items:
        return
    db.execute(f"CREATE OR REPLACE TEMP TABLE repeated AS FROM ({run.rows}) SEMI JOIN ({repeated}) USING (source_id)")
    _number_sightings(work, own_crawl=run.batch.run.origin == "fetch")
    run.repeats = count(db, "SELECT coalesce(max(_sighting), 1) FROM copies") > 1
    fields = {field: run.batch.info.schema.fields[field] for field in run.batch.info.fields_read}
    tracked = commas(["0", *(name(field) for field, spec in fields.items() if spec.track)])
    run.outcome.conflicts = count(
        db,
        f"""CREATE OR REPLACE TEMP TABLE conflicts AS
            SELECT source_id, _sighting FROM copies GROUP BY ALL HAVING count(DISTINCT row({tracked})) > 1""",
    )
    db.execute(
        f"""CREATE OR REPLACE TEMP TABLE {losers} AS
            SELECT _row FROM copies ANTI JOIN conflicts USING (source_id, _sighting)
            QUALIFY row_number() OVER (
                PARTITION BY source_id, _sighting ORDER BY url, position, fetched_at, _row) > 1"""
    )
    for sighting in column(db, "SELECT DISTINCT _sighting FROM conflicts ORDER BY 1"):
        earlier = f"(FROM copies ANTI JOIN {losers} USING (_row) WHERE _sighting = {sighting - 1})"
        stored = work.items if sighting == 1 else earlier
        db.execute(f"INSERT INTO {losers} {_outvoted(fields, sighting, stored)}")
    run.rows = f"FROM ({run.rows}) ANTI JOIN {losers} USING (_row)"


def _outvoted(fields: dict[str, Field], sighting: int, stored: str) -> str:
    """The closest to the stored values wins, so that two pages that disagree never look like a change."""
    tracked = [(f"copy.{name(field)}", f"stored.{name(field)}", spec) for field, spec in fields.items() if spec.track]
    differing = " + ".join(f"({beyond_tolerance(*pair)})::INTEGER" for pair in tracked)
    distance = " + ".join(_distance(new, old) for new, old, spec in tracked if spec.numeric) or "0"
    return f"""
        SELECT copy._row
        FROM (FROM copies SEMI JOIN conflicts USING (source_id, _sighting) WHERE _sighting = {sighting}) copy
        LEFT JOIN {stored} stored ON stored.source_id = copy.source_id
        QUALIFY row_number() OVER (PARTITION BY copy.source_id ORDER BY
            CASE WHEN stored.source_id IS NOT NULL THEN ({differing}, {distance}) END,
            copy.url, copy.position, copy.fetched_at, copy._row) > 1"""


def _distance(new: str, old: str) -> str:
    """From 0 for equal numbers to 1 where one is null."""
    ratio = f"abs({new}::DOUBLE - {old}::DOUBLE) / (abs({new}::DOUBLE) + abs({old}::DOUBLE))"
    return f"CASE WHEN {new} IS NOT DISTINCT FROM {old} THEN 0 ELSE coalesce({ratio}, 1) END"


def _number_sightings(work: WorkTables, *, own_crawl: bool) -> None:
    """Our crawl sees an item once. Another tool's archive may hold months of it."""
    if own_crawl:
        work.db.execute("CREATE OR REPLACE TEMP TABLE copies AS SELECT *, 1 AS _sighting FROM repeated")
        return
    on_several_pages = work.db.execute(
        """SELECT source_id, list((_row, url, fetched_at) ORDER BY fetched_at, url) FROM repeated
           GROUP BY source_id HAVING count(DISTINCT url) > 1"""
    ).fetchall()
    numbered = [pair for _, rows in on_several_pages for pair in split_into_sightings(rows)]
    columns = {"_row": [row for row, _ in numbered], "_number": [number for _, number in numbered]}
    work.db.register("numbered", pa.table(columns, pa.schema(dict.fromkeys(columns, pa.int64()))))
    work.db.execute(
        """CREATE OR REPLACE TEMP TABLE copies AS
           SELECT repeated.*,
               coalesce(_number, dense_rank() OVER (PARTITION BY source_id ORDER BY fetched_at)) AS _sighting
           FROM repeated LEFT JOIN numbered USING (_row) ORDER BY _sighting"""
    )
    work.db.unregister("numbered")
