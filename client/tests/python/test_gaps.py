"""What only a source makes: gaps, origins and changes of key. The pages are written by hand."""

import json
from datetime import datetime, timezone

import pyarrow.parquet as pq
import pytest

import sillage
from sillage._changes import Changes, Source
from sillage.v1 import change_pb2 as pb

MINUTE = datetime(1970, 1, 1, 0, 1, tzinfo=timezone.utc)
GAP = {
    "kind": pb.CHANGE_KIND_GAP,
    "lsn": "L2",
    "schema_id": 1,
    "gap": {"cause": "no slot", "from_position": "0/10", "from_time": {"seconds": 60}},
}


def schema(key, names=("id", "v")):
    of = {"type": {"kind": "TYPE_KIND_INT64"}, "source_type": "postgres:bigint"}
    columns = [{"id": n, "name": name, **of} for n, name in enumerate(names, 1)]
    return {"id": 1, "instance": "t", "columns": columns, "key": key}


def insert(number, **more):
    after = {"values": [{"integer_value": number}, {}]}
    return {"kind": pb.CHANGE_KIND_INSERT, "schema_id": 1, "after": after, **more}


def read(*pages, of=None, consumer=False, net=False, gaps=False):
    def fetch(position, _wait):
        n = int(position or 0)
        more, schemas = n + 1 < len(pages), [of or schema(["id"])]
        return pb.Page(changes=pages[n], schemas=schemas, position=str(n + 1), more=more)

    source = Source(None, "", ["t"], [], fetch, stops_at_gaps=consumer)
    return Changes(source, follow=False, net=net, from_oldest=True, gaps=gaps)


def test_a_read_of_all_changes_raises_at_a_gap_and_stays_before_it():
    changes, seen = read([insert(1)], [GAP, insert(2)]), []
    with pytest.raises(sillage.GapError, match="after 0/10: no slot; to read on") as raised:
        seen.extend(change.op for change in changes)
    assert (seen, changes.position, raised.value.facts["lsn"]) == (["insert"], "1", "L2")
    with pytest.raises(sillage.GapError):
        changes.to_arrow()


@pytest.mark.parametrize("how", ["net", "consumer"])
def test_a_read_that_may_go_on_warns_and_gives_only_rows(how):
    pages = [[insert(1)], [GAP], [insert(2)]]
    with pytest.warns(sillage.GapWarning, match="at L2"):
        assert [change.op for change in read(*pages, **{how: True})] == ["insert", "insert"]
    with pytest.warns(sillage.GapWarning, match="at L2"):
        assert read(*pages, **{how: True}).to_arrow()["id"].to_pylist() == [1, 2]


@pytest.mark.filterwarnings("error")
def test_a_read_that_asks_for_gaps_gets_them(tmp_path):
    event, row = read([GAP, insert(2)], gaps=True)
    assert (event.op, event.after, event.gap.from_time, row.gap) == ("gap", None, MINUTE, None)
    changes = read([GAP, insert(2)], gaps=True)
    assert changes.to_parquet(tmp_path / "file") == 1
    assert changes.gaps == [event.gap]
    [stored] = json.loads(pq.read_schema(tmp_path / "file").metadata[b"sillage.gaps"])
    assert (stored["lsn"], stored["from_time"]) == ("L2", MINUTE.isoformat())


def test_an_origin_is_in_a_change_and_on_request_in_arrow():
    origin = {"position": "0/20", "time": {"seconds": 60}, "transaction": "77"}
    page = [insert(1, origin=origin), insert(2)]
    assert next(iter(read(page))).origin.transaction == "77"
    assert read(page).to_arrow().column_names[6:] == ["id", "v"]
    rows = read(page).to_arrow(origin=True).to_pylist()
    assert [list(row.values())[6:11] for row in rows] == [
        [MINUTE, "0/20", "77", False, 1],
        [None, None, None, None, 2],
    ]


@pytest.mark.parametrize("key", [["v"], []])
def test_a_copy_does_not_take_the_changes_of_another_key(key):
    [old] = read([insert(1)])
    [renamed] = read([insert(1)], of=schema(["number"], ("number", "v")))
    assert renamed.schema.since(old.schema.layout).sources["number"] == "id"
    [new] = read([insert(1)], of=schema(key))
    with pytest.raises(sillage.InvalidError, match="key has changed"):
        new.schema.since(old.schema.layout)
    with pytest.raises(sillage.InvalidError, match="key has changed"):
        read([insert(1)], of=schema(key), net=True).to_arrow(layout=old.schema.layout)


def test_a_node_takes_source_times_and_the_calls_about_gaps(shop):
    times = [shop.write(sillage.Transaction().insert("orders", [{"id": n}])).time for n in range(3)]
    start, end = sillage.Start.source_time(times[1]), sillage.End.source_time(times[1])
    assert [c.after["id"] for c in shop.changes("dbo_orders", start=start, to=end)] == [1]
    shop.create_consumer("c", "dbo_orders", accept_gaps=True)
    with pytest.raises(sillage.InvalidError, match="no gap to accept"):
        shop.accept_gap("c")
