"""Rules for the hosts, URLs, paths and headers in a spec. No message repeats a URL, which may hold a password."""

import re
from ipaddress import ip_interface
from urllib.parse import SplitResult, urlsplit

from roost_domain.resources import Document, check_name
from roost_domain.tasks.spec import MAX_SPEC_BYTES
from roost_domain.units import format_bytes

ANY_HOST = "*"
TASK_DOMAIN = ".task.internal"

DNS_NAME = re.compile(r"(?=.{1,253}\Z)[a-z0-9_-]{1,63}(\.[a-z0-9_-]{1,63})*")
# Resolvers take a name that ends in a number, such as 127.1 or 0x7f000001, for an address.
_ENDS_IN_A_NUMBER = re.compile(r"(.*\.)?([0-9]+|0x[0-9a-f]*)")
_BLANK = re.compile(r"[\s\x00-\x1f\x7f]")
_HEADER_NAME = re.compile(r"[-!#$%&'*+.^_`|~0-9A-Za-z]+")
_FRAMING_HEADERS = {
    *("host", "content-length", "connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"),
    *("proxy-authenticate", "proxy-authorization", "proxy-connection"),
}
_GIT_SCHEMES = ("https", "http", "ssh", "git+ssh", "git", "file")
_HOST_FORMS = 'write a name, *.name, an address, a CIDR, NAME.task.internal or "*"'
_USE_A_SECRET = "keep it in a Secret, and send it with a Gateway's replaceHeaders"


def check_size(spec: Document, fix: str) -> None:
    if len(spec.model_dump_json(exclude_none=True).encode()) > MAX_SPEC_BYTES:
        raise ValueError(f"the spec is over {format_bytes(MAX_SPEC_BYTES)}; {fix}")


def is_network(host: str) -> bool:
    try:
        ip_interface(host)
    except ValueError:
        return False
    return "%" not in host


def check_host(text: str) -> str:
    """The host in lower case, with no final dot."""
    host = text.strip().lower().removesuffix(".")
    if is_network(host):
        given = ip_interface(host)
        if given.ip != given.network.network_address:
            raise ValueError(f"{host!r} has bits set past its prefix; write {given.network}, or {given.ip} alone")
        return host
    if host == ANY_HOST or _is_name(host.removeprefix("*.")):
        if host.endswith(TASK_DOMAIN) and host != f"*{TASK_DOMAIN}":
            check_name(host.removesuffix(TASK_DOMAIN))
        return host
    raise ValueError(_why_not_a_host(host))


def _is_name(host: str) -> bool:
    return bool(DNS_NAME.fullmatch(host)) and not _ENDS_IN_A_NUMBER.fullmatch(host)


def _why_not_a_host(host: str) -> str:
    try:
        parts = urlsplit(host if "://" in host else f"//{host}")
        name, port = parts.hostname or "", parts.port or {"http": 80, "https": 443}.get(parts.scheme)
        name = name.encode("idna").decode()
    except ValueError:
        return f"this is not a host; {_HOST_FORMS}"
    if re.fullmatch(r"/[0-9]*", parts.path) and is_network(name) and not parts.scheme:
        return "this is not a CIDR; write it like 203.0.113.0/24 or 2001:db8::/32"
    if name == ANY_HOST or is_network(name) or _is_name(name.removeprefix("*.")):
        fix = f'`host: "{name}"`' if name.startswith("*") else f"`host: {name}`"
        return f"give the host alone, in ASCII; write {fix}" + (f" and `port: {port}`" if port else "")
    if "*" in name or name.startswith("."):
        return 'a wildcard is "*" alone, or the whole first label, as in "*.example.com"'
    return f"this is not a host; {_HOST_FORMS}"


def check_header(name: str) -> str:
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError("this is not a header's name; write it like Authorization, with no colon, space or value")
    if name.lower() in _FRAMING_HEADERS:
        raise ValueError(f"{name} steers the connection, so it cannot be replaced; use one such as Authorization")
    return name


def check_header_text(text: str) -> str:
    if not (text.isascii() and text.isprintable()):
        raise ValueError("a header holds only printable ASCII, on one line; remove the rest")
    return text


def _split(url: str) -> SplitResult:
    if _BLANK.search(url):
        raise ValueError("the URL holds a space or a control character; remove it, or write a space as %20")
    try:
        parts = urlsplit(url)
        # A token often stands where the user's name would, so over HTTP that is refused too.
        has_credentials = parts.password is not None or (parts.username is not None and "http" in parts.scheme)
        is_valid = has_credentials or parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise ValueError("the URL's host or port is not valid; write it like https://example.com:8443/path")
    if has_credentials:
        raise ValueError(f"the URL holds a credential, which any reader would see; remove it, {_USE_A_SECRET}")
    return parts


def check_endpoint(url: str) -> str:
    """Empty, it counts as left out."""
    parts = _split(url)
    if url and not (parts.scheme in ("http", "https") and parts.hostname):
        raise ValueError("this is not an HTTP URL; write it like https://example.com/path")
    return url


def check_not_an_option(text: str) -> str:
    if text.startswith("-"):
        raise ValueError("it starts with '-', which git would take for an option; remove that")
    return text


def check_repo(url: str) -> str:
    """A URL, git's `user@host:path`, or a path in the sandbox."""
    check_not_an_option(url)
    if re.match(r"[\w+.-]+::", url):
        raise ValueError("git's remote helpers are not supported; write it like https://example.com/team/app.git")
    if "://" in url:
        parts = _split(url)
        if parts.scheme not in _GIT_SCHEMES or not (parts.hostname or parts.scheme == "file"):
            raise ValueError(f"this is not a repository's URL; give it a host, after one of: {', '.join(_GIT_SCHEMES)}")
        check_not_an_option(parts.netloc)
        check_not_an_option(parts.hostname or "")
    elif re.match(r"[^/@]*:[^/@]*@", url):
        raise ValueError(f"the URL holds a password, which any reader would see; remove it, {_USE_A_SECRET}")
    else:
        check_not_an_option(url.partition("@")[2])
    return url


def check_no_way_up(path: str) -> str:
    if ".." in path.split("/"):
        raise ValueError("the path holds '..'; write one that stays inside the workspace")
    return path


def check_inside(path: str) -> str:
    if path.startswith("/"):
        raise ValueError("the path is absolute; write it relative to the workspace, with no '/' in front")
    return check_no_way_up(path)
