"""Copies a tally's changed totals into SQLite. It can be killed at any point, and loses nothing."""

import argparse
import json
import os
import sqlite3
import time
import urllib.parse
import urllib.request
from typing import Any

ADMIN = os.environ.get("WEIR_ADMIN_URL", "http://127.0.0.1:6070")
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {os.environ.get('WEIR_ADMIN_TOKEN', '')}"}


def ask(path: str, body: dict[str, Any] | None = None) -> dict[str, Any]:
    request = urllib.request.Request(ADMIN + path, json.dumps(body).encode() if body else None, HEADERS)
    with urllib.request.urlopen(request, timeout=10) as reply:
        answer: dict[str, Any] = json.load(reply)
    return answer


def copy_changed(database: sqlite3.Connection, tally: dict[str, str], page_size: int) -> None:
    cursor: dict[str, str] = {}
    while True:
        page = ask("/api/tallies/changed?" + urllib.parse.urlencode({**tally, **cursor, "limit": page_size}))
        # Save first, and then acknowledge. These are whole totals, so saving one twice does no harm.
        with database:
            database.executemany("INSERT OR REPLACE INTO totals VALUES (:value, :total)", page["totals"])
        ask("/api/tallies/acknowledge", {**tally, "totals": page["totals"]})
        if page["next"] is None:
            return
        cursor = {"after": page["next"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("domain")
    parser.add_argument("tally")
    parser.add_argument("database")
    parser.add_argument("--every", type=float, help="keep running, with this many seconds between passes")
    parser.add_argument("--page-size", type=int, default=1000)
    args = parser.parse_args()

    database = sqlite3.connect(args.database)
    database.execute("CREATE TABLE IF NOT EXISTS totals (value TEXT PRIMARY KEY, total INTEGER NOT NULL)")
    while True:
        copy_changed(database, {"domain": args.domain, "name": args.tally}, args.page_size)
        if args.every is None:
            return
        time.sleep(args.every)


if __name__ == "__main__":
    main()
