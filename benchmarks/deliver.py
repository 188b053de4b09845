"""Delivering to Postgres: the first time, a day later, and with nothing new, beside reloading both tables."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import psycopg
from catalogue import Catalogue
from harness import PEERS, SCRAPE_CLI, measure, show

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.postgres import running_server


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--items", type=int, default=1_000_000)
    items = parser.parse_args().items
    with tempfile.TemporaryDirectory() as folder, running_server() as port:
        url = f"postgresql://admin@127.0.0.1:{port}/postgres"
        catalogue = Catalogue(Path(folder), items)
        workspace = catalogue.workspace
        commands = {
            "ours": [SCRAPE_CLI, "-C", workspace.root, "deliver"],
            "peer": [sys.executable, PEERS / "postgres_reload.py", workspace.store],
        }
        rows = []
        with psycopg.connect(url, autocommit=True) as db:
            db.execute("CREATE SCHEMA ours; CREATE SCHEMA peer")

            def cost_of(who: str, label: str) -> float:
                before = server_cpu(db)
                cost = measure(*commands[who], f"{url}?options=-csearch_path%3D{who}")
                db.execute("CHECKPOINT")
                time.sleep(2)  # A connection's time is counted once its process has gone.
                server = server_cpu(db) - before
                rows.append([label, cost.wall, cost.cpu, server, cost.peak_mb])
                return cost.cpu + server

            for occasion in ("first delivery", "a day later"):
                catalogue.next_day()
                measure(SCRAPE_CLI, "-C", workspace.root, "ingest")
                ours = cost_of("ours", f"deliver, {occasion}")
                peer = cost_of("peer", f"reload, {occasion}")
                for row, cpu in zip(rows[-2:], (ours, peer), strict=True):
                    row += [row[1] / rows[-2][1], cpu / ours]
                check_same_rows(db, items)
            cost_of("ours", "deliver, nothing new")
            rows[-1] += ["", ""]
            [(size,)] = db.execute("SELECT pg_total_relation_size('ours.products')").fetchall()
        header = ["", "wall s", "CPU s", "server CPU s", "peak MB", "wall × ours", "all CPU × ours"]
        show(f"Delivery of {items:,} items, 2% changing and all seen again", header, rows)
        print(f"\nThe mirror's products take {size / 1e6:,.0f} MB.")


def server_cpu(db: psycopg.Connection) -> float:
    """The seconds that the server's ended connections have used, as Linux counts them."""
    [(pid,)] = db.execute("SELECT split_part(pg_read_file('postmaster.pid'), E'\\n', 1)").fetchall()
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def check_same_rows(db: psycopg.Connection, items: int) -> None:
    totals = """SELECT count(*), sum(price_cents), max(last_seen), (SELECT count(*) FROM {0}.product_changes)
                FROM {0}.products"""
    ours, peer = (db.execute(totals.format(who)).fetchone() for who in ("ours", "peer"))
    assert ours == peer and ours[0] == items


if __name__ == "__main__":
    main()
