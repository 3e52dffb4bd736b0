// Holds one model and does all inference, away from the page's thread. engine.js is its other end.

import { loadRuntime, runtimeFiles } from "./litert.js";
import { asNetwork } from "./network.js";
import { chooseMove } from "./players.js";
import { Position } from "./rules.js";
import { selfCheck } from "./self-check.js";
import { download, readManifest } from "./site.js";

/** @typedef {Awaited<ReturnType<typeof ACTIONS.load>>} Report */

/** @type {import("./network.js").Network} */
let network;
let wantedMove = 0;

const ACTIONS = {
  /** @param {{ file?: File }} request The visitor's own file, or else the site's. */
  async load({ file }) {
    const { model, runtime: library, check } = await readManifest();
    const needed = runtimeFiles();
    const total = needed.reduce((sum, name) => sum + library.files[name].bytes, file ? 0 : model.bytes);
    let received = 0;
    const onBytes = (/** @type {number} */ bytes) => {
      received += bytes;
      postMessage({ progress: received / total });
    };
    const [runtime, content] = await Promise.all([
      loadRuntime((name) => download(library.files[name], "default", onBytes)),
      file ? readOwnFile(file) : download(model, "no-cache", onBytes),
    ]);
    network = asNetwork(await runtime.open(content));
    return {
      name: file?.name ?? model.name,
      precision: file ? "" : model.precision,
      bytes: content.length,
      runtime: library.name,
      runtimeFiles: needed,
      ...(await selfCheck(network, file ? { ...check, expected: [] } : check)),
    };
  },

  /** @param {{ moves: number[] }} request */
  evaluate: ({ moves }) => network(Position.from(moves)),

  /** @param {{ moves: number[], level: import("./address.js").Level }} request */
  move({ moves, level }) {
    const mine = ++wantedMove;
    return chooseMove(network, Position.from(moves), level, () => mine === wantedMove);
  },

  cancel: () => ++wantedMove,
};

/** @param {File} file */
async function readOwnFile(file) {
  if ((await file.slice(4, 8).text()) !== "TFL3") {
    throw new Error("It is not a TFLite file. Make one with: python -m export tflite MODEL");
  }
  return new Uint8Array(await file.arrayBuffer());
}

addEventListener("message", async ({ data: { id, action, request } }) => {
  try {
    postMessage({ id, result: await ACTIONS[/** @type {keyof typeof ACTIONS} */ (action)](request) });
  } catch (error) {
    postMessage({ id, error: error instanceof Error ? error.message : String(error) });
  }
});
