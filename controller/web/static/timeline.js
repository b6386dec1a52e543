// The journal, newest first and run by run. A rewire shows its cause, its change and its verdict.

import { byId, element, onChange, patch } from "./page.js";
import { capital, circuitName, clock, flowName, linkName, linkText, listed, percent, rate, seconds, times } from "./words.js";

export const FETCHED = 2000;
const KEPT = { reroutes: 50, others: 150 }; // Apart, so that a flood of reroutes pushes no rewire out.
const SHOWN_CIRCUITS = 12;
const JUDGED = ["rewire", "rollback"];
const TONES = { rewire: "moving", advice: "moving", adopt: "moving", repair: "warn", rollback: "warn", hold: "warn", link: "warn", failure: "bad", refusal: "bad" };
const TITLES = { request: "Rewire by hand", undo: "Undo", redo: "Redo", job: "Rewire for a job" };
const VERDICTS = { better: ["helped", "good"], same: ["no clear effect", "warn"], worse: ["slowed the traffic", "bad"] };

function line(label, content, factor, tone = "") {
  const gain = Number.isFinite(factor) && element("b", "", times(factor));
  return element("div", `line ${tone}`, element("span", "", label), element("span", "", content), gain);
}

/** The circuits that go and come and the predicted speed, for a plan or for an entry's details. */
export function describeChange({ removed = [], added = [], speed_before: before, speed_after: after }) {
  const chips = (circuits, sign, tone) => [
    ...circuits.slice(0, SHOWN_CIRCUITS).map((circuit) => element("span", tone, `${sign} ${circuitName(circuit)}`)),
    circuits.length > SHOWN_CIRCUITS && element("span", tone, `${sign} ${circuits.length - SHOWN_CIRCUITS} more`),
  ];
  return [
    removed.length + added.length && line("Change", element("span", "changes", chips(removed, "−", "bad"), chips(added, "+", "good"))),
    before !== undefined && line("Predicted", `speed ${percent(before)} → ${percent(after)}`, after / before),
  ];
}

/** The journal writes a link as `s1>s3` and a flow as `h1>h2/tcp`. */
function causeText({ trigger, cause, links, senders, began = [], failed = [] }) {
  if (trigger !== "contention") return capital(cause);
  const sender = (name) => name.replace(/^(\S+)>(\S+)\/(tcp|udp)$/, (_, src, dst, protocol) => flowName({ src, dst, protocol }));
  const where = listed(links.map((link) => linkName(...link.split(">"))));
  return [
    failed.length && `The link ${listed(failed.map(linkText))} failed`,
    began.length && `${listed(began.map(sender))} began`,
    `Contention on ${where} slowed ${listed(senders.map(sender))}`,
  ].filter(Boolean).join(". ");
}

/** The verdict in a word, with its tone, what was measured, and how many times faster that is. */
function verdictOf({ details, outcome, pending }) {
  if (pending) {
    return { word: "to be judged", tone: "faint", text: details.trigger === "job" ? "once the job has run some steps" : "measuring…" };
  }
  const { verdict, reason, before_mbps, after_mbps, step_before_s, step_after_s, unchanged_step_s } = outcome?.details ?? {};
  if (!VERDICTS[verdict]) {
    const why = reason ?? outcome?.summary ?? details.unjudged ?? "the circuits changed again, or the controller stopped, too soon";
    return { word: "not judged", tone: "faint", text: why };
  }
  const [word, tone] = VERDICTS[verdict];
  if (unchanged_step_s) {
    const text = `step ${seconds(step_after_s)}, against ${seconds(unchanged_step_s)} predicted without it`;
    return { word, tone, text, factor: unchanged_step_s / step_after_s };
  }
  const text = step_after_s ? `step ${seconds(step_before_s)} → ${seconds(step_after_s)}` : `${rate(before_mbps)} → ${rate(after_mbps)} Mbit/s a flow`;
  return { word, tone, text, factor: after_mbps / before_mbps };
}

function titleOf({ kind, details }) {
  const explained = details.trigger === "request" && details.cause !== "on request";
  return (explained && "Rewire on request") || (kind === "rewire" && TITLES[details.trigger]) || capital(kind);
}

function item(entry, earlier) {
  const { id, time, kind, summary, details } = entry;
  const verdict = JUDGED.includes(kind) && verdictOf(entry);
  const explained = details.cause && details.stages;
  const text = element("p", "reason", summary);
  return element(
    "li", { "data-key": id, "data-kind": kind, class: `entry ${earlier ? "earlier" : TONES[kind] ?? ""}` },
    element("h4", "", titleOf(entry), verdict && element("span", `verdict ${verdict.tone}`, verdict.word), element("time", "", clock(time))),
    explained && line("Cause", causeText(details)),
    describeChange(details),
    verdict && line("Measured", verdict.text, verdict.factor, verdict.tone),
    explained && verdict ? element("details", "", element("summary", "", "Full entry"), text) : text,
  );
}

export class Timeline {
  newest = 0;
  #entries = [];
  #drawIfChanged = onChange((_, run) => this.#draw(run));

  constructor() {
    byId("reroutes").onchange = ({ target }) => byId("timeline").classList.toggle("without-reroutes", !target.checked);
  }

  update(entries, { run, judging }) {
    for (const entry of entries.filter(({ id }) => id > this.newest)) {
      this.newest = entry.id;
      if (entry.kind === "outcome" && this.#lastRewire) this.#lastRewire.outcome = entry;
      else this.#entries.unshift(entry);
    }
    const room = { ...KEPT };
    this.#entries = this.#entries.filter(({ kind }) => room[kind === "reroute" ? "reroutes" : "others"]-- > 0);
    const last = this.#lastRewire;
    for (const entry of this.#entries) entry.pending = judging && entry === last && !entry.outcome;
    this.#drawIfChanged([this.newest, judging], run);
  }

  /** A sentence on this run's last rewire. If that could not be judged, another on the last that was. */
  lastRewireIn(run) {
    const rewires = this.#entries.filter(({ kind, time }) => JUDGED.includes(kind) && time >= run);
    const judged = rewires.find((entry) => verdictOf(entry).word !== "not judged");
    return [...new Set([rewires[0], judged])].filter(Boolean).map((entry) => {
      const { word, factor } = verdictOf(entry);
      return `${titleOf(entry)} at ${clock(entry.time)}: ${word}${Number.isFinite(factor) ? ` (${times(factor)})` : ""}.`;
    }).join(" ");
  }

  get #lastRewire() {
    return this.#entries.find(({ kind }) => JUDGED.includes(kind));
  }

  #draw(present) {
    const runs = new Map([[present, []], ...Map.groupBy(this.#entries, ({ time, run }) => (time >= present ? present : run))]);
    patch(byId("timeline"), [...runs].flatMap(([run, entries]) => {
      const title = run === present ? `This run, since ${clock(run)}` : run ? `Earlier run, begun ${clock(run)}` : "Earlier runs";
      return [
        element("li", { "data-key": `run ${run}`, class: "run" }, element("h3", "", title),
          !entries.length && element("p", "reason", "No decision yet. Each appears here, with its cause.")),
        ...entries.map((entry) => item(entry, run !== present)),
      ];
    }));
  }
}
