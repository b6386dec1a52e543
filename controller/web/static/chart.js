// The carried traffic over time, over red where links were contended, with a line at each change of circuits.

import { FONT, byId, colour, rate } from "./page.js";

const SHORTEST_S = 30;
const LONGEST_S = 180;
const CHANGES = ["rewire", "rollback", "repair", "adopt"];

export class Chart {
  #samples = [];
  #changes = [];
  #plot;

  constructor() {
    const box = byId("chart");
    const axis = { stroke: colour("faint"), font: `11px ${FONT}`, grid: { stroke: "#ffffff0d" }, ticks: { show: false } };
    const line = (name) => ({ stroke: colour(name), fill: `${colour(name)}1c`, width: 2, points: { show: false } });
    const clock = (_, times) => times.map((time) => new Date(time * 1000).toLocaleTimeString("en-GB"));
    this.#plot = new uPlot({
      width: 100,
      height: 100,
      legend: { show: false },
      cursor: { y: false, drag: { x: false } },
      series: [{}, line("tcp"), line("udp")],
      axes: [{ ...axis, size: 24, space: 100, values: clock }, { ...axis, size: 42 }],
      scales: {
        x: { range: (_, first, last) => [Math.min(first, last - SHORTEST_S), last] },
        y: { range: (_, low, high) => [0, Math.max(high * 1.2, 10)] },
      },
      hooks: { drawAxes: [(plot) => this.#annotate(plot)], setCursor: [() => this.#showValues()] },
    }, [[], [], []], box);
    new ResizeObserver(() => this.#plot.setSize({ width: box.clientWidth, height: box.clientHeight })).observe(box);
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

  #showValues() {
    const sample = this.#samples.at(this.#plot?.cursor.idx ?? -1);
    for (const name of ["tcp", "udp"]) {
      const mbps = sample?.[`${name}_mbps`] ?? null;
      byId(name).textContent = mbps === null ? "–" : rate(mbps);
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
