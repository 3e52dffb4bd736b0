// Loads the site's model or the visitor's own, hands it to the game, and shows how its check went.

import { byId, notify, setText } from "./dom.js";
import { Engine } from "./engine.js";

/** @typedef {import("./worker.js").Report} Report */
/** @typedef {{ engine: Engine, report: Report }} Loaded */

const OWN_FILE = `qship own file ${location.pathname}`;

export class Models {
  /** @type {Loaded | null} */
  #site = null;
  /** @type {Loaded | null} The visitor's file, while it is the opponent. */
  #own = null;
  /** @type {Engine | null} */
  #arriving = null;

  /** @param {import("./game.js").Game} game */
  constructor(game) {
    this.game = game;
    byId("use-site-model").onclick = () => {
      notify("");
      this.#useOwn(null);
    };
  }

  async loadSiteModel() {
    const forgotten = swapOwnName("");
    if (forgotten)
      notify(`This site’s model plays now. To go on against ${forgotten}, pick that file again.`);
    const engine = new Engine(showProgress);
    try {
      this.#site = { engine, report: await engine.load() };
      byId("pick-file").hidden = !this.#site.report.takesFiles;
      this.#activate();
      keepForOffline(this.#site.report.runtimeUrls);
    } catch (error) {
      engine.close();
      if (!this.#own) this.stop(/** @type {Error} */ (error));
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
      this.#useOwn({ engine, report });
      navigator.serviceWorker?.ready.then(({ active }) => active?.postMessage(report.runtimeUrls));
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
    const wayOut = this.#own && this.#site ? " Or go back to this site’s model." : "";
    setText(byId("problem-title"), active ? `${active.report.name} cannot play on.` : "The game cannot run.");
    setText(byId("problem-text"), message + wayOut);
    byId("problem").hidden = false;
    showCheck("failed", verdict, message);
    this.game.use(null);
  }

  /** @param {Loaded | null} own */
  #useOwn(own) {
    this.#own?.engine.close();
    this.#own = own;
    swapOwnName(own?.report.name ?? "");
    this.#activate();
  }

  #activate() {
    const active = this.#own ?? this.#site;
    byId("use-site-model").hidden = !(this.#own && this.#site);
    if (!active) return;
    byId("problem").hidden = true;
    showReport(active.report);
    this.game.use(active.engine);
  }
}

/** @param {string} name It names the visitor's file, which a reload loses. Gives the earlier name. */
function swapOwnName(name) {
  try {
    const before = sessionStorage.getItem(OWN_FILE);
    sessionStorage.setItem(OWN_FILE, name);
    return before;
  } catch {
    return null; // Blocking cookies blocks this storage too.
  }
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

/**
 * Called once the runtime is in the browser's cache, so that nothing large is downloaded twice.
 * @param {string[]} runtimeUrls
 */
function keepForOffline(runtimeUrls) {
  const url = `service-worker.js?${new URLSearchParams(runtimeUrls.map((each) => ["with", each]))}`;
  // Plain HTTP and some private windows have no service workers. The game works without one.
  navigator.serviceWorker?.register(url).catch(() => {});
}
