// Preview, apply, undo and redo. Each says what it will do, and then what it did.

import { byId, element, enable, onChange, onPress, patch, post, say } from "./page.js";
import { describeChange } from "./timeline.js";
import { capital, changeText, count } from "./words.js";

const DID = { rewire: "Rewired", undo: "Undid the last rewire", redo: "Redid the rewire" };

const sentence = (text) => text && `${capital(text)}.`;

export class Planning {
  #plan;
  #status;
  #busy = false;
  #page;
  #offer = onChange((planners) => byId("planner").replaceChildren(...planners.map((name) => new Option(name))));

  /** `page` can `redraw`, and `refresh` from the controller. */
  constructor(page) {
    this.#page = page;
    onPress("preview", () => this.#act("Planning…", () => this.#preview(byId("planner").value)));
    onPress("apply", () => this.#act("Rewiring…", () => this.#change("rewire", "rewire", { circuits: this.#plan.circuits })));
    onPress("undo", () => {
      const { action } = this.#status.undo;
      this.#act(`${capital(action)}ing…`, () => this.#change(action, "undo"));
    });
    onPress("discard", () => {
      this.#show(null);
      page.redraw();
    });
  }

  /** `offline` is whether the controller has stopped answering, so that `status` is old. */
  draw(status, offline) {
    // A plan or a notice holds only for the circuits that it was about.
    if (String(status.circuit_ports) !== String(this.#status?.circuit_ports)) {
      this.#show(null);
      if (!this.#busy) say("notice", "");
    }
    this.#status = status;
    this.#offer(status.planners);
    const { undo, measured } = status;
    const obstacle = offline ? "the controller does not answer" : status.obstacle;
    const action = capital(undo?.action ?? "undo");
    say("undo", action);
    say("offer", [
      obstacle && `No rewire is possible now: ${obstacle}.`,
      !obstacle && !measured && "No plan can be made while the traffic is not measured.",
      !obstacle && undo && !this.#busy && `${action} ${changeText(undo, ["replaces", "removes", "adds"])}.`,
    ].filter(Boolean).join(" "), "reason");
    enable("preview", !this.#busy && !offline && measured);
    enable("apply", !this.#busy && !obstacle);
    enable("undo", !this.#busy && !obstacle && undo);
  }

  marks() {
    const { removed = [], added = [] } = this.#plan ?? {};
    return new Map([...removed.map((circuit) => [circuit, "remove"]), ...added.map((circuit) => [circuit, "add"])]);
  }

  async #preview(planner) {
    this.#show(null);
    const plan = await post("preview", { planner });
    if (!plan.stages.length) return `${planner} would keep the circuits as they are. ${sentence(plan.remark)}`.trim();
    this.#show(plan);
    return "";
  }

  /** It ends with a fresh status, so that Undo has become Redo before it can be pressed again. */
  async #change(action, path, body) {
    const plan = await post(path, body).finally(this.#page.refresh);
    this.#show(null);
    if (!plan.stages.length) return "Nothing changed: the circuits were like that already.";
    const caution = this.#status.paused ? "" : " Pause automation to be sure that these circuits stay.";
    return `${DID[action]}: ${changeText(plan, ["replaced", "removed", "added"])}.${caution}`;
  }

  async #act(meanwhile, action) {
    this.#busy = true;
    say("notice", meanwhile);
    this.#page.redraw();
    const result = await action().then((text) => [text], (error) => [`Not done: ${error.message}`, "bad"]);
    this.#busy = false;
    say("notice", ...result);
    this.#page.redraw();
  }

  #show(plan) {
    this.#plan = plan;
    if (!plan && byId("plan").contains(document.activeElement)) byId("preview").focus();
    byId("plan").hidden = !plan;
    if (!plan) return;
    const how = plan.hitless ? `No traffic stops. It takes ${count(plan.stages.length, "stage")}.` : "The fabric is split while the mirrors move.";
    patch(byId("plan-details"), describeChange(plan), element("p", "reason", `${how} ${sentence(plan.remark)}`.trim()));
  }
}
