// Loads the site's model or the visitor's own, hands it to the game, and shows how its check went.

import { byId, notify, setText } from "./dom.js";
import { Engine } from "./engine.js";
import { keepForOffline, keepLiteRtForOffline, reloadAfterUpgrade } from "./offline.js";
import { recall, remember } from "./storage.js";

/** @typedef {import("./worker.js").Report} Report */
/** @typedef {{ engine: Engine, report: Report }} Loaded */

const STORED_BYTES = 3e6; // As text, a larger file would not fit in the tab's storage.

export class Models {
  /** @type {Loaded | null} */
  #site = null;
  /** @type {Error | null} Why the site's model did not load. */
  #siteError = null;
  /** @type {Loaded | null} The visitor's file, while it is the opponent. */
  #own = null;
  /** @type {Engine | null} */
  #arriving = null;
  /** The name of the file that was the opponent before a reload. No other model plays in its place. */
  #awaited = recall("own file");

  /** @param {import("./game.js").Game} game */
  constructor(game) {
    this.game = game;
    byId("use-site-model").onclick = byId("problem-site-model").onclick = () => {
      notify("");
      this.#arriving?.close();
      this.#arriving = null;
      showProgress(null);
      this.#useOwn(null);
    };
  }

  async start() {
    const site = this.#loadSiteModel();
    if (!this.#awaited) return;
    const stored = recall("own bytes");
    const bytes = Uint8Array.from(atob(stored), (letter) => letter.charCodeAt(0));
    if (stored) await this.loadOwnFile(new File([bytes], this.#awaited));
    await site;
    if (!this.#awaited) return;
    showProblem(
      `This game is against ${this.#awaited}.`,
      "The page could not keep it over the reload.",
      true,
    );
    showCheck("unchecked", "Not loaded", "Pick that file again, or go back to this site’s model.");
    this.game.use(null);
  }

  async #loadSiteModel() {
    const engine = new Engine(showProgress);
    try {
      this.#site = { engine, report: await engine.load() };
      byId("pick-file").hidden = !this.#site.report.takesFiles;
      this.#activate();
      keepForOffline();
    } catch (error) {
      engine.close();
      await reloadAfterUpgrade();
      this.#siteError = /** @type {Error} */ (error);
      this.#activate();
    }
    showProgress(null);
  }

  /** @param {File} file If it cannot be played, the game goes on as it was. */
  async loadOwnFile(file) {
    const engine = new Engine(showProgress);
    this.#arriving?.close();
    this.#arriving = engine;
    notify(`Loading ${file.name}…`);
    try {
      const report = await engine.load(file);
      const bytes = new Uint8Array(file.size <= STORED_BYTES ? await file.arrayBuffer() : new ArrayBuffer(0));
      if (this.#arriving !== engine) return;
      this.#useOwn({ engine, report }, bytes);
      keepLiteRtForOffline();
      notify(`You now play against ${file.name}. The file stays on your device.`, { brief: true });
    } catch (error) {
      engine.close();
      notify(`${file.name} cannot be played. ${/** @type {Error} */ (error).message}`);
    }
    showProgress(null);
    this.#arriving = null;
  }

  /** @param {Error} error */
  stop({ name, message }) {
    const active = this.#own ?? this.#site;
    const verdict = name === "SelfCheckError" ? "Self-check failed" : active ? "Stopped" : "Not loaded";
    const title = active ? `${active.report.name} cannot play on.` : "The game cannot run.";
    showProblem(title, message, this.#own !== null);
    showCheck("failed", verdict, message);
    this.game.use(null);
  }

  /** @param {Loaded | null} own */
  #useOwn(own, bytes = new Uint8Array()) {
    this.#own?.engine.close();
    this.#own = own;
    this.#awaited = "";
    remember("own file", own?.report.name ?? "");
    remember("own bytes", btoa(Array.from(bytes, (byte) => String.fromCharCode(byte)).join("")));
    this.#activate();
  }

  #activate() {
    byId("use-site-model").hidden = !(this.#site && (this.#own || this.#awaited));
    if (this.#awaited) return;
    const active = this.#own ?? this.#site;
    if (!active && this.#siteError) this.stop(this.#siteError);
    if (!active || active.engine === this.game.engine) return;
    byId("problem").hidden = true;
    showReport(active.report);
    this.game.use(active.engine);
  }
}

/**
 * @param {string} title
 * @param {string} text
 * @param {boolean} isOwnFile Another file or the site's model is then a way out.
 */
function showProblem(title, text, isOwnFile) {
  setText(byId("problem-title"), title);
  setText(byId("problem-text"), text);
  byId("ways-out").hidden = !isOwnFile;
  byId("problem").hidden = false;
}

/** @param {number | null} share */
function showProgress(share) {
  Object.assign(byId("progress"), { hidden: share === null, value: share ?? 0 });
}

/** @param {Report} report */
function showReport({ name, bytes, precision, runtime, milliseconds, boards, matches }) {
  const size = bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
  const time = milliseconds < 0.01 ? "under 0.01" : milliseconds.toFixed(milliseconds < 10 ? 2 : 0);
  setText(byId("model-name"), name);
  setText(byId("model-size"), precision ? `${size}, ${precision}` : size);
  setText(byId("model-latency"), `${time} ms a board`);
  setText(byId("model-runtime"), runtime);
  const within = matches.map(({ source, error }) => `${source} ${error ? `to ${show(error)}` : "exactly"}`);
  if (matches.length)
    showCheck("passed", "Self-check passed", `${boards} stored boards match ${within.join(" and ")}.`);
  else showCheck("unchecked", "Not checked", "It runs, but there are no stored outputs to compare it with.");
}

/** @param {number} error */
function show(error) {
  return error < 0.001 ? error.toExponential(1) : error.toPrecision(2);
}

/**
 * @param {string} state
 * @param {string} verdict
 * @param {string} detail
 */
function showCheck(state, verdict, detail) {
  byId("check").dataset.state = state;
  setText(byId("check"), verdict);
  setText(byId("check-detail"), detail);
}
