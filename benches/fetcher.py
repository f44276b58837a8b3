"""Times psycopg on Penstock and on PostgreSQL, turn about, and checks that their answers agree.

Usage: fetcher.py POSTGRESQL_CONNECTION_STRING ROWS RUNS

libpq's variables name the Penstock server.
"""

import gc
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial

import psycopg
from psycopg.rows import TupleRow

Connection = psycopg.Connection[TupleRow]

TABLE = """CREATE TABLE sales AS SELECT
    i::BIGINT AS id, (i % 1000)::INT AS shop, (i * 7 % 100003 * 0.01)::NUMERIC(12,2) AS price,
    i::FLOAT8 / 7 AS weight, DATE '2024-01-01' + (i % 365)::INT AS day,
    TIMESTAMP '2024-01-01' + i * INTERVAL '1 second' AS sold, 'note number ' || i AS note
    FROM generate_series(1, {rows}) AS g(i)"""
QUERY = "SELECT * FROM sales"
ROUND_TRIPS = 2000


def fetch(connection: Connection, binary: bool) -> tuple[float, float]:
    """The seconds until the rows have arrived, and until they are Python's values too."""
    started = time.perf_counter()
    cursor = connection.execute(QUERY, binary=binary)
    arrived = time.perf_counter()
    rows = cursor.fetchall()
    converted = time.perf_counter()
    del rows
    return arrived - started, converted - started


def round_trip(connection: Connection, query: str, values: list[int] | None) -> tuple[float]:
    times = []
    for _ in range(ROUND_TRIPS):
        started = time.perf_counter()
        connection.execute(query, values).fetchall()
        times.append(time.perf_counter() - started)
    return (statistics.median(times),)


def main(theirs: str, rows: str, runs: str) -> None:
    gc.disable()
    servers = [psycopg.connect(address, autocommit=True) for address in ("", theirs)]
    for server in servers:
        server.execute(TABLE.format(rows=int(rows)))
    servers[1].execute("VACUUM ANALYZE sales")
    for binary in (False, True):
        ours, other = (sorted(it.execute(QUERY, binary=binary).fetchall()) for it in servers)
        if ours != other or len(ours) != int(rows):
            sys.exit("the two servers' rows differ")
        del ours, other

    def show(names: list[str], task: Callable[[Connection], tuple[float, ...]]) -> None:
        turns = [[task(server) for server in servers] for _ in range(int(runs))]
        for at, name in enumerate(names):
            own, peer = (min(turn[side][at] for turn in turns) * 1e3 for side in (0, 1))
            print(f"{name:32}{own:10.3f}{peer:12.3f}{own / peer:7.2f}")

    version = servers[1].info.parameter_status("server_version")
    print(f"\n{rows} rows of 7 columns, psycopg {psycopg.__version__}, PostgreSQL {version}")
    print(f"{'the fastest of ' + runs + ', in ms':32}  Penstock  PostgreSQL  ratio")
    for style in ("text", "binary"):
        names = [f"{style} rows arrive", f"{style} rows are Python's"]
        show(names, partial(fetch, binary=style == "binary"))
    show(["SELECT 1, median"], partial(round_trip, query="SELECT 1", values=None))
    show(["SELECT $1, median"], partial(round_trip, query="SELECT %s", values=[1]))


if __name__ == "__main__":
    main(*sys.argv[1:])
