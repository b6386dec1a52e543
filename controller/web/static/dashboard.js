// Polls the API while the page is in view, and hands what it hears to the page's parts.

import { Chart } from "./chart.js";
import { Graph } from "./graph.js";
import { drawHeadline } from "./headline.js";
import { drawJobs } from "./jobs.js";
import { LinkTable } from "./links.js";
import { rankedLinks } from "./loads.js";
import { Matrix } from "./matrix.js";
import { byId, get, onNewColours, onPress, post, say } from "./page.js";
import { Planning } from "./planning.js";
import { Replay } from "./replay.js";
import { RoutePicker } from "./route.js";
import { FETCHED, Timeline } from "./timeline.js";

const POLL_MS = 500;

/** The last that the controller told, and why it no longer answers, if it does not. */
let seen, fault;
/** What the user chose in a table or in the graph: a link's `port`, one of its flows, or a `job`. */
let chosen = {};
let refreshing = Promise.resolve();

const picker = new RoutePicker(() => {
  chosen = { port: chosen.port };
  refresh();
});
const graph = new Graph((host) => picker.pickHost(host), choose, redraw);
const matrix = new Matrix((from, to) => picker.pickTors(from, to, seen.network.flows));
const linkTable = new LinkTable(choose, redraw);
const chart = new Chart();
const timeline = new Timeline();
const replay = new Replay(redraw);
const planning = new Planning({ redraw, refresh });

function choose(choice) {
  chosen = choice;
  picker.show(choice.flow);
  redraw();
  if (choice.flow) refresh();
}

/** The ports whose links stand out in the graph. */
function highlighted() {
  if (picker.route) return picker.route.hops.map(({ port }) => port);
  if (chosen.job) return seen.links.filter(({ flows }) => flows.some(({ flow }) => flow.job === chosen.job)).map(({ port }) => port);
  return chosen.port ? [chosen.port] : [];
}

function redraw() {
  if (seen || fault) drawHeadline(seen, fault, seen && timeline.lastRewireIn(seen.status.run));
  if (!seen) return;
  const { status, network, links } = seen;
  planning.draw(status, Boolean(fault));
  graph.draw(network, status.contention, replay.playing ? replay.marks() : planning.marks(), highlighted());
  linkTable.draw(links, chosen);
  drawJobs(status, network.flows, chosen, choose);
  matrix.draw(network.demand, status.measured);
}

/** The status comes before the journal, so a verdict that is no longer awaited is among the entries. */
async function ask() {
  const status = await get("status");
  // Another controller may have another fabric, or another page.
  if (seen && seen.status.started !== status.started) await new Promise(() => location.reload());
  const [network, samples, entries] = await Promise.all([
    get("network"),
    get("history", { after: chart.newest || status.started }),
    get("journal", { after: timeline.newest, limit: FETCHED }),
  ]);
  const known = seen && JSON.stringify(seen.status.learned_hosts) === JSON.stringify(status.learned_hosts);
  const fabric = known ? seen.fabric : await get("fabric");
  await picker.fetch();
  return { status, network, samples, entries, fabric };
}

function take({ status, network, samples, entries, fabric }) {
  if (fabric !== seen?.fabric) {
    for (const part of [graph, matrix, picker]) part.setFabric(fabric);
    byId("planning").hidden = !status.optical;
    document.title = `${fabric.name} · Mirrorplane`;
  }
  const [links, noSwitches] = [rankedLinks(network, status), network.absent.length === fabric.switches.length];
  [seen, fault] = [{ status, network, fabric, links, noSwitches, time: Date.now() / 1000 }, null];
  replay.update(network.phases);
  chart.add(samples, entries);
  timeline.update(entries, status);
}

/** One at a time, so that an old answer never follows a newer one. */
function refresh() {
  refreshing = refreshing.then(ask).then(take, (error) => (fault = error.message)).then(redraw).catch(reportError);
  return refreshing;
}

async function poll() {
  if (!document.hidden) await refresh();
  setTimeout(poll, POLL_MS);
}

onNewColours(redraw);
onPress("pause", () => post("pause", { paused: !seen.status.paused }).then(refresh, (error) => say("state", error.message, "bad")));
onPress("zoom", () => graph.zoomIn());
onPress("reset", () => {
  graph.arrange();
  choose({});
});
poll();
