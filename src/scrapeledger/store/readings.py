"""How another version reads the same capture: the evidence that tells a deploy from a change on the site."""

from collections.abc import Iterable

from scrapeledger.batch.base import READINGS
from scrapeledger.batch.columns import ITEM, OTHER_READINGS
from scrapeledger.batch.info import Batch
from scrapeledger.store.open_run import typed_fields
from scrapeledger.store.plan import Plan, Run
from scrapeledger.store.sql import TYPES, literal, name, parquet
from scrapeledger.workspace.schema import Schema


def readings_across(plan: Plan, run: Run, earlier_batches: Iterable[int], schema: Schema) -> str | None:
    """A query for the readings that link `run` to items last seen in `earlier_batches`, if there are any.

    `parse` leaves them in the later-parsed of two neighbouring batches. A replaced batch is a reading too.
    """
    choices = {choice.counted.info.id: choice for choice in plan.choices}
    earlier = [choices[batch_id] for batch_id in earlier_batches]
    rivals = [choice.reading_by(run.batch.version) for choice in earlier]
    rivals += [run.choice.reading_by(choice.counted.version) for choice in earlier]
    carriers = [run.batch, *(choice.counted for choice in earlier)]
    parts = readings_in(plan, carriers, {batch.info.id: batch for batch in rivals if batch}.values(), schema)
    if not parts:
        return None
    # Duplicates on one page that disagree prove nothing.
    agreed = "".join(
        f", CASE WHEN min({field}) = max({field}) THEN min({field}) END AS {field}"
        for field in map(name, schema.fields)
    )
    return f"SELECT source_id, capture_id, _version {agreed} FROM ({parts}) GROUP BY source_id, capture_id, _version"


def readings_in(plan: Plan, carriers: Iterable[Batch], rivals: Iterable[Batch], schema: Schema) -> str:
    """The `other_readings` of `carriers`, the rows of `rivals`, and what the base kept of pruned ones."""
    selected = [
        (batch, f"(SELECT source_id, unnest({OTHER_READINGS}, recursive := true) FROM {parquet(batch.path)})")
        for batch in carriers
        if batch.info.has_other_readings
    ]
    selected += [(batch, f"{parquet(batch.path)} WHERE outcome = {literal(ITEM)}") for batch in rivals]
    parts = [
        f"SELECT source_id, capture_id, {literal(batch.version)} AS _version {typed_fields(batch, schema)} FROM {rows}"
        for batch, rows in selected
        if batch.path.exists()
    ]
    if plan.base and READINGS in plan.base.manifest.digests:
        # The empty part supplies fields that were added since the base was written.
        parts.append(f"FROM {parquet(plan.base.folder / READINGS)}")
        fields = "".join(f", NULL::{TYPES[spec.type]} AS {name(field)}" for field, spec in schema.fields.items())
        parts.append(f"SELECT NULL::VARCHAR AS source_id {fields} WHERE false")
    return " UNION ALL BY NAME ".join(parts)
