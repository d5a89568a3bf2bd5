"""The files of each role in a cluster. A role gets only the credentials that it uses."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roost_cli.operator import env_file
from roost_cli.operator.cluster.keys import ClusterKeys
from roost_cli.operator.errors import OperatorError
from roost_cli.operator.permissions import service_users
from roost_cli.operator.serve import SERVICES
from roost_cli.operator.stack.stores import NATS_SETTINGS, jetstream_settings, session_reader
from roost_platform.addresses import host_and_port
from roost_platform.tls import PEER_NAME

Files = dict[str, str]
OPERATOR = "operator"
PASSED_ON = ("ROOST_", "OTEL_", "AWS_", "PGSSL")
_NATS_PORT, _ROUTE_PORT = 4222, 6222
_READER, _ROUTES = "sessions", "routes"
_OWN = {
    "api": {"PORT": "8080", "GRPC_PORT": "8081", "OPS_PORT": "8087"},
    "router": {"PORT": "8082", "GRPC_PORT": "8083", "OPS_PORT": "8088"},
    "contracts": {"PORT": "8084", "OPS_PORT": "8084", "ENABLE_FRAGMENTATION": "true"},
    "worker": {"WORKER_ADDRESS": ":8085", "OPS_PORT": "8092"},
    "workflows": {"WORKFLOWS_ADDRESS": ":8086", "OPS_PORT": "8091"},
    "controller": {"OPS_PORT": "8089"},
    "projector": {"OPS_PORT": "8090"},
    OPERATOR: {},
}
# By the beginnings of variables' names. The operator gets everything.
_ONLY_FOR = {
    ("ROOST_POSTGRES_URL", "PGSSL"): ("api", "contracts", "controller", "projector"),
    ("ROOST_OPERATOR_TOKEN",): ("api", "contracts", "router"),
    ("ROOST_SECRET_KEYS",): ("api", "worker"),
    ("ROOST_APPROVAL_WEBHOOK_",): ("controller",),
    ("AWS_",): ("controller", "worker"),
}


@dataclass(frozen=True)
class Cluster:
    keys: ClusterKeys
    nats: Sequence[str]
    hosts: Sequence[str]
    relay_node: str
    nats_data: str
    tls: bool
    variables: Mapping[str, str]
    """The operator's own, for the services."""

    def directories(self) -> dict[str, Files]:
        roles = {role: self._role(role) for role in (*SERVICES, OPERATOR)}
        servers = {f"nats-{index}": self._server(index) for index in range(len(self.nats))}
        return roles | servers | {"client": self._client()}

    def _url(self, host: str, port: int) -> str:
        return f"{'https' if self.tls else 'http'}://{host_and_port(host, port)}"

    def _nats_url(self, user: str) -> str:
        start = f"{'tls' if self.tls else 'nats'}://{user}:{self.keys.nats_password(user)}"
        return ",".join(f"{start}@{host_and_port(host, _NATS_PORT)}" for host in self.nats)

    def _identity(self, name: str, hosts: Sequence[str]) -> Files:
        if not self.tls:
            return {}
        issued = self.keys.authority.issue(name, hosts)
        return {"ca.pem": self.keys.authority.certificate, "cert.pem": issued.certificate, "key.pem": issued.key}

    def _role(self, role: str) -> Files:
        # A worker's certificate travels in the join token, so it cannot pose as the api or as NATS.
        public = {"api": self.hosts, "router": self.hosts, "contracts": [self.relay_node]}.get(role, [])
        files = self._identity(role, [PEER_NAME, *public, "localhost"])
        defaults = {"HOST": "0.0.0.0", "OPERATOR_TOKEN": self.keys.operator_token, **_OWN[role]}
        defaults["STREAM_REPLICAS"] = str(min(len(self.nats), 3))
        fixed = {"KEY": self.keys.key, "NATS_URL": self._nats_url(role), "RELAY_NODE": self._url(self.relay_node, 8084)}
        fixed |= {"SECRET_KEYS": self.keys.secret_keys} if self.keys.secret_keys else {}
        fixed |= {f"TLS_{name.removesuffix('.pem').upper()}_FILE": name for name in files}
        variables = {f"ROOST_{name}": value for name, value in defaults.items()} | dict(self.variables)
        for starts, users in _ONLY_FOR.items():
            if role not in (*users, OPERATOR):
                variables = {name: value for name, value in variables.items() if not name.startswith(starts)}
                fixed = {name: value for name, value in fixed.items() if not f"ROOST_{name}".startswith(starts)}
        for name in filter(env_file.is_path, variables):
            files[name.lower()], variables[name] = _contents(name, variables[name]), name.lower()
        variables |= {f"ROOST_{name}": value for name, value in fixed.items()}
        if role == OPERATOR:  # For `roost token`, `drain` and the like.
            variables |= self._client_variables()
        return files | {env_file.NAME: env_file.render(variables)}

    def _client_variables(self) -> dict[str, str]:
        host = self.hosts[0]
        return {
            "AX_SERVER": self._url(host, 8080),
            "AX_TOKEN": self.keys.operator_token,
            "AX_ROUTER": self._url(host, 8082),
            "AX_GRPC": host_and_port(host, 8081),
            "AX_ROUTER_GRPC": host_and_port(host, 8083),
            "RELAY_NODE": self._url(host, 8080),  # The api forwards.
            "NATS_URL": self._nats_url(_READER),
            **({"AX_CA_FILE": "ca.pem"} if self.tls else {}),
        }

    def _client(self) -> Files:
        trust = {"ca.pem": self.keys.authority.certificate} if self.tls else {}
        return trust | {env_file.NAME: env_file.render(self._client_variables())}

    def _server(self, index: int) -> Files:
        name, password = f"nats-{index}", self.keys.nats_password
        files = self._identity(name, [self.nats[index]])
        tls = (
            {"tls": {"ca_file": "ca.pem", "cert_file": "cert.pem", "key_file": "key.pem", "timeout": 5}}
            if files
            else {}
        )
        users = service_users(password)
        users += [{"user": OPERATOR, "password": password(OPERATOR)}, session_reader(_READER, password(_READER))]
        settings: dict[str, Any] = {"server_name": name, "port": _NATS_PORT, **NATS_SETTINGS, **tls}
        settings |= {"jetstream": jetstream_settings(self.nats_data), "authorization": {"users": users, "timeout": 5}}
        if len(self.nats) > 1:
            others = [host for host in self.nats if host != self.nats[index]]
            settings["cluster"] = {
                "name": "roost",
                "port": _ROUTE_PORT,
                "no_advertise": True,
                "authorization": {"user": _ROUTES, "password": password(_ROUTES), "timeout": 5},
                "routes": [
                    f"nats://{_ROUTES}:{password(_ROUTES)}@{host_and_port(host, _ROUTE_PORT)}" for host in others
                ],
                "ping_interval": "2s",  # Or a server that is cut off would seem to be there for minutes.
                "ping_max": 3,
                **tls,
            }
        return files | {"nats.conf": json.dumps(settings, indent=2, ensure_ascii=False) + "\n"}


def _contents(variable: str, path: str) -> str:
    try:
        return Path(path).read_text()
    except (OSError, UnicodeError) as error:
        raise OperatorError(f"cannot copy the text file that {variable} names ({error}); correct or unset it") from None
