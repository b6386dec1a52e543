// The ranked links, and the flows and jobs of one: the one that the user chose, or else the first.

import { sendersOn } from "./loads.js";
import { byId, choice, element, patch, say } from "./page.js";
import { NOT_MEASURED, capital, flowName, listed, percent, rate } from "./words.js";

const SHOWN = 8;
const STILL_MS = 2000; // Rows do not trade places under a pointer or a key that is choosing among them.
const KINDS = { circuit: "circuit", fixed: "cable", host: "host's cable" };

const figure = (mbps) => element("td", "number", mbps === null ? "" : rate(mbps));
const noRate = ({ up }) => (up ? NOT_MEASURED : "down");

export class LinkTable {
  #all = false;
  #order = new Map();
  #touched = -Infinity;
  #choose;

  /** `choose` is told of `{ port }` for a link, and of `{ flow }` for one of its flows. */
  constructor(choose, redraw) {
    this.#choose = choose;
    byId("find").oninput = redraw;
    byId("all-links").onclick = () => {
      this.#all = !this.#all;
      redraw();
    };
    byId("link-rows").onpointermove = byId("link-rows").onkeydown = () => (this.#touched = performance.now());
  }

  draw(links, chosen) {
    const link = links.find(({ port }) => port === chosen.port) ?? links[0];
    this.#drawRows(links, link);
    byId("link").hidden = !link;
    if (link) this.#drawLink(link, links.find(({ port }) => port === link.to), chosen.flow);
  }

  #drawRows(links, chosen) {
    if (performance.now() > this.#touched + STILL_MS) this.#order = new Map(links.map(({ port }, place) => [port, place]));
    const place = ({ port }) => this.#order.get(port) ?? links.length;
    const sought = byId("find").value.trim().toLowerCase().replace(/\s*(->|>|→)\s*/, "→");
    const names = (link) => [link.name, link.port, ...link.flows.map(({ flow }) => flow.job ?? "")];
    const found = links.filter((link) => names(link).some((name) => name.toLowerCase().includes(sought)));
    const inUse = ({ port }) => port === chosen.port || port === document.activeElement.closest("tr")?.dataset.key;
    const shown = found.sort((one, other) => place(one) - place(other)).filter((link, i) => this.#all || i < SHOWN || inUse(link));
    const parallel = Map.groupBy(links, ({ name }) => name);
    const rows = shown.map((link) => this.#row(link, link === chosen, parallel.get(link.name).length > 1));
    patch(byId("link-rows"), rows, !rows.length && element("tr", "", element("td", { colspan: 4 }, "No such link")));
    say("all-links", this.#all ? `Top ${SHOWN}` : `All ${found.length}`, "quiet");
  }

  #row(link, chosen, parallel) {
    const { port, name, load, contended, expected } = link;
    const [largest, ...others] = sendersOn(link);
    const mark = contended ? element("small", "bad", " contended") : expected && element("small", "warn", " will be full");
    return choice(
      port, chosen, () => this.#choose({ port }),
      [name, parallel && element("small", "", ` port ${port.split(":").at(-1)}`)],
      load === null
        ? element("td", { colspan: 2, class: link.up ? "faint" : "bad" }, noRate(link), mark)
        : [element("td", `load ${contended ? "bad" : ""}`, element("progress", { value: String(load), "aria-hidden": true }),
          percent(load), mark), figure(link.mbps)],
      element("td", "cut", largest?.name, largest?.silent && element("small", "", " (expected)"), others.length && element("small", "", ` +${others.length}`)),
    );
  }

  #drawLink(link, back, chosenFlow) {
    const sent = (one) => (one.mbps === null ? noRate(one) : `${rate(one.mbps)} of ${one.rate_mbps} Mbit/s`);
    const jobs = sendersOn(link).filter(({ job }) => job).map(({ name, mbps }) => `${name} (${rate(mbps)})`);
    const heads = ["Flow", "Job"].map((text) => element("th", "", text));
    const rows = link.flows.map(({ flow, gets, wants }) => choice(
      flowName(flow), Boolean(chosenFlow) && flowName(flow) === flowName(chosenFlow), () => this.#choose({ port: link.port, flow }),
      flowName(flow), element("td", "cut", flow.job ?? "none"),
      flow.silent ? element("td", "number faint", "expected") : figure(gets), figure(wants),
    ));
    say("link-title", `Who uses ${link.name}`);
    patch(
      byId("link-details"),
      element("p", "reason", `${capital(KINDS[link.kind])} from ${link.port} to ${link.to}: ${sent(link)}. The other way: ${sent(back)}.`),
      rows.length
        ? element("table", "", element("thead", "", element("tr", "", heads, ["Gets", "Wants"].map((text) => element("th", "number", text)))),
          element("tbody", { id: "flow-rows" }, rows))
        : link.mbps !== null && element("p", "reason", "No heavy flow crosses it."),
      jobs.length < link.flows.filter(({ flow }) => flow.job).length && element("p", "reason", `By job, in Mbit/s: ${listed(jobs, Infinity)}.`),
    );
  }
}
