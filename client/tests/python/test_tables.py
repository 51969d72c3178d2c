"""Writes, gets, scans and SQL."""

import pickle
import sqlite3
from contextlib import closing
from decimal import Decimal
from itertools import count

import pytest

import sillage
from sillage import RequestId, Transaction


def order(number):
    return Transaction().insert("orders", [{"id": number}])


def ids(client, **bounds):
    return [row["id"] for row in client.scan("orders", **bounds)]


def test_operations_take_effect_in_order(shop):
    commit = shop.write(
        Transaction()
        .insert("orders", [{"id": 1, "customer": "a"}, {"customer": "b", "id": 2}])
        .update("orders", 2, {"total": Decimal("1.5")})
        .upsert("orders", [{"id": 2, "customer": "c"}, {"id": 3, "customer": "d"}])
        .delete("orders", 1)
    )
    assert (commit.inserted, commit.updated, commit.deleted) == (3, 2, 1)
    assert list(shop.scan("orders")) == [
        {"id": 2, "customer": "c", "total": Decimal("1.50")},
        {"id": 3, "customer": "d", "total": None},
    ]
    assert shop.get("orders", 2).lsn == commit.lsn
    assert shop.get("orders", 1) is None


def test_keys_of_several_columns_and_of_a_unique_index(client):
    client.sql("CREATE TABLE t (a int, b int, c text, PRIMARY KEY (a, b), CONSTRAINT u UNIQUE (c))")
    rows = [{"a": a, "b": b, "c": f"{a}{b}"} for a in range(3) for b in range(2)]
    client.write(
        Transaction()
        .insert("t", rows)
        .check("t", "10", exists=True, index="u")
        .update("t", "10", {"b": 5}, index="u")
        .upsert("t", [{"a": 1, "b": 6, "c": "11"}], index="u")
        .delete("t", "00", index="u")
    )
    assert client.get("t", (1, 5)) == client.get("t", "10", index="u") == {**rows[2], "b": 5}
    assert [row["b"] for row in client.scan("t", from_key=1, to_key=1)] == [5, 6]
    assert [row["c"] for row in client.scan("t", to_key=0)] == ["01"]


def test_a_scan_goes_through_many_pages(shop):
    shop.write(
        Transaction().insert("orders", [{"id": n, "customer": "x" * 99_999} for n in range(30)])
    )
    assert ids(shop, from_key=2) == list(range(2, 30))


def test_a_check_that_fails_writes_nothing(shop):
    old = shop.write(order(1)).lsn
    new = shop.write(Transaction().update("orders", 1, {"total": 5})).lsn

    def passes(**condition):
        try:
            shop.write(order(2).check("orders", 1, **condition).delete("orders", 2))
        except sillage.ConstraintError:
            return False
        return True

    assert [passes(exists=True), passes(exists=False)] == [True, False]
    assert [passes(lsn=new), passes(lsn=old)] == [True, False]
    passed = {
        operator: [n for n in (4, 5, 6) if passes(compare=("total", operator, n))]
        for operator in ("=", "<>", "<", "<=", ">", ">=")
    }
    assert passed == {"=": [5], "<>": [4, 6], "<": [6], "<=": [5, 6], ">": [4], ">=": [4, 5]}
    assert ids(shop) == [1]


def test_a_request_id_takes_effect_once_and_a_transaction_has_none_of_its_own(shop):
    once, transaction = RequestId(), order(1)
    assert shop.write(transaction, request_id=once) == shop.write(transaction, request_id=once)
    with pytest.raises(sillage.ConstraintError):
        shop.write(transaction)


def test_an_error_has_its_reason_and_facts_in_another_process_too(shop):
    with pytest.raises(sillage.ConstraintError) as raised:
        shop.write(order(1).insert("orders", [{"id": 2}, {"id": 1}]))
    error = pickle.loads(pickle.dumps(raised.value))
    assert (type(error), str(error)) == (sillage.ConstraintError, str(raised.value))
    assert (error.reason, error.facts["operation"]) == ("DUPLICATE_KEY", "1")


