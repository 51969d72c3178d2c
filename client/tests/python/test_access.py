"""TLS, logins, and the settings that give them."""

import time

import pytest

import sillage

TOKEN = "a-token-of-some-length"


def who(client):
    with client:
        return client.sql("SELECT current_user")[0].rows[0][0]


@pytest.fixture
def variables(secure, monkeypatch):
    for name, value in secure.variables().items():
        monkeypatch.setenv(name, value)
    return monkeypatch


def test_variables_are_defaults_and_arguments_win(variables):
    with sillage.Client() as admin:
        admin.sql(f"CREATE USER reader PASSWORD 'secret'; CREATE USER loader TOKEN '{TOKEN}'")
    assert who(sillage.Client(token=TOKEN)) == "loader"
    variables.setenv("SILLAGE_USER", "reader")
    variables.setenv("SILLAGE_PASSWORD", "secret")
    assert who(sillage.Client()) == "reader"
    with sillage.Client() as reader, pytest.raises(sillage.AccessError) as raised:
        reader.sql("CREATE DATABASE mine")
    assert raised.value.reason == "PERMISSION_DENIED"
    variables.setenv("SILLAGE_TOKEN", TOKEN)
    with pytest.raises(ValueError, match="not both"):
        sillage.Client()
    assert who(sillage.Client(password="secret")) == "reader"
    variables.delenv("SILLAGE_USER")
    variables.delenv("SILLAGE_PASSWORD")
    assert who(sillage.Client()) == "loader"


@pytest.mark.parametrize("password", [None, "wrong"])
def test_a_missing_or_wrong_login_is_refused(secure, password):
    with pytest.raises(sillage.AccessError) as raised:
        who(secure.client(password=password))
    assert raised.value.reason == "UNAUTHENTICATED"


def test_a_node_of_another_ca_is_refused_at_once(secure, stranger):
    began = time.monotonic()
    with pytest.raises(sillage.UnavailableError, match="CERTIFICATE_VERIFY_FAILED"):
        who(secure.client(tls_ca=stranger / "ca.crt"))
    assert time.monotonic() - began < 20


def test_the_node_refuses_plain_text_and_a_missing_or_foreign_certificate(secure, stranger):
    assert who(secure.client(retry_for=0)) == "admin"
    for wrong in (
        {"tls_ca": None, "tls_cert": None, "tls_key": None},
        {"tls_cert": None, "tls_key": None},
        {"tls_cert": stranger / "etl.crt", "tls_key": stranger / "etl.key"},
    ):
        with pytest.raises(
            (sillage.UnavailableError, sillage.AccessError), match=r"TLS|certificate"
        ):
            who(secure.client(retry_for=0, **wrong))


def test_https_on_one_endpoint_means_tls_for_all(node, secure):
    assert who(sillage.Client(f"https://{secure.endpoints[0]}/", **secure.login)) == "admin"
    assert who(sillage.Client(f"http://{node.endpoints[0]}")) == "admin"
    with pytest.raises(sillage.UnavailableError):
        who(sillage.Client([node.endpoints[0], f"https://{node.endpoints[0]}"], retry_for=0))


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({"endpoints": []}, "no endpoint"),
        ({"endpoints": "localhost"}, "host:port"),
        ({"endpoints": "localhost:99999"}, "host:port"),
        ({"endpoints": "admin:hush@localhost:1"}, "host:port"),
        ({"token": "hush\n"}, "no spaces"),
        ({"token": "hush", "password": "hush"}, "not both"),
        ({"user": "admin:hush"}, "colon"),
        ({"tls_ca": "missing.crt"}, "cannot read missing.crt"),
        ({"tls_ca": __file__}, "holds no certificate"),
        ({"tls_key": "-----BEGIN hush"}, "not a path"),
    ],
)
def test_a_bad_setting_gets_advice_that_shows_no_secret(settings, advice):
    with pytest.raises(ValueError, match=advice) as raised:
        sillage.Client(**settings)
    assert "hush" not in str(raised.value)


def test_a_certificate_needs_its_key(stranger):
    with pytest.raises(ValueError, match="both tls_cert and tls_key"):
        sillage.Client(tls_cert=stranger / "etl.crt")
