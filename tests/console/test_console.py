"""The console in Chromium, against the real stack. One file, so that its tests share one browser."""

import asyncio
import re
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest
import pytest_asyncio
from playwright.async_api import expect

from roost.client import Client
from roost.worker import Worker
from tests.approvals.asking import agent, answer, awaited
from tests.console.browser import chromium
from tests.console.flows import Long, Order, refuse
from tests.models.provider import Reply, ScriptedProvider
from tests.models.rig import Rig
from tests.relay.world import LIMITS, World
from tests.support.tasks import TaskHandle, counter, shell_task
from tests.support.waiting import until

pytestmark = pytest.mark.asyncio(loop_scope="module")
PATIENCE_MS = 120_000
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>"
AWAKE = {"freezeAfter": "never", "sleepAfter": "never"}


class Console:
    """A browser's tab. Whatever no page should do is noted in `faults`."""

    def __init__(self, page, stack, atespace):
        self.page, self.stack, self.atespace = page, stack, atespace
        self.server = stack.server
        self.main = page.get_by_role("main")
        self.faults = []
        self.expected = set()  # Why requests may fail.
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", self._logged)
        page.on("pageerror", self.faults.append)
        page.on("dialog", self.faults.append)
        page.on("request", lambda it: it.url.startswith(self.server + "/") or self.faults.append(it.url))

    def _logged(self, message):
        # The browser logs each refusal. A 503 comes when the machine stalls, and the page asks again.
        reasons = ("503", *self.expected)
        is_expected = message.text.startswith("Failed to load") and any(each in message.text for each in reasons)
        if message.type in ("error", "warning") and not is_expected:
            self.faults.append(f"{message.text} at {message.location}")

    async def open(self, path, token=None):
        await self.page.goto("about:blank")
        await self.page.goto(f"{self.server}/console/{path}#token={token or self.stack.token}")
        await expect(self.page.get_by_text("Live", exact=True)).to_be_visible()

    def card(self, name):
        return self.page.get_by_role("region", name=name, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    async def follow(self, name, within=None):
        await (within or self.main).get_by_role("link", name=name, exact=True).first.click()

    async def press(self, *keys):
        for key in keys:
            await self.page.keyboard.press(key)

    async def shows(self, text):
        await expect(self.main).to_contain_text(text)

    async def shows_as_text(self, within):
        await expect(within).to_contain_text(HOSTILE)
        await expect(self.main.locator("img, script")).to_have_count(0)

    def unstarted(self, *names):
        return [TaskHandle(self.stack, name, self.atespace).apply(suspend=True) for name in names]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    expect.set_options(timeout=PATIENCE_MS)
    async with chromium() as running:
        yield running


@pytest_asyncio.fixture(loop_scope="module")
async def console(browser, stack, atespace):
    async with await browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        tab = Console(await context.new_page(), stack, atespace)
        yield tab
        assert await context.cookies() == []
    assert tab.faults == []


@pytest_asyncio.fixture(loop_scope="module")
async def client(stack, atespace):
    async with await Client.connect(stack.server, stack.token, atespace) as connected:
        yield connected


def worker(client):
    return Worker(client, task_queue="console", workflows=[Order, Long], activities=[refuse])


@asynccontextmanager
async def cable(port):
    """Passes connections on to the port. Gives its own port, and functions that cut and mend it."""
    plugged, carrying = asyncio.Event(), set()
    plugged.set()

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while plugged.is_set() and (data := await reader.read(65536)):
                writer.write(data)
        writer.close()

    async def carry(reader, writer):
        carrying.add(writer)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    def cut():
        plugged.clear()
        for writer in carrying:
            writer.close()

    server = await asyncio.start_server(carry, "127.0.0.1", 0)
    try:
        yield server.sockets[0].getsockname()[1], cut, plugged.set
    finally:
        server.close()
        cut()


async def test_only_the_consoles_own_files_are_served_without_a_token(stack):
    def get(path, method="GET", **headers):
        return stack.api(method, path, token=None, headers=headers)

    assert (get("/").status, get("/").headers["Location"]) == (302, "/console/")
    page, script = get("/console/tasks/default/any"), get("/console/static/main.js")
    assert (page.body, script.headers.get_content_type()) == (get("/console/").body, "text/javascript")
    policy = page.headers["Content-Security-Policy"]
    assert {"default-src 'none'", "frame-ancestors 'none'", "script-src 'self'"} <= set(policy.split("; "))
    assert "unsafe" not in policy
    assert get("/console/static/main.js", **{"If-None-Match": script.headers["ETag"]}).status == 304
    for name in ("../pages.py", "%2e%2e/pages.py", "core/../main.js", "/main.js", "missing.js", "core", "a" * 300):
        assert get(f"/console/static/{name}").status == 404, name
    assert [get("/console/", "POST").status, get("/consoles").status, get("/v1/tasks").status] == [401] * 3


async def test_a_link_or_a_form_signs_in_and_the_token_stays_out_of_urls(console, stack, atespace):
    page, wanted = console.page, f"{stack.server}/console/tasks?atespace={atespace}&phase=Failed"
    console.expected.add("401")
    await page.goto(f"{stack.server}/#token={stack.token}")
    await expect(page.get_by_role("heading", name="Overview")).to_be_visible()
    assert page.url == f"{stack.server}/console/"
    await page.goto(wanted)
    await console.shows("No task matches")
    await page.go_back()
    assert "token" not in page.url

    await console.button("Sign out").click()
    assert await page.evaluate("localStorage.length") == 0
    await page.goto(wanted)
    await page.get_by_label("Token").fill("wrong")
    await page.keyboard.press("Enter")
    await console.shows("That token is wrong")
    token = stack.new_token(["write"], [atespace])
    await page.get_by_label("Token").fill(token["token"])
    await page.keyboard.press("Enter")
    await expect(page.get_by_label("Phase")).to_have_value("Failed")
    assert page.url == wanted

    stack.api("DELETE", f"/v1/tokens/{token['name']}")
    console.expected.add("net::ERR_")  # The api cuts the stream off.
    await console.shows("Your token has expired or was revoked")
    assert await page.evaluate("localStorage.length") == 0


async def test_markup_from_a_string_is_refused_by_the_browser(console):
    await console.open("")
    with pytest.raises(Exception, match="TrustedHTML"):
        await console.page.evaluate("document.body.innerHTML = '<b>bold</b>'")
    await until(lambda: console.faults)
    assert "TrustedHTML" in console.faults.pop()


async def test_empty_and_wrong_pages_say_what_to_do(console, atespace):
    hints = {"tasks": "ax apply", "workflows": "ax workflow start", "contracts": "No contracts yet"}
    hints |= {"inbox": "Nothing waits", "traces": "No traces yet", "audit": "Nobody has done", "": "Nobody sleeps"}
    await console.open(f"?atespace={atespace}")
    for section, hint in hints.items():
        await console.follow(section.title() or "Overview", console.page.get_by_label("Sections"))
        await console.shows(hint)
    console.expected |= {"400", "404"}
    wrong = {f"tasks/{atespace}/absent": "Not found", f"traces/{'1' * 32}": "Not found", "no/page": "No such page"}
    for path, text in (wrong | {"tasks?labels=%3D%3D": "That did not work", "tasks/%ff/x": "No such page"}).items():
        await console.open(path)
        await console.shows(text)


async def test_the_overview_shows_the_slots_while_postgres_is_away(console):
    async def without_counts(route):
        whole = await (await route.fetch()).json()
        await route.fulfill(json={"top": whole["top"], "parked": [], "warnings": ["Postgres did not answer"]})

    await console.page.route("**/v1/overview", without_counts)
    await console.open("")
    await expect(console.card("Slots")).to_contain_text("worker-0")
    await console.shows("Postgres did not answer")
    await expect(console.main.locator(".tile strong")).to_have_text([re.compile(r"\d+ / \d+"), *"\N{EN DASH}" * 5])
    await console.page.unroute_all(behavior="ignoreErrors")
    await expect(console.card("Wake latency")).to_be_visible()


async def test_a_page_that_cannot_be_drawn_says_so_and_the_others_still_work(console, atespace):
    await console.page.route("**/v1/audit?*", lambda route: route.fulfill(json={}))
    await console.open(f"audit?atespace={atespace}")
    await console.shows("This page cannot be shown")
    await console.follow("Workflows", console.page.get_by_label("Sections"))
    await console.shows("No workflows yet")
    assert console.faults
    assert all("TypeError" in str(each) for each in console.faults)
    console.faults.clear()


async def test_the_list_pages_and_searches_and_a_refresh_disturbs_nothing(console, atespace):
    page, rows = console.page, console.main.locator("tbody tr")
    console.unstarted(*(f"job-{number:02}" for number in range(53)))
    await console.open(f"tasks?atespace={atespace}")
    await expect(rows).to_have_count(50)
    await console.follow("Next")
    await expect(rows).to_contain_text(["job-50", "job-51", "job-52"])
    await console.follow("Previous")
    await expect(rows).to_have_count(50)

    await page.keyboard.press("/")
    await page.keyboard.type("job-")
    await expect(page).to_have_url(re.compile("search=job-$"))
    await page.evaluate("scrollTo(0, 300)")
    console.unstarted("job-20-new")
    await console.shows("job-20-new")
    assert await page.evaluate("scrollY") == 300
    await page.keyboard.type("5")
    await expect(rows).to_have_count(3)
    await page.evaluate("getSelection().selectAllChildren(document.querySelector('tbody tr:last-child a'))")
    console.unstarted("a-job-5")
    await expect(rows).to_have_count(4)
    assert await page.evaluate("getSelection().toString()") == "job-52"

    await page.reload()
    await expect(page.get_by_label("Search by name")).to_have_value("job-5")
    await page.get_by_label("Phase").select_option("Completed")
    await console.follow("Clear the filters")
    await expect(rows).to_have_count(50)
    await expect(page.get_by_label("Search by name")).to_have_value("")


async def test_a_task_is_suspended_resumed_and_forked_and_the_overview_follows(console, stack, atespace):
    task = counter(stack, atespace=atespace, idle=AWAKE).ready()
    assert task.count() == 1
    await console.open(f"?atespace={atespace}")
    TaskHandle(stack, "homeless", atespace).apply(command=["true"], workerSelector={"planet": "mars"})
    await expect(console.card("Parking lot")).to_contain_text("homeless")
    await console.follow("counter", console.card("Slots"))
    await expect(console.card("Conditions")).to_contain_text("TaskRunning")
    await console.button("Suspend").click()
    await expect(console.card("Conditions")).to_contain_text("TaskSuspended")
    await expect(console.button("Suspend")).to_be_focused()
    await console.page.go_back()
    await expect(console.card("Slots")).not_to_contain_text("counter")
    await console.follow("counter", console.card("Sleeping actors"))
    await console.button("Resume").click()
    await expect(console.card("Conditions")).to_contain_text("TaskRunning")

    console.expected.add("400")
    await console.button("Fork").click()
    await console.page.get_by_label("Name of the copy").fill("Not a name")
    await console.page.keyboard.press("Enter")
    await expect(console.main.get_by_role("alert")).to_contain_text("name")
    await console.page.get_by_label("Name of the copy").fill("twin")
    await console.page.keyboard.press("Enter")
    await console.follow("twin")
    await expect(console.card("Details")).to_contain_text("Forked fromcounter")
    assert TaskHandle(stack, "twin", atespace).count() == 2
    await console.follow("Overview", console.page.get_by_label("Sections"))
    await expect(console.card("Wake latency").get_by_title(re.compile("^counter: ")).first).to_be_visible()


async def test_a_debug_task_shows_its_logs_and_denials_and_opens_a_shell(console, stack, atespace):
    page = console.page
    script = f"printf '\\033[31m%s\\033[0m\\n' '{HOSTILE}'; until [ -e /go ]; do sleep 0.1; done; "
    task = shell_task(stack, script + "echo went on; getent hosts denied.test", atespace=atespace, idle=AWAKE).ready()
    await console.open(f"tasks/{atespace}/task?tab=logs")
    await console.shows_as_text(page.get_by_role("log"))
    await expect(page.get_by_role("log").locator("span")).to_have_css("color", "rgb(242, 119, 122)")

    await console.follow("Terminal")
    await console.button("Open a shell").click()
    await console.shows("Connected")
    screen = page.locator(".terminal")

    async def enter(line):
        await expect(screen).to_contain_text(re.compile(r"#\s*$"))
        await page.keyboard.insert_text(line)
        await page.keyboard.press("Enter")

    await enter("(echo $((6 * 7))é; exec sleep 999)")
    await expect(screen).to_contain_text("42é")
    await page.keyboard.press("Control+c")
    await enter('echo "was $(stty size)."')
    await expect(screen).to_contain_text(re.compile(r"was \d+ 1\d\d\."))
    await page.set_viewport_size({"width": 900, "height": 700})
    await enter('until [ $(stty size | cut -d" " -f2) -lt 100 ]; do sleep 0.1; done; echo $((7 * 8))ok')
    await expect(screen).to_contain_text("56ok")
    await console.follow("Summary")
    await console.follow("Terminal")
    await screen.click()
    await page.keyboard.press("Shift+Tab")
    await expect(page.get_by_label("Terminal input")).not_to_be_focused()
    await screen.click()
    await page.keyboard.type("exit 4")
    await console.press("Backspace", "3", "Enter")
    await console.shows("The shell exited with code 3")

    await console.follow("Logs")
    await console.shows("Following")
    task.sh("touch /go", check=False)
    await expect(page.get_by_role("log")).to_contain_text("went on")
    await console.shows("The command has ended")
    await console.follow("Events")
    await console.card("Events").get_by_text("TaskCreated").click()
    await console.shows_as_text(console.card("Events"))
    await console.follow("Egress denials")
    await console.follow("Trace", console.card("Egress denials"))
    await expect(console.card("Event")).to_contain_text('"host": "denied.test"')


SCREENS = [
    ("abcdefgh", ["abcdef", "gh", ""]),
    ("abcdef\r\nx", ["abcdef", "x", ""]),
    ("1\r\n2\r\n3\r\n4", ["1", "2", "3", "4"]),
    ("abc\x1b[2;3Hx\x1b[Ay\x1b[9;99Hz", ["abcy", "  x", "     z"]),
    ("abcde\x1b[3G\x1b[K\r\nabcde\b\b\x1b[1K", ["ab", "    e", ""]),
    ("1\r\n2\r\n3\x1b[2;1H\x1b[J", ["1", "", ""]),
    ("abcde\r\x1b[2P\x1b[C\x1b[2@", ["c  de", "", ""]),
    ("1\r\n2\r\n3\x1b[2;3r\x1b[3;1H\nx", ["1", "3", "x"]),
    ("1\r\n2\r\n3\x1b[H\x1bM", ["", "1", "2"]),
    ("1\r\n2\r\n3\x1b[H\x1b[M\x1b[B\x1b[L", ["2", "", "3"]),
    ("main\x1b[?1049h\x1b[Hother", ["other", "", ""]),
    ("main\x1b[?1049h\x1b[Ha\n\n\n\nb\x1b[?1049l!", ["main!", "", ""]),
    ("\x1b]0;title\x07a\x1b]52;c;eA==\x1b\\b\x1b(Bc\x1b[38;5;99md\x1b[99999999999@", ["abcd", "", ""]),
    ("\n" * 5000 + "x", [""] * 2002 + ["x"]),
]
_DRAW = """async (outputs) => {
  const { render } = await import("/console/static/core/dom.js");
  const { Parser } = await import("/console/static/terminal/parser.js");
  const { Screen } = await import("/console/static/terminal/screen.js");
  return outputs.map((output) => {
    const [parser, element] = [new Parser(new Screen(3, 6, () => {})), document.createElement("div")];
    for (const character of output) parser.write(character);
    render(element, parser.sink.view());
    return [...element.children].map((line) => line.textContent.trimEnd());
  });
}"""


async def test_the_terminal_obeys_escape_sequences(console):
    await console.open("")
    outputs = [output for output, _ in SCREENS]
    assert list(zip(outputs, await console.page.evaluate(_DRAW, outputs), strict=True)) == SCREENS


async def test_a_spent_budget_shows_on_the_task_and_is_raised_in_the_inbox(console, stack, atespace):
    with ScriptedProvider([Reply(prompt_tokens=900, completion_tokens=300)]) as provider:
        rig = Rig(stack, atespace, provider)
        rig.set_model("openai")
        call = "curl -s $OPENAI_BASE_URL/chat/completions -d {}"
        rig.task("spender", ["sh", "-c", f"{call}; {call}"], budget={"tokens": 1000})
        await console.open(f"tasks/{atespace}/spender")
        await expect(console.card("Usage")).to_contain_text("1,200 of 1,000")
        await console.main.get_by_role("link", name="budget of task spender").click()
        await console.page.get_by_label("Tokens to add").fill("5000")
        await console.button("Approve").click()
        await console.shows("adding 5,000 tokens")
        await console.follow("spender")
        await expect(console.card("Usage")).to_contain_text("2,400")


async def test_the_inbox_decides_and_the_audit_says_who_did(console, stack, atespace):
    judge = stack.new_token(["approve"], [atespace])
    await console.open(f"inbox?atespace={atespace}", judge["token"])
    first = agent(stack, "first", atespace, f"--data-urlencode 'action={HOSTILE}\u202e' -d details=why")
    cards = console.main.get_by_role("article")
    await console.shows_as_text(cards)
    await expect(cards).to_contain_text("\\u202e")
    await cards.get_by_label("Reason").press_sequentially("not on a ")
    second = agent(stack, "second", atespace)
    await expect(cards).to_have_count(2)
    await console.page.keyboard.type("Friday")
    await console.press("Enter", "Tab", "Tab", "Enter")
    await expect(cards.first).to_contain_text(f"Denied by {judge['name']}")
    await cards.last.get_by_role("button", name="Approve").click()
    await expect(cards).to_contain_text(["not on a Friday", "Approved by"])
    assert (answer(first)[1]["reason"], answer(second)[1]["approved"]) == ("not on a Friday", True)

    await expect(console.card("Recent decisions")).to_contain_text("not on a Friday")
    await console.follow("Audit", console.page.get_by_label("Sections"))
    await console.shows("TaskCreated")
    await console.follow(judge["name"])
    await expect(console.main.locator("tbody tr")).to_have_text([re.compile("Approved"), re.compile("Denied")])
    await console.follow("Trace")
    await expect(console.card("Event")).to_contain_text("ApprovalDecided")
    await expect(console.page.locator(".lanes")).to_contain_text("second")
    await console.follow("Traces", console.page.get_by_label("Sections"))
    await expect(console.card("Recent workflows and tasks")).to_contain_text("task second")


async def test_a_read_token_is_offered_nothing_that_changes_things(console, stack, atespace, client):
    methods = set()
    console.page.on("request", lambda request: methods.add(request.method))
    awaited(agent(stack, "asker", atespace))
    await client.start_workflow(Order.run, "text", id="order", task_queue="unserved")
    pages = {f"tasks/{atespace}/asker?tab=terminal": ("Conditions", []), "inbox": ("takes a token with", [])}
    pages |= {f"workflows/{atespace}/order": ("no worker has", ["Ask"]), "contracts?tab=drops": ("Only an admin", [])}
    token = stack.new_token(["read"], [atespace])["token"]
    for path, (text, buttons) in pages.items():
        await console.open(path, token)
        await console.shows(text)
        await expect(console.main.get_by_role("button")).to_have_text(buttons)
    await expect(console.page.get_by_label("Atespace").locator("option")).to_have_text(["All atespaces", atespace])
    assert methods == {"GET"}
    await client.get_workflow_handle("order").terminate()


async def test_a_workflow_is_followed_signalled_and_queried(console, atespace, client):
    id, big = f"orders/7?#% {HOSTILE}", 2**63 + 1
    await console.open(f"workflows?atespace={atespace}")
    handle = await client.start_workflow(Order.run, HOSTILE, id=id, task_queue="console")
    await console.follow(id)
    await console.page.reload()
    await console.shows_as_text(console.main.get_by_role("heading", level=1))
    await console.shows("no worker has workflow 'Order'")
    async with worker(client):
        await expect(console.card("Timeline").get_by_title("activity refuse")).to_contain_text("failed")
        await console.follow("ship it", console.card("Pending work"))
        await console.shows_as_text(console.main.get_by_role("article"))
        await console.page.get_by_label("Reason").fill("fine")
        await console.button("Approve").click()
        await console.shows("Approved by")
        await console.follow(id)

        async def send(card, name, arguments):
            await console.card(card).get_by_label("Name").fill(name)
            await console.card(card).get_by_label("Arguments").fill(arguments)
            await console.card(card).get_by_role("button").click()

        await send("Signal", "note", "not JSON")
        await console.shows("must be a JSON list")
        await send("Signal", "note", f"[{big}]")
        await expect(console.card("Timeline")).to_contain_text("signal note")
        await send("Query", "noted", "")
        await expect(console.card("Query")).to_contain_text(str(big))
        await send("Signal", "note", "[2]")
        await expect(console.card("Result")).to_contain_text('"fine"')
        assert await handle.result() == [True, "fine"]
    await console.follow("History")
    await expect(console.card("History").locator("strong")).to_contain_text(["WorkflowStarted", "WorkflowCompleted"])


async def test_a_trace_grows_and_leads_from_a_failure_to_its_root(console, atespace, client):
    page, event = console.page, console.card("Event").get_by_role("heading")
    handle = await client.start_workflow(Order.run, HOSTILE, id="order", task_queue="console")
    await console.open(f"traces?atespace={atespace}&id=workflow/order")
    await console.card("Matches").get_by_role("link").first.click()
    await expect(page.locator(".lanes .kind")).to_have_text(["workflow"])
    async with worker(client):
        await expect(page.locator(".lanes .kind")).to_have_text(["workflow", "approval"])
    await page.locator(".graph .dot.failed", has_text="ActivityFailed").click()
    await expect(event).to_have_text("ActivityFailed")
    await console.shows_as_text(console.card("Event").locator("pre"))
    await expect(console.card("Causes").locator("strong")).to_contain_text(["ActivityScheduled", "WorkflowStarted"])
    await page.keyboard.press("ArrowDown")
    await expect(event).to_have_text("ApprovalAsked")

    await console.follow("Waterfall")
    await page.reload()
    await expect(page.get_by_role("option", selected=True).last).to_contain_text("ApprovalAsked")
    await console.button("Next failure").click()
    await expect(console.card("Event").locator(".badge")).to_have_text("failed")
    await console.follow("WorkflowStarted order Order", console.card("Causes"))
    await console.shows("This is a root")
    await page.get_by_label("Find an event").fill("ship it")
    await console.button("Next match").click()
    await expect(event).to_have_text("StepRequested")
    await handle.terminate()


async def test_a_long_trace_is_cut_until_all_is_asked_for(console, atespace, client):
    async with worker(client):
        await client.execute_workflow(Long.run, 2000, id="long", task_queue="console")
    await console.open(f"workflows/{atespace}/long")
    await console.follow("Trace")
    await console.shows("cut short")
    await expect(console.page.locator(".graph .dot")).to_have_count(2000)
    await console.follow("Waterfall")
    await console.follow("Show up to 20,000")
    await expect(console.main).not_to_contain_text("cut short")
    rows = console.page.get_by_role("listbox")
    await rows.press("End")
    await expect(rows.get_by_role("option", selected=True)).to_be_in_viewport()
    assert await rows.get_by_role("option").count() < 100
    await expect(console.card("Causes")).to_contain_text("more causes")

    await console.press("Home", "ArrowDown")  # An event that is too old for the shorter trace.
    await expect(console.card("Causes").get_by_role("link")).to_have_count(1)
    await console.page.goto(console.page.url.replace("all=1", ""))
    await console.shows("cut short")
    await expect(console.card("Causes")).to_contain_text("WorkflowStarted")


async def test_a_contract_shows_its_state_answers_drops_and_grants(console, stack, atespace):
    async def is_in(state):
        await expect(console.card("State").locator(".current")).to_contain_text(state)

    async with World(stack, atespace) as world, AsyncExitStack() as held:
        await world.define("pipe", "source", "sink")
        await world.start(sink := world.sink(constraints=LIMITS))
        hand = await world.hand("source", "source")
        await console.open(f"contracts?atespace={atespace}")
        view = await world.client.propose("pipe", terms={"note": HOSTILE})
        await console.follow(view.contract_id)
        await is_in("NEGOTIATING")
        answers = console.card("Parties").locator(".badge")
        await expect(answers).to_have_text(["pending", "accepted"])
        await console.shows_as_text(console.card("Terms"))
        await world.post(hand.says(view, "accept"))
        await is_in("ESTABLISHED")
        await expect(answers).to_have_text(["accepted", "accepted"])

        await world.post(hand.data(view, "sink", {"n": 1, "angle": 60}))
        await held.enter_async_context(sink.resource("gpu-0"))
        await expect(console.card("Drops")).to_contain_text("angle")
        await expect(console.card("Resource grants")).to_contain_text(f"gpu-0{atespace}/sink")

        review = {"external_event": "HUMAN_REVIEW_REQUIRED", "reason": "look first"}
        await world.call("PATCH", f"/v1/contracts/{view.contract_id}", json=review)
        await is_in("SUSPENDED")
        console.expected.add("404")  # The node opens the approval a moment later.
        await console.follow("look first")
        await console.button("Reject").click()
        await console.shows("Denied by")
        await console.follow(view.contract_id)
        await is_in("TERMINATED")
        await console.follow("Trace")
        await expect(console.page.locator(".lanes .kind")).to_have_text(["contract", "approval"])


async def test_it_catches_up_after_being_offline_or_hidden(console, stack, atespace):
    page = console.page
    console.expected.add("net::ERR_")
    console.unstarted("before")
    async with cable(stack.port) as (port, cut, mend):
        console.server = f"http://127.0.0.1:{port}"
        await console.open(f"tasks?atespace={atespace}")
        await console.shows("before")
        cut()
        await console.shows("Offline")
        await console.shows("before")
        console.unstarted("while-offline")
        mend()
        await console.shows("while-offline")
        await expect(console.main).not_to_contain_text("Offline")

        # A headless tab is never hidden.
        hide = """(value) => {
          Object.defineProperty(document, "hidden", { value, configurable: true });
          document.dispatchEvent(new Event("visibilitychange"));
        }"""
        async with page.expect_event("requestfailed", lambda request: request.url.endswith("/v1/changes")):
            await page.evaluate(hide, True)
        console.unstarted("while-hidden")
        await page.evaluate(hide, False)
        await console.shows("while-hidden")


async def test_keys_move_about_and_the_theme_is_kept(console, atespace):
    page, root = console.page, console.page.locator("html")
    console.unstarted("only")
    await console.open(f"?atespace={atespace}")
    await console.press("Tab", "Enter")
    await expect(console.main).to_be_focused()
    await page.keyboard.type("gt")
    await console.shows("only")
    await console.press(*["Tab"] * 5, "Enter")
    await expect(page).to_have_title("only · Roost")

    light, dark = "rgb(246, 246, 244)", "rgb(17, 19, 23)"
    await expect(root).to_have_css("background-color", light)
    await page.emulate_media(color_scheme="dark")
    await expect(root).to_have_css("background-color", dark)
    await console.button("Light theme").click()
    await page.reload()
    await expect(root).to_have_css("background-color", light)
