"""The part of `make bench` on how long a twin takes to start, on a small and on a large host."""

import asyncio
import os
import statistics
import time
from unittest import mock

from benchmarks.benched import MAKE_FILES, lab_settings
from gemma_forge.protocol.messages.twin import HOST_STATE, TwinSettings
from gemma_forge.remote import twins
from tests.support.lab import SQL
from tests.support.twins import claimed_host, printed_in

MORE_FILES = 120_000
LARGE_ROWS = 5 * 2**30 // 8192  # a row fills a page
ANSWER_SECONDS = 600
START = "To a twin whose database answers, seconds"
# A plain-stored row is not compressed. A table that its transaction has made needs no WAL under
# these settings, which halves the writing. They are the lab's own again before any twin starts.
MAKE_TABLE = """
set -e; cd /
{sql} 'ALTER SYSTEM SET wal_level = minimal' -c 'ALTER SYSTEM SET max_wal_senders = 0'
systemctl restart 'postgresql@*'
{sql} "SET ROLE mission; CREATE TABLE readings (id integer, data text);
    ALTER TABLE readings ALTER data SET STORAGE PLAIN;
    INSERT INTO readings SELECT n, repeat(md5(n::text), 250) FROM generate_series(1, {rows}) n;
    CREATE INDEX ON readings (id)"
{sql} 'ALTER SYSTEM RESET ALL'
systemctl restart 'postgresql@*'
{sql} 'VACUUM (FREEZE, ANALYZE) readings' -c CHECKPOINT
"""
CHECKS = {"a row of the large table": f"cd /; {SQL} 'SELECT 1 FROM readings WHERE id = 1' | grep 1"}
OF_THE_DATABASE = ("postgres", "the health URL", "the check")  # words in its workloads' names


def starts(lab, rounds):
    """Return a column for the plain lab, and one for the lab with more files and a large table."""
    lab.control("reset")
    lab.root(MAKE_TABLE.format(sql=SQL, rows=1))
    plain = measure(lab, rounds)
    try:
        lab.control("root", "python3", "-c", MAKE_FILES, str(MORE_FILES))
        lab.root(
            f"cd /; {SQL} 'DROP TABLE readings'; {MAKE_TABLE.format(sql=SQL, rows=LARGE_ROWS)}"
        )
        large = measure(lab, rounds)
    finally:
        lab.control("reset")
    large["As a multiple of the plain lab's"] = round(large[START] / plain[START], 2)
    return {"plain": plain, f"{MORE_FILES:,} more files and a large database": large}


def measure(lab, rounds):
    size = lab.root(f"cd /; {SQL} \"SELECT pg_size_pretty(pg_database_size('mission'))\"").strip()
    with mock.patch.dict(os.environ, lab_settings(lab)):
        seconds, workloads = asyncio.run(start_twins(lab, rounds))
    own = [one for one in workloads if any(word in one.name for word in OF_THE_DATABASE)]
    return {
        "Database": size,
        START: round(statistics.median(seconds), 1),
        "The database's workloads that are covered": "; ".join(w.name for w in own if not w.fault),
        "Those that are not": "; ".join(w.summary for w in own if w.fault) or "none",
    }


async def start_twins(lab, rounds):
    """Time each start. Also return the workloads, which only the last twin exercises."""
    settings = TwinSettings(CHECKS, lab.environment["FORGE_HEALTH_URL"])
    seconds, workloads = [], ()
    async with claimed_host() as host:
        for number in range(1, rounds + 1):
            began = time.monotonic()
            async with twins.of(host, settings) as twin:
                await twin.boot(HOST_STATE)
                query = f"cd /; {SQL} 'SELECT count(*) FROM assets'"
                while not (said := await printed_in(twin, query)).strip().isdecimal():
                    assert time.monotonic() - began < ANSWER_SECONDS, said
                seconds.append(time.monotonic() - began)
                if number == rounds:
                    workloads = await twin.find_workloads()
    return seconds, workloads