def test_a_stream_takes_parts_on_the_callers_thread_and_commits_once(shop):
    def parts():
        for (number,) in source.execute("VALUES (1), (2), (3)"):
            yield order(number)

    once = RequestId()
    with closing(sqlite3.connect(":memory:")) as source:
        commit = shop.write_stream(parts(), context="load", request_id=once)
        assert shop.write_stream(parts(), request_id=once) == commit
    changes = [(c.lsn, c.context, c.after["id"]) for c in shop.changes("dbo_orders")]
    assert changes == [(commit.lsn, "load", n) for n in (1, 2, 3)]


def test_an_exception_among_the_parts_aborts_a_stream(shop):
    def parts():
        yield from map(order, range(50))
        raise KeyError

    with pytest.raises(KeyError):
        shop.write_stream(parts())
    shop.write(order(1))
    assert ids(shop) == [1]


def test_a_refused_part_ends_an_endless_stream(shop):
    with pytest.raises(sillage.ConstraintError):
        shop.write_stream(order(n % 3) for n in count())
    assert ids(shop) == []


def test_a_write_past_the_limit_names_the_stream(shop):
    with pytest.raises(sillage.InvalidError, match="write_stream"):
        shop.write(Transaction().insert("orders", [{"customer": "x" * (128 << 20)}]))


def test_sql_gives_a_result_for_each_statement(shop):
    insert, select, rest = shop.sql(
        "INSERT INTO orders (id, customer) VALUES (@id, @name); PRINT 'a';"
        "SELECT id, customer AS id FROM orders; PRINT 'b'",
        {"id": 1, "name": "'); --"},
        context="ticket",
    )
    assert (insert.command, insert.count, insert.lsn) == ("INSERT", 1, shop.get("orders", 1).lsn)
    assert (select.rows, select.lsn, select.notices) == ([(1, "'); --")], None, ["a"])
    assert [(c.name, c.type) for c in select.columns] == [("id", "int32"), ("id", "text")]
    assert (rest.command, rest.notices) == ("", ["b"])
    assert [change.context for change in shop.changes("dbo_orders")] == ["ticket"]


def test_sql_with_a_request_id_takes_effect_once(shop):
    once, text = RequestId(), "INSERT INTO orders (id) VALUES (1)"
    assert shop.sql(text, request_id=once)[-1].lsn == shop.sql(text, request_id=once)[-1].lsn


def test_an_error_of_sql_has_its_state_and_line(shop):
    with pytest.raises(sillage.NotFoundError) as raised:
        shop.sql("SELECT 1;\nSELECT * FROM missing")
    assert (raised.value.facts["sqlstate"], raised.value.facts["line"]) == ("42P01", "2")


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda _: Transaction().insert("t", {"id": 1}), "list of dicts"),
        (lambda _: Transaction().insert("t", [{"a": 1}, {"a": 1, "b": 2}]), "row 1 has"),
        (lambda _: Transaction().insert("t", [{"a": {}}]), "json.dumps"),
        (lambda _: Transaction().check("t", 1), "one condition"),
        (lambda _: Transaction().check("t", 1, compare=("a", "==", 1)), "use one of"),
        (lambda client: client.write([{"id": 1}]), "no transaction"),
        (lambda client: client.write(Transaction(), request_id="a"), "RequestId"),
        (lambda client: client.changes("t", to=7), "an LSN as text"),
        (lambda client: client.sql("SELECT $1", "abc"), "lone one"),
        (lambda client: client.changes("t", start="0x00"), "Start.lsn"),
        (lambda client: client.changes("t", to="0x00", follow=True), "no end"),
    ],
)
def test_a_mistake_gets_advice(node, mistake, advice):
    with node.client() as client, pytest.raises((TypeError, ValueError), match=advice):
        mistake(client)
