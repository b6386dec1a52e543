// The pair of hosts whose route is shown.

import { byId, get, say } from "./page.js";
import { count, percent } from "./words.js";

const SHOWN_PATHS = 6;
const FIELDS = ["src", "dst", "protocol"];
const values = () => FIELDS.map((id) => byId(id).value);

export class RoutePicker {
  route = null;
  #hosts = [];
  #picked;

  /** `picked` is called when the user has chosen a host. */
  constructor(picked) {
    this.#picked = picked;
    for (const id of FIELDS) byId(id).onchange = picked;
  }

  setFabric({ hosts }) {
    this.#hosts = hosts;
    for (const id of ["src", "dst"]) {
      const { value } = byId(id);
      byId(id).replaceChildren(new Option("–", ""), ...hosts.map(({ name }) => new Option(name, name, false, name === value)));
    }
  }

  /** With no flow, no route is shown. */
  show({ src = "", dst = "", protocol = byId("protocol").value } = {}) {
    [byId("src").value, byId("dst").value, byId("protocol").value] = [src, dst, protocol];
    this.route = null;
    say("route", "");
  }

  /** One click chooses the source, and the next the destination. */
  pickHost(name) {
    if (byId("src").value && !byId("dst").value) byId("dst").value = name;
    else this.show({ src: name });
    this.#picked();
  }

  /** The largest flow between these ToRs, or else any two of their hosts. */
  pickTors(from, to, flows) {
    const [senders, receivers] = [from, to].map((tor) =>
      this.#hosts.filter((host) => host.switch === tor).map(({ name }) => name));
    const [largest] = flows
      .filter(({ src, dst }) => senders.includes(src) && receivers.includes(dst))
      .sort((one, other) => other.demand_mbps - one.demand_mbps);
    this.show(largest ?? { src: senders[0], dst: receivers[0] });
    this.#picked();
  }

  async fetch() {
    const [src, dst, protocol] = values();
    const route = src && dst && src !== dst ? await get("route", { src, dst, protocol }) : null;
    if (String(values()) !== String([src, dst, protocol])) return;
    this.route = route;
    say("route", route ? describe(src, dst, route) : src && !dst ? `From ${src}: now choose a destination` : "");
  }
}

function describe(src, dst, { paths, pinned }) {
  const way = ({ nodes }) => nodes.join(" → ");
  if (!paths.length) return `No route from ${src} to ${dst}`;
  if (paths.length === 1) return way(paths[0]) + (pinned ? ", pinned" : "");
  const rest = paths.slice(SHOWN_PATHS);
  const others = rest.length && `${percent(rest.reduce((sum, { share }) => sum + share, 0))} on ${count(rest.length, "more path")}`;
  return [...paths.slice(0, SHOWN_PATHS).map((path) => `${percent(path.share)} ${way(path)}`), others].filter(Boolean).join("\n");
}
