// The pair of hosts whose route is shown.

import { byId, get, nodeOf, say } from "./page.js";

export class RoutePicker {
  #hosts = [];

  setFabric({ hosts }) {
    this.#hosts = hosts;
    for (const id of ["src", "dst"]) {
      byId(id).replaceChildren(new Option("–", ""), ...hosts.map(({ name }) => new Option(name)));
    }
  }

  choose(src, dst, protocol = byId("protocol").value) {
    [byId("src").value, byId("dst").value, byId("protocol").value] = [src, dst, protocol];
  }

  /** One click chooses the source, and the next the destination. */
  pickHost(name) {
    if (byId("src").value && !byId("dst").value) byId("dst").value = name;
    else this.choose(name, "");
  }

  /** The largest flow between these ToRs, or else any two of their hosts. */
  pickTors(from, to, flows) {
    const [senders, receivers] = [from, to].map((tor) =>
      this.#hosts.filter((host) => host.switch === tor).map(({ name }) => name));
    const [largest] = flows
      .filter(({ src, dst }) => senders.includes(src) && receivers.includes(dst))
      .sort((one, other) => other.demand_mbps - one.demand_mbps);
    this.choose(largest?.src ?? senders[0] ?? "", largest?.dst ?? receivers[0] ?? "", largest?.protocol);
  }

  async fetch() {
    const [src, dst, protocol] = ["src", "dst", "protocol"].map((id) => byId(id).value);
    const route = src && dst && src !== dst ? await get("route", { src, dst, protocol }) : null;
    say("route", route ? describe(src, dst, route) : src && !dst ? `From ${src}: now choose a destination` : "");
    return route;
  }
}

function describe(src, dst, { hops, pinned }) {
  if (!hops.length) return `No route from ${src} to ${dst}`;
  if (hops.some(({ share }) => share < 1)) return `${src} → ${dst}, split over ${hops.length} links`;
  return [src, ...hops.map(({ to }) => nodeOf(to))].join(" → ") + (pinned ? ", pinned" : "");
}
