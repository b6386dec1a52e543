// Preview, apply and undo.

import { byId, element, onChange, post, say } from "./page.js";
import { describeChange } from "./timeline.js";

export class Planning {
  #plan;
  #status;
  #busy = false;
  #redraw;
  #offer = onChange((planners) => byId("planner").replaceChildren(...planners.map((name) => new Option(name))));
  #forgetIfMoved = onChange(() => this.#show(null));

  constructor(redraw) {
    this.#redraw = redraw;
    byId("preview").onclick = () => this.#act("Planning…", () => this.#preview(byId("planner").value));
    byId("apply").onclick = () => this.#act("Rewiring…", () => this.#change("rewire", { circuits: this.#plan.circuits }));
    byId("undo").onclick = () => this.#act("Rewiring…", () => this.#change("undo"));
    byId("discard").onclick = () => this.#show(null);
  }

  update(status) {
    this.#status = status;
    this.#offer(status.planners);
    this.#forgetIfMoved(status.circuit_ports);
    this.#enable();
  }

  marks() {
    const { removed = [], added = [] } = this.#plan ?? {};
    return new Map([...removed.map((circuit) => [circuit, "remove"]), ...added.map((circuit) => [circuit, "add"])]);
  }

  async #preview(planner) {
    this.#show(null);
    const plan = await post("preview", { planner });
    if (!plan.stages.length) return `${planner} would keep the circuits as they are.`;
    this.#show(plan);
    return "";
  }

  async #change(path, body) {
    await post(path, body);
    this.#show(null);
    return this.#status.paused ? "Done." : "Done. Pause automation to be sure that these circuits stay.";
  }

  async #act(meanwhile, action) {
    this.#busy = true;
    this.#enable();
    say("notice", meanwhile);
    try {
      say("notice", await action());
    } catch (error) {
      say("notice", `Not done: ${error.message}`, "bad");
    }
    this.#busy = false;
    this.#enable();
  }

  #enable() {
    const { advise_only, can_undo } = this.#status;
    byId("preview").disabled = this.#busy;
    byId("apply").disabled = this.#busy || advise_only;
    byId("undo").disabled = this.#busy || advise_only || !can_undo;
  }

  #show(plan) {
    this.#plan = plan;
    byId("plan").hidden = !plan;
    if (plan) {
      const stages = `${plan.stages.length} stage${plan.stages.length > 1 ? "s" : ""}`;
      const how = plan.hitless ? `Hitless, in ${stages}.` : "Not hitless: the fabric is split while the mirrors move.";
      byId("plan-details").replaceChildren(...describeChange(plan), element("p", "reason", how));
    }
    this.#redraw();
  }
}
