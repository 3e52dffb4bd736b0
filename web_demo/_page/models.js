// Loads the site's model or the visitor's own, hands it to the game, and shows how its check went.

import { byId, notify, setText } from "./dom.js";
import { Engine } from "./engine.js";

/** @typedef {import("./worker.js").Report} Report */
/** @typedef {{ engine: Engine, report: Report }} Loaded */

const reason = (/** @type {unknown} */ error) => (error instanceof Error ? error.message : String(error));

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
    const bar = /** @type {HTMLProgressElement} */ (byId("progress"));
    const engine = new Engine((share) => {
      bar.value = share;
    });
    try {
      this.#site = { engine, report: await engine.load() };
      this.#activate();
      keepForOffline(this.#site.report.runtimeFiles);
    } catch (error) {
      engine.close();
      if (!this.#own) this.stop(error);
    } finally {
      bar.hidden = true;
    }
  }

  /** @param {File} file If it cannot be played, the game goes on as it was. */
  async loadOwnFile(file) {
    const engine = new Engine();
    this.#arriving?.close();
    this.#arriving = engine;
    notify(`Loading ${file.name}…`);
    try {
      this.#useOwn({ engine, report: await engine.load(file) });
      notify(`You now play against ${file.name}. The file stays on your device.`, { brief: true });
    } catch (error) {
      engine.close();
      notify(`${file.name} cannot be played. ${reason(error)}`);
    }
    this.#arriving = null;
  }

  /** @param {unknown} error */
  stop(error) {
    setText(byId("problem-text"), reason(error));
    byId("problem").hidden = false;
    showCheck("failed", "Self-check failed", reason(error));
    this.game.use(null);
  }

  /** @param {Loaded | null} own */
  #useOwn(own) {
    this.#own?.engine.close();
    this.#own = own;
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
 * @param {string[]} runtimeFiles
 */
function keepForOffline(runtimeFiles) {
  const url = `service-worker.js?${new URLSearchParams({ runtime: runtimeFiles.join() })}`;
  // Plain HTTP and some private windows have no service workers. The game works without one.
  navigator.serviceWorker?.register(url).catch(() => {});
}
