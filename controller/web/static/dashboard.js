// Polls the API while the page is in view, and hands what it hears to the page's parts.

import { Chart } from "./chart.js";
import { Graph } from "./graph.js";
import { showJobs } from "./jobs.js";
import { Matrix } from "./matrix.js";
import { SCALE_GRADIENT, byId, element, get, onChange, post, say } from "./page.js";
import { Planning } from "./planning.js";
import { Replay } from "./replay.js";
import { RoutePicker } from "./route.js";
import { KEPT, Timeline } from "./timeline.js";

const POLL_MS = 500;

let first, status, network, route;

const picker = new RoutePicker();
const graph = new Graph((host) => picker.pickHost(host));
const matrix = new Matrix((from, to) => picker.pickTors(from, to, network.flows));
const chart = new Chart();
const timeline = new Timeline();
const replay = new Replay(redraw);
const planning = new Planning(redraw);

function redraw() {
  if (!network) return;
  graph.draw(network, status.contention, replay.playing ? replay.marks() : planning.marks(), route);
  say("state", ...headline());
}

function headline() {
  const faults = Object.values(status.degraded);
  const contended = status.contention.length;
  if (status.rewiring || replay.playing) return ["Rewiring", "moving"];
  if (network.absent.length && !network.links.some((link) => link.up)) return ["Waiting for switches", "warn"];
  if (faults.some((fault) => fault !== "starting")) return ["Degraded", "warn"];
  if (contended) return [`Contention on ${contended} link${contended > 1 ? "s" : ""}`, "bad"];
  return status.healthy ? ["Healthy", "good"] : ["Starting", ""];
}

const showFacts = onChange((facts) =>
  byId("facts").replaceChildren(...Object.entries(facts).flatMap(([name, value]) =>
    [element("dt", "", name), element("dd", "", String(value))])));

const showHealth = onChange((health) => {
  const parts = Object.entries(health);
  const tone = (fault) => (!fault ? "good" : fault === "starting" ? "warn" : "bad");
  byId("parts").replaceChildren(...parts.map(([part, fault]) => element("li", tone(fault), part)));
  byId("faults").replaceChildren(...parts.filter(([, fault]) => fault).map((part) => element("li", "", part.join(": "))));
});

function showStatus() {
  const { fabric, router, planner, advise_only, paused, counters: { rewires, reroutes, fallbacks } } = status;
  showFacts({ fabric, router, planner: planner + (advise_only ? " (advises only)" : ""), rewires, reroutes, fallbacks });
  showHealth(status.health);
  showJobs(status.jobs);
  say("pause", paused ? "Resume automation" : "Pause automation", paused ? "primary" : "");
  byId("pause").disabled = false;
  planning.update(status);
}

async function begin() {
  const fabric = await get("fabric");
  for (const part of [graph, matrix, picker]) part.setFabric(fabric);
  byId("planning").hidden = !fabric.switches.some(({ uplinks }) => uplinks);
  document.title = `${fabric.name} · Mirrorplane`;
  first = status;
}

async function refresh() {
  status = await get("status");
  if (!first) await begin();
  if (first.started !== status.started || first.fabric !== status.fabric) {
    location.reload();
    return;
  }
  let samples, entries;
  [network, route, samples, entries] = await Promise.all([
    get("network"),
    picker.fetch(),
    get("history", { after: chart.newest }),
    get("journal", { after: timeline.newest, limit: KEPT }),
  ]);
  showStatus();
  replay.update(network.phases);
  matrix.draw(network.demand);
  chart.add(samples, entries);
  timeline.add(entries);
  redraw();
}

async function poll() {
  try {
    if (!document.hidden) await refresh();
    document.body.classList.remove("offline");
  } catch (error) {
    document.body.classList.add("offline");
    say("state", `No answer from the controller: ${error.message}`, "bad");
  }
  setTimeout(poll, POLL_MS);
}

byId("scale").style.background = SCALE_GRADIENT;
byId("pause").onclick = () => post("pause", { paused: !status.paused }).catch((error) => say("state", error.message, "bad"));
byId("reset").onclick = () => {
  picker.choose("", "");
  graph.arrange();
};
poll();
