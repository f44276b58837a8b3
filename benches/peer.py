"""The peers' side of the benchmark. It writes the figures that `src/figures.rs` describes.

Usage: peer.py load THREADS DATABASE FIGURES TABLE FILES
       peer.py time-duckdb|time-polars THREADS TABLES FIGURES RUNS QUERIES [MEMORY_LIMIT]
       peer.py task THREADS DATABASE FIGURES SETUP TIMED CHECK
       peer.py tpcds-queries QUERIES

TABLES is a database, or a folder with a folder of Parquet files for each table.
"""

import importlib
import json
import resource
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb


def connect(threads: str, database: str) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(database, config={"threads": threads})
    connection.execute("SET integer_division = true")
    connection.execute("SET default_null_order = 'NULLS_LAST_ON_ASC_FIRST_ON_DESC'")
    connection.execute("SET enable_progress_bar = false")
    return connection


def peak_bytes() -> int:
    # On Linux, `getrusage` also counts the peak of the process that started this one.
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text(encoding="utf-8").split("VmHWM:")[1].split()[0]) * 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def load(threads: str, database: str, table: str, files: str) -> dict[str, object]:
    with connect(threads, database) as connection:
        started = time.perf_counter()
        connection.execute(f"CREATE TABLE {table} AS SELECT * FROM read_parquet(?)", [files])
        connection.execute("CHECKPOINT")
        seconds = time.perf_counter() - started
    return {
        "seconds": seconds,
        "size_bytes": Path(database).stat().st_size,
        "peak_bytes": peak_bytes(),
        "source": "Parquet",
    }


def task(threads: str, database: str, setup: str, timed: str, check: str) -> dict[str, object]:
    """Measures what `src/files.rs` describes."""
    with connect(threads, database) as connection:
        if setup:
            connection.execute(setup)
        started = time.perf_counter()
        connection.execute(timed)
        connection.execute("CHECKPOINT")
        seconds, peak = time.perf_counter() - started, peak_bytes()
        answer = connection.execute(check).fetchall()[0] if check else ()
    return {"seconds": seconds, "peak_bytes": peak, "answer": [str(value) for value in answer]}


def time_runs(number: int, run: Callable[[], object], runs: str) -> dict[str, object]:
    seconds = []
    for _ in range(1 + int(runs)):
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    return {"number": number, "cold_seconds": seconds[0], "hot_seconds": min(seconds[1:])}


def complete(connection: duckdb.DuckDBPyConnection, sql: str) -> None:
    """Leaves out turning the values into Python's, which is no work of DuckDB's."""
    connection.execute(sql).complete()


def time_duckdb(
    threads: str, tables: str, runs: str, queries: str, memory_limit: str = ""
) -> dict[str, object]:
    measured = []
    folders = list(Path(tables).iterdir()) if Path(tables).is_dir() else []
    for number, sql in json.loads(Path(queries).read_text(encoding="utf-8")):
        with connect(threads, ":memory:" if folders else tables) as connection:
            for folder in folders:
                connection.read_parquet(str(folder / "*.parquet")).create_view(folder.name)
            if memory_limit:
                connection.execute("SET memory_limit = ?", [memory_limit])
            times = time_runs(number, partial(complete, connection, sql), runs)
            result = connection.sql(sql)
            floats = [
                at for at, kind in enumerate(result.types) if str(kind) in ("DOUBLE", "FLOAT")
            ]
            rows = [["NULL" if v is None else str(v) for v in row] for row in result.fetchall()]
        measured.append({**times, "rows": rows, "float_columns": floats})
    return {
        "description": f"DuckDB {duckdb.__version__}, {threads} threads",
        "peak_bytes": peak_bytes(),
        "queries": measured,
    }


def time_polars(threads: str, tables: str, runs: str, queries: str, *_: str) -> dict[str, object]:
    """Leaves out the queries that its SQL refuses. Its answers are not kept."""
    polars = importlib.import_module("polars")
    frames = {it.name: polars.scan_parquet(it / "*.parquet") for it in Path(tables).iterdir()}
    context = polars.SQLContext(frames, eager=True)
    measured = []
    for number, sql in json.loads(Path(queries).read_text(encoding="utf-8")):
        try:
            measured.append(time_runs(number, partial(context.execute, sql), runs))
        except polars.exceptions.PolarsError as error:
            print(f"Polars refuses query {number}: {str(error).splitlines()[0]}", file=sys.stderr)
    return {
        "description": f"Polars {polars.__version__}, {threads} threads",
        "peak_bytes": peak_bytes(),
        "queries": measured,
    }


def write_tpcds_queries(queries: str) -> None:
    package = Path(importlib.import_module("duckdb_extension_tpcds").__path__[0])
    with duckdb.connect() as connection:
        connection.load_extension(str(next(package.rglob("*.duckdb_extension"))))
        rows = connection.execute("SELECT query_nr, query FROM tpcds_queries()").fetchall()
    Path(queries).write_text(json.dumps(rows), encoding="utf-8")


def main() -> None:
    if sys.argv[1] == "tpcds-queries":
        write_tpcds_queries(sys.argv[2])
        return
    step, threads, database, figures, *rest = sys.argv[1:]
    steps: dict[str, Callable[..., object]] = {
        "load": load,
        "time-duckdb": time_duckdb,
        "time-polars": time_polars,
        "task": task,
    }
    Path(figures).write_text(json.dumps(steps[step](threads, database, *rest)), encoding="utf-8")


if __name__ == "__main__":
    main()
