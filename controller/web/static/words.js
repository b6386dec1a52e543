// Figures and names, as the page writes them.

export const NOT_MEASURED = "not measured";

export const percent = (share) => `${Math.round(share * 100)}%`;
export const rate = (mbps) => mbps.toFixed(mbps < 100 ? 1 : 0);
export const seconds = (value) => `${Number(value.toPrecision(3))} s`;
export const times = (factor) => `×${factor.toFixed(factor < 10 ? 2 : 0)}`;
export const count = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
export const capital = (text) => text[0].toUpperCase() + text.slice(1);

/** A time in seconds since the epoch, with its date unless that is today. */
export function clock(time) {
  const when = new Date(time * 1000);
  return when.toDateString() === new Date().toDateString() ? when.toLocaleTimeString("en-GB") : when.toLocaleString("en-GB");
}

export function listed(names, most = 3) {
  const shown = names.length > most + 1 ? [...names.slice(0, most), `${names.length - most} more`] : names;
  return new Intl.ListFormat("en-GB").format(shown);
}

export const nodeOf = (port) => port.slice(0, port.lastIndexOf(":"));

/** The two ports of a circuit such as `s1:1-s3:1`. Switches' names may have hyphens. */
export const endsOf = (circuit) => circuit.match(/^(.*?:\d+)-(.*)$/).slice(1);

export const circuitName = (circuit) => endsOf(circuit).map(nodeOf).join("–");
export const linkText = (link) => link.replace(/^([^-]+)-([^-]+)$/, "$1–$2");
export const linkName = (from, to) => `${from}→${to}`;
export const flowName = ({ src, dst, protocol }) => `${linkName(src, dst)} ${protocol.toUpperCase()}`;

/** What a change does, as in "replaces s1–s3 with s1–s2", given the three forms of its verb. */
export function changeText({ removed, added }, [replaces, removes, adds]) {
  const [going, coming] = [removed, added].map((circuits) => listed(circuits.map(circuitName)));
  if (going && coming) return `${replaces} ${going} with ${coming}`;
  return going ? `${removes} ${going}` : `${adds} ${coming || "no circuit"}`;
}
