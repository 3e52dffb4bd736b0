// Holds one model and does all inference, away from the page's thread. engine.js talks to it.

import { analyse, findHastening } from "./analysis.js";
import { startClock } from "./clock.js";
import { asNetwork, requirePlayer } from "./network.js";
import { chooseMove } from "./players.js";
import { Position } from "./rules.js";
import { compiledRunner, liteRtRunner } from "./runners.js";
import { selfCheck } from "./self-check.js";
import { readSignature } from "./signature.js";
import { download, readManifest } from "./site.js";

/** @typedef {Awaited<ReturnType<typeof ACTIONS.load>>} Report */

const ANALYSIS_MS = 18_000;
const HASTENING_MS = 2000;

/** @type {import("./network.js").Network} */
let network;
let wantedJob = 0;

const ACTIONS = {
  /** @param {{ file?: File }} request The visitor's own file, or else the site's. */
  async load({ file }) {
    const manifest = await readManifest();
    const { model, engine, check } = manifest;
    const own = file && new Uint8Array(await file.arrayBuffer());
    if (own) requirePlayer(readSignature(own)); // Before a runtime is downloaded for it.
    const runner = engine && !own ? compiledRunner(engine) : await liteRtRunner(manifest);

    const total = runner.files.reduce((sum, { bytes }) => sum + bytes, own ? 0 : model.bytes);
    let received = 0;
    const onBytes = (/** @type {number} */ bytes) => {
      received += bytes;
      postMessage({ progress: received / total });
    };
    const [content, ...files] = await Promise.all([
      own ?? download(model, onBytes),
      ...runner.files.map((each) => download(each, onBytes)),
    ]);
    network = asNetwork(readSignature(content), await runner.open(files, content));
    return {
      name: file?.name ?? model.name,
      precision: file ? "" : model.precision,
      bytes: content.length,
      runtime: runner.name,
      takesFiles: Boolean(manifest.runtime),
      ...(await selfCheck(network, file ? { ...check, expected: [] } : check)),
    };
  },

  /** @param {{ moves: number[] }} request */
  evaluate: ({ moves }) => network(Position.from(moves)),

  /** @param {{ moves: number[], level: import("./address.js").Level }} request */
  move: ({ moves, level }) => chooseMove(network, Position.from(moves), level, startJob()),

  /** @param {{ moves: number[] }} request */
  async analyse({ moves }) {
    const [end, isWanted] = [Position.from(moves), startJob()];
    const within = (/** @type {number} */ milliseconds) => startClock(milliseconds, isWanted).bind(null, 1);
    const verdict = await analyse(network, end, within(ANALYSIS_MS));
    return { ...verdict, hastening: await findHastening(network, end, verdict, within(HASTENING_MS)) };
  },

  cancel: () => ++wantedJob,
};

/** Gives a function that says whether this is still the latest job. */
function startJob() {
  const mine = ++wantedJob;
  return () => mine === wantedJob;
}

addEventListener("message", async ({ data: { id, action, request } }) => {
  try {
    postMessage({ id, result: await ACTIONS[/** @type {keyof typeof ACTIONS} */ (action)](request) });
  } catch (error) {
    const { name, message } = error instanceof Error ? error : new Error(String(error));
    postMessage({ id, error: { name, message } });
  }
});
