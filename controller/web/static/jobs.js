// The jobs, announced and watched, each with its predicted and its measured step.

import { byId, choice, element, patch } from "./page.js";
import { NOT_MEASURED, count, percent, rate, seconds, times } from "./words.js";

const SHOWN_HOSTS = 4;
const SLOW = 1.1;
const TONES = { running: "good", contradicted: "warn" };
const NO_STEP = { waiting: "not yet", running: "measuring", watched: "no steps" };

/** `choose` is told of `{ job }`. The chosen job shows all its hosts, and its rings. */
export function drawJobs({ jobs, watched_jobs, measured }, flows, chosen, choose) {
  const all = [...jobs, ...watched_jobs.map((job) => ({ ...job, state: "watched", rings: [] }))];
  const flowsOf = Map.groupBy(flows, ({ job }) => job);
  const below = (text, tone = "") => text && element("small", `below ${tone}`, text);
  const step = (value, otherwise, ...more) =>
    element("td", value ? "number" : "number faint", value ? seconds(value) : otherwise, more);
  byId("jobs").hidden = !all.length;
  patch(byId("job-rows"), all.map(({ name, hosts, state, rings, slowdown, predicted_step_s, measured_step_s }) => {
    const mbps = flowsOf.get(name)?.reduce((sum, flow) => sum + flow.carried_mbps, 0);
    const inFull = name === chosen.job;
    const where = inFull || hosts.length <= SHOWN_HOSTS ? hosts.join(" ") : `${hosts.length} hosts`;
    const row = choice(
      name, inFull, () => choose({ job: name }),
      [name, below(where + (rings.length ? `, ${count(rings.length, "ring")}` : ""))],
      element("td", measured ? TONES[state] : "faint", state, below(measured ? mbps && `${rate(mbps)} Mbit/s` : "last seen")),
      step(predicted_step_s, "–"),
      step(measured_step_s, measured ? NO_STEP[state] ?? "–" : NOT_MEASURED,
        below(slowdown && `slowdown ${times(slowdown)}`, slowdown > SLOW ? "warn" : "")),
    );
    return [row, inFull && rings.map(ringRow)];
  }));
}

function ringRow({ hosts, share }) {
  return element("tr", "", element("td", { colspan: 4, class: "ring faint" }, `${percent(share)} on the ring ${hosts.join(" → ")}`));
}
