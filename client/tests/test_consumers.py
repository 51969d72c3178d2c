"""The consumers in Go and TypeScript, as client/check builds them."""

import subprocess
from pathlib import Path

import pytest
from nodes import attempt, captured, environment, run

import sillage
from sillage import Transaction

CLIENT = Path(__file__).parent.parent
PROGRAMS = {
    "go": [CLIENT / "go/consume"],
    "typescript": ["node", CLIENT / "typescript/dist/consume.js"],
}
pytestmark = pytest.mark.parametrize("language", PROGRAMS)


def test_it_prints_each_change_and_a_second_run_resumes(node, language):
    table = f"resumed_{language}"
    command = [*PROGRAMS[language], table, f"dbo_{table}"]
    row = {"id": 2**63 - 1, "t": 'Bjö"rn', "d": "0.10", "f": 0.5, "b": False, "x": b"\x00\xff"}
    cells = r'id=9223372036854775807 t="Bjö\"rn" d="0.10" f=0.5 b=false x=0x00ff'
    with node.client() as client:
        captured(client, table, "id bigint PRIMARY KEY, t text, d numeric, f float, b bit, x bytea")
        first = client.write(Transaction().insert(table, [row])).lsn
        assert run(*command, env=node.variables()) == f"{first} INSERT {cells}\n"

        edits = Transaction().update(table, row["id"], {"x": None}).delete(table, row["id"])
        second = client.write(edits).lsn
        third = client.sql(f"ALTER TABLE {table} DROP COLUMN x")[0].lsn
    cells = cells.replace("0x00ff", "NULL")
    assert run(*command, env=node.variables()).splitlines() == [
        f"{second} UPDATE {cells}",
        f"{second} DELETE {cells}",
        f"{third} SCHEMA",
    ]
    assert run(*command, env=node.variables()) == ""


def test_it_reads_pages_over_the_usual_limit_and_follows_until_it_is_fenced(node, language):
    table = f"followed_{language}"
    command = [*PROGRAMS[language], "--follow", table, f"dbo_{table}"]
    large = "x" * (5 << 20)
    with node.client() as client:
        captured(client, table, "t text")
        client.write(Transaction().insert(table, [{"t": large}, {"t": large}]))
        printed = run(*PROGRAMS[language], f"{table}_once", f"dbo_{table}", env=node.variables())
        assert printed.count(large) == 2

        client.create_consumer(table, f"dbo_{table}", start=sillage.Start.now())
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=environment(node.variables()), **pipes) as process:
            try:
                for text in "ab":
                    lsn = client.write(Transaction().insert(table, [{"t": text}])).lsn
                    assert process.stdout.readline() == f'{lsn} INSERT t="{text}"\n'
                client.acquire_consumer(table)
                client.write(Transaction().insert(table, [{"t": "c"}]))
                assert "acquire" in process.communicate(timeout=60)[1]
                assert process.returncode == 1
            finally:
                process.kill()


def test_it_uses_tls_and_both_logins(secure, stranger, language):
    table, token = f"secret_{language}", f"a-long-token-for-{language}"
    with secure.client() as client:
        captured(client, table, "id int")
        lsn = client.write(Transaction().insert(table, [{"id": 1}])).lsn
        client.sql(f"CREATE USER {table} TOKEN '{token}'; GRANT SELECT ON {table} TO {table}")

    # Node.js warns of TLS to a bare IP address.
    endpoint = secure.endpoints[0].replace("127.0.0.1", "localhost")

    def consume(name, **settings):
        settings = {"ENDPOINTS": endpoint, **settings}
        env = secure.variables() | {f"SILLAGE_{k}": str(v) for k, v in settings.items()}
        done = attempt(*PROGRAMS[language], f"{table}_{name}", f"dbo_{table}", env=env)
        return done.returncode, done.stdout + done.stderr

    line = f"{lsn} INSERT id=1\n"
    assert consume("password") == (0, line)
    https = f"https://{endpoint}"
    assert consume("token", ENDPOINTS=https, PASSWORD="", TOKEN=token) == (0, line)
    for cause, wrong in {
        "unauthenticated": {"PASSWORD": ""},
        "certificate": {"TLS_CA": stranger / "ca.crt"},
    }.items():
        status, printed = consume("refused", **wrong)
        assert status == 1
        assert cause in printed.lower()
