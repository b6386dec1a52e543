// The fabric as a graph. Each link is two edges, one for each direction.

import { layout } from "./layout.js";
import { FONT, byId, colour, loadColour, onNewColours, say } from "./page.js";
import { NOT_MEASURED, endsOf, nodeOf, percent, rate } from "./words.js";

const CROWDED_LINKS = 150; // Beyond this, the two directions share a line, and the busier one shows.
const LABELLED_LINKS = 24;
const ZOOM = 1.6;
const VIEW = { autounselectify: true, autoungrabify: true, boxSelectionEnabled: false, minZoom: 1, maxZoom: 8, pixelRatio: 2 };

function styles() {
  const marked = (name, pattern) => ({
    "line-color": colour(name), "target-arrow-shape": "none", "line-style": "dashed", "line-dash-pattern": pattern,
    "line-opacity": 1, "underlay-opacity": 0, color: colour(name), "z-index": 300,
  });
  return Object.entries({
    node: {
      width: "data(width)", height: "data(size)", label: "data(label)", "font-size": "data(font)",
      "font-family": FONT, color: colour("text"), "text-valign": "center", "background-color": colour("raised"),
      "text-wrap": "ellipsis", "text-max-width": "data(width)", "border-width": 1, "border-color": colour("outline"),
      "overlay-opacity": 0,
    },
    "node.switch": { shape: "round-rectangle", "background-color": colour("node") },
    "node.dot": { "background-color": colour("outline"), "border-width": 0 },
    "node.absent": { "border-color": colour("bad"), "border-style": "dashed", "border-width": 2, color: colour("bad") },
    "node.route": { "border-color": colour("route"), "border-width": 2.5 },
    edge: {
      "curve-style": "unbundled-bezier", "control-point-distances": "data(bend)", "edge-distances": "node-position",
      width: "data(width)", "line-color": "data(colour)",
      "z-index": "data(order)", "target-arrow-shape": "triangle", "target-arrow-color": "data(colour)",
      "arrow-scale": 0.8, "source-label": "data(label)", "source-text-offset": "data(offset)",
      "font-size": 12, "font-family": FONT, color: colour("text"),
      "text-background-color": colour("panel"), "text-background-opacity": 0.9, "text-background-padding": 2,
      "text-background-shape": "round-rectangle", "overlay-opacity": 0,
    },
    "edge[bend = 0]": { "curve-style": "straight" },
    "edge.plain": { "target-arrow-shape": "none" },
    "edge.unmeasured": { "line-color": colour("faint"), "line-style": "dashed", "line-dash-pattern": [5, 3], "target-arrow-shape": "none" },
    "edge.aside": { "line-opacity": 0.3, "text-opacity": 0.3 },
    "edge.route": { "underlay-color": colour("route"), "underlay-opacity": 0.4, "underlay-padding": "data(halo)" },
    "edge.contended": { "underlay-color": colour("bad"), "underlay-opacity": 0.55, "underlay-padding": "data(halo)" },
    "edge.down": marked("bad", [2, 5]),
    "edge.remove": marked("bad", [9, 5]),
    "edge.add": marked("good", [9, 5]),
    "edge.drain": marked("drain", [9, 5]),
    "edge.gone": { ...marked("faint", [2, 7]), "line-opacity": 0.35, "source-label": "" },
    "edge.switch": marked("switch", [4, 6]),
    "edge.undrain": { ...marked("undrain", [1, 0]), "line-style": "solid" },
  }).map(([selector, style]) => ({ selector, style }));
}

export class Graph {
  #cy = cytoscape({ container: byId("graph"), style: styles(), ...VIEW });
  #fabric;
  #bend;
  #hovered;

  /** `pickHost` is told of each host that the user clicks, and `choose` of each link's `{ port }`. */
  constructor(pickHost, choose, redraw) {
    this.#cy.on("tap", "node.host", ({ target }) => pickHost(target.id()));
    this.#cy.on("tap", "edge", ({ target }) => choose({ port: target.data("port") }));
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
    // Until it is zoomed in, a finger or the wheel scrolls the page.
    this.#cy.on("zoom", () => (this.#cy.zoom() > 1 ? this.#cy.userPanningEnabled(true) : this.#showAll()));
    onNewColours(() => this.#cy.style(styles()));
    new ResizeObserver(() => {
      this.arrange();
      requestAnimationFrame(redraw);
    }).observe(byId("graph"));
  }

  setFabric(fabric) {
    const node = (id, classes, tip) => ({ data: { id, tip, size: 1, width: 1, font: 1, label: "" }, classes });
    this.#fabric = fabric;
    this.#cy.elements().remove();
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
    const { places, bend } = layout(this.#fabric, this.#cy.width(), this.#cy.height());
    this.#bend = bend;
    this.#cy.batch(() => {
      for (const [name, { x, y, size, room = size }] of places) {
        const font = Math.min(14, Math.max(size * 0.4, 9));
        const dot = size < 16;
        const width = Math.max(size, dot ? 0 : Math.min(room * 0.88, 130, (name.length + 0.6) * font * 0.62));
        this.#cy.$id(name).position({ x, y }).data({ size, width, font, label: dot ? "" : name }).toggleClass("dot", dot);
      }
    });
    this.#cy.zoom(1);
    this.#showAll();
  }

