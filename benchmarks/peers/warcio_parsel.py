"""warcio and parsel: the first match of each CSS rule on each page, to Parquet."""

import json
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from parsel import Selector
from w3lib.encoding import html_to_unicode
from warcio import ArchiveIterator

archive, output, rules = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])


def first(page, css, attr=None):
    for node in page.css(css):
        text = node.attrib.get(attr, "") if attr else " ".join(node.xpath("string()").get().split())
        if text.strip():
            return text.strip()
    return None


rows = []
with Path(archive).open("rb") as file:
    for record in ArchiveIterator(file):
        if record.rec_type == "response":
            page = Selector(html_to_unicode(record.http_headers["Content-Type"], record.content_stream().read())[1])
            values = {name: first(page, **rule) for name, rule in rules.items()}
            rows.append({"url": record.rec_headers["WARC-Target-URI"]} | values)
pq.write_table(pa.Table.from_pylist(rows), output)
