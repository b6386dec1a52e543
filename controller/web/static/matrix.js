// The demand between ToRs as a heat map, with the numbers where they fit, or as a table.

import { FONT, byId, choice, colour, element, loadColour, patch, say } from "./page.js";
import { NOT_MEASURED, linkName, rate } from "./words.js";

const MARGIN = { left: 34, top: 16 };

export class Matrix {
  #canvas = byId("matrix").firstElementChild;
  #tors = [];
  #demand = [];
  #measured = false;
  #cell = { width: 1, height: 1 };
  #pick;

  /** `pick` is told of the two ToRs of each cell that the user clicks. */
  constructor(pick) {
    this.#pick = pick;
    byId("as-table").onclick = () => {
      const table = byId("demand-table").hidden;
      [byId("demand-table").hidden, byId("matrix").hidden] = [!table, table];
      say("as-table", table ? "Map" : "Table", "quiet");
      this.draw(this.#demand, this.#measured);
    };
    const hint = byId("cell").textContent;
    this.#canvas.onmouseleave = () => (byId("cell").textContent = hint);
    this.#canvas.onmousemove = (event) => {
      const [src, dst] = this.#at(event);
      const mbps = this.#demand.find((cell) => cell.src === src && cell.dst === dst)?.mbps ?? 0;
      byId("cell").textContent = src && dst ? `${src} → ${dst}: ${this.#measured ? rate(mbps) : NOT_MEASURED}` : hint;
    };
    this.#canvas.onclick = (event) => pick(...this.#at(event));
    new ResizeObserver(() => this.draw(this.#demand, this.#measured)).observe(byId("matrix"));
  }

  setFabric(fabric) {
    const racks = new Set(fabric.hosts.map((host) => host.switch));
    this.#tors = fabric.switches.map(({ name }) => name).filter((name) => racks.has(name));
  }

  draw(demand, measured) {
    [this.#demand, this.#measured] = [demand, measured];
    if (byId("matrix").hidden) this.#drawTable(demand);
    else this.#drawMap(demand);
  }

  #drawTable(demand) {
    const ranked = demand.toSorted((one, other) => Math.round(other.mbps) - Math.round(one.mbps));
    patch(byId("demand-rows"), ranked.map(({ src, dst, mbps }) =>
      choice(linkName(src, dst), false, () => this.#pick(src, dst), linkName(src, dst), element("td", "number", rate(mbps)))));
  }

  #drawMap(demand) {
    const { clientWidth, clientHeight } = byId("matrix");
    Object.assign(this.#canvas, { width: clientWidth * devicePixelRatio, height: clientHeight * devicePixelRatio });
    Object.assign(this.#canvas.style, { width: "100%", height: "100%" });
    const count = this.#tors.length;
    const [width, height] = [(clientWidth - MARGIN.left) / count, (clientHeight - MARGIN.top) / count];
    this.#cell = { width, height };
    const ctx = this.#canvas.getContext("2d");
    ctx.scale(devicePixelRatio, devicePixelRatio);
    ctx.translate(MARGIN.left, MARGIN.top);
    Object.assign(ctx, { font: `11px ${FONT}`, textAlign: "center", textBaseline: "middle" });
    const gap = height > 12 ? 2 : height > 4 ? 0.6 : 0;
    ctx.fillStyle = colour("raised");
    ctx.fillRect(0, 0, width * count, height * count);
    this.#tors.forEach((name, i) => {
      ctx.clearRect((i + 1) * width - gap, 0, gap, clientHeight);
      ctx.clearRect(0, (i + 1) * height - gap, clientWidth, gap);
      ctx.fillStyle = colour("faint");
      if (i % Math.ceil(27 / width) === 0) ctx.fillText(name, (i + 0.5) * width, -8, Math.max(width, 27));
      if (i % Math.ceil(14 / height) === 0) ctx.fillText(name, -MARGIN.left / 2, (i + 0.5) * height, MARGIN.left - 4);
    });
    const most = demand.reduce((high, { mbps }) => Math.max(high, mbps), 0) || 1;
    const index = new Map(this.#tors.map((name, i) => [name, i]));
    for (const { src, dst, mbps } of demand) {
      const [x, y] = [index.get(dst) * width, index.get(src) * height];
      ctx.fillStyle = loadColour(mbps / most);
      ctx.fillRect(x, y, width - gap, height - gap);
      ctx.fillStyle = colour(mbps / most > 0.35 ? "page" : "text");
      if (width > 20 && height > 10) ctx.fillText(Math.round(mbps), x + (width - gap) / 2, y + height / 2, width - 4);
    }
  }

  #at({ offsetX, offsetY }) {
    const row = Math.floor((offsetY - MARGIN.top) / this.#cell.height);
    return [this.#tors[row], this.#tors[Math.floor((offsetX - MARGIN.left) / this.#cell.width)]];
  }
}
