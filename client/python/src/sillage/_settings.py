"""Where a client connects and who it is: from its arguments, or else the command line's variables.

TLS is for all endpoints or for none, so a failover never sends a login in the clear. No error
quotes a secret.
"""

import base64
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import grpc

File: TypeAlias = str | os.PathLike[str]

_ENDPOINT = re.compile(r"(?:(https?)://)?((?:[\w.-]+|\[[\da-fA-F:.]+\]):(\d{1,5}))/?")
_PORTS = range(1, 1 << 16)


def _variable(name: str) -> str | None:
    return os.environ.get(f"SILLAGE_{name.upper()}") or None


def addresses(endpoints: str | Iterable[str] | None) -> tuple[list[str], bool]:
    """Each endpoint as host:port, and whether any asks for TLS."""
    if endpoints is None:
        endpoints = _variable("endpoints") or "127.0.0.1:7400"
    found, https = [], False
    for text in endpoints.split(",") if isinstance(endpoints, str) else endpoints:
        match = _ENDPOINT.fullmatch(text.strip())
        if not match or int(match[3]) not in _PORTS:
            shown = text.rpartition("@")[2]
            raise ValueError(f"{shown!r} is not an endpoint; write only host:port, as db1:7400")
        found.append(match[2])
        https |= match[1] == "https"
    if not found:
        raise ValueError("there is no endpoint; give one, such as 127.0.0.1:7400")
    return found, https


def authorization(user: str | None, password: str | None, token: str | None) -> str | None:
    """The header of each call. A secret that is given hides both of those in the variables."""
    if password is None and token is None:
        password = _variable("password")
        token = _variable("token") if user is None else None
    if token is not None:
        if password is not None or user is not None:
            raise ValueError(
                "a token names its own user; give a token or a password, not both, and check "
                "SILLAGE_TOKEN and SILLAGE_PASSWORD"
            )
        if not re.fullmatch(r"[!-~]+", token):
            raise ValueError("a token is ASCII letters, digits and signs, with no spaces; check it")
        return f"Bearer {token}"
    if user is None:
        user = _variable("user") or (None if password is None else "admin")
    if user is None:
        return None
    if not user or ":" in user:
        raise ValueError("the user's name is empty or has a colon; give the password by itself")
    return "Basic " + base64.b64encode(f"{user}:{password or ''}".encode()).decode()


def _pem(name: str, given: File | None, label: str) -> bytes | None:
    path = _variable(name) if given is None else given
    if path is None:
        return None
    advice = f"set {name}, or SILLAGE_{name.upper()}, to the path of a PEM file"
    if "-----BEGIN" in str(path):
        raise ValueError(f"{name} is not a path; {advice}")
    try:
        pem = Path(path).read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}; {advice}") from error
    if f"{label}-----".encode() not in pem:
        raise ValueError(f"{path} holds no {label.lower()}; {advice}")
    return pem


def credentials(
    ca: File | None, cert: File | None, key: File | None, *, https: bool
) -> grpc.ChannelCredentials | None:
    """What TLS needs, or None for plain text."""
    roots = _pem("tls_ca", ca, "CERTIFICATE")
    chain = _pem("tls_cert", cert, "CERTIFICATE")
    secret = _pem("tls_key", key, "PRIVATE KEY")
    if (chain is None) != (secret is None):
        raise ValueError("a client certificate needs its key; give both tls_cert and tls_key")
    if https or roots or chain:
        return grpc.ssl_channel_credentials(roots, secret, chain)
    return None
