"""`match` on two generated catalogues, in which the same products have titles of their own."""

import argparse
import json
import random
import string
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from harness import SCRAPE_CLI, measure, show


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=50_000)
    count = parser.parse_args().items
    with tempfile.TemporaryDirectory() as name:
        workspace = Path(name)
        (workspace / "sources").mkdir()
        for source in ("mine", "theirs"):
            (workspace / f"sources/{source}.toml").touch()
            file = workspace / f"{source}.jsonl"
            file.write_text("".join(json.dumps(row) + "\n" for row in catalogue(source, count)))
            measure(SCRAPE_CLI, "-C", workspace, "import", source, file, "--time-field", "seen")
        measure(SCRAPE_CLI, "-C", workspace, "ingest")
        cost = measure(SCRAPE_CLI, "-C", workspace, "match", "mine", "--output", workspace / "found.parquet")
        likely = [row for row in pq.read_table(workspace / "found.parquet").to_pylist() if row["likely"]]
    right = sum(row["source_id"] == row["other_source_id"] for row in likely)
    header = ["wall s", "CPU s", "peak MB", "likely", "right"]
    show(f"`match` of {count:,} by {count:,} items", header, [[*cost, f"{len(likely):,}", f"{right:,}"]])


def catalogue(source: str, count: int) -> list[dict]:
    """Some words are common and most are rare, as in real titles. Each shop drops two words and adds two."""
    products, shop = random.Random(1), random.Random(source)
    words = ["".join(products.choices(string.ascii_lowercase, k=products.randint(3, 9))) for _ in range(20_000)]

    def some_words(dice: random.Random, number: int) -> list[str]:
        return [words[int(len(words) ** dice.random()) - 1] for _ in range(number)]

    rows = []
    for number in range(count):
        brand, model = words[products.randrange(500)], f"{products.choice(words)[:2]}-{products.randrange(9999)}"
        size, price = f"{products.choice([1, 2, 8, 64])} GB", products.randrange(500, 50_000)
        title = [brand, model, *shop.sample(some_words(products, 9), 7), *some_words(shop, 2), size]
        row = {"source_id": f"P{number}", "title": " ".join(title), "brand": brand, "price_cents": price}
        rows.append(row | {"seen": "2026-01-01"})
    return rows


if __name__ == "__main__":
    main()
