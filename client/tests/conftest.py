"""Tests share one open node and one with TLS. On the open one, each has a database of its own."""

import os
import uuid

import pytest
from nodes import BINARY, Cluster, captured, run


@pytest.fixture(scope="session", autouse=True)
def _no_settings_from_outside():
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("SILLAGE_")]:
            if name != "SILLAGE_BINARY":
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("open")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def secure(tmp_path_factory):
    """A node that needs TLS, a client certificate and a login."""
    folder = tmp_path_factory.mktemp("secure")
    run(BINARY, "certs", folder, "--host", "localhost")
    run(BINARY, "certs", folder, "--client", "etl")
    (folder / "password").write_text("pässword: 1")
    options = ["--tls-cert", folder / "tls.crt", "--tls-key", folder / "tls.key"]
    options += ["--tls-ca", folder / "ca.crt", "--tls-client-ca", folder / "ca.crt"]
    options += ["--admin-password-file", folder / "password"]
    login = {"tls_ca": folder / "ca.crt", "password": "pässword: 1"}
    login |= {"tls_cert": folder / "etl.crt", "tls_key": folder / "etl.key"}
    with Cluster(folder, options=options, login=login) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def stranger(tmp_path_factory):
    """A folder with another CA, and a client certificate of it."""
    folder = tmp_path_factory.mktemp("stranger")
    run(BINARY, "certs", folder, "--host", "localhost")
    run(BINARY, "certs", folder, "--client", "etl")
    return folder


@pytest.fixture
def database(node):
    name = f"test_{uuid.uuid4().hex}"
    with node.client() as client:
        client.sql(f"CREATE DATABASE {name}")
    return name


@pytest.fixture
def client(node, database):
    with node.client(database=database) as client:
        yield client


@pytest.fixture
def shop(client):
    """A client whose database has the captured table `orders`."""
    captured(client, "orders", "id int PRIMARY KEY, customer text, total decimal(10, 2)")
    return client
