// The announced jobs, each with its predicted and its measured step.

import { byId, element, onChange } from "./page.js";

const TONES = { running: "good", contradicted: "warn" };

const seconds = (value) => (value === null ? "–" : `${Number(value.toPrecision(3))} s`);

const draw = onChange((rows) => {
  byId("jobs").hidden = !rows.length;
  byId("job-rows").replaceChildren(...rows.map(([name, hosts, state, ...steps]) => {
    const title = element("th", "", name);
    Object.assign(title, { scope: "row", title: `${name}, by rank: ${hosts}` });
    return element("tr", "", title, element("td", TONES[state], state), ...steps.map((step) => element("td", "", step)));
  }));
});

export const showJobs = (jobs) => draw(jobs.map((job) =>
  [job.name, job.hosts.join(" "), job.state, seconds(job.predicted_step_s), seconds(job.measured_step_s)]));
