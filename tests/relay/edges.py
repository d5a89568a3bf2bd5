"""Edge nodes, each run by `relay-cli node up`, behind a cable that a test can pull."""

import json
import selectors
import signal
import socket
import subprocess
import threading
from contextlib import ExitStack, asynccontextmanager, suppress

from roost_cli.operator.layout import LISTENER_PORTS
from roost_cli.operator.stack.health import Probe
from roost_domain.relay.identity import private_pem
from roost_platform.bus import Bus
from roost_platform.settings import Settings
from tests.relay.world import new_key
from tests.support.ports import reserved_ports
from tests.support.stack import BIN, clean_environment
from tests.support.waiting import eventually


class Cable:
    """Passes connections on to ports of this machine, unless it is cut."""

    def __init__(self, *targets):
        self.is_cut = self._is_closed = False
        self._listeners = {socket.create_server(("127.0.0.1", 0)): target for target in targets}
        self.ports = [each.getsockname()[1] for each in self._listeners]
        self._open = set()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def cut(self):
        self.is_cut = True
        for each in list(self._open):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def heal(self):
        self.is_cut = False

    def close(self):
        self._is_closed = True
        self.cut()
        self._thread.join()

    def _accept(self):
        with selectors.DefaultSelector() as selector, ExitStack() as exits:
            for listener in self._listeners:
                selector.register(exits.enter_context(listener), selectors.EVENT_READ)
            while not self._is_closed:
                for key, _ in selector.select(0.2):
                    near, _ = key.fileobj.accept()
                    threading.Thread(target=self._join, args=(near, self._listeners[key.fileobj]), daemon=True).start()

    def _join(self, near, port):
        with near, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
            self._open |= {near, far}
            if not self.is_cut:
                back = threading.Thread(target=_pass, args=(far, near), daemon=True)
                back.start()
                _pass(near, far)
                back.join()
            self._open -= {near, far}


def _pass(source, sink):
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(2**16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)


@asynccontextmanager
async def connected(settings):
    bus = await Bus.connect(settings, "test")
    try:
        yield bus
    finally:
        await bus.close()


class Edge(ExitStack):
    def __init__(self, hub, directory, name, *flags, env=None):
        super().__init__()
        self.name, self.dir, self.flags, self.key = name, directory, flags, new_key()
        self.port = self.enter_context(reserved_ports())
        self.url = f"http://127.0.0.1:{self.port}"
        self.cable = Cable(*(hub.port + LISTENER_PORTS[each] for each in ("contracts", "nats-leaf")))
        self.callback(self.cable.close)
        self.callback(self.stop)
        self.env = clean_environment() | {"RELAY_TOKEN": hub.token} | (env or {})
        self.process = None
        (directory / "key.pem").write_bytes(private_pem(self.key))

    def start(self, *, wait=True):
        http, leaf = self.cable.ports
        command = [BIN / "relay-cli", "node", "up", "--key", self.dir / "key.pem", "--name", self.name]
        command += ["--bootstrap", f"127.0.0.1:{http}", "--leaf", f"127.0.0.1:{leaf}"]
        command += ["--dir", self.dir / "node", "--port", str(self.port), *self.flags]
        with open(self.dir / "log", "ab") as log:
            self.process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log)
        return self.ready() if wait else self

    def ready(self):
        eventually(lambda: self.process.poll() is not None or Probe("http", "127.0.0.1", self.port).passes())
        assert self.process.poll() is None, self.log()
        return self

    def stop(self, how=signal.SIGTERM):
        if self.process:
            self.process.send_signal(how)
            self.process.wait(60)
            self.process = None

    def bus(self):
        """Its own NATS, as whoever runs the node can reach it."""
        config = json.loads((self.dir / "node" / "nats.conf").read_text())
        url = "nats://{user}:{password}@".format(**config["authorization"]) + config["listen"]
        return connected(Settings(nats_url=url, key="k" * 32))

    def log(self):
        return (self.dir / "log").read_text()
