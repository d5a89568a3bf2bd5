"""The machine's Debian mirror, offered inside the engine's namespace. Builds can reach nothing else."""

import os
import shutil
import socket
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from roost_cli.operator.machine import debian
from roost_worker.sandbox.network import inside
from tests.compose.engine import BRIDGE

_PORT = 3142
URL = f"http://{BRIDGE}:{_PORT}"


@contextmanager
def mirror(namespace):
    upstream = debian.mirror(lambda _: None).rstrip("/")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            try:
                with urllib.request.urlopen(f"{upstream}/{self.path.lstrip('/')}", timeout=180) as answer:
                    self.send_response(200)
                    if length := answer.headers["Content-Length"]:
                        self.send_header("Content-Length", length)
                    self.send_header("Connection", "close")
                    self.end_headers()
                    shutil.copyfileobj(answer, self.wfile)
            except urllib.error.HTTPError as error:
                self.send_error(error.code)

        def log_message(self, *_):
            pass

    descriptor = os.open(namespace, os.O_RDONLY)
    server = ThreadingHTTPServer((BRIDGE, _PORT), Handler, bind_and_activate=False)
    server.socket.close()
    with inside(descriptor):
        server.socket = socket.create_server((BRIDGE, _PORT))
    os.close(descriptor)
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
