// The page's side of worker.js. Each model gets a worker of its own, so a bad file cannot harm a good one.

/** @typedef {import("./rules.js").Position} Position */

const WORKER = new URL(`worker.js${new URL(import.meta.url).search}`, import.meta.url); // Of the same build.

export class Engine {
  #worker = new Worker(WORKER, { type: "module" });
  /** @type {Map<number, { resolve(result: any): void, reject(error: Error): void }>} */
  #waiting = new Map();
  #lastId = 0;

  /** @param {(share: number) => void} [onProgress] */
  constructor(onProgress) {
    this.#worker.onmessage = ({ data: { id, result, error, progress } }) => {
      if (progress !== undefined) onProgress?.(progress);
      else if (error !== undefined) this.#waiting.get(id)?.reject(Object.assign(new Error(), error));
      else this.#waiting.get(id)?.resolve(result);
      this.#waiting.delete(id);
    };
    this.#worker.onerror = ({ message }) => {
      const error = new Error(message ?? "worker.js did not load. Check your connection, then reload.");
      for (const { reject } of this.#waiting.values()) reject(error);
    };
  }

  /**
   * Loads the visitor's file, or else the site's model, and checks it.
   * @param {File} [file]
   * @returns {Promise<import("./worker.js").Report>}
   */
  load(file) {
    return this.#ask("load", { file });
  }

  /**
   * @param {Position} position
   * @returns {Promise<number[]>}
   */
  evaluate({ moves }) {
    return this.#ask("evaluate", { moves });
  }

  /**
   * @param {Position} position
   * @param {import("./address.js").Level} level
   * @returns {Promise<number>}
   */
  move({ moves }, level) {
    return this.#ask("move", { moves, level });
  }

  /**
   * @param {Position} end
   * @returns {Promise<import("./analysis.js").Verdict>}
   */
  analyse({ moves }) {
    return this.#ask("analyse", { moves });
  }

  /** Ends a search or an analysis early. */
  cancel() {
    this.#ask("cancel");
  }

  close() {
    this.#worker.terminate();
  }

  /**
   * @param {string} action
   * @param {object} [request]
   */
  #ask(action, request) {
    const id = ++this.#lastId;
    this.#worker.postMessage({ id, action, request });
    return new Promise((resolve, reject) => this.#waiting.set(id, { resolve, reject }));
  }
}
