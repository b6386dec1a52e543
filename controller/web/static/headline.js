// How things stand, in a word and in a sentence, the health of each part, and how old the figures are.

import { sendersOn } from "./loads.js";
import { byId, element, enable, patch, say } from "./page.js";
import { NOT_MEASURED, capital, clock, count, linkText, listed, percent } from "./words.js";

const OPTICAL_PARTS = ["ocs", "circuits"];
const SIGNS = { good: "●", warn: "▲", bad: "✖", faint: "?" };

function state({ status, noSwitches }) {
  const faults = Object.values(status.degraded);
  if (status.rewiring) return ["Rewiring", "moving"];
  if (noSwitches) return ["No switches", "warn"];
  if (status.failed_links.length) return [`${count(status.failed_links.length, "link")} down`, "bad"];
  if (faults.some((fault) => fault !== "starting")) return ["Degraded", "warn"];
  if (status.contention.length) return [`Contention on ${count(status.contention.length, "link")}`, "bad"];
  return status.healthy ? ["Healthy", "good"] : ["Starting", ""];
}

function unmeasured({ last_measured }) {
  return `Traffic is ${NOT_MEASURED}${last_measured ? `, and was last seen at ${clock(last_measured)}` : ""}.`;
}

function failures({ status: { failed_links: links } }) {
  return links.length && `The ${links.length > 1 ? "links" : "link"} ${listed(links.map(linkText))} ${links.length > 1 ? "have" : "has"} failed.`;
}

/** What is busy, and who causes it. */
function busy({ status, links, noSwitches }) {
  const names = (items) => listed([...new Set(items.map(({ name }) => name))]);
  const senders = (some, silent) => sendersOn(...some).filter((sender) => sender.silent === silent);
  const from = (...some) => (senders(some, false).length ? `, from ${names(senders(some, false))}` : "");
  const contended = links.filter((link) => link.contended);
  const expected = links.filter((link) => link.expected);
  if (!status.measured) return (noSwitches ? "No switch is connected. " : "") + unmeasured(status);
  if (contended.length) return `Too much traffic for ${names(contended)}${from(...contended)}.`;
  if (expected.length) return `${names(expected)} will be too full once there is traffic from ${names(senders(expected, true)) || "all jobs"}.`;
  if (links[0]?.load) return `The busiest link is ${links[0].name}, at ${percent(links[0].load)}${from(links[0])}.`;
  return links[0]?.load === 0 ? "The measured links are idle." : `The links' loads are ${NOT_MEASURED} yet.`;
}

/** Why the controller does nothing about the contention that `busy` has just named. */
function leftAlone({ status: { left_alone } }) {
  return left_alone && `${left_alone.replace(/^contention on .*? is left/, "It is left")}.`;
}

/** `seen` is the last that the controller told. `fault` is set if it no longer answers. */
export function drawHeadline(seen, fault, lastRewire) {
  if (fault) {
    say("state", "No answer", "bad");
    say("answer", `The controller does not answer (${fault}).${seen ? ` All below is as last seen at ${clock(seen.time)}.` : ""}`);
  } else {
    say("state", ...state(seen));
    say("answer", [failures(seen), busy(seen), leftAlone(seen), lastRewire].filter(Boolean).join(" "));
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
  const optics = status.optical && { planner: planner + (advise_only ? " (advises only)" : ""), rewires };
  const facts = { fabric: `${fabric.name} (${size})`, router, ...optics, reroutes, fallbacks };
  patch(byId("facts"), Object.entries(facts).map(([name, value]) =>
    element("div", "", element("dt", "", name), element("dd", "", String(value)))));
}

function drawHealth({ health, unknown: unchecked, optical }, offline) {
  const shown = (part) => optical || !OPTICAL_PARTS.includes(part);
  const [parts, unknown] = [Object.entries(health).filter(([part]) => shown(part)), unchecked.filter(shown)];
  patch(byId("parts"), parts.map(([part, fault]) => {
    const [tone, word] = offline || unknown.includes(part) ? ["faint", "not known"]
      : !fault ? ["good", "well"] : fault === "starting" ? ["warn", fault] : ["bad", "faulty"];
    return element("li", tone, element("i", { role: "img", "aria-label": word, title: capital(word) }, SIGNS[tone]), part);
  }));
  const faults = parts.filter(([, fault]) => fault).map((part) => element("li", "", part.join(": ")));
  patch(byId("faults"), faults, unknown.length && element("li", "faint", `not known: ${listed(unknown, Infinity)}`));
}
