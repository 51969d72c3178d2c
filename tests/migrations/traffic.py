"""The application's writes. It learns the tables from the catalog, so it suits any schema.

Between migrations, every table gets new rows and loses one. Meanwhile, and during migrations too,
a thread sends events through an outbox and updates rows of every table.
"""

import itertools
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from psycopg import errors
from servers import Session, connect

OUTBOX = "CREATE TABLE outbox (event int PRIMARY KEY)"
TABLES = """
    SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r'
    AND relnamespace = 'public'::regnamespace AND relname NOT IN ('outbox', 'django_migrations')
    ORDER BY relname"""
# Of each column that does not number itself: its name, its type, and what it refers to.
COLUMNS = """
    SELECT quote_ident(a.attname), format_type(a.atttypid, a.atttypmod), (
        SELECT format('%%I FROM %%s', b.attname, confrelid::regclass)
        FROM pg_constraint JOIN pg_attribute b ON (b.attrelid, b.attnum) = (confrelid, confkey[1])
        WHERE conrelid = a.attrelid AND conkey = ARRAY[a.attnum] AND contype = 'f' LIMIT 1)
    FROM pg_attribute a WHERE attrelid = to_regclass(%s)
    AND attnum > 0 AND NOT attisdropped AND attidentity = '' ORDER BY attnum"""

numbers = itertools.count(1)


def value(of: str, referred: str | None, n: int) -> str:
    if referred:
        return f"(SELECT {referred} ORDER BY 1 DESC LIMIT 1)"
    texts = {
        "boolean": str(n % 2),
        "inet": f"10.0.{n // 256 % 256}.{n % 256}",
        "timestamp with time zone": f"2026-01-01 10:00:{n % 60}.{n}",
        "uuid": f"{n:032}",
    }
    # A number also reads as text and as JSON, and a cast cuts it to the column's length.
    return f"'{texts.get(of, n % 900 if of.startswith('numeric') else n)}'::{of}"


def churn(session: Session) -> None:
    """A constraint may refuse a made-up row, or the delete of a row that others refer to."""
    for (table,) in session.execute(TABLES).fetchall():
        columns = session.execute(COLUMNS, [table]).fetchall()
        names = ", ".join(name for name, _, _ in columns)
        n = next(numbers)
        values = ", ".join(value(of, referred, n) for _, of, referred in columns)
        with suppress(errors.IntegrityError):
            session.execute(f"INSERT INTO {table} ({names}) VALUES ({values})")
        with suppress(errors.IntegrityError):
            fifth = f"SELECT ctid FROM {table} ORDER BY ctid OFFSET 4 LIMIT 1"
            session.execute(f"DELETE FROM {table} WHERE ctid = ({fifth})")


def touch(session: Session, table: str) -> None:
    """Waits for no row and locks one table, so it cannot deadlock with a migration."""
    # A migration can drop either between the look and the update.
    with suppress(errors.UndefinedTable, errors.UndefinedColumn):
        for name, of, referred in session.execute(COLUMNS, [table]).fetchall():
            if not referred and of in ["boolean", "text", "timestamp with time zone"]:
                first = f"SELECT ctid FROM {table} LIMIT 1 FOR UPDATE SKIP LOCKED"
                new = value(of, None, next(numbers)) if of.startswith("time") else name
                session.execute(f"UPDATE {table} SET {name} = {new} WHERE ctid = ({first})")
                return


def session_of(url: str) -> Session:
    session = connect(url)
    session.execute("SET lock_timeout = '10s'")
    return session


@contextmanager
def flowing(url: str) -> Iterator[list[int]]:
    """Gives the list of the events that have committed. A failed write fails the block's end."""
    events: list[int] = []
    is_done = threading.Event()

    def write() -> None:
        with session_of(url) as session:
            while not is_done.wait(0.03):
                event = len(events) + 1
                session.execute(f"INSERT INTO outbox VALUES ({event}); DELETE FROM outbox")
                events.append(event)
                if tables := session.execute(TABLES).fetchall():
                    touch(session, tables[event % len(tables)][0])

    with ThreadPoolExecutor() as pool:
        writer = pool.submit(write)
        try:
            yield events
        finally:
            is_done.set()
        writer.result()
