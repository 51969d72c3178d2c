"""Real nodes for the tests, from the binary that SILLAGE_BINARY names."""

import json
import os
import random
import socket
import subprocess
import time
from pathlib import Path

import sillage

BINARY = Path(os.environ["SILLAGE_BINARY"]).resolve()
# Below the ports that the system hands out, so that no connection takes one before its node does.
_PORTS = iter(random.sample(range(10_000, 20_000), 10_000))


def free_address():
    for port in _PORTS:
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return f"127.0.0.1:{port}"
    raise RuntimeError("no port is free")


def environment(variables):
    return {**os.environ, **variables}


def run(*command, env=None, cwd=None):
    """Gives what a command printed, and fails with its errors."""
    done = attempt(*command, env=env, cwd=cwd)
    assert done.returncode == 0, done.stderr
    return done.stdout


def attempt(*command, env=None, cwd=None):
    env = environment(env or {})
    return subprocess.run(
        command, env=env, cwd=cwd, capture_output=True, text=True, timeout=100, check=False
    )


class Cluster:
    """Nodes n0, n1 and so on. `login` has the arguments of a client that they let in."""

    def __init__(self, folder, size=1, options=(), login=None):
        self.folder, self.login, self.processes = folder, login or {}, []
        self.endpoints = [free_address() for _ in range(size)]
        peers = [free_address() for _ in range(size)]
        members = ",".join(f"n{n}={peer}" for n, peer in enumerate(peers))
        for n, (endpoint, peer) in enumerate(zip(self.endpoints, peers, strict=True)):
            command = [BINARY, "serve", "--data", folder / f"n{n}", "--name", f"n{n}", *options]
            command += ["--listen", endpoint, "--peer-listen", peer, "--sql-listen", "off"]
            command += ["--initial-cluster", members]
            with (folder / f"n{n}.log").open("w") as log:
                self.processes.append(subprocess.Popen(command, stdout=log, stderr=log))

    def __enter__(self):
        try:
            for endpoint in self.endpoints:
                self._await(endpoint)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
            process.wait()

    def _await(self, endpoint):
        deadline = time.monotonic() + 60
        with sillage.Client(endpoint, retry_for=1, **self.login) as client:
            while True:
                try:
                    client.sql("SELECT 1")
                except sillage.UnavailableError:
                    is_dead = any(process.poll() is not None for process in self.processes)
                    logs = [log.read_text() for log in self.folder.glob("*.log")]
                    assert not is_dead, logs
                    assert time.monotonic() < deadline, logs
                else:
                    return

    def client(self, **options):
        return sillage.Client(self.endpoints, **{**self.login, **options})

    def variables(self):
        settings = {"endpoints": ",".join(self.endpoints), **self.login}
        return {f"SILLAGE_{name.upper()}": str(value) for name, value in settings.items()}

    def command(self, *arguments):
        return run(BINARY, *arguments, env=self.variables())

    def leader(self):
        deadline = time.monotonic() + 30
        while not (name := json.loads(self.command("status", "--format", "json"))["leader"]):
            assert time.monotonic() < deadline
        return int(name.removeprefix("n"))


def captured(client, table, columns):
    """Makes a table with the capture instance dbo_TABLE."""
    client.sql(
        f"""CREATE TABLE {table} ({columns});
        EXEC sys.sp_cdc_enable_db;
        EXEC sys.sp_cdc_enable_table 'dbo', '{table}', @role_name = NULL"""
    )
