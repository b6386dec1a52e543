// How things stand, in a word and in a sentence, the health of each part, and how old the figures are.

import { sendersOn } from "./loads.js";
import { byId, element, enable, patch, say } from "./page.js";
import { NOT_MEASURED, capital, clock, count, listed, percent } from "./words.js";

const SIGNS = { good: "●", warn: "▲", bad: "✖", faint: "?" };

function state({ status, noSwitches }) {
  const faults = Object.values(status.degraded);
  if (status.rewiring) return ["Rewiring", "moving"];
  if (noSwitches) return ["No switches", "warn"];
  if (faults.some((fault) => fault !== "starting")) return ["Degraded", "warn"];
  if (status.contention.length) return [`Contention on ${count(status.contention.length, "link")}`, "bad"];
  return status.healthy ? ["Healthy", "good"] : ["Starting", ""];
}

function unmeasured({ last_measured }) {
  return `Traffic is ${NOT_MEASURED}${last_measured ? `, and was last seen at ${clock(last_measured)}` : ""}.`;
}

/** What is busy, and who causes it. */
function busy({ status, links, noSwitches }) {
  const names = (items) => listed([...new Set(items.map(({ name }) => name))]);
  const from = (...some) => (sendersOn(...some).length ? `, from ${names(sendersOn(...some))}` : "");
  const contended = links.filter((link) => link.contended);
  if (!status.measured) return (noSwitches ? "No switch is connected. " : "") + unmeasured(status);
  if (contended.length) return `Too much traffic for ${names(contended)}${from(...contended)}.`;
  if (links[0]?.load) return `The busiest link is ${links[0].name}, at ${percent(links[0].load)}${from(links[0])}.`;
  return links[0]?.load === 0 ? "The measured links are idle." : `The links' loads are ${NOT_MEASURED} yet.`;
}

/** Why the controller does nothing about contention. Its links are named unless `busy` has just named them. */
function leftAlone({ status: { left_alone, contention }, links }) {
  if (!left_alone) return "";
  const text = contention.length ? left_alone.replace(/^contention on .*? is left/, "it is left") : left_alone;
  return `${capital(text.replace(/\S+:\d+/g, (word) => links.find(({ port }) => port === word)?.name ?? word))}.`;
}

/** `seen` is the last that the controller told. `fault` is set if it no longer answers. */
export function drawHeadline(seen, fault, lastRewire) {
  if (fault) {
    say("state", "No answer", "bad");
    say("answer", `The controller does not answer (${fault}).${seen ? ` All below is as last seen at ${clock(seen.time)}.` : ""}`);
  } else {
    say("state", ...state(seen));
    say("answer", [busy(seen), leftAlone(seen), lastRewire].filter(Boolean).join(" "));
  }
  enable("pause", !fault);
  document.body.classList.toggle("offline", Boolean(fault));
  if (!seen) return;
  const { status } = seen;
  for (const age of document.querySelectorAll(".age")) {
    const unknown = age.matches(".of-traffic") && !status.measured;
    patch(age, unknown ? NOT_MEASURED : fault && `last seen ${clock(seen.time)}`);
  }
  say("pause", status.paused ? "Resume automation" : "Pause automation", status.paused ? "primary" : "");
  drawFacts(seen);
  drawHealth(status, fault);
}

function drawFacts({ fabric, status }) {
  const { router, planner, advise_only, counters: { rewires, reroutes, fallbacks } } = status;
  const size = `${fabric.switches.length} switches, ${count(fabric.hosts.length, "host")}`;
  const facts = {
    fabric: `${fabric.name} (${size})`, router, planner: planner + (advise_only ? " (advises only)" : ""), rewires, reroutes, fallbacks,
  };
  patch(byId("facts"), Object.entries(facts).map(([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", String(value)))));
}

function drawHealth({ health, unknown }, offline) {
  const parts = Object.entries(health);
  patch(byId("parts"), parts.map(([part, fault]) => {
    const [tone, word] = offline || unknown.includes(part) ? ["faint", "not known"]
      : !fault ? ["good", "well"] : fault === "starting" ? ["warn", fault] : ["bad", "faulty"];
    return element("li", tone, element("i", { role: "img", "aria-label": word, title: capital(word) }, SIGNS[tone]), part);
  }));
  const faults = parts.filter(([, fault]) => fault).map((part) => element("li", "", part.join(": ")));
  patch(byId("faults"), faults, unknown.length && element("li", "faint", `not known: ${listed(unknown, Infinity)}`));
}
