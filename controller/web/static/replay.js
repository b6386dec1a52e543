// A rewire's phases last milliseconds, so they are played back slowly, each with the time that it really took.

import { byId, enable, onPress } from "./page.js";
import { count } from "./words.js";

const PHASE_MS = 900;
const WHOLE_MS = 8000;
const NEWS_S = 60; // A tab that was in the background does not catch up on all that it missed.
const ENDS = ["done", "failed"];

export class Replay {
  #phases = [];
  #queue = [];
  #seen;
  #redraw;

  constructor(redraw) {
    this.#redraw = redraw;
    onPress("replay", () => this.#play(this.#lastChange()));
  }

  get playing() {
    return this.#queue.length > 0;
  }

  update(phases) {
    const newest = phases.at(-1)?.time ?? 0;
    const fresh = phases.filter(({ time }) => time > (this.#seen ?? Infinity) && time > newest - NEWS_S);
    [this.#phases, this.#seen] = [phases, newest];
    this.#play(fresh.filter(({ phase }) => !ENDS.includes(phase)));
  }

  /** How circuits should be shown now: as they were at the phase being played, whatever has happened since. */
  marks() {
    const marks = new Map();
    const mark = (circuits, how) => circuits.forEach((circuit) => marks.set(circuit, how));
    for (const { remove, add } of this.#queue.toReversed()) {
      mark(add, "hidden");
      mark(remove, "");
    }
    if (this.playing) {
      const { phase, remove, add } = this.#queue[0];
      mark(remove, phase === "drain" ? phase : "gone");
      mark(add, phase === "drain" ? "hidden" : phase);
    }
    return marks;
  }

  #play(phases) {
    const idle = !this.playing;
    this.#queue.push(...phases);
    if (idle && this.playing) this.#dwell();
    this.#showPhases();
  }

  #dwell() {
    this.#redraw();
    setTimeout(() => {
      const inProgress = this.#queue[0].time === this.#seen;
      if (!inProgress) this.#queue.shift();
      this.#showPhases();
      if (this.playing) this.#dwell();
      else this.#redraw();
    }, Math.min(PHASE_MS, WHOLE_MS / this.#queue.length));
  }

  /** The phases of the change that this one belongs to, or else of the last change. */
  #lastChange(within = this.#phases.findLast(({ phase }) => !ENDS.includes(phase))) {
    let change = [];
    for (const entry of this.#phases) {
      if (!ENDS.includes(entry.phase)) change.push(entry);
      else if (entry.time >= within?.time) break;
      else change = [];
    }
    return change;
  }

  #showPhases() {
    const now = this.#queue[0];
    const change = this.#lastChange(now);
    byId("phases").hidden = !change.length;
    enable("replay", !this.playing);
    const stageOf = ({ remove, add }) => `${remove} ${add}`;
    const stages = [...new Set(change.map(stageOf))];
    const shown = now ? change.filter((entry) => stageOf(entry) === stageOf(now)) : change;
    byId("stage-number").textContent = now
      ? `Slow replay, stage ${stages.indexOf(stageOf(now)) + 1} of ${stages.length}`
      : `Last rewire, ${count(stages.length, "stage")}`;
    for (const item of byId("phases").querySelectorAll("[data-phase]")) {
      const entries = shown.filter(({ phase }) => phase === item.dataset.phase);
      const seconds = entries.reduce((sum, entry) => sum + this.#seconds(entry), 0);
      const skipped = item.dataset.phase === "drain" && !entries.length;
      item.classList.toggle("now", item.dataset.phase === now?.phase);
      item.firstElementChild.textContent = seconds ? `${Math.round(seconds * 1000)} ms` : skipped ? "skipped" : "";
    }
  }

  #seconds({ time }) {
    return (this.#phases.find((next) => next.time > time)?.time ?? time) - time;
  }
}
