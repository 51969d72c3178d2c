"""A receiver over TLS, which checks signatures with the library of Standard Webhooks.

It takes a folder of certificates and a secret. It prints its port, and then each change's op.
"""

import ssl
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from standardwebhooks import Webhook

folder, secret = sys.argv[1:]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        for change in Webhook(secret).verify(body, dict(self.headers))["data"]["changes"]:
            print(change["op"], flush=True)
        self.send_response(204)
        self.end_headers()


tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain(f"{folder}/tls.crt", f"{folder}/tls.key")
server = HTTPServer(("127.0.0.1", 0), Handler)
server.socket = tls.wrap_socket(server.socket, server_side=True)
print(server.server_port, flush=True)
server.serve_forever()
