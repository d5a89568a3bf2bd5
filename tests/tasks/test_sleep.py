"""A task sleeps with its memory and its files."""

from concurrent.futures import ThreadPoolExecutor

from tests.support.tasks import TaskHandle, counter, forget_local_snapshots, limits, shell_task
from tests.support.waiting import eventually

# Each request creates one file, edits one and deletes one, and answers what memory and the disk then hold.
JOURNAL = """
import http.server, json, os, pathlib, subprocess
child = subprocess.Popen(["sh", "-c", "while read line; do echo $$ $line; done"], stdin=-1, stdout=-1, bufsize=0)
seen = []
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        n = len(seen)
        seen.append(n)
        pathlib.Path(f"made-{n}").write_text(str(n))
        pathlib.Path(f"made-{n - 2}").unlink(missing_ok=True)
        with open("/etc/hosts", "a") as edited:
            edited.write(f"# {n}\\n")
        pathlib.Path("/usr/bin/tac").unlink(missing_ok=n > 0)
        child.stdin.write(b"alive\\n")
        body = json.dumps({
            "memory": seen,
            "files": {path.name: path.read_text() for path in pathlib.Path().iterdir()},
            "edits": [int(line[2:]) for line in open("/etc/hosts") if line.startswith("# ")],
            "deleted": not os.path.exists("/usr/bin/tac"),
            "child": child.stdout.readline().decode() == f"{child.pid} alive\\n",
        }).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)
http.server.HTTPServer(("0.0.0.0", 8080), Handler).serve_forever()
"""

SLOW = """
import http.server, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        print("began", flush=True)
        time.sleep(1.5)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b"whole")
http.server.HTTPServer(("0.0.0.0", 8080), Handler).serve_forever()
"""


def test_twenty_cycles_lose_nothing_in_memory_or_on_disk(stack, atespace):
    task = TaskHandle(stack, "journal", atespace).apply(command=["python3", "-c", JOURNAL])
    for cycle in range(21):
        assert stack.request(task.actor).json() == {
            "memory": list(range(cycle + 1)),
            "files": {f"made-{n}": str(n) for n in range(max(cycle - 1, 0), cycle + 1)},
            "edits": list(range(cycle + 1)),
            "deleted": True,
            "child": True,
        }
        assert task.act("suspend")["phase"] == "Suspended"
        assert task.sandboxes() == []
        if cycle % 2:
            task.act("resume")
    assert task.condition("StatePreserved") is None
    assert task.condition("WorkspaceReady")["status"] == "True"


def test_a_process_left_behind_by_ssh_survives(stack, atespace):
    task = TaskHandle(stack, "idle", atespace).apply(debug=True).ready()
    pid = task.sh("nohup sleep 1000 >/dev/null 2>&1 & echo $!")
    task.act("suspend")
    eventually(lambda: task.sh(f"cat /proc/{pid}/comm") == "sleep")


def test_a_suspend_lets_an_open_request_finish(stack, atespace):
    task = TaskHandle(stack, "slow", atespace).apply(command=["python3", "-c", SLOW])
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(task.get)
        eventually(lambda: "began" in task.logs())
        assert task.act("suspend")["phase"] == "Suspended"
        assert answer.result() == "whole"


def test_requests_that_race_with_suspends_each_count_once(stack, atespace):
    task = counter(stack, atespace=atespace).ready()
    with ThreadPoolExecutor(4) as pool:
        counts = []
        for _ in range(5):
            suspending = pool.submit(task.act, "suspend")
            counts += pool.map(lambda _: task.count(), range(12))
            suspending.result()
    assert sorted(counts) == list(range(1, 61))


def test_output_is_neither_lost_nor_repeated_across_suspends(stack, atespace):
    task = shell_task(stack, "i=0; while :; do echo $((i += 1)); sleep 0.02; done", atespace=atespace).ready()
    for _ in range(3):
        before = len(task.logs())
        eventually(lambda before=before: len(task.logs()) > before + 20)
        task.act("suspend")
        task.act("resume")
    numbers = [int(line) for line in task.logs().splitlines()]
    assert numbers == list(range(1, len(numbers) + 1))


def test_a_2_gb_workspace_survives_under_512mi_of_memory(stack, atespace):
    task = TaskHandle(stack, "big", atespace).apply(debug=True, resources=limits(memory="512Mi")).ready()
    write = "import random\nfor _ in range(2048): open('data', 'ab').write(random.randbytes(2**14) * 64)"
    before = task.sh(f'python3 -c "{write}" && cksum data')
    assert int(before.split()[1]) == 2 * 2**30
    task.act("suspend")
    forget_local_snapshots(stack)
    assert task.sh("cksum data") == before
    assert task.condition("StatePreserved") is None
