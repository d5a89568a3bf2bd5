import subprocess

import pytest

from tests.support.stack import BIN, clean_environment


@pytest.mark.parametrize(("name", "page"), [("ROOST_MAX_CHILDREN", "trees"), ("ROOST_SECRET_KEYS", "secrets")])
def test_a_worker_names_a_bad_setting_and_the_page_that_lists_it(stack, tmp_path, name, page):
    own = {"ROOST_WORKER_NAME": "misset", "ROOST_WORKER_DIR": str(tmp_path), name: "0"}
    env = clean_environment() | stack.service_env | own
    done = subprocess.run([BIN / "roost", "serve", "worker"], env=env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert f"Error: {name}: " in done.stderr
    assert f"docs/{page}.md" in done.stderr
    assert "Traceback" not in done.stderr
