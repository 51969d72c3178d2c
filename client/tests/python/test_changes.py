"""Ranges, snapshots and consumers."""

from datetime import datetime, timezone
from decimal import Decimal
from threading import Timer

import pytest
from nodes import captured

import sillage
from sillage import Start, Transaction
from sillage._page import read_page
from sillage.v1 import change_pb2


def add(client, *numbers, customer="a"):
    rows = [{"id": n, "customer": customer} for n in numbers]
    return client.write(Transaction().insert("orders", rows))


def ids(changes):
    return [(change.after or change.before)["id"] for change in changes]


def test_a_change_has_its_commit_its_images_and_its_schema(shop):
    add(shop, 1)
    both = Transaction().update("orders", 1, {"total": 2}).delete("orders", 1)
    commit = shop.write(both, context="why")
    insert, update, delete = shop.changes("dbo_orders")
    old = {"id": 1, "customer": "a", "total": None}
    new = {**old, "total": Decimal("2.00")}
    assert [(c.op, c.before, c.after, c.changed) for c in (insert, update, delete)] == [
        ("insert", None, old, tuple(old)),
        ("update", old, new, ("total",)),
        ("delete", new, None, tuple(old)),
    ]
    assert (delete.lsn, delete.seqval, delete.time) == (commit.lsn, 2, commit.time)
    assert (delete.user, delete.context, delete.origin) == ("admin", "why", None)
    schema = delete.schema
    assert (schema.instance, schema.table_name, schema.key) == ("dbo_orders", "orders", ("id",))
    assert schema.columns[2] == sillage.Column(
        name="total", type="decimal", id=3, precision=10, scale=2
    )


@pytest.mark.parametrize("resync", [False, True])
def test_a_change_from_a_source_has_its_origin(resync):
    # Only a source gives a commit an origin, and these tests have no PostgreSQL.
    origin = {"position": "0/16B3748", "time": {"seconds": 60, "nanos": 7000}, "resync": resync}
    sent = {"kind": change_pb2.CHANGE_KIND_INSERT, "schema_id": 1, "origin": origin}
    [change] = read_page(change_pb2.Page(changes=[sent], schemas=[{"id": 1}])).changes
    time = datetime(1970, 1, 1, 0, 1, 0, 7, timezone.utc)
    assert change.origin == sillage.Origin(position="0/16B3748", time=time, resync=resync)


def test_a_schema_says_whether_its_instance_keeps_keys_only(shop):
    shop.sql("ALTER TABLE orders ENABLE CHANGE_TRACKING")
    add(shop, 1)
    changes = shop.changes(["dbo_orders", "dbo_orders_tracking"])
    assert {c.schema.instance: (c.schema.keys_only, c.after["customer"]) for c in changes} == {
        "dbo_orders": (False, "a"),
        "dbo_orders_tracking": (True, None),
    }


def test_the_mask_of_a_wide_table_names_the_right_columns(client):
    captured(client, "t", ", ".join(f"c{n} int" for n in range(20)))
    client.sql("INSERT INTO t (c0) VALUES (0); UPDATE t SET c1 = 1, c17 = 1")
    assert list(client.changes("dbo_t"))[1].changed == ("c1", "c17")


def test_a_range_starts_and_ends_where_it_is_told(shop):
    first = add(shop, 1)
    now = shop.changes("dbo_orders", start=Start.now())
    second = add(shop, 2)
    add(shop, 3)
    assert ids(shop.changes("dbo_orders", start=Start.lsn(second.lsn))) == [2, 3]
    assert ids(shop.changes("dbo_orders", start=Start.after(first.lsn), to=second.lsn)) == [2]
    assert ids(shop.changes("dbo_orders", start=Start.time(second.time), to=second.time)) == [2]
    assert (ids(now), ids(now), ids(now)) == ([], [2, 3], [])
    add(shop, 4)
    assert ids(shop.changes("dbo_orders", start=Start.position(now.position))) == [4]
    with pytest.raises(ValueError, match="no zone"):
        Start.time(datetime(2026, 1, 5))


def test_net_changes_give_each_key_once(shop):
    start = Start.after(add(shop, 1, 2).lsn)
    add(shop, 3, 4)
    shop.sql(
        "UPDATE orders SET total = 1; UPDATE orders SET total = 2; DELETE orders WHERE id % 2 = 0"
    )
    net = list(shop.changes("dbo_orders", start=start, net=True))
    assert ids(net) == [1, 3, 2]
    assert [(c.op, len(c.changed)) for c in net] == [("update", 1), ("insert", 3), ("delete", 3)]


def test_filters_hold_on_every_page_and_for_consumers(shop):
    add(shop, *range(40), customer="x" * 99_999)
    chosen = {"where": "id % 2 = 1", "columns": "customer"}
    shop.create_consumer("odd", "dbo_orders", **chosen)
    for changes in shop.changes("dbo_orders", **chosen), shop.acquire_consumer("odd").changes():
        rows = [change.after for change in changes]
        assert [row["id"] for row in rows] == list(range(1, 40, 2))
        assert list(rows[-1]) == ["id", "customer"]


