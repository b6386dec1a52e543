// What all parts of the page use: the API, elements and colours.

export const byId = (id) => document.getElementById(id);

/** A new element. Strings become text nodes, so nothing that a user named is ever read as HTML. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children.filter(Boolean));
  return made;
}

/** Wraps a function so that it runs only when its arguments change, which spares users' selections. */
export function onChange(draw) {
  let last;
  return (...values) => {
    const now = JSON.stringify(values);
    if (now !== last) draw(...values);
    last = now;
  };
}

export function say(id, text, tone = "") {
  const target = byId(id);
  if (target.textContent !== text) target.textContent = text;
  Object.assign(target, { className: tone, hidden: !text });
}

async function call(path, options) {
  // The origin, since a page that was opened with the token in its address may not fetch relative to it.
  const reply = await fetch(new URL(`api/${path}`, location.origin + location.pathname), options);
  if (reply.ok) return reply.json();
  throw new Error((await reply.json().catch(() => ({}))).error ?? `${reply.status} ${reply.statusText}`);
}

export const get = (path, query) => call(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(5000) });
export const post = (path, body = {}) => call(path, { method: "POST", body: JSON.stringify(body) });

export const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
export const FONT = "system-ui, sans-serif";

// No red: a full link is not congestion. Red is kept for contention and failures.
const SCALE = [[58, 76, 110], [52, 120, 200], [53, 201, 180], [150, 222, 110], [250, 226, 90]];
export const SCALE_GRADIENT = `linear-gradient(90deg, ${SCALE.map((rgb) => `rgb(${rgb})`)})`;

export function loadColour(load) {
  const at = Math.min(Math.max(load, 0), 0.999) * (SCALE.length - 1);
  const [low, high] = SCALE.slice(Math.floor(at));
  return `rgb(${low.map((part, i) => Math.round(part + (high[i] - part) * (at % 1)))})`;
}

export const percent = (share) => `${Math.round(share * 100)}%`;
export const rate = (mbps) => mbps.toFixed(mbps < 100 ? 1 : 0);
export const nodeOf = (port) => port.slice(0, port.lastIndexOf(":"));

/** The two ports of a circuit such as `s1:1-s3:1`. Switches' names may have hyphens. */
export const endsOf = (circuit) => circuit.match(/^(.*?:\d+)-(.*)$/).slice(1);
