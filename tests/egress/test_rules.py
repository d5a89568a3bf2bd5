"""The gateway's rules, as pure functions. Nothing here touches a network."""

import json
from ipaddress import IPv4Address, IPv6Address, ip_address

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost_domain.config.bindings import Bindings
from roost_domain.config.gateway import GatewaySpec
from roost_domain.config.model import ModelSpec
from roost_domain.config.workspace import WorkspaceSpec
from roost_domain.egress.addresses import is_open, parse_openings
from roost_domain.egress.book import MADE_UP, MAX_NAMES, Book
from roost_domain.egress.pace import ANSWER_SECONDS, QUIET_SECONDS, Exchange
from roost_domain.egress.policy import Policy, place_of
from roost_domain.tasks.spec import TaskSpec
from roost_domain.token_bucket import TokenBucket

seeded = settings(derandomize=True, deadline=None, database=None)
names = st.lists(st.sampled_from(["a", "b", "ab", "com"]), min_size=1, max_size=4).map(".".join)
hosts = names | st.ip_addresses().map(str)
ports = st.integers(1, 65535)
WITH_GATEWAY = TaskSpec.model_validate({"gateway": {"name": "out"}})
MODEL = ModelSpec(provider="anthropic", model="m")


def listing(*rules, **bound):
    allowlist = {"hosts": [{"host": rule} if isinstance(rule, str) else rule for rule in rules]}
    gateway = GatewaySpec.model_validate({"egress": {"allowlist": allowlist}})
    return Policy.of(WITH_GATEWAY, Bindings(gateway=gateway, **bound))


@seeded
@given(hosts, st.none() | ports)
def test_nothing_is_allowed_unless_something_names_it(host, port):
    assert not Policy.of(TaskSpec(), Bindings()).allows(host, port)
    assert not listing().allows(host, port)
    assert listing("*").allows(host, port)


@seeded
@given(names, names, ports, ports)
def test_a_name_allows_itself_and_a_wildcard_whole_labels_below_it(listed, name, listed_port, port):
    assert listing(listed).allows(name, port) == (name == listed)
    labels, suffix = name.split("."), listed.split(".")
    assert listing(f"*.{listed}").allows(name, port) == (len(labels) > len(suffix) and labels[-len(suffix) :] == suffix)
    one_port = listing({"host": name, "port": listed_port})
    assert one_port.allows(name, None)
    assert one_port.allows(name, listed_port)
    assert one_port.allows(name, port) == (port == listed_port)


@seeded
@given(st.ip_addresses(v=4, network="8.0.0.0/7"), names)
def test_a_cidr_allows_its_addresses_and_no_name(address, name):
    policy = listing("8.0.0.0/8")
    assert policy.allows(str(address), 443) == policy.allows(f"::ffff:{address}", 443) == (address.packed[0] == 8)
    assert not policy.allows(name, 443)


def test_a_star_allows_a_name_without_listing_it():
    policy = listing("*", "*.example.com", {"host": "a.org", "port": 1})
    places = [("a.example.com", 1), ("a.org", 1), ("a.org", 2), ("b.org", 1)]
    assert [policy.lists(*place) for place in places] == [True, True, False, False]


def test_other_tasks_must_be_listed_as_such():
    assert not listing("*", "*.internal").allows("db.task.internal", 80)
    assert listing("*.task.internal").allows("db.task.internal", 80)


@pytest.mark.parametrize("name", ["", "a b.com", "a\r\nb.com", "a/b.com", "*.com", "a..com", "a" * 64 + ".com"])
def test_what_is_not_a_name_is_never_allowed(name):
    assert not listing("*").allows(name, 80)


def test_what_workspaces_and_models_name_is_allowed_unless_the_gateway_is_gone():
    workspace = WorkspaceSpec.model_validate(
        {
            "git": [{"repo": "https://Git.example/a.git"}, {"repo": "git@ssh.example:team/b.git"}],
            "skills": {"registries": [{"provider": "git", "project": "https://skills.example/s.git"}]},
            "mcp": {
                "servers": [{"name": "s", "endpoint": "http://tools.example:81/mcp"}],
                "registries": [{"provider": "mcp"}, {"provider": "google", "project": "my-project"}],
            },
        }
    )
    bound = {"workspaces": {"w": workspace}, "model": MODEL, "goal_model": ModelSpec(provider="openai", model="m")}
    secure = (
        "git.example",
        "skills.example",
        "registry.modelcontextprotocol.io",
        "api.anthropic.com",
        "api.openai.com",
    )
    named = {("ssh.example", 22), ("tools.example", 81), *((host, 443) for host in secure)}
    for policy in (Policy.of(TaskSpec(), Bindings(**bound)), listing(**bound)):
        assert {(rule.hosts, rule.port) for rule in policy.rules} == named
    assert not Policy.of(WITH_GATEWAY, Bindings(**bound)).allows("api.anthropic.com", 443)


