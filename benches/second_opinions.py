"""Checks the answers of `penstock-bench random --answers FILE` against DuckDB and PostgreSQL.

Usage: second_opinions.py FILE [POSTGRESQL_CONNECTION_STRING]

An answer is wrong if no peer that can run the query agrees with it. The peers differ from each
other in corners, such as the type of a quotient, so one agreement is enough.
"""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal, InvalidOperation

import duckdb
import psycopg

Rows = list[tuple[str, ...]]
Peer = Callable[[str], Rows | None]


def canonical(value: object) -> str:
    """One spelling for each value. Scales and a float's last digits do not count."""
    if value is None:
        return "NULL"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    try:
        number = float(Decimal(text))
    except InvalidOperation:
        return text
    return "NaN" if math.isnan(number) else f"{number + 0.0:.12g}"


def canonical_rows(rows: Iterable[Sequence[object]]) -> Rows:
    return [tuple(canonical(value) for value in row) for row in rows]


@contextmanager
def open_duckdb(setup: list[str]) -> Iterator[Peer]:
    with duckdb.connect() as connection:
        connection.execute("SET integer_division = true")
        connection.execute("SET default_null_order = 'NULLS_LAST_ON_ASC_FIRST_ON_DESC'")
        for statement in setup:
            connection.execute(statement)

        def ask(sql: str) -> Rows | None:
            try:
                return canonical_rows(connection.execute(sql).fetchall())
            except duckdb.Error:
                return None

        yield ask


@contextmanager
def open_postgresql(address: str, setup: list[str]) -> Iterator[Peer]:
    """The database must compare text by bytes, as one made with `--locale=C.UTF-8` does."""
    with psycopg.connect(address, autocommit=True) as connection:
        connection.execute("SET statement_timeout = '5s'")
        connection.execute("SET search_path = pg_temp")
        for statement in setup:
            connection.execute(statement.encode())

        def ask(sql: str) -> Rows | None:
            try:
                return canonical_rows(connection.execute(sql.encode()).fetchall())
            except psycopg.Error:
                return None

        yield ask


def main() -> int:
    checked = wrong = 0
    with open(sys.argv[1], encoding="utf-8") as cases:
        for case in map(json.loads, cases):
            with ExitStack() as stack:
                peers = [stack.enter_context(open_duckdb(case["setup"]))]
                peers += [
                    stack.enter_context(open_postgresql(address, case["setup"]))
                    for address in sys.argv[2:]
                ]
                for sql, is_ordered, rows in case["answers"]:
                    ours = canonical_rows(rows)
                    opinions = [answer for ask in peers if (answer := ask(sql)) is not None]
                    if not is_ordered:
                        ours, opinions = sorted(ours), [sorted(answer) for answer in opinions]
                    checked += bool(opinions)
                    if opinions and ours not in opinions:
                        wrong += 1
                        theirs = opinions[-1]
                        print(f"seed {case['seed']}, round {case['round']}: {sql}")
                        print(f"  ours alone: {sorted(set(ours) - set(theirs))[:3]} of {len(ours)}")
                        print(f"  theirs: {sorted(set(theirs) - set(ours))[:3]} of {len(theirs)}")
    print(f"{checked} answers checked, {wrong} wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
