"""A PostgreSQL server and a Sillage node, each on loopback and in a temporary folder."""

import json
import os
import signal
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg

Json = dict[str, Any]
Session = psycopg.Connection[tuple[Any, ...]]

SOURCE = "shop"
# It only tells a hang from a busy machine.
PATIENCE = 120
# PostgreSQL refuses to run as root.
NOBODY = 65534


class Failure(Exception):
    """A promise was broken."""


def ensure(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failure(otherwise)


def until(what: str, holds: Callable[[], object], passing: type[Exception]) -> None:
    """Polls, and takes an exception of the type `passing` for a no."""
    deadline, last = time.monotonic() + PATIENCE, None
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except passing as error:
            last = error
        time.sleep(0.1)
    raise Failure(f"gave up waiting for {what}") from last


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [one.getsockname()[1] for one in sockets]
    for one in sockets:
        one.close()
    return ports


@contextmanager
def process(words: list[str], folder: str, end: int, **options: Any) -> Iterator[None]:
    """Prints the end of the process's log if the block fails."""
    log = Path(folder, "log")
    with log.open("w") as out:
        child = subprocess.Popen(words, cwd=folder, stdout=out, stderr=out, **options)
    try:
        yield
    except Exception:
        print(f"--- the log of {words[0]} ---", *log.read_text().splitlines()[-40:], sep="\n")
        raise
    finally:
        child.send_signal(end)
        child.wait()


def connect(url: str) -> Session:
    return psycopg.connect(url, autocommit=True, prepare_threshold=None)


@contextmanager
def postgres() -> Iterator[str]:
    """Gives the server's URL."""
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory() as folder:
        user: Json = {}
        if os.geteuid() == 0:
            os.chown(folder, NOBODY, NOBODY)
            user = {"user": NOBODY, "group": NOBODY}
        initdb = "initdb -D data -U postgres --auth=trust --no-sync --locale=C --encoding=UTF8"
        subprocess.run(initdb.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL, **user)
        serve = f"postgres -D data -h 127.0.0.1 -p {port} --unix_socket_directories= --fsync=off"
        serve += " --wal_level=logical --timezone=UTC"
        with process(serve.split(), folder, signal.SIGQUIT, **user):
            url = f"postgres://postgres@127.0.0.1:{port}/postgres"
            until("PostgreSQL", lambda: connect(url).close() or True, psycopg.OperationalError)
            yield url


class Refusal(Exception):
    """A node has answered with an error."""


class Node:
    """Calls the API as JSON over HTTP, in the source's database."""

    def __init__(self, port: int) -> None:
        self.port = port
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(self, method: str, body: Json) -> Json:
        url = f"http://127.0.0.1:{self.port}/sillage.v1.{method}"
        headers = {"content-type": "application/json"}
        request = urllib.request.Request(url, json.dumps(body).encode(), headers)
        try:
            with self.opener.open(request, timeout=PATIENCE) as answer:
                return dict(json.load(answer))
        except urllib.error.HTTPError as error:
            raise Refusal(f"{method}: {error.read().decode()}") from None

    def call(self, method: str, **fields: Any) -> Json:
        return self.post(method, {"database": SOURCE, **fields})


@contextmanager
def node(binary: str) -> Iterator[Node]:
    api, peer, sql = free_ports(3)
    words = [os.path.abspath(binary), "serve", "--data", "data"]
    for flag, port in [("--listen", api), ("--peer-listen", peer), ("--sql-listen", sql)]:
        words += [flag, f"127.0.0.1:{port}"]
    with tempfile.TemporaryDirectory() as folder, process(words, folder, signal.SIGKILL):
        started = Node(api)
        until("the node", lambda: started.post("CatalogService/ListDatabases", {}), Exception)
        yield started
