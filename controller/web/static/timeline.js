// The journal, newest first. A rewire shows its predicted effect and, once it is known, the measured one.

import { byId, element, endsOf, nodeOf, percent, rate } from "./page.js";

export const KEPT = 200;
const SHOWN_CIRCUITS = 12;
const TONES = {
  rewire: "moving", advice: "moving", adopt: "moving", repair: "warn", rollback: "warn", hold: "warn",
  failure: "bad", refusal: "bad", better: "good", worse: "bad",
};

function effect(label, text, factor, tone) {
  const times = Number.isFinite(factor) && element("b", "", `×${factor.toFixed(factor < 10 ? 2 : 0)}`);
  return element("p", `effect ${tone ?? ""}`, element("span", "", label), element("span", "", text), times);
}

/** The circuits that go and come and the predicted speed, for a plan or for an entry's details. */
export function describeChange({ removed = [], added = [], speed_before: before, speed_after: after }) {
  const chips = (circuits, sign, tone) => [
    ...circuits.slice(0, SHOWN_CIRCUITS).map((circuit) =>
      element("span", tone, `${sign} ${endsOf(circuit).map(nodeOf).join("–")}`)),
    circuits.length > SHOWN_CIRCUITS && element("span", tone, `${sign} ${circuits.length - SHOWN_CIRCUITS} more`),
  ];
  return [
    removed.length + added.length && element("p", "changes", ...chips(removed, "−", "bad"), ...chips(added, "+", "good")),
    before !== undefined && effect("Predicted", `speed ${percent(before)} → ${percent(after)}`, after / before),
  ].filter(Boolean);
}

function measured({ summary, details: { verdict, before_mbps: before, after_mbps: after } }) {
  if (before === undefined) return effect("Measured", summary);
  return effect("Measured", `${rate(before)} → ${rate(after)} Mbit/s a flow`, after / before, TONES[verdict]);
}

export class Timeline {
  newest = 0;
  #list = byId("timeline");

  constructor() {
    byId("reroutes").onchange = ({ target }) => this.#list.classList.toggle("without-reroutes", !target.checked);
  }

  add(entries) {
    for (const entry of entries) {
      this.newest = entry.id;
      const judged = entry.kind === "outcome" && this.#list.querySelector("[data-kind=rewire]");
      if (judged) judged.lastElementChild.before(measured(entry));
      else this.#list.prepend(this.#item(entry));
    }
    while (this.#list.children.length > KEPT) this.#list.lastElementChild.remove();
  }

  #item({ time, kind, summary, details }) {
    const when = new Date(time * 1000);
    const today = when.toDateString() === new Date().toDateString();
    const clock = element("time", "", today ? when.toLocaleTimeString("en-GB") : when.toLocaleString("en-GB"));
    const title = element("h3", "", kind[0].toUpperCase() + kind.slice(1), clock);
    const item = element("li", TONES[kind], title, ...describeChange(details), element("p", "reason", summary));
    item.dataset.kind = kind;
    return item;
  }
}
