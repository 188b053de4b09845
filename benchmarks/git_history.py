"""A long history of a small file in git: `import --git`, the same again with nothing new, and `ingest`."""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path

from harness import SCRAPE_CLI, measure, show

SOURCE = """whole_crawls = true
[extract]
items = { json = "items" }
[extract.fields]
source_id = { json = "id" }
price_cents = { json = "price" }
"""
ITEMS = 20
FIRST_COMMIT = 1_700_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--versions", type=int, default=2000)
    versions = parser.parse_args().versions
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        (root / "sources").mkdir()
        (root / "sources/feed.toml").write_text(SOURCE)
        make_history(root / "history", versions)
        move_in = ("import", "feed", "--git", "history", "feed.json")
        steps = {"import": move_in, "import again": move_in, "ingest": ("ingest",)}
        rows = [[step, *measure(SCRAPE_CLI, *command, cwd=root)] for step, command in steps.items()]
    show(f"{versions:,} versions of {ITEMS} items", ["", "wall s", "CPU s", "peak MB"], rows)


def make_history(folder: Path, versions: int) -> None:
    """Hourly commits, in each of which one price moves."""
    prices = [1000] * ITEMS
    commits = []
    for number in range(versions):
        prices[number % ITEMS] += 1
        feed = json.dumps({"items": [{"id": key, "price": price} for key, price in enumerate(prices)]})
        commits.append(
            f"commit refs/heads/main\ncommitter Scraper <scraper@shop.example> {FIRST_COMMIT + 3600 * number} +0000\n"
            f"data 0\nM 100644 inline feed.json\ndata {len(feed)}\n{feed}\n"
        )
    subprocess.run(["git", "init", "--quiet", "--initial-branch=main", folder], check=True)
    subprocess.run(["git", "fast-import", "--quiet"], cwd=folder, input="".join(commits), text=True, check=True)


if __name__ == "__main__":
    main()
