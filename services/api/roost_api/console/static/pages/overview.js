// Every slot and who is in it, who sleeps, who waits, and how long wakes take.

import { h } from "../core/dom.js";
import { bytes, clock, count, duration, plural } from "../core/format.js";
import { about, anything, use } from "../core/live.js";
import { param } from "../core/router.js";
import { listUrl, to, withQuery } from "../core/urls.js";
import {
  badge,
  card,
  code,
  empty,
  heading,
  link,
  loaded,
  muted,
  notice,
  percent,
  table,
  when,
} from "../parts/basics.js";

const POLL_SECONDS = 3; // Workers' figures are in no event.
const SLEEPERS_SHOWN = 8;
const WAKES_SHOWN = 60;

// While Postgres is away, the answer has only the slots and the parking lot.
const figure = (number) => (number == null ? "–" : count(number));
const seconds = (value) => (value == null ? "–" : duration(value * 1000));

export function overviewPage() {
  const atespace = param("atespace");
  const overview = use(withQuery("/v1/overview", { atespace }), { on: anything, every: POLL_SECONDS });
  const sleepers = use(listUrl("tasks", atespace, { sleeping: true, limit: SLEEPERS_SHOWN }), { on: about("task") });
  return [
    heading("Overview"),
    loaded(overview, (data) => [
      [...data.top.warnings, ...data.warnings].map((warning) => notice("wait", warning)),
      tiles(data, atespace),
      card("Slots", data.top.workers.length ? data.top.workers.map((it) => worker(it, data.top.actors)) : noWorkers()),
      h(
        "div.columns",
        sleeping(sleepers, asleep(data.tasks), atespace),
        h("div.stack", data.wakes && wakesCard(data.wakes), parkingLot(data)),
      ),
    ]),
  ];
}

const asleep = (tasks) => tasks && tasks.byTier.asleep + tasks.byTier.elsewhere;

function noWorkers() {
  return empty("No worker is running", code("roost doctor"), " shows what a machine lacks to run one.");
}

function tiles({ top, tasks, wakes, pendingApprovals }, atespace) {
  const sum = (name) => top.workers.reduce((total, each) => total + each[name], 0);
  const tile = (label, value, href, tone) =>
    h(href ? "a.tile" : "div.tile", { href, class: tone }, h("span", label), h("strong", value));
  const failed = tasks?.byPhase.Failed;
  return h(
    "div.tiles",
    tile("Slots in use", [count(sum("used")), muted(` / ${count(sum("slots"))}`)]),
    tile("Tasks", figure(tasks?.total), to.section("tasks", { atespace })),
    tile("Sleeping", figure(asleep(tasks)), to.section("tasks", { atespace, tier: "sleeping" })),
    tile("Failed", figure(failed), to.section("tasks", { atespace, phase: "Failed" }), failed > 0 && "bad"),
    tile("Median wake", seconds(wakes?.p50Seconds)),
    tile("To approve", figure(pendingApprovals), to.section("inbox", { atespace }), pendingApprovals > 0 && "wait"),
  );
}

function worker({ name, ip, state, slots, used, unsaved }, actors) {
  const own = actors.filter((actor) => actor.worker === name);
  const repeat = (times, view) => Array.from({ length: Math.max(times, 0) }, view);
  return h(
    "div.worker",
    { key: name },
    h("p", h("strong", name), badge(state), muted(`${ip} · ${used} of ${plural(slots, "slot")} in use`)),
    unsaved.length > 0 && notice("bad", `It could not save ${unsaved.join(", ")}.`),
    h(
      "ul.slots",
      own.map(slot),
      repeat(used - own.length, () => h("li.slot.taken", "In use")),
      repeat(slots - Math.max(used, own.length), () => h("li.slot.free", "Free")),
    ),
  );
}

function slot({ atespace, name, tier, millicores, memoryBytes, requests, idleSeconds }) {
  const doing = requests ? plural(requests, "request") : tier === "running" && idleSeconds != null ? "idle" : tier;
  return h(
    "li.slot",
    { key: `${atespace}/${name}`, class: tier === "running" ? "good" : "rest" },
    h("a", { href: to.task(atespace, name), title: `${atespace}/${name}` }, name),
    h("span", `${atespace} · ${doing}`),
    h("span", `${(millicores / 1000).toFixed(2)} CPU · ${bytes(memoryBytes)}`),
  );
}

function sleeping(source, total, atespace) {
  const list = ({ items }) =>
    items.length
      ? table(items, (task) => task.status.id, {
          Task: ({ metadata }) => link(to.task(metadata.atespace, metadata.name), metadata.name),
          State: ({ status }) => (status.pendingApproval ? badge("needs approval", "wait") : badge(status.tier)),
          Snapshot: ({ status }) => status.snapshot && bytes(status.snapshot.sizeBytes),
          Saved: ({ status }) => when(status.snapshot?.time),
        })
      : empty("Nobody sleeps", "An idle or suspended task gives up its slot, and keeps its memory.");
  const all = total > 0 && link(to.section("tasks", { atespace, tier: "sleeping" }), `See all ${count(total)}`);
  return card("Sleeping actors", loaded(source, list), all);
}

function parkingLot({ parked, top }) {
  const list = parked.length
    ? table(parked, (each) => `${each.atespace}/${each.name}`, {
        Task: ({ atespace, name }) => link(to.task(atespace, name), name),
        Atespace: (each) => each.atespace,
        Requests: (each) => count(each.requests),
      })
    : empty("Nobody waits for a slot");
  const { actors, requests } = top.parked;
  return card("Parking lot", list, actors > 0 && `${plural(actors, "actor")}, ${plural(requests, "request")}`);
}

const wakesCard = (figures) => card("Wake latency", wakes(figures), wakeFigures(figures));

function wakeFigures({ count, p50Seconds, p95Seconds, maxSeconds }) {
  const figures = `p50 ${seconds(p50Seconds)} · p95 ${seconds(p95Seconds)} · max ${seconds(maxSeconds)}`;
  return count > 0 && `${plural(count, "wake")} · ${figures}`;
}

function wakes({ recent }) {
  if (!recent.length) return empty("No wakes yet", "A request through the router, or a resume, wakes a sleeping task.");
  const shown = recent.toSorted((a, b) => new Date(a.time) - new Date(b.time)).slice(-WAKES_SHOWN);
  const most = Math.max(...shown.map((wake) => wake.seconds), 0.001);
  const bar = ({ time, atespace, name, seconds: took }) => {
    const title = `${name}: ${seconds(took)} at ${clock(time)}`;
    return h("a", { href: to.task(atespace, name), title, tabindex: -1, style: { height: percent(took / most) } });
  };
  return h(
    "figure.chart",
    h("div.scale", h("span", seconds(most)), h("span", "0")),
    h("div.bars", shown.map(bar)),
    h("figcaption", `The last ${plural(shown.length, "wake")}, oldest first, since ${clock(shown[0].time)}`),
  );
}