def test_several_instances_and_a_schema_event_come_in_order(shop):
    captured(shop, "notes", "id int")
    shop.sql("INSERT INTO notes VALUES (1); ALTER TABLE orders ADD due date DEFAULT '2026-01-05'")
    note, event = shop.changes(["dbo_orders", "dbo_notes"])
    assert (note.schema.instance, note.after) == ("dbo_notes", {"id": 1})
    assert (event.op, event.after, event.changed) == ("schema", None, ())
    assert "due" in event.statement
    assert event.schema.fills == {"due": datetime(2026, 1, 5).date()}


def test_the_position_passes_only_pages_that_were_read_to_their_end(shop):
    add(shop, *range(25), customer="x" * 99_999)
    first, second, _ = shop.changes("dbo_orders").pages()
    assert (first.more, first.partial_transaction) == (True, True)
    changes = shop.changes("dbo_orders")
    next(iter(changes))
    with pytest.raises(RuntimeError, match="no page"):
        _ = changes.position
    next(change for change in changes if change == second.changes[1])
    assert changes.position == first.position
    assert ids(changes) == list(range(len(first.changes), 25))


def test_following_waits_for_a_change(shop):
    pages = shop.changes("dbo_orders", follow=True).pages()
    assert next(pages).changes == []
    writer = Timer(0.2, add, [shop, 1])
    writer.start()
    # A loop that did not wait would use up these tries before the write.
    found = next(page for _, page in zip(range(5), pages, strict=False) if page.changes)
    writer.join()
    assert ids(found.changes) == [1]


def test_a_snapshot_at_an_lsn_or_a_time_has_the_rows_of_then(shop):
    first = add(shop, 1)
    add(shop, 2)
    between = next(iter(shop.changes("dbo_orders"))).time
    for at in [first.lsn, between]:
        with shop.snapshot("orders", at=at) as snapshot:
            assert [row["id"] for row in snapshot.rows("orders")] == [1]


def test_a_snapshot_and_the_changes_after_it_are_the_table(shop):
    commit = add(shop, *range(25), customer="x" * 99_999)
    with shop.snapshot(["orders"]) as snapshot:
        later = add(shop, 25)
        shop.create_consumer("load", "dbo_orders", start=Start.snapshot(snapshot.id))
        assert commit.lsn <= snapshot.lsn < later.lsn
        assert [row["id"] for row in snapshot.rows("orders")] == list(range(25))
        assert [row["id"] for row in snapshot.rows("orders", where="id = 24")] == [24]
        with pytest.raises(ValueError, match="name one of"):
            snapshot.rows("other")
    assert ids(shop.acquire_consumer("load").changes()) == [25]
    with pytest.raises(sillage.ExpiredError):
        list(snapshot.rows("orders"))


def test_a_consumer_goes_on_from_what_it_committed(shop):
    first = add(shop, 1)
    add(shop, 2)
    shop.create_consumer("c", "dbo_orders")
    consumer = shop.acquire_consumer("c")
    assert ids(consumer.changes()) == [1, 2]
    changes = consumer.changes(to=first.lsn)
    assert ids(changes) == [1]
    consumer.commit(changes.position)
    shop.create_consumer("c", "dbo_orders", if_not_exists=True)
    assert ids(shop.acquire_consumer("c").changes()) == [2]
    with pytest.raises(sillage.FencedError):
        consumer.commit(changes.position)

    shop.seek_consumer("c", Start.oldest())
    assert ids(shop.acquire_consumer("c").changes()) == [1, 2]
    shop.drop_consumer("c")
    shop.drop_consumer("c", if_exists=True)
    with pytest.raises(sillage.NotFoundError):
        shop.acquire_consumer("c")


def test_a_page_says_why_changes_are_held_back(node, database, shop):
    shop.create_consumer("c", "dbo_orders")
    shop.sql("EXEC sys.sp_cdc_stop_job")
    add(shop, 1)
    [page] = shop.changes("dbo_orders").pages()
    assert (page.changes, page.capture_stopped, page.consumer_paused) == ([], True, False)
    shop.sql("EXEC sys.sp_cdc_start_job")
    node.command("--database", database, "consumer", "pause", "c")
    [page] = shop.acquire_consumer("c").changes().pages()
    assert (page.changes, page.capture_stopped, page.consumer_paused) == ([], False, True)


def test_a_range_that_was_removed_gives_the_bounds(node, database, shop):
    first, second = add(shop, 1), add(shop, 2)
    node.command("--database", database, "cleanup", "--before", second.lsn)
    with pytest.raises(sillage.ExpiredError) as raised:
        shop.changes("dbo_orders", start=Start.lsn(first.lsn))
    assert ids(shop.changes("dbo_orders", start=Start.lsn(raised.value.facts["min_lsn"]))) == [2]
