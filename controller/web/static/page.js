// What all parts of the page use: the API, elements and colours.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter(Boolean);

/**
 * A new element, given its class or else its attributes and `onclick`.
 * Strings become text nodes, so nothing that a user named is ever read as HTML.
 */
export function element(tag, look, ...children) {
  const { onclick = null, ...attributes } = typeof look === "object" ? look : { class: look };
  const made = Object.assign(document.createElement(tag), { onclick });
  for (const [name, value] of Object.entries(attributes)) if (value) made.setAttribute(name, value);
  made.append(...present(children));
  return made;
}

/**
 * Gives `parent` these children by changing those that it has, so that focus, selections and open details survive.
 * A child is matched by its `data-key`, or else by its position.
 */
export function patch(parent, ...children) {
  const focused = parent.contains(document.activeElement) && document.activeElement;
  const keyOf = (node, position) => `${node.nodeName} ${node.dataset?.key ?? position}`;
  const old = new Map([...parent.childNodes].map((node, position) => [keyOf(node, position), node]));
  const wanted = present(children).map((child, position) => {
    const fresh = typeof child === "string" ? new Text(child) : child;
    return old.has(keyOf(fresh, position)) ? update(old.get(keyOf(fresh, position)), fresh) : fresh;
  });
  let next = parent.firstChild;
  const drop = () => {
    const dropped = next;
    next = next.nextSibling;
    dropped.remove();
  };
  for (const node of wanted) {
    // Moving a node would take its focus, so those in its way move instead.
    while (focused && next !== node && node.contains(focused)) drop();
    if (next === node) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  while (next) drop();
  if (focused && !focused.isConnected) parent.closest("section").focus({ preventScroll: true });
}

function update(node, fresh) {
  if (node instanceof Text) return node.data === fresh.data ? node : fresh;
  node.onclick = fresh.onclick;
  for (const { name } of [...node.attributes]) if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  patch(node, ...fresh.childNodes);
  return node;
}

/** A table's row that can be chosen by a click anywhere, or by the button in its first cell. */
export function choice(key, chosen, choose, name, ...cells) {
  const button = element("button", { "aria-pressed": String(chosen) }, name);
  return element("tr", { "data-key": key, class: "choice", onclick: choose }, element("th", { scope: "row" }, button), cells);
}

/** Unlike a disabled button, one that is turned off in this way keeps its focus. `onPress` heeds it. */
export const enable = (id, enabled) => byId(id).setAttribute("aria-disabled", !enabled);

export function onPress(id, action) {
  // The second click of a double click would undo what the first one did.
  byId(id).addEventListener("click", ({ detail: clicks }) => clicks > 1 || byId(id).ariaDisabled === "true" || action());
}

/** Wraps a function so that it runs only when its arguments change. */
export function onChange(draw) {
  let last;
  return (...values) => {
    const now = JSON.stringify(values);
    if (now !== last) draw(...values);
    last = now;
  };
}

/** A circuit's name is kept on one line. */
export function say(id, text, tone = "") {
  patch(byId(id), text.split(/(\S+–\S+)/).map((part, i) => (i % 2 ? element("span", "circuit", part) : part)));
  Object.assign(byId(id), { className: tone, hidden: !text });
}

async function call(path, options) {
  // The origin, since a page that was opened with the token in its address may not fetch relative to it.
  const reply = await fetch(new URL(`api/${path}`, location.origin + location.pathname), options);
  if (reply.ok) return reply.json();
  throw new Error((await reply.json().catch(() => ({}))).error ?? `${reply.status} ${reply.statusText}`);
}

export const get = (path, query) => call(`${path}?${new URLSearchParams(query)}`, { signal: AbortSignal.timeout(5000) });
export const post = (path, body = {}) => call(path, { method: "POST", body: JSON.stringify(body) });

export const FONT = "system-ui, sans-serif";

const scheme = matchMedia("(prefers-color-scheme: light)");
const colours = new Map();
export const onNewColours = (listener) => scheme.addEventListener("change", listener);
onNewColours(() => colours.clear());

/** One of the style sheet's colours, as `#rrggbb`. */
export function colour(name) {
  if (!colours.has(name)) colours.set(name, getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim());
  return colours.get(name);
}

export function loadColour(load) {
  const at = Math.min(Math.max(load, 0), 0.999) * 4;
  const [low, high] = [0, 1].map((up) => colour(`load-${Math.floor(at) + up}`).match(/\w\w/g).map((hex) => parseInt(hex, 16)));
  return `rgb(${low.map((part, i) => Math.round(part + (high[i] - part) * (at % 1)))})`;
}