@pytest.mark.parametrize("url", ["https://*/a", "https://*.com/a", "*:a", "/srv/a.git", "file:///a", "http://a:b/", ""])
def test_a_url_never_stands_for_many_hosts(url):
    assert place_of(url) is None


def test_the_most_precise_rule_sets_a_header():
    def rule(host, header, key, port=None):
        return {
            "host": host,
            "port": port,
            "replaceHeaders": [{"header": header, "secretKey": {"name": "s", "key": key}}],
        }

    policy = listing(
        rule("a.b.com", "X-Key", "port", 1), rule("a.b.com", "x-key", "name"), rule("*.com", "X-KEY", "any")
    )
    places = [("a.b.com", 1), ("a.b.com", 2), ("b.com", 1), ("b.org", 1)]
    assert [[each.secret_key.key for each in policy.headers(*place)] for place in places] == [
        ["port"],
        ["name"],
        ["any"],
        [],
    ]


PRIVATE = ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"]
PRIVATE += ["192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/4", "240.0.0.0/4"]


@seeded
@given(st.one_of(*(st.ip_addresses(network=each) for each in PRIVATE)), ports)
def test_a_private_address_is_closed_in_every_form_until_the_operator_opens_it(address, port):
    for form in (address, IPv6Address(f"::ffff:{address}"), IPv6Address(f"64:ff9b::{address}")):
        assert not is_open(form, port, [])
        assert is_open(form, port, parse_openings(f"{address}/30"))
        assert is_open(form, port, parse_openings(f" fd00::/8, {address}:443,")) == (port == 443)
    assert not is_open(IPv6Address(f"::{address}"), port, [])
    assert not is_open(IPv6Address(b"\x20\x02" + address.packed + bytes(10)), port, [])


def test_only_global_unicast_is_public():
    public = ["8.8.8.8", "172.32.0.1", "100.128.0.1", "2606:4700::1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"]
    closed = ["::", "::1", "fe80::1", "fc00::1", "fd00:ec2::254", "fec0::1", "ff02::1", "2001::1", "168.63.129.16"]
    assert [each for each in public + closed if is_open(ip_address(each), 443, [])] == public


def test_openings_take_ports_after_either_kind_of_cidr():
    parsed = parse_openings("10.0.0.0/8:22,fd00::/8:443,[::1]:80,::1")
    assert [(str(each.network), each.port) for each in parsed] == [
        ("10.0.0.0/8", 22),
        ("fd00::/8", 443),
        ("::1/128", 80),
        ("::1/128", None),
    ]
    for bad in ("example.com", "10.0.0.0/33", "10.0.0.0/8:0", "10.0.0.0/8:70000"):
        with pytest.raises(ValueError, match="optional port"):
            parse_openings(bad)


def test_the_book_is_bounded_keeps_what_is_in_use_and_never_confuses_names():
    book = Book()
    kept, forgotten = book.address_of("kept.test"), book.address_of("forgotten.test")
    for number in range(3 * MAX_NAMES):
        address = book.address_of(f"n{number}.test")
        assert IPv4Address(address) in MADE_UP
        assert (book.name_at(address), book.name_at(kept)) == (f"n{number}.test", "kept.test")
    assert len(book.to_json()["names"]) == MAX_NAMES
    assert "forgotten.test" not in book
    assert Book().address_of("forgotten.test") == forgotten


def test_a_stored_book_is_still_read():
    stored = '{"version": 1, "names": [["198.18.0.7", "git.example"]]}'
    book = Book(json.loads(stored))
    assert (book.name_at("198.18.0.7"), book.address_of("git.example")) == ("git.example", "198.18.0.7")
    assert json.dumps(book.to_json()) == stored


@seeded
@given(st.lists(st.integers(0, 3), min_size=1, max_size=60))
def test_an_allowance_gives_its_burst_and_then_its_rate(gaps):
    allowance, now, uses = TokenBucket(0.25, 5), 0, []
    for gap in gaps:
        now += gap
        uses.append(now + allowance.take(now))
        assert len(uses) > 5 or uses[-1] == now
    assert all(
        last - first + 1 <= 5 + (uses[last] - uses[first]) / 4 for last in range(len(uses)) for first in range(last)
    )


def test_a_call_is_work_until_its_answer_goes_quiet_and_session_tickets_are_no_answer():
    exchange = Exchange(0)
    exchange.sent(b"\x16\x03\x01hello", 0)
    exchange.received(bytes(3000), 1)
    exchange.sent(b"request", 2)
    exchange.received(bytes(510), 3)
    assert exchange.busy_until == 2 + ANSWER_SECONDS
    exchange.received(b"answer", 50)
    assert exchange.busy_until == 50 + QUIET_SECONDS
    exchange.sent(b"request", 60)
    exchange.ended(61)
    assert exchange.busy_until == 61 + QUIET_SECONDS
