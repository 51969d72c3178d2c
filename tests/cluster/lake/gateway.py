"""A gateway before a real catalog. It takes OAuth or a token, gives out keys to S3, and loses or
delays commits when it is told to."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import requests
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

LOGIN = "app:oauth-s3cret"
TOKEN = "bearer-s3cret"


class Gateway(ThreadingHTTPServer):
    def __init__(self, catalog, s3, key, secret):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.catalog, self.keys = catalog, Credentials(key, secret)
        self.vended = {"s3.endpoint": s3, "s3.access-key-id": key, "s3.secret-access-key": secret}
        self.vended["s3.region"] = "us-east-1"
        self.planned, self.held = {}, {}
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def handle_error(self, request, address):
        # A run that ends hangs up on its requests.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, address)

    def signed(self, method, url, body, headers):
        request = AWSRequest(method, url, headers, body)
        SigV4Auth(self.keys, "s3", "us-east-1").add_auth(request)
        return requests.request(method, url, data=body, headers=dict(request.headers))

    def forward(self, method, path, body):
        return self.signed(method, self.catalog + path, body, {"Content-Type": "application/json"})

    def trouble(self, kind, table):
        """`lose` drops the answer to a table's next commit, and `hold` the commit itself, until
        `release`, which gives its status. `planned` says whether that commit has yet to come."""
        path = "/v1/lake/namespaces/{}/tables/{}".format(*table)
        if kind == "release":
            return self.forward("POST", path, self.held.pop(path)).status_code
        if kind != "planned":
            self.planned[path] = kind
        return path in self.planned


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def refuse(self, given):
        # As careless servers do, it repeats the secret.
        self.answer(401, {"error": {"message": f"{given} is wrong", "code": 401, "type": "No"}})

    def serve(self):
        gateway, body = self.server, self.rfile.read(int(self.headers["Content-Length"] or 0))
        if self.path == "/v1/oauth/tokens":
            form = parse_qs(body.decode())
            if form["client_id"] + form["client_secret"] != LOGIN.split(":"):
                return self.refuse(form["client_secret"][0])
            token = {"access_token": TOKEN, "token_type": "bearer", "expires_in": 4}
            return self.answer(200, token)
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.refuse(self.headers["Authorization"])
        if self.path.startswith("/v1/config"):
            return self.answer(200, {"defaults": {}, "overrides": {"prefix": "lake"}})
        trouble = gateway.planned.get(self.path) if self.command == "POST" else None
        if trouble == "hold":
            gateway.held[self.path] = body
        else:
            answer = gateway.forward(self.command, self.path, body)
        if trouble:
            return gateway.planned.pop(self.path)
        if answer.ok and self.command == "GET" and "/tables/" in self.path:
            return self.answer(200, answer.json() | {"config": gateway.vended})
        return self.answer(answer.status_code, answer.content)

    do_GET = do_POST = do_DELETE = serve
