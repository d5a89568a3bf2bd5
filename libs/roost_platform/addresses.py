"""A host and a port as one string. The commands use this too, so it imports nothing."""


def host_and_port(host: str, port: int | str) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
