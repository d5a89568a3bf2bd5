"""What a stack remembers for good (`stack.json`), and what one `roost up` decided (`run/launch.json`).

Both hold secrets. These reach processes through their environment or a private file, never through arguments.
"""

from dataclasses import asdict, dataclass, field

from roost_cli.operator.errors import OperatorError
from roost_cli.operator.files import damaged, read_document, write_document
from roost_cli.operator.keys import Keys, new_secret, new_token, password_from
from roost_cli.operator.layout import LISTENER_PORTS, Layout
from roost_platform.addresses import host_and_port

NATS_SERVICES_USER = "services"
NATS_READER_USER = "operator"
POSTGRES_USER = "roost"
LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, repr=False)
class Credentials(Keys):
    nats_password: str
    nats_reader_password: str
    postgres_password: str

    @classmethod
    def generate(cls, key: str | None) -> "Credentials":
        return cls(key or new_secret(), new_token(), new_secret(), new_secret(), new_secret())

    def nats_password_of(self, service: str) -> str:
        return password_from(self.nats_password, service)


@dataclass(frozen=True)
class StackConfig:
    credentials: Credentials
    port: int = 8080
    workers: int = 1
    slots: int = 8

    @classmethod
    def load(cls, layout: Layout) -> "StackConfig | None":
        fields = read_document(layout.stack_file)
        if fields is None:
            return None
        try:
            return cls(Credentials(**fields["credentials"]), fields["port"], fields["workers"], fields["slots"])
        except (KeyError, TypeError) as error:
            raise damaged(layout.stack_file) from error

    def save(self, layout: Layout) -> None:
        credentials = {name: value for name, value in asdict(self.credentials).items() if value is not None}
        write_document(layout.stack_file, asdict(self) | {"credentials": credentials})

    def port_of(self, name: str) -> int:
        return self.port + LISTENER_PORTS[name]


@dataclass(frozen=True)
class Launch:
    """Enough to start or stop the stack's processes again, whatever the environment of the command that does it."""

    config: StackConfig
    nats_program: str | None  # None when the server is an outside one.
    postgres_programs: str | None
    tasks_can_run: bool
    settings: dict[str, str] = field(repr=False)  # The ROOST_* and OTEL_* variables that `roost up` passes on.

    @classmethod
    def load(cls, layout: Layout) -> "Launch":
        config, fields = StackConfig.load(layout), read_document(layout.launch_file)
        if config is None or fields is None:
            raise OperatorError(f"there is no stack in {layout.root}; start one with `roost up`, or give its --dir")
        return cls(config, **fields)

    def save(self, layout: Layout) -> None:
        self.config.save(layout)
        write_document(layout.launch_file, {name: value for name, value in vars(self).items() if name != "config"})
        others = {"router": self.url("router"), "relay_node": self.url("contracts")}
        write_document(layout.client_file, {"server": self.url("api"), "token": self.token, **others})

    @property
    def token(self) -> str:
        return self.service_settings()["ROOST_OPERATOR_TOKEN"]

    @property
    def listen_host(self) -> str:
        return self.settings.get("ROOST_HOST", LOOPBACK)

    @property
    def host(self) -> str:
        """Where this machine reaches the services."""
        return {"0.0.0.0": LOOPBACK, "::": "::1"}.get(self.listen_host, self.listen_host)

    def url(self, name: str) -> str:
        return f"http://{self.address(name)}"

    def address(self, name: str) -> str:
        return host_and_port(self.host, self.config.port_of(name))

    def service_settings(self) -> dict[str, str]:
        """The variables that all services share."""
        credentials = self.config.credentials
        postgres = f"{POSTGRES_USER}:{credentials.postgres_password}@{LOOPBACK}:{self.config.port_of('postgres')}"
        return {
            "ROOST_KEY": credentials.key,
            "ROOST_OPERATOR_TOKEN": credentials.operator_token,
            "ROOST_NATS_URL": self._nats_url(NATS_SERVICES_USER, credentials.nats_password),
            "ROOST_POSTGRES_URL": f"postgresql://{postgres}/postgres?sslmode=disable",
            "ROOST_HOST": LOOPBACK,
            "ROOST_RELAY_NODE": self.url("contracts"),
            **({"ROOST_SECRET_KEYS": credentials.secret_keys} if credentials.secret_keys else {}),
            **self.settings,
        }

    def settings_of(self, service: str) -> dict[str, str]:
        """With the stack's own NATS, it gets a user that may do only its own work."""
        own = self._nats_url(service, self.config.credentials.nats_password_of(service))
        return self.service_settings() | ({"ROOST_NATS_URL": own} if self.nats_program else {})

    def client_settings(self) -> dict[str, str]:
        """The variables that `roost env` prints."""
        variables = {"AX_SERVER": self.url("api"), "AX_TOKEN": self.token, "AX_ROUTER": self.url("router")}
        variables |= {"AX_GRPC": self.address("api-grpc"), "AX_ROUTER_GRPC": self.address("router-grpc")}
        variables["RELAY_NODE"] = self.url("contracts")
        if self.nats_program:
            variables["NATS_URL"] = self._nats_url(NATS_READER_USER, self.config.credentials.nats_reader_password)
        return variables

    def _nats_url(self, user: str, password: str) -> str:
        return f"nats://{user}:{password}@{LOOPBACK}:{self.config.port_of('nats')}"
