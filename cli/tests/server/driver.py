"""psycopg 3 against the server that libpq's variables name."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import psycopg
from psycopg import errors
from psycopg.rows import TupleRow

Connection = psycopg.Connection[TupleRow]

# Each column's type here, its type for psycopg, and three values.
COLUMNS: list[tuple[str, str, list[object]]] = [
    ("BOOL", "bool", [True, False, True]),
    ("TINYINT", "int2", [0, 255, 7]),
    ("SMALLINT", "int2", [-32768, 32767, 0]),
    ("INT", "int4", [-(2**31), 2**31 - 1, 0]),
    ("BIGINT", "int8", [-(2**63), 2**63 - 1, 0]),
    ("NUMERIC(38,0)", "numeric", [Decimal("9" * 38), Decimal("-1E+37"), Decimal(0)]),
    ("NUMERIC(38,38)", "numeric", [Decimal("0." + "9" * 38), Decimal("-1E-38"), Decimal(0)]),
    ("NUMERIC(12,3)", "numeric", [Decimal("10000.001"), Decimal("-0.05"), Decimal(20000)]),
    ("REAL", "float4", [1.5, -math.inf, 0.0]),
    ("DOUBLE", "float8", [0.1, math.inf, -5e-324]),
    ("TEXT", "text", ["", "a\tb\n\\N 'é' \"日本\",", "\\."]),
    ("VARCHAR(5)", "varchar", ["NULL", " a ", "\\N"]),
    ("DATE", "date", [date.min, date.max, date(2024, 2, 29)]),
    ("TIMESTAMP", "timestamp", [datetime.min, datetime.max, datetime(1999, 12, 31, 1, 2, 3, 40)]),
    ("TIMESTAMPTZ", "timestamptz", [datetime(y, 6, 1, 12, tzinfo=UTC) for y in (1, 1969, 9999)]),
    ("TIME", "time", [time.min, time.max, time(13, 5, 0, 500000)]),
    ("INTERVAL", "interval", [timedelta(0), timedelta(-3, 5, 7), timedelta(400, 86399)]),
    ("BYTEA", "bytea", [b"", bytes(range(256)), b"\\x"]),
    ("UUID", "uuid", [UUID(int=0), UUID(int=2**128 - 1), UUID(int=0x1234 << 70)]),
]
ROWS = [*zip(*(values for _, _, values in COLUMNS), strict=True), (None,) * len(COLUMNS)]
ENDLESS = "SELECT count(*) FROM generate_series(1, 1000000000000000) AS g(i) WHERE i % 7 = 0"


def same(found: object, expected: object) -> None:
    if found != expected:
        raise AssertionError(f"{found!r}\nis not\n{expected!r}")


@contextmanager
def raises(kind: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__}")


@contextmanager
def filling_every_type(connection: Connection) -> Iterator[None]:
    """Makes the table `every`, and checks afterwards that it holds ROWS, in both formats."""
    columns = ", ".join(f"c{at} {column[0]}" for at, column in enumerate(COLUMNS))
    connection.execute(f"CREATE OR REPLACE TABLE every ({columns})")
    yield
    for binary in (False, True):
        found = connection.execute("SELECT * FROM every", binary=binary).fetchall()
        same(sorted(found, key=lambda row: str(row[1])), sorted(ROWS, key=lambda row: str(row[1])))


def parameters(connection: Connection) -> None:
    for mark in ("%t", "%b", "%s"):
        with filling_every_type(connection):
            marks = ", ".join([mark] * len(COLUMNS))
            connection.cursor().executemany(f"INSERT INTO every VALUES ({marks})", ROWS)
        for at, value in enumerate(ROWS[1]):
            query = f"SELECT count(*) FROM every WHERE c{at} = {mark}"
            same(connection.execute(query, [value]).fetchall(), [(1,)])


def scales_and_arrays(connection: Connection) -> None:
    for mark, binary in (("%t", False), ("%b", True)):
        for digits in ("1.50", "0.000", "-12345678.90123", "0.00001", "100000000"):
            found = connection.execute(f"SELECT {mark}", [Decimal(digits)], binary=binary)
            same([str(value) for (value,) in found], [digits])
        for _, name, values in COLUMNS:
            # psycopg gives texts no type.
            array, cast = [*values, None], "::TEXT[]" if name in ("text", "varchar") else ""
            found = connection.execute(f"SELECT {mark}{cast}", [array], binary=binary)
            same(found.fetchall(), [(array,)])
        query = f"SELECT i FROM generate_series(1, 9) AS g(i) WHERE i = ANY({mark}) LIMIT {mark}"
        same(connection.execute(query, [[2, 4, 6], 2]).fetchall(), [(2,), (4,)])
        same(connection.execute(query, [[], 2]).fetchall(), [])
        same(connection.execute("SELECT ARRAY[]::INT[]", binary=binary).fetchall(), [([],)])


def small_numbers(connection: Connection) -> None:
    """psycopg sends these as SMALLINT."""
    query = """SELECT substring('hello', %s, %s), round(1.2345, %s), 1 = ANY(%s),
        sum(i) OVER (ORDER BY i DESC ROWS %s PRECEDING)
        FROM generate_series(1, %s) AS g(i) ORDER BY i FETCH FIRST (%s) ROWS ONLY"""
    found = connection.execute(query, [2, 3, 2, None, 1, 9, 1]).fetchall()
    same(found, [("ell", Decimal("1.23"), None, 3)])


def copies(connection: Connection) -> None:
    cursor = connection.cursor()
    for style in ("text", "binary"):
        load = f"COPY every FROM STDIN (FORMAT {style})"
        with filling_every_type(connection), cursor.copy(load) as copy:
            copy.set_types([column[1] for column in COLUMNS])
            for row in ROWS:
                copy.write_row(row)
        with cursor.copy(f"COPY every TO STDOUT (FORMAT {style})") as copy:
            copy.set_types([column[1] for column in COLUMNS])
            same(list(copy.rows()), ROWS)
    with cursor.copy("COPY every TO STDOUT CSV HEADER") as copy:
        written = b"".join(copy)
    with filling_every_type(connection), cursor.copy("COPY every FROM STDIN CSV HEADER") as copy:
        copy.write(written)


def long_copies(connection: Connection) -> None:
    cursor, count = connection.cursor(), 100_000
    for style in ("text", "binary"):
        connection.execute("CREATE OR REPLACE TABLE long (n BIGINT, note TEXT)")
        with cursor.copy(f"COPY long FROM STDIN (FORMAT {style})") as copy:
            copy.set_types(["int8", "text"])
            for n in range(count):
                copy.write_row((n, "x" * (2_000_000 if n == 500 else n % 30)))
        same(cursor.rowcount, count)
        found = connection.execute("SELECT sum(n) FROM long WHERE length(note) = n % 30")
        same(found.fetchall(), [(sum(range(count)) - 500,)])


def cursors(connection: Connection) -> None:
    for binary in (False, True):
        with connection.transaction(), connection.cursor("c", binary=binary) as cursor:
            cursor.execute("SELECT i FROM generate_series(1, %s) AS g(i)", [1000])
            same(cursor.fetchmany(2), [(1,), (2,)])
            cursor.scroll(8)
            same(connection.execute("SELECT 1").fetchall(), [(1,)])
            same([i for (i,) in cursor], list(range(11, 1001)))


def transactions(connection: Connection) -> None:
    connection.execute("CREATE TABLE keyed (n INT PRIMARY KEY)")
    insert = "INSERT INTO keyed VALUES (%s)"
    with raises(errors.UniqueViolation):
        connection.cursor().executemany(insert, [(1,), (2,), (1,)])
    with connection.transaction():
        for n in range(8):
            connection.execute(insert, [n], prepare=True)
        with raises(errors.UniqueViolation), connection.transaction():
            connection.execute(insert, [3])
        same(connection.execute("UPDATE keyed SET n = n + %s WHERE n > %s", [10, 5]).rowcount, 2)
    same(connection.execute("SELECT sum(n) FROM keyed").fetchall(), [(48,)])


def stopping(connection: Connection) -> None:
    with psycopg.connect(autocommit=True) as operator:

        def stop(by_request: bool) -> None:
            query = (
                "SELECT stmt_id FROM information_schema.processlist WHERE id = %s AND state = %s"
            )
            own = [connection.info.backend_pid, "Executing"]
            while (found := operator.execute(query, own).fetchone()) is None:
                pass
            while not operator.execute("SELECT SHOW_NODE_INFO(%s)", found).fetchall():
                pass
            if by_request:
                connection.cancel_safe()
            else:
                operator.execute("SELECT STOP_STATEMENT(%s)", found)

        connection.execute("SET statement_timeout = '3min'")
        for by_request in (True, False):
            stopper = threading.Thread(target=stop, args=[by_request], daemon=True)
            stopper.start()
            try:
                connection.execute(ENDLESS)
            except errors.QueryCanceled as error:
                same("timeout" in str(error), False)
            stopper.join()


def main() -> None:
    values = [parameters, scales_and_arrays, small_numbers, copies, long_copies]
    for check in [*values, cursors, transactions, stopping]:
        with psycopg.connect(autocommit=True) as connection:
            check(connection)


if __name__ == "__main__":
    main()
