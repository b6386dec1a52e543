// The jobs, announced and watched, each with its predicted and its measured step.

import { byId, choice, element, patch } from "./page.js";
import { NOT_MEASURED, count, percent, rate, seconds, times } from "./words.js";

const SHOWN_HOSTS = 4;
const SLOW = 1.1;
const TONES = { running: "good", contradicted: "warn" };
const NO_STEP = { waiting: "not yet", running: "measuring", watched: "no steps" };

/** Its hosts and its rings: in full if it is the chosen job, and otherwise in brief. */
function details(hosts, rings, inFull) {
  const where = inFull || hosts.length <= SHOWN_HOSTS ? hosts.join(" ") : `${hosts.length} hosts`;
  if (!inFull) return rings.length ? [`${where}, ${count(rings.length, "ring")}`] : [where];
  return [where, ...rings.map((ring) => `ring ${ring.hosts.join("→")}, ${percent(ring.share)}`)];
}

/** `choose` is told of `{ job }`. */
export function drawJobs({ jobs, watched_jobs, measured }, flows, chosen, choose) {
  const all = [...jobs, ...watched_jobs.map((job) => ({ ...job, state: "watched" }))];
  const flowsOf = Map.groupBy(flows, ({ job }) => job);
  const step = (value, otherwise) => element("td", value ? "number" : "number faint", value ? seconds(value) : otherwise);
  byId("jobs").hidden = !all.length;
  patch(byId("job-rows"), all.map(({ name, hosts, state, rings = [], slowdown, predicted_step_s, measured_step_s }) => {
    const mbps = flowsOf.get(name)?.reduce((sum, flow) => sum + flow.carried_mbps, 0);
    return choice(
      name, name === chosen.job, () => choose({ job: name }),
      [name, details(hosts, rings, name === chosen.job).map((text) => element("small", "below", text))],
      element("td", measured ? TONES[state] : "faint", state,
        element("small", "below", measured ? mbps && `${rate(mbps)} Mbit/s` : "last seen")),
      step(predicted_step_s, "–"),
      step(measured_step_s, measured ? NO_STEP[state] ?? "–" : NOT_MEASURED),
      element("td", `number ${slowdown > SLOW ? "warn" : ""}`, slowdown ? times(slowdown) : "–"),
    );
  }));
}
