"""The store at ten times the usual size: 10M items, a small source beside them, and a year of daily runs."""

import argparse
import tempfile
from pathlib import Path

from catalogue import Catalogue
from harness import SCRAPE_CLI, Cost, measure, show, typical


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=10_000_000)
    parser.add_argument("--days", type=int, default=365)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        costs = large_source(Path(name) / "large", options.items) | long_history(Path(name) / "long", options.days)
    show("Growth of the store", ["", "wall s", "peak MB"], [[label, c.wall, c.peak_mb] for label, c in costs.items()])


def ingest(catalogue: Catalogue) -> Cost:
    return measure(SCRAPE_CLI, "-C", catalogue.workspace.root, "ingest")


def daily(catalogue: Catalogue, days: int) -> list[Cost]:
    return [catalogue.next_day() and ingest(catalogue) for _ in range(days)]


def large_source(root: Path, items: int) -> dict[str, Cost]:
    small = Catalogue(root, 1000, "small")
    alone = typical(daily(small, 4)[1:])
    first, *later = daily(Catalogue(root, items), 3)
    return {
        f"{items:,} items, first day": first,
        f"{items:,} items, later days": typical(later),
        "1,000 items, alone in the store": alone,
        "1,000 items, beside the large source": typical(daily(small, 3)),
    }


def long_history(root: Path, days: int) -> dict[str, Cost]:
    catalogue = Catalogue(root, 20_000)
    early = typical(daily(catalogue, 4)[1:])
    batches = [catalogue.next_day() for _ in range(days - 7)]
    late = batches[-4].rename(root / batches[-4].name)
    catching_up = ingest(catalogue)
    return {
        "20,000 items, days 2 to 4": early,
        f"20,000 items, {days - 8} days in one ingest": catching_up,
        f"20,000 items, days {days - 2} to {days}": typical(daily(catalogue, 3)),
        "20,000 items, then a batch that is a week late": measure(SCRAPE_CLI, "-C", root, "ingest", late),
    }


if __name__ == "__main__":
    main()
