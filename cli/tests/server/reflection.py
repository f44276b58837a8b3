"""SQLAlchemy and pandas against the server that libpq's variables name, as `clients.rs` fills it."""

import warnings
from datetime import UTC, date, datetime
from decimal import Decimal

import pandas as pd
import psycopg
import sqlalchemy as sa
from psycopg.types import TypeInfo
from sqlalchemy import orm


def equal(found: object, expected: object) -> None:
    assert found == expected, f"{found!r} is not {expected!r}"


def types_are_found_by_name() -> None:
    with psycopg.connect("") as connection:
        found = TypeInfo.fetch(connection, "integer")
        assert found is not None
        equal((found.name, found.oid, found.array_oid), ("int4", 23, 1007))
        equal(TypeInfo.fetch(connection, "hstore"), None)


def the_inspector_lists_everything(engine: sa.Engine) -> None:
    inspector = sa.inspect(engine)
    equal(inspector.get_schema_names(), ["archive", "information_schema", "public"])
    equal(inspector.get_table_names(), ["sale"])
    equal(inspector.get_table_names("archive"), ["old"])
    equal(inspector.get_view_names(), ["cheap"])
    equal([inspector.has_table(name) for name in ("sale", "old", "far")], [True, False, True])
    assert "price < 2" in inspector.get_view_definition("cheap")

    columns = inspector.get_columns("sale")
    equal(
        [
            (it["name"], it["type"].compile(engine.dialect), it["nullable"], it["default"])
            for it in columns
        ],
        [
            ("id", "BIGINT", False, None),
            ("code", "VARCHAR(20)", False, None),
            ("price", "NUMERIC(10, 2)", True, "1.5"),
            ("Day", "DATE", True, None),
            ("sold", "TIMESTAMP WITH TIME ZONE", True, None),
        ],
    )
    identity = columns[0]["identity"]
    assert identity is not None
    equal((identity["always"], identity["start"], identity["increment"]), (False, 5, 1))
    equal(inspector.get_pk_constraint("sale")["constrained_columns"], ["id"])
    equal(
        [(it["name"], it["column_names"]) for it in inspector.get_unique_constraints("sale")],
        [("once_a_day", ["Day", "code"])],
    )
    equal(
        [(it["name"], it["column_names"], it["unique"]) for it in inspector.get_indexes("sale")],
        [("by_price", ["price"], False), ("once_a_day", ["Day", "code"], True)],
    )
    equal(inspector.get_foreign_keys("sale"), [])
    equal(inspector.get_check_constraints("sale"), [])


def reflected_tables_can_be_used_and_made_again(engine: sa.Engine) -> None:
    metadata = sa.MetaData()
    metadata.reflect(engine, views=True)
    equal(sorted(metadata.tables), ["cheap", "sale"])
    sale, cheap = metadata.tables["sale"], metadata.tables["cheap"]
    with engine.begin() as connection:
        equal(connection.execute(sale.insert().values(code="a")).inserted_primary_key, (5,))
        rows = [{"code": code, "Day": date(2024, 2, 29), "price": 3} for code in "bc"]
        connection.execute(sale.insert(), rows)
        connection.execute(sale.update().where(sale.c.code == "b").values(price=Decimal(7)))
        equal(connection.execute(sa.select(cheap)).all(), [(5, Decimal("1.50"))])

    copy = sale.to_metadata(sa.MetaData(), schema="archive")
    copy.create(engine)
    with engine.begin() as connection:
        equal(connection.execute(copy.insert().values(code="a")).inserted_primary_key, (5,))
        equal(connection.execute(copy.delete().where(copy.c.id == 5)).rowcount, 1)
    inspector = sa.inspect(engine)
    equal(repr(inspector.get_columns("sale", "archive")), repr(inspector.get_columns("sale")))
    equal(inspector.get_indexes("sale", "archive"), inspector.get_indexes("sale"))


class Base(orm.DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "note"
    id: orm.Mapped[int] = orm.mapped_column(primary_key=True)
    text: orm.Mapped[str] = orm.mapped_column(index=True)


def mapped_objects_are_stored(engine: sa.Engine) -> None:
    Base.metadata.create_all(engine)
    with orm.Session(engine) as session:
        notes = [Note(text=f"{number}%") for number in range(1500, 0, -1)]
        session.add_all(notes)
        session.flush()
        numbers = {note.text: note.id for note in notes}
        session.commit()
        found = session.scalars(sa.select(Note).where(Note.text.endswith("%", autoescape=True)))
        equal({note.text: note.id for note in found}, numbers)
    Base.metadata.drop_all(engine)
    equal(sa.inspect(engine).has_table("note"), False)


def frames_come_back_as_they_went(engine: sa.Engine) -> None:
    frame = pd.DataFrame(
        {
            "whole": [1, -(2**63), 3],
            "Real Number": [0.1, None, float("inf")],
            "text": ["it's", None, "日本"],
            "flag": [True, False, True],
            "moment": [datetime.fromisoformat("2024-02-29 13:05:00.5"), None, None],
            "zoned": [datetime(2024, 2, 29, tzinfo=UTC)] * 3,
        }
    )
    frame.to_sql("frame", engine)
    whole = pd.read_sql("frame", engine, index_col="index").sort_index().rename_axis(None)
    pd.testing.assert_frame_equal(whole, frame)

    frame.to_sql("frame", engine, if_exists="replace", index=False, method="multi")
    frame.to_sql("frame", engine, if_exists="append", index=False, chunksize=2)
    query = sa.text(
        "SELECT whole, count(*) AS n FROM frame WHERE whole > :least GROUP BY 1 ORDER BY 1"
    )
    counts = pd.read_sql(query, engine, params={"least": 0})
    equal(counts.to_dict("list"), {"whole": [1, 3], "n": [2, 2]})


def main() -> None:
    # SQLAlchemy only warns of a type that it does not know.
    warnings.simplefilter("error", sa.exc.SAWarning)
    engine = sa.create_engine("postgresql+psycopg://")
    types_are_found_by_name()
    the_inspector_lists_everything(engine)
    reflected_tables_can_be_used_and_made_again(engine)
    mapped_objects_are_stored(engine)
    frames_come_back_as_they_went(engine)


if __name__ == "__main__":
    main()
