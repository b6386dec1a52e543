// The links one direction at a time, each with the flows that cross it, and ranked.

import { flowName, linkName, nodeOf } from "./words.js";

/** Contended links come first, and then the most loaded. `load` and `mbps` are null where they are not measured. */
export function rankedLinks(network, { contention, expected_contention }) {
  const silent = network.expected.map((flow) => ({ ...flow, silent: true }));
  const crossings = [...network.flows, ...silent].flatMap((flow) => Object.entries(flow.shares).map(([port, share]) =>
    ({ port, flow, gets: share * flow.carried_mbps, wants: share * flow.demand_mbps })));
  const crossing = Map.groupBy(crossings.sort((one, other) => Math.round(other.gets) - Math.round(one.gets)), ({ port }) => port);
  const [contended, expected] = [new Set(contention), new Set(expected_contention)];
  const links = network.links.flatMap(({ a, b, kind, up, rate_mbps, mbps, measured }) =>
    [[a, b], [b, a]].map(([port, to], way) => {
      const known = up && measured[way];
      return {
        port, to, kind, up, rate_mbps,
        name: linkName(nodeOf(port), nodeOf(to)),
        mbps: known ? mbps[way] : null,
        load: known ? Math.min(Math.round((100 * mbps[way]) / rate_mbps) / 100, 1) : null,
        contended: contended.has(port),
        expected: expected.has(port),
        flows: crossing.get(port) ?? [],
      };
    }));
  const trunk = ({ kind }) => kind !== "host";
  return links.sort((one, other) =>
    other.contended - one.contended || other.expected - one.expected || (other.load ?? -1) - (one.load ?? -1) || trunk(other) - trunk(one));
}

/** Who sends over these links, largest first: jobs, and flows that belong to none. */
export function sendersOn(...links) {
  const groups = Map.groupBy(links.flatMap(({ flows }) => flows), ({ flow }) => flow.job ?? flowName(flow));
  return [...groups]
    .map(([name, parts]) => ({
      name,
      job: parts[0].flow.job,
      silent: parts.every(({ flow }) => flow.silent),
      mbps: parts.reduce((sum, { gets }) => sum + gets, 0),
    }))
    .sort((one, other) => other.mbps - one.mbps);
}
