"""A value arrives as it was written, or is refused."""

import math
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from mirrors import mirrored
from nodes import captured

import sillage
from sillage import Transaction, Verbatim

NEPAL = timezone(timedelta(hours=5, minutes=45))
AMSTERDAM_1900 = timezone(timedelta(minutes=19, seconds=32))
VALUES = {
    "boolean": [True, False, None],
    "bigint": [0, -(2**63), 2**63 - 1],
    "float": [0.1, -0.0, math.inf, math.nan, 5e-324],
    "numeric": [Decimal("-1.10"), Decimal("1E-20"), Decimal("9" * 900 + ".5")],
    "text": ["", "Björn 🦀", "2026-01-05"],
    "bytea": [b"", b"\x00\xff"],
    "date": [date.min, date.max, Verbatim("0000-01-01"), Verbatim("-000043-03-15")],
    "time": [time.min, time.max, time(1, 2, 3, 250_000), Verbatim("10:00:00.0000001")],
    "timestamp": [datetime(1, 1, 1), Verbatim("2026-01-05T10:00:00.123456789")],
    "timestamptz": [
        datetime(2026, 1, 5, tzinfo=timezone.utc),
        datetime(2026, 1, 5, 1, 2, 3, 40, NEPAL),
        datetime(1900, 1, 5, tzinfo=AMSTERDAM_1900),
        Verbatim("2026-01-05T10:00:00.123456789Z"),
        Verbatim("2026-01-05T10:00:00+25:00"),
    ],
    "uuid": [UUID(int=7)],
    "json": ['{"a":  1.10}'],
}


@pytest.mark.parametrize("sql_type", VALUES)
def test_every_way_of_reading_gives_what_was_written(client, sql_type):
    values = VALUES[sql_type]
    captured(client, "t", f"id int PRIMARY KEY, v {sql_type}")
    client.write(Transaction().insert("t", [{"id": n, "v": v} for n, v in enumerate(values)]))
    with client.snapshot("t") as snapshot:
        ways = {
            "get": [client.get("t", n)["v"] for n in range(len(values))],
            "scan": [row["v"] for row in client.scan("t")],
            "snapshot": [row["v"] for row in snapshot.rows("t")],
            "changes": [change.after["v"] for change in client.changes("dbo_t")],
            "sql": [v for (v,) in client.sql("SELECT v FROM t ORDER BY id")[0].rows],
        }
    # Unlike ==, repr tells types, scales, offsets and zeros apart.
    assert repr(ways) == repr(dict.fromkeys(ways, values))


@pytest.mark.parametrize(
    ("sql_type", "text", "value"),
    [("numeric", "007", Decimal(7)), ("uuid", str(UUID(int=10)).upper(), UUID(int=10))],
)
def test_text_from_before_a_change_of_type_keeps_its_spelling(client, sql_type, text, value):
    captured(client, "t", "id int PRIMARY KEY, v text")
    client.write(Transaction().insert("t", [{"id": 1, "v": text}]))
    client.sql(f"ALTER TABLE t ALTER COLUMN v TYPE {sql_type}")
    *_, update = client.changes("dbo_t")
    assert (update.before["v"], update.after["v"]) == (text, value)


def test_a_parameter_keeps_its_type(client):
    values = (True, 7, 0.5, "x", b"x", Decimal("1.50"), date.max, time(1), UUID(int=1), None)
    values += (datetime(2026, 1, 5), datetime(2026, 1, 5, tzinfo=NEPAL))
    places = ", ".join(f"${n + 1}" for n in range(len(values)))
    assert repr(client.sql(f"SELECT {places}", values)[0].rows) == repr([values])


def test_values_that_only_postgresql_has_are_kept(node, database, client):
    kinds = {"n": "DECIMAL", "d": "DATE", "t": "TIME", "z": "TIMESTAMP_TZ"}
    mirrored(node, database, "t", **{c: {"kind": f"TYPE_KIND_{k}"} for c, k in kinds.items()})
    odd = [Verbatim(text) for text in ("0044-03-15 BC", "24:00:00", "infinity")]
    row = dict(zip("ndtz", [Decimal("-Infinity"), *odd], strict=True))
    client.write(Transaction().insert("t", [row, {**row, "n": Decimal("NaN")}]))
    assert repr(list(client.scan("t"))) == repr([row, {**row, "n": Decimal("NaN")}])


def test_values_of_numpy_and_pandas_and_large_integers_are_exact(client):
    client.sql("CREATE TABLE t (i int, f float, at timestamp, n numeric, e numeric)")
    at = "2026-01-05T10:00:00.123456789"
    row = {"i": np.int32(7), "f": np.float64(0.1), "at": pd.Timestamp(at), "n": 2**64}
    client.write(Transaction().insert("t", [{**row, "e": Decimal("1E+3")}]))
    assert list(client.scan("t")) == [{**row, "at": at, "e": 1000}]


@pytest.mark.parametrize(
    ("sql_type", "value"),
    [
        ("decimal(10, 2)", Decimal("0.001")),
        ("numeric", Decimal("1E+999999999")),
        ("bigint", 2**63),
        ("date", datetime(2026, 1, 5, 10)),
        ("timestamp", datetime(2026, 1, 5, tzinfo=NEPAL)),
        ("timestamptz", datetime(2026, 1, 5)),
        ("time", time(10, tzinfo=NEPAL)),
    ],
)
def test_a_value_that_does_not_fit_is_refused(client, sql_type, value):
    client.sql(f"CREATE TABLE t (v {sql_type})")
    with pytest.raises(sillage.InvalidError) as raised:
        client.write(Transaction().insert("t", [{"v": value}]))
    assert (raised.value.reason, raised.value.facts["column"]) == ("INVALID_VALUE", "v")


def test_a_change_far_over_the_usual_receive_limit_arrives(client):
    captured(client, "t", "id int PRIMARY KEY, v bytea")
    large = b"x" * (6 << 20)
    client.write(Transaction().insert("t", [{"id": 1, "v": large}]))
    assert [change.after["v"] == large for change in client.changes("dbo_t")] == [True]
