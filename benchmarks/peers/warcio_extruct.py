"""warcio and extruct: the first product that each page declares, to Parquet."""

import sys
from pathlib import Path

import extruct
import pyarrow as pa
import pyarrow.parquet as pq
from warcio import ArchiveIterator

archive, output, *syntaxes = sys.argv[1:]


def typed(value, kinds):
    if isinstance(value, dict) and any(kind in str(value.get("@type")) for kind in kinds):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from typed(member, kinds)


rows = []
with Path(archive).open("rb") as file:
    for record in ArchiveIterator(file):
        if record.rec_type == "response":
            url, body = record.rec_headers["WARC-Target-URI"], record.content_stream().read()
            data = extruct.extract(body, url, syntaxes=syntaxes, uniform=True, errors="ignore")
            product = next(typed(data, ["Product"]), {})
            offer = next(typed(product, ["Offer"]), {})
            values = {"title": product.get("name"), "sku": product.get("sku"), "price": offer.get("price")}
            rows.append({"url": url} | {name: str(value) if value else None for name, value in values.items()})
pq.write_table(pa.Table.from_pylist(rows), output)
