"""Adds a source of all tables to a database that has only an outbox, and migrates that database.

Nothing is done for the source after that. It must have kept its promises at the end.
"""

import itertools
import os
import time

import project
import promises
import servers
import traffic
from servers import SOURCE, Node, Refusal, Session, ensure, until

NAMES = """
    SELECT oid, relname FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace
"""
# The source sees some migrations alone, and others several at a look.
RESTS = [1.2, 0.0, 0.3, 0.0]


def add_source(node: Node, url: str) -> None:
    job = {"database": SOURCE, "name": SOURCE, "connection": {"url": url}, "source": {"all": True}}
    report = node.post("JobService/AddJob", {"job": job})["report"]
    ensure(not report.get("problems"), f"the source was refused: {report}")
    until("the first copy", lambda: promises.state(node) == "JOB_STATE_FOLLOWING", Refusal)


def with_new_names(session: Session, names: dict[int, list[str]]) -> dict[int, list[str]]:
    """The names that each table has had, by its OID."""
    return {oid: [*names.get(oid, []), name] for oid, name in session.execute(NAMES)}


def main() -> None:
    binary = os.environ["SILLAGE_BINARY"]
    with servers.postgres() as url, servers.node(binary) as node:
        session = traffic.session_of(url)
        session.execute(traffic.OUTBOX)
        add_source(node, url)
        names: dict[int, list[str]] = {}
        with traffic.flowing(url) as events:
            for migration, rest in zip(project.migrate(url), itertools.cycle(RESTS)):
                names = with_new_names(session, names)
                traffic.churn(session)
                time.sleep(rest)
                print(f"{migration}: {promises.state(node)}", flush=True)
        promises.until_verified(node)
        mirrors = promises.read_mirrors(node)
        promises.candid(session, mirrors, list(names.values()))
        promises.unattended(mirrors, events)
        promises.harmless(session, node)
        rows = sum(len(mirror.rows) for mirror in mirrors.values())
        print(f"Passed, with {len(mirrors)} tables, {rows} rows and {len(events)} events.")


if __name__ == "__main__":
    main()
