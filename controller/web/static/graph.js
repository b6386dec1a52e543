// The fabric as a graph. Each link is two edges, one for each direction.

import { layout } from "./layout.js";
import { FONT, byId, colour, endsOf, loadColour, nodeOf, percent, rate, say } from "./page.js";

const CROWDED_LINKS = 150; // Beyond this, the two directions share a line, and the busier one shows.
const LABELLED_LINKS = 24;
const VIEW = { autounselectify: true, minZoom: 0.5, maxZoom: 8, pixelRatio: 2 };

function styles() {
  const marked = (name, pattern) => ({
    "line-color": colour(name), "target-arrow-shape": "none", "line-style": "dashed", "line-dash-pattern": pattern,
    "line-opacity": 1, "underlay-opacity": 0, color: colour(name), "z-index": 300,
  });
  return Object.entries({
    node: {
      width: "data(width)", height: "data(size)", label: "data(label)", "font-size": "data(font)",
      "font-family": FONT, color: colour("text"), "text-valign": "center", "background-color": colour("raised"),
      "text-wrap": "ellipsis", "text-max-width": "data(width)", "border-width": 1, "border-color": "#4d6288",
      "overlay-opacity": 0,
    },
    "node.switch": { shape: "round-rectangle", "background-color": "#223454", "border-color": "#6d87b5" },
    "node.dot": { "background-color": "#6d87b5", "border-width": 0 },
    "node.absent": { "border-color": colour("bad"), "border-style": "dashed", "border-width": 2, color: colour("bad") },
    "node.route": { "border-color": colour("route"), "border-width": 2.5 },
    edge: {
      "curve-style": "bezier", "control-point-step-size": 36, width: "data(width)", "line-color": "data(colour)",
      "z-index": "data(order)", "target-arrow-shape": "triangle", "target-arrow-color": "data(colour)",
      "arrow-scale": 0.8, "source-label": "data(label)", "source-text-offset": "data(offset)",
      "font-size": 12, "font-family": FONT, color: colour("text"),
      "text-background-color": colour("panel"), "text-background-opacity": 0.9, "text-background-padding": 2,
      "text-background-shape": "round-rectangle", "overlay-opacity": 0,
    },
    "edge.close": { "control-point-step-size": 16 },
    "edge.plain": { "curve-style": "straight", "target-arrow-shape": "none" },
    "edge.arched": { "curve-style": "unbundled-bezier", "control-point-distances": "data(arch)" },
    "edge.aside": { "line-opacity": 0.3, "text-opacity": 0.3 },
    "edge.route": { "underlay-color": colour("route"), "underlay-opacity": 0.4, "underlay-padding": "data(halo)" },
    "edge.contended": { "underlay-color": colour("bad"), "underlay-opacity": 0.6, "underlay-padding": "data(halo)" },
    "edge.down": marked("bad", [2, 5]),
    "edge.remove": marked("bad", [9, 5]),
    "edge.add": marked("good", [9, 5]),
    "edge.drain": marked("drain", [9, 5]),
    "edge.gone": { ...marked("faint", [2, 7]), "line-opacity": 0.35, "source-label": "" },
    "edge.switch": marked("switch", [4, 6]),
    "edge.undrain": { ...marked("undrain", [1, 0]), "line-style": "solid" },
  }).map(([selector, style]) => ({ selector, style }));
}

/** In tiers, circuits join ToRs of one row, so each bends over it, above those before it. */
function archOf(fromX, toX, arches) {
  const pair = String([fromX, toX].sort());
  arches.set(pair, (arches.get(pair) ?? 0) + 1);
  return Math.sign(fromX - toX) * (Math.abs(toX - fromX) * 0.2 + 30 * arches.get(pair) - 20);
}

export class Graph {
  #cy = cytoscape({ container: byId("graph"), style: styles(), ...VIEW });
  #fabric;
  #tiered = false;
  #hovered;

