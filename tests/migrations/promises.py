"""The checkers of a source's three promises, by the public API and PostgreSQL's own tables."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from servers import SOURCE, Json, Node, Refusal, Session, ensure, until

# By column id.
Row = dict[int, Any]


@dataclass
class Mirror:
    columns: list[Json]
    rows: list[Row]
    # Each has its `schema`.
    changes: list[Json]


def row_of(columns: list[Json], row: Json) -> Row:
    cells = zip(columns, row["values"], strict=True)
    return {column["id"]: next(iter(value.values()), None) for column, value in cells}


def read_mirrors(node: Node) -> dict[str, Mirror]:
    instances = node.call("ChangeService/ListInstances")["instances"]
    captured = {one["schema"]["tableName"]: one["schema"]["instance"] for one in instances}
    mirrors = {}
    for table in node.call("CatalogService/ListTables")["tables"]:
        name, mirror = table["name"], Mirror(table["columns"], [], [])
        page: Json = {"nextPageToken": ""}
        while True:
            token = page["nextPageToken"]
            page = node.call("TableService/Scan", table=f"public.{name}", pageToken=token)
            mirror.rows += [row_of(mirror.columns, one["row"]) for one in page.get("rows", [])]
            if not page.get("nextPageToken"):
                break
        start: Json = {"oldest": {}}
        while start:
            read = {"instances": [captured[name]], "from": start}
            page = node.call("ChangeService/ReadChanges", **read)["page"]
            schemas = {schema["id"]: schema for schema in page.get("schemas", [])}
            for change in page.get("changes", []):
                mirror.changes.append({**change, "schema": schemas[change["schemaId"]]})
            start = {"position": page["position"]} if page.get("more") else {}
        mirrors[name] = mirror
    return mirrors


def state(node: Node) -> str:
    """A stop lasts until a person ends it, so any later look finds it."""
    status = node.call("JobService/ListJobs")["jobs"][0]["status"]
    ensure(status["state"] != "JOB_STATE_STOPPED", f"unattended: it has stopped: {status}")
    return str(status["state"])


def until_verified(node: Node) -> None:
    def is_verified() -> bool:
        state(node)
        tables = node.call("JobService/VerifyJob", name=SOURCE)["tables"]
        if state(node) != "JOB_STATE_FOLLOWING":
            return False
        different = [table for table in tables if int(table.get("differences", 0))]
        ensure(not different, f"candid: it follows, but has {different}")
        return True

    until("the source to get in step", is_verified, Refusal)


def spelled(column: Json, printed: bytes | None) -> Any:
    """What PostgreSQL prints, as the API's JSON has it."""
    if printed is None:
        return None
    text = printed.decode()
    match column["type"]["kind"]:
        case "TYPE_KIND_BOOL":
            return text == "t"
        case "TYPE_KIND_FLOAT64":
            return float(text)
        case "TYPE_KIND_TIMESTAMP_TZ":
            return text.replace(" ", "T").replace("+00", "Z")
    return text


def compare(session: Session, table: str, mirror: Mirror) -> None:
    result = session.execute(f'SELECT * FROM "{table}"').pgresult
    assert result
    places = {(result.fname(at) or b"").decode(): at for at in range(result.nfields)}
    names = {column["name"] for column in mirror.columns}
    ensure(names == set(places), f"candid: only one end of {table} has {names ^ set(places)}")
    theirs = Counter(
        tuple(spelled(one, result.get_value(row, places[one["name"]])) for one in mirror.columns)
        for row in range(result.ntuples)
    )
    ours = Counter(tuple(row.values()) for row in mirror.rows)
    ensure(ours == theirs, f"candid: {table} lacks {theirs - ours}, and has {ours - theirs}")


def replay(table: str, mirror: Mirror) -> None:
    """Undoes the changes from the last on, as a first copy leaves none to start from."""
    rows = list(mirror.rows)
    for change in reversed(mirror.changes):
        columns = change["schema"]["columns"]
        if "after" in change:
            after = row_of(columns, change["after"])
            fits = [row for row in rows if all(row.get(n, v) == v for n, v in after.items())]
            ensure(fits, f"candid: nothing in {table} goes on from {change['lsn']}, {after}")
            rows.remove(fits[0])
        if "before" in change:
            rows.append(row_of(columns, change["before"]))


def candid(session: Session, mirrors: dict[str, Mirror], names: list[list[str]]) -> None:
    """`names` has all the names that each table has had, with its present one last."""
    left = dict(mirrors)
    for own in sorted(names, key=lambda own: own[-1] not in mirrors):
        found = [name for name in reversed(own) if name in left]
        ensure(found, f"candid: {own[-1]} has no mirror")
        mirror = left.pop(found[0])
        compare(session, own[-1], mirror)
        replay(own[-1], mirror)
    ensure(not left, f"candid: no table is left for the mirrors {list(left)}")


def unattended(mirrors: dict[str, Mirror], events: list[int]) -> None:
    for name, mirror in mirrors.items():
        gaps = [change for change in mirror.changes if change["kind"] == "CHANGE_KIND_GAP"]
        ensure(not gaps, f"unattended: {name} has the gaps {gaps}")
    inserts = [one for one in mirrors["outbox"].changes if one["kind"] == "CHANGE_KIND_INSERT"]
    ensure(not any(one["origin"].get("resync") for one in inserts), "unattended: a resynced event")
    came = [int(one["after"]["values"][0]["integerValue"]) for one in inserts]
    ensure(came == events, f"unattended: of {len(events)} events, these came: {came}")


def harmless(session: Session, node: Node) -> None:
    """The application checks the rest of the promise, as any write that fails ends the run."""
    node.call("JobService/DropJob", name=SOURCE)
    query = "SELECT slot_name FROM pg_replication_slots UNION SELECT pubname FROM pg_publication"
    left = session.execute(query).fetchall()
    ensure(not left, f"harmless: the source has left {left}")
