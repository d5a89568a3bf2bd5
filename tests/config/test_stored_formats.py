"""The files in `samples` are frozen: every later Roost must read them."""

import base64
import json
from pathlib import Path

from roost_domain.config.aggregate import CONFIG, config_key
from roost_domain.config.kinds import render_config
from roost_domain.manifests import parse_manifest
from roost_domain.tasks.spec import SecretKeyRef
from roost_platform.repository import Repository
from roost_platform.secrets.keeping import Keeper
from roost_platform.secrets.reading import Secrets
from roost_platform.secrets.sealing import Keyring, SecretSettings
from roost_platform.secrets.shelf import Shelf

SAMPLES = Path(__file__).with_name("samples")


def sample(name):
    return [json.loads(line) for line in (SAMPLES / name).read_text().splitlines()]


async def test_a_log_and_a_store_give_the_same_resources_and_values(log, all_kinds):
    commits = sample("config-1.jsonl")
    frozen = {(event["type"], event["version"]) for line in commits for event in line["commit"]["events"]}
    assert frozen == {(fact.__name__, fact.version) for fact in CONFIG.facts}
    shelf = Shelf(log.bus, Keyring.of(SecretSettings(nats_url="unused", key="k" * 32, secret_keys="default")))
    await shelf.ensure()
    for line in commits:
        await log.append(line["subject"], json.dumps(line["commit"]).encode(), {})
    for line in sample("secrets-1.jsonl"):
        await shelf.append(line["subject"], base64.b64decode(line["data"]), line["headers"])
    await Keeper(log, shelf).tidy()

    repository = Repository(log, CONFIG)
    _, *configs, secret = parse_manifest(all_kinds.read_bytes())
    for each in configs:
        head = await repository.load(config_key("default", each.kind, each.metadata.name))
        assert render_config(head.state).spec == each.spec
    for key, value in secret.values.items():
        assert await Secrets(log, shelf).value("default", SecretKeyRef(name="keys", key=key)) == value
    assert (await repository.load(config_key("default", "Gateway", "gone"))).state is None