  zoomIn() {
    this.#cy.zoom({ level: ZOOM * this.#cy.zoom(), renderedPosition: { x: this.#cy.width() / 2, y: this.#cy.height() / 2 } });
  }

  /**
   * `marks` maps circuits to a phase, to "add" or "remove" in a preview, or to "gone" or "hidden".
   * The links that leave the `highlighted` ports stand out.
   */
  draw(network, contention, marks, highlighted) {
    const placed = (port) => this.#cy.hasElementWithId(nodeOf(port)); // A host may have been learned just now.
    const links = new Map(network.links.filter(({ a }) => placed(a)).map((link) => [`${link.a}-${link.b}`, link]));
    for (const circuit of marks.keys()) {
      const [a, b] = endsOf(circuit);
      if (!links.has(circuit)) links.set(circuit, { a, b, kind: "circuit", rate_mbps: 1, mbps: [0, 0], measured: [] });
    }
    const scene = {
      contended: new Set(contention),
      highlighted: new Set(highlighted),
      crowded: network.links.length > CROWDED_LINKS,
      labelled: network.links.length <= LABELLED_LINKS,
      lanes: new Map(),
    };
    const edges = [...links].flatMap(([name, link]) => this.#edges(link, marks.get(name), scene));
    const wanted = new Set(edges.map((edge) => edge.data.id));
    const onRoute = new Set(edges.filter(({ classes }) => classes.includes("route")).flatMap(({ data }) => [data.source, data.target]));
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
  }

  #edges(link, mark, scene) {
    if (mark === "hidden") return [];
    const { a, b, kind, mbps, measured, rate_mbps } = link;
    const directions = [[a, b], [b, a]];
    const state = mark ?? (link.up ? "" : "down");
    const plain = scene.crowded || kind === "host";
    const title = `${kind === "circuit" ? "Circuit" : "Link"} of ${rate_mbps} Mbit/s`;
    const loads = directions.map(([from, to], way) => `${from} → ${to}  ${measured[way] ? `${rate(mbps[way])} Mbit/s` : NOT_MEASURED}`);
    const tip = state ? `${a} – ${b}: ${state}` : [title, ...loads].join("\n");
    const [start, end] = [a, b].map((port) => this.#cy.$id(nodeOf(port)).position());
    const length = Math.hypot(end.x - start.x, end.y - start.y);
    const pair = String([a, b].map(nodeOf).sort());
    const lane = scene.lanes.get(pair) ?? 0;
    scene.lanes.set(pair, lane + 1);
    const gap = Math.min(scene.labelled ? 18 : 7, length / 6);
    const bend = kind === "host" ? 0 : this.#bend(start, end, 4 * gap * lane, kind === "circuit");
    const apart = plain || state ? 0 : gap;
    return directions.slice(0, state ? 1 : 2).map(([from, to], way) => {
      const load = Math.min(Math.round((100 * mbps[way]) / rate_mbps) / 100, 1);
      const width = (scene.crowded ? 0.5 : scene.labelled ? 1.1 : 0.7) * (1.4 + 3.4 * load);
      const [contended, route] = [scene.contended.has(from), scene.highlighted.has(from)];
      const label = scene.labelled && kind !== "host" && load >= 0.1 ? percent(load) : "";
      const aside = scene.highlighted.size && !route;
      const classes = { plain, contended, route, aside, unmeasured: !state && !measured[way], [state]: state };
      return {
        data: {
          id: `${from}>${to}`, port: from, source: nodeOf(from), target: nodeOf(to), tip, colour: loadColour(load),
          bend: Math.round((way ? -bend : bend) + apart), offset: Math.round(length * 0.24), label: mark || label,
          width: state ? 3 : width, halo: width / 2 + (scene.labelled ? 4 : 2),
          order: Math.round(load * 100) + (contended || route ? 100 : 0),
        },
        classes: Object.keys(classes).filter((name) => classes[name]),
      };
    });
  }

  #showAll() {
    this.#cy.pan({ x: 0, y: 0 }).userPanningEnabled(false);
  }

  #showTip() {
    say("tip", this.#hovered?.inside() ? this.#hovered.data("tip") : "");
  }
}