  /** `pick` is told of each host that the user clicks. */
  constructor(pick) {
    this.#cy.on("tap", "node.host", ({ target }) => pick(target.id()));
    this.#cy.on("mouseover", "*", ({ target, renderedPosition: { x, y } }) => {
      const leftwards = x > this.#cy.width() / 2;
      this.#hovered = target;
      Object.assign(byId("tip").style, { left: `${x}px`, top: `${y}px`, translate: `${leftwards ? -108 : 8}% -108%` });
      this.#showTip();
    });
    const leave = () => {
      this.#hovered = null;
      this.#showTip();
    };
    this.#cy.on("mouseout", "*", leave);
    byId("graph").addEventListener("mouseleave", leave);
    new ResizeObserver(() => this.arrange()).observe(byId("graph"));
  }

  setFabric(fabric) {
    const node = (id, classes, tip) => ({ data: { id, tip, size: 1, width: 1, font: 1, label: "" }, classes });
    this.#fabric = fabric;
    this.#cy.add([
      ...fabric.switches.map(({ name, uplinks }) =>
        node(name, "switch", uplinks ? `${name}, with ${uplinks} uplinks to the OCS` : name)),
      ...fabric.hosts.map(({ name, ip }) => node(name, "host", `${name}, ${ip}`)),
    ]);
    this.arrange();
  }

  arrange() {
    if (!this.#fabric) return;
    this.#cy.resize();
    const { places, tiered } = layout(this.#fabric, this.#cy.width(), this.#cy.height());
    this.#tiered = tiered;
    this.#cy.batch(() => {
      for (const [name, { x, y, size, room = size }] of places) {
        const font = Math.min(14, size * 0.4);
        const dot = size < 16;
        const width = Math.max(size, dot ? 0 : Math.min(room * 0.88, 130, (name.length + 1) * font * 0.6));
        this.#cy.$id(name).position({ x, y }).data({ size, width, font, label: dot ? "" : name }).toggleClass("dot", dot);
      }
    });
    this.#cy.viewport({ zoom: 1, pan: { x: 0, y: 0 } });
  }

  /** `marks` maps circuits to a phase, to "add" or "remove" in a preview, or to "gone" or "hidden". */
  draw(network, contention, marks, route) {
    const links = new Map(network.links.map((link) => [`${link.a}-${link.b}`, link]));
    for (const circuit of marks.keys()) {
      const [a, b] = endsOf(circuit);
      if (!links.has(circuit)) links.set(circuit, { a, b, kind: "circuit", rate_mbps: 1, mbps: [0, 0] });
    }
    const scene = {
      contended: new Set(contention),
      shares: new Map(route?.hops.map((hop) => [`${hop.port}>${hop.to}`, hop.share])),
      crowded: network.links.length > CROWDED_LINKS,
      labelled: network.links.length <= LABELLED_LINKS,
      arches: new Map(),
    };
    const edges = [...links].flatMap(([name, link]) => this.#edges(link, marks.get(name), scene));
    const wanted = new Set(edges.map((edge) => edge.data.id));
    const onRoute = new Set(route?.hops.flatMap((hop) => [nodeOf(hop.port), nodeOf(hop.to)]));
    this.#cy.batch(() => {
      this.#cy.edges().filter((edge) => !wanted.has(edge.id())).remove();
      for (const { data, classes } of edges) {
        const edge = this.#cy.$id(data.id);
        const look = JSON.stringify([data, classes]);
        if (edge.empty()) this.#cy.add({ data, classes }).scratch("look", look);
        else if (edge.scratch("look") !== look) edge.data(data).classes(classes).scratch("look", look);
      }
      for (const node of this.#cy.nodes()) {
        node.toggleClass("absent", network.absent.includes(node.id())).toggleClass("route", onRoute.has(node.id()));
      }
    });
    this.#showTip();
    const circuits = network.links.filter(({ kind, up }) => kind === "circuit" && up).length;
    const { switches, hosts } = this.#fabric;
    say("size", `${switches.length} switches, ${hosts.length} hosts${circuits ? `, ${circuits} optical circuits` : ""}`);
  }

  #edges(link, mark, scene) {
    if (mark === "hidden") return [];
    const { a, b, kind, mbps, rate_mbps } = link;
    const directions = [[a, b, mbps[0]], [b, a, mbps[1]]];
    const state = mark ?? (link.up ? "" : "down");
    const plain = scene.crowded || kind === "host";
    const title = `${kind === "circuit" ? "Circuit" : "Link"} of ${rate_mbps} Mbit/s`;
    const loads = directions.map(
      ([from, to, sent], way) => `${from} → ${to}  ${link.measured?.[way] ? `${rate(sent)} Mbit/s` : "not measured"}`,
    );
    const tip = state ? `${a} – ${b}: ${state}` : [title, ...loads].join("\n");
    return directions.slice(0, state ? 1 : 2).map(([from, to, sent]) => {
      const id = `${from}>${to}`;
      const load = Math.min(Math.round((100 * sent) / rate_mbps) / 100, 1);
      const width = (scene.crowded ? 0.5 : scene.labelled ? 1.1 : 0.75) * (1.4 + 3.4 * load);
      const contended = scene.contended.has(from);
      const [start, end] = [from, to].map((port) => this.#cy.$id(nodeOf(port)).position());
      const arch = this.#tiered && start.y === end.y ? archOf(start.x, end.x, scene.arches) : 0;
      const offset = Math.round(Math.hypot(end.x - start.x, end.y - start.y) * 0.24);
      const label = scene.labelled && kind !== "host" && load >= 0.1 ? percent(load) : "";
      const classes = { plain, close: !scene.labelled, arched: arch, contended, route: scene.shares.has(id), [state]: state };
      classes.aside = scene.shares.size && !classes.route;
      return {
        data: {
          id, source: nodeOf(from), target: nodeOf(to), tip, arch, offset, colour: loadColour(load),
          width: state ? 3 : width, halo: width / 2 + (scene.crowded ? 1.5 : 4), label: mark || label,
          order: Math.round(load * 100) + (contended || classes.route ? 100 : 0),
        },
        classes: Object.keys(classes).filter((name) => classes[name]),
      };
    });
  }

  #showTip() {
    say("tip", this.#hovered?.inside() ? this.#hovered.data("tip") : "");
  }
}
