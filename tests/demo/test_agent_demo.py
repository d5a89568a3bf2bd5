import re
from pathlib import Path

from roost_domain.manifests import parse_manifest
from roost_domain.manifests.kinds import KINDS
from tests.support.demos import run_demo

ROOT = Path(__file__).parents[2]


def test_the_agent_demo_passes_its_checks_with_three_agents_on_two_slots():
    assert "ok  2 have pushed, and fixer-3 has not" in run_demo("agent.demo", "--agents", 3)


def test_the_demos_manifest_has_every_kind_but_quotas():
    used = {each.kind for each in parse_manifest((ROOT / "examples/agent/agent.yaml").read_text())}
    assert used == set(KINDS) - {"Quota"}


def test_the_manuals_manifests_are_valid_and_name_only_what_they_define():
    blocks = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/agents.md").read_text(), re.DOTALL)
    resources = [each for block in blocks for each in parse_manifest(block)]
    defined = {(each.kind, each.metadata.name) for each in resources}
    tasks = [each.spec for each in resources if each.kind == "Task"]
    assert len(tasks) == 4
    for task in tasks:
        named = {("Gateway", task.gateway.name), ("Model", task.model.name)}
        assert named | {("Workspace", each.name) for each in task.workspaces} <= defined
