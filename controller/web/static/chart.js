// The carried traffic over time, over red where links were contended, with a line at each change of circuits.

import { FONT, byId, colour, onNewColours } from "./page.js";
import { NOT_MEASURED, clock, rate } from "./words.js";

const SHORTEST_S = 30;
const LONGEST_S = 180;
const STRIDES = { ArrowLeft: -4, ArrowRight: 4 }; // In samples.
const CHANGES = ["rewire", "rollback", "repair", "adopt"];

export class Chart {
  #samples = [];
  #changes = [];
  #plot;

  constructor() {
    const box = byId("chart");
    const paint = (name, opacity = "") => () => colour(name) + opacity;
    const axis = { stroke: paint("faint"), font: `11px ${FONT}`, grid: { stroke: paint("text", "0d") }, ticks: { show: false } };
    const line = (name) => ({ stroke: paint(name), fill: paint(name, "1c"), width: 2, points: { show: false } });
    this.#plot = new uPlot({
      width: 100,
      height: 100,
      legend: { show: false },
      cursor: { y: false, drag: { x: false } },
      series: [{}, line("tcp"), line("udp")],
      axes: [{ ...axis, size: 24, space: 55, values: (_, times) => times.map(clock) }, { ...axis, size: 42, space: 22 }],
      scales: {
        x: { range: (_, first, last) => [Math.min(first, last - SHORTEST_S), last] },
        y: { range: (_, low, high) => [0, Math.max(high * 1.2, 10)] },
      },
      hooks: { drawAxes: [(plot) => this.#annotate(plot)], setCursor: [() => this.#showValues()] },
    }, [[], [], []], box);
    new ResizeObserver(() => this.#plot.setSize({ width: box.clientWidth, height: box.clientHeight })).observe(box);
    onNewColours(() => this.#plot.redraw());
    box.addEventListener("keydown", ({ key }) => key in STRIDES && this.#moveCursor(STRIDES[key]));
    box.onblur = () => this.#plot.setCursor({ left: -10, top: -10 });
  }

  get newest() {
    return this.#samples.at(-1)?.time ?? 0;
  }

  add(samples, entries) {
    if (!samples.length && !entries.length) return;
    this.#samples.push(...samples);
    this.#changes.push(...entries.filter(({ kind }) => CHANGES.includes(kind)));
    const recent = ({ time }) => time > this.newest - LONGEST_S;
    [this.#samples, this.#changes] = [this.#samples.filter(recent), this.#changes.filter(recent)];
    this.#plot.setData(["time", "tcp_mbps", "udp_mbps"].map((key) => this.#samples.map((sample) => sample[key])));
    this.#showValues();
  }

  #moveCursor(stride) {
    const last = this.#samples.length - 1;
    const sample = this.#samples[Math.min(Math.max((this.#plot.cursor.idx ?? last) + stride, 0), last)];
    if (sample) this.#plot.setCursor({ left: this.#plot.valToPos(sample.time, "x"), top: 0 });
  }

  #showValues() {
    const pointed = this.#samples[this.#plot?.cursor.idx];
    const sample = pointed ?? this.#samples.at(-1);
    byId("moment").textContent = pointed ? clock(pointed.time) : "";
    for (const name of ["tcp", "udp"]) {
      const mbps = sample?.[`${name}_mbps`] ?? null;
      byId(name).textContent = mbps === null ? NOT_MEASURED : rate(mbps);
    }
  }

  #annotate(plot) {
    const { ctx, bbox: { left, top, height } } = plot;
    const x = (time) => Math.round(plot.valToPos(time, "x", true));
    ctx.save();
    ctx.fillStyle = `${colour("bad")}2e`;
    this.#samples.forEach(({ time, contended_links }, i) => {
      if (contended_links) ctx.fillRect(x(time), top, x(this.#samples[i + 1]?.time ?? time) - x(time), height);
    });
    Object.assign(ctx, { fillStyle: colour("switch"), font: `${11 * devicePixelRatio}px ${FONT}`, textAlign: "center" });
    let free = left;
    for (const { time, kind } of this.#changes.filter(({ time }) => x(time) >= left && time <= this.newest)) {
      ctx.fillRect(x(time), top, 1.5 * devicePixelRatio, height);
      if (x(time) < free) continue;
      ctx.fillText(kind, x(time), top - 8 * devicePixelRatio);
      free = x(time) + 55 * devicePixelRatio;
    }
    ctx.restore();
  }
}
